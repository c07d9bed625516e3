"""Our own threads, which share out the cores while BLAS is held to one."""

import collections
import contextvars
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from xpfit._backends import blas

_STOP = contextvars.ContextVar[threading.Event | None]("set if any lane has failed", default=None)


class _Stopped(Exception):
    """Ends a lane whose work is no longer wanted."""


def inside() -> bool:
    """Whether the cores are already shared out."""
    return _STOP.get() is not None


def check() -> None:
    """Leave this lane if another has failed or has been interrupted."""
    stop = _STOP.get()
    if stop is not None and stop.is_set():
        raise _Stopped


def spread(function: Callable[[Any], Any], items: Sequence[Any], lanes: int) -> list[Any]:
    """``function`` of each item, in order, on so many threads."""
    waiting = collections.deque(enumerate(items))  # unlike an iterator, safe without the GIL
    results, stop = [None] * len(items), threading.Event()

    def take_turns() -> None:
        while True:
            check()
            try:
                place, item = waiting.popleft()
            except IndexError:
                return
            results[place] = function(item)

    def lane() -> None:
        _STOP.set(stop)
        try:
            with blas.libraries().limit(limits=1):  # again, for a BLAS that counts per thread
                take_turns()
        except _Stopped:
            pass  # the lane that failed reports why
        except BaseException:
            stop.set()
            raise

    # The copied context holds np.errstate. This thread takes a lane too.
    with blas.held(), ThreadPoolExecutor(lanes - 1) as pool:
        try:
            others = [pool.submit(contextvars.copy_context().run, lane) for _ in range(lanes - 1)]
            contextvars.copy_context().run(lane)
            for other in others:
                other.result()
        finally:
            stop.set()  # Ctrl-C may come while this thread waits
    return results
