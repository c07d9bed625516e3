"""Chooses independent columns of a factor, and expresses every column by them."""

import math
from typing import Any, NamedTuple

import numpy as np

from xpfit._backends import Array, Backend
from xpfit._floats import twofold
from xpfit._floats.precision import factoring_noise, tiny
from xpfit._floats.twofold import Pair


class _Picks(NamedTuple):
    chosen: Array  # one-hot rows
    directions: Array  # orthonormal rows that span the chosen columns
    left: Array  # each column's squares outside that span; -1 once it is chosen
    doubt: Array  # the error of those, which come by subtraction
    made: Array


def pivots(be: Backend, V: Array, kept: Array, size: Array, negligible: Array) -> Array:
    """One-hot rows that pick independent columns of V, preferring those of large ``size``.

    A column counts as dependent once its squares outside the others' span are below ``negligible``.
    """
    xp, (q, n) = be.xp, V.shape[-2:]
    numbers = be.from_numpy(np.arange(n), be.widest)
    rank = xp.sum(be.cast(kept), axis=-1, keepdims=True)

    def merit(picks: _Picks) -> Array:
        most = xp.max(picks.left, axis=-1, keepdims=True)
        clear = picks.left >= xp.minimum(xp.maximum(negligible, picks.doubt), most / 4)
        return xp.where(clear, xp.log(xp.abs(picks.left) + tiny(be)) / 2 + size, -math.inf)

    def measured(picks: _Picks) -> tuple[_Picks, Array]:
        left = be.squares(V - picks.directions.mT @ (picks.directions @ V))
        taken = xp.sum(picks.chosen, axis=-2, keepdims=True)
        picks = picks._replace(left=left - taken, doubt=factoring_noise(be) * left)
        return picks, merit(picks)

    def pick(index: Any, picks: _Picks) -> _Picks:
        # What is left of a very large column may be lost in its doubt, and still be the most.
        lost = (xp.abs(picks.left) < picks.doubt) & (picks.doubt > negligible)
        at_most = xp.log(picks.doubt + tiny(be)) / 2 + size
        merits = merit(picks)
        hidden = lost & (at_most > xp.max(merits, axis=-1, keepdims=True))
        picks, merits = be.branch(hidden, lambda _: measured(picks), (picks, merits))
        best = be.cast(xp.argmax(merits, axis=-1, keepdims=True))
        hot = be.cast((numbers == best) & (picks.made < rank))
        v = hot @ V.mT
        for _ in range(2):
            v = v - (v @ picks.directions.mT) @ picks.directions
        v = v / (xp.sqrt(be.squares(v.mT)) + tiny(be))
        return picks._replace(
            chosen=be.put(picks.chosen, index, hot[..., 0, :]),
            directions=be.put(picks.directions, index, v[..., 0, :]),
            left=picks.left - (v @ V) ** 2 - hot,
            made=picks.made + 1,
        )

    squares = be.squares(V)
    none = xp.zeros_like(V), xp.zeros_like(V[..., :q])
    start = _Picks(*none, squares, factoring_noise(be) * squares, xp.zeros_like(rank))
    return be.loop(pick, start, lambda picks: picks.made < rank, q, cheap=True).chosen


def combinations(
    be: Backend, F: Array, tail: Array | None, chosen: Array, kept: Array, leverage: Array
) -> tuple[Array, Array]:
    """T with ``F = F[:, chosen] @ T``, and the same with zeros where an entry could be noise.

    F is in units of its noise, and its tail may be None. ``leverage`` is what the error of each
    entry of T is going to be multiplied by.
    """
    xp = be.xp
    B = F @ chosen.mT
    Q, R = xp.linalg.qr(B)
    inverse = be.algebra.invert_upper(R + be.diagonal(be.cast(~kept))) * be.cast(kept)
    T = inverse @ (Q.mT @ F)
    T = T + inverse @ (Q.mT @ (F - B @ T))  # so that small entries are right too
    stretch, itself = be.squares(inverse.mT).mT, xp.sum(chosen, axis=-2, keepdims=True) > 0

    if tail is not None:
        exact = (F, tail)

        def sharpened(_: Any, T: Array) -> Array:
            return T + inverse @ (Q.mT @ _misfit(be, exact, chosen, T))

        error = xp.sqrt(stretch * (be.squares(B) @ (T * T)))  # in units of eps
        delicate = ((1 + leverage) * error > 1024) & ~itself
        T = be.loop(sharpened, T, lambda _: delicate, 2)
    clean = xp.where(stretch * (1 + be.squares(T)) < T * T, T, 0.0)
    return xp.where(itself, chosen, T), xp.where(itself, chosen, clean)


def _misfit(be: Backend, factor: Pair, chosen: Array, T: Array) -> Array:
    """``F - F[:, chosen] @ T`` in extra precision, for a block of columns at a time."""
    B, B_tail = (part @ chosen.mT for part in factor)

    def of_block(F: Array, tail: Array, T: Array) -> Array:
        high, low = twofold.product(be, B, T.mT)
        return (F - high.mT) + (tail - low.mT - T @ B_tail.mT)

    columns = [x.mT for x in (*factor, T)]
    return be.blocks.map(of_block, columns, be.blocks.size(columns[0].shape) // 4).mT
