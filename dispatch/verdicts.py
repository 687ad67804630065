"""Checks a GPU on first use: a kernel family gets work there only if its small probe gives the CPU's results.

A probe that has `worst_rounding` runs again with the FP16 tile, and adds those cases. A GPU that fails only there keeps
the float32 tile.

The outcome, or *verdict*, is cached on disk. It holds for one GPU, driver, compiler and version of the kernels.
"""

import contextlib
import functools
import hashlib
import importlib
import logging
import os
import threading
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from coresift.kernels import program, tensor_cores
from coresift.kernels.gpu import Gpu
from coresift.kernels.hardware import Cpu

FAMILIES = ("bfs", "distance", "gain", "als", "dense", "edges", "sgd", "fm", "hierarchy")
PASSED = "passed"
WITHOUT_FP16 = "passed without FP16, because "
MISSED = "the near rows missed under the worst rounding"

Results = dict[str, Any]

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
            if verdict.startswith(WITHOUT_FP16):
                _forbid_fp16(gpu, verdict.removeprefix(WITHOUT_FP16))
            return None if verdict.startswith(PASSED) else verdict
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
    fault, is_final = _compare(f"{family} kernels", lambda: probe.results(gpu), expected, probe.TOLERANCE)
    verdict = fault
    if not fault and hasattr(probe, "worst_rounding"):
        fp16_fault, is_final = _compare_fp16(gpu, family, probe, expected)
        if fp16_fault:
            _forbid_fp16(gpu, fp16_fault)
            verdict = WITHOUT_FP16 + fp16_fault
    if is_final:
        remember(gpu, family, verdict)
    return fault


def _compare(kernels: str, run: Callable[[], Results], expected: Results, tolerance: float) -> tuple[str | None, bool]:
    """Return what is wrong with the results of `run`, if anything, and whether it ended without an error."""
    try:
        found = run()
    except Exception as error:  # CuPy's compile, driver and library errors share no narrower class
        _raise_if_full(error)
        return f"its {kernels} fail with {type(error).__name__}: {error}", False
    differences = {name: _difference(found[name], expected[name], tolerance) for name in expected}
    wrong = [f"{name} ({difference})" for name, difference in differences.items() if difference]
    return f"its {kernels} differ from the CPU's in {', '.join(wrong)}" if wrong else None, True


def _compare_fp16(gpu: Gpu, family: str, probe: ModuleType, expected: Results) -> tuple[str | None, bool]:
    """As `_compare`, for a family's probe with the FP16 tile, and for the worst cases of that tile."""
    forced = tensor_cores.Fp16Gpu(gpu.index)

    def run() -> Results:
        return {**probe.results(forced), MISSED: probe.worst_rounding(forced)}

    return _compare(f"{family} kernels on tensor cores", run, expected | {MISSED: 0}, probe.TOLERANCE)


def _forbid_fp16(gpu: Gpu, fault: str) -> None:
    logging.getLogger("coresift").info("GPU %d filters in float32 only, because %s", gpu.index, fault)
    tensor_cores.forbid(gpu, fault)


def remember(gpu: Gpu, family: str, verdict: str | None) -> None:
    """Save a verdict; None stands for `PASSED`. Where nothing can be written, each process checks for itself."""
    with contextlib.suppress(OSError, RuntimeError):
        path = _path(gpu, family)
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}-{threading.get_ident()}")
        draft.write_text(verdict or PASSED, encoding="utf-8")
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
