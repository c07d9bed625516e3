"""Turns the chosen columns of a block into floats: NaN for a gap, an infinity for a bad cell."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from xpfit._backends import Native
from xpfit._cli import advice, categories, numbers
from xpfit._cli.dialect import quoted
from xpfit._cli.table import Table
from xpfit._model.recipe import Column


class Converter:
    """It remembers how each column is spelt, since only a whole pass shows if that is one way."""

    def __init__(self, table: Table, columns: Sequence[Column]) -> None:
        self.table, self.columns = table, columns
        self.is_text = np.array([column.levels is not None for column in columns], bool)
        self._numeric = [column.place for column in columns if column.levels is None]
        self._spellings = {column: {column.unit} - {""} for column in columns}
        self._dashes = {column: set[str]() for column in columns}
        dialect = table.dialect
        dressed = dialect.strip or dialect.decimal_comma or dialect.missing
        self._plain = bool(self._numeric) and table.typed is None and not dressed

    @property
    def expected(self) -> list[int]:
        """The places of the numeric columns, while they have held bare numbers alone."""
        return self._numeric if self._plain else []

    def convert(self, cells: pa.Table) -> tuple[Native, set[int]]:
        """The values, and the places of any columns that proved to hold bare numbers alone."""
        plain = self._at_once(cells)
        values = plain if plain is not None and not self.is_text.any() else self._each(cells, plain)
        return values.T, set() if plain is None else set(self._numeric)

    def _at_once(self, cells: pa.Table) -> Native | None:
        """One call reads all the numeric columns, until a block has a cell that needs more."""
        if not self._plain:
            return None
        chunks = [chunk for place in self._numeric for chunk in cells.column(place).chunks]
        kind = cells.column(self._numeric[0]).type
        if (values := numbers.if_plain(pa.chunked_array(chunks, kind))) is None:
            self._plain = False
            return None
        return values.reshape(len(self._numeric), -1)

    def _each(self, cells: pa.Table, plain: Native | None) -> Native:
        dialect, values = self.table.dialect, np.empty((len(self.columns), len(cells)))
        if plain is not None:
            values[~self.is_text] = plain
        for j, column in enumerate(self.columns if values.size else ()):
            text = cells.column(column.place)
            if column.levels is not None:
                values[j] = categories.codes(text, column.levels, dialect)
            elif plain is None:
                values[j] = numbers.read(text, dialect, truths=column.truths)
                self._spellings[column].update(numbers.spellings(text, values[j], dialect))
                self._dashes[column].update(numbers.dashes(text, dialect))
        return values

    def units(self) -> dict[str, str]:
        """That of each column which has one, by its name."""
        units = {column.name: found - {",", "."} for column, found in self._spellings.items()}
        return {name: max(found) for name, found in units.items() if found}

    def check_spellings(self) -> None:
        """Each column must keep to one unit and one decimal mark."""
        cure = (
            f"If the points group thousands, pass --strip {quoted(self.table.dialect.strip + '.')}"
        )
        for column, found in self._spellings.items():
            if len(units := found - {",", "."}) > 1:
                fitted = f", fitted in {column.unit!r}," if column.unit else ""
                raise ValueError(f"column {column.name!r}{fitted} {advice.mixes(units)}")
            if len(self._dashes[column]) > 1:
                raise ValueError(
                    f"column {column.name!r} has both 2.- and -.50. Write that as 0.50 or -0.50"
                )
            if found >= {",", "."}:
                raise ValueError(f"column {column.name!r} has both points and commas. {cure}")
            if "." in found:
                self.table.note(f"Column {column.name!r} is read with decimal points. {cure}")
