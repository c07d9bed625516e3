"""Why a cell is no number, and the options that would make it one."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from xpfit._backends import Native
from xpfit._cli import numbers
from xpfit._cli.block import Block, as_text
from xpfit._cli.cells import LONGEST, QUANTITY, is_figure
from xpfit._cli.dialect import Dialect, quoted
from xpfit._cli.table import Table
from xpfit._errors import listed
from xpfit._model.recipe import Column

_EVIDENCE = 5000  # the cells that advice rests on
_PREAMBLE = 30  # the rows within which a header may have been missed
_NOT_A_MARK = re.compile(r"[\d.,+\-−–—()]|(?<=\d)[eE](?=[+-]?\d)|(?<!\d)\s|\s(?!\d)")
_POINTS = re.compile(r"\.\d{3}[.,]")  # that group thousands
_DECIMAL_COMMA = re.compile(r",(?!\d{3}(?!\d)|\d\d,)|(?<![\d,])(0|\d{4,}),")
_SURELY_THOUSANDS = re.compile(r",\d{3}[,.]|[$£¥₹₩].*,")


def on_first_bad_cell(table: Table, block: Block, columns: Sequence[Column], bad: Native) -> str:
    """``bad`` marks the cells of these columns that could not be read."""
    found = np.argwhere(bad)[:_EVIDENCE].tolist()
    place, column = found[0][0], columns[found[0][1]]
    cell, row = block.record(place)[column.place], block.rows[place]
    if 2 * len(set(block.record(place)) & set(table.names)) > len(table.names):
        return f"row {row} is a header unlike the first. Joined files need the same columns"
    where = f"column {column.name!r} has {cell[:40]!r} in row {row}"
    if column.levels is not None:
        known = listed(column.levels, 8)
        return f"{where}, a category that the fit has not seen; it knows {known}"
    others = [block.cells.column(columns[j].place)[i] for i, j in found if not columns[j].levels]
    nearby = block.cells.column(column.place).slice(max(place - _EVIDENCE // 2, 0), _EVIDENCE)
    same, others = ([as_text(each.as_py()) for each in cells] for cells in (nearby, others))
    cause = _cause(cell, same, others, table.dialect)
    if "--missing" in cause and table.dialect.fitting and column is not columns[-1]:
        cause += f"; if the column holds categories, --categorical {quoted(column.name)}"
    if table.layout.header is None and row <= table.layout.start + _PREAMBLE:
        cause += f"; if that row is the header, --header-row {row}"
    return f"{where}, {cause}"


def _cause(cell: str, column: Sequence[str], others: Sequence[str], dialect: Dialect) -> str:
    """``column`` has more cells of the same column, and ``others`` more that are no numbers."""
    as_gap = f"If it marks a gap, pass --missing {quoted(cell)}"
    if len(cell) > LONGEST:
        return f"which is no number: it has {len(cell):,} characters"
    if re.search(r"(?![0-9])\d", cell):
        return "which has other digits than 0 to 9. Write it with those"
    if re.fullmatch(r"(?i)[+-]?(inf(inity)?|[\d.]+e\+?\d{3,})", cell):
        return f"which is not finite. {as_gap}"
    if cell == "-":
        return f"which is no number. {as_gap}; if it is zero, --strip {quoted(dialect.strip + '-')}"
    if "." in dialect.strip and re.search(numbers.decimal_use("."), cell):
        return "a number with a decimal point, which --strip would drop. Write the columns alike"
    if re.search(numbers.FEET_AND_INCHES, cell):
        return "which is in two units, as feet and inches are. Write it in one"
    if not _is_dressed(cell):
        return f"which is no number. {as_gap}"
    dressed = [*filter(_is_dressed, column)]
    units = numbers.units(pa.array([each for each in dressed if each != "0"]))
    if len(mixed := sorted(units - {""})) > 1:
        return f"and the column {mixes(mixed)}"
    # Another column's letters may be multipliers or signs, which its own turn will show.
    alike = [each for each in others if is_figure(each) and not re.search(r"[^\W\d]|%", each)]
    options = _undressing([cell, *dressed, *alike], column, dialect)
    if options and "" in units and mixed and re.search(r"[^\W\d]|%", mixed[0]):
        return (
            f"but other cells have no {mixed[0]!r}. If it changes their size or sign, "
            f"write them alike. If not, it is {options}"
        )
    return options or f"which is no number. {as_gap}"


def mixes(units: Iterable[str]) -> str:
    first, second, *_ = sorted(units)
    return f"mixes {first!r} with {second!r}. Write it in one unit"


def _is_dressed(cell: str) -> bool:
    return is_figure(cell) or bool(QUANTITY.fullmatch(cell))


def _marks(cell: str) -> str:
    return re.sub(r"\s", " ", _NOT_A_MARK.sub("", cell))


def _undressing(cells: Sequence[str], column: Sequence[str], dialect: Dialect) -> str | None:
    """One piece of advice for all these cells, if there is any that has not been followed."""
    marks, text = dialect.strip + "".join(map(_marks, cells)), "\n".join(cells)
    if not marks and re.search(r"(?m)[)–—-]$", text):
        marks = "()" if ")" in text else "-"

    def options(comma: bool, more: str = "") -> str:
        strip = "".join(dict.fromkeys(marks + more))
        new = ["--decimal-comma"] if comma and not dialect.decimal_comma else []
        if set(strip) != set(dialect.strip):
            new.append(f"--strip {quoted(strip)}")
        return " ".join(new)

    if _POINTS.search(text):
        found = options(True, "."), "a number with points that group thousands"
    elif "," not in text or dialect.decimal_comma:
        found = options(False), "a number with a currency sign, a unit or another mark"
    elif _DECIMAL_COMMA.search(text) and "," in dialect.strip:
        return (
            "a number with a decimal comma. Pass --decimal-comma, and take the comma from --strip"
        )
    elif _DECIMAL_COMMA.search(text):
        found = options(True), "a number with a decimal comma"
    elif _SURELY_THOUSANDS.search(text) or "," in dialect.strip or "." in "".join(column):
        found = options(False, ","), "a number with commas that group thousands, or other marks"
    else:
        return (
            f"a number with thousands (pass {options(False, ',')}) "
            f"or with a decimal comma (pass {options(True)})"
        )
    return f"{found[1]}. Pass {found[0]}" if found[0] else None
