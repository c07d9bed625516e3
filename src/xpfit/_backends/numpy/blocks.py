"""A thread for each range of rows."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any, ClassVar

from xpfit._backends import blas, tuning
from xpfit._backends.blocks import Blocks
from xpfit._backends.numpy import lanes
from xpfit._backends.types import Kernel


class NumpyBlocks(Blocks):
    _cells_in_threads: ClassVar[int] = tuning.CELLS_IN_THREADS

    def own_threads(self, shape: Sequence[int]) -> contextlib.AbstractContextManager[Any]:
        n = shape[-1]
        large = n >= tuning.OWN_THREADS_COLUMNS and 8 * math.prod(shape) > self._bytes
        return blas.held() if large and self._lanes(n) > 1 else contextlib.nullcontext()

    def _lanes(self, columns: int) -> int:
        if lanes.inside():
            return 1
        threads = blas.threads()
        return threads if threads <= 2 or threads * columns**2 <= self._cells_in_threads else 1

    def each(self, function: Kernel, items: Sequence[Any], columns: int) -> list[Any]:
        if len(items) == 1 or (count := self._lanes(columns)) == 1:
            return super().each(function, items, columns)
        return lanes.spread(function, items, count)

    def _check_wanted(self) -> None:
        lanes.check()
