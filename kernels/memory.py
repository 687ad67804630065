"""How much memory there is, and refusing work that cannot fit."""

import ctypes
import math
import time
from typing import Any, NamedTuple

import numpy as np
import psutil
from numpy.typing import DTypeLike, NDArray

from coresift.kernels import cgroups

LINE = 64  # bytes in a cache line
FRESH_SECONDS_PER_BYTE = 5e-12  # in that time, filling 10 GB a second takes a twentieth of the free memory
MAX_FRESH_SECONDS = 0.1


class MemoryLimitError(MemoryError, ValueError):
    """The smallest piece of a job needs more memory than there is, or than ``memory_limit`` allows."""


class _Reading(NamedTuple):
    free: int
    stale_at: float


_last_reading = _Reading(0, -math.inf)


def host_memory() -> int:
    """Return the bytes of main memory that this process can still take.

    Reading that takes longer than a small call's work, so a reading stands until much of the memory may have gone.
    """
    global _last_reading
    if (now := time.monotonic()) >= _last_reading.stale_at:
        free = min(int(psutil.virtual_memory().available), cgroups.free_memory())
        _last_reading = _Reading(free, now + min(free * FRESH_SECONDS_PER_BYTE, MAX_FRESH_SECONDS))
    return _last_reading.free


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Return an uninitialised array that starts on a cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    block = np.empty(size + LINE, np.uint8)
    return np.ndarray(shape, dtype, block, -ctypes.addressof(ctypes.c_char.from_buffer(block.data)) % LINE)


def repeated(value: Any, count: int) -> NDArray[Any]:
    """Return ``np.broadcast_to(value, count)`` for a number, several times as fast."""
    array = np.ndarray(count, (one := np.array(value)).dtype, one, 0, (0,))
    array.setflags(write=False)
    return array


def size_text(size: float) -> str:
    """Write a number of bytes for people to read."""
    for unit, scale in [("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)]:
        if size >= scale:
            return f"{size / scale:,.1f} {unit}"
    return f"{size:.0f} bytes"


def require(needed: int, available: int, purpose: str) -> None:
    """Raise `MemoryLimitError` unless `needed` bytes fit. `purpose` is the subject of its message."""
    if needed > available:
        size, free = size_text(needed), size_text(available)
        if size == free:  # rounding has hidden the difference
            size = f"over {size}"
        raise MemoryLimitError(f"{purpose} needs {size} of memory, but only {free} is free or allowed by memory_limit")
