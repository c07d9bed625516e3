"""J, its analytic gradient, and a check of the one against the other."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xpfit._backends import Array, Native
from xpfit._data.flaws import check_finite, refuse
from xpfit._data.prepare import number, prepare
from xpfit._data.source import Source
from xpfit._errors import Status
from xpfit._factor.units import safe_moments, unscaled_columns
from xpfit._floats.norms import probes
from xpfit._floats.precision import eps
from xpfit._model import objective
from xpfit._model.fit import per_target
from xpfit._solvers.inputs import parameters


def loss(
    X: Any, y: Any, coef: Any, intercept: Any = 0.0, *, weights: Any = None, ridge: Any = 0.0
) -> Native:
    """J = (Σ wᵢ rᵢ² + ridge ‖coef‖²) / (2 Σ wᵢ) for each target, where r is the residual.

    >>> float(xpfit.loss([0, 1, 2], [1, 3, 5], [2], 0))
    0.5
    """
    source = prepare(X, y, weights)
    point, ridge = parameters(source, coef, intercept), number(ridge, "ridge", source)
    with source.backend.scope():
        value = objective.loss(source, *point, ridge)
        check_finite(source, [value])
    return per_target(source.backend, value, source.dtype, source.labels.several_targets)


def gradient(
    X: Any, y: Any, coef: Any, intercept: Any = 0.0, *, weights: Any = None, ridge: Any = 0.0
) -> tuple[Native, Native]:
    """The analytic derivatives of `loss` by ``coef`` and by ``intercept``, in their shapes.

    >>> by_coef, by_intercept = xpfit.gradient([0, 1, 2], [1, 3, 5], [2], 0)
    >>> print(by_coef, by_intercept)
    [-1.] -1.0
    """
    source = prepare(X, y, weights)
    point, ridge = parameters(source, coef, intercept), number(ridge, "ridge", source)
    with source.backend.scope():
        value, by_coef, by_intercept = objective.loss_and_gradient(source, *point, ridge)
        check_finite(source, [value, by_coef, by_intercept])
    return _outward(source, by_coef, by_intercept)


def _outward(source: Source, coef: Array, intercept: Array) -> tuple[Array, Array]:
    be, several = source.backend, source.labels.several_targets
    coef = be.cast(coef if several else coef[..., 0], source.dtype)
    return coef, per_target(be, intercept, source.dtype, several)


class GradientCheck(NamedTuple):
    """A gradient's relative ``error``, whether that is ``ok``, and the reference's ``method``."""

    error: float
    ok: bool
    method: str


def check_gradient(
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    ridge: Any = 0.0,
    gradient: Callable[..., tuple[Any, Any]] = gradient,
) -> GradientCheck:
    """Compare an analytic gradient with autodiff, or with finite differences where there is none.

    >>> check = xpfit.check_gradient([0, 1, 3], [1, 2, 5])
    >>> check.ok, check.method
    (True, 'finite differences')

    ``gradient`` is called like `xpfit.gradient`, which is the default; it may leave out ``weights``
    and ``ridge`` if they are not given here. The comparison is made away
    from the optimum, where a wrong gradient would be zero too.
    """
    source = prepare(X, y, weights).detached()
    be, xp = source.backend, source.backend.xp
    penalty = be.detach(number(ridge, "ridge", source))
    with be.scope():
        scales = _scales(source)
        point = _outward(source, *_parts(_away(source, 0) * scales))
        given = gradient(X, y, *point, **_options_for(gradient, weights, ridge))
        theta, claimed = _as_theta(source, *point), _as_theta(source, *given)

        def cost(theta: Array) -> Array:
            return objective.loss(source, *_parts(theta), penalty)

        if be.derivatives.name:
            found = be.to_numpy(claimed * scales)
            (slopes,) = be.derivatives.gradient(lambda t: xp.sum(cost(t)), (theta,))
            expected = be.to_numpy(slopes * scales)
        else:  # J is quadratic, so a central difference is exact even for a long step
            steps = [_away(source, i) * scales for i in range(1, min(theta.shape[-2] + 2, 17))]
            found = np.stack([be.to_numpy(xp.sum(claimed * d, axis=-2)) for d in steps])
            differences = [(cost(theta + d) - cost(theta - d))[..., 0, :] / 2 for d in steps]
            expected = np.stack([be.to_numpy(d) for d in differences])
    peak = abs(expected).max()
    error = float(np.linalg.norm((found - expected) / peak) / np.linalg.norm(expected / peak))
    return GradientCheck(
        error, error < eps(be, source.dtype) ** 0.5, be.derivatives.name or "finite differences"
    )


def _options_for(gradient: Callable[..., Any], weights: Any, ridge: Any) -> dict[str, Any]:
    """Those that the function takes. It need not take one that is not in use."""
    parameters = inspect.signature(gradient).parameters
    options = {"weights": weights, "ridge": ridge}
    if any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        return options
    in_use = {
        "weights": weights is not None,
        "ridge": not (isinstance(ridge, int | float) and ridge == 0),
    }
    for name in options.keys() - parameters.keys():
        if in_use[name]:
            raise TypeError(f"with {name}=, write gradient(X, y, coef, intercept, {name})")
    return {name: value for name, value in options.items() if name in parameters}


def _as_theta(source: Source, coef: Any, intercept: Any) -> Array:
    """One matrix, with the intercept first."""
    coef, intercept = parameters(source, coef, intercept)
    return source.backend.xp.concat([intercept, coef], axis=-2)


def _parts(theta: Array) -> tuple[Array, Array]:
    return theta[..., 1:, :], theta[..., :1, :]


def _scales(source: Source) -> Array:
    """The size at which the intercept, and each coefficient, moves predictions as far as y."""
    be, xp, n = source.backend, source.backend.xp, source.shape[-1]
    found, seen = safe_moments(source, 0.0, False)
    if be.any(seen.status != Status.OK.value):
        refuse(source)
    sizes = unscaled_columns(be, seen.units, xp.sqrt(found.squares / found.centre.weight))
    sizes = xp.where(sizes > 0, sizes, 1.0)
    return sizes[..., n:] / xp.concat([xp.ones_like(sizes[..., :1]), sizes[..., :n]], axis=-1).mT


def _away(source: Source, which: int) -> Array:
    """One of several unrelated points. The first has an intercept far beyond y."""
    n = source.shape[-1]
    point = probes(n + 1, 17)[:, which : which + 1] / (n + 1)
    point[0] += 0 if which else 3
    return source.backend.from_numpy(point)
