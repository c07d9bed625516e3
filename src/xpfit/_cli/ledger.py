"""Finds by arithmetic the rows that sum up others, whatever they are called."""

import collections
import functools
from typing import NamedTuple

import numpy as np

from xpfit._backends import Native
from xpfit._cli.subtotals import ROUNDING, is_convincing, subtotals

FOOTER = 12  # the most rows that the statistics below a table take
_HEAD = 20_000  # rows, which show whether a table has subtotals
_KEPT_COLUMNS = 6


class Sums(NamedTuple):
    """Rows by their numbers."""

    rows: set[int]
    partial: set[int]  # those of them that data may follow


class Ledger:
    """Adds up the numeric columns, of which the target is the last, with zeros for gaps.

    It keeps the first rows to look for subtotals or, if it is to find ``every`` one, all the rows.
    """

    def __init__(self, width: int, *, every: bool) -> None:
        self.count, self.sums, self.first_row = 0, np.zeros(width), 0
        self._squares, self._peaks = np.zeros(width), np.zeros(width)
        self._last = collections.deque[tuple[int, Native]](maxlen=FOOTER)
        self._every, self._kept = every, list[tuple[Native, Native]]()
        self._largest = 0, self.sums  # the row with the largest target, and its values
        self._late_sums = set[int]()

    def above(self, values: Native) -> Native:
        """For each of these next rows, the sums of all before it."""
        return self.sums + np.cumsum(values, axis=0) - values

    def add(self, rows: Native, values: Native) -> None:
        peaks = np.maximum(values.max(axis=0), -values.min(axis=0))
        room = len(rows) if self._every else max(_HEAD - self.count, 0)
        if room:
            self._kept.append((rows[:room], values[:room, -_KEPT_COLUMNS:].copy()))
        if room < len(rows) and (peaks > 2 * self._peaks).any():
            self._seek_a_late_sum(rows, values, room)
        if peaks[-1] > self._peaks[-1]:
            place = np.abs(values[:, -1]).argmax()
            self._largest = int(rows[place]), values[place].copy()
        self.first_row = self.first_row or int(rows[0])
        self._last += zip(rows[-FOOTER:], values[-FOOTER:].copy(), strict=True)
        self._squares += np.vecdot(values, values, axis=0)
        self._peaks = np.maximum(self._peaks, peaks)
        self.count, self.sums = self.count + len(rows), self.sums + values.sum(axis=0)

    def _seek_a_late_sum(self, rows: Native, values: Native, start: int) -> None:
        """Beyond the head, one that adds up all the rows above it, and dwarfs them."""
        sizes = np.abs(values)
        peaks = np.maximum.accumulate(np.vstack([self._peaks, sizes[:-1]]), axis=0)
        adding = alike(values, self.above(values)) & (sizes > 2.01 * peaks)
        self._late_sums.update(rows[start:][is_convincing(adding[start:])].tolist())

    def sums_of_others(self) -> Sums:
        """The subtotals, and a row anywhere that is half of everything."""
        rows, values = self._table
        below, above, alone = ({*rows[places].tolist()} for places in subtotals(values))
        alone |= self._late_sums
        for row, amounts in (self._largest, (self.first_row, values[0]), self._last[-1]):
            if self._is_half_of_all(amounts):
                (alone if row == self._last[-1][0] else above).add(int(row))
        return Sums(below | above | alone, partial=(below | above) - alone)

    @functools.cached_property
    def _table(self) -> tuple[Native, Native]:
        """The rows that are kept, once all have been added."""
        rows, values = map(np.concatenate, zip(*self._kept, strict=True))
        return rows, values

    def describes_those_above(self, row: int) -> bool:
        """Whether it is their mean, median, least or greatest in most columns."""
        rows, values = self._table
        count = int(np.searchsorted(rows, row))
        if not 2 <= count < len(rows):
            return False
        statistics = [of(values[:count], axis=0) for of in (np.mean, np.median, np.min, np.max)]
        return bool(np.any(alike(values[count], np.array(statistics)).mean(axis=1) > 0.5))

    def _is_half_of_all(self, amounts: Native) -> bool:
        sums, squares = self.sums[-len(amounts) :], self._squares[-len(amounts) :]
        # A sum has most of the squares. So has the 8 of 8, 4, 2, 1, …, with three quarters.
        largest = amounts**2 > 0.55 * squares
        doubling = np.isclose(amounts**2, 0.75 * squares, rtol=0.01, atol=0)
        adding = alike(amounts, sums / 2) & largest & ~doubling
        # Where the others are rates, one column will do if it agrees in too many digits for chance.
        has_digits = (np.abs(amounts) > 10_000) & (amounts % 100 != 0)
        exactly = adding & has_digits & np.isclose(amounts, sums / 2, rtol=1e-12, atol=0)
        return self.count > 4 and bool(is_convincing(adding) or exactly.any())

    def closing_mean(self) -> int | None:
        """One of the last rows that is the mean of those above it.

        Unless it is the very last and exact, their deviation or their sum must follow.
        """
        rows, last = zip(*self._last, strict=True)
        for place in range(len(rows)):
            footer = np.array(last[place:])
            if (count := self.count - len(footer)) < 5:
                continue
            mean = (self.sums - footer.sum(axis=0)) / count
            squares = self._squares - np.sum(footer**2, axis=0) - count * mean**2
            deviation = np.sqrt(np.abs(squares) / (count - 0.5))  # between its two definitions
            off_by = np.abs(footer[0] - mean)
            if len(footer) == 1:
                is_mean = np.all(off_by < 0.001 * deviation)
            else:
                is_deviation = np.abs(footer[1] - deviation) < (0.01 + 0.3 / count) * deviation
                is_borne_out = is_deviation.all() or alike(footer[1], count * mean).all()
                is_mean = is_borne_out and np.all(off_by < 0.01 * deviation)
            if is_mean:
                return int(rows[place])
        return None


def alike(values: Native, sums: Native) -> Native:
    """Small counts agree by chance, so they must do so in every column."""
    same = np.isclose(values, sums, rtol=ROUNDING, atol=0) & (sums != 0) & np.isfinite(sums)
    telling = (np.abs(values) >= 20) | (values != np.round(values))
    return same & (telling | same.all(axis=-1, keepdims=True))
