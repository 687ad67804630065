"""The loops that let `top_closeness` and `group_closeness` skip most searches: bounds, and a pruned search."""

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.bfs import LengthGraph
from coresift.kernels.heap import Heap, new_heap, offer, pop
from coresift.kernels.jit import kernel
from coresift.kernels.sparse import MutableCSR
from coresift.kernels.types import F64Array, I64Array, Vertices

MAX_EXACT = 2.0**51
"""Whole lengths that add up to less are exact in `distances_from`, and in the sum of two distances."""
UNBOUNDED = 2**32 - 1
"""In place of a bound that does not fit 32 bits."""


@kernel
def neighbour_sums(rows: MutableCSR, values: F64Array, out: F64Array) -> None:
    """Write, for each vertex, the sum of `values` over its neighbours."""
    for v in range(len(out)):
        total = 0.0
        for arc in range(rows.begin[v], rows.end[v]):
            total += values[rows.targets[arc]]
        out[v] = total


def within_radii(graph: LengthGraph, regions: I64Array, centres: I64Array, radii: F64Array) -> NDArray[np.bool_]:
    """Return whether each vertex lies nearer to some centre than that centre's radius.

    Only paths whose vertices all have the same number in `regions` count. If `graph` has no lengths, each arc counts 1.
    """
    return _beyond(graph, regions, centres, radii) < 0


def distances_from(graph: LengthGraph, source: int) -> F64Array:
    """Return the distances from one vertex, by whole lengths. Those out of reach are infinite."""
    beyond = _beyond(graph, np.zeros(graph.n, np.int64), np.array([source]), np.array([MAX_EXACT]))
    return np.where(beyond < 0, beyond + MAX_EXACT, np.inf)


def _beyond(graph: LengthGraph, regions: I64Array, centres: I64Array, radii: F64Array) -> F64Array:
    beyond = np.zeros(graph.n)
    beyond[centres] = -radii
    _dijkstra(graph, regions, centres, new_heap(graph.n), beyond)
    return beyond


@kernel
def _dijkstra(graph: LengthGraph, regions: I64Array, centres: I64Array, heap: Heap, beyond: F64Array) -> None:
    """Search from all centres at once. `beyond` is a distance less the centre's radius, so the search ends at 0."""
    rows, lengths = graph
    size = 0
    for centre in centres:
        size = offer(heap, size, centre, beyond[centre])
    while size:
        v = pop(heap, size)
        size -= 1
        for arc in range(rows.begin[v], rows.end[v]):
            u = rows.targets[arc]
            after = beyond[v] + (lengths[arc] if len(lengths) else 1.0)
            if after < beyond[u] and regions[u] == regions[v]:
                size = offer(heap, size, u, after)
                beyond[u] = after


@kernel
def savings(
    rows: MutableCSR,
    sources: Vertices,
    keep: bool,
    budget: int,
    nearest: Vertices,
    queue: Vertices,
    before: Vertices,
    out: I64Array,
) -> int:
    """Write to `out` by how much each source, if it joined a group, would lower the sum of the distances from it.

    `nearest` has those distances. With `keep`, the sources do join, in turn, and it is updated. `queue` and `before`
    are scratch space. Stop once `budget` arcs have been read, and return how many sources were done.

    A search goes on only from the vertices that it improves (Bergamini, Gonser and Meyerhenke, ALENEX 2018).
    """
    for i in range(len(sources)):
        if budget < 0:
            return i
        queue[0] = sources[i]
        before[0] = nearest[sources[i]]
        nearest[sources[i]] = 0
        done, size = 0, 1
        saved = 0
        while done < size:
            v = queue[np.uint64(done)]
            level = nearest[v] + 1
            saved = saved + before[np.uint64(done)] - nearest[v]
            done += 1
            budget -= int(np.int64(rows.end[v] - rows.begin[v])) + 1
            for arc in range(rows.begin[v], rows.end[v]):
                u = rows.targets[arc]
                if level < nearest[u]:
                    queue[np.uint64(size)], before[np.uint64(size)] = u, nearest[u]
                    nearest[u] = level
                    size += 1
        for index in range(0 if keep else size):
            nearest[queue[index]] = before[index]
        out[i] = saved
    return len(sources)


@kernel
def bound_savings(rows: MutableCSR, nearest: Vertices, far_first: Vertices, work: Vertices) -> None:
    """Bound each vertex's `savings` from above, in the first row of `work`, by counting walks in place of paths.

    `nearest` is 0 where the group does not reach, and `far_first` lists the vertices by descending `nearest`. `work`
    is two rows of zeros. After the pass of a level, a vertex holds what it and the walks from it could save if a search
    reached it in that level, or `UNBOUNDED`.
    """
    for level in range(nearest[far_first[0]] - 1, -1, -1):
        now, later = work[level & 1], work[~level & 1]
        for v in far_first:
            if nearest[v] <= level:
                break
            total = nearest[v] - level
            for arc in range(rows.begin[v], rows.end[v]):
                total += later[rows.targets[arc]]
            now[v] = min(total, UNBOUNDED)
