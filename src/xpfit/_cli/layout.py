"""Finds the header and the data among the first records of a sheet."""

import collections
import heapq
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xpfit._cli.block import Record
from xpfit._cli.cells import DATE, LIKE_GAPS, MISSING, YEAR, is_figure
from xpfit._cli.dialect import Dialect
from xpfit._cli.numbers import of_word
from xpfit._errors import listed

ALIGN = (
    "If the name that is lacking or extra is the last, pass --align-header left; "
    "if it is the first, --align-header right"
)
_THOUSANDS, _YEARS = r"\D*000\D*", rf"{YEAR.pattern}([/-]\d\d)?"
_KEY = re.compile(r"(?i)id|index|row|no\.?|name|i|n|t|time|step|epoch|frame|trial|sample|day|rank")


class Layout(NamedTuple):
    header: Record | None
    start: int  # the number of records above the data
    width: int
    fewest: int  # the cells that a row must have
    text: list[int]  # the columns that are not mostly figures
    row_names: bool = False  # whether the header is assumed to lack a name for them
    spare_last: bool = False  # whether it is assumed to lack one for an empty last column
    more_header: Sequence[int] = ()  # rows below the header that are taken as part of it
    may_recur: bool = False  # whether a row of data could read just as the header does


class _Body(NamedTuple):
    """What the rows of data look like, judged from the lower half of the records."""

    width: int
    numeric: list[int]
    missing: set[str]
    rows: list[Record]  # those with figures

    def tally(self, record: Record) -> tuple[int, int]:
        """The figures, and the words, that a record has in the numeric columns."""
        cells = [record[j] for j in self.numeric if j < len(record)]
        cells = [cell for cell in cells if cell not in self.missing and not DATE.fullmatch(cell)]
        figures = sum(map(is_figure, cells))
        return figures, len(cells) - figures

    def is_data(self, record: Record) -> bool:
        figures, words = self.tally(record)
        return len(record) >= self.width and figures > words and not _counts_columns(record)

    def shares_a_word(self, record: Record) -> bool:
        """As a row of data does even if all its figures are marked as gaps in an unknown way."""
        shared = (a for row in self.rows for a, b in zip(record, row, strict=False) if a == b)
        return any(cell not in self.missing and not is_figure(cell) for cell in shared)

    def is_title(self, record: Record) -> bool:
        short = len(record) < self.width - 1 or (self.width > 1 and not any(record[1:]))
        return short and record[0] not in self.missing and not is_figure(record[0])

    def is_header(self, record: Record) -> bool:
        """One stray word among the figures of a first row does not make it a header."""
        figures, words = self.tally(record)
        named = 2 * words >= len(self.numeric) and (words > 1 or not figures) and words > 0
        named = named or _counts_columns(record)
        return named and len(record) >= self.width - 1 and not self.is_title(record)

    def is_subheading(self, record: Record) -> bool:
        """Figures below the names that give each column a number, a year or a unit of thousands."""
        cells = [record[j] for j in self.numeric if j < len(record)]
        others = [row for row in self.rows if row != record]
        columns = [_at(others, j) for j in self.numeric]
        if len(cells) < 2 or min(map(len, columns)) < 3:
            return False
        if self._numbers_columns(record, cells, [*itertools.chain(*columns)]):
            return True
        may_date = not all(any(map(YEAR.fullmatch, column)) for column in columns)
        figures = [cell for cell in cells if any(map(str.isdigit, cell))]
        forms = [_THOUSANDS, _YEARS] if may_date else [_THOUSANDS]
        if not record[0]:  # with a date or a name, this would be where some indices start
            forms.append("1[,.]?000")
        return len(figures) > 1 and all(re.fullmatch("|".join(forms), cell) for cell in figures)

    def _numbers_columns(self, record: Record, cells: list[str], below: list[str]) -> bool:
        forms = ["({})", "[{}]"]
        if len(cells) > 2 and not any(cell.startswith("-") for cell in below):
            forms.append("-{}")  # as a spreadsheet saves (1)
        if len(cells) > 2 and max(map(len, record)) == 1 < min(map(len, below)):
            forms.append("{}")
        counts = range(len(cells)), self.numeric
        return cells in [[form.format(j + 1) for j in count] for count in counts for form in forms]


def _counts_columns(record: Record) -> bool:
    return len(record) > 2 and all(cell == f"({j + 1})" for j, cell in enumerate(record))


def find(records: Sequence[Record], dialect: Dialect) -> Layout:
    filled = [place for place, record in enumerate(records) if any(record)]
    if not filled:
        raise ValueError("the file is empty")
    if not 0 <= (dialect.header_row or 0) <= len(records):
        raise ValueError(f"--header-row must be from 0 to {len(records)}")
    body = _body([records[place] for place in filled], dialect)
    text = sorted(set(range(body.width)) - set(body.numeric))
    below = (place for place in filled if place >= (dialect.header_row or 0))
    above = list(itertools.takewhile(lambda place: not body.is_data(records[place]), below))
    titles = list(itertools.takewhile(lambda place: body.is_title(records[place]), above))
    headers = [place for place in above if body.is_header(records[place])]
    headers[1:] = [place for place in headers[1:] if not body.shares_a_word(records[place])]
    last_header = max(headers, default=(dialect.header_row or len(records)) - 1)
    following = [place for place in filled if place > last_header][:1]
    may_be_data = (
        following and dialect.totals != "keep" and body.is_subheading(records[following[0]])
    )
    if may_be_data:
        above, headers = sorted({*above, *following}), headers + following
    if dialect.header_row == 0:
        headers = titles = []
    elif dialect.header_row:  # further rows of a header are passed over
        headers = [dialect.header_row - 1, *itertools.takewhile(headers.__contains__, above)]
    elif not body.numeric:  # words alone: nothing can tell a header from data
        headers = [i for i in above[len(titles) :][:1] if not any(map(is_figure, records[i]))]
    elif len(headers) > 1:
        other = f", or if row {headers[-1] + 1} is data, pass --totals keep" if may_be_data else ""
        raise ValueError(_on_several_headers(records, headers, dialect.target) + other)
    # With no header beneath it, a lone word in a column of words is a row with missing cells.
    titles = [i for i in titles if len(records[i]) != body.width or 0 in body.numeric]
    start = max(headers or titles, default=-1) + 1
    data = [place for place in filled if place >= start]
    if headers:
        rows = [records[place] for place in data]
        found = Layout(records[headers[0]], start, body.width, body.width, text)
        found = _aligned(found, rows, dialect)
        more = [place + 1 for place in headers[1:]]
        return found._replace(more_header=more, may_recur=_may_recur(found.header or [], rows))
    if dialect.header_row is None and (doubtful := _doubtful(records, data, dialect.target)):
        row = doubtful[0] + 1
        raise ValueError(
            f"row {row} may be data or a header. Pass --header-row {row}, or 0 for none"
        )
    return Layout(None, start, body.width, body.width, text)


def _may_recur(header: Record, rows: Sequence[Record]) -> bool:
    """As 0,1,2 may, above columns of small counts."""
    others = [row for row in rows if row != header]
    return all(is_figure(name) and name in _at(others, j) for j, name in enumerate(header))


def _on_several_headers(records: Sequence[Record], headers: list[int], target: str) -> str:
    def merit(i: int) -> tuple[bool, int]:
        return target in records[i], len(set(records[i]) - {""}) - ("#" in records[i][0])

    best, second = heapq.nlargest(2, headers, key=merit)
    shown = [f"row {i + 1} ({', '.join(filter(None, records[i]))[:40]})" for i in (best, second)]
    return (
        f"the header has several rows: {' and '.join(shown)}. Pick one with --header-row {best + 1}"
    )


def _doubtful(records: Sequence[Record], data: list[int], target: str) -> list[int]:
    """The records among the data that may be a header after all."""
    if _may_be_header([records[place] for place in data[:20]]):
        return data[:1]
    is_name = target and not is_figure(target)
    return [place for place in data if is_name and target in records[place]]


def _may_be_header(rows: Sequence[Record]) -> bool:
    """Whether the first numbers the columns, or holds a sequence unlike the figures below it."""
    first, *others = ([cell for cell in row if is_figure(cell)] for row in rows or [[]])
    if len(first) < 2:
        return False
    below = [*itertools.chain(*others)]
    counted = first == [*map(str, range(len(first)))]
    stepped = _is_stepped(first) and not any(map(_is_stepped, others))
    years = all(map(YEAR.fullmatch, first)) and not all(map(YEAR.fullmatch, below))
    in_order = sorted(set(first)) in (first, first[::-1])
    return counted or stepped or (years and in_order) or _stands_apart(first, others)


def _stands_apart(first: Record, others: Sequence[Record]) -> bool:
    """Whether each is far from its column, or is whole above a column of fractions."""
    full = [row for row in others if len(row) == len(first)]
    if len(full) < 5 or len(set(first)) < len(first):
        return False
    whole_below = np.char.isdecimal(full).mean(axis=0)
    by_form = np.char.isdecimal(first) & (whole_below <= (0.25 if len(first) > 2 else 0))
    top, below = np.vectorize(of_word)(first), np.vectorize(of_word)(full)
    with np.errstate(invalid="ignore"):  # a dressed number has no value yet
        by_size = np.abs(top - np.median(below, axis=0)) > 3 * np.ptp(below, axis=0)
        first_step, *steps = np.diff([top, *below], axis=0)
        evenly = (first_step > 0) & (first_step <= 2 * np.max(steps, axis=0))
        runs_on = np.any(evenly & (np.min(steps, axis=0) > 0))  # as time does from 0
    return bool(np.all(by_form | by_size) and (by_size.any() or not runs_on))


def _is_stepped(cells: Sequence[str]) -> bool:
    """As wavelengths are."""
    steps = {round(b - a, 6) for a, b in itertools.pairwise(map(of_word, cells))}
    return len(cells) > 4 and len(steps) == 1 and steps != {0}


def _lower_half(records: list[Record]) -> list[Record]:
    """Of those above any footnotes."""
    spread = [place for place, record in enumerate(records) if any(record[1:])]
    if 2 * len(spread) > len(records):
        records = records[: spread[-1] + 1]
    return records[len(records) // 2 :][:200]


def _body(every: list[Record], dialect: Dialect) -> _Body:
    records = _lower_half(every)
    lengths = collections.Counter(map(len, records))
    width = max(lengths, key=lambda length: (lengths[length], length))
    numeric = [j for j in range(width) if _mostly_figures(_at(records, j) or _at(every[1:], j))]
    spaced = sum(sum(map(is_figure, record[0].split())) > 1 for record in records)
    if width <= 2 and len(numeric) < 2 and 2 * spaced > len(records) and not dialect.delimiter:
        raise ValueError("the columns seem to be aligned with spaces. Pass --delimiter space")
    data = [record for record in records if any(map(is_figure, record))]
    return _Body(width, numeric, {*dialect.gaps(), *LIKE_GAPS}, data)


def _at(records: Sequence[Record], j: int) -> list[str]:
    return [record[j] for record in records if j < len(record) and record[j] not in MISSING]


def _mostly_figures(cells: Sequence[str]) -> bool:
    return bool(cells) and 2 * sum(map(is_figure, cells)) >= len(cells)


def _aligned(found: Layout, rows: Sequence[Record], dialect: Dialect) -> Layout:
    """With a name for each column. R writes none above its row names."""
    header, width = found.header or [], found.width
    blanks, lacking = [""] * width, width - len(header)
    left = found._replace(header=(header + blanks)[:width])
    right = found._replace(header=(blanks + header)[-width:])
    if dialect.align_header == "left" and lacking < 0:  # rows may omit their empty last cells
        beyond = range(width, len(header))
        return found._replace(width=len(header), text=[*found.text, *beyond])
    if dialect.align_header:
        return left if dialect.align_header == "left" else right
    if lacking <= 0 and not any(header[width:]):
        return left
    if lacking > 0 and not any(any(row[width - 1 :]) for row in rows):
        return left._replace(fewest=width - 1, spare_last=True)
    names_them = _KEY.fullmatch(header[0] if header else "")
    if lacking == 1 and width > 2 and not names_them and _are_row_names([row[0] for row in rows]):
        return right._replace(row_names=True)
    message = f"the header ({listed(header, 6)}) has {len(header)} names, but the rows have {width}"
    cure = f"{ALIGN}; if the commas are decimal, --decimal-comma" if width == 2 else ALIGN
    raise ValueError(f"{message} cells. {cure}")


def _are_row_names(cells: Sequence[str]) -> bool:
    counts = cells[:1] == ["1"] and all(map(str.isdigit, filter(is_figure, cells)))  # as R does
    words = not any(is_figure(cell) or DATE.fullmatch(cell) for cell in cells)
    return (counts or words) and len(set(cells)) == len(cells)
