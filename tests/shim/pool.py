"""The memory of one of the shim's GPUs, behind a pool like CuPy's."""

import weakref

ROUND = 512  # bytes: CuPy rounds each allocation up to a multiple of this


def _rounded(size):
    return -(-size // ROUND) * ROUND


class Pool:
    """Freed memory stays in the pool, where the driver counts it as taken, until `free_all_blocks`."""

    def __init__(self, capacity):
        self._capacity = capacity
        self._arrays = weakref.WeakValueDictionary()
        self._total = 0
        self._limit = 0  # none

    def _live(self):
        return list(self._arrays.values())

    def _admit(self, array):
        wanted = self.used_bytes() + _rounded(array.nbytes)
        if wanted > min(self._capacity, self._limit or self._capacity):
            self.free_all_blocks()
            raise MemoryError("out of device memory")
        self._arrays[id(array)] = array
        self._total = max(self._total, wanted)

    def used_bytes(self):
        return sum(_rounded(array.nbytes) for array in self._live())

    def total_bytes(self):
        return self._total

    def free_bytes(self):
        return self._total - self.used_bytes()

    def free_all_blocks(self):
        self._total = self.used_bytes()

    def get_limit(self):
        return self._limit

    def set_limit(self, size):
        self._limit = size
