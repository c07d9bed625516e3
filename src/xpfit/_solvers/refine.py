"""Solves a system, then corrects the solution against the rows until it is exact enough."""

import functools
import math
from typing import Any, NamedTuple

from xpfit._backends import Array, Backend, compiled
from xpfit._data.rows import Source
from xpfit._factor import residual
from xpfit._factor.factor import Compressed, cost_of_moving
from xpfit._factor.system import System, back_substituted
from xpfit._floats import twofold
from xpfit._floats.precision import ROUNDING, Targets, eps, is_double, tiny
from xpfit._solvers import drift

_MAX_STEPS = 6


class Estimate(NamedTuple):
    coef: Array
    intercept: Array
    squares: Array  # of the residuals, with the ridge's term
    size: Array  # the norm of the standardised coefficients
    error: Array  # in the same terms
    doubt: Array  # the error of ``squares``


class Goal(NamedTuple):
    aims: Targets
    each: bool  # whether every figure is to be right by itself, since passes cost nothing
    leeway: float = 1.0  # by this factor an estimate may miss the aim, and not be corrected


class _Precision(NamedTuple):
    """That of a residual."""

    slices: int
    extra_bits: int  # beyond those of the widest float
    last: bool  # there is no finer one


class Verdict(NamedTuple):
    allowed: Array  # the error that the goal allows
    doubtful: Array  # whether the squares may be off by more than it allows
    unsettled: Array  # whether the estimate falls short in either way


class _Progress(NamedTuple):
    estimate: Estimate
    before: Estimate  # that of the step before, with its squares measured on the rows
    verdict: Verdict


@compiled
def solve(be: Backend, system: System) -> Estimate:
    factor, n = system.factor, system.root.shape[-2]
    coef, mean = system.root @ (system.gains * factor.qy), factor.centre.mean
    size = _size(be, system, coef)
    error = system.error * _sensitivity(system, size, factor.rest)
    doubt = (system.cancellation + (ROUNDING * eps(be)) ** 2) * (size**2 + system.y_norm**2)
    intercept = mean[..., n:] - mean[..., :n] @ coef
    return Estimate(coef, intercept, factor.rest**2, size, error, doubt)


@compiled
def on_factor(be: Backend, system: System) -> Estimate:
    """As near as the factor alone can come."""
    factor, estimate, n = system.factor, solve(be, system), system.root.shape[-2]
    coef = back_substituted(factor.R, system.root, system.gains * factor.qy)
    mean = factor.centre.mean
    return estimate._replace(coef=coef, intercept=mean[..., n:] - mean[..., :n] @ coef)


def _size(be: Backend, system: System, coef: Array) -> Array:
    return be.xp.sqrt(be.squares(system.norms.mT * coef))


def _sensitivity(system: System, size: Array, rest: Array) -> Array:
    """What a factor's relative error multiplies. The residual's errors largely cancel."""
    return size + system.stretch * rest / 8


@compiled
def judge(be: Backend, system: System, estimate: Estimate, goal: Goal) -> Verdict:
    allowed = _error_allowed(be, system, estimate, goal)
    rounding = (goal.aims.eps / 4 * system.y_norm) ** 2  # no squares are known better than y is
    doubtful = estimate.doubt > goal.aims.rough_loss * estimate.squares + rounding
    return Verdict(allowed, doubtful, doubtful | ~(estimate.error <= goal.leeway * allowed))


def _error_allowed(be: Backend, system: System, estimate: Estimate, goal: Goal) -> Array:
    """Coefficients that are small beside y have no relative error to speak of, so y counts too."""
    xp, aims = be.xp, goal.aims
    if not goal.each:
        return aims.solution * xp.maximum(estimate.size, system.y_norm)
    # The intercept and the loss are differences of large terms, and can be much smaller than those.
    n, norms = system.root.shape[-2], system.norms + tiny(be) ** 0.25
    lever = xp.sqrt(be.squares((system.factor.centre.shift[..., :n] / norms).mT))
    limits = [
        aims.solution * estimate.size,
        aims.each * xp.abs(norms.mT * estimate.coef),
        xp.where(lever > 0, aims.each * xp.abs(estimate.intercept) / lever, math.inf),
        aims.loss * estimate.squares / (estimate.size + tiny(be)),
    ]
    return xp.min(xp.concat(limits, axis=-2), axis=-2, keepdims=True)


def refine(source: Source, system: System, ridges: Array, intercept: bool, goal: Goal) -> Estimate:
    """Iterate with the plainest residual that can reach the goal."""
    if isinstance(source, Compressed):  # it has no rows left to consult
        return on_factor(source.backend, system)
    be = source.backend
    estimate = be.branch(system.error > 0.01, lambda _: on_factor(be, system), solve(be, system))
    if system.is_wide:
        system = drift.assessed(be, system, ridges, source.dtype)
        estimate = estimate._replace(error=estimate.error + drift.error(be, system))
    levels: tuple[int, ...] = (0,)  # how many slices; float32 data has float64 for extra digits
    if source.dtype == be.widest:
        levels = (0, 1, 2, 3) if is_double(be) else (0, 1)
        levels = levels if be.readable(estimate.error) else levels[1::2]  # less to compile
    *stack, m, n = source.shape
    k = math.prod(estimate.size.shape) // math.prod(stack)  # a path has targets for each ridge
    rows = be.block_rows((*stack, m, 2 * max(n, 4 * k)))
    rows = min(rows, 1 << (16 if is_double(be) else 12))  # each doubling costs a slice half a bit
    bits = twofold.slice_bits(be, max(min(2 * rows, m), n))
    # Slices are cut to the largest weighted residual, which in a heavy row dwarfs the others.
    lost = 0 if source.rows.weights is None else bits // 3

    def step(precision: _Precision, _: Any, progress: _Progress) -> _Progress:
        point, slices = _point(be, system, progress.estimate.coef), precision.slices
        size = rows if slices or k > 8 else 0
        sums = source.fold(residual.of_block, residual.add, point, slices, bits, size=size)
        new, before = _corrected(be, system, progress, point, sums, ridges, intercept, precision)
        return _Progress(new, before, judge(be, system, new, goal))

    unmeasured = estimate._replace(squares=estimate.squares + math.inf)
    progress = _Progress(estimate, unmeasured, judge(be, system, estimate, goal))
    for slices in levels:
        unsettled = progress.verdict.unsettled
        if be.readable(unsettled) and not be.any(unsettled):
            break
        precision = _Precision(slices, max(slices * bits - lost, 0), slices == levels[-1])
        needed = functools.partial(_needed, be, system, precision)
        progress = be.loop(functools.partial(step, precision), progress, needed, _MAX_STEPS)
    return progress.estimate


def _floor(
    be: Backend, system: System, size: Array, squares: Array, precision: _Precision
) -> Array:
    """The error that the residual's own rounding leaves."""
    blur = 2.0**-precision.extra_bits
    floor = 2 * eps(be) * blur * system.condition * _sensitivity(system, size, be.xp.sqrt(squares))
    if system.is_wide and not precision.last:
        return floor + drift.error_left(be, system, blur)
    return floor


@compiled
def _needed(be: Backend, system: System, precision: _Precision, progress: _Progress) -> Array:
    estimate, (allowed, doubtful, unsettled) = progress.estimate, progress.verdict
    if be.readable(unsettled) and not be.any(unsettled):
        return unsettled
    floor = 2 * _floor(be, system, estimate.size, estimate.squares, precision)
    # Each step starts from rounded coefficients, and leaves a share of their rounding.
    stalled = system.error * system.stretch * eps(be) * estimate.size
    needed = (estimate.error > be.xp.maximum(allowed, floor + stalled)) & (system.error < 0.5)
    needed = needed | doubtful
    return needed if precision.last else needed & (floor <= allowed)


@compiled
def _point(be: Backend, system: System, coef: Array) -> residual.Point:
    (weight, shift, offset), n = system.factor.centre, coef.shape[-2]
    level = offset[..., n:] - offset[..., :n] @ coef
    return residual.Point(shift, system.norms / be.xp.sqrt(weight), level, coef)


@compiled
def _corrected(
    be: Backend,
    system: System,
    progress: _Progress,
    point: residual.Point,
    sums: residual.Sums,
    ridges: Array,
    intercept: bool,
    precision: _Precision,
) -> tuple[Estimate, Estimate]:
    """After Newton's step, and before: the inverse of the Gram matrix times the gradient."""
    xp, (old, before, _), n = be.xp, progress, system.root.shape[-2]
    gradient, residuals, squares = (high + low for high, low in sums)
    centre, pull = system.factor.centre, (ridges * old.coef.mT).mT
    rise = residuals / centre.weight if intercept else xp.zeros_like(residuals)
    squares = squares + xp.sum(pull * old.coef, axis=-2, keepdims=True) - rise * residuals
    slope = gradient - centre.offset[..., :n].mT * residuals - pull
    slope = slope - system.damping.mT * old.coef  # or the steps would undo the damping
    whitened = xp.where(system.error < 0.5, system.root.mT @ slope, 0.0)
    step = system.root @ (system.gains * whitened)
    gained = xp.sum(system.gains * whitened**2, axis=-2, keepdims=True)
    error = system.error * system.stretch * xp.sqrt(gained)
    if system.is_wide:
        blur = xp.sqrt(gained) / (xp.maximum(old.size, system.y_norm) + tiny(be))
        step = step + drift.step(be, system, slope, ridges, blur + 2.0**-precision.extra_bits)
        error = error + drift.error_left(be, system, blur)

    # The step is kept apart from the coefficients: rounding their sum would spoil the intercept.
    coef, coef_lost = twofold.total(old.coef, step)
    change = rise - centre.mean[..., :n] @ step
    level, level_lost = _intercept(be, point, change, intercept and precision.slices > 0)
    left = xp.where(squares < gained, 0.0, squares - gained)
    left = left + cost_of_moving(be, system.factor, coef_lost, level_lost)
    size = _size(be, system, coef)
    error = error + _floor(be, system, size, left, precision)
    new = Estimate(coef, level, left, size, error, system.error * gained)

    # The rows have the last word: a step that raised J is taken back, and no more are asked for.
    rounding = ROUNDING * eps(be) * (before.size + system.y_norm)
    worse = xp.sqrt(squares) > 1.001 * xp.sqrt(before.squares) + rounding
    measured = old._replace(squares=squares, error=0 * squares, doubt=0 * squares)

    def taken_back(_: object) -> tuple[Estimate, Estimate]:
        return be.select(worse, before, new), be.select(worse, before, measured)

    return be.branch(worse, taken_back, (new, measured))


def _intercept(be: Backend, point: residual.Point, change: Array, exactly: bool) -> twofold.Pair:
    """The point's intercept plus a small change. Its terms may be far larger than it is."""
    n = point.coef.shape[-2]
    x_shift, y_shift = point.shift[..., :n], point.shift[..., n:]
    if not exactly:
        return (y_shift - x_shift @ point.coef) + (point.level + change), 0.0
    high, low = twofold.column_sums(be, twofold.multiply(be, x_shift.mT, (point.coef, 0.0)))
    return twofold.total(*twofold.total(y_shift, -high, point.level, change - low))
