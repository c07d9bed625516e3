"""How accurate a solution is to be, and whether an estimate is."""

from typing import NamedTuple

from xpfit._backends import Array, Backend, compiled
from xpfit._factor.system import Estimate, System
from xpfit._floats.precision import Aims, tiny

_MARGIN = 12  # an error this many times the likely one would still keep the promise


class Goal(NamedTuple):
    aims: Aims
    each: bool  # whether every figure is to be right by itself, since passes cost nothing
    leeway: float = 1.0  # by this factor an estimate may miss the aim, and not be corrected
    reusable: bool = False  # whether the factor is kept, for more rows to join

    @property
    def factor_accuracy(self) -> float:
        return self.aims.kept_factor if self.reusable else self.aims.factor


class Verdict(NamedTuple):
    allowed: Array  # the error that the goal allows
    doubtful: Array  # whether the squares may be off by more than it allows
    unsettled: Array  # whether the estimate falls short in either way


def sharpened(be: Backend, system: System, estimate: Estimate, goal: Goal) -> Estimate:
    """The system's own estimate, with its likely error in place of the bound if that is less."""
    if goal.each:
        return estimate
    likely = system.likely_error * (_MARGIN * goal.aims.solution / goal.aims.promise)
    return estimate._replace(error=be.xp.minimum(estimate.error, likely))


@compiled
def judge(be: Backend, system: System, estimate: Estimate, goal: Goal) -> Verdict:
    if goal.each:
        allowed = _allowed_by_each_figure(be, system, estimate, goal.aims)
    else:  # coefficients that are small beside y have no relative error to speak of
        allowed = goal.aims.solution * be.xp.maximum(estimate.size, system.y_norm)
    rounding = (goal.aims.eps / 4 * system.y_norm) ** 2  # no squares are known better than y is
    doubtful = estimate.doubt > goal.aims.rough_loss * estimate.rss + rounding
    return Verdict(allowed, doubtful, doubtful | ~(estimate.error <= goal.leeway * allowed))


def _allowed_by_each_figure(be: Backend, system: System, estimate: Estimate, aims: Aims) -> Array:
    """The intercept and the loss are differences of large terms, and can be much smaller."""
    xp, norms = be.xp, system.norms + tiny(be) ** 0.25
    means = system.factor.centre.shift[..., : norms.shape[-1]]
    lever = xp.sqrt(be.squares((means / norms).mT))  # of the coefficients' error on the intercept
    by_all = aims.solution * estimate.size
    by_coef = aims.each * xp.abs(norms.mT * estimate.coef)
    by_intercept = (aims.each * xp.abs(estimate.intercept) + tiny(be)) / lever  # infinite if none
    by_loss = aims.loss * estimate.rss / (estimate.size + tiny(be))
    limits = xp.concat([by_all, by_coef, by_intercept, by_loss], axis=-2)
    return xp.min(limits, axis=-2, keepdims=True)
