"""Opens a CSV file or one of its relatives, a workbook or a Parquet file as one kind of table."""

import contextlib
import functools
import json
import zlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa

from xpfit._cli import block, delimited, layout
from xpfit._cli.block import Block, Record, RowError
from xpfit._cli.dialect import Dialect
from xpfit._cli.layout import Layout
from xpfit._cli.totals import Totals, settled_by

_HEAD_CELLS, _HEAD_ROWS = 50_000, 200
_PIECE = 1 << 22  # characters
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

# A call, so that other threads can do the work. It is told which columns should hold bare numbers.
type Piece = Callable[[Collection[int]], Block]


@dataclass
class Table:
    pieces: Callable[[], Iterator[Piece]]  # the first holds all the rows above the data
    layout: Layout
    dialect: Dialect
    typed: frozenset[int] | None = None  # in Parquet, the columns that hold numbers and not text
    index: frozenset[int] = frozenset()  # columns that the file itself declares to be row labels
    delimiter: str | None = None  # of a text file
    notes: list[str] = field(default_factory=list)
    totals: Totals | None = field(init=False)  # the rows to leave out, once that is settled

    def __post_init__(self) -> None:
        self.totals = settled_by(self.dialect.totals)

    @functools.cached_property
    def names(self) -> list[str]:
        header = self.layout.header or [""] * self.layout.width
        return [name or f"column{j + 1}" for j, name in enumerate(header)]

    def note(self, text: str) -> None:
        """Once, however many passes find it."""
        if text not in self.notes:
            self.notes.append(text)


def head_rows(width: int) -> int:
    """The rows that guesses about the layout and the columns rest on."""
    return max(_HEAD_CELLS // width, _HEAD_ROWS)


@contextlib.contextmanager
def opened(path: Path, dialect: Dialect) -> Iterator[Table]:
    if not path.is_file():
        raise ValueError(f"{path} is not a file")
    suffix = path.suffix.lower()
    read = (
        _parquet if suffix in (".parquet", ".pq") else _workbook if suffix in _WORKBOOKS else _text
    )
    try:
        with _checked(path, dialect):
            yield read(path, dialect)
    except UnicodeError:
        advice = "Name its encoding, as in --encoding cp1252, gbk or utf-16, or unpack it"
        raise ValueError(f"{path} is not {dialect.encoding} text. {advice}") from None
    except BrokenPipeError:
        raise
    except (pa.ArrowException, OSError, EOFError, zlib.error) as error:
        raise ValueError(f"cannot read {path}: {error}") from None


@contextlib.contextmanager
def _checked(path: Path, dialect: Dialect) -> Iterator[None]:
    """A damaged gzip gives nonsense long before its checksum tells why."""
    try:
        yield
    except ValueError:
        if path.suffix.lower() == ".gz":
            with delimited.decoded(path, dialect._replace(encoding="latin-1")) as file:
                while file.read(_PIECE):
                    pass
        raise


def _text(path: Path, dialect: Dialect) -> Table:
    syntax = delimited.syntax_of(path, dialect)
    found = layout.find(_head(path, dialect, syntax), dialect)

    def parsed(text: str | RowError, numeric: Collection[int]) -> Block:
        if isinstance(text, RowError):
            raise text
        return syntax.block(text, found.width, numeric)

    parsed_once = functools.cache(parsed)  # for the first piece, with which every pass begins

    def pieces() -> Iterator[Piece]:
        size = _PIECE * min(1 + found.width // 1000, 8)  # each column of a piece has a fixed cost
        with delimited.decoded(path, dialect) as file:
            for index, text in enumerate(syntax.pieces(file, size)):
                yield functools.partial(parsed if index else parsed_once, text)

    return Table(pieces, found, dialect, delimiter=syntax.delimiter)


def _head(path: Path, dialect: Dialect, syntax: delimited.Syntax) -> list[Record]:
    head = list[Record]()
    with delimited.decoded(path, dialect) as file:
        longest = max(len(file.readline(_PIECE)) for _ in range(3))
        file.seek(0)
        size = min(max(_PIECE // 16, _HEAD_ROWS * longest), _PIECE)  # long rows in few pieces
        for text in syntax.pieces(file, size):
            if isinstance(text, RowError):
                raise ValueError(f"row {len(head) + 1} {text.message}")
            head += syntax.records(text)
            if len(head) >= head_rows(len(head[-1])):
                break
    return head


def _workbook(path: Path, dialect: Dialect) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    def text(cell: object) -> str:
        """True numbers are spelt as the options say that those in text cells are."""
        if not isinstance(cell, float):
            return block.as_text(cell)
        spelt = repr(cell).removesuffix(".0").replace(".", "," if dialect.decimal_comma else ".")
        if "." in spelt and "." in dialect.strip:  # 0.625 as 625e-3
            sign, digits, exponent = Decimal(spelt).as_tuple()
            return f"{'-' * sign}{''.join(map(str, digits))}e{exponent}"
        return spelt

    try:
        book = CalamineWorkbook.from_path(path)
        if dialect.sheet is not None and dialect.sheet not in book.sheet_names:
            raise ValueError(f"there is no sheet {dialect.sheet!r}; there are {book.sheet_names}")
        shown = [
            each.name for each in book.sheets_metadata if each.visible == SheetVisibleEnum.Visible
        ]
        sheets = map(book.get_sheet_by_name, shown if dialect.sheet is None else [dialect.sheet])
        filled = [sheet for sheet in sheets if sheet.height]
    except CalamineError as error:
        raise ValueError(f"cannot read {path}: {error}") from None
    rows = filled[0].to_python(skip_empty_area=False) if filled else []
    records = [[*map(text, row)] for row in rows]
    found = layout.find(records[: head_rows(len(records[0]))] if records else [], dialect)
    whole = block.from_records(records, np.arange(1, len(records) + 1), found.width)
    table = Table(lambda: iter([lambda _: whole]), found, dialect)
    if len(filled) > 1:
        table.note(f"Read the sheet {filled[0].name!r}; --sheet picks another.")
    return table


def _parquet(path: Path, dialect: Dialect) -> Table:
    from pyarrow import parquet

    with path.open("rb") as file:
        schema = parquet.read_schema(file)
    names, width = schema.names, len(schema)
    pandas = json.loads((schema.metadata or {}).get(b"pandas", "{}"))
    periods = [x["name"] for x in pandas.get("columns", []) if "period" in str(x["numpy_type"])]
    declared = pandas.get("index_columns", []) + periods
    index = frozenset(j for j, name in enumerate(names) if name in declared)
    typed = frozenset(j for j, kind in enumerate(schema.types) if _is_number(kind))

    def converted(batch: pa.RecordBatch, _: object) -> Block:
        columns = [x if j in typed else _spelt(x) for j, x in enumerate(batch.columns)]
        return block.whole_rows(pa.table(columns, block.column_names(width)))

    def pieces() -> Iterator[Piece]:
        options = {"page_checksum_verification": True, "buffer_size": 1 << 20, "pre_buffer": False}
        with path.open("rb") as file:
            batches = parquet.ParquetFile(file, **options).iter_batches(
                max(_PIECE // 8 // width, 1)
            )
            yield from (functools.partial(converted, batch) for batch in batches)

    found = Layout(names, 0, width, width, [j for j in range(width) if j not in typed])
    return Table(pieces, found, dialect, typed, index)


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def _spelt(column: pa.Array) -> pa.Array:
    try:
        return column.cast(pa.string()).fill_null("")
    except pa.ArrowException:  # lists, records and bytes
        return pa.array(map(block.as_text, column.to_pylist()), pa.string())
