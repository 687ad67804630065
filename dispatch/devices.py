"""Finds the GPUs of this process, and chooses a device for a job."""

import functools
import multiprocessing
from typing import NamedTuple

import numpy as np

from coresift.dispatch.settings import Settings
from coresift.kernels.gpu import ForkError, Gpu, claim_driver
from coresift.kernels.hardware import Cpu, Hardware
from coresift.kernels.program import Program

GPU_PAYS_SECONDS = 0.5  # an estimate: a shorter job ends on the CPU before CuPy has loaded and made a context

INSTALL_ADVICE = (
    "coresift needs an NVIDIA driver and its 'cuda13' extra, or 'cuda12' where nvidia-smi shows CUDA 12: "
    "pip install '.[cuda13]' in its checkout"
)

_TRIAL = 'extern "C" __global__ void __launch_bounds__(1) trial(u32* out) { *out = 1; }'


class Device(NamedTuple):
    """A choice of device that can be sent to a worker. A `gpu` of None is the CPU."""

    gpu: int | None
    memory_limit: int | None = None
    sharers: int = 1

    def open(self) -> Hardware:
        return Cpu(self.memory_limit) if self.gpu is None else Gpu(self.gpu, self.memory_limit, self.sharers)

    def __str__(self) -> str:
        return "cpu" if self.gpu is None else f"cuda:{self.gpu}"


class Card(NamedTuple):
    name: str
    uuid: bytes
    free_memory: int


class NoGpuError(ValueError):
    """A GPU was asked for, and none works."""


def gpu_count() -> int:
    """Count the visible GPUs without making a CUDA context, or raise `NoGpuError` with the reason."""
    try:
        import cupy

        count = int(cupy.cuda.runtime.getDeviceCount())
    except ImportError as error:
        raise NoGpuError(f"no GPU is usable, because CuPy does not import. {INSTALL_ADVICE}") from error
    except RuntimeError as error:
        if "cudaErrorInitializationError" in str(error) and multiprocessing.parent_process():
            raise ForkError from error  # any library may have started CUDA in the parent
        raise NoGpuError(f"no GPU is usable ({error}). {INSTALL_ADVICE}") from error
    claim_driver(cupy)
    return count


@functools.cache
def _prove(index: int) -> None:
    """A visible card may still lack the compiler, or a driver new enough for it."""
    gpu = Gpu(index)
    out = gpu.allocate(1, np.uint32)
    gpu.launch(Program(_TRIAL), "trial", (1,), 1, out)
    gpu.download(out)


def require_gpu(index: int) -> None:
    """Raise `NoGpuError`, with the reason, unless this GPU has compiled and run a kernel."""
    if index >= (count := gpu_count()):
        raise NoGpuError(f"device 'cuda:{index}' does not exist: this process sees {count} GPU(s)")
    try:
        _prove(index)
    except Exception as error:  # CuPy's compile, driver and library errors share no narrower class
        raise NoGpuError(f"GPU {index} cannot run a kernel ({error}). {INSTALL_ADVICE}") from error


def working_card(index: int) -> Card:
    require_gpu(index)
    gpu = Gpu(index)
    return Card(gpu.name, gpu.uuid, gpu.free_memory())


def gpu_to_try(device: str, cpu_seconds: float) -> int | None:
    """Return the GPU that `device` names or, for ``"auto"``, that is worth a look."""
    if device == "cpu" or (device == "auto" and cpu_seconds < GPU_PAYS_SECONDS):
        return None
    return int(device.partition(":")[2] or 0)


def card_for(device: str, index: int) -> Card | None:
    """Return the card; without one, None for ``"auto"`` and an error for ``"cuda"``."""
    try:
        return working_card(index)
    except NoGpuError:
        if device == "auto":
            return None
        raise


def suits(card: Card | None, settings: Settings, gpu_bytes: int, sharers: int = 1) -> bool:
    """``"auto"`` leaves a job that is too large for the card on the CPU."""
    if card is None or settings.device != "auto":
        return card is not None
    return gpu_bytes <= min(card.free_memory // sharers, settings.memory_limit or card.free_memory)


def choose_device(settings: Settings, cpu_seconds: float, gpu_bytes: int) -> Device:
    index = gpu_to_try(settings.device, cpu_seconds)
    if index is not None and not suits(card_for(settings.device, index), settings, gpu_bytes):
        index = None
    return Device(index, settings.memory_limit)
