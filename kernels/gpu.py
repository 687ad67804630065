"""`Gpu`, the only way in which the CUDA backends reach a device. No other module of `kernels` imports CuPy.

The tests replace CuPy by a shim that runs kernels on the CPU, so use here only the part of CuPy that the shim has.
"""

import functools
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from coresift.kernels.program import SCALARS, Parameter, Program

DeviceArray = Any
"""A ``cupy.ndarray``."""

XP_FUNCTIONS = ("zeros",)
"""The CuPy functions that backends may call, as ``gpu.xp.zeros``."""

# Fast float32 roots and quotients are off by up to 2 ulps, which the filters' error bounds allow for. Float64 is exact.
NVRTC_OPTIONS = ("--std=c++17", "--prec-sqrt=false", "--prec-div=false")

USABLE_SHARE = 0.8  # of free device memory; the rest is for fragmentation and for the caller's other libraries
MAX_STAGED_BYTES = 2**22  # for cupy.asarray, which copies through page-locked memory that CuPy then keeps
PIECE_BYTES = 2**23  # of a larger upload: it travels for far longer than it takes to queue, and two take little memory
MAX_COPY_THREADS = 4  # one core copies at about a quarter of the speed of PCIe 5
MAX_POOLED_BYTES = 2**28  # may stay in CuPy's pool after a job, so that small jobs allocate quickly
PER_THREAD_STREAM = 2  # the handle cudaStreamPerThread, which names another stream in each thread


class Struct(NamedTuple):
    """A struct argument, checked once and then passed to any number of launches."""

    type: str
    packed: NDArray[np.void]
    fields: dict[str, Any]
    """Keeps the arrays alive while their addresses are in use."""


class Keeper(Protocol):
    """Keeps a copy of some data on GPUs between calls, which it can make again."""

    def holds(self, index: int) -> bool:
        """Return whether it has a copy on that GPU."""
        ...

    def give_way(self, index: int) -> bool:
        """Drop the copy on that GPU, and return whether there was one."""
        ...


keepers: weakref.WeakValueDictionary[int, Keeper] = weakref.WeakValueDictionary()
"""Those of this process, by their ids."""


def drop_kept(index: int, spared: Keeper | None = None) -> bool:
    """Drop the copies that are kept on a GPU, except that of `spared`. Return whether there were any."""
    alive = [reference() for reference in keepers.valuerefs()]  # a list, since other threads may add to them
    return sum(keeper.give_way(index) for keeper in alive if keeper is not None and keeper is not spared) > 0


class _LastStream:
    """The stream that a device's last work went to, and the lock under which work is queued there."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.stream: tuple[int, int] | None = None
        """Its handle, and for a per-thread stream also its thread."""


_last_streams: dict[tuple[Any, int], _LastStream] = {}
"""By CuPy module and device. The caches here all have the module in their key, since a shim may replace it."""


@functools.cache
def _module(cupy: Any, program: Program) -> Any:
    return cupy.RawModule(code=program.source, options=NVRTC_OPTIONS)


@functools.cache
def _properties(cupy: Any, index: int) -> Any:
    return cupy.cuda.runtime.getDeviceProperties(index)


class ForkError(RuntimeError):
    """A forked process tried to use a GPU, but CUDA does not survive a fork."""

    def __str__(self) -> str:
        return (
            "this process was forked from one that had started CUDA, so it cannot use a GPU; start it with"
            " multiprocessing.get_context('spawn'), or pass device='cpu'"
        )


@functools.cache
def _first_process(cupy: Any) -> int:
    """Return the id of the process that first used CUDA. A forked child inherits the cached answer."""
    return os.getpid()


def refuse_forked(cupy: Any) -> None:
    """Raise `ForkError` if this process was forked after CUDA had started. Call it before any use of CUDA."""
    if _first_process(cupy) != os.getpid():
        raise ForkError


class Gpu:
    """One CUDA device, as `Hardware`. `n_concurrent` processes use it at once, and divide its free memory.

    A large upload may use so many of the host's `threads`.
    """

    kind: ClassVar[str] = "cuda"

    def __init__(
        self, index: int = 0, memory_limit: int | None = None, n_concurrent: int = 1, threads: int = 1
    ) -> None:
        import cupy

        refuse_forked(cupy)
        self.index = index
        self._cupy = cupy
        self._memory_limit = memory_limit
        self._n_concurrent = n_concurrent
        self._copy_threads = min(threads, MAX_COPY_THREADS)
        self._last_stream = _last_streams.setdefault((cupy, index), _LastStream())
        self._kernels: dict[tuple[Program, str], Any] = {}
        self.xp = SimpleNamespace(**{name: functools.partial(self.call, getattr(cupy, name)) for name in XP_FUNCTIONS})
        properties = _properties(cupy, index)
        self.name: str = properties["name"].decode()
        self.uuid: bytes = properties["uuid"][:16]  # CuPy 14.2 reads past its end
        self.multiprocessors: int = properties["multiProcessorCount"]

    @property
    def float64_ratio(self) -> int:
        """How many times slower the device is in float64 than in float32."""
        runtime = self._cupy.cuda.runtime
        return int(runtime.deviceGetAttribute(runtime.cudaDevAttrSingleToDoublePrecisionPerfRatio, self.index))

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
        waits for what is queued. If memory runs out, the `keepers` give way, and the function is called once more.
        """
        refuse_forked(self._cupy)
        cuda = self._cupy.cuda
        last = self._last_stream
        with last.lock, cuda.Device(self.index):
            handle = cuda.get_current_stream().ptr
            stream = (handle, threading.get_ident() if handle == PER_THREAD_STREAM else 0)
            if last.stream not in (stream, None):
                cuda.runtime.deviceSynchronize()
            last.stream = stream
            try:
                return function(*args)
            except MemoryError:
                if not drop_kept(self.index):
                    raise
            return function(*args)

    def wait(self) -> None:
        """Wait for the launches and copies so far."""
        self.call(lambda: self._cupy.cuda.get_current_stream().synchronize())

    def free_memory(self, limited: bool = True) -> int:
        """Return the bytes that a job may take, within the memory limit if `limited`.

        That is `USABLE_SHARE` of this process's part of the device's free memory, and of CuPy's free blocks.
        """
        free, _ = self.call(self._cupy.cuda.runtime.memGetInfo)
        pool = self._cupy.get_default_memory_pool()
        reachable = free / self._n_concurrent + self.call(pool.free_bytes)
        if pool_limit := self.call(pool.get_limit):  # CUPY_GPU_MEMORY_LIMIT, or the pool's set_limit
            reachable = min(reachable, max(pool_limit - self.call(pool.used_bytes), 0))
        usable = int(USABLE_SHARE * reachable)
        return min(usable, self._memory_limit or usable) if limited else usable

    def release(self) -> None:
        """Give the free blocks of CuPy's pool back to the driver, if they are many."""
        pool = self._cupy.get_default_memory_pool()
        if self.call(pool.free_bytes) > MAX_POOLED_BYTES:
            self.call(pool.free_all_blocks)

    def allocate(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> DeviceArray:
        """Return uninitialised device memory, or raise `MemoryError`."""
        return self.call(self._cupy.empty, shape, dtype)

    def zeros(self, length: int, dtype: DTypeLike) -> DeviceArray:
        return self.xp.zeros(length, dtype)

    def check_spare(self, size: int) -> None:
        """Raise `MemoryError` unless `size` more bytes can really be allocated, as later steps will need them."""
        self.allocate(size, np.uint8)

    def upload(self, array: NDArray[Any] | range) -> DeviceArray:
        """Return `array`, from the host or any GPU, on this device. A range or a broadcast number is made there."""
        if isinstance(array, range):
            return self.call(self._cupy.arange, array.start, array.stop, array.step, np.int64)
        if isinstance(array, np.ndarray) and array.strides == (0,) and len(array):
            return self.call(self._cupy.full, len(array), array[0], array.dtype)
        if isinstance(array, self._cupy.ndarray):
            return array if array.device.id == self.index else self._copy_from_peer(array)
        array = np.ascontiguousarray(array)
        if array.nbytes <= MAX_STAGED_BYTES:
            return self.call(self._cupy.asarray, array)
        copy = self.allocate(array.shape, array.dtype)
        buffers = self._pinned_buffers(array.dtype)
        try:
            if buffers:
                self._upload_in_pieces(array.reshape(-1), copy.reshape(-1), buffers)
            else:
                self.call(copy.set, array)
        finally:
            self.wait()  # CuPy does not keep the source of a copy alive, and the device may still be reading it
        return copy

    def _pinned_buffers(self, dtype: np.dtype[Any]) -> list[NDArray[Any]]:
        """Return two page-locked arrays from CuPy's pool, or none if the system will not lock that much."""
        try:
            blocks = [self.call(self._cupy.cuda.alloc_pinned_memory, PIECE_BYTES) for _ in range(2)]
        except RuntimeError as error:
            if "cudaErrorMemoryAllocation" not in str(error):
                raise
            return []
        return [np.frombuffer(block, dtype, PIECE_BYTES // dtype.itemsize) for block in blocks]

    def _upload_in_pieces(self, source: NDArray[Any], target: DeviceArray, buffers: list[NDArray[Any]]) -> None:
        """Queue the copy of a flat array. The host's threads fill one buffer while the device reads the other."""
        n_threads, length = self._copy_threads, len(buffers[0])
        emptied = [self.call(lambda: self._cupy.cuda.Event(disable_timing=True)) for _ in buffers]
        with ThreadPoolExecutor(n_threads, "coresift") as pool:
            on_threads = pool.map if n_threads > 1 else map
            for number, first in enumerate(range(0, len(source), length)):
                piece, turn = source[first : first + length], number % len(buffers)
                staged = buffers[turn][: len(piece)]
                emptied[turn].synchronize()  # returns at once for an event that was never recorded
                list(on_threads(np.copyto, np.array_split(staged, n_threads), np.array_split(piece, n_threads)))
                self.call(self.take(target, slice(first, first + length)).set, staged)
                self.call(emptied[turn].record)

    def _copy_from_peer(self, array: DeviceArray) -> DeviceArray:
        """Copy from another GPU. Both are waited for, since that one's work may write `array` or reuse its memory."""
        source = Gpu(int(array.device.id))
        array = source.call(self._cupy.ascontiguousarray, array, array.dtype)
        source.wait()
        copy = self.call(self._cupy.asarray, array)
        self.wait()
        return copy

    def borrow(self, tensor: Any, dtype: DTypeLike) -> DeviceArray:
        """Return another library's array on this device as a contiguous CuPy array of `dtype`. It may be a view."""
        return self.call(self._cupy.ascontiguousarray, self.call(self._cupy.from_dlpack, tensor), dtype)

    def take(self, array: DeviceArray, rows: slice | NDArray[Any]) -> DeviceArray:
        """Return ``array[rows]``. A slice gives a view."""
        return self.call(array.__getitem__, rows if isinstance(rows, slice) else self.upload(rows))

    def put(self, array: DeviceArray, rows: slice | NDArray[Any], values: DeviceArray) -> None:
        """Set ``array[rows] = values``. The values may be on the host."""
        self.call(array.__setitem__, rows if isinstance(rows, slice) else self.upload(rows), self.upload(values))

    def concatenate(self, arrays: Sequence[DeviceArray]) -> DeviceArray:
        """Return the arrays joined end to end. A single one is returned as it is."""
        return arrays[0] if len(arrays) == 1 else self.call(np.concatenate, list(arrays))  # NumPy hands it to CuPy

    def inverse(self, matrix: DeviceArray) -> DeviceArray:
        """Return the inverse of a square matrix, by cuSOLVER."""
        return self.call(self._cupy.ascontiguousarray, self.call(self._cupy.linalg.inv, matrix), matrix.dtype)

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
        if 0 in grid:  # there is no work, but CuPy would run one block
            return
        if (program, name) not in self._kernels:
            self._kernels[program, name] = self.call(_module(self._cupy, program).get_function, name)
        self.call(self._kernels[program, name], grid, (threads,), values)

    def _checked(self, owner: str, parameter: Parameter, value: Any) -> Any:
        """Return `value` as CuPy must be given it, or raise if it does not fit a parameter of `owner`."""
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


def as_numpy(array: NDArray[Any] | DeviceArray) -> NDArray[Any]:
    """Return an array as NumPy, from whichever GPU holds it. Its own ``get`` would use the current GPU's stream."""
    return array if isinstance(array, np.ndarray) else Gpu(int(array.device.id)).download(array)


def take(array: NDArray[Any] | DeviceArray, rows: slice | NDArray[Any]) -> Any:
    """Return ``array[rows]`` on the host or the GPU that holds the array."""
    return array[rows] if isinstance(array, np.ndarray) else Gpu(int(array.device.id)).take(array, rows)
