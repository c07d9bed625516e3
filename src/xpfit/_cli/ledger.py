"""Finds by arithmetic the rows that sum up others, whatever they are called."""

import collections
import functools
import math
import operator

import numpy as np

from xpfit._backends import Native

FOOTER = 12  # the most rows that the statistics below a table take
_ROUNDING = 1e-3  # by which a sum of rounded figures may be off
_is_near = functools.partial(math.isclose, rel_tol=_ROUNDING)


class Ledger:
    """Adds up the numeric columns, of which the target is the last, with zeros for gaps."""

    def __init__(self, width: int) -> None:
        self.count, self.sums = 0, np.zeros(width)
        self._squares, self._peaks = np.zeros(width), np.zeros(width)
        self.first_row, self._first_values = 0, self.sums
        self._last = collections.deque[tuple[int, Native]](maxlen=FOOTER)
        self._subtotals: _Subtotals | None = None

    def above(self, values: Native) -> Native:
        """For each of these next rows, the sums of all before it."""
        return self.sums + np.cumsum(values, axis=0) - values

    def add(self, rows: Native, values: Native) -> None:
        peaks = np.maximum(values.max(axis=0), -values.min(axis=0))
        if self._subtotals:
            self._subtotals.follow(rows, values)
        elif (peaks > 2 * self._peaks).any():
            self._seek_a_first_sum(rows, values)
        if not self.count:
            self.first_row, self._first_values = rows[0], values[0].copy()
        self._last += zip(rows[-FOOTER:], values[-FOOTER:].copy(), strict=True)
        self._squares += np.einsum("ij,ij->j", values, values)
        self._peaks = np.maximum(self._peaks, peaks)
        self.count, self.sums = self.count + len(rows), self.sums + values.sum(axis=0)

    def _seek_a_first_sum(self, rows: Native, values: Native) -> None:
        """It must dwarf the rows above, or else 1, 2, 3 and 1, 2, 4, 8, … would add up."""
        sizes = np.abs(values)
        peaks = np.maximum.accumulate(np.vstack([self._peaks, sizes[:-1]]), axis=0)
        places = np.flatnonzero((dwarfs := sizes > 2.01 * peaks).any(axis=1))
        above = self.above(values[: places.max(initial=0) + 1])
        for place in places[self.count + places > 2]:
            adding = alike(values[place], above[place]) & dwarfs[place]
            if is_convincing(adding):
                self._subtotals = _Subtotals(adding, rows[place], above[place])
                self._subtotals.follow(rows[place + 1 :], values[place + 1 :])
                return

    def sums_of_others(self) -> list[int]:
        """The subtotals, and a first or last row that is half of everything."""
        found = [*self._subtotals.rows] if self._subtotals else []
        ends = [(self.first_row, self._first_values), self._last[-1]]
        for row, values in ends if self.count > 4 else ():
            # A sum has most of the squares. So has the 8 of 8, 4, 2, 1, …, with three quarters.
            largest = values**2 > 0.55 * self._squares
            doubling = np.isclose(values**2, 0.75 * self._squares, rtol=0.01, atol=0)
            if is_convincing(alike(values, self.sums / 2) & largest & ~doubling):
                found.append(int(row))
        return found

    def closing_mean(self) -> int | None:
        """One of the last rows that is the mean of those above, and has their deviation below."""
        rows, last = zip(*self._last, strict=True)
        for place in range(len(rows) - 1):
            footer = np.array(last[place:])
            if (count := self.count - len(footer)) < 5:
                continue
            mean = (self.sums - footer.sum(axis=0)) / count
            squares = self._squares - np.sum(footer**2, axis=0) - count * mean**2
            deviation = np.sqrt(np.abs(squares) / (count - 0.5))  # between its two definitions
            gaps = np.abs([footer[0] - mean, footer[1] - deviation])
            if np.all(gaps < deviation * [[0.01], [0.01 + 0.3 / count]]):
                return int(rows[place])
        return None


class _Subtotals:
    """From a first sum on, each that adds up the rows since the one before, or all of them."""

    def __init__(self, adding: Native, row: int, sums: Native) -> None:
        self.rows, self._adding = [int(row)], adding
        self._of_all = sums[adding].tolist()
        self._of_group = self._none = [0.0] * len(self._of_all)

    def follow(self, rows: Native, values: Native) -> None:
        for row, amounts in zip(rows.tolist(), values[:, self._adding].tolist(), strict=True):
            sums = (self._of_group, self._of_all)
            if any(amounts) and any(all(map(_is_near, amounts, each)) for each in sums):
                self.rows.append(row)
                self._of_group = self._none
            else:
                self._of_group, self._of_all = ([*map(operator.add, amounts, x)] for x in sums)


def alike(values: Native, sums: Native) -> Native:
    """Small counts agree by chance, so they must do so in every column."""
    same = np.isclose(values, sums, rtol=_ROUNDING, atol=0) & (sums != 0) & np.isfinite(sums)
    telling = (np.abs(values) >= 20) | (values != np.round(values))
    return same if same.all() else same & telling


def is_convincing(adding: Native) -> bool:
    """Whether the target adds up, or half of the columns do. The others may be rates."""
    return bool(adding[-1] or adding.mean() >= 0.5)
