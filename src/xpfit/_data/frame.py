"""pandas, Polars and Arrow, through narwhals."""

import collections
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from xpfit._backends import Native


class Columns:
    """Columns stored apart, joined a block of rows at a time so that no full copy is made."""

    ndim = 2

    def __init__(self, columns: Sequence[Native]) -> None:
        self._columns = columns
        self.shape = (len(columns[0]), len(columns))
        self.dtype = np.result_type(*columns)

    def __getitem__(self, index: tuple[Any, Any, slice]) -> Native:
        return np.moveaxis(np.stack([column[index[1]] for column in self._columns]), 0, -1)


def assembled(X: Native) -> Native:
    return X[..., :, :] if isinstance(X, Columns) else X


def is_frame(value: object) -> bool:
    """Whether ``value`` is a table, or a column, of one of the three libraries."""
    return type(value) is not np.ndarray and any(
        kind.__module__.partition(".")[0] in ("pandas", "polars", "pyarrow")
        for kind in type(value).__mro__
    )


def names(value: object) -> tuple[str, ...] | None:
    """Those of any table's columns, such as Dask's, or that of a column."""
    if hasattr(value, "columns"):
        return tuple(map(str, getattr(value, "column_names", None) or value.columns))
    name = getattr(value, "name", None) if is_frame(value) else None
    return None if name in (None, "") else (str(name),)


def to_numpy(value: Any, name: str, *, by_blocks: bool = False) -> Native:
    """The values as floats, with NaN for those that are missing."""
    import narwhals as nw

    table = wrap(value, name)
    if isinstance(table, nw.Series):
        return _numeric(table.alias(str(table.name or name)).to_frame(), name).to_numpy()[:, 0]
    if not table.columns:
        return np.empty((len(table), 0))
    table = _numeric(table, name)
    if by_blocks and len(table) * len(table.columns) > 1 << 20:
        head = table.head(2)
        if not np.may_share_memory(head.to_numpy(), head.to_numpy()):  # it would copy
            return Columns([column.to_numpy() for column in table.iter_columns()])
    return table.to_numpy()


def wrap(value: Any, name: str) -> Any:
    import narwhals as nw

    arrow = sys.modules.get("pyarrow")
    if arrow and isinstance(value, arrow.RecordBatch):
        value = arrow.table(value)
    elif arrow and isinstance(value, arrow.Array):
        value = arrow.chunked_array([value])
    table = nw.from_native(value, allow_series=True, pass_through=True)
    if not isinstance(table, nw.DataFrame | nw.Series):
        raise TypeError(f"{name} must be a table or a column in memory, not {type(value).__name__}")
    return table


def _numeric(table: Any, name: str) -> Any:
    import narwhals as nw

    schema = table.schema
    for column, dtype in schema.items():
        if not (dtype.is_numeric() or dtype == nw.Boolean):
            raise TypeError(
                f"column {column!r} of {name} holds {dtype} values, not numbers; "
                "encode it or leave it out"
            )
    target = nw.Float32 if set(schema.values()) == {nw.Float32} else nw.Float64
    native = table.to_native()
    if hasattr(native, "iloc"):  # pandas' nullable columns would come out as objects
        return nw.from_native(native.astype("float32" if target == nw.Float32 else "float64"))
    return table if set(schema.values()) == {target} else table.select(nw.all().cast(target))


def select(value: Any, wanted: Sequence[str], name: str = "X") -> Any:
    """The columns of a table that a fit used, in the fit's order."""
    present = names(value)
    if present is None or not hasattr(value, "columns") or present == tuple(wanted):
        return value
    places = places_of(wanted, present, name)
    if not is_frame(value):
        return value[[value.columns[place] for place in places]]
    if hasattr(value, "iloc"):  # narwhals would refuse repeated names among the other columns
        return value.iloc[:, places]
    return wrap(value, name)[:, places].to_native()


def select_entries(value: Any, wanted: Sequence[str] | None, name: str) -> Any:
    """The same for a pandas object whose index names the columns, as that of one row does."""
    if not (wanted and is_frame(value) and hasattr(value, "iloc")):
        return value
    present = tuple(map(str, value.index))
    if value.index.dtype.kind in "iu" and not set(wanted) <= set(present):  # only positions
        return value
    return value.iloc[places_of(wanted, present, name)].to_numpy()


def select_rows(value: Any, wanted: Sequence[str] | None) -> Any:
    """A table or a single row with the columns that a fit used, in the fit's order."""
    if not wanted or hasattr(value, "columns"):
        return select(value, wanted) if wanted else value
    if len(wanted) == 1 and hasattr(value, "iloc"):  # as a rule, this is the one column itself
        is_row = value.index.dtype.kind == "O" and wanted[0] in value.index
        if not is_row or names(value) == tuple(wanted):
            return value
    return select_entries(value, wanted, "X")


def places_of(wanted: Sequence[str], present: Sequence[str], name: str) -> list[int]:
    if tuple(wanted) == tuple(present):
        return list(range(len(wanted)))
    places, counts = {column: j for j, column in enumerate(present)}, collections.Counter(present)
    if missing := [column for column in wanted if column not in places]:
        raise ValueError(
            f"{name} lacks the columns {missing} that the fit used; it has {list(present)}"
        )
    if repeated := [column for column in wanted if counts[column] > 1]:
        raise ValueError(f"{name} has several columns named {repeated[0]!r}")
    return [places[column] for column in wanted]


def like(original: Any, values: Native, columns: Sequence[str] | None) -> Any:
    """``values`` as a table of the same library and index as ``original``, if that is one."""
    if columns is None or values.ndim != 2 or not is_frame(original):
        return values
    import narwhals as nw

    if repeated := [name for name, count in collections.Counter(columns).items() if count > 1]:
        raise ValueError(f"the result would have several columns named {repeated[0]!r}; rename one")
    table = nw.from_numpy(
        values, list(columns), backend=wrap(original, "X").implementation
    ).to_native()
    return table.set_axis(original.index) if hasattr(original, "iloc") else table


def check_indexes(X: Any, other: Any, name: str, first: str = "X") -> None:
    """Refuse pandas objects whose rows do not line up, since they are paired by position."""
    labelled = hasattr(X, "iloc") and hasattr(other, "iloc") and is_frame(X) and is_frame(other)
    if labelled and len(X) == len(other) and not X.index.equals(other.index):
        raise ValueError(
            f"the indexes of {first} and {name} disagree; align them with .loc, "
            "or pass arrays to pair the rows by position"
        )
