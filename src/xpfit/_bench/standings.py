"""Who has won at each size, by how much, and what things are called."""

from typing import Any, NamedTuple

from xpfit._bench.contenders import CONTENDERS

type Row = dict[str, Any]


class Contest(NamedTuple):
    """The timed rows of one task on one case, fastest first."""

    rows: list[Row]

    @property
    def right(self) -> list[Row]:
        return [row for row in self.rows if row.get("wrong") is False]

    @property
    def leaders(self) -> list[Row]:
        """The fastest right one, and any whose spread overlaps with its own."""
        right = self.right
        return [row for row in right if _overlap(right[0], row)]

    @property
    def busy(self) -> bool:
        """Whether other programs took so much of the machine that the order means little."""
        return any(row["busy"] for row in self.rows)

    def speed_up(self, row: Row) -> float | None:
        """Over the fastest right peer or, if there is none, over the slowest right contender."""
        peers = [each for each in self.right if CONTENDERS[each["solver"]].is_peer]
        baseline = peers[:1] or self.right[-1:]
        return baseline[0]["median"] / row["median"] if baseline else None


def _overlap(faster: Row, slower: Row) -> bool:
    return slower["median"] - slower["spread"] / 2 <= faster["median"] + faster["spread"] / 2


def contests(rows: list[Row], task: str) -> dict[str, Contest]:
    """By the name of their case."""
    found: dict[str, list[Row]] = {}
    for row in rows:
        if "median" in row and row["task"] == task:
            found.setdefault(case_of(row), []).append(row)
    return {case: Contest(sorted(found[case], key=lambda row: row["median"])) for case in found}


def case_of(row: Row) -> str:
    details = [
        f"{row['m']:,}×{row['n']:,} {row['dtype']}",
        row["table"],
        row["condition"] > 1 and f"condition {row['condition']:g}",
        row["targets"] > 1 and f"{row['targets']:,} targets",
        row["ridge"] and f"ridge {row['ridge']:g}",
    ]
    return ", ".join(filter(None, details))


def place_of(row: Row) -> str:
    return row["backend"] if row["device"] == "cpu" else f"{row['backend']} {row['device']}"


def name_of(row: Row) -> str:
    return f"{place_of(row)} {row['solver']}"
