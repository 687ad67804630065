"""The inverse P of XXᵀ + λI, for a sparse X. Rows with one entry, of which long tails have many, are eliminated first.

Call such a row a *leaf*, its column a *hub*, and the other rows the *core*. Let t be λ plus the squares of a column's
leaves. By Schur's complement, the core's block of P is the inverse of the core's own Gram matrix plus λI, with each
column weighed by λ / t. So only that block takes cubic work. The rest follows from sparse products: the row of a leaf
with the value x is −x / t times the sum of the core's rows of P, each times its entry in the hub. To that, the inverse
of the hub's leaves alone is added, which is (I − xxᵀ / t) / λ.
"""

from typing import NamedTuple

import numpy as np

from coresift.kernels.dense.cpu.inverse import invert
from coresift.kernels.dense.cpu.products import SPARSE_SECONDS, dense_product
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.jit import kernel
from coresift.kernels.jobs import ONE_THREAD, spread_range
from coresift.kernels.sparse import CSR, sorts
from coresift.kernels.types import F32Array, F64Array, I64Array
from coresift.kernels.vectors import prefetch

MIN_LEAVES = 256  # each saves 3 n² operations, and filling in the inverse takes as long as several hundred n²
BATCH = 64  # rows of the inverse that a job fills in
AHEAD = 2  # columns. Those of a row lie anywhere in memory


class _Leaves(NamedTuple):
    """The leaves, in the order of their hubs."""

    rows: I64Array
    hubs: I64Array
    """Each one's row in `links`."""
    values: F64Array
    totals: F64Array
    """The t of each one's hub."""
    links: CSR
    """For each hub, its entries in the core, by their positions there."""


@kernel
def _add_lower(rows: CSR, begin: int, end: int, transposed: CSR, out: F32Array) -> None:
    """Add the lower triangle of ``rows @ transposed``. The rows of `transposed` ascend."""
    offsets, columns, values = transposed
    for row in range(begin, end):
        sums, last = out[row], rows.offsets[row + 1] - 1
        for entry in range(rows.offsets[row], last + 1):
            inner, value = np.uint64(rows.columns[entry]), rows.values[entry]
            at, stop = offsets[inner], offsets[inner + np.uint64(1)]
            prefetch(offsets, rows.columns[min(entry + 4 * AHEAD, last)])
            to_later = offsets[rows.columns[min(entry + AHEAD, last)]] - at
            while at + 4 <= stop and columns[np.uint64(at + 3)] <= row:
                prefetch(columns, at + to_later)
                prefetch(values, at + to_later)
                for i in range(4):
                    sums[columns[np.uint64(at + i)]] += value * values[np.uint64(at + i)]
                at += 4
            while at < stop and columns[np.uint64(at)] <= row:
                sums[columns[np.uint64(at)]] += value * values[np.uint64(at)]
                at += 1


def _invert_product(rows: CSR, transposed: CSR, penalty: float, out: F32Array, thread_pool: ThreadPool) -> None:
    """Replace the zeros of `out` by the inverse of ``rows @ transposed + penalty * I``, which is symmetric."""
    seconds = float(np.square(transposed.counts, dtype=np.float64).sum()) / 2 * SPARSE_SECONDS
    spread_range(thread_pool, rows.n, seconds, lambda begin, end: _add_lower(rows, begin, end, transposed, out))
    out[np.diag_indices(rows.n)] += np.float32(penalty)
    invert(out, thread_pool)


def _fill_core(hardware: Hardware, core: I64Array, leaves: _Leaves, inverse: F32Array, thread_pool: ThreadPool) -> None:
    """Complete the core's rows, each of which starts with its part of the core's block."""
    sources, factors = np.empty(len(inverse), np.int64), np.ones(len(inverse), np.float32)
    sources[core] = np.arange(len(core))
    sources[leaves.rows] = len(core) + leaves.hubs
    factors[leaves.rows] = -leaves.values / leaves.totals

    def job(number: int) -> None:
        rows = core[number * BATCH : (number + 1) * BATCH]
        own = inverse[rows, : len(core)]
        by_hub = dense_product(hardware, leaves.links, np.ascontiguousarray(own.T), ONE_THREAD)
        inverse[rows] = np.hstack([own, by_hub.T]).take(sources, axis=1) * factors

    thread_pool.spread(job, -(-len(core) // BATCH))


def _fill_leaves(
    hardware: Hardware, core: I64Array, leaves: _Leaves, penalty: float, inverse: F32Array, thread_pool: ThreadPool
) -> None:
    """Write the leaves' rows, from the core's."""
    links = leaves.links._replace(columns=core.astype(np.uint32)[leaves.links.columns])

    def job(number: int) -> None:
        first, last = number * BATCH, min((number + 1) * BATCH, links.n)
        by_hub = dense_product(hardware, links.run(first, last), inverse, ONE_THREAD)
        own = slice(*leaves.hubs.searchsorted([first, last]))
        rows, hubs = leaves.rows[own], leaves.hubs[own] - first
        values, totals = leaves.values[own], leaves.totals[own]
        factors = -values / totals
        diagonal = factors * by_hub[hubs, rows] + (1 + factors * values) / penalty  # in float64, since it cancels
        by_hub[hubs, rows] += values / penalty
        for row, hub, factor in zip(rows, hubs, factors.astype(np.float32), strict=True):
            np.multiply(by_hub[hub], factor, out=inverse[row])
        inverse[rows, rows] = diagonal

    thread_pool.spread(job, -(-links.n // BATCH))


def gram_inverse(hardware: Hardware, rows: CSR, n_columns: int, penalty: float, thread_pool: ThreadPool) -> F32Array:
    inverse = np.zeros((rows.n, rows.n), np.float32)
    is_leaf = rows.counts == 1
    if np.count_nonzero(is_leaf) < MIN_LEAVES:
        _invert_product(rows, sorts.transposed(rows, n_columns), penalty, inverse, thread_pool)
        return inverse

    core, leaf_rows = np.flatnonzero(~is_leaf), np.flatnonzero(is_leaf)
    leaf_rows = leaf_rows[np.argsort(rows.columns[rows.offsets[leaf_rows]], kind="stable")]
    entries = rows.offsets[leaf_rows]
    columns, values = rows.columns[entries], rows.values[entries].astype(np.float64)
    totals = np.asarray(penalty + np.bincount(columns, np.square(values), n_columns), np.float64)
    hub_columns, hubs = np.unique(columns, return_inverse=True)
    core_rows = sorts.take_rows(rows, core)
    transposed = sorts.transposed(core_rows, n_columns)
    leaves = _Leaves(
        leaf_rows, hubs, values, totals[columns], sorts.take_rows(transposed, hub_columns.astype(np.int64))
    )

    # The core's block borrows the front of the result. Its rows only move back, so the last goes first.
    block = inverse.reshape(-1)[: len(core) ** 2].reshape(len(core), len(core))
    weighed = core_rows._replace(values=core_rows.values * (penalty / totals).astype(np.float32)[core_rows.columns])
    _invert_product(weighed, transposed, penalty, block, thread_pool)
    for position in reversed(range(len(core))):
        inverse[core[position], : len(core)] = block[position]
    _fill_core(hardware, core, leaves, inverse, thread_pool)
    _fill_leaves(hardware, core, leaves, penalty, inverse, thread_pool)
    return inverse
