"""Measures the memory of a call, here or in a process of its own. Linux with glibc only."""

import ctypes
import gc
import multiprocessing
import re
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path


def _resident(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def forget_peak():
    """Return the process's memory, from which `added` then counts."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # or the call would reuse what earlier ones freed
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
    return _resident("VmRSS")


def added(idle):
    return _resident("VmHWM") - idle


def measured(call):
    """Return a call's result, its seconds, and the most memory that it added to the process."""
    idle, start = forget_peak(), time.perf_counter()
    result = call()
    return result, time.perf_counter() - start, added(idle)


def whole(call):
    """Like `measured`, with the peak of the whole process."""
    return *measured(call)[:2], _resident("VmHWM")


def apart(function, *arguments, **options):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments, **options).result()
