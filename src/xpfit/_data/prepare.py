"""Checks the shapes and types of a fit's arguments, and picks the source for them."""

import math
import numbers
from typing import Any

import array_api_compat as compat
import numpy as np

from xpfit._backends import NUMPY, Backend, Native, backend_on
from xpfit._data import frame
from xpfit._data.array import as_array, backend_for, check_together, float_named
from xpfit._data.host import HostSource
from xpfit._data.rows import Labels, Rows
from xpfit._data.source import Data, Source

type Names = tuple[str, ...] | None
_NOT_WORTH_ASKING = 1 << 26  # bytes: a job this small is over before the system has answered


def prepare(X: Any, y: Any, weights: Any = None, device: Any = None) -> Source:
    """The caller's arrays as a source. Their values are checked later, by the pass itself."""
    columns, targets = frame.names(X), frame.names(y)
    frame.check_indexes(y, weights, "weights", "y")
    if frame.is_frame(X):
        frame.check_indexes(X, y, "y")
        frame.check_indexes(X, weights, "weights")
        X = frame.to_numpy(X, "X", by_blocks=True)
    else:
        X = as_array(X, "X")
    y = _beside(X, y, "y")
    source = _source(X, y, weights, columns, targets)
    if not source.targets:
        raise ValueError(f"y is empty: its shape is {tuple(y.shape)}")
    return source if device is None else _sent(source, device)


def prepare_columns(X: Native, weights: Any, names: Names = None) -> Source:
    """The same for an array with no targets."""
    X = _column(X) if X.ndim == 1 else X
    return _source(X, X[:, :0], weights, names, None)


def _source(X: Native, y: Native, weights: Any, columns: Names, targets: Names) -> Source:
    weights = None if weights is None else _beside(X, weights, "weights")
    be, kind = backend_for(X), Source
    if _is_dask(X):
        from xpfit._data import dask

        (X, y, weights), kind = dask.aligned(X, y, weights), dask.DaskSource
    rows, several = _shaped(be, X, y, weights)
    return kind(rows, be.floating(X.dtype), Labels(columns, targets, several))


def _is_dask(x: Native) -> bool:
    return type(x) is not np.ndarray and compat.is_dask_array(x)


def _beside(X: Native, value: Any, name: str) -> Native:
    array = as_array(value, name, X)
    if _is_dask(array) and not _is_dask(X):
        raise TypeError(f"{name} is a Dask array but X is not; convert them to one library")
    check_together(X, array, name)
    return array


def _shaped(be: Backend, X: Native, y: Native, weights: Native) -> tuple[Rows, bool]:
    given = tuple(X.shape)
    if X.ndim == 0:
        raise ValueError("X must have shape (m, n) or (m,), but it is a scalar")
    X = _column(X) if X.ndim == 1 else X
    lead = tuple(X.shape[:-1])
    if 0 in given:
        raise ValueError(f"X is empty: its shape is {given}")
    several = y.ndim == X.ndim
    if not _same(y.shape[:-1] if several else y.shape, lead):
        raise ValueError(
            f"X has shape {given}, so y must have shape {lead}, with one more axis for several "
            f"targets, but it has shape {tuple(y.shape)}"
        )
    if weights is not None:
        if len(lead) > 1 and tuple(weights.shape) == lead[-1:]:
            weights = be.xp.broadcast_to(weights, lead)
        if not _same(weights.shape, lead):
            raise ValueError(
                f"X has shape {given}, so weights must have shape {lead}, "
                f"but they have shape {tuple(weights.shape)}"
            )
        weights = _column(weights)
    return Rows(be, X, y if several else _column(y), weights), several


def _same(a: tuple[Any, ...], b: tuple[Any, ...]) -> bool:
    """Whether two shapes agree, where Dask writes NaN for a length that it does not know."""
    if len(a) != len(b):
        return False
    return a == b or all(i == j or math.isnan(i + j) for i, j in zip(a, b, strict=True))


def _column(x: Native) -> Native:
    return x.reshape(-1, 1).tocsr() if hasattr(x, "tocsr") else x[..., None]


def _sent(source: Source, device: Any) -> Source:
    if source.backend is not NUMPY or not source.in_memory:
        raise TypeError("device= is for NumPy arrays, memory maps and data frames only")
    be = backend_on(device)
    dtype = float_named(be, source.dtype.name)
    return HostSource(source.rows._replace(backend=be), dtype, source.labels)


def gathered_if_wide(source: Source) -> Source:
    """Wide rows are smaller than their n×n summary, so they are better brought to one place."""
    if source.undivided or not source.shape[-2] < source.shape[-1]:
        return source
    check_room(source, 2 * 8 * math.prod(source.shape), "gathering these wide rows")
    return Source(source.gathered(), source.dtype, source.labels)


def undivided(source: Source, purpose: str) -> Source:
    """For work that cannot be done in parts."""
    if not source.undivided:
        raise TypeError(f"{purpose} needs the rows in memory")
    return source


def whole(source: Source, purpose: str) -> Rows:
    """The same as one array each, for which a frame's columns are copied."""
    rows = undivided(source, purpose).rows
    return rows._replace(X=frame.assembled(rows.X))


def concrete[AnyData: Data](data: AnyData, purpose: str) -> AnyData:
    """Detached, for work that has to read values as it goes."""
    if not all(map(data.backend.readable, data.inputs)):
        raise TypeError(f"{purpose} cannot be traced by jit, vmap or grad")
    return data.detached()


def single[AnyData: Data](data: AnyData, purpose: str) -> AnyData:
    if len(data.shape) > 2:
        raise ValueError(f"{purpose} takes one problem, not a stack")
    return data


def number(value: Any, name: str, data: Data, *, positive: bool = False) -> Any:
    """A finite setting that is not negative: a float, or a scalar array of X's library."""
    be = data.backend
    if not isinstance(value, float | numbers.Real):
        if not compat.is_array_api_obj(value) or math.prod(value.shape) != 1:
            raise TypeError(f"{name} must be a single number, not {value!r}")
        own = backend_for(value)
        if own.library == be.library and own.derivatives.name:
            value = own.xp.reshape(own.cast(value), ())
            if own.readable(own.detach(value)):
                number(float(own.detach(value)), name, data, positive=positive)
            return value
        value = own.to_numpy(value).item()
    if not (0 < value < math.inf or (value == 0 and not positive)):
        limit = "positive" if positive else "zero or positive"
        raise ValueError(f"{name} must be finite and {limit}, but it is {value}")
    return float(value)


def memory_needed(data: Data, merging: bool = False) -> int:
    """The bytes that solving the normal equation takes, beyond the rows themselves.

    Factors that are to be merged, or have been, are n×n even for wide data.
    """
    *stack, m, n = data.shape
    merging = merging or not isinstance(data, Source)
    side = m if data.wide and not merging and not data.backend.sparse else n
    matrices = 15 if merging else 8
    return matrices * 8 * math.prod(stack) * side * side


def check_memory(data: Data, *, merging: bool = False) -> None:
    """Refuse a Gram matrix that will not fit."""
    check_room(data, memory_needed(data, merging), "solving with its Gram matrix")


def has_room(be: Backend, needed: int) -> bool:
    return needed <= _NOT_WORTH_ASKING or needed <= be.free_memory()


def check_room(data: Data, needed: int, work: str) -> None:
    if not has_room(data.backend, needed):
        raise ValueError(
            f"X has shape {data.shape}: {work} needs {needed / 1e9:,.1f} GB of memory, but "
            f"{data.backend.free_memory() / 1e9:,.1f} GB are free. gradient_descent on rows in "
            "memory needs next to none"
        )
