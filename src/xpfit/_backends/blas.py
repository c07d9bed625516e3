"""The threads of BLAS. After each call they spin for a while, on cores that others need."""

import contextlib
import contextvars
import functools
import sys
from collections.abc import Iterator
from typing import Any

from xpfit._backends.settings import SETTINGS

_ALLOWED = contextvars.ContextVar("the threads that BLAS had before it was held", default=0)


def libraries() -> Any:
    return _found("scipy.linalg" in sys.modules)


@functools.cache
def _found(with_scipy: bool) -> Any:
    """The search is slow, and its result changes when SciPy loads its own copy."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@functools.cache
def has_small_kernels() -> bool:
    """Whether BLAS multiplies small matrices unpacked, as OpenBLAS does with AVX-512."""
    kinds = {getattr(library, "architecture", None) for library in libraries().lib_controllers}
    return bool(kinds & {"SkylakeX", "Cooperlake", "SapphireRapids"})


def threads() -> int:
    """How many the caller has allowed."""
    with SETTINGS.lock:
        counts = (library.num_threads for library in libraries().lib_controllers)
        return _ALLOWED.get() or min(counts, default=1)


@contextlib.contextmanager
def held() -> Iterator[None]:
    """Hold BLAS to one thread. Only the thread that set a limit can lift it, so others wait."""
    with SETTINGS.lock:
        token = _ALLOWED.set(threads())
        restore = libraries().limit(limits=None).restore_original_limits
        SETTINGS.undo.append(restore)  # beforehand, since a fork may come at any moment
        try:
            with libraries().limit(limits=1):
                yield
        finally:
            SETTINGS.undo.remove(restore)
            _ALLOWED.reset(token)
