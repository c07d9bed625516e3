"""Host rows that are sent to a device a part at a time."""

import functools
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
        be, X, y, weights, units = self.rows
        m, n = X.shape[-2:]
        size = max(_PART_BYTES // (8 * n), 2 * n)

        def part(start: int) -> Any:
            blocks = NUMPY.rows((X, y, weights), start, min(start + size, m))
            there = [None if x is None else be.from_numpy(_floats(x)) for x in blocks]
            return kernel(Rows(be, there[0], there[1], there[2], units), *args)

        return functools.reduce(functools.partial(merge, be), map(part, range(0, m, size)))


def _floats(x: Array) -> Array:
    return np.asarray(x, dtype=NUMPY.floating(x.dtype))
