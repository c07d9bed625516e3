"""Products in the shapes that suit BLAS, and a triangular inverse, which NumPy lacks."""

import functools
import itertools
import math
import sys
from typing import Any

import numpy as np

from xpfit._backends import blas, tuning
from xpfit._backends.algebra import Algebra
from xpfit._backends.blocks import Blocks
from xpfit._backends.numpy.blocks import NumpyBlocks
from xpfit._backends.types import Kernel, Native


class NumpyAlgebra(Algebra):
    def joins(self, m: int, n: int) -> bool:
        return m < tuning.JOINED_ROWS or m * n < tuning.JOINED_CELLS

    def shifted(self, x: Native, shift: Native, scale: Native, dtype: Any) -> Native:
        n = x.shape[-1]
        if shift is None or n == 1 or x.size < tuning.TILE_CELLS:
            return super().shifted(x, shift, scale, dtype)
        by_rows = x.ndim == 2 and x.strides[0] > x.strides[1]
        if by_rows and n < tuning.TILED_COLUMNS and (n > tuning.NARROW_COLUMNS or scale is None):
            out = _less_by_tiles(x, shift)
        elif n <= tuning.NARROW_COLUMNS:
            out = np.subtract(x.mT, shift.mT, order="C", dtype=shift.dtype).mT
        else:
            out = np.subtract(x, shift, dtype=shift.dtype)
        out = self.be.cast(out, dtype)
        return out if scale is None else np.multiply(out, scale, out=out)

    def working_copy(self, x: Native) -> Native:
        return (
            np.asarray(x.mT, self.be.widest, "C").mT
            if x.shape[-1] <= tuning.NARROW_COLUMNS
            else self.be.cast(x)
        )

    def _run_length(self, narrower: int, wider: int) -> int:
        if narrower >= tuning.SYRK_COLUMNS:
            return sys.maxsize
        for cells, rows in tuning.RUNS_BY_CELLS:
            if narrower * wider <= cells:
                return rows
        return tuning.RUN_FOR_MORE_CELLS

    def panels(self, a: Native) -> tuple[Native, ...]:
        n, widest = a.shape[-1], tuning.SYRK_COLUMNS * (3 if a.dtype == self.be.widest else 1)
        if n >= widest or not blas.has_small_kernels():
            return (self.cross(a, a),)
        # NumPy would give a square band to syrk, so the last row is apart.
        edges = [*range(0, n - 1, 16 if n < tuning.SYRK_COLUMNS else 32), n - 1, n]
        return tuple(self.cross(a[..., i:j], a[..., i:]) for i, j in itertools.pairwise(edges))

    def invert_upper(self, r: Native) -> Native:
        n = r.shape[-1]
        if n < tuning.BLOCKED_INVERSE_COLUMNS:
            return super().invert_upper(r)
        # NumPy has no triangular routine, and SciPy's would wake a second, competing BLAS.
        out, step, solvers = np.zeros(r.shape), max(32, n // 128 * 16), {}
        for i in range(0, n, step):
            block = r[..., i : i + step, i : i + step]
            out[..., i : i + step, i : i + step] = inverse = self.invert_upper(block)
            solvers[i] = _solver(block, inverse)

        def substitute(j: int) -> None:
            band = out[..., : j + step, j : j + step]
            for i in range(j - step, -1, -step):
                known = r[..., i : i + step, i + step : j + step] @ band[..., i + step :, :]
                band[..., i : i + step, :] = solvers[i](-known)

        blocks = NumpyBlocks if n >= tuning.THREADED_INVERSE_COLUMNS else Blocks
        blocks(self.be).each(substitute, range(step, n, step)[::-1], n)
        return out

    def qr_upper(self, a: Native) -> Native:
        return np.linalg.qr(a, mode="r")


def _less_by_tiles(x: Native, shift: Native) -> Native:
    """``x - shift`` with many rows as one, for a long inner loop."""
    rows, n = x.shape
    tile = math.gcd(rows, 1 << (tuning.TILE_CELLS // n).bit_length())
    shifts = shift.repeat(tile, axis=0).reshape(1, -1)
    if x.flags.c_contiguous:
        return np.subtract(x.reshape(-1, tile * n), shifts, dtype=shift.dtype).reshape(rows, n)
    gathered = np.array(x, shift.dtype, order="C").reshape(-1, tile * n)
    return np.subtract(gathered, shifts, out=gathered).reshape(rows, n)


def _solver(block: Native, inverse: Native) -> Kernel:
    """Solves by a triangular block. A product with its inverse is quicker, but can cancel."""
    cancellation = np.abs(block) @ np.abs(inverse).sum(axis=-1, keepdims=True)
    invertible = np.isfinite(cancellation).all(axis=-2, keepdims=True)
    if not (invertible & (cancellation > 256)).any():
        return functools.partial(np.matmul, inverse)
    return functools.partial(np.linalg.solve, np.where(invertible, block, np.eye(block.shape[-1])))
