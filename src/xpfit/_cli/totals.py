"""The labels by which a row may be a total or a statistic."""

import re

import numpy as np
import pyarrow.compute as pc

from xpfit._backends import Native
from xpfit._cli.block import Block
from xpfit._cli.table import Table

_MEAN = r"mean|median|average|avg\.?"
_SURE = rf"((grand |sub[ -]?)?totals?|sum|{_MEAN}|all|overall):?( \(.*\))?"
# These may as well be names, so it takes more than the label to doubt their rows.
_QUALIFIED = r".* totals?|(totals?|all) .*"
_STATISTIC = (
    r"((min|max)(imum)?|range|count|variance|sem|s\.?d|std?\.? ?(dev|err(or)?|deviation)?"
    r"|standard (deviation|error))[.:]?"
)


def labels(table: Table, block: Block, plain: set[int]) -> Native:
    """For each row, the words by which it may be a total. None if no row needs judging.

    The ``plain`` columns are known to hold numbers alone.
    """
    named = "|".join(map(re.escape, named_labels(table)))
    found, pattern = None, rf"(?i)^\s*({named or f'{_SURE}|{_QUALIFIED}|{_STATISTIC}'})\s*$"
    if not table.dialect.fitting or table.dialect.totals == "keep":
        return found
    if table.dialect.totals:
        found = np.full(len(block.rows), "", object)
    for j in {0, *table.layout.text} - plain - (table.typed or set()):
        column = block.cells.column(j)
        if (matches := pc.match_substring_regex(column, pattern).to_numpy()).any():
            found = np.full(len(matches), "", object) if found is None else found
            found[matches] = pc.utf8_trim_whitespace(column.filter(matches)).to_numpy()
    return found


def named_labels(table: Table) -> list[str]:
    """Any that ``--totals`` lists."""
    option = table.dialect.totals or ""
    return [] if option in ("keep", "drop") else [*filter(None, map(str.strip, option.split(",")))]


def is_mean(label: str) -> bool:
    return bool(re.fullmatch(f"({_MEAN}):?", label, re.IGNORECASE))


def is_statistic(label: str) -> bool:
    return bool(re.fullmatch(_STATISTIC, label, re.IGNORECASE))


def is_sure(label: str) -> bool:
    return bool(re.fullmatch(_SURE, label, re.IGNORECASE))


def to_drop(labels: Native) -> Native:
    """Every labelled row, but for a statistic that has no other beside it: SD is South Dakota."""
    dropped, padded = labels != "", np.r_[[""], labels, [""]]
    for place in np.flatnonzero(dropped):
        if is_statistic(labels[place]):
            beside = {padded[place], padded[place + 2]} - {labels[place]}
            dropped[place] = any(is_statistic(label) or is_mean(label) for label in beside)
    return dropped
