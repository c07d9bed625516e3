"""Finds the value that spoils a fit. As a rule, a pass has already shown that there is one."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn

import numpy as np

from xpfit._backends import Array, Backend, Native
from xpfit._data.array import backend_for
from xpfit._data.rows import Rows, add
from xpfit._data.source import Data, Source


class _Flaw(NamedTuple):
    argument: str
    place: tuple[int, ...]  # stack, row, column
    value: float


class _Search(NamedTuple):
    rows: int
    flaw: _Flaw | None


def check_finite(source: Source, results: Sequence[Native], name: str = "X") -> None:
    """If a result that can be read is not finite, raise the error that says why."""
    be = source.backend
    for result in map(be.detach, results):
        if be.readable(result) and be.any(~be.xp.isfinite(result)):
            refuse(source, name)


def refuse(data: Data, name: str = "X") -> NoReturn:
    """Raise the error for a failed pass, in which X is called ``name``."""
    if isinstance(data, Source):
        check_values(data, name)
        if _lacks_weight(data):
            where = " in one of the stacked problems" if len(data.shape) > 2 else ""
            raise ValueError(f"weights are all zero{where}; at least one row must count")
    raise ValueError(f"the result overflows {data.dtype}; rescale {name} or y")


def _lacks_weight(source: Source) -> bool:
    if source.rows.weights is None:
        return False
    return source.backend.any(source.detached().reduce(_rows_that_count, add) == 0)


def _rows_that_count(rows: Rows) -> Array:
    be = rows.backend
    assert rows.weights is not None
    return be.xp.sum(be.cast(rows.weights != 0), axis=-2)


def check_values(source: Source, name: str = "X") -> None:
    """Raise if a value is not finite or a weight is negative."""
    _, flaw = _search(source.rows) if source.undivided else source.reduce(_search, _first)
    if flaw is None:
        return
    *stack, row, column = flaw.place
    names = {"X": source.labels.columns, "y": source.labels.targets}.get(flaw.argument)
    place = f"row {row}"
    if names or flaw.argument == "X" or (flaw.argument == "y" and source.labels.several_targets):
        place += f", column {names[column] if names else column!r}"
    if stack:
        place += f" of problem {', '.join(map(str, stack))}"
    if np.isfinite(flaw.value):
        raise ValueError(f"weights must not be negative, but {place} has {flaw.value:g}")
    what = "NaN (a missing value)" if np.isnan(flaw.value) else f"an infinity ({flaw.value})"
    argument = name if flaw.argument == "X" else flaw.argument
    raise ValueError(f"{argument} must be finite, but has {what} at {place}")


def _search(rows: Rows) -> _Search:
    def not_finite(x: Native) -> Native:
        return ~np.isfinite(x)

    flaw = (
        _find("X", rows.X, not_finite)
        or _find("y", rows.y, not_finite)
        or _find("weights", rows.weights, lambda w: not_finite(w) | (w < 0))
    )
    return _Search(rows.X.shape[-2], flaw)


def _find(argument: str, x: Native, is_bad: Callable[[Native], Native]) -> _Flaw | None:
    if x is None:
        return None
    be = backend_for(x)
    if be.sparse:
        entries = x.tocoo()
        for at in np.flatnonzero(is_bad(entries.data))[:1]:
            return _Flaw(argument, (int(entries.row[at]), int(entries.col[at])), entries.data[at])
        return None
    m, size = x.shape[-2], be.blocks.size(x.shape)
    for start in range(0, m, size):
        block = be.to_numpy(be.cast(be.detach(x)[..., start : min(start + size, m), :]))
        if (bad := is_bad(block)).any():
            *stack, row, column = index = tuple(map(int, np.unravel_index(bad.argmax(), bad.shape)))
            return _Flaw(argument, (*stack, start + row, column), float(block[index]))
    return None


def _first(be: Backend, a: _Search, b: _Search) -> _Search:
    flaw = a.flaw
    if flaw is None and b.flaw is not None:
        *stack, row, column = b.flaw.place
        flaw = b.flaw._replace(place=(*stack, a.rows + row, column))
    return _Search(a.rows + b.rows, flaw)
