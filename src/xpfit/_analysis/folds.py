"""The folds of cross-validation, and the fits of all the rows but each of them."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from xpfit._backends import SPARSE, Array, Backend, compiled
from xpfit._backends.standard import Kernel
from xpfit._data.flaws import check_values
from xpfit._data.rows import Labels, Rows, Source
from xpfit._data.subsets import taken
from xpfit._factor import factor as factors
from xpfit._factor import ladder, residual
from xpfit._factor.factor import Compressed, Factor
from xpfit._factor.moments import Centre
from xpfit._factor.system import System
from xpfit._factor.units import penalty
from xpfit._floats.precision import targets, tiny
from xpfit._solvers import refine
from xpfit._solvers.answer import Answer, from_estimate


class Division(NamedTuple):
    """Runs of rows, after a shuffle if there is a seed."""

    lengths: Array
    seed: int | None

    def order(self) -> Array:
        m = self.lengths.sum()
        if self.seed is None:
            return np.arange(m)
        return np.random.default_rng(self.seed).permutation(m)

    def folds(self) -> list[Array]:
        return np.split(self.order(), self.lengths.cumsum()[:-1])

    def rows_of(self, rows: Rows, fold: Array) -> Rows:
        if self.seed is None:
            X, y, weights = rows.backend.rows(rows[1:4], int(fold[0]), int(fold[-1]) + 1)
        else:
            X, y, weights = (taken(x, np.sort(fold)) for x in rows[1:4])
        return rows._replace(X=X, y=y, weights=weights)


def factor_of(source: Source, rows: Rows) -> Factor:
    """The factor of some of a source's rows."""
    factor, status = ladder.compress(Source(rows, source.dtype, Labels()))
    if source.backend.any(status != 0):
        check_values(source)
        raise ValueError("weights are all zero in one of the folds")
    return factor


def fold_factors(source: Source, division: Division) -> Factor:
    """Each fold's factor, stacked. If the rows are few, the folds are one stack already."""
    be, m, lengths = source.backend, source.shape[0], division.lengths
    if be is SPARSE or m > be.block_rows(source.shape):
        each = (factor_of(source, division.rows_of(source.rows, x)) for x in division.folds())
        return _mapped(lambda *x: be.xp.stack(x), *(factors.square(be, one) for one in each))
    steps, starts = np.arange(lengths[0]), lengths.cumsum() - lengths
    places = division.order()[np.minimum(starts[:, None] + steps, m - 1)]
    X, y, weights = (taken(x, places) for x in source.rows[1:4])
    present = be.from_numpy((steps < lengths[:, None])[..., None], be.widest)  # pads short folds
    weights = present if weights is None else present * be.cast(weights)
    return factors.square(be, factor_of(source, Rows(be, X, y, weights)))


def fit_all_but_each(
    source: Source, division: Division, held: Factor, ridge: float, intercept: bool
) -> Answer | None:
    """The stacked fits, from the folds' factors. None if the folds differ too much to share."""
    be, aims = source.backend, targets(source.backend, source.dtype)
    others = _all_but_each(be, held, len(division.lengths))
    peaks = be.peaks(others.R)
    if be.any((peaks > 0) & (peaks < tiny(be) ** 0.25 * be.xp.max(peaks, axis=0))):
        return None  # no one unit would let them all be squared
    merged = Compressed(Rows(be, others.R, others.qy), source.dtype, source.labels, others)
    safe, system, status = ladder.decompose(merged, ridge, intercept, aims.factor)
    units, goal = safe.rows.units, refine.Goal(aims, each=False, leeway=aims.leeway)
    estimate = refine.on_factor(be, system)
    if be.any(refine.judge(be, system, estimate, goal).unsettled):
        system, far_apart = _about_one_shift(be, system)
        if be.any(far_apart):
            return None
        rows = _Training(source.rows._replace(units=units), source.dtype, source.labels, division)
        estimate = refine.refine(rows, system, penalty(units, ridge), intercept, goal)
    return from_estimate(be, system, estimate, status, units, source.dtype)


@dataclass
class _Training(Source):
    """Refines all the fits in one pass. Each fold's sums go to every fit but its own."""

    division: Division

    def fold(self, kernel: Kernel, combine: Kernel, *args: Any, size: int = 0) -> residual.Sums:
        be, (point, *precision) = self.backend, args
        # With one shift and scale for all the fits, each block is cut into slices only once.
        point = point._replace(shift=point.shift[0, ...], spread=be.xp.max(point.spread, axis=0))
        numbers = np.arange(len(self.division.lengths))[:, None, None]
        units = self.rows.units  # a block's weights come in these, but it may have none
        unit = units.weights if units and self.rows.weights is None else 1.0

        def each_fold() -> Iterator[residual.Sums]:
            for number, fold in enumerate(self.division.folds()):
                part = Source(self.division.rows_of(self.rows, fold), self.dtype, self.labels)
                sums = part.fold(kernel, combine, point, *precision, size=size)
                yield _weighted(be, sums, unit * be.from_numpy(numbers != number, be.widest))

        return functools.reduce(functools.partial(combine, be), each_fold())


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


def _mapped(function: Any, *given: Factor) -> Factor:
    arrays = [function(*same) for same in zip(*((*f.centre, *f[1:]) for f in given), strict=True)]
    return Factor(Centre(*arrays[:3]), *arrays[3:])
