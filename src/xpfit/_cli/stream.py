"""Parses cells into batches of floats, with NaN for a missing one and an error for a bad one."""

import re
import sys
from collections.abc import Iterator, Sequence
from typing import NoReturn

import numpy as np

from xpfit._backends import Array
from xpfit._cli import cells
from xpfit._cli.recipe import Column
from xpfit._cli.table import Dialect, Table, literal
from xpfit._errors import listed

_BATCH_CELLS = 1_000_000
_DATA, _EMPTY, _TOTAL = range(3)


def missing_words(dialect: Dialect, *, text: bool) -> tuple[str, ...]:
    """Among categories, NA may be a name, so there the user's words replace the usual ones."""
    return (
        ("", *dialect.missing) if text and dialect.missing else (*cells.MISSING, *dialect.missing)
    )


class Parser:
    def __init__(self, table: Table, sample: Sequence[Sequence[str]]) -> None:
        self.table, self._sample = table, sample

    def stripped(self, cell: str) -> str:
        anywhere, at_ends = _to_strip(self.table.dialect)
        return cell.translate(dict.fromkeys(map(ord, anywhere))).strip(at_ends)

    def first_values(self, j: int) -> list[str]:
        """For a column that begins with nothing but gaps."""
        cell = f"trim(c{j}::VARCHAR)"
        return [
            value
            for (value,) in self.table.query(cell, f"WHERE NOT {self._absent(j, False)} LIMIT 1000")
        ]

    def levels(
        self, text: Sequence[Column], limits: Sequence[int], used: Sequence[Column]
    ) -> list[list[str]]:
        """The categories of each column, or more than its limit of them."""
        tops = (
            f"approx_top_k({_label(c)}, {limit + 1})" for c, limit in zip(text, limits, strict=True)
        )
        complete = " AND ".join(f"NOT {self._absent(c.place, c.levels is not None)}" for c in used)
        return [
            levels or [] for levels in self.table.query(", ".join(tops), f"WHERE {complete}")[0]
        ]

    def batches(self, columns: Sequence[Column], width: int) -> Iterator[Array]:
        """The rows of data, as many at a time as suit a fit of ``width`` columns."""
        table, done, totals = self.table, 0, 0
        select = ", ".join([*map(self._value, columns), self._kind_of_row(columns)])
        relation = table.connection.sql(f"SELECT {select} FROM {table.source}")
        for batch in relation.to_arrow_reader(max(_BATCH_CELLS // width, 1024)):
            block = np.stack([np.from_dlpack(column) for column in batch.columns]).T
            values, kinds = block[:, :-1], block[:, -1]
            self._check(columns, values, kinds == _DATA, done)
            done, totals = done + len(values), totals + int((kinds == _TOTAL).sum())
            _show_progress(done, finished=False)
            yield values if (kinds == _DATA).all() else values[kinds == _DATA]
        _show_progress(done, finished=True)
        if totals:
            table.notes.append(f"{totals:,} rows that are labelled as totals are left out.")

    def _kind_of_row(self, used: Sequence[Column]) -> str:
        table, places = self.table, {column.place for column in used}
        everything = ", ".join(f"c{j}::VARCHAR" for j in range(table.width))
        empty = "false" if table.typed or table.width == 1 else f"coalesce({everything}) IS NULL"
        labels = [j for j in range(table.width) if j not in places and j not in table.typed]
        tests = [
            f"regexp_full_match(c{j}::VARCHAR, {literal(cells.TOTAL.pattern)})" for j in labels[:3]
        ]
        total = " OR ".join(tests) if tests and table.dialect.fitting else "false"
        return (
            f"(CASE WHEN {empty} THEN {_EMPTY} WHEN {total} THEN {_TOTAL} ELSE {_DATA} END)::DOUBLE"
        )

    def _check(self, columns: Sequence[Column], values: Array, counted: Array, above: int) -> None:
        if not (bad := np.isinf(values)).any():
            return
        if self.table.dialect.fitting:  # a category of incomplete rows only has no indicator
            bad &= ~np.outer(np.isnan(values).any(axis=1), [c.levels is not None for c in columns])
        for row, j in np.argwhere(bad & counted[:, None])[:1]:
            self._refuse(columns[j], above + int(row))

    def _absent(self, j: int, text: bool) -> str:
        words = missing_words(self.table.dialect, text=text)
        test = f"coalesce(trim(c{j}::VARCHAR), '') IN ({', '.join(map(literal, words))})"
        if codes := [literal(word) for word in words if cells.NUMBER.fullmatch(word)]:  # as -999
            number = f"try_cast(replace(c{j}::VARCHAR, ',', '.') AS DOUBLE)"
            test += f" OR coalesce({number} IN ({', '.join(codes)}), false)"
        return f"({test})"

    def _value(self, column: Column) -> str:
        """SQL for a column's floats, with an infinity for a cell that cannot be read."""
        absent = self._absent(column.place, column.levels is not None)
        if column.levels is None:
            value = f"try_cast({self._cleaned(column)} AS DOUBLE)"
            if not self.table.dialect.missing:  # the quick way: most cells are never compared
                return f"coalesce({value}, if({absent}, 'nan'::DOUBLE, 'inf'::DOUBLE))"
        else:
            levels, cell = [*map(literal, column.levels)], _label(column)
            exact, loose = (
                f"list_position([{', '.join(map(spelt, levels))}]::VARCHAR[], {spelt(cell)})"
                for spelt in (str, _loose)
            )
            value = f"coalesce({exact}, {loose}) - 1"
        return f"if({absent}, 'nan'::DOUBLE, coalesce({value}, 'inf'::DOUBLE))"

    def _cleaned(self, column: Column) -> str:
        cell, dialect, sample = f"c{column.place}", self.table.dialect, self._sample[column.place]
        if column.place in self.table.typed:
            return cell
        if cells.are_truths(sample):
            return f"try_cast({cell} AS BOOLEAN)"
        if dialect.strip:
            anywhere, at_ends = map(literal, _to_strip(dialect))
            cell = f"trim(translate({cell}, {anywhere}, ''), {at_ends})"
        if "−" in (text := self.stripped("".join(sample))):
            cell = f"replace({cell}, '−', '-')"
        if dialect.decimal_comma and "." in text and "," not in text:
            self.table.notes.append(
                f"Column {column.name!r} has points and no commas, so they are read as decimal "
                "points. If they group thousands, pass --strip ."
            )
        elif dialect.decimal_comma:  # exchanged, so that a stray point is an error
            cell = f"translate({cell}, ',.', '.,')"
        return cell

    def _refuse(self, column: Column, row: int) -> NoReturn:
        cursor, table = self.table.connection.cursor(), self.table
        query = f"SELECT trim(c{column.place}::VARCHAR) FROM {table.source} LIMIT 1 OFFSET {row}"
        ((cell,),) = cursor.execute(query).fetchall()
        where = f"column {column.name!r} has {cell[:40]!r} in row {table.rows_above + row + 1}"
        if column.levels is not None:
            known = listed(column.levels, 8)
            raise ValueError(f"{where}, a category that the fit has not seen; it knows {known}")
        first = "; if that row is the header, --header-row says so" * (
            row == 0 and not table.header
        )
        raise ValueError(f"{where}, {_cause(cell, table.dialect)}{first}")


def _label(column: Column) -> str:
    return f"nfc_normalize(trim(c{column.place}::VARCHAR))"


def _loose(label: str) -> str:
    """Formats spell the same value differently: True and true, or 1.0 and 1."""
    number = f"try_cast({label} AS DOUBLE)::VARCHAR"
    return f"if(lower({label}) IN ('true', 'false'), lower({label}), coalesce({number}, {label}))"


def _to_strip(dialect: Dialect) -> tuple[str, str]:
    """What to drop anywhere, and at the ends only: within a number, an e is its exponent."""
    letters = "".join(filter(str.isalpha, dialect.strip))
    return "".join(c for c in dialect.strip if c not in letters), letters + " "


def _cause(cell: str, dialect: Dialect) -> str:
    """Why a cell is no number, and the option that would make it one."""
    signs = "".join(dict.fromkeys(re.sub(r"[\d.,+\-−]|[eE](?=[+-]?\d)", "", cell)))
    if cells.NUMBER.fullmatch(cell) and not np.isfinite(float(cell)):
        return "which is not finite. If it marks a gap, pass --missing " + repr(cell)
    if not cells.is_figure(cell) or "(" in cell:
        unit = (
            f" if {signs!r} is a unit, --strip {signs!r};" if cell[:1].isdigit() and signs else ""
        )
        return (
            f"which is no number. If it marks a gap, pass --missing {cell[:40]!r};{unit} "
            "if the column holds categories, --categorical"
        )
    if signs:
        return (
            f"a number with a currency sign or other mark. Pass --strip {signs + dialect.strip!r}"
        )
    if dialect.decimal_comma or re.search(r"\..*[.,]", cell):
        return "a number with points. If they group thousands, pass --decimal-comma --strip ."
    return "a number with a decimal comma (pass --decimal-comma) or with thousands (pass --strip ,)"


def _show_progress(rows: int, *, finished: bool) -> None:
    if sys.stderr.isatty():  # the cursor goes back, so that whatever comes next overwrites it
        print(
            "\x1b[K" if finished else f"{rows:,} rows read", end="\r", file=sys.stderr, flush=True
        )
