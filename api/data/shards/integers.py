"""Finds the distinct integers of a stream, and their ranks. Memory grows with their number, not with the stream."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.memory import host_memory, require

MAX_DENSE_SPAN = 8  # a table over the whole range is used if it has at most this many slots for each distinct id
BYTES_PER_ID = 64  # the most that merging, a table or hashing takes
MAX_UNCHECKED_IDS = 1 << 16  # so few are not worth asking the system how much memory is free
TABLE_BYTES = 9  # for each slot of a table: its flag, and its id if it is used

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio, for multiplicative hashing

Lookup = Callable[[NDArray[Any]], NDArray[np.uint32]]
"""Turns a run of ids into their numbers."""


def require_ids(count: int, bytes_each: int = BYTES_PER_ID) -> None:
    """Refuse ids that do not fit the machine's free memory. They do not count against the memory limit."""
    if count > MAX_UNCHECKED_IDS:
        require(count * bytes_each, host_memory(), f"numbering {count:,} ids")


def _merge(runs: list[NDArray[Any]]) -> NDArray[Any]:
    """Return the distinct values of some runs, sorted."""
    ids = np.concatenate(runs)
    ids.sort()  # np.unique hashes, which is many times slower
    return ids[np.append(True, ids[1:] != ids[:-1])] if len(ids) else ids


def distinct_integers(runs: Iterable[NDArray[Any]], lowest: int, highest: int) -> NDArray[np.int64]:
    """Return the distinct values of runs of ids from `lowest` to `highest`, sorted.

    Runs are merged until enough ids are known to pay for a table of flags, which takes the rest.
    """
    runs = iter(runs)
    known = np.empty(0, np.int32)
    waiting, n_waiting = [], 0
    for run in runs:
        waiting.append(run)
        n_waiting += len(run)
        if n_waiting >= len(known):  # so that a merge costs no more than twice what it adds
            require_ids(len(known))
            known = _merge([known, *waiting])
            waiting, n_waiting = [], 0
            if highest - lowest < MAX_DENSE_SPAN * len(known):
                break
    else:
        return _merge([known, *waiting]).astype(np.int64, copy=False)
    require_ids(highest - lowest, TABLE_BYTES)
    used = np.zeros(highest - lowest + 1, np.bool_)
    used[_offsets(known, lowest)] = True
    for run in runs:
        used[_offsets(run, lowest)] = True
    return np.flatnonzero(used) + lowest


def _offsets(ids: NDArray[Any], lowest: int) -> NDArray[np.int64]:
    return np.asarray(np.subtract(ids, lowest, dtype=np.int64))


def ranks_among(ids: NDArray[np.int64]) -> Lookup:
    """Return a function that finds the indices of integers among `ids`, which are sorted and hold them all."""
    lowest = int(ids[0]) if len(ids) else 0
    span = int(ids[-1]) - lowest + 1 if len(ids) else 0
    if span == len(ids):
        return lambda run: _offsets(run, lowest).astype(np.uint32)
    require_ids(len(ids))
    if span > MAX_DENSE_SPAN * len(ids):
        return _HashTable(ids).find
    table = np.empty(span, np.uint32)
    table[ids - lowest] = np.arange(len(ids), dtype=np.uint32)
    return lambda run: table.take(_offsets(run, lowest))


class _HashTable:
    """A hash table from sorted ids to their ranks, by linear probing. All ids of a run probe together, in NumPy.

    Arrow's would be built again for each run.
    """

    def __init__(self, ids: NDArray[np.int64]) -> None:
        self._ids = ids
        self._bits = (2 * len(ids)).bit_length()
        vacant = np.uint32(len(ids))
        self._ranks = np.full(1 << self._bits, vacant)
        ranks, slots = np.arange(len(ids), dtype=np.uint32), self._slots(ids)
        while len(ranks):
            free = self._ranks[slots] == vacant
            self._ranks[slots[free]] = ranks[free]
            collided = self._ranks[slots] != ranks
            ranks, slots = ranks[collided], (slots[collided] + 1) % len(self._ranks)

    def _slots(self, ids: NDArray[Any]) -> NDArray[np.int64]:
        mixed = ids.astype(np.uint64) * _GOLDEN
        mixed ^= mixed >> np.uint64(32)
        mixed *= _GOLDEN
        mixed >>= np.uint64(64 - self._bits)
        return mixed.view(np.int64)

    def find(self, run: NDArray[Any]) -> NDArray[np.uint32]:
        """Return the ranks of ids that are all in the table."""
        slots = self._slots(run)
        ranks = self._ranks.take(slots)
        wrong = np.flatnonzero(self._ids.take(ranks) != run)
        while len(wrong):
            slots[wrong] += 1
            ranks[wrong] = self._ranks.take(slots[wrong], mode="wrap")
            wrong = wrong[self._ids.take(ranks[wrong]) != run[wrong]]
        return ranks
