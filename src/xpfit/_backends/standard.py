"""The backend for any library that follows the standard, and the base of the tuned ones."""

import contextlib
import functools
import math
import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeAlias, TypeVar

import array_api_compat as compat
import numpy as np

Array: TypeAlias = Any
State = TypeVar("State")
Kernel: TypeAlias = Callable[..., Any]

SETTINGS_LOCK = threading.RLock()  # guards every change to a process-wide setting


@dataclass(frozen=True)
class Backend:
    """A library, a device, and the widest float that the device has."""

    xp: Any
    device: Any
    wide: Any

    autodiff_name: ClassVar[str | None] = None

    @classmethod
    def of(cls, x: Array) -> Self:
        xp, device = compat.array_namespace(x), compat.device(x)
        return cls(xp, device, _widest(xp, device))

    @property
    def library(self) -> str:
        return str(self.xp.__name__.removeprefix("array_api_compat.").partition(".")[0])

    @property
    def on_gpu(self) -> bool:
        return False

    @property
    def sharded(self) -> bool:
        return False

    # Arrays

    @property
    def single(self) -> Any:
        return self.full((), 0.0, self.xp.float32).dtype

    def floating(self, dtype: Any) -> Any:
        """The dtype in which values of ``dtype`` are fitted, or None if they are not real."""
        if self.xp.isdtype(dtype, ("bool", "integral")):
            return self.wide
        if self.xp.isdtype(dtype, "real floating"):
            return self.xp.float32 if self.xp.finfo(dtype).bits <= 32 else self.wide
        return None

    @functools.cache  # noqa: B019 (there are few backends, and finfo is slow)
    def limits(self, dtype: Any) -> tuple[float, float]:
        """Machine epsilon and the smallest normal number."""
        info = self.xp.finfo(dtype)
        return float(info.eps), float(info.smallest_normal)

    def cast(self, x: Array, dtype: Any = None) -> Array:
        dtype = self.wide if dtype is None else dtype
        return x if x.dtype == dtype else self.xp.astype(x, dtype)

    def copied(self, x: Array) -> Array:
        return self.xp.astype(x, x.dtype, copy=True)

    def full(self, shape: tuple[int, ...], value: float, dtype: Any = None) -> Array:
        dtype = self.wide if dtype is None else dtype
        return self.xp.full(shape, value, dtype=dtype, device=self.device)

    def diagonal(self, values: Array) -> Array:
        """The diagonal matrix of a row of values."""
        return self.xp.eye(values.shape[-1], dtype=values.dtype, device=self.device) * values

    def diagonal_of(self, a: Array) -> Array:
        """A matrix's diagonal, as a row."""
        return self.xp.linalg.diagonal(a)[..., None, :]

    def from_numpy(self, x: Array, dtype: Any = None) -> Array:
        # The copy is in native byte order with positive strides, which some libraries need.
        x = np.array(x, dtype=x.dtype.newbyteorder("="))
        if dtype is None and x.dtype.kind == "f" and x.dtype.itemsize >= 8:
            dtype = self.wide
        return self.xp.asarray(x, dtype=dtype, device=self.device)

    def to_numpy(self, x: Array) -> Array:
        return np.from_dlpack(x)

    def place(self, x: Array) -> Any:
        """Where ``x`` lives, or None if it follows the arrays that it is used with."""
        return self.device

    def scalar(self, x: Array) -> Array:
        """``x``, as the library's own reductions would return it if it has no axes."""
        return x

    def dense(self, x: Array) -> Array:
        return x

    def put(self, x: Array, index: Any, value: Array) -> Array:
        """Set a row of a scratch array."""
        x[..., index, :] = value
        return x

    def joined(self, pieces: Sequence[Array], length: int, axis: int) -> Array:
        """The first ``length`` entries of the pieces, laid end to end."""
        return self.xp.concat(pieces, axis=axis)[(*[slice(None)] * axis, slice(length), ...)]

    def memory(self) -> int:
        """The bytes of memory that the device has."""
        if not hasattr(os, "sysconf"):
            return 16 << 30
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")

    # Control flow

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        """Full matmul precision, and silence about the overflows that a fit checks for itself."""
        return np.errstate(all="ignore")

    def readable(self, x: Array) -> bool:
        return True

    def run(self, function: Kernel, args: tuple[Any, ...]) -> Any:
        return function(*args)

    def any(self, flags: Array) -> bool:
        return bool(self.xp.any(flags))

    def branch(self, needed: Array, step: Callable[[State], State], state: State) -> State:
        """Take ``step`` if any problem in the stack needs it."""
        return step(state) if self.any(needed) else state

    def loop(
        self,
        step: Callable[[Any, State], State],
        state: State,
        needed: Callable[[State], Array],
        limit: Any,
        *,
        cheap: bool = False,
    ) -> State:
        """Repeat ``step(index, state)`` while it is needed, at most ``limit`` times.

        Cheap steps must be harmless once not needed: a GPU is asked only now and then.
        """
        stride = 32 if cheap and self.on_gpu else 1
        for index in range(int(limit)):
            if index % stride == 0 and not self.any(needed(state)):
                break
            state = step(index, state)
        return state

    # Blocks of rows

    @property
    def block_bytes(self) -> int:
        """Enough to hide the cost of a call, and little enough to stay in cache."""
        return 1 << 29 if self.on_gpu else 6 << 20

    def block_rows(self, shape: Sequence[int], dtype: Any = None) -> int:
        """The rows in a block that is worked on in ``dtype``, by default the widest float."""
        cells = self.block_bytes // (8 if dtype is None or dtype != self.xp.float32 else 4)
        # Adding up the blocks' n×n results costs little beside products this long.
        rows = max(cells // (math.prod(shape[:-2]) * shape[-1]), min(2 * shape[-1], 2048), 256)
        if self.wide == self.xp.float32 and not self.on_gpu:
            rows = min(rows, 1 << 14)  # a CPU adds up a block's runs one after another
        return rows - rows % (4096 if rows > 4096 else 256)

    def stack_size(self, shape: tuple[int, ...]) -> int:
        """The stacked problems to take at a time."""
        return max(1, self.block_bytes // 16 // math.prod(shape[1:]))

    def own_threads(self, shape: Sequence[int]) -> contextlib.AbstractContextManager[Any]:
        """A scope for work on a matrix of this shape that ``each`` alone spreads over cores."""
        return contextlib.nullcontext()

    def ready(self, values: State) -> State:
        """``values``, once the CPU has finished with them."""
        return values

    def lanes(self, columns: int) -> int:
        """The pieces of work on matrices of ``columns`` columns that ``each`` runs at once."""
        return 1

    def each(self, function: Kernel, items: Sequence[Any], columns: int) -> list[Any]:
        return [function(item) for item in items]

    def fold(self, kernel: Kernel, combine: Kernel, arrays: Sequence[Array], size: int) -> Any:
        """Combine ``kernel(*blocks)`` over the blocks of at most ``size`` rows."""
        m, n = arrays[0].shape[-2:]
        if m <= size:
            return kernel(*self.rows(arrays, 0, m))

        # Once glibc has freed a chunk this large, it keeps the blocks' memory for the next block
        # instead of returning it to the system and faulting it in again.
        np.empty(31 << 20, np.uint8)

        # A shallow tree, since rounding error grows with the length of a running sum.
        def total(rows: range) -> Any:
            if len(rows) <= size:
                return kernel(*self.rows(arrays, rows.start, rows.stop))
            return functools.reduce(combine, map(total, _divided(rows, 32, size)))

        lanes = _divided(range(m), min(self.lanes(n), -(-m // size)), min(size, 512))
        return functools.reduce(combine, self.each(total, lanes, n))

    def map(self, kernel: Kernel, arrays: Sequence[Array], size: int) -> Array:
        """Join ``kernel(*blocks)``, which keeps the rows, over the blocks of ``size`` rows."""
        m, n = arrays[0].shape[-2:]

        def piece(start: int) -> Array:
            return kernel(*self.rows(arrays, start, min(start + size, m)))

        if m <= size:
            return piece(0)
        return self.xp.concat(self.each(piece, range(0, m, size), n), axis=-2)

    def rows(self, arrays: Sequence[Array], start: int, stop: int) -> list[Array]:
        return [None if x is None else x[..., start:stop, :] for x in arrays]

    def across(
        self, kernel: Kernel, merge: Kernel, arrays: Sequence[Array], args: tuple[Any, ...]
    ) -> Any:
        """Merge ``kernel(arrays, args)`` over the devices that share the rows."""
        return kernel(arrays, args)

    # Linear algebra

    def shifted(self, x: Array, shift: Array, scale: Array, dtype: Any) -> Array:
        """``(x - shift) * scale`` for a row ``shift`` and a column ``scale``; either may be None."""
        x = self.cast(x, dtype) if shift is None else self.cast(x, shift.dtype) - shift
        x = self.cast(x, dtype)
        return x if scale is None else x * scale

    def working_copy(self, x: Array) -> Array:
        """``x`` in the widest float, laid out for many elementwise operations."""
        return self.cast(x)

    def transposed(self, x: Array) -> Array:
        return x.mT

    def run_length(self, narrower: int, wider: int) -> int:
        """The rows in each product of a batch, for operands of these widths.

        One long, thin product cannot fill the cores, and its running sums lose digits.
        """
        return 256 if wider <= (32 if self.on_gpu else 256) else max(1024, 4 * narrower)

    def cross(self, a: Array, b: Array) -> Array:
        """``a.mT @ b`` for tall matrices, in the widest float."""
        xp, rows = self.xp, a.shape[-2]
        run = self.run_length(*sorted((a.shape[-1], b.shape[-1])))
        if rows < 2 * run:
            return self.cast(a.mT @ b)
        cut = rows - rows % run
        left, right = (
            xp.reshape(x[..., :cut, :], (*x.shape[:-2], -1, run, x.shape[-1])) for x in (a, b)
        )
        total = xp.sum(left.mT @ right, axis=-3, dtype=self.wide)
        return total if cut == rows else total + self.cross(a[..., cut:, :], b[..., cut:, :])

    def panels(self, a: Array) -> tuple[Array, ...]:
        """``a.mT @ a`` as bands of rows from the diagonal on, which saves nearly half the work.

        The bands depend on the columns alone, so that those of all blocks can be added.
        """
        n = a.shape[-1]
        height = self.panel_height(n)
        bands = range(0, n, height)
        return tuple(self.cross(a[..., i : min(i + height, n)], a[..., i:]) for i in bands)

    def panel_height(self, columns: int) -> int:
        least = 256 if self.on_gpu else 32  # a GPU multiplies large tiles
        return columns if columns < 1.5 * least else max(least, columns // 192 * 16)

    def symmetric(self, panels: Sequence[Array]) -> Array:
        """The matrix whose panels these are."""
        whole = panels[-1]
        for panel in panels[-2::-1]:
            below = self.xp.concat([panel[..., panel.shape[-2] :].mT, whole], axis=-1)
            whole = self.xp.concat([panel, below], axis=-2)
        return whole

    def products(self, a: Array, b: Array, last: Array, joined: bool) -> tuple[Array, ...]:
        """With ``side = [b, last]``: part of ``side.mT @ side``, ``side.mT @ a``, and a's panels.

        That part is the last row, and under it the diagonal.
        """
        xp, n = self.xp, a.shape[-1]
        if b.shape[-1] <= 8 and joined:
            whole = xp.concat([a, b, last], axis=-1)
            gram = self.cross(whole, whole)
            own = gram[..., n:, n:]
            part = xp.concat([own[..., -1:, :], self.diagonal_of(own)], axis=-2)
            return part, gram[..., n:, :n], gram[..., :n, :n]
        if b.shape[-1] <= 8:
            side = xp.concat([b.mT, last.mT], axis=-2).mT  # joining rows is the quicker copy
            part = xp.concat([self.cross(last, side), self.cast(self.squares(side))], axis=-2)
            return part, self.cross(side, a), *self.panels(a)
        parts = [
            xp.concat([self.cross(last, x), self.cast(self.squares(x))], axis=-2) for x in (b, last)
        ]
        side_a = xp.concat([self.cross(b, a), self.cross(last, a)], axis=-2)
        return xp.concat(parts, axis=-1), side_a, *self.panels(a)

    def joins(self, m: int, n: int) -> bool:
        """Whether such a matrix is quicker multiplied together with a few more columns."""
        return n <= 16

    def squares(self, a: Array) -> Array:
        """Each column's sum of squares, as a row."""
        return self.xp.sum(a * a, axis=-2, keepdims=True)

    def peaks(self, a: Array) -> Array:
        """Each column's largest magnitude, as a row."""
        return self.xp.max(self.xp.abs(a), axis=-2, keepdims=True)

    def cholesky(self, a: Array) -> Array:
        """The upper factor, with NaN for a matrix that is not positive definite."""
        return self.nan_on_failure(self.xp.linalg.cholesky, a).mT

    def invert_upper(self, r: Array) -> Array:
        """The inverse of a triangular matrix, which is not finite if there is none."""
        return self.nan_on_failure(self.xp.linalg.inv, r)

    def qr_upper(self, a: Array) -> Array:
        return self.xp.linalg.qr(a)[1]

    def svd(self, a: Array) -> tuple[Array, Array, Array]:
        """The thin SVD, taking what is not finite as zero: LAPACK can hang on an infinity."""
        return self.xp.linalg.svd(self.xp.where(self.xp.isfinite(a), a, 0.0), full_matrices=False)

    def nan_on_failure(self, function: Kernel, a: Array) -> Array:
        try:
            return function(a)
        except (ValueError, RuntimeError):
            if a.ndim == 2:
                return self.xp.full_like(a, math.nan)
            return self.xp.stack([self.nan_on_failure(function, x) for x in self.xp.unstack(a)])

    # Derivatives

    def detach(self, x: Array) -> Array:
        return x

    def with_derivative(
        self, values: tuple[Array, ...], model: Kernel, constants: Any, inputs: tuple[Array, ...]
    ) -> tuple[Array, ...]:
        """``values``, to be differentiated as if they were ``model(constants, *inputs)``."""
        return values

    def root(self, function: Kernel, x: Array, inputs: tuple[Array, ...]) -> Array:
        """``x``, to be differentiated as the root of ``function(x, *inputs)``.

        The function's Jacobian by ``x`` must be close to the identity there.
        """
        return x

    def autodiff(self, function: Kernel, args: tuple[Array, ...]) -> tuple[Array, ...]:
        """The gradient of a scalar function, where ``autodiff_name`` is set."""
        raise NotImplementedError

    def register(self, record: type, fields: Sequence[str], static: Sequence[str]) -> None:
        """Let a dataclass pass through the library's transformations."""


def _divided(rows: range, pieces: int, unit: int) -> list[range]:
    """At most so many pieces, each but the last a whole number of units long."""
    step = -(-len(rows) // (pieces * unit)) * unit
    return [rows[start : start + step] for start in range(0, len(rows), step)]


def _widest(xp: Any, device: Any) -> Any:
    floats = xp.__array_namespace_info__().dtypes(device=device, kind="real floating")
    return floats.get("float64", xp.float32)
