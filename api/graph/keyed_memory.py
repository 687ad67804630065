"""Holds the tables of `reduce_by_key`, which are dicts of the user's own objects, to the memory limit.

A table is measured again whenever the pairs that it took in since could have filled a small share of the limit.
"""

import itertools
import sys
import weakref
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from coresift.dispatch.verbs import KeyedColumns
from coresift.kernels.memory import require

STEPS = 16  # all threads together take in at most one part in so many of the limit unmeasured
SAMPLE = 64  # a collection's first so many items are measured, and as many of the rest. Common keys come first
DEEPEST = 4  # levels of collections in collections
ENTRY_BYTES = 100  # of a dict, for each key, at the moment when it grows
GROWTH = 2  # times its size, a dict takes while it grows: the old entries and the new


def _total(items: Iterable[Any], count: int, depth: int) -> int:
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
    if depth < DEEPEST and isinstance(value, tuple | list | set | frozenset | dict):
        held: list[Collection[Any]] = [value, value.values()] if isinstance(value, dict) else [value]
        size += sum(_total(items, len(items), depth + 1) for items in held)
    return size


class _Passing(dict[Any, Any]):
    """A table that is dropped once it is merged. Unlike a dict, it can tell when."""


class Budget:
    """The tables of one process or, on a cluster, of one task."""

    def __init__(self, limit: int, threads: int) -> None:
        self._limit, self._threads = limit, threads
        self.step = max(limit // (STEPS * threads), 1)
        """The bytes that a table takes in between two measurements."""
        self._measured: dict[int, int] = {}
        self._unmeasured: dict[int, int] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Budget, (self._limit, self._threads)

    def new_table(self) -> KeyedColumns:
        table = _Passing()
        for sizes in (self._measured, self._unmeasured):
            weakref.finalize(table, sizes.pop, id(table), None)
        return table

    @staticmethod
    def pair_bytes(pair: Any) -> int:
        if type(pair) is tuple and len(pair) == 2 and type(pair[0]) in (str, int) and type(pair[1]) in (int, float):
            return 2 * ENTRY_BYTES + sys.getsizeof(pair[0])
        return ENTRY_BYTES + _size(pair)

    def took(self, table: KeyedColumns, size: int) -> None:
        """Note that pairs of so many bytes went into a table. Raise `MemoryLimitError` if the tables no longer fit."""
        self._unmeasured[id(table)] = size = self._unmeasured.get(id(table), 0) + size
        if size >= self.step:
            self._unmeasured[id(table)] = 0
            self._measured[id(table)] = _size(table) + (GROWTH - 1) * sys.getsizeof(table)
            require(sum(self._measured.copy().values()), self._limit, "holding the keys and values so far")
