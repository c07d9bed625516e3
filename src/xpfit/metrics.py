"""How far predictions lie from the truth, on any backend.

Each function takes ``y`` and ``predicted`` of shape (m,) or (m, k), and optional ``weights`` of
shape (m,). It returns a weighted mean over the rows: one value for each target.

>>> from xpfit import metrics
>>> float(metrics.squared([1, 2, 3], [1, 2, 6]))
3.0
"""

from collections.abc import Callable
from typing import Any

from xpfit._backends import Backend, Native
from xpfit._data import frame
from xpfit._data.array import as_array, check_together
from xpfit._data.flaws import check_finite
from xpfit._data.prepare import prepare, whole
from xpfit._model import scores

__all__ = ["absolute", "r2", "rmse", "squared", "zero_one"]


def squared(y: Any, predicted: Any, *, weights: Any = None) -> Native:
    """The mean squared error. It is twice the J of a fit without a ridge."""
    return _measure(scores.squared, y, predicted, weights)


def rmse(y: Any, predicted: Any, *, weights: Any = None) -> Native:
    """The root of the mean squared error."""
    return _measure(scores.rmse, y, predicted, weights)


def absolute(y: Any, predicted: Any, *, weights: Any = None) -> Native:
    """The mean absolute error."""
    return _measure(scores.absolute, y, predicted, weights)


def zero_one(y: Any, predicted: Any, *, weights: Any = None) -> Native:
    """The share of predictions that differ from ``y``. Round them first if they are classes."""
    return _measure(scores.zero_one, y, predicted, weights)


def r2(y: Any, predicted: Any, *, weights: Any = None) -> Native:
    """One minus the squared error over the variance of ``y``.

    For a constant ``y`` it is 1 if the predictions are exact and 0 otherwise.
    """
    return _measure(scores.r2, y, predicted, weights)


def _measure(
    score: Callable[[Backend, Native, Native, Native], Native], y: Any, predicted: Any, weights: Any
) -> Native:
    frame.check_indexes(y, predicted, "predicted", "y")
    frame.check_indexes(y, weights, "weights", "y")
    if (names := frame.names(y)) and set(names) == set(frame.names(predicted) or ()):
        predicted = frame.select(predicted, names, "predicted")
    predicted = as_array(predicted, "predicted", None if isinstance(y, list) else as_array(y, "y"))
    y = as_array(y, "y", predicted)
    check_together(y, predicted, "predicted", "y")
    if tuple(y.shape) != tuple(predicted.shape) or y.ndim not in (1, 2) or 0 in y.shape:
        raise ValueError(
            "y and predicted must have one shape, (m,) or (m, k), and not be empty, "
            f"but their shapes are {tuple(y.shape)} and {tuple(predicted.shape)}"
        )
    source = prepare(predicted, y, weights)
    be, (predicted, truth, weights, _) = source.backend, whole(source, "a metric").arrays
    with be.scope():
        value = score(be, truth, predicted, weights)
        check_finite(source, (value,), "predicted")
    return be.cast(value[0, :] if y.ndim == 2 else value[0, 0], source.dtype)
