"""What the user has said about how a file is written."""

from typing import NamedTuple

from xpfit._cli.cells import GAP, MISSING, NULL


class Dialect(NamedTuple):
    encoding: str = "utf-8"
    delimiter: str | None = None
    quotes: bool | None = None  # whether they enclose cells; None if that is only assumed
    escaped_quotes: bool = False
    header_row: int | None = None
    align_header: str | None = None
    sheet: str | None = None
    decimal_comma: bool = False
    strip: str = ""
    missing: tuple[str, ...] = ()
    totals: str | None = None  # keep, drop, or the numbers of the rows to leave out
    target: str = ""
    fitting: bool = True

    def gaps(self, *, text: bool = False) -> tuple[str, ...]:
        """Among categories, NA may be a name, so there the user's words replace the usual ones."""
        usual = ("", GAP, NULL) if text and self.missing else MISSING
        return (*usual, *(word.strip() for word in self.missing))


def quoted(text: str) -> str:
    """As it would be typed in a shell."""
    return "'" + text.replace("'", "'\\''") + "'"
