"""Passes as compiled loops, over rows that may be sharded across devices."""

import contextlib
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import PartitionSpec

from xpfit._backends import blas, tuning
from xpfit._backends.blocks import Blocks
from xpfit._backends.jax import compiler
from xpfit._backends.types import Kernel, Native


@dataclass
class JaxBlocks(Blocks):
    mesh: Any
    axes: tuple[str, ...]

    @property
    def sharded(self) -> bool:
        return self.mesh is not None

    @property
    def _bytes(self) -> int:
        return max(super()._bytes, tuning.XLA_BLOCK_BYTES)

    def stack_size(self, shape: tuple[int, ...]) -> int:
        return shape[0]

    def own_threads(self, shape: Sequence[int]) -> contextlib.AbstractContextManager[Any]:
        # XLA borrows SciPy's LAPACK for the small solve.
        large = not self.be.on_gpu and 8 * math.prod(shape) > self._bytes
        return blas.held() if large else contextlib.nullcontext()

    def ready[State](self, values: State) -> State:
        return values if self.be.on_gpu else jax.block_until_ready(values)

    def fold(self, kernel: Kernel, merge: Kernel, arrays: Sequence[Native], size: int) -> Any:
        """As the default, for kernels whose ``merge`` has zeros as its identity."""
        m = arrays[0].shape[-2]
        count = m // size
        if m < 2 * size:
            return kernel(*arrays)
        shapes = jax.eval_shape(lambda: kernel(*_block(arrays, 0, size)))
        zeros = jax.tree.map(jnp.zeros_like, shapes)
        run = math.isqrt(count)  # two levels of sums, for the rounding error

        def add_block(index: Native, total: Any) -> Any:
            return merge(total, kernel(*_block(arrays, index * size, size)))

        def add_run(index: Native, total: Any) -> Any:
            stop = jnp.minimum((index + 1) * run, count)
            return merge(total, lax.fori_loop(index * run, stop, add_block, zeros))

        total = lax.fori_loop(0, -(-count // run), add_run, zeros)
        return merge(total, kernel(*self.cut(arrays, count * size, m))) if m % size else total

    def map(self, kernel: Kernel, arrays: Sequence[Native], size: int) -> Native:
        m = arrays[0].shape[-2]
        if m < 2 * size or self.mesh:
            return kernel(*arrays)
        one = jax.eval_shape(lambda: kernel(*_block(arrays, 0, size)))

        # Slices are clamped, so the last block overlaps the one before it.
        def write(index: Native, out: Native) -> Native:
            piece = kernel(*_block(arrays, index * size, size))
            return lax.dynamic_update_slice_in_dim(out, piece, index * size, axis=-2)

        out = jnp.zeros((*one.shape[:-2], m, one.shape[-1]), one.dtype)
        return lax.fori_loop(0, -(-m // size), write, out)

    def joined(self, pieces: Sequence[Native], length: int, axis: int) -> Native:
        # On the host, because each new length would be compiled anew on the device.
        joined = np.concatenate(pieces, axis=axis).take(range(length), axis=axis)
        return jax.device_put(joined, pieces[0].sharding if pieces[0].committed else None)

    def across(
        self, kernel: Kernel, merge: Kernel, arrays: Sequence[Native], args: tuple[Any, ...]
    ) -> Any:
        if not self.mesh:
            return kernel(arrays, args)
        return compiler.run(_across_shards, (self.mesh, self.axes, kernel, merge, arrays, args))


def _block(arrays: Sequence[Native], start: Any, size: int) -> list[Native]:
    return [None if x is None else lax.dynamic_slice_in_dim(x, start, size, -2) for x in arrays]


def row_axes(x: Native) -> tuple[Any, tuple[str, ...]]:
    """The mesh that ``x`` is spread over, and the axes of it that are to divide the rows."""
    sharding = (jax.typeof(x) if isinstance(x, jax.core.Tracer) else x).sharding
    mesh = getattr(sharding, "mesh", None)
    if mesh is None or mesh.size <= 1 or mesh.manual_axes or x.ndim not in (1, 2):
        return None, ()
    axes = sharding.spec[0] if sharding.spec else None
    if axes is None:  # a traced array does not show how automatic axes are used
        axes = mesh.axis_names if x.shape[0] % mesh.size == 0 else ()
    axes = (axes,) if isinstance(axes, str) else tuple(axes)
    return (mesh, axes) if axes else (None, ())


def _across_shards(
    mesh: Any,
    axes: tuple[str, ...],
    kernel: Kernel,
    merge: Kernel,
    arrays: Sequence[Native],
    args: Any,
) -> Any:
    static, traced = compiler.split(args)
    by_rows, whole = PartitionSpec(axes), PartitionSpec()

    def on_shard(arrays: Sequence[Native], traced: list[Any]) -> Any:
        results = lax.all_gather(kernel(arrays, compiler.join(static, traced)), axes)
        count = len(jax.tree.leaves(results)[0])
        each = (jax.tree.map(lambda x, i=i: x[i], results) for i in range(count))
        return functools.reduce(merge, each)

    if mesh.explicit_axes:
        arrays = jax.sharding.reshard(arrays, jax.NamedSharding(mesh, by_rows))
    return jax.shard_map(
        on_shard, mesh=mesh, in_specs=(by_rows, whole), out_specs=whole, check_vma=False
    )(arrays, traced)
