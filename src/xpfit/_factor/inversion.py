"""The system of a factor of any rank: it adds the ridge, decides on the rank and inverts."""

import math
from typing import Any

from xpfit._backends import Array, Backend, Number, compiled
from xpfit._data.prepare import has_room
from xpfit._data.rows import Units
from xpfit._factor import rank
from xpfit._factor.factor import Factor, merge_triangles
from xpfit._factor.span import Span, row_space, rows_within
from xpfit._factor.system import System, assessed, back_substituted
from xpfit._factor.units import penalty as in_units
from xpfit._floats.precision import ROUNDING, eps, tiny


@compiled
def inverted(
    be: Backend, factor: Factor, tail: Array | None, ridge: Number, units: Units | None, stored: Any
) -> System:
    """From a factor in ``units`` and without ridge. A wide one has a `graded_factor`'s tail."""
    xp, (*_, rows, n) = be.xp, factor.R.shape
    squares = be.squares(factor.R)
    penalty = xp.zeros_like(squares) + in_units(units, ridge)
    noise = rank.noise(be, factor.centre, squares, stored)

    def of_least_norm() -> System:
        needed = 19 * 8 * math.prod(factor.R.shape)
        if rows == n and be.readable(squares) and not has_room(be, needed):
            raise ValueError(
                f"some of the {n:,} columns are dependent, and their fit of least norm needs "
                f"{needed / 1e9:,.1f} GB of memory, but {be.free_memory() / 1e9:,.1f} GB are free"
            )
        span = row_space(be, factor.R, tail, noise, units, penalty)
        reduced, inverse = _within(be, factor, penalty, span)
        system = assessed(be, reduced, inverse, squares, penalty, span.dependent, stored)
        return system._replace(rank=span.rank, bent=span.bent, damping=span.damping)

    def of_full_rank(factor: Factor) -> System:
        ridged, none = _with_ridge(be, factor, penalty), be.full(squares.shape, False, xp.bool)
        inverse = be.algebra.invert_upper(ridged.R)
        return assessed(be, ridged, inverse, squares, penalty, none, stored)

    if rows < n:
        system = of_least_norm()
    else:
        system = of_full_rank(factor)
        # Where a small ridge alone holds dependent columns, it would let their noise fit y.
        fragile = (system.condition > 100) & (penalty > 0)
        system = be.branch(fragile, lambda _: of_full_rank(rank.denoised(be, factor)), system)
        sound = xp.isfinite(system.error) | rank.holds(be, penalty, noise)
        system = be.branch(~sound, lambda full: be.select(sound, full, of_least_norm()), system)
    return system._replace(error=ROUNDING * eps(be) * system.condition)


def _with_ridge(be: Backend, factor: Factor, penalty: Array) -> Factor:
    """That of [[R, qy], [√ridge I, 0]]."""
    xp, n = be.xp, factor.R.shape[-1]
    of_data = xp.concat([factor.R, factor.qy], axis=-1)
    of_ridge = xp.concat([be.diagonal(xp.sqrt(penalty)), xp.zeros_like(factor.qy)], axis=-1)
    triangle = merge_triangles(be, of_data, of_ridge)
    rest = xp.sqrt(factor.rest * factor.rest + be.squares(triangle[..., n:, n:]))
    return Factor(factor.centre, triangle[..., :n, :n], triangle[..., :n, n:], rest)


def _within(be: Backend, factor: Factor, penalty: Array, span: Span) -> tuple[Factor, Array]:
    """The same for θ = B z within a span B, and its inverse.

    With QT = [R; √ridge] B, the factor is Qᵀ [R; √ridge] and its inverse B T⁻¹.
    """
    xp, R, (*_, q, n) = be.xp, factor.R, factor.R.shape
    root_ridge = xp.sqrt(penalty + span.damping)
    Q, triangle = xp.linalg.qr(rows_within(be, span.basis, span.kept, R, root_ridge))
    of_data, of_ridge = Q[..., :q, :].mT, Q[..., q : q + n, :].mT
    inside = of_data @ R + of_ridge * root_ridge
    qy = of_data @ factor.qy
    inverse = span.basis @ be.algebra.invert_upper(triangle)

    # Q is off by eps times the condition, so the rest is measured at the solution.
    coef = back_substituted(inside, inverse, qy, rounds=5)
    misfit = be.squares(R @ coef - factor.qy)
    of_penalty = be.squares(xp.sqrt(penalty).mT * coef)
    rest = xp.sqrt(factor.rest * factor.rest + misfit + of_penalty)

    def with_outside(inside: Array) -> Array:
        """Descent leaves the span, where the ridge still counts. The unused rows hold that part."""
        outside = xp.concat([R, be.diagonal(root_ridge)], axis=-2) - Q[..., : q + n, :] @ inside
        sizes = xp.hypot(xp.sqrt(be.squares(R)), root_ridge) + tiny(be)
        _, values, vectors = be.algebra.svd(outside / sizes)
        largest_last = xp.flip(values[..., None] * vectors * sizes, axis=-2)
        return xp.where(span.kept.mT, inside, largest_last)

    if q == n:
        inside = be.branch(root_ridge > 0, with_outside, inside)
    return Factor(factor.centre, inside, qy, rest), inverse
