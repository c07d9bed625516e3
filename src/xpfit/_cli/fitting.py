"""``xpfit fit``: from a table to a fit, its summary and its picture."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from xpfit._analysis.inference import summary
from xpfit._analysis.summary import Summary
from xpfit._backends import Backend, Native
from xpfit._cli import stream
from xpfit._cli.table import Table
from xpfit._data.array import to_host
from xpfit._data.rows import Labels
from xpfit._model import scores
from xpfit._model.fit import Fit, matrices
from xpfit._model.recipe import Recipe
from xpfit._solvers.accumulator import Accumulator

_MOST_DRAWN = 20_000


class Outcome(NamedTuple):
    summary: Summary
    left_out: int
    units: dict[str, str]  # by column
    test: dict[str, float] | None
    shown: Native  # a sample of the rows, with the target last, to draw


@dataclasses.dataclass
class _Collector:
    """Divides batches between training and test, and keeps what the report needs of them."""

    recipe: Recipe
    backend: Backend
    share: float
    rng: Any
    keys: Any  # draws the sample to plot, or None
    test: Accumulator = dataclasses.field(default_factory=Accumulator)
    shown: Native = None  # with a random key as the first column

    def training(self, batches: Iterator[Native]) -> Iterator[tuple[Native, Native]]:
        for values in batches:
            if held := round(self.share * len(values)):
                test, kept = np.split(self.rng.permutation(len(values)), [held])
                self.test.update(*self._arrays(values[test]))
                values = values[kept]
            if len(values):
                self._remember(values)
                yield self._arrays(values)

    def _arrays(self, values: Native) -> tuple[Native, Native]:
        X, y = self.recipe.expand(values[:, :-1]), values[:, -1]
        return self.backend.from_numpy(X), self.backend.from_numpy(y)

    def _remember(self, values: Native) -> None:
        if self.keys:
            keyed = np.column_stack([self.keys.random(len(values)), values])
            pool = keyed if self.shown is None else np.concatenate([self.shown, keyed])
            self.shown = pool[pool[:, 0].argsort()[:_MOST_DRAWN]]


def fit_table(
    table: Table,
    recipe: Recipe,
    solve: Callable[..., Fit],
    backend: Backend,
    share: float,
    seed: int,
    draws: bool,
) -> Outcome:
    names, reading = recipe.names(), stream.Pass(table, [*recipe.features, recipe.target])
    collector = _Collector(
        recipe,
        backend,
        share,
        np.random.default_rng(seed),
        np.random.default_rng(0) if draws else None,
    )
    batches = collector.training(stream.batches(reading.complete_rows(), len(names)))
    # With few columns the cores are needed for reading, and BLAS's threads would spin on them.
    with threadpool_limits(1 if len(names) <= 200 else None, "blas"):
        rows = _gathered(batches)
    if not rows:
        raise ValueError(f"--test {share} holds out all of the rows")
    if share and not collector.test.rows:
        raise ValueError(f"--test {share} holds out none of the rows")
    fit = dataclasses.replace(solve(*rows), labels=Labels(tuple(names), (recipe.target.name,)))
    test = _tested(fit, collector.test) if share else None
    units = reading.converter.units()
    return Outcome(summary(fit, *rows), reading.left_out, units, test, collector.shown)


def _gathered(batches: Iterator[tuple[Native, Native]]) -> tuple[Any, ...]:
    """What a solver takes. A single batch stays as it is, to be refined to the last digit."""
    first = list(itertools.islice(batches, 2))
    if len(first) < 2:
        return first[0] if first else ()
    rows = Accumulator()
    for X, y in itertools.chain(first, batches):
        rows.update(X, y)
    return (rows,)


def _tested(fit: Fit, rows: Accumulator) -> dict[str, float]:
    data = rows._compressed()
    r2, mse = scores.of_factor(data.backend, data.factor, *matrices(fit, data))
    return {"rows": rows.rows, "r2": float(r2[0, 0]), "rmse": math.sqrt(mse[0, 0])}


def as_json(outcome: Outcome, notes: list[str]) -> dict[str, Any]:
    found, fit = outcome.summary, outcome.summary.fit

    def by_name(names: Any, values: Native) -> dict[str, float | None]:
        return dict(zip(names, map(_number, to_host(values)), strict=True))

    return {
        "intercept": float(fit.intercept),
        "coef": by_name(fit.columns, fit.coef),
        "rows": found.rows,
        "rows_left_out": outcome.left_out,
        "stderr": by_name(found.names, found.stderr),
        "r2": _number(found.r2),
        "r2_centred": found.centred,
        "test": outcome.test,
        "notes": [*found.notes, *notes],
    }


def _number(value: Any) -> float | None:
    return float(value) if math.isfinite(value) else None


def draw(outcome: Outcome, recipe: Recipe, path: Path) -> None:
    import matplotlib

    matplotlib.use("agg")
    from xpfit import plot

    X, y = recipe.expand(outcome.shown[:, 1:-1]), outcome.shown[:, -1]
    ax = plot.fit(outcome.summary.fit, X, y, summary=outcome.summary)
    ax.figure.savefig(path, dpi=120)
    matplotlib.pyplot.close(ax.figure)
