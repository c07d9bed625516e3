"""Finds the header and the data among the first records of a sheet."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

from xpfit._cli.cells import DATE, MISSING, NUMBER, TOTAL, is_figure

Record = list[str]


class Layout(NamedTuple):
    header: Record | None
    start: int  # the number of records above the data
    width: int


def find(records: Sequence[Record], header_row: int | None, missing: Sequence[str]) -> Layout:
    """``header_row`` counts from 1; 0 says that there is none, and None leaves it to be found."""
    filled = [(place, record) for place, record in enumerate(records) if any(record)]
    if not filled:
        raise ValueError("the file is empty")
    lower = [record for _, record in filled[len(filled) // 2 :][:200]]
    lengths = collections.Counter(map(len, lower))
    width = max(lengths, key=lambda length: (lengths[length], length))
    numeric = [j for j in range(width) if _mostly_figures([r[j] for r in lower if j < len(r)])]
    _refuse_aligned_spaces(lower, numeric)
    if header_row is not None and not 0 <= header_row <= len(records):
        raise ValueError(f"--header-row is {header_row}, but the file has {len(records)} rows")
    below = [(place, record) for place, record in filled if place >= (header_row or 0)]
    above = _above_data(below, numeric, width, {*MISSING, *missing})
    if header_row is None and not numeric:  # words alone: nothing can tell a header from data
        above = below[:1]
    start = above[-1][0] + 1 if above else header_row or 0
    if header_row is not None:
        return Layout(_fitted(records[header_row - 1], width) if header_row else None, start, width)
    headers = [(place, r) for place, r in above if not numeric or _names_columns(r, numeric, width)]
    if len(headers) > 1 and width > 1:
        shown = " and ".join(
            f"row {place + 1} ({', '.join(filter(None, r))[:40]})" for place, r in headers[-2:]
        )
        raise ValueError(
            f"the header has several rows: {shown}. Pick one with --header-row {headers[-2][0] + 1}"
        )
    if not headers and below[0][1] in (
        [*map(str, range(width))],
        ["", *map(str, range(width - 1))],
    ):
        raise ValueError(
            "row 1 may be data or the columns' numbers. Say which: --header-row 1, or 0 for no header"
        )
    return Layout(_fitted(headers[-1][1], width) if headers else None, start, width)


def _mostly_figures(cells: Sequence[str]) -> bool:
    present = [cell for cell in cells if cell not in MISSING]
    return bool(present) and 2 * sum(map(is_figure, present)) >= len(present)


def _refuse_aligned_spaces(records: Sequence[Record], numeric: Sequence[int]) -> None:
    counts = [sum(bool(NUMBER.fullmatch(word)) for word in record[0].split()) for record in records]
    if (
        len(numeric) < 2
        and len(records[0]) <= 2
        and 2 * sum(count > 1 for count in counts) > len(counts)
    ):
        raise ValueError("the columns seem to be aligned with spaces. Pass --delimiter space")


def _above_data(
    records: Sequence[tuple[int, Record]], numeric: Sequence[int], width: int, missing: set[str]
) -> list[tuple[int, Record]]:
    """Titles and headers: all before the first record that has figures and no words for them."""

    def is_data(record: Record) -> bool:
        cells = [record[j] for j in numeric if j < len(record) and record[j] not in missing]
        figures = sum(map(is_figure, cells))
        return (
            len(record) >= width
            and (figures > 0 or not numeric)
            and 2 * figures > len(cells) - (not numeric)
        )

    first = next((i for i, (_, record) in enumerate(records) if is_data(record)), len(records))
    named = [
        i
        for i, (_, record) in enumerate(records[:first])
        if _names_columns(record, numeric, width, missing)
    ]
    if named:  # what follows the last header is data, however little it holds
        return list(records[: named[-1] + 1])
    titles = [
        i
        for i, (_, record) in enumerate(records[:first])
        if record[0] not in missing and not is_figure(record[0]) and not any(record[1:])
    ]
    return list(records[: titles[-1] + 1]) if titles else []


def _names_columns(
    record: Record, numeric: Sequence[int], width: int, missing: set[str] | None = None
) -> bool:
    words = [
        cell for j, cell in enumerate(record) if j in numeric and cell not in (missing or MISSING)
    ]
    words = [cell for cell in words if not is_figure(cell) and not DATE.fullmatch(cell)]
    is_title = width > 1 and sum(map(bool, record)) == 1 and bool(record[0])
    return (
        not is_title
        and len(record) >= width - 1
        and 2 * len(words) >= len(numeric) > 0
        and len(words) > (len(numeric) > 1)
    )


def _fitted(header: Record, width: int) -> Record:
    """R writes no name at all above its row names, so its header is one short."""
    return ["", *header] if len(header) == width - 1 else (header + [""] * width)[:width]


def end(records: Sequence[Record], width: int) -> int:
    """The number of records that remain without the footnotes and totals below the data."""
    stop = len(records)
    while stop:
        first, *others = records[stop - 1] or [""]
        footnote = width > 1 and not any(others) and not is_figure(first)
        if not (footnote or not any(records[stop - 1]) or TOTAL.fullmatch(first)):
            break
        stop -= 1
    return stop
