"""Finds the GPUs of this process, and chooses a device for a job."""

import functools
import multiprocessing
import warnings
from typing import NamedTuple

from coresift.dispatch.settings import Settings
from coresift.dispatch.verdicts import fault_of
from coresift.kernels.gpu import ForkError, Gpu, claim_driver
from coresift.kernels.hardware import Cpu, Hardware
from coresift.kernels.memory import size_text

GPU_PAYS_SECONDS = 0.5  # an estimate: a shorter job ends on the CPU before CuPy has loaded and made a context

INSTALL_ADVICE = (
    "coresift needs an NVIDIA driver and its 'cuda13' extra, or 'cuda12' where nvidia-smi shows CUDA 12: "
    "pip install '.[cuda13]' in its checkout"
)


class Device(NamedTuple):
    """A choice of device that can be sent to a worker. A `gpu` of None is the CPU."""

    gpu: int | None
    memory_limit: int | None = None
    sharers: int = 1
    families: tuple[str, ...] = ()
    """Of the kernels that the job calls, which a GPU must have passed the check for."""

    def open(self) -> Hardware:
        return Cpu(self.memory_limit) if self.gpu is None else Gpu(self.gpu, self.memory_limit, self.sharers)

    def __str__(self) -> str:
        return "cpu" if self.gpu is None else f"cuda:{self.gpu}"


class GpuInfo(NamedTuple):
    name: str
    uuid: bytes
    free_memory: int


class NoGpuError(ValueError):
    """A GPU was asked for, and none works."""


class FaultyGpuError(NoGpuError):
    """A GPU is there, but cannot compile the kernels or gets them wrong."""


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


def require_gpu(index: int, families: tuple[str, ...] = ()) -> Gpu:
    """Raise `NoGpuError`, with the reason, unless this GPU runs kernels and has passed the check of each family."""
    if index >= (count := gpu_count()):
        raise NoGpuError(f"device 'cuda:{index}' does not exist: this process sees {count} GPU(s)")
    gpu = Gpu(index)
    if fault := fault_of(gpu, None):
        raise FaultyGpuError(f"GPU {index} ({gpu.name}) is not usable: {fault}. {INSTALL_ADVICE}")
    for family in families:
        if fault := fault_of(gpu, family):
            raise FaultyGpuError(f"GPU {index} ({gpu.name}) is not usable: {fault}. 'coresift doctor' checks it again")
    return gpu


def working_gpu(index: int, families: tuple[str, ...] = ()) -> GpuInfo:
    gpu = require_gpu(index, families)
    return GpuInfo(gpu.name, gpu.uuid, gpu.free_memory())


def gpu_to_try(device: str, cpu_seconds: float) -> int | None:
    """Return the GPU that `device` names or, for ``"auto"``, that is worth a look."""
    if device == "cpu" or (device == "auto" and cpu_seconds < GPU_PAYS_SECONDS):
        return None
    return int(device.partition(":")[2] or 0)


def card_for(device: str, index: int, families: tuple[str, ...]) -> GpuInfo | NoGpuError:
    """Return the card. If it is not usable, ``"auto"`` gets the error as a value, and ``"cuda"`` has it raised."""
    try:
        return working_gpu(index, families)
    except (NoGpuError, MemoryError) as error:
        if device != "auto":
            raise
        return error.with_traceback(None) if isinstance(error, NoGpuError) else NoGpuError(f"GPU {index} is full")


@functools.cache
def _warn_once(fault: str) -> None:
    warnings.warn(f"device='auto' takes the CPU, because {fault}", RuntimeWarning, stacklevel=1)


def objection_to(gpu: GpuInfo | NoGpuError, settings: Settings, gpu_bytes: int, sharers: int = 1) -> str | None:
    """Return why ``"auto"`` leaves a job on the CPU, if it does."""
    if isinstance(gpu, FaultyGpuError):
        _warn_once(str(gpu))
    if isinstance(gpu, NoGpuError):
        return str(gpu)
    room = min(gpu.free_memory // sharers, settings.memory_limit or gpu.free_memory)
    if settings.device == "auto" and gpu_bytes > room:
        return f"the job needs {size_text(gpu_bytes)} on a GPU, which has {size_text(room)}"
    return None


def reason_for(device: str, index: int | None) -> str:
    """Say why `gpu_to_try` gave this `index`."""
    if device != "auto":
        return "as asked"
    return "the job is too short to gain from a GPU" if index is None else "the job is long enough, and fits"


def choose_device(
    settings: Settings, cpu_seconds: float, gpu_bytes: int, families: tuple[str, ...] = (), home: int | None = None
) -> tuple[Device, str]:
    """Return the device, and the reason for it. `home` is the GPU that already holds the job's data."""
    index = gpu_to_try(settings.device, cpu_seconds)
    reason = reason_for(settings.device, index)
    if settings.device == "auto" and home is not None:
        index, gpu_bytes, reason = home, 0, "the data is there"
    if index is None:
        return Device(None, settings.memory_limit), reason
    if objection := objection_to(card_for(settings.device, index, families), settings, gpu_bytes):
        return Device(None, settings.memory_limit), objection
    return Device(index, settings.memory_limit, 1, families), reason
