"""What a benchmark found, as a table, as JSON and as a picture."""

import dataclasses
import itertools
import json
import os
from collections.abc import Iterator
from typing import Any

from xpfit._analysis.report import aligned
from xpfit._files import replacing

type Row = dict[str, Any]


@dataclasses.dataclass(frozen=True, repr=False)
class Results:
    """It prints as a table. ``rows`` has a dict per contender and size, in seconds and bytes."""

    machine: dict[str, Any]
    epochs: int
    rows: list[Row]

    def winners(self) -> list[Row]:
        """For each size, the fastest fit that is right."""
        best = (_winner(rows, "fit") for _, rows in self._by_case())
        return [row for row in best if row]

    def save(self, path: str | os.PathLike[str]) -> None:
        with replacing(path) as draft:
            draft.write_text(json.dumps(dataclasses.asdict(self), indent=1) + "\n")

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw the time to fit against m at the largest n, and against n at the largest m."""
        from matplotlib.figure import Figure

        rows = [row for row in self.rows if "median" in row and row["task"] == "fit"]
        dtypes = sorted({row["dtype"] for row in rows}, reverse=True)
        if not rows:
            raise ValueError("no fit was timed, so there is nothing to plot")
        figure = Figure(figsize=(12, 4.5 * len(dtypes)), layout="constrained")
        for dtype, pair in zip(dtypes, figure.subplots(len(dtypes), 2, squeeze=False), strict=True):
            for ax, (along, fixed) in zip(pair, (("m", "n"), ("n", "m")), strict=True):
                _draw(ax, [row for row in rows if row["dtype"] == dtype], along, fixed)
        figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right center")
        figure.supxlabel("A cross marks a wrong answer.", fontsize="small")
        with replacing(path) as draft:
            figure.savefig(draft, dpi=90)

    def __repr__(self) -> str:
        blocks = [f"{case}\n{self._table(rows)}" for case, rows in self._by_case()]
        wins = [[_case(row), _name(row), _time(row["median"])] for row in self.winners()]
        skips = dict.fromkeys(self._skips())
        blocks += [f"Fastest right fit\n{aligned(wins, left=2)}"] if wins else []
        return "\n\n".join(blocks + (["Skipped\n" + "\n".join(skips)] if skips else []))

    def _by_case(self) -> Iterator[tuple[str, list[Row]]]:
        timed = [row for row in self.rows if "median" in row]
        for case in dict.fromkeys(map(_case, timed)):
            yield case, [row for row in timed if _case(row) == case]

    def _table(self, rows: list[Row]) -> str:
        table = [["task", "contender", "median", "spread", "first call", "memory", "error", ""]]
        for task, title in (
            ("fit", "fit"),
            ("epochs", f"{self.epochs} epochs"),
            ("yardstick", "X.T @ X"),
        ):
            for row in sorted((r for r in rows if r["task"] == task), key=lambda r: r["median"]):
                spread = row["spread"] / row["median"] / 2
                memory = "" if row["memory"] is None else f"{row['memory'] / 1e6:,.0f} MB"
                error = "" if row.get("error") is None else f"{row['error']:.0e}"
                mark = "WRONG" if row.get("wrong") else "wins" if row is _winner(rows, task) else ""
                times = [_time(row["median"]), f"±{spread:.0%}", _time(row["first"])]
                table.append([title, _name(row), *times, memory, error, mark])
        return aligned(table, left=2)

    def _skips(self) -> Iterator[str]:
        for row in (row for row in self.rows if "skipped" in row):
            if row["skipped"].endswith(("not installed", "on this machine")):
                yield row["skipped"]
            else:
                who = f", {_name(row)}" if "solver" in row else ""
                yield f"{_case(row)}{who}: {row['skipped']}"


def _winner(rows: list[Row], task: str) -> Row | None:
    right = [row for row in rows if row["task"] == task and row.get("wrong") is False]
    return min(right, key=lambda row: row["median"], default=None)


def _case(row: Row) -> str:
    condition = f", condition {row['condition']:g}" if row["condition"] > 1 else ""
    return f"{row['m']:,}×{row['n']:,} {row['dtype']}{condition}"


def _name(row: Row) -> str:
    return (
        f"{row['backend']}{'' if row['device'] == 'cpu' else ' ' + row['device']} {row['solver']}"
    )


def _time(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def _draw(ax: Any, rows: list[Row], along: str, fixed: str) -> None:
    at = max(row[fixed] for row in rows)
    places = list(dict.fromkeys((row["backend"], row["device"]) for row in rows))
    styles = dict(
        zip(
            dict.fromkeys(row["solver"] for row in rows),
            itertools.cycle(["o-", "s--", "^:", "v:", "D:", "P:"]),
        )
    )
    for name in dict.fromkeys(map(_name, rows)):
        line = sorted(
            (r for r in rows if _name(r) == name and r[fixed] == at), key=lambda r: r[along]
        )
        if line:
            colour = f"C{places.index((line[0]['backend'], line[0]['device']))}"
            times = [row["median"] for row in line]
            ax.loglog(
                [row[along] for row in line],
                times,
                styles[line[0]["solver"]],
                color=colour,
                label=name,
            )
        for row in (row for row in line if row["wrong"]):
            ax.plot(row[along], row["median"], "kx", markersize=12)
    ax.set_title(f"{rows[0]['dtype']}, {fixed} = {at:,}")
    ax.set(xlabel={"m": "rows, m", "n": "columns, n"}[along], ylabel="seconds")
    ax.grid(alpha=0.3)
