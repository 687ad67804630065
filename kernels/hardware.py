"""What a kernel runs on: the interfaces of a device and of a pool of threads, and the CPU as a device."""

import functools
import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from coresift.kernels.gpu import as_numpy
from coresift.kernels.memory import aligned, host_memory


class Hardware(Protocol):
    """A device's memory, behind one interface: `Cpu`, or `coresift.kernels.gpu.Gpu`."""

    kind: ClassVar[str]
    """The name of a family's backend for this device: "cpu" or "cuda"."""

    def free_memory(self, limited: bool = True) -> int:
        """Return the bytes that a job may take now. Unless `limited`, the memory limit is ignored."""
        ...

    def release(self) -> None:
        """Let other libraries and processes have the memory that a finished job freed."""
        ...

    def allocate(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Any:
        """Return an uninitialised array on the device."""
        ...

    def zeros(self, length: int, dtype: DTypeLike) -> Any:
        """Return a flat array of zeros, made on the device."""
        ...

    def upload(self, array: NDArray[Any] | range) -> Any:
        """Return `array` where kernels can reach it. That may be `array` itself."""
        ...

    def download(self, array: Any) -> NDArray[Any]:
        """Return a device array as NumPy. That may be `array` itself."""
        ...

    def take(self, array: Any, rows: slice | NDArray[Any]) -> Any:
        """Return ``array[rows]``, on the device."""
        ...

    def put(self, array: Any, rows: slice | NDArray[Any], values: Any) -> None:
        """Set ``array[rows] = values``. The rows must be distinct."""
        ...

    def concatenate(self, arrays: Sequence[Any]) -> Any:
        """Return the device's arrays joined end to end. A single one is returned as it is."""
        ...

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call a function on this device's arrays, such that the arrays it makes are on this device too."""
        ...


class ThreadPool(Protocol):
    """The threads that a kernel's caller may use."""

    threads: int
    concurrent_kernels: int
    """How many of them gain by calling the device's kernels at once: all on the CPU, and one on a GPU."""

    def gains_from_threads(self, jobs: float) -> bool:
        """Return whether to share out work that is as long as so many of the shortest `jobs`."""
        ...

    def spread(self, job: Callable[[int], None], count: int) -> None:
        """Call ``job(0)`` to ``job(count - 1)``, in any order, with a `tick` between them."""
        ...

    def tick(self, items: int) -> None:
        """Report progress. It may raise to stop the work."""
        ...


@dataclass(frozen=True)
class Cpu:
    """Main memory, as `Hardware`. Transfers copy nothing unless they must."""

    kind: ClassVar[str] = "cpu"
    memory_limit: int | None = None

    def free_memory(self, limited: bool = True) -> int:
        free = host_memory()
        return min(free, self.memory_limit or free) if limited else free

    def release(self) -> None:
        """NumPy keeps no pool of large blocks."""

    def allocate(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        return aligned(shape if isinstance(shape, tuple) else (shape,), dtype)

    def zeros(self, length: int, dtype: DTypeLike) -> NDArray[Any]:
        return np.zeros(length, dtype)

    def upload(self, array: NDArray[Any] | range) -> NDArray[Any]:
        if isinstance(array, range):
            return np.arange(array.start, array.stop, array.step, dtype=np.int64)
        if isinstance(array, np.ndarray):
            return array.copy() if array.strides == (0,) else np.ascontiguousarray(array)  # as from `repeated`
        return np.ascontiguousarray(as_numpy(array))

    def download(self, array: NDArray[Any]) -> NDArray[Any]:
        return array

    def take(self, array: NDArray[Any], rows: slice | NDArray[Any]) -> NDArray[Any]:
        return array[rows] if isinstance(rows, slice) or array.ndim > 1 else array.take(rows)

    def put(self, array: NDArray[Any], rows: slice | NDArray[Any], values: NDArray[Any]) -> None:
        array[rows] = values

    def concatenate(self, arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
        if len(arrays) == 1:
            return arrays[0]
        shape = (sum(map(len, arrays)), *arrays[0].shape[1:])
        return np.concatenate(arrays, out=self.allocate(shape, np.result_type(*{array.dtype for array in arrays})))

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        return function(*args)


_import_once = functools.cache(importlib.import_module)


def load_backend(family: str, hardware: Hardware) -> ModuleType:
    """Import the backend of the package `family` for `hardware`. The other backend is never loaded."""
    return _import_once(f"{family}.{hardware.kind}")
