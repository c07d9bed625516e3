"""Stops at a total that would be fitted as data, and at data that would pass for a total."""

import collections
import re

import numpy as np

from xpfit._backends import Native
from xpfit._cli.block import Block, as_text
from xpfit._cli.dialect import quoted
from xpfit._cli.table import Table
from xpfit._cli.totals import is_mean, is_sure, named_labels
from xpfit._errors import listed

_SUMMARY = 12  # the most rows that the statistics below a table take


class Audit:
    """Adds up the rows of data, to tell by arithmetic whether some are totals of the others."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.first_rows: dict[str, int] = {}  # of each label
        self._counts: collections.Counter[str] = collections.Counter()
        self._rows, self._sums, self._labelled_sums = 0, 0.0, 0.0
        self._last: Block | None = None
        self._last_names = collections.deque[tuple[int, str]](maxlen=_SUMMARY)  # with their rows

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
        names = block.cells.column(min(self.table.layout.text, default=0))[-_SUMMARY:].to_pylist()
        self._last_names += zip(block.rows[-_SUMMARY:], map(as_text, names), strict=True)
        if block.labels is not None and not self.table.dialect.totals:
            above = self._sums + np.nancumsum(values, axis=0) - np.nan_to_num(values)
            for place in np.flatnonzero(np.isin(block.rows, [*self.first_rows.values()])):
                label, rows = block.labels[place], self._rows + place
                is_average = rows > 4 and _share_alike(rows * values[place], above[place]) > 0.5
                is_sum = rows > 1 and _share_alike(values[place], above[place]) >= 0.5
                if is_sum or is_average or re.match("(?i)(sub[ -]?|grand )total", label):
                    raise _among_the_data(block.rows[place], label)
            self._labelled_sums += np.nansum(values[block.labels != ""], axis=0)
        sums = values.sum(axis=0)
        self._sums += np.nansum(values, axis=0) if np.isnan(sums).any() else sums
        self._rows += len(values)
        return block

    def conclude(self, left_out: collections.Counter[str]) -> None:
        """What only the end of the table shows. ``left_out`` counts the totals by label."""
        if self._last is None:
            return
        if named := named_labels(self.table):
            if absent := {*map(str.casefold, named)} - {*map(str.casefold, left_out)}:
                raise ValueError(f"no row is labelled {min(absent)!r}, as --totals says")
            return
        if not self.table.dialect.totals:
            self._check_data(self._last)
        if left_out:
            self._check_left_out(left_out)

    def _check_left_out(self, left_out: collections.Counter[str]) -> None:
        """They may be too many or too few, which a list of their labels would settle."""
        if both := [label for label, count in left_out.items() if count < self._counts[label]]:
            others = quoted(",".join(label for label in left_out if label not in both))
            raise ValueError(
                f"{both[0]!r} labels rows of data, and may label a total too. If it is always "
                f"data, pass --totals {others}; if never, add it to that list"
            )
        if more := self._more_statistics(left_out):
            every, sure = quoted(",".join([*left_out, *more])), quoted(",".join(left_out))
            raise ValueError(
                f"the rows labelled {listed(more)} may be statistics. If so, pass --totals "
                f"{every}; if they are data, --totals {sure}"
            )

    def _more_statistics(self, left_out: collections.Counter[str]) -> list[str]:
        """The labels of a few rows below the table's only mean, or of a count above its totals."""
        rows, names = zip(*self._last_names, strict=True)
        for label, count in left_out.items():
            if is_mean(label) and count == 1 and rows[0] < self.first_rows[label] < rows[-1]:
                return [name for row, name in self._last_names if row > self.first_rows[label]]
        is_count = names[-1] in ("N", "n") and not {"N", "n", "Y", "y"} & set(names[:-1])
        return [names[-1]] if is_count else []

    def _check_data(self, last: Block) -> None:
        """For totals above their rows, and for a last row that adds up the rest."""
        last_row, last_values = last.rows[-1], last.values[-1]
        lone = {row for label, row in self.first_rows.items() if self._counts[label] == 1}
        add_up = _share_alike(2 * self._labelled_sums, self._sums) >= 0.5
        for label, row in self.first_rows.items():
            if row > last_row:
                continue
            says_total = is_sure(label) and "total" in label.lower()
            beside_another = {row - 1, row + 1} & lone  # as Mean and SD are
            in_a_summary = beside_another and (row == last_row or is_mean(label))
            if row in lone and (says_total or in_a_summary):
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


def _share_alike(values: Native, sums: Native) -> float:
    alike = np.isclose(values, sums, rtol=1e-3, atol=0) & (sums != 0) & np.isfinite(sums)
    return float(alike.sum()) / max(alike.size, 1)


def _among_the_data(row: int, label: str) -> ValueError:
    return ValueError(
        f"row {row} ({label!r}) seems to be a total among the data. Pass --totals drop to leave "
        "out all rows with such labels, or --totals keep"
    )
