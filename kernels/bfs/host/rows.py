"""Builds neighbour lists, and renumbers them."""

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.bfs import Adjacency, Rows, Vertices
from coresift.kernels.jit import kernel


def from_edges(n: int, source: Vertices, target: Vertices, directed: bool) -> Adjacency:
    """Return the simple graph of the edges: loops and repeats change no distance."""

    def rows(tail: Vertices, head: Vertices) -> Rows:
        lists = Rows(np.zeros(n, np.uint64), np.zeros(n, np.uint64), np.empty(len(tail) * (2 - directed), np.uint32))
        _distribute(tail, head, not directed, lists)
        return _mapped(lists, same, same)

    same = np.arange(n, dtype=np.uint32)
    forward = rows(source, target)
    return Adjacency(forward, rows(target, source) if directed else forward, np.ones(n, np.uint32))


def renumbered(graph: Adjacency, old: Vertices, new: Vertices, weight: NDArray[np.uint32]) -> Adjacency:
    """Return the graph whose vertex ``i`` has the arcs of ``old[i]``, an arc to ``v`` becoming one to ``new[v]``."""
    forward = _mapped(graph.forward, old, new)
    return Adjacency(forward, _mapped(graph.backward, old, new) if graph.directed else forward, weight)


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


def within(rows: Rows, vertices: Vertices, marks: Vertices, exits: bool) -> Rows:
    """Return the arcs among some vertices, numbered from 1. `marks` has a 0 for each vertex, before and after.

    With `exits`, vertex 0 stands for all the others: arcs to them lead to it, and it has one arc, to vertex 1.
    """
    offsets = np.zeros(len(vertices) + 2, np.uint64)
    targets = np.empty(int((rows.end[vertices] - rows.begin[vertices]).sum()) + 2, np.uint32)
    _copy_within(rows, vertices, marks, exits, offsets, targets)
    return Rows(offsets[:-1], offsets[1:], targets[: offsets[-1]])


@kernel
def _copy_within(
    rows: Rows, vertices: Vertices, marks: Vertices, exits: bool, offsets: NDArray[np.uint64], targets: Vertices
) -> None:
    for i in range(len(vertices)):
        marks[vertices[i]] = i + 1
    size = offsets[1] = np.uint64(exits)
    targets[0] = 1
    for i in range(len(vertices)):
        leaves = False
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


def _mapped(rows: Rows, old: Vertices, new: Vertices) -> Rows:
    offsets, targets = np.zeros(len(old) + 1, np.uint64), np.empty(len(rows.targets) + 1, np.uint32)
    _map_rows(rows, old, new, np.zeros(len(old), np.uint32), offsets, targets)
    return Rows(offsets[:-1], offsets[1:], targets[: offsets[-1]])


@kernel
def _distribute(tail: Vertices, head: Vertices, both_ways: bool, rows: Rows) -> None:
    begin, end, targets = rows
    for edge in range(len(tail)):
        end[tail[edge]] += np.uint64(1)
        end[head[edge]] += np.uint64(both_ways)
    size = np.uint64(0)
    for v in range(len(begin)):
        begin[v] = size
        size += end[v]
        end[v] = begin[v]
    for edge in range(len(tail)):
        u, w = tail[edge], head[edge]
        targets[end[u]] = w
        end[u] += np.uint64(1)
        if both_ways:
            targets[end[w]] = u
            end[w] += np.uint64(1)


@kernel
def _map_rows(
    rows: Rows, old: Vertices, new: Vertices, last_row: Vertices, offsets: NDArray[np.uint64], targets: Vertices
) -> None:
    size = np.uint64(0)
    for v in range(len(old)):
        last_row[v] = v + 1
        for arc in range(rows.begin[old[v]], rows.end[old[v]]):
            u = new[rows.targets[arc]]
            targets[size] = u
            size += np.uint64(last_row[u] != v + 1)
            last_row[u] = v + 1
        offsets[v + 1] = size
