"""Finds the elimination tree of an order, and the shortcuts that eliminating the vertices in that order adds.

This is the symbolic step of a sparse Cholesky factorisation (Liu, SIMAX 1990). A vertex u ends up joined to exactly
the vertices on the tree's paths from its lower neighbours up to u.
"""

from typing import NamedTuple

import numpy as np

from coresift.kernels.bfs.host.rows import inverse
from coresift.kernels.hierarchy import Tree
from coresift.kernels.jit import kernel
from coresift.kernels.sparse import CSR, MutableCSR
from coresift.kernels.types import I64Array, Vertices


class Elimination(NamedTuple):
    tree: Tree
    vertices: Vertices
    """The graph's vertices, in the tree's preorder."""
    new_index: Vertices
    """The inverse of that."""


def eliminate(rows: MutableCSR, order: Vertices) -> Elimination:
    """Return the elimination tree of an undirected graph. A vertex is eliminated before its ancestors."""
    n = len(order)
    parent, shortcut, new_rank, next_free = np.empty((4, n), np.uint32)
    _find_parents(rows, order, inverse(order), parent, shortcut)
    tree = Tree(*np.empty((4, n), np.uint32))
    _number_in_preorder(parent, np.ones(n, np.uint32), next_free, new_rank, tree)
    vertices = order.take(inverse(new_rank))
    return Elimination(tree, vertices, inverse(vertices))


@kernel
def _find_parents(rows: MutableCSR, order: Vertices, rank: Vertices, parent: Vertices, shortcut: Vertices) -> None:
    """Find each rank's parent. `shortcut` leads to the highest ancestor known so far, and its paths are compressed."""
    for i in range(len(order)):
        parent[i] = shortcut[i] = i
        for arc in range(rows.begin[order[i]], rows.end[order[i]]):
            j = np.int64(rank[rows.targets[arc]])
            while j < i:
                above = np.int64(shortcut[j])
                shortcut[j] = i
                if above == j:
                    parent[j] = i
                    break
                j = above


@kernel
def _number_in_preorder(parent: Vertices, size: Vertices, next_free: Vertices, new: Vertices, tree: Tree) -> None:
    """Fill in `tree`, and each rank's `new` number in it. `size` starts as ones."""
    for i in range(len(parent)):
        if parent[i] != i:
            size[parent[i]] += size[i]
    next_root = 0
    for i in range(len(parent) - 1, -1, -1):
        if parent[i] == i:
            v = next_root
            next_root += size[i]
            tree.parent[v], tree.root[v], tree.depth[v] = v, v, 0
        else:
            v = next_free[parent[i]]
            next_free[parent[i]] += size[i]
            above = new[parent[i]]
            tree.parent[v], tree.root[v], tree.depth[v] = above, tree.root[above], tree.depth[above] + 1
        new[i], next_free[i], tree.end[v] = v, v + 1, v + size[i]


def count_arcs(rows: MutableCSR, elimination: Elimination, max_arcs: int) -> I64Array | None:
    """Return how many ancestors each vertex is joined to, or None if there are over `max_arcs` in all."""
    counts = np.zeros(len(rows.begin), np.int64)
    marks = np.zeros(len(counts), np.uint32)
    return counts if _walk_up(rows, elimination, max_arcs, marks, counts, np.empty(0, np.uint32)) else None


def contract(rows: MutableCSR, elimination: Elimination, counts: I64Array) -> CSR:
    """Return the ancestors that each vertex is joined to, ascending, and so with its parent last."""
    offsets = np.append(0, np.cumsum(counts))
    columns = np.empty(offsets[-1], np.uint32)
    _walk_up(rows, elimination, len(columns), np.zeros(len(counts), np.uint32), offsets[:-1].copy(), columns)
    return CSR(offsets, columns, np.empty(0))


@kernel
def _walk_up(
    rows: MutableCSR, elimination: Elimination, max_arcs: int, marks: Vertices, cursors: I64Array, columns: Vertices
) -> bool:
    """Advance the cursor of each vertex for each of its arcs, and write the arc there if there are `columns`.

    Return False if there are over `max_arcs`. ``marks[v]`` is 1 more than the last ancestor that v was joined to.
    """
    tree, vertices, new_index = elimination
    for u in range(len(vertices)):
        for arc in range(rows.begin[vertices[u]], rows.end[vertices[u]]):
            v = new_index[rows.targets[arc]]
            while v > u and marks[v] != u + 1:
                marks[v] = u + 1
                if len(columns):
                    columns[np.uint64(cursors[v])] = u
                cursors[v] += 1
                max_arcs -= 1
                v = tree.parent[v]
        if max_arcs < 0:
            return False
    return True
