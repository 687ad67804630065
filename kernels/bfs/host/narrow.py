"""Searches from at most 64 sources, one bit each: what an update of an edge usually needs.

They stop as soon as their question is answered, and leave their arrays clean in time that follows what they reached. A
level pushes from the frontier or pulls into the open vertices, whichever reads less (Beamer et al., SC 2012).
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from coresift.kernels.bfs import FAR, Integers, Rows, Vertices
from coresift.kernels.bfs.host.pairs import Pairs, credit_lanes
from coresift.kernels.jit import Integer, inner, kernel, step
from coresift.kernels.vectors import one

WIDTH = 64
PUSH_COST = 5  # in pulled arcs, which mostly stop early
VERTEX_COST = 4

# Places in Sweep.state
SIZE, TOUCHED, OPEN, FRONTIER_COST, OPEN_COST, SPREADING = range(6)


class Sweep(NamedTuple):
    seen: NDArray[Any]
    arriving: NDArray[Any]
    frontiers: Vertices
    """Of even levels and of odd ones."""
    fresh: NDArray[Any]
    """The lanes that each vertex of the frontier has just gained."""
    touched: Vertices
    open: Vertices
    """Listed at the first pull: the vertices that still lack a lane."""
    state: Integers


class Reach(NamedTuple):
    """The vertices of one side, by ascending depth, which is their distance to its end of the edge."""

    vertices: Vertices
    depths: Integers
    across: Integers
    """Their distances to the other end."""


def new_sweep(n: int, masks: DTypeLike) -> Sweep:
    (seen, arriving, fresh), lists = np.zeros((3, n), masks), np.empty((4, n + 1), np.uint32)
    return Sweep(seen, arriving, lists[:2], fresh, lists[2], lists[3], np.zeros(SPREADING + 1, np.int64))


def new_reach(n: int) -> Reach:
    return Reach(np.empty(n + 1, np.uint32), np.empty(n, np.int64), np.empty(n, np.int64))


@step
def _degree(rows: Rows, v: Integer) -> int:
    return int(one(rows.end, v) - one(rows.begin, v))


@step
def _push(rows: Rows, sweep: Sweep, frontier: Vertices, due: Vertices) -> int:
    seen, arriving, size = sweep.seen, sweep.arriving, 0
    for v in frontier:
        mask = one(seen, v)
        for arc in range(rows.begin[v], rows.end[v]):
            u = rows.targets[arc]
            before, new = one(arriving, u), mask & ~one(seen, u)
            arriving[u], due[np.uint64(size)] = before | new, u
            size += (before == 0) & (new != 0)
    return size


@step
def _pull(rows: Rows, sweep: Sweep, due: Vertices) -> int:
    seen, targets, wanted, size, kept = sweep.seen, rows.targets, sweep.state[SPREADING], 0, 0
    for v in sweep.open[: sweep.state[OPEN]]:
        lacking = missing = wanted & ~one(seen, v)
        arc, end = one(rows.begin, v), one(rows.end, v)
        while missing and arc < end:  # reading the last arc again costs less than a branch on how many are left
            found = one(seen, one(targets, arc)) | one(seen, one(targets, min(arc + 1, end - 1)))
            found |= one(seen, one(targets, min(arc + 2, end - 1))) | one(seen, one(targets, min(arc + 3, end - 1)))
            missing, arc = missing & ~found, arc + 4
        sweep.arriving[v], due[np.uint64(size)], sweep.open[np.uint64(kept)] = lacking ^ missing, v, v
        size, kept = size + (lacking != missing), kept + (missing != 0)
    sweep.state[OPEN] = kept
    return size


@step
def _settle(forward: Rows, backward: Rows, sweep: Sweep, due: Vertices) -> None:
    seen, state = sweep.seen, sweep.state
    touched, cost, closed, spreading, wanted = state[TOUCHED], 0, 0, 0, state[SPREADING]
    for i in range(len(due)):
        v = due[i]
        before, new = one(seen, v), one(sweep.arriving, v)
        seen[v], sweep.arriving[v], sweep.fresh[i], sweep.touched[np.uint64(touched)] = before | new, 0, new, v
        touched, cost, spreading = touched + (before == 0), cost + _degree(forward, v), spreading | new
        closed += (_degree(backward, v) + VERTEX_COST) * (wanted & ~(before | new) == 0)
    state[SIZE], state[TOUCHED], state[FRONTIER_COST], state[SPREADING] = len(due), touched, cost, spreading
    state[OPEN_COST] -= closed


@step
def _begin(forward: Rows, backward: Rows, arcs: int, sweep: Sweep, sources: Vertices) -> None:
    """`sources` are distinct."""
    for lane in range(len(sources)):
        sweep.arriving[sources[lane]], sweep.frontiers[0, lane] = 1 << lane, sources[lane]
    sweep.state[OPEN], sweep.state[OPEN_COST], sweep.state[SPREADING] = -1, arcs + VERTEX_COST * len(sweep.seen), -1
    _settle(forward, backward, sweep, sources)


@inner
def _level(forward: Rows, backward: Rows, sweep: Sweep, level: int) -> None:
    state, due = sweep.state, sweep.frontiers[level & 1]
    if PUSH_COST * state[FRONTIER_COST] < state[OPEN_COST]:
        size = _push(forward, sweep, sweep.frontiers[~level & 1, : state[SIZE]], due)
    else:
        if state[OPEN] < 0:
            for v in range(len(sweep.seen)):
                sweep.open[v] = v
            state[OPEN] = len(sweep.seen)
        size = _pull(backward, sweep, due)
    _settle(forward, backward, sweep, due[:size])


@step
def _wipe(sweep: Sweep) -> None:
    for v in sweep.touched[: sweep.state[TOUCHED]]:
        sweep.seen[v] = 0
    sweep.state[TOUCHED] = 0


@kernel
def find_sides(
    forward: Rows,
    backward: Rows,
    arcs: int,
    ends: Vertices,
    both: bool,
    by_levels: bool,
    sweep: Sweep,
    levels: NDArray[np.int32],
    sides: tuple[Reach, Reach],
) -> tuple[int, int, int]:
    """Search from both `ends`. Return the sizes of their sides, and how many vertices the search reached.

    An end's side has the vertices that it reaches more than one level before the other end does; or, unless
    `by_levels`, all that it reaches. The second side is left empty unless `both`. A side has no gaps in its depths, so the
    search stops once the sides have stopped growing and the other end has reached all of them.
    """
    state, seen, level, waiting, sizes = sweep.state, sweep.seen, 0, 0, (0, 0)
    _begin(forward, backward, arcs, sweep, ends)
    levels[ends[0], 0] = levels[ends[1], 1] = 0
    while state[SIZE]:
        last, level = sweep.frontiers[level & 1, : state[SIZE]], level + 1
        _level(forward, backward, sweep, level)
        for i in range(state[SIZE]):
            v, fresh = sweep.frontiers[level & 1, i], sweep.fresh[i]
            levels[v, fresh >> 1], levels[v, ~fresh & 1] = level, level
            first = fresh & 1  # the other end, if it came before
            waiting -= (seen[v] != fresh) & (levels[v, first] < level - 1) & (both | (first == 0))
        (a, b), before = sizes, sizes[0] + sizes[1]
        for v in last:
            mask = seen[v]
            sides[0].vertices[np.uint64(a)] = v
            if both:
                sides[1].vertices[np.uint64(b)] = v
            if by_levels:
                a, b = a + (mask == 1), b + ((mask == 2) & both)
            else:
                a += mask & 1 & (levels[v, 0] == level - 1)
                b += mask >> 1 & both & (levels[v, 1] == level - 1)
        sizes, waiting = (a, b), waiting + a + b - before
        if by_levels and not waiting:
            break
    for end in range(2):
        vertices, depths, across = sides[end]
        for i in range(sizes[end]):
            v = vertices[i]
            depths[i], across[i] = levels[v, end], levels[v, 1 - end] if seen[v] == 3 else FAR
    reached = state[TOUCHED]
    _wipe(sweep)
    return sizes[0], sizes[1], reached


@kernel
def credit_sources(forward: Rows, backward: Rows, arcs: int, pairs: Pairs, lanes: Integers, slots: Vertices, sweep: Sweep) -> int:
    """Credit the sources in `lanes`, whose depths ascend and which fit one batch. Return how many vertices it reached.

    `slots` has a 0 for each vertex, before and after.
    """
    targets, state, everyone, level = pairs.targets.vertices, sweep.state, ~(-2 << len(lanes) - 1), 0
    for slot in range(len(targets)):
        slots[targets[slot]] = slot + 1
    for lane in range(len(lanes)):
        sweep.frontiers[1, lane] = pairs.sources.vertices[lanes[lane]]
    _begin(forward, backward, arcs, sweep, sweep.frontiers[1, : len(lanes)])
    waiting = len(targets)
    while state[SIZE]:
        for i in range(state[SIZE]):
            v = sweep.frontiers[level & 1, i]
            if slots[v]:
                credit_lanes(pairs, lanes, 0, sweep.fresh[i], slots[v] - 1, level)
                waiting -= sweep.seen[v] == everyone
        if not waiting:
            break
        level += 1
        _level(forward, backward, sweep, level)
    for slot in range(len(targets)):
        slots[targets[slot]] = 0
        credit_lanes(pairs, lanes, 0, everyone & ~sweep.seen[targets[slot]], slot, FAR)
    reached = state[TOUCHED]
    _wipe(sweep)
    return int(reached)
