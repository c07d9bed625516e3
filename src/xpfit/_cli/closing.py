"""Tells the data from the totals and footnotes below it."""

import re
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow.compute as pc

from xpfit._backends import Array
from xpfit._cli.block import Block
from xpfit._cli.cells import is_figure
from xpfit._cli.table import Table

_TOTAL = r"(?i)^\s*((grand |sub[ -]?)?totals?|sum|mean|average):?( \(.*\))?\s*$"
_PROSE = re.compile(r"^[*†#©]|:|(\S+ ){3}")


def labels(table: Table, block: Block, plain: set[int]) -> Array:
    """For each row, the word by which it may be a total. None if there is no such row.

    The ``plain`` columns are known to hold numbers alone.
    """
    found = None
    if not table.dialect.fitting or table.dialect.totals == "keep":
        return found
    for j in {0, *table.layout.text} - plain - (table.typed or set()):
        column = block.cells.column(j)
        if (matches := pc.match_substring_regex(column, _TOTAL).to_numpy()).any():
            found = np.full(len(matches), "", object) if found is None else found
            found[matches] = pc.utf8_trim_whitespace(column.filter(matches)).to_numpy()
    return found


class Closing:
    """A row closes the table if no data follows it, and it is a footnote or has a label of its own.

    A label that other rows have too, such as a rating of "Average", is data.
    """

    def __init__(self, table: Table) -> None:
        self.table, self.totals = table, 0
        self._first_rows: dict[str, int] = {}  # of each label
        self._sums: Array = 0.0  # of the data so far

    def data(self, blocks: Iterable[Block]) -> Iterator[Block]:
        held: list[Block] = []
        for block in map(self._labelled, blocks):
            stop = len(block.rows)
            while stop and (self._is_total(block, stop - 1) or self._is_footnote(block, stop - 1)):
                stop -= 1
            above = np.arange(len(block.rows)) < stop
            if stop:
                yield from map(self._without_subtotals, [*held, block.take(above)])
                held = []
            if not above.all():
                held.append(block.take(~above))
        for block in held:
            for place, row in enumerate(block.rows):
                self._leave_out(block, place, row)

    def _labelled(self, block: Block) -> Block:
        if block.labels is None:
            return block
        labelled = block.labels != ""
        if self.table.dialect.totals == "drop":
            self.totals += int(labelled.sum())
            return block.take(~labelled)
        firsts = dict(zip(block.labels[labelled][::-1], block.rows[labelled][::-1], strict=True))
        self._first_rows = firsts | self._first_rows
        return block

    def _is_total(self, block: Block, place: int) -> bool:
        label = "" if block.labels is None else block.labels[place]
        return bool(self._first_rows.get(label) == block.rows[place])

    def _is_footnote(self, block: Block, place: int) -> bool:
        """Words in the first cell alone. Among names, only prose is no row with missing cells."""
        layout, (first, *others) = self.table.layout, block.record(place)
        if self.table.typed is not None or any(others) or is_figure(first):
            return False
        if layout.width == 1 or block.lengths[place] != layout.width:
            return bool(block.lengths[place] < layout.width or not first)
        words = 0 not in layout.text and first not in self.table.dialect.gaps()
        return self.table.dialect.fitting and (words or bool(_PROSE.search(first)))

    def _without_subtotals(self, block: Block) -> Block:
        """Refuse a label's first row if it calls itself a subtotal, or adds up the rows above."""
        values = block.values
        for label, row in self._first_rows.items():
            for place in np.flatnonzero(block.rows == row):
                sums = self._sums + np.nansum(values[:place], axis=0)
                agree = np.isclose(values[place], sums, rtol=1e-3, atol=0) & (sums != 0)
                if re.match("(?i)sub|grand", label) or 2 * agree.sum() >= max(len(agree), 1):
                    raise ValueError(
                        f"row {row} ({label!r}) seems to be a total among the data. Pass "
                        "--totals drop to leave out all rows with such labels, or --totals keep"
                    )
        sums = values.sum(axis=0)
        self._sums = self._sums + (np.nansum(values, axis=0) if np.isnan(sums).any() else sums)
        return block

    def _leave_out(self, block: Block, place: int, row: int) -> None:
        first, *others = block.record(place)
        if self._is_total(block, place) and any(others):
            self.totals += 1
        elif first:
            self.table.note(f"Row {row} ({first[:30]!r}) is below the data.")
