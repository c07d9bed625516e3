"""Solves a system, then takes Newton's steps against the rows until the solution is exact enough.

Each step is a pass. It is made with the plainest residual whose own rounding can reach the goal.
"""

import functools
import math
from typing import Any, NamedTuple

from xpfit._backends import Array, Backend, Number, compiled
from xpfit._data.source import Data, Source
from xpfit._factor import residual, units
from xpfit._factor.factor import cost_of_moving
from xpfit._factor.system import Estimate, System, solve, solve_closely
from xpfit._floats import twofold
from xpfit._floats.precision import ROUNDING, eps, is_double, rounding
from xpfit._solvers import newton
from xpfit._solvers.goal import Goal, Verdict, judge, sharpened
from xpfit._solvers.newton import Equation, Precision
from xpfit._solvers.outside import Outside, outside_of
from xpfit._solvers.solution import Solution

_MAX_STEPS = 6  # at each precision


class _Progress(NamedTuple):
    estimate: Estimate
    before: Estimate  # that of the step before, with its squares measured on the rows
    verdict: Verdict


def refine(data: Data, system: System, ridge: Number, intercept: bool, goal: Goal) -> Solution:
    """A well-conditioned system takes no pass, and one look at a flag."""
    be = data.backend
    if not isinstance(data, Source):  # there are no rows left to consult
        return as_solution(be, system, solve_closely(be, system), data.dtype)
    estimate, verdict, outside, unrefined = _first(be, system, ridge, goal, data.dtype)

    def refined(_: Solution) -> Solution:
        equation = Equation(system, units.penalty(system.units, ridge), intercept, outside)
        found = _iterate(data.in_units(system.units), equation, goal, estimate, verdict)
        return as_solution(be, system, found, data.dtype, goal.reusable)

    return be.branch(verdict.unsettled, refined, unrefined)


@compiled
def _first(
    be: Backend, system: System, ridge: Number, goal: Goal, stored: Any
) -> tuple[Estimate, Verdict, Outside, Solution]:
    """The system's own estimate, and the solution that it is if the verdict lets it stand."""
    outside = outside_of(be, system, ridge, stored)
    estimate = outside.with_error(be, system, sharpened(be, system, solve(be, system), goal))
    solution = as_solution(be, system, estimate, stored, goal.reusable)
    return estimate, judge(be, system, estimate, goal), outside, solution


def _iterate(
    source: Source, equation: Equation, goal: Goal, estimate: Estimate, verdict: Verdict
) -> Estimate:
    be, system = source.backend, equation.system

    def from_closer(_: tuple[Estimate, Verdict]) -> tuple[Estimate, Verdict]:
        closer = solve_closely(be, system)._replace(error=estimate.error)
        return closer, judge(be, system, closer, goal)

    def step(precision: Precision, _: Any, last: _Progress) -> _Progress:
        point = newton.point_of(be, system, last.estimate.coef)
        digits, size = (precision.slices, precision.bits, precision.run), precision.block_rows
        sums = source.fold(residual.of_block, residual.add, point, *digits, size=size)
        return _stepped(be, equation, goal, precision, last, point, sums)

    estimate, verdict = be.branch(system.error > 0.01, from_closer, (estimate, verdict))
    unmeasured = estimate._replace(rss=estimate.rss + math.inf)
    progress = _Progress(estimate, unmeasured, verdict)
    for precision in _precisions(source, estimate):
        if be.surely_none(progress.verdict.unsettled):
            break
        needed = functools.partial(_needed, be, equation, precision)
        progress = be.loop(functools.partial(step, precision), progress, needed, _MAX_STEPS)
    return progress.estimate


def _precisions(source: Source, estimate: Estimate) -> list[Precision]:
    """Those that a residual of these rows can have, the plainest first."""
    be, (*stack, m, n) = source.backend, source.shape
    counts: tuple[int, ...] = (0,)  # of slices; float32 data has float64 for extra digits
    if source.dtype == be.widest:
        counts = (0, 1, 2, 3) if is_double(be) else (0, 1)
        counts = counts if be.readable(estimate.error) else counts[1::2]  # less to compile
    k = math.prod(estimate.size.shape) // math.prod(stack)  # a path has targets for each ridge
    rows = be.blocks.size((*stack, m, 2 * max(n, 4 * k)))
    run = min(rows, 1 << (16 if is_double(be) else 12))  # each doubling costs a slice half a bit
    rows = rows - rows % run if be.on_gpu else run
    bits = twofold.slice_bits(be, max(min(2 * run, m), n))
    # Slices are cut to the largest weighted residual, which in a heavy row dwarfs the others.
    lost = 0 if source.rows.weights is None else bits // 3
    return [
        Precision(
            slices=slices,
            bits=bits,
            run=run,
            block_rows=rows if slices or k > 8 else 0,
            extra_bits=max(slices * bits - lost, 0),
            finest=slices == counts[-1],
        )
        for slices in counts
    ]


@compiled
def _needed(be: Backend, equation: Equation, precision: Precision, progress: _Progress) -> Array:
    """Whether a step at this precision would help, and is the one to take."""
    system, estimate, verdict = equation.system, progress.estimate, progress.verdict
    if be.surely_none(verdict.unsettled):
        return verdict.unsettled
    floor = 2 * newton.floor(be, equation, precision, estimate.size, estimate.rss)
    # Each step starts from rounded coefficients, and leaves a share of their rounding.
    stalled = system.error * system.stretch * eps(be) * estimate.size
    can_gain = estimate.error > be.xp.maximum(verdict.allowed, floor + stalled)
    needed = (can_gain & newton.converges(system)) | verdict.doubtful
    return needed if precision.finest else needed & (floor <= verdict.allowed)


@compiled
def _stepped(
    be: Backend,
    equation: Equation,
    goal: Goal,
    precision: Precision,
    last: _Progress,
    point: residual.Point,
    sums: residual.Sums,
) -> _Progress:
    """The rows have the last word: a step that raised J is taken back, and is the last."""
    xp, system, before = be.xp, equation.system, last.before
    after, squares = newton.step(be, equation, precision, last.estimate, point, sums)
    measured = last.estimate._replace(rss=squares, error=0 * squares, doubt=0 * squares)
    slack = ROUNDING * eps(be) * (before.size + system.y_norm)
    worse = xp.sqrt(squares) > 1.001 * xp.sqrt(before.rss) + slack

    def taken_back(_: object) -> tuple[Estimate, Estimate]:
        return be.select(worse, before, after), be.select(worse, before, measured)

    estimate, previous = be.branch(worse, taken_back, (after, measured))
    return _Progress(estimate, previous, judge(be, system, estimate, goal))


@compiled
def as_solution(
    be: Backend, system: System, estimate: Estimate, dtype: Any, reusable: bool = False
) -> Solution:
    """In the caller's units, with the J that it has once it is rounded to ``dtype``."""
    factor, scale, squares = system.factor, system.units, estimate.rss
    if dtype != be.widest:
        moves = rounding(be, estimate.coef, dtype), rounding(be, estimate.intercept, dtype)
        squares = squares + cost_of_moving(be, factor, *moves)
    loss = squares / (2 * factor.centre.weight)
    kept = None
    if reusable:  # if the factor's own solution is the refined one, its error tells only on changes
        agreeing = factor._replace(qy=factor.R @ estimate.coef, rest=be.xp.sqrt(estimate.rss))
        kept = units.unscaled_factor(be, scale, agreeing)
    return Solution(
        coef=units.unscaled_coef(scale, estimate.coef),
        intercept=units.unscaled_y(scale, estimate.intercept),
        loss=units.unscaled_loss(scale, loss),
        status=system.status,
        rank=system.rank,
        condition=be.xp.where(system.rank < estimate.coef.shape[-2], math.inf, system.condition),
        dependent=system.dependent,
        inverse=units.unscaled_inverse(be, scale, system.inverse),
        factor=kept,
    )
