"""The error that rounding leaves outside the span of wide rows, and the step that removes it.

It is about eps in the caller's units, which is much in a large column. Only a ridge curves J out
there, so Newton's step is that part of the gradient over the ridge.
"""

from typing import Any

from xpfit._backends import Array, Backend, compiled
from xpfit._factor import rank
from xpfit._factor.system import System
from xpfit._floats.precision import eps, tiny


@compiled
def assessed(be: Backend, system: System, ridges: Array, stored: Any) -> System:
    """The system with its stretch outside the span, which is 0 unless the ridge holds that part."""
    xp, noise = be.xp, rank.noise(be, system.factor.centre, system.squares, stored)
    stretch = xp.max(_stretches(be, system, ridges), axis=-1, keepdims=True)
    held = rank.holds(be, ridges, noise) & ~system.bent
    return system._replace(outside=xp.where(held, stretch, 0.0))


def _stretches(be: Backend, system: System, ridges: Array) -> Array:
    """Each column's, or 0 for one so large that its gradient is too rough for any step."""
    stretches = system.norms / be.xp.sqrt(be.xp.zeros_like(system.norms) + ridges + tiny(be))
    return be.xp.where(_is_safe(stretches, 4 * eps(be)), stretches, 0.0)


def error(be: Backend, system: System) -> Array:
    """Of the standardised coefficients, before any step."""
    return eps(be) / 8 * system.outside * system.y_norm


def error_left(be: Backend, system: System, blur: Array) -> Array:
    """After a step by a gradient that is good to ``blur`` eps of the solution."""
    return be.xp.where(_is_safe(system.outside, blur), 0.0, error(be, system))


def step(be: Backend, system: System, slope: Array, ridges: Array, blur: Array) -> Array:
    """Zero where it would add more error than it removes."""
    xp, R, root = be.xp, system.factor.R, system.root
    for _ in range(3):  # each round leaves a share of the part within the span
        slope = slope - R.mT @ (root.mT @ slope)
    outward = xp.where(_stretches(be, system, ridges) > 0, slope.mT / (ridges + tiny(be)), 0.0).mT
    outward = outward - root @ (R @ outward)  # so the largest columns follow from the others
    return xp.where(_is_safe(system.outside, blur + eps(be)), outward, 0.0)


def _is_safe(stretch: Array, blur: Array) -> Array:
    return (stretch > 0) & (stretch**2 * blur <= 64)
