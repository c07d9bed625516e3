"""What both solvers take: arrays, or something that has already reduced its rows."""

import abc
from typing import Any

import numpy as np

from xpfit._backends import Array
from xpfit._data import frame
from xpfit._data.array import as_array, check_together
from xpfit._data.host import HostSource
from xpfit._data.prepare import gathered_if_wide, prepare
from xpfit._data.rows import Source


class Reduced(abc.ABC):
    @abc.abstractmethod
    def _source(self) -> Source: ...


def source_of(X: Any, y: Any, weights: Any = None, device: Any = None) -> Source:
    if not isinstance(X, Reduced):
        source = prepare(X, y, weights, device)
        return source if len(source.shape) > 2 else gathered_if_wide(source)
    if y is not None or weights is not None or device is not None:
        raise TypeError("an Accumulator stands for X, y and weights, so none of them can be given")
    return X._source()


def parameters(source: Source, coef: Any, intercept: Any, owner: str = "") -> tuple[Array, Array]:
    """The coefficients as (..., n, k) and the intercept as (..., 1, k), in the widest float."""
    be, (*stack, _, n), k = source.backend, source.shape, source.rows.y.shape[-1]
    targets = (k,) if source.labels.several_targets else ()

    def checked(value: Any, name: str, shape: tuple[int, ...], rows: int) -> Array:
        X = source.rows.X if type(source) is not HostSource else be.full((1,), 0.0)
        x = as_array(value.item() if isinstance(value, np.generic) else value, owner + name, X)
        check_together(X, x, owner + name)
        x = be.cast(x)
        if tuple(x.shape) != shape and (x.ndim or rows > 1):
            raise ValueError(f"{owner}{name} must have shape {shape}, not {tuple(x.shape)}")
        bad = ~be.xp.isfinite(be.detach(x))
        if be.readable(bad) and be.any(bad):
            raise ValueError(f"{owner}{name} must be finite")
        return be.xp.reshape(be.xp.broadcast_to(x, shape), (*stack, rows, k))

    if source.labels.targets and source.labels.several_targets:
        coef = frame.select(coef, source.labels.targets, owner + "coef")
        intercept = frame.select_entries(intercept, source.labels.targets, owner + "intercept")
    coef = frame.select_entries(coef, source.labels.columns, owner + "coef")
    return (
        checked(coef, "coef", (*stack, n, *targets), n),
        checked(intercept, "intercept", (*stack, *targets), 1),
    )
