"""What a kernel runs on, and which twin of a family serves it."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from coresift.kernels.gpu import downloaded
from coresift.kernels.memory import aligned, host_memory


class Hardware(Protocol):
    """`Cpu`, or `coresift.kernels.gpu.Gpu`."""

    kind: ClassVar[str]
    """The name of the twin's module."""

    def free_memory(self, limited: bool = True) -> int:
        """Return the bytes that a job may take now: within the memory limit, or else at all."""
        ...

    def release(self) -> None:
        """Let other libraries and processes have the memory that a finished job freed."""
        ...

    def allocate(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Any: ...

    def upload(self, array: NDArray[Any] | range) -> Any:
        """Return `array` where kernels can reach it. That may be `array` itself."""
        ...

    def download(self, array: Any) -> NDArray[Any]: ...

    def take(self, array: Any, rows: slice | NDArray[Any]) -> Any: ...

    def put(self, array: Any, rows: slice | NDArray[Any], values: Any) -> None:
        """Set some distinct rows."""
        ...

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call a function of this device's arrays, so that those it makes are there too."""
        ...


class ThreadPool(Protocol):
    """The threads that a kernel's caller may use."""

    threads: int
    concurrent_kernels: int
    """How many of them gain by calling the device's kernels at once: all on the CPU, and one on a GPU."""

    def spread(self, job: Callable[[int], None], count: int) -> None:
        """Call ``job(0)`` to ``job(count - 1)``, in any order, with a `tick` between them."""
        ...

    def tick(self, items: int) -> None:
        """Report progress. It may raise to stop the work."""
        ...


@dataclass(frozen=True)
class Cpu:
    kind: ClassVar[str] = "cpu"
    memory_limit: int | None = None

    def free_memory(self, limited: bool = True) -> int:
        free = host_memory()
        return min(free, self.memory_limit or free) if limited else free

    def release(self) -> None:
        """NumPy keeps no pool of large blocks."""

    def allocate(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        return aligned(shape if isinstance(shape, tuple) else (shape,), dtype)

    def upload(self, array: NDArray[Any] | range) -> NDArray[Any]:
        if isinstance(array, range):
            return np.arange(array.start, array.stop, array.step, dtype=np.int64)
        if isinstance(array, np.ndarray) and array.strides == (0,):
            return array.copy()
        return np.ascontiguousarray(downloaded(array))

    def download(self, array: NDArray[Any]) -> NDArray[Any]:
        return array

    def take(self, array: NDArray[Any], rows: slice | NDArray[Any]) -> NDArray[Any]:
        return array[rows] if isinstance(rows, slice) or array.ndim > 1 else array.take(rows)

    def put(self, array: NDArray[Any], rows: slice | NDArray[Any], values: NDArray[Any]) -> None:
        array[rows] = values

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        return function(*args)


def load_backend(family: str, hardware: Hardware) -> ModuleType:
    """Import a family's twin. The other one is never loaded."""
    return importlib.import_module(f"{family}.{hardware.kind}")
