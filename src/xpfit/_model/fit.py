"""The result of a fit."""

import dataclasses
import math
import os
from collections.abc import Sequence
from typing import Any

import array_api_compat as compat
import numpy as np

from xpfit._backends import NUMPY, Array, Backend, Native, compiled
from xpfit._data import frame
from xpfit._data.array import as_array, backend_for, moved
from xpfit._data.flaws import check_finite, check_values
from xpfit._data.prepare import prepare
from xpfit._data.rows import Labels, Rows
from xpfit._data.source import Data, Source
from xpfit._errors import Status
from xpfit._model import scores, storage
from xpfit._model.guards import no_derivative


@dataclasses.dataclass(frozen=True, eq=False)
class Fit:
    """A fitted linear model: ``X @ coef + intercept`` predicts y.

    Arrays have the library, device and floating dtype of X. Stacked problems add a leading axis to
    each field. A fit is a JAX pytree.

    Attributes
    ----------
    coef : array of shape (n,) or (n, k)
        In the units of the caller's columns.
    intercept, loss : array of shape () or (k,)
        ``loss`` is J at the solution.
    status : Status
        An array of such values for stacked problems and under ``jax.jit``.
    ridge : float or array
        The penalty that the fit was made with.
    rank, condition : int and array, from `normal_equation`
        Of the centred, scaled columns together with the ridge. ``condition`` is an estimate, and
        infinite where the columns are dependent.
    history, epochs : array of shape (epochs,) or (epochs, k) and int, from `gradient_descent`
        J before each update, and the number of updates.
    cv_error : array of shape (ridges,) or (ridges, k), from `ridge_cv`
        The mean squared leave-one-out error of each ridge that was tried.
    """

    coef: Native
    intercept: Native
    loss: Native
    status: Any
    ridge: Any
    rank: Any = None
    condition: Native = None
    history: Native = dataclasses.field(default=None, repr=False)
    epochs: Any = None
    cv_error: Native = dataclasses.field(default=None, repr=False)
    labels: Labels = dataclasses.field(default=Labels(), repr=False)
    has_intercept: bool = dataclasses.field(default=True, repr=False)
    graph_dropped: bool = dataclasses.field(default=False, repr=False)  # by an Accumulator

    @property
    def columns(self) -> tuple[str, ...] | None:
        """The names of X's columns, if it was a data frame."""
        return self.labels.columns

    def predict(self, X: Any) -> Native:
        """``X @ coef + intercept``, in the library, on the device and with the dtype of ``X``.

        A data frame's columns are matched by name. With n > 1, a vector of length n is one row.
        """
        given = X
        X, one_row = design_for(self, X)
        be, several = backend_for(X), self.labels.several_targets
        dtype = be.floating(X.dtype)
        coef, intercept = moved(self.coef, X, dtype), moved(self.intercept, X, dtype)
        if be is NUMPY and coef.ndim == 1 + several:
            out = X @ coef
            out += intercept
        else:
            with be.scope():
                out = _affine(be, X, coef, intercept, several)
        if frame.is_frame(given) and not np.isfinite(out).all():
            labels = Labels(self.columns or frame.names(given))
            check_values(Source(Rows(be, X, X[:, :0]), dtype, labels))
        out = self._guarded(be, out)
        if one_row:
            return out[..., 0, :] if several else out[..., 0]
        return out

    def score(self, X: Any, y: Any, *, weights: Any = None) -> Native:
        """R² of the predictions for ``X``, for each target."""
        source = source_for(self, X, y, weights)
        be, (coef, intercept) = source.backend, matrices(self, source)
        with be.scope():
            r2 = scores.r2_of_model(source, coef, intercept)
            if not isinstance(self.status, Status) or self.status < Status.DIVERGED:
                check_finite(source, (r2,))
        return self._guarded(be, per_target(be, r2, source.dtype, source.labels.several_targets))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit, exactly and without its training rows, for `load` to read."""
        storage.write(path, storage.Saved(vars(self)))

    def _guarded(self, be: Backend, result: Native) -> Native:
        """A derivative through the new rows alone would be half of the true one."""
        if not self.graph_dropped:
            return result
        return be.derivatives.as_if((result,), no_derivative, (), (result,))[0]


def check_fit(fit: Any, purpose: str) -> None:
    if not isinstance(fit, Fit):
        raise TypeError(
            f"{purpose} takes a Fit first, not a {type(fit).__name__}; write "
            f"{purpose}(xpfit.normal_equation(X, y), X, y)"
        )


def design_for(fit: Fit, X: Any) -> tuple[Native, bool]:
    """``X`` as rows of the fit's columns, and whether it was a single row."""
    n = fit.coef.shape[-1 - fit.labels.several_targets]
    X = as_array(frame.select_rows(X, fit.columns), "X", fit.coef)
    one_row = X.ndim == 0 or (X.ndim == 1 and n > 1)
    given = tuple(X.shape)
    if X.ndim == 0:
        X = X[None, ...]
    if X.ndim == 1:
        X = X[None, :] if one_row else X[:, None]
    if X.shape[-1] != n and not math.isnan(X.shape[-1]):
        raise ValueError(f"the fit has {n} columns, so X must have shape (m, {n}), not {given}")
    return X, one_row


def source_for(fit: Fit, X: Any, y: Any, weights: Any) -> Source:
    """Rows with the fit's columns and targets."""
    frame.check_indexes(X, y, "y")
    frame.check_indexes(X, weights, "weights")
    if fit.labels.targets and fit.labels.several_targets:
        y = frame.select(y, fit.labels.targets, "y")
    columns = fit.columns or frame.names(X)
    source = prepare(design_for(fit, X)[0], y, weights)
    k = fit.coef.shape[-1] if fit.labels.several_targets else 1
    if source.targets != k:
        raise ValueError(f"the fit has {k} targets, but y has {source.targets}")
    return dataclasses.replace(source, labels=source.labels._replace(columns=columns))


def in_order_of(fit: Fit, labels: Labels) -> tuple[Array, Array]:
    """The coefficients and intercept, matched by name to other columns and targets."""
    be, coef, intercept, own = backend_for(fit.coef), fit.coef, fit.intercept, fit.labels

    def places(wanted: Sequence[str], present: Sequence[str]) -> Array:
        return be.from_numpy(np.array(frame.places_of(wanted, present, "start")))

    if own.columns and labels.columns:
        coef = be.xp.take(coef, places(labels.columns, own.columns), axis=0)
    if own.several_targets and labels.several_targets and own.targets and labels.targets:
        order = places(labels.targets, own.targets)
        coef, intercept = be.xp.take(coef, order, axis=-1), be.xp.take(intercept, order, axis=-1)
    return coef, intercept


def check_same_columns(fit: Fit, data: Data) -> None:
    """For rows that cannot be put in the fit's order."""
    n, k = fit.coef.shape[-2:] if fit.labels.several_targets else (fit.coef.shape[-1], 1)
    if (n, k) != (shape := (data.shape[-1], data.targets)):
        raise ValueError(f"the fit has {n} columns and {k} targets, but the rows have {shape}")
    fit.labels.check_same(data.labels, "the fit's")


def matrices(fit: Fit, data: Data) -> tuple[Array, Array]:
    """The coefficients as (..., n, k) and the intercept as (..., 1, k), beside the data."""
    coef, intercept = (
        moved(x, data.example, data.backend.widest) for x in (fit.coef, fit.intercept)
    )
    if fit.labels.several_targets:
        return coef, intercept[..., None, :]
    return coef[..., None], intercept[..., None, None]


@compiled
def _affine(be: Backend, X: Native, coef: Native, intercept: Array, several: bool) -> Native:
    X = X if be.sparse or compat.is_dask_array(X) else be.cast(X, coef.dtype)
    if several:
        return X @ coef + intercept[..., None, :]
    if be.sparse:
        return (X @ coef.T + intercept).T
    return (X @ coef[..., None])[..., 0] + intercept[..., None]


_STATIC = ("labels", "has_intercept", "graph_dropped")
_TRACED = tuple(field.name for field in dataclasses.fields(Fit) if field.name not in _STATIC)


def per_target(be: Backend, x: Array, dtype: Any, several: bool) -> Native:
    """A (..., 1, k) array as the caller expects it."""
    x = be.cast(x, dtype)
    if several:
        return x[..., 0, :]
    return x[0, 0] if x.ndim == 2 else x[..., 0, 0]  # NumPy's first is a scalar


def register(be: Backend) -> None:
    """Let fits pass through the library's transformations."""
    be.derivatives.register(Fit, _TRACED, _STATIC)


def load(path: str | os.PathLike[str]) -> Fit:
    """Read a fit that `Fit.save` wrote. Its arrays are NumPy's, and it predicts on any backend."""
    return Fit(**storage.read(path).fields)
