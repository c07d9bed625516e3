"""Tells the data from the totals and footnotes below it."""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from xpfit._cli.audit import Census
from xpfit._cli.block import Block
from xpfit._cli.cells import is_figure
from xpfit._cli.table import Table

_PROSE = re.compile(r"^[*†#©]|^\D*:|(\S+ ){6}")


class Closing:
    """A row closes the table if no data follows it, and it is a footnote or has a label of its own.

    A label that other rows have too, such as a rating of "Average", is data.
    """

    def __init__(self, table: Table) -> None:
        self.table, self.census = table, Census()
        self.totals: dict[int, str] = {}  # the label of each row that is left out as one

    def data(self, blocks: Iterable[Block]) -> Iterator[Block]:
        held, last_row = list[Block](), 0
        for block in blocks:
            self.census.add(block)
            stop = len(block.rows)
            while stop and self._may_close(block, stop - 1):
                stop -= 1
            above = np.arange(len(block.rows)) < stop
            if stop:
                yield from [*held, block.take(above)]
                held, last_row = [], block.rows[stop - 1]
            if not above.all():
                held.append(block.take(~above))
        yield from self._data_among(held, last_row)

    def _data_among(self, held: list[Block], last_row: int) -> Iterator[Block]:
        """Lone names that go on from the data are rows with missing cells. The rest is left out."""
        for block in held:
            for place, row in enumerate(block.rows):
                filled = [cell for cell in block.record(place) if cell]
                if self._is_total(block, place) and len(filled) > 1:
                    self.totals[int(row)] = block.labels[place].word
                elif row == last_row + 1 and not self._closes(block, place):
                    last_row = row
                elif filled:
                    self.table.note(f"Row {row} ({filled[0][:30]!r}) is below the data.")
            if (kept := block.rows <= last_row).any():
                yield block.take(kept)

    def _may_close(self, block: Block, place: int) -> bool:
        if self._closes(block, place):
            return True
        if self.table.typed is not None or not self.table.dialect.fitting:
            return False
        return 0 in self.table.layout.text and not any(block.record(place)[1:])

    def _closes(self, block: Block, place: int) -> bool:
        return self._is_total(block, place) or self._is_footnote(block, place)

    def _is_total(self, block: Block, place: int) -> bool:
        if block.labels is None or (label := block.labels[place]) is None:
            return False
        return bool(label.is_sure and self.census.first_rows[label] == block.rows[place])

    def _is_footnote(self, block: Block, place: int) -> bool:
        """Words alone. In a column of names, only prose is not a row with missing cells."""
        layout, dialect, record = self.table.layout, self.table.dialect, block.record(place)
        if self.table.typed is not None:
            return False
        if not layout.fewest <= block.lengths[place] <= layout.width:  # a comma may part a sentence
            is_phrase = record[0].count(" ") > 2 and block.lengths[place] < layout.fewest
            return is_phrase or bool(_PROSE.search(record[0])) or not any(map(is_figure, record))
        filled = [j for j, cell in enumerate(record) if cell]
        if len(filled) != 1 or is_figure(cell := record[filled[0]]):
            return not filled
        misplaced = filled[0] not in layout.text and cell not in dialect.gaps() and layout.width > 1
        return dialect.fitting and (misplaced or bool(_PROSE.search(cell)))
