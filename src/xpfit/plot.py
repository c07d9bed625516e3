"""Pictures of fits and of descent. It needs the extra ``plot``.

Each function takes arrays of any backend, draws on ``ax`` or on new axes, and returns the axes.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np

from xpfit._analysis.inference import summary as summarise
from xpfit._analysis.report import printable
from xpfit._analysis.summary import Summary
from xpfit._backends import Native
from xpfit._data import frame
from xpfit._data.array import to_host
from xpfit._errors import DivergenceError
from xpfit._model.features import polynomial
from xpfit._model.fit import Fit, check_fit, design_for
from xpfit._solvers.accumulator import Accumulator
from xpfit._solvers.descent.textbook import Textbook
from xpfit._solvers.gradient_descent import gradient_descent

__all__ = ["descent", "fit", "learning_rates", "loss", "residuals", "ridge_path"]

_MOST_IN_3D = 5000  # points, which matplotlib sorts by depth on every draw


def fit(
    fit: Fit,
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    level: float | None = 0.95,
    summary: Summary | None = None,
    ax: Any = None,
) -> Any:
    """The fit over the points: a line or curve for one feature, a plane for two.

    For more, it is predicted against actual. A fit of ``polynomial(x, degree)`` draws as a curve,
    from ``x`` or from its powers. The line has a confidence band at ``level``, where one is
    defined; pass the fit's ``summary`` if these are not the rows that it was made from.
    """
    check_fit(fit, "plot.fit")
    names, target = _names(fit, X, y)
    (X, y), n = _rows(fit, X, y), fit.coef.shape[0]
    if n == 1 or _are_powers(X[:100]):
        ax = _axes(ax, names[0], target)
        _points(ax, X[:, 0], y)
        grid = polynomial(np.linspace(X[:, 0].min(), X[:, 0].max(), 200), n)
        ax.plot(grid[:, 0], fit.predict(grid).ravel(), "C1", label="fit")
        if level is not None:
            summary = summary or summarise(
                fit, X, y, weights=None if weights is None else to_host(weights)
            )
            low, high = (limit.ravel() for limit in summary.confidence_band(grid, level))
            if np.isfinite(low).all():
                ax.fill_between(
                    grid[:, 0],
                    low,
                    high,
                    color="C1",
                    alpha=0.25,
                    lw=0,
                    zorder=3,
                    label=f"{100 * level:g}% confidence band",
                )
        ax.legend(loc="upper left" if fit.predict(grid[[0, -1]]).argmax() else "upper right")
        return ax
    if n == 2 and (ax is None or ax.name == "3d"):
        return _plane(fit, X, y, [*names, target], ax)
    ax = _axes(ax, f"actual {target}", f"predicted {target}")
    _points(ax, y, fit.predict(X).ravel())
    ax.axline((y.mean(), y.mean()), slope=1, color="C1")
    return ax


def _are_powers(X: Native) -> bool:
    with np.errstate(over="ignore"):
        return X.shape[1] <= 30 and np.allclose(X, polynomial(X[:, 0], X.shape[1]), 1e-5, 0)


def _plane(fit: Fit, X: Native, y: Native, names: Sequence[str], ax: Any) -> Any:
    ax = _axes(ax or plt.figure(layout="constrained").add_subplot(projection="3d"), *names[:2])
    ax.set_zlabel(printable(names[2]), parse_math=False)
    shown = np.random.default_rng(0).permutation(len(y))[:_MOST_IN_3D]
    ax.scatter(*X[shown].T, y[shown], s=12 if len(y) < 500 else 2)
    a, b = np.meshgrid(*np.linspace(X.min(axis=0), X.max(axis=0), 11).T)
    heights = fit.predict(np.column_stack([a.ravel(), b.ravel()])).reshape(a.shape)
    ax.plot_surface(
        a, b, heights, color="C1", alpha=0.3, edgecolor="C1", linewidth=0.3, shade=False
    )
    ax.locator_params(nbins=4)
    ax.set_box_aspect(None, zoom=0.9)  # leaves room for the label of the vertical axis
    return ax


def residuals(fit: Fit, X: Any, y: Any, *, ax: Any = None) -> Any:
    """Residuals against predictions. A pattern in them is something that the model misses."""
    check_fit(fit, "plot.residuals")
    target, (X, y) = _names(fit, X, y)[1], _rows(fit, X, y)
    predicted, ax = fit.predict(X).ravel(), _axes(ax, f"predicted {target}", "residual")
    _points(ax, predicted, y - predicted)
    ax.axhline(0, color="C1")
    return ax


def loss(run: Fit | DivergenceError, *, label: str | None = None, ax: Any = None) -> Any:
    """J by epoch, from a fit by descent or from the error that ended one."""
    if run.history is None:
        raise ValueError("the fit has no history; only gradient_descent records one")
    history, ax = to_host(run.history), _axes(ax, "epoch", "J")
    if isinstance(run, Fit) and history.ndim > 1 + run.labels.several_targets:
        raise ValueError("loss draws one problem, not a stack")
    ax.plot(history, marker="." if len(history) <= 30 else "", label=label)
    if history.size and np.nanmax(history) > 20 * np.nanmin(history):
        ax.set_yscale("log")
    ax.xaxis.get_major_locator().set_params(integer=True)
    return ax


def learning_rates(
    X: Any,
    y: Any,
    rates: Sequence[float] | None = None,
    *,
    epochs: int = 50,
    standardize: bool = True,
    ax: Any = None,
) -> Any:
    """J by epoch for several rates: by default four, from a slow one to one that diverges."""
    rows = _reduced(X, y)
    options: Any = {"epochs": epochs, "tol": 0, "standardize": standardize}
    limit = Textbook(rows._compressed(), standardize).largest_rate()
    for rate in limit * np.array([0.01, 0.1, 0.5, 1.05]) if rates is None else rates:
        try:
            ax = loss(
                gradient_descent(rows, learning_rate=rate, **options), label=f"{rate:.3g}", ax=ax
            )
        except DivergenceError as error:
            ax = loss(error, label=f"{rate:.3g} (diverges)", ax=ax)
    ax.legend(title="learning rate")
    return ax


def descent(
    x: Any, y: Any, learning_rate: float | None = None, *, epochs: int = 50, ax: Any = None
) -> Any:
    """The textbook's path from zero on the contours of J, for one raw feature and the intercept."""
    rows = _reduced(x, y)
    best = rows.solve()
    if best.coef.shape != (1,):
        raise ValueError("descent draws one feature and one target")
    textbook = Textbook(rows._compressed(), standardize=False)
    limit, hessian = textbook.largest_rate(), to_host(textbook.hessian())
    rate = 0.8 * limit if learning_rate is None else learning_rate
    optimum, path = np.r_[best.intercept, best.coef], []
    for iterate in itertools.islice(textbook.iterates(rate), epochs + 1):
        path.append(to_host(iterate)[:, 0])
        if np.abs(path[-1]).max() > 10 * np.abs(optimum).max():  # it has left the picture
            break
    points = np.array([*path, optimum])
    # Room for the path, and for the contours near the optimum to close.
    first_contour = np.sqrt(optimum @ hessian @ optimum * np.diag(np.linalg.pinv(hessian)))
    margin = 0.1 * np.ptp(points, axis=0) + 0.15 * first_contour
    edges = np.linspace(points.min(axis=0) - margin, points.max(axis=0) + margin, 200)
    grid = np.stack(np.meshgrid(*edges.T), axis=-1)
    excess = np.einsum("...i,ij,...j", grid - optimum, hessian, grid - optimum) / 2
    ax = _axes(ax, "intercept", "coefficient")
    levels = best.loss + excess.max() * np.geomspace(1e-4, 1, 12)
    ax.contour(*grid.T.swapaxes(1, 2), best.loss + excess, levels, colors="0.7", linewidths=0.8)
    ax.plot(*points[:-1].T, ".-", label=f"descent at rate {rate:.3g}")
    ax.plot(*optimum, "*C1", markersize=14, label="optimum")
    ax.locator_params(nbins=6)
    ax.legend()
    return ax


def ridge_path(path: Fit, *, ax: Any = None) -> Any:
    """Each coefficient against the ridge, from `xpfit.ridge_path`."""
    ridges, coef = to_host(path.ridge), to_host(path.coef)
    if ridges.ndim != 1 or coef.ndim != 2 or path.labels.several_targets:
        raise ValueError("ridge_path draws the result of xpfit.ridge_path for one target")
    ax, order = _axes(ax, "ridge", "coefficient"), ridges.argsort()
    lines = ax.plot(ridges[order], coef[order])
    if ridges.min() > 0:
        ax.set_xscale("log")
    elif ridges.max() > 0:
        ax.set_xscale("symlog", linthresh=ridges[ridges > 0].min())
    ax.axhline(0, color="0.7", linewidth=0.8, zorder=0)
    if len(lines) <= 10:
        for text in ax.legend(lines, _names(path, None, None)[0]).get_texts():
            text.set_parse_math(False)
    return ax


def _axes(ax: Any, across: str, up: str) -> Any:
    ax = ax or plt.figure(layout="constrained").add_subplot()
    ax.set_xlabel(printable(across), parse_math=False)
    ax.set_ylabel(printable(up), parse_math=False)
    return ax


def _points(ax: Any, x: Native, y: Native) -> None:
    m = len(x)  # many points are drawn smaller and fainter, so that their density shows
    marker, size = (",", 1) if m > 50_000 else (".", 3 if m > 1000 else 7)
    ax.plot(
        x,
        y,
        marker,
        color="C0",
        markersize=size,
        markeredgewidth=0,
        alpha=0.8 if m <= 1000 else 0.3,
        rasterized=m > 5000,
    )


def _names(fit: Fit, X: Any, y: Any) -> tuple[Sequence[str], str]:
    n = fit.coef.shape[-1 - fit.labels.several_targets]
    plain = ["x"] if n == 1 else [f"x{j}" for j in range(n)]
    return fit.columns or frame.names(X) or plain, (fit.labels.targets or frame.names(y) or "y")[0]


def _rows(fit: Fit, X: Any, y: Any) -> tuple[Native, Native]:
    """X and y on the host. One column, for a fit of several, stands for its powers."""
    if fit.coef.ndim > 1 + fit.labels.several_targets:
        raise ValueError("a plot shows one problem, not a stack")
    single = np.shape(X)[1:] in ((), (1,))
    X = polynomial(to_host(X), fit.coef.shape[0]) if single else to_host(design_for(fit, X)[0])
    y = to_host(y)
    if y.size != len(X) or fit.coef.shape[1:] not in ((), (1,)):
        raise ValueError(f"a plot shows one target, with a value for each of the {len(X)} rows")
    return X, y.ravel()


def _reduced(X: Any, y: Any) -> Accumulator:
    return Accumulator().update(to_host(X), to_host(y))
