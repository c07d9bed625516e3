"""What is timed. Each contender prepares a call that returns the intercept and coefficients."""

import functools
import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xpfit._backends import LIBRARIES, Backend, Native
from xpfit._solvers.gradient_descent import gradient_descent
from xpfit._solvers.normal_equation import normal_equation

type Call = Callable[[], tuple[Native, Native]]


class Setup(NamedTuple):
    backend: Backend
    X: Native
    y: Native
    ridge: float
    rate: float
    epochs: int


class Contender(NamedTuple):
    task: str  # "fit" to the optimum, run fixed "epochs", or neither: the "yardstick"
    prepare: Callable[[Setup], Call]
    copies: float  # of X that it is likely to hold at once
    libraries: tuple[str, ...] = LIBRARIES
    needs: str | None = None
    is_peer: bool = True


def _ours(solver: Callable[..., Any], setup: Setup, **options: Any) -> Call:
    def call() -> tuple[Native, Native]:
        fit = solver(setup.X, setup.y, ridge=setup.ridge, **options)
        return fit.intercept, fit.coef

    return call


def _our_epochs(setup: Setup) -> Call:
    plain = {"learning_rate": setup.rate, "epochs": setup.epochs, "tol": 0, "standardize": False}
    return _ours(gradient_descent, setup, **plain)


def _with_ones(setup: Setup, solve: Callable[[Native, Native], Native]) -> Call:
    """The column of ones, and any ridge's rows, are added beforehand, off the peer's clock."""
    be, X, y = setup.backend, setup.X, setup.y
    A, n = be.xp.concatenate([be.xp.ones_like(X[:, :1]), X], axis=1), X.shape[1]
    if setup.ridge:
        A = be.xp.concatenate([A, be.from_numpy(setup.ridge**0.5 * np.eye(n, n + 1, 1), X.dtype)])
        y = be.xp.concatenate([y, be.full((n, *y.shape[1:]), 0.0, y.dtype)])
    solve = _jitted(be, solve)
    return lambda: ((theta := solve(A, y))[0], theta[1:])


def _jitted(be: Backend, function: Callable[..., Any]) -> Callable[..., Any]:
    return importlib.import_module("jax").jit(function) if be.library == "jax" else function


def _lstsq(setup: Setup) -> Call:
    library = setup.backend.library
    lstsq = importlib.import_module("jax.numpy" if library == "jax" else library).linalg.lstsq
    options = {"driver": "gels"} if library == "torch" else {"rcond": None}
    return _with_ones(setup, lambda A, y: lstsq(A, y.reshape(len(y), -1), **options)[0])


def _textbook(setup: Setup) -> Call:
    def descend(A: Native, y: Native) -> Native:
        def epoch(_: Any, theta: Native) -> Native:
            return theta - setup.rate / len(setup.X) * _transposed_times(A, A @ theta - y)

        theta = setup.backend.full((A.shape[1], *y.shape[1:]), 0.0, A.dtype)
        if setup.backend.library == "jax":
            return importlib.import_module("jax.lax").fori_loop(0, setup.epochs, epoch, theta)
        for index in range(setup.epochs):
            theta = epoch(index, theta)
        return theta

    return _with_ones(setup, descend)


def _transposed_times(A: Native, r: Native) -> Native:
    return r @ A if r.ndim == 1 else (r.T @ A).T  # the order that is quickest in every library


def _estimator(package: str, name: str, setup: Setup, **options: Any) -> Call:
    if setup.ridge:
        name, options = "Ridge", options | {"alpha": setup.ridge}
    model = getattr(importlib.import_module(f"{package}.linear_model"), name)
    return lambda: ((fitted := model(**options).fit(setup.X, setup.y)).intercept_, fitted.coef_.T)


def _gram(setup: Setup) -> Call:
    product = _jitted(setup.backend, lambda X: X.T @ X)
    return lambda: (None, product(setup.X))


def _peer(package: str, name: str, copies: float, **options: Any) -> Contender:
    prepare = functools.partial(_estimator, package, name, **options)
    return Contender("fit", prepare, copies, ("numpy",), package)


CONTENDERS = {
    "normal_equation": Contender(
        "fit", functools.partial(_ours, normal_equation), 1, is_peer=False
    ),
    "gradient_descent": Contender(
        "fit", functools.partial(_ours, gradient_descent), 1, is_peer=False
    ),
    "lstsq": Contender("fit", _lstsq, 5),
    "sklearn": _peer("sklearn", "LinearRegression", 4),
    "sklearn_ridge": _peer("sklearn", "Ridge", 2, alpha=0, solver="cholesky"),
    "intelex": _peer("sklearnex", "LinearRegression", 2),
    "gradient_descent_epochs": Contender("epochs", _our_epochs, 1, is_peer=False),
    "textbook_epochs": Contender("epochs", _textbook, 2),
    "gram": Contender("yardstick", _gram, 1),
}
