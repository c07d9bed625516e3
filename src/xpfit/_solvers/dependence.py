"""Names the dependent columns for a `RankWarning`."""

import numpy as np

from xpfit._backends import Array
from xpfit._data.rows import Source
from xpfit._errors import listed


def flagged_columns(source: Source, flags: Array) -> tuple[Array, list[str | int]]:
    """The problems of a stack that have a flag, and the flagged columns of the first of them."""
    n = source.shape[-1]
    flags, names = source.backend.to_numpy(flags).reshape(-1, n), source.labels.columns or range(n)
    problems = np.flatnonzero(flags.any(axis=1))
    return problems, [names[j] for j in np.flatnonzero(flags[problems[0]])]


def dependence(source: Source, dependent: Array, intercept: bool) -> str:
    problems, columns = flagged_columns(source, dependent)
    if source.wide:
        cause = "there are fewer rows than columns"
    elif len(columns) == 1:
        cause = f"column {listed(columns)} is {'constant' if intercept else 'zero'}"
    else:
        cause = f"columns {listed(columns)} are dependent"
    if dependent.ndim > 2:
        count = np.prod(dependent.shape[:-2])
        cause += f" in problem {problems[0]} ({len(problems)} of {count} are deficient)"
    return cause
