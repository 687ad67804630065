"""A heap of vertices whose keys can fall."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.jit import Integer, step
from coresift.kernels.vectors import one


class Heap(NamedTuple):
    """Slots count from 1."""

    vertices: NDArray[np.uint32]
    keys: NDArray[np.float64]
    slots: NDArray[np.uint32]
    """Of each vertex, or 0 if it is not in the heap."""


def new_heap(n: int) -> Heap:
    return Heap(np.zeros(n + 2, np.uint32), np.zeros(n + 2), np.zeros(n, np.uint32))


@step
def _put(heap: Heap, slot: int, v: Integer, key: float) -> None:
    heap.vertices[np.uint64(slot)], heap.keys[np.uint64(slot)], heap.slots[np.uint64(v)] = v, key, slot


@step
def offer(heap: Heap, size: int, v: Integer, key: float) -> int:
    """Add a vertex, or lower its key if that is higher. Return the new size."""
    slot = one(heap.slots, v)
    if not slot:
        slot = size = size + 1
    elif one(heap.keys, slot) <= key:
        return size
    while slot > 1 and one(heap.keys, slot >> 1) > key:
        _put(heap, slot, one(heap.vertices, slot >> 1), one(heap.keys, slot >> 1))
        slot >>= 1
    _put(heap, slot, v, key)
    return size


@step
def pop(heap: Heap, size: int) -> int:
    """Take the vertex of the least key out of a heap of `size`."""
    least, v, key, slot = one(heap.vertices, 1), one(heap.vertices, size), one(heap.keys, size), 1
    while 2 * slot < size:
        child = 2 * slot + (one(heap.keys, 2 * slot + 1) < one(heap.keys, 2 * slot))
        if one(heap.keys, child) >= key:
            break
        _put(heap, slot, one(heap.vertices, child), one(heap.keys, child))
        slot = child
    _put(heap, slot, v, key)
    heap.slots[np.uint64(least)] = 0
    return int(least)
