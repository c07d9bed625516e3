"""Finds the rows that are labelled as totals, and stops at any that would be fitted as data."""

import collections
import re

import numpy as np
import pyarrow.compute as pc

from xpfit._backends import Array
from xpfit._cli.block import Block
from xpfit._cli.table import Table

_MEAN = "mean|median|average"
_SURE = rf"((grand |sub[ -]?)?totals?|sum|{_MEAN}|all|overall):?( \(.*\))?"
# These may as well be names, so it takes more than the label to doubt their rows.
_QUALIFIED = r".* totals?|(totals?|all) .*"
_STATISTIC = r"(min|max)(imum)?|count|sd|std?\.? ?(dev(iation)?)?"


def labels(table: Table, block: Block, plain: set[int]) -> Array:
    """For each row, the words by which it may be a total. None if no row needs judging.

    The ``plain`` columns are known to hold numbers alone.
    """
    found, pattern = None, rf"(?i)^\s*({_SURE}|{_QUALIFIED}|{_STATISTIC})\s*$"
    if not table.dialect.fitting or table.dialect.totals == "keep":
        return found
    if table.dialect.totals == "drop":
        found = np.full(len(block.rows), "", object)
    for j in {0, *table.layout.text} - plain - (table.typed or set()):
        column = block.cells.column(j)
        if (matches := pc.match_substring_regex(column, pattern).to_numpy()).any():
            found = np.full(len(matches), "", object) if found is None else found
            found[matches] = pc.utf8_trim_whitespace(column.filter(matches)).to_numpy()
    return found


def is_sure(label: str) -> bool:
    return bool(re.fullmatch(_SURE, label, re.IGNORECASE))


def to_drop(labels: Array) -> Array:
    """Every labelled row, but for a statistic that has no other beside it: SD is South Dakota."""
    dropped, padded = labels != "", np.r_[[""], labels, [""]]
    for place in np.flatnonzero(dropped):
        if re.fullmatch(f"(?i){_STATISTIC}", labels[place]):
            beside = {padded[place], padded[place + 2]} - {labels[place]}
            dropped[place] = any(re.fullmatch(f"(?i){_STATISTIC}|{_MEAN}", x) for x in beside)
    return dropped


class Audit:
    """Adds up the rows of data, to tell by arithmetic whether some are totals of the others."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.first_rows: dict[str, int] = {}  # of each label
        self._counts: collections.Counter[str] = collections.Counter()
        self._rows, self._sums, self._labelled_sums = 0, 0.0, 0.0
        self._last: Block | None = None

    def count_labels(self, block: Block) -> None:
        if block.labels is None:
            return
        labelled = block.labels != ""
        for label, row in zip(block.labels[labelled], block.rows[labelled], strict=True):
            self.first_rows.setdefault(label, row)
            self._counts[label] += 1

    def add(self, block: Block) -> Block:
        """Refuse a label's first row if it calls itself a subtotal, or sums up the rows above."""
        values, self._last = block.values, block
        if block.labels is not None and not self.table.dialect.totals:
            above = self._sums + np.nancumsum(values, axis=0) - np.nan_to_num(values)
            for place in np.flatnonzero(np.isin(block.rows, [*self.first_rows.values()])):
                label, rows = block.labels[place], self._rows + place
                is_mean = rows > 4 and _share_alike(rows * values[place], above[place]) > 0.5
                is_sum = rows > 1 and _share_alike(values[place], above[place]) >= 0.5
                if is_sum or is_mean or re.match("(?i)(sub[ -]?|grand )total", label):
                    raise _among_the_data(block.rows[place], label)
            self._labelled_sums += np.nansum(values[block.labels != ""], axis=0)
        sums = values.sum(axis=0)
        self._sums += np.nansum(values, axis=0) if np.isnan(sums).any() else sums
        self._rows += len(values)
        return block

    def conclude(self) -> None:
        """What only the end shows: totals above their rows, or a last row that adds up the rest."""
        if self._last is None:
            return
        last_row, last_values = self._last.rows[-1], self._last.values[-1]
        lone = {row for label, row in self.first_rows.items() if self._counts[label] == 1}
        add_up = _share_alike(2 * self._labelled_sums, self._sums) >= 0.5
        for label, row in self.first_rows.items():
            if row > last_row:
                continue
            says_total = is_sure(label) and "total" in label.lower()
            ends_a_summary = row == last_row and {row - 1, row + 1} & lone  # as SD does, after Mean
            if row in lone and (says_total or ends_a_summary):
                raise _among_the_data(row, label)
            if add_up and 3 * self._counts[label] <= self._rows:
                raise _among_the_data(row, label)
            if says_total:
                self.table.note(f"Rows labelled {label!r} are data, unless you pass --totals drop.")
        if self._rows > 4 and _share_alike(2 * last_values, self._sums) > 0.5:
            raise ValueError(
                f"row {last_row} adds up the rows above it. If it is a total, remove it or label "
                "it Total; if it is data, pass --totals keep"
            )


def _share_alike(values: Array, sums: Array) -> float:
    alike = np.isclose(values, sums, rtol=1e-3, atol=0) & (sums != 0) & np.isfinite(sums)
    return float(alike.sum()) / max(alike.size, 1)


def _among_the_data(row: int, label: str) -> ValueError:
    return ValueError(
        f"row {row} ({label!r}) seems to be a total among the data. Pass --totals drop to leave "
        "out all rows with such labels, or --totals keep"
    )
