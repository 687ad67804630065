"""Brandes's dependencies (J. Math. Sociol. 2001) of 32 sources at once, one lane each.

A *visit* is a vertex with some lanes, in all of which its predecessors were visited before. On the way out, a visit
sets the vertex's *count* of shortest paths, as the sum of its predecessors'. On the way back it replaces that by
(weight + δ) / count, where its dependency δ is the count times the sum of its successors' values. In hops the visits
are the levels of a BFS. With lengths the distances come first, and a vertex is visited once some lanes are ready.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.kernels import vectors as v
from coresift.kernels.bfs import FIRST_COUNT, PATHS_BATCH, LengthGraph, PathGraph, Tick
from coresift.kernels.bfs.cpu import lengths
from coresift.kernels.bfs.cpu.batches import BatchPool
from coresift.kernels.bfs.cpu.lengths import LengthBatch
from coresift.kernels.hardware import Hardware
from coresift.kernels.heap import offer, pop
from coresift.kernels.jit import Integer, kernel, step
from coresift.kernels.memory import require
from coresift.kernels.types import F64Array, I64Array, Vertices
from coresift.kernels.vectors import Vector

LANES = PATHS_BATCH
ALL_LANES = (True,) * (LANES // v.DOUBLES)
BYTES_PER_VERTEX = 16 * LANES + 32  # of a batch: the values, and at worst a visit for each lane
ARCS_PER_RETURN = 10_000_000  # about 0.05 s between chances to stop

# Indices into Batch.state: the number of visits, that of levels, the size of the heap, and whether a count overflowed.
VISITS, LEVELS, WAITING, FAILED = range(4)

Lanes = NDArray[np.uint32]


class Batch(NamedTuple):
    """One thread's searches. Between batches, `done` and `due` are 0."""

    values: F64Array
    done: Lanes
    """The lanes in which a vertex was visited on the way out, and not yet on the way back."""
    due: Lanes
    visited: Vertices
    lanes: Lanes
    """Of each visit."""
    bounds: I64Array
    """In hops, the first visit of each level."""
    matches: I64Array
    """The arcs of one vertex that lie on shortest paths, each with its lanes."""
    multiplicities: F64Array
    """Of each lane's source."""
    state: I64Array


@kernel
def _seed(batch: Batch, sources: Vertices, multiplicity: F64Array) -> None:
    batch.multiplicities[:] = 0
    for lane, source in enumerate(sources):
        batch.values[source, lane], batch.multiplicities[lane] = FIRST_COUNT, multiplicity[source]
        batch.visited[lane], batch.lanes[lane], batch.done[source] = source, 1 << lane, 1 << lane
    batch.state[VISITS], batch.state[LEVELS] = len(sources), 1
    batch.bounds[0], batch.bounds[1] = 0, len(sources)


@step
def _match_levels(batch: Batch, graph: LengthGraph, u: Integer, lanes: int, flip: int) -> int:
    """List the arcs of `u` whose heads are `done` in some of its lanes or, with all bits of `flip` set, are not."""
    begin, end, targets = graph.rows
    size = np.uint64(0)
    for arc in range(begin[u], end[u]):
        common = (np.int64(batch.done[targets[arc]]) ^ flip) & lanes
        batch.matches[size] = np.int64(arc - begin[u]) << 32 | common
        size += np.uint64(common != 0)
    return int(size)


@step
def _matched(batch: Batch, graph: LengthGraph, u: Integer, i: int) -> tuple[int, Vector]:
    """Return the i-th arc of the `matches`, and its head's values in those lanes."""
    match = v.one(batch.matches, i)
    arc = v.one(graph.rows.begin, u) + (match >> 32)
    values = v.lines(batch.values, v.one(graph.rows.targets, arc) * LANES, ALL_LANES)
    return arc, v.where(v.as_flags(match, values), values, 0.0)


@step
def _sum_matches(batch: Batch, graph: LengthGraph, u: Integer, count: int) -> Vector:
    total = v.lines(batch.multiplicities, 0, ALL_LANES) * 0.0
    for i in range(count):
        total = total + _matched(batch, graph, u, i)[1]
    return total


@step
def _set(batch: Batch, u: Integer, lanes: int, values: Vector) -> None:
    at = np.int64(u) * LANES
    v.store(batch.values, at, v.where(v.as_flags(lanes, values), values, v.lines(batch.values, at, ALL_LANES)))


@step
def _credit(batch: Batch, sums: I64Array, index: Integer, amount: float, unit: float) -> None:
    if amount < 2.0**62:
        whole = np.int64(amount)
        sums[index, 0] += whole
        sums[index, 1] += np.int64((amount - whole) * unit)
    else:
        batch.state[FAILED] = 1


@step
def _visit_back(batch: Batch, graph: PathGraph, visit: int, count: int, sums: I64Array, unit: float) -> None:
    """The `matches` are the arcs to its successors."""
    u, lanes = batch.visited[visit], v.one(batch.lanes, visit)
    counts = v.lines(batch.values, np.int64(u) * LANES, ALL_LANES)
    counts = v.where(v.as_flags(lanes, counts), counts, 1.0)
    onward = _sum_matches(batch, graph.forward, u, count)
    multiplicities = v.lines(batch.multiplicities, 0, ALL_LANES)
    if graph.scores_arcs:
        for i in range(count):
            arc, values = _matched(batch, graph.forward, u, i)
            _credit(batch, sums, arc, v.total(counts * values * multiplicities), unit)
    elif count and visit >= batch.bounds[1]:  # a source lies on none of its own paths
        _credit(batch, sums, u, v.total(counts * onward * multiplicities), unit)
    batch.state[FAILED] |= v.as_bits(counts < np.inf) & v.as_bits(0.0 < counts) != 2**LANES - 1  # noqa: SIM300
    _set(batch, u, lanes, np.float64(graph.weight[u]) / counts + onward)


@kernel
def _levels_out(batch: Batch, graph: PathGraph, budget: int) -> bool:
    """Add levels, until one is empty or `budget` arcs are scanned. Return whether there are more."""
    _, done, due, visited, lanes, bounds, _, _, state = batch
    begin, end, targets = graph.forward.rows
    while budget > 0:
        first = state[VISITS]
        size = np.uint64(first)
        for visit in range(bounds[state[LEVELS] - 1], first):
            u, own = visited[visit], lanes[visit]
            budget -= 1 + v.one(end, u) - v.one(begin, u)
            for arc in range(begin[u], end[u]):
                head = visited[size] = targets[arc]
                fresh, before = np.uint32(own & ~done[head]), due[head]
                size += np.uint64((before == 0) & (fresh != 0))
                due[head] = before | fresh
        last = np.int64(size)
        if last == first:
            return False
        for visit in range(first, last):
            u = visited[visit]
            lanes[visit], due[u] = due[u], 0
            count = _match_levels(batch, graph.backward, u, v.one(lanes, visit), 0)
            _set(batch, u, v.one(lanes, visit), _sum_matches(batch, graph.backward, u, count))
        for visit in range(first, last):
            done[visited[visit]] |= lanes[visit]
        state[LEVELS] += 1
        state[VISITS] = bounds[state[LEVELS]] = last
    return True


@kernel
def _levels_back(batch: Batch, graph: PathGraph, sums: I64Array, unit: float, budget: int) -> bool:
    """As `_levels_out`, on the way back."""
    begin, end, _ = graph.forward.rows
    state = batch.state
    while state[LEVELS] and budget > 0:
        first, last = batch.bounds[state[LEVELS] - 1], batch.bounds[state[LEVELS]]
        for visit in range(first, last):
            u, count = batch.visited[visit], 0
            budget -= 1 + v.one(end, u) - v.one(begin, u)
            if last < state[VISITS]:
                count = _match_levels(batch, graph.forward, u, v.one(batch.lanes, visit), -1)
            _visit_back(batch, graph, visit, count, sums, unit)
        for visit in range(first, last):
            batch.done[batch.visited[visit]] &= ~batch.lanes[visit]
        state[LEVELS] -= 1
    return bool(state[LEVELS])


@step
def _distances(search: LengthBatch, u: Integer, first_lane: int) -> Vector:
    return v.lines(search.distances, np.int64(u) * lengths.LANES + first_lane, ALL_LANES)


@step
def _tight(near: Vector, length: float, far: Vector) -> int:
    """Return the lanes in which an arc lies on a shortest path."""
    return v.as_bits(near < far) & ~v.as_bits(far < near + length)


@step
def _wake_successors(batch: Batch, graph: LengthGraph, search: LengthBatch, first_lane: int, visit: int) -> None:
    u = batch.visited[visit]
    own = _distances(search, u, first_lane)
    for arc in range(graph.rows.begin[u], graph.rows.end[u]):
        head = graph.rows.targets[arc]
        far = _distances(search, head, first_lane)
        lanes = _tight(own, graph.lengths[arc], far) & v.one(batch.lanes, visit)
        if lanes:
            batch.due[head] |= lanes
            key = v.lowest(v.where(v.as_flags(lanes, far), far, np.inf))
            batch.state[WAITING] = offer(search.heap, batch.state[WAITING], head, key)


@kernel
def _lengths_out(batch: Batch, graph: PathGraph, search: LengthBatch, first_lane: int, budget: int) -> bool:
    """As `_levels_out`. A vertex waits in the heap when one of its predecessors has just been visited."""
    (begin, end, tails), arc_lengths = graph.backward
    state = batch.state
    for visit in range(state[VISITS] if state[LEVELS] else 0):
        _wake_successors(batch, graph.forward, search, first_lane, visit)
    state[LEVELS] = 0
    while state[WAITING] and budget > 0:
        u = np.uint64(pop(search.heap, state[WAITING]))
        state[WAITING] -= 1
        budget -= 4 * (1 + v.one(end, u) - v.one(begin, u))
        own, ready, count = _distances(search, u, first_lane), v.one(batch.due, u), 0
        batch.due[u] = 0
        for arc in range(begin[u], end[u]):
            lanes = _tight(_distances(search, tails[arc], first_lane), arc_lengths[arc], own) & ready
            ready &= ~lanes | v.one(batch.done, tails[arc])
            batch.matches[count] = np.int64(arc - begin[u]) << 32 | lanes
            count += lanes != 0
        if ready:
            _set(batch, u, ready, _sum_matches(batch, graph.backward, u, count))
            batch.done[u] |= ready
            batch.visited[state[VISITS]], batch.lanes[state[VISITS]] = u, ready
            _wake_successors(batch, graph.forward, search, first_lane, state[VISITS])
            state[VISITS] += 1
    return bool(state[WAITING])


@kernel
def _lengths_back(
    batch: Batch, graph: PathGraph, search: LengthBatch, first_lane: int, sums: I64Array, unit: float, budget: int
) -> bool:
    (begin, end, heads), arc_lengths = graph.forward
    state = batch.state
    while state[VISITS] and budget > 0:
        visit = state[VISITS] = state[VISITS] - 1
        u = batch.visited[visit]
        budget -= 4 * (1 + v.one(end, u) - v.one(begin, u))
        own, count = _distances(search, u, first_lane), 0
        for arc in range(begin[u], end[u]):
            lanes = _tight(own, arc_lengths[arc], _distances(search, heads[arc], first_lane)) & v.one(
                batch.lanes, visit
            )
            batch.matches[count] = np.int64(arc - begin[u]) << 32 | lanes
            count += lanes != 0
        _visit_back(batch, graph, visit, count, sums, unit)
        batch.done[u] = 0
    return bool(state[VISITS])


class PathCounter:
    """Implements `bfs.PathCounter`. Each thread works in a batch of its own, and waits if no more batches fit."""

    def __init__(self, graph: PathGraph, hardware: Hardware) -> None:
        self._graph, self._has_lengths = graph, len(graph.forward.lengths) > 0
        free_bytes = hardware.free_memory()
        thread_bytes = (BYTES_PER_VERTEX + lengths.BYTES_PER_VERTEX * self._has_lengths) * graph.n + 16 * graph.n_scores
        require(graph.nbytes + thread_bytes, free_bytes, f"counting the paths among {graph.n:,} vertices")
        self._pool: BatchPool[tuple[Batch, LengthBatch]] = BatchPool((free_bytes - graph.nbytes) // thread_bytes)

    def _allocate(self) -> tuple[Batch, LengthBatch]:
        n = self._graph.n
        values, multiplicities = v.aligned_zeros((n, LANES), np.float64), v.aligned_zeros((LANES,), np.float64)
        done, due = np.zeros((2, n), np.uint32)
        visited, lanes = np.empty((2, n * LANES + 1), np.uint32)
        bounds, matches = np.empty((2, n + 2), np.int64)
        batch = Batch(values, done, due, visited, lanes, bounds, matches, multiplicities, np.zeros(4, np.int64))
        return batch, lengths.new_batch(n * self._has_lengths)

    def dependencies(self, sources: Vertices, unit: int, tick: Tick) -> I64Array:
        graph = self._graph
        with self._pool.borrow(self._allocate) as (batch, search):
            sums = np.zeros((graph.n_scores, 2), np.int64)
            for first in range(0, len(sources), LANES):
                own, lane = sources[first : first + LANES], first % lengths.LANES
                _seed(batch, own, graph.multiplicity)
                if self._has_lengths:
                    if not lane:
                        lengths.find_distances(search, graph.forward, sources[first : first + lengths.LANES], tick)
                    while _lengths_out(batch, graph, search, lane, ARCS_PER_RETURN):
                        tick(0)
                    while _lengths_back(batch, graph, search, lane, sums, float(unit), ARCS_PER_RETURN):
                        tick(0)
                else:
                    while _levels_out(batch, graph, ARCS_PER_RETURN):
                        tick(0)
                    while _levels_back(batch, graph, sums, float(unit), ARCS_PER_RETURN):
                        tick(0)
                if batch.state[FAILED]:
                    raise OverflowError
                tick(len(own))
        return sums
