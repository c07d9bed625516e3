"""Standard errors, tests and intervals.

Everything is worked out for the whitened design, whose columns are orthonormal, and then carried
to the coefficients, so that no ill-conditioned matrix is ever inverted.
"""

import math
from typing import Any, NamedTuple

from xpfit._analysis.summary import Design, Model, Summary, degrees, spread_of
from xpfit._backends import Array, Backend, compiled
from xpfit._core import ladder, scores
from xpfit._core.factor import Compressed
from xpfit._core.moments import centred
from xpfit._core.precision import eps, targets
from xpfit._core.system import System
from xpfit._data.array import to_host
from xpfit._data.flaws import refuse
from xpfit._data.prepare import check_memory, concrete
from xpfit._data.rows import Rows, Source, Units, add
from xpfit._errors import listed
from xpfit._solvers.fit import Fit, matrices, per_target, source_for
from xpfit._solvers.inputs import Reduced, source_of

# The power of 1 - leverage by which each robust covariance divides the squared residuals.
_COVARIANCES = {"classic": None, "HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2}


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
    source = _rows_of(fit, X, y, weights, cov)
    be, intercept = source.backend, fit.has_intercept
    check_memory(source)
    with be.scope():
        accuracy = max(eps(be, source.dtype) * 100, 1e-11)
        source, system, status = ladder.decompose(source, 0.0, intercept, accuracy)
        if be.any(status != 0):
            refuse(source)
        ones = be.xp.ones_like(system.factor.centre.shift)
        n = source.shape[-1]
        units = source.rows.units or Units(ones[:, :n], ones[:, n:], ones[:, :1])
        design = Design(system.factor.centre, system.root, float(intercept))
        coef, level = map(be.detach, matrices(fit, source))
        point = (coef / units.X.mT * units.y, level * units.y)
        sums = _sums(source, system, design, point, _COVARIANCES[cov])
        return _summarised(fit, source, system, design, units, point, sums, cov)


def _rows_of(fit: Fit, X: Any, y: Any, weights: Any, cov: str) -> Source:
    if cov not in _COVARIANCES:
        raise ValueError(f"cov must be one of {', '.join(_COVARIANCES)}, not {cov!r}")
    source = source_of(X, y, weights) if isinstance(X, Reduced) else source_for(fit, X, y, weights)
    if len(source.shape) > 2 or fit.coef.ndim > 1 + fit.labels.several_targets:
        raise ValueError("summary takes one problem, not a stack")
    if isinstance(source, Compressed) and (cov != "classic" or source.plain_rows is None):
        raise ValueError("a robust or weighted summary needs the rows, not an Accumulator")
    return concrete(source, "summary")


class _Sums(NamedTuple):
    rows: Array
    log_weights: Array
    squares: Array
    meat: Array  # (k, q + 1, q + 1), or None for the classic covariance


def _sums(
    source: Source, system: System, design: Design, point: tuple[Array, Array], power: int | None
) -> _Sums:
    be, factor = source.backend, system.factor
    if isinstance(source, Compressed):
        rows = be.full((1, 1), float(source.plain_rows or 0))
        logs = rows * be.xp.log(source.rows.units.weights)  # type: ignore[union-attr]
        return _Sums(rows, logs, scores.squares_of_factor(be, factor, *point), None)
    return _Sums(*source.fold(_sums_of_block, add, design, *point, power))


def _sums_of_block(
    block: Rows, design: Design, coef: Array, intercept: Array, power: int | None
) -> tuple[Array, ...]:
    be, xp, n, shift = block.backend, block.backend.xp, coef.shape[-2], design.centre.shift
    X, y, ones = centred(block, shift[:, :n], shift[:, n:], be.wide)
    r = y - X @ coef - ones * (intercept + shift[:, :n] @ coef - shift[:, n:])
    rows, logs, meat = be.full((1, 1), float(ones.shape[0])), be.full((1, 1), 0.0), None
    if block.weights is not None:
        rows = xp.sum(be.cast(ones > 0), axis=0, keepdims=True)
        logs = 2 * xp.sum(xp.log(xp.where(ones > 0, ones, 1.0)), axis=0, keepdims=True)
    if power is not None:
        D = design.whiten(be, X, ones)
        left = 1 - be.squares(D.mT).mT
        scaled = r / xp.where(left > eps(be) ** 0.75, left, xp.nan) ** (power / 2) if power else r
        each = (be.symmetric(be.panels(D * scaled[:, j : j + 1])) for j in range(r.shape[1]))
        meat = xp.stack(list(each))
    return rows, logs, be.squares(r), meat


def _summarised(
    fit: Fit,
    source: Source,
    system: System,
    design: Design,
    units: Units,
    point: tuple[Array, Array],
    sums: _Sums,
    cov: str,
) -> Summary:
    from scipy import special

    be, first, several = source.backend, int(fit.has_intercept), fit.labels.several_targets
    rows, rank = int(sums.rows[0, 0]), int(system.rank[0, 0])
    df_resid = max(rows - rank - first, 0)
    obstacle = _obstacle(fit, source, system, point, sums, df_resid)
    counts = (float(rows), float(rank), float(df_resid), math.nan if obstacle else 1.0)
    figures, covariance, variance = _figures(be, system, design, units, point, sums, counts, cov)
    perfect = _perfect(source, system, point, sums)  # where a test would weigh rounding errors
    figures |= {name: be.xp.where(perfect, math.nan, figures[name]) for name in ("t", "f")}
    # These few numbers go to the host, since only SciPy has the distributions for every library.
    t, f = (be.to_numpy(figures[name]).astype(float) for name in ("t", "f"))
    figures["p"] = be.from_numpy(2 * special.stdtr(degrees(cov, df_resid), -abs(t)))
    figures["f_p"] = be.from_numpy(special.fdtrc(rank, df_resid, f))
    found = {"vif": be.cast(figures.pop("vif")[0, :], source.dtype)}
    for name in ("estimate", "stderr", "t", "p"):
        terms = be.cast(figures.pop(name)[1 - first :, :], source.dtype)
        found[name] = terms if several else terms[:, 0]
    found |= {name: per_target(be, x, source.dtype, several) for name, x in figures.items()}
    columns = (
        fit.columns or source.labels.columns or tuple(f"x{j}" for j in range(source.shape[-1]))
    )
    notes = [f"Standard errors and tests are not defined: {obstacle}."] if obstacle else []
    if dependent := [columns[j] for j in be.to_numpy(system.dependent)[0].nonzero()[0]]:
        notes.append(f"Constant or dependent, so not estimable: {listed(dependent)}.")
    if not obstacle and be.any(perfect):
        notes.append("Tests are not defined: the fit is perfect.")
    if not obstacle and be.any(be.xp.isnan(covariance)):
        notes.append(f"{cov} is not defined: a row has a leverage of 1.")
    return Summary(
        names=("intercept",) * first + columns,
        **found,
        rows=rows,
        df_model=rank,
        df_resid=df_resid,
        cov=cov,
        notes=tuple(notes),
        fit=fit,
        _model=Model(source, design, covariance, variance, units),
    )


def _size(be: Backend, system: System, point: tuple[Array, Array]) -> Array:
    """The squared size of the terms that make up the predictions."""
    return be.squares(system.norms.mT * point[0]) + system.factor.centre.weight * point[1] ** 2


def _perfect(source: Source, system: System, point: tuple[Array, Array], sums: _Sums) -> Array:
    be = source.backend
    return sums.squares <= (4 * eps(be, source.dtype)) ** 2 * _size(be, system, point)


def _obstacle(
    fit: Fit, source: Source, system: System, point: tuple[Array, Array], sums: _Sums, df_resid: int
) -> str | None:
    """Why the theory of least squares does not apply, if it does not."""
    be, factor = source.backend, system.factor
    if (fit.ridge if isinstance(fit.ridge, float) else to_host(fit.ridge).max()) > 0:
        return "a ridge biases the coefficients"
    if not df_resid:
        return "no degrees of freedom are left"
    excess = scores.squares_of_factor(be, factor._replace(rest=0 * factor.rest), *point)
    size = _size(be, system, point)
    allowed = sums.squares / df_resid / 100 + targets(be, source.dtype).descent ** 2 * size
    if be.any(excess > allowed):  # more than a tenth of a standard error away
        return "the fit is not the least-squares solution for these rows and weights"
    return None


@compiled
def _figures(
    be: Backend,
    system: System,
    design: Design,
    units: Units,
    point: tuple[Array, Array],
    sums: _Sums,
    counts: tuple[float, ...],
    cov: str,
) -> tuple[dict[str, Array], Array, Array]:
    xp, factor, (n, q) = be.xp, system.factor, system.root.shape
    (rows, rank, df_resid, defined), squares = counts, sums.squares
    variance, total = squares / df_resid * defined, be.squares(factor.qy) + factor.rest**2
    explained = be.squares(factor.qy)
    if sums.meat is None:
        covariance = variance.mT[..., None] * be.diagonal(be.full((1, q + 1), 1.0))
        explained = explained / variance
    else:  # Wald's statistic
        covariance = (
            sums.meat * defined * (rows / (0 * total[:, :1] + df_resid) if cov == "HC1" else 1.0)
        )
        unused = be.diagonal(be.cast(be.squares(system.root) == 0))
        root = be.invert_upper(be.cholesky(covariance[:, 1:, 1:] + unused))
        explained = be.squares(root.mT @ factor.qy.mT[..., None])[..., 0].mT
    # The intercept is the prediction at zero, and each coefficient the change along its column.
    at_zero = design.whiten(be, -factor.centre.shift[:, :n], be.full((1, 1), 1.0))
    along = xp.concat([be.full((n, 1), 0.0), system.root], axis=-1)
    stderr = xp.sqrt(spread_of(be, xp.concat([at_zero, along], axis=0), covariance))
    lost = xp.concat([xp.any(system.dependent, axis=-1, keepdims=True), system.dependent], axis=-1)
    stderr, estimate = xp.where(lost.mT, xp.nan, stderr), xp.concat(point[::-1], axis=0)
    scale = xp.concat([be.full((1, 1), 1.0), units.X], axis=-1).mT / units.y
    r2 = scores.explained(be, squares, total)
    deviance = (
        rows * (xp.log(2 * math.pi * squares / rows) + 1 - 2 * xp.log(units.y)) - sums.log_weights
    )
    terms = rank + design.intercept
    figures = {
        "estimate": estimate * scale,
        "stderr": stderr * scale,
        "t": estimate / stderr,
        "vif": xp.where(system.dependent, xp.nan, system.squares * be.squares(system.root.mT)),
        "r2": r2,
        "adjusted_r2": 1 - (1 - r2) * (rows - design.intercept) / df_resid * defined,
        "sigma": xp.sqrt(variance / units.weights) / units.y,
        "f": xp.where(system.rank > 0, explained / rank, xp.nan),
        "aic": (deviance + 2 * terms) * defined,
        "bic": (deviance + xp.log(sums.rows) * terms) * defined,
    }
    return figures, covariance, variance
