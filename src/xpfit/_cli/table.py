"""Opens a CSV file or one of its relatives, a workbook or a Parquet file as one DuckDB relation."""

import codecs
import contextlib
import csv
import glob
import gzip
import itertools
import json
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import duckdb

from xpfit._cli import layout
from xpfit._cli.cells import is_figure
from xpfit._cli.layout import Record

_HEAD_CELLS = 100_000  # as much of a file is looked at before it is streamed
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " "}


class Dialect(NamedTuple):
    """What the user has said about how a file is written."""

    encoding: str = "utf-8"
    delimiter: str | None = None
    header_row: int | None = None
    sheet: str | None = None
    decimal_comma: bool = False
    strip: str = ""
    missing: tuple[str, ...] = ()
    fitting: bool = True


@dataclass
class Table:
    """In SQL the columns are c0, c1, …, and hold text unless they are ``typed`` as numbers."""

    connection: Any
    source: str
    header: Record | None
    width: int
    dialect: Dialect
    rows_above: int = 0
    typed: frozenset[int] = frozenset()
    index: frozenset[int] = frozenset()  # columns that the file itself declares to be row labels
    notes: list[str] = field(default_factory=list)

    @property
    def names(self) -> list[str]:
        return [name or f"column{j + 1}" for j, name in enumerate(self.header or [""] * self.width)]

    def query(self, select: str, clauses: str = "") -> list[Any]:
        return self.connection.execute(f"SELECT {select} FROM {self.source} {clauses}").fetchall()

    def sample(self) -> list[list[str]]:
        """The first cells of each column, as text."""
        cells = ", ".join(f"coalesce(trim(c{j}::VARCHAR), '')" for j in range(self.width))
        rows = self.query(cells, f"LIMIT {max(_HEAD_CELLS // self.width, 200)}")
        if not rows:
            raise ValueError("the file has no rows of data")
        return [list(column) for column in zip(*rows, strict=True)]


def literal(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


@contextlib.contextmanager
def opened(path: Path, dialect: Dialect) -> Iterator[Table]:
    if not path.is_file():
        raise ValueError(f"{path} is not a file")
    with tempfile.TemporaryDirectory() as folder:
        settings: Any = {"autoinstall_known_extensions": False, "temp_directory": folder}
        with duckdb.connect(config=settings) as connection:
            connection.sql("SET enable_progress_bar = false")
            read = _parquet if path.suffix.lower() in (".parquet", ".pq") else _sheet
            try:
                yield read(connection, path, dialect, Path(folder))
            except UnicodeError:
                raise ValueError(_NOT_TEXT.format(path, dialect.encoding)) from None
            except BrokenPipeError:
                raise
            except (duckdb.Error, OSError, csv.Error, EOFError) as error:
                raise ValueError(_explained(error, path, dialect)) from None


_NOT_TEXT = "{} is not {} text. Name its encoding, as in --encoding cp1252, gbk or utf-16"


def _explained(error: Exception, path: Path, dialect: Dialect) -> str:
    lines = [line for line in str(error).splitlines() if line.strip()]
    if "Invalid unicode" in str(error):
        return _NOT_TEXT.format(path, dialect.encoding)
    if "CSV Error" in str(error):
        return f"{path}: " + "; ".join(line[:120] for line in lines[:3]).partition("CSV ")[2]
    return lines[0] if isinstance(error, OSError) else f"cannot read {path}: {lines[0]}"


def _pattern(path: Path) -> str:
    return literal(glob.escape(str(path.resolve())))


def _parquet(connection: Any, path: Path, dialect: Dialect, folder: Path) -> Table:
    source = f"read_parquet({_pattern(path)}, hive_partitioning = false)"
    names, kinds, *_ = zip(*connection.execute(f"DESCRIBE FROM {source}").fetchall(), strict=True)
    query = f"SELECT decode(value) FROM parquet_kv_metadata({_pattern(path)}) WHERE key = 'pandas'"
    declared = [
        json.loads(row[0]).get("index_columns", []) for row in connection.execute(query).fetchall()
    ]
    index = frozenset(j for j, name in enumerate(names) if any(name in each for each in declared))
    numbers = ("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "HUGEINT", "FLOAT", "DOUBLE", "DECIMAL")
    typed = frozenset(
        j
        for j, kind in enumerate(kinds)
        if kind.lstrip("U").startswith(numbers) and "[" not in kind
    )
    aliases = ", ".join(f"c{j}" for j in range(len(names)))
    return Table(
        connection, f"{source} AS t({aliases})", [*names], len(names), dialect, 0, typed, index
    )


def _sheet(connection: Any, path: Path, dialect: Dialect, folder: Path) -> Table:
    notes: list[str] = []
    if path.suffix.lower() in _WORKBOOKS:
        delimiter, records = None, _workbook(path, dialect, notes)
    else:
        delimiter = _delimiter(connection, path, dialect, folder / "head.csv")
        records = _records(_lines(path, dialect), delimiter)
    head, cells = [], 0
    for record in records:
        head.append(record)
        if (cells := cells + len(record)) > _HEAD_CELLS and len(head) > 200:
            break
    header, start, width = layout.find(head, dialect.header_row, dialect.missing)
    following = next(records, None)
    if following is None:
        stop = start + layout.end(head[start:], width, fitting=dialect.fitting)
        notes += [
            f"Row {i + 1} ({head[i][0][:30]!r}) is below the data."
            for i in range(stop, len(head))
            if any(head[i])
        ]
        head = head[:stop]
    skip = start
    # DuckDB streams a long, plain file by itself. Any other is first written out as one.
    if following is None or delimiter in (None, " ") or _codec(dialect) != "utf-8-sig":
        body = itertools.chain(head[start:], [] if following is None else [following], records)
        path, delimiter, skip = _rewritten(body, start, width, folder / "body.csv"), ",", 0
    columns = ", ".join(f"c{j}: 'VARCHAR'" for j in range(width))
    source = (
        f"read_csv({_pattern(path)}, auto_detect = false, header = false, skip = {skip}, "
        f"delim = {literal(delimiter)}, quote = '\"', escape = '\"', columns = {{{columns}}}, "
        "buffer_size = 8_000_000, hive_partitioning = false)"
    )
    return Table(connection, source, header, width, dialect, start, notes=notes)


def _codec(dialect: Dialect) -> str:
    try:
        name = codecs.lookup(dialect.encoding).name
    except LookupError:
        raise ValueError(f"there is no encoding {dialect.encoding!r}") from None
    return "utf-8-sig" if name == "utf-8" else name


def _lines(path: Path, dialect: Dialect) -> Iterator[str]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rt", encoding=_codec(dialect), newline="") as file:
        yield from file


def _records(lines: Iterable[str], delimiter: str) -> Iterator[Record]:
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    for record in csv.reader(lines, delimiter=delimiter, skipinitialspace=True):
        yield [cell.strip() for cell in record]


def _delimiter(connection: Any, path: Path, dialect: Dialect, scratch: Path) -> str:
    if dialect.delimiter is not None:
        delimiter = _DELIMITERS.get(dialect.delimiter, dialect.delimiter)
        if len(delimiter) != 1:
            raise ValueError("--delimiter must be one character, or tab, or space")
        return delimiter
    lines = [line.rstrip("\r\n") + "\n" for line in itertools.islice(_lines(path, dialect), 200)]
    if any("\0" in line for line in lines):
        raise UnicodeError
    scratch.write_text("".join(lines) or "\n", encoding="utf-8")
    options = "all_varchar = true, null_padding = true, strict_mode = false, parallel = false"
    ((sniffed,),) = connection.execute(
        f"SELECT Delimiter FROM sniff_csv({_pattern(scratch)}, {options})"
    ).fetchall()

    if (
        dialect.decimal_comma
        and sniffed == ","
        and "," not in lines[0]
        and '"' not in "".join(lines)
    ):
        return ";"  # a single column

    # Decimal commas can pass for delimiters. The sign of that is cells that are no figures.
    def figures(delimiter: str) -> float:
        cells = [
            cell for record in _records(lines, delimiter) if len(record) > 1 for cell in record
        ]
        return sum(map(is_figure, cells)) / max(len(cells), len(lines), 1)

    return str(max((sniffed, ";", "\t"), key=figures))


def _workbook(path: Path, dialect: Dialect, notes: list[str]) -> Iterator[Record]:
    from python_calamine import CalamineError, CalamineWorkbook

    def text(cell: object) -> str:
        """True numbers are spelt as the options say that those in text cells are."""
        if not isinstance(cell, float):
            return str(cell).strip()
        return repr(cell).removesuffix(".0").replace(".", "," if dialect.decimal_comma else ".")

    sheet = dialect.sheet
    try:
        book = CalamineWorkbook.from_path(path)
        if sheet is not None and sheet not in book.sheet_names:
            raise ValueError(f"there is no sheet {sheet!r}; the workbook has {book.sheet_names}")
        sheets = map(book.get_sheet_by_name, book.sheet_names if sheet is None else [sheet])
        filled = [found for found in sheets if found.height]
    except CalamineError as error:
        raise ValueError(f"cannot read {path}: {error}") from None
    if len(filled) > 1:
        notes.append(f"Read the sheet {filled[0].name!r}; --sheet picks another.")
    for row in filled[0].to_python(skip_empty_area=False) if filled else []:
        yield [*map(text, row)]


def _rewritten(records: Iterable[Record], start: int, width: int, path: Path) -> Path:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        for row, record in enumerate(records, start + 1):
            if any(record[width:]) or (any(record) and len(record) < width):
                raise ValueError(f"row {row} has {len(record)} cells, but the others have {width}")
            writer.writerow(record[:width] if any(record) else [""] * width)
    return path
