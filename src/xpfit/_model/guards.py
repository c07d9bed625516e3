"""A result that has no derivative raises when asked for one, and does not give zero."""

from collections.abc import Sequence
from typing import Any, NoReturn

from xpfit._backends import Array
from xpfit._data.source import Data


def without_derivative(data: Data, results: Sequence[Array], *more: Any) -> tuple[Array, ...]:
    """The results, with derivatives by the data or by ``more`` that raise."""
    return data.backend.derivatives.as_if(tuple(results), no_derivative, (), (*data.inputs, *more))


def no_derivative(*_: Any) -> NoReturn:
    raise NotImplementedError(
        "this result cannot be differentiated; the fit of normal_equation can, on rows in memory. "
        "To use it as a constant, detach the data that it is made from"
    )
