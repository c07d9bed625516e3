"""Stops at a total that would be fitted as data, and at data that would pass for a total."""

import itertools
import re
from collections import Counter

import numpy as np

from xpfit._backends import Native
from xpfit._cli import totals
from xpfit._cli.block import Block
from xpfit._cli.table import Table
from xpfit._cli.totals import Label

_FOOTER = 12  # the most rows that the statistics below a table take


class Audit:
    """Counts the labels and adds up the rows of data, to tell which rows are totals of others."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.first_rows: dict[Label, int] = {}
        self.left_out = Counter[Label]()
        self._counts = Counter[Label]()
        self._rows, self._sums, self._labelled_sums = 0, 0.0, 0.0
        self._last_row, self._last_values = 0, np.empty(0)

    def count_labels(self, block: Block) -> None:
        if block.labels is not None:
            labelled = block.labels.astype(bool)
            labels, rows = block.labels[labelled].tolist(), block.rows[labelled].tolist()
            first_here = dict(zip(reversed(labels), reversed(rows), strict=True))
            for label, row in first_here.items():
                self.first_rows.setdefault(label, row)
            self._counts.update(labels)

    def add(self, block: Block) -> Block:
        values = block.values
        if block.labels is not None and not self.table.dialect.totals:
            self._check_subtotals(block)
        sums = values.sum(axis=0)
        self._sums += np.nansum(values, axis=0) if np.isnan(sums).any() else sums
        self._rows += len(values)
        self._last_row, self._last_values = block.rows[-1], values[-1]
        return block

    def _check_subtotals(self, block: Block) -> None:
        """Refuse a label's first row if it calls itself a subtotal, or sums up the rows above."""
        labels, values = block.labels, block.values
        if all(label.is_statistic for label in self.first_rows):
            return
        may_add = [label is not None and not label.is_statistic for label in labels]
        above = self._sums + np.nancumsum(values, axis=0) - np.nan_to_num(values)
        for place in np.flatnonzero(np.isin(block.rows, [*self.first_rows.values()]) & may_add):
            label, rows = labels[place], self._rows + place
            are_enough = rows > (2 if label.is_mean else 4)
            is_average = are_enough and _share_alike(rows * values[place], above[place]) > 0.5
            is_sum = rows > 1 and _share_alike(values[place], above[place]) >= 0.5
            if is_sum or is_average or re.match("(?i)(sub[ -]?|grand )total", label.word):
                raise self._among_the_data(label)
        self._labelled_sums += np.nansum(values[may_add], axis=0)

    def conclude(self) -> None:
        """What only the end of the table shows."""
        if listed := totals.as_listed(self.table):
            self._check_list(listed)
        elif self._rows and self.table.dialect.totals == "drop":
            self._check_dropped()
            self._check_footer()
        elif self._rows and not self.table.dialect.totals:
            self._check_labels()
            self._check_footer()
            self._check_last_row()

    def _check_list(self, listed: totals.Listed) -> None:
        for word in listed.words:
            found = [label for label in self.left_out if label.word.casefold() == word.casefold()]
            columns = sorted({self.table.names[label.column or 0] for label in found})
            if not found:
                raise ValueError(f"no row is labelled {word!r}, as --totals says")
            if len(columns) > 1 and "total" not in word.casefold():
                raise ValueError(
                    f"{word!r} is in both {columns[0]!r} and {columns[1]!r}, and may be data in "
                    "one. List its totals by their row numbers, as in --totals 62-65"
                )
        for run in listed.rows:
            if not any(self.first_rows[label] in run for label in self.left_out):
                raise ValueError(f"row {run.start}, which --totals lists, is no row of data")

    def _check_dropped(self) -> None:
        """For a word that labels data too, or that recurs in a column with no other totals."""
        for label, count in self.left_out.items():
            others = [other for other in self.left_out if other != label]
            apart = others and all(other.column != label.column for other in others)
            may_be_a_rating = apart and count > 1 and "total" not in label.word.casefold()
            if count < self._counts[label] or may_be_a_rating:
                raise ValueError(
                    f"{label.word!r} may label data, as in row {self.first_rows[label]}. If it "
                    f"always does, pass {self._option(others)}; if never, "
                    f"{self._option([*self.left_out])}"
                )

    def _check_labels(self) -> None:
        """For totals above their rows, and for statistics below each group."""
        add_up = _share_alike(2 * self._labelled_sums, self._sums) >= 0.5
        for label in self._fitted_labels():
            count, says_total = self._counts[label], label.is_sure and "total" in label.word.lower()
            is_footer = count == 1 and self._is_near_the_end(label)
            heads_statistics = label.is_mean and self._has_a_companion(label) and not is_footer
            adds_up = add_up and 3 * count <= self._rows and not label.is_statistic
            if heads_statistics or adds_up or (says_total and count == 1):
                raise self._among_the_data(label)
            if says_total:
                self.table.note(
                    f"Rows labelled {label.word!r} are data, unless you pass --totals drop."
                )

    def _check_footer(self) -> None:
        """For a run of statistics at the end, some of which may have words that are not known."""
        for label in sorted(self._counts, key=self.first_rows.__getitem__):
            if self._counts[label] > 1 or not self._is_near_the_end(label):
                continue
            is_left_out = label in self.left_out
            if self._has_a_companion(label) or (is_left_out and label.is_mean):
                row, last = self.first_rows[label], self._last_row
                doubtful = f"{row}-{last}" if row < last else str(row)
                if row <= last:
                    raise ValueError(
                        f"statistics seem to begin in row {row} ({label.word!r}). If so, pass "
                        f"{self._option([*self.left_out], doubtful)}; if there is more data, "
                        f"{self._option([*self.left_out])}"
                    )

    def _check_last_row(self) -> None:
        if self._rows > 4 and _share_alike(2 * self._last_values, self._sums) > 0.5:
            row, sure = str(self._last_row), [*self.left_out]
            raise ValueError(
                f"row {row} adds up the rows above it. If it is a total, pass "
                f"{self._option(sure, row)}; if it is data, {self._option(sure)}"
            )

    def _fitted_labels(self) -> list[Label]:
        return [label for label in self._counts if self.first_rows[label] <= self._last_row]

    def _is_near_the_end(self, label: Label) -> bool:
        return self.first_rows[label] > self._last_row - _FOOTER

    def _has_a_companion(self, label: Label) -> bool:
        """Whether another label begins beside it and is just as rare, as SD is beside Mean."""
        row, count = self.first_rows[label], self._counts[label]
        return (count == 1 or 4 * count <= self._rows) and any(
            abs(first - row) == 1 and other.column == label.column and self._counts[other] == count
            for other, first in self.first_rows.items()
        )

    def _option(self, labels: list[Label], *rows: str) -> str:
        """A lone label goes by its row, since its word may be data in another column."""
        items = (
            str(self.first_rows[label]) if self._counts[label] == 1 else label.word
            for label in labels
        )
        return totals.option_for(itertools.chain(items, rows))

    def _among_the_data(self, label: Label) -> ValueError:
        return ValueError(
            f"row {self.first_rows[label]} ({label.word!r}) seems to be a total among the data. "
            "Pass --totals drop to leave out all rows with such labels, or --totals keep"
        )


def _share_alike(values: Native, sums: Native) -> float:
    alike = np.isclose(values, sums, rtol=1e-3, atol=0) & (sums != 0) & np.isfinite(sums)
    return float(alike.sum()) / max(alike.size, 1)
