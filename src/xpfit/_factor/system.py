"""A factor with its inverse, and an estimate of how far the two can be trusted."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from xpfit._backends import Array, Backend, compiled
from xpfit._factor import rank
from xpfit._factor.factor import Factor, padded
from xpfit._factor.moments import Centre, Moments
from xpfit._factor.span import Span, row_space, rows_within
from xpfit._floats.precision import ROUNDING, eps, tiny


class System(NamedTuple):
    """The normal equation, ridge included. Its solution is ``root @ (gains * qy)``."""

    factor: Factor
    root: Array  # root @ root.mT inverts the Gram matrix; R @ root is the identity, up to the rank
    squares: Array  # of the centred columns of X
    norms: Array  # their roots with the ridge added: what standardises a coefficient
    stretch: Array  # the norm of the standardised root
    condition: Array
    error: Array  # relative, of a solution; infinite if the rank is in doubt
    rank: Array
    dependent: Array  # whether each column takes part in a dependence
    bent: Array  # whether the norm that the solution minimises is not the caller's
    damping: Array  # a further penalty, which R has and the rest has not
    y_norm: Array  # of the centred targets
    cancellation: Array  # the share of y's squares by which ``rest²`` may be off
    gains: Array = 1.0  # on a path, what each further ridge leaves of each column of the root
    outside: Array = 0.0  # while wide rows are refined, the stretch outside their span

    @property
    def is_wide(self) -> bool:
        return bool(self.root.shape[-1] < self.root.shape[-2])


@compiled
def from_moments(be: Backend, found: Moments, penalty: Array, dtype: Any, stored: Any) -> System:
    """By Cholesky's method, from products made in ``dtype`` of values rounded to ``stored``."""
    n = found.xx.shape[-1]
    dead = found.gross[..., :n] + penalty == 0  # exactly constant, so set aside at no cost
    factor, root = _cholesky(be, found, found.xx + be.diagonal(be.cast(dead) + penalty), dead)
    system = _assess(be, factor, root, found.squares[..., :n], penalty, dead, stored)
    # Centring a column cancels as much of its sum of squares as the shift left in it.
    growth = be.xp.max(found.gross / (found.squares + tiny(be)), axis=-1, keepdims=True)
    rounding = ROUNDING * eps(be, dtype) * growth
    error = system.error + rounding * system.condition**2
    # The loads come by a product with the root, whose terms cancel as far as it stretches.
    cancellation = rounding / 4 * (1 + system.stretch / 8)
    return system._replace(error=error, cancellation=cancellation)


@compiled
def from_whitened(
    be: Backend, found: Moments, first: System, penalty: Array, stored: Any
) -> System:
    """CholeskyQR2: correct ``first`` by the factor of the columns that it has whitened."""
    xp, n, dead, loads = be.xp, first.root.shape[-1], first.dependent, first.factor.qy
    # The ridge's rows are whitened too. Their targets are zero.
    X = xp.sqrt(_as_row(be, penalty, first.norms)).mT * first.root
    y = -X @ loads
    squares = found.squares + xp.concat([be.squares(X), be.squares(y)], axis=-1)
    gram = found.xx + X.mT @ X + be.diagonal(be.cast(dead))
    second, root = _cholesky(
        be, found._replace(squares=squares, xy=found.xy + X.mT @ y), gram, dead
    )
    weight, shift, offset = found.centre
    y_offset = offset[..., n:] + offset[..., :n] @ loads
    offset = xp.concat([offset[..., :n] @ first.factor.R, y_offset], axis=-1)
    offset = xp.where(xp.isfinite(offset), offset, 0.0)  # in a stack, some may have had no factor
    R, root = second.R @ first.factor.R, first.root @ root
    factor = Factor(Centre(weight, shift, offset), R, second.R @ loads + second.qy, second.rest)
    squares = xp.where(first.squares == 0, 0.0, xp.abs(be.squares(R) - penalty))
    system = _assess(be, factor, root, squares, penalty, dead, stored)
    # Whitening by a product instead of a solve adds error unless R's rows fall off with its pivots.
    sizes = be.squares((R / (system.norms + tiny(be))).mT) * be.squares(root * system.norms.mT)
    grading = xp.sqrt(xp.mean(sizes, axis=-1, keepdims=True))
    # If the first factor was so poor that the second is ill-conditioned, that counts squared.
    second_root = first.factor.R @ root
    left = spectral_norm(be, second.R, None) * spectral_norm(be, second_root, None)
    error = ROUNDING * eps(be) * (system.condition * grading + left**2)
    # A poor first factor leaves much of y unexplained, so the rest is again a difference.
    shares = be.squares(second.qy) / (system.y_norm**2 + tiny(be))
    unexplained = xp.max(shares, axis=-1, keepdims=True)
    rounding = ROUNDING * eps(be)
    cancellation = xp.where(unexplained > rounding, rounding * unexplained, 0.0)
    cancellation = cancellation + xp.where(grading > 8, (rounding * grading) ** 2, 0.0)
    return system._replace(error=system.error + error, cancellation=cancellation)


def _cholesky(be: Backend, found: Moments, gram: Array, dead: Array) -> tuple[Factor, Array]:
    """``gram`` has ones on its diagonal for the dead columns, which the results leave out."""
    xp, n, alive = be.xp, gram.shape[-1], be.cast(~dead)
    R = be.cholesky(gram)
    root = be.invert_upper(R) * alive
    qy = root.mT @ found.xy
    left = found.squares[..., n:] - be.squares(qy)
    rest = xp.sqrt(xp.where(left < 0, 0.0, left))
    return Factor(found.centre, R * alive, qy, rest), root


@compiled
def from_factor(
    be: Backend, factor: Factor, tail: Array, penalty: Array, scale: Array, stored: Any
) -> System:
    """From a factor without ridge, of any rank.

    A wide one has a ``tail``, as in `graded_factor`. ``scale`` is the columns' units, or None.
    """
    rows, n = factor.R.shape[-2:]
    squares = be.squares(factor.R)
    noise = rank.noise(be, factor.centre, squares, stored)

    def of_least_norm() -> System:
        span = row_space(be, factor.R, tail, noise, scale, penalty)
        reduced, root = _within(be, factor, penalty, span)
        system = _assess(be, reduced, root, squares, penalty, span.dependent, stored)
        return system._replace(rank=span.rank, bent=span.bent, damping=span.damping)

    def of_full_rank(factor: Factor) -> System:
        reduced, root = _with_ridge(be, factor, penalty)
        none = be.full(squares.shape, False, be.xp.bool)
        return _assess(be, reduced, root, squares, penalty, none, stored)

    if rows < n:
        system = of_least_norm()
    else:
        system = of_full_rank(factor)
        # Where a small ridge alone holds dependent columns, it would let their noise fit y.
        fragile = (system.condition > 100) & (_as_row(be, penalty, squares) > 0)
        system = be.branch(fragile, lambda _: of_full_rank(rank.denoised(be, factor)), system)
        sound = (system.error == 0) | rank.holds(be, _as_row(be, penalty, squares), noise)
        system = be.branch(~sound, lambda full: be.select(sound, full, of_least_norm()), system)
    return system._replace(error=ROUNDING * eps(be) * system.condition)


def _with_ridge(be: Backend, factor: Factor, penalty: Array) -> tuple[Factor, Array]:
    """The factor with the ridge's rows added, and its root."""
    xp, (centre, R, qy, rest), n = be.xp, factor, factor.R.shape[-1]
    rows = xp.concat([R, be.diagonal(xp.sqrt(_as_row(be, penalty, R[..., :1, :])))], axis=-2)
    triangle = be.qr_upper(xp.concat([rows, padded(be, qy, 2 * n)], axis=-1))
    R, qy = triangle[..., :n, :n], triangle[..., :n, n:]
    rest = xp.sqrt(rest * rest + be.squares(triangle[..., n:, n:]))
    return Factor(centre, R, qy, rest), be.invert_upper(R)


def _within(be: Backend, factor: Factor, penalty: Array, span: Span) -> tuple[Factor, Array]:
    """The same for coefficients within a span."""
    xp, (centre, R, qy, rest), (q, n) = be.xp, factor, factor.R.shape[-2:]
    ridge = xp.sqrt(penalty + span.damping)
    Q, triangle = xp.linalg.qr(rows_within(be, span.basis, span.kept, R, ridge))
    of_data, of_ridge = Q[..., :q, :].mT, Q[..., q : q + n, :].mT
    inside, loads = of_data @ R + of_ridge * ridge, of_data @ qy
    root = span.basis @ be.invert_upper(triangle)
    # Q is off by eps times the condition, so the rest is measured at the solution.
    coef = back_substituted(inside, root, loads, rounds=5)
    of_penalty = be.squares(xp.sqrt(_as_row(be, penalty, ridge)).mT * coef)
    rest = xp.sqrt(rest * rest + be.squares(R @ coef - qy) + of_penalty)

    def with_outside(inside: Array) -> Array:
        """Descent leaves the span, where the ridge still counts. The unused rows hold that part."""
        outside = xp.concat([R, be.diagonal(ridge)], axis=-2) - Q[..., : q + n, :] @ inside
        sizes = xp.hypot(xp.sqrt(be.squares(R)), ridge) + tiny(be)
        _, values, vectors = be.svd(outside / sizes)
        largest_last = xp.flip(values[..., None] * vectors * sizes, axis=-2)
        return xp.where(span.kept.mT, inside, largest_last)

    inside = be.branch(ridge > 0, with_outside, inside) if q == n else inside
    return Factor(centre, inside, loads, rest), root


def back_substituted(R: Array, root: Array, loads: Array, rounds: int = 2) -> Array:
    """``R @ coef = loads``, which a single product with the root misses by eps·condition."""
    coef = root @ loads
    for _ in range(rounds):
        coef = coef + root @ (loads - R @ coef)
    return coef


def _as_row(be: Backend, penalty: Array, like: Array) -> Array:
    return be.xp.zeros_like(like) + penalty


def _assess(
    be: Backend,
    factor: Factor,
    root: Array,
    squares: Array,
    penalty: Array,
    dependent: Array,
    stored: Any,
) -> System:
    """Estimate the condition. ``error`` is zero, or infinite if rounding could explain a column."""
    xp = be.xp
    norms = xp.sqrt(squares + penalty)
    stretch = spectral_norm(be, root.mT, norms)
    condition = stretch * spectral_norm(be, factor.R, 1 / (norms + tiny(be)))
    noise = rank.noise(be, factor.centre, squares, stored)
    error = xp.where(rank.blur(be, noise, root) < 0.25, xp.zeros_like(stretch), math.inf)
    count = xp.sum(be.cast(~dependent), axis=-1, keepdims=True)
    return System(
        factor=factor,
        root=root,
        squares=squares,
        norms=norms,
        stretch=stretch,
        condition=condition,
        error=error,
        rank=count,
        dependent=dependent,
        bent=be.full(stretch.shape, False, xp.bool),
        damping=be.full(norms.shape, 0.0),
        y_norm=xp.sqrt(be.squares(factor.qy) + factor.rest**2),
        cancellation=xp.zeros_like(stretch),
    )


def spectral_norm(be: Backend, a: Array, scale: Array) -> Array:
    """An estimate of the largest singular value of ``a * scale``."""
    xp, n = be.xp, a.shape[-1]
    if n <= 32:  # a bound from the rows of the squared Gram matrix, good to a factor n^(1/8)
        a = a if scale is None else a * scale
        gram = a.mT @ a
        sums = xp.sum(xp.abs(gram @ gram), axis=-1, keepdims=True)
        return xp.max(sums, axis=-2, keepdims=True) ** 0.25
    scale, v = 1.0 if scale is None else scale.mT, be.from_numpy(probes(n, 1), be.widest)
    for _ in range(4):  # the power method
        u = a @ (scale * v)
        v = scale * (a.mT @ (u / (xp.sqrt(be.squares(u)) + tiny(be))))
    return xp.sqrt(be.squares(v))


@functools.lru_cache(maxsize=16)
def probes(rows: int, columns: int) -> Array:
    """Fixed vectors with no pattern that data is likely to share."""
    steps = np.arange(1.0, rows * columns + 1).reshape(rows, columns)
    return np.cos(steps * steps)
