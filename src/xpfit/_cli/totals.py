"""The labels by which a row may be a total or a statistic, and the rows that are taken for such."""

import functools
import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xpfit._backends import Native
from xpfit._cli.block import Block
from xpfit._cli.layout import Layout

_REMARK = r"[.:*]?( ?\(.*\))?"
_MEAN, _SUM = r"means?|median|averages?|avg", r"(sub[ -]?)?totals?|sum"
_SURE = rf"((grand )?({_MEAN}|{_SUM})|all|overall){_REMARK}"
# These may as well be names, so it takes more than the label to doubt their rows.
_ENDING = rf"{_MEAN}|{_SUM}|(min|max)(imum)?"
_QUALIFIED = rf".* ({_ENDING})|({_MEAN}|{_SUM}|all):? .*"
_STATISTIC = (
    r"((min|max)(imum)?|(high|low)(est)?|q[13]|range|count|n|percent|variance|sem|s\.?[de]"
    rf"|%? ?(cv|rsd) ?%?|std?\.? ?(dev|err(or)?|deviation)?|standard (deviation|error)){_REMARK}"
)
_ANY = rf"(?i)^\s*({_SURE}|{_QUALIFIED}|{_STATISTIC})\s*$"
_MOST_LISTED = 1_000_000


class Label(NamedTuple):
    word: str
    column: int

    @property
    def is_sure(self) -> bool:
        return _reads(_SURE, self.word)

    @property
    def says_subtotal(self) -> bool:
        """As no name would."""
        return _reads(r".*(sub[ -]?|grand )total.*|total: .*", self.word)

    @property
    def says_total(self) -> bool:
        return self.is_sure and "total" in self.word.lower()

    @property
    def is_mean(self) -> bool:
        return _reads(f"({_MEAN}){_REMARK}", self.word)

    @property
    def may_add(self) -> bool:
        """Whether it may be a sum or a mean, and is not another statistic."""
        return not _reads(_STATISTIC, self.word)

    @property
    def is_a_level(self) -> bool:
        """Such a statistic is a category wherever it recurs."""
        return _reads(r"high.*|low.*|q[13]", self.word)

    @property
    def family(self) -> tuple[str, int]:
        """What East Total has in common with West Total."""
        words = self.word.lower().split()
        if self.is_sure:
            return " ".join(words), self.column
        shared = f"* {words[-1]}" if _reads(_ENDING, words[-1]) else f"{words[0]} *"
        return shared, self.column


@functools.lru_cache(maxsize=4096)
def _reads(pattern: str, word: str) -> bool:
    return bool(re.fullmatch(pattern, word, re.IGNORECASE))


def labels(block: Block, columns: set[int], layout: Layout) -> Native:
    """Each row's ``Label`` in one of these columns, or None."""
    if not columns:
        return None
    found, is_open = np.full(len(block.rows), None), np.ones(len(block.rows), bool)
    for j in sorted(columns):
        column = block.cells.column(j)
        matches = pc.match_substring_regex(column, _ANY).to_numpy() & is_open
        if matches.any() and (matches := matches & ~_are_remarks(block, j, layout)).any():
            cells = pc.utf8_trim_whitespace(column.filter(matches)).combine_chunks()
            cells = cells.dictionary_encode()
            known = [Label(word, j) for word in cells.dictionary.to_pylist()]
            found[matches] = np.fromiter(known, object)[cells.indices]
            # An N that means no must not hide a Total further right.
            is_open[matches] = np.array([not x.may_add for x in known])[cells.indices]
    return found if found.astype(bool).any() else None


def _are_remarks(block: Block, j: int, layout: Layout) -> Native:
    """Right of the figures, a word is no label if its column has no name, or its row has one."""
    if {*range(j)} <= {*layout.text}:
        return np.False_
    if layout.header and not layout.header[j]:
        return np.True_
    named = pc.not_equal(block.cells.column(0).cast(pa.string()), "").fill_null(False).to_numpy()
    return named & (0 in layout.text)


class Totals(NamedTuple):
    """Rows by their numbers, and all that have one of some labels."""

    rows: frozenset[int] = frozenset()
    labels: frozenset[Label] = frozenset()

    def within(self, block: Block) -> Native:
        found = np.isin(block.rows, [*self.rows])
        if self.labels and block.labels is not None:
            found |= [label in self.labels for label in block.labels]
        return found


def settled_by(option: str | None) -> Totals | None:
    """The rows that ``--totals`` leaves out, or None if they are still to be found."""
    if option is None or option in ("keep", "drop"):
        return Totals() if option == "keep" else None
    runs = [re.fullmatch(r" *(\d+)(?:-(\d+))? *", item) for item in option.split(",")]
    rows = [range(int(run[1]), int(run[2] or run[1]) + 1) for run in runs if run]
    if len(rows) < len(runs) or not all(rows) or sum(map(len, rows)) > _MOST_LISTED:
        raise ValueError(f"--totals must be keep, drop, or rows such as 12,62-65, not {option!r}")
    return Totals(frozenset().union(*rows))


def as_runs(rows: Iterable[int], most: int = 12) -> str:
    """Such as 12,62-65."""
    ordered = np.array(sorted(rows))
    runs = np.split(ordered, np.flatnonzero(np.diff(ordered) > 1) + 1)
    spelt = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    return ",".join(spelt[:most]) + ",…" * (len(spelt) > most)
