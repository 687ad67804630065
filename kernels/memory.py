"""How much memory there is, and refusing work that cannot fit."""

import functools
import math
import time
from typing import Any

import numpy as np
import psutil
from numpy.typing import DTypeLike, NDArray

from coresift.kernels import cgroups

LINE = 64  # bytes in a cache line
FRESH_SECONDS = 0.005  # for which a reading of the free memory stands: it takes longer than a small call's work


class MemoryLimitError(MemoryError, ValueError):
    """The smallest piece of a job needs more memory than there is, or than ``memory_limit`` allows."""


@functools.lru_cache(1)
def _read_host_memory(period: float) -> int:
    return min(int(psutil.virtual_memory().available), cgroups.free_memory())


def host_memory() -> int:
    """Return the bytes of main memory that this process can still take."""
    return _read_host_memory(time.monotonic() // FRESH_SECONDS)


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Return an uninitialised array that starts on a cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    block = np.empty(size + LINE, np.uint8)
    skip = -block.ctypes.data % LINE
    return block[skip : skip + size].view(dtype).reshape(shape)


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
