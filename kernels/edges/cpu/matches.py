"""The best candidates of each row, by Gustavson's sparse product, which stores one row of sums at a time."""

import threading

import numpy as np

from coresift.kernels.als import Rows
from coresift.kernels.bfs import Integers, Vertices
from coresift.kernels.edges import Pivots, Queries
from coresift.kernels.edges.host.lists import matches
from coresift.kernels.hardware import Crew, Hardware
from coresift.kernels.jit import Integer, kernel, step
from coresift.kernels.jobs import spread_range
from coresift.kernels.masks import lowest_bit
from coresift.kernels.rankings import key_of, score_of, sink

MATCH_SECONDS, PLACE_SECONDS = 1e-9, 5e-8
DENSE = 8  # with a match for every so many candidates, it is faster to look at all than to list those that have one
STRIDE = 32  # sums that are ruled out together
SLACK = 1 - 2.0**-22  # a score this far below a float32 cannot round up to it


@step
def _add(rows: Rows, row: int, pivots: Pivots, listing: bool, sums: Integers, listed: Vertices) -> Integer:
    """Add a row's matches. If `listing`, list each candidate at least once, and return their number."""
    (offsets, columns, values), size = pivots.lists, np.uint64(0)
    for entry in range(np.uint64(rows.offsets[row]), np.uint64(rows.offsets[row + 1])):
        own = np.uint64(rows.columns[entry])
        for match in range(np.uint64(offsets[own]), np.uint64(offsets[own + np.uint64(1)])):
            place = np.uint64(columns[match] - pivots.first)
            if listing:
                listed[size] = place
                size += np.uint64(sums[place] == 0)
            sums[place] += np.int64(np.rint(rows.values[entry] * values[match])) if len(values) else 1
    return size


@step
def _bar(heap: Integers) -> float:
    return max(score_of(heap[0]) * SLACK, 0.0)


@step
def _excess(total: int, place: Integer, pivots: Pivots, size: int, scale: float, bar: float) -> float:
    """Return a number that is positive if the score is above the bar, without a division."""
    if len(pivots.sizes):
        return float(total - bar * (size + pivots.sizes[place] - total))
    return total * scale - bar


@step
def _offer(total: int, place: Integer, pivots: Pivots, size: int, scale: float, heap: Integers) -> None:
    score = total / (size + pivots.sizes[place] - total) if len(pivots.sizes) else total * scale
    key = key_of(score, np.int64(place) + pivots.first)
    if key > heap[0]:
        sink(heap, key)


@kernel
def _match(
    queries: Queries,
    begin: int,
    end: int,
    work: Integers,
    pivots: Pivots,
    sums: Integers,
    listed: Vertices,
    heaps: Integers,
) -> None:
    """`sums` are 0 before and after."""
    rows, barred, width = queries.rows, queries.barred, np.uint64(len(sums))
    for row in range(begin, end):
        heap, size, scale = heaps[row], rows.offsets[row + 1] - rows.offsets[row], queries.scales[row]
        listing = work[row] < len(listed)
        count = _add(rows, row, pivots, listing, sums, listed)
        for column in barred.columns[barred.offsets[row] : barred.offsets[row + 1]]:
            if pivots.first <= column < pivots.last:
                sums[np.uint64(column - pivots.first)] = 0
        bar = _bar(heap)
        for place in listed[:count]:
            total, sums[place] = sums[place], 0
            if _excess(total, place, pivots, size, scale, bar) > 0:
                _offer(total, place, pivots, size, scale, heap)
                bar = _bar(heap)
        for left in range(0, 0 if listing else len(sums), STRIDE):
            hopeful = 0
            for i in range(STRIDE):
                place = np.uint64(left + i)
                hopeful |= np.int64(_excess(sums[place], place, pivots, size, scale, bar) > 0) << i
            while hopeful:
                place = np.uint64(left + lowest_bit(hopeful))
                _offer(sums[place], place, pivots, size, scale, heap)
                hopeful, bar = hopeful & hopeful - 1, _bar(heap)
        for place in range(np.uint64(0) if listing else width):
            sums[place] = 0


class Matcher:
    def __init__(self, hardware: Hardware, pivots: Pivots) -> None:
        self._width, self._threads = -(-(pivots.last - pivots.first) // STRIDE) * STRIDE, threading.local()
        padding = (self._width - len(pivots.sizes)) * bool(len(pivots.sizes))
        self._pivots = pivots._replace(sizes=np.pad(pivots.sizes, (0, padding)))

    def offer(self, queries: Queries, heaps: Integers, crew: Crew) -> None:
        work, own = matches(queries.rows, self._pivots.lists.offsets), self._threads
        done = np.cumsum(np.append(0, work * MATCH_SECONDS + heaps.shape[1] * PLACE_SECONDS))

        def job(first: int, last: int) -> None:
            if not hasattr(own, "scratch"):
                own.scratch = np.zeros(self._width, np.int64), np.empty(self._width // DENSE + 1, np.uint32)
            begin, end = done[:-1].searchsorted((done[-1] * (first / len(work)), done[-1] * (last / len(work))))
            _match(queries, begin, end, work, self._pivots, *own.scratch, heaps)

        spread_range(crew, len(work), float(done[-1]), job)
