"""What both solvers take: arrays, a source that is made of them, or an accumulator."""

from typing import Any

import numpy as np

from xpfit._backends import Array
from xpfit._data import frame
from xpfit._data.array import as_array, check_together
from xpfit._data.prepare import gathered_if_wide, prepare
from xpfit._data.source import Data, Source


def is_accumulator(X: object) -> bool:
    """By its method, since that class is built on the solvers."""
    return hasattr(type(X), "_compressed")


def data_of(X: Any, y: Any, weights: Any = None, device: Any = None) -> Data:
    if not is_accumulator(X):
        source = X if isinstance(X, Source) else prepare(X, y, weights, device)
        return source if len(source.shape) > 2 else gathered_if_wide(source)
    if y is not None or weights is not None or device is not None:
        raise TypeError("an Accumulator stands for X, y and weights, so none of them can be given")
    return X._compressed()


def parameters(data: Data, coef: Any, intercept: Any, owner: str = "") -> tuple[Array, Array]:
    """The coefficients as (..., n, k) and the intercept as (..., 1, k), in the widest float."""
    be, (*stack, _, n), k = data.backend, data.shape, data.targets
    targets = (k,) if data.labels.several_targets else ()

    def checked(value: Any, name: str, shape: tuple[int, ...], rows: int) -> Array:
        X = data.example
        x = as_array(value.item() if isinstance(value, np.generic) else value, owner + name, X)
        check_together(X, x, owner + name)
        x = be.cast(x)
        if tuple(x.shape) != shape and (x.ndim or rows > 1):
            raise ValueError(f"{owner}{name} must have shape {shape}, not {tuple(x.shape)}")
        bad = ~be.xp.isfinite(be.detach(x))
        if be.readable(bad) and be.any(bad):
            raise ValueError(f"{owner}{name} must be finite")
        return be.xp.reshape(be.xp.broadcast_to(x, shape), (*stack, rows, k))

    if data.labels.targets and data.labels.several_targets:
        coef = frame.select(coef, data.labels.targets, owner + "coef")
        intercept = frame.select_entries(intercept, data.labels.targets, owner + "intercept")
    coef = frame.select_entries(coef, data.labels.columns, owner + "coef")
    return (
        checked(coef, "coef", (*stack, n, *targets), n),
        checked(intercept, "intercept", (*stack, *targets), 1),
    )
