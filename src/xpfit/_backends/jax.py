"""JAX: compiled stages, control flow that survives jit and vmap, and sharded rows."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import PartitionSpec

from xpfit._backends import blas, tuning
from xpfit._backends.standard import Backend
from xpfit._backends.types import Kernel, Native


@dataclass(frozen=True)
class JaxBackend(Backend):
    """``device`` stays None, since new arrays follow those that they are used with."""

    home: Any = None  # where host arrays are sent, if not to the first device
    mesh: Any = None
    axes: tuple[str, ...] = ()  # those of the mesh over which the rows are spread

    autodiff_name: ClassVar[str | None] = "jax.grad"

    @classmethod
    def on(cls, device: Any) -> Self:
        return cls(jnp, None, jax.dtypes.canonicalize_dtype(np.float64), device)

    @classmethod
    def of(cls, x: Native) -> Self:
        widest = jax.dtypes.canonicalize_dtype(np.float64)
        return cls(jnp, None, widest, _home(x), *_row_axes(x))

    @property
    def on_gpu(self) -> bool:
        return (self.home.platform if self.home else jax.default_backend()) != "cpu"

    @property
    def sharded(self) -> bool:
        return self.mesh is not None

    def floating(self, dtype: Any) -> Any:
        found = super().floating(dtype)
        return None if found is None else np.dtype(found)

    def from_numpy(self, x: Native, dtype: Any = None) -> Native:
        return jax.device_put(np.array(x, dtype=dtype or x.dtype.newbyteorder("=")), self.home)

    def to_numpy(self, x: Native) -> Native:
        return np.asarray(x)

    def place(self, x: Native) -> Any:
        return x.devices() if self.readable(x) and x.committed else None

    def put(self, x: Native, index: Any, value: Native) -> Native:
        return x.at[..., index, :].set(value)

    def joined(self, pieces: Sequence[Native], length: int, axis: int) -> Native:
        # On the host, because each new length would be compiled anew on the device.
        joined = np.concatenate(pieces, axis=axis).take(range(length), axis=axis)
        return jax.device_put(joined, pieces[0].sharding if pieces[0].committed else None)

    def free_memory(self) -> int:
        stats = (self.home or jax.local_devices()[0]).memory_stats() or {}
        if not stats.get("bytes_limit"):
            return super().free_memory()
        return int(stats["bytes_limit"] - stats.get("bytes_in_use", 0))

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        return jax.default_matmul_precision("highest")

    def readable(self, x: Native) -> bool:
        return not isinstance(x, jax.core.Tracer)

    def run(self, function: Kernel, args: tuple[Any, ...]) -> Any:
        return _run(function, *_split(args))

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

    @property
    def _block_bytes(self) -> int:
        return max(super()._block_bytes, tuning.XLA_BLOCK_BYTES)

    def stack_size(self, shape: tuple[int, ...]) -> int:
        return shape[0]

    def own_threads(self, shape: Sequence[int]) -> contextlib.AbstractContextManager[Any]:
        # XLA borrows SciPy's LAPACK for the small solve.
        large = not self.on_gpu and 8 * math.prod(shape) > self._block_bytes
        return blas.held() if large else contextlib.nullcontext()

    def ready[State](self, values: State) -> State:
        return values if self.on_gpu else jax.block_until_ready(values)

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
        return merge(total, kernel(*self.rows(arrays, count * size, m))) if m % size else total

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

    def across(
        self, kernel: Kernel, merge: Kernel, arrays: Sequence[Native], args: tuple[Any, ...]
    ) -> Any:
        if not self.mesh:
            return kernel(arrays, args)
        return self.run(_across_shards, (self, kernel, merge, arrays, args))

    def cross(self, a: Native, b: Native) -> Native:
        if self.on_gpu or max(a.shape[-1], b.shape[-1]) <= 8:  # XLA would add these up in one run
            return super().cross(a, b)
        left = a.mT
        if a.dtype == np.float64 and min(a.shape[-1], b.shape[-1]) >= tuning.XLA_TRANSPOSED_COLUMNS:
            left = lax.optimization_barrier(left)
        return self.cast(left @ b)

    def _panel_height(self, columns: int) -> int:
        return columns if columns < tuning.XLA_PANEL_COLUMNS else -(-columns // 64) * 16

    def joins(self, m: int, n: int) -> bool:
        return n <= tuning.XLA_JOINED_COLUMNS

    def cholesky(self, a: Native) -> Native:
        return lax.linalg.cholesky(a, symmetrize_input=False).mT

    def invert_upper(self, r: Native) -> Native:
        identity = jnp.broadcast_to(jnp.eye(r.shape[-1], dtype=r.dtype), r.shape)
        return lax.linalg.triangular_solve(r, identity, left_side=True, lower=False)

    def qr_upper(self, a: Native) -> Native:
        return jnp.linalg.qr(a, mode="r")

    def svd(self, a: Native) -> tuple[Native, Native, Native]:
        if not self.on_gpu:
            return super().svd(a)
        # CUDA's default, Jacobi's method, stops short of full accuracy.
        finite: Native = self._finite(a)
        return lax.linalg.svd(finite, full_matrices=False, algorithm=lax.linalg.SvdAlgorithm.QR)

    def detach(self, x: Native) -> Native:
        return x if self.readable(x) else lax.stop_gradient(x)

    def with_derivative(
        self, values: tuple[Native, ...], model: Kernel, constants: Any, inputs: tuple[Native, ...]
    ) -> tuple[Native, ...]:
        if all(map(self.readable, inputs)):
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

    def autodiff(self, function: Kernel, args: tuple[Native, ...]) -> tuple[Native, ...]:
        return tuple(jax.grad(function, tuple(range(len(args))))(*args))

    def register(self, record: type, fields: Sequence[str], static: Sequence[str]) -> None:
        _register(record, tuple(fields), tuple(static))


@functools.cache
def _register(record: type, fields: tuple[str, ...], static: tuple[str, ...]) -> None:
    with contextlib.suppress(ValueError):  # another thread was first
        jax.tree_util.register_dataclass(record, fields, static)


def _split(args: Any) -> tuple[Any, list[Any]]:
    """The hashable part of ``args``, and the arrays and floats to trace."""
    leaves, tree = jax.tree.flatten(args)
    traced = [isinstance(x, jax.Array | np.ndarray | float) for x in leaves]
    static = tuple(None if t else x for t, x in zip(traced, leaves, strict=True))
    return (tree, static), [x if t else None for t, x in zip(traced, leaves, strict=True)]


def _join(static: Any, traced: list[Any]) -> Any:
    tree, leaves = static
    return tree.unflatten([t if x is None else x for x, t in zip(leaves, traced, strict=True)])


@functools.partial(jax.jit, static_argnums=(0, 1))
def _run(function: Kernel, static: Any, traced: list[Any]) -> Any:
    return function(*_join(static, traced))


def _block(arrays: Sequence[Native], start: Any, size: int) -> list[Native]:
    return [None if x is None else lax.dynamic_slice_in_dim(x, start, size, -2) for x in arrays]


@jax.custom_batching.custom_vmap
def _any_under_vmap(flags: Native) -> Native:
    """One answer for the whole batch: on a batched predicate, ``cond`` runs both branches."""
    return jnp.any(flags)


_any_under_vmap.def_vmap(lambda size, batched, flags: (_any_under_vmap(flags), False))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _as_if(model: Kernel, values: Any, constants: Any, inputs: Any) -> Any:
    return values


@_as_if.defjvp
def _as_if_jvp(model: Kernel, primals: Any, tangents: Any) -> Any:
    _, constants, inputs = primals
    with jax.default_matmul_precision("highest"):
        _, tangent = jax.jvp(functools.partial(model, constants), inputs, tangents[2])
    return _as_if(model, *primals), tangent


def _home(x: Native) -> Any:
    """The one device that ``x`` is on, unless that is the first. A traced array does not tell."""
    if isinstance(x, jax.core.Tracer):
        return None
    device, *others = x.devices()
    return None if others or device == jax.local_devices()[0] else device


def _row_axes(x: Native) -> tuple[Any, tuple[str, ...]]:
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
    backend: JaxBackend, kernel: Kernel, merge: Kernel, arrays: Sequence[Native], args: Any
) -> Any:
    static, traced = _split(args)
    by_rows, whole = PartitionSpec(backend.axes), PartitionSpec()

    def on_shard(arrays: Sequence[Native], traced: list[Any]) -> Any:
        results = lax.all_gather(kernel(arrays, _join(static, traced)), backend.axes)
        count = len(jax.tree.leaves(results)[0])
        each = (jax.tree.map(lambda x, i=i: x[i], results) for i in range(count))
        return functools.reduce(merge, each)

    if backend.mesh.explicit_axes:
        arrays = jax.sharding.reshard(arrays, jax.NamedSharding(backend.mesh, by_rows))
    return jax.shard_map(
        on_shard, mesh=backend.mesh, in_specs=(by_rows, whole), out_specs=whole, check_vma=False
    )(arrays, traced)
