"""Triangles at each vertex: a row's vertices are marked, and their own rows are scanned for marks, without a branch.

A marked w in the row of v, itself in the row of u, closes the triangle u, v, w. Between rows, no vertex is marked.
"""

import threading

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.jit import kernel
from coresift.kernels.jobs import spread_range
from coresift.kernels.sparse import CSRBlock
from coresift.kernels.types import I64Array

ENTRY_SECONDS = 1e-9  # of one core, for each entry that is scanned

Marks = NDArray[np.uint8]


@kernel
def _count(block: CSRBlock, begin: int, end: int, pivots: CSRBlock, marks: Marks, counts: I64Array) -> None:
    offsets, columns = pivots.rows.offsets, pivots.rows.columns
    for row in range(np.uint64(begin), np.uint64(end)):
        neighbors = block.rows.columns[block.rows.offsets[row] : block.rows.offsets[row + np.uint64(1)]]
        if len(neighbors) < 2:
            continue
        for v in neighbors:
            marks[v] = 1
        total = 0
        for v in neighbors:
            pivot = np.uint64(v - pivots.first)  # a vertex below the pivots wraps around to above them
            if pivot < len(offsets) - 1:
                found = 0
                for entry in range(np.uint64(offsets[pivot]), np.uint64(offsets[pivot + np.uint64(1)])):
                    w = columns[entry]
                    hit = int(np.int64(marks[w]))
                    counts[w] += hit
                    found += hit
                counts[v] += found
                total += found
        counts[np.uint64(block.first) + row] += total
        for v in neighbors:
            marks[v] = 0


class TriangleCounter:
    """Implements `edges.TriangleCounter`. Each thread has its own marks and counts."""

    def __init__(self, hardware: Hardware, n: int) -> None:
        self._n = n
        self._scratch: dict[int, tuple[Marks, I64Array]] = {}

    def hold(self, pivots: CSRBlock) -> None:
        self._pivots = pivots

    def count(self, block: CSRBlock, thread_pool: ThreadPool) -> None:
        def job(first_entry: int, last_entry: int) -> None:
            thread = threading.get_ident()
            if thread not in self._scratch:
                self._scratch[thread] = np.zeros(self._n, np.uint8), np.zeros(self._n, np.int64)
            begin, end = block.rows.offsets.searchsorted((first_entry, last_entry))
            _count(block, begin, end, self._pivots, *self._scratch[thread])

        seconds = float(np.square(block.rows.counts, dtype=np.float64).sum()) * ENTRY_SECONDS
        spread_range(thread_pool, len(block.rows.columns), seconds, job)

    def totals(self) -> I64Array:
        return sum((counts for _, counts in self._scratch.values()), np.zeros(self._n, np.int64))
