"""Finds a small set of vertices that cuts a connected *cell* of a graph in two, by a maximum flow.

The flow goes from a ball around one end of the cell to a ball around the other, as in Inertial Flow (Schild and Sommer,
SEA 2015), with hops in place of coordinates. Each vertex carries one unit: it has an *entry* node 2v and an *exit* node
2v + 1, with an arc of capacity 1 between them.

The neighbours of a cell's vertices are in the cell or `SETTLED`, so threads can work on different cells at once.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.jit import inner, step
from coresift.kernels.sparse import MutableCSR
from coresift.kernels.types import U32Array, Vertices

OPEN, MET, SETTLED = range(3)  # the states of a vertex: in a cell, met by the running BFS, or in a separator
INSIDE, SOURCE, SINK, SERVED = range(4)  # its roles in a flow. A source is served once its tree has found a path
NONE = 2**32 - 1
START = 2**32 - 2  # in place of a predecessor: the flow or the search begins here
BALL_SHARE = 0.3  # of a cell, at each end. Smaller balls allow smaller separators, with less balance


class Workspace(NamedTuple):
    """Arrays with one entry for each vertex, or two for its nodes. A cell uses its own slice of each queue."""

    state: NDArray[np.uint8]
    role: NDArray[np.uint8]
    inflow: Vertices
    """The vertex from which the flow comes, `START` or `NONE`."""
    queue: Vertices
    node_queue: U32Array
    came_from: U32Array
    """For each node, the one before it in the search for paths, `START` or `NONE`."""
    origin: Vertices
    """For each node, the source from which that search reached it."""


def new_workspace(n: int) -> Workspace:
    state, role = np.zeros((2, n), np.uint8)
    inflow, queue = np.empty((2, n), np.uint32)
    return Workspace(state, role, inflow, queue, *np.empty((3, 2 * n), np.uint32))


@inner
def breadth_first(rows: MutableCSR, start: int, state: NDArray[np.uint8], queue: Vertices) -> int:
    """List the open vertices that `start` reaches in `queue`, mark them `MET`, and return their number."""
    state[start] = MET
    queue[0] = start
    done, size = 0, 1
    while done < size:
        v = queue[np.uint64(done)]
        done += 1
        for arc in range(rows.begin[v], rows.end[v]):
            u = rows.targets[arc]
            if state[u] == OPEN:
                state[u] = MET
                queue[np.uint64(size)] = u
                size += 1
    return size


@step
def _mark_ball(rows: MutableCSR, centre: int, role: int, work: Workspace, queue: Vertices) -> int:
    """Give a role to the vertices nearest to `centre` that have none, and return the farthest vertex."""
    breadth_first(rows, centre, work.state, queue)
    wanted = max(int(BALL_SHARE * len(queue)), 1)
    for v in queue:
        work.state[v] = OPEN
        if wanted and work.role[v] == INSIDE:
            work.role[v] = role
            wanted -= 1
    return int(np.int64(queue[-1]))


@step
def _reach(work: Workspace, nodes: U32Array, size: int, node: int, before: int) -> int:
    """Queue a node, unless the search has it already. Return the new size of the queue."""
    if work.came_from[np.uint64(node)] != NONE:
        return size
    work.came_from[np.uint64(node)] = before
    work.origin[np.uint64(node)] = work.origin[np.uint64(before)]
    nodes[np.uint64(size)] = node
    return size + 1


@step
def _augment(work: Workspace, node: int) -> None:
    """Send one unit along the path by which the search reached the exit `node` of a sink."""
    while work.came_from[node] != START:
        before = np.int64(work.came_from[node])
        if node % 2 == 0:  # an entry that was reached from its own exit loses its flow
            work.inflow[node >> 1] = NONE if before == node + 1 else before >> 1
        node = int(before)
    work.inflow[node >> 1] = START


@step
def _find_paths(rows: MutableCSR, cell: Vertices, work: Workspace, nodes: U32Array) -> int:
    """Grow a BFS tree in the residual graph from each source, and augment once in each. Return the number of paths."""
    size = done = paths = 0
    for v in cell:
        work.came_from[2 * v] = work.came_from[2 * v + 1] = NONE
        if work.role[v] == SOURCE or work.role[v] == SERVED:
            work.role[v] = SOURCE
            work.came_from[2 * v], work.origin[2 * v] = START, v
            nodes[size] = 2 * v
            size += 1
    while done < size:
        node = int(np.int64(nodes[np.uint64(done)]))
        done += 1
        v, origin = np.uint64(node >> 1), work.origin[np.uint64(node)]
        if work.role[origin] == SERVED:
            continue
        inflow = np.int64(work.inflow[v])
        if node % 2 == 0:
            if inflow != START:
                size = _reach(work, nodes, size, node + 1 if inflow == NONE else int(2 * inflow + 1), node)
        elif work.role[v] == SINK:
            _augment(work, node)
            work.role[origin] = SERVED
            paths += 1
        else:
            size = _reach(work, nodes, size, node - 1, node)
            for arc in range(rows.begin[v], rows.end[v]):
                if work.state[rows.targets[arc]] != SETTLED:
                    size = _reach(work, nodes, size, 2 * int(np.int64(rows.targets[arc])), node)
    return paths


@step
def settle_separator(rows: MutableCSR, cell: Vertices, first: int, work: Workspace, max_size: int) -> bool:
    """Mark a separator of a cell as `SETTLED`, or return False if it would have over `max_size` vertices.

    The cell has at least two vertices, in the order of a BFS, and its slices of the queues start at `first`.
    """
    queue = work.queue[first : first + len(cell)]
    for v in cell:
        work.role[v], work.inflow[v] = INSIDE, NONE
    other_end = _mark_ball(rows, int(np.int64(cell[-1])), SOURCE, work, queue)
    _mark_ball(rows, other_end, SINK, work, queue)

    flow, paths = 0, 1
    while paths:
        paths = _find_paths(rows, cell, work, work.node_queue[2 * first :])
        flow += paths
        if flow > max_size:
            return False
    for v in cell:
        if work.came_from[2 * v] != NONE and work.came_from[2 * v + 1] == NONE:
            work.state[v] = SETTLED
    return True
