"""JAX's arrays, and control flow that survives jit and vmap."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from xpfit._backends.algebra import Algebra
from xpfit._backends.blocks import Blocks
from xpfit._backends.derivatives import Derivatives
from xpfit._backends.jax import compiler
from xpfit._backends.jax.algebra import JaxAlgebra
from xpfit._backends.jax.blocks import JaxBlocks, row_axes
from xpfit._backends.jax.derivatives import JaxDerivatives
from xpfit._backends.standard import Backend
from xpfit._backends.types import Kernel, Native


@dataclass(frozen=True)
class JaxBackend(Backend):
    """``device`` stays None, since new arrays follow those that they are used with."""

    home: Any = None  # where host arrays are sent, if not to the first device
    mesh: Any = None
    axes: tuple[str, ...] = ()  # those of the mesh over which the rows are spread

    @classmethod
    def on(cls, device: Any) -> Self:
        return cls(jnp, None, jax.dtypes.canonicalize_dtype(np.float64), device)

    @classmethod
    def of(cls, x: Native) -> Self:
        widest = jax.dtypes.canonicalize_dtype(np.float64)
        return cls(jnp, None, widest, _home(x), *row_axes(x))

    @cached_property
    def algebra(self) -> Algebra:
        return JaxAlgebra(self)

    @cached_property
    def blocks(self) -> Blocks:
        return JaxBlocks(self, self.mesh, self.axes)

    @cached_property
    def derivatives(self) -> Derivatives:
        return JaxDerivatives(self)

    @property
    def on_gpu(self) -> bool:
        return (self.home.platform if self.home else jax.default_backend()) != "cpu"

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        return jax.default_matmul_precision("highest")

    def readable(self, x: Native) -> bool:
        return not isinstance(x, jax.core.Tracer)

    def floating(self, dtype: Any) -> Any:
        found = super().floating(dtype)
        return None if found is None else np.dtype(found)

    def from_numpy(self, x: Native, dtype: Any = None) -> Native:
        return jax.device_put(np.array(x, dtype=dtype or x.dtype.newbyteorder("=")), self.home)

    def to_numpy(self, x: Native) -> Native:
        return np.asarray(x)

    def place(self, x: Native) -> Any:
        return x.devices() if self.readable(x) and x.committed else None

    def detach(self, x: Native) -> Native:
        return x if self.readable(x) else lax.stop_gradient(x)

    def free_memory(self) -> int:
        stats = (self.home or jax.local_devices()[0]).memory_stats() or {}
        if not stats.get("bytes_limit"):
            return super().free_memory()
        return int(stats["bytes_limit"] - stats.get("bytes_in_use", 0))

    def run(self, function: Kernel, args: tuple[Any, ...]) -> Any:
        return compiler.run(function, args)

    def any(self, flags: Native) -> bool:
        return bool(np.asarray(flags).any())

    def branch[State](self, needed: Native, step: Callable[[State], State], state: State) -> State:
        if self.readable(needed):
            return super().branch(needed, step, state)
        return lax.cond(_any_under_vmap(needed), step, lambda state: state, state)

    def loop[State](
        self,
        step: Callable[[Any, State], State],
        state: State,
        needed: Callable[[State], Native],
        limit: Any,
        *,
        cheap: bool = False,
    ) -> State:
        if self.readable(needed(state)):
            return super().loop(step, state, needed, limit)
        return lax.while_loop(
            lambda carry: (carry[0] < limit) & jnp.any(needed(carry[1])),
            lambda carry: (carry[0] + 1, step(*carry)),
            (0, state),
        )[1]

    def put(self, x: Native, index: Any, value: Native) -> Native:
        return x.at[..., index, :].set(value)


@jax.custom_batching.custom_vmap
def _any_under_vmap(flags: Native) -> Native:
    """One answer for the whole batch: on a batched predicate, ``cond`` runs both branches."""
    return jnp.any(flags)


_any_under_vmap.def_vmap(lambda size, batched, flags: (_any_under_vmap(flags), False))


def _home(x: Native) -> Any:
    """The one device that ``x`` is on, unless that is the first. A traced array does not tell."""
    if isinstance(x, jax.core.Tracer):
        return None
    device, *others = x.devices()
    return None if others or device == jax.local_devices()[0] else device
