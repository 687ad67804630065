"""The one object through which CUDA twins reach a device."""

import functools
import os
import threading
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from coresift.kernels.program import SCALARS, Parameter, Program

DeviceArray = Any
"""A ``cupy.ndarray``."""

XP = ("zeros",)
"""The CuPy functions that twins may use."""

# Single precision only screens, with room for two units of rounding in a root or quotient. Doubles stay exact.
OPTIONS = ("--std=c++17", "--prec-sqrt=false", "--prec-div=false")

USABLE = 0.8  # of free device memory; the rest is for fragmentation and for the caller's other libraries
LARGEST_STAGED = 2**22  # bytes: asarray copies through page-locked memory, which CuPy then keeps
POOL_KEEPS = 2**28  # bytes that may stay in CuPy's pool after a job, so that small jobs allocate quickly
PER_THREAD = 2  # the handle cudaStreamPerThread, which names another stream in each thread


class Struct(NamedTuple):
    """A struct argument, checked once and then passed to any number of launches."""

    type: str
    packed: NDArray[np.void]
    fields: dict[str, Any]
    """Keeps the arrays alive while their addresses are in use."""


class _Queue:
    """The stream that a device's last work went to."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.stream: tuple[int, int] | None = None


_queues: dict[tuple[Any, int], _Queue] = {}


@functools.cache
def _module(cupy: Any, program: Program) -> Any:
    return cupy.RawModule(code=program.source, options=OPTIONS)


@functools.cache
def _properties(cupy: Any, index: int) -> Any:
    return cupy.cuda.runtime.getDeviceProperties(index)


class ForkError(RuntimeError):
    """CUDA does not survive a fork."""

    def __str__(self) -> str:
        return (
            "this process was forked from one that had started CUDA, so it cannot use a GPU; start it with"
            " multiprocessing.get_context('spawn'), or pass device='cpu'"
        )


@functools.cache
def _first_user(cupy: Any) -> int:
    return os.getpid()


def claim_driver(cupy: Any) -> None:
    """Note that this process uses CUDA, or raise `ForkError` if its parent did."""
    if _first_user(cupy) != os.getpid():
        raise ForkError


class Gpu:
    """One CUDA device, through CuPy. `sharers` is the number of processes that use this card at once."""

    kind: ClassVar[str] = "cuda"

    def __init__(self, index: int = 0, memory_limit: int | None = None, sharers: int = 1) -> None:
        import cupy

        claim_driver(cupy)
        self._cupy, self.index, self._memory_limit, self._sharers = cupy, index, memory_limit, sharers
        self._queue = _queues.setdefault((cupy, index), _Queue())
        self._kernels: dict[tuple[Program, str], Any] = {}
        self.xp = SimpleNamespace(**{name: functools.partial(self.call, getattr(cupy, name)) for name in XP})
        properties = _properties(cupy, index)
        self.name: str = properties["name"].decode()
        self.uuid: bytes = properties["uuid"][:16]  # CuPy 14.2 reads past its end
        self.multiprocessors: int = properties["multiProcessorCount"]

    @property
    def library(self) -> Any:
        """The CuPy module."""
        return self._cupy

    def versions(self) -> dict[str, Any]:
        """Return the versions of what compiles and runs the kernels."""
        cupy = self._cupy
        return {
            "driver": cupy.cuda.runtime.driverGetVersion(),
            "NVRTC": cupy.cuda.nvrtc.getVersion(),
            "CuPy": cupy.__version__,
        }

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call `function` on this device, and leave the caller's current device as it was.

        Work goes to the caller's current stream. Arrays outlive calls and pass between threads, so a change of stream
        waits for what is queued.
        """
        claim_driver(self._cupy)
        cuda, queue = self._cupy.cuda, self._queue
        with queue.lock, cuda.Device(self.index):
            handle = cuda.get_current_stream().ptr
            stream = handle, threading.get_ident() * (handle == PER_THREAD)
            if queue.stream not in (stream, None):
                cuda.runtime.deviceSynchronize()
            queue.stream = stream
            return function(*args)

    def wait(self) -> None:
        """Wait for the launches and copies so far."""
        self.call(lambda: self._cupy.cuda.get_current_stream().synchronize())

    def free_memory(self, limited: bool = True) -> int:
        free, _ = self.call(self._cupy.cuda.runtime.memGetInfo)
        pool = self._cupy.get_default_memory_pool()
        reachable = free / self._sharers + self.call(pool.free_bytes)
        if pool_limit := self.call(pool.get_limit):  # CUPY_GPU_MEMORY_LIMIT, or the pool's set_limit
            reachable = min(reachable, max(pool_limit - self.call(pool.used_bytes), 0))
        usable = int(USABLE * reachable)
        return min(usable, self._memory_limit or usable) if limited else usable

    def release(self) -> None:
        pool = self._cupy.get_default_memory_pool()
        if self.call(pool.free_bytes) > POOL_KEEPS:
            self.call(pool.free_all_blocks)

    def allocate(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> DeviceArray:
        """Return uninitialised device memory, or raise `MemoryError`."""
        return self.call(self._cupy.empty, shape, dtype)

    def check_spare(self, size: int) -> None:
        """Raise `MemoryError` unless `size` more bytes can really be had. Work on what is held will need them."""
        self.allocate(size, np.uint8)

    def upload(self, array: NDArray[Any] | range) -> DeviceArray:
        """Return `array`, from the host or any card, on this device. A range or a broadcast number is made there."""
        if isinstance(array, range):
            return self.call(self._cupy.arange, array.start, array.stop, array.step, np.int64)
        if isinstance(array, np.ndarray) and array.strides == (0,) and len(array):
            return self.call(self._cupy.full, len(array), array[0], array.dtype)
        if isinstance(array, self._cupy.ndarray):
            return array if array.device.id == self.index else self._fetch(array)
        array = np.ascontiguousarray(array)
        if array.nbytes <= LARGEST_STAGED:
            return self.call(self._cupy.asarray, array)
        copy = self.allocate(array.shape, array.dtype)
        self.call(copy.set, array)
        self.wait()  # CuPy does not keep `array` alive, and the copy may still be reading it
        return copy

    def _fetch(self, array: DeviceArray) -> DeviceArray:
        """A copy from another card is not ordered with that card's work, which may write `array` or reuse it."""
        source = Gpu(int(array.device.id))
        array = source.call(self._cupy.ascontiguousarray, array, array.dtype)
        source.wait()
        copy = self.call(self._cupy.asarray, array)
        self.wait()
        return copy

    def borrow(self, tensor: Any, dtype: DTypeLike) -> DeviceArray:
        """Return another library's array on this device as a contiguous one of `dtype`, without a copy if it is."""
        return self.call(self._cupy.ascontiguousarray, self.call(self._cupy.from_dlpack, tensor), dtype)

    def take(self, array: DeviceArray, rows: slice | NDArray[Any]) -> DeviceArray:
        return self.call(array.__getitem__, rows if isinstance(rows, slice) else self.upload(rows))

    def put(self, array: DeviceArray, rows: slice | NDArray[Any], values: DeviceArray) -> None:
        self.call(array.__setitem__, rows if isinstance(rows, slice) else self.upload(rows), self.upload(values))

    def download(self, array: DeviceArray) -> NDArray[Any]:
        """Wait for the launches so far, and copy `array` to the host."""
        return np.asarray(self.call(array.get))

    def struct(self, program: Program, name: str, /, **fields: Any) -> Struct:
        """Check and pack the fields of a struct that `program` declares."""
        declared = program.structs[name]
        if set(fields) != {field.name for field in declared}:
            raise TypeError(f"{name} has the fields {[field.name for field in declared]}, not {list(fields)}")
        values = [self._checked(name, field, fields[field.name]) for field in declared]
        layout = np.dtype([(field.name, np.uint64 if field.pointer else field.dtype) for field in declared], align=True)
        row = tuple(value.data.ptr if field.pointer else value for field, value in zip(declared, values, strict=True))
        return Struct(name, np.array([row], layout), fields)

    def launch(self, program: Program, name: str, grid: tuple[int, ...], threads: int, *arguments: Any) -> None:
        """Queue a kernel. CuPy checks no argument, so each is checked here against the kernel's declaration."""
        declared = program.kernels[name]
        if len(arguments) != len(declared):
            raise TypeError(f"{name} takes {len(declared)} arguments, not {len(arguments)}")
        values = tuple(self._checked(name, *pair) for pair in zip(declared, arguments, strict=True))
        if 0 in grid:  # CuPy would run one block
            return
        if (program, name) not in self._kernels:
            self._kernels[program, name] = self.call(_module(self._cupy, program).get_function, name)
        self.call(self._kernels[program, name], grid, (threads,), values)

    def _checked(self, owner: str, parameter: Parameter, value: Any) -> Any:
        if parameter.pointer:
            is_array = isinstance(value, self._cupy.ndarray) and value.flags.c_contiguous
            if is_array and (parameter.type == "void" or value.dtype == parameter.dtype):
                return value
        elif isinstance(value, Struct):
            if value.type == parameter.type:
                return value.packed
        elif parameter.type in SCALARS and isinstance(value, int | np.integer):
            return parameter.dtype.type(int(value))  # OverflowError if it does not fit
        elif parameter.type in ("float", "double") and isinstance(value, float | np.floating):
            return parameter.dtype.type(value)
        wanted = f"a contiguous device array of {parameter.type}" if parameter.pointer else parameter.type
        raise TypeError(f"{owner}: {parameter.name} must be {wanted}")


def downloaded(array: NDArray[Any] | DeviceArray) -> NDArray[Any]:
    """Return an array of the host or of any card on the host. Its own ``get`` would use the current card's stream."""
    return array if isinstance(array, np.ndarray) else Gpu(int(array.device.id)).download(array)
