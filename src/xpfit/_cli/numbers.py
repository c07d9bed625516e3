"""What a number is, and how the options undress one."""

import contextlib
import math
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xpfit._backends import Native
from xpfit._cli.cells import ABBREVIATED
from xpfit._cli.dialect import Dialect

_NUMBER = re.compile(r"^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?$")
_SIGNS = "+-−–—()"
_EITHER_CASE = ("Kg", "KG", "Km", "KM", "L", "mL")  # unlike mW and MW
FEET_AND_INCHES = r"[0-9]['’] *[0-9]{1,2}([^0-9'’]|$)"


def of_word(word: str) -> float:
    """Its value, or infinity if it is no number."""
    return float(word) if _NUMBER.fullmatch(word) else math.inf


def _parsed(text: pa.Array) -> Native:
    """The same for each cell."""
    if (values := if_plain(text)) is not None:
        return values
    return _floats(pc.if_else(pc.match_substring_regex(text, _NUMBER.pattern), text, "inf"))


def if_plain(text: pa.Array) -> Native | None:
    """The values, if every cell is a bare number: just those that Arrow reads as finite."""
    with contextlib.suppress(pa.ArrowInvalid):
        if np.isfinite(values := _floats(text)).all():
            return values
    return None


def _floats(column: pa.Array) -> Native:
    floats = column.cast(pa.float64(), safe=False)
    if isinstance(floats, pa.ChunkedArray):  # Arrow joins them faster than NumPy is given them
        floats = floats.combine_chunks()
    return floats.to_numpy(zero_copy_only=False)


def read(column: pa.Array, dialect: Dialect, *, truths: bool) -> Native:
    """A column's values, with NaN for a missing cell and an infinity for one that is no number."""
    for word, digit in (("true", "1"), ("false", "0")) if truths else ():
        column = pc.replace_substring_regex(column, rf"(?i)^\s*{word}\s*$", digit)
    if pa.types.is_decimal(column.type):  # its own cast does not round to the nearest
        values = _floats(column.cast(pa.string()))
    elif not pa.types.is_string(column.type):
        values = _floats(column)
    elif dialect.strip or dialect.decimal_comma or (values := if_plain(column)) is None:
        text = pc.utf8_trim_whitespace(column)
        absent = pc.is_in(text, pa.array(dialect.gaps()))
        values = _parsed(_undressed(pc.if_else(absent, "0", text), dialect))
        values = np.where(absent.to_numpy(zero_copy_only=False), np.nan, values)
    if not dialect.missing:
        return values
    codes = np.array([of_word(word.replace(",", ".")) for word in dialect.gaps()])  # such as -999
    codes = codes[np.isfinite(codes) | ("inf" in dialect.missing and column.type != pa.string())]
    codes = codes.astype(np.float32) if column.type == pa.float32() else codes
    return np.where(np.isin(values, codes), np.nan, values)


def _undressed(text: pa.Array, dialect: Dialect) -> pa.Array:
    if not pc.all(pc.string_is_ascii(text)).as_py():
        text = pc.replace_substring_regex(text, "[−–—]", "-")
    if dialect.strip:
        text = _stripped(text, dialect.strip)
    return pc.replace_substring(text, ",", ".") if dialect.decimal_comma else text


def _stripped(text: pa.Array, strip: str) -> pa.Array:
    """Without these characters, but with its sign, even as accountants write that."""
    letters = "".join(filter(str.isalpha, strip))  # only at the ends, since an e is an exponent
    bare_dash, marks = pc.equal(text, "-"), [c for c in strip if c not in letters + _SIGNS]
    if pc.any(pc.match_substring_regex(text, r"[.,:/]-|-\.")).as_py():  # a dash for no cents
        text = pc.replace_substring_regex(text, r"([0-9])[.,:/]-+([^0-9]*)$", r"\1\2")
        text = pc.replace_substring_regex(text, r"(Fr\.?|CHF) ?-+\.", r"\1 0.")  # or no francs
    if letters:  # the point of an abbreviation is not decimal
        text = pc.replace_substring_regex(text, rf"({ABBREVIATED})\.|(\pL)\.$", r"\1\2")
    for mark in marks:
        if mark in ",.'’":  # spoil the cell, rather than change its size
            misuse = decimal_use(mark) if mark in ",." else FEET_AND_INCHES
            text = pc.replace_substring_regex(text, misuse, "?")
        text = pc.replace_substring(text, mark, "")
    if " " in marks:
        text = pc.replace_substring_regex(text, r"\p{Zs}", "")
    text = pc.utf8_trim_whitespace(pc.utf8_trim(text, letters + " "))
    if not pc.any(pc.match_substring_regex(text, r"^[(+-][ A-Za-z]|[)-]$")).as_py():
        return text
    pad = rf"[\p{{Zs}}{letters}]*"
    for pattern, plain in [
        (rf"^\({pad}([0-9.,].*?){pad}\)$", r"-\1"),
        (r"^([0-9.,]+) *-$", r"-\1"),
        (rf"^([+-]){pad}", r"\1"),
        (r"^-$", "0"),
    ]:
        text = pc.replace_substring_regex(text, pattern, plain)
    return text if "-" in strip else pc.if_else(bare_dash, "-", text)


def decimal_use(mark: str) -> str:
    """Finds a mark that cannot group thousands: after a lone 0, or before too few digits."""
    return rf"^[^0-9]*0[{mark}]|[{mark}][0-9]{{1,2}}([^0-9{mark}]|$)"


def spellings(column: pa.Array, values: Native, dialect: Dialect) -> set[str]:
    """The units and decimal marks of a column's numbers, among those that options allow."""
    marks = [mark for mark in ",." if dialect.decimal_comma and mark not in dialect.strip]
    signs = max(units(pa.array([dialect.strip])))
    several_units = len(signs) > 1 or signs.isalpha()
    marks += "" if several_units else signs
    if not (pa.types.is_string(column.type) and (marks or several_units)):
        return set()
    numbers = column.filter(np.isfinite(values))
    found = {mark for mark in marks if pc.any(pc.match_substring(numbers, mark)).as_py()}
    return found | (units(numbers) - {""}) if several_units else found


def dashes(column: pa.Array, dialect: Dialect) -> set[str]:
    """Beside 2.- for two francs, -.50 may be half a franc and not minus that."""
    if "-" not in dialect.strip or not pa.types.is_string(column.type):
        return set()
    forms = {"2.-": r"[0-9][.,][-–—]", "-.50": r"^\s*[-–—]+[.,][0-9]"}
    return {
        x for x, form in forms.items() if pc.any(pc.match_substring_regex(column, form)).as_py()
    }


def units(numbers: pa.Array) -> set[str]:
    """The letters, currency and percent signs beside each number, in the singular."""
    words = pc.replace_substring_regex(numbers, r"[0-9.,][eE][+-]?[0-9]|[^\pL\p{Sc}%]", "")
    singular = {
        re.sub(r"(?<=ch|sh|.x)es?$|(?<=..)[sS]$", "", x) for x in pc.unique(words).to_pylist()
    }
    return {word.lower() if word in _EITHER_CASE else word for word in singular}
