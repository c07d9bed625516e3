"""Right answers that owe nothing to xpfit, and data to ask for them."""

import json
from fractions import Fraction

import numpy as np
import scipy.linalg
from libraries import host


def _integers(column):
    """Python integers, and the power of two that takes them to the column."""
    fractions, exponents = np.frexp(np.asarray(column, dtype=float))
    least = int(exponents[fractions != 0].min(initial=0))
    whole = (fractions * 2.0**53).astype(np.int64).astype(object)
    return whole << np.maximum(exponents - least, 0).astype(object), Fraction(2) ** (least - 53)


def exact(X, y, weights=None, ridge=0.0, intercept=True):
    """The intercept and coefficients in rational arithmetic, of least norm if not unique."""
    X = np.reshape(X, (len(X), -1))
    weights = np.ones(len(X)) if weights is None else np.asarray(weights)
    solve = _by_rows if len(X) < X.shape[1] else _by_columns
    mean, coef = solve(X, y, weights, Fraction(ridge), int(intercept))
    return float(mean[-1] - mean[:-1] @ coef), coef.astype(float)


def _by_columns(X, y, weights, ridge, intercept):
    columns = [_integers(c) for c in (np.ones(len(X)), *X.T, y)]
    w, w_unit = _integers(weights)
    G = np.empty((len(columns),) * 2, dtype=object)
    for i, (a, a_unit) in enumerate(columns):
        weighted = a * w
        for j, (b, b_unit) in enumerate(columns[: i + 1]):
            G[i, j] = G[j, i] = weighted @ b * a_unit * b_unit * w_unit
    mean = G[0, 1:] / G[0, 0] * intercept
    C = G[1:, 1:] - np.outer(mean, G[0, 1:])
    H = C[:-1, :-1] + ridge * np.eye(len(C) - 1, dtype=object)
    coef, unique = _any_solution(H, C[:-1, -1])
    if not unique:  # the solution in the range of H has the least norm
        coef = H @ _any_solution(H @ H, C[:-1, -1])[0]
    return mean, coef


def _by_rows(X, y, weights, ridge, intercept):
    """The solution is a combination of the centred rows, which are fewer than the columns."""
    fractions = np.vectorize(lambda x: Fraction(float(x)), otypes=[object])
    table, w = fractions(np.column_stack([X, y])[weights > 0]), fractions(weights[weights > 0])
    mean = w @ table / w.sum() * intercept
    Z, target = table[:, :-1] - mean[:-1], table[:, -1] - mean[-1]
    K = Z @ Z.T
    return mean, Z.T @ _any_solution((K * w) @ K + ridge * K, (K * w) @ target)[0]


def _any_solution(A, b):
    """Gauss-Jordan elimination of a consistent, positive semidefinite system."""
    rows, unique = np.column_stack([A, b]), True
    for i in range(len(rows)):
        if rows[i, i] == 0:
            unique = False
            continue
        pivot = rows[i] / rows[i, i]
        rows = rows - np.outer(rows[:, i], pivot)
        rows[i] = pivot
    return rows[:, -1], unique


def householder(X, y, weights=None, orders=8):
    """Coefficients by QR in the data's own precision, for each of several orders of the rows."""
    roots = np.sqrt(np.ones(len(X)) if weights is None else weights)
    Z = np.column_stack([X, y]).astype(np.longdouble)
    Z = (Z - np.average(Z, axis=0, weights=weights)) * roots[:, None]
    scales = np.linalg.norm(Z, axis=0)
    Z, rng = (Z / scales).astype(X.dtype), np.random.default_rng(0)
    for _ in range(orders):
        R = scipy.linalg.qr(Z[rng.permutation(len(Z))], mode="r")[0][: X.shape[1]]
        coef = scipy.linalg.solve_triangular(R[:, :-1], R[:, -1])
        yield (coef * scales[-1] / scales[:-1]).astype(float)


def error(coef, truth, X, weights=None):
    """The relative error of the standardised coefficients; of several, the root mean square."""
    X = np.asarray(X, dtype=np.longdouble)
    spread = np.sqrt(np.average((X - np.average(X, 0, weights)) ** 2, 0, weights))
    errors = np.linalg.norm((host(coef) - truth) * spread, axis=-1)
    return float(np.sqrt(np.mean(errors**2)) / np.linalg.norm(truth * spread))


def assert_as_good_as_qr(coef, X, y, weights, truth):
    """One QR's error is luck: it varies fiftyfold with the order of the rows."""
    typical = error(list(householder(X, y, weights)), truth, X, weights)
    assert error(coef, truth, X, weights) <= max(10 * typical, 4 * np.finfo(X.dtype).eps)


def textbook(X, y, rate, epochs):
    """The history, intercept and coefficients of the plain loop."""
    A = np.column_stack([np.ones(len(X)), X])
    theta, history = np.zeros(A.shape[1]), []
    for _ in range(epochs):
        residual = A @ theta - y
        history.append(residual @ residual / (2 * len(A)))
        theta = theta - rate * (A.T @ residual) / len(A)
    return np.array(history), theta[0], theta[1:]


def problem(m=60, n=4, condition=1.0, noise=0.3, offset=3.0, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((m, n))
    if condition > 1:
        turn = np.linalg.qr(rng.standard_normal((n, n)))[0]
        X = X * np.geomspace(1, 1 / condition, n) @ turn
    y = X @ rng.uniform(1, 2, n) + 2 + noise * rng.standard_normal(m)
    return X + offset * rng.uniform(0.5, 1, n), y


def along(function, point, direction, step=1e-4):
    """The first and second derivative along a direction, by differences of NumPy fits."""
    f = [
        function(*(x + t * step * d for x, d in zip(point, direction, strict=True)))
        for t in (-2, -1, 0, 1, 2)
    ]
    first = np.dot(f, [1, -8, 0, 8, -1]) / (12 * step)
    second = np.dot(f, [-1, 16, -30, 16, -1]) / (12 * step**2)
    return first, second


NIST = ["norris", "pontius", "noint1", "noint2", "filip", "longley"]
NIST += [f"wampler{i}" for i in range(1, 6)]


def nist(reference, name):
    certified = json.loads((reference / "strd/certified.json").read_bytes())[name]
    table = np.loadtxt(reference / f"strd/{name}.csv", delimiter=",", skiprows=1)
    X, degree = table[:, 1:], certified["degree"]
    return X ** np.arange(1, degree + 1) if degree else X, table[:, 0], certified
