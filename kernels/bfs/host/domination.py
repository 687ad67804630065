"""Finds the dominated vertices of an undirected graph, and removes the edges between them.

A vertex *dominates* a neighbour if it is joined to all of that one's other neighbours. A path through the dominated
vertex can then go through its dominator instead. So an edge between two dominated vertices is needed only by its own
ends, which are 2 apart without it. Removing such edges empties most cliques, and makes new leaves and twins.
"""

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.bfs import Adjacency
from coresift.kernels.jit import kernel
from coresift.kernels.sparse import MutableCSR
from coresift.kernels.types import I64Array, U32Array, Vertices
from coresift.kernels.vectors import one

MAX_CHECKS = 8  # for each arc: near-cliques could otherwise take as long as listing their triangles


def without_dominated_edges(graph: Adjacency) -> tuple[Adjacency, I64Array]:
    """Return the graph that is left, and the weight of the neighbours that each vertex has lost."""
    is_dominated = np.zeros(graph.n, np.bool_)
    _mark_dominated(graph.forward, np.zeros(graph.n, np.uint32), is_dominated)
    rows = MutableCSR._make(map(np.empty_like, graph.forward))
    lost = np.empty(graph.n, np.int64)
    size = _copy_needed(graph.forward, is_dominated, graph.weight, lost, rows)
    rows = rows._replace(targets=rows.targets[:size])
    return Adjacency(rows, rows, graph.weight), lost


@kernel
def _mark_dominated(rows: MutableCSR, marks: Vertices, is_dominated: NDArray[np.bool_]) -> None:
    """Let each vertex that is not yet marked test its neighbours.

    Domination is transitive, so each marked vertex ends up with a dominator that is not marked.
    """
    begin, end, targets = rows
    checks = MAX_CHECKS * len(targets)
    for v in range(len(marks)):
        if is_dominated[v] or one(end, v) - one(begin, v) < 2 or checks < 0:
            continue
        marks[v] = v + 1
        for arc in range(begin[v], end[v]):
            marks[targets[arc]] = v + 1
        for arc in range(begin[v], end[v]):
            u = targets[arc]
            if is_dominated[u]:
                continue
            theirs, last = one(begin, u), one(end, u)
            while theirs < last and marks[targets[np.uint64(theirs)]] == v + 1:
                theirs += 1
            checks -= theirs - one(begin, u)
            is_dominated[u] = theirs == last


@kernel
def _copy_needed(
    rows: MutableCSR, is_dominated: NDArray[np.bool_], weight: U32Array, lost: I64Array, out: MutableCSR
) -> int:
    """Fill in `out` and `lost`, and return the number of arcs that stay."""
    size = np.uint64(0)
    for v in range(len(is_dominated)):
        out.begin[v] = size
        lost_weight = 0
        for arc in range(rows.begin[v], rows.end[v]):
            u = out.targets[size] = rows.targets[arc]
            is_lost = is_dominated[v] and is_dominated[u]
            lost_weight += one(weight, u) if is_lost else 0
            size += np.uint64(not is_lost)
        out.end[v], lost[v] = size, lost_weight
    return int(np.int64(size))
