"""The code that runs on a Dask worker around each task: it checks the device, limits memory, and stops the task."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from distributed import Worker, get_worker

from coresift.dispatch.devices import Device, GpuInfo, NoGpuError, probe_gpu, require_gpu
from coresift.dispatch.interrupts import Stopped
from coresift.dispatch.parts import Broadcast
from coresift.dispatch.verbs import Result, SerialExecutor


class Pin:
    """Holds a broadcast value in one worker's memory.

    Dask drops idle copies of a key and spills large values to disk, and their prepared form would go with them.
    A pin has a key of its own with one copy, and looks small.
    """

    def __init__(self, broadcast: Broadcast) -> None:
        self.broadcast = broadcast


@contextlib.contextmanager
def _naming(worker: Worker) -> Iterator[None]:
    """Add the worker's name to a `NoGpuError` from the block."""
    try:
        yield
    except NoGpuError as error:
        name = worker.address if worker.name == worker.address else f"{worker.name!r} at {worker.address}"
        raise NoGpuError(
            f"a job on GPUs needs one on every Dask worker, and device='cpu' needs none; on the worker {name}, {error}"
        ) from error


def _device_on(worker: Worker, device: Device) -> Device:
    """Return the job's device as this worker may use it: a GPU that works, or the CPU within Dask's memory limit."""
    if device.gpu is not None:
        with _naming(worker):  # the worker may have joined since the device was chosen
            require_gpu(device.gpu, device.families)
    elif worker_limit := worker.memory_manager.memory_limit:
        return device._replace(memory_limit=min(device.memory_limit or worker_limit, worker_limit))
    return device


# `Client.run` passes the worker to a parameter named `dask_worker`.


def probe_worker_gpu(device: str, index: int, families: tuple[str, ...], dask_worker: Worker) -> GpuInfo | NoGpuError:
    with _naming(dask_worker):
        return probe_gpu(device, index, families)


def free_memory(device: Device, dask_worker: Worker) -> int:
    return _device_on(dask_worker, device).open().free_memory()


@dataclass(frozen=True)
class Sent:
    """A partition that the client made, in a form that Dask does not take apart."""

    value: Any

    def __sizeof__(self) -> int:
        """Dask estimates the cost of a transfer from this."""
        return int(getattr(self.value, "nbytes", 0))


def _unwrapped(given: Any) -> Any:
    if isinstance(given, Pin):
        return given.broadcast
    return given.value if isinstance(given, Sent) else given


def run_on_worker(task: Callable[..., Result], part: Any, device: Device, n_sharing: int, /, **shared: Any) -> Result:
    """Call a task with its share of the worker's threads, if so many tasks share them, or with one thread if 0."""
    worker = get_worker()
    task_state = worker.state.tasks[worker.get_current_task()]

    def tick(_: int) -> None:
        if task_state.state == "cancelled":  # Dask does not interrupt a running task
            raise Stopped

    threads = max(worker.state.nthreads // n_sharing, 1) if n_sharing else 1
    with contextlib.closing(SerialExecutor(_device_on(worker, device), tick, threads)) as executor:
        return executor.run(task, _unwrapped(part), {name: _unwrapped(value) for name, value in shared.items()})
