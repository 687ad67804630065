"""The check of first use: a kernel family must give the CPU's results on a card before it gets any work there.

A verdict is kept on disk for the card, its driver and compiler, and this version of the kernels.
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
    """Return why the card must not run a family, or with None, why it runs nothing. `MemoryError` is no verdict."""
    return _fault(gpu.library, gpu.index, family)


@functools.cache
def _fault(library: Any, index: int, family: str | None) -> str | None:
    gpu = Gpu(index)
    if family is None:
        return _trial_fault(gpu)
    if fault := fault_of(gpu, None):
        return fault
    with contextlib.suppress(OSError, RuntimeError):  # no verdict yet, or no home folder
        if verdict := _path(gpu, family).read_text(encoding="utf-8"):
            return None if verdict == PASSED else verdict
    return check(gpu, family)


def check(gpu: Gpu, family: str) -> str | None:
    """Compare a family with the CPU now, and return what is wrong, if anything. Later processes go by the result."""
    if fault := _trial_fault(gpu):  # a context that an earlier error broke says nothing about this family
        return fault
    probe = importlib.import_module(f"coresift.kernels.{family}.probe")
    expected = probe.results(Cpu())
    try:
        found = probe.results(gpu)
        wrong = [name for name in expected if not _agree(found[name], expected[name], probe.TOLERANCE)]
        fault = f"its {family} kernels differ from the CPU's in {', '.join(wrong)}" if wrong else None
    except MemoryError:
        raise
    except Exception as error:  # CuPy's compile, driver and library errors share no narrower class
        fault = f"its {family} kernels fail with {type(error).__name__}: {error}"
    remember(gpu, family, fault)
    _fault.cache_clear()
    return fault


def remember(gpu: Gpu, family: str, fault: str | None) -> None:
    """Where nothing can be written, each process checks for itself."""
    with contextlib.suppress(OSError, RuntimeError):
        path = _path(gpu, family)
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}-{threading.get_ident()}")
        draft.write_text(fault or PASSED, encoding="utf-8")
        draft.replace(path)


def _trial_fault(gpu: Gpu) -> str | None:
    """A visible card may still lack the compiler, or a driver new enough for it."""
    try:
        out = gpu.allocate(1, np.uint32)
        gpu.launch(_TRIAL, "trial", (1,), 1, out)
        gpu.download(out)
    except MemoryError:
        raise
    except Exception as error:
        return f"it cannot compile or run a kernel ({error})"
    return None


def _agree(found: Any, expected: Any, tolerance: float) -> bool:
    found, expected = np.asarray(found), np.asarray(expected)
    if found.shape != expected.shape or expected.dtype.kind != "f":
        return np.array_equal(found, expected)
    return np.allclose(found, expected, tolerance, tolerance * float(np.median(np.abs(expected))))


@functools.cache
def _kernels_digest() -> bytes:
    folder = Path(program.__file__).parent
    sources = sorted(path for pattern in ("*.py", "*.cu", "*.cuh") for path in folder.rglob(pattern))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).digest()


def _path(gpu: Gpu, family: str) -> Path:
    folder = os.environ.get("CORESIFT_CACHE_DIR")
    if not folder:
        folder = str(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "coresift")
    key = hashlib.sha256(gpu.uuid + f"{gpu.name} {gpu.versions()}".encode() + _kernels_digest()).hexdigest()
    return Path(folder) / "verdicts" / f"{family}-{key[:32]}"
