"""Checks a GPU on first use: a kernel family gets work there only if its small probe gives the CPU's results.

The outcome, or *verdict*, is cached on disk. It holds for one GPU, driver, compiler and version of the kernels.
"""

import contextlib
import functools
import hashlib
import importlib
import os
import threading
from pathlib import Path
from typing import Any

import numpy as np

from coresift.kernels import program
from coresift.kernels.gpu import Gpu
from coresift.kernels.hardware import Cpu

FAMILIES = ("bfs", "distance", "gain", "als", "edges")
PASSED = "passed"

_TRIAL = program.Program('extern "C" __global__ void __launch_bounds__(1) trial(u32* out) { *out = 1; }')


def fault_of(gpu: Gpu, family: str | None) -> str | None:
    """Return why a GPU must not run a kernel family, or None if it may.

    A `family` of None asks whether it can run any kernel at all. A full GPU raises `MemoryError`, and gets no verdict.
    """
    return _cached_fault(gpu.library, gpu.index, family)


@functools.cache
def _cached_fault(library: Any, index: int, family: str | None) -> str | None:
    """`library`, the CuPy module, is there only as a part of the cache's key."""
    gpu = Gpu(index)
    if family is None:
        return _trial_fault(gpu)
    if fault := fault_of(gpu, None):
        return fault
    with contextlib.suppress(OSError, RuntimeError):  # no verdict yet, or no home folder
        if verdict := _path(gpu, family).read_text(encoding="utf-8"):
            return None if verdict == PASSED else verdict
    return check(gpu, family)


def is_known(gpu: Gpu, family: str) -> bool:
    """Return whether a verdict is saved, and so whether the family's kernels have been compiled before."""
    with contextlib.suppress(OSError, RuntimeError):  # no home folder
        return _path(gpu, family).exists()
    return False


def check(gpu: Gpu, family: str) -> str | None:
    """Compare a family with the CPU now, and return what is wrong, if anything.

    The verdict is saved for later processes, unless the kernels raised an error, whose cause may be temporary.
    """
    probe = importlib.import_module(f"coresift.kernels.{family}.probe")
    expected = probe.results(Cpu())
    try:
        found = probe.results(gpu)
    except Exception as error:  # CuPy's compile, driver and library errors share no narrower class
        _raise_if_full(error)
        return f"its {family} kernels fail with {type(error).__name__}: {error}"
    differences = {name: _difference(found[name], expected[name], probe.TOLERANCE) for name in expected}
    wrong = [f"{name} ({difference})" for name, difference in differences.items() if difference]
    fault = f"its {family} kernels differ from the CPU's in {', '.join(wrong)}" if wrong else None
    remember(gpu, family, fault)
    return fault


def remember(gpu: Gpu, family: str, fault: str | None) -> None:
    """Save a verdict. Where nothing can be written, each process checks for itself."""
    with contextlib.suppress(OSError, RuntimeError):
        path = _path(gpu, family)
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}-{threading.get_ident()}")
        draft.write_text(fault or PASSED, encoding="utf-8")
        draft.replace(path)


def _trial_fault(gpu: Gpu) -> str | None:
    """Run a trivial kernel. A visible GPU may still lack the compiler, or a driver new enough for it."""
    try:
        out = gpu.allocate(1, np.uint32)
        gpu.launch(_TRIAL, "trial", (1,), 1, out)
        gpu.download(out)
    except Exception as error:
        _raise_if_full(error)
        return f"it cannot compile or run a kernel ({error})"
    return None


def _raise_if_full(error: Exception) -> None:
    """Raise `MemoryError` if that is what `error` means. For a context or a module, CuPy raises a RuntimeError."""
    if isinstance(error, MemoryError) or "out of memory" in str(error):
        raise MemoryError(str(error)) from error


def _difference(found: Any, expected: Any, tolerance: float) -> str | None:
    """Describe the first value that is wrong, so that a reader can tell rounding from a fault."""
    found, expected = np.ravel(found), np.ravel(expected)
    if len(found) != len(expected):
        return f"{len(found)} values for {len(expected)}"
    agree = found == expected
    if expected.dtype.kind == "f":
        agree = np.isclose(found, expected, rtol=tolerance, atol=tolerance * float(np.median(np.abs(expected))))
    first = int(np.argmin(agree))
    return None if agree.all() else f"{found[first]} for {expected[first]} at position {first}"


@functools.cache
def _kernels_digest() -> bytes:
    folder = Path(program.__file__).parent
    sources = sorted(path for pattern in ("*.py", "*.cu", "*.cuh") for path in folder.rglob(pattern))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).digest()


def _path(gpu: Gpu, family: str) -> Path:
    """Return the file of a verdict. Its name changes with everything that the verdict depends on."""
    folder = os.environ.get("CORESIFT_CACHE_DIR")
    if not folder:
        folder = str(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "coresift")
    key = hashlib.sha256(gpu.uuid + f"{gpu.name} {gpu.versions()}".encode() + _kernels_digest()).hexdigest()
    return Path(folder) / "verdicts" / f"{family}-{key[:32]}"
