"""A stand-in for the part of CuPy that `coresift.kernels.gpu` uses, which runs the real ``.cu`` text on the CPU.

Put a `Shim` in ``sys.modules["cupy"]``, and the product's whole CUDA path runs unchanged.
"""

import collections
import contextlib
import copy
import ctypes
import sys
import threading
import weakref
from types import SimpleNamespace

import numpy as np

from tests.shim.build import build

POISON = 0xA5
GAP = 4096  # bytes around each array that belong to no array
MAX_GRID = (2**31 - 1, 65535, 65535)
LEGACY, PER_THREAD = 0, 2  # the handles of the default streams

_one_launch = threading.Lock()


class KernelFault(AssertionError):
    """A kernel or a launch did something that a GPU would punish, or might."""


class DeviceArray(np.lib.mixins.NDArrayOperatorsMixin):
    """Like CuPy's arrays, it refuses implicit access from the host, and takes NumPy's functions."""

    def __init__(self, shape, dtype, shim):
        device = shim._device
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        block = np.full(size + 2 * GAP + 256, POISON, np.uint8)
        first = GAP + -block.ctypes.data % 256
        self._host = block[first : first + size].view(dtype).reshape(shape)
        self.data = SimpleNamespace(ptr=block.ctypes.data + first)
        self.shape, self.dtype, self.flags, self.nbytes = self._host.shape, self._host.dtype, self._host.flags, size
        self.device, self._shim = SimpleNamespace(id=device), shim

    def _view(self, host):
        view = copy.copy(self)
        view._host, view.shape, view.flags, view.nbytes, view.base = host, host.shape, host.flags, host.nbytes, self
        view.data = SimpleNamespace(ptr=host.ctypes.data)
        return view

    def reshape(self, *shape):
        return self._view(self._host.reshape(*shape))

    def __getitem__(self, rows):
        if isinstance(rows, slice) or (isinstance(rows, tuple) and all(isinstance(i, slice | None) for i in rows)):
            return self._view(self._host[rows])
        if not isinstance(rows, DeviceArray):
            raise TypeError("only slices and device arrays may index")
        return self._shim.asarray(self._host[rows._host])

    def __setitem__(self, rows, values):
        self._shim.queue()
        self._host[rows if isinstance(rows, slice) else rows._host] = values._host

    def __array_function__(self, function, types, args, kwargs):
        if any(isinstance(arg, np.ndarray) for arg in args):
            raise TypeError("Unsupported type <class 'numpy.ndarray'>")
        return self._shim.asarray(function(*(getattr(arg, "_host", arg) for arg in args), **kwargs))

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        return self.__array_function__(getattr(ufunc, method), (), args, kwargs)

    def astype(self, dtype, order="K", copy=True):
        return self._shim.asarray(self._host.astype(dtype, order))

    ndim = property(lambda self: len(self.shape))

    def __dlpack_device__(self):
        return 2, self.device.id

    def set(self, arr):
        """The copy reads `arr` as late as a real one may: when its stream gets more work, or is waited for."""
        self._shim.queue().append((self._host, arr))

    def get(self):
        if self.device.id != self._shim._device:
            raise KernelFault("a download goes to the stream of another card")
        self._shim.queue()
        self._shim.finish()
        return self._host.copy()

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")


class Shim:
    """`cards` GPUs of `memory` bytes. `hidden` bytes of each look free, but another process has taken them.

    Work is done at once, but counts as queued until the host waits for it. No other stream may then use the card.
    """

    ndarray = DeviceArray

    def __init__(self, backwards=False, memory=2**30, cards=1, hidden=0, default_stream=LEGACY):
        self.backwards, self.memory, self.hidden = backwards, memory, hidden
        self.launches, self.peak, self.used_at_release = collections.Counter(), 0, []
        self._arrays, self._thread = weakref.WeakValueDictionary(), threading.local()
        self._default_stream, self._queued = default_stream, {}
        runtime = SimpleNamespace(
            deviceSynchronize=lambda: self.finish(every_stream=True),
            getDeviceCount=lambda: cards,
            getDeviceProperties=lambda i: {"name": b"Shim", "uuid": bytes([i] * 16), "multiProcessorCount": 1},
            memGetInfo=lambda: (self.memory - self.used, self.memory),
        )
        self.cuda = SimpleNamespace(runtime=runtime, Device=self._on, get_current_stream=self._current_stream)

    def _current_stream(self):
        return SimpleNamespace(ptr=getattr(self._thread, "stream", self._default_stream), synchronize=self.finish)

    @contextlib.contextmanager
    def stream(self, handle):
        """Stands for ``with cupy.cuda.Stream(non_blocking=True):``."""
        outer, self._thread.stream = self._current_stream().ptr, handle
        try:
            yield
        finally:
            self._thread.stream = outer

    @property
    def _stream(self):
        handle = self._current_stream().ptr
        return handle, handle == PER_THREAD and threading.get_ident()

    def queue(self):
        """Note work on the current stream, and return the list of its copies that have yet to read the host."""
        stream, copies = self._queued.setdefault(self._device, (self._stream, []))
        if stream != self._stream:
            raise KernelFault("work on two streams is not ordered")
        while copies:
            np.copyto(*copies.pop(0), "no")
        return copies

    def finish(self, every_stream=False):
        stream, copies = self._queued.get(self._device, (None, []))
        if every_stream or stream == self._stream:
            self._queued.pop(self._device, None)
            for pair in copies:
                np.copyto(*pair, "no")

    @contextlib.contextmanager
    def _on(self, index):
        outer, self._thread.device = self._device, index
        try:
            yield
        finally:
            self._thread.device = outer

    @property
    def _device(self):
        return getattr(self._thread, "device", 0)

    def _live(self):
        return [array for array in list(self._arrays.values()) if array.device.id == self._device]

    @property
    def used(self):
        return sum(array.nbytes for array in self._live())

    def get_default_memory_pool(self):
        return SimpleNamespace(free_bytes=lambda: 0, free_all_blocks=lambda: self.used_at_release.append(self.used))

    def empty(self, shape, dtype):
        array = DeviceArray(shape, dtype, self)
        if self.used + array.nbytes > self.memory - self.hidden:
            raise MemoryError("out of device memory")
        self._arrays[id(array)] = array
        self.peak = max(self.peak, self.used)
        return array

    def zeros(self, shape, dtype):
        array = self.empty(shape, dtype)
        self.queue()
        array._host[...] = 0
        return array

    def arange(self, start, stop, step, dtype):
        return self.asarray(np.arange(start, stop, step, dtype))

    def full(self, shape, fill_value, dtype):
        return self.asarray(np.full(shape, fill_value, dtype))

    def from_dlpack(self, tensor):
        return tensor

    def ascontiguousarray(self, array, dtype):
        same = array.dtype == dtype and array.flags.c_contiguous
        return array if same else self.asarray(array._host.astype(dtype))

    def asarray(self, values):
        if isinstance(values, DeviceArray):
            if values.device.id == self._device:
                return values
            if values.device.id in self._queued:
                raise KernelFault("a copy from another card is not ordered with its work")
            return self.asarray(values._host)
        array = self.empty(values.shape, values.dtype)
        self.queue()
        array._host[...] = values
        return array

    def RawModule(self, *, code, options):
        return SimpleNamespace(get_function=lambda name: lambda *launch: self._launch(build(code), name, *launch))

    def _launch(self, library, name, grid, block, arguments):
        grid, block = (*grid, 1, 1)[:3], (*block, 1, 1)[:3]
        sizes = (ctypes.c_ulong * 64)()
        most_threads = library[f"describe_{name}"](sizes)
        if not all(1 <= size <= most for size, most in zip(grid, MAX_GRID, strict=True)):
            raise KernelFault(f"{name}: grid {grid} is beyond the limits")
        if not 1 <= np.prod(block) <= min(most_threads, 1024):
            raise KernelFault(f"{name}: block {block} is beyond the limits")
        values = [np.array(np.uint64(a.data.ptr) if isinstance(a, DeviceArray) else a) for a in arguments]
        if [value.nbytes for value in values] != [size for size in sizes if size]:
            raise KernelFault(f"{name}: the arguments do not have the sizes of the parameters")
        self.queue()
        arrays = self._live()
        live = np.array(sorted((array.data.ptr, array.data.ptr + array.nbytes) for array in arrays), np.uint64)
        with _one_launch:
            self.launches[name] += 1
            fault = library.shim_launch(
                library[f"enter_{name}"],
                (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values)),
                (ctypes.c_uint * 6)(*grid, *block),
                ctypes.c_void_p(live.ctypes.data),
                len(live),
                self.backwards,
                self.launches.total(),
            )
        if fault:
            raise KernelFault(f"{name}: {fault.decode()}")


def install(**options):
    """Give this process a shim until `uninstall`: for Dask workers."""
    sys.modules["cupy"] = Shim(**options)


def uninstall():
    """Return the launches since `install`."""
    return dict(sys.modules.pop("cupy").launches)
