"""A stand-in for the part of CuPy that `coresift.kernels.gpu` uses, which runs the real ``.cu`` text on the CPU.

Put a `Shim` in ``sys.modules["cupy"]``, and the product's whole CUDA path runs unchanged.
"""

import contextlib
import ctypes
import functools
import itertools
import sys
import threading
from types import SimpleNamespace

import numpy as np

from tests.shim.arrays import DeviceArray, KernelFault
from tests.shim.build import build
from tests.shim.meter import Meter
from tests.shim.nccl import Nccl
from tests.shim.pinned import PinnedMemory
from tests.shim.pool import Pool
from tests.shim.streams import Event, SideStream

MAX_GRID = (2**31 - 1, 65535, 65535)
LEGACY, PER_THREAD = 0, 2  # the handles of the default streams

_one_launch = threading.Lock()


class Shim:
    """A fake ``cupy`` module with `cards` GPUs of `memory` bytes.

    `hidden` bytes of each look free, but another process has taken them. The host can lock `pinnable` bytes.
    Work is done at once, but counts as queued until the host waits for it. Until then no other stream may use the GPU.
    `backwards` reverses the order of threads, and the direction in which float32 roots and quotients are off.
    Shims with the same `nccl_folder` reach each other by NCCL. `first_card` numbers the first GPU among all of theirs.
    """

    ndarray = DeviceArray
    __version__ = "shim"

    def __init__(
        self,
        backwards=False,
        memory=2**30,
        cards=1,
        hidden=0,
        default_stream=LEGACY,
        multiprocessors=1,
        name="Shim",
        nccl_folder=None,
        first_card=0,
        pinnable=2**30,
        float64_ratio=2,
    ):
        self.backwards = backwards
        self.memory = memory
        self.meter = Meter()
        self.peak = 0  # the most bytes in use on one GPU
        self._pools = [Pool(memory - hidden) for _ in range(cards)]
        self._pinned = PinnedMemory(pinnable)
        self._thread = threading.local()  # holds the thread's current device and stream
        self._default_stream = default_stream
        self._queued = {}  # for each busy device: its stream, and the copies that have yet to read the host
        self._clock = itertools.count(1)
        self._unfinished = {}  # by device and thread: when it last queued work that the host has not waited for
        self._side_streams = {}
        properties = {"name": name.encode(), "multiProcessorCount": multiprocessors}
        runtime = SimpleNamespace(
            deviceSynchronize=lambda: self.finish(every_stream=True),
            cudaDevAttrSingleToDoublePrecisionPerfRatio=87,
            deviceGetAttribute=lambda attribute, _: {87: float64_ratio}[attribute],
            driverGetVersion=lambda: 13000,
            getDeviceCount=lambda: cards,
            getDeviceProperties=lambda i: properties | {"uuid": bytes([first_card + i] * 16)},
            memGetInfo=lambda: (memory - self.get_default_memory_pool().total_bytes(), memory),
        )
        self.linalg = SimpleNamespace(inv=self._inverse)
        self.cuda = SimpleNamespace(
            runtime=runtime,
            nvrtc=SimpleNamespace(getVersion=lambda: (13, 0)),
            nccl=Nccl(self, nccl_folder),
            alloc_pinned_memory=self._pinned.allocate,
            Device=self._on,
            Event=functools.partial(Event, self),
            Stream=functools.partial(SideStream, self),
            get_current_stream=self._current_stream,
        )

    @property
    def launches(self):
        return self.meter.launches

    def _current_stream(self):
        return SimpleNamespace(ptr=getattr(self._thread, "stream", self._default_stream), synchronize=self.finish)

    @contextlib.contextmanager
    def stream(self, handle):
        """Stands for ``with cupy.cuda.Stream(non_blocking=True):``."""
        outer = self._current_stream().ptr
        self._thread.stream = handle
        try:
            yield
        finally:
            self._thread.stream = outer

    @property
    def _stream(self):
        handle = self._current_stream().ptr
        return handle, handle == PER_THREAD and threading.get_ident()

    @property
    def _side_stream(self):
        """The current stream, if it is one for transfers."""
        return self._side_streams.get(self._current_stream().ptr)

    def queue(self):
        """Note work on the current stream, and return the list of its copies that have yet to read the host."""
        stream, copies = self._queued.setdefault(self._device, (self._stream, []))
        if stream != self._stream:
            raise KernelFault("work on two streams is not ordered")
        self._unfinished[self._device, threading.get_ident()] = next(self._clock)
        self.meter.overlapped += any(side._is_busy for side in list(self._side_streams.values()))
        while copies:
            np.copyto(*copies.pop(0), "no")
        return copies

    def finish(self, every_stream=False):
        """Wait for the current stream, or for all streams of the current device."""
        own = self._device, self._stream
        self._pinned.finish_copies(lambda copy: copy.stream[0] == own[0] if every_stream else copy.stream == own)
        self._finish_work(every_stream)

    def _finish_work(self, every_stream=False):
        stream, copies = self._queued.get(self._device, (None, []))
        if every_stream or stream == self._stream:
            self.meter.syncs += self._queued.pop(self._device, None) is not None
            self._unfinished = {key: when for key, when in self._unfinished.copy().items() if key[0] != self._device}
            for pair in copies:
                np.copyto(*pair, "no")
        for side in list(self._side_streams.values()):
            if every_stream and side.device_id == self._device:
                side.synchronize()

    @contextlib.contextmanager
    def _on(self, index):
        outer = self._device
        self._thread.device = index
        try:
            yield
        finally:
            self._thread.device = outer

    @property
    def _device(self):
        return getattr(self._thread, "device", 0)

    def get_default_memory_pool(self):
        return self._pools[self._device]

    @property
    def used(self):
        return self.get_default_memory_pool().used_bytes()

    def empty(self, shape, dtype):
        array = DeviceArray(shape, dtype, self)
        self.get_default_memory_pool()._admit(array)
        self.peak = max(self.peak, self.used)
        return array

    def _holding(self, values):
        array = self.empty(values.shape, values.dtype)
        if not self._side_stream:  # which fills a new array in its own order
            self.queue()
        array._host[...] = values
        return array

    def computed(self, values):
        """Return what one of CuPy's own kernels made."""
        self.meter.launches["cupy"] += 1
        return self._holding(values)

    def zeros(self, shape, dtype):
        array = self.empty(shape, dtype)
        self.queue()
        array._host[...] = 0
        return array

    def arange(self, start, stop, step, dtype):
        return self.computed(np.arange(start, stop, step, dtype))

    def full(self, shape, fill_value, dtype):
        return self.computed(np.full(shape, fill_value, dtype))

    def _inverse(self, matrix):
        """As in CuPy: the factors are a copy, and a singular matrix raises nothing."""
        factors = self.computed(matrix._host)
        try:
            return self.computed(np.linalg.inv(factors._host))
        except np.linalg.LinAlgError:
            return self.full(matrix.shape, np.nan, matrix.dtype)

    def from_dlpack(self, tensor):
        return tensor

    def ascontiguousarray(self, array, dtype):
        same = array.dtype == dtype and array.flags.c_contiguous
        return array if same else self.computed(array._host.astype(dtype))

    def asarray(self, values):
        if isinstance(values, DeviceArray):
            if values.device.id == self._device:
                return values
            if values.device.id in self._queued:
                raise KernelFault("a copy from another GPU is not ordered with its work")
            return self._holding(values._host)
        self.meter.count_upload(values.nbytes)
        return self._holding(values)

    def RawModule(self, *, code, options):
        return SimpleNamespace(get_function=lambda name: lambda *launch: self._launch(build(code), name, *launch))

    def _launch(self, library, name, grid, block, arguments):
        """Check a launch against a real GPU's limits, and run it. Any access outside a live array is a fault."""
        grid, block = (*grid, 1, 1)[:3], (*block, 1, 1)[:3]
        sizes = (ctypes.c_ulong * 64)()
        max_threads = library[f"describe_{name}"](sizes)
        if not all(1 <= size <= limit for size, limit in zip(grid, MAX_GRID, strict=True)):
            raise KernelFault(f"{name}: grid {grid} is beyond the limits")
        if not 1 <= np.prod(block) <= min(max_threads, 1024):
            raise KernelFault(f"{name}: block {block} is beyond the limits")
        values = [np.array(np.uint64(a.data.ptr) if isinstance(a, DeviceArray) else a) for a in arguments]
        if [value.nbytes for value in values] != [size for size in sizes if size]:
            raise KernelFault(f"{name}: the arguments do not have the sizes of the parameters")
        self.queue()
        arrays = [array for array in self.get_default_memory_pool()._live() if not array._block.n_arriving]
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
            self.meter.count_accesses(name, library.shim_accesses())
        if fault:
            raise KernelFault(f"{name}: {fault.decode()}")


def install(**options):
    """Give this process a shim until `uninstall`: for Dask workers."""
    sys.modules["cupy"] = Shim(**options)


def install_with_nccl(client, folder, **options):
    """Give each of a client's workers a shim with a GPU of its own."""
    for card, worker in enumerate(sorted(client.nthreads())):
        client.run(install, nccl_folder=folder, first_card=card, workers=[worker], **options)


def take_meter():
    """Return this process's meter, and start a new one."""
    shim = sys.modules["cupy"]
    meter, shim.meter = shim.meter, Meter()
    return meter


def uninstall():
    """Return the launches since `install`."""
    return dict(sys.modules.pop("cupy").launches)
