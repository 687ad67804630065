"""The sorted runs of a graph store, on the host. `rows` builds and merges them, and `queries` searches them.

A run has two `Side`s: its edges as rows by source, and again by target. A kernel must see any number of runs, and a
query must not pay for each array that is passed. So kernels take one *table* of the arrays' addresses. Its owner keeps
the arrays alive.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.types import I64Array, U32Array, Vertices

Tags = NDArray[np.uint16]
"""For each entry, twice the number of its type, plus `DELETED`."""

DELETED = 1  # the entry is a tombstone, which hides the same edge in older runs
MAX_TYPES = 2**15
ANY_TYPE = -1
OUT, IN, BOTH = 0, 1, 2  # the first two are also a run's sides
WORD_ROWS = 32  # that share a word of a side's index
NO_TAGS: Tags = np.empty(0, np.uint16)

INDEX, LAST_WORD, OFFSETS, NEIGHBORS, TAGS = range(5)  # the columns of a table


class Entries(NamedTuple):
    """Edges or tombstones, as columns."""

    rows: Vertices
    neighbors: Vertices
    tags: Tags

    def take(self, chosen: NDArray[np.integer] | NDArray[np.bool_] | slice) -> "Entries":
        return Entries(self.rows[chosen], self.neighbors[chosen], self.tags[chosen])

    def reversed(self) -> "Entries":
        return Entries(self.neighbors, self.rows, self.tags)

    @staticmethod
    def joined(pieces: "Sequence[Entries]") -> "Entries":
        none = Entries(np.empty(0, np.uint32), np.empty(0, np.uint32), NO_TAGS)
        return Entries._make(map(np.concatenate, zip(none, *pieces, strict=True)))


class Side(NamedTuple):
    """Sparse rows, of which only those with entries take an offset. Entries ascend by neighbour, and then by type."""

    words: NDArray[np.uint64]
    """One for each `WORD_ROWS` rows: a bit for each that has entries, and in the high half the number of such rows
    before them. The last word has no bits, and stands for all later rows."""
    offsets: U32Array
    neighbors: Vertices
    tags: Tags
    """Empty, if all are 0."""


def table_of(runs: Sequence[Sequence[Side]]) -> I64Array:
    """Return the table of some runs, which are given oldest first. Its axes are the side, the run and the column.

    It lists the newest run first.
    """
    table = np.zeros((2, len(runs), 5), np.int64)
    for number, sides in enumerate(reversed(runs)):
        for direction, side in enumerate(sides):
            words, offsets, neighbors, tags = (array.ctypes.data if len(array) else 0 for array in side)
            table[direction, number] = words, len(side.words) - 1, offsets, neighbors, tags
    return table
