"""Pruned searches that leave a label at each vertex that they reach: for sketches of reach, landmarks and clusters."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.bfs.host.bounds import UNBOUNDED, savings
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.jit import kernel
from coresift.kernels.sparse import CSR, MutableCSR
from coresift.kernels.types import I64Array, U32Array, Vertices

ARCS_PER_TICK = 2**24  # about 0.1 s


class Searches(NamedTuple):
    """One after the other. Each enters only the vertices that are nearer to its source than their radius."""

    sources: Vertices
    labels: U32Array
    """What each leaves."""
    radii: U32Array
    """For each vertex."""


def join_group(rows: MutableCSR, sources: Vertices, nearest: U32Array, thread_pool: ThreadPool) -> None:
    """Lower `nearest`, each vertex's distance from a group or `UNBOUNDED`, as the sources join that group."""
    queue, before, saved = np.empty_like(nearest), np.empty_like(nearest), np.empty(len(sources), np.int64)
    done = 0
    while done < len(sources):
        done += savings(rows, sources[done:], True, ARCS_PER_TICK, nearest, queue, before, saved)
        thread_pool.tick(0)


def leave_labels(
    rows: MutableCSR,
    rounds: list[Searches],
    thread_pool: ThreadPool,
    on_growth: Callable[[int], None],
    *,
    capacity: int = UNBOUNDED,
    with_distances: bool = False,
) -> CSR:
    """Return a row for each vertex: the labels that it got, in order. One that is at its `capacity` is not entered.

    The searches run twice, first to count. `on_growth` gets the bytes counted so far, and may raise to refuse them.
    """
    n = len(rows.begin)
    counts, queue, is_seen = np.zeros(n, np.uint32), np.empty(n, np.uint32), np.zeros(n, np.bool_)
    entry_bytes = 8 if with_distances else 4

    def search_all(out: CSR) -> None:
        for sources, labels, radii in rounds:
            done = 0
            while done < len(sources):
                left = Searches(sources[done:], labels[done:], radii)
                done += _search(rows, left, capacity, ARCS_PER_TICK, counts, queue, is_seen, out)
                thread_pool.tick(0)
                if not len(out.columns):
                    on_growth(entry_bytes * int(counts.sum()))

    search_all(CSR(np.empty(0, np.int64), np.empty(0, np.uint32), np.empty(0, np.uint32)))
    offsets: I64Array = np.append(0, np.cumsum(counts, dtype=np.int64))
    out = CSR(offsets, np.empty(offsets[-1], np.uint32), np.empty(offsets[-1] * with_distances, np.uint32))
    counts[:] = 0
    search_all(out)
    return out


@kernel
def _search(
    rows: MutableCSR,
    searches: Searches,
    capacity: int,
    budget: int,
    counts: U32Array,
    queue: Vertices,
    is_seen: NDArray[np.bool_],
    out: CSR,
) -> int:
    """Stop once `budget` arcs have been read, and return how many searches were done. An empty `out` gets nothing."""
    sources, labels, radii = searches
    for i in range(len(sources)):
        if budget < 0:
            return i
        queue[0] = sources[i]
        done, size = 0, int(radii[sources[i]] > 0 and counts[sources[i]] < capacity)
        is_seen[sources[i]] = size > 0
        level, level_end = 0, size
        while done < size:
            if done == level_end:
                level, level_end = level + 1, size
            v = queue[np.uint64(done)]
            done += 1
            if len(out.columns):
                out.columns[out.offsets[v] + counts[v]] = labels[i]
            if len(out.values):
                out.values[out.offsets[v] + counts[v]] = level
            counts[v] += 1
            budget -= int(np.int64(rows.end[v] - rows.begin[v])) + 1
            for arc in range(rows.begin[v], rows.end[v]):
                u = rows.targets[arc]
                if level + 1 < radii[u] and not is_seen[u] and counts[u] < capacity:
                    is_seen[u] = True
                    queue[np.uint64(size)] = u
                    size += 1
        for v in queue[:size]:
            is_seen[v] = False
    return len(sources)


@kernel
def claim_neighbours(rows: MutableCSR, order: Vertices, pivots: Vertices) -> None:
    """Let each vertex in turn, if `pivots` has `UNBOUNDED` for it, be the pivot of itself and its free neighbours."""
    for v in order:
        if pivots[v] == UNBOUNDED:
            pivots[v] = v
            for arc in range(rows.begin[v], rows.end[v]):
                if pivots[rows.targets[arc]] == UNBOUNDED:
                    pivots[rows.targets[arc]] = v
