"""The statistics of a fit as a record, with the intervals and leverage that it gives on demand."""

import functools
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from xpfit._analysis import report
from xpfit._backends import Array, Backend, compiled
from xpfit._core.moments import Centre, centred
from xpfit._data.array import moved
from xpfit._data.prepare import prepare, whole
from xpfit._data.rows import Rows, Source, Units
from xpfit._solvers.fit import Fit, design_for


class Design(NamedTuple):
    centre: Centre
    root: Array
    intercept: float  # 1 or 0

    def whiten(self, be: Backend, X: Array, ones: Array) -> Array:
        """Rows of the whitened design, from rows that have been shifted and their ones."""
        offset = self.centre.offset[..., : X.shape[-1]]
        constant = ones * (self.intercept / be.xp.sqrt(self.centre.weight))
        return be.xp.concat([constant, X @ self.root - ones * (offset @ self.root)], axis=-1)


class Model(NamedTuple):
    """What intervals and leverage need, in the units of ``source``."""

    source: Source
    design: Design
    covariance: Array  # (k, q + 1, q + 1), of the whitened coefficients
    variance: Array  # (1, k), of a row of weight one
    units: Units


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
        ``sigma`` is the residual standard error. Without an intercept, R² is not centred.
    rows, df_model, df_resid : int
        Rows of weight zero do not count.
    notes : tuple of str
    """

    names: tuple[str, ...]
    estimate: Array
    stderr: Array
    t: Array
    p: Array
    vif: Array
    r2: Array
    adjusted_r2: Array
    sigma: Array
    f: Array
    f_p: Array
    aic: Array
    bic: Array
    rows: int
    df_model: int
    df_resid: int
    cov: str
    notes: tuple[str, ...]
    fit: Fit
    _model: Model = field(repr=False)

    @functools.cached_property
    def leverage(self) -> Array:
        """The diagonal of the projection. It is read from X when first asked for."""
        source = self._model.source
        with source.backend.scope():
            leverage = _leverage(whole(source, "leverage"), self._model.design)
        return source.backend.cast(leverage[:, 0], source.dtype)

    def confidence_interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """The lower and upper limit for each term."""
        reach = self._quantile(level) * self.stderr
        return self.estimate - reach, self.estimate + reach

    def confidence_band(self, X: Any, level: float = 0.95) -> tuple[Array, Array]:
        """The lower and upper limit for the mean of y at each row of ``X``."""
        return self._around(X, level, noise=False, weights=None)

    def prediction_interval(
        self, X: Any, level: float = 0.95, *, weights: Any = None
    ) -> tuple[Array, Array]:
        """The lower and upper limit for a new y at each row of ``X``, of the given precisions."""
        return self._around(X, level, noise=True, weights=weights)

    def __repr__(self) -> str:
        return report.as_text(self)

    def _repr_html_(self) -> str:
        return report.as_html(self)

    def _quantile(self, level: float) -> float:
        from scipy import special

        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, but it is {level}")
        return float(special.stdtrit(degrees(self.cov, self.df_resid), (1 + level) / 2))

    def _around(self, X: Any, level: float, noise: bool, weights: Any) -> tuple[Array, Array]:
        source, design, covariance, variance, units = self._model
        be, predicted, X = source.backend, self.fit.predict(X), design_for(self.fit, X)[0]
        if weights is not None:
            weights = moved(prepare(X, X[:, 0], weights).rows.weights, covariance, be.wide)
        X = moved(X.toarray() if hasattr(X, "toarray") else X, covariance, be.wide) * units.X
        with be.scope():
            shifted = X - design.centre.shift[..., : X.shape[-1]]
            spread = spread_of(
                be, design.whiten(be, shifted, be.xp.ones_like(X[:, :1])), covariance
            )
            if noise:
                spread = spread + variance / units.weights / (1.0 if weights is None else weights)
            reach = self._quantile(level) * be.xp.sqrt(spread) / units.y
        reach = moved(be.xp.reshape(reach, predicted.shape), predicted, predicted.dtype)
        return predicted - reach, predicted + reach


@compiled
def _leverage(rows: Rows, design: Design) -> Array:
    return rows.map(_leverage_of_block, design)


def _leverage_of_block(block: Rows, design: Design) -> Array:
    be, n, shift = block.backend, block.X.shape[-1], design.centre.shift
    X, _, ones = centred(block, shift[:, :n], shift[:, n:], be.wide)
    return be.squares(design.whiten(be, X, ones).mT).mT


def spread_of(be: Backend, D: Array, covariance: Array) -> Array:
    """The variance of each row of ``D`` times the whitened coefficients, for each target."""
    return be.xp.sum((D @ covariance) * D, axis=-1).mT


def degrees(cov: str, df_resid: int) -> float:
    return math.nan if df_resid <= 0 else df_resid if cov == "classic" else math.inf
