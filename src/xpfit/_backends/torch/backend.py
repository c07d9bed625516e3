"""PyTorch's tensors, with full float32 products whatever the caller has set."""

import contextlib
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Self

import torch
from array_api_compat import torch as xp

from xpfit._backends.algebra import Algebra
from xpfit._backends.derivatives import Derivatives
from xpfit._backends.settings import SETTINGS
from xpfit._backends.standard import Backend
from xpfit._backends.torch.algebra import TorchAlgebra
from xpfit._backends.torch.derivatives import TorchDerivatives
from xpfit._backends.types import Native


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
    @classmethod
    def of(cls, x: Native) -> Self:
        if x.layout != torch.strided:
            raise TypeError("sparse PyTorch tensors are not supported; pass a SciPy sparse matrix")
        return cls(xp, x.device, torch.float32 if x.device.type == "mps" else torch.float64)

    @cached_property
    def algebra(self) -> Algebra:
        return TorchAlgebra(self)

    @cached_property
    def derivatives(self) -> Derivatives:
        return TorchDerivatives(self)

    @property
    def on_gpu(self) -> bool:
        return bool(self.device.type != "cpu")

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

    def to_numpy(self, x: Native) -> Native:
        return (x.float() if x.dtype == torch.bfloat16 else x).numpy(force=True)

    def to_device(self, x: Native, dtype: Any) -> Native:
        return x.to(self.device, dtype)

    def detach(self, x: Native) -> Native:
        return x.detach() if isinstance(x, torch.Tensor) else x

    def free_memory(self) -> int:
        if self.device.type != "cuda":
            return super().free_memory()
        cached = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return int(torch.cuda.mem_get_info(self.device)[0] + cached)
