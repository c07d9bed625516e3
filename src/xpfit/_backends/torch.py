"""PyTorch: full float32 products whatever the caller has set, and autograd's rules."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Self

import torch
from array_api_compat import torch as xp
from torch.autograd import forward_ad

from xpfit._backends import tuning
from xpfit._backends.settings import SETTINGS
from xpfit._backends.standard import Backend
from xpfit._backends.types import Kernel, Native


class _IeeeProducts:
    """Turns TF32 and bfloat16 products off while any thread is fitting, then back on."""

    def __init__(self) -> None:
        self._users = 0
        self._lowered: list[tuple[Any, str]] = []

    def __enter__(self) -> None:
        with SETTINGS.lock:
            if not self._users:
                SETTINGS.undo.append(self._restore)
            self._users += 1
            for flag in (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul):
                if flag.fp32_precision not in ("ieee", "none"):
                    self._lowered.append((flag, flag.fp32_precision))
                    flag.fp32_precision = "ieee"

    def __exit__(self, *exception: object) -> None:
        with SETTINGS.lock:
            self._users -= 1
            if not self._users:
                self._restore()
                SETTINGS.undo.remove(self._restore)

    def _restore(self) -> None:
        self._users = 0
        while self._lowered:
            flag, precision = self._lowered.pop()
            flag.fp32_precision = "none"  # a flag that was inherited must stay inherited
            if flag.fp32_precision != precision:
                flag.fp32_precision = precision


_IEEE_PRODUCTS = _IeeeProducts()


class TorchBackend(Backend):
    autodiff_name: ClassVar[str | None] = "torch.autograd"

    @classmethod
    def of(cls, x: Native) -> Self:
        if x.layout != torch.strided:
            raise TypeError("sparse PyTorch tensors are not supported; pass a SciPy sparse matrix")
        return cls(xp, x.device, torch.float32 if x.device.type == "mps" else torch.float64)

    @property
    def on_gpu(self) -> bool:
        return bool(self.device.type != "cpu")

    def to_numpy(self, x: Native) -> Native:
        return (x.float() if x.dtype == torch.bfloat16 else x).numpy(force=True)

    def to_device(self, x: Native, dtype: Any) -> Native:
        return x.to(self.device, dtype)

    def free_memory(self) -> int:
        if self.device.type != "cuda":
            return super().free_memory()
        cached = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return int(torch.cuda.mem_get_info(self.device)[0] + cached)

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        kind = self.device.type
        casting = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
        uncast = torch.autocast(kind, enabled=False) if casting else contextlib.nullcontext()
        try:
            with _IEEE_PRODUCTS, uncast:
                yield
        except RuntimeError as error:
            if "vmap" not in str(error) and "Batching rule" not in str(error):
                raise
            message = "torch.func.vmap is not supported; pass stacked problems, X of (b, m, n)"
            raise TypeError(message) from None

    def joins(self, m: int, n: int) -> bool:
        return n <= tuning.TORCH_JOINED_COLUMNS

    def joint_gram(
        self, columns: Sequence[tuple[Native, Native]], last: Native, weighted: bool
    ) -> Native:
        widths = [x.shape[-1] for x, _ in columns]
        whole = last.new_empty((*last.shape[:-1], sum(widths) + 1))
        *parts, ones = whole.split([*widths, 1], dim=-1)
        for (x, shift), part in zip(columns, parts, strict=True):  # straight into place
            if shift is None:
                part.copy_(x)
            else:
                torch.sub(self.cast(x, shift.dtype), shift, out=part)
        ones.fill_(1)
        return self.symmetric(self.panels(whole.mul_(last) if weighted else whole))

    def cholesky(self, a: Native) -> Native:
        lower, failed = torch.linalg.cholesky_ex(a)
        return torch.where(failed[..., None, None] == 0, lower.mT, torch.nan)

    def invert_upper(self, r: Native) -> Native:
        identity = torch.eye(r.shape[-1], dtype=r.dtype, device=r.device)
        return torch.linalg.solve_triangular(r, identity, upper=True)

    def qr_upper(self, a: Native) -> Native:
        return torch.linalg.qr(a, mode="r").R

    def svd(self, a: Native) -> tuple[Native, Native, Native]:
        # CUDA's default, Jacobi's method, stops short of full accuracy.
        driver = "gesvd" if self.device.type == "cuda" else None
        return torch.linalg.svd(a.nan_to_num(0.0, 0.0, 0.0), full_matrices=False, driver=driver)

    def detach(self, x: Native) -> Native:
        return x.detach() if isinstance(x, torch.Tensor) else x

    def has_graph(self, x: Native) -> bool:
        return isinstance(x, torch.Tensor) and x.requires_grad and torch.is_grad_enabled()

    def with_derivative(
        self, values: tuple[Native, ...], model: Kernel, constants: Any, inputs: tuple[Native, ...]
    ) -> tuple[Native, ...]:
        tensors = [x for x in inputs if isinstance(x, torch.Tensor)]
        if any(forward_ad.unpack_dual(x).tangent is not None for x in tensors):
            raise NotImplementedError("PyTorch's forward mode is not supported; use backward()")
        if not any(map(self.has_graph, tensors)):
            return values

        # Every tensor must be an argument, or it would escape from torch.func's transforms.
        def flat_model(*flat: Any) -> Any:
            return model(flat[len(values) : -len(inputs)], *flat[-len(inputs) :])

        return tuple(_AsIf.apply(self, flat_model, len(values), *values, *constants, *inputs))

    def implicit(self, function: Kernel, x: Native, inputs: tuple[Native, ...]) -> Native:
        return _Root.apply(function, x.detach(), *inputs)

    def autodiff(self, function: Kernel, args: tuple[Native, ...]) -> tuple[Native, ...]:
        return tuple(torch.func.grad(function, tuple(range(len(args))))(*args))


def _pull_back(function: Kernel, inputs: tuple[Any, ...], cotangent: Any, wanted: Any) -> list[Any]:
    """The cotangents of the wanted inputs, and None for the others."""
    places = [place for place, want in enumerate(wanted) if want]

    # Unlike vjp, grad goes backward while its own level is alive, which nested rules need.
    def paired(*values: Native) -> Native:
        given = dict(zip(places, values, strict=True))
        outputs = function(*(given.get(place, x) for place, x in enumerate(inputs)))
        pairs = (
            zip(outputs, cotangent, strict=True)
            if isinstance(outputs, tuple)
            else [(outputs, cotangent)]
        )
        return sum((output * weight).sum() for output, weight in pairs)

    found = torch.func.grad(paired, tuple(range(len(places))))(*(inputs[p] for p in places))
    by_place = dict(zip(places, found, strict=True))
    return [by_place.get(place) for place in range(len(inputs))]


def _save(ctx: Any, values: tuple[Any, ...]) -> None:
    ctx.others = [None if isinstance(x, torch.Tensor) else x for x in values]
    ctx.save_for_backward(*(x if isinstance(x, torch.Tensor) else None for x in values))


def _saved(ctx: Any) -> tuple[Any, ...]:
    pairs = zip(ctx.saved_tensors, ctx.others, strict=True)
    return tuple(other if tensor is None else tensor for tensor, other in pairs)


class _AsIf(torch.autograd.Function):
    """Values computed elsewhere, with the derivatives of a model that runs only on demand."""

    generate_vmap_rule = True

    @staticmethod
    def forward(backend: Backend, model: Kernel, count: int, *inputs: Any) -> Any:
        return tuple(value.clone() for value in inputs[:count])

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        _save(ctx, inputs)

    @staticmethod
    def backward(ctx: Any, *cotangents: Native) -> Any:
        backend, model, _, *inputs = _saved(ctx)
        with backend.scope():
            pulled = _pull_back(model, tuple(inputs), cotangents, ctx.needs_input_grad[3:])
        return None, None, None, *pulled


class _Root(torch.autograd.Function):
    """The implicit function theorem. The adjoint is a root too, so every order is right."""

    generate_vmap_rule = True

    @staticmethod
    def forward(function: Kernel, x: Native, *inputs: Any) -> Native:
        return x.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Native) -> None:
        _save(ctx, (inputs[0], output, *inputs[2:]))

    @staticmethod
    def backward(ctx: Any, cotangent: Native) -> Any:
        function, x, *inputs = _saved(ctx)

        def adjoint(v: Native, cotangent: Native, x: Native, *inputs: Any) -> Native:
            return _pull_back(function, (x, *inputs), v, [True])[0] - cotangent

        v = cotangent - adjoint(cotangent, cotangent, x, *inputs)
        v = _Root.apply(adjoint, v.detach(), cotangent, x, *inputs)
        at_root = functools.partial(function, x)
        return None, None, *_pull_back(at_root, tuple(inputs), -v, ctx.needs_input_grad[2:])
