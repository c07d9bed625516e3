"""Finds the header and the data among the first records of a sheet."""

import collections
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from xpfit._cli.block import Record
from xpfit._cli.cells import DATE, MISSING, YEAR, is_figure
from xpfit._cli.dialect import Dialect
from xpfit._errors import listed

ALIGN = (
    "If the name that is lacking or extra is the last, pass --align-header left; "
    "if it is the first, --align-header right"
)


class Layout(NamedTuple):
    header: Record | None
    start: int  # the number of records above the data
    width: int
    text: list[int]  # the columns that are not mostly figures
    row_names: bool = False  # whether the header is assumed to lack a name for them
    more_header: Sequence[int] = ()  # rows below the header that are taken as part of it


class _Body(NamedTuple):
    """What the rows of data look like, judged from the lower half of the records."""

    width: int
    numeric: list[int]
    missing: set[str]
    ends_empty: bool  # each row has a delimiter after its last cell

    def tally(self, record: Record) -> tuple[int, int]:
        """The figures, and the words, that a record has in the numeric columns."""
        cells = [record[j] for j in self.numeric if j < len(record)]
        cells = [cell for cell in cells if cell not in self.missing and not DATE.fullmatch(cell)]
        figures = sum(map(is_figure, cells))
        return figures, len(cells) - figures

    def is_data(self, record: Record) -> bool:
        figures, words = self.tally(record)
        return len(record) >= self.width and figures > words

    def is_title(self, record: Record) -> bool:
        short = len(record) < self.width - 1 or (self.width > 1 and not any(record[1:]))
        return short and record[0] not in self.missing and not is_figure(record[0])

    def is_header(self, record: Record) -> bool:
        """One stray word among the figures of a first row does not make it a header."""
        figures, words = self.tally(record)
        named = 2 * words >= len(self.numeric) and (words > 1 or not figures) and words > 0
        return named and len(record) >= self.width - 1 and not self.is_title(record)


def find(records: Sequence[Record], dialect: Dialect) -> Layout:
    filled = [place for place, record in enumerate(records) if any(record)]
    if not filled:
        raise ValueError("the file is empty")
    if not 0 <= (dialect.header_row or 0) <= len(records):
        raise ValueError(f"--header-row must be from 0 to {len(records)}")
    body = _body(_lower_half([records[place] for place in filled]), dialect)
    text = sorted(set(range(body.width)) - set(body.numeric))
    below = (place for place in filled if place >= (dialect.header_row or 0))
    above = list(itertools.takewhile(lambda place: not body.is_data(records[place]), below))
    titles = list(itertools.takewhile(lambda place: body.is_title(records[place]), above))
    headers = [place for place in above if body.is_header(records[place])]
    if dialect.header_row == 0:
        headers = []
    elif dialect.header_row:  # further rows of a header are passed over
        headers = [dialect.header_row - 1, *itertools.takewhile(headers.__contains__, above)]
    elif not body.numeric:  # words alone: nothing can tell a header from data
        headers = above[len(titles) :][:1]
    elif len(headers) > 1:
        shown = [f"row {i + 1} ({', '.join(filter(None, records[i]))[:40]})" for i in headers[-2:]]
        raise ValueError(
            f"the header has several rows: {' and '.join(shown)}. "
            f"Pick one with --header-row {headers[-2] + 1}"
        )
    start = max(headers or titles, default=-1) + 1
    data = [place for place in filled if place >= start]
    rows = [records[place] for place in data]
    if headers:
        header, row_names = _aligned(records[headers[0]], rows, body, dialect)
        return Layout(header, start, body.width, text, row_names, [i + 1 for i in headers[1:]])
    if dialect.header_row is None and _may_be_header(rows):
        row = data[0] + 1
        raise ValueError(
            f"row {row} may be data or a header. Pass --header-row {row}, or 0 for none"
        )
    return Layout(None, start, body.width, text)


def _may_be_header(rows: Sequence[Record]) -> bool:
    """Whether the first holds the columns' numbers, or years in order unlike those below."""
    first, *others = ([cell for cell in row if is_figure(cell)] for row in rows[:20] or [[]])
    if len(first) < 2:
        return False
    years = [all(map(YEAR.fullmatch, cells)) for cells in (first, itertools.chain(*others))]
    in_order = sorted(set(first)) in (first, first[::-1])
    return first == [*map(str, range(len(first)))] or (years == [True, False] and in_order)


def _lower_half(records: list[Record]) -> list[Record]:
    """Of those above any footnotes."""
    spread = [place for place, record in enumerate(records) if any(record[1:])]
    if 2 * len(spread) > len(records):
        records = records[: spread[-1] + 1]
    return records[len(records) // 2 :][:200]


def _body(records: Sequence[Record], dialect: Dialect) -> _Body:
    lengths = collections.Counter(map(len, records))
    width = max(lengths, key=lambda length: (lengths[length], length))
    numeric = [j for j in range(width) if _mostly_figures([r[j] for r in records if j < len(r)])]
    spaced = sum(sum(map(is_figure, record[0].split())) > 1 for record in records)
    if width <= 2 and len(numeric) < 2 and 2 * spaced > len(records) and not dialect.delimiter:
        raise ValueError("the columns seem to be aligned with spaces. Pass --delimiter space")
    return _Body(width, numeric, set(dialect.gaps()), not any(r[-1] for r in records))


def _mostly_figures(cells: Sequence[str]) -> bool:
    present = [cell for cell in cells if cell not in MISSING]
    return bool(present) and 2 * sum(map(is_figure, present)) >= len(present)


def _aligned(
    header: Record, rows: Sequence[Record], body: _Body, dialect: Dialect
) -> tuple[Record, bool]:
    """A name for each column, and whether the first is taken for row names, as R writes them."""
    blanks, lacking = [""] * body.width, body.width - len(header)
    if dialect.align_header == "right":
        return (blanks + header)[-body.width :], False
    agrees = not any(header[body.width :]) and (lacking <= 0 or body.ends_empty)
    if agrees or dialect.align_header == "left":
        return (header + blanks)[: body.width], False
    if lacking == 1 and body.width > 2 and _are_row_names([row[0] for row in rows]):
        return ["", *header], True
    raise ValueError(
        f"the header ({listed(header, 6)}) has {len(header)} names, but the rows have "
        f"{body.width} cells. {ALIGN}"
        + "; if the commas are decimal, --decimal-comma"
        * (len(header) == lacking == 1)
    )


def _are_row_names(cells: Sequence[str]) -> bool:
    counts = cells[:1] in (["0"], ["1"]) and all(map(str.isdigit, filter(is_figure, cells)))
    words = not any(is_figure(cell) or DATE.fullmatch(cell) for cell in cells)
    return (counts or words) and len(set(cells)) == len(cells)
