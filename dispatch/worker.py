"""What surrounds a task on a Dask worker."""

import contextlib
from collections.abc import Callable, Iterator, Sized
from typing import Any

from distributed import Worker, get_worker

from coresift.dispatch.devices import Device, GpuInfo, NoGpuError, card_for, require_gpu
from coresift.dispatch.verbs import Replica, Result, SerialExecutor, Stopped


class Pin:
    """Dask drops idle copies of a key and spills large ones, and what was prepared goes with them. This key has one
    copy, and looks small."""

    def __init__(self, replica: Replica) -> None:
        self.replica = replica


def _limited(device: Device, worker: Worker) -> Device:
    if device.gpu is None and (own_limit := worker.memory_manager.memory_limit):
        return device._replace(memory_limit=min(device.memory_limit or own_limit, own_limit))
    return device


@contextlib.contextmanager
def _naming(worker: Worker) -> Iterator[None]:
    try:
        yield
    except NoGpuError as error:
        name = worker.address if worker.name == worker.address else f"{worker.name!r} at {worker.address}"
        raise NoGpuError(
            f"a job on GPUs needs one on every Dask worker, and device='cpu' needs none; on the worker {name}, {error}"
        ) from error


def _usable(device: Device, worker: Worker) -> Device:
    """A worker may have joined since the device was chosen."""
    if device.gpu is not None:
        with _naming(worker):
            require_gpu(device.gpu, device.families)
    return _limited(device, worker)


def card_of_worker(device: str, index: int, families: tuple[str, ...], dask_worker: Worker) -> GpuInfo | NoGpuError:
    with _naming(dask_worker):
        return card_for(device, index, families)


def free_memory(device: Device, dask_worker: Worker) -> int:
    return _usable(device, dask_worker).open().free_memory()


def run_on_worker(task: Callable[..., Result], part: Sized, device: Device, alone: bool, /, **shared: Any) -> Result:
    worker = get_worker()
    state = worker.state.tasks[worker.get_current_task()]

    def tick(_: int) -> None:
        if state.state == "cancelled":  # Dask does not interrupt a running task
            raise Stopped

    with contextlib.closing(
        SerialExecutor(_usable(device, worker), tick, worker.state.nthreads if alone else 1)
    ) as run:
        return run.run(task, part, {k: v.replica if isinstance(v, Pin) else v for k, v in shared.items()})
