"""The factor of wide rows, with each of its own rows accurate relative to itself.

The solution of least norm lies in the row space. Reflections would tilt that space by eps times
the condition, which no refinement within it can undo. Exact combinations of the rows do not.
"""

from typing import Any, NamedTuple

from xpfit._backends import Array, Backend, compiled
from xpfit._data.rows import Rows
from xpfit._factor import rank, residual
from xpfit._factor.centre import Centre, about
from xpfit._factor.factor import Factor
from xpfit._floats import twofold
from xpfit._floats.precision import tiny
from xpfit._floats.twofold import Pair

_SLICES = 2


class Graded(NamedTuple):
    factor: Factor
    tail: Array  # what rounding took from R


@compiled
def graded_factor(rows: Rows, intercept: bool, mean: Array, stored: Any) -> Graded:
    """R = Uᵀ Z, for the centred, weighted rows Z and their left singular vectors U."""
    block = rows.ready()
    be, xp, n = block.backend, block.backend.xp, block.X.shape[-1]
    X, y, ones = about(block, mean)
    Z, weight = xp.concat([X, y], axis=-1), be.squares(ones)
    offset = be.algebra.cross(ones, Z) * (float(intercept) / (weight + tiny(be)))
    Z = Z - ones * offset
    centre = Centre(weight, mean, offset)

    squares = be.squares(Z[..., :n])
    noise = rank.noise(be, centre, squares, stored)
    U, _, _ = be.algebra.svd(Z[..., :n] / xp.where(noise > 0, noise, 1.0))
    if intercept:  # or else the rounding of the means would pass for one more direction
        U = U - ones * (be.algebra.cross(ones, U) / (weight + tiny(be)))
    qy = U.mT @ Z[..., n:]
    del X, Z, _  # the slices need their room

    shares = ones * U
    spread = xp.hypot(xp.sqrt(squares / weight), offset[..., :n])
    high, low = _combined(block, mean[..., :n], spread, shares)
    off_centre = xp.sum(shares, axis=-2, keepdims=True).mT * offset[..., :n]
    R, tail = twofold.total(high, low - off_centre)
    return Graded(Factor(centre, R, qy, xp.zeros_like(qy[..., :1, :])), tail)


def tail_gain(be: Backend, rows: int) -> float:
    """By how much a factor of so many rows is more accurate with its tail than without."""
    return 2.0 ** (_SLICES * _bits(be, rows))


def _bits(be: Backend, rows: int) -> int:
    return twofold.slice_bits(be, 2 * rows)


def _combined(block: Rows, shift: Array, spread: Array, shares: Array) -> Pair:
    """sharesᵀ (X - shift), without the error of its cancellation."""
    be = block.backend
    bits = _bits(be, shares.shape[-2])
    slices = _SLICES + (block.weights is not None)  # a light row may lie far beyond the spread
    parts, scale = residual.sliced(block, shift, spread, slices, bits)
    high, low = twofold.matmul(be, be.algebra.cross, parts, (shares, 0.0), bits)
    return high.mT / scale, low.mT / scale
