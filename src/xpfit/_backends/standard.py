"""The backend for any library that follows the standard, and the base of the tuned ones."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeVar, cast

import numpy as np

from xpfit._backends.algebra import Algebra
from xpfit._backends.types import Array, Kernel, Number

State = TypeVar("State")


class Backend(Algebra):
    """Adds control flow, blocks of rows and derivatives to the two layers beneath."""

    autodiff_name: ClassVar[str | None] = None

    # Control flow

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        """Full matmul precision, and silence about the overflows that a fit checks for itself."""
        return np.errstate(all="ignore")

    def readable(self, x: Number | None) -> bool:
        return True

    def run(self, function: Kernel, args: tuple[Any, ...]) -> Any:
        return function(*args)

    def any(self, flags: Array) -> bool:
        return bool(self.xp.any(flags))

    def branch(self, needed: Array, step: Callable[[State], State], state: State) -> State:
        """Take ``step`` if any problem in the stack needs it."""
        return step(state) if self.any(needed) else state

    def select(self, flags: Array, chosen: State, other: State) -> State:
        """``where`` on each array of two records, so that a stack's problems keep their own."""
        if not isinstance(chosen, tuple):  # a scalar is common to them all
            return self.xp.where(flags, chosen, other) if getattr(chosen, "ndim", 0) else chosen
        pairs = zip(chosen, cast(tuple[Any, ...], other), strict=True)
        return cast(State, type(chosen)(*(self.select(flags, *pair) for pair in pairs)))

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
        if self.widest == self.xp.float32 and not self.on_gpu:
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

    def check_wanted(self) -> None:
        """Raise inside ``each`` if another piece of its work has failed or been interrupted."""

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
                self.check_wanted()
                return kernel(*self.rows(arrays, rows.start, rows.stop))
            return functools.reduce(combine, map(total, _divided(rows, 32, size)))

        # Each lane holds a block or two, and together they are to stay under a tenth of X.
        blocks = -(-m // size)
        lanes = _divided(range(m), min(self.lanes(n), blocks, max(8, blocks // 20)), min(size, 512))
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

    # Derivatives

    def detach(self, x: State) -> State:
        return x

    def has_graph(self, x: Array) -> bool:
        """Whether derivatives by ``x`` are being recorded, though its values can be read."""
        return False

    def with_derivative(
        self, values: tuple[Array, ...], model: Kernel, constants: Any, inputs: tuple[Any, ...]
    ) -> tuple[Array, ...]:
        """``values``, to be differentiated as if they were ``model(constants, *inputs)``."""
        return values

    def implicit(self, function: Kernel, x: Array, inputs: tuple[Any, ...]) -> Array:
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
