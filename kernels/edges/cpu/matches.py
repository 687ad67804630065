"""The best candidates of each query, by Gustavson's sparse product, which stores one row of sums at a time.

The product is ``queries.rows @ pivots.lists``, whose columns are the *candidates*. A *match* is one of its terms. A
*key* packs a score and a candidate into one integer, so that the better of two has the higher key.

A query's matches are added into a dense array of sums. Its candidates are then read back in one of two ways: from a
list of those that it touched, if they are few, or by a scan of all sums. The keys that beat its worst so far gather in
a buffer, which a selection cuts back whenever it is full. Between queries, all sums are 0.
"""

import threading
from typing import NamedTuple

import numpy as np

from coresift.kernels.edges import Pivots, Queries
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.jit import Integer, inner, kernel, step
from coresift.kernels.jobs import spread_range
from coresift.kernels.masks import lowest_bit
from coresift.kernels.rankings import NO_ITEM, key_of, score_of
from coresift.kernels.sparse import CSR
from coresift.kernels.sparse.rows import count_products
from coresift.kernels.types import I64Array, Vertices

MATCH_SECONDS = 1e-9  # of one core, for each match
RESULT_SECONDS = 5e-8  # and for each key that a query keeps
SCAN_RATIO = 8  # with a match for every so many candidates, scanning all is faster than listing those that have one
STRIDE = 32  # sums that a scan compares with the threshold at once, in one vectorised loop
SLACK = 1 - 2.0**-22  # a score this far below a float32 cannot round up to it


class _Scratch(NamedTuple):
    """One thread's workspace. Candidate c has the index ``c - pivots.first``."""

    sums: I64Array
    touched: Vertices
    keys: I64Array


@step
def _add_matches(rows: CSR, row: int, pivots: Pivots, listing: bool, sums: I64Array, touched: Vertices) -> Integer:
    """Add up a query's matches. If `listing`, put each candidate in `touched` at least once, and return its length."""
    offsets, columns, values = pivots.lists
    n_touched = np.uint64(0)
    for entry in range(np.uint64(rows.offsets[row]), np.uint64(rows.offsets[row + 1])):
        pivot = np.uint64(rows.columns[entry])
        for match in range(np.uint64(offsets[pivot]), np.uint64(offsets[pivot + np.uint64(1)])):
            index = np.uint64(columns[match] - pivots.first)
            if listing:
                touched[n_touched] = index
                n_touched += np.uint64(sums[index] == 0)
            sums[index] += np.int64(np.rint(rows.values[entry] * values[match])) if len(values) else 1
    return n_touched


@step
def _threshold(key: int) -> float:
    """Return a score that every candidate with a better key exceeds."""
    return max(score_of(key) * SLACK, 0.0)


@step
def _excess(total: int, index: Integer, pivots: Pivots, size: int, scale: float, threshold: float) -> float:
    """Return a number that is positive if a candidate's score is above the threshold, without a division."""
    if len(pivots.sizes):  # Jaccard's measure
        return float(total - threshold * (size + pivots.sizes[index] - total))
    return total * scale - threshold


@step
def _key(total: int, index: Integer, pivots: Pivots, size: int, scale: float) -> int:
    """Return the `rankings` key of a candidate whose matches sum to `total`, for a query of `size` entries."""
    score = float(total / (size + pivots.sizes[index] - total)) if len(pivots.sizes) else total * scale
    return key_of(score, np.int64(index) + pivots.first)


@inner
def _select(keys: I64Array, count: Integer, k: Integer) -> int:
    """Move the `k` highest of `count` distinct keys to the front, the least of them last, and return that one.

    This is Hoare's selection, around the median of three. Its partition has no branch, and so beats a heap on keys in
    no order.
    """
    one = np.uint64(1)
    low, high = np.uint64(0), np.uint64(count)
    goal = np.uint64(k) - one
    while high - low > one:
        middle, last = (low + high) >> one, high - one
        a, b, c = keys[low], keys[middle], keys[last]
        median = max(min(a, b), min(max(a, b), c))
        keys[low if median == a else middle if median == b else last] = c  # the median is held aside
        split = low
        for i in range(low, last):
            key = keys[i]
            keys[i] = keys[split]
            keys[split] = key
            split += np.uint64(key > median)
        keys[last] = keys[split]
        keys[split] = median
        low = split + one if split <= goal else low
        high = split if split >= goal else high
        if split == goal:
            break
    return int(keys[goal])


@kernel
def _match(
    queries: Queries, begin: int, end: int, n_matches: I64Array, pivots: Pivots, scratch: _Scratch, best: I64Array
) -> None:
    """Update `best` for the queries from `begin` up to `end`. A row's first key is its worst."""
    sums, touched, keys = scratch
    rows, excluded = queries.rows, queries.excluded
    k = np.uint64(best.shape[1])
    max_count = np.uint64(len(keys) - STRIDE)  # the buffer must have space for one more stride
    for row in range(begin, end):
        size = rows.offsets[row + 1] - rows.offsets[row]
        scale = queries.scales[row]
        listing = n_matches[row] < len(touched)
        n_touched = np.int64(_add_matches(rows, row, pivots, listing, sums, touched))
        for column in excluded.columns[excluded.offsets[row] : excluded.offsets[row + 1]]:
            if pivots.first <= column < pivots.last:
                sums[np.uint64(column - pivots.first)] = 0

        # Each key is written at `count`, and kept only by advancing that, which needs no branch.
        count = np.uint64(0)
        worst = best[row, 0]
        for key in best[row]:
            keys[count] = key
            count += np.uint64(key > NO_ITEM)
        for start in range(0, n_touched if listing else len(sums), STRIDE):
            if listing:
                for index in touched[start : min(start + STRIDE, n_touched)]:
                    total = sums[index]
                    sums[index] = 0
                    key = keys[count] = _key(total, index, pivots, size, scale)
                    count += np.uint64((key > worst) & (total > 0))
            else:
                threshold = _threshold(worst)
                passed = np.int64(0)  # a bit for each sum that is above the threshold
                for i in range(STRIDE):
                    index = np.uint64(start + i)
                    passed |= np.int64(_excess(sums[index], index, pivots, size, scale, threshold) > 0) << i
                while passed:
                    index = np.uint64(start + lowest_bit(passed))
                    passed &= passed - 1
                    key = keys[count] = _key(sums[index], index, pivots, size, scale)
                    count += np.uint64(key > worst)
                for i in range(STRIDE):
                    sums[np.uint64(start + i)] = 0
            if count > max_count:
                worst = _select(keys, count, k)
                count = k

        if count >= k:
            _select(keys, count, k)
        for i in range(min(count, k)):
            best[row, k - np.uint64(1) - i] = keys[i]


class Matcher:
    """Implements `edges.Matcher`. The candidates are padded to whole strides, and each thread keeps its own sums."""

    def __init__(self, hardware: Hardware, pivots: Pivots) -> None:
        self._width = -(-(pivots.last - pivots.first) // STRIDE) * STRIDE
        self._local = threading.local()
        padding = self._width - len(pivots.sizes) if len(pivots.sizes) else 0
        self._pivots = pivots._replace(sizes=np.pad(pivots.sizes, (0, padding)))

    def _scratch(self, k: int) -> _Scratch:
        local = self._local
        if not hasattr(local, "sums"):
            local.sums = np.zeros(self._width, np.int64)
            local.touched = np.empty(self._width // SCAN_RATIO + 1, np.uint32)
        return _Scratch(local.sums, local.touched, np.empty(3 * k + 2 * STRIDE, np.int64))

    def offer(self, queries: Queries, best: I64Array, thread_pool: ThreadPool) -> None:
        n_queries, k = queries.rows.n, best.shape[1]
        n_matches = count_products(queries.rows, self._pivots.lists.offsets)
        elapsed = np.cumsum(np.append(0, n_matches * MATCH_SECONDS + k * RESULT_SECONDS))
        seconds = float(elapsed[-1])

        def job(first: int, last: int) -> None:
            # `first` and `last` cut the time into even parts. Find the queries that fall into this one.
            begin, end = elapsed[:-1].searchsorted((seconds * (first / n_queries), seconds * (last / n_queries)))
            _match(queries, begin, end, n_matches, self._pivots, self._scratch(k), best)

        spread_range(thread_pool, n_queries, seconds, job)
