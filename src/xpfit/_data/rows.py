"""Rows in one memory, and how a pass goes over them a block at a time."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from xpfit._backends import Array, Backend, Native, tuning

type Merge[Result] = Callable[[Backend, Result, Result], Result]  # the results of two runs of rows


class Units(NamedTuple):
    """Powers of two that bring the columns (a row each) and the weights to a safe size."""

    X: Array
    y: Array
    weights: Array


class Rows(NamedTuple):
    """X (..., m, n), y (..., m, k) and weights (..., m, 1), as the caller stored them.

    Any keys (..., m, j) are whole numbers, such as each row's group, that a kernel gets unchanged.
    """

    backend: Backend
    X: Array
    y: Array
    weights: Array | None = None
    keys: Array | None = None
    units: Units | None = None

    @property
    def arrays(self) -> tuple[Native, Native, Native, Native]:
        """Those that have a row for each row."""
        return self.X, self.y, self.weights, self.keys

    @property
    def sparse(self) -> bool:
        return self.backend.sparse

    @property
    def entries(self) -> int:
        """Those of X that are stored."""
        X: Native = self.X
        return int(X.nnz if self.sparse else math.prod(X.shape))

    def holding(self, arrays: Iterable[Native]) -> "Rows":
        """With these in place of its own ``arrays``."""
        X, y, weights, keys = arrays
        return Rows(self.backend, X, y, weights, keys, self.units)

    def each(self, function: Callable[[Native], Native]) -> "Rows":
        """With ``function`` applied to each of its arrays."""
        return self.holding([x if x is None else function(x) for x in self.arrays])

    def reweighted(self, factors: Array) -> "Rows":
        """With each weight times its row of ``factors``, which are in the widest float."""
        return self._replace(weights=factors if self.weights is None else factors * self.weights)

    def fold[Result, *Arguments](
        self,
        kernel: Callable[["Rows", *Arguments], Result],
        merge: Merge[Result],
        *args: *Arguments,
        size: int = 0,
        dense: bool = True,
    ) -> Result:
        """Merge ``kernel(block, *args)`` over blocks that stay in cache, or of ``size`` rows.

        A kernel that can take sparse blocks says that they need not be ``dense``.
        """

        def of_block(*arrays: Array) -> Result:
            return kernel(self.holding(arrays).ready(dense=dense), *args)

        be, size = self.backend, size or self.block_rows(dense=dense)
        return be.blocks.fold(of_block, functools.partial(merge, be), self.arrays, size)

    def map[*Arguments](
        self, kernel: Callable[["Rows", *Arguments], Array], *args: *Arguments
    ) -> Array:
        """Join ``kernel(block, *args)``, which has a row for each row of the block."""

        def of_block(*arrays: Array) -> Array:
            return kernel(self.holding(arrays).ready(), *args)

        return self.backend.blocks.map(of_block, self.arrays, self.block_rows())

    def ready(self, *, dense: bool = True) -> "Rows":
        """As a kernel takes them: dense, and in the safe units if there are any."""
        be, X, y, weights, keys, units = self
        if weights is None and units is None and not be.sparse:
            return self
        X = be.dense(X) if dense else X
        if weights is not None:
            weights = be.cast(weights)
        if units is None:
            return Rows(be, X, y, weights, keys)
        X, y = be.cast(X), be.cast(y)
        if weights is not None:
            # Whatever stands in a row of weight zero must not overflow in the new units.
            present = be.cast(weights != 0)
            X, y, weights = X * present, y * present, weights * units.weights
        return Rows(be, X * units.X, y * units.y, weights, keys)

    def block_rows(self, dtype: Any = None, *, dense: bool = True) -> int:
        be, (*stack, m, n) = self.backend, self.X.shape
        if dense or not self.sparse:
            return be.blocks.size((*stack, m, max(n + 3, self.y.shape[-1] // 2)), dtype)
        # A block's entries should outweigh the n² of its result.
        entries = max(tuning.SPARSE_BLOCK_ENTRIES, n * n // 2)
        return max(1, entries * m // max(self.entries, m))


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


def add[Result](be: Backend, a: Result, b: Result) -> Result:
    """The merge for sums: it adds each array of the second to that of the first, in place."""
    return _added(a, b)


def _added(a: Any, b: Any) -> Any:
    if isinstance(a, tuple):
        return getattr(type(a), "_make", tuple)(map(_added, a, b))
    a += b
    return a
