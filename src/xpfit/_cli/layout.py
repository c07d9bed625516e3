"""Finds the header and the data among the first records of a sheet."""

import collections
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from xpfit._cli.cells import DATE, MISSING, NUMBER, TOTAL, YEAR, is_figure

Record = list[str]


class Layout(NamedTuple):
    header: Record | None
    start: int  # the number of records above the data
    width: int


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
        alone = self.width > 1 and not any(record[1:])
        return alone and record[0] not in self.missing and not is_figure(record[0])

    def is_header(self, record: Record) -> bool:
        """One stray word among the figures of a first row does not make it a header."""
        figures, words = self.tally(record)
        named = 2 * words >= len(self.numeric) and (words > 1 or not figures) and words > 0
        return named and len(record) >= self.width - 1 and not self.is_title(record)


def find(records: Sequence[Record], header_row: int | None, missing: Sequence[str]) -> Layout:
    """``header_row`` counts from 1; 0 says that there is none, and None leaves it to be found."""
    filled = [place for place, record in enumerate(records) if any(record)]
    if not filled:
        raise ValueError("the file is empty")
    if header_row is not None and not 0 <= header_row <= len(records):
        raise ValueError(f"--header-row is {header_row}, but the file has {len(records)} rows")
    body = _body([records[place] for place in filled[len(filled) // 2 :][:200]], missing)
    below = (place for place in filled if place >= (header_row or 0))
    above = list(itertools.takewhile(lambda place: not body.is_data(records[place]), below))
    headers = [place for place in above if body.is_header(records[place])]
    titles = list(itertools.takewhile(lambda place: body.is_title(records[place]), above))
    if header_row is not None:  # further rows of a header are passed over
        start = max([header_row - 1, *headers]) + 1 if header_row else 0
        return Layout(
            _fitted(records[header_row - 1], body) if header_row else None, start, body.width
        )
    if not body.numeric:  # words alone: nothing can tell a header from data
        headers = above[len(titles) :][:1]
    if len(headers) > 1:
        shown = [f"row {i + 1} ({', '.join(filter(None, records[i]))[:40]})" for i in headers[-2:]]
        raise ValueError(
            f"the header has several rows: {' and '.join(shown)}. "
            f"Pick one with --header-row {headers[-2] + 1}"
        )
    if headers:
        return Layout(_fitted(records[headers[0]], body), headers[0] + 1, body.width)
    start = titles[-1] + 1 if titles else 0
    if _may_be_header([records[place] for place in filled if place >= start][:2]):
        row = next(place for place in filled if place >= start) + 1
        raise ValueError(
            f"row {row} may be data or a header. Pass --header-row {row}, or 0 for none"
        )
    return Layout(None, start, body.width)


def _may_be_header(records: Sequence[Record]) -> bool:
    """Whether the first holds the columns' numbers, or rising years unlike the second."""
    first, *second = ([cell for cell in record if is_figure(cell)] for record in records or [[]])
    if len(first) < 2:
        return False
    years = [all(map(YEAR.fullmatch, cells)) for cells in (first, *second)]
    return first == [*map(str, range(len(first)))] or (
        years == [True, False] and first == sorted(set(first))
    )


def _body(records: Sequence[Record], missing: Sequence[str]) -> _Body:
    lengths = collections.Counter(map(len, records))
    width = max(lengths, key=lambda length: (lengths[length], length))
    numeric = [j for j in range(width) if _mostly_figures([r[j] for r in records if j < len(r)])]
    spaced = sum(sum(map(bool, map(NUMBER.fullmatch, r[0].split()))) > 1 for r in records)
    if width <= 2 and len(numeric) < 2 and 2 * spaced > len(records):
        raise ValueError("the columns seem to be aligned with spaces. Pass --delimiter space")
    return _Body(width, numeric, {*MISSING, *missing}, not any(r[-1] for r in records))


def _mostly_figures(cells: Sequence[str]) -> bool:
    present = [cell for cell in cells if cell not in MISSING]
    return bool(present) and 2 * sum(map(is_figure, present)) >= len(present)


def _fitted(header: Record, body: _Body) -> Record:
    """R writes no name at all above its row names, so its header is one short."""
    short = len(header) == body.width - 1 and not body.ends_empty
    return ["", *header] if short else (header + [""] * body.width)[: body.width]


def end(records: Sequence[Record], width: int, *, fitting: bool) -> int:
    """The number of records that remain without the footnotes and totals below the data.

    Every row that could be data gets its line among predictions.
    """
    stop = len(records)
    while stop:
        first, *others = records[stop - 1] or [""]
        footnote = width > 1 and not any(others) and not is_figure(first)
        below = (footnote or TOTAL.fullmatch(first)) if fitting else footnote and not others
        if any(records[stop - 1]) and not below:
            break
        stop -= 1
    return stop
