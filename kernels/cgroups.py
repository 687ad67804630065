"""Reads the memory and CPU limits of a container or a batch job on Linux: control groups of version 1 or 2."""

import contextlib
import functools
import math
from pathlib import Path, PurePosixPath
from typing import NamedTuple

MOUNT = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")
NO_LIMIT = 2**60  # version 1 writes a number near 2⁶³


class _MemoryFiles(NamedTuple):
    """What one version of control groups calls its memory counters."""

    limit: str
    usage: str
    cache: tuple[str, str]
    """The entries of memory.stat for cached files, which the kernel gives up when memory runs short."""


_MEMORY_FILES = (
    _MemoryFiles("memory.max", "memory.current", ("active_file", "inactive_file")),
    _MemoryFiles("memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")),
)


def _words(path: Path) -> list[str]:
    """Return the words of a file, or none if it cannot be read."""
    try:
        return path.read_text(encoding="utf-8", errors="surrogateescape").split()
    except OSError:
        return []


def _number(path: Path) -> int | None:
    """Return the number in a file, or None if there is no file, or it says "max" or −1."""
    words = _words(path)
    return int(words[0]) if words and words[0].isdecimal() else None


def _folders(controller: str) -> list[Path]:
    """Return the folders of this process's group and of all groups above it, since each of their limits holds."""
    folders = []
    for line in _words(MEMBERSHIP):
        # A line is "id:controllers:group". Version 2 names no controllers, and has one tree for all.
        controllers, _, group = line.partition(":")[2].partition(":")
        if group and (not controllers or controller in controllers.split(",")):
            own = PurePosixPath(group.lstrip("/"))
            folders += [MOUNT / (controller if controllers else "") / path for path in (own, *own.parents)]
    return folders


@functools.cache
def _limited_groups() -> list[tuple[Path, _MemoryFiles]]:
    """Return the groups that have a memory limit."""
    found = ((folder, files) for folder in _folders("memory") for files in _MEMORY_FILES)
    return [(folder, files) for folder, files in found if (_number(folder / files.limit) or NO_LIMIT) < NO_LIMIT]


def free_memory() -> int:
    """Return the bytes that the groups' processes may still take together, or `NO_LIMIT`."""
    free = NO_LIMIT
    for folder, files in _limited_groups():
        words = _words(folder / "memory.stat")
        counters = dict(zip(words[::2], words[1::2], strict=False))
        cached = sum(int(counters.get(name, 0)) for name in files.cache)
        held = (_number(folder / files.usage) or 0) - cached
        free = min(free, (_number(folder / files.limit) or NO_LIMIT) - max(held, 0))
    return max(free, 0)


@functools.cache
def cpu_quota() -> int:
    """Return how many cores' time the groups allow, rounded up, or `NO_LIMIT`."""
    cores = NO_LIMIT
    for folder in _folders("cpu"):
        words = _words(folder / "cpu.max") or _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        with contextlib.suppress(ValueError):  # no files, or "max"
            quota, period = map(int, words)
            if quota > 0:
                cores = min(cores, math.ceil(quota / period))
    return cores
