"""The host's memory: how much this process may still take, and how it is reused."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from xpfit._backends import tuning

_MEMBERSHIPS = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")


class _Layout(NamedTuple):
    """Where one version of Linux's control groups keeps its figures."""

    folder: str
    limit: str
    usage: str
    cache: tuple[str, str]  # entries of memory.stat: pages of files, given up on demand


_LAYOUTS = {  # by the controller that a membership names
    "": _Layout("", "memory.max", "memory.current", ("active_file", "inactive_file")),
    "memory": _Layout(
        "memory",
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
}


def keep_freed_blocks() -> None:
    """Have glibc reuse a block's memory for the next, not give it back and fault it in again.

    It does so for anything smaller than the largest chunk that it has freed.
    """
    np.empty(tuning.GLIBC_CHUNK_BYTES, np.uint8)


def free_on_host() -> int:
    """The least that the machine, any container and ``ulimit -v`` have left, in bytes."""
    import psutil

    rooms = [psutil.virtual_memory().available, *_left_in_containers()]
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        limit, _ = process.rlimit(psutil.RLIMIT_AS)
        if limit != psutil.RLIM_INFINITY:
            rooms.append(limit - process.memory_info().vms)
    return max(int(min(rooms)), 0)


def _left_in_containers() -> Iterator[int]:
    """psutil sees the whole machine. A limit may stand on our group or on any above it."""
    for line in _MEMBERSHIPS.read_text().splitlines() if _MEMBERSHIPS.exists() else []:
        _, controller, name = line.split(":", 2)
        if layout := _LAYOUTS.get(controller):
            group = PurePosixPath(name.lstrip("/"))
            for level in (group, *group.parents):
                yield from _left_in_group(_GROUPS / layout.folder / level, layout)


def _left_in_group(folder: Path, layout: _Layout) -> Iterator[int]:
    try:
        limit = int((folder / layout.limit).read_text())
    except (OSError, ValueError):  # the group is out of sight, or its limit is "max"
        return
    yield limit - _number(folder / layout.usage) + _cached(folder / "memory.stat", layout)


def _number(path: Path) -> int:
    return int(path.read_text()) if path.exists() else 0


def _cached(path: Path, layout: _Layout) -> int:
    entries = map(str.split, path.read_text().splitlines() if path.exists() else [])
    return sum(int(size) for name, size in entries if name in layout.cache)
