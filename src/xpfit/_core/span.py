"""Where the solution of least norm lies: the row space, in the caller's units.

Every column is expressed by the largest independent ones, and the row space is built from that.
Projecting along singular vectors would do in exact arithmetic. But their rounding errors, carried
into the caller's units, can swamp a column that is much smaller than another.

Throughout, F is the factor with its columns in units of their noise, and a column's ``size`` is
the logarithm of its noise over the price of a unit of its coefficient.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from xpfit._backends import Array, Backend
from xpfit._core import rank
from xpfit._core.precision import eps, factoring_noise, tiny


class Span(NamedTuple):
    basis: Array  # (n, q): the solution of least norm is a combination of these columns
    kept: Array  # whether each of them is used; the others are zero and come last
    dependent: Array  # whether each column of X takes part in a dependence

    def rows(self, be: Backend, R: Array, ridge: Array) -> Array:
        """R's rows and then the ridge's, in this basis. ``ridge`` holds the penalties' roots."""
        # Unit rows stand in for the unused columns of the basis, so that no shape depends on rank.
        unused = be.diagonal(be.cast(~self.kept))
        return be.xp.concat([R @ self.basis, ridge.mT * self.basis, unused], axis=-2)


class _Attempt(NamedTuple):
    basis: Array  # in units of the noise
    dependent: Array
    failed: Array  # noise could fit y within this basis
    pending: Array


def row_space(be: Backend, R: Array, noise: Array, units: Array, penalty: Array) -> Span:
    """The span for the least norm in the caller's units, unless that would let noise fit y.

    It would where the spectrum has no gap. The norm then counts each coefficient by its column's
    noise, or by the ridge where that is larger.
    """
    xp, held = be.xp, rank.holds(be, penalty, noise)
    noise = xp.where(noise > 0, noise, 1.0)
    F, ridge = R / noise, xp.sqrt(xp.zeros_like(noise) + penalty) / noise
    V, values, kept = _directions(be, F, held)
    wide = R.shape[-2] < R.shape[-1]
    directions = xp.where(kept.mT, F / values.mT, 0.0) if wide else V
    exact = directions / factoring_noise(be)  # rows that span the same, with no noise but their own
    by_callers = xp.log(noise) if units is None else xp.log(noise) - xp.log(units)
    by_noise = -xp.log(xp.hypot(ridge, xp.ones_like(ridge)))
    weakest = xp.min(xp.where(kept, values, math.inf), axis=-1, keepdims=True)

    def attempt(_: Any, last: _Attempt) -> _Attempt:
        size = xp.where(last.failed, by_noise, by_callers)
        graded = last.failed | wide
        blur = xp.where(graded, factoring_noise(be), 16 / weakest**2 + eps(be) ** 0.5)
        basis, dependent = _least_norm(be, xp.where(graded, exact, F), V, kept, size, blur)
        basis = basis @ be.invert_upper(be.qr_upper(Span(basis, kept, None).rows(be, F, ridge)))
        # F now takes the basis to orthonormal columns, and noise adds its own squared norm to them.
        failed = ~(xp.sum(be.squares(basis), axis=-1, keepdims=True) < 1)
        return _Attempt(basis, dependent, last.failed | failed, failed & ~last.failed)

    never = be.full(weakest.shape, False, xp.bool)
    first = _Attempt(xp.zeros_like(V.mT), be.full(noise.shape, False, xp.bool), never, ~never)
    found = be.loop(attempt, first, lambda last: last.pending, 2)
    return Span(found.basis / noise.mT, kept, found.dependent)


def _directions(be: Backend, F: Array, held: Array) -> tuple[Array, Array, Array]:
    """F's right singular vectors, zero where they do not count; its values; and which count."""
    xp = be.xp
    if F.shape[-2] >= F.shape[-1]:
        _, values, V, kept = rank.beyond_noise(be, F)
        return V * be.cast(kept).mT, values, kept
    # A wide factor is graded: its rows are the singular directions, exact beyond what an SVD gives.
    values, (Q, triangle) = xp.sqrt(be.squares(F.mT)), xp.linalg.qr(F.mT)
    numbers = be.from_numpy(np.arange(1, F.shape[-2] + 1), be.wide)
    above_noise = xp.sum(be.cast(values > 1), axis=-1, keepdims=True)
    # A ridge that outweighs the noise makes every direction count, but a repeated row has none.
    is_new = xp.abs(be.diagonal_of(triangle)) > eps(be) ** 1.25 * values[..., :1]
    all_there_are = xp.max(numbers * be.cast(is_new), axis=-1, keepdims=True)
    kept = numbers <= xp.where(held, all_there_are, above_noise)
    return (Q * be.cast(kept)).mT, values, kept


def _least_norm(
    be: Backend, F: Array, V: Array, kept: Array, size: Array, blur: Array
) -> tuple[Array, Array]:
    """A basis, and whether each column is dependent."""
    xp, chosen = be.xp, _pivots(be, V, kept, size, blur)
    # With sizes s, the least-norm θ that has T diag(s) θ = u is diag(s) Tᵀ z for some z.
    ratio = xp.exp(xp.clip(2 * (size - chosen @ size.mT), max=-math.log(tiny(be)) / 2))
    T, clean = _combinations(be, F, chosen, kept)
    # Zeros are right where columns depend on a few others. Elsewhere they would spoil the relation,
    # and are kept only where the ratio would magnify an error more.
    misfit = be.squares((F @ chosen.mT) @ (T - clean))
    T = xp.where((4 * misfit < 1 + be.squares(T)) | (ratio > 1e4), clean, T)
    left_out = xp.sum(chosen, axis=-2, keepdims=True) == 0
    drawn_on = be.squares((T - chosen).mT) @ chosen > 0
    basis = (T * ratio).mT
    return basis / (be.peaks(basis) + tiny(be)), left_out | drawn_on


def _pivots(be: Backend, V: Array, kept: Array, size: Array, blur: Array) -> Array:
    """One-hot rows that pick independent columns of V, preferring those of large ``size``."""
    xp, (q, n) = be.xp, V.shape[-2:]
    numbers = be.from_numpy(np.arange(n), be.wide)
    count = xp.sum(be.cast(kept), axis=-1, keepdims=True)

    def pick(index: Any, state: tuple[Array, ...]) -> tuple[Array, ...]:
        chosen, directions, left, done = state
        clear = left >= xp.minimum(blur, xp.max(left, axis=-1, keepdims=True) / 4)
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


def _combinations(be: Backend, F: Array, chosen: Array, kept: Array) -> tuple[Array, Array]:
    """T with ``F = F[:, chosen] @ T``, and the same with zeros where an entry could be noise."""
    xp = be.xp
    Q, R = xp.linalg.qr(F @ chosen.mT)
    inverse = be.invert_upper(R + be.diagonal(be.cast(~kept))) * be.cast(kept)
    T, itself = inverse @ (Q.mT @ F), xp.sum(chosen, axis=-2, keepdims=True) > 0
    T = T + inverse @ (Q.mT @ (F - (F @ chosen.mT) @ T))  # so that small entries are right too
    clean = xp.where(be.squares(inverse.mT).mT * (1 + be.squares(T)) < T * T, T, 0.0)
    return xp.where(itself, chosen, T), xp.where(itself, chosen, clean)
