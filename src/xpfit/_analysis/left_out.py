"""The exact error of leaving out each row in turn, for every ridge of a spectrum.

Leaving a row out divides its residual r by 1 - h, where h is its leverage. A further ridge only
adds to both, so nothing is subtracted but at the base. There, for a row of leverage near 1, the
two come from the other rows instead. Where even that is too rough, the row is really left out.
"""

import math
from typing import NamedTuple

import numpy as np

from xpfit._analysis.design import Design, leverage
from xpfit._analysis.spectrum import Spectrum, spectra
from xpfit._backends import Array, Backend, Native, Number, compiled
from xpfit._data.rows import Rows, add
from xpfit._data.source import Source
from xpfit._data.subsets import only, without
from xpfit._factor.system import solve_closely
from xpfit._factor.units import penalty
from xpfit._floats.precision import aims

_PIVOTAL = 0.99  # the leverage beyond which 1 - h has lost too many digits


class _Model(NamedTuple):
    design: Design
    loads: Array  # (q, k): y along the whitened columns
    coef: Array  # at the base
    shrinkage: Array  # (ridges, q, 1)


class _Whitened(NamedTuple):
    D: Array  # rows of the whitened design
    r: Array  # their residuals at the base


class _Pivotal(NamedTuple):
    """The rows of leverage near 1 in a part of a source."""

    rows: _Whitened
    places: Native  # within their part, in NumPy


def errors(spectrum: Spectrum) -> Array:
    """(ridges, 1, k): the mean squared error, infinite if some row cannot be predicted.

    It is in the units of the spectrum.
    """
    source, system, be = _source(spectrum), spectrum.system, spectrum.data.backend
    design = Design(system.factor.centre, system.inverse, float(spectrum.intercept))
    coef = solve_closely(be, system).coef
    model = _Model(design, system.factor.qy, coef, spectrum.shrinkage(spectrum.ridges))
    width = max(source.shape[-1], len(spectrum.ridges) * model.loads.shape[1])
    squares, others = source.fold(_of_ordinary, add, model, size=be.blocks.size((1, width)))
    if be.any(others > 0):
        squares = squares + _of_pivotal(spectrum, model)
    return squares / design.centre.weight


def _source(spectrum: Spectrum) -> Source:
    assert isinstance(spectrum.data, Source)
    return spectrum.data.in_units(spectrum.system.units)


@compiled
def _whitened(block: Rows, model: _Model) -> _Whitened:
    be, design = block.backend, model.design
    X, y, ones = design.shifted(block)
    r = y - X @ model.coef - ones * design.centre.level(model.coef)
    return _Whitened(design.whiten(be, X, ones), r)


def _at_ridges(be: Backend, model: _Model, rows: _Whitened, left: Array) -> tuple[Array, Array]:
    """r as (ridges, k, rows) and 1 - h as (ridges, 1, rows), given ``left``, the base's 1 - h."""
    xp, U, (ridges, q, _), k = be.xp, rows.D[:, 1:].mT, model.shrinkage.shape, rows.r.shape[1]
    released = xp.reshape((model.shrinkage * model.loads).mT, (ridges * k, q)) @ U
    left = left + model.shrinkage[..., 0] @ (U * U)
    return rows.r.mT + xp.reshape(released, (ridges, k, -1)), left[:, None, :]


def _of_ordinary(block: Rows, model: _Model) -> tuple[Array, Array]:
    """Their squared errors, and how many of the rows are not ordinary."""
    be, rows = block.backend, _whitened(block, model)
    h = be.squares(rows.D.mT)
    r, left = _at_ridges(be, model, rows, be.xp.where(h > _PIVOTAL, math.inf, 1 - h))
    return be.squares((r / left).mT), be.xp.sum(be.cast(h > _PIVOTAL), keepdims=True)


def _of_pivotal(spectrum: Spectrum, model: _Model) -> Array:
    source, system, be = _source(spectrum), spectrum.system, spectrum.data.backend
    in_one_part = source.undivided
    found = _pivotal(source.rows, model) if in_one_part else source.reduce(_pivotal, _joined, model)
    assert found is not None
    sums = source.fold(_reach, add, model, found.rows.D)
    ridge = penalty(source.rows.units, spectrum.base)
    rows, left = _from_the_others(be, model, found.rows, sums, ridge, system.error)
    allowed = aims(be, source.dtype).rough_loss
    squares, rough = _where_sharp(be, model, rows, left, system.factor.rest, system.error / allowed)
    if be.any(rough) and not in_one_part:
        raise TypeError("some rows have a leverage so near 1 that ridge_cv needs them in memory")
    for place in found.places[be.to_numpy(rough)]:
        squares = squares + _by_refitting(spectrum, place)
    return squares


def _pivotal(rows: Rows, model: _Model) -> _Pivotal | None:
    places = np.flatnonzero(rows.backend.to_numpy(leverage(rows, model.design)) > _PIVOTAL)
    return _Pivotal(_whitened(_block(rows, places), model), places) if len(places) else None


def _block(rows: Rows, places: Native) -> Rows:
    return only(rows, places).ready()


def _joined(be: Backend, a: _Pivotal | None, b: _Pivotal | None) -> _Pivotal | None:
    if a is None or b is None:
        return a or b
    rows = _Whitened(*map(be.xp.concat, zip(a.rows, b.rows, strict=True)))
    return _Pivotal(rows, np.concatenate([a.places, b.places]))


def _reach(block: Rows, model: _Model, pivots: Array) -> tuple[Array, Array]:
    """Σ H² and Σ H r over the ordinary rows, for the projection's column H of each pivotal row."""
    be, rows = block.backend, _whitened(block, model)
    H = (rows.D @ pivots.mT) * be.cast(be.squares(rows.D.mT) <= _PIVOTAL).mT
    return be.squares(H), be.algebra.cross(H, rows.r)


@compiled
def _from_the_others(
    be: Backend,
    model: _Model,
    rows: _Whitened,
    sums: tuple[Array, Array],
    ridge: Number,
    error: Array,
) -> tuple[_Whitened, Array]:
    """As H is a projection, h (1 - h) = Σ H² and h r = -Σ H r, summed over all other rows."""
    xp, inverse, h = be.xp, model.design.inverse, be.squares(rows.D.mT)
    H = (rows.D @ rows.D.mT) * (1 - be.diagonal(xp.ones_like(h)))
    squares, products = sums[0] + be.squares(H), sums[1] + H @ rows.r
    squares = xp.where(squares > (4 * error) ** 2, squares, 0.0)  # or else the leverage is 1
    # The base ridge amounts to n more rows, whose residuals are the shrunk coefficients.
    roots = xp.sqrt(xp.zeros_like(inverse[:, :1].mT) + ridge).mT
    H, r = roots * (inverse @ rows.D[:, 1:].mT), -roots * model.coef
    squares, products = squares + be.squares(H), products + H.mT @ r
    return rows._replace(r=-products / h.mT), squares / h


@compiled
def _where_sharp(
    be: Backend, model: _Model, rows: _Whitened, left: Array, rest: Array, margin: Array
) -> tuple[Array, Array]:
    """The squared errors of the rows whose r and 1 - h stand clear of rounding, and the others."""
    xp, (r, left) = be.xp, _at_ridges(be, model, rows, left)
    taken_out = xp.sum(model.shrinkage * model.loads**2, axis=-2, keepdims=True)
    residual = xp.sqrt(rest**2 + taken_out).mT
    rough = (xp.sqrt(left) < margin) | (xp.abs(r) < margin * residual)
    rough = xp.any(rough & (left > 0), axis=(0, 1))
    errors = xp.where(left > 0, xp.where(rough, 0.0, r / left), math.inf)
    return be.squares(errors.mT), rough


def _by_refitting(spectrum: Spectrum, place: int) -> Array:
    """One row's weighted, squared errors, in the units of the spectrum."""
    source, be, units = _source(spectrum), spectrum.data.backend, spectrum.system.units
    row = _block(source.rows._replace(units=None), np.array([place]))
    others = spectra(without(source, np.array([place])), spectrum.ridges, spectrum.intercept)
    fits = [each.solve(each.ridges) for each in others]
    r = be.xp.concat([be.cast(row.X) @ fit.coef + fit.intercept - be.cast(row.y) for fit in fits])
    weight = 1.0 if row.weights is None else row.weights
    return weight * r**2 if units is None else weight * units.weights * (r * units.y) ** 2
