"""Shortest paths from 64 sources at once, one lane each, by correcting labels (after Yanagisawa, IPDPS 2010).

A vertex whose distances fell waits under the least of those, and then relaxes its arcs for all lanes. That least is
final, as in Dijkstra's search, so a vertex is scanned at most once for each lane. Near sources share most scans.
"""

import threading
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.kernels import vectors as v
from coresift.kernels.bfs import HARMONIC, LENGTHS_BATCH, REACHED, TOTAL, Tick, Weighted
from coresift.kernels.hardware import Hardware
from coresift.kernels.heap import Heap, new_heap, offer, pop
from coresift.kernels.jit import Integer, kernel, step
from coresift.kernels.memory import require
from coresift.kernels.types import F64Array, I64Array, Vertices
from coresift.kernels.vectors import Vector

LANES = LENGTHS_BATCH
ALL_LANES = (True,) * (LANES // v.DOUBLES)
ARCS_PER_RETURN = 2_000_000  # about 0.05 s between chances to show progress and to stop

# Places in Batch.state
FIRST, WAITING, TOUCHED = range(3)


class Batch(NamedTuple):
    """One thread's searches in progress. Between batches, all distances are infinite."""

    distances: F64Array
    heap: Heap
    is_touched: NDArray[np.bool_]
    touched: Vertices
    state: I64Array


@step
def _lower(batch: Batch, u: Integer, key: float) -> None:
    state = batch.state
    batch.touched[np.uint64(state[TOUCHED])] = u
    state[TOUCHED] += not batch.is_touched[u]
    batch.is_touched[u], state[WAITING] = True, offer(batch.heap, state[WAITING], u, key)


@step
def _add(total: Vector, lost: Vector, term: Vector) -> tuple[Vector, Vector]:
    """Knuth's two-sum: `lost` gathers what rounding takes from `total`."""
    after = total + term
    part = after - total
    return after, lost + ((total - (after - part)) + (term - part))


@step
def _terms(distances: Vector) -> tuple[Vector, Vector, Vector]:
    """Return 1, the distance and its inverse, each as 0 where it does not count."""
    finite = v.where(distances < np.inf, distances, 0.0)
    return v.differ(distances, np.inf), finite, v.where(0.0 < finite, 1.0 / finite, 0.0)  # noqa: SIM300


@step
def _sum_levels(batch: Batch, sums: F64Array) -> None:
    """`sums` has whole batches."""
    first, width = batch.state[FIRST], sums.shape[1]
    reached = total = total_lost = harmonic = harmonic_lost = v.lines(sums, first, ALL_LANES)
    for u in batch.touched[: batch.state[TOUCHED]]:
        ones, distances, inverses = _terms(v.lines(batch.distances, np.int64(u) * LANES, ALL_LANES))
        reached = reached + ones
        total, total_lost = _add(total, total_lost, distances)
        harmonic, harmonic_lost = _add(harmonic, harmonic_lost, inverses)
    v.store(sums, REACHED * width + first, reached)
    v.store(sums, TOTAL * width + first, total + total_lost)
    v.store(sums, HARMONIC * width + first, harmonic + harmonic_lost)


@step
def _sum_arrivals(batch: Batch, sums: F64Array) -> None:
    for u in batch.touched[: batch.state[TOUCHED]]:
        ones, distances, inverses = _terms(v.lines(batch.distances, np.int64(u) * LANES, ALL_LANES))
        sums[REACHED, u] += v.total(ones)
        sums[TOTAL, u] += v.total(distances)
        sums[HARMONIC, u] += v.total(inverses)


@kernel
def _advance(batch: Batch, graph: Weighted, sources: Vertices, arrivals: bool, sums: F64Array, budget: int) -> None:
    """Run batch after batch, until the sources run out or `budget` arcs are scanned."""
    (rows, lengths), distances, state = graph, batch.distances, batch.state
    while state[FIRST] < len(sources) and budget > 0:
        for lane in range(0 if state[TOUCHED] else min(LANES, len(sources) - state[FIRST])):
            distances[sources[state[FIRST] + lane], lane] = 0
            _lower(batch, sources[state[FIRST] + lane], 0.0)
        while state[WAITING] and budget > 0:
            u = pop(batch.heap, state[WAITING])
            state[WAITING] -= 1
            own = v.lines(distances, u * LANES, ALL_LANES)
            budget -= 1 + v.one(rows.end, u) - v.one(rows.begin, u)
            for arc in range(rows.begin[np.uint64(u)], rows.end[np.uint64(u)]):
                at = v.one(rows.targets, arc) * LANES
                before, after = v.lines(distances, at, ALL_LANES), own + lengths[arc]
                if v.as_bits(after < before):
                    v.store(distances, at, v.minimum(after, before))
                    _lower(batch, rows.targets[arc], v.lowest(v.where(after < before, after, np.inf)))
        if state[WAITING]:
            return
        if arrivals:
            _sum_arrivals(batch, sums)
        else:
            _sum_levels(batch, sums)
        for w in batch.touched[: state[TOUCHED]]:
            for lane in range(LANES):
                distances[w, lane] = np.inf
            batch.is_touched[w] = False
        state[FIRST], state[TOUCHED] = min(state[FIRST] + LANES, len(sources)), 0


class Measurer:
    """Each thread searches in a batch of its own. Threads wait their turn when memory has no room for another."""

    def __init__(self, graph: Weighted, hardware: Hardware) -> None:
        memory, each = hardware.free_memory(), (8 * LANES + 48) * graph.n
        require(graph.nbytes + each, memory, f"searching {graph.n:,} vertices")
        self._graph, self._room = graph, threading.Semaphore((memory - graph.nbytes) // each)
        self._idle: list[Batch] = []

    def _search(self, sources: Vertices, arrivals: bool, sums: F64Array, tick: Tick) -> None:
        with self._room:
            try:
                batch = self._idle.pop()
            except IndexError:
                distances, n = v.aligned((self._graph.n, LANES), np.float64), self._graph.n
                distances.fill(np.inf)
                batch = Batch(
                    distances, new_heap(n), np.zeros(n, np.bool_), np.empty(n + 1, np.uint32), np.zeros(3, np.int64)
                )
            batch.state[FIRST] = 0
            while (first := batch.state[FIRST]) < len(sources):
                _advance(batch, self._graph, sources, arrivals, sums, ARCS_PER_RETURN)
                tick(int(batch.state[FIRST] - first))
            self._idle.append(batch)  # not after an exception, which leaves it in mid-search

    def level_sums(self, sources: Vertices, tick: Tick) -> F64Array:
        self._search(sources, False, sums := np.zeros((3, -(-len(sources) // LANES) * LANES)), tick)
        sums[REACHED] -= 1
        return sums[:, : len(sources)]

    def arrival_sums(self, sources: Vertices, tick: Tick) -> F64Array:
        self._search(sources, True, sums := np.zeros((3, self._graph.n)), tick)
        sums[REACHED] -= np.bincount(sources, minlength=self._graph.n)
        return sums
