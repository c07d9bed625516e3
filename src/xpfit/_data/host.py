"""Host rows that are sent to a device a part at a time."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from xpfit._backends import NUMPY, Native
from xpfit._data.rows import Merge, Rows
from xpfit._data.source import Source

_PART_BYTES = 1 << 26


@dataclass
class HostSource(Source):
    """``rows`` holds NumPy arrays beside the backend of the device."""

    @property
    def undivided(self) -> bool:
        return False

    @property
    def example(self) -> Native:
        return self.backend.full((1,), 0.0)

    def stack_size(self) -> int:
        return max(1, _PART_BYTES // (8 * math.prod(self.shape[1:])))

    def gathered(self) -> Rows:
        return self._sent(0, self.shape[-2])

    def reduce[Result, *Arguments](
        self, kernel: Callable[[Rows, *Arguments], Result], merge: Merge[Result], *args: *Arguments
    ) -> Result:
        *stack, m, n = self.shape
        size = max(_PART_BYTES // (8 * n * math.prod(stack)), 2 * n)
        parts = (self._sent(start, min(start + size, m)) for start in range(0, m, size))
        results = (kernel(part, *args) for part in parts)
        return functools.reduce(functools.partial(merge, self.backend), results)

    def _sent(self, start: int, stop: int) -> Rows:
        *values, keys = NUMPY.blocks.cut(self.rows.arrays, start, stop)
        part = self.rows.holding([*(None if x is None else _floats(x) for x in values), keys])
        return part.each(self.backend.from_numpy)


def _floats(x: Native) -> Native:
    return np.asarray(x, dtype=NUMPY.floating(x.dtype))
