"""Work on a tall matrix a block of rows at a time, on one core or on several."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from xpfit._backends import tuning
from xpfit._backends.arrays import Part
from xpfit._backends.memory import keep_freed_blocks
from xpfit._backends.types import Array, Kernel


class Blocks(Part):
    @property
    def sharded(self) -> bool:
        """Whether the rows are spread over several devices."""
        return False

    @property
    def _bytes(self) -> int:
        return tuning.GPU_BLOCK_BYTES if self.be.on_gpu else tuning.CPU_BLOCK_BYTES

    def size(self, shape: Sequence[int], dtype: Any = None) -> int:
        """The rows in a block that is worked on in ``dtype``, by default the widest float."""
        *stack, _, n = shape
        cells = self._bytes // (8 if dtype is None or dtype != self.be.xp.float32 else 4)
        fitting = cells // (math.prod(stack) * n)
        rows = max(fitting, min(2 * n, tuning.ROWS_FOR_MANY_COLUMNS), tuning.FEWEST_ROWS)
        if self.be.widest == self.be.xp.float32 and not self.be.on_gpu:
            rows = min(rows, tuning.MOST_ROWS_IN_FLOAT32)
        return rows - rows % (tuning.LONG_ROWS if rows > tuning.LONG_ROWS else tuning.FEWEST_ROWS)

    def stack_size(self, shape: tuple[int, ...]) -> int:
        """The stacked problems to take at a time."""
        return max(1, self._bytes // tuning.STACK_SHARE // math.prod(shape[1:]))

    def own_threads(self, shape: Sequence[int]) -> contextlib.AbstractContextManager[Any]:
        """A scope for work on a matrix of this shape that ``each`` alone spreads over cores."""
        return contextlib.nullcontext()

    def ready[State](self, values: State) -> State:
        """``values``, once the CPU has finished with them."""
        return values

    def _lanes(self, columns: int) -> int:
        """The pieces of work on matrices of ``columns`` columns that ``each`` runs at once."""
        return 1

    def each(self, function: Kernel, items: Sequence[Any], columns: int) -> list[Any]:
        return [function(item) for item in items]

    def _check_wanted(self) -> None:
        """Raise inside ``each`` if another piece of its work has failed or been interrupted."""

    def fold[State](
        self,
        kernel: Callable[..., State],
        merge: Callable[[State, State], State],
        arrays: Sequence[Array],
        size: int,
    ) -> State:
        """Merge ``kernel(*blocks)`` over the blocks of at most ``size`` rows."""
        m, n = arrays[0].shape[-2:]
        if m <= size:
            return kernel(*self.cut(arrays, 0, m))

        keep_freed_blocks()

        def total(rows: range) -> Any:
            if len(rows) <= size:
                self._check_wanted()
                return kernel(*self.cut(arrays, rows.start, rows.stop))
            return functools.reduce(merge, map(total, _divided(rows, tuning.FAN_IN, size)))

        blocks = -(-m // size)
        affordable = max(tuning.FEWEST_LANES, blocks // tuning.BLOCKS_PER_LANE)
        count = min(self._lanes(n), blocks, affordable)
        lanes = _divided(range(m), count, min(size, tuning.LANE_ROWS))
        return functools.reduce(merge, self.each(total, lanes, n))

    def map(self, kernel: Kernel, arrays: Sequence[Array], size: int) -> Array:
        """Join ``kernel(*blocks)``, which keeps the rows, over the blocks of ``size`` rows."""
        m, n = arrays[0].shape[-2:]

        def piece(start: int) -> Array:
            return kernel(*self.cut(arrays, start, min(start + size, m)))

        if m <= size:
            return piece(0)
        return self.be.xp.concat(self.each(piece, range(0, m, size), n), axis=-2)

    def cut(self, arrays: Sequence[Array], start: int, stop: int) -> list[Array]:
        return [None if x is None else x[..., start:stop, :] for x in arrays]

    def joined(self, pieces: Sequence[Array], length: int, axis: int) -> Array:
        """The first ``length`` entries of the pieces, laid end to end."""
        return self.be.xp.concat(pieces, axis=axis)[(*[slice(None)] * axis, slice(length), ...)]

    def across(
        self, kernel: Kernel, merge: Kernel, arrays: Sequence[Array], args: tuple[Any, ...]
    ) -> Any:
        """Merge ``kernel(arrays, args)`` over the devices that share the rows."""
        return kernel(arrays, args)


def _divided(rows: range, pieces: int, unit: int) -> list[range]:
    """At most so many pieces, each but the last a whole number of units long."""
    step = -(-len(rows) // (pieces * unit)) * unit
    return [rows[start : start + step] for start in range(0, len(rows), step)]
