"""The factor of wide rows, with each of its own rows accurate relative to itself.

The solution of least norm lies in the row space. Reflections would tilt that space by eps times
the condition, which no refinement within it can undo. Exact combinations of the rows do not.
"""

from typing import Any

from xpfit._backends import Array, compiled
from xpfit._core import rank, residual, twofold
from xpfit._core.factor import Factor
from xpfit._core.moments import Centre, centred
from xpfit._core.precision import tiny
from xpfit._data.rows import Rows


@compiled
def graded_factor(rows: Rows, intercept: bool, mean: Array, stored: Any) -> Factor:
    """``R = Uᵀ Z``, for the centred, weighted rows Z and their left singular vectors U."""
    block = rows.block(rows.X, rows.y, rows.weights)
    be, xp, n = block.backend, block.backend.xp, block.X.shape[-1]
    X, y, ones = centred(block, mean[..., :n], mean[..., n:], be.wide)
    Z, weight = xp.concat([X, y], axis=-1), be.squares(ones)
    offset = be.cross(ones, Z) * (float(intercept) / (weight + tiny(be)))
    Z, centre = Z - ones * offset, Centre(weight, mean, offset)
    squares = be.squares(Z[..., :n])
    noise = rank.noise(be, centre, squares, stored)
    U = be.svd(Z[..., :n] / xp.where(noise > 0, noise, 1.0))[0]
    qy, shares = U.mT @ Z[..., n:], ones * U
    del X, Z  # the slices need their room
    R = _combined(block, mean[..., :n], xp.sqrt(squares / weight), shares)
    R = R - xp.sum(shares, axis=-2, keepdims=True).mT * offset[..., :n]
    return Factor(centre, R, qy, xp.zeros_like(qy[..., :1, :]))


def _combined(block: Rows, shift: Array, spread: Array, shares: Array) -> Array:
    """``sharesᵀ (X - shift)``, without the error of its cancellation."""
    be = block.backend
    bits = twofold.slice_bits(be, 2 * shares.shape[-2])
    parts, scale = residual.sliced(block, shift, spread, 1, bits)
    high, low = twofold.matmul(be, be.cross, parts, (shares, 0.0), bits)
    return (high + low).mT / scale
