"""Top-k lists as heaps of 64-bit keys, the worst first. ``rankings.cuh`` does the same on a GPU.

A key orders by score and then by lower number: its upper half holds the float32 score's bits, made to sort as a signed
integer, and its lower half the number's complement.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.jit import Integer, inner, kernel, step

Keys = NDArray[np.int64]

NO_ITEM = -0x7F800001 << 32
"""The key of an empty place."""


@step
def key_of(score: Any, number: Integer) -> int:
    bits = np.int64(np.float32(np.float32(score) + np.float32(0)).view(np.int32))  # −0 becomes 0
    return int((bits ^ (bits >> 31 & 0x7FFFFFFF)) << 32 | ~number & 0xFFFFFFFF)


@step
def score_of(key: int) -> float:
    return float(np.int32(key >> 32 ^ (key >> 63 & 0x7FFFFFFF)).view(np.float32))


@inner
def sink(heap: Keys, key: int) -> None:
    """Put a key in the place of the heap's first."""
    slot, size = np.uint64(0), np.uint64(len(heap))
    while slot + slot + np.uint64(1) < size:
        child = slot + slot + np.uint64(1)
        child += np.uint64(heap[min(child + np.uint64(1), size - np.uint64(1))] < heap[child])
        if heap[child] >= key:
            break
        heap[slot], slot = heap[child], child
    heap[slot] = key


def decoded(keys: Keys) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """Return the numbers and the scores of each ranking, best first. An empty place has −1 and −inf."""
    numbers, scores = np.sort(keys), np.empty(keys.shape, np.float32)
    _decode(numbers, scores)
    return numbers, scores


@kernel
def _decode(keys: Keys, scores: NDArray[np.float32]) -> None:
    """In place, turn ascending keys into the numbers of descending scores."""
    for row in range(len(keys)):
        for left in range((keys.shape[1] + 1) // 2):
            right = keys.shape[1] - 1 - left
            low, high = keys[row, left], keys[row, right]
            keys[row, left], scores[row, left] = np.int32(~high), score_of(high)
            keys[row, right], scores[row, right] = np.int32(~low), score_of(low)
