"""Rows in one memory, and how a pass goes over them a block at a time."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, TypeVar, TypeVarTuple

from xpfit._backends import Array, Backend, Native

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")
Merge: TypeAlias = Callable[[Backend, Result, Result], Result]  # the results of two runs of rows


class Units(NamedTuple):
    """Powers of two that bring the columns (a row each) and the weights to a safe size."""

    X: Array
    y: Array
    weights: Array


class Rows(NamedTuple):
    """X (..., m, n), y (..., m, k) and weights (..., m, 1), as the caller stored them."""

    backend: Backend
    X: Array
    y: Array
    weights: Array | None = None
    units: Units | None = None

    @property
    def arrays(self) -> tuple[Native, Native, Native]:
        return self.X, self.y, self.weights

    def each(self, function: Callable[[Native], Native]) -> "Rows":
        """With ``function`` applied to X, to y and to any weights."""
        weights = None if self.weights is None else function(self.weights)
        return Rows(self.backend, function(self.X), function(self.y), weights, self.units)

    def fold(
        self,
        kernel: Callable[["Rows", *Arguments], Result],
        merge: Merge[Result],
        *args: *Arguments,
        size: int = 0,
        sparse: bool = False,
    ) -> Result:
        """Merge ``kernel(block, *args)`` over blocks that stay in cache, or of ``size`` rows.

        Blocks are dense, unless the kernel says that it can take ``sparse`` ones.
        """
        be, sparse = self.backend, sparse and self.backend.sparse

        def of_block(X: Array, y: Array, weights: Array | None) -> Result:
            return kernel(Rows(be, X, y, weights, self.units).ready(sparse=sparse), *args)

        size = size or self.block_rows(sparse=sparse)
        return be.fold(of_block, functools.partial(merge, be), self.arrays, size)

    def map(self, kernel: Callable[["Rows", *Arguments], Array], *args: *Arguments) -> Array:
        """Join ``kernel(block, *args)``, which has a row for each row of the block."""

        def of_block(X: Array, y: Array, weights: Array | None) -> Array:
            return kernel(Rows(self.backend, X, y, weights, self.units).ready(), *args)

        return self.backend.map(of_block, self.arrays, self.block_rows())

    def ready(self, *, sparse: bool = False) -> "Rows":
        """As a kernel takes them: dense, and in the safe units if there are any."""
        be, X, y, weights, units = self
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
            entries = max(be.block_bytes // 16, n * n // 2)
            return max(1, entries * m // max(be.entries(self.X), m))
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


def add(be: Backend, a: Result, b: Result) -> Result:
    """The merge for sums: it adds each array of the second to that of the first, in place."""
    return _added(a, b)


def _added(a: Any, b: Any) -> Any:
    if isinstance(a, tuple):
        return getattr(type(a), "_make", tuple)(map(_added, a, b))
    a += b
    return a
