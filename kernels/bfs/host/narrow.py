"""The levels of a *narrow* BFS: one from at most 64 sources, so that a vertex's mask of sources is a single word.

An update of an edge seldom needs more. The kernels of `sides` call `start`, then `advance` for each level until their
question is answered, and then `wipe`, which takes time proportional to what was reached.

A level pushes from the frontier, or pulls into the *open* vertices, which still lack a source: whichever reads less
(Beamer et al., SC 2012). The loops append without a branch: they always write an entry, and count it only if it is
wanted. So the lists have one spare entry.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from coresift.kernels.jit import Integer, inner, step
from coresift.kernels.sparse import MutableCSR
from coresift.kernels.types import I64Array, Vertices
from coresift.kernels.vectors import one

WIDTH = 64
PUSH_COST = 2  # of a pushed arc, in pulled arcs
VERTEX_COST = 5  # of looking at a vertex, likewise

# Indices into Workspace.state.
SIZE = 0  # of the frontier
TOUCHED = 1  # the length of `touched`, or the number of vertices once that list is given up
OPEN = 2  # the length of `open`, or -1 before the first pull
FRONTIER_COST = 3  # the frontier's arcs
OPEN_COST = 4  # of a pull
SPREADING = 5  # the mask of the sources that reached a vertex in the last level


class Workspace(NamedTuple):
    """The arrays of a narrow search. Between searches, all masks in `seen` and `arriving` are 0."""

    seen: NDArray[Any]
    """For each vertex, the mask of the sources that have reached it."""
    arriving: NDArray[Any]
    """For each vertex, the sources being pushed to it."""
    frontiers: Vertices
    """Two lists: that of the even levels, and that of the odd ones."""
    fresh: NDArray[Any]
    """For each entry of the frontier, the sources that have just reached it."""
    touched: Vertices
    """The vertices to wipe. It is given up once a level has looked at all vertices."""
    open: Vertices
    needed: NDArray[np.bool_]
    """The vertices that matter. A level that looks at all vertices leaves the others out of the frontier."""
    state: I64Array


def new_workspace(n: int, mask_type: DTypeLike) -> Workspace:
    seen, arriving, fresh = np.zeros((3, n + 1), mask_type)
    lists = np.empty((4, n + 1), np.uint32)
    state = np.zeros(SPREADING + 1, np.int64)
    return Workspace(seen[:n], arriving, lists[:2], fresh, lists[2], lists[3], np.ones(n, np.bool_), state)


@step
def _degree(rows: MutableCSR, v: Integer) -> int:
    return int(one(rows.end, v) - one(rows.begin, v))


@step
def _push(rows: MutableCSR, work: Workspace, frontier: Vertices, due: Vertices) -> int:
    """Push along the frontier's arcs. Like the next two, list the next frontier in `due`, and return its size."""
    seen, arriving = work.seen, work.arriving
    size = 0
    touched = work.state[TOUCHED]
    for i in range(len(frontier)):
        mask = one(work.fresh, i)
        for arc in range(rows.begin[frontier[i]], rows.end[frontier[i]]):
            u = rows.targets[arc]
            before = one(arriving, u)
            new = mask & ~one(seen, u)
            arriving[u] = before | new
            due[np.uint64(size)] = u
            size += (before == 0) & (new != 0)
    for i in range(size):
        v = due[i]
        work.fresh[i] = arriving[v]
        arriving[v] = 0
        work.touched[np.uint64(touched)] = v
        touched += (seen[v] == 0) & (touched < len(seen))
    work.state[TOUCHED] = touched
    return size


@step
def _flood(rows: MutableCSR, work: Workspace, frontier: Vertices, due: Vertices) -> int:
    """Push without checking what is new, and then scan all vertices: faster if the frontier has more arcs than that."""
    seen, arriving = work.seen, work.arriving
    size = 0
    for i in range(len(frontier)):
        mask = work.fresh[i]
        for arc in range(rows.begin[frontier[i]], rows.end[frontier[i]]):
            arriving[rows.targets[arc]] |= mask
    for v in range(len(seen)):
        new = arriving[v] & ~seen[v]
        due[np.uint64(size)] = v
        work.fresh[np.uint64(size)] = new
        arriving[v] = 0
        size += (new != 0) & work.needed[v]
    work.state[TOUCHED] = len(seen)
    return size


@step
def _union(seen: NDArray[Any], targets: Vertices, a: int, b: int, c: int, d: int) -> int:
    """Return the union of the masks at the heads of four arcs."""
    return int(
        one(seen, one(targets, a))
        | one(seen, one(targets, b))
        | one(seen, one(targets, c))
        | one(seen, one(targets, d))
    )


@step
def _pull(rows: MutableCSR, work: Workspace, due: Vertices) -> int:
    """Gather the masks of each open vertex's predecessors, and drop from `open` those that then lack no source."""
    seen, state, targets = work.seen, work.state, rows.targets
    size = kept = cost = 0
    wanted = state[SPREADING]
    listed = max(state[OPEN], 0)
    for v in range(len(seen) if state[OPEN] < 0 else 0):
        work.open[np.uint64(listed)] = v
        listed += work.needed[v]
    for i in range(listed):
        v = one(work.open, i)
        lacked = missing = wanted & ~one(seen, v)
        arc, end = one(rows.begin, v), one(rows.end, v)
        degree = end - arc
        while end - arc > 4 and missing:
            missing &= ~_union(seen, targets, arc, arc + 1, arc + 2, arc + 3)
            arc += 4
        if degree:  # One to four arcs are left. Reading some twice costs less than a branch on how many.
            missing &= ~_union(seen, targets, arc, (arc + end - 1) >> 1, (arc + end) >> 1, end - 1)
        work.fresh[np.uint64(size)] = lacked ^ missing
        due[np.uint64(size)] = work.open[np.uint64(kept)] = v
        stays_open = (missing != 0) & (degree != 0)
        size += lacked != missing
        kept += stays_open
        cost += (degree + VERTEX_COST) * stays_open
    state[OPEN] = kept
    state[OPEN_COST] = cost
    state[TOUCHED] = len(seen)
    return size


@step
def _settle(forward: MutableCSR, work: Workspace, due: Vertices) -> None:
    """Make `due` the frontier, and add its fresh sources to `seen`."""
    cost = spreading = 0
    for i in range(len(due)):
        work.seen[due[i]] |= work.fresh[i]
        cost += _degree(forward, due[i])
        spreading |= one(work.fresh, i)
    work.state[SIZE] = len(due)
    work.state[FRONTIER_COST] = cost
    work.state[SPREADING] = spreading


@step
def start(forward: MutableCSR, arcs: int, work: Workspace, sources: Vertices) -> None:
    """Run level 0, in a graph of so many `arcs`. The sources are distinct, and source i gets bit i."""
    for lane in range(len(sources)):
        work.fresh[lane] = 1 << lane
        work.frontiers[0, lane] = work.touched[lane] = sources[lane]
    work.state[OPEN] = -1
    work.state[OPEN_COST] = arcs + VERTEX_COST * len(work.seen)
    work.state[TOUCHED] = len(sources)
    _settle(forward, work, sources)


@inner
def advance(forward: MutableCSR, backward: MutableCSR, work: Workspace, level: int) -> None:
    """Run one level, in the cheapest way. Its frontier is then ``work.frontiers[level & 1]``."""
    state = work.state
    due = work.frontiers[level & 1]
    frontier = work.frontiers[~level & 1, : state[SIZE]]
    cost = state[FRONTIER_COST] + VERTEX_COST * state[SIZE]
    if PUSH_COST * cost > state[OPEN_COST]:
        size = _pull(backward, work, due)
    elif state[FRONTIER_COST] > len(work.seen):
        size = _flood(forward, work, frontier, due)
        state[OPEN_COST] -= cost * 2 // 3  # a guess at what that closed, which the next pull corrects
    else:
        size = _push(forward, work, frontier, due)
    _settle(forward, work, due[:size])


@step
def wipe(work: Workspace) -> int:
    """Clear the masks for the next search, and return how many vertices this one looked at."""
    if work.state[TOUCHED] == len(work.seen):
        for v in range(len(work.seen)):
            work.seen[v] = 0
    else:
        for v in work.touched[: work.state[TOUCHED]]:
            work.seen[v] = 0
    return int(work.state[TOUCHED])
