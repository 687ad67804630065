"""The code that runs on a Dask worker around each task: it checks the device, limits memory, and stops the task."""

import contextlib
from collections.abc import Callable, Iterator, Sized
from typing import Any

from distributed import Worker, get_worker

from coresift.dispatch.devices import Device, GpuInfo, NoGpuError, probe_gpu, require_gpu
from coresift.dispatch.parts import Replica
from coresift.dispatch.verbs import Result, SerialExecutor, Stopped


class Pin:
    """Holds a replica in one worker's memory.

    Dask drops idle copies of a key and spills large values to disk, and what a replica prepared would go with them.
    A pin has a key of its own with one copy, and looks small.
    """

    def __init__(self, replica: Replica) -> None:
        self.replica = replica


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


def run_on_worker(
    task: Callable[..., Result], part: Sized, device: Device, all_threads: bool, /, **shared: Any
) -> Result:
    """Call a task with an executor of one thread or, with `all_threads`, of as many as the worker has."""
    worker = get_worker()
    task_state = worker.state.tasks[worker.get_current_task()]

    def tick(_: int) -> None:
        if task_state.state == "cancelled":  # Dask does not interrupt a running task
            raise Stopped

    threads = worker.state.nthreads if all_threads else 1
    unpinned = {name: value.replica if isinstance(value, Pin) else value for name, value in shared.items()}
    with contextlib.closing(SerialExecutor(_device_on(worker, device), tick, threads)) as executor:
        return executor.run(task, part, unpinned)
