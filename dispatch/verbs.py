"""The verbs that algorithms are written against."""

import abc
import itertools
import threading
import weakref
from collections.abc import Callable, Sequence, Sized
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from coresift.dispatch.devices import Device
from coresift.kernels.hardware import Hardware

Result = TypeVar("Result")
Prepare = Callable[[Any, Hardware], Any]

# Many parts even out the errors of the counted work. A GPU is only filled by wide ones.
PARTS_PER_THREAD = 32
PARTS_PER_GPU = 4


class Stopped(Exception):
    """Ends a task whose result is no longer wanted."""


def _release(prepared: dict[Device, Any]) -> None:
    devices = list(prepared)
    prepared.clear()
    for device in devices:
        device.open().release()


class Replica:
    """A value on every worker. What is prepared from it is a cache: it never travels, and goes when the value does."""

    def __init__(self, value: Any, prepare: Prepare) -> None:
        self._value, self._prepare = value, prepare
        self._prepared: dict[Device, Any] = {}
        self._lock = threading.Lock()
        weakref.finalize(self, _release, self._prepared).atexit = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Replica, (self._value, self._prepare)

    def __sizeof__(self) -> int:
        """Dask weighs transfers by this."""
        return int(getattr(self._value, "nbytes", 0))

    def on(self, device: Device) -> Any:
        with self._lock:
            if device not in self._prepared:
                self._prepared[device] = self._prepare(self._value, device.open())
            return self._prepared[device]


class Executor(abc.ABC):
    """Runs tasks on `slots` threads or GPUs."""

    device: Device
    slots: int
    shortest_task: float
    """Seconds of one core's work below which a task costs more to hand out than to run."""

    def replicate(self, value: Any, prepare: Prepare) -> Replica:
        """Put `value` on every worker, once. A task that is given the replica sees ``prepare(value, hardware)``."""
        return Replica(value, prepare)

    def partition(self, items: NDArray[Any], seconds: NDArray[np.float64], granule: int = 1) -> list[NDArray[Any]]:
        """Cut `items` into runs of about equal counted work, at multiples of `granule`."""
        if not len(items):
            return []
        done = np.cumsum(np.add.reduceat(seconds, np.arange(0, len(items), granule)))
        each = PARTS_PER_THREAD if self.device.gpu is None else PARTS_PER_GPU if self.slots > 1 else 1
        count = int(np.clip(done[-1] / self.shortest_task, 1, self.slots * each))
        if count > self.slots:
            count -= count % self.slots
        cuts = (np.searchsorted(done, done[-1] * np.arange(1, count) / count) + 1) * granule
        bounds = sorted({0, *np.minimum(cuts, len(items)).tolist(), len(items)})
        return [items[first:last] for first, last in itertools.pairwise(bounds)]

    @abc.abstractmethod
    def map(self, task: Callable[..., Result], parts: Sequence[Sized], /, **shared: Any) -> list[Result]:
        """Return ``task(part, run, **shared)`` for each part, in order.

        `run` is a serial executor on the worker's device. Tasks are pure, so one may be run again.
        """

    def tick(self, items: int) -> None:  # noqa: B027
        """Within a task: report newly finished items of its part, and raise `Stopped` if the job was abandoned."""

    def close(self) -> None:  # noqa: B027
        """Free what the job left on workers."""


class SerialExecutor(Executor):
    """The executor that a task gets."""

    slots, shortest_task = 1, float("inf")

    def __init__(self, device: Device, on_tick: Callable[[int], None]) -> None:
        self.device, self._on_tick = device, on_tick

    def tick(self, items: int) -> None:
        self._on_tick(items)

    def run(self, task: Callable[..., Result], part: Sized, shared: dict[str, Any]) -> Result:
        ready = {name: value.on(self.device) if isinstance(value, Replica) else value for name, value in shared.items()}
        return task(part, self, **ready)

    def map(self, task: Callable[..., Result], parts: Sequence[Sized], /, **shared: Any) -> list[Result]:
        inner = SerialExecutor(self.device, lambda _: self.tick(0))  # these items are not the outer job's
        return [inner.run(task, part, shared) for part in parts]
