"""NumPy's arrays, with as little Python in the way as can be."""

import functools
import math
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np

from xpfit._backends import tuning
from xpfit._backends.algebra import Algebra
from xpfit._backends.blocks import Blocks
from xpfit._backends.numpy.algebra import NumpyAlgebra
from xpfit._backends.numpy.blocks import NumpyBlocks
from xpfit._backends.standard import Backend
from xpfit._backends.types import Native


def _clip(x: Native, min: float = -math.inf, max: float = math.inf) -> Native:
    return np.minimum(np.maximum(x, min), max)


# NumPy, without the Python wrappers that would be most of the cost of a small fit.
_NAMESPACE = SimpleNamespace(
    vars(np),
    linalg=np.linalg,
    sum=functools.partial(np.add.reduce, axis=None),
    max=functools.partial(np.maximum.reduce, axis=None),
    min=functools.partial(np.minimum.reduce, axis=None),
    all=functools.partial(np.logical_and.reduce, axis=None),
    any=functools.partial(np.logical_or.reduce, axis=None),
    reshape=np.ndarray.reshape,
    round=np.rint,
    zeros_like=lambda x: np.zeros(x.shape, x.dtype),
    clip=_clip,
)


@dataclass(frozen=True, eq=False)
class NumpyBackend(Backend):
    __hash__ = object.__hash__

    def __reduce__(self) -> str:
        return "NUMPY"

    @cached_property
    def algebra(self) -> Algebra:
        return NumpyAlgebra(self)

    @cached_property
    def blocks(self) -> Blocks:
        return NumpyBlocks(self)

    @property
    def library(self) -> str:
        return "numpy"

    def floating(self, dtype: Any) -> Any:
        if dtype.kind not in "fiub":
            return None
        return np.dtype(np.float32) if dtype.kind == "f" and dtype.itemsize <= 4 else self.widest

    def cast(self, x: Native, dtype: Any = None, *, copy: bool = False) -> Native:
        return x.astype(self.widest if dtype is None else dtype, copy=copy)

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

    def squares(self, a: Native) -> Native:
        if a.size > tuning.EINSUM_CELLS and a.strides[-2] != a.itemsize:
            return np.einsum("...ij,...ij->...j", a, a)[..., None, :]
        return self.xp.vecdot(a, a, axis=-2, keepdims=True)

    def from_numpy(self, x: Native, dtype: Any = None) -> Native:
        return np.asarray(x, dtype=dtype)

    def to_numpy(self, x: Native) -> Native:
        return np.asarray(x)

    def any(self, flags: Native) -> bool:
        return bool(flags.item() if flags.size == 1 else np.count_nonzero(flags))


NUMPY = NumpyBackend(_NAMESPACE, "cpu", np.dtype(np.float64))
