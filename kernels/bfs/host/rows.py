"""Builds the neighbour lists that a search reads: from edges, under new vertex numbers, or for a subgraph."""

import itertools

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.bfs import Adjacency
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.jit import Integer, kernel, step
from coresift.kernels.jobs import ONE_THREAD, spread_range
from coresift.kernels.sparse import COO, MutableCSR, sorts
from coresift.kernels.types import Vertices
from coresift.kernels.vectors import one, prefetch

DROPPED = 2**32 - 1
"""In place of a vertex's new number: the arcs to it are left out."""

ARC_SECONDS = 1e-9  # of one core, for a pass that looks each arc's target up
MIN_JOB_EDGES = 50_000  # for each thread of the counting sort: fewer would not pay for waking it
AHEAD = 16  # iterations between a prefetch and its use: enough to hide a cache miss

Offsets = NDArray[np.uint64]


def from_edges(
    n: int, source: Vertices, target: Vertices, directed: bool, thread_pool: ThreadPool = ONE_THREAD
) -> Adjacency:
    """Return the simple graph of the edges: loops and repeats change no distance."""
    forward = _simple_rows(n, source, target, not directed, thread_pool)
    backward = _simple_rows(n, target, source, False, thread_pool) if directed else forward
    return Adjacency(forward, backward, np.ones(n, np.uint32))


def _simple_rows(n: int, tails: Vertices, heads: Vertices, symmetric: bool, thread_pool: ThreadPool) -> MutableCSR:
    """Return the heads of each tail, without loops or repeats. They keep the order of the edges, on any threads."""
    m = len(tails)
    n_jobs = max(min(thread_pool.threads, m // max(n, MIN_JOB_EDGES)), 1)  # each needs a cursor for every vertex
    runs = itertools.pairwise(m * job // n_jobs for job in range(n_jobs + 1))
    jobs = [[COO(tails[begin:end], heads[begin:end], np.empty(0))] for begin, end in runs]
    by_tail = sorts.from_coo(jobs, 0, n, symmetric, thread_pool)
    offsets = by_tail.offsets.view(np.uint64)
    gapless = MutableCSR(offsets[:-1], offsets[1:], by_tail.columns)
    if _is_sorted_and_simple(tails, heads, symmetric):
        return gapless

    rows = gapless._replace(end=gapless.end.copy())
    cuts = [*np.searchsorted(rows.begin, np.arange(n_jobs, dtype=np.uint64) * (len(rows.targets) // n_jobs)), n]
    thread_pool.spread(lambda i: _drop_loops_and_repeats(rows, cuts[i], cuts[i + 1], np.zeros(n, np.uint32)), n_jobs)
    if np.array_equal(rows.end, gapless.end):
        return gapless
    same = np.arange(n, dtype=np.uint32)
    return renumber_rows(rows, same, same, thread_pool)


def renumber(
    graph: Adjacency, old: Vertices, new: Vertices, weight: NDArray[np.uint32], thread_pool: ThreadPool = ONE_THREAD
) -> Adjacency:
    """Return the graph whose vertex ``i`` has the arcs of ``old[i]``, an arc to ``v`` becoming one to ``new[v]``.

    Its rows have gaps only where arcs were `DROPPED`.
    """
    forward = renumber_rows(graph.forward, old, new, thread_pool)
    backward = renumber_rows(graph.backward, old, new, thread_pool) if graph.directed else forward
    return Adjacency(forward, backward, weight)


def compact(graph: Adjacency) -> Adjacency:
    """Return a copy without gaps between its rows."""
    same = np.arange(graph.n, dtype=np.uint32)
    return renumber(graph, same, same, graph.weight)


def arcs_of(rows: MutableCSR, vertices: Vertices) -> tuple[Vertices, Vertices]:
    """Return the tails and heads of some vertices' arcs."""
    own = renumber_rows(rows, vertices, np.arange(len(rows.begin), dtype=np.uint32), ONE_THREAD)
    return vertices.repeat(own.degrees), own.targets


def joined(rows: MutableCSR, more: MutableCSR) -> MutableCSR:
    """Return each row followed by its row in `more`, which has few arcs, and may have further rows."""
    grown = np.flatnonzero(more.degrees).astype(np.uint32)
    begin, end = np.zeros((2, len(more.begin)), np.uint64)
    begin[: len(rows.begin)], end[: len(rows.begin)] = rows.begin, rows.end
    tails, heads = map(np.append, arcs_of(MutableCSR(begin, end, rows.targets), grown), arcs_of(more, grown))
    moved = _simple_rows(len(begin), tails, heads, False, ONE_THREAD)
    size = np.uint64(len(rows.targets))
    begin[grown], end[grown] = moved.begin[grown] + size, moved.end[grown] + size
    return MutableCSR(begin, end, np.append(rows.targets, moved.targets))


def induced_subgraph(graph: Adjacency, vertices: Vertices) -> tuple[Adjacency, Vertices]:
    """Return the subgraph of an undirected graph on some vertices, and the index in it of every vertex.

    Indices start at 1. The other vertices have the index 0, which is an isolated vertex of the subgraph.
    """
    indices = np.zeros(graph.n, np.uint32)
    own = arcs_within(graph.forward, vertices, indices, exits=False)
    indices[vertices] = np.arange(len(vertices)) + 1
    return Adjacency(own, own, np.ones(len(vertices) + 1, np.uint32)), indices


def arcs_within(rows: MutableCSR, vertices: Vertices, marks: Vertices, exits: bool) -> MutableCSR:
    """Return the arcs among some vertices, numbered from 1. `marks` is scratch: all 0 before and after.

    With `exits`, vertex 0 stands for all the others: arcs to them lead to it, and it has one edge, to vertex 1.
    """
    offsets = np.zeros(len(vertices) + 2, np.uint64)
    # Beside the arcs: both directions of vertex 0's edge, and the spare entry that the kernel writes after each row.
    targets = np.empty(int((rows.end[vertices] - rows.begin[vertices]).sum()) + 3, np.uint32)
    _copy_within(rows, vertices, marks, exits, offsets, targets)
    return MutableCSR(offsets[:-1], offsets[1:], targets[: offsets[-1]])


@kernel
def _copy_within(
    rows: MutableCSR, vertices: Vertices, marks: Vertices, exits: bool, offsets: Offsets, targets: Vertices
) -> None:
    for i in range(len(vertices)):
        marks[vertices[i]] = i + 1
    size = offsets[1] = np.uint64(exits)
    targets[0] = 1  # the row of vertex 0. Without exits it is empty, and this is written over
    for i in range(len(vertices)):
        has_exit = i == 0
        for arc in range(rows.begin[vertices[i]], rows.end[vertices[i]]):
            targets[size] = marks[rows.targets[arc]]
            has_exit |= targets[size] == 0
            size += np.uint64(targets[size] != 0)
        targets[size] = 0
        size = offsets[i + 2] = size + np.uint64(exits & has_exit)
    for v in vertices:
        marks[v] = 0


def indices_of(is_kept: NDArray[np.bool_]) -> Vertices:
    """Number the vertices that are kept. The others are `DROPPED`."""
    return np.where(is_kept, np.cumsum(is_kept, dtype=np.uint32) - np.uint32(1), np.uint32(DROPPED))


def inverse(order: Vertices) -> Vertices:
    """Return the inverse of a permutation: the index of each vertex in `order`."""
    indices = np.empty_like(order)
    indices[order] = np.arange(len(order), dtype=np.uint32)
    return indices


def empty_rows(rows: MutableCSR, vertices: Vertices, more_rows: int = 0, more_arcs: int = 0) -> MutableCSR:
    """Allocate a row for each of `vertices`, as long as its row in `rows`, and some more rows and arcs after them.

    Only `begin` is set, and only for `vertices`.
    """
    begin = np.empty(len(vertices) + more_rows, np.uint64)
    size = _lay_out(rows, vertices, begin)
    return MutableCSR(begin, np.empty_like(begin), np.empty(size + more_arcs, np.uint32))


def renumber_rows(rows: MutableCSR, old: Vertices, new: Vertices, thread_pool: ThreadPool) -> MutableCSR:
    out = empty_rows(rows, old)
    seconds = len(out.targets) * ARC_SECONDS
    spread_range(thread_pool, len(old), seconds, lambda first, last: _copy_renumbered(rows, old, new, first, last, out))
    return out


@kernel
def _is_sorted_and_simple(tails: Vertices, heads: Vertices, symmetric: bool) -> bool:
    """Return whether the order of the edges, as a sparse matrix gives it, proves that none is a loop or a repeat."""
    previous = -1
    for edge in range(len(tails)):
        key = one(tails, edge) << 32 | one(heads, edge)
        if (key <= previous) | (tails[edge] == heads[edge]) | (symmetric & (tails[edge] > heads[edge])):
            return False
        previous = key
    return True


@kernel
def _drop_loops_and_repeats(rows: MutableCSR, first: int, last: int, last_row: Vertices) -> None:
    """Shorten the rows from `first` up to `last`, in place.

    ``last_row[u]`` is 1 more than the last row in which u was seen, and starts at 0.
    """
    begin, end, targets = rows
    for v in range(first, last):
        size = begin[v]
        last_row[v] = v + 1  # so that a loop counts as a repeat
        for arc in range(begin[v], end[v]):
            u = targets[arc]
            if last_row[u] != v + 1:
                last_row[u] = v + 1
                targets[size] = u
                size += np.uint64(1)
        end[v] = size


@kernel
def _lay_out(rows: MutableCSR, vertices: Vertices, begin: Offsets) -> int:
    """Set where each row begins once they lie side by side, and return their total length."""
    size = np.uint64(0)
    for i in range(len(vertices)):
        begin[i] = size
        size += rows.end[vertices[i]] - rows.begin[vertices[i]]
    return int(np.int64(size))


@step
def prefetch_row(rows: MutableCSR, vertices: Vertices, position: Integer, size: Integer) -> None:
    """Start loading the rows that follow ``vertices[position]``, of the first `size`: first bounds, then arcs."""
    far = one(vertices, min(position + AHEAD, size - 1))
    near = one(vertices, min(position + AHEAD // 2, size - 1))
    prefetch(rows.begin, far)
    prefetch(rows.end, far)
    prefetch(rows.targets, one(rows.begin, near))
    prefetch(rows.targets, one(rows.end, near))


@kernel
def _copy_renumbered(rows: MutableCSR, old: Vertices, new: Vertices, first: int, last: int, out: MutableCSR) -> None:
    for v in range(first, last):
        prefetch_row(rows, old, v, last)
        size = out.begin[v]
        for arc in range(rows.begin[old[v]], rows.end[old[v]]):
            u = new[rows.targets[arc]]
            if u != DROPPED:
                out.targets[size] = u
                size += np.uint64(1)
        out.end[v] = size
