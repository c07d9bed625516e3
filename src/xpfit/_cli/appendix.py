"""Finds what a blank row parts from the end of the data, such as a second table."""

import numpy as np

from xpfit._backends import Native

_FEWEST_ROWS = 5  # from which the range of the data can be told


class Appendix:
    """Up to a third of the rows, below the first blank row, which begin unlike those above."""

    def __init__(self) -> None:
        self._first = self._last = self._start = self._skipped = 0
        self._range: list[Native] = []  # each column's least and greatest above the blank row
        self._begins_apart = False
        self.files_are_joined = False  # a repeated header leaves a gap as a blank row does

    def add(self, rows: Native, values: Native) -> None:
        """The numbers of the next rows of data, and their figures with NaN for a gap."""
        skipped = np.diff(rows, prepend=self._last or rows[0]) - 1
        self._first, self._last = self._first or int(rows[0]), int(rows[-1])
        if not self._start:
            stop = np.flatnonzero(skipped > 0).min(initial=len(rows))
            self._widen(values[:stop])
            if stop < len(rows):
                self._start, self._skipped = int(rows[stop]), int(skipped[stop])
                self._begins_apart = self._is_unlike(values[stop])

    def rows(self) -> set[int]:
        above, below = self._start - self._first, self._last - self._start
        is_near_the_end = above > max(2 * below, _FEWEST_ROWS)
        is_only_a_header = self.files_are_joined and self._skipped == 1
        if is_near_the_end and self._begins_apart and not is_only_a_header:
            return {*range(self._start, self._last + 1)}
        return set()

    def _widen(self, values: Native) -> None:
        if len(values):
            ends = [*self._range, np.fmin.reduce(values), np.fmax.reduce(values)]
            self._range = [np.fmin.reduce(ends), np.fmax.reduce(ends)]

    def _is_unlike(self, figures: Native) -> bool:
        """Whether it has a gap, or in half of the columns lies far outside the range."""
        least, most = self._range
        with np.errstate(invalid="ignore", over="ignore"):  # a bad cell is infinite
            far = np.abs(2 * figures - least - most) > 3 * (most - least)
            far |= 10 * np.abs(figures) < least
        return bool(np.isnan(figures).any() or far.mean() >= 0.5)
