"""JAX's rules for values that were computed outside its derivatives."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any, ClassVar

import jax
from jax import lax

from xpfit._backends.derivatives import Derivatives
from xpfit._backends.types import Kernel, Native


class JaxDerivatives(Derivatives):
    name: ClassVar[str | None] = "jax.grad"

    def as_if(
        self, values: tuple[Native, ...], model: Kernel, constants: Any, inputs: tuple[Native, ...]
    ) -> tuple[Native, ...]:
        if all(map(self.be.readable, inputs)):
            return values
        return tuple(_as_if(model, values, constants, inputs))

    def implicit(self, function: Kernel, x: Native, inputs: tuple[Native, ...]) -> Native:
        def solve(jacobian: Kernel, b: Native) -> Native:
            return 2 * b - jacobian(b)

        return lax.custom_root(
            lambda x: function(x, *inputs),
            x,
            lambda _, x: x,
            lambda jacobian, b: lax.custom_linear_solve(jacobian, b, solve, solve),
        )

    def gradient(self, function: Kernel, args: tuple[Native, ...]) -> tuple[Native, ...]:
        return tuple(jax.grad(function, tuple(range(len(args))))(*args))

    def register(self, record: type, fields: Sequence[str], static: Sequence[str]) -> None:
        _register(record, tuple(fields), tuple(static))


@functools.cache
def _register(record: type, fields: tuple[str, ...], static: tuple[str, ...]) -> None:
    with contextlib.suppress(ValueError):  # another thread was first
        jax.tree_util.register_dataclass(record, fields, static)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _as_if(model: Kernel, values: Any, constants: Any, inputs: Any) -> Any:
    return values


@_as_if.defjvp
def _as_if_jvp(model: Kernel, primals: Any, tangents: Any) -> Any:
    _, constants, inputs = primals
    with jax.default_matmul_precision("highest"):
        _, tangent = jax.jvp(functools.partial(model, constants), inputs, tangents[2])
    return _as_if(model, *primals), tangent
