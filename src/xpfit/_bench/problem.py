"""The data that every contender gets, and the right answers, which owe nothing to xpfit."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xpfit._backends import NUMPY, Native


class Case(NamedTuple):
    m: int
    n: int
    dtype: str
    condition: float

    @property
    def bytes(self) -> int:
        return self.m * self.n * np.dtype(self.dtype).itemsize


def generate(case: Case) -> tuple[Native, Native]:
    """Normal columns with means from 1 to 5, and a noisy linear y. The same in every process."""
    (m, n, dtype, condition), rng = case, np.random.default_rng(0)
    X, y = np.empty((m, n), dtype), np.empty(m, dtype)
    means, coef, mixing = rng.uniform(1, 5, n), rng.standard_normal(n), None
    if condition > 1:
        mixing = (
            np.geomspace(1, 1 / condition, n)[:, None] * np.linalg.qr(rng.normal(size=(n, n)))[0]
        )

    def fill(rows: slice) -> None:
        rng = np.random.default_rng([1, rows.start])
        block: Native = rng.standard_normal(X[rows].shape, np.float32)
        X[rows] = (block if mixing is None else block @ mixing) + means
        y[rows] = X[rows] @ coef + 3 + 0.5 * rng.standard_normal(len(block))

    _by_blocks(fill, X)
    return X, y


def _by_blocks(function: Callable[[slice], Native], X: Native) -> list[Native]:
    """On every core, since data that is large enough for a GPU would take minutes on one."""
    size = max(1_000_000 // X.shape[1], 2000, X.shape[1] * 8)
    blocks = [slice(start, start + size) for start in range(0, len(X), size)]
    return NUMPY.each(function, blocks, X.shape[1])


class Reference(NamedTuple):
    """Solutions have the intercept first."""

    fit: list[float]
    epochs: list[float]
    rate: float  # half of the largest at which the textbook loop is stable


def reference(X: Native, y: Native, epochs: int) -> Reference:
    m, n = X.shape
    mean, y_mean = X.mean(axis=0, dtype=float), y.mean(dtype=float)
    if m <= n + 1:
        A = np.column_stack([np.ones(m), X])
        coef, curve, slope = (
            np.linalg.lstsq(X - mean, y - y_mean, rcond=1e-12)[0],
            _Wide(A),
            y @ A / m,
        )
        rate = m / np.linalg.norm(A, 2) ** 2
    else:
        gram = sum(_by_blocks(lambda rows: (block := X[rows] - mean).T @ block, X))
        coef, first = _refined(X, y, mean, np.linalg.inv(gram)), np.r_[1, mean]
        curve = np.outer(first, first) + np.pad(gram, (1, 0)) / m
        slope = curve @ np.r_[y_mean - mean @ coef, coef]
        rate = 1 / np.linalg.eigvalsh(curve)[-1]
    theta = np.zeros(n + 1)
    for _ in range(epochs):
        theta -= rate * (curve @ theta - slope)
    return Reference([y_mean - mean @ coef, *coef], theta.tolist(), float(rate))


class _Wide(NamedTuple):
    """The Hessian of wide data, which is too large to form."""

    A: Native

    def __matmul__(self, theta: Native) -> Native:
        return self.A.T @ (self.A @ theta) / len(self.A)


def _refined(X: Native, y: Native, mean: Native, inverse: Native) -> Native:
    """Iterative refinement with the residual in long double."""
    coef, y_mean, last = np.zeros(len(mean)), y.mean(dtype=np.longdouble), math.inf

    def downhill(rows: slice) -> Native:
        A = X[rows].astype(np.longdouble) - mean
        return np.einsum("i,ij->j", y[rows] - y_mean - np.einsum("ij,j->i", A, coef), A)

    for _ in range(10):
        step = inverse @ np.array(sum(_by_blocks(downhill, X)), float)
        coef, size = coef + step, float(np.linalg.norm(step))
        if size < 1e-13 * np.linalg.norm(coef) or size > last / 2:
            break
        last = size
    return coef


def error(theta: Native, truth: Native, X: Native) -> float:
    """The relative error of the coefficients or, where they are not unique, of the predictions."""
    theta, truth = np.asarray(theta, float), np.asarray(truth)
    if X.shape[0] <= X.shape[1] + 1:
        found, expected = (X @ t[1:] + t[0] for t in (theta, truth))
    else:
        found, expected = theta[1:], truth[1:]
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))
