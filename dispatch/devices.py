"""Finds the GPUs of this process, and chooses a device for a job."""

import functools
import multiprocessing
import os
import sys
import warnings
from typing import Any, NamedTuple

from coresift.dispatch import costs
from coresift.dispatch.costs import Profile
from coresift.dispatch.settings import Settings
from coresift.dispatch.verdicts import fault_of, is_known
from coresift.kernels.gpu import ForkError, Gpu, Keeper, drop_kept, refuse_forked
from coresift.kernels.hardware import Cpu, Hardware
from coresift.kernels.memory import size_text

HEADROOM = 3  # a job has *room* if this many times its bytes are free: it may then keep its data, and others theirs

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


class Job(NamedTuple):
    """What the choice of a device depends on. `dispatch.open_executor` explains the fields."""

    seconds: float
    gpu_bytes: int
    families: tuple[str, ...] = ()
    device_id: int | None = None
    divisible: int = 0
    profile: Profile = Profile()
    kept: Keeper | None = None


class Choice(NamedTuple):
    """Where a local job runs, and why."""

    device: Device
    reason: str
    has_room: bool = False
    """Whether that is a GPU on which the job may keep its data."""


class GpuInfo(NamedTuple):
    """What a worker reports about its GPU."""

    name: str
    uuid: bytes
    free_memory: int
    float64_ratio: int


class NoGpuError(ValueError):
    """A GPU was asked for, and none works."""


class FaultyGpuError(NoGpuError):
    """A GPU is there, but cannot compile the kernels or gets them wrong."""


@functools.cache
def _ready_families(cupy: Any, process: int, index: int) -> set[str | None]:
    """Return the set of the families that a process has run on a GPU. None stands for its context."""
    return set()


def _ready_on(index: int) -> set[str | None]:
    return _ready_families(sys.modules.get("cupy"), os.getpid(), index)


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
    _ready_on(index).update((None, *families))
    return gpu


def working_gpu(index: int, families: tuple[str, ...] = ()) -> GpuInfo:
    """Describe the GPU that `require_gpu` opens."""
    gpu = require_gpu(index, families)
    return GpuInfo(gpu.name, gpu.uuid, gpu.free_memory(), gpu.float64_ratio)


def named_gpu(device: str) -> int | None:
    """Return the index of the GPU to try for the setting `device`, or None for the CPU."""
    return None if device == "cpu" else int(device.partition(":")[2] or 0)


def cores_at_hand(settings: Settings) -> int:
    """Guess how many cores a long job's device is worth, before the job is known. This opens no GPU."""
    uses_gpu = None in _ready_on(0) if settings.device == "auto" else settings.device != "cpu"
    return costs.CORES_IN_A_GPU if uses_gpu else settings.thread_count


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


def _gains_from_gpu(job: Job, index: int, threads: int) -> tuple[bool, str]:
    """Apply the cost model to a local job. CuPy is not even imported for one that the best GPU would not speed up."""
    ready = _ready_on(index)
    is_uploaded = job.kept is not None and job.kept.holds(index)
    data_bytes = 0 if is_uploaded else job.gpu_bytes + job.divisible
    new = [family for family in job.families if family not in ready]
    setup = costs.CONTEXT_SECONDS * (None not in ready) + costs.LOAD_SECONDS * len(new)
    at_best = costs.gpu_seconds(job.seconds, job.profile, data_bytes, threads, setup)
    gains, reason = costs.compare(job.seconds / threads, at_best, setup)
    if not gains:
        return False, reason
    try:
        if index >= gpu_count():
            return False, "there is no GPU"
    except NoGpuError as error:
        return False, str(error)
    gpu = Gpu(index)
    setup += costs.COMPILE_SECONDS * sum(not is_known(gpu, family) for family in new)
    on_gpu = costs.gpu_seconds(job.seconds, job.profile, data_bytes, threads, setup, gpu.float64_ratio)
    return costs.compare(job.seconds / threads, on_gpu, setup)


def _make_room(settings: Settings, job: Job, index: int) -> GpuInfo | NoGpuError:
    """As `probe_gpu`, after dropping what others keep there, unless there is room beside it and no memory limit.

    The job's own kept copy counts as free.
    """
    needed = job.gpu_bytes + job.divisible
    own = needed if job.kept is not None and job.kept.holds(index) else 0
    gpu = probe_gpu(settings.device, index, job.families)
    is_tight = isinstance(gpu, GpuInfo) and (settings.memory_limit or HEADROOM * needed > gpu.free_memory + own)
    if is_tight and drop_kept(index, job.kept):
        gpu = probe_gpu(settings.device, index, job.families)
    return gpu._replace(free_memory=gpu.free_memory + own) if isinstance(gpu, GpuInfo) else gpu


def choose_device(settings: Settings, job: Job) -> Choice:
    """Choose the device for a local job."""
    cpu = Device(None, settings.memory_limit)
    index, reason = named_gpu(settings.device), "as asked"
    if index is None:
        return Choice(cpu, reason)
    needed = must_fit = job.gpu_bytes + job.divisible
    if settings.device == "auto" and job.device_id is not None:
        index, reason, must_fit = job.device_id, "the data is there", 0
    elif settings.device == "auto":
        gains, reason = _gains_from_gpu(job, index, settings.thread_count)
        if not gains:
            return Choice(cpu, reason)
    gpu = _make_room(settings, job, index)
    if against := reason_against(gpu, settings, must_fit):
        return Choice(cpu, against)
    assert isinstance(gpu, GpuInfo)
    has_room = HEADROOM * needed <= min(gpu.free_memory, settings.memory_limit or gpu.free_memory)
    device = Device(index, settings.memory_limit, families=job.families, threads=settings.thread_count)
    return Choice(device, reason, has_room)
