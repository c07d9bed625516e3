"""What the text in a cell looks like."""

import re
from collections.abc import Iterable

MISSING = ("", "NA", "N/A", "n/a", "na", "NaN", "nan", "NULL", "null", "#N/A", "<NA>")

NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)", re.IGNORECASE | re.ASCII)
# A number however it is dressed: with separators, a currency, a percent sign, a unit, brackets.
FIGURE = re.compile(
    r"[(+\-−<>~]?\s*([A-Z]{0,2}[$€£¥₹₩₽]|USD|EUR|GBP|CHF)?\s*[+\-−]?[.,]?"
    r"\d[\d.,'’\s]*([eE][+-]?\d+)?"
    r"\s*([%$€£¥₹₩₽°*)\-]|USD|EUR|GBP|CHF)?|[+-]?[Ii]nf"
)
DATE = re.compile(
    r"(\d{4}[-/]\d\d?([-/]\d\d?)?|\d\d?[-/]\d\d?[-/]\d{2,4}"
    r"|\d\d?\.\d\d?\.\d{2,4}|\d{4}\.\d\d\.\d\d"
    r"|\d\d?[- ][A-Za-z]{3,9}[- ]\d{2,4}|[A-Za-z]{3,9}\.? \d\d?,? \d{4}"
    r"|\d\d?:\d\d(:\d\d)?)([ T.].*)?"
)
TOTAL = re.compile(r"(?i)((grand |sub[ -]?)?totals?|sum|mean|average):?( \(.*\))?")
YEAR = re.compile(r"(19|20)\d\d")


def are_truths(cells: Iterable[str]) -> bool:
    return {cell.lower() for cell in cells if cell not in MISSING} in (
        {"true"},
        {"false"},
        {"true", "false"},
    )


def is_figure(cell: str) -> bool:
    return bool(FIGURE.fullmatch(cell)) and not DATE.fullmatch(cell)
