"""SciPy's sparse matrices. X is a CSR array, and all else is NumPy."""

from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np

from xpfit._backends import tuning
from xpfit._backends.algebra import Algebra
from xpfit._backends.blocks import Blocks
from xpfit._backends.numpy.algebra import NumpyAlgebra
from xpfit._backends.numpy.backend import NUMPY, NumpyBackend
from xpfit._backends.numpy.blocks import NumpyBlocks
from xpfit._backends.types import Native


class SparseBackend(NumpyBackend):
    sparse: ClassVar[bool] = True

    def __reduce__(self) -> str:
        return "SPARSE"

    @cached_property
    def algebra(self) -> Algebra:
        return _SparseAlgebra(self)

    @cached_property
    def blocks(self) -> Blocks:
        return _SparseBlocks(self)

    def dense(self, x: Native) -> Native:
        return x if _is_dense(x) else x.toarray()

    def squares(self, a: Native) -> Native:
        return super().squares(a) if _is_dense(a) else (a * a).sum(axis=0)[None, :]

    def peaks(self, a: Native) -> Native:
        if _is_dense(a):
            return super().peaks(a)
        out, entries = np.zeros(a.shape[1], a.dtype), a.tocoo()
        np.maximum.at(out, entries.col, np.abs(entries.data))
        return out[None, :]


class _SparseAlgebra(NumpyAlgebra):
    def joins(self, m: int, n: int) -> bool:
        return False

    def transposed(self, x: Native) -> Native:
        return x.T.tocsr()

    def cross(self, a: Native, b: Native) -> Native:
        if _is_dense(a) and _is_dense(b):
            return super().cross(a, b)
        return self.be.cast(self.be.dense(a.T @ b))

    def panels(self, a: Native) -> tuple[Native, ...]:
        return super().panels(a) if _is_dense(a) else (self.cross(a, a),)


class _SparseBlocks(NumpyBlocks):
    _cells_in_threads: ClassVar[int] = tuning.SPARSE_CELLS_IN_THREADS

    def cut(self, arrays: Sequence[Native], start: int, stop: int) -> list[Native]:
        return [None if x is None else x[start:stop] for x in arrays]


def _is_dense(x: Native) -> bool:
    return isinstance(x, np.ndarray)


SPARSE = SparseBackend(NUMPY.xp, NUMPY.device, NUMPY.widest)
