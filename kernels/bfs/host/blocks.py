"""The blocks (biconnected components) of an undirected graph, by Hopcroft and Tarjan's depth-first search.

A block's *top* is its vertex nearest the root of the search; its *head* is the top's one child in the block, and names
the block. Every vertex but a root is a member, other than the top, of exactly one block. A bridge is a block of two.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.bfs import Adjacency, Integers, Rows, Vertices
from coresift.kernels.bfs.host.rows import within
from coresift.kernels.jit import Integer, kernel


class Blocks(NamedTuple):
    preorder: Vertices
    parent: Vertices
    """A root is its own parent."""
    root: Vertices
    head: Vertices
    """The head of each vertex's block; a root's is itself."""
    in_cycle: NDArray[np.bool_]
    """Whether that block is more than a bridge."""
    below: Integers
    """The weight of the vertex's subtree."""
    hanging: Integers
    """The weight that reaches the vertex's block through it, its own included."""


def find_blocks(graph: Adjacency) -> Blocks:
    preorder, parent, root, head, number, low = np.zeros((6, graph.n), np.uint32)
    below, hanging = graph.weight.astype(np.int64), graph.weight.astype(np.int64)
    blocks = Blocks(preorder, parent, root, head, np.zeros(graph.n, np.bool_), below, hanging)
    _search(graph.forward, graph.forward.begin.copy(), number, low, blocks)
    return blocks


@kernel
def _search(rows: Rows, cursor: NDArray[np.uint64], number: Vertices, low: Vertices, blocks: Blocks) -> None:
    preorder, parent, root, head, in_cycle, below, hanging = blocks
    found = 0
    for start in range(len(number)):
        if number[start]:
            continue
        v = parent[start] = np.uint32(start)
        while True:
            if not number[v]:
                preorder[found], root[v] = v, start
                found += 1
                number[v] = low[v] = found
            arc, lowest = cursor[v], low[v]
            while arc < rows.end[v] and number[rows.targets[arc]]:
                if rows.targets[arc] != parent[v]:
                    lowest = min(lowest, number[rows.targets[arc]])
                arc += np.uint64(1)
            cursor[v], low[v] = arc, lowest
            if arc < rows.end[v]:
                cursor[v] += np.uint64(1)
                parent[rows.targets[arc]] = v
                v = rows.targets[arc]
            elif v == start:
                break
            else:
                low[parent[v]] = min(low[parent[v]], lowest)
                below[parent[v]] += below[v]
                v = parent[v]
    for v in preorder:
        in_cycle[v] = low[v] < number[v]
        if low[v] < number[parent[v]]:
            head[v] = head[parent[v]]
        else:
            head[v] = v
            if v != parent[v]:
                hanging[parent[v]] += below[v]


def cycle_rows(rows: Rows, blocks: Blocks, members: Vertices, copy: Vertices, top_copy: Vertices, n: int) -> Rows:
    """Return the blocks that are more than bridges, side by side in one graph of `n` vertices.

    ``members[i]`` becomes vertex ``i = copy[members[i]]``. The top of the block of head ``h`` is ``top_copy[h]``.
    """
    result = Rows(np.zeros(n, np.uint64), np.zeros(n, np.uint64), np.empty(len(rows.targets) + 1, np.uint32))
    size = _copy_rows(rows, blocks, members, copy, top_copy, result)
    return result._replace(targets=result.targets[:size])


@kernel
def _copy_rows(rows: Rows, blocks: Blocks, members: Vertices, copy: Vertices, top_copy: Vertices, result: Rows) -> int:
    """A top's row is the transpose of the members' arcs to it, so a vertex on many blocks is read only once."""
    begin, end, targets = result
    size, one = np.uint64(0), np.uint64(1)
    for i in range(len(members)):
        v = members[i]
        head = blocks.head[v]
        top = blocks.parent[head]
        begin[i] = size
        for arc in range(rows.begin[v], rows.end[v]):
            u = rows.targets[arc]
            targets[size] = copy[u]
            size += np.uint64(blocks.head[u] == head)
            if u == top:
                targets[size] = top_copy[head]
                size += one
                end[top_copy[head]] += one
        end[i] = size
    for i in range(len(members), len(begin)):
        begin[i] = size
        size += end[i]
        end[i] = begin[i]
    for i in range(len(members)):
        for arc in range(begin[i], end[i]):
            if targets[arc] >= len(members):
                targets[end[targets[arc]]] = i
                end[targets[arc]] += one
    return int(np.int64(size))


@kernel
def add_down(blocks: Blocks, values: Integers) -> None:
    """Add to each vertex's value the final value of its block's top."""
    for v in blocks.preorder:
        if v != blocks.root[v]:
            values[v] += values[blocks.parent[blocks.head[v]]]


@kernel
def mark_up(blocks: Blocks, marked: NDArray[np.bool_]) -> None:
    """Mark the top of each marked vertex's block, and so on up to the root."""
    for v in blocks.preorder[::-1]:
        marked[blocks.parent[blocks.head[v]]] |= marked[v]


def gates_of(blocks: Blocks, u: int, v: int) -> Vertices:
    """Return, for each vertex of the component, the one through which it reaches the block of the edge u–v."""
    gates = np.empty_like(blocks.head)
    _gates(blocks, blocks.head[u] if blocks.parent[blocks.head[u]] == v else blocks.head[v], gates)
    return gates


def gates_in_side(rows: Rows, side: Vertices, marks: Vertices) -> Integers:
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
