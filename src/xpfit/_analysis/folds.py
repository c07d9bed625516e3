"""The folds of cross-validation, and the fits of all the rows but each of them."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from xpfit._backends import Array, Backend, Native, compiled
from xpfit._data.flaws import check_values
from xpfit._data.rows import Labels, Rows
from xpfit._data.source import Source
from xpfit._data.subsets import only
from xpfit._errors import Status
from xpfit._factor import factor as factors
from xpfit._factor import residual
from xpfit._factor.centre import Centre
from xpfit._factor.compress import compress
from xpfit._factor.factor import Compressed, Factor
from xpfit._factor.ladder import factorize
from xpfit._factor.system import System, solve_closely
from xpfit._floats.precision import aims, tiny
from xpfit._solvers.goal import Goal, judge
from xpfit._solvers.refine import as_solution, refine
from xpfit._solvers.solution import Solution


class Division(NamedTuple):
    """Runs of rows, after a shuffle if there is a seed."""

    lengths: Native
    seed: int | None

    def order(self) -> Native:
        m = self.lengths.sum()
        if self.seed is None:
            return np.arange(m)
        return np.random.default_rng(self.seed).permutation(m)

    def folds(self) -> list[Native]:
        return np.split(self.order(), self.lengths.cumsum()[:-1])

    def rows_of(self, rows: Rows, fold: Native) -> Rows:
        if self.seed is None:
            start, stop = int(fold[0]), int(fold[-1]) + 1
            return rows.holding(rows.backend.blocks.cut(rows.arrays, start, stop))
        return only(rows, np.sort(fold))


def factor_of(source: Source, rows: Rows) -> Factor:
    """The factor of some of a source's rows."""
    factor, status, _ = compress(Source(rows, source.dtype, Labels()))
    if source.backend.any(status != Status.OK.value):
        check_values(source)
        raise ValueError("weights are all zero in one of the folds")
    return factor


def fold_factors(source: Source, division: Division) -> Factor:
    """Each fold's factor, stacked. If the rows are few, the folds are one stack already."""
    be, m, lengths = source.backend, source.shape[0], division.lengths
    if source.rows.sparse or m > be.blocks.size(source.shape):
        each = (factor_of(source, division.rows_of(source.rows, x)) for x in division.folds())
        return _mapped(lambda *x: be.xp.stack(x), *(factors.square(be, one) for one in each))
    steps, starts = np.arange(lengths[0]), lengths.cumsum() - lengths
    places = division.order()[np.minimum(starts[:, None] + steps, m - 1)]
    rows = only(source.rows, places)
    present = be.from_numpy((steps < lengths[:, None])[..., None], be.widest)  # pads short folds
    return factors.square(be, factor_of(source, rows.reweighted(present)))


def fit_all_but_each(
    source: Source, division: Division, held: Factor, ridge: float, intercept: bool
) -> Solution | None:
    """The stacked fits, from the folds' factors. None if the folds differ too much to share."""
    be, aim = source.backend, aims(source.backend, source.dtype)
    others = _all_but_each(be, held, len(division.lengths))
    peaks = be.peaks(others.R)
    if be.any((peaks > 0) & (peaks < tiny(be) ** 0.25 * be.xp.max(peaks, axis=0))):
        return None  # no one unit would let them all be squared
    system = factorize(Compressed(be, others, source.dtype, source.labels), ridge, intercept, 0.0)
    estimate, goal = solve_closely(be, system), Goal(aim, each=False, leeway=aim.leeway)
    if not be.any(judge(be, system, estimate, goal).unsettled):
        return as_solution(be, system, estimate, source.dtype)
    system, far_apart = _about_one_shift(be, system)
    if be.any(far_apart):
        return None
    training = _Training(source.rows, source.dtype, source.labels, division)
    return refine(training, system, ridge, intercept, goal)


@dataclass
class _Training(Source):
    """Refines all the fits in one pass. Each fold's sums go to every fit but its own."""

    division: Division

    def fold(self, kernel: Any, merge: Any, *args: Any, size: int = 0) -> Any:  # type: ignore[override]
        be, (point, *precision) = self.backend, args
        # With one shift and scale for all the fits, each block is cut into slices only once.
        point = point._replace(shift=point.shift[0, ...], spread=be.xp.max(point.spread, axis=0))
        numbers = np.arange(len(self.division.lengths))[:, None, None]
        units = self.rows.units  # a block's weights come in these, but it may have none
        unit = units.weights if units and self.rows.weights is None else 1.0

        def each_fold() -> Iterator[residual.Sums]:
            for number, fold in enumerate(self.division.folds()):
                part = Source(self.division.rows_of(self.rows, fold), self.dtype, self.labels)
                sums = part.fold(kernel, merge, point, *precision, size=size)
                yield _weighted(be, sums, unit * be.from_numpy(numbers != number, be.widest))

        return functools.reduce(functools.partial(merge, be), each_fold())


@compiled
def _weighted(be: Backend, sums: residual.Sums, weights: Array) -> residual.Sums:
    def weighted(x: Array) -> Array:
        return be.xp.where(weights > 0, weights * x, 0.0)

    return residual.Sums(*((weighted(high), weighted(low)) for high, low in sums))


@compiled
def _about_one_shift(be: Backend, system: System) -> tuple[System, Array]:
    """The systems about the first one's shift, and whether that would cost any of them digits."""
    xp, (weight, shift, offset), n = be.xp, system.factor.centre, system.norms.shape[-1]
    common = xp.broadcast_to(shift[:1, ...], shift.shape)
    centre = Centre(weight, common, offset + (shift - common))
    reach = xp.sqrt(weight) * xp.abs(centre.offset[..., :n])
    far_apart = xp.maximum(reach, xp.max(system.norms, axis=0)) > 8 * system.norms
    return system._replace(factor=system.factor._replace(centre=centre)), far_apart


@compiled
def _all_but_each(be: Backend, held: Factor, folds: int) -> Factor:
    """For each fold, the factor of the ``folds - 1`` after it in a circle, in log(folds) merges."""

    def later(window: Factor, by: int) -> Factor:
        return _mapped(lambda x: be.xp.concat([x[by:, ...], x[:by, ...]]), window)

    window, length = held, 1
    for bit in bin(folds - 1)[3:]:
        window, length = factors.merge(be, window, later(window, length)), 2 * length
        if bit == "1":
            window, length = factors.merge(be, window, later(held, length)), length + 1
    return later(window, 1)


def _mapped(function: Any, *given: Any) -> Any:
    """``function`` of each array of these factors in turn."""
    if not isinstance(given[0], tuple):
        return function(*given)
    return type(given[0])(*(_mapped(function, *same) for same in zip(*given, strict=True)))
