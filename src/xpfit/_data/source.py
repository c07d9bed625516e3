"""What a fit is made from, and what can be done with it."""

import abc
import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, Self

from xpfit._backends import Array, Backend, Native, compiled, tuning
from xpfit._data.rows import Labels, Merge, Rows, Units, add

_SMALL = 4096  # cells
_AS_THEY_ARE = nullcontext()


class Data(abc.ABC):
    """A `Source` of rows, or only their factor, which is what an accumulator keeps."""

    backend: Backend
    shape: tuple[int, ...]  # that of X, or of its factor
    dtype: Any  # of the results
    labels: Labels

    @property
    @abc.abstractmethod
    def targets(self) -> int: ...

    @property
    @abc.abstractmethod
    def example(self) -> Native:
        """An array that shows the library and the device which others must have to join it."""

    @property
    def inputs(self) -> tuple[Native, ...]:
        """The caller's arrays, by which a derivative may be asked for."""
        return ()

    @property
    def graph_dropped(self) -> bool:
        """Whether the rows had a graph of derivatives, which has not been kept."""
        return False

    @property
    def undivided(self) -> bool:
        """Whether X is one array of the backend's, and not parts that are fetched in turn."""
        return False

    @property
    def in_memory(self) -> bool:
        """Whether it is in one memory too, so that it can be read by columns, and at will."""
        return self.undivided and not self.backend.blocks.sharded

    @property
    def wide(self) -> bool:
        """Whether it is solved by its rows, which are fewer than its columns."""
        *_, m, n = self.shape
        return m < n and self.in_memory

    @property
    def small(self) -> bool:
        """Whether another pass over the rows costs next to nothing."""
        return math.prod(self.shape) <= _SMALL and self.in_memory

    @property
    def large(self) -> bool:
        """Whether another pass over each problem is worth some trouble to avoid."""
        *_, m, n = self.shape
        return not m * n < tuning.COSTLY_PASS_CELLS  # Dask may give NaN for m

    def own_threads(self, most_columns: float = math.inf) -> AbstractContextManager[Any]:
        """A scope that keeps the cores for passes over the rows, up to so many columns."""
        shape = self.shape
        ours = math.prod(shape) > _SMALL and shape[-1] <= most_columns and self.in_memory
        return self.backend.blocks.own_threads(shape) if ours else _AS_THEY_ARE

    def detached(self) -> Self:
        """Outside any graph of derivatives."""
        return self


@dataclass
class Source(Data):
    """All the rows of a fit. A subclass may hold them in several parts; this one has one."""

    rows: Rows
    dtype: Any
    labels: Labels

    def __post_init__(self) -> None:
        self.backend, self.shape = self.rows.backend, tuple(self.rows.X.shape)

    @property
    def targets(self) -> int:
        return self.rows.y.shape[-1]

    @property
    def example(self) -> Native:
        return self.rows.X

    @property
    def inputs(self) -> tuple[Native, ...]:
        return self.rows.X, self.rows.y, self.rows.weights

    @property
    def undivided(self) -> bool:
        return True

    def detached(self) -> Self:
        be = self.backend
        return replace(self, rows=self.rows.each(be.detach)) if be.derivatives.name else self

    def in_units(self, units: Units | None) -> Self:
        """With every block scaled as it is read."""
        same = units is self.rows.units
        return self if same else replace(self, rows=self.rows._replace(units=units))

    def reweighted(self, factors: Array) -> Self:
        """With each weight times its row of ``factors``, which are held as y is."""
        return replace(self, rows=self.rows.reweighted(factors))

    def stack_size(self) -> int:
        """The stacked problems to solve at a time."""
        return self.backend.blocks.stack_size(self.shape)

    def gathered(self) -> Rows:
        """All the rows, in the memory in which they are computed on."""
        return self.rows

    def count(self) -> int:
        """The number of rows. Dask may have to compute it."""
        m = self.shape[-2]
        return int(self.reduce(_length, add) if math.isnan(m) else m)

    def reduce[Result, *Arguments](
        self, kernel: Callable[[Rows, *Arguments], Result], merge: Merge[Result], *args: *Arguments
    ) -> Result:
        """One pass: merge ``kernel(part, *args)`` over the parts, in order."""
        be, rows = self.backend, self.rows
        context = be, rows.units, kernel, args
        return be.blocks.across(_on_part, _Bound(merge, be), rows.arrays, context)

    def fold[Result, *Arguments](
        self,
        kernel: Callable[[Rows, *Arguments], Result],
        merge: Merge[Result],
        *args: *Arguments,
        size: int = 0,
    ) -> Result:
        """One pass: merge ``kernel(block, *args)`` over the dense blocks of every part."""
        return self.reduce(_fold, merge, kernel, merge, size, args)


@dataclass(frozen=True)
class _Bound:
    """A partial function that compares by value, so that a compiler can recognise it."""

    merge: Merge[Any]
    backend: Backend

    def __call__(self, a: Any, b: Any) -> Any:
        return self.merge(self.backend, a, b)


def _length(rows: Rows) -> int:
    return rows.X.shape[-2]


def _on_part(arrays: Sequence[Array], context: tuple[Any, ...]) -> Any:
    X, y, weights, keys = arrays
    be, units, kernel, args = context
    return kernel(Rows(be, X, y, weights, keys, units), *args)


@compiled
def _fold(rows: Rows, kernel: Any, merge: Merge[Any], size: int, args: tuple[Any, ...]) -> Any:
    return rows.fold(kernel, merge, *args, size=size)
