"""The factor of one batch of a stream, or of one fold, which is to be merged with others."""

from typing import Any, NamedTuple

from xpfit._backends import Array, Backend, compiled
from xpfit._data.source import Source
from xpfit._factor import cholesky, units
from xpfit._factor.centre import sample_mean
from xpfit._factor.factor import Factor
from xpfit._factor.ladder import TO_A_FACTOR, Attempt, Demand, Job, climb, is_inaccurate, of_wide
from xpfit._factor.moments import Gram, whitened_gram
from xpfit._factor.sums import Whitening
from xpfit._factor.system import System
from xpfit._floats.precision import ROUNDING, aims, eps


class Compression(NamedTuple):
    factor: Factor
    status: Array
    guide: System | None = None  # for correlated rows: with it, more of their kind take one pass


def compress(source: Source, guide: System | None = None) -> Compression:
    """The centred rows' factor in their own units, as good as a QR of them, and their status.

    More rows may join it, so nothing is decided about its rank. The ``guide`` of earlier rows
    stands in for the first rung, if it whitens these too.
    """
    be, aim = source.backend, aims(source.backend, source.dtype)
    if source.wide:  # a merge would round its tail away
        graded, seen = of_wide(source, 0.0, True)
        return Compression(units.unscaled_factor(be, seen.units, graded.factor), seen.status)
    demand = Demand(0.0, aim.loss, per_condition=3 * ROUNDING * eps(be, source.dtype))
    if source.dtype != be.widest:  # a fit from this factor will take it to be in the widest float
        demand = demand._replace(at_most=aim.kept_factor)
    job, guidable = Job(source, 0.0, True, demand), source.in_memory and not source.rows.sparse
    if guidable and guide is not None:
        system, inaccurate = _guided(job, guide)
        if not be.any(inaccurate):
            return Compression(system.factor, system.status, guide)
    system = climb(job, TO_A_FACTOR)
    guides = guidable and system.units is None and be.any(_can_guide(be, system))
    factor = units.unscaled_factor(be, system.units, system.factor)
    return Compression(factor, system.status, system if guides else None)


@compiled
def _can_guide(be: Backend, system: System) -> Array:
    """Up to a condition of 3 the first rung is enough, and is the cheaper."""
    is_whole = ~be.xp.any(system.dependent, axis=-1, keepdims=True)
    return is_whole & be.xp.isfinite(system.error) & (system.condition > 3)


def _guided(job: Job, guide: System) -> Attempt:
    """CholeskyQR2 from the guide's factor, about the mean of a sample of these rows."""
    source, by = job.source, Whitening(guide.inverse, guide.factor.qy)
    with source.own_threads():
        found = whitened_gram(source, True, sample_mean(source.rows), by)
        return _guided_rung(source.backend, found, guide, job.demand, source.dtype)


@compiled
def _guided_rung(be: Backend, found: Gram, guide: System, demand: Demand, stored: Any) -> Attempt:
    system = cholesky.of_whitened_gram(be, found, guide, 0.0, stored)
    # Its estimate takes the rows to have been centred, which a sample cannot promise.
    centred = be.xp.all(found.moments.gross <= 4 * found.moments.squares, axis=-1, keepdims=True)
    out_of_range = units.out_of_range(be, found.moments, be.widest)
    suspect = be.xp.any(out_of_range, axis=-1, keepdims=True)
    return Attempt(system, is_inaccurate(be, system, demand) | ~centred | suspect)
