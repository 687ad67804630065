"""Triangles at each vertex: a row's vertices are marked, and their own rows are scanned for marks, without a branch."""

import threading

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.jit import kernel
from coresift.kernels.jobs import spread_range
from coresift.kernels.sparse import CSRBlock
from coresift.kernels.types import I64Array

ENTRY_SECONDS = 1e-9


@kernel
def _close(lists: CSRBlock, begin: int, end: int, pivots: CSRBlock, marks: NDArray[np.uint8], counts: I64Array) -> None:
    offsets, held = pivots.rows.offsets, pivots.rows.columns
    for row in range(np.uint64(begin), np.uint64(end)):
        own = lists.rows.columns[lists.rows.offsets[row] : lists.rows.offsets[row + np.uint64(1)]]
        if len(own) < 2:
            continue
        for v in own:
            marks[v] = 1
        total = 0
        for v in own:
            pivot, found = np.uint64(v - pivots.first), 0
            if pivot < len(offsets) - 1:
                for entry in range(np.uint64(offsets[pivot]), np.uint64(offsets[pivot + np.uint64(1)])):
                    w = held[entry]
                    hit = int(np.int64(marks[w]))
                    counts[w] += hit
                    found += hit
                counts[v] += found
                total += found
        counts[np.uint64(lists.first) + row] += total
        for v in own:
            marks[v] = 0


class Closer:
    """Each thread has its own marks and counts."""

    def __init__(self, hardware: Hardware, n: int) -> None:
        self._n, self._scratch = n, dict[int, tuple[NDArray[np.uint8], I64Array]]()

    def hold(self, pivots: CSRBlock) -> None:
        self._pivots = pivots

    def close(self, lists: CSRBlock, thread_pool: ThreadPool) -> None:
        def job(first: int, last: int) -> None:
            if (thread := threading.get_ident()) not in self._scratch:
                self._scratch[thread] = np.zeros(self._n, np.uint8), np.zeros(self._n, np.int64)
            begin, end = lists.rows.offsets.searchsorted((first, last))
            _close(lists, begin, end, self._pivots, *self._scratch[thread])

        seconds = float(np.square(lists.rows.counts, dtype=np.float64).sum()) * ENTRY_SECONDS
        spread_range(thread_pool, len(lists.rows.columns), seconds, job)

    def counts(self) -> I64Array:
        return sum((counts for _, counts in self._scratch.values()), np.zeros(self._n, np.int64))
