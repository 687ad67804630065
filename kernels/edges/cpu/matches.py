"""The best candidates of each query, by Gustavson's sparse product, which stores one row of sums at a time.

The product is ``queries.rows @ pivots.lists``, whose columns are the *candidates*. A *match* is one of its terms. A
*key* packs a score and a candidate into one integer, so that the better of two has the higher key.

A query's matches are added into a dense array of sums. Its candidates are then read back in one of two ways: from a
list of its matches, if they are few, or by a scan of all sums. Either way they become keys a stride at a time, in
vectors. Those that beat its worst so far gather in a buffer, which a selection cuts back whenever it is full. Between
queries, all sums are 0.
"""

import threading
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.edges import NO_WEIGHTS, Pivots, Queries
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.jit import Integer, inner, kernel, step
from coresift.kernels.jobs import spread_range
from coresift.kernels.masks import lowest_bit
from coresift.kernels.rankings import NO_ITEM, key_of, score_of
from coresift.kernels.sparse import CSR
from coresift.kernels.sparse.rows import count_products
from coresift.kernels.types import F32Array, F64Array, I64Array, Vertices
from coresift.kernels.vectors import prefetch

MATCH_SECONDS = 1e-9  # of one core, for each match
SCORE_SECONDS = 2e-9  # for each candidate that a query may have matched
RESULT_SECONDS = 2e-9  # and for each slot of its list
SCAN_RATIO = 2  # with a match for every so many candidates, scanning all is faster than listing the matches
STRIDE = 32  # candidates that are scored at once, in one vectorised loop
AHEAD = 2  # lists. Those of a query lie anywhere, and waiting for memory would take most of the time
SLACK = 1 - 2.0**-22  # a score this far below a float32 cannot round up to it


class _Scratch(NamedTuple):
    """One thread's workspace. Candidate c has the index ``c - pivots.first``."""

    sums: I64Array
    touched: Vertices
    keys: I64Array
    totals: I64Array
    """The sums of one stride of `touched`."""
    factors: F64Array
    """And their candidates' sizes or scales, which stay 1 if there are none."""


@step
def _term(product: float, bits: int) -> int:
    """Return what a match adds to a sum, whose lowest `bits` count the matches."""
    return int((np.int64(np.rint(product)) << bits) + (bits > 0))


@step
def _four(indices: Vertices, at: Integer, first: int) -> tuple[Integer, Integer, Integer, Integer]:
    """Load four indices before any is used. On some CPUs, a load waits for the addresses of all earlier stores."""
    a, b = indices[np.uint64(at)], indices[np.uint64(at + 1)]
    c, d = indices[np.uint64(at + 2)], indices[np.uint64(at + 3)]
    return np.uint64(a - first), np.uint64(b - first), np.uint64(c - first), np.uint64(d - first)


@step
def _add_lists(rows: CSR, row: int, pivots: Pivots, values: NDArray[Any], bits: int, sums: I64Array) -> None:
    """Add the lists that a query names, which have these `values`. Each fetches as much of a later one."""
    offsets, columns, _ = pivots.lists
    last = rows.offsets[row + 1] - 1
    for entry in range(rows.offsets[row], last + 1):
        pivot = np.uint64(rows.columns[np.uint64(entry)])
        begin, end = offsets[pivot], offsets[pivot + np.uint64(1)]
        prefetch(offsets, rows.columns[np.uint64(min(entry + 4 * AHEAD, last))])
        to_later = offsets[rows.columns[np.uint64(min(entry + AHEAD, last))]] - begin
        rest = end - ((end - begin) & 3)
        value = rows.values[np.uint64(entry)] if len(rows.values) else 1.0
        plain = _term(value, bits)
        for at in range(begin, rest, 4):
            prefetch(columns, at + to_later)
            if len(values):
                prefetch(values, at + to_later)
            a, b, c, d = _four(columns, at, pivots.first)
            sums[a] += _term(value * values[np.uint64(at)], bits) if len(values) else plain
            sums[b] += _term(value * values[np.uint64(at + 1)], bits) if len(values) else plain
            sums[c] += _term(value * values[np.uint64(at + 2)], bits) if len(values) else plain
            sums[d] += _term(value * values[np.uint64(at + 3)], bits) if len(values) else plain
        for at in range(rest, end):
            a = np.uint64(columns[np.uint64(at)] - pivots.first)
            sums[a] += _term(value * values[np.uint64(at)], bits) if len(values) else plain


@inner
def _add_matches(rows: CSR, row: int, pivots: Pivots, singles: F32Array, sums: I64Array) -> None:
    """Each branch is compiled to a loop of its own."""
    values, bits = pivots.lists.values, pivots.overlap.bits
    if len(singles) and not bits:
        _add_lists(rows, row, pivots, singles, 0, sums)
    elif len(singles):
        _add_lists(rows, row, pivots, singles, bits, sums)
    elif len(values):
        _add_lists(rows, row, pivots, values, bits, sums)
    else:
        _add_lists(rows, row, pivots, values[:0], bits, sums)


@step
def _list_matches(rows: CSR, row: int, pivots: Pivots, touched: Vertices) -> int:
    """Write the candidate of each match to `touched`, and return their number. Some candidate pads the last stride."""
    offsets, columns, _ = pivots.lists
    count = 0
    for pivot in rows.columns[rows.offsets[row] : rows.offsets[row + 1]]:
        begin = offsets[pivot]
        length = offsets[np.uint64(pivot) + np.uint64(1)] - begin
        for i in range(length):
            touched[np.uint64(count + i)] = columns[np.uint64(begin + i)]
        count += length
    for i in range(STRIDE):
        touched[np.uint64(count + i)] = pivots.first
    return count


@step
def _take_stride(scratch: _Scratch, start: int, first: int, factors: F64Array) -> None:
    """Move the sums of a stride of `touched` to `totals`. A candidate that comes again finds 0."""
    sums, touched, _, totals, taken = scratch
    for at in range(0, STRIDE, 4):
        a, b, c, d = _four(touched, start + at, first)
        totals[at], sums[a] = sums[a], 0
        totals[at + 1], sums[b] = sums[b], 0
        totals[at + 2], sums[c] = sums[c], 0
        totals[at + 3], sums[d] = sums[d], 0
        if len(factors):
            taken[at], taken[at + 1], taken[at + 2], taken[at + 3] = factors[a], factors[b], factors[c], factors[d]


@step
def _threshold(key: int) -> float:
    """Return a score that every candidate with a better key exceeds."""
    return max(score_of(key) * SLACK, 0.0)


@step
def _fraction(total: int, factor: float, pivots: Pivots, size: int, scale: float) -> tuple[float, float]:
    """Return a candidate's score as a numerator and a denominator, for a query of `size` entries.

    `factor` is the candidate's size or scale.
    """
    bits, minimum, shrinkage = pivots.overlap
    above, below = float(total >> bits), 1.0
    if len(pivots.sizes):  # Jaccard's measure
        below = size + factor - above
    else:
        above *= scale * factor
    if bits:
        count = total & ((1 << bits) - 1)
        above *= count if count >= minimum else 0
        below *= count + shrinkage
    return above, below


@step
def _scan_stride(
    scratch: _Scratch, start: int, pivots: Pivots, factors: F64Array, size: int, scale: float, threshold: float
) -> bool:
    """Clear a stride of `sums`. If one scores above the threshold, return True, and take them for `_make_keys`."""
    sums, touched, _, totals, taken = scratch
    n_above = 0
    for i in range(STRIDE):
        index = np.uint64(start + i)
        above, below = _fraction(sums[index], factors[index] if len(factors) else 1.0, pivots, size, scale)
        n_above += above > threshold * below
    if n_above:
        for i in range(STRIDE):
            touched[i] = pivots.first + start + i
        for i in range(STRIDE):
            totals[i] = sums[np.uint64(start + i)]
        for i in range(STRIDE if len(factors) else 0):
            taken[i] = factors[np.uint64(start + i)]
    for i in range(STRIDE):
        sums[np.uint64(start + i)] = 0
    return n_above > 0


@step
def _make_keys(scratch: _Scratch, start: int, pivots: Pivots, size: int, scale: float, worst: int) -> int:
    """Replace `totals` by their `rankings` keys, and return a bit for each that beats the `worst`."""
    _, touched, _, totals, factors = scratch
    passed = 0
    for i in range(STRIDE):
        above, below = _fraction(totals[i], factors[i], pivots, size, scale)
        key = totals[i] = key_of(above / below, np.int64(touched[np.uint64(start + i)]))
        passed |= int(np.int64((key > worst) & (above > 0)) << i)
    return passed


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
    queries: Queries,
    begin: int,
    end: int,
    n_matches: I64Array,
    pivots: Pivots,
    singles: F32Array,
    scratch: _Scratch,
    best: I64Array,
) -> None:
    """Update `best` for the queries from `begin` up to `end`. A row's first key is its worst.

    The pivots' values are in `singles` if they are float32, so that one compiled kernel serves both types.
    """
    sums, touched, keys = scratch[:3]
    factors = pivots.sizes if len(pivots.sizes) else pivots.scales
    rows, excluded = queries.rows, queries.excluded
    k = np.uint64(best.shape[1])
    max_count = np.uint64(len(keys) - STRIDE)  # the buffer must have space for one more stride
    for row in range(begin, end):
        size = rows.offsets[row + 1] - rows.offsets[row]
        scale = queries.scales[row]
        listing = n_matches[row] + STRIDE < len(touched)
        _add_matches(rows, row, pivots, singles, sums)
        for column in excluded.columns[excluded.offsets[row] : excluded.offsets[row + 1]]:
            if pivots.first <= column < pivots.last:
                sums[np.uint64(column - pivots.first)] = 0

        count = np.uint64(0)
        worst = best[row, 0]
        for key in best[row]:
            keys[count] = key
            count += np.uint64(key > NO_ITEM)
        for start in range(0, _list_matches(rows, row, pivots, touched) if listing else len(sums), STRIDE):
            if listing:
                _take_stride(scratch, start, pivots.first, factors)
            elif not _scan_stride(scratch, start, pivots, factors, size, scale, _threshold(worst)):
                continue
            passed = _make_keys(scratch, start if listing else 0, pivots, size, scale, worst)
            while passed:
                keys[count] = scratch.totals[np.uint64(lowest_bit(passed))]
                count += np.uint64(1)
                passed &= passed - 1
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
        sizes, scales = (np.pad(own, (0, -len(own) % STRIDE)) for own in (pivots.sizes, pivots.scales))
        lists, self._singles = pivots.lists, np.empty(0, np.float32)
        if lists.values.dtype == np.float32:
            lists, self._singles = lists._replace(values=NO_WEIGHTS), lists.values
        self._pivots = pivots._replace(lists=lists, sizes=sizes, scales=scales)

    def _scratch(self, k: int) -> _Scratch:
        local = self._local
        if not hasattr(local, "sums"):
            local.sums = np.zeros(self._width, np.int64)
            local.touched = np.empty(self._width // SCAN_RATIO + STRIDE, np.uint32)
        return _Scratch(
            local.sums,
            local.touched,
            np.empty(3 * k + 2 * STRIDE, np.int64),
            np.empty(STRIDE, np.int64),
            np.ones(STRIDE),
        )

    def offer(self, queries: Queries, best: I64Array, thread_pool: ThreadPool) -> None:
        n_queries, k = queries.rows.n, best.shape[1]
        n_matches = count_products(queries.rows, self._pivots.lists.offsets)
        each = n_matches * MATCH_SECONDS + np.minimum(n_matches, self._width) * SCORE_SECONDS + k * RESULT_SECONDS
        elapsed = np.cumsum(np.append(0, each))
        seconds = float(elapsed[-1])

        def job(first: int, last: int) -> None:
            # `first` and `last` cut the time into even parts. Find the queries that fall into this one.
            begin, end = elapsed[:-1].searchsorted((seconds * (first / n_queries), seconds * (last / n_queries)))
            _match(queries, begin, end, n_matches, self._pivots, self._singles, self._scratch(k), best)

        spread_range(thread_pool, n_queries, seconds, job)
