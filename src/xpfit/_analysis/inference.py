"""Standard errors, tests and intervals.

Everything is worked out for the whitened design, whose columns are orthonormal, and then carried
to the coefficients, so that no ill-conditioned matrix is ever inverted.
"""

import math
from typing import Any, NamedTuple

from xpfit._analysis.basis import Basis, Sums, basis_of
from xpfit._analysis.covariance import POWERS, Classic, Robust
from xpfit._analysis.design import Design
from xpfit._analysis.summary import Model, Summary, degrees
from xpfit._backends import Array, Backend, compiled
from xpfit._data.array import to_host
from xpfit._data.prepare import check_memory, concrete, gathered_if_wide, single
from xpfit._data.rows import Units
from xpfit._data.source import Data
from xpfit._errors import listed
from xpfit._factor.factor import Compressed
from xpfit._factor.system import System
from xpfit._floats.precision import aims, eps
from xpfit._model import scores
from xpfit._model.fit import Fit, check_fit, check_same_columns, per_target, source_for
from xpfit._model.guards import without_derivative
from xpfit._solvers.inputs import data_of, is_accumulator

_COVARIANCES = ("classic", *POWERS)


class _Counts(NamedTuple):
    rows: float
    constant: float  # 1 if the model has one, as its intercept or among its columns
    df_model: float
    df_resid: float
    defined: float  # 1, or NaN where the theory of least squares does not apply


def summary(
    fit: Fit, X: Any, y: Any = None, *, weights: Any = None, cov: str = "classic"
) -> Summary:
    """The statistics of a fit, from the rows that it was made from.

    >>> x, y = [0, 1, 2, 3, 4, 5], [1, 3, 2, 5, 4, 7]
    >>> found = xpfit.summary(xpfit.normal_equation(x, y), x, y)
    >>> print(found.stderr.round(3), found.df_resid)
    [0.794 0.262] 4

    Parameters
    ----------
    X, y, weights
        As given to the solver. Weights are precisions. An `Accumulator` that was given no weights
        serves too, for the classic covariance.
    cov : "classic", "HC0", "HC1", "HC2" or "HC3"
        The last four hold where the variance differs from row to row.
    """
    given = _rows_of(fit, X, y, weights, cov)
    source = concrete(given, "summary")
    check_memory(source)
    with source.backend.scope():
        own = basis_of(fit, source, fit.has_intercept)
        # R² and F compare with the mean wherever the columns can make a constant.
        centred = own if fit.has_intercept else basis_of(fit, source, True)
        return _summarised(fit, given, own, centred if centred.rank == own.rank else own, cov)


def _rows_of(fit: Fit, X: Any, y: Any, weights: Any, cov: str) -> Data:
    check_fit(fit, "summary")
    if cov not in _COVARIANCES:
        raise ValueError(f"cov must be one of {', '.join(_COVARIANCES)}, not {cov!r}")
    if fit.coef.ndim > 1 + fit.labels.several_targets:
        raise ValueError("summary takes one problem, not a stack")
    if not is_accumulator(X):
        return gathered_if_wide(single(source_for(fit, X, y, weights), "summary"))
    source = data_of(X, y, weights)
    if cov != "classic" or not (isinstance(source, Compressed) and source.plain_rows):
        raise ValueError("a robust or weighted summary needs the rows, not an Accumulator")
    check_same_columns(fit, source)
    return source


def _summarised(fit: Fit, given: Data, own: Basis, overall: Basis, cov: str) -> Summary:
    """``own`` is centred if the fit has an intercept, and ``overall`` if it has any constant."""
    be, dtype, sums = given.backend, given.dtype, own.sums()
    rows, constant = int(sums.rows[0, 0]), int(overall.design.intercept)
    df_model, df_resid = own.rank - constant, max(rows - own.rank, 0)
    obstacle = _obstacle(fit, own, sums, df_resid)
    counts = _Counts(*map(float, (rows, constant, df_model, df_resid, math.nan if obstacle else 1)))
    covariance, variance = _covariance(own, sums, counts, cov)
    spread = covariance.spread(be, _terms(be, own.design))
    figures = _by_term(be, own.system, own.units, own.point, spread)
    figures["vif"] = _inflation(be, own.system, overall.system)
    if overall is own:
        figures |= _by_target(own, sums, counts, covariance)
    else:
        again = overall.sums()
        figures |= _by_target(overall, again, counts, _covariance(overall, again, counts, cov)[0])
    perfect = sums.squares <= _rounding(own) / 8  # where a test would weigh rounding errors
    figures |= {name: be.xp.where(perfect, math.nan, figures[name]) for name in ("t", "f")}
    figures |= _p_values(be, figures, cov, df_model, df_resid)

    columns = fit.columns or given.labels.columns or tuple(f"x{j}" for j in range(given.shape[-1]))
    notes = [f"Standard errors and tests are not defined: {obstacle}."] if obstacle else []
    if dependent := [columns[j] for j in be.to_numpy(own.system.dependent)[0].nonzero()[0]]:
        notes.append(f"Constant or dependent, so not estimable: {listed(dependent)}.")
    if not obstacle and be.any(perfect):
        notes.append("Tests are not defined: the fit is perfect but for the rounding of its terms.")
    if not obstacle and be.any(be.xp.isnan(spread)):
        notes.append(f"{cov} is not defined: a row has a leverage of 1.")
    elif not obstacle and df_model and be.any(be.xp.isnan(figures["f"]) & ~perfect):
        notes.append(f"F is not defined: the {cov} covariance is singular.")
    shown = _outward(be, fit, figures, dtype)
    guarded = without_derivative(given, [*shown.values()], fit.coef)
    return Summary(
        names=("intercept",) * fit.has_intercept + columns,
        **dict(zip(shown, guarded, strict=True)),
        centred=bool(constant),
        rows=rows,
        df_model=df_model,
        df_resid=df_resid,
        cov=cov,
        notes=tuple(notes),
        fit=fit,
        _model=Model(given, own, covariance, variance),
    )


def _outward(be: Backend, fit: Fit, figures: dict[str, Array], dtype: Any) -> dict[str, Array]:
    """The figures in the caller's shapes and dtype."""
    several, found = fit.labels.several_targets, {}
    for name, figure in figures.items():
        if name == "vif":
            found[name] = be.cast(figure[0, :], dtype)
        elif name in ("estimate", "stderr", "t", "p"):
            terms = be.cast(figure[0 if fit.has_intercept else 1 :, :], dtype)
            found[name] = terms if several else terms[:, 0]
        else:
            found[name] = per_target(be, figure, dtype, several)
    return found


def _p_values(
    be: Backend, figures: dict[str, Array], cov: str, df_model: int, df_resid: int
) -> dict[str, Array]:
    """On the host, since only SciPy has the distributions. These are few numbers."""
    from scipy import special

    t, f = (be.to_numpy(figures[name]).astype(float) for name in ("t", "f"))
    return {
        "p": be.from_numpy(2 * special.stdtr(degrees(cov, df_resid), -abs(t))),
        "f_p": be.from_numpy(special.fdtrc(df_model, df_resid, f)),
    }


def _rounding(basis: Basis) -> Array:
    """The sum of squares that comes of rounding the terms which make up the predictions."""
    be, system, (coef, intercept) = basis.data.backend, basis.system, basis.point
    weight, mean = system.factor.centre.weight, system.factor.centre.mean[:, : coef.shape[0]]
    terms = be.squares(system.norms.mT * coef) + weight * (
        be.squares(mean.mT * coef) + intercept**2
    )
    return (4 * eps(be, basis.data.dtype)) ** 2 * terms


def _obstacle(fit: Fit, basis: Basis, sums: Sums, df_resid: int) -> str | None:
    """Why the theory of least squares does not apply, if it does not."""
    be, factor = basis.data.backend, basis.system.factor
    if (fit.ridge if isinstance(fit.ridge, float) else to_host(fit.ridge).max()) > 0:
        return "a ridge biases the coefficients"
    if not df_resid:
        return "no degrees of freedom are left"
    excess = scores.squares_of_factor(be, factor._replace(rest=0 * factor.rest), *basis.point)
    size = be.squares(basis.system.norms.mT * basis.point[0])
    allowed = _rounding(basis) + aims(be, basis.data.dtype).descent ** 2 * size
    if be.any(excess > sums.squares / df_resid / 100 + allowed):  # a tenth of a standard error
        return "the fit is not the least-squares solution for these rows and weights"
    return None


def _covariance(
    basis: Basis, sums: Sums, counts: _Counts, cov: str
) -> tuple[Classic | Robust, Array]:
    """That of the whitened coefficients, and the variance of a row of weight one."""
    per_degree = counts.defined / (counts.df_resid or math.nan)
    variance = sums.squares * per_degree
    if cov == "classic":
        return Classic(variance), variance
    scale = counts.rows * per_degree if cov == "HC1" else counts.defined
    return Robust(basis.source, basis.design, basis.point, POWERS[cov], scale), variance


@compiled
def _terms(be: Backend, design: Design) -> Array:
    """The intercept is the prediction at zero, and each coefficient the change along its column."""
    n = design.inverse.shape[0]
    at_zero = design.whiten(be, -design.centre.shift[:, :n], be.full((1, 1), 1.0))
    along = be.xp.concat([be.full((n, 1), 0.0), design.inverse], axis=-1)
    return be.xp.concat([at_zero, along], axis=0)


@compiled
def _by_term(
    be: Backend, system: System, units: Units, point: tuple[Array, Array], spread: Array
) -> dict[str, Array]:
    xp, dependent = be.xp, system.dependent
    lost = xp.concat([xp.any(dependent, axis=-1, keepdims=True), dependent], axis=-1)
    stderr, estimate = xp.where(lost.mT, xp.nan, xp.sqrt(spread)), xp.concat(point[::-1], axis=0)
    scale = xp.concat([be.full((1, 1), 1.0), units.X], axis=-1).mT / units.y
    return {"estimate": estimate * scale, "stderr": stderr * scale, "t": estimate / stderr}


@compiled
def _inflation(be: Backend, own: System, overall: System) -> Array:
    """A column's variance counts about its mean if the other columns can make a constant."""
    of_own, of_overall = (each.squares * be.squares(each.inverse.mT) for each in (own, overall))
    return be.xp.where(own.dependent, math.nan, be.xp.where(overall.dependent, of_own, of_overall))


def _by_target(
    basis: Basis, sums: Sums, counts: _Counts, covariance: Classic | Robust
) -> dict[str, Array]:
    be, system = basis.data.backend, basis.system
    wald = covariance.wald(be, system.factor.qy)
    return _of_whole_fit(be, system, basis.units, sums, counts, wald)


@compiled
def _of_whole_fit(
    be: Backend, system: System, units: Units, sums: Sums, counts: _Counts, wald: Array
) -> dict[str, Array]:
    xp, squares, (rows, constant, df_model, df_resid, defined) = be.xp, sums.squares, counts
    r2 = scores.explained(be, squares, system.y_norm**2)
    log_variance = xp.log(squares / rows) - 2 * xp.log(units.y)
    deviance = rows * (math.log(2 * math.pi) + log_variance + 1) - sums.log_weights
    return {
        "r2": r2,
        "adjusted_r2": 1 - (1 - r2) * (rows - constant) / df_resid * defined,
        "sigma": xp.sqrt(squares / df_resid * defined / units.weights) / units.y,
        "f": xp.where(system.rank > 0, wald / df_model, xp.nan),
        "aic": (deviance + 2 * (df_model + constant)) * defined,
        "bic": (deviance + xp.log(sums.rows) * (df_model + constant)) * defined,
    }
