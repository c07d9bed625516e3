"""More columns than rows: solve with the m×m products of the rows, a block of columns at a time.

The solution of least norm is ``Z.mT @ a``, where Z is the centred, weighted X and
``(Z @ Z.mT + ridge) @ a`` is the centred, weighted y.
"""

import functools
import math
from typing import Any

import numpy as np

from xpfit._backends import Array, Backend, compiled
from xpfit._core.answer import Answer, by_columns
from xpfit._core.precision import ROUNDING, eps, targets, tiny
from xpfit._core.system import largest_singular_value
from xpfit._data.prepare import whole
from xpfit._data.rows import Rows, Source, add
from xpfit._errors import Status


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


@compiled
def _by_products(rows: Rows, ridge: Array, intercept: bool, stored: Any) -> tuple[Answer, Array]:
    be, xp, (*stack, m, n) = rows.backend, rows.backend.xp, rows.X.shape
    weights = be.full((*stack, 1, m), 1.0) if rows.weights is None else be.cast(rows.weights).mT
    weight, roots = xp.sum(weights, axis=-1, keepdims=True), xp.sqrt(weights)
    heaviest = be.cast(xp.argmax(weights, axis=-1, keepdims=True))
    anchor = be.cast(be.from_numpy(np.arange(m), be.wide) == heaviest)

    def centred(columns: Array) -> tuple[Array, Array]:
        """Columns, held as rows, and their means. A stored row as shift zeroes constant ones."""
        columns = be.cast(be.dense(columns))
        mean = xp.zeros_like(columns[..., :1])
        if intercept:
            shift = columns @ anchor.mT
            columns = columns - shift
            mean = columns @ (weights / weight).mT
            columns, mean = columns - mean, shift + mean
        return columns if rows.weights is None else columns * roots, mean

    columns, size = (be.transposed(rows.X),), be.block_rows((*stack, n, m))
    summed = functools.partial(add, be)

    def products(block: Array) -> tuple[Array, ...]:
        Z, mean = centred(block)
        return be.squares(mean), *be.panels(Z)

    def coefficients(a: Array) -> Array:
        return be.map(
            lambda block: xp.concat([(Z := centred(block))[0] @ a, Z[1]], axis=-1), columns, size
        )

    mean_squares, *panels = be.fold(products, summed, columns, size)
    y, y_mean = centred(rows.y.mT)
    root, condition, blur = _inverse_root(be, be.symmetric(panels), roots, ridge, intercept)
    aims, a = targets(be, stored), root @ (root.mT @ y.mT)
    first = coefficients(a)
    coef, mean = first[..., :-1], first[..., -1:]

    def refined(solution: tuple[Array, Array]) -> tuple[Array, Array]:
        coef, a = solution
        (fitted,) = be.fold(
            lambda block, part: (be.cross(centred(block)[0], part),), summed, (*columns, coef), size
        )
        step = root @ (root.mT @ (y.mT - fitted - ridge * a))
        return coef + coefficients(step)[..., :-1], a + step

    error = ROUNDING * eps(be) * condition**2
    coef, a = be.branch(error > aims.solution, refined, (coef, a))
    loss = ridge * (ridge * be.squares(a) + be.squares(coef)) / (2 * weight)
    count = xp.sum(be.cast(weights > 0), axis=-1, keepdims=True) - int(intercept)
    answer = Answer(
        coef,
        y_mean.mT - mean.mT @ coef,
        loss,
        count,
        xp.full_like(count, math.inf),
        be.full((*stack, 1, n), True, xp.bool),
        be.full(count.shape, Status.OK.value, xp.int32),
        None,
    )
    noise = 2 * eps(be, stored) * xp.sqrt(weight * mean_squares / min(m, n))
    settled = (
        (error <= aims.factor)
        & (eps(be) * condition <= aims.solution)
        & (noise * blur < 0.5)
        & xp.all(
            xp.isfinite(be.peaks(coef)) & xp.isfinite(answer.intercept), axis=-1, keepdims=True
        )
    )
    return answer, ~settled


def _inverse_root(
    be: Backend, K: Array, roots: Array, ridge: Array, intercept: bool
) -> tuple[Array, Array, Array]:
    """The inverse of the Cholesky factor, its condition at a unit diagonal, and its norm."""
    xp = be.xp
    diagonal = be.diagonal_of(K) + ridge
    # Centring and rows of weight zero leave null vectors that are known, and y has no part in them.
    typical = xp.mean(diagonal, axis=-1, keepdims=True)
    K = K + be.diagonal(xp.where(roots > 0, 0.0, typical) + ridge)
    if intercept:
        unit = roots / xp.sqrt(be.squares(roots.mT))
        lift = 1 / xp.sum(unit * unit / xp.where(roots > 0, diagonal, 1.0), axis=-1, keepdims=True)
        K = K + (lift * unit).mT * unit
    R, norms = be.cholesky(K), xp.sqrt(be.diagonal_of(K))
    root = be.invert_upper(R)
    condition = largest_singular_value(be, R, 1 / norms) * largest_singular_value(
        be, root.mT, norms
    )
    in_range = xp.min(norms, axis=-1, keepdims=True) > tiny(be) ** 0.25
    return root, xp.where(in_range, condition, math.inf), largest_singular_value(be, root, None)
