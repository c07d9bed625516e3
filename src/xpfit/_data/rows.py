"""Rows in one memory, and the source that offers them in parts."""

import functools
import math
import operator
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

from xpfit._backends import SPARSE, Array, Backend, compiled
from xpfit._backends.standard import Kernel


class Units(NamedTuple):
    """Powers of two that bring the columns (a row each) and the weights to a safe size."""

    X: Array
    y: Array
    weights: Array


class Rows(NamedTuple):
    """X (..., m, n), y (..., m, k) and weights (..., m, 1) or None, as the caller stored them."""

    backend: Backend
    X: Array
    y: Array
    weights: Array = None
    units: Units | None = None

    def fold(
        self, kernel: Kernel, combine: Kernel, *args: Any, size: int = 0, sparse: bool = False
    ) -> Any:
        """Combine ``kernel(block, *args)`` over blocks that stay in cache.

        Blocks are dense, unless the kernel says that it can take ``sparse`` ones.
        """
        be, sparse = self.backend, sparse and self.backend is SPARSE
        return be.fold(
            lambda *block: kernel(self.block(*block, sparse=sparse), *args),
            functools.partial(combine, be),
            (self.X, self.y, self.weights),
            size or self.block_rows(sparse=sparse),
        )

    def map(self, kernel: Kernel, *args: Any) -> Array:
        """Join ``kernel(block, *args)``, which has a row for each row of the block."""
        return self.backend.map(
            lambda *block: kernel(self.block(*block), *args),
            (self.X, self.y, self.weights),
            self.block_rows(),
        )

    def block(self, X: Array, y: Array, weights: Array, *, sparse: bool = False) -> "Rows":
        """Some of the rows, ready for a kernel: in the safe units, if there are any."""
        be, units = self.backend, self.units
        X = X if sparse else be.dense(X)
        if weights is not None:
            weights = be.cast(weights)
        if units is None:
            return Rows(be, X, y, weights)
        X, y = be.cast(X), be.cast(y)
        if weights is not None:
            # Whatever stands in a row of weight zero must not overflow in the new units.
            present = be.cast(weights != 0)
            X, y, weights = X * present, y * present, weights * units.weights
        return Rows(be, X * units.X, y * units.y, weights)

    def block_rows(self, dtype: Any = None, *, sparse: bool = False) -> int:
        be, (*stack, m, n) = self.backend, self.X.shape
        if sparse:  # a block's entries should outweigh the n² of its result
            return max(1, max(be.block_bytes // 16, n * n // 2) * m // max(self.X.nnz, m))
        return be.block_rows((*stack, m, max(n + 3, self.y.shape[-1] // 2)), dtype)


class Labels(NamedTuple):
    """What the caller's arrays say beyond their values."""

    columns: tuple[str, ...] | None = None
    targets: tuple[str, ...] | None = None
    several_targets: bool = False  # y had an axis for them

    def check_same(self, other: "Labels", whose: str) -> None:
        """Refuse other names, or another order. One target may go by any name."""
        pairs = {"columns": (self.columns, other.columns)}
        if len(self.targets or ()) > 1:
            pairs["targets"] = (self.targets, other.targets)
        for what, (ours, theirs) in pairs.items():
            if ours and theirs and ours != theirs:
                raise ValueError(f"the {what} {theirs} are not {whose}, {ours}")


@dataclass
class Source:
    """All the rows of a fit, which may be in several parts. This one holds them in one."""

    rows: Rows
    dtype: Any  # of the results
    labels: Labels

    @property
    def backend(self) -> Backend:
        return self.rows.backend

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.rows.X.shape)

    @property
    def in_memory(self) -> bool:
        """Whether the rows are one array, which can be read again, and by columns, at will."""
        return not self.backend.sharded

    @property
    def wide(self) -> bool:
        return self.shape[-2] < self.shape[-1] and self.in_memory

    @property
    def small(self) -> bool:
        """Whether another pass over the rows costs next to nothing."""
        return math.prod(self.shape) <= 4096 and self.in_memory

    @property
    def graph_dropped(self) -> bool:
        """Whether the rows had a graph of derivatives, which has not been kept."""
        return False

    def own_threads(self, widest: float = math.inf) -> AbstractContextManager[Any]:
        """A scope that keeps the cores for passes over the rows, up to so many columns."""
        ours = self.in_memory and self.shape[-1] <= widest
        return self.backend.own_threads(self.shape) if ours else nullcontext()

    def stack_size(self) -> int:
        """The stacked problems to solve at a time."""
        return self.backend.stack_size(self.shape)

    def gathered(self) -> Rows:
        """All the rows, in the memory in which they are computed on."""
        return self.rows

    def count(self) -> int:
        """The number of rows. Dask may have to compute it."""
        m = self.shape[-2]
        return int(self.reduce(_length, add)[0] if math.isnan(m) else m)

    def reduce(self, kernel: Kernel, merge: Kernel, *args: Any) -> Any:
        """Merge ``kernel(part, *args)`` over the parts, in order, with ``merge(backend, a, b)``."""
        be, X, y, weights, units = self.rows
        return be.across(_on_part, _Merge(merge, be), (X, y, weights), (be, units, kernel, args))

    def fold(self, kernel: Kernel, combine: Kernel, *args: Any, size: int = 0) -> Any:
        """Combine ``kernel(block, *args)`` over the dense blocks of every part."""
        return self.reduce(_fold, combine, kernel, combine, size, args)


@dataclass(frozen=True)
class _Merge:
    """A partial function that compares by value, so that a compiler can recognise it."""

    merge: Kernel
    backend: Backend

    def __call__(self, a: Any, b: Any) -> Any:
        return self.merge(self.backend, a, b)


def _length(rows: Rows) -> tuple[int]:
    return (rows.X.shape[-2],)


def _on_part(arrays: Sequence[Array], context: tuple[Any, ...]) -> Any:
    (X, y, weights), (be, units, kernel, args) = arrays, context
    return kernel(Rows(be, X, y, weights, units), *args)


@compiled
def _fold(rows: Rows, kernel: Kernel, combine: Kernel, size: int, args: tuple[Any, ...]) -> Any:
    return rows.fold(kernel, combine, *args, size=size)


def add(be: Backend, a: Sequence[Array], b: Sequence[Array]) -> tuple[Array, ...]:
    """Combine two kernels' results by adding the second to the first, in place."""
    return tuple(None if x is None else operator.iadd(x, z) for x, z in zip(a, b, strict=True))
