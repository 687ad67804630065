"""A binary min-heap of vertices with decrease-key, for Numba kernels such as Dijkstra's search."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.jit import Integer, step
from coresift.kernels.vectors import one


class Heap(NamedTuple):
    """The arrays of a heap. Slots count from 1, and the caller keeps the size."""

    vertices: NDArray[np.uint32]
    keys: NDArray[np.float64]
    """Of the vertex in each slot."""
    slots: NDArray[np.uint32]
    """The slot of each vertex, or 0 if it is not in the heap."""


def new_heap(n: int) -> Heap:
    """Return an empty heap for the vertices below `n`."""
    return Heap(np.zeros(n + 2, np.uint32), np.zeros(n + 2), np.zeros(n, np.uint32))


@step
def _put(heap: Heap, slot: int, v: Integer, key: float) -> None:
    heap.vertices[np.uint64(slot)] = v
    heap.keys[np.uint64(slot)] = key
    heap.slots[np.uint64(v)] = slot


@step
def offer(heap: Heap, size: int, v: Integer, key: float) -> int:
    """Add a vertex, or lower its key to `key`. Return the new size."""
    slot = one(heap.slots, v)
    if not slot:
        size += 1
        slot = size
    elif one(heap.keys, slot) <= key:
        return size
    while slot > 1 and one(heap.keys, slot >> 1) > key:
        _put(heap, slot, one(heap.vertices, slot >> 1), one(heap.keys, slot >> 1))
        slot >>= 1
    _put(heap, slot, v, key)
    return size


@step
def pop(heap: Heap, size: int) -> int:
    """Remove and return the vertex with the least key. The caller then lowers `size` by 1."""
    least = one(heap.vertices, 1)
    v, key = one(heap.vertices, size), one(heap.keys, size)  # the last entry sinks from the root
    slot = 1
    while 2 * slot < size:
        child = 2 * slot + (one(heap.keys, 2 * slot + 1) < one(heap.keys, 2 * slot))
        if one(heap.keys, child) >= key:
            break
        _put(heap, slot, one(heap.vertices, child), one(heap.keys, child))
        slot = child
    _put(heap, slot, v, key)
    heap.slots[np.uint64(least)] = 0
    return int(least)
