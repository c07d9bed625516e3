"""The statistics of a fit as a record, with the intervals and leverage that it gives on demand."""

import functools
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from array_api_compat import is_dask_array

from xpfit._analysis import report
from xpfit._analysis.basis import Basis
from xpfit._analysis.covariance import Covariance
from xpfit._analysis.design import leverage
from xpfit._backends import Native
from xpfit._data import frame
from xpfit._data.array import backend_for, moved
from xpfit._data.prepare import prepare_columns, whole
from xpfit._data.source import Data
from xpfit._model.fit import Fit, design_for
from xpfit._model.guards import without_derivative


class Model(NamedTuple):
    """What intervals and leverage need."""

    given: Data  # as the caller passed it, with any graph of derivatives
    basis: Basis
    covariance: Covariance
    variance: Native  # (1, k), of a row of weight one, in the units of the basis


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """The statistics of a fit. It prints as a table.

    Arrays are of X's library, with a last axis for several targets. A figure that is not defined
    is NaN, and ``notes`` says why.

    Attributes
    ----------
    names : tuple of str
        The terms, with the intercept first if there is one.
    estimate, stderr, t, p : array with a row for each term
        With a robust ``cov``, p and the intervals use the normal distribution, as statsmodels does.
    vif : array of shape (n,)
        Each column's variance inflation factor.
    r2, adjusted_r2, sigma, f, f_p, aic, bic : array
        ``sigma`` is the residual standard error.
    centred : bool
        Whether R² and F compare with the mean of y. They compare with zero only if the fit has
        no intercept and its columns cannot make a constant.
    rows, df_model, df_resid : int
        Rows of weight zero do not count.
    notes : tuple of str
    """

    names: tuple[str, ...]
    estimate: Native
    stderr: Native
    t: Native
    p: Native
    vif: Native
    r2: Native
    adjusted_r2: Native
    sigma: Native
    f: Native
    f_p: Native
    aic: Native
    bic: Native
    centred: bool
    rows: int
    df_model: int
    df_resid: int
    cov: str
    notes: tuple[str, ...]
    fit: Fit
    _model: Model = field(repr=False)

    @functools.cached_property
    def leverage(self) -> Native:
        """The diagonal of the projection. It is read from X when first asked for."""
        given, basis, be = self._model.given, self._model.basis, self._model.given.backend
        with be.scope():
            found = leverage(whole(basis.source, "leverage"), basis.design)[:, 0]
        slack = 0.01 + basis.rank * float(basis.system.error[0, 0])
        if not abs(float(be.xp.sum(found)) - basis.rank) < slack:  # a projection's trace
            raise ValueError("X has changed since the summary was made; make it again")
        return without_derivative(given, [be.cast(found, given.dtype)])[0]

    def confidence_interval(self, level: float = 0.95) -> tuple[Native, Native]:
        """The lower and upper limit for each term."""
        reach = self._quantile(level) * self.stderr
        return self.estimate - reach, self.estimate + reach

    def confidence_band(self, X: Any, level: float = 0.95) -> tuple[Native, Native]:
        """The lower and upper limit for the mean of y at each row of ``X``.

        Both are NaN at a row that breaks a dependence among the columns of the data.
        """
        return self._around(X, level, noise=False, weights=None)

    def prediction_interval(
        self, X: Any, level: float = 0.95, *, weights: Any = None
    ) -> tuple[Native, Native]:
        """The lower and upper limit for a new y at each row of ``X``, of the given precisions."""
        return self._around(X, level, noise=True, weights=weights)

    def __repr__(self) -> str:
        return report.as_text(self)

    def _repr_html_(self) -> str:
        return report.as_html(self)

    def _quantile(self, level: float) -> float:
        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, but it is {level}")
        if not self.df_resid:
            return math.nan
        from scipy import special

        return float(special.stdtrit(degrees(self.cov, self.df_resid), (1 + level) / 2))

    def _around(self, X: Any, level: float, noise: bool, weights: Any) -> tuple[Native, Native]:
        given, basis, covariance, variance = self._model
        if is_dask_array(X):
            raise TypeError("intervals need their rows in memory; pass X.compute()")
        frame.check_indexes(X, weights, "weights")
        be, units, design = given.backend, basis.units, basis.design
        predicted, X = self.fit.predict(X), design_for(self.fit, X)[0]
        inputs = (X, weights)
        if weights is not None:
            weights = moved(prepare_columns(X, weights).rows.weights, variance, be.widest)
        X = be.detach(moved(backend_for(X).dense(X), variance, be.widest)) * units.X
        with be.scope():
            shifted = X - design.centre.shift[..., : X.shape[-1]]
            spread = covariance.spread(be, design.whiten(be, shifted, be.xp.ones_like(X[:, :1])))
            if be.any(basis.system.dependent):
                spread = be.xp.where(basis.spans(X, self.rows), spread, math.nan)
            if noise:
                spread = spread + variance / units.weights / (1.0 if weights is None else weights)
            reach = self._quantile(level) * be.xp.sqrt(spread) / units.y
        (reach,) = without_derivative(given, [reach], self.fit.coef, *inputs)
        reach = moved(be.xp.reshape(reach, predicted.shape), predicted, predicted.dtype)
        return predicted - reach, predicted + reach


def degrees(cov: str, df_resid: int) -> float:
    return df_resid if cov == "classic" else math.inf
