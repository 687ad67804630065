"""Bounds on sums of distances, which spare most searches for the best vertices; and the search that a bound prunes."""

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.bfs import Weighted
from coresift.kernels.heap import Heap, new_heap, offer, pop
from coresift.kernels.jit import kernel
from coresift.kernels.sparse import MutableCSR
from coresift.kernels.types import F64Array, I64Array, Vertices

UNBOUNDED = 2**32 - 1


@kernel
def neighbour_sums(rows: MutableCSR, values: F64Array, out: F64Array) -> None:
    for v in range(len(out)):
        total = 0.0
        for arc in range(rows.begin[v], rows.end[v]):
            total += values[rows.targets[arc]]
        out[v] = total


def covered(graph: Weighted, regions: I64Array, centres: I64Array, radii: F64Array) -> NDArray[np.bool_]:
    """Return the vertices that lie nearer to some centre than its radius, by a path within its region.

    Without lengths, each arc counts 1.
    """
    beyond = np.zeros(graph.n)
    beyond[centres] = -radii
    _cover(graph, regions, centres, new_heap(graph.n), beyond)
    return beyond < 0


@kernel
def _cover(graph: Weighted, regions: I64Array, centres: I64Array, heap: Heap, beyond: F64Array) -> None:
    (rows, lengths), size = graph, 0
    for centre in centres:
        size = offer(heap, size, centre, beyond[centre])
    while size:
        v, size = pop(heap, size), size - 1
        for arc in range(rows.begin[v], rows.end[v]):
            u, after = rows.targets[arc], beyond[v] + (lengths[arc] if len(lengths) else 1.0)
            if after < beyond[u] and regions[u] == regions[v]:
                beyond[u], size = after, offer(heap, size, u, after)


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
    """Write how much each source would lower the sum of `nearest`, the distances from a group. If `keep`, it does.

    A search goes on only from the vertices that it improves (Bergamini, Gonser and Meyerhenke, ALENEX 2018). Return
    how many sources were done when `budget` arcs had been read.
    """
    for i in range(len(sources)):
        if budget < 0:
            return i
        queue[0], before[0], done, size, saved = sources[i], nearest[sources[i]], 0, 1, 0
        nearest[sources[i]] = 0
        while done < size:
            v = queue[np.uint64(done)]
            level, saved, done = nearest[v] + 1, saved + before[np.uint64(done)] - nearest[v], done + 1
            budget -= int(np.int64(rows.end[v] - rows.begin[v])) + 1
            for arc in range(rows.begin[v], rows.end[v]):
                u = rows.targets[arc]
                if level < nearest[u]:
                    queue[np.uint64(size)], before[np.uint64(size)], nearest[u], size = u, nearest[u], level, size + 1
        for place in range(0 if keep else size):
            nearest[queue[place]] = before[place]
        out[i] = saved
    return len(sources)


@kernel
def bound_savings(rows: MutableCSR, nearest: Vertices, far_first: Vertices, work: Vertices) -> None:
    """Bound each vertex's `savings` from above, in the first row of `work`, by counting walks in place of paths.

    `nearest` is 0 where the group does not reach, and `far_first` descends in it. `work` is two rows of zeros.
    After the pass of a level, a vertex holds what it and the walks from it could save if a search reached it in that
    level, or `UNBOUNDED`.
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
