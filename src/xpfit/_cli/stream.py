"""Passes over a table's rows, as floats with NaN for a missing cell and an error for a bad one."""

import collections
import functools
import itertools
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xpfit._backends import Native
from xpfit._backends.memory import keep_freed_blocks
from xpfit._cli import advice, totals
from xpfit._cli.audit import Audit
from xpfit._cli.block import Block, RowError, as_text
from xpfit._cli.cells import LIKE_GAPS, is_figure
from xpfit._cli.closing import Closing
from xpfit._cli.layout import ALIGN
from xpfit._cli.table import Piece, Table, head_rows
from xpfit._cli.totals import as_runs
from xpfit._cli.values import Converter
from xpfit._errors import listed
from xpfit._model.recipe import Column

_BATCH_CELLS, _BATCH_ROWS = 1_000_000, 1024  # a batch has the more of the two
_FILLED = 100  # the cells that are no gaps, by which a column is judged
_THREADS = min(os.cpu_count() or 1, 8)

type _Task = Future[tuple[Block, int]]


class Pass:
    """One reading of some columns. It accounts for every row."""

    def __init__(self, table: Table, columns: Sequence[Column] = ()) -> None:
        self.table, self.columns = table, columns
        self.left_out = 0
        self.converter, self._closing = Converter(table, columns), Closing(table)
        is_open = columns and table.dialect.fitting and table.totals is None
        every = table.dialect.totals == "drop"
        self.audit = Audit(columns, self._closing.census, every=every) if is_open else None

    @functools.cached_property
    def _needs_text(self) -> bool:
        """Of numbers too: to write them out again, or to compare them with names."""
        layout = self.table.layout
        may_be_header = layout.header and self._are_named_by_figures(self.converter.expected)
        return bool(may_be_header or layout.row_names or not self.table.dialect.fitting)

    def _are_named_by_figures(self, places: Iterable[int]) -> bool:
        header = self.table.layout.header or []
        return all(is_figure(header[j]) for j in places)

    def rows(self) -> Iterator[Block]:
        """The rows of data."""
        table, names, done = self.table, list[pa.Array](), 0
        for block in self._closing.data(self._without_totals(self._in_order())):
            block = self.audit.add(block) if self.audit else block
            self._check(block)
            names += block.cells.column(0).chunks if table.layout.row_names else []
            done += len(block.rows)
            _show_progress(f"{done:,} rows read")
            yield block
        _show_progress("\x1b[K")
        if not done:
            raise ValueError("the file has no rows of data")
        if self.audit and not table.dialect.totals:
            self.audit.refuse([*self._closing.totals])
        if names and pc.count_distinct(pa.chunked_array(names)).as_py() < done:
            raise ValueError(f"the header lacks a name, and the first column repeats. {ALIGN}")
        self.left_out += len(self._closing.totals)
        self._report()
        self.converter.check_spellings()

    def _without_totals(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """Less the rows that ``--totals`` has settled on."""
        settled, dropped, last = self.table.totals or totals.Totals(), list[int](), 0
        for block in blocks:
            found = settled.within(block)
            dropped += block.rows[found].tolist()
            last = block.rows.max(initial=last)
            yield block.take(~found)
        if absent := [row for row in settled.rows if not self.table.layout.start < row <= last]:
            raise ValueError(f"row {min(absent)}, which --totals lists, is no row of data")
        if dropped:
            self.left_out += len(dropped)
            self.table.note(f"{len(dropped):,} rows are left out as totals: {as_runs(dropped)}.")

    def _report(self) -> None:
        table, closing = self.table, self._closing.totals
        for row in table.layout.more_header:
            table.note(f"Row {row} is taken as more of the header.")
        if table.layout.row_names:
            table.note("The first column is taken to have no name; see --align-header.")
        if closing:
            table.note(
                f"{len(closing):,} closing rows are left out as totals "
                f"({listed([*closing.values()], 8)}); --totals keep would fit them."
            )
        for label, count in self._closing.census.counts.items():
            if label.says_total and count > 1 and self.audit and not table.dialect.totals:
                table.note(f"Rows labelled {label.word!r} are data, unless you pass --totals drop.")

    def complete_rows(self) -> Iterator[Block]:
        """Those that have no missing cell."""
        gaps, kept, dropped = np.zeros(len(self.columns), int), 0, 0
        for block in self.rows():
            if (absent := np.isnan(block.values)).any():
                gaps, dropped = gaps + absent.sum(axis=0), dropped + int(absent.any(axis=1).sum())
                block = block.take(~absent.any(axis=1))
            kept += len(block.rows)
            yield block
        self.left_out += dropped
        worst = [j for j in np.argsort(-gaps, kind="stable")[:5].tolist() if gaps[j]]
        where = ", ".join(f"{gaps[j]:,} in {self.columns[j].name!r}" for j in worst)
        report = f"{dropped:,} rows with missing cells are left out ({where})."
        if not kept:
            in_text = self.converter.is_text[worst].any()
            cure = "If NA is a category, pass --missing ''. " if in_text else ""
            raise ValueError(f"no row is left to fit: {report} {cure}--drop leaves out a column")
        if dropped:
            self.table.note(report)

    def _in_order(self) -> Iterator[Block]:
        """The blocks with the file's own row numbers, read by several threads a few ahead."""
        keep_freed_blocks()
        above, pieces = 0, enumerate(self.table.pieces())
        with ThreadPoolExecutor(_THREADS) as pool:
            started = (pool.submit(self._converted, piece, index == 0) for index, piece in pieces)
            try:
                for future in _ahead(started):
                    block, count = future.result()
                    yield block._replace(rows=block.rows + above)
                    above += count
            except RowError as error:
                raise ValueError(f"row {above + error.row} {error.message}") from None

    def _converted(self, piece: Piece, first: bool) -> tuple[Block, int]:
        """A piece's rows of data, and the number of all its rows."""
        expected = () if first or self._needs_text else self.converter.expected
        table, whole = self.table, piece(expected)
        block = whole.take(whole.rows > table.layout.start) if first else whole
        values, plain = self.converter.convert(block.cells)
        if expected and not plain:  # only its text tells a gap, such as NaN, from a bad cell
            return self._converted(piece, first)
        block = block._replace(values=values)
        if table.dialect.fitting and table.dialect.totals != "keep":
            worded = {0, *table.layout.text} - plain - (table.typed or set())
            block = block._replace(labels=totals.labels(block, worded, table.layout))
        if table.typed is None and table.layout.width > 1:  # in a single column, a blank is a gap
            block = self._without_fillers(block, plain)
        return block, len(whole.rows)

    def _without_fillers(self, block: Block, plain: set[int]) -> Block:
        """Blank rows, and the header again, as where files were joined."""
        layout, header = self.table.layout, self.table.layout.header
        if not plain:
            block = block.take(~block.reads([""] * layout.width))
        if not header or layout.may_recur or not self._are_named_by_figures(plain):
            return block
        if (again := block.reads(header)).any():
            self.table.note("Rows that repeat the header are passed over.")
            if self.audit:
                self.audit.appendix.files_are_joined = True
        return block.take(~again)

    def _check(self, block: Block) -> None:
        layout, width = self.table.layout, self.table.layout.width
        spare = pc.unique(block.cells.column(width - 1)).to_pylist() if layout.spare_last else []
        if any(map(as_text, spare)):
            raise ValueError(f"the header lacks a name, and the last column is not empty. {ALIGN}")
        if (odd := (block.lengths < layout.fewest) | (block.lengths > width)).any():
            row, length = block.rows[odd][0], block.lengths[odd][0]
            raise ValueError(f"row {row} has {length} cells, but the others have {width}")
        if (bad := np.isinf(block.values)).any():
            # In a fit, only incomplete rows have categories without an indicator.
            bad &= ~(self.converter.is_text & self.table.dialect.fitting)
            if bad.any():
                raise ValueError(advice.on_first_bad_cell(self.table, block, self.columns, bad))


def totals_of(table: Table, columns: Sequence[Column]) -> totals.Totals:
    """It takes a pass, since only the end of a table shows which rows are totals."""
    reading = Pass(table, columns)
    collections.deque(reading.rows(), maxlen=0)
    assert reading.audit is not None
    return reading.audit.totals()


def sample(table: Table) -> list[list[str]]:
    """The first cells of each column as text and, where few of those are filled, later ones."""
    wanted, gaps = head_rows(table.layout.width), {*table.dialect.gaps(), *LIKE_GAPS}
    found: list[list[str]] = [[] for _ in table.names]
    lacking, seen = [min(wanted, _FILLED)] * len(found), 0
    for block in Pass(table).rows():
        head = max(wanted - seen, 0)
        for j in (j for j, count in enumerate(lacking) if head or count):
            column = block.cells.column(j)
            cells = [*map(as_text, column[:head].to_pylist())]
            if lacking[j] > sum(cell not in gaps for cell in cells) and len(column) > head:
                later = pc.utf8_trim_whitespace(column[head:].cast(pa.string())).drop_null()
                filled = later.filter(pc.invert(pc.is_in(later, pa.array(gaps))))
                cells += filled[: lacking[j]].to_pylist()
            found[j] += cells
            lacking[j] = max(lacking[j] - sum(cell not in gaps for cell in cells), 0)
        seen += len(block.rows)
        if seen >= wanted and not any(lacking):
            break
    return found


def batches(blocks: Iterable[Block], width: int) -> Iterator[Native]:
    """The values, in runs that suit a fit of ``width`` columns. A short file gives a single one."""
    size = max(_BATCH_CELLS // width, _BATCH_ROWS)
    first, rest = [], (block.values for block in blocks)
    for values in rest:
        first.append(values)
        if sum(map(len, first)) > size:
            break
    for values in filter(len, itertools.chain([np.concatenate(first)], rest)):
        yield from np.split(values, range(size, len(values), size))


def _ahead(started: Iterable[_Task]) -> Iterator[_Task]:
    """The first comes at once, since a sample seldom needs another."""
    waiting: collections.deque[_Task] = collections.deque()
    for index, future in enumerate(started):
        waiting.append(future)
        if index == 0 or len(waiting) > 2 * _THREADS:
            yield waiting.popleft()
    yield from waiting


def _show_progress(text: str) -> None:
    if sys.stderr.isatty():  # the cursor goes back, so that whatever comes next overwrites it
        print(text, end="\r", file=sys.stderr, flush=True)
