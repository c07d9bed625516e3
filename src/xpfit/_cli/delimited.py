"""Reads CSV and its relatives: Python decodes the text, and Arrow splits it a piece at a time."""

import collections
import gzip
import itertools
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from xpfit._cli import block
from xpfit._cli.block import Block, Record, RowError
from xpfit._cli.cells import GAP, is_figure
from xpfit._cli.dialect import Dialect

_LONGEST_ROW = 1 << 26  # characters
_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " "}
_QUOTED = r'"(?:[^"]|"")*"'
_NO_QUOTES = "Mend it, or if quotes are plain text in this file, pass --no-quotes"
_BLOCK = 1 << 19  # bytes that Arrow splits at a time, which then stay in the cache
_DECODED = 1 << 17  # characters at a time


def decoded(path: Path, dialect: Dialect) -> IO[str]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding=dialect.encoding)


class Syntax(NamedTuple):
    delimiter: str
    quotes: bool | None
    escaped_quotes: bool

    def pieces(self, file: IO[str], size: int) -> Iterator[str | RowError]:
        """Whole rows, about ``size`` characters at a time, and an error in place of a bad one."""
        rest = ""
        while len(rest) < _LONGEST_ROW and (text := _lines(file, max(size, len(rest)))):
            text = text.replace("\ufeff", "")  # each of joined files may have the mark
            if self.escaped_quotes:
                text = _replaced(text, r'\\(\\)|\\(")', r"\1\2\2")
            text = self._squeezed(rest + text + ("" if text.endswith("\n") else "\n"))
            rest = self._after_whole_rows(text)
            if len(rest) < len(text):
                yield text.removesuffix(rest)
        if rest:
            cure = self._cure_for_quotes(rest.partition("\n")[0])
            yield RowError(1, f"has a quote that is not closed where its cell ends. {cure}")

    def _cure_for_quotes(self, line: str) -> str:
        if '\\"' in line and not self.escaped_quotes:
            return "If a backslash escapes a quote in this file, pass --escaped-quotes"
        if re.fullmatch(r'"[^"]*"( +"[^"]*")+ *', line):
            return "If spaces part the cells, pass --delimiter space"
        return _NO_QUOTES

    def _squeezed(self, text: str) -> str:
        """Arrow takes every space for a delimiter, and a quote after a space for text."""
        if self.delimiter == " ":
            return _replaced(_replaced(text, r"[ \t]+", " "), r"(?m)^ | $", "")
        if self.delimiter == "|":  # the rules of a drawn table
            text = _replaced(text, r"(?m)^[-+|: ]*---[-+|: ]*$", "")
        edge = rf"(^|[\n{re.escape(self.delimiter)}])"
        if self.quotes is False or '"' not in text or ' "' not in text:
            return text
        return _replaced(text, rf"{edge} *({_QUOTED})", r"\1\2")

    def _after_whole_rows(self, text: str) -> str:
        """Arrow would let a quote stay open, or close in the middle of a cell."""
        if self.quotes is False or '"' not in text:
            return ""
        mark, pad = re.escape(self.delimiter), "" if self.delimiter == " " else " *"
        plain = rf'[^" \n{mark}][^\n{mark}]*'
        nickname = rf'"[^"\\\n{mark}]*" +{plain}' if pad else plain  # as in "Bud" Smith
        cell = rf"{pad}(?:{_QUOTED}{pad}|{plain}|{nickname})?"
        return _replaced(text, rf"\A(?:{cell}(?:{mark}{cell})*\n)*", "")

    def records(self, text: str, width: int = 1) -> list[Record]:
        """For a few rows, of any lengths."""
        cells, odd = self._split(text, width)
        regular = iter(block.to_records(cells))
        found = self._odd_records(odd)
        return [found.get(row + 1) or next(regular) for row in range(len(cells) + len(odd))]

    def block(self, text: str, width: int, numeric: Collection[int] = ()) -> Block:
        """The ``numeric`` columns come as floats, which is quicker, if all the rows allow that."""
        if width == 1 and '""' in text:  # a missing cell, which Arrow cannot tell from a blank line
            text = _replaced(text, r'(?m)^""$', GAP)
        try:
            cells, odd = self._split(text, width, numeric)
        except pa.ArrowInvalid:
            cells, odd = self._split(text, width)
        found = block.whole_rows(cells)
        if odd:
            records = self._odd_records(odd)
            rows = np.array([*records])
            regular = np.delete(np.arange(1, len(cells) + len(rows) + 1), rows - 1)
            others = block.from_records([*records.values()], rows, width)
            found = block.joined(block.whole_rows(cells, regular), others)
        if self.quotes is None and '"' in text and text.count("\n") > len(found.rows):
            self._refuse_swallowed_rows(found)
        return found

    def _split(
        self, text: str, width: int, numeric: Collection[int] = ()
    ) -> tuple[pa.Table, list[csv.InvalidRow]]:
        """The rows that have ``width`` cells, and the others."""
        data, names, odd = text.encode(), block.column_names(width), []

        def set_aside(row: csv.InvalidRow) -> str:
            odd.append(row)
            return "skip"

        quoting = self.quotes is not False and '"' in text
        size = len(data) + 1 if quoting or _has_long_rows(data) else _BLOCK  # no row may exceed it
        reading = csv.ReadOptions(column_names=names, use_threads=False, block_size=size)
        parsing = csv.ParseOptions(
            delimiter=self.delimiter,
            quote_char=quoting and '"',
            newlines_in_values=quoting,
            ignore_empty_lines=False,
            invalid_row_handler=None if numeric else set_aside,
        )
        types = dict.fromkeys(names, pa.string()) | {names[j]: pa.float64() for j in numeric}
        converting = csv.ConvertOptions(column_types=types, check_utf8=False, null_values=[])
        return csv.read_csv(pa.py_buffer(data), reading, parsing, converting), odd

    def _odd_records(self, odd: list[csv.InvalidRow]) -> dict[int, Record]:
        by_width, found = collections.defaultdict(list), dict[int, Record]()
        for row in odd:
            by_width[row.actual_columns].append(row)
        for width, rows in by_width.items():
            records = self.records("".join(row.text + "\n" for row in rows), width)
            found.update(zip((row.number for row in rows), records, strict=True))
        return found

    def _refuse_swallowed_rows(self, found: Block) -> None:
        """Two stray quotes make one cell of all between them, whose lines still look like rows."""
        width = found.cells.num_columns
        for j, column in enumerate(found.cells.itercolumns()):
            if column.type != pa.string():
                continue
            broken = pc.match_substring(column, "\n")
            rows, cells = found.rows[broken.to_numpy()], column.filter(broken).to_pylist()
            for row, cell in zip(rows, cells, strict=True):
                lines = [line.split(self.delimiter) for line in cell.split("\n")]
                figures = sum(is_figure(part.strip()) for part in itertools.chain(*lines))
                whole = len(lines[0]) >= width - j and len(lines[-1]) > j
                if whole and figures >= sum(len(line) > 1 for line in lines[1:]) and figures:
                    cause = f"has a quote that takes in {len(lines) - 1:,} more rows"
                    raise RowError(row, f"{cause}. {_NO_QUOTES}; if they are one cell, --quotes")


def _lines(file: IO[str], size: int) -> str:
    """So many characters and the rest of their line, decoded in parts that stay in the cache."""
    parts = [file.read(min(_DECODED, size - at)) for at in range(0, size, _DECODED)]
    if len(line := file.readline(_LONGEST_ROW)) == _LONGEST_ROW:
        raise ValueError(f"a row is longer than the limit of {_LONGEST_ROW:,} characters")
    return "".join([*parts, line])


def _has_long_rows(data: bytes) -> bool:
    """Whether any is more than a small part of a block."""
    step = _BLOCK // 32
    return any(data.find(b"\n", at, at + step) < 0 for at in range(0, len(data), step))


def _replaced(text: str, pattern: str, replacement: str) -> str:
    """By RE2, whose time is linear in the text."""
    return pc.replace_substring_regex(pa.array([text]), pattern, replacement)[0].as_py()


def syntax_of(path: Path, dialect: Dialect) -> Syntax:
    with decoded(path, dialect) as file:
        start = file.read(1 << 20)
    if "\0" in start:
        raise ValueError(f"{path} holds NUL characters. If it is text, try --encoding utf-16")
    given = dialect.delimiter
    delimiter = (
        _likely_delimiter(start, dialect) if given is None else _DELIMITERS.get(given, given)
    )
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n':
        raise ValueError("--delimiter must be one ASCII character, or tab, or space")
    return Syntax(delimiter, dialect.quotes, dialect.escaped_quotes)


def _likely_delimiter(start: str, dialect: Dialect) -> str:
    """The one that gives the most rows of one length and, among equals, the most figures."""
    start = re.sub(r'"([^"\n]*)"', lambda cell: "0" if is_figure(cell[1]) else "a", start)
    lines = [line for line in start.replace(",\t", ",").split("\n")[:400] if line.strip()]
    lower = lines[len(lines) // 2 :]
    only_in_numbers = not any(re.search(r",(?!\d)|\D,", line) for line in lower)

    def merit(delimiter: str) -> tuple[int, float]:
        rows = [line.split(delimiter) for line in lower if delimiter in line]
        cells = [cell.strip() for row in rows for cell in row][:5000]
        figures = sum(map(is_figure, cells)) / max(len(cells), len(lower), 1)
        lengths = collections.Counter(map(len, rows)).most_common(1)
        if not lengths or 2 * lengths[0][1] <= len(lower):
            return 0, figures
        if delimiter == "," and only_in_numbers:  # these may be decimal, so any other comes first
            return 1, figures
        return 1 + sum(line.count(delimiter) + 1 == lengths[0][0] for line in lines), figures

    best = max(";\t|,", key=merit)
    if not (dialect.decimal_comma or "," in dialect.strip):
        return best if any(merit(best)) else ","
    is_one_column = best == "," and only_in_numbers and "," not in lines[0]
    return ";" if is_one_column else best
