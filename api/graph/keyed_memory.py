"""Holds the tables of `reduce_by_key`, which are dicts of the user's own objects, to the memory limit.

Measuring a table takes time. So it is measured again only once the pairs that it has taken in since could fill a small
share of the limit, and even then by sampling.
"""

import itertools
import sys
import weakref
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from coresift.kernels.memory import require

KeyedTable = dict[Any, Any]
"""One value for each key."""

STEPS = 16  # all threads together take in at most 1 / STEPS of the limit between measurements
SAMPLE = 64  # so many first items are measured, since common keys come first, and about as many of the rest
MAX_DEPTH = 4  # levels of nested collections that are looked into
ENTRY_BYTES = 100  # of a dict, for each key, at the moment when it grows
GROWTH = 2  # while a dict grows, it takes so many times its size: the old entries and the new


def _total_size(items: Iterable[Any], count: int, depth: int) -> int:
    """Estimate the bytes of `count` items from a sample."""
    rest = iter(items)
    size = sum(_size(item, depth) for item in itertools.islice(rest, SAMPLE))
    if count <= SAMPLE:
        return size
    sample = [_size(item, depth) for item in itertools.islice(rest, 0, None, max(count // SAMPLE - 1, 1))]
    return size + sum(sample) * (count - SAMPLE) // len(sample)


def _size(value: Any, depth: int = 0) -> int:
    """Estimate the bytes of an object and of what it holds."""
    if type(value) is int and -5 <= value <= 256:  # Python shares these
        return 0
    if isinstance(value, np.ndarray):
        return max(sys.getsizeof(value), value.nbytes)
    size = sys.getsizeof(value)
    if depth < MAX_DEPTH and isinstance(value, tuple | list | set | frozenset | dict):
        held: list[Collection[Any]] = [value, value.values()] if isinstance(value, dict) else [value]
        size += sum(_total_size(items, len(items), depth + 1) for items in held)
    return size


class _WeakTable(dict[Any, Any]):
    """A dict that allows weak references, so that the budget learns when it has been merged and dropped."""


class TableBudget:
    """Keeps track of the sizes of all tables in one process or, on a cluster, in one task."""

    def __init__(self, limit: int, threads: int) -> None:
        self._limit = limit
        self._threads = threads
        self.step = max(limit // (STEPS * threads), 1)
        """The bytes that a table takes in between two measurements."""
        self._measured: dict[int, int] = {}
        """By the id of a table, its bytes when it was last measured."""
        self._unmeasured: dict[int, int] = {}
        """Likewise, the bytes that it has taken in since."""

    def __reduce__(self) -> tuple[Any, ...]:
        return TableBudget, (self._limit, self._threads)

    def new_table(self) -> KeyedTable:
        """Return an empty table, which counts against the limit only while it lives."""
        table = _WeakTable()
        for sizes in (self._measured, self._unmeasured):
            weakref.finalize(table, sizes.pop, id(table), None)
        return table

    @staticmethod
    def pair_bytes(pair: Any) -> int:
        """Estimate the most that a pair can add to a table."""
        if type(pair) is tuple and len(pair) == 2 and type(pair[0]) in (str, int) and type(pair[1]) in (int, float):
            return 2 * ENTRY_BYTES + sys.getsizeof(pair[0])
        return ENTRY_BYTES + _size(pair)

    def record(self, table: KeyedTable, size: int) -> None:
        """Note that pairs of so many bytes went into a table. Raise `MemoryLimitError` if the tables no longer fit."""
        unmeasured = self._unmeasured.get(id(table), 0) + size
        self._unmeasured[id(table)] = unmeasured
        if unmeasured >= self.step:
            self._unmeasured[id(table)] = 0
            self._measured[id(table)] = _size(table) + (GROWTH - 1) * sys.getsizeof(table)
            require(sum(self._measured.copy().values()), self._limit, "holding the keys and values so far")
