"""Each vertex's personalised PageRank in the public graph, cut to its largest entries.

By Jeh and Widom's decomposition (WWW 2003), a vertex's vector is 1 − d at itself, plus d times the mean of its
neighbours' vectors. That step is a sparse product, of which only the best entries of each row are kept. A walk that
meets a dead end stops. A restart there would only scale its vector, by the inverse of its *mass*.
"""

import math
from typing import NamedTuple

import numpy as np

from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels.bfs.host.bounds import neighbour_sums
from coresift.kernels.edges import NO_WEIGHTS, UNIT, Pivots, Queries, get_backend
from coresift.kernels.rankings import NO_ITEM, decode_in_place
from coresift.kernels.sparse import CSR, MutableCSR
from coresift.kernels.sparse.cuts import cut_blocks
from coresift.kernels.types import F32Array, F64Array, Vertices

WALKS_LEFT = 0.1  # the share of walks that are longer than the steps taken. They count where they are then
MASS_ERROR = 1e-4
MATCH_SECONDS = 1e-9  # of one core
SLOT_BYTES = 16  # for an entry of a vector, and the one that replaces it
MAX_BATCH_ENTRIES = 2**20
BATCH_ENTRY_BYTES = 48  # for an arc or a slot of a batch of vertices, with the temporary copies


class Vectors(NamedTuple):
    lists: CSR
    """Row v is the vector of vertex v, in float32. Row n + v has only 1 at v."""
    masses: F64Array
    """The sum of each vector before it was cut."""
    own: F32Array
    """Each vector's entry for its own vertex."""
    damping: float


def count_steps(damping: float, share_left: float) -> int:
    """Return the steps after which at most a share of the walks go on."""
    return math.ceil(math.log(share_left, damping)) if damping > share_left else 1


def with_singletons(rows: CSR) -> CSR:
    """Append a row for each vertex, which lists only itself. A query can then add to any one score."""
    ones = np.ones(rows.n if len(rows.values) else 0, rows.values.dtype)
    offsets = np.append(rows.offsets, rows.offsets[-1] + 1 + np.arange(rows.n))
    return CSR(offsets, np.append(rows.columns, np.arange(rows.n, dtype=np.uint32)), np.append(rows.values, ones))


def _masses(rows: CSR, damping: float, executor: SerialExecutor) -> F64Array:
    offsets = rows.offsets.view(np.uint64)
    arcs, shares = MutableCSR(offsets[:-1], offsets[1:], rows.columns), damping / rows.counts.clip(min=1)
    masses, sums = np.ones(rows.n), np.empty(rows.n)
    for _ in range(count_steps(damping, MASS_ERROR)):
        neighbour_sums(arcs, masses, sums)
        masses = 1 - damping + shares * sums
        executor.tick(0)
    return masses


def _decomposition(rows: CSR, first: int, last: int, damping: float) -> Queries:
    """Return the queries for the vectors of some vertices."""
    offsets, neighbours, _ = own = rows.run(first, last)
    shares = (damping * UNIT / own.counts.clip(min=1)).repeat(own.counts)
    columns = np.insert(neighbours, offsets[:-1], rows.n + np.arange(first, last))
    terms = CSR(offsets + np.arange(len(offsets)), columns, np.insert(shares, offsets[:-1], (1 - damping) * UNIT))
    nobody = CSR(np.zeros_like(offsets), neighbours[:0], NO_WEIGHTS)
    return Queries(terms, np.full(own.n, 1 / UNIT), nobody)


def _step(rows: CSR, lists: CSR, size: int, damping: float, batch_entries: int, executor: SerialExecutor) -> CSR:
    """Return the vectors one step after `lists`, in the same form."""
    n, hardware = rows.n, executor.device.open()
    matcher = get_backend(hardware).matcher(hardware, Pivots(lists, 0, n, NO_WEIGHTS))
    offsets = np.zeros(2 * n + 1, np.int64)
    columns, values = np.empty(n * (size + 1), np.uint32), np.empty(n * (size + 1), np.float32)
    for first, last in cut_blocks(rows.counts + size, batch_entries):
        keys = np.full((last - first, size), NO_ITEM)
        matcher.offer(_decomposition(rows, first, last, damping), keys, executor)
        found, scores = decode_in_place(keys, executor)
        is_found = found >= 0
        offsets[first + 1 : last + 1] = offsets[first] + np.cumsum(is_found.sum(axis=1))
        own = slice(offsets[first], offsets[last])
        columns[own], values[own] = found[is_found], scores[is_found]
    offsets[n:] = offsets[n] + np.arange(n + 1)
    end = offsets[-1]
    columns[end - n : end], values[end - n : end] = np.arange(n), 1
    return CSR(offsets, columns[:end], values[:end])


def _own_entries(lists: CSR, n: int, damping: float, batch_entries: int) -> F32Array:
    own = np.full(n, 1 - damping, np.float32)
    for first, last in cut_blocks(lists.counts[:n], batch_entries):
        some = lists.run(first, last)
        is_own = some.columns == np.arange(first, last, dtype=np.uint32).repeat(some.counts)
        own[some.columns[is_own]] = some.values[is_own]
    return own


def pagerank_vectors(rows: CSR, executor: SerialExecutor, size: int, damping: float, free_bytes: int) -> Vectors:
    """Return vectors of at most `size` entries, for a graph without loops or repeats. Batches take `free_bytes`."""
    batch_entries = min(free_bytes // BATCH_ENTRY_BYTES, MAX_BATCH_ENTRIES)
    vertices: Vertices = np.arange(rows.n, dtype=np.uint32)
    lists = with_singletons(CSR(np.arange(rows.n + 1), vertices, np.ones(rows.n, np.float32)))
    for _ in range(count_steps(damping, WALKS_LEFT)):
        lists = _step(rows, lists, size, damping, batch_entries, executor)
        executor.tick(1)
    own = _own_entries(lists, rows.n, damping, batch_entries)
    return Vectors(lists.mapped(np.copy), _masses(rows, damping, executor), own, damping)
