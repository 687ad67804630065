"""Top-k lists as min-heaps of 64-bit keys, with the worst entry at the root. ``rankings.cuh`` does the same on a GPU.

A key packs an item's score and index, so that a larger key means a higher score or, in a tie, a lower index. Its upper
half holds the float32 score's bits, made to sort as a signed integer. Its lower half holds the index's complement.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.hardware import ThreadPool
from coresift.kernels.jit import Integer, inner, kernel, step
from coresift.kernels.jobs import spread_range

Keys = NDArray[np.int64]

DECODE_SECONDS = 3e-9  # of one core, for a key
NO_ITEM = -0x7F800001 << 32
"""The key of an empty slot: the score −inf and the index −1."""


@step
def key_of(score: Any, index: Integer) -> int:
    """Pack a score and an index."""
    bits = np.int64(np.float32(np.float32(score) + np.float32(0)).view(np.int32))  # −0 becomes 0
    return int((bits ^ (bits >> 31 & 0x7FFFFFFF)) << 32 | ~index & 0xFFFFFFFF)


@step
def score_of(key: int) -> float:
    """Unpack the score."""
    return float(np.int32(key >> 32 ^ (key >> 63 & 0x7FFFFFFF)).view(np.float32))


@inner
def sink(heap: Keys, key: int) -> None:
    """Replace the root of the heap by `key`, and sift that down."""
    slot, size = np.uint64(0), np.uint64(len(heap))
    while slot + slot + np.uint64(1) < size:
        child = slot + slot + np.uint64(1)
        child += np.uint64(heap[min(child + np.uint64(1), size - np.uint64(1))] < heap[child])
        if heap[child] >= key:
            break
        heap[slot] = heap[child]
        slot = child
    heap[slot] = key


def decode_keys(keys: Keys) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """Return the indices and the scores in each row of `keys`, best first. An empty slot has −1 and −inf."""
    indices = np.sort(keys)
    scores = np.empty(keys.shape, np.float32)
    _decode(indices, scores)
    return indices, scores


def decode_in_place(keys: Keys, thread_pool: ThreadPool) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """As `decode_keys`, for many. The indices take the place of the keys."""
    scores = np.empty(keys.shape, np.float32)

    def job(first: int, last: int) -> None:
        keys[first:last].sort()
        _decode(keys[first:last], scores[first:last])

    spread_range(thread_pool, len(keys), keys.size * DECODE_SECONDS, job)
    return keys, scores


@kernel
def _decode(keys: Keys, scores: NDArray[np.float32]) -> None:
    """Reverse each row of sorted keys, replace each key by its index, and write its score to `scores`."""
    for row in range(len(keys)):
        for left in range((keys.shape[1] + 1) // 2):
            right = keys.shape[1] - 1 - left
            low, high = keys[row, left], keys[row, right]
            keys[row, left], scores[row, left] = np.int32(~high), score_of(high)
            keys[row, right], scores[row, right] = np.int32(~low), score_of(low)
