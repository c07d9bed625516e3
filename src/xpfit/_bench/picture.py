"""The times to fit against m and against n, and who wins where."""

import itertools
from typing import Any, NamedTuple

from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from xpfit._bench.standings import Row, contests, name_of, place_of

_AXES = {"m": "rows, m", "n": "columns, n"}
_KEY = (
    "Bars span the quartiles. A hollow marker is JAX's first call, which compiles. "
    "A cross marks a wrong answer."
)


class _Styles(NamedTuple):
    colours: dict[str, str]  # by backend and device
    lines: dict[str, str]  # by solver


def drawn(rows: list[Row]) -> Figure:
    """A row of three panels for each dtype."""
    rows = [row for row in rows if "median" in row and row["task"] == "fit"]
    if not rows:
        raise ValueError("no fit was timed, so there is nothing to plot")
    places, solvers = dict.fromkeys(map(place_of, rows)), dict.fromkeys(r["solver"] for r in rows)
    styles = _Styles(
        colours={place: f"C{index}" for index, place in enumerate(places)},
        lines=dict(zip(solvers, itertools.cycle(["o-", "s--", "^:", "v:", "D:", "P:"]))),
    )
    dtypes = sorted({row["dtype"] for row in rows}, reverse=True)
    figure = Figure(figsize=(16, 4.5 * len(dtypes)), layout="constrained")
    for dtype, panels in zip(dtypes, figure.subplots(len(dtypes), 3, squeeze=False), strict=True):
        own = [row for row in rows if row["dtype"] == dtype]
        _times(panels[0], own, "m", "n", styles)
        _times(panels[1], own, "n", "m", styles)
        _winners(panels[2], own, styles)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right center")
    figure.supxlabel(_KEY, fontsize="small")
    return figure


def _times(ax: Any, rows: list[Row], along: str, fixed: str, styles: _Styles) -> None:
    """At the largest of the ``fixed`` size."""
    at = max(row[fixed] for row in rows)
    rows = sorted((row for row in rows if row[fixed] == at), key=lambda row: row[along])
    for name in dict.fromkeys(map(name_of, rows)):
        line = [row for row in rows if name_of(row) == name]
        colour, style = styles.colours[place_of(line[0])], styles.lines[line[0]["solver"]]
        sizes, medians, firsts = ([row[key] for row in line] for key in (along, "median", "first"))
        spreads = [row["spread"] / 2 for row in line]
        ax.errorbar(sizes, medians, spreads, fmt=style, color=colour, capsize=3, label=name)
        if line[0]["backend"] == "jax":
            ax.plot(sizes, firsts, style[0], color=colour, fillstyle="none")
    for row in (row for row in rows if row["wrong"]):
        ax.plot(row[along], row["median"], "kx", markersize=12)
    ax.set_title(f"{rows[0]['dtype']}, {fixed} = {at:,}")
    ax.set(xscale="log", yscale="log", xlabel=_AXES[along], ylabel="seconds")
    ax.grid(alpha=0.3)


def _winners(ax: Any, rows: list[Row], styles: _Styles) -> None:
    """A cell for each size, in the colour of the backend that wins it, or grey for a tie."""
    ms, ns = (sorted({row[size] for row in rows}) for size in "mn")
    for contest in contests(rows, "fit").values():
        x, y = ms.index(contest.rows[0]["m"]), ns.index(contest.rows[0]["n"])
        places = list(dict.fromkeys(map(place_of, contest.leaders)))
        clear = len(places) == 1 and not contest.busy
        colour = styles.colours[places[0]] if clear else "grey"
        ax.add_patch(Rectangle((x - 0.48, y - 0.48), 0.96, 0.96, color=colour, alpha=0.35))
        names = [name_of(row).replace(" ", "\n", clear) for row in contest.leaders[:3]]
        text = "too busy" if contest.busy else "\n".join(names) or "all wrong"
        ax.text(x, y, text, ha="center", va="center", fontsize="x-small")
    ax.set_xticks(range(len(ms)), [f"{m:,}" for m in ms])
    ax.set_yticks(range(len(ns)), [f"{n:,}" for n in ns])
    ax.set(xlim=(-0.5, len(ms) - 0.5), ylim=(-0.5, len(ns) - 0.5))
    ax.set(title="The fastest right fit", xlabel=_AXES["m"], ylabel=_AXES["n"])
