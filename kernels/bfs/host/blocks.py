"""The blocks (biconnected components) of an undirected graph, by Hopcroft and Tarjan's depth-first search.

A block's *top* is its vertex nearest the root of the search; its *head* is the top's one child in the block, and names
the block. Every vertex but a root is a member, other than the top, of exactly one block. A bridge is a block of two.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.bfs import Adjacency
from coresift.kernels.bfs.host.rows import arcs_within
from coresift.kernels.jit import Integer, kernel
from coresift.kernels.sparse import MutableCSR
from coresift.kernels.types import I64Array, Vertices

LEAF = 2**32 - 1  # as a preorder number, it makes the search skip the vertex


class Blocks(NamedTuple):
    """A depth-first forest and its blocks. Each array has an entry for each vertex."""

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
    """Find the blocks of an undirected graph. Vertex 0 is always a root."""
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
            number[v] = LEAF
            blocks.preorder[left] = v
            blocks.parent[v] = u
            blocks.head[v] = v
            blocks.below[u] += blocks.below[v]
            blocks.hanging[u] += blocks.below[v]
    return left


@kernel
def _search(rows: MutableCSR, path: NDArray[np.uint64], number: Vertices, low: Vertices, blocks: Blocks) -> None:
    """Number the vertices in preorder from 1, and find the lowest number that each subtree has an arc to.

    `path` is the stack. For each ancestor, it holds its next arc, the end of its row, and its lowest number so far.
    """
    begin, end, targets = rows
    preorder, parent, root, _, _, below, _ = blocks
    found = depth = np.uint64(0)
    unit = np.uint64(1)  # a plain 1 would make the sums signed
    for start in range(len(number)):
        if number[start]:
            continue
        v = above = np.uint32(start)
        while True:
            # Enter v, from its parent `above`.
            preorder[found] = v
            parent[v] = above
            root[v] = start
            found += unit
            number[v] = found
            arc, last = begin[v], end[v]
            lowest = found
            while True:
                # Look for an arc to a new vertex.
                while arc < last:
                    theirs = np.uint64(number[targets[arc]])
                    if theirs == 0:
                        break
                    # The arc to the parent does not count.
                    lowest = min(lowest, theirs | np.uint64(LEAF * (targets[arc] == above)))
                    arc += unit
                if arc < last or not depth:
                    break
                # There is none, so return to the parent.
                low[v] = lowest
                below[above] += below[v]
                v, above = above, parent[above]
                depth -= unit
                arc, last = path[depth, 0], path[depth, 1]
                lowest = min(lowest, path[depth, 2])
            if arc == last:
                break
            path[depth, 0], path[depth, 1], path[depth, 2] = arc + unit, last, lowest
            v, above = targets[arc], v
            depth += unit
        low[v] = lowest


@kernel
def _name_blocks(searched: int, number: Vertices, low: Vertices, blocks: Blocks) -> None:
    """Fill in each vertex's block. A vertex heads a new one unless its subtree has an arc to above its parent."""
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
    """Return each vertex's *gate*: the vertex through which it enters the block of the edge u–v.

    A vertex of the block is its own gate. The entries of other components mean nothing.
    """
    gates = np.empty_like(blocks.head)
    v_is_top = blocks.parent[blocks.head[u]] == v
    _fill_gates(blocks, blocks.head[u] if v_is_top else blocks.head[v], gates)
    return gates


def gates_in_side(rows: MutableCSR, side: Vertices, marks: Vertices) -> I64Array:
    """Return the gates of one side of an edge, as indices into `side`, without looking at the rest of the graph.

    The edge starts at ``side[0]``, is not in `rows`, and would be no bridge. The side is connected, and holds all that
    hangs off it. `marks` is scratch space, with a 0 for each vertex before and after.
    """
    # Here vertex 0 stands for all the rest, and the edge is that from vertex 1 to it.
    local = arcs_within(rows, side, marks, exits=True)
    blocks = find_blocks(Adjacency(local, local, np.ones(len(side) + 1, np.uint32)))
    return gates_of(blocks, 1, 0)[1:].astype(np.int64) - 1


@kernel
def _fill_gates(blocks: Blocks, head: Integer, gates: Vertices) -> None:
    for v in blocks.preorder:
        if blocks.head[v] == head:
            gates[v] = v
        elif v == blocks.root[v]:
            gates[v] = blocks.parent[head]
        else:
            gates[v] = gates[blocks.parent[v]]
