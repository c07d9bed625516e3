"""What each dtype can hold, and what a fit in it promises."""

import functools
from typing import Any, NamedTuple

from xpfit._backends import Array, Backend


class Aims(NamedTuple):
    """Limits on estimated relative errors. The estimates err on the high side."""

    promise: float  # the manual's, for an estimate that needs no margin
    solution: float  # of the standardised coefficients together
    each: float  # of each coefficient, where another pass costs next to nothing
    loss: float  # likewise, and in a factor that outlives its rows
    rough_loss: float  # of the loss anywhere
    factor: float  # of a factor that refinement is to start from
    kept_factor: float  # of one that has been refined, and that more rows may join
    tol: float  # descent's default
    descent: float  # rounding error beyond which descent cannot claim to have converged
    eps: float  # of the stored values
    leeway: float  # by which the estimate may miss ``solution`` where many fits share a factor


_FLOAT64 = Aims(
    promise=1e-12,
    solution=5e-14,
    each=2e-12,
    loss=1e-9,
    rough_loss=1e-4,
    factor=1e-6,
    kept_factor=2e-11,
    tol=1e-10,
    descent=1e-6,
    eps=2.0**-52,
    leeway=10.0,
)
_FLOAT32 = Aims(
    promise=1e-5,
    solution=6e-6,
    each=1e-4,
    loss=1e-3,
    rough_loss=1e-2,
    factor=2e-3,
    kept_factor=1e-5,
    tol=1e-6,
    descent=1e-3,
    eps=2.0**-23,
    leeway=1.0,
)

# The relative error of a blocked sum of products, or of a Householder factor, in units of eps.
ROUNDING = 8


class _Limits(NamedTuple):
    eps: float
    smallest_normal: float


@functools.cache  # finfo is slow, and there are few backends
def _limits(be: Backend, dtype: Any) -> _Limits:
    info = be.xp.finfo(be.widest if dtype is None else dtype)
    return _Limits(float(info.eps), float(info.smallest_normal))


def eps(be: Backend, dtype: Any = None) -> float:
    return _limits(be, dtype).eps


def tiny(be: Backend, dtype: Any = None) -> float:
    return _limits(be, dtype).smallest_normal


def is_double(be: Backend, dtype: Any = None) -> bool:
    return eps(be, dtype) < 1e-10


def as_stored(be: Backend, x: Array, dtype: Any) -> Array:
    """``x`` rounded to ``dtype``, in the widest float."""
    return be.cast(be.cast(x, dtype))


def rounding(be: Backend, x: Array, dtype: Any) -> Array:
    """What storing ``x`` in ``dtype`` adds to it."""
    return as_stored(be, x, dtype) - x


def factoring_noise(be: Backend) -> float:
    """The share of a column that factoring it may lose. Nothing smaller counts as independence."""
    return (64 if is_double(be) else 8) * eps(be)


def aims(be: Backend, dtype: Any) -> Aims:
    return _FLOAT64 if is_double(be, dtype) else _FLOAT32
