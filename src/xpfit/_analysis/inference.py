"""Standard errors, tests and intervals.

Everything is worked out for the whitened design, whose columns are orthonormal, and then carried
to the coefficients, so that no ill-conditioned matrix is ever inverted.
"""

import math
from typing import Any, NamedTuple

from xpfit._analysis.basis import Basis, Sums, basis_of
from xpfit._analysis.covariance import COVARIANCES, Covariance, Residuals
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


class _Counts(NamedTuple):
    """As floats, so that JAX compiles once for any."""

    rows: float
    constant: float  # 1 if the model has one, as its intercept or among its columns
    df_model: float
    df_resid: float


class _ByTerm(NamedTuple):
    """With the intercept first, even if the fit has none."""

    estimate: Array
    stderr: Array
    t: Array


class _ByTarget(NamedTuple):
    r2: Array
    adjusted_r2: Array
    sigma: Array
    f: Array
    aic: Array
    bic: Array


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
    if cov not in COVARIANCES:
        raise ValueError(f"cov must be one of {', '.join(COVARIANCES)}, not {cov!r}")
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
    be, sums = given.backend, own.sums()
    rows, constant = int(sums.rows[0, 0]), int(overall.design.intercept)
    df_model, df_resid = own.rank - constant, max(rows - own.rank, 0)
    counts = _Counts(float(rows), float(constant), float(df_model), float(df_resid))
    obstacle = _obstacle(fit, own, sums, df_resid)
    per_degree = math.nan if obstacle else 1 / df_resid

    def covariance_of(basis: Basis, sums: Sums) -> Covariance:
        return COVARIANCES[cov](basis, Residuals(sums.squares * per_degree, rows, per_degree))

    covariance = covariance_of(own, sums)
    spread = covariance.spread(be, _terms(be, own.design))
    by_term = _by_term(be, own.system, own.units, own.coef, own.intercept, spread)
    overall_sums = sums if overall is own else overall.sums()
    overall_covariance = covariance if overall is own else covariance_of(overall, overall_sums)
    wald = overall_covariance.wald(be, overall.system.factor.qy)
    by_target = _by_target(be, overall.system, overall.units, overall_sums, counts, wald)
    perfect = sums.squares <= _rounding(own) / 8
    by_term, by_target = _marked_undefined(be, by_term, by_target, perfect, bool(obstacle))

    columns = fit.columns or given.labels.columns or tuple(f"x{j}" for j in range(given.shape[-1]))
    dependent = [columns[j] for j in be.to_numpy(own.system.dependent)[0].nonzero()[0]]
    notes = [f"Standard errors and tests are not defined: {obstacle}."] if obstacle else []
    if dependent:
        notes.append(f"Constant or dependent, so not estimable: {listed(dependent)}.")
    if not obstacle:
        notes += _other_gaps(be, cov, spread, by_target.f if df_model else None, perfect)

    p, f_p = _p_values(be, by_term.t, by_target.f, cov, df_model, df_resid)
    vif = _inflation(be, own.system, overall.system)
    figures = _outward(fit, given, by_term._asdict() | {"p": p}, by_target._asdict() | {"f_p": f_p})
    figures["vif"] = be.cast(vif[0, :], given.dtype)
    guarded = without_derivative(given, [*figures.values()], fit.coef)
    return Summary(
        names=("intercept",) * fit.has_intercept + columns,
        **dict(zip(figures, guarded, strict=True)),
        centred=bool(constant),
        rows=rows,
        df_model=df_model,
        df_resid=df_resid,
        cov=cov,
        notes=tuple(notes),
        fit=fit,
        _model=Model(given, own, covariance, sums.squares * per_degree),
    )


# The figures


@compiled
def _terms(be: Backend, design: Design) -> Array:
    """Each term as a row of the whitened design.

    The intercept is the prediction at zero, and each coefficient the change along its column.
    """
    n = design.inverse.shape[0]
    at_zero = design.whiten(be, -design.centre.shift[:, :n], be.full((1, 1), 1.0))
    along = be.xp.concat([be.full((n, 1), 0.0), design.inverse], axis=-1)
    return be.xp.concat([at_zero, along], axis=0)


@compiled
def _by_term(
    be: Backend, system: System, units: Units, coef: Array, intercept: Array, spread: Array
) -> _ByTerm:
    xp, dependent = be.xp, system.dependent
    lost = xp.concat([xp.any(dependent, axis=-1, keepdims=True), dependent], axis=-1)
    estimate = xp.concat([intercept, coef], axis=0)
    stderr = xp.where(lost.mT, xp.nan, xp.sqrt(spread))
    scale = xp.concat([be.full((1, 1), 1.0), units.X], axis=-1).mT / units.y
    return _ByTerm(estimate * scale, stderr * scale, estimate / stderr)


@compiled
def _by_target(
    be: Backend, system: System, units: Units, sums: Sums, counts: _Counts, wald: Array
) -> _ByTarget:
    xp, squares, parameters = be.xp, sums.squares, counts.df_model + counts.constant
    r2 = scores.explained(be, squares, system.y_norm**2)
    log_variance = xp.log(squares / counts.rows) - 2 * xp.log(units.y)
    deviance = counts.rows * (math.log(2 * math.pi) + log_variance + 1) - sums.log_weights
    return _ByTarget(
        r2=r2,
        adjusted_r2=1 - (1 - r2) * (counts.rows - counts.constant) / counts.df_resid,
        sigma=xp.sqrt(squares / counts.df_resid / units.weights) / units.y,
        f=xp.where(system.rank > 0, wald / counts.df_model, xp.nan),
        aic=deviance + 2 * parameters,
        bic=deviance + xp.log(sums.rows) * parameters,
    )


@compiled
def _inflation(be: Backend, own: System, overall: System) -> Array:
    """‖x‖² (XᵀX)⁻¹ⱼⱼ, about the column's mean if the other columns can make a constant."""
    of_own, of_overall = (each.squares * be.squares(each.inverse.mT) for each in (own, overall))
    return be.xp.where(own.dependent, math.nan, be.xp.where(overall.dependent, of_own, of_overall))


def _p_values(
    be: Backend, t: Array, f: Array, cov: str, df_model: int, df_resid: int
) -> tuple[Array, Array]:
    """On the host, since only SciPy has the distributions. These are few numbers."""
    if not df_resid:  # none is defined, and SciPy takes long to import
        return t + math.nan, f + math.nan
    from scipy import special

    of_t = 2 * special.stdtr(degrees(cov, df_resid), -abs(be.to_numpy(t).astype(float)))
    of_f = special.fdtrc(df_model, df_resid, be.to_numpy(f).astype(float))
    return be.from_numpy(of_t), be.from_numpy(of_f)


def _outward(
    fit: Fit, data: Data, by_term: dict[str, Array], by_target: dict[str, Array]
) -> dict[str, Array]:
    """In the caller's shapes and dtype."""
    be, several = data.backend, fit.labels.several_targets
    shown = (slice(0 if fit.has_intercept else 1, None), slice(None) if several else 0)
    terms = {name: be.cast(x[shown], data.dtype) for name, x in by_term.items()}
    return terms | {name: per_target(be, x, data.dtype, several) for name, x in by_target.items()}


# What is not defined


def _obstacle(fit: Fit, basis: Basis, sums: Sums, df_resid: int) -> str | None:
    """Why the theory of least squares does not apply, if it does not."""
    be, system = basis.data.backend, basis.system
    if (fit.ridge if isinstance(fit.ridge, float) else to_host(fit.ridge).max()) > 0:
        return "a ridge biases the coefficients"
    if not df_resid:
        return "no degrees of freedom are left"
    explainable = system.factor._replace(rest=0 * system.factor.rest)
    excess = scores.squares_of_factor(be, explainable, basis.coef, basis.intercept)
    size = be.squares(system.norms.mT * basis.coef)
    allowed = _rounding(basis) + aims(be, basis.data.dtype).descent ** 2 * size
    if be.any(excess > sums.squares / df_resid / 100 + allowed):  # a tenth of a standard error
        return "the fit is not the least-squares solution for these rows and weights"
    return None


def _rounding(basis: Basis) -> Array:
    """The sum of squares that comes of rounding the terms which make up the predictions."""
    be, coef, centre = basis.data.backend, basis.coef, basis.system.factor.centre
    centred = be.squares(basis.system.norms.mT * coef)
    at_mean = be.squares(centre.mean[:, : coef.shape[0]].mT * coef) + basis.intercept**2
    return (4 * eps(be, basis.data.dtype)) ** 2 * (centred + centre.weight * at_mean)


def _marked_undefined(
    be: Backend, by_term: _ByTerm, by_target: _ByTarget, perfect: Array, obstructed: bool
) -> tuple[_ByTerm, _ByTarget]:
    """An obstacle leaves only R², and a test of a perfect fit would weigh rounding errors."""
    xp = be.xp
    if obstructed:  # the covariance is NaN already
        none = xp.full_like(by_target.r2, math.nan)
        return by_term, by_target._replace(adjusted_r2=none, sigma=none, aic=none, bic=none)
    t, f = xp.where(perfect, math.nan, by_term.t), xp.where(perfect, math.nan, by_target.f)
    return by_term._replace(t=t), by_target._replace(f=f)


def _other_gaps(be: Backend, cov: str, spread: Array, f: Array | None, perfect: Array) -> list[str]:
    notes = []
    if be.any(perfect):
        notes.append("Tests are not defined: the fit is perfect but for the rounding of its terms.")
    if be.any(be.xp.isnan(spread)):
        notes.append(f"{cov} is not defined: a row has a leverage of 1.")
    elif f is not None and be.any(be.xp.isnan(f) & ~perfect):
        notes.append(f"F is not defined: the {cov} covariance is singular.")
    return notes
