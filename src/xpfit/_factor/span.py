"""Where the solution of least norm lies: the row space, in the caller's units.

Every column is expressed by the largest independent ones, and the row space is built from that.
Projecting along singular vectors would do in exact arithmetic. But their rounding errors, carried
into the caller's units, can swamp a column that is much smaller than another.

Throughout, F is the factor with its columns in units of their noise, and a column's ``size`` is
the logarithm of its noise over the price of a unit of its coefficient.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from xpfit._backends import Array, Backend
from xpfit._data.rows import Units
from xpfit._factor import graded, rank
from xpfit._factor.pivots import combinations, pivots
from xpfit._floats import twofold
from xpfit._floats.precision import eps, factoring_noise, tiny

_GAP = 100  # by this factor the weakest direction exceeds the noise, in a spectrum that has a gap
_TYPICAL = 1 / 8  # of the noise, which is a bound. More damping than this would bias the fit


class Span(NamedTuple):
    basis: Array  # (n, q): the solution of least norm is a combination of these columns
    kept: Array  # whether each of them is used; the others are zero and come last
    rank: Array
    dependent: Array  # whether each column of X takes part in a dependence
    bent: Array  # whether the norm is not the caller's
    damping: Array  # to be added to each column's penalty


class _Spanning(NamedTuple):
    """Rows that span what F's do, in units of their noise."""

    rows: Array
    tail: Array | None
    negligible: Array  # the squares below which a column counts as dependent on others


def rows_within(be: Backend, basis: Array, kept: Array, R: Array, root_ridge: Array) -> Array:
    """R's rows and then the ridge's, in a basis."""
    # Unit rows stand in for the unused columns of the basis, so that no shape depends on rank.
    unused = be.diagonal(be.cast(~kept))
    return be.xp.concat([R @ basis, root_ridge.mT * basis, unused], axis=-2)


def row_space(
    be: Backend, R: Array, tail: Array | None, noise: Array, units: Units | None, penalty: Array
) -> Span:
    """The span for the least norm in the caller's units, unless that would let noise fit y.

    It would where the spectrum has no gap. The norm then counts each coefficient by its column's
    noise. Under a ridge no direction is cut off, which would raise J: the noise damps it instead.
    """
    xp, held = be.xp, rank.holds(be, penalty, noise)
    noise = xp.where(noise > 0, noise, 1.0)
    if tail is not None:  # the nearest power of two, so that R and its tail divide exactly
        noise = twofold.power_of_two(be, math.sqrt(2) * noise)
    F, root_ridge = R / noise, xp.sqrt(xp.zeros_like(noise) + penalty) / noise
    V, values, kept = _directions(be, F, held)
    weakest = xp.min(xp.where(values > 1, values, math.inf), axis=-1, keepdims=True)
    has_ridge = xp.any(root_ridge > 0, axis=-1, keepdims=True)
    if tail is None:
        rows = _spanning_tall(be, F, V, weakest, has_ridge)
    else:
        rows = _spanning_wide(be, F, tail / noise, values, kept, weakest)
    size = xp.log(noise) if units is None else xp.log(noise) - xp.log(units.X)
    basis, dependent = _least_norm(be, rows, pivots(be, V, kept, size, rows.negligible), kept, size)
    basis, bent = _whitened(be, basis, kept, F, root_ridge)
    damped = bent & has_ridge

    def by_noise(basis: Array) -> Array:
        typical = xp.full_like(root_ridge, _TYPICAL)
        scale = 1 / xp.hypot(root_ridge, typical)  # so that the whole penalty is 1
        every_row = scale.mT * xp.linalg.qr((F * scale).mT)[0]
        return xp.where(damped, every_row, xp.where(bent, V.mT, basis))

    return Span(
        basis=be.branch(bent, by_noise, basis) / noise.mT,
        kept=kept | damped,
        rank=xp.sum(be.cast(kept), axis=-1, keepdims=True),
        dependent=dependent,
        bent=bent,
        damping=xp.where(damped, (_TYPICAL * noise) ** 2, 0.0),
    )


def _spanning_tall(be: Backend, F: Array, V: Array, weakest: Array, has_ridge: Array) -> _Spanning:
    """F itself, or its singular vectors where its noise must not be taken for zeros.

    Without a gap most entries of T could be noise. Under a ridge, zeros for them would raise J.
    """
    xp, by_vectors = be.xp, has_ridge & (weakest < _GAP)
    rows = xp.where(by_vectors, V / factoring_noise(be), F)
    negligible = xp.where(by_vectors, factoring_noise(be) ** 1.5, 16 / weakest**2 + eps(be) ** 0.5)
    return _Spanning(rows, None, negligible)


def _spanning_wide(
    be: Backend, F: Array, tail: Array, values: Array, kept: Array, weakest: Array
) -> _Spanning:
    """Each row of a graded factor in units of its own noise, which is far below the columns'."""
    xp = be.xp
    spread = values[..., :1] / weakest / graded.tail_gain(be, F.shape[-2])
    own_noise = factoring_noise(be) * xp.clip(spread, min=eps(be), max=1.0) * values
    scale = xp.where(kept, 1 / twofold.power_of_two(be, own_noise), 0.0).mT
    return _Spanning(F * scale, tail * scale, xp.full_like(weakest, factoring_noise(be) ** 1.5))


def _whitened(
    be: Backend, basis: Array, kept: Array, F: Array, root_ridge: Array
) -> tuple[Array, Array]:
    """The basis in which the rows are orthonormal, and whether noise could fit y within it.

    That is B T⁻¹, where QT = [F; √ridge] B. Noise adds its squares, ‖B T⁻¹‖², to columns of norm 1.
    """
    xp = be.xp

    def once_more(_: Any, state: tuple[Array, Array]) -> tuple[Array, Array]:
        basis, _ = state
        triangle = be.algebra.qr_upper(rows_within(be, basis, kept, F, root_ridge))
        basis = basis @ be.algebra.invert_upper(triangle)
        squares = be.squares(rows_within(be, basis, kept, F, root_ridge))
        normal = xp.all(xp.abs(squares - 1) < 0.25, axis=-1, keepdims=True)
        of_noise = xp.sum(be.squares(basis), axis=-1, keepdims=True)
        return basis, ~(normal & (of_noise < 1))

    start = basis, be.full((*kept.shape[:-1], 1), True, xp.bool)
    return be.loop(once_more, start, lambda state: state[1], 2)  # near parallels take two rounds


def _directions(be: Backend, F: Array, held: Array) -> tuple[Array, Array, Array]:
    """F's right singular vectors, zero where they do not count; its values; and which count."""
    xp = be.xp
    if F.shape[-2] >= F.shape[-1]:
        _, values, V, kept = rank.beyond_noise(be, F)
        return V * be.cast(kept).mT, values, kept
    # A wide factor is graded: its rows are the singular directions, exact beyond what an SVD gives.
    values, (Q, triangle) = xp.sqrt(be.squares(F.mT)), xp.linalg.qr(F.mT)
    numbers = be.from_numpy(np.arange(1, F.shape[-2] + 1), be.widest)
    above_noise = xp.sum(be.cast(values > 1), axis=-1, keepdims=True)
    # A ridge that outweighs the noise makes every direction count. But a row that is repeated, or
    # has no weight, brings none: its place holds a trace of the others, which may exceed the noise.
    is_new = xp.abs(be.diagonal_of(triangle)) > eps(be) ** 1.6 * values[..., :1]
    all_there_are = xp.max(numbers * be.cast(is_new), axis=-1, keepdims=True)
    kept = numbers <= xp.where(held, all_there_are, xp.minimum(above_noise, all_there_are))
    return (Q * be.cast(kept)).mT, values, kept


def _least_norm(
    be: Backend, spanning: _Spanning, chosen: Array, kept: Array, size: Array
) -> tuple[Array, Array]:
    """A basis, and whether each column is dependent.

    Let F = F[:, chosen] T, and s be the sizes. The least-norm θ with T diag(s) θ = u is
    diag(s) Tᵀ z for some z. In units of noise that is diag(s²) Tᵀ z, whose columns are the basis.
    """
    xp = be.xp
    ratio = xp.exp(xp.clip(2 * (size - chosen @ size.mT), max=-math.log(tiny(be)) / 2))
    T, clean = combinations(be, spanning.rows, spanning.tail, chosen, kept, ratio)
    # Zeros are right where columns depend on a few others. Elsewhere they would spoil the relation,
    # and are kept only where the ratio would magnify an error more.
    misfit = be.squares((spanning.rows @ chosen.mT) @ (T - clean))
    T = xp.where((4 * misfit < 1 + be.squares(T)) | (ratio > 1e4), clean, T)
    left_out = xp.sum(chosen, axis=-2, keepdims=True) == 0
    drawn_on = be.squares((T - chosen).mT) @ chosen > 0
    basis = (T * ratio).mT
    return basis / (be.peaks(basis) + tiny(be)), left_out | drawn_on
