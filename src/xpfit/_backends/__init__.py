"""What the array API standard lacks, one file per library. No regression logic lives here."""

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import array_api_compat as compat
import numpy as np

from xpfit._backends.numpy import NUMPY, SPARSE
from xpfit._backends.standard import Array, Backend

__all__ = [
    "NUMPY",
    "SPARSE",
    "Array",
    "Backend",
    "backend_of",
    "backend_on",
    "compiled",
    "device_named",
    "is_sparse",
]

Function = TypeVar("Function", bound=Callable[..., Any])


def is_sparse(x: object) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and sparse.issparse(x)


def backend_of(x: Array) -> Backend:
    """The backend that computes on ``x``. A library is imported only if ``x`` came from it."""
    if isinstance(x, np.ndarray | np.generic):
        return NUMPY
    if compat.is_jax_array(x):
        from xpfit._backends.jax import JaxBackend

        return JaxBackend.of(x)
    if compat.is_torch_array(x):
        from xpfit._backends.torch import TorchBackend

        return TorchBackend.of(x)
    if compat.is_cupy_array(x):
        from xpfit._backends.cupy import CupyBackend

        return CupyBackend.of(x)
    return SPARSE if is_sparse(x) else Backend.of(x)


def backend_on(device: Any) -> Backend:
    """The backend of a PyTorch device, the name of one, or a JAX device."""
    jax, torch = sys.modules.get("jax"), sys.modules.get("torch")
    if jax and isinstance(device, jax.Device):
        from xpfit._backends.jax import JaxBackend

        return JaxBackend.on(device)
    if isinstance(device, str):
        device = device_named("torch", device)
    elif not (torch and isinstance(device, torch.device)):
        raise TypeError(f"device must be a PyTorch or JAX device, not {device!r}")
    return backend_of(sys.modules["torch"].empty(0, device=device))


def device_named(library: str, name: str) -> Any:
    """The device that ``"jax"`` or ``"torch"`` knows as ``name``, such as ``"cuda:1"``."""
    try:
        if library == "jax":
            import jax

            platform, _, index = name.partition(":")
            return jax.devices(platform)[int(index or 0)]
        import torch

        return torch.empty(0, device=name).device
    except ImportError:
        raise ValueError(f"{library} is not installed") from None
    except (RuntimeError, AssertionError, IndexError):
        raise ValueError(f"{library} has no device {name!r} on this machine") from None


def compiled(function: Function) -> Function:
    """Run ``function`` through the compiler, if any, of the backend in its first argument.

    Arrays and floats are traced. Any other argument selects a compilation of its own.
    """

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        return getattr(args[0], "backend", args[0]).run(function, args)

    return cast(Function, call)
