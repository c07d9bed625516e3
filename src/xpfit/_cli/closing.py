"""Tells the data from the totals and footnotes below it."""

import collections
import re
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow.compute as pc

from xpfit._backends import Array
from xpfit._cli.block import Block
from xpfit._cli.cells import is_figure
from xpfit._cli.table import Table

_TOTAL = r"(?i)^\s*((grand |sub[ -]?)?totals?|sum|mean|median|average|all|overall):?( \(.*\))?\s*$"
_PROSE = re.compile(r"^[*†#©]|^\D*:|(\S+ ){6}")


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
        self._counts: collections.Counter[str] = collections.Counter()
        self._rows, self._sums = 0, 0.0  # of the data so far
        self._labelled_sums = 0.0

    def data(self, blocks: Iterable[Block]) -> Iterator[Block]:
        held: list[Block] = []
        last = None
        for block in map(self._labelled, blocks):
            stop = len(block.rows)
            while stop and (self._is_total(block, stop - 1) or self._is_footnote(block, stop - 1)):
                stop -= 1
            above = np.arange(len(block.rows)) < stop
            if stop:
                last = block.take(above)
                yield from map(self._without_subtotals, [*held, last])
                held = []
            if not above.all():
                held.append(block.take(~above))
        for block in held:
            for place, row in enumerate(block.rows):
                self._leave_out(block, place, row)
        if last is not None and self.table.dialect.fitting and not self.table.dialect.totals:
            self._check_the_rest(last)

    def _labelled(self, block: Block) -> Block:
        if block.labels is None:
            return block
        labelled = block.labels != ""
        if self.table.dialect.totals == "drop":
            self.totals += int(labelled.sum())
            return block.take(~labelled)
        firsts = dict(zip(block.labels[labelled][::-1], block.rows[labelled][::-1], strict=True))
        self._first_rows = firsts | self._first_rows
        self._counts.update(block.labels[labelled].tolist())
        return block

    def _is_total(self, block: Block, place: int) -> bool:
        label = "" if block.labels is None else block.labels[place]
        return bool(self._first_rows.get(label) == block.rows[place])

    def _is_footnote(self, block: Block, place: int) -> bool:
        """Words alone. In a column of names, only prose is not a row with missing cells."""
        layout, dialect = self.table.layout, self.table.dialect
        filled = {j: cell for j, cell in enumerate(block.record(place)) if cell}
        if self.table.typed is not None or any(map(is_figure, filled.values())):
            return False
        if not filled or block.lengths[place] != layout.width:
            return True
        (j, cell), *others = filled.items()
        misplaced = j not in layout.text and cell not in dialect.gaps() and layout.width > 1
        return dialect.fitting and not others and (misplaced or bool(_PROSE.search(cell)))

    def _without_subtotals(self, block: Block) -> Block:
        """Refuse a label's first row if it calls itself a subtotal, or sums up the rows above."""
        values = block.values
        for label, row in self._first_rows.items():
            for place in np.flatnonzero(block.rows == row):
                sums = self._sums + np.nansum(values[:place], axis=0)
                rows = self._rows + place
                is_mean = rows > 4 and _share_alike(rows * values[place], sums) > 0.5
                is_sum = _share_alike(values[place], sums) >= 0.5
                if is_sum or is_mean or re.match("(?i)sub|grand", label):
                    raise _among_the_data(row, label)
        if block.labels is not None:
            self._labelled_sums += np.nansum(values[block.labels != ""], axis=0)
        self._rows += len(values)
        sums = values.sum(axis=0)
        self._sums = self._sums + (np.nansum(values, axis=0) if np.isnan(sums).any() else sums)
        return block

    def _check_the_rest(self, last: Block) -> None:
        """What only the end shows: totals above their rows, or a last row that adds up the rest."""
        for label, row in self._first_rows.items():
            if "total" in label.lower() and row <= last.rows[-1]:
                count, share = (
                    self._counts[label],
                    _share_alike(2 * self._labelled_sums, self._sums),
                )
                if count == 1 or (3 * count <= self._rows and share >= 0.5):
                    raise _among_the_data(row, label)
                self.table.note(f"Rows labelled {label!r} are data, unless you pass --totals drop.")
        row, values = last.rows[-1], last.values[-1]
        if self.table.layout.text and self._rows > 4 and _share_alike(2 * values, self._sums) > 0.5:
            raise ValueError(
                f"row {row} adds up the rows above it. If it is a total, remove it or label it "
                "Total; if it is data, pass --totals keep"
            )

    def _leave_out(self, block: Block, place: int, row: int) -> None:
        filled = [cell for cell in block.record(place) if cell]
        if self._is_total(block, place) and len(filled) > 1:
            self.totals += 1
        elif filled:
            self.table.note(f"Row {row} ({filled[0][:30]!r}) is below the data.")


def _share_alike(values: Array, sums: Array) -> float:
    alike = np.isclose(values, sums, rtol=1e-3, atol=0) & (sums != 0) & np.isfinite(sums)
    return float(alike.sum()) / max(len(alike), 1)


def _among_the_data(row: int, label: str) -> ValueError:
    return ValueError(
        f"row {row} ({label!r}) seems to be a total among the data. Pass --totals drop to leave "
        "out all rows with such labels, or --totals keep"
    )
