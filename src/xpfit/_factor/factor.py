"""The rows compressed to a few that pose the same least-squares problem."""

from dataclasses import dataclass
from typing import NamedTuple

from xpfit._backends import Array, Backend, compiled
from xpfit._data.rows import Rows, Source, Units
from xpfit._factor.moments import Centre, centred, merge_centres
from xpfit._floats.precision import eps, factoring_noise, tiny


class Factor(NamedTuple):
    """For centred, weighted rows, ``|X θ - y|² = |R θ - qy|² + rest²`` whatever θ is."""

    centre: Centre
    R: Array
    qy: Array
    rest: Array


@dataclass
class Compressed(Source):
    """A source that has only the factor of its rows left. ``rows`` holds R and qy."""

    factor: Factor
    plain_rows: int | None = None  # how many there were, if none was weighted
    had_graph: bool = False

    @property
    def graph_dropped(self) -> bool:
        return self.had_graph

    @property
    def in_memory(self) -> bool:
        return False


def householder(source: Source, intercept: bool, mean: Array) -> Factor:
    """Factor the rows by reflections, block by block. Slow, but sound whatever the columns."""
    be, (m, n), columns = source.backend, source.shape[-2:], mean.shape[-1]
    size = max(be.block_rows((m, columns)) if be.on_gpu else 2048, 8 * columns)

    def reflected(turn: Array, back: Array) -> Factor:
        summed = source.fold(_triangle, _stacked, intercept, mean, turn, size=size)
        return _from_triangle(be, summed, intercept, mean, back, n)

    factor = reflected(None, None)
    # Where values repeat, as in indicators, the sums can err by hundreds of eps, which would pass
    # for independence. Along the singular vectors each column errs in proportion to its own size.
    turn, back, unclear = _singular_vectors(be, factor)
    return be.branch(unclear, lambda _: reflected(turn, back), factor)


@compiled
def _singular_vectors(be: Backend, factor: Factor) -> tuple[Array, Array, Array]:
    xp, (weight, _, offset), R = be.xp, factor.centre, factor.R
    # The columns are turned before they are centred, so what the shift has left of a mean counts.
    sizes = xp.hypot(norms(be, R), xp.sqrt(weight) * offset[..., : R.shape[-1]])
    divisors = xp.where(sizes > 0, sizes, 1.0)
    _, values, vectors = be.svd(R / divisors)
    unclear = (values > factoring_noise(be) / 2) & (values < 4096 * eps(be))
    return (vectors / divisors).mT, vectors * sizes, unclear  # so a column of zeros stays zero


def _triangle(block: Rows, intercept: bool, mean: Array, turn: Array) -> tuple[Array, Array]:
    be, n = block.backend, block.X.shape[-1]
    X, y, ones = centred(block, mean[..., :n], mean[..., n:], be.widest)
    columns = [X if turn is None else X @ turn, y]
    return be.qr_upper(
        be.xp.concat([ones, *columns] if intercept else columns, axis=-1)
    ), be.squares(ones)


def _stacked(be: Backend, a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
    return be.qr_upper(be.xp.concat([a[0], b[0]], axis=-2)), a[1] + b[1]


@compiled
def _from_triangle(
    be: Backend, summed: tuple[Array, Array], intercept: bool, mean: Array, back: Array, n: int
) -> Factor:
    xp, (triangle, weight), offset = be.xp, summed, be.xp.zeros_like(mean)
    pivot, triangle = triangle[..., :1, :1], triangle[..., int(intercept) :]
    if back is not None:
        triangle = xp.concat([triangle[..., :n] @ back, triangle[..., n:]], axis=-1)
    if intercept:  # the column of ones came first, so its row holds what is left of the means
        offset = triangle[..., :1, :] / xp.where(pivot == 0, 1.0, pivot)
        triangle = padded(be, triangle, 2)[..., 1:, :]
    return _split(be, Centre(weight, mean, offset), triangle, n)


def _split(be: Backend, centre: Centre, triangle: Array, n: int) -> Factor:
    triangle = padded(be, triangle, n + 1)
    top = triangle[..., :n, :]
    return Factor(centre, top[..., :n], top[..., n:], norms(be, triangle[..., n:, n:]))


def padded(be: Backend, a: Array, rows: int) -> Array:
    if a.shape[-2] >= rows:
        return a
    zeros = be.full((*a.shape[:-2], rows - a.shape[-2], a.shape[-1]), 0.0, a.dtype)
    return be.xp.concat([a, zeros], axis=-2)


def norms(be: Backend, a: Array) -> Array:
    """Each column's norm, without squaring anything that could overflow."""
    peak = be.peaks(a) + tiny(be)
    return be.xp.sqrt(be.squares(a / peak)) * peak


def _refactored(be: Backend, centre: Centre, factors: list[Factor], row: Array) -> Factor:
    xp, n = be.xp, factors[0].R.shape[-1]
    stack = xp.concat([*(xp.concat([f.R, f.qy], axis=-1) for f in factors), row], axis=-2)
    joint = _split(be, centre, be.qr_upper(stack), n)
    rest = joint.rest
    for factor in factors:
        rest = xp.hypot(rest, factor.rest)
    return joint._replace(rest=rest)


@compiled
def merge(be: Backend, a: Factor, b: Factor) -> Factor:
    """The factor of two sets of rows together."""
    centre, row = merge_centres(be, a.centre, b.centre)
    return _refactored(be, centre, [a, b], row)


@compiled
def uncentred(be: Backend, factor: Factor) -> Factor:
    """The factor for a fit without an intercept."""
    centre, zero = factor.centre, be.xp.zeros_like(factor.centre.shift)
    row = be.xp.sqrt(centre.weight) * centre.mean
    return _refactored(be, Centre(centre.weight, zero, zero), [factor], row)


def cost_of_moving(be: Backend, factor: Factor, coef: Array, intercept: Array) -> Array:
    """What these changes to the least-squares solution add to its sum of squared residuals."""
    level = intercept + factor.centre.mean[..., : coef.shape[-2]] @ coef
    return be.squares(factor.R @ coef) + factor.centre.weight * level**2


def scaled(be: Backend, factor: Factor, units: Units) -> Factor:
    """The factor of the rows in other units."""
    (weight, shift, offset), R, qy, rest = factor
    both, root = be.xp.concat([units.X, units.y], axis=-1), be.xp.sqrt(units.weights)
    centre = Centre(weight * units.weights, shift * both, offset * both)
    return Factor(centre, R * units.X * root, qy * units.y * root, rest * units.y * root)


def unscaled(be: Backend, factor: Factor, units: Units | None) -> Factor:
    return factor if units is None else scaled(be, factor, Units(*(1 / unit for unit in units)))


def square(be: Backend, factor: Factor) -> Factor:
    """With rows of zeros added to the factor of wide data."""
    n = factor.R.shape[-1]
    return factor._replace(R=padded(be, factor.R, n), qy=padded(be, factor.qy, n))


def empty(be: Backend, n: int, k: int) -> Factor:
    """The factor of no rows."""
    centre = Centre(be.full((1, 1), 0.0), be.full((1, n + k), 0.0), be.full((1, n + k), 0.0))
    return Factor(centre, be.full((n, n), 0.0), be.full((n, k), 0.0), be.full((1, k), 0.0))
