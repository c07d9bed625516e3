"""The rows compressed to a few that pose the same least-squares problem."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from xpfit._backends import Array, Backend, Number, compiled
from xpfit._data.rows import Labels
from xpfit._data.source import Data
from xpfit._factor.centre import Centre, merge_centres
from xpfit._floats.norms import column_norms


class Factor(NamedTuple):
    """For centred, weighted rows, ‖X θ - y‖² = ‖R θ - qy‖² + rest² whatever θ is.

    If X = QR, then qy is Qᵀy, and ``rest`` the norm of what Q leaves of y.
    """

    centre: Centre
    R: Array
    qy: Array
    rest: Array


@dataclass
class Compressed(Data):
    """Rows of which only the factor is left, so that no pass can be made over them."""

    backend: Backend
    factor: Factor
    dtype: Any
    labels: Labels
    plain_rows: int | None = None  # how many there were, if none was weighted
    had_graph: bool = False

    def __post_init__(self) -> None:
        self.shape = tuple(self.factor.R.shape)

    @property
    def targets(self) -> int:
        return self.factor.qy.shape[-1]

    @property
    def example(self) -> Array:
        return self.factor.R

    @property
    def graph_dropped(self) -> bool:
        return self.had_graph


def empty(be: Backend, n: int, k: int) -> Factor:
    """The factor of no rows."""
    centre = Centre(be.full((1, 1), 0.0), be.full((1, n + k), 0.0), be.full((1, n + k), 0.0))
    return Factor(centre, be.full((n, n), 0.0), be.full((n, k), 0.0), be.full((1, k), 0.0))


def of_triangle(be: Backend, centre: Centre, triangle: Array, n: int) -> Factor:
    """From the R of a QR of the centred [X y], which is [[R, qy], [0, rest]]."""
    triangle = padded(be, triangle, n + 1)
    rest = column_norms(be, triangle[..., n:, n:])
    return Factor(centre, triangle[..., :n, :n], triangle[..., :n, n:], rest)


@compiled
def merge(be: Backend, a: Factor, b: Factor) -> Factor:
    """The factor of two sets of rows together."""
    centre, row = merge_centres(be, a.centre, b.centre)
    return _refactored(be, centre, [a, b], row)


@compiled
def uncentred(be: Backend, factor: Factor) -> Factor:
    """The factor for a fit without an intercept: the means come back as one more row."""
    centre, zero = factor.centre, be.xp.zeros_like(factor.centre.shift)
    row = be.xp.sqrt(centre.weight) * centre.mean
    return _refactored(be, Centre(centre.weight, zero, zero), [factor], row)


def _refactored(be: Backend, centre: Centre, factors: list[Factor], row: Array) -> Factor:
    """That of these factors' rows and one more."""
    xp, n = be.xp, factors[0].R.shape[-1]
    triangles = [xp.concat([factor.R, factor.qy], axis=-1) for factor in factors]
    joint = of_triangle(be, centre, merge_triangles(be, *triangles, row), n)
    rest = joint.rest
    for factor in factors:
        rest = xp.hypot(rest, factor.rest)
    return joint._replace(rest=rest)


def triangle_of(be: Backend, blocks: Sequence[Array], pivots: int) -> Array:
    """The R of these blocks of rows, one above the other.

    A reflection leaves the rounding of the largest row in the row that it pivots on. So the first
    ``pivots`` reflections get rows of zeros, and each real row's error stays in proportion to its
    own size. That makes them modified Gram-Schmidt, as Björck and Paige showed.
    """
    *stack, _, columns = blocks[0].shape
    stacked = be.xp.concat([be.full((*stack, pivots, columns), 0.0), *blocks], axis=-2)
    return be.algebra.qr_upper(stacked)


def merge_triangles(be: Backend, first: Array, *others: Array) -> Array:
    """The R of several sets of rows together is that of their own R, one above the other.

    The first one's diagonal serves as the pivots, unless the others turn out to dwarf it.
    """
    xp, count = be.xp, first.shape[-2]
    joint = be.algebra.qr_upper(xp.concat([first, *others], axis=-2))
    dwarfed = xp.abs(be.diagonal_of(joint[..., :count, :])) > 4 * xp.abs(be.diagonal_of(first))

    # Rows of zeros can lengthen the result, and both sides of a branch must have one shape.
    joint = padded(be, joint, min(count + joint.shape[-2], joint.shape[-1]))
    return be.branch(dwarfed, lambda _: triangle_of(be, [first, *others], count), joint)


def cost_of_moving(be: Backend, factor: Factor, coef: Array, intercept: Number) -> Array:
    """What changes δ and δ₀ to the least-squares solution add to its sum of squared residuals.

    That is ‖R δ‖² + Σw (δ₀ + x̄ δ)².
    """
    level = intercept + factor.centre.mean[..., : coef.shape[-2]] @ coef
    return be.squares(factor.R @ coef) + factor.centre.weight * level**2


def square(be: Backend, factor: Factor) -> Factor:
    """With rows of zeros added to the factor of wide data."""
    n = factor.R.shape[-1]
    return factor._replace(R=padded(be, factor.R, n), qy=padded(be, factor.qy, n))


def padded(be: Backend, a: Array, rows: int) -> Array:
    if a.shape[-2] >= rows:
        return a
    zeros = be.full((*a.shape[:-2], rows - a.shape[-2], a.shape[-1]), 0.0, a.dtype)
    return be.xp.concat([a, zeros], axis=-2)
