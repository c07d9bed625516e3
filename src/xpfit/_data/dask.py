"""Dask arrays: each chunk is reduced on the worker that holds it, and the results as a tree."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import dask
import dask.array as da
import numpy as np

from xpfit._backends import NUMPY, Native
from xpfit._backends.types import Kernel
from xpfit._data.rows import Merge, Rows, Units
from xpfit._data.source import Source

_FAN_IN = 8


@dataclass
class DaskSource(Source):
    """``rows`` holds Dask arrays, chunked by rows alone and all alike."""

    @property
    def undivided(self) -> bool:
        return False

    def gathered(self) -> Rows:
        return _checked(None, *dask.compute(*self.rows.arrays))

    def reduce[Result, *Arguments](
        self, kernel: Callable[[Rows, *Arguments], Result], merge: Merge[Result], *args: *Arguments
    ) -> Result:
        arrays, units = self.rows.arrays, self.rows.units
        count = arrays[0].numblocks[0]
        # Unoptimised, the arrays share the tasks that they have in common.
        chunks = [
            [None] * count if x is None else x.to_delayed(optimize_graph=False)[:, 0]
            for x in arrays
        ]
        # Bound to the function, the arguments are sent as they are and not searched for tasks.
        on_chunk = dask.delayed(functools.partial(_on_chunk, kernel, units, args))
        together = dask.delayed(functools.partial(_together, merge))
        level = [on_chunk(*same_rows) for same_rows in zip(*chunks, strict=True)]
        while len(level) > 1:
            level = [together(*level[i : i + _FAN_IN]) for i in range(0, len(level), _FAN_IN)]
        result = level[0].compute()
        if result is None:
            raise ValueError("X is empty: it has no rows")
        return result


def _on_chunk(kernel: Kernel, units: Units | None, args: Any, *chunks: Native) -> Any:
    rows = _checked(units, *chunks)
    with NUMPY.scope():
        return kernel(rows, *args) if rows.X.shape[0] else None


def _checked(units: Units | None, X: Native, y: Native, weights: Native, keys: Native) -> Rows:
    for name, chunk in (("X", X), ("y", y), ("weights", weights), ("keys", keys)):
        if chunk is not None and type(chunk) not in (np.ndarray, np.memmap):
            raise TypeError(f"{name} has chunks of {type(chunk).__name__}; they must be ndarrays")
        if chunk is not None and len(chunk) != len(X):
            raise ValueError(
                f"a chunk of X has {len(X)} rows but that of {name} has {len(chunk)}; "
                "call compute_chunk_sizes() on both"
            )
    return Rows(NUMPY, X, y, weights, keys, units)


def _together(merge: Kernel, *results: Any) -> Any:
    present = [result for result in results if result is not None]
    with NUMPY.scope():
        return functools.reduce(functools.partial(merge, NUMPY), present) if present else None


def with_known_columns(x: Native) -> Native:
    return x.copy().compute_chunk_sizes() if x.ndim == 2 and math.isnan(x.shape[1]) else x


def aligned(*arrays: Native) -> list[Native]:
    """The arrays, of which any may be None or NumPy's, with the row chunks of the first."""
    given = [None if x is None else with_known_columns(da.asarray(x)) for x in arrays]
    present = [x for x in given if x is not None]
    if any(x.ndim not in (1, 2) for x in present):
        raise ValueError("Dask arrays must have one or two axes")
    unknown = [math.isnan(x.shape[0]) for x in present]
    if any(unknown) and not (all(unknown) and len({x.numblocks[0] for x in present}) == 1):
        given = [None if x is None else x.copy().compute_chunk_sizes() for x in given]
    first: Native = given[0]

    def like_first(x: Native) -> Native:
        chunks = {1: -1} if x.ndim == 2 else {}
        return x.rechunk(chunks | ({0: first.chunks[0]} if x.shape[0] == first.shape[0] else {}))

    return [None if x is None else like_first(x) for x in given]
