"""Host rows that are sent to a device a part at a time."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from xpfit._backends import NUMPY, Array
from xpfit._backends.standard import Kernel
from xpfit._data.rows import Rows, Source

_PART_BYTES = 1 << 26


@dataclass
class HostSource(Source):
    """``rows`` holds NumPy arrays beside the backend of the device."""

    @property
    def in_memory(self) -> bool:
        return False

    def reduce(self, kernel: Kernel, merge: Kernel, *args: Any) -> Any:
        be, (*stack, m, n) = self.backend, self.shape
        size = max(_PART_BYTES // (8 * n * math.prod(stack)), 2 * n)

        def part(start: int) -> Any:
            return kernel(sent(self.rows, start, min(start + size, m)), *args)

        return functools.reduce(functools.partial(merge, be), map(part, range(0, m, size)))


def sent(rows: Rows, start: int, stop: int) -> Rows:
    """Some host rows, on the device of their backend."""
    be, blocks = rows.backend, NUMPY.rows(rows[1:4], start, stop)
    X, y, weights = (None if x is None else be.from_numpy(_floats(x)) for x in blocks)
    return Rows(be, X, y, weights, rows.units)


def _floats(x: Array) -> Array:
    return np.asarray(x, dtype=NUMPY.floating(x.dtype))
