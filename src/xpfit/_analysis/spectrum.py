"""Decompositions that each serve many ridges."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from xpfit._backends import Array, Backend, Native, compiled
from xpfit._data.flaws import refuse
from xpfit._data.source import Data
from xpfit._errors import Status
from xpfit._factor import rank
from xpfit._factor.ladder import factorize
from xpfit._factor.system import System
from xpfit._factor.units import penalty, unscaled_inverse
from xpfit._floats.precision import ROUNDING, aims, eps
from xpfit._solvers.goal import Goal
from xpfit._solvers.refine import refine
from xpfit._solvers.solution import Solution


class Spectrum(NamedTuple):
    """A system turned to directions in which both the data and a further ridge only scale."""

    data: Data
    system: System
    intercept: bool
    base: float  # the ridge that the system includes
    values: Array  # (q, 1): the singular values of its inverse, in the caller's units
    ridges: Native  # those that it serves, in NumPy

    def shrinkage(self, ridges: Native) -> Array:
        """(ridges, q, 1): the share of each direction that each ridge takes away."""
        be = self.data.backend
        return _shrinkage(be, self.values, be.from_numpy(np.sqrt(ridges - self.base)))

    def solve(self, ridges: Native) -> Solution:
        """Stacked by ridge."""
        data, be, kept = self.data, self.data.backend, int(self.system.rank[0, 0])
        steps = be.from_numpy(np.sqrt(ridges - self.base))
        system = _with_ridges(be, self.system, self.values, steps, kept)
        aim = aims(be, data.dtype)
        goal = Goal(aim, each=False, leeway=aim.leeway)
        found = refine(data, system, be.from_numpy(ridges[:, None, None]), self.intercept, goal)
        # On wide rows any ridge settles the fit. On others it must outweigh the columns' noise.
        deficient = (kept < data.shape[-1]) & ((ridges == 0) | (not data.wide))
        status = np.where(deficient, Status.RANK_DEFICIENT, Status.OK)[:, None, None]
        return Solution(found.coef, found.intercept, found.loss, be.from_numpy(status, be.xp.int32))


def spectra(data: Data, ridges: Native, intercept: bool) -> Iterator[Spectrum]:
    """Decompose at the least of the sorted ridges, for as many as that serves accurately.

    One round is enough unless the ridges span the squares of badly scaled columns.
    """
    while len(ridges):
        found = _decomposed(data, float(ridges[0]), ridges, intercept)
        # A larger ridge might make the noise count, or mend a condition that blurs the spectrum.
        if _drops_noise(found) or _is_blurred(found):
            found = found._replace(ridges=ridges[ridges == found.base])
        yield found
        ridges = ridges[len(found.ridges) :]


def _is_blurred(spectrum: Spectrum) -> bool:
    be = spectrum.data.backend
    return be.any(spectrum.system.error > aims(be, be.widest).factor)


def _drops_noise(spectrum: Spectrum) -> bool:
    """Whether the system lacks directions that the rows have, or has bent those that it keeps."""
    data, system, be = spectrum.data, spectrum.system, spectrum.data.backend
    kept, (m, n) = int(system.rank[0, 0]), data.shape
    if be.any(system.bent):
        return True
    if kept == n:
        return False
    noise = rank.noise(be, system.factor.centre, system.squares, data.dtype)
    if be.any(rank.holds(be, penalty(system.units, spectrum.base), noise)):
        return False
    every_row = data.wide and kept >= m - spectrum.intercept
    return not (every_row and be.any(rank.noise_share(be, noise, system.inverse) < 1e-4))


def _decomposed(data: Data, base: float, ridges: Native, intercept: bool) -> Spectrum:
    be, aim = data.backend, aims(data.backend, data.dtype)
    system = factorize(data, base, intercept, aim.solution, aim.loss)
    if be.any(system.status != Status.OK.value):
        refuse(data)
    system, values = _turned(be, system)
    served = np.sqrt(ridges - base) * float(values[0, 0]) <= eps(be) ** -0.25
    return Spectrum(data, system, intercept, base, values, ridges[served])


@compiled
def _turned(be: Backend, system: System) -> tuple[System, Array]:
    """With R⁻¹ = U S Vᵀ in the caller's units, Vᵀ R is a factor too, and its inverse is U S."""
    _, values, vectors = be.algebra.svd(unscaled_inverse(be, system.units, system.inverse))
    factor = system.factor._replace(R=vectors @ system.factor.R, qy=vectors @ system.factor.qy)
    return system._replace(factor=factor, inverse=system.inverse @ vectors.mT), values[:, None]


@compiled
def _shrinkage(be: Backend, values: Array, steps: Array) -> Array:
    ratios = (steps[:, None, None] * values) ** 2
    return ratios / (1 + ratios)


@compiled
def _with_ridges(be: Backend, system: System, values: Array, steps: Array, kept: int) -> System:
    """The system for each further ridge, of which ``steps`` holds the roots."""
    xp, factor, ratios = be.xp, system.factor, steps[:, None, None] * values
    taken = xp.sum(_shrinkage(be, values, steps) * factor.qy**2, axis=-2, keepdims=True)
    retained, weakest = 1 / (1 + ratios**2), max(kept - 1, 0)
    # Each singular value is off by some eps times the largest, which tells most where it is small.
    rounding = 4 * ROUNDING * eps(be) * ratios[:, :1, :]
    blur = rounding * retained[:, weakest : weakest + 1, :] * system.stretch
    factor = factor._replace(rest=xp.sqrt(factor.rest**2 + taken))
    return system._replace(factor=factor, retained=retained, error=system.error + blur)
