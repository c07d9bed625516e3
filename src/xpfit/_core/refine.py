"""Solves a system, then corrects the solution against the rows until it is exact enough."""

import functools
from typing import Any, NamedTuple

from xpfit._backends import Array, Backend, compiled
from xpfit._core import twofold
from xpfit._core.precision import Targets, eps, is_double, targets, tiny
from xpfit._core.system import System
from xpfit._core.twofold import Pair
from xpfit._data.rows import Rows, Source

_MAX_STEPS = 6


class Estimate(NamedTuple):
    coef: Array
    intercept: Array
    squares: Array  # of the residuals, with the ridge's term
    size: Array  # the norm of the standardised coefficients
    error: Array  # in the same terms


@compiled
def solve(be: Backend, system: System) -> Estimate:
    factor, n = system.factor, system.root.shape[-2]
    coef, mean = system.root @ factor.qy, factor.centre.mean
    size = _size(be, system, coef)
    error = system.error * _sensitivity(system, size, factor.rest)
    return Estimate(coef, mean[..., n:] - mean[..., :n] @ coef, factor.rest**2, size, error)


def _size(be: Backend, system: System, coef: Array) -> Array:
    return be.xp.sqrt(be.squares(system.norms.mT * coef))


def _sensitivity(system: System, size: Array, rest: Array) -> Array:
    """What a factor's relative error multiplies. The residual's errors largely cancel."""
    return size + system.stretch * rest / 8


def goal(be: Backend, system: System, estimate: Estimate, aims: Targets, small: bool) -> Array:
    """The error to get under. Where passes cost nothing, each figure is to be right by itself."""
    xp, overall = be.xp, aims.solution * estimate.size
    if not small:
        return overall
    # The intercept and the loss are differences of large terms, and can be much smaller than those.
    n, norms = system.root.shape[-2], system.norms + tiny(be) ** 0.25
    lever = xp.sqrt(be.squares((system.factor.centre.shift[..., :n] / norms).mT))
    limits = [
        overall,
        aims.each * xp.abs(norms.mT * estimate.coef),
        aims.each * xp.abs(estimate.intercept) / (lever + tiny(be)),
        aims.loss * estimate.squares / (estimate.size + tiny(be)),
    ]
    return xp.min(xp.concat(limits, axis=-2), axis=-2, keepdims=True)


def refine(source: Source, system: System, ridges: Array, intercept: bool) -> Estimate:
    """Iterate with the plainest residual that can reach the goal."""
    be, estimate = source.backend, solve(source.backend, system)
    levels: tuple[int, ...] = (0,)  # how many slices; float32 data has float64 for extra digits
    if source.dtype == be.wide:
        levels = (0, 1, 2) if is_double(be) else (0, 1)
        levels = levels if be.readable(estimate.error) else levels[1:]  # less to compile
    n, k = estimate.coef.shape[-2:]
    rows = be.block_rows((*source.shape[:-1], 2 * max(n, 4 * k)))
    rows = min(rows, 1 << (16 if is_double(be) else 12))  # each doubling costs a slice half a bit
    bits = twofold.slice_bits(be, max(2 * rows, n))
    aims = targets(be, source.dtype)

    def step(slices: int, _: Any, estimate: Estimate) -> Estimate:
        model = (system.factor.centre, system.norms, estimate.coef, slices, bits)
        sums = source.fold(_gradient, _add_pairs, *model, size=rows if slices else 0)
        return _corrected(be, system, estimate, sums, ridges, intercept, slices * bits)

    for slices in levels:
        settings = (aims, source.small, slices * bits, slices == levels[-1])
        needed = functools.partial(_needed, be, system, settings)
        estimate = be.loop(functools.partial(step, slices), estimate, needed, _MAX_STEPS)
    return estimate


def _floor(be: Backend, system: System, estimate: Estimate, extra_bits: int) -> Array:
    """The error that the residual's own rounding leaves."""
    rounding = 2 * eps(be) * 2.0**-extra_bits * system.condition
    return rounding * _sensitivity(system, estimate.size, be.xp.sqrt(estimate.squares))


@compiled
def _needed(be: Backend, system: System, settings: tuple[Any, ...], estimate: Estimate) -> Array:
    aims, small, extra_bits, last = settings
    wanted = goal(be, system, estimate, aims, small)
    floor = _floor(be, system, estimate, extra_bits)
    needed = (estimate.error > wanted) & (estimate.error > 2 * floor) & (system.error < 0.5)
    return needed if last else needed & (2 * floor <= wanted)


@compiled
def _corrected(
    be: Backend,
    system: System,
    estimate: Estimate,
    sums: tuple[Pair, ...],
    ridges: Array,
    intercept: bool,
    extra_bits: int,
) -> Estimate:
    xp, coef, n = be.xp, estimate.coef, system.root.shape[-2]
    gradient, residual, squares = (high + low for high, low in sums)
    (weight, shift, offset), pull = system.factor.centre, (ridges * coef.mT).mT
    level = residual / weight if intercept else xp.zeros_like(residual)
    whitened = system.root.mT @ (gradient - offset[..., :n].mT * residual - pull)
    step = xp.where(system.error < 0.5, system.root @ whitened, 0.0)
    # The step is kept apart from the coefficients: rounding their sum would spoil the intercept.
    high, low = twofold.column_sums(be, twofold.multiply(be, shift[..., :n].mT, (coef, 0.0)))
    small = offset[..., n:] - offset[..., :n] @ coef + level - (shift + offset)[..., :n] @ step
    constant = ((shift[..., n:] - high) - low) + small
    gained = be.squares(whitened)
    squares = squares + xp.sum(pull * coef, axis=-2, keepdims=True) - level * residual - gained
    squares, size = xp.where(squares < 0, 0.0, squares), _size(be, system, coef + step)
    error = system.error * system.stretch * xp.sqrt(gained)
    new = Estimate(coef + step, constant, squares, size, error)
    return new._replace(error=error + _floor(be, system, new, extra_bits))


def _gradient(
    block: Rows, centre: Any, norms: Array, coef: Array, slices: int, bits: int
) -> tuple[Pair, ...]:
    """The weighted sums of (X - shift) r, of r and of r², for the residual r of ``coef``."""
    be, X, y, weights, _ = block
    xp, n, (weight, shift, offset) = be.xp, X.shape[-1], centre
    level = offset[..., n:] - offset[..., :n] @ coef
    if not slices:
        X = be.shifted(X, shift[..., :n], None, be.wide)
        r = (be.cast(y) - shift[..., n:]) - level - X @ coef
        t = r if weights is None else weights * r
        sums = (
            be.cross(X, t),
            xp.sum(t, axis=-2, keepdims=True),
            xp.sum(t * r, axis=-2, keepdims=True),
        )
        return tuple((x, xp.zeros_like(x)) for x in sums)
    parts, scale = _sliced(block, shift[..., :n], norms / xp.sqrt(weight), slices, bits)
    high, low = twofold.matmul(be, xp.matmul, parts, (coef / scale.mT, 0.0), bits)
    r, rest = twofold.total(be.cast(y), -shift[..., n:], -high, -level)
    r, rest = twofold.total(r, rest - low)
    t = (r, rest) if weights is None else twofold.multiply(be, weights, (r, rest))
    high, low = twofold.matmul(be, be.cross, parts, t, bits)
    squares = xp.sum(t[0] * r, axis=-2, keepdims=True)
    return (high / scale.mT, low / scale.mT), twofold.column_sums(be, t), (squares, 0 * squares)


def _sliced(
    block: Rows, shift: Array, spread: Array, slices: int, bits: int
) -> tuple[list[Array], Array]:
    """Slices that add up to ``(X - shift) * scale`` exactly, and that power of two."""
    be, xp = block.backend, block.backend.xp
    X = be.working_copy(block.X)
    if block.weights is not None:
        X = xp.where(block.weights > 0, X, shift)
    scale = 1 / twofold.power_of_two(be, xp.where(spread > 0, spread, xp.abs(shift) + 1))
    reach = _reach(be, be.shifted(X, shift, None, be.wide) * scale)
    scale = scale * twofold.fitting(be, reach + 1, bits)
    parts, origins = (twofold.cut(be, x * scale, bits, slices) for x in (X, shift))
    return [be.shifted(a, b, None, be.wide) for a, b in zip(parts, origins, strict=True)], scale


def _reach(be: Backend, x: Array) -> Array:
    most, least = (f(x, axis=(-2, -1), keepdims=True) for f in (be.xp.max, be.xp.min))
    return be.xp.maximum(most, -least)


def _add_pairs(be: Backend, a: tuple[Pair, ...], b: tuple[Pair, ...]) -> tuple[Pair, ...]:
    return tuple(twofold.add(x, z) for x, z in zip(a, b, strict=True))
