"""Builds neighbour lists, and renumbers them."""

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.bfs import Adjacency
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.jit import Integer, kernel, step
from coresift.kernels.jobs import ONE_THREAD, spread_range
from coresift.kernels.sparse import MutableCSR
from coresift.kernels.types import Vertices
from coresift.kernels.vectors import one, prefetch

DROPPED = 2**32 - 1
"""In place of a vertex's new number: the arcs to it are left out."""

ARC_SECONDS = 1e-9  # of one core, for a pass that looks each arc's target up
FEWEST_EDGES = 50_000  # for a thread of the counting sort
AHEAD = 16  # edges or rows between a prefetch and its use

Offsets = NDArray[np.uint64]


def from_edges(
    n: int, source: Vertices, target: Vertices, directed: bool, thread_pool: ThreadPool = ONE_THREAD
) -> Adjacency:
    """Return the simple graph of the edges: loops and repeats change no distance."""
    forward = _simple_rows(n, source, target, not directed, thread_pool)
    backward = _simple_rows(n, target, source, False, thread_pool) if directed else forward
    return Adjacency(forward, backward, np.ones(n, np.uint32))


def _simple_rows(n: int, tails: Vertices, heads: Vertices, both_ways: bool, thread_pool: ThreadPool) -> MutableCSR:
    """A counting sort by tail. Each thread takes a run of the edges, so rows keep their order on any number of them."""
    parts = max(min(thread_pool.threads, len(tails) // max(n, FEWEST_EDGES)), 1)  # each needs a cursor for every vertex
    runs = [slice(len(tails) * i // parts, len(tails) * (i + 1) // parts) for i in range(parts)]
    cursors, offsets = np.zeros((parts, n), np.uint64), np.empty(n + 1, np.uint64)
    thread_pool.spread(lambda i: _count(tails[runs[i]], heads[runs[i]], both_ways, cursors[i]), parts)
    _counts_to_cursors(cursors, offsets)
    targets = np.empty(int(offsets[-1]), np.uint32)
    thread_pool.spread(lambda i: _distribute(tails[runs[i]], heads[runs[i]], both_ways, cursors[i], targets), parts)

    if _is_sorted_and_simple(tails, heads, both_ways):
        return MutableCSR(offsets[:-1], offsets[1:], targets)

    rows = MutableCSR(offsets[:-1], offsets[1:].copy(), targets)
    cuts = [*np.searchsorted(rows.begin, np.arange(parts, dtype=np.uint64) * (len(targets) // parts)), n]
    thread_pool.spread(lambda i: _drop_repeats(rows, cuts[i], cuts[i + 1], np.zeros(n, np.uint32)), parts)
    if np.array_equal(rows.end, offsets[1:]):
        return rows._replace(end=offsets[1:])
    same = np.arange(n, dtype=np.uint32)
    return _mapped(rows, same, same, thread_pool)


def renumbered(
    graph: Adjacency, old: Vertices, new: Vertices, weight: NDArray[np.uint32], thread_pool: ThreadPool = ONE_THREAD
) -> Adjacency:
    """Return the graph whose vertex ``i`` has the arcs of ``old[i]``, an arc to ``v`` becoming one to ``new[v]``.

    Its rows have gaps only where arcs were `DROPPED`.
    """
    forward = _mapped(graph.forward, old, new, thread_pool)
    return Adjacency(forward, _mapped(graph.backward, old, new, thread_pool) if graph.directed else forward, weight)


def compacted(graph: Adjacency) -> Adjacency:
    """Return a copy without gaps between its rows."""
    same = np.arange(graph.n, dtype=np.uint32)
    return renumbered(graph, same, same, graph.weight)


def induced(graph: Adjacency, vertices: Vertices) -> tuple[Adjacency, Vertices]:
    """Return the undirected graph on some vertices, and each one's place in it."""
    place = np.zeros(graph.n, np.uint32)
    own = within(graph.forward, vertices, place, False)
    place[vertices] = np.arange(len(vertices)) + 1
    return Adjacency(own, own, np.ones(len(vertices) + 1, np.uint32)), place


def within(rows: MutableCSR, vertices: Vertices, marks: Vertices, exits: bool) -> MutableCSR:
    """Return the arcs among some vertices, numbered from 1. `marks` has a 0 for each vertex, before and after.

    With `exits`, vertex 0 stands for all the others: arcs to them lead to it, and it has one edge, to vertex 1.
    """
    offsets = np.zeros(len(vertices) + 2, np.uint64)
    targets = np.empty(int((rows.end[vertices] - rows.begin[vertices]).sum()) + 2, np.uint32)
    _copy_within(rows, vertices, marks, exits, offsets, targets)
    return MutableCSR(offsets[:-1], offsets[1:], targets[: offsets[-1]])


@kernel
def _copy_within(
    rows: MutableCSR, vertices: Vertices, marks: Vertices, exits: bool, offsets: NDArray[np.uint64], targets: Vertices
) -> None:
    for i in range(len(vertices)):
        marks[vertices[i]] = i + 1
    size = offsets[1] = np.uint64(exits)
    targets[0] = 1
    for i in range(len(vertices)):
        leaves = i == 0
        for arc in range(rows.begin[vertices[i]], rows.end[vertices[i]]):
            targets[size] = marks[rows.targets[arc]]
            leaves |= targets[size] == 0
            size += np.uint64(targets[size] != 0)
        targets[size] = 0
        size = offsets[i + 2] = size + np.uint64(exits & leaves)
    for v in vertices:
        marks[v] = 0


def inverse(order: Vertices) -> Vertices:
    """Return the place of each vertex in a permutation."""
    place = np.empty_like(order)
    place[order] = np.arange(len(order), dtype=np.uint32)
    return place


def empty_rows(rows: MutableCSR, vertices: Vertices, more_rows: int = 0, more_arcs: int = 0) -> MutableCSR:
    """Lay out a row for each of some vertices, with room for as many arcs as it has in `rows`. Only `begin` is set."""
    begin = np.empty(len(vertices) + more_rows, np.uint64)
    size = _lay_out(rows, vertices, begin)
    return MutableCSR(begin, np.empty_like(begin), np.empty(size + more_arcs, np.uint32))


def _mapped(rows: MutableCSR, old: Vertices, new: Vertices, thread_pool: ThreadPool) -> MutableCSR:
    out = empty_rows(rows, old)
    seconds = len(out.targets) * ARC_SECONDS
    spread_range(thread_pool, len(old), seconds, lambda first, last: _map_rows(rows, old, new, first, last, out))
    return out


@kernel
def _count(tails: Vertices, heads: Vertices, both_ways: bool, counts: Offsets) -> None:
    for edge in range(len(tails)):
        counts[tails[edge]] += np.uint64(1)
        if both_ways:
            counts[heads[edge]] += np.uint64(1)


@kernel
def _counts_to_cursors(counts: Offsets, offsets: Offsets) -> None:
    """Replace each thread's count for each vertex by the position of its first arc there."""
    size = np.uint64(0)
    for v in range(counts.shape[1]):
        offsets[v] = size
        for part in range(counts.shape[0]):
            count = counts[part, v]
            counts[part, v] = size
            size += count
    offsets[-1] = size


@kernel
def _distribute(tails: Vertices, heads: Vertices, both_ways: bool, cursors: Offsets, targets: Vertices) -> None:
    for edge in range(len(tails)):
        u, w = tails[edge], heads[edge]
        later = min(edge + AHEAD, len(tails) - 1)
        prefetch(targets, cursors[one(tails, later)])
        targets[cursors[u]] = w
        cursors[u] += np.uint64(1)
        if both_ways:
            prefetch(targets, cursors[one(heads, later)])
            targets[cursors[w]] = u
            cursors[w] += np.uint64(1)


@kernel
def _is_sorted_and_simple(tails: Vertices, heads: Vertices, both_ways: bool) -> bool:
    """Whether the order of the edges, as a sparse matrix gives it, proves that none is a loop or a repeat."""
    before = -1
    for edge in range(len(tails)):
        key = one(tails, edge) << 32 | one(heads, edge)
        if (key <= before) | (tails[edge] == heads[edge]) | (both_ways & (tails[edge] > heads[edge])):
            return False
        before = key
    return True


@kernel
def _drop_repeats(rows: MutableCSR, first: int, last: int, last_row: Vertices) -> None:
    """Drop the loops and repeats of some rows, in place. `last_row` has a 0 for each vertex."""
    begin, end, targets = rows
    for v in range(first, last):
        size, last_row[v] = begin[v], v + 1
        for arc in range(begin[v], end[v]):
            u = targets[arc]
            if last_row[u] != v + 1:
                last_row[u], targets[size] = v + 1, u
                size += np.uint64(1)
        end[v] = size


@kernel
def _lay_out(rows: MutableCSR, vertices: Vertices, begin: Offsets) -> int:
    size = np.uint64(0)
    for i in range(len(vertices)):
        begin[i] = size
        size += rows.end[vertices[i]] - rows.begin[vertices[i]]
    return int(np.int64(size))


@step
def prefetch_row(rows: MutableCSR, vertices: Vertices, position: Integer, size: Integer) -> None:
    """Start loading the rows that follow ``vertices[position]``, of the first `size`: first bounds, then arcs."""
    far, near = one(vertices, min(position + AHEAD, size - 1)), one(vertices, min(position + AHEAD // 2, size - 1))
    prefetch(rows.begin, far)
    prefetch(rows.end, far)
    prefetch(rows.targets, one(rows.begin, near))
    prefetch(rows.targets, one(rows.end, near))


@kernel
def _map_rows(rows: MutableCSR, old: Vertices, new: Vertices, first: int, last: int, out: MutableCSR) -> None:
    for v in range(first, last):
        prefetch_row(rows, old, v, last)
        size = out.begin[v]
        for arc in range(rows.begin[old[v]], rows.end[old[v]]):
            u = new[rows.targets[arc]]
            if u != DROPPED:
                out.targets[size] = u
                size += np.uint64(1)
        out.end[v] = size
