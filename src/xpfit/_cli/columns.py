"""Decides what each column is: numbers, categories, or nothing to fit."""

import math
import operator
import re
import unicodedata
from collections.abc import Sequence

import pyarrow.compute as pc

from xpfit._cli import categories, cells, numbers, stream
from xpfit._cli.dialect import quoted
from xpfit._cli.table import Table
from xpfit._errors import listed
from xpfit._model.recipe import Column, Recipe

MOST_CATEGORIES = 100
MOST_IF_ASKED = 5000
_INDEX = re.compile(
    r"(?i:unnamed: ?\d+|index|(.*[ _.])?id|row( ?(id|no\.?|number))?"
    r"|(s\.? ?)?no\.?|nr\.?|#|obs|rownames|level_0|_n|\.{3}1)|.*[a-z]I[dD]"
)


def place(table: Table, wanted: str) -> int:
    """The column that has this name or, counting from 1, this position."""
    names = table.names
    for same in (str, str.casefold):
        found = [j for j, name in enumerate(names) if same(name.strip()) == same(wanted.strip())]
        if len(found) > 1:
            raise ValueError(f"several columns are named {wanted!r}; give the position of one")
        if found:
            return found[0]
    if re.fullmatch(r"-?\d+", wanted.strip()) and 0 < abs(position := int(wanted)) <= len(names):
        return position - 1 if position > 0 else len(names) + position
    if table.layout.header is None:
        raise ValueError(
            f"there is no column {wanted!r}: no header was found, so give a position from 1 to "
            f"{len(names)}, or the header's place with --header-row"
        )
    raise ValueError(f"there is no column {wanted!r}; the file has {listed(names)}")


def places(table: Table, options: Sequence[str]) -> list[int]:
    """The columns of an option that may be repeated, or hold a list with commas."""
    wanted = [
        x for option in options for x in ([option] if option in table.names else option.split(","))
    ]
    return list(dict.fromkeys(place(table, one) for one in wanted))


def choose(
    table: Table,
    target: str,
    features: Sequence[str],
    drop: Sequence[str],
    categorical: Sequence[str],
    degree: int,
) -> Recipe:
    notes = [*table.notes]
    sample, names, aim = stream.sample(table), table.names, place(table, target)
    header, width = table.layout.header, table.layout.width
    asked, forced, dropped = (places(table, option) for option in (features, categorical, drop))
    if aim in asked:
        raise ValueError(f"column {names[aim]!r} cannot be both the target and a feature")
    goal = Column(names[aim], aim, None, cells.are_truths(sample[aim], table.dialect.gaps()))
    if _kind(table, aim, sample[aim]) != "numbers" and not goal.truths:
        held = listed([*dict.fromkeys(sample[aim])], 3)
        raise ValueError(f"the target {names[aim]!r} must hold numbers, but holds {held}")
    if header is None:
        table.note("No header was found, so the first row is data.")
    columns = []
    for j in (j for j in asked or range(width) if j != aim and j not in dropped):
        kind = "categories" if j in forced else _kind(table, j, sample[j], asked=bool(asked))
        if kind in ("numbers", "categories"):
            columns.append(Column(names[j], j, None if kind == "numbers" else ()))
        elif asked:
            message = f"column {names[j]!r} holds {kind}, which cannot be fitted"
            if kind != "nothing":
                message += f"; --categorical {quoted(names[j])} would make indicators of them"
            raise ValueError(message)
        elif kind != "nothing" or (header and header[j]):
            table.note(f"Column {names[j]!r} is left out: it holds {kind}.")
    for column in (x for x in (*columns, goal) if x.levels is None):
        _refuse_points_that_may_group(table, column.name, sample[column.place])
    if table.dialect.totals == "drop" and table.totals is None:
        table.totals, table.notes = stream.totals_of(table, [*columns, goal]), notes
        return choose(table, target, features, drop, categorical, degree)  # they swayed the kinds
    columns = _with_levels(table, columns, goal, forced, asked)
    recipe = Recipe(tuple(columns), goal, degree, header is not None, width)
    if not (terms := recipe.names()):
        raise ValueError("no column is left to predict the target from. " + " ".join(table.notes))
    if len(set(terms)) < len(terms):
        raise ValueError("several features have the same name; rename or --drop one")
    return recipe


def _kind(table: Table, j: int, sample: Sequence[str], *, asked: bool = True) -> str:
    gaps, name = set(table.dialect.gaps()), table.layout.header and table.layout.header[j]
    present = [cell for cell in sample if cell not in gaps]
    distinct = list(dict.fromkeys(present))
    if not present:
        return "nothing"
    if not asked and j in table.index:
        return "row labels"
    counts_rows = len(distinct) == len(present) and all(map(str.isdigit, distinct))
    if not asked and (name == "" or (name and counts_rows and _INDEX.fullmatch(name))):
        return "row labels" if j == 0 or name else "values under no name"
    if all(math.isfinite(numbers.of_word(cell)) for cell in distinct):
        return "numbers"
    if 2 * sum(bool(cells.DATE.fullmatch(cell)) for cell in distinct) > len(distinct):
        return "dates or times"
    many = len(distinct) > min(MOST_CATEGORIES, max(len(present) / 2, 10))
    figures = _figures(table, j, distinct, many)
    count = sum(cell in figures for cell in present)
    if 2 * len(figures) >= len(distinct) or 2 * count > len(present):
        return "numbers"  # the pass will name any cell that is not one
    if 2 * cells.count_measures(distinct) > max(len(distinct), 10):
        return "numbers"
    return "identifiers or free text" if many or len(distinct) == len(present) > 2 else "categories"


def _refuse_points_that_may_group(table: Table, name: str, sample: Sequence[str]) -> None:
    """No format for decimals writes both 1.550 and 632, but German thousands look so."""
    if table.delimiter in (None, ",") or table.dialect.decimal_comma:
        return
    pointed = [cell for cell in sample if "." in cell]
    whole = [cell for cell in sample if re.fullmatch(r"-?[1-9]\d\d?", cell)]
    if pointed and whole and all(re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", x) for x in pointed):
        raise ValueError(
            f"column {name!r} has both {pointed[0]} and {whole[0]}. If the points group thousands, "
            "pass --decimal-comma --strip '.'; if they are decimal, just --decimal-comma"
        )


def _figures(table: Table, j: int, distinct: Sequence[str], many: bool) -> set[str]:
    """Those as they stand, and those that ``--strip`` bares, unless they are codes such as C1."""
    found, strip = set(filter(cells.is_figure, distinct)), table.dialect.strip.replace("-", "")
    if not strip:
        return found
    if not many and j != place(table, table.dialect.target):
        distinct = [cell for cell in distinct if not cell[0].isalpha()]
    undressing = dict.fromkeys(map(ord, strip))
    return found | {x for x in distinct if cells.is_figure(x.translate(undressing).strip())}


def _with_levels(
    table: Table, columns: list[Column], target: Column, forced: Sequence[int], asked: Sequence[int]
) -> list[Column]:
    """Read the categories that occur in complete rows. This takes a pass of its own."""
    found = {column: set[str]() for column in columns if column.levels is not None}
    limits = [MOST_IF_ASKED if column.place in forced else MOST_CATEGORIES for column in found]
    for block in stream.Pass(table, [*columns, target]).complete_rows() if found else ():
        for column, levels in found.items():
            levels.update(
                map(categories.label, pc.unique(block.cells.column(column.place)).to_pylist())
            )
        if any(map(operator.gt, map(len, found.values()), limits)):
            break
    for column, levels in found.items():
        is_text = len(levels) > MOST_CATEGORIES and not any(map(cells.is_figure, levels))
        if is_text and column.place not in (*forced, *asked):
            table.note(f"Column {column.name!r} is left out: it holds identifiers or free text.")
            others = [other for other in columns if other != column]
            return _with_levels(table, others, target, forced, asked)
        if column.place not in forced:
            _refuse_doubtful(column, levels)
        elif len(levels) > MOST_IF_ASKED:
            cure = f"Pass --drop {quoted(column.name)}"
            raise ValueError(
                f"column {column.name!r} has over {MOST_IF_ASKED:,} categories. {cure}"
            )
    for column, levels in found.items():  # only now are they known to be all
        if len(levels) == 1:
            table.note(f"Column {column.name!r} has one category, so it adds nothing.")
    return [
        column._replace(levels=tuple(sorted(found[column]))) if column in found else column
        for column in columns
    ]


def _refuse_doubtful(column: Column, levels: set[str]) -> None:
    """Categories that were only guessed must be few, be words, and differ clearly."""
    name, seen = quoted(column.name), dict[str, str]()
    if len(levels) > MOST_CATEGORIES or 2 * sum(map(cells.is_figure, levels)) > len(levels):
        raise ValueError(
            f"column {column.name!r} has over {MOST_CATEGORIES} categories, or turns to numbers "
            f"further down. Pass --drop {name}, or --categorical {name}"
        )
    for level in sorted(levels):
        plain = " ".join(unicodedata.normalize("NFKC", level).casefold().rstrip(".").split())
        if seen.setdefault(plain, level) != level:
            raise ValueError(
                f"column {column.name!r} has both {seen[plain]!r} and {level!r}. Spell them alike, "
                f"or if they do differ, pass --categorical {name}"
            )
