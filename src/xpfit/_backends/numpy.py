"""NumPy and SciPy's sparse matrices: a thread per range of rows, and products that suit BLAS."""

import contextlib
import functools
import itertools
import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from xpfit._backends import blas, lanes, tuning
from xpfit._backends.standard import Backend
from xpfit._backends.types import Kernel, Native


class _Namespace:
    """NumPy, without the Python wrappers that would be most of the cost of a small fit."""

    sum = staticmethod(functools.partial(np.add.reduce, axis=None))
    max = staticmethod(functools.partial(np.maximum.reduce, axis=None))
    min = staticmethod(functools.partial(np.minimum.reduce, axis=None))
    all = staticmethod(functools.partial(np.logical_and.reduce, axis=None))
    any = staticmethod(functools.partial(np.logical_or.reduce, axis=None))
    reshape = staticmethod(np.ndarray.reshape)
    round = staticmethod(np.rint)
    zeros_like = staticmethod(lambda x: np.zeros(x.shape, x.dtype))

    @staticmethod
    def clip(x: Native, min: float = -math.inf, max: float = math.inf) -> Native:
        return np.minimum(np.maximum(x, min), max)

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, getattr(np, name))
        return getattr(np, name)


@dataclass(frozen=True, eq=False)
class NumpyBackend(Backend):
    __hash__ = object.__hash__
    cells_in_threads: ClassVar[int] = tuning.CELLS_IN_THREADS

    def __reduce__(self) -> str:
        return "NUMPY"

    @property
    def library(self) -> str:
        return "numpy"

    def floating(self, dtype: Any) -> Any:
        if dtype.kind not in "fiub":
            return None
        return np.dtype(np.float32) if dtype.kind == "f" and dtype.itemsize <= 4 else self.widest

    def cast(self, x: Native, dtype: Any = None) -> Native:
        return x.astype(self.widest if dtype is None else dtype, copy=False)

    def full(self, shape: tuple[int, ...], value: float, dtype: Any = None) -> Native:
        out = np.empty(shape, self.widest if dtype is None else dtype)
        out.fill(value)
        return out

    def diagonal(self, values: Native) -> Native:
        *stack, _, n = values.shape
        out = np.zeros((*stack, 1, n * n), values.dtype)
        out[..., :: n + 1] = values
        return out.reshape(*stack, n, n)

    def diagonal_of(self, a: Native) -> Native:
        return a.diagonal(0, -2, -1)[..., None, :]

    def from_numpy(self, x: Native, dtype: Any = None) -> Native:
        return np.asarray(x, dtype=dtype)

    def to_numpy(self, x: Native) -> Native:
        return np.asarray(x)

    def any(self, flags: Native) -> bool:
        return bool(flags.item() if flags.size == 1 else np.count_nonzero(flags))

    def own_threads(self, shape: Sequence[int]) -> contextlib.AbstractContextManager[Any]:
        n = shape[-1]
        large = n >= tuning.OWN_THREADS_COLUMNS and 8 * math.prod(shape) > self._block_bytes
        return blas.held() if large and self._lanes(n) > 1 else contextlib.nullcontext()

    def _lanes(self, columns: int) -> int:
        if lanes.inside():
            return 1
        threads = blas.threads()
        return threads if threads <= 2 or threads * columns**2 <= self.cells_in_threads else 1

    def each(self, function: Kernel, items: Sequence[Any], columns: int) -> list[Any]:
        if len(items) == 1 or (count := self._lanes(columns)) == 1:
            return super().each(function, items, columns)
        return lanes.spread(function, items, count)

    def _check_wanted(self) -> None:
        lanes.check()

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
        out = self.cast(out, dtype)
        return out if scale is None else np.multiply(out, scale, out=out)

    def working_copy(self, x: Native) -> Native:
        return (
            np.asarray(x.mT, self.widest, "C").mT
            if x.shape[-1] <= tuning.NARROW_COLUMNS
            else self.cast(x)
        )

    def _run_length(self, narrower: int, wider: int) -> int:
        if narrower >= tuning.SYRK_COLUMNS:
            return sys.maxsize
        for cells, rows in tuning.RUNS_BY_CELLS:
            if narrower * wider <= cells:
                return rows
        return tuning.RUN_FOR_MORE_CELLS

    def panels(self, a: Native) -> tuple[Native, ...]:
        n, widest = a.shape[-1], tuning.SYRK_COLUMNS * (3 if a.dtype == self.widest else 1)
        if n >= widest or not blas.has_small_kernels():
            return (self.cross(a, a),)
        # NumPy would give a square band to syrk, so the last row is apart.
        edges = [*range(0, n - 1, 16 if n < tuning.SYRK_COLUMNS else 32), n - 1, n]
        return tuple(self.cross(a[..., i:j], a[..., i:]) for i, j in itertools.pairwise(edges))

    def squares(self, a: Native) -> Native:
        if a.size > tuning.EINSUM_CELLS and a.strides[-2] != a.itemsize:
            return np.einsum("...ij,...ij->...j", a, a)[..., None, :]
        return self.xp.vecdot(a, a, axis=-2, keepdims=True)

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

        spread = self.each if n >= tuning.THREADED_INVERSE_COLUMNS else super().each
        spread(substitute, range(step, n, step)[::-1], n)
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


def _is_dense(x: Native) -> bool:
    return isinstance(x, np.ndarray)


class SparseBackend(NumpyBackend):
    """X is a CSR array and all else is NumPy. Blocks stay sparse unless they are made dense."""

    sparse: ClassVar[bool] = True
    cells_in_threads: ClassVar[int] = tuning.SPARSE_CELLS_IN_THREADS

    def __reduce__(self) -> str:
        return "SPARSE"

    def dense(self, x: Native) -> Native:
        return x if _is_dense(x) else x.toarray()

    def joins(self, m: int, n: int) -> bool:
        return False

    def transposed(self, x: Native) -> Native:
        return x.T.tocsr()

    def rows(self, arrays: Sequence[Native], start: int, stop: int) -> list[Native]:
        return [None if x is None else x[start:stop] for x in arrays]

    def cross(self, a: Native, b: Native) -> Native:
        if _is_dense(a) and _is_dense(b):
            return super().cross(a, b)
        return self.cast(self.dense(a.T @ b))

    def panels(self, a: Native) -> tuple[Native, ...]:
        return super().panels(a) if _is_dense(a) else (self.cross(a, a),)

    def squares(self, a: Native) -> Native:
        return super().squares(a) if _is_dense(a) else (a * a).sum(axis=0)[None, :]

    def peaks(self, a: Native) -> Native:
        if _is_dense(a):
            return super().peaks(a)
        out, entries = np.zeros(a.shape[1], a.dtype), a.tocoo()
        np.maximum.at(out, entries.col, np.abs(entries.data))
        return out[None, :]


NUMPY = NumpyBackend(_Namespace(), "cpu", np.dtype(np.float64))
SPARSE = SparseBackend(_Namespace(), "cpu", np.dtype(np.float64))
