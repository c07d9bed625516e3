"""More columns than rows: solve with the m×m products of the rows, a block of columns at a time.

With Z the centred, weighted X and y likewise, the solution of least norm is

    θ = Zᵀa,    where (ZZᵀ + ridge I) a = y.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xpfit._backends import Array, Backend, Number, compiled
from xpfit._data.prepare import whole
from xpfit._data.rows import Rows, add
from xpfit._data.source import Source
from xpfit._errors import Status
from xpfit._floats.norms import spectral_norm
from xpfit._floats.precision import ROUNDING, aims, eps, rounding, tiny
from xpfit._floats.twofold import power_of_two
from xpfit._solvers.solution import Solution


def solve(source: Source, ridge: Number, intercept: bool) -> tuple[Solution, Array]:
    """The solution, and whether it falls short of the promised accuracy."""
    return _solve(whole(source, "a wide fit"), ridge, intercept, source.dtype)


@compiled
def _solve(rows: Rows, ridge: Number, intercept: bool, stored: Any) -> tuple[Solution, Array]:
    be, xp, (*stack, m, n) = rows.backend, rows.backend.xp, rows.X.shape
    Z, aim = _Z(rows, intercept), aims(be, stored)
    inverse = _inverse(be, Z.products(), Z.root_weights, ridge, intercept)
    y_row, y_mean = Z.centred(rows.y.mT)
    unit = _unit(be, y_row.mT, inverse.least_row)
    y = y_row.mT * unit
    a = inverse.times(y)
    coef, x_mean = Z.transpose_times(a)

    def corrected(solution: tuple[Array, Array]) -> tuple[Array, Array]:
        coef, a = solution
        change = inverse.times(y - Z.times(coef) - ridge * a)
        coef_change, _ = Z.transpose_times(change)
        return coef + coef_change, a + change

    error = ROUNDING * eps(be) * inverse.condition**2 * inverse.spread
    scaled, a = be.branch(error > aim.solution, corrected, (coef, a))
    coef = scaled / unit
    constant = y_mean.mT - x_mean.mT @ coef

    def once_rounded(squares: Array) -> Array:
        moved = rounding(be, coef, stored)
        level = rounding(be, constant, stored) + x_mean.mT @ moved
        return squares + be.squares(Z.times(moved)) + Z.weight * level**2

    residual = ridge * a
    squares = (be.squares(residual) + ridge * be.squares(scaled)) / unit / unit
    if stored != be.widest:  # where the terms cancel, their rounding exceeds that of y
        squares = be.branch(inverse.stretch > 4, once_rounded, squares)

    def error_outside(_: Array) -> Array:
        """The relative error that rounding Zᵀa leaves outside the row space.

        Each θⱼ = Σᵢ Zᵢⱼ aᵢ is off by about eps ‖Zⱼ‖ times a typical aᵢ. Its norm standardises it.
        """
        of_columns, of_rows = Z.column_squares(), inverse.row_squares
        typical = (of_rows / xp.sum(of_rows, axis=-1, keepdims=True)) @ (a * a)
        standardised = xp.maximum(of_columns.mT @ (scaled * scaled), be.squares(y))
        return 2 * eps(be) * xp.sqrt(be.squares(of_columns) * (typical / (standardised + tiny(be))))

    # A plain residual is off by about eps in each row, which the correction stretches.
    accurate = (error <= aim.factor) & (16 * eps(be) * inverse.stretch <= aim.promise)
    outside = be.branch(error > aim.promise, error_outside, xp.zeros_like(constant))
    noise = 2 * eps(be, stored) * xp.sqrt(Z.weight * be.squares(x_mean) / m)
    independent = noise * inverse.norm < 0.5
    settled = accurate & ~(outside > aim.promise) & independent & xp.isfinite(constant)

    rank = xp.sum(be.cast(Z.weights > 0), axis=-2, keepdims=True) - int(intercept)
    solution = Solution(
        coef=coef,
        intercept=constant,
        loss=squares / (2 * Z.weight),
        status=be.full(rank.shape, Status.OK.value, xp.int32),
        rank=rank,
        condition=xp.full_like(rank, math.inf),
        dependent=be.full((*stack, 1, n), True, xp.bool),
    )
    return solution, ~settled


def _unit(be: Backend, y: Array, row_norm: Array) -> Array:
    """It makes y as large as a row of Z. Then a, about y / ‖row‖², is safe to square as well."""
    peak = be.peaks(y)
    return be.xp.where(peak > 0, power_of_two(be, row_norm) / power_of_two(be, peak), 1.0)


@compiled
def with_full_rank_under_a_ridge(be: Backend, solution: Solution, ridge: Number) -> Solution:
    """As in tall data, a ridge makes every column count."""
    assert solution.rank is not None
    assert solution.dependent is not None
    penalised = be.xp.zeros_like(solution.rank) + ridge > 0
    rank = be.xp.where(penalised, float(solution.coef.shape[-2]), solution.rank)
    return solution._replace(rank=rank, dependent=solution.dependent & ~penalised)


class _Z:
    """The centred, weighted X, never held whole. Its columns are taken in blocks, as rows."""

    def __init__(self, rows: Rows, intercept: bool) -> None:
        be, xp, (*stack, m, n) = rows.backend, rows.backend.xp, rows.X.shape
        self.be, self.weighted = be, rows.weights is not None
        self.weights = be.full((*stack, m, 1), 1.0) if rows.weights is None else rows.weights
        self.weights = be.cast(self.weights)
        self.weight = xp.sum(self.weights, axis=-2, keepdims=True)
        self.root_weights = xp.sqrt(self.weights).mT
        self._shares = self.weights / self.weight if intercept else None
        # The heaviest row's values, as a shift, make the constant columns exactly zero.
        heaviest = be.cast(xp.argmax(self.weights, axis=-2, keepdims=True))
        self._anchor = be.cast(be.from_numpy(np.arange(m)[:, None], be.widest) == heaviest)
        self._columns, self._size = be.algebra.transposed(rows.X), be.blocks.size((*stack, n, m))

    def centred(self, columns: Array) -> tuple[Array, Array]:
        """Any columns as Z's are made, and their means."""
        columns = self.be.cast(self.be.dense(columns))
        mean = self.be.xp.zeros_like(columns[..., :1])
        if self._shares is not None:
            shift = columns @ self._anchor
            columns = columns - shift
            offset = columns @ self._shares
            columns -= offset
            mean = shift + offset
        return columns * self.root_weights if self.weighted else columns, mean

    def products(self) -> Array:
        """ZZᵀ."""
        return self.be.algebra.symmetric(self._summed(self.be.algebra.panels))

    def times(self, coef: Array) -> Array:
        """Z θ."""
        return self._summed(self.be.algebra.cross, coef)

    def transpose_times(self, a: Array) -> tuple[Array, Array]:
        """Zᵀa, and the columns' means."""

        def of_block(block: Array) -> Array:
            columns, mean = self.centred(block)
            return self.be.xp.concat([columns @ a, mean], axis=-1)

        both = self.be.blocks.map(of_block, (self._columns,), self._size)
        return both[..., :-1], both[..., -1:]

    def column_squares(self) -> Array:
        def of_block(block: Array) -> Array:
            return self.be.squares(self.centred(block)[0].mT).mT

        return self.be.blocks.map(of_block, (self._columns,), self._size)

    def _summed[Result](self, kernel: Callable[..., Result], *beside: Array) -> Result:
        def of_block(block: Array, *more: Array) -> Result:
            return kernel(self.centred(block)[0], *more)

        merge = functools.partial(add, self.be)
        return self.be.blocks.fold(of_block, merge, (self._columns, *beside), self._size)


class _Inverse(NamedTuple):
    """That of K = ZZᵀ + ridge I, as W Wᵀ."""

    W: Array
    norm: Array  # of W
    stretch: Array  # the same, were K scaled to a unit diagonal
    condition: Array  # likewise
    spread: Array  # of the rows' norms: a small row's error is felt in a large one
    row_squares: Array  # of Z
    least_row: Array  # the least norm of one, with the ridge

    def times(self, v: Array) -> Array:
        return self.W @ (self.W.mT @ v)


def _inverse(
    be: Backend, products: Array, root_weights: Array, ridge: Number, intercept: bool
) -> _Inverse:
    xp, row_squares, counts = be.xp, be.diagonal_of(products), root_weights > 0
    diagonal = row_squares + ridge
    # Centring and rows of weight zero leave null vectors that are known, and y has no part in them.
    typical = xp.mean(diagonal, axis=-1, keepdims=True)
    K = products + be.diagonal(xp.where(counts, 0.0, typical) + ridge)
    if intercept:  # K + lift uᵀu, where the lift gives u an eigenvalue of 1 at a unit diagonal
        unit = root_weights / xp.sqrt(be.squares(root_weights.mT))
        lift = 1 / xp.sum(unit * unit / xp.where(counts, diagonal, 1.0), axis=-1, keepdims=True)
        K = K + (lift * unit).mT * unit

    R, norms = be.algebra.cholesky(K), xp.sqrt(be.diagonal_of(K))
    W = be.algebra.invert_upper(R)
    stretch = spectral_norm(be, W.mT, norms)
    least = xp.min(norms, axis=-1, keepdims=True)
    in_range = least > tiny(be) ** 0.25
    return _Inverse(
        W=W,
        norm=spectral_norm(be, W, least) / least,
        stretch=stretch,
        condition=xp.where(in_range, spectral_norm(be, R, 1 / norms) * stretch, math.inf),
        spread=xp.max(norms, axis=-1, keepdims=True) / least,
        row_squares=row_squares,
        least_row=least,
    )
