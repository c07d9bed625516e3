"""More columns than rows: solve with the m×m products of the rows, a block of columns at a time.

The solution of least norm is ``Z.mT @ a``, where Z is the centred, weighted X and
``(Z @ Z.mT + ridge) @ a`` is the centred, weighted y.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from xpfit._backends import Array, Backend, compiled
from xpfit._data.prepare import whole
from xpfit._data.rows import Rows, Source, add
from xpfit._errors import Status
from xpfit._factor.system import spectral_norm
from xpfit._floats.precision import ROUNDING, eps, rounding, targets, tiny
from xpfit._solvers.answer import Answer, by_columns


def by_rows(source: Source, ridge: Array, intercept: bool) -> Answer:
    """Rows that are nearly dependent, or out of range, go the slow way, which copies X."""
    be, n = source.backend, source.shape[-1]
    answer, unsettled = _by_products(whole(source, "a wide fit"), ridge, intercept, source.dtype)

    def with_care(_: Answer) -> Answer:
        return by_columns(source, ridge, intercept)._replace(root=None, factor=None)

    answer = be.branch(unsettled, with_care, answer)
    return _with_ridge(be, answer, ridge, n)


@compiled
def _with_ridge(be: Backend, answer: Answer, ridge: Array, n: int) -> Answer:
    """As in tall data, a ridge makes every column count."""
    penalised = be.xp.zeros_like(answer.rank) + ridge > 0
    return answer._replace(
        rank=be.xp.where(penalised, float(n), answer.rank), dependent=answer.dependent & ~penalised
    )


class _Centring(NamedTuple):
    """Centres and weights columns, which are held as rows so that they can be taken in blocks."""

    anchor: Array  # picks the heaviest row, whose values as a shift zero the constant columns
    shares: Array  # of the weight; None without an intercept
    roots: Array  # of the weights; None without any

    def __call__(self, be: Backend, columns: Array) -> tuple[Array, Array]:
        """The columns of Z, and their means."""
        columns = be.cast(be.dense(columns))
        mean = be.xp.zeros_like(columns[..., :1])
        if self.shares is not None:
            shift = columns @ self.anchor
            columns = columns - shift
            offset = columns @ self.shares
            columns -= offset
            mean = shift + offset
        return columns if self.roots is None else columns * self.roots, mean


class _Inverse(NamedTuple):
    root: Array
    condition: Array  # at a unit diagonal
    stretch: Array  # likewise, the norm of the root
    norm: Array
    spread: Array  # of the rows' norms: a small row's error is felt in a large one

    def times(self, v: Array) -> Array:
        return self.root @ (self.root.mT @ v)


@compiled
def _by_products(rows: Rows, ridge: Array, intercept: bool, stored: Any) -> tuple[Answer, Array]:
    be, xp, (*stack, m, n) = rows.backend, rows.backend.xp, rows.X.shape
    weights = be.full((*stack, m, 1), 1.0) if rows.weights is None else be.cast(rows.weights)
    weight, roots = xp.sum(weights, axis=-2, keepdims=True), xp.sqrt(weights).mT
    heaviest = be.cast(xp.argmax(weights, axis=-2, keepdims=True))
    anchor = be.cast(be.from_numpy(np.arange(m)[:, None], be.widest) == heaviest)
    centred = _Centring(
        anchor, weights / weight if intercept else None, None if rows.weights is None else roots
    )
    columns, size = be.transposed(rows.X), be.block_rows((*stack, n, m))

    def summed(kernel: Any, *beside: Array) -> Any:
        def of_block(block: Array, *more: Array) -> Any:
            return kernel(*centred(be, block), *more)

        return be.fold(of_block, functools.partial(add, be), (columns, *beside), size)

    def combined(a: Array) -> tuple[Array, Array]:
        """``Z.mT @ a``, and the columns' means."""

        def of_block(block: Array) -> Array:
            Z, mean = centred(be, block)
            return xp.concat([Z @ a, mean], axis=-1)

        both = be.map(of_block, (columns,), size)
        return both[..., :-1], both[..., -1:]

    def fitted(coef: Array) -> Array:
        return summed(lambda Z, _, part: (be.cross(Z, part),), coef)[0]

    def refined(solution: tuple[Array, Array]) -> tuple[Array, Array]:
        coef, a = solution
        step = inverse.times(y.mT - fitted(coef) - ridge * a)
        return coef + combined(step)[0], a + step

    def with_rounding(squares: Array) -> Array:
        """The sum of squares once the solution has been rounded to the data's dtype."""
        moved = rounding(be, coef, stored)
        level = rounding(be, constant, stored) + mean.mT @ moved
        return squares + be.squares(fitted(moved)) + weight * level**2

    def squares_of(block: Array) -> Array:
        return be.squares(centred(be, block)[0].mT).mT

    def drift(_: Array) -> Array:
        """The relative error that rounding ``Z.mT @ a`` leaves outside the row space."""
        of_columns, of_rows = be.map(squares_of, (columns,), size), be.diagonal_of(products)
        typical = (of_rows / xp.sum(of_rows, axis=-1, keepdims=True)) @ (a * a)
        standardised = xp.maximum(of_columns.mT @ (coef * coef), be.squares(y.mT))
        return 2 * eps(be) * xp.sqrt(be.squares(of_columns) * (typical / (standardised + tiny(be))))

    products = be.symmetric(summed(lambda Z, _: be.panels(Z)))
    inverse, (y, y_mean) = _inverse(be, products, roots, ridge, intercept), centred(be, rows.y.mT)
    a, aims = inverse.times(y.mT), targets(be, stored)
    coef, mean = combined(a)
    error = ROUNDING * eps(be) * inverse.condition**2 * inverse.spread
    coef, a = be.branch(error > aims.solution, refined, (coef, a))
    constant = y_mean.mT - mean.mT @ coef
    squares = ridge * (ridge * be.squares(a) + be.squares(coef))
    if stored != be.widest:  # where the terms cancel, their rounding exceeds that of y
        squares = be.branch(inverse.stretch > 4, with_rounding, squares)
    rank = xp.sum(be.cast(weights > 0), axis=-2, keepdims=True) - int(intercept)
    answer = Answer(
        coef=coef,
        intercept=constant,
        loss=squares / (2 * weight),
        rank=rank,
        condition=xp.full_like(rank, math.inf),
        dependent=be.full((*stack, 1, n), True, xp.bool),
        status=be.full(rank.shape, Status.OK.value, xp.int32),
        root=None,
    )
    noise = 2 * eps(be, stored) * xp.sqrt(weight * be.squares(mean) / m)
    # A plain residual is off by about eps in each row, which the correction stretches.
    accurate = (error <= aims.factor) & (16 * eps(be) * inverse.stretch <= aims.promise)
    drifted = be.branch(error > aims.promise, drift, xp.zeros_like(constant)) > aims.promise
    settled = accurate & ~drifted & (noise * inverse.norm < 0.5) & xp.isfinite(constant)
    return answer, ~settled


def _inverse(be: Backend, K: Array, roots: Array, ridge: Array, intercept: bool) -> _Inverse:
    xp, diagonal = be.xp, be.diagonal_of(K) + ridge
    # Centring and rows of weight zero leave null vectors that are known, and y has no part in them.
    typical = xp.mean(diagonal, axis=-1, keepdims=True)
    K = K + be.diagonal(xp.where(roots > 0, 0.0, typical) + ridge)
    if intercept:
        unit = roots / xp.sqrt(be.squares(roots.mT))
        lift = 1 / xp.sum(unit * unit / xp.where(roots > 0, diagonal, 1.0), axis=-1, keepdims=True)
        K = K + (lift * unit).mT * unit
    R, norms = be.cholesky(K), xp.sqrt(be.diagonal_of(K))
    root = be.invert_upper(R)
    stretch = spectral_norm(be, root.mT, norms)
    least = xp.min(norms, axis=-1, keepdims=True)
    in_range, spread = least > tiny(be) ** 0.25, xp.max(norms, axis=-1, keepdims=True) / least
    condition = xp.where(in_range, spectral_norm(be, R, 1 / norms) * stretch, math.inf)
    return _Inverse(root, condition, stretch, spectral_norm(be, root, None), spread)
