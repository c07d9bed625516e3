"""The error that rounding leaves outside the span of wide rows, and the step that removes it.

It is about eps in the caller's units, which is much in a large column. Only a ridge curves J out
there, so Newton's step is that part of the gradient over the ridge.
"""

from typing import Any

from xpfit._backends import Array, Backend, compiled
from xpfit._core import rank
from xpfit._core.precision import eps, tiny
from xpfit._core.system import System


@compiled
def assessed(be: Backend, system: System, ridges: Array, stored: Any) -> System:
    """The system with its stretch outside the span, which is 0 unless the ridge holds that part."""
    xp, noise = be.xp, rank.noise(be, system.factor.centre, system.squares, stored)
    ridges = xp.zeros_like(noise) + ridges
    stretch = xp.max(system.norms / xp.sqrt(ridges + tiny(be)), axis=-1, keepdims=True)
    held = rank.holds(be, ridges, noise) & ~system.bent
    return system._replace(outside=xp.where(held, stretch, 0.0))


@compiled
def error(be: Backend, system: System) -> Array:
    """Of the standardised coefficients, before any step."""
    size = eps(be) / 8 * system.outside * system.y_norm
    return be.xp.where(_is_safe(be, system, 4 * eps(be)), size, 0.0)  # or no step could mend it


def error_left(be: Backend, system: System, blur: Array) -> Array:
    """After a step by a gradient that is good to ``blur`` eps of the solution."""
    return be.xp.where(_is_safe(be, system, blur), 0.0, error(be, system))


def step(be: Backend, system: System, slope: Array, ridges: Array, blur: Array) -> Array:
    """Zero where it would add more error than it removes."""
    for _ in range(3):  # each round leaves a share of the part within the span
        slope = slope - system.factor.R.mT @ (system.root.mT @ slope)
    outward = slope.mT / (ridges + tiny(be))
    return be.xp.where(_is_safe(be, system, blur + eps(be)), outward.mT, 0.0)


def _is_safe(be: Backend, system: System, blur: Array) -> Array:
    return (system.outside > 0) & (system.outside**2 * blur <= 64)
