"""The best candidates of each row, by Gustavson's sparse product, which stores one row of sums at a time."""

import threading

import numpy as np

from coresift.kernels.edges import Pivots, Queries
from coresift.kernels.edges.host.lists import matches
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.jit import Integer, inner, kernel, step
from coresift.kernels.jobs import spread_range
from coresift.kernels.masks import lowest_bit
from coresift.kernels.rankings import NO_ITEM, key_of, score_of
from coresift.kernels.sparse import CSR
from coresift.kernels.types import I64Array, Vertices

MATCH_SECONDS, PLACE_SECONDS = 1e-9, 5e-8
DENSE = 8  # with a match for every so many candidates, it is faster to look at all than to list those that have one
STRIDE = 32  # sums that are ruled out together
SLACK = 1 - 2.0**-22  # a score this far below a float32 cannot round up to it

Scratch = tuple[I64Array, Vertices, I64Array]
"""A sum for each candidate, 0 between rows; the candidates that a row has touched; and a buffer of keys."""


@step
def _add(rows: CSR, row: int, pivots: Pivots, listing: bool, sums: I64Array, listed: Vertices) -> Integer:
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
def _bar(key: int) -> float:
    return max(score_of(key) * SLACK, 0.0)


@step
def _excess(total: int, place: Integer, pivots: Pivots, size: int, scale: float, bar: float) -> float:
    """Return a number that is positive if the score is above the bar, without a division."""
    if len(pivots.sizes):
        return float(total - bar * (size + pivots.sizes[place] - total))
    return total * scale - bar


@step
def _key(total: int, place: Integer, pivots: Pivots, size: int, scale: float) -> int:
    score = float(total / (size + pivots.sizes[place] - total)) if len(pivots.sizes) else total * scale
    return key_of(score, np.int64(place) + pivots.first)


@inner
def _select(keys: I64Array, count: Integer, wanted: Integer) -> int:
    """Move the `wanted` highest of `count` distinct keys to the front, the least of them last, and return that one.

    This is Hoare's selection. Its partition has no branch, and so beats a heap on keys in no order.
    """
    one = np.uint64(1)
    low, high, goal = np.uint64(0), np.uint64(count), np.uint64(wanted) - one
    while high - low > one:
        last, middle = high - one, low + high >> one
        a, b, c = keys[low], keys[middle], keys[last]
        pivot = max(min(a, b), min(max(a, b), c))
        keys[low if pivot == a else middle if pivot == b else last], split = c, low
        for i in range(low, last):
            key = keys[i]
            keys[i] = keys[split]
            keys[split] = key
            split += np.uint64(key > pivot)
        keys[last] = keys[split]
        keys[split] = pivot
        low, high = split + one if split <= goal else low, split if split >= goal else high
        if split == goal:
            break
    return int(keys[goal])


@kernel
def _match(
    queries: Queries, begin: int, end: int, work: I64Array, pivots: Pivots, scratch: Scratch, best: I64Array
) -> None:
    """Keys that beat the worst of a row's best gather in a buffer, which is cut back when it is full."""
    (sums, listed, keys), rows, barred, wanted = scratch, queries.rows, queries.barred, np.uint64(best.shape[1])
    full = np.uint64(len(keys) - STRIDE)
    for row in range(begin, end):
        size, scale, listing = rows.offsets[row + 1] - rows.offsets[row], queries.scales[row], work[row] < len(listed)
        touched = np.int64(_add(rows, row, pivots, listing, sums, listed))
        for column in barred.columns[barred.offsets[row] : barred.offsets[row + 1]]:
            if pivots.first <= column < pivots.last:
                sums[np.uint64(column - pivots.first)] = 0
        count, worst = np.uint64(0), best[row, 0]
        for key in best[row]:
            keys[count] = key
            count += np.uint64(key > NO_ITEM)
        for left in range(0, touched if listing else len(sums), STRIDE):
            if listing:
                for place in listed[left : min(left + STRIDE, touched)]:
                    total, sums[place] = sums[place], 0
                    key = keys[count] = _key(total, place, pivots, size, scale)
                    count += np.uint64((key > worst) & (total > 0))
            else:
                hopeful, bar = np.int64(0), _bar(worst)
                for i in range(STRIDE):
                    place = np.uint64(left + i)
                    hopeful |= np.int64(_excess(sums[place], place, pivots, size, scale, bar) > 0) << i
                while hopeful:
                    place, hopeful = np.uint64(left + lowest_bit(hopeful)), hopeful & hopeful - 1
                    key = keys[count] = _key(sums[place], place, pivots, size, scale)
                    count += np.uint64(key > worst)
                for i in range(STRIDE):
                    sums[np.uint64(left + i)] = 0
            if count > full:
                worst, count = _select(keys, count, wanted), wanted
        if count >= wanted:
            _select(keys, count, wanted)
        for i in range(min(count, wanted)):
            best[row, wanted - np.uint64(1) - i] = keys[i]


class Matcher:
    def __init__(self, hardware: Hardware, pivots: Pivots) -> None:
        self._width, self._threads = -(-(pivots.last - pivots.first) // STRIDE) * STRIDE, threading.local()
        padding = (self._width - len(pivots.sizes)) * bool(len(pivots.sizes))
        self._pivots = pivots._replace(sizes=np.pad(pivots.sizes, (0, padding)))

    def offer(self, queries: Queries, best: I64Array, thread_pool: ThreadPool) -> None:
        work, own = matches(queries.rows, self._pivots.lists.offsets), self._threads
        done = np.cumsum(np.append(0, work * MATCH_SECONDS + best.shape[1] * PLACE_SECONDS))

        def job(first: int, last: int) -> None:
            if not hasattr(own, "sums"):
                own.sums, own.listed = np.zeros(self._width, np.int64), np.empty(self._width // DENSE + 1, np.uint32)
            begin, end = done[:-1].searchsorted((done[-1] * (first / len(work)), done[-1] * (last / len(work))))
            _match(
                queries,
                begin,
                end,
                work,
                self._pivots,
                (own.sums, own.listed, np.empty(3 * best.shape[1] + 2 * STRIDE, np.int64)),
                best,
            )

        spread_range(thread_pool, len(work), float(done[-1]), job)
