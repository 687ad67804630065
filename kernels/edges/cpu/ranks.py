"""A step of PageRank, in fixed point.

Held arcs are dealt into buckets by head, so that a thread has a bucket's sums to itself, and in cache. Arcs that only
pass by are cut as they come, and each thread has its own sums for their interval.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from coresift.kernels.bfs import Integers, Reals
from coresift.kernels.edges import UNIT, Arcs, Surfing
from coresift.kernels.edges.host import inverses_of, lost_at_start
from coresift.kernels.edges.host.arcs import empty
from coresift.kernels.hardware import Crew, Hardware
from coresift.kernels.jit import kernel
from coresift.kernels.jobs import spread_range

BUCKET_BITS = 7  # dealing into more buckets outgrows the TLB
FEWEST_ARCS = 2**16  # for a job of its own
ARC_SECONDS, VERTEX_SECONDS = 1e-9, 1e-9


class _State(NamedTuple):
    inverses: Reals
    sums: Integers
    ranks: Reals
    former: Reals
    shares: Reals


@kernel
def _flow(arcs: Arcs, shares: Reals, first: int, sums: Integers) -> None:
    tails, heads, weights = arcs
    if len(weights):
        for arc in range(len(tails)):
            sums[np.uint64(heads[arc] - first)] += np.int64(np.rint(shares[tails[arc]] * weights[arc]))
    else:
        for arc in range(len(tails)):
            sums[np.uint64(heads[arc] - first)] += np.int64(np.rint(shares[tails[arc]]))


@kernel
def _settle(
    state: _State, restart: Reals, rescue: Reals, first: int, last: int, damping: float, lost: float, momentum: float
) -> tuple[int, int]:
    """Write the new ranks over the former ones. Return the change, and the rank at dead ends."""
    change, dead = 0, 0
    even, even_restart, even_rescue = len(restart) == 1, restart[0], rescue[0]
    for v in range(np.uint64(first), np.uint64(last)):
        arrived = state.sums[v] * (1 / UNIT) + lost * (even_rescue if even else rescue[v])
        rank = damping * arrived + (1 - damping) * (even_restart if even else restart[v])
        change += np.int64(np.rint(abs(rank - state.ranks[v]) * UNIT))
        rank += momentum * (rank - state.former[v])
        dead += np.int64(np.rint(rank * UNIT)) if state.inverses[v] == 0 else 0
        state.former[v], state.shares[v], state.sums[v] = rank, rank * state.inverses[v], 0
    return change, dead


@kernel
def _count(arcs: Arcs, first: int, shift: int, counts: Integers) -> None:
    for head in arcs.heads:
        counts[np.uint64(head - first >> shift)] += 1


@kernel
def _deal(arcs: Arcs, first: int, shift: int, free: Integers, out: Arcs) -> None:
    for arc in range(len(arcs.tails)):
        bucket = np.uint64(arcs.heads[arc] - first >> shift)
        place = np.uint64(free[bucket])
        free[bucket] += 1
        out.tails[place], out.heads[place] = arcs.tails[arc], arcs.heads[arc]
        if len(out.weights):
            out.weights[place] = arcs.weights[arc]


@kernel
def _collect(spare: Integers, first: int, last: int, sums: Integers) -> None:
    for row in range(len(spare)):
        for v in range(np.uint64(first), np.uint64(last)):
            sums[v] += spare[row, v]


class Surfer:
    def __init__(self, hardware: Hardware, n: int, surfing: Surfing) -> None:
        self._first, self._size, self.shares = surfing.first, len(surfing.strengths), np.zeros(n)
        self._restart, self._rescue = map(np.ascontiguousarray, np.broadcast_arrays(surfing.restart, surfing.rescue))
        inverses, ranks = inverses_of(surfing), np.broadcast_to(surfing.start, self._size).copy()
        own = np.multiply(ranks, inverses, out=self.shares[self._first : self._first + self._size])
        self._state = _State(inverses, np.zeros(self._size, np.int64), ranks, ranks.copy(), own)
        self.lost, self._held, self._bounds = lost_at_start(surfing), empty(0, False), np.zeros(1, np.int64)

    def hold(self, runs: Iterable[Arcs]) -> None:
        runs, shift = list(runs), max(self._size.bit_length() - BUCKET_BITS, 0)
        bounds = np.zeros(2**BUCKET_BITS + 2, np.int64)
        for run in runs:
            _count(run, self._first, shift, bounds[2:])
        self._held = empty(int(np.cumsum(bounds, out=bounds)[-1]), any(len(run.weights) for run in runs))
        for run in runs:
            _deal(run, self._first, shift, bounds[1:], self._held)
        self._bounds = bounds[:-1]

    def _flow_held(self, crew: Crew) -> None:
        def job(begin: int, end: int) -> None:
            first, last = self._bounds[self._bounds.searchsorted((begin, end))]
            _flow(self._held.run(first, last), self.shares, self._first, self._state.sums)

        spread_range(crew, self._held.size, self._held.size * ARC_SECONDS, job)

    def _flow_passing(self, run: Arcs, crew: Crew) -> None:
        lowest, highest = int(run.heads.min()), int(run.heads.max())
        width = highest + 1 - lowest
        jobs = max(min(crew.threads, run.size // max(FEWEST_ARCS, width)), 1)
        sums, spare = self._state.sums[lowest - self._first :], np.zeros((jobs - 1, width), np.int64)

        def job(i: int) -> None:
            own = run.run(run.size * i // jobs, run.size * (i + 1) // jobs)
            _flow(own, self.shares, lowest, spare[i - 1] if i else sums)

        crew.spread(job, jobs)
        spread_range(crew, width, spare.size * VERTEX_SECONDS, lambda first, last: _collect(spare, first, last, sums))

    def step(self, runs: Iterable[Arcs], damping: float, lost: int, momentum: float, crew: Crew) -> int:
        self._flow_held(crew)
        for run in runs:
            self._flow_passing(run, crew)
        state, totals = self._state, [(0, 0)]

        def job(first: int, last: int) -> None:
            totals.append(_settle(state, self._restart, self._rescue, first, last, damping, lost / UNIT, momentum))

        spread_range(crew, self._size, self._size * VERTEX_SECONDS, job)
        self._state = state._replace(ranks=state.former, former=state.ranks)
        change, self.lost = map(sum, zip(*totals, strict=True))
        return int(change)

    def ranks(self, newest: bool) -> Reals:
        return self._state.ranks if newest else self._state.former
