"""How data reaches a task: a `Partition`, which one worker makes, or a `Broadcast`, which all workers have.

A task never sees these wrappers. The executor replaces each by its value just before it calls the task.
"""

import contextlib
import functools
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence, Sized
from typing import Any, NamedTuple, overload

from coresift.dispatch.devices import Device
from coresift.kernels.gpu import ForkError
from coresift.kernels.hardware import Hardware

Prepare = Callable[[Any, Hardware], Any]
"""Makes a value ready for one device's kernels, for example by uploading it."""


def is_dask(value: Any) -> bool:
    """Say whether a value is a Dask collection or a delayed value. Dask is not imported to find out."""
    return hasattr(type(value), "__dask_graph__")


class Partition:
    """A part of the data that can be made again if its worker is lost. Its length is its share of a progress bar."""

    size: int

    def __len__(self) -> int:
        return self.size


class Recipe(Partition):
    """The partition ``function(*arguments)``. An argument may be a Dask value or a partition, and stands for its value.

    If one is, however deep, the recipe runs on the worker that needs it, and the client never sees the data. Otherwise
    the client runs it when its turn comes, and sends the value to that worker, once. So a value that only names its
    data, such as a range of a shard, is read on the worker too.
    """

    def __init__(self, function: Callable[..., Any], *arguments: Any, size: int = 1) -> None:
        self.function, self.arguments, self.size = function, arguments, size
        self.runs_on_workers: bool = any(map(_is_on_workers, arguments))

    @classmethod
    def of(cls, value: Any, size: int = 1) -> "Recipe":
        """Return the partition that is `value`, or what that stands for."""
        return cls(_unchanged, value, size=size)

    def delayed(self, convert: Callable[[Any], Any]) -> Any:
        """Return the recipe as a Dask value. `convert` does the same for each argument that is on the workers."""
        import dask

        inputs = {i: convert(value) for i, value in enumerate(self.arguments) if _is_on_workers(value)}
        # Within a partial, Dask does not search the user's data for tasks and keys.
        fixed = [None if i in inputs else value for i, value in enumerate(self.arguments)]
        call = functools.partial(_fill_in, self.function, fixed, list(inputs))
        return dask.delayed(call, pure=False, name=None)(*inputs.values())

    def compute(self) -> Any:
        """Return the value in this process. Dask's default scheduler computes any Dask values in it."""
        if self.runs_on_workers:
            return to_dask(self).compute()
        return self.function(*map(_computed, self.arguments))


class FusedRecipe(Recipe):
    """A recipe of many inputs that are made for it alone. Each chain of Dask tasks among them runs as one task.

    Otherwise a worker would go on to load more partitions while it waits for the scheduler to send each next step.
    """

    def delayed(self, convert: Callable[[Any], Any]) -> Any:
        import dask

        unfused = super().delayed(convert)
        # Dask cannot fuse futures or tasks in its older form, and a shuffle is shared with other recipes.
        if any(getattr(task, "block_fusion", True) for task in dict(unfused.__dask_graph__()).values()):
            return unfused
        with dask.config.set({"optimization.fuse.delayed": True}):
            return dask.optimize(unfused, traverse=False)[0]


def _is_on_workers(value: Any) -> bool:
    return value.runs_on_workers if isinstance(value, Recipe) else isinstance(value, Partition) or is_dask(value)


def _unchanged(value: Any, *_: Any) -> Any:
    return value


def _computed(value: Any) -> Any:
    return value.compute() if isinstance(value, Recipe) else value


def _fill_in(function: Callable[..., Any], fixed: list[Any], positions: list[int], *inputs: Any) -> Any:
    arguments = list(map(_computed, fixed))
    for position, value in zip(positions, inputs, strict=True):
        arguments[position] = value
    return function(*arguments)


def to_dask(recipe: Recipe) -> Any:
    """Return a recipe of Dask values and other recipes as one Dask value. What it uses twice is computed once."""
    converted: dict[Recipe, Any] = {}

    def convert(value: Any) -> Any:
        if isinstance(value, Recipe) and value not in converted:
            converted[value] = value.delayed(convert)
        return converted[value] if isinstance(value, Recipe) else value

    return convert(recipe)


def listed(*values: Any) -> list[Any]:
    """For ``Recipe(listed, *partitions)``: several partitions as one."""
    return list(values)


def size_of(part: Any) -> int:
    return len(part) if isinstance(part, Sized) else 1


class Partitions(Sequence[Partition]):
    """The results of a verb, which are parts for the next. They stay where they were made.

    Workers make them when they are first needed. They keep those that another verb has used for as long as this object
    lives, and its executor is open.
    """

    def __init__(self, parts: Iterable[Partition], fetch: Callable[["Partitions"], list[Any]]) -> None:
        self._parts = list(parts)
        self._fetch = fetch

    def __len__(self) -> int:
        return len(self._parts)

    @overload
    def __getitem__(self, index: int) -> Partition: ...
    @overload
    def __getitem__(self, index: slice) -> list[Partition]: ...
    def __getitem__(self, index: int | slice) -> Partition | list[Partition]:
        return self._parts[index]

    def collect(self) -> list[Any]:
        """Bring the values to the client, in order: `Executor.reduce` into a list."""
        return self._fetch(self)


class _Prepared(NamedTuple):
    """A broadcast value, as it was prepared for a device."""

    device: Device
    hardware: Hardware
    value: Any


def _release(prepared: dict[Any, _Prepared]) -> None:
    """Drop what a broadcast value was prepared as, and give the freed memory back to each device."""
    used = [form.hardware for form in prepared.values()]
    prepared.clear()
    for hardware in used:
        with contextlib.suppress(ForkError):  # in a forked child, the memory is the parent's
            hardware.release()


def release_memory(device: Device) -> None:
    if device.gpu is not None:
        with contextlib.suppress(ForkError):
            device.open().release()


class Broadcast:
    """A value that is sent to each worker once, and prepared there once for each device.

    The prepared form is a cache. It is never pickled, and is freed together with this object.
    """

    _holds_gpu_memory = False

    def __init__(self, value: Any, prepare: Prepare = _unchanged) -> None:
        self._value = value
        self._prepare = prepare
        self._prepared: dict[tuple[Any, int | None], _Prepared] = {}
        """By CuPy module and GPU, like the caches of `kernels.gpu`."""
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Broadcast, (self._value, self._prepare)

    def __sizeof__(self) -> int:
        """Dask estimates the cost of a transfer from this."""
        return int(getattr(self._value, "nbytes", 0))

    def on(self, device: Device) -> Any:
        """Return the value as prepared for `device`. That replaces the form for other settings of the same device."""
        hardware = device.open()
        key = getattr(hardware, "library", None), device.gpu
        with self._lock:
            if device.gpu is not None and not self._holds_gpu_memory:
                weakref.finalize(self, _release, self._prepared).atexit = False
                self._holds_gpu_memory = True
            if key not in self._prepared or self._prepared[key].device != device:
                self._prepared.pop(key, None)  # before the next takes its memory
                self._prepared[key] = _Prepared(device, hardware, self._prepare(self._value, hardware))
            return self._prepared[key].value
