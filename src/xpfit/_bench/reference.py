"""The right answers, which owe nothing to xpfit's solvers."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xpfit._backends import Native
from xpfit._bench.problem import by_blocks


class Reference(NamedTuple):
    """A solution has a column for each target, with the intercept first."""

    fit: list[list[float]]
    epochs: list[list[float]]
    rate: float  # half of the largest at which the textbook loop is stable


class _Quadratic(NamedTuple):
    """The optimal slopes, and the Hessian of J before the ridge is added to it."""

    coef: Native
    times: Callable[[Native], Native]
    steepest: float  # its largest eigenvalue


def reference(X: Native, y: Native, ridge: float, epochs: int) -> Reference:
    (m, n), Y = X.shape, y.reshape(len(y), -1)
    mean = X.mean(axis=0, dtype=float)
    coef, times, steepest = (_of_wide if m <= n + 1 else _of_tall)(X, Y, mean, ridge)
    optimum = np.vstack([Y.mean(axis=0, dtype=float) - mean @ coef, coef])
    penalties = np.r_[0, np.full(n, ridge / m)][:, None]

    rate, gap = 1 / (steepest + ridge / m), -optimum
    for _ in range(epochs):  # from zero. The gradient is the Hessian times the gap to the optimum
        gap = gap - rate * (times(gap) + penalties * gap)
    return Reference(optimum.tolist(), (optimum + gap).tolist(), float(rate))


def _of_wide(X: Native, Y: Native, mean: Native, ridge: float) -> _Quadratic:
    U, values, V = np.linalg.svd(X - mean, full_matrices=False)
    gains = np.divide(values, values**2 + ridge, out=0 * values, where=values > 1e-12 * values[0])
    coef = V.T @ (gains[:, None] * (U.T @ (Y - Y.mean(axis=0, dtype=float))))
    A = np.column_stack([np.ones(len(X)), X]) / math.sqrt(len(X))
    return _Quadratic(coef, lambda theta: A.T @ (A @ theta), np.linalg.eigvalsh(A @ A.T)[-1])


def _of_tall(X: Native, Y: Native, mean: Native, ridge: float) -> _Quadratic:
    def products(rows: slice) -> Native:
        centred = X[rows] - mean
        return centred.T @ centred

    gram: Native = sum(by_blocks(products, X))
    first = np.r_[1, mean]
    hessian = np.outer(first, first) + np.pad(gram, (1, 0)) / len(X)
    coef = _refined(X, Y, mean, ridge, np.linalg.inv(gram + ridge * np.eye(len(gram))))
    return _Quadratic(coef, hessian.dot, np.linalg.eigvalsh(hessian)[-1])


def _refined(X: Native, Y: Native, mean: Native, ridge: float, inverse: Native) -> Native:
    """Iterative refinement with the residual in long double."""
    coef, y_mean = np.zeros((len(mean), Y.shape[1])), Y.mean(axis=0, dtype=np.longdouble)

    def downhill(rows: slice) -> Native:
        A = X[rows].astype(np.longdouble) - mean
        residuals = (Y[rows] - y_mean).T - np.einsum("ij,jk->ki", A, coef)
        return np.einsum("ki,ij->jk", residuals, A)

    last = math.inf
    for _ in range(10):
        step = inverse @ np.array(sum(by_blocks(downhill, X)) - ridge * coef, float)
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
