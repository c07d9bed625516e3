"""Which columns are independent beyond their rounding, and where the least-norm solution lies."""

import math
from typing import Any, NamedTuple

import numpy as np

from xpfit._backends import Array, Backend
from xpfit._core.factor import Factor
from xpfit._core.moments import Centre
from xpfit._core.precision import eps, factoring_noise, tiny


class Span(NamedTuple):
    basis: Array  # (n, q): the solution of least norm is a combination of these columns
    kept: Array  # whether each of them is used; the others are zero and come last
    dependent: Array  # whether each column of X takes part in a dependence


def noise(be: Backend, centre: Centre, squares: Array, stored: Any) -> Array:
    """How far rounding may have moved each column: when it was stored, and when it was factored.

    Storage rounds the values before centring, so a large offset leaves fewer digits.
    """
    mean = centre.shift[..., : squares.shape[-1]]
    raw = be.xp.sqrt(squares + centre.weight * mean * mean)
    return 2 * eps(be, stored) * raw + factoring_noise(be) * be.xp.sqrt(squares)


def varies(be: Backend, centre: Centre, squares: Array, stored: Any) -> Array:
    """Whether each column is more than a constant and its rounding."""
    return be.xp.sqrt(squares) > noise(be, centre, squares, stored)


def _beyond_noise(be: Backend, F: Array) -> tuple[Array, Array, Array, Array]:
    """The SVD of columns that are in units of their noise, and which of its values count."""
    left, values, right = be.svd(F)
    values = values[..., None, :]
    return left, values, right, values > 1 + 2 * eps(be) * values[..., :1]


def denoised(be: Backend, factor: Factor, noise: Array) -> Factor:
    """The factor without the rows that hold only rounding error."""
    left, _, _, kept = _beyond_noise(be, factor.R / be.xp.where(noise > 0, noise, 1.0))
    qy, keep = left.mT @ factor.qy, be.cast(kept).mT
    rest = be.xp.sqrt(factor.rest**2 + be.squares(qy * (1 - keep)))
    return Factor(factor.centre, keep * (left.mT @ factor.R), keep * qy, rest)


def row_space(be: Backend, R: Array, noise: Array, units: Array) -> Span:
    """Express all columns by the largest independent ones, and build the row space from that.

    Projecting along singular vectors would do in exact arithmetic. But their rounding errors,
    carried into the caller's units, can swamp a column that is much smaller than another.
    """
    xp = be.xp
    noise = xp.where(noise > 0, noise, 1.0)
    F = R / noise
    _, values, vectors, kept = _beyond_noise(be, F)
    size = xp.log(noise) if units is None else xp.log(noise) - xp.log(units)
    weakest = xp.min(xp.where(kept, values, math.inf), axis=-1, keepdims=True)
    chosen = _pivots(be, vectors * be.cast(kept).mT, kept, size, 16 / weakest**2)
    T = _combinations(be, F, chosen, kept)
    # With sizes s, the least-norm θ that has T diag(s) θ = u is diag(s) Tᵀ z for some z.
    ratio = xp.exp(xp.clip(2 * (size - chosen @ size.mT), max=-math.log(tiny(be)) / 8))
    left_out = xp.sum(chosen, axis=-2, keepdims=True) == 0
    drawn_on = be.squares((T - chosen).mT) @ chosen > 0
    return Span((T * ratio / noise).mT, kept, left_out | drawn_on)


def _pivots(be: Backend, V: Array, kept: Array, size: Array, blur: Array) -> Array:
    """One-hot rows that pick independent columns of V, preferring those of large ``size``."""
    xp, (q, n) = be.xp, V.shape[-2:]
    numbers = be.from_numpy(np.arange(n), be.wide)
    count = xp.sum(be.cast(kept), axis=-1, keepdims=True)
    least = blur + eps(be) ** 0.5

    def pick(index: Any, state: tuple[Array, ...]) -> tuple[Array, ...]:
        chosen, directions, left, done = state
        clear = left >= xp.minimum(least, xp.max(left, axis=-1, keepdims=True) / 4)
        merit = xp.where(clear, xp.log(xp.abs(left) + tiny(be)) / 2 + size, -math.inf)
        best = be.cast(xp.argmax(merit, axis=-1, keepdims=True))
        hot = be.cast((numbers == best) & (done < count))
        v = hot @ V.mT
        for _ in range(2):
            v = v - (v @ directions.mT) @ directions
        v = v / (xp.sqrt(be.squares(v.mT)) + tiny(be))
        chosen = be.put(chosen, index, hot[..., 0, :])
        directions = be.put(directions, index, v[..., 0, :])
        return chosen, directions, left - (v @ V) ** 2 - hot, done + 1

    start = (xp.zeros_like(V), xp.zeros_like(V[..., :q]), be.squares(V), xp.zeros_like(count))
    return be.loop(pick, start, lambda state: state[3] < count, q, cheap=True)[0]


def _combinations(be: Backend, F: Array, chosen: Array, kept: Array) -> Array:
    """T with ``F = F[:, chosen] @ T``, and zeros where an entry could be rounding error."""
    xp = be.xp
    Q, R = xp.linalg.qr(F @ chosen.mT)
    inverse = be.invert_upper(R + be.diagonal(be.cast(~kept))) * be.cast(kept)
    T = inverse @ (Q.mT @ F)
    T = xp.where(be.squares(inverse.mT).mT * (1 + be.squares(T)) < T * T, T, 0.0)
    return xp.where(xp.sum(chosen, axis=-2, keepdims=True) > 0, chosen, T)
