"""What a benchmark found, as a table, as JSON and as a picture."""

import dataclasses
import json
import os
from collections.abc import Iterator
from typing import Any

from xpfit._analysis.report import aligned
from xpfit._bench.standings import Contest, Row, case_of, contests, name_of
from xpfit._files import replacing

_HEADING = [
    "task",
    "contender",
    "median",
    "spread",
    "speed-up",
    "first call",
    "memory",
    "error",
    "",
]
_KEY = "Speed-ups are over the fastest right peer or, if none ran, the slowest right contender."
_BUSY = "The machine was too busy with other programs to tell who wins."


@dataclasses.dataclass(frozen=True, repr=False)
class Results:
    """It prints as a table. ``rows`` has a dict per contender and size, in seconds and bytes."""

    machine: dict[str, Any]
    epochs: int
    rows: list[Row]

    def winners(self) -> list[Row]:
        """For each size, the fastest fit that is right."""
        return [each.right[0] for each in contests(self.rows, "fit").values() if each.right]

    def save(self, path: str | os.PathLike[str]) -> None:
        with replacing(path) as draft:
            draft.write_text(json.dumps(dataclasses.asdict(self), indent=1) + "\n")

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw the time to fit against m and against n, and who wins at each size."""
        from xpfit._bench.picture import drawn

        figure = drawn(self.rows)
        with replacing(path) as draft:
            figure.savefig(draft, dpi=90)

    def __repr__(self) -> str:
        cases = dict.fromkeys(case_of(row) for row in self.rows if "median" in row)
        blocks = [_described(self.machine), *map(self._table, cases)]
        if cases:
            blocks.append(_KEY)
        if wins := list(self._wins()):
            blocks.append(f"Fastest right fit\n{aligned(wins, left=2)}")
        if skips := dict.fromkeys(self._skips()):
            blocks.append("\n".join(["Skipped", *skips]))
        return "\n\n".join(blocks)

    def _table(self, case: str) -> str:
        titles = {"fit": "fit", "epochs": f"{self.epochs} epochs", "yardstick": "X.T @ X"}
        table, busy = [_HEADING], False
        for task, title in titles.items():
            contest = contests(self.rows, task).get(case, Contest([]))
            table += [[title, *_cells(contest, row)] for row in contest.rows]
            busy |= contest.busy
        return "\n".join([case, aligned(table, left=2), *[_BUSY] * busy])

    def _wins(self) -> Iterator[list[str]]:
        for case, contest in contests(self.rows, "fit").items():
            if leaders := contest.leaders:
                names = " = ".join(map(name_of, leaders)) + " (too busy to tell)" * contest.busy
                yield [case, names, _time(leaders[0]["median"])]

    def _skips(self) -> Iterator[str]:
        for row in (row for row in self.rows if "skipped" in row):
            if row["skipped"].endswith(("not installed", "on this machine")):
                yield row["skipped"]
            else:
                who = f", {name_of(row)}" if "solver" in row else ""
                yield f"{case_of(row)}{who}: {row['skipped']}"


def _described(machine: dict[str, Any]) -> str:
    threads = max((blas["num_threads"] for blas in machine["blas"]), default="unknown")
    hardware = [machine["cpu"], f"{machine['cores']} cores", f"BLAS threads: {threads}"]
    versions = [f"{name} {version}" for name, version in machine["versions"].items()]
    software = [machine["system"], f"Python {machine['python']}", *versions]
    return ", ".join(hardware + machine["gpus"]) + "\n" + ", ".join(software)


def _cells(contest: Contest, row: Row) -> list[str]:
    speed_up = contest.speed_up(row)
    return [
        name_of(row),
        _time(row["median"]),
        f"±{row['spread'] / row['median'] / 2:.0%}",
        "" if speed_up is None else f"{speed_up:.2f}×",
        _time(row["first"]),
        "" if row["memory"] is None else f"{row['memory'] / 1e6:,.0f} MB",
        "" if row.get("error") is None else f"{row['error']:.0e}",
        _mark(contest, row),
    ]


def _mark(contest: Contest, row: Row) -> str:
    if row.get("wrong"):
        return "WRONG"
    if contest.busy or row not in contest.leaders:
        return ""
    return "wins" if len(contest.leaders) == 1 else "tie"


def _time(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"
