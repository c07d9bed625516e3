"""What the text in a cell looks like. This guides guesses and advice; `numbers` reads the cell."""

import collections
import functools
import re
from collections.abc import Container, Iterable, Sequence

GAP, NULL = "<NA>", "\\N"  # unlike NA, these are never names
MISSING = ("", "NA", "N/A", "n/a", "na", "NaN", "nan", "NULL", "null", "#N/A", GAP, NULL)
LIKE_GAPS = ("?", "-", "--", ".", "..", "...", "ND", "nd", "n.d.", "NR", "NAN", "#DIV/0!")
LONGEST = 80  # no longer cell is tried as a figure, which keeps the patterns quick

ABBREVIATED = "Rs|RS|[Kk]r|S?Fr"  # currencies that are written with a point
CURRENCY = rf"(?:[A-Z]{{0,2}}[$€£¥₹₩₽]|USD|EUR|GBP|CHF|INR|Kč|zł|(?:{ABBREVIATED})\.?)"
# A number however it is dressed: with separators, a currency, a percent sign, brackets.
_FIGURE = re.compile(
    rf"('(?=[-\d.]{{3}}))?[(+\-−–<>~]?\s*+{CURRENCY}?\s*+[(+\-−–]?[.,]?\d[\d.,'’\s]*+([eE][+-]?\d+)?"
    rf"([:/]?[-–—]{{1,2}})?\s*+([%°*\-]|{CURRENCY})?\)?|[+-]?[Ii]nf|{CURRENCY}\s*+-|-\s*+{CURRENCY}"
)
MEASURE = re.compile(r"[+-]?\d[\d.,]*+ ?°?[^\W\d_]{1,4}(/[a-zA-Z]{1,3})?")  # a number with its unit
QUANTITY = re.compile(r"[+-]?\d[\d.,]*+( ?°?[^\W\d_][^\d]{0,15})")  # with any words
DATE = re.compile(
    r"(\d{4}[-/]\d\d?([-/]\d\d?)?|\d\d?[-/]\d\d?[-/]\d{2,4}"
    r"|\d\d?\.\d\d?\.\d{2,4}|\d{4}\.\d\d\.\d\d"
    r"|\d\d?[- ][A-Za-z]{3,9}[- ]\d{2,4}|[A-Za-z]{3,9}\.? \d\d?,? \d{4}"
    r"|\d\d?:\d\d(:\d\d)?)([ T.].*)?"
)
YEAR = re.compile(r"(19|20)\d\d")


def are_truths(cells: Iterable[str], gaps: Container[str]) -> bool:
    words = {cell.lower() for cell in cells if cell not in gaps}
    return bool(words) and words <= {"true", "false"}


def count_measures(cells: Sequence[str]) -> int:
    """The numbers with a unit: a short one, or the same words as most others have."""
    words = collections.Counter(found[1] for found in map(QUANTITY.fullmatch, cells) if found)
    return max([sum(bool(MEASURE.fullmatch(cell)) for cell in cells), *words.values()])


@functools.lru_cache(maxsize=1 << 16)
def is_figure(cell: str) -> bool:
    return len(cell) <= LONGEST and bool(_FIGURE.fullmatch(cell)) and not DATE.fullmatch(cell)
