"""Decompositions that each serve many ridges."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from xpfit._backends import Array, Backend, compiled
from xpfit._data.flaws import refuse
from xpfit._data.rows import Source, Units
from xpfit._errors import Status
from xpfit._factor import ladder, rank
from xpfit._factor.system import System
from xpfit._factor.units import penalty
from xpfit._floats.precision import ROUNDING, eps, targets
from xpfit._solvers import refine
from xpfit._solvers.answer import solution, unscaled_root


class Spectrum(NamedTuple):
    """A system turned to directions in which both the data and a further ridge only scale."""

    source: Source  # in the units of the system
    system: System
    intercept: bool
    base: float  # the ridge that the system includes
    values: Array  # (q, 1): the singular values of its root, in the caller's units
    ridges: Array  # those that it serves, in NumPy

    def shrinkage(self, ridges: Array) -> Array:
        """(ridges, q, 1): the share of each direction that each ridge takes away."""
        be = self.source.backend
        return _shrinkage(be, self.values, be.from_numpy(np.sqrt(ridges - self.base)))

    def solve(self, ridges: Array) -> tuple[Array, Array, Array, Array]:
        """Coefficients, intercepts, J and status, stacked by ridge."""
        source, be, units = self.source, self.source.backend, self.source.rows.units
        aims, kept = targets(be, source.dtype), int(self.system.rank[0, 0])
        steps = be.from_numpy(np.sqrt(ridges - self.base))
        system = _with_ridges(be, self.system, self.values, steps, kept)
        goal = refine.Goal(aims, each=False, leeway=aims.leeway)
        penalties = penalty(units, be.from_numpy(ridges[:, None, None]))
        estimate = refine.refine(source, system, penalties, self.intercept, goal)
        # On wide rows any ridge settles the fit. On others it must outweigh the columns' noise.
        deficient = (kept < source.shape[-1]) & ((ridges == 0) | (not source.wide))
        status = np.where(deficient, Status.RANK_DEFICIENT, Status.OK)[:, None, None]
        found = solution(be, system.factor, estimate, units, source.dtype)
        return *found, be.from_numpy(status, be.xp.int32)


def spectra(source: Source, ridges: Array, intercept: bool) -> Iterator[Spectrum]:
    """Decompose at the least of the sorted ridges, for as many as that serves accurately.

    One round is enough unless the ridges span the squares of badly scaled columns.
    """
    while len(ridges):
        found = _decomposed(source, float(ridges[0]), ridges, intercept)
        # A larger ridge might make the noise count, or mend a condition that blurs the spectrum.
        if _drops_noise(found) or _is_blurred(found):
            found = found._replace(ridges=ridges[ridges == found.base])
        yield found
        ridges = ridges[len(found.ridges) :]


def _is_blurred(spectrum: Spectrum) -> bool:
    be = spectrum.source.backend
    return be.any(spectrum.system.error > targets(be, be.widest).factor)


def _drops_noise(spectrum: Spectrum) -> bool:
    """Whether the system lacks directions that the rows have, or has bent those that it keeps."""
    source, system, be = spectrum.source, spectrum.system, spectrum.source.backend
    kept, (m, n) = int(system.rank[0, 0]), source.shape
    if be.any(system.bent):
        return True
    if kept == n:
        return False
    noise = rank.noise(be, system.factor.centre, system.squares, source.dtype)
    if be.any(rank.holds(be, penalty(source.rows.units, spectrum.base), noise)):
        return False
    every_row = source.wide and kept >= m - spectrum.intercept
    return not (every_row and be.any(rank.blur(be, noise, system.root) < 1e-4))


def _decomposed(source: Source, base: float, ridges: Array, intercept: bool) -> Spectrum:
    be, aims = source.backend, targets(source.backend, source.dtype)
    safe, system, status = ladder.decompose(source, base, intercept, aims.solution, aims.loss)
    if be.any(status != Status.OK.value):
        refuse(source)
    system, values = _turned(be, system, safe.rows.units)
    served = np.sqrt(ridges - base) * float(values[0, 0]) <= eps(be) ** -0.25
    return Spectrum(safe, system, intercept, base, values, ridges[served])


@compiled
def _turned(be: Backend, system: System, units: Units | None) -> tuple[System, Array]:
    _, values, vectors = be.svd(unscaled_root(be, system.root, units))
    factor = system.factor._replace(R=vectors @ system.factor.R, qy=vectors @ system.factor.qy)
    return system._replace(factor=factor, root=system.root @ vectors.mT), values[:, None]


@compiled
def _shrinkage(be: Backend, values: Array, steps: Array) -> Array:
    ratios = (steps[:, None, None] * values) ** 2
    return ratios / (1 + ratios)


@compiled
def _with_ridges(be: Backend, system: System, values: Array, steps: Array, kept: int) -> System:
    """The system for each further ridge, of which ``steps`` holds the roots."""
    xp, factor, ratios = be.xp, system.factor, steps[:, None, None] * values
    taken = xp.sum(_shrinkage(be, values, steps) * factor.qy**2, axis=-2, keepdims=True)
    gains, weakest = 1 / (1 + ratios**2), max(kept - 1, 0)
    # Each singular value is off by some eps times the largest, which tells most where it is small.
    rounding = 4 * ROUNDING * eps(be) * ratios[:, :1, :]
    blur = rounding * gains[:, weakest : weakest + 1, :] * system.stretch
    factor = factor._replace(rest=xp.sqrt(factor.rest**2 + taken))
    return system._replace(factor=factor, gains=gains, error=system.error + blur)
