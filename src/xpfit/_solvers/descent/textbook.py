"""The textbook's descent, an iterate at a time, for those who would watch it."""

from collections.abc import Iterator

from xpfit._backends import Array
from xpfit._factor.factor import Compressed
from xpfit._solvers.descent.curvature import largest_stable_rate
from xpfit._solvers.descent.pose import pose
from xpfit._solvers.descent.problem import OnFactor, Plan
from xpfit._solvers.descent.update import at_start, update


class Textbook:
    """From zero, with an intercept and no ridge."""

    def __init__(self, data: Compressed, standardize: bool) -> None:
        plan = Plan(
            intercept=True,
            standardize=standardize,
            rate=1.0,  # any, since it only says that the columns get plain z-scores
            tol=None,
            start=None,
            dtype=data.dtype,
            several_targets=data.labels.several_targets,
        )
        self._be = data.backend
        with self._be.scope():
            self._problem = pose(data, 0.0, 1, plan)

    def largest_rate(self) -> float:
        be, problem = self._be, self._problem
        if not be.any(problem.A.transpose_times(be, problem.residual) != 0):
            raise ValueError("descent starts at the optimum, so there is nothing to draw")
        with be.scope():
            return largest_stable_rate(be, problem)

    def hessian(self) -> Array:
        """That of J, with the intercept first."""
        A = self._problem.A
        assert isinstance(A, OnFactor)
        return A.matrix.mT @ A.matrix

    def iterates(self, rate: float) -> Iterator[Array]:
        """The intercept and then the coefficients, without end, whether they converge or not."""
        be, state = self._be, at_start(self._be, self._problem)
        while True:
            coef, intercept = self._problem.coordinates.to_caller(state.change)
            yield be.xp.concat([intercept, coef], axis=-2)
            state, _ = update(be, self._problem, rate, state)
