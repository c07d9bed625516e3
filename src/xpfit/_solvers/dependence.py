"""Names the dependent columns for a `RankWarning`."""

import numpy as np

from xpfit._backends import Array, Native
from xpfit._data.source import Data
from xpfit._errors import listed
from xpfit._solvers.solution import Solution


def flagged_columns(data: Data, flags: Array) -> tuple[Native, list[str | int]]:
    """The problems of a stack that have a flag, and the flagged columns of the first of them."""
    n = data.shape[-1]
    each, names = data.backend.to_numpy(flags).reshape(-1, n), data.labels.columns or range(n)
    problems = np.flatnonzero(each.any(axis=1))
    return problems, [names[j] for j in np.flatnonzero(each[problems[0]])]


def dependence(data: Data, dependent: Array, intercept: bool) -> str:
    problems, columns = flagged_columns(data, dependent)
    if data.wide:
        cause = "there are fewer rows than columns"
    elif len(columns) == 1:
        cause = f"column {listed(columns)} is {'constant' if intercept else 'zero'}"
    else:
        cause = f"columns {listed(columns)} are dependent"
    if dependent.ndim > 2:
        count = np.prod(dependent.shape[:-2])
        cause += f" in problem {problems[0]} ({len(problems)} of {count} are deficient)"
    return cause


def rank_deficiency(data: Data, solution: Solution, intercept: bool) -> str:
    """The warning of a solver that knows the rank."""
    assert solution.rank is not None
    assert solution.dependent is not None
    n, ranks = data.shape[-1], data.backend.to_numpy(solution.rank).reshape(-1)
    cause = dependence(data, solution.dependent & (solution.rank < n), intercept)
    return f"X has rank {ranks[ranks < n][0]:.0f} of {n}: {cause}. The fit is the one of least norm"
