"""The data that a task is given: a value that all workers have, or a partition that one worker has.

A task never sees these wrappers. The executor replaces each by its value just before it calls the task.
"""

import contextlib
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from coresift.dispatch.devices import Device
from coresift.kernels.gpu import ForkError
from coresift.kernels.hardware import Hardware

Prepare = Callable[[Any, Hardware], Any]
"""Makes a value ready for one device's kernels, for example by uploading it."""


def _release(prepared: dict[Device, Any]) -> None:
    """Drop what a replica prepared, and give the freed memory back to each device."""
    devices = list(prepared)
    prepared.clear()
    for device in devices:
        with contextlib.suppress(ForkError):  # in a forked child, the memory is the parent's
            device.open().release()


class Replica:
    """A value that is sent to each worker once, and prepared there once for each device.

    The prepared form is a cache. It is never pickled, and is freed together with the replica.
    """

    def __init__(self, value: Any, prepare: Prepare) -> None:
        self._value = value
        self._prepare = prepare
        self._prepared: dict[Device, Any] = {}
        self._lock = threading.Lock()
        weakref.finalize(self, _release, self._prepared).atexit = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Replica, (self._value, self._prepare)

    def __sizeof__(self) -> int:
        """Dask estimates the cost of a transfer from this."""
        return int(getattr(self._value, "nbytes", 0))

    def delayed(self) -> Any:
        """Return a Dask value that builds this replica on a worker, or None if the client holds the data.

        A value asks to be built on a worker by having a method ``delayed()`` that returns a Dask value.
        """
        recipe = self._value.delayed() if hasattr(self._value, "delayed") else None
        if recipe is None:
            return None
        import dask

        return dask.delayed(Replica)(recipe, self._prepare)

    def on(self, device: Device) -> Any:
        """Return the value as prepared for `device`."""
        with self._lock:
            if device not in self._prepared:
                self._prepared[device] = self._prepare(self._value, device.open())
            return self._prepared[device]


@dataclass(frozen=True)
class DaskPartition:
    """A partition of `size` items that is a Dask collection. It is computed where its task runs."""

    value: Any
    size: int

    def __len__(self) -> int:
        return self.size


@dataclass(frozen=True, eq=False)
class SentPartition:
    """A partition of `size` items that is too large to go into a task graph. Its task gets what `make` returns.

    The client calls `make`, and sends the value to one worker, once, however many tasks take it.
    """

    make: Callable[[], Any]
    size: int

    def __len__(self) -> int:
        return self.size
