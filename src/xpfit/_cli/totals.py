"""The labels by which a row may be a total or a statistic, and those that the user lists."""

import csv
import functools
import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from xpfit._backends import Native
from xpfit._cli.block import Block
from xpfit._cli.dialect import quoted
from xpfit._cli.table import Table

_REMARK = r"[.:]?( ?\(.*\))?"
_MEAN = rf"(mean|median|average|avg){_REMARK}"
_SURE = rf"{_MEAN}|((grand |sub[ -]?)?totals?|sum|all|overall){_REMARK}"
# These may as well be names, so it takes more than the label to doubt their rows.
_QUALIFIED = r".* totals?|(totals?|all) .*"
_STATISTIC = (
    r"((min|max)(imum)?|range|count|n|percent|variance|sem|s\.?[de]|%? ?(cv|rsd) ?%?"
    rf"|std?\.? ?(dev|err(or)?|deviation)?|standard (deviation|error)){_REMARK}"
)
_ROWS = re.compile(r"(\d+)(?:-(\d+))?")


class Label(NamedTuple):
    word: str
    column: int | None  # None for a row that is listed by its number

    @property
    def is_sure(self) -> bool:
        return _reads(_SURE, self.word)

    @property
    def is_mean(self) -> bool:
        return _reads(_MEAN, self.word)

    @property
    def is_statistic(self) -> bool:
        return _reads(_STATISTIC, self.word)


@functools.lru_cache(maxsize=1024)
def _reads(pattern: str, word: str) -> bool:
    return bool(re.fullmatch(pattern, word, re.IGNORECASE))


class Listed(NamedTuple):
    """What ``--totals`` lists, as in ``Subtotal,62-65``."""

    words: list[str]
    rows: list[range]


def as_listed(table: Table) -> Listed | None:
    if (option := table.dialect.totals) in (None, "keep", "drop"):
        return None
    items = [item.strip() for item in next(csv.reader([str(option)])) if item.strip()]
    runs = filter(None, map(_ROWS.fullmatch, items))
    rows = [range(int(run[1]), int(run[2] or run[1]) + 1) for run in runs]
    return Listed([item for item in items if not _ROWS.fullmatch(item)], rows)


def option_for(items: Iterable[str]) -> str:
    """The option that leaves out just these labels and rows."""
    spelt = (f'"{item}"' if "," in item else item for item in dict.fromkeys(items))
    return f"--totals {quoted(','.join(spelt) or 'keep')}"


def labels(table: Table, block: Block, plain: set[int]) -> Native:
    """Each row's ``Label`` or None. The ``plain`` columns are known to hold numbers alone."""
    if not table.dialect.fitting or table.dialect.totals == "keep":
        return None
    listed, found = as_listed(table), np.full(len(block.rows), None)
    words = [*map(re.escape, listed.words)] if listed else [_SURE, _QUALIFIED, _STATISTIC]
    pattern, is_open = rf"(?i)^\s*({'|'.join(words)})\s*$", np.ones(len(found), bool)
    for j in sorted({0, *table.layout.text} - plain - (table.typed or set())) if words else ():
        column = block.cells.column(j)
        matches = pc.match_substring_regex(column, pattern).to_numpy() & is_open
        if matches.any():
            cells = pc.utf8_trim_whitespace(column.filter(matches)).combine_chunks()
            cells = cells.dictionary_encode()
            known = [Label(word, j) for word in cells.dictionary.to_pylist()]
            found[matches] = np.fromiter(known, object)[cells.indices]
            # An N that means no must not hide a Total further right.
            is_open[matches] = np.array([label.is_statistic for label in known])[cells.indices]
    return found if table.dialect.totals or found.astype(bool).any() else None


def with_listed_rows(block: Block, listed: Listed) -> Block:
    """It waits until the rows have their numbers in the whole file."""
    found = block.labels.copy()
    for run in listed.rows:
        for place in np.flatnonzero((run.start <= block.rows) & (block.rows < run.stop)):
            found[place] = Label(f"row {block.rows[place]}", None)
    return block._replace(labels=found)


def to_drop(labels: Native) -> Native:
    """Every labelled row, but for a statistic that has no other beside it: SD is South Dakota."""
    dropped, padded = labels.astype(bool), np.r_[[None], labels, [None]]
    for place in np.flatnonzero(dropped):
        if (label := labels[place]).is_statistic:
            beside = {padded[place], padded[place + 2]} - {label, None}
            kin = (other for other in beside if other.column == label.column)
            dropped[place] = any(other.is_statistic or other.is_mean for other in kin)
    return dropped
