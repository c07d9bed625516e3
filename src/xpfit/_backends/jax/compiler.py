"""Compiles a function whose arguments mix arrays with other values."""

import functools
from typing import Any

import jax
import numpy as np

from xpfit._backends.types import Kernel


def run(function: Kernel, args: tuple[Any, ...]) -> Any:
    return _run(function, *split(args))


def split(args: Any) -> tuple[Any, list[Any]]:
    """The hashable part of ``args``, and the arrays and floats to trace."""
    leaves, tree = jax.tree.flatten(args)
    traced = [isinstance(x, jax.Array | np.ndarray | float) for x in leaves]
    static = tuple(None if t else x for t, x in zip(traced, leaves, strict=True))
    return (tree, static), [x if t else None for t, x in zip(traced, leaves, strict=True)]


def join(static: Any, traced: list[Any]) -> Any:
    tree, leaves = static
    return tree.unflatten([t if x is None else x for x, t in zip(leaves, traced, strict=True)])


@functools.partial(jax.jit, static_argnums=(0, 1))
def _run(function: Kernel, static: Any, traced: list[Any]) -> Any:
    return function(*join(static, traced))
