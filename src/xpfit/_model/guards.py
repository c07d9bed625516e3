"""A result that has no derivative raises when asked for one, and does not give zero."""

from typing import Any, NoReturn

from xpfit._backends import Array
from xpfit._data.rows import Source


def without_derivative(source: Source, results: dict[str, Array], *more: Any) -> dict[str, Array]:
    """Results whose derivatives by the source's arrays or by ``more`` raise, and are not zero."""
    values, inputs = tuple(results.values()), (*source.rows[1:4], *more)
    guarded = source.backend.with_derivative(values, no_derivative, (), inputs)
    return dict(zip(results, guarded, strict=True))


def no_derivative(*_: Any) -> NoReturn:
    raise NotImplementedError(
        "this result cannot be differentiated; the fit of normal_equation can, on rows in memory. "
        "To use it as a constant, detach the data that it is made from"
    )
