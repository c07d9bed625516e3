"""Matches cells to the categories of a column."""

import functools
import math
import unicodedata

import numpy as np
import pyarrow as pa

from xpfit._backends import Native
from xpfit._cli import numbers
from xpfit._cli.block import as_text
from xpfit._cli.dialect import Dialect


def label(cell: object) -> str:
    return unicodedata.normalize("NFC", as_text(cell))


def codes(column: pa.Array, levels: tuple[str, ...], dialect: Dialect) -> Native:
    """Each cell's place among the levels, with NaN for a gap and an infinity for any other."""
    encoded = column.combine_chunks().dictionary_encode(null_encoding="encode")
    labels, known = [*map(label, encoded.dictionary.to_pylist())], _codes(levels, dialect)
    found = [known.get(text, known.get(_meaning(text), math.inf)) for text in labels]
    return np.array(found)[encoded.indices.to_numpy()]


@functools.lru_cache(maxsize=1024)
def _codes(levels: tuple[str, ...], dialect: Dialect) -> dict[object, float]:
    spelt = dict.fromkeys(dialect.gaps(text=True), math.nan) | {x: i for i, x in enumerate(levels)}
    return {_meaning(text): code for text, code in spelt.items()} | spelt


def _meaning(text: str) -> object:
    """Formats spell the same value differently: True and true, or 1.0 and 1."""
    if math.isfinite(value := numbers.of_word(text)):
        return value
    return (text.lower(),) if text.lower() in ("true", "false") else text
