"""CuPy: its solvers report failure only on request, and work on the current device."""

import contextlib
import os
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Self

import cupy
import cupyx
from array_api_compat import cupy as standard

from xpfit._backends import tuning
from xpfit._backends.algebra import Algebra
from xpfit._backends.standard import Backend
from xpfit._backends.types import Kernel, Native


def _in_stages(reduce: Kernel) -> Kernel:
    """CuPy gives each result one group of threads, so a long axis is first folded onto itself."""

    def reduced(x: Native, axis: Any = None, keepdims: bool = False, **options: Any) -> Native:
        while isinstance(axis, int) and x.shape[axis] >= 2 * tuning.CUPY_FOLDS:
            x = cupy.moveaxis(x, axis, 0)
            cut = len(x) - len(x) % tuning.CUPY_FOLDS
            folded = reduce(x[:cut].reshape(tuning.CUPY_FOLDS, -1, *x.shape[1:]), axis=0, **options)
            x = cupy.moveaxis(cupy.concatenate([folded, x[cut:]]), 0, axis)
        return reduce(x, axis=axis, keepdims=keepdims, **options)

    return reduced


class _Namespace:
    """CuPy, with reductions that fill the GPU on tall arrays."""

    sum = staticmethod(_in_stages(cupy.sum))
    max = staticmethod(_in_stages(cupy.max))

    def __getattr__(self, name: str) -> Any:
        return getattr(standard, name)


_NAMESPACE = _Namespace()


class CupyBackend(Backend):
    @classmethod
    def of(cls, x: Native) -> Self:
        if not hasattr(cupy.ndarray, "mT"):
            raise ImportError(f"xpfit needs CuPy 14 or later, not {cupy.__version__}")
        if x.dtype == cupy.float32 and os.environ.get("CUPY_TF32", "0") not in ("", "0"):
            raise ValueError("CUPY_TF32 leaves float32 products three digits; unset it")
        # A cupy.cuda.Device cannot be hashed, so the backend keeps its number.
        return cls(_NAMESPACE, x.device.id, cupy.dtype("float64"))

    @cached_property
    def algebra(self) -> Algebra:
        return _CupyAlgebra(self)

    @property
    def on_gpu(self) -> bool:
        return True

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        with cupy.cuda.Device(self.device):
            yield

    def full(self, shape: tuple[int, ...], value: float, dtype: Any = None) -> Native:
        with self.scope():
            return cupy.full(shape, value, dtype=self.widest if dtype is None else dtype)

    def diagonal(self, values: Native) -> Native:
        return cupy.eye(values.shape[-1], dtype=values.dtype) * values

    def from_numpy(self, x: Native, dtype: Any = None) -> Native:
        with self.scope():
            return cupy.asarray(x, dtype=dtype)

    def to_numpy(self, x: Native) -> Native:
        return cupy.asnumpy(x)

    def free_memory(self) -> int:
        with self.scope():
            cached = cupy.get_default_memory_pool().free_bytes()
            return int(cupy.cuda.Device(self.device).mem_info[0] + cached)


class _CupyAlgebra(Algebra):
    def qr_upper(self, a: Native) -> Native:
        return cupy.linalg.qr(a, mode="r")

    def _nan_on_failure(self, function: Kernel, a: Native) -> Native:
        with cupyx.errstate(linalg="raise"):
            return super()._nan_on_failure(function, a)
