"""How a fit can end: its status, and the errors and warnings that go with it."""

import enum
import sys
import warnings
from collections.abc import Sequence
from typing import Any


class Status(enum.IntEnum):
    """How a fit ended. Under ``jax.jit`` nothing can be raised, and this is the only report.

    From ``DIVERGED`` on, the fit has failed and holds NaN.
    """

    OK = 0
    RANK_DEFICIENT = 1
    NOT_CONVERGED = 2
    DIVERGED = 3
    NOT_FINITE = 4
    BAD_WEIGHTS = 5
    BAD_RIDGE = 6


class RankWarning(UserWarning):
    """Some columns depend on others, so the fit is the solution of least norm."""


class ConvergenceWarning(UserWarning):
    """Gradient descent ended before it came within ``tol`` of the optimum."""


class DivergenceError(ArithmeticError):
    """The learning rate is too large for the data.

    Attributes
    ----------
    max_rate : float
        Descent is stable at every rate below this one.
    history : array
        J before each update, up to where descent was stopped.
    """

    def __init__(self, message: str, max_rate: float, history: Any) -> None:
        super().__init__(message, max_rate, history)
        self.max_rate = max_rate
        self.history = history

    def __str__(self) -> str:
        return str(self.args[0])


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the caller's line, however deep in the package the cause was found."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("xpfit."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)


def listed(items: Sequence[Any], most: int = 20) -> str:
    """Items for a message, of which there may be thousands."""
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(map(repr, items[:most])) + more
