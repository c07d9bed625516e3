"""A scikit-learn estimator. It needs the extra ``sklearn``."""

import copy
from typing import Any, Self

import array_api_compat as compat
import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from xpfit._backends import Native
from xpfit._data import frame
from xpfit._data.array import as_array, backend_for, moved
from xpfit._data.prepare import prepare
from xpfit._data.rows import Labels
from xpfit._data.source import Source
from xpfit._errors import Status
from xpfit._model.fit import Fit
from xpfit._solvers.accumulator import Accumulator, accumulated
from xpfit._solvers.gradient_descent import gradient_descent
from xpfit._solvers.normal_equation import fit_and_factor, normal_equation

__all__ = ["LinearRegression"]

# The solvers find a NaN without a pass of their own, so scikit-learn need not look.
_CHECKS = {"accept_sparse": ("csr", "csc", "coo"), "ensure_all_finite": False}
_MOST_REMEMBERED = 1000  # columns: what partial_fit needs of a fit takes their square


class LinearRegression(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """A drop-in for ``sklearn.linear_model.LinearRegression`` and ``Ridge``.

    >>> LinearRegression().fit([[0], [1], [2]], [1, 3, 5]).coef_
    array([2.])

    Parameters
    ----------
    fit_intercept : bool
    solver : "normal_equation" or "gradient_descent"
    ridge : float
        ``Ridge``'s ``alpha``.
    learning_rate, epochs, tol
        For `xpfit.gradient_descent`.
    copy_X, n_jobs
        Accepted, and without effect: X is never written to, and BLAS's threads are used.

    Attributes
    ----------
    coef_ : array of shape (n,) or (k, n)
    intercept_ : array of shape () or (k,)
    rank_ : int, or None after descent
    """

    _graph_dropped = False
    _targets: tuple[str, ...] | None = None  # their names, if they came as a table

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        solver: str = "normal_equation",
        ridge: float = 0.0,
        learning_rate: float | None = None,
        epochs: int = 10_000,
        tol: float | None = None,
        copy_X: bool = True,
        n_jobs: int | None = None,
    ) -> None:
        self.fit_intercept = fit_intercept
        self.solver = solver
        self.ridge = ridge
        self.learning_rate = learning_rate
        self.epochs = epochs
        self.tol = tol
        self.copy_X = copy_X
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit these rows, forgetting any earlier ones."""
        X, y, weights = self._validated(X, y, sample_weight, reset=True)
        source, self._rows, self._ridge_in_rows = prepare(X, y, weights), None, 0.0
        self._has_means = True  # whether the remembered rows can give an intercept
        remember = source.shape[1] <= _MOST_REMEMBERED
        if self.solver == "normal_equation" and not source.wide:
            fit, factor = fit_and_factor(source, self.ridge, self.fit_intercept, remember)
            if remember and factor:
                self._rows, self._ridge_in_rows = accumulated(source, factor), self.ridge
                self._has_means = bool(self.fit_intercept)
        elif remember and not source.wide:
            self._rows = accumulated(source)
            fit = self._solve(self._rows)
        else:
            fit = self._solve(source)
        return self._keep(fit)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add a batch, and fit all the rows so far.

        It continues from `fit` too, unless that had more columns than rows, or over 1,000,
        or had a larger ridge, or lacked an intercept that is now asked for.
        """
        first = not hasattr(self, "_rows")
        batch = self._validated(X, y, sample_weight, reset=first)
        if first:
            self._rows, self._ridge_in_rows, self._has_means = Accumulator(), 0.0, True
        lacks_means = self.fit_intercept and not self._has_means
        if self._rows is None or self.ridge < self._ridge_in_rows or lacks_means:
            raise ValueError("the last fit() cannot be continued; use partial_fit for every batch")
        rows = copy.copy(self._rows).update(*batch)  # a batch that cannot be fitted is not kept
        fit, self._rows = self._solve(rows), rows
        return self._keep(fit)

    def predict(self, X: Any) -> Native:
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, **_CHECKS)
        here, there = backend_for(X), backend_for(self.coef_)
        if (here.library, here.place(X)) != (there.library, there.place(self.coef_)):
            raise ValueError(
                f"Inputs passed to {type(self).__name__}.predict() must use the same namespace "
                "and the same device as those passed to fit()"
            )
        # From the attributes, which a user may have set.
        several, intercept = self.coef_.ndim == 2, as_array(self.intercept_, "intercept_", X)
        coef, labels = self.coef_.T if several else self.coef_, Labels(several_targets=several)
        fit = Fit(
            coef,
            intercept,
            None,
            Status.OK,
            self.ridge,
            labels=labels,
            graph_dropped=self._graph_dropped,
        )
        predicted = fit.predict(X)
        if here.any(~here.xp.isfinite(predicted)):
            check_array(X, accept_sparse=True, input_name="X")
        return predicted

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², averaged over the targets. Those of a table are matched by name."""
        frame.check_indexes(X, y, "y")
        frame.check_indexes(X, sample_weight, "sample_weight")
        return super().score(X, self._in_order(y), sample_weight)

    def _in_order(self, y: Any) -> Any:
        several = self._targets and len(self._targets) > 1
        return frame.select(y, self._targets or (), "y") if several else y

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Release 0.1.0 did not record this, and its fits without an intercept kept no means.
        super().__setstate__({"_has_means": state["fit_intercept"]} | state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.array_api_support = True
        return tags

    def _validated(
        self, X: Any, y: Any, weights: Any, *, reset: bool
    ) -> tuple[Native, Native, Native]:
        frame.check_indexes(X, y, "y")
        frame.check_indexes(X, weights, "sample_weight")
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        X = validate_data(self, X, reset=reset, **_CHECKS)
        if reset:
            self._targets = frame.names(y)
        y = self._in_order(y)
        if isinstance(weights, int | float) or getattr(weights, "shape", None) == ():
            weights = np.full(X.shape[0], float(weights))
        return (
            X,
            _beside(X, y, "y"),
            None if weights is None else _beside(X, weights, "sample_weight"),
        )

    def _solve(self, rows: Source | Accumulator) -> Fit:
        ridge = self.ridge - self._ridge_in_rows
        shared: Any = {"ridge": ridge, "intercept": self.fit_intercept}
        if self.solver == "normal_equation":
            return normal_equation(rows, **shared)
        if self.solver == "gradient_descent":
            steps: Any = {
                "learning_rate": self.learning_rate,
                "epochs": self.epochs,
                "tol": self.tol,
            }
            return gradient_descent(rows, **shared, **steps)
        raise ValueError(
            f"solver must be 'normal_equation' or 'gradient_descent', not {self.solver!r}"
        )

    def _keep(self, fit: Fit) -> Self:
        self.coef_ = fit.coef.T if fit.coef.ndim == 2 else fit.coef
        self.intercept_, self.rank_ = fit.intercept, fit.rank
        self._graph_dropped = fit.graph_dropped
        return self


def _beside(X: Native, value: Any, name: str) -> Native:
    """scikit-learn has everything follow X to its library and device."""
    if not (compat.is_array_api_obj(value) or frame.is_frame(value)):
        value = check_array(
            value, ensure_2d=False, ensure_all_finite=False, dtype=float, input_name=name
        )
    value = as_array(value, name)
    return value if type(value) is type(X) is np.ndarray else moved(value, X, backend_for(X).widest)
