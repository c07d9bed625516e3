"""A summary as a table, in text and in HTML."""

import html
import math
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from xpfit._data.array import to_host


class _Section(NamedTuple):
    title: str
    rows: list[list[str]]  # the first is the heading
    footer: list[str]


def as_text(summary: Any) -> str:
    blocks = [
        f"{printable(title)}\n\n{aligned(rows)}\n\n" + "\n".join(footer)
        for title, rows, footer in _sections(summary)
    ]
    return "\n\n".join([*blocks, *map(printable, summary.notes)])


def as_html(summary: Any) -> str:
    def cells(tag: str, row: list[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row) + "</tr>"

    parts = []
    for title, (heading, *body), footer in _sections(summary):
        rows = cells("th", heading) + "".join(cells("td", row) for row in body)
        parts.append(f"<table><caption>{html.escape(title)}</caption>{rows}</table>")
        parts.append("<p>" + "<br>".join(map(html.escape, footer)) + "</p>")
    parts += [f"<p>{html.escape(note)}</p>" for note in summary.notes]
    # The classes keep a notebook from reading dollar signs in names as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _sections(summary: Any) -> Iterator[_Section]:
    terms = len(summary.names)
    by_term = (
        summary.estimate,
        summary.stderr,
        summary.t,
        summary.p,
        *summary.confidence_interval(),
    )
    table = np.stack([to_host(x).reshape(terms, -1) for x in by_term], axis=-1)
    vif = [""] * summary.fit.has_intercept + [_number(x, 3) for x in to_host(summary.vif)]
    statistic = "t" if summary.cov == "classic" else "z"
    heading = ["", "estimate", "std. error", statistic, "p", "2.5%", "97.5%", "VIF"]
    labels = summary.fit.labels
    for j in range(table.shape[1]):
        target = labels.targets[j] if labels.targets else f"y{j}" if labels.several_targets else "y"
        rows = [
            [name, *map(_number, table[i, j], (6, 4, 3, 3, 4, 4)), vif[i]]
            for i, name in enumerate(summary.names)
        ]
        title = f"{target}: {summary.rows:,} rows, {summary.cov} standard errors"
        yield _Section(title, [heading, *rows], _footer(summary, j))


def _footer(summary: Any, target: int) -> list[str]:
    def of(name: str, digits: int = 4) -> str:
        return _number(to_host(getattr(summary, name)).reshape(-1)[target], digits)

    r2 = "R²" if summary.centred else "R² (not centred)"
    return [
        f"{r2} {of('r2')}, adjusted {of('adjusted_r2')}; residual standard error {of('sigma')}",
        f"F({summary.df_model}, {summary.df_resid}) {of('f')}, p {of('f_p', 3)}; "
        f"AIC {of('aic', 6)}, BIC {of('bic', 6)}",
    ]


def _number(value: float, digits: int) -> str:
    return "undefined" if math.isnan(value) else f"{value:.{digits}g}"


def aligned(rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """Columns of text, the first ``left`` of them flush left and the others flush right."""
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]

    def padded(place: int, cell: str) -> str:
        space = " " * (widths[place] - _width(cell))
        return cell + space if place < left else space + cell

    return "\n".join("  ".join(map(padded, range(len(row)), row)).rstrip() for row in rows)


def printable(text: str) -> str:
    """With escapes for the characters that a terminal would obey instead of showing."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(
        2 if unicodedata.east_asian_width(c) in "WF" else not unicodedata.combining(c) for c in text
    )
