"""Systems from Gram matrices: RᵀR = XᵀX + ridge, and Rᵀ qy = Xᵀy."""

import math
from typing import Any

from xpfit._backends import Array, Backend, Number, compiled
from xpfit._factor.centre import Centre
from xpfit._factor.factor import Factor
from xpfit._factor.moments import Gram, Moments
from xpfit._factor.system import System, assessed
from xpfit._floats.norms import spectral_norm
from xpfit._floats.precision import ROUNDING, eps, tiny


@compiled
def of_gram(be: Backend, gram: Gram, penalty: Number, dtype: Any, stored: Any) -> System:
    """From products made in ``dtype`` of values rounded to ``stored``.

    The error is about eps times the square of the condition.
    """
    found, n = gram.moments, gram.xx.shape[-1]
    dead = found.gross[..., :n] + penalty == 0  # exactly constant, so set aside at no cost
    if not be.surely_none(dead | (penalty != 0)):
        gram = gram._replace(xx=gram.xx + be.diagonal(be.cast(dead) + penalty))
    factor, inverse = _cholesky(be, gram, dead)
    system = assessed(be, factor, inverse, found.squares[..., :n], penalty, dead, stored)
    rounding = ROUNDING * eps(be, dtype) * be.xp.max(_growth(be, found), axis=-1, keepdims=True)
    return system._replace(
        error=system.error + rounding * system.condition**2,
        # qy comes by a product with the inverse, whose terms cancel as far as it stretches.
        cancellation=rounding / 4 * (1 + system.stretch / 8),
    )


def with_likely_error(be: Backend, gram: Gram, system: System) -> System:
    """With the root mean square error of its solution, which is far below the bound.

    For standardised columns, errors E in G = XᵀX and e in b = Xᵀy move θ by G⁻¹ (e - E θ). Let gᵢ
    be how much worse than usual column i's sums are. Its entries are off independently, by gᵢ eps
    of themselves, or of gᵢ / 16 where their terms cancel. Column i of G⁻¹ is at most
    stretch √VIFᵢ long, so the square of the error is about

        (eps stretch)² Σᵢ VIFᵢ gᵢ² (Σⱼ Gᵢⱼ² θⱼ² + bᵢ² + (‖θ‖² + ‖y‖²) gᵢ² / 16²).
    """
    xp, norms, n = be.xp, system.norms + tiny(be) ** 0.5, gram.xx.shape[-1]
    growth = _growth(be, gram.moments)
    of_x, of_y = growth[..., :n].mT, growth[..., n:]
    theta = norms.mT * (system.inverse @ system.factor.qy)
    G = gram.xx / norms.mT
    G /= norms  # in place, since it may be large
    G *= G
    by_G = of_x**2 * (G @ theta**2)
    by_b = (xp.maximum(of_x, of_y) * gram.xy / norms.mT) ** 2
    by_cancelling = (of_x**2 / 16) ** 2 * (be.squares(theta) + system.y_norm**2)
    inflation = be.squares(system.inverse.mT) * norms**2
    of_entries = system.stretch**2 * (inflation @ (by_G + by_b + by_cancelling))
    error = eps(be) * xp.sqrt(of_entries + _of_centring(be, system, norms, theta, of_x, inflation))
    return system._replace(likely_error=xp.where(xp.isfinite(system.error), error, math.inf))


def _of_centring(
    be: Backend, system: System, norms: Array, theta: Array, growth: Array, inflation: Array
) -> Array:
    """What the errors in Σw and Σw x add, each of which goes into many entries of G.

    Let μ be the standardised means about the shift, and l = |μᵀθ| + |ȳ|. An error in Σw, of a few
    eps, moves θ by l G⁻¹μ. Those in Σw x add gᵢ μᵢ l to each entry of e.
    """
    xp, centre, n = be.xp, system.factor.centre, norms.shape[-1]
    offset = centre.offset * xp.sqrt(centre.weight)
    means = offset[..., :n] / norms
    level = xp.abs(means @ theta) + xp.abs(offset[..., n:])
    moved = norms.mT * (system.inverse @ (offset[..., :n] @ system.inverse).mT)
    of_sums = system.stretch**2 * (inflation @ (growth * means.mT) ** 2)
    return (4**2 * be.squares(moved) + of_sums) * level**2


def _growth(be: Backend, found: Moments) -> Array:
    """Centring a column cancels as much of its sum of squares as the shift left in it."""
    return found.gross / (found.squares + tiny(be))


@compiled
def of_whitened_gram(
    be: Backend, gram: Gram, first: System, penalty: Number, stored: Any
) -> System:
    """CholeskyQR2: R = R₂ R₁, where R₂ is the factor of X R₁⁻¹ and R₁ that of ``first``.

    The error is about eps times the condition, as a QR's is.
    """
    xp, dead = be.xp, first.dependent
    second, second_inverse = _cholesky(be, _with_ridge(be, gram, first, penalty), dead)
    factor = Factor(
        centre=_unwhitened(be, second.centre, first.factor),
        R=second.R @ first.factor.R,
        qy=second.R @ first.factor.qy + second.qy,
        rest=second.rest,
    )
    squares = xp.where(first.squares == 0, 0.0, xp.abs(be.squares(factor.R) - penalty))
    system = assessed(be, factor, first.inverse @ second_inverse, squares, penalty, dead, stored)

    rounding, grading = ROUNDING * eps(be), _grading(be, system)
    # If the first factor was so poor that the second is ill-conditioned, that counts squared.
    second_stretch = spectral_norm(be, first.factor.R @ system.inverse)
    second_condition = spectral_norm(be, second.R) * second_stretch
    error = rounding * (system.condition * grading + second_condition**2)
    # A poor first factor leaves much of y unexplained, so the rest is again a difference.
    shares = be.squares(second.qy) / (system.y_norm**2 + tiny(be))
    unexplained = xp.max(shares, axis=-1, keepdims=True)
    cancellation = xp.where(unexplained > rounding, rounding * unexplained, 0.0)
    cancellation = cancellation + xp.where(grading > 8, (rounding * grading) ** 2, 0.0)
    return system._replace(error=system.error + error, cancellation=cancellation)


def _cholesky(be: Backend, gram: Gram, dead: Array) -> tuple[Factor, Array]:
    """RᵀR = XᵀX, qy = R⁻ᵀ Xᵀy and rest² = ‖y‖² - ‖qy‖², and the inverse of R.

    The dead columns, which have ones on the diagonal, are left out of both.
    """
    xp, n = be.xp, gram.xx.shape[-1]
    R = be.algebra.cholesky(gram.xx)
    inverse = be.algebra.invert_upper(R)
    if not be.surely_none(dead):
        alive = be.cast(~dead)
        R, inverse = R * alive, inverse * alive
    qy = inverse.mT @ gram.xy
    left = gram.moments.squares[..., n:] - be.squares(qy)
    rest = xp.sqrt(xp.maximum(left, xp.zeros_like(left)))
    return Factor(gram.moments.centre, R, qy, rest), inverse


def _with_ridge(be: Backend, gram: Gram, first: System, penalty: Number) -> Gram:
    """A ridge is n more rows, √ridge I with targets of zero. They are whitened like the others."""
    xp = be.xp
    X = xp.sqrt(xp.zeros_like(first.norms) + penalty).mT * first.inverse
    y = -X @ first.factor.qy
    squares = gram.moments.squares + xp.concat([be.squares(X), be.squares(y)], axis=-1)
    xx = gram.xx + X.mT @ X + be.diagonal(be.cast(first.dependent))
    return Gram(gram.moments._replace(squares=squares), xx, gram.xy + X.mT @ y)


def _unwhitened(be: Backend, centre: Centre, first: Factor) -> Centre:
    """From the means of W = X R⁻¹ and r = y - W qy: x̄ = w̄ R, and ȳ = r̄ + w̄ qy."""
    xp, n = be.xp, first.R.shape[-1]
    of_x, of_y = centre.offset[..., :n], centre.offset[..., n:]
    offset = xp.concat([of_x @ first.R, of_y + of_x @ first.qy], axis=-1)
    # In a stack, some problems may have had no first factor.
    return centre._replace(offset=xp.where(xp.isfinite(offset), offset, 0.0))


def _grading(be: Backend, system: System) -> Array:
    """What whitening by a product, not a solve, multiplies the error by.

    That is the root mean square of ‖row i of R‖ ‖column i of R⁻¹‖, for standardised columns. It is
    near 1 where the rows of R fall off with its pivots.
    """
    rows = be.squares((system.factor.R / (system.norms + tiny(be))).mT)
    columns = be.squares(system.inverse * system.norms.mT)
    return be.xp.sqrt(be.xp.mean(rows * columns, axis=-1, keepdims=True))
