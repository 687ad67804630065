"""Finds the GPUs of this process, and chooses a device for a job."""

import functools
import multiprocessing
import warnings
from typing import NamedTuple

from coresift.dispatch.settings import Settings
from coresift.dispatch.verdicts import fault_of
from coresift.kernels.gpu import ForkError, Gpu, refuse_forked
from coresift.kernels.hardware import Cpu, Hardware
from coresift.kernels.memory import size_text

MIN_GPU_SECONDS = 0.5  # an estimate: a shorter job ends on the CPU before CuPy has loaded and made a context

INSTALL_ADVICE = (
    "coresift needs an NVIDIA driver and its 'cuda13' extra, or 'cuda12' where nvidia-smi shows CUDA 12: "
    "pip install '.[cuda13]' in its checkout"
)


class Device(NamedTuple):
    """A choice of device. Unlike the `Hardware` that it opens, it can be sent to a worker."""

    gpu: int | None
    """The GPU's index, or None for the CPU."""
    memory_limit: int | None = None
    n_concurrent: int = 1
    """How many processes use this GPU at once, and divide its memory."""
    families: tuple[str, ...] = ()
    """The kernel families that the job calls. A GPU must have passed the check of each."""
    threads: int = 1
    """The host's threads that may feed a GPU's large uploads."""

    def open(self) -> Hardware:
        if self.gpu is None:
            return Cpu(self.memory_limit)
        return Gpu(self.gpu, self.memory_limit, self.n_concurrent, self.threads)

    def __str__(self) -> str:
        return "cpu" if self.gpu is None else f"cuda:{self.gpu}"


class GpuInfo(NamedTuple):
    """What a worker reports about its GPU."""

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
    refuse_forked(cupy)
    return count


def require_gpu(index: int, families: tuple[str, ...] = ()) -> Gpu:
    """Open a GPU that runs kernels and has passed the check of each family, or raise `NoGpuError` with the reason."""
    count = gpu_count()
    if index >= count:
        raise NoGpuError(f"device 'cuda:{index}' does not exist: this process sees {count} GPU(s)")
    gpu = Gpu(index)
    if fault := fault_of(gpu, None):
        raise FaultyGpuError(f"GPU {index} ({gpu.name}) is not usable: {fault}. {INSTALL_ADVICE}")
    for family in families:
        if fault := fault_of(gpu, family):
            raise FaultyGpuError(f"GPU {index} ({gpu.name}) is not usable: {fault}. 'coresift doctor' checks it again")
    return gpu


def working_gpu(index: int, families: tuple[str, ...] = ()) -> GpuInfo:
    """Describe the GPU that `require_gpu` opens."""
    gpu = require_gpu(index, families)
    return GpuInfo(gpu.name, gpu.uuid, gpu.free_memory())


def candidate_gpu(device: str, cpu_seconds: float) -> tuple[int | None, str]:
    """Return the index of the GPU to try for the setting `device`, or None for the CPU, and the reason."""
    if device == "cpu":
        return None, "as asked"
    if device != "auto":
        return int(device.partition(":")[2] or 0), "as asked"
    if cpu_seconds < MIN_GPU_SECONDS:
        return None, "the job is too short to gain from a GPU"
    return 0, "the job is long enough, and fits"


def probe_gpu(device: str, index: int, families: tuple[str, ...]) -> GpuInfo | NoGpuError:
    """Describe a GPU. If it is not usable, return the error under ``device="auto"``, and raise it otherwise."""
    try:
        return working_gpu(index, families)
    except (NoGpuError, MemoryError) as error:
        if device != "auto":
            raise
        return error.with_traceback(None) if isinstance(error, NoGpuError) else NoGpuError(f"GPU {index} is full")


@functools.cache
def _warn_once(fault: str) -> None:
    warnings.warn(f"device='auto' takes the CPU, because {fault}", RuntimeWarning, stacklevel=1)


def reason_against(gpu: GpuInfo | NoGpuError, settings: Settings, gpu_bytes: int, n_concurrent: int = 1) -> str | None:
    """Return why ``device="auto"`` leaves a job on the CPU after `probe_gpu`, or None if the GPU may have it."""
    if isinstance(gpu, FaultyGpuError):
        _warn_once(str(gpu))
    if isinstance(gpu, NoGpuError):
        return str(gpu)
    free_bytes = min(gpu.free_memory // n_concurrent, settings.memory_limit or gpu.free_memory)
    if settings.device == "auto" and gpu_bytes > free_bytes:
        return f"the job needs {size_text(gpu_bytes)} on a GPU, which has {size_text(free_bytes)}"
    return None


def choose_device(
    settings: Settings, cpu_seconds: float, gpu_bytes: int, families: tuple[str, ...] = (), device_id: int | None = None
) -> tuple[Device, str]:
    """Return the device for a local job, and the reason. `device_id` is the GPU that already holds the job's data."""
    index, reason = candidate_gpu(settings.device, cpu_seconds)
    if settings.device == "auto" and device_id is not None:
        index, reason = device_id, "the data is there"
        gpu_bytes = 0
    cpu = Device(None, settings.memory_limit)
    if index is None:
        return cpu, reason
    if against := reason_against(probe_gpu(settings.device, index, families), settings, gpu_bytes):
        return cpu, against
    return Device(index, settings.memory_limit, families=families, threads=settings.thread_count), reason
