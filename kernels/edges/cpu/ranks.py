"""A step of PageRank, in fixed point.

Held arcs are dealt into buckets by head. A thread adds up a bucket, and settles its vertices while their sums are in
cache. Arcs that only pass by are cut as they come, and each thread has its own sums for their interval.
"""

from bisect import bisect_left
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.edges import UNIT, Arcs, Surfing
from coresift.kernels.edges.host import inverses_of, lost_at_start
from coresift.kernels.edges.host.arcs import empty
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.jit import kernel, step
from coresift.kernels.jobs import spread_range
from coresift.kernels.types import F64Array, I64Array

BUCKET_BITS = 7  # dealing into more buckets outgrows the TLB
FEWEST_ARCS = 2**16  # for a job of its own
ARC_SECONDS, VERTEX_SECONDS = 5e-10, 1e-9

Orders = tuple[float, float, float]
"""The damping, the rank at dead ends, and the momentum."""


class _Held(NamedTuple):
    arcs: Arcs
    bounds: I64Array
    first: int
    shift: int
    """A bucket has 2 to this power of vertices."""


class _State(NamedTuple):
    inverses: F64Array
    restart: F64Array
    rescue: F64Array
    sums: I64Array
    ranks: F64Array
    former: F64Array


@kernel
def _flow(arcs: Arcs, shares: NDArray[Any], first: int, sums: I64Array) -> None:
    tails, heads, weights = arcs
    if len(weights):
        for arc in range(len(tails)):
            sums[np.uint64(heads[arc] - first)] += np.int64(np.rint(shares[tails[arc]] * weights[arc]))
    else:
        for arc in range(len(tails)):
            sums[np.uint64(heads[arc] - first)] += np.int64(shares[tails[arc]])


@step
def _settle(state: _State, first: int, last: int, orders: Orders, whole: bool, shares: NDArray[Any]) -> tuple[int, int]:
    """Write the new ranks over the former ones. Return the change, and the rank at dead ends."""
    (damping, lost, momentum), change, dead = orders, np.int64(0), np.int64(0)
    even, even_restart, even_rescue = len(state.restart) == 1, state.restart[0], state.rescue[0]
    for v in range(np.uint64(first), np.uint64(last)):
        arrived = state.sums[v] * (1 / UNIT) + lost * (even_rescue if even else state.rescue[v])
        rank = damping * arrived + (1 - damping) * (even_restart if even else state.restart[v])
        change += np.int64(np.rint(abs(rank - state.ranks[v]) * UNIT))
        rank += momentum * (rank - state.former[v])
        dead += np.int64(np.rint(rank * UNIT)) * (state.inverses[v] == 0)
        share = rank * state.inverses[v]
        state.former[v], shares[v], state.sums[v] = rank, np.rint(share) if whole else share, 0
    return int(change), int(dead)


@kernel
def _finish(
    held: _Held,
    begin: int,
    end: int,
    state: _State,
    orders: Orders,
    shares: NDArray[Any],
    new: NDArray[Any],
    whole: bool,
) -> tuple[int, int]:
    change, dead, (tails, heads, weights) = 0, 0, held.arcs
    for bucket in range(begin, end):
        own = slice(held.bounds[bucket], held.bounds[bucket + 1])
        _flow(Arcs(tails[own], heads[own], weights[own]), shares, held.first, state.sums)
        last = min(bucket + 1 << held.shift, len(new))
        more, lost = _settle(state, bucket << held.shift, last, orders, whole, new)
        change, dead = change + more, dead + lost
    return change, dead


@kernel
def _count(arcs: Arcs, first: int, shift: int, counts: I64Array) -> None:
    for head in arcs.heads:
        counts[np.uint64(head - first >> shift)] += 1


@kernel
def _deal(arcs: Arcs, first: int, shift: int, free: I64Array, out: Arcs) -> None:
    for arc in range(len(arcs.tails)):
        bucket = np.uint64(arcs.heads[arc] - first >> shift)
        place = np.uint64(free[bucket])
        free[bucket] += 1
        out.tails[place], out.heads[place] = arcs.tails[arc], arcs.heads[arc]
        if len(out.weights):
            out.weights[place] = arcs.weights[arc]


@kernel
def _collect(spare: I64Array, first: int, last: int, sums: I64Array) -> None:
    for row in range(len(spare)):
        for v in range(np.uint64(first), np.uint64(last)):
            sums[v] += spare[row, v]


class Surfer:
    """Without weights, shares are rounded once for each vertex, and not for each arc."""

    def __init__(self, hardware: Hardware, n: int, surfing: Surfing) -> None:
        self._first, self._size, self._weighted = surfing.first, len(surfing.strengths), surfing.weighted
        self._own, self.lost = slice(self._first, self._first + self._size), lost_at_start(surfing)
        restart, rescue = map(np.array, np.broadcast_arrays(surfing.restart, surfing.rescue))
        inverses, ranks = inverses_of(surfing), np.broadcast_to(surfing.start, self._size).copy()
        self._state = _State(inverses, restart, rescue, np.zeros(self._size, np.int64), ranks, ranks.copy())
        self.shares, self._coming = np.zeros((2, n), np.float64 if self._weighted else np.int64)
        first = np.multiply(ranks, inverses, out=self._coming[self._own].view(np.float64))
        self.shares[self._own] = first if self._weighted else np.rint(first, out=first)
        self.hold(())

    def hold(self, runs: Iterable[Arcs]) -> None:
        runs, shift = list(runs), max(self._size.bit_length() - BUCKET_BITS, 0)
        firsts = np.append(np.arange(0, self._size, 1 << shift), self._size)
        bounds = np.zeros(len(firsts) + 1, np.int64)
        for run in runs:
            _count(run, self._first, shift, bounds[2:])
        held = empty(int(np.cumsum(bounds, out=bounds)[-1]), self._weighted)
        for run in runs:
            _deal(run, self._first, shift, bounds[1:], held)
        self._held = _Held(held, bounds[:-1], self._first, shift)
        self._work = (bounds[:-1] + firsts * 2).tolist()  # before each bucket, in arcs

    def _flow_passing(self, run: Arcs, thread_pool: ThreadPool) -> None:
        lowest, highest = int(run.heads.min()), int(run.heads.max())
        width = highest + 1 - lowest
        jobs = max(min(thread_pool.threads, run.size // max(FEWEST_ARCS, width)), 1)
        sums, spare = self._state.sums[lowest - self._first :], np.zeros((jobs - 1, width), np.int64)

        def job(i: int) -> None:
            own = run.run(run.size * i // jobs, run.size * (i + 1) // jobs)
            _flow(own, self.shares, lowest, spare[i - 1] if i else sums)

        thread_pool.spread(job, jobs)
        spread_range(
            thread_pool, width, spare.size * VERTEX_SECONDS, lambda first, last: _collect(spare, first, last, sums)
        )

    def step(self, runs: Iterable[Arcs], damping: float, lost: int, momentum: float, thread_pool: ThreadPool) -> int:
        for run in runs:
            self._flow_passing(run, thread_pool)
        state, work, orders, totals = self._state, self._work, (damping, lost / UNIT, momentum), [(0, 0)]
        shares = self.shares, self._coming[self._own], not self._weighted

        def job(first: int, last: int) -> None:
            totals.append(
                _finish(self._held, bisect_left(work, first), bisect_left(work, last), state, orders, *shares)
            )

        spread_range(thread_pool, work[-1], work[-1] * ARC_SECONDS, job)
        self._state = state._replace(ranks=state.former, former=state.ranks)
        self.shares, self._coming = self._coming, self.shares
        change, self.lost = map(sum, zip(*totals, strict=True))
        return int(change)

    def ranks(self, newest: bool) -> F64Array:
        return self._state.ranks if newest else self._state.former
