"""What this machine has, and its measured limits."""

import contextlib
import functools
import importlib.metadata
import platform
import re
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
import psutil
import threadpoolctl

from coresift.dispatch.devices import NoGpuError, gpu_count, working_gpu
from coresift.dispatch.settings import current

PACKAGES = (
    "coresift numpy numba distributed networkx networkit igraph rustworkx apricot-select submodlib-py scikit-learn "
    "fpsample rdkit faiss-cpu k-means-constrained implicit scikit-surprise superkmeans scikit-learn-intelex irspack "
    "myfm cmfrec libmf similaripy semhash"
)
AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}
GATHERS = 2**24
SECTOR = 32  # bytes: the least that a GPU reads


@functools.cache
def cards():
    try:
        return [working_gpu(index).name for index in range(gpu_count())]
    except NoGpuError:
        return []


def description():
    info, versions = Path("/proc/cpuinfo"), {"Python": platform.python_version()}
    text = info.read_text() if info.exists() else ""
    for package in PACKAGES.split():
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    name = match[1] if (match := re.search(r"model name\s*: (.*)", text)) else platform.processor()
    return {
        "cpu": name + " with AVX-512" * ("avx512f" in text),
        "cores": current().thread_count,
        "memory": psutil.virtual_memory().total,
        "gpus": cards(),
        "versions": versions,
    }


def median_seconds(function, rounds):
    """Return the result too. One call before the timed ones compiles the kernels."""
    times = []
    for _ in range(1 + rounds):
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:] or times), result


@numba.njit(nogil=True, cache=True)
def _gather(table, places):
    total = 0
    for place in places:
        total += table[place]
    return total


@numba.njit(nogil=True, cache=True)
def _read(table):
    return table.sum()


def _on_threads(threads, job):
    with ThreadPoolExecutor(threads) as pool:
        return median_seconds(lambda: list(pool.map(job, range(threads))), 5)[0]


@functools.cache
def limit(kind, device, threads):
    """Return a rate a second: of "float32" or "float64" operations, of "bytes" read in order, or, for a number, of
    independent reads from random cache lines of a table of so many bytes."""
    rng = np.random.default_rng(0)
    if device != "cpu":
        from bench.gpu.closeness import bandwidth
        from bench.gpu.selection import cublas_rate

        return (
            cublas_rate(kind)
            if kind in ("float32", "float64")
            else bandwidth(2**27) / (1 if kind == "bytes" else SECTOR)
        )
    if kind in ("float32", "float64"):
        square = rng.standard_normal((3072, 3072), kind)
        with threadpoolctl.threadpool_limits(threads):
            return 2 * len(square) ** 3 / median_seconds(lambda: square @ square, 3)[0]
    if kind == "bytes":
        table = np.ones((threads, 2**26 // threads), np.int64)
        return table.nbytes / _on_threads(threads, lambda i: _read(table[i]))
    table, places = np.ones(kind // 8, np.int64), rng.integers(kind // 8, size=GATHERS, dtype=np.uint32)
    return threads * GATHERS / _on_threads(threads, lambda _: _gather(table, places))
