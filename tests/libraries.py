"""The libraries and devices that the tests run on. A missing CPU library fails the run."""

import contextlib
import functools
import importlib.util
import tracemalloc
from dataclasses import dataclass
from typing import Any

import array_api_compat as compat
import array_api_strict as strict
import jax
import numpy as np
import torch

import xpfit

jax.config.update("jax_enable_x64", True)


@dataclass(frozen=True)
class Library:
    name: str
    convert: Any
    double: bool = True  # whether it has float64
    jit: bool = False

    def __call__(self, x, dtype=None):
        if x is None:
            return None
        x = np.array(x, dtype=dtype or (x.dtype if isinstance(x, np.ndarray) else float))
        return self.convert(x if self.double or x.dtype != np.float64 else x.astype(np.float32))

    def scope(self):
        return jax.enable_x64(self.double) if "jax" in self.name else contextlib.nullcontext()

    def solve(self, X, y, weights=None, dtype=None, **options):
        """The normal equation on NumPy data, brought to this library."""
        solver = (
            _jitted(**options) if self.jit else functools.partial(xpfit.normal_equation, **options)
        )
        return solver(self(X, dtype), self(y, dtype), weights=self(weights, dtype))


@functools.cache
def _jitted(**options):
    return jax.jit(functools.partial(xpfit.normal_equation, **options))


def _read_only(x):
    x.flags.writeable = False
    return x


def _on_jax(platform):
    return lambda x: jax.device_put(x, jax.devices(platform)[0])


def _on_strict(device):
    return functools.partial(strict.asarray, device=strict.Device(device))


NUMPY = Library("numpy", _read_only)
TORCH = Library("torch", torch.asarray)
JAX = Library("jax", _on_jax("cpu"))
EAGER = [NUMPY, TORCH, JAX, Library("strict", _on_strict("device1"))]
JITTED = [Library("jax-jit", _on_jax("cpu"), jit=True)]
SINGLE = [
    Library("jax-no-x64", _on_jax("cpu"), double=False),
    Library("strict-no-float64", _on_strict("no_float64"), double=False),
]
if torch.cuda.is_available():
    EAGER.append(Library("torch-cuda", functools.partial(torch.asarray, device="cuda")))
    if importlib.util.find_spec("cupy"):
        EAGER.append(Library("cupy", importlib.import_module("cupy").asarray))
if jax.default_backend() == "gpu":
    EAGER.append(Library("jax-cuda", _on_jax("gpu")))
    JITTED.append(Library("jax-cuda-jit", _on_jax("gpu"), jit=True))
    SINGLE.append(Library("jax-cuda-no-x64", _on_jax("gpu"), double=False))


def host(x):
    if isinstance(x, torch.Tensor):
        return x.numpy(force=True)
    if compat.is_cupy_array(x):
        return x.get()
    return np.from_dlpack(x) if type(x).__module__.startswith("array_api_strict") else np.asarray(x)


def assert_close(actual, expected, rtol=1e-12, atol=0.0):
    assert host(actual).shape == np.shape(host(expected))
    np.testing.assert_allclose(host(actual), host(expected), rtol=rtol, atol=atol, equal_nan=False)


def peak_of(function):
    """Its result, and the most bytes that it held."""
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def assert_like(result, X):
    assert compat.array_namespace(result) is compat.array_namespace(X)
    assert compat.device(result) == compat.device(X)
    assert result.dtype == X.dtype


def streamed(lib, X, y, w, size):
    acc = xpfit.Accumulator()
    for start in range(0, len(X), size):
        acc.update(*(None if x is None else lib(x[start : start + size]) for x in (X, y, w)))
    return acc
