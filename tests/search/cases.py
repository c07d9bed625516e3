"""Draws a least-squares problem from a seed."""

import numpy as np

from search.truth import Case

SHAPES = {  # the ranges of m and n
    "small": ((10, 200), (1, 9)),
    "long": ((1500, 5000), (3, 7)),
    "wide": ((4, 9), (9, 30)),
    "many": ((40, 250), (30, 130)),  # too many columns for exact arithmetic
}
SPECTRA = ["flat", "graded", "graded", "gapped", "few values", "dependent", "smooth", "endless"]
WEIGHTS = ["none", "none", "none", "even", "mild", "zeros", "uneven", "one heavy"]


def draw(seed, double=True):
    rng = np.random.default_rng(seed)
    dtype = np.float64 if rng.random() < 0.65 and double else np.float32
    digits = 16 if dtype == np.float64 else 7
    shape, spectrum, weighting = (str(rng.choice(list(x))) for x in (SHAPES, SPECTRA, WEIGHTS))
    m, n = (int(rng.integers(*limits)) for limits in SHAPES[shape])
    X = _columns(rng, spectrum, m, n, digits)
    X[:, n // 2] *= seed % 10 != 5 or n == 1  # now and then, a category that never occurs
    offset = rng.choice([0, 0, 3, 1e3, 1e7 if digits > 7 else 30])
    X = X + np.round(offset * rng.uniform(-1, 1, n))
    scaled = rng.random() < 0.3
    scales = 2.0 ** rng.integers(-20, 20, n) if scaled else np.ones(n)
    if seed % 20 == 19 and n > 2:
        X, scales = _with_giants(rng, X, scales, digits, exactly=spectrum == "dependent")
    X = (X * scales).astype(dtype)
    weights = _weights(rng, weighting, m, dtype)
    intercept = bool(rng.random() < 0.75)
    noise = rng.choice([0, 10 ** -rng.uniform(0, digits), 10 ** -rng.uniform(0, digits), 1, np.inf])
    y = _target(rng, X.astype(float), scales, noise) + intercept * rng.choice([0, 4, 1e3])
    ridge = float(10 ** rng.uniform(-digits, 3)) if rng.random() < 0.25 else 0.0
    name = (
        f"seed {seed}, {m}x{n} {dtype.__name__}, {spectrum}, offset {offset:g}, "
        f"{'scaled, ' * scaled}weights {weighting}, noise {noise:.0e}, ridge {ridge:.0e}"
        f"{'' if intercept else ', no intercept'}"
    )
    return Case(X, y.astype(dtype), weights, ridge, intercept, name, double)


def _columns(rng, spectrum, m, n, digits):
    if spectrum == "smooth":  # basis functions of one variable
        t, centres = np.linspace(0, 1, m)[:, None], np.linspace(0, 1, n)
        if rng.random() < 0.5:
            return np.exp(-((t - centres) ** 2) / 10 ** rng.uniform(-3, 0))
        return np.tanh(t * rng.normal(0, 5, n) + rng.normal(0, 3, n))
    if spectrum == "few values":
        return rng.choice([[0, 1], [0.1, 0.7]][rng.integers(2)], (m, n))
    if spectrum == "dependent":  # in whole numbers, so that it survives rounding
        X = np.round(8 * rng.standard_normal((m, n)))
        levels = max(n // 2, 1)
        X[:, :levels] = np.eye(levels)[rng.integers(0, levels, m)]
        X[:, -1] = 3 * X[:, n // 2] - X[:, 0] if n > 2 else X[:, 0]
        return X
    rank = min(m, n)
    decades = {"flat": 0, "endless": rng.uniform(0.6, 1.3) * digits}.get(
        spectrum, rng.uniform(0, digits / 2)
    )
    values = np.logspace(0, -decades, rank)
    if spectrum == "gapped":
        values[:-1] = 1
    left, right = (np.linalg.qr(rng.standard_normal((size, rank)))[0] for size in (m, n))
    return (left * values * np.sqrt(m)) @ right.T


def _with_giants(rng, X, scales, digits, exactly):
    """The first few columns dwarf the others, and depend on one another exactly or nearly."""
    m, n = X.shape
    count = int(rng.integers(2, min(n, 7)))
    rank = int(rng.integers(1, count))
    left, right = rng.standard_normal((m, rank)), rng.standard_normal((rank, count))
    gap = rng.choice([0, 10 ** -rng.uniform(0, digits)])
    giants = left @ right + gap * rng.standard_normal((m, count))
    if exactly:
        giants = np.round(8 * left) @ np.round(4 * right)
    size = 2.0 ** rng.integers(0, 3 * digits)
    scales = np.where(np.arange(n) < count, size, scales)
    return np.column_stack([giants + rng.choice([0, 0, 64]), X[:, count:]]), scales


def _weights(rng, weighting, m, dtype):
    weights = {
        "none": lambda: None,
        "even": lambda: np.full(m, 1 / m),
        "mild": lambda: rng.uniform(0.5, 2, m),
        "zeros": lambda: np.where(np.arange(m) % rng.integers(2, 4) == 0, 0.0, 1.0),
        "uneven": lambda: 10 ** rng.uniform(-6, 6, m),
        "one heavy": lambda: np.where(np.arange(m) == rng.integers(m), 1e8, 1.0),
    }[weighting]()
    return None if weights is None else weights.astype(dtype)


def _target(rng, X, scales, noise):
    """With infinite noise, y is all noise, and nearly orthogonal to the columns."""
    m, n = X.shape
    error = rng.standard_normal(m)
    if noise < np.inf:
        return X @ (rng.standard_normal(n) / scales) + noise * error
    Q = np.linalg.qr(np.column_stack([np.ones(m), X / scales]))[0]
    return error - Q @ (Q.T @ error) * (m > n + 1)
