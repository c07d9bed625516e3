"""The pass that refinement makes: residuals and their products with X, to as many digits as asked.

With no slices the arithmetic is plain. Each slice adds ``bits`` to the precision.
"""

from typing import NamedTuple

from xpfit._backends import Array, Backend
from xpfit._data.rows import Rows
from xpfit._floats import twofold
from xpfit._floats.twofold import Pair


class Point(NamedTuple):
    """A model about a shift: the residual is ``(y - shift_y) - level - (X - shift_x) @ coef``."""

    shift: Array
    spread: Array  # of each column of X about the shift
    level: Array
    coef: Array


class Sums(NamedTuple):
    """Weighted sums over the rows, for the residual r."""

    by_x: Pair  # of (X - shift_x)ᵀ r, which points down J
    residual: Pair  # of r
    squares: Pair  # of r²


def add(be: Backend, a: Sums, b: Sums) -> Sums:
    return Sums(*map(twofold.add, a, b))


def of_block(block: Rows, point: Point, slices: int, bits: int, run: int) -> Sums:
    """Slices of so many ``bits`` add up exactly over fewer than two runs of rows."""
    if not slices:
        return _plainly(block, point)
    if block.X.shape[-2] < 2 * run:
        return _by_slices(block, point, slices, bits)
    return _by_stacked_runs(block, point, slices, bits, run)


def _by_stacked_runs(block: Rows, point: Point, slices: int, bits: int, run: int) -> Sums:
    """For a GPU's long blocks: a run at a time would leave it waiting for each call."""
    be, xp, (*stack, m, _) = block.backend, block.backend.xp, block.X.shape
    cut, for_ridges = m - m % run, [1] * (point.coef.ndim - block.X.ndim)

    def stacked(x: Array) -> Array:
        runs = xp.reshape(x[..., :cut, :], (*for_ridges, *stack, -1, run, x.shape[-1]))
        return xp.moveaxis(runs, -3, 0)

    def over_the_runs(sums: Pair) -> Pair:
        high, low = (xp.moveaxis(x, 0, -2) for x in sums)
        high, low = twofold.column_sums(be, (high, low))
        return high[..., 0, :], low[..., 0, :]

    total = Sums(*map(over_the_runs, _by_slices(block.each(stacked), point, slices, bits)))
    if cut == m:
        return total
    return add(be, total, _by_slices(block.each(lambda x: x[..., cut:, :]), point, slices, bits))


def _plainly(block: Rows, point: Point) -> Sums:
    be, xp, n = block.backend, block.backend.xp, block.X.shape[-1]
    X = be.algebra.shifted(block.X, point.shift[..., :n], None, be.widest)
    r = (be.cast(block.y) - point.shift[..., n:]) - point.level - X @ point.coef
    weighted = r if block.weights is None else block.weights * r
    by_x = be.algebra.cross(X, weighted)
    total = xp.sum(weighted, axis=-2, keepdims=True)
    squares = xp.sum(weighted * r, axis=-2, keepdims=True)
    return Sums(*((x, xp.zeros_like(x)) for x in (by_x, total, squares)))


def _by_slices(block: Rows, point: Point, slices: int, bits: int) -> Sums:
    be, xp, n = block.backend, block.backend.xp, block.X.shape[-1]
    X, scale = sliced(block, point.shift[..., :n], point.spread, slices, bits)
    fitted, fitted_low = twofold.matmul(be, xp.matmul, X, (point.coef / scale.mT, 0.0), bits)
    high, low = twofold.total(be.cast(block.y), -point.shift[..., n:], -fitted, -point.level)
    r = twofold.total(high, low - fitted_low)
    weighted = r if block.weights is None else twofold.multiply(be, block.weights, r)
    high, low = twofold.matmul(be, be.algebra.cross, X, weighted, bits)
    squares = xp.sum(weighted[0] * r[0], axis=-2, keepdims=True)  # its terms cannot cancel
    return Sums(
        by_x=(high / scale.mT, low / scale.mT),
        residual=twofold.column_sums(be, weighted),
        squares=(squares, 0 * squares),
    )


def sliced(
    block: Rows, shift: Array, spread: Array, slices: int, bits: int
) -> tuple[list[Array], Array]:
    """Slices that add up to ``(X - shift) * scale`` exactly, and that power of two."""
    be, xp = block.backend, block.backend.xp
    X = be.algebra.working_copy(block.X)
    if block.weights is not None:
        X = xp.where(block.weights > 0, X, shift)
    scale = 1 / twofold.power_of_two(be, xp.where(spread > 0, spread, xp.abs(shift) + 1))
    reach = _reach(be, be.algebra.shifted(X, shift, None, be.widest) * scale)
    scale = scale * twofold.fitting(be, reach + 1, bits)
    parts, origins = (twofold.cut(be, x * scale, bits, slices) for x in (X, shift))
    return [
        be.algebra.shifted(a, b, None, be.widest) for a, b in zip(parts, origins, strict=True)
    ], scale


def _reach(be: Backend, x: Array) -> Array:
    most, least = (f(x, axis=(-2, -1), keepdims=True) for f in (be.xp.max, be.xp.min))
    return be.xp.maximum(most, -least)
