"""The shim's page-locked host memory, from which a device reads while the host goes on."""

import ctypes
import threading
import weakref
from typing import NamedTuple

import numpy as np

from tests.shim.arrays import POISON, KernelFault


class _Copy(NamedTuple):
    stream: tuple
    queued_at: int
    source: np.ndarray
    sent: np.ndarray


class PinnedMemory:
    """Hands out at most `capacity` bytes. A copy's source must not change until the host has waited for it."""

    def __init__(self, capacity):
        self._capacity = capacity
        self._blocks = {}  # by address
        self._copies = []
        self._lock = threading.Lock()

    def allocate(self, size):
        """Stands for ``cupy.cuda.alloc_pinned_memory``."""
        if size + sum(map(len, list(self._blocks.values()))) > self._capacity:
            raise RuntimeError("cudaErrorMemoryAllocation: out of memory")
        block = np.full(size, POISON, np.uint8)
        self._blocks[block.ctypes.data] = block
        pointer = (ctypes.c_ubyte * size).from_buffer(block)
        weakref.finalize(pointer, self._free, block.ctypes.data)
        return pointer

    def _free(self, address):
        self._blocks.pop(address).fill(POISON)  # as the next user of CuPy's pool would

    def start_copy(self, array, stream, now):
        """Note a copy from `array`, and return whether that is page-locked."""
        for address, block in self._blocks.copy().items():
            if 0 <= (first := array.ctypes.data - address) < len(block):
                source = block[first : first + array.nbytes]
                with self._lock:
                    self._copies.append(_Copy(stream, now, source, source.copy()))
                return True
        return False

    def finish_copies(self, is_finished):
        with self._lock:
            finished = [copy for copy in self._copies if is_finished(copy)]
            self._copies = [copy for copy in self._copies if not is_finished(copy)]
        if not all(np.array_equal(copy.source, copy.sent) for copy in finished):
            raise KernelFault("a pinned buffer was written or freed before its copy had finished")
