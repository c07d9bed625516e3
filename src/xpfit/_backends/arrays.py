"""Making, converting and placing arrays."""

import contextlib
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import array_api_compat as compat
import numpy as np

from xpfit._backends.memory import free_on_host
from xpfit._backends.types import Array, Native, Number


@dataclass(frozen=True)
class Arrays:
    """A library, a device, and the widest float that the device has."""

    sparse: ClassVar[bool] = False  # whether X is a sparse matrix; no other array ever is

    xp: Any
    device: Any
    widest: Any

    @classmethod
    def of(cls, x: Array) -> Self:
        xp, device = compat.array_namespace(x), compat.device(x)
        return cls(xp, device, _widest(xp, device))

    def __reduce__(self) -> Any:
        """By an empty array, since a module cannot be pickled."""
        return self.of, (self.from_numpy(np.empty(0)),)

    @property
    def library(self) -> str:
        return str(self.xp.__name__.removeprefix("array_api_compat.").partition(".")[0])

    @property
    def on_gpu(self) -> bool:
        return False

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        """Full matmul precision, and silence about the overflows that a fit checks for itself."""
        return np.errstate(all="ignore")

    def readable(self, x: Number | None) -> bool:
        return True

    def floating(self, dtype: Any) -> Any:
        """The dtype in which values of ``dtype`` are fitted, or None if they are not real."""
        if self.xp.isdtype(dtype, ("bool", "integral")):
            return self.widest
        if self.xp.isdtype(dtype, "real floating"):
            return self.xp.float32 if self.xp.finfo(dtype).bits <= 32 else self.widest
        return None

    def cast(self, x: Array, dtype: Any = None, *, copy: bool = False) -> Array:
        dtype = self.widest if dtype is None else dtype
        return self.xp.astype(x, dtype, copy=True) if copy or x.dtype != dtype else x

    def full(self, shape: tuple[int, ...], value: float, dtype: Any = None) -> Array:
        dtype = self.widest if dtype is None else dtype
        return self.xp.full(shape, value, dtype=dtype, device=self.device)

    def diagonal(self, values: Array) -> Array:
        """The diagonal matrix of a row of values."""
        return self.xp.eye(values.shape[-1], dtype=values.dtype, device=self.device) * values

    def diagonal_of(self, a: Array) -> Array:
        """A matrix's diagonal, as a row."""
        return self.xp.linalg.diagonal(a)[..., None, :]

    def squares(self, a: Array) -> Array:
        """Each column's sum of squares, as a row."""
        return self.xp.sum(a * a, axis=-2, keepdims=True)

    def peaks(self, a: Array) -> Array:
        """Each column's largest magnitude, as a row."""
        return self.xp.max(self.xp.abs(a), axis=-2, keepdims=True)

    def from_numpy(self, x: Native, dtype: Any = None) -> Array:
        # The copy is in native byte order with positive strides, which some libraries need.
        x = np.array(x, dtype=x.dtype.newbyteorder("="))
        if dtype is None and x.dtype.kind == "f" and x.dtype.itemsize >= 8:
            dtype = self.widest
        return self.xp.asarray(x, dtype=dtype, device=self.device)

    def to_numpy(self, x: Native) -> Native:
        return np.from_dlpack(x)

    def to_device(self, x: Array, dtype: Any) -> Array:
        """An array of this library from another device, with any graph that it has."""
        return self.from_numpy(self.of(x).to_numpy(x), dtype)

    def place(self, x: Array) -> Any:
        """Where ``x`` lives, or None if it follows the arrays that it is used with."""
        return self.device

    def dense(self, x: Array) -> Array:
        return x

    def detach[State](self, x: State) -> State:
        """Outside any graph of derivatives."""
        return x

    def free_memory(self) -> int:
        """The bytes that can still be had on the device."""
        return free_on_host()


@dataclass
class Part:
    """One kind of work, as the library and device of ``be`` do it best."""

    be: Arrays


def _widest(xp: Any, device: Any) -> Any:
    floats = xp.__array_namespace_info__().dtypes(device=device, kind="real floating")
    return floats.get("float64", xp.float32)
