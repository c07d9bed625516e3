"""Which columns are independent beyond their rounding."""

from typing import Any, NamedTuple

from xpfit._backends import Array, Backend, Number
from xpfit._factor.centre import Centre
from xpfit._factor.factor import Factor
from xpfit._floats.precision import eps, factoring_noise


class Singular(NamedTuple):
    """The SVD of columns that are in units of their noise, and which of its values count."""

    left: Array
    values: Array
    right: Array
    kept: Array


def noise(be: Backend, centre: Centre, squares: Array, stored: Any) -> Array:
    """How far rounding may have moved each column: when it was stored, and when it was factored.

    Storage rounds the values before centring, so a large offset leaves fewer digits.
    """
    mean = centre.shift[..., : squares.shape[-1]]
    raw = be.xp.sqrt(squares + centre.weight * mean * mean)
    return 2 * eps(be, stored) * raw + factoring_noise(be) * be.xp.sqrt(squares)


def varies(be: Backend, centre: Centre, squares: Array, stored: Any) -> Array:
    """Whether each column is more than a constant and its rounding."""
    return be.xp.sqrt(squares) > noise(be, centre, squares, stored)


def noise_share(be: Backend, noise: Array, inverse: Array) -> Array:
    """The sum of squares that the columns' noise adds to the whitened columns, each of norm 1."""
    return (noise * noise) @ be.squares(inverse.mT).mT


def holds(be: Backend, penalty: Number, noise: Array) -> Array:
    """Whether a ridge outweighs the noise of every column, so that none of it can fit y."""
    return be.xp.all((4 * noise**2 <= penalty) & (penalty > 0), axis=-1, keepdims=True)


def beyond_noise(be: Backend, F: Array) -> Singular:
    left, values, right = be.algebra.svd(F)
    # Beyond 25 columns LAPACK divides and conquers, and may then give 16 eps for a zero.
    if not be.on_gpu and values.shape[-1] > 25:
        values = be.algebra.singular_values(F)
    values = values[..., None, :]
    return Singular(left, values, right, values > 1 + 2 * eps(be) * values[..., :1])


def denoised(be: Backend, factor: Factor) -> Factor:
    """The factor without the rows that hold only the rounding error of factoring."""
    noise = factoring_noise(be) * be.xp.sqrt(be.squares(factor.R))
    left, _, _, kept = beyond_noise(be, factor.R / be.xp.where(noise > 0, noise, 1.0))
    qy, keep = left.mT @ factor.qy, be.cast(kept).mT
    rest = be.xp.sqrt(factor.rest**2 + be.squares(qy * (1 - keep)))
    return Factor(factor.centre, keep * (left.mT @ factor.R), keep * qy, rest)
