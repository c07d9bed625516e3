"""Norms that neither overflow nor take a decomposition."""

import functools

import numpy as np

from xpfit._backends import Array, Backend, Native
from xpfit._floats.precision import tiny


def column_norms(be: Backend, a: Array) -> Array:
    """Without squaring anything that could overflow."""
    peak = be.peaks(a) + tiny(be)
    return be.xp.sqrt(be.squares(a / peak)) * peak


def spectral_norm(be: Backend, a: Array, scale: Array | None = None) -> Array:
    """An estimate of the largest singular value of ``a * scale``."""
    xp, n = be.xp, a.shape[-1]
    if n <= 32:  # σ⁴ ≤ ‖(AᵀA)²‖∞, which is good to a factor n^(1/8)
        a = a if scale is None else a * scale
        gram = a.mT @ a
        row_sums = xp.sum(xp.abs(gram @ gram), axis=-1, keepdims=True)
        return xp.max(row_sums, axis=-2, keepdims=True) ** 0.25
    factors = 1.0 if scale is None else scale.mT
    v = be.from_numpy(probes(n, 1), be.widest)
    for _ in range(4):  # the power method
        u = a @ (factors * v)
        u = u / (xp.sqrt(be.squares(u)) + tiny(be))
        v = factors * (a.mT @ u)
    return xp.sqrt(be.squares(v))


@functools.lru_cache(maxsize=16)
def probes(rows: int, columns: int) -> Native:
    """Fixed vectors with no pattern that data is likely to share."""
    steps = np.arange(1.0, rows * columns + 1).reshape(rows, columns)
    return np.cos(steps * steps)
