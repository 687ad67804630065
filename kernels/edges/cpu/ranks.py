"""A step of PageRank. Each vertex sums the shares of its tails in fixed point, so the order of arcs does not matter.

Held arcs are sorted into buckets by head. A thread adds up a bucket, and updates its vertices while their sums are in
cache. Streamed arcs are split among the threads as they come, and each thread has its own sums for their heads.
"""

from bisect import bisect_left
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.edges import UNIT, Arcs, PageRankInputs
from coresift.kernels.edges.host import initial_dangling_rank, inverse_strengths
from coresift.kernels.edges.host.arcs import empty
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.jit import kernel, step
from coresift.kernels.jobs import spread_range
from coresift.kernels.types import F64Array, I64Array

BUCKET_BITS = 7  # scattering into more buckets outgrows the TLB
MIN_JOB_ARCS = 2**16  # fewer streamed arcs do not pay for a thread and its sums
ARC_SECONDS, VERTEX_SECONDS = 5e-10, 1e-9  # of one core
VERTEX_COST = 2  # of updating a vertex, in arcs

Shares = NDArray[Any]
"""float64 if arcs have weights. Otherwise int64: a share is then rounded once for its vertex, and not for each arc."""


class _StepParams(NamedTuple):
    damping: float
    dangling_rank: float
    momentum: float
    rounds_shares: bool


class _Buckets(NamedTuple):
    """The held arcs. Bucket b has those from ``bounds[b]`` up to ``bounds[b + 1]``."""

    arcs: Arcs
    bounds: I64Array
    first: int
    """The first head of bucket 0."""
    shift: int
    """A bucket has 2 to this power of heads."""


class _Vertices(NamedTuple):
    """A number for each vertex of the interval. `restart` and `dangling` may both have just one, for all."""

    inverse_strengths: F64Array
    restart: F64Array
    dangling: F64Array
    sums: I64Array
    """What has arrived in this step. Between steps, 0."""
    ranks: F64Array
    previous: F64Array


@kernel
def _flow(arcs: Arcs, shares: Shares, first: int, sums: I64Array) -> None:
    """Add each tail's share to its head's sum. `sums` start at the vertex `first`."""
    tails, heads, weights = arcs
    if len(weights):
        for arc in range(len(tails)):
            sums[np.uint64(heads[arc] - first)] += np.int64(np.rint(shares[tails[arc]] * weights[arc]))
    else:
        for arc in range(len(tails)):
            sums[np.uint64(heads[arc] - first)] += np.int64(shares[tails[arc]])


@step
def _update_ranks(vertices: _Vertices, first: int, last: int, params: _StepParams, shares: Shares) -> tuple[int, int]:
    """Turn sums into ranks, which go over the previous ones, and shares. Return the change and the dangling rank."""
    damping, dangling_rank, momentum, rounds_shares = params
    uniform = len(vertices.restart) == 1
    uniform_restart, uniform_dangling = vertices.restart[0], vertices.dangling[0]
    change, new_dangling_rank = np.int64(0), np.int64(0)
    for v in range(np.uint64(first), np.uint64(last)):
        arrived = vertices.sums[v] * (1 / UNIT) + dangling_rank * (
            uniform_dangling if uniform else vertices.dangling[v]
        )
        rank = damping * arrived + (1 - damping) * (uniform_restart if uniform else vertices.restart[v])
        change += np.int64(np.rint(abs(rank - vertices.ranks[v]) * UNIT))
        rank += momentum * (rank - vertices.previous[v])
        new_dangling_rank += np.int64(np.rint(rank * UNIT)) * (vertices.inverse_strengths[v] == 0)
        share = rank * vertices.inverse_strengths[v]
        vertices.previous[v] = rank
        shares[v] = np.rint(share) if rounds_shares else share
        vertices.sums[v] = 0
    return int(change), int(new_dangling_rank)


@kernel
def _step_buckets(
    buckets: _Buckets, begin: int, end: int, vertices: _Vertices, params: _StepParams, shares: Shares, new: Shares
) -> tuple[int, int]:
    """Finish the step for some buckets, and write their `new` shares. Return the change and the dangling rank."""
    tails, heads, weights = buckets.arcs
    change, dangling_rank = 0, 0
    for bucket in range(begin, end):
        own = slice(buckets.bounds[bucket], buckets.bounds[bucket + 1])
        _flow(Arcs(tails[own], heads[own], weights[own]), shares, buckets.first, vertices.sums)
        last = min((bucket + 1) << buckets.shift, len(new))
        bucket_change, bucket_dangling_rank = _update_ranks(vertices, bucket << buckets.shift, last, params, new)
        change += bucket_change
        dangling_rank += bucket_dangling_rank
    return change, dangling_rank


@kernel
def _count_buckets(arcs: Arcs, first: int, shift: int, counts: I64Array) -> None:
    for head in arcs.heads:
        counts[np.uint64((head - first) >> shift)] += 1


@kernel
def _fill_buckets(arcs: Arcs, first: int, shift: int, cursors: I64Array, out: Arcs) -> None:
    for arc in range(len(arcs.tails)):
        bucket = np.uint64((arcs.heads[arc] - first) >> shift)
        index = np.uint64(cursors[bucket])
        cursors[bucket] += 1
        out.tails[index], out.heads[index] = arcs.tails[arc], arcs.heads[arc]
        if len(out.weights):
            out.weights[index] = arcs.weights[arc]


@kernel
def _add_rows(table: I64Array, first: int, last: int, sums: I64Array) -> None:
    for row in range(len(table)):
        for v in range(np.uint64(first), np.uint64(last)):
            sums[v] += table[row, v]


def sorted_graph(hardware: Hardware, n: int, edges: Arcs, directed: bool) -> None:
    """Buckets cost less than a sort, and a graph keeps its degrees between calls."""


class PageRankState:
    """Implements `edges.PageRankState`. A step reads one array of shares and writes another, and then they swap."""

    def __init__(self, hardware: Hardware, n: int, inputs: PageRankInputs) -> None:
        self._first = inputs.first
        self._size = len(inputs.strengths)
        self._own = slice(self._first, self._first + self._size)
        self._weighted = inputs.weighted
        self.dangling_rank = initial_dangling_rank(inputs)

        restart, dangling = map(np.array, np.broadcast_arrays(inputs.restart, inputs.dangling))
        inverses = inverse_strengths(inputs)
        ranks = np.broadcast_to(inputs.start, self._size).copy()
        previous = np.array(ranks if inputs.previous is None else inputs.previous)
        self._vertices = _Vertices(inverses, restart, dangling, np.zeros(self._size, np.int64), ranks, previous)

        self.shares, self._next_shares = np.zeros((2, n), np.float64 if self._weighted else np.int64)
        shares = np.multiply(ranks, inverses, out=self._next_shares[self._own].view(np.float64))  # saves a temporary
        self.shares[self._own] = shares if self._weighted else np.rint(shares, out=shares)
        self.hold(())

    def hold(self, runs: Iterable[Arcs]) -> None:
        runs = list(runs)
        shift = max(self._size.bit_length() - BUCKET_BITS, 0)
        first_heads = np.append(np.arange(0, self._size, 1 << shift), self._size)
        # Counted two entries on and filled one entry on, the cursors end up as the bounds.
        bounds = np.zeros(len(first_heads) + 1, np.int64)
        for run in runs:
            _count_buckets(run, self._first, shift, bounds[2:])
        np.cumsum(bounds, out=bounds)
        held = empty(int(bounds[-1]), self._weighted)
        for run in runs:
            _fill_buckets(run, self._first, shift, bounds[1:], held)
        self._buckets = _Buckets(held, bounds[:-1], self._first, shift)
        self._work_before = (bounds[:-1] + first_heads * VERTEX_COST).tolist()  # each bucket, in arcs

    def _flow_streamed(self, arcs: Arcs, thread_pool: ThreadPool) -> None:
        """Add the tails' shares to the sums. The first job does so directly, and the others into sums of their own."""
        lowest, highest = int(arcs.heads.min()), int(arcs.heads.max())
        width = highest + 1 - lowest
        n_jobs = max(min(thread_pool.threads, arcs.size // max(MIN_JOB_ARCS, width)), 1)
        sums = self._vertices.sums[lowest - self._first :]
        private = np.zeros((n_jobs - 1, width), np.int64)

        def flow(job: int) -> None:
            own = arcs.run(arcs.size * job // n_jobs, arcs.size * (job + 1) // n_jobs)
            _flow(own, self.shares, lowest, private[job - 1] if job else sums)

        thread_pool.spread(flow, n_jobs)
        seconds = private.size * VERTEX_SECONDS
        spread_range(thread_pool, width, seconds, lambda first, last: _add_rows(private, first, last, sums))

    def step(
        self, runs: Iterable[Arcs], damping: float, dangling_rank: int, momentum: float, thread_pool: ThreadPool
    ) -> int:
        for run in runs:
            self._flow_streamed(run, thread_pool)
        params = _StepParams(damping, dangling_rank / UNIT, momentum, rounds_shares=not self._weighted)
        vertices = self._vertices
        work = self._work_before
        new_shares = self._next_shares[self._own]
        totals = [(0, 0)]

        def job(first: int, last: int) -> None:
            begin, end = bisect_left(work, first), bisect_left(work, last)
            totals.append(_step_buckets(self._buckets, begin, end, vertices, params, self.shares, new_shares))

        spread_range(thread_pool, work[-1], work[-1] * ARC_SECONDS, job)
        self._vertices = vertices._replace(ranks=vertices.previous, previous=vertices.ranks)
        self.shares, self._next_shares = self._next_shares, self.shares
        change, self.dangling_rank = map(sum, zip(*totals, strict=True))
        return int(change)

    def ranks(self, newest: bool) -> F64Array:
        return self._vertices.ranks if newest else self._vertices.previous
