"""Shortest paths from 64 sources at once, one lane each, by correcting labels (after Yanagisawa, IPDPS 2010).

A vertex has one distance for each source. When some of them fall, it enters a heap, keyed by the least of those. When
it is popped, it relaxes its arcs for all lanes at once. The key is then a final distance, as in Dijkstra's search, so a
vertex is scanned at most once for each lane. Sources that lie near each other share most scans.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.kernels import vectors as v
from coresift.kernels.bfs import HARMONIC, LENGTHS_BATCH, REACHED, TOTAL, LengthGraph, Tick
from coresift.kernels.bfs.cpu.batches import BatchPool
from coresift.kernels.hardware import Hardware
from coresift.kernels.heap import Heap, new_heap, offer, pop
from coresift.kernels.jit import Integer, kernel, step
from coresift.kernels.memory import require
from coresift.kernels.types import F64Array, I64Array, Vertices
from coresift.kernels.vectors import Vector

LANES = LENGTHS_BATCH
ALL_LANES = (True,) * (LANES // v.DOUBLES)  # the vectors that hold the distances of one vertex, as a `jit.Count`
BYTES_PER_VERTEX = 8 * LANES + 48  # of a batch: the distances, the heap and the list of touched vertices
ARCS_PER_RETURN = 2_000_000  # about 0.05 s between chances to show progress and to stop

# Indices into Batch.state: the size of the heap, and the number of touched vertices.
WAITING, TOUCHED = range(2)


class LengthBatch(NamedTuple):
    """One thread's searches in progress."""

    distances: F64Array
    heap: Heap
    is_touched: NDArray[np.bool_]
    touched: Vertices
    """The vertices with a finite distance: all that must be summed, and then reset."""
    state: I64Array


@step
def _enqueue(batch: LengthBatch, u: Integer, key: float) -> None:
    """Put `u` in the heap, or lower its key there, and list it as touched."""
    state = batch.state
    batch.touched[np.uint64(state[TOUCHED])] = u
    state[TOUCHED] += not batch.is_touched[u]
    state[WAITING] = offer(batch.heap, state[WAITING], u, key)
    batch.is_touched[u] = True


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


@kernel
def _sum_levels(batch: LengthBatch, first: int, sums: F64Array) -> None:
    """Write the sums of the batch's sources. The width of `sums` is a multiple of `LANES`."""
    width = sums.shape[1]
    reached = total = total_lost = harmonic = harmonic_lost = v.lines(sums, first, ALL_LANES)
    for u in batch.touched[: batch.state[TOUCHED]]:
        ones, distances, inverses = _terms(v.lines(batch.distances, np.int64(u) * LANES, ALL_LANES))
        reached = reached + ones
        total, total_lost = _add(total, total_lost, distances)
        harmonic, harmonic_lost = _add(harmonic, harmonic_lost, inverses)
    v.store(sums, REACHED * width + first, reached)
    v.store(sums, TOTAL * width + first, total + total_lost)
    v.store(sums, HARMONIC * width + first, harmonic + harmonic_lost)


@kernel
def _sum_arrivals(batch: LengthBatch, first: int, sums: F64Array) -> None:
    """Add to each vertex's sums its distances from the batch's sources."""
    for u in batch.touched[: batch.state[TOUCHED]]:
        ones, distances, inverses = _terms(v.lines(batch.distances, np.int64(u) * LANES, ALL_LANES))
        sums[REACHED, u] += v.total(ones)
        sums[TOTAL, u] += v.total(distances)
        sums[HARMONIC, u] += v.total(inverses)


@kernel
def _start(batch: LengthBatch, sources: Vertices) -> None:
    """Wipe the last batch's distances, and queue each source in its lane."""
    for u in batch.touched[: batch.state[TOUCHED]]:
        for lane in range(LANES):
            batch.distances[u, lane] = np.inf
        batch.is_touched[u] = False
    batch.state[TOUCHED] = 0
    for lane, source in enumerate(sources):
        batch.distances[source, lane] = 0
        _enqueue(batch, source, 0.0)


@kernel
def _relax(batch: LengthBatch, graph: LengthGraph, cutoff: float, budget: int) -> bool:
    """Scan vertices until none waits, or `budget` arcs are scanned. Return whether some still wait."""
    rows, lengths = graph
    distances, state = batch.distances, batch.state
    while state[WAITING] and budget > 0:
        u = pop(batch.heap, state[WAITING])
        state[WAITING] -= 1
        own = v.lines(distances, u * LANES, ALL_LANES)
        budget -= 1 + v.one(rows.end, u) - v.one(rows.begin, u)
        for arc in range(rows.begin[np.uint64(u)], rows.end[np.uint64(u)]):
            at = v.one(rows.targets, arc) * LANES
            before = v.lines(distances, at, ALL_LANES)
            after = own + lengths[arc]
            fell = v.as_bits(after < before)
            if fell and fell & ~v.as_bits(cutoff < after):
                after = v.where(cutoff < after, np.inf, after)
                v.store(distances, at, v.minimum(after, before))
                _enqueue(batch, rows.targets[arc], v.lowest(v.where(after < before, after, np.inf)))
    return bool(state[WAITING])


@kernel
def _find_farthest(batch: LengthBatch, first: int, farthest: F64Array) -> None:
    longest = v.lines(farthest, first, ALL_LANES)
    for u in batch.touched[: batch.state[TOUCHED]]:
        longest = v.maximum(longest, _terms(v.lines(batch.distances, np.int64(u) * LANES, ALL_LANES))[1])
    v.store(farthest, first, longest)


def new_batch(n: int) -> LengthBatch:
    distances = v.aligned((n, LANES), np.float64)
    distances.fill(np.inf)
    return LengthBatch(distances, new_heap(n), np.zeros(n, np.bool_), np.empty(n + 1, np.uint32), np.zeros(2, np.int64))


def find_distances(
    batch: LengthBatch, graph: LengthGraph, sources: Vertices, tick: Tick, cutoff: float = np.inf
) -> None:
    """Fill a batch from up to `LANES` sources. Distances beyond `cutoff` stay infinite."""
    _start(batch, sources)
    while _relax(batch, graph, cutoff, ARCS_PER_RETURN):
        tick(0)


class LengthSearcher:
    """Implements `bfs.LengthSearcher`. Each thread searches in a batch of its own, and waits if no more batches fit."""

    def __init__(self, graph: LengthGraph, hardware: Hardware, cutoff: float) -> None:
        free_bytes = hardware.free_memory()
        thread_bytes = BYTES_PER_VERTEX * graph.n
        require(graph.nbytes + thread_bytes, free_bytes, f"searching {graph.n:,} vertices")
        self._graph = graph
        self._cutoff = float(cutoff)
        self._pool: BatchPool[LengthBatch] = BatchPool((free_bytes - graph.nbytes) // thread_bytes)

    def _search(self, sources: Vertices, epilogue: Callable[..., None], output: F64Array, tick: Tick) -> None:
        """``epilogue(batch, first, output)`` gets each batch, and the index of its first source."""
        with self._pool.borrow(lambda: new_batch(self._graph.n)) as batch:
            for first in range(0, len(sources), LANES):
                find_distances(batch, self._graph, sources[first : first + LANES], tick, self._cutoff)
                epilogue(batch, first, output)
                tick(min(LANES, len(sources) - first))

    def farthest(self, sources: Vertices, tick: Tick) -> F64Array:
        found = np.zeros(len(sources) + LANES)
        self._search(sources, _find_farthest, found, tick)
        return found[: len(sources)]

    def level_sums(self, sources: Vertices, tick: Tick) -> F64Array:
        batches = -(-len(sources) // LANES)
        sums = np.zeros((3, batches * LANES))
        self._search(sources, _sum_levels, sums, tick)
        sums[REACHED] -= 1  # each source reached itself
        return sums[:, : len(sources)]

    def arrival_sums(self, sources: Vertices, tick: Tick) -> F64Array:
        sums = np.zeros((3, self._graph.n))
        self._search(sources, _sum_arrivals, sums, tick)
        sums[REACHED] -= np.bincount(sources, minlength=self._graph.n)  # each source reached itself
        return sums
