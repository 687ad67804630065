"""The shim's device arrays."""

import copy
from types import SimpleNamespace

import numpy as np

POISON = 0xA5  # fills new memory, so that a kernel cannot rely on zeros
GAP = 4096  # bytes around each array that belong to no array

FUNCTIONS = (
    "clip",
    "column_stack",
    "concatenate",
    "copy",
    "hstack",
    "ones_like",
    "stack",
    "sum",
    "where",
    "zeros_like",
)
"""The NumPy functions, beside ufuncs, that take device arrays. CuPy has these, and lacks many others."""


class KernelFault(AssertionError):
    """A kernel or a launch did something that a GPU would punish, or might."""


class DeviceArray(np.lib.mixins.NDArrayOperatorsMixin):
    """A stand-in for ``cupy.ndarray``. It refuses implicit access from the host, and takes some NumPy functions."""

    def __init__(self, shape, dtype, shim):
        if np.dtype(dtype).char not in "?bBhHiIlLqQefdFD":
            raise ValueError(f"Unsupported dtype {np.dtype(dtype)}")
        device = shim._device
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        block = np.full(size + 2 * GAP + 256, POISON, np.uint8)
        first = GAP + -block.ctypes.data % 256
        self._memory = block[first : first + size].view(dtype).reshape(shape)
        self._block = SimpleNamespace(stream=shim._current_stream().ptr, n_arriving=0)  # its views share it
        self.data = SimpleNamespace(ptr=block.ctypes.data + first)
        self.shape, self.dtype, self.flags, self.nbytes = self._host.shape, self._host.dtype, self._host.flags, size
        self.device = SimpleNamespace(id=device)
        self._shim = shim

    @property
    def _host(self):
        if self._block.n_arriving:
            raise KernelFault("an array is used before its transfer was waited for")
        return self._memory

    def _view(self, host):
        view = copy.copy(self)
        view._memory, view.shape, view.flags, view.nbytes, view.base = host, host.shape, host.flags, host.nbytes, self
        view.data = SimpleNamespace(ptr=host.ctypes.data)
        return view

    def reshape(self, *shape):
        return self._view(self._host.reshape(*shape))

    def view(self, dtype):
        view = self._view(self._host.view(dtype))
        view.dtype = np.dtype(dtype)
        return view

    def __getitem__(self, rows):
        if isinstance(rows, slice) or (isinstance(rows, tuple) and all(isinstance(i, slice | None) for i in rows)):
            return self._view(self._host[rows])
        if not isinstance(rows, DeviceArray):
            raise TypeError("only slices and device arrays may index")
        return self._shim.computed(self._host[rows._host])

    def __setitem__(self, rows, values):
        self._shim.queue()
        self._shim.meter.launches["cupy"] += 1
        self._host[rows if isinstance(rows, slice) else rows._host] = values._host

    def _apply(self, function, args, kwargs):
        def on_host(arg):
            if isinstance(arg, np.ndarray):
                raise TypeError("Unsupported type <class 'numpy.ndarray'>")
            return [on_host(each) for each in arg] if isinstance(arg, list | tuple) else getattr(arg, "_host", arg)

        return self._shim.computed(function(*map(on_host, args), **kwargs))

    def __array_function__(self, function, types, args, kwargs):
        return self._apply(function, args, kwargs) if function.__name__ in FUNCTIONS else NotImplemented

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        return self._apply(ufunc, args, kwargs) if method == "__call__" else NotImplemented

    def astype(self, dtype, order="K", copy=True):
        converted = self._host.astype(dtype, order, copy=copy)
        return self if converted is self._host else self._shim.computed(converted)

    ndim = property(lambda self: len(self.shape))

    def __dlpack_device__(self):
        return 2, self.device.id

    def set(self, arr):
        """The copy reads `arr` as late as a real one may: when its stream gets more work, or is waited for.

        From page-locked memory it may read even later, so `PinnedMemory` watches the source.
        """
        if (arr.shape, arr.dtype) != (self.shape, self.dtype):
            raise ValueError("Shape or type mismatch")
        shim = self._shim
        shim.meter.count_upload(arr.nbytes)
        late_copies = shim.queue()
        if shim._pinned.start_copy(arr, (shim._device, shim._stream), next(shim._clock)):
            shim.meter.bytes_pinned += arr.nbytes
            self._host[...] = arr
        else:
            late_copies.append((self._host, arr))

    def get(self):
        if self.device.id != self._shim._device:
            raise KernelFault("a download goes to the stream of another GPU")
        if self._shim._side_stream:
            self._shim._side_stream._require_order(self)
            self._shim._side_stream.synchronize()
        else:
            self._shim.queue()
            self._shim.finish()
        self._shim.meter.count_download(self.nbytes)
        return self._host.copy()

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")
