"""A run of a file's rows, whatever its format."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xpfit._backends import Native

type Record = list[str]
_PADDING = " \t\n\xa0\u202f\u3000"


class Block(NamedTuple):
    cells: pa.Table  # text, but for the numeric columns of a Parquet file
    rows: Native  # the number of each row, from 1
    lengths: Native  # the cells that each has, less empty ones beyond the table's width
    values: Native = None  # the chosen columns as floats
    labels: Native = None  # the Label by which each row may be a total; None if no row has one

    def take(self, chosen: Native) -> "Block":
        if chosen.all():
            return self
        arrays = (None if x is None else x[chosen] for x in self[1:])
        places = np.flatnonzero(chosen)
        is_a_run = len(places) and places[-1] - places[0] < len(places)  # which takes no copy
        cells = self.cells.slice(places[0], len(places)) if is_a_run else self.cells.filter(chosen)
        return Block(cells, *arrays)

    def record(self, place: int) -> Record:
        return [as_text(column[place].as_py()) for column in self.cells.itercolumns()]

    def reads(self, record: Record) -> Native:
        """Whether each row is this one."""
        same = self.lengths <= self.cells.num_columns
        for column, cell in zip(self.cells.itercolumns(), record, strict=True):
            if not same.any():
                break
            same &= pc.equal(pc.utf8_trim(column, _PADDING), cell).to_numpy()
        return same


class RowError(ValueError):
    """Its message is to follow a row's number, which is counted within a piece of the file."""

    def __init__(self, row: int, message: str) -> None:
        self.row, self.message = row, message


def whole_rows(cells: pa.Table, rows: Native = None) -> Block:
    rows = np.arange(1, len(cells) + 1) if rows is None else rows
    return Block(cells, rows, np.full(len(cells), cells.num_columns))


def from_records(records: Sequence[Record], rows: Native, width: int) -> Block:
    columns = zip(*((record + [""] * width)[:width] for record in records), strict=True)
    cells = pa.table([pa.array(column, pa.string()) for column in columns], column_names(width))
    lengths = [len(r) if any(r[width:]) else min(len(r), width) for r in records]
    return Block(cells, rows, np.array(lengths))


def joined(a: Block, b: Block) -> Block:
    """The rows of both, in the order of the file."""
    rows, lengths = np.r_[a.rows, b.rows], np.r_[a.lengths, b.lengths]
    order = rows.argsort()
    return Block(pa.concat_tables([a.cells, b.cells]).take(order), rows[order], lengths[order])


def column_names(width: int) -> list[str]:
    return [*map(str, range(width))]


def to_records(cells: pa.Table) -> list[Record]:
    """The rows of a table of text."""
    chunks = [chunk for column in cells.itercolumns() for chunk in column.chunks]
    flat = pc.utf8_trim_whitespace(
        pa.chunked_array(chunks, pa.string()).combine_chunks()
    ).to_pylist()
    return [flat[row :: len(cells)] for row in range(len(cells))]


def as_text(cell: object) -> str:
    return "" if cell is None else str(cell).strip()
