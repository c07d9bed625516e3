"""What the array API standard lacks, for each library. No regression logic lives here."""

import contextlib
import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any, cast

import array_api_compat as compat
import numpy as np

from xpfit._backends import tuning
from xpfit._backends.numpy.backend import NUMPY
from xpfit._backends.sparse import SPARSE
from xpfit._backends.standard import Backend
from xpfit._backends.types import Array, Native, Number

__all__ = [
    "LIBRARIES",
    "NUMPY",
    "SPARSE",
    "Array",
    "Backend",
    "Native",
    "Number",
    "backend_named",
    "backend_of",
    "backend_on",
    "compiled",
    "is_sparse",
    "tuning",
]

LIBRARIES = ("numpy", "torch", "jax", "cupy")


def is_sparse(x: object) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and sparse.issparse(x)


def backend_of(x: Native) -> Backend:
    """The backend that computes on ``x``. A library is imported only if ``x`` came from it."""
    if isinstance(x, np.ndarray | np.generic):
        return NUMPY
    if compat.is_jax_array(x):
        from xpfit._backends.jax.backend import JaxBackend

        return JaxBackend.of(x)
    if compat.is_torch_array(x):
        from xpfit._backends.torch.backend import TorchBackend

        return TorchBackend.of(x)
    if compat.is_cupy_array(x):
        from xpfit._backends.cupy import CupyBackend

        return CupyBackend.of(x)
    return SPARSE if is_sparse(x) else Backend.of(x)


def backend_on(device: Any) -> Backend:
    """The backend of a PyTorch device, the name of one, or a JAX device."""
    jax, torch = sys.modules.get("jax"), sys.modules.get("torch")
    if jax and isinstance(device, jax.Device):
        from xpfit._backends.jax.backend import JaxBackend

        return JaxBackend.on(device)
    if isinstance(device, str) or (torch and isinstance(device, torch.device)):
        return backend_named("torch", str(device))
    raise TypeError(f"device must be a PyTorch or JAX device, not {device!r}")


def backend_named(library: str, device: str) -> Backend:
    """For a program that owns its process, since JAX is switched to float64."""
    if library not in LIBRARIES:
        raise ValueError(f"the backend must be one of {', '.join(LIBRARIES)}, not {library!r}")
    platform, _, index = device.partition(":")
    try:
        module = importlib.import_module(library)
    except ImportError:
        raise ValueError(f"{library} is not installed") from None
    with contextlib.suppress(RuntimeError, AssertionError, IndexError, ValueError, ImportError):
        if library == "jax":
            module.config.update("jax_enable_x64", True)
            return backend_on(module.devices(platform)[int(index or 0)])
        if library == "torch":
            return backend_of(module.empty(0, device=device))
        if (library, platform) == ("cupy", "cuda"):
            with module.cuda.Device(int(index or 0)):
                return backend_of(module.empty(0))
        if (library, device) == ("numpy", "cpu"):
            return NUMPY
    raise ValueError(f"{library} has no device {device!r} on this machine")


def compiled[Function: Callable[..., Any]](function: Function) -> Function:
    """Run ``function`` through the compiler, if any, of the backend in its first argument.

    Arrays and floats are traced. Any other argument selects a compilation of its own.
    """

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        return getattr(args[0], "backend", args[0]).run(function, args)

    return cast(Function, call)
