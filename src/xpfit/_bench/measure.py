"""Time and memory of one call."""

import contextlib
import ctypes
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Self

import psutil


def timings(call: Callable[[], Any], budget: float) -> dict[str, Any]:
    """Seconds for the first call, and the median and interquartile spread of those that follow.

    With them, whether other programs were ``busy`` on a quarter of the cores meanwhile.
    """
    start = _Clocks.now()
    time.sleep(0.1)  # until BLAS's threads, woken by making the data, have stopped spinning
    first = _seconds(call)
    times = [_seconds(call)]
    least = 3 if times[0] < 2 else 2
    while len(times) < least or (sum(times) < budget and len(times) < 1000):
        times.append(_seconds(call))
    low, median, high = statistics.quantiles(times, method="inclusive")
    return {
        "first": first,
        "median": median,
        "spread": high - low,
        "runs": len(times),
        "busy": start.share_of_others() > 0.25,
    }


class _Clocks(NamedTuple):
    """Seconds that have passed, that the cores have been idle, and that this process has run."""

    wall: float
    idle: float
    own: float

    @classmethod
    def now(cls) -> Self:
        times = psutil.cpu_times()
        idle = times.idle + getattr(times, "iowait", 0.0)
        return cls(time.perf_counter(), idle, time.process_time())

    def share_of_others(self) -> float:
        """Of all the cores' time since."""
        wall, idle, own = (new - old for new, old in zip(self.now(), self, strict=True))
        return 1 - (idle + own) / (wall * psutil.cpu_count())


def _seconds(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def host_peak(call: Callable[[], Any]) -> tuple[Any, int | None]:
    """The result, and the most resident bytes that the call added. Only Linux can tell."""
    with contextlib.suppress(OSError, AttributeError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)  # or the call would reuse what earlier ones freed
    try:
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        return call(), None
    before = resident("VmRSS")
    return call(), max(resident("VmHWM") - before, 0)


def resident(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0])
