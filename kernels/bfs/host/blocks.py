"""The blocks (biconnected components) of an undirected graph, by Hopcroft and Tarjan's depth-first search.

A block's *top* is its vertex nearest the root of the search; its *head* is the top's one child in the block, and names
the block. Every vertex but a root is a member, other than the top, of exactly one block. A bridge is a block of two.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.bfs import Adjacency
from coresift.kernels.bfs.host.rows import within
from coresift.kernels.jit import Integer, kernel
from coresift.kernels.sparse import MutableCSR
from coresift.kernels.types import I64Array, Vertices

LEAF = 2**32 - 1  # in place of a preorder number: the search passes the vertex by


class Blocks(NamedTuple):
    preorder: Vertices
    """Each vertex comes after its parent."""
    parent: Vertices
    """A root is its own parent."""
    root: Vertices
    head: Vertices
    """The head of each vertex's block; a root's is itself."""
    in_cycle: NDArray[np.bool_]
    """Whether that block is more than a bridge."""
    below: NDArray[np.uint32]
    """The weight of the vertex's subtree."""
    hanging: NDArray[np.uint32]
    """The weight that reaches the vertex's block through it, its own included."""


def find_blocks(graph: Adjacency) -> Blocks:
    """Vertex 0 is a root."""
    preorder, parent, root, head, number, low = np.zeros((6, graph.n), np.uint32)
    below, hanging = graph.weight.copy(), graph.weight.copy()
    blocks = Blocks(preorder, parent, root, head, np.zeros(graph.n, np.bool_), below, hanging)
    searched = _set_leaves_aside(graph.forward, number, blocks)
    _search(graph.forward, np.empty((graph.n, 3), np.uint64), number, low, blocks)
    _name_blocks(searched, number, low, blocks)
    return blocks


@kernel
def _set_leaves_aside(rows: MutableCSR, number: Vertices, blocks: Blocks) -> int:
    """Hang each leaf on its neighbour, at the end of the preorder. Return how many vertices are left to search."""
    left = len(number)
    for v in range(1, len(number)):
        if rows.end[v] - rows.begin[v] != 1:
            continue
        u = rows.targets[rows.begin[v]]
        if rows.end[u] - rows.begin[u] > 1:
            left -= 1
            number[v], blocks.preorder[left], blocks.parent[v], blocks.head[v] = LEAF, v, u, v
            blocks.below[u] += blocks.below[v]
            blocks.hanging[u] += blocks.below[v]
    return left


@kernel
def _search(rows: MutableCSR, path: NDArray[np.uint64], number: Vertices, low: Vertices, blocks: Blocks) -> None:
    """Number the vertices in preorder from 1, and find the lowest number that each subtree has an arc to.

    For each ancestor, `path` holds its next arc, the end of its row, and its lowest number so far.
    """
    (begin, end, targets), (preorder, parent, root, _, _, below, _) = rows, blocks
    found, depth, unit = np.uint64(0), np.uint64(0), np.uint64(1)
    for start in range(len(number)):
        if number[start]:
            continue
        v = above = np.uint32(start)
        while True:
            preorder[found], parent[v], root[v] = v, above, start
            found += unit
            number[v] = found
            arc, last, lowest = begin[v], end[v], found
            while True:
                while arc < last:
                    theirs = np.uint64(number[targets[arc]])
                    if theirs == 0:
                        break
                    # The arc to the parent does not count.
                    lowest = min(lowest, theirs | np.uint64(LEAF * (targets[arc] == above)))
                    arc += unit
                if arc < last or not depth:
                    break
                low[v] = lowest
                below[above] += below[v]
                v, above, depth = above, parent[above], depth - unit
                arc, last, lowest = path[depth, 0], path[depth, 1], min(lowest, path[depth, 2])
            if arc == last:
                break
            path[depth, 0], path[depth, 1], path[depth, 2] = arc + unit, last, lowest
            v, above, depth = targets[arc], v, depth + unit
        low[v] = lowest


@kernel
def _name_blocks(searched: int, number: Vertices, low: Vertices, blocks: Blocks) -> None:
    preorder, parent, root, head, in_cycle, below, hanging = blocks
    for v in preorder[:searched]:
        in_cycle[v] = low[v] < number[v]
        if low[v] < number[parent[v]]:
            head[v] = head[parent[v]]
        else:
            head[v] = v
            if v != parent[v]:
                hanging[parent[v]] += below[v]
    for v in preorder[searched:]:
        root[v] = root[parent[v]]


def gates_of(blocks: Blocks, u: int, v: int) -> Vertices:
    """Return, for each vertex of the component, the one through which it reaches the block of the edge u–v."""
    gates = np.empty_like(blocks.head)
    _gates(blocks, blocks.head[u] if blocks.parent[blocks.head[u]] == v else blocks.head[v], gates)
    return gates


def gates_in_side(rows: MutableCSR, side: Vertices, marks: Vertices) -> I64Array:
    """As `gates_of`, in places of `side`, for an edge from its first vertex that `rows` lack and that is no bridge.

    The side is connected, and holds all that hangs off it. `marks` has a 0 for each vertex, before and after.
    """
    own = within(rows, side, marks, exits=True)
    return gates_of(find_blocks(Adjacency(own, own, np.ones(len(side) + 1, np.uint32))), 1, 0)[1:].astype(np.int64) - 1


@kernel
def _gates(blocks: Blocks, head: Integer, gates: Vertices) -> None:
    for v in blocks.preorder:
        gates[v] = (
            v if blocks.head[v] == head else blocks.parent[head] if v == blocks.root[v] else gates[blocks.parent[v]]
        )
