"""`Kept`: a broadcast value that outlives its job, so that its owner's next call finds it prepared."""

from collections.abc import Callable
from typing import Any

from coresift.dispatch.local import LocalExecutor
from coresift.dispatch.parts import Broadcast, Prepare
from coresift.dispatch.verbs import Executor
from coresift.kernels import gpu


class Kept:
    """A model's or an objective's `Broadcast`, one for each local GPU. It is freed with its owner, and never pickled.

    The owner replaces this object when its data changes. A GPU's copy gives way to a job that needs the memory. A job
    that is still using the copy holds the `Broadcast` itself, so threads need no lock here.
    """

    def __init__(self) -> None:
        self._entries: dict[int | None, tuple[Any, Broadcast]] = {}
        """By the GPU's index. None stands for the CPU, and for Dask workers."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Kept, ()

    def broadcast(self, executor: Executor, make: Callable[[], Any], prepare: Prepare, key: Any = None) -> Broadcast:
        """Return the broadcast of ``make()``: the last one, if that had an equal `key` and the same `prepare`."""
        index = executor.device.gpu if isinstance(executor, LocalExecutor) else None
        entry = self._entries.get(index)
        if entry is None or entry[0] != (key, prepare):
            entry = self._entries[index] = (key, prepare), Broadcast(make(), prepare)
            gpu.keepers[id(self)] = self
        return entry[1]

    def broadcast_if_room(self, executor: Executor, value: Any, prepare: Prepare) -> Broadcast:
        """As `broadcast` on a GPU with room. Anywhere else, as `Executor.broadcast`."""
        if executor.has_room:
            return self.broadcast(executor, lambda: value, prepare)
        self.yield_to(executor)
        return executor.broadcast(value, prepare)

    def yield_to(self, executor: Executor) -> None:
        """Give way to a job of the owner's that does not use the copy, unless that has room beside it."""
        if isinstance(executor, LocalExecutor) and executor.device.gpu is not None and not executor.has_room:
            self.give_way(executor.device.gpu)

    def holds(self, index: int) -> bool:
        return index in self._entries

    def give_way(self, index: int) -> bool:
        return self._entries.pop(index, None) is not None
