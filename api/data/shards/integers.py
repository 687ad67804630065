"""The distinct integers of a stream, and their ranks, in memory that follows their number alone."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.memory import host_memory, require

DENSE_SPAN = 8  # a table serves when it has at most this many places for each distinct id
BYTES_PER_ID = 64  # the most that merging, a table or hashing takes
UNASKED_IDS = 1 << 16  # so few are not worth a question to the system

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)

Lookup = Callable[[NDArray[Any]], NDArray[np.uint32]]


def require_ids(count: int, bytes_each: int = BYTES_PER_ID) -> None:
    """What grows with the ids comes on top of the memory limit."""
    if count > UNASKED_IDS:
        require(count * bytes_each, host_memory(), f"numbering {count:,} ids")


def _merged(runs: list[NDArray[Any]]) -> NDArray[Any]:
    ids = np.concatenate(runs)
    ids.sort()  # np.unique hashes, which is many times slower
    return ids[np.append(True, ids[1:] != ids[:-1])] if len(ids) else ids


def distinct_integers(runs: Iterable[NDArray[Any]], lowest: int, highest: int) -> NDArray[np.int64]:
    """Return the ids, sorted. They are merged until enough are known to pay for a table, which takes the rest."""
    runs, known, count = iter(runs), np.empty(0, np.int32), 0
    waiting = []
    for run in runs:
        waiting.append(run)
        if (count := count + len(run)) >= len(known):  # so that a merge costs no more than twice what it adds
            require_ids(len(known))
            known, waiting, count = _merged([known, *waiting]), [], 0
            if highest - lowest < DENSE_SPAN * len(known):
                break
    else:
        return _merged([known, *waiting]).astype(np.int64, copy=False)
    require_ids(highest - lowest, 9)
    used = np.zeros(highest - lowest + 1, np.bool_)
    used[_offsets(known, lowest)] = True
    for run in runs:
        used[_offsets(run, lowest)] = True
    return np.flatnonzero(used) + lowest


def _offsets(ids: NDArray[Any], lowest: int) -> NDArray[np.int64]:
    return np.asarray(np.subtract(ids, lowest, dtype=np.int64))


def ranks_among(ids: NDArray[np.int64]) -> Lookup:
    """Return a function that finds the places of integers among `ids`, which are sorted and hold them all."""
    lowest, span = (int(ids[0]), int(ids[-1]) - int(ids[0]) + 1) if len(ids) else (0, 0)
    if span == len(ids):
        return lambda run: _offsets(run, lowest).astype(np.uint32)
    require_ids(len(ids))
    if span > DENSE_SPAN * len(ids):
        return _HashTable(ids).find
    table = np.empty(span, np.uint32)
    table[ids - lowest] = np.arange(len(ids), dtype=np.uint32)
    return lambda run: table.take(_offsets(run, lowest))


class _HashTable:
    """Linear probing, for all ids of a run in step. Arrow would build its table again for each run."""

    def __init__(self, ids: NDArray[np.int64]) -> None:
        self._ids, self._bits = ids, (2 * len(ids)).bit_length()
        vacant = np.uint32(len(ids))
        self._ranks = np.full(1 << self._bits, vacant)
        ranks, slots = np.arange(len(ids), dtype=np.uint32), self._slots(ids)
        while len(ranks):
            free = self._ranks[slots] == vacant
            self._ranks[slots[free]] = ranks[free]
            lost = self._ranks[slots] != ranks
            ranks, slots = ranks[lost], (slots[lost] + 1) % len(self._ranks)

    def _slots(self, ids: NDArray[Any]) -> NDArray[np.int64]:
        mixed = ids.astype(np.uint64) * _GOLDEN
        mixed ^= mixed >> np.uint64(32)
        mixed *= _GOLDEN
        mixed >>= np.uint64(64 - self._bits)
        return mixed.view(np.int64)

    def find(self, run: NDArray[Any]) -> NDArray[np.uint32]:
        slots = self._slots(run)
        ranks = self._ranks.take(slots)
        wrong = np.flatnonzero(self._ids.take(ranks) != run)
        while len(wrong):
            slots[wrong] += 1
            ranks[wrong] = self._ranks.take(slots[wrong], mode="wrap")
            wrong = wrong[self._ids.take(ranks[wrong]) != run[wrong]]
        return ranks
