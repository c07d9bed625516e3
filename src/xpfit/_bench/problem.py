"""The data that every contender gets. It is the same in every process."""

import importlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xpfit._backends import NUMPY, Native


class Case(NamedTuple):
    m: int
    n: int
    dtype: str
    condition: float
    targets: int = 1
    ridge: float = 0.0
    table: str | None = None  # one of scikit-learn's, in place of random columns

    @property
    def bytes(self) -> int:
        return self.m * (self.n + self.targets) * np.dtype(self.dtype).itemsize


def generate(case: Case) -> tuple[Native, Native]:
    """X and y, which is a vector if there is one target."""
    X, Y = _tiled(case) if case.table else _drawn(case)
    return X, Y[:, 0] if case.targets == 1 else Y


def _tiled(case: Case) -> tuple[Native, Native]:
    load = getattr(importlib.import_module("sklearn.datasets"), f"load_{case.table}")
    X, y = (x.astype(case.dtype) for x in load(return_X_y=True))
    rows = np.arange(case.m) % len(X)
    return X[rows], y[rows, None]


def _drawn(case: Case) -> tuple[Native, Native]:
    """Correlated normal columns with means from 1 to 5, and noisy linear targets."""
    m, n, rng = case.m, case.n, np.random.default_rng(0)
    X, Y = np.empty((m, n), case.dtype), np.empty((m, case.targets), case.dtype)
    means, coef = rng.uniform(1, 5, n), rng.standard_normal((n, case.targets))
    mixing = _mixing(rng, min(m, n), case.condition) if case.condition > 1 else None

    def fill(rows: slice) -> None:
        rng = np.random.default_rng([1, rows.start])
        block: Native = rng.standard_normal(X[rows].shape, np.float32)
        if mixing is not None:  # wide data is one block, and it is its rows that are mixed
            block = block @ mixing if m >= n else mixing.T @ block
        X[rows] = block + means
        Y[rows] = X[rows] @ coef + 3 + 0.5 * rng.standard_normal(Y[rows].shape)

    by_blocks(fill, X)
    return X, Y


def _mixing(rng: np.random.Generator, size: int, condition: float) -> Native:
    turn, _ = np.linalg.qr(rng.standard_normal((size, size)))
    return np.geomspace(1, 1 / condition, size)[:, None] * turn


def by_blocks(function: Callable[[slice], Native], X: Native) -> list[Native]:
    """On every core, since data that is large enough for a GPU would take minutes on one."""
    m, n = X.shape
    size = max(1_000_000 // n, 8 * n)
    blocks = [slice(start, start + size) for start in range(0, m, size)]
    return NUMPY.blocks.each(function, blocks, n)
