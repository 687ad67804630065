"""A stand-in for CuPy whose kernels and copies take no time, so that a call's seconds are the host's alone.

It has an H100's memory and multiprocessors. Nothing is computed, and every download is zeros. A loop that asks the
device whether it is done therefore ends at its first question, and the results mean nothing. A large upload
does cost the host its copy into the pinned buffers.
"""

import contextlib
import sys
from types import SimpleNamespace
from unittest import mock

import numpy as np

from tests.shim.meter import Meter

MEMORY = 80 * 2**30
PROPERTIES = {"name": b"null device", "uuid": bytes(16), "multiProcessorCount": 132}


class NullArray(np.lib.mixins.NDArrayOperatorsMixin):
    """A shape and a type, with no memory behind them."""

    data = SimpleNamespace(ptr=0)
    device = SimpleNamespace(id=0)
    flags = SimpleNamespace(c_contiguous=True)

    def __init__(self, shape, dtype, meter):
        self._outline = np.broadcast_to(np.zeros((), dtype), shape)
        self._meter = meter
        self.shape, self.dtype, self.nbytes = self._outline.shape, self._outline.dtype, self._outline.nbytes

    def reshape(self, *shape):
        return NullArray(self._outline.reshape(*shape).shape, self.dtype, self._meter)

    def __getitem__(self, rows):
        shape = (*rows.shape, *self.shape[1:]) if isinstance(rows, NullArray) else self._outline[rows].shape
        return NullArray(shape, self.dtype, self._meter)

    def __setitem__(self, rows, values):
        self._meter.launches["cupy"] += 1

    def __array_ufunc__(self, ufunc, method, *arguments, **options):
        self._meter.launches["cupy"] += 1
        shape = np.broadcast_shapes(*(getattr(each, "shape", ()) for each in arguments))
        samples = [np.empty(0, each.dtype) if isinstance(each, NullArray) else each for each in arguments]
        return NullArray(shape, ufunc(*samples).dtype, self._meter)

    def __array_function__(self, function, types, arguments, options):
        return self.__array_ufunc__(np.positive, "__call__", self) if function is np.copy else NotImplemented

    def set(self, array):
        self._meter.bytes_up += array.nbytes

    def get(self):
        self._meter.syncs += 1
        self._meter.bytes_down += self.nbytes
        return np.zeros(self.shape, self.dtype)


class NullDevice:
    ndarray = NullArray

    def __init__(self):
        self.meter = Meter()
        stream = SimpleNamespace(ptr=0, synchronize=self._wait)
        runtime = SimpleNamespace(
            getDeviceCount=lambda: 1, getDeviceProperties=lambda _: PROPERTIES, memGetInfo=lambda: (MEMORY, MEMORY)
        )
        runtime.cudaDevAttrSingleToDoublePrecisionPerfRatio, runtime.deviceGetAttribute = 87, lambda *_: 2
        self.cuda = SimpleNamespace(runtime=runtime, Device=contextlib.nullcontext, get_current_stream=lambda: stream)
        self.cuda.alloc_pinned_memory = lambda size: np.empty(size, np.uint8)
        self.cuda.Event = lambda **_: SimpleNamespace(record=lambda: None, synchronize=lambda: None)

    def _wait(self):
        self.meter.syncs += 1

    def get_default_memory_pool(self):
        return SimpleNamespace(free_bytes=lambda: 0, used_bytes=lambda: 0, get_limit=lambda: 0)

    def empty(self, shape, dtype):
        return NullArray(shape, dtype, self.meter)

    zeros = empty

    def full(self, shape, fill_value, dtype):
        return self.empty(shape, dtype)

    def arange(self, start, stop, step, dtype):
        return self.empty(len(range(start, stop, step)), dtype)

    def asarray(self, array):
        self.meter.bytes_up += array.nbytes
        return self.empty(array.shape, array.dtype)

    def RawModule(self, *, code, options):
        return SimpleNamespace(get_function=lambda name: lambda *launch: self.meter.launches.update([name]))


@contextlib.contextmanager
def null_device():
    """Let ``device="cuda"`` mean a null device in a block. It would fail the check of first use, so that is off."""
    outer, sys.modules["cupy"] = sys.modules.get("cupy"), NullDevice()
    try:
        with mock.patch("coresift.dispatch.devices.fault_of", return_value=None):
            yield sys.modules["cupy"]
    finally:
        del sys.modules["cupy"]
        if outer is not None:
            sys.modules["cupy"] = outer
