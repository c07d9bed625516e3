"""Finds the totals and statistics among the rows that would be fitted, by labels and by sums."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xpfit._backends import Native
from xpfit._cli.appendix import Appendix
from xpfit._cli.block import Block
from xpfit._cli.ledger import FOOTER, Ledger, Sums, alike
from xpfit._cli.subtotals import is_convincing
from xpfit._cli.totals import Label, Totals, as_runs
from xpfit._errors import listed
from xpfit._model.recipe import Column


class Census:
    """How often each label occurs, and where it does first."""

    def __init__(self) -> None:
        self.counts = Counter[Label]()
        self.first_rows: dict[Label, int] = {}

    def add(self, block: Block) -> None:
        if block.labels is not None:
            labelled = block.labels.astype(bool)
            labels, rows = block.labels[labelled].tolist(), block.rows[labelled].tolist()
            self.counts.update(labels)
            for label, row in dict(zip(reversed(labels), reversed(rows), strict=True)).items():
                self.first_rows.setdefault(label, row)

    def in_order(self) -> list[Label]:
        return sorted(self.first_rows, key=self.first_rows.__getitem__)

    def runs(self) -> list[list[Label]]:
        """Labels of one column that begin one below the other, and occur equally often."""
        runs, last = list[list[Label]](), (0, 0, 0)
        for label in self.in_order():
            row, count = self.first_rows[label], self.counts[label]
            if count > 1 and label.is_a_level:
                continue
            if last != (row - 1, label.column, count):
                runs.append([])
            runs[-1].append(label)
            last = row, label.column, count
        return [run for run in runs if len(run) > 1]


class Findings(NamedTuple):
    rows: set[int]  # those that their sums or their own labels give away
    footer: set[int]  # with the few that follow them
    recurring: set[Label]


class Audit:
    """It sees the rows of data. Its census has seen the closing totals too.

    It finds enough totals to stop at or, at some cost in memory, ``every`` one.
    """

    def __init__(self, columns: Sequence[Column], census: Census, *, every: bool) -> None:
        self._numeric = np.array([column.levels is None for column in columns])
        self._first_column = [j for j, x in enumerate(columns) if x.place == 0 and x.levels is None]
        self._census, self._ledger = census, Ledger(int(self._numeric.sum()), every=every)
        self._last_rows = list[int]()
        self.appendix = Appendix()
        self._misplaced = set[int]()  # rows with a label in place of a number
        self._proven = set[tuple[str, int]]()  # families with a row that sums up those above it
        self._sums_by_family = defaultdict[tuple[str, int], Native](float)

    def add(self, block: Block) -> Block:
        """The block, less any rows that have a label in place of a number."""
        values = block.values if self._numeric.all() else block.values[:, self._numeric]
        self.appendix.add(block.rows, values)
        if not (finite := np.isfinite(values)).all():
            values = np.where(finite, values, 0.0)
        if block.labels is not None:
            self._add_labelled(block, values)
        self._ledger.add(block.rows, values)
        self._last_rows = (self._last_rows + block.rows[-FOOTER:].tolist())[-FOOTER:]
        if block.labels is None or not self._first_column:
            return block
        misplaced = np.isinf(block.values[:, self._first_column[0]]) & block.labels.astype(bool)
        self._misplaced.update(block.rows[misplaced].tolist())
        return block.take(~misplaced)

    def _add_labelled(self, block: Block, values: Native) -> None:
        first_rows = self._census.first_rows
        families = {label: label.family for label in {*block.labels} if label and label.may_add}
        above = self._ledger.above(values) if families else values
        for place in (place for place, label in enumerate(block.labels) if label in families):
            label, count = block.labels[place], self._ledger.count + place
            self._sums_by_family[families[label]] += values[place]
            if first_rows[label] == block.rows[place] and count > 1:
                is_mean = count > 2 and alike(values[place], above[place] / count).mean() > 0.5
                if is_mean or is_convincing(alike(values[place], above[place])):
                    self._proven.add(families[label])

    def totals(self) -> Totals:
        """What ``--totals drop`` leaves out: its findings, and every row called just Total."""
        found = self._findings()
        labels = found.recurring | {label for label in self._census.counts if label.says_total}
        return Totals(frozenset(found.rows | found.footer), frozenset(labels))

    def refuse(self, closing: Sequence[int]) -> None:
        """Stop at any findings. The ``closing`` rows are left out in any case."""
        found, first_rows = self._findings(), self._census.first_rows
        if not (shown := found.rows | found.footer | {first_rows[x] for x in found.recurring}):
            return
        words = [label.word for label in self._census.in_order() if first_rows[label] in shown]
        named = f" ({listed(words, 6)})" if words else ""
        like_them = " and others with such labels" if found.recurring else ""
        rows = f"row{'s' * (len(shown) > 1)} {as_runs(shown)}"
        raise ValueError(
            f"there seem to be totals or statistics in {rows}{named}{like_them}. "
            "Pass --totals drop to leave them out, "
            f"--totals {as_runs(closing) if closing else 'keep'} to fit them, "
            f"or list the rows to leave out, as in --totals {min(shown)}"
        )

    def _findings(self) -> Findings:
        census, last_row = self._census, self._last_rows[-1]
        sums = self._ledger.sums_of_others()
        labels = self._by_labels(sums)
        recurring = {label for label in labels if census.counts[label] > 1}
        rows = {*sums.rows, *self._misplaced, *(census.first_rows[x] for x in labels - recurring)}
        ends_in_a_total = any(
            x.says_total and census.first_rows[x] > last_row for x in census.counts
        )
        may_close = set[int]() if ends_in_a_total and sums.rows else rows - sums.partial
        return Findings(rows, self._footer(may_close) | self.appendix.rows(), recurring)

    def _by_labels(self, by_sums: Sums) -> set[Label]:
        counts, rows, first_rows = self._census.counts, self._ledger.count, self._census.first_rows
        families = {x.family for x in counts if x.may_add and first_rows[x] in by_sums.rows}
        firsts = {x.family: first_rows[x] for x in reversed(self._census.in_order())}
        families |= {x for x, row in firsts.items() if self._ledger.describes_those_above(row)}
        grand = [x for x in counts if x.word.lower().startswith("grand ") and x.is_sure]
        families |= self._proven | {(f"* {x.word.lower().split()[1]}", x.column) for x in grand}
        fitted = {x for x in counts if first_rows[x] <= self._last_rows[-1]}
        for family, sums in self._sums_by_family.items():
            # Totals above their rows are half of everything, or a third beside a grand total.
            parts = 3 if fitted & {*grand} else 2
            are_few = 3 * sum(counts[x] for x in counts if x.family == family) <= rows
            if are_few and alike(sums, self._ledger.sums / parts).mean() >= 0.5:
                families.add(family)
        found = {label for label in counts if label.family in families or label.says_subtotal}
        found |= {label for label in counts if counts[label] == 1 and self._stands_out(label)}
        for run in self._census.runs():
            are_few = counts[run[0]] == 1 or 3 * len(run) * counts[run[0]] < 2 * rows
            are_ratings = counts[run[0]] > 1 and sum(x.is_sure or not x.may_add for x in run) < 2
            if are_few and not are_ratings and any(label.is_mean for label in run):
                found.update(run)
        return found & fitted

    def _stands_out(self, label: Label) -> bool:
        """Whether a label that occurs once is unlikely to be a name, there where it is."""
        row = self._census.first_rows[label]
        heads = label.is_mean and row == self._ledger.first_row
        closes = not label.may_add and len(label.word) > 2 and row == self._last_rows[-1]
        return label.says_total or heads or closes

    def _footer(self, totals: set[int]) -> set[int]:
        """Data seldom follows the last total, so the few rows that do go with it."""
        census, last_rows = self._census, self._last_rows[-(self._ledger.count // 2 or 1) :]
        starts = [self._ledger.closing_mean() or 0, max(totals, default=0)]
        starts += [row for x, row in census.first_rows.items() if row in totals and x.says_total]
        for run in census.runs():
            if len(run) == len(run[0].word) == 2 and run[1].says_total:  # such as Sweden's SE
                continue
            rows = [census.first_rows[x] for x in run if x.is_sure or not x.may_add]
            closes = len(rows) > 1 and rows[-1] >= last_rows[-1]
            below_a_mean = any(x.is_mean and census.first_rows[x] >= last_rows[0] for x in run)
            if census.counts[run[0]] == 1 and (closes or below_a_mean):
                starts.append(max(rows[0], last_rows[0]))
        start = min((row for row in starts if row >= last_rows[0]), default=np.inf)
        return {row for row in last_rows if row >= start}
