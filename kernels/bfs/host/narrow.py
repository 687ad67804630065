"""Searches from at most 64 sources, one bit each: what an update of an edge usually needs.

They stop as soon as their question is answered, and leave their arrays clean in time that follows what they reached. A
level pushes from the frontier or pulls into the open vertices, whichever reads less (Beamer et al., SC 2012).
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from coresift.kernels.bfs import FAR
from coresift.kernels.bfs.host.pairs import Pairs, credit_lanes
from coresift.kernels.jit import Integer, inner, kernel, step
from coresift.kernels.sparse import MutableCSR
from coresift.kernels.types import I64Array, Vertices
from coresift.kernels.vectors import one

WIDTH = 64
PUSH_COST, VERTEX_COST = 2, 5  # of a pushed arc, and of a vertex in a pull, in pulled arcs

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
    """Not kept once a level has looked at all vertices."""
    open: Vertices
    """Listed at the first pull: the vertices that still lack a lane."""
    needed: NDArray[np.bool_]
    """Wide levels pass the other vertices by."""
    state: I64Array


class Reach(NamedTuple):
    """The vertices of one side, by ascending depth, which is their distance to its end of the edge."""

    vertices: Vertices
    depths: I64Array
    across: I64Array
    """Their distances to the other end, or their depths if those are greater."""

    def first(self, size: int) -> "Reach":
        return Reach(self.vertices[:size], self.depths[:size], self.across[:size])


def new_sweep(n: int, masks: DTypeLike) -> Sweep:
    (seen, arriving, fresh), lists = np.zeros((3, n + 1), masks), np.empty((4, n + 1), np.uint32)
    return Sweep(
        seen[:n],
        arriving,
        lists[:2],
        fresh,
        lists[2],
        lists[3],
        np.ones(n, np.bool_),
        np.zeros(SPREADING + 1, np.int64),
    )


def new_reach(n: int) -> Reach:
    return Reach(np.empty(n + 1, np.uint32), np.empty(n + 1, np.int64), np.empty(n, np.int64))


@step
def _degree(rows: MutableCSR, v: Integer) -> int:
    return int(one(rows.end, v) - one(rows.begin, v))


@step
def _push(rows: MutableCSR, sweep: Sweep, frontier: Vertices, due: Vertices) -> int:
    seen, arriving, size, touched = sweep.seen, sweep.arriving, 0, sweep.state[TOUCHED]
    for i in range(len(frontier)):
        mask = one(sweep.fresh, i)
        for arc in range(rows.begin[frontier[i]], rows.end[frontier[i]]):
            u = rows.targets[arc]
            before, new = one(arriving, u), mask & ~one(seen, u)
            arriving[u], due[np.uint64(size)] = before | new, u
            size += (before == 0) & (new != 0)
    for i in range(size):
        sweep.fresh[i], arriving[due[i]], sweep.touched[np.uint64(touched)] = arriving[due[i]], 0, due[i]
        touched += (seen[due[i]] == 0) & (touched < len(seen))
    sweep.state[TOUCHED] = touched
    return size


@step
def _flood(rows: MutableCSR, sweep: Sweep, frontier: Vertices, due: Vertices) -> int:
    """Push blindly, and then look at all vertices."""
    seen, arriving, size = sweep.seen, sweep.arriving, 0
    for i in range(len(frontier)):
        mask = sweep.fresh[i]
        for arc in range(rows.begin[frontier[i]], rows.end[frontier[i]]):
            arriving[rows.targets[arc]] |= mask
    for v in range(len(seen)):
        new = arriving[v] & ~seen[v]
        due[np.uint64(size)], sweep.fresh[np.uint64(size)], arriving[v] = v, new, 0
        size += (new != 0) & sweep.needed[v]
    sweep.state[TOUCHED] = len(seen)
    return size


@step
def _four(seen: NDArray[Any], targets: Vertices, a: int, b: int, c: int, d: int) -> int:
    return int(
        one(seen, one(targets, a))
        | one(seen, one(targets, b))
        | one(seen, one(targets, c))
        | one(seen, one(targets, d))
    )


@step
def _pull(rows: MutableCSR, sweep: Sweep, due: Vertices) -> int:
    seen, targets, state, size, kept, cost = sweep.seen, rows.targets, sweep.state, 0, 0, 0
    wanted, listed = state[SPREADING], max(state[OPEN], 0)
    for v in range(len(seen) if state[OPEN] < 0 else 0):
        sweep.open[np.uint64(listed)] = v
        listed += sweep.needed[v]
    for i in range(listed):
        v = one(sweep.open, i)
        lacking = missing = wanted & ~one(seen, v)
        arc, end = one(rows.begin, v), one(rows.end, v)
        degree = end - arc
        while end - arc > 4 and missing:
            missing, arc = missing & ~_four(seen, targets, arc, arc + 1, arc + 2, arc + 3), arc + 4
        if degree:  # One to four arcs are left. Reading some twice costs less than a branch on how many.
            missing &= ~_four(seen, targets, arc, (arc + end - 1) >> 1, (arc + end) >> 1, end - 1)
        sweep.fresh[np.uint64(size)], due[np.uint64(size)], sweep.open[np.uint64(kept)] = lacking ^ missing, v, v
        stays = (missing != 0) & (degree != 0)
        size, kept, cost = size + (lacking != missing), kept + stays, cost + (degree + VERTEX_COST) * stays
    state[OPEN], state[OPEN_COST], state[TOUCHED] = kept, cost, len(seen)
    return size


@step
def _settle(forward: MutableCSR, sweep: Sweep, due: Vertices) -> None:
    cost = spreading = 0
    for i in range(len(due)):
        sweep.seen[due[i]] |= sweep.fresh[i]
        cost, spreading = cost + _degree(forward, due[i]), spreading | one(sweep.fresh, i)
    sweep.state[SIZE], sweep.state[FRONTIER_COST], sweep.state[SPREADING] = len(due), cost, spreading


@step
def _begin(forward: MutableCSR, arcs: int, sweep: Sweep, sources: Vertices) -> None:
    """`sources` are distinct."""
    for lane in range(len(sources)):
        sweep.fresh[lane], sweep.frontiers[0, lane], sweep.touched[lane] = 1 << lane, sources[lane], sources[lane]
    sweep.state[OPEN], sweep.state[OPEN_COST], sweep.state[TOUCHED] = (
        -1,
        arcs + VERTEX_COST * len(sweep.seen),
        len(sources),
    )
    _settle(forward, sweep, sources)


@inner
def _level(forward: MutableCSR, backward: MutableCSR, sweep: Sweep, level: int) -> None:
    state, due = sweep.state, sweep.frontiers[level & 1]
    frontier, cost = sweep.frontiers[~level & 1, : state[SIZE]], state[FRONTIER_COST] + VERTEX_COST * state[SIZE]
    if PUSH_COST * cost > state[OPEN_COST]:
        size = _pull(backward, sweep, due)
    elif state[FRONTIER_COST] > len(sweep.seen):
        size = _flood(forward, sweep, frontier, due)
        state[OPEN_COST] -= cost * 2 // 3  # a guess at what that closed, which the next pull corrects
    else:
        size = _push(forward, sweep, frontier, due)
    _settle(forward, sweep, due[:size])


@step
def _wipe(sweep: Sweep) -> int:
    """Return how many vertices were looked at."""
    if sweep.state[TOUCHED] == len(sweep.seen):
        for v in range(len(sweep.seen)):
            sweep.seen[v] = 0
    else:
        for v in sweep.touched[: sweep.state[TOUCHED]]:
            sweep.seen[v] = 0
    return int(sweep.state[TOUCHED])


@step
def _extend(side: Reach, size: int, frontier: Vertices, masks: NDArray[Any], care: int, lane: int, depth: int) -> int:
    """Append the vertices whose mask has, of the lanes that one cares about, just that one."""
    first = size
    for v in frontier:
        side.vertices[np.uint64(size)] = v
        size += one(masks, v) & care == lane
    for i in range(first, size):
        side.depths[np.uint64(i)] = depth
    return size


@step
def _first_unseen(side: Reach, first: int, size: int, seen: NDArray[Any]) -> int:
    while first < size and seen[side.vertices[first]] == 3:
        first += 1
    return first


@kernel
def find_sides(
    forward: MutableCSR,
    backward: MutableCSR,
    arcs: int,
    ends: Vertices,
    both: bool,
    by_levels: bool,
    sweep: Sweep,
    levels: Vertices,
    sides: tuple[Reach, Reach],
) -> tuple[int, int, int]:
    """Search from both `ends`. Return the sizes of their sides, and how many vertices the search looked at.

    An end's side has the vertices that it reaches more than one level before the other end does; or, unless
    `by_levels`, all that it reaches. The second side is left empty unless `both`. A side has no gaps in its depths, so
    the search stops once the sides have stopped growing and the other end has reached all of them.
    """
    state, seen, level = sweep.state, sweep.seen, 0
    a = b = a_done = b_done = 0
    a_grows, b_grows = True, both
    _begin(forward, arcs, sweep, ends)
    while state[SIZE]:
        last, before = sweep.frontiers[level & 1, : state[SIZE]], (a, b)
        for i in range(len(last)):
            levels[last[i]] = level
        if not by_levels:
            for i in range(len(last)):
                sweep.arriving[last[i]] = sweep.fresh[i]
            a = _extend(sides[0], a, last, sweep.arriving, 1, 1, level)
            b = _extend(sides[1], b, last, sweep.arriving, 2, 2, level) if both else 0
            for v in last:
                sweep.arriving[v] = 0
        a_done, b_done = _first_unseen(sides[0], a_done, a, seen), _first_unseen(sides[1], b_done, b, seen)
        if not (a_grows or b_grows or a_done < a or b_done < b):
            break
        _level(forward, backward, sweep, level + 1)
        if by_levels:
            a = _extend(sides[0], a, last, seen, 3, 1, level) if a_grows else a
            b = _extend(sides[1], b, last, seen, 3, 2, level) if b_grows else b
            a_grows, b_grows = a > before[0], b > before[1]
        level += 1
    for end in range(2):
        vertices, _, across = sides[end]
        for i in range(b if end else a):
            across[i] = levels[vertices[i]] if seen[vertices[i]] == 3 else FAR
    return a, b, _wipe(sweep)


@kernel
def credit_sources(
    forward: MutableCSR,
    backward: MutableCSR,
    arcs: int,
    pairs: Pairs,
    lanes: I64Array,
    slots: Vertices,
    spare: Vertices,
    sweep: Sweep,
) -> int:
    """Credit the sources in `lanes`, whose depths ascend and which fit one batch. Return the vertices looked at.

    `slots` has a 0 for each vertex, before and after. The sweep needs all that can lie inside a shortest path.
    """
    targets, state, everyone, level = pairs.targets.vertices, sweep.state, ~(-2 << len(lanes) - 1), 0
    for slot in range(len(targets)):
        v = targets[slot]
        slots[v], spare[slot], sweep.needed[v] = slot + 1, sweep.needed[v], True
    for lane in range(len(lanes)):
        sweep.frontiers[1, lane] = pairs.sources.vertices[lanes[lane]]
    _begin(forward, arcs, sweep, sweep.frontiers[1, : len(lanes)])
    done, nearest = 0, pairs.sources.depths[lanes[0]] + 1
    while state[SIZE]:
        frontier, found, size = sweep.frontiers[level & 1], sweep.frontiers[~level & 1], 0
        for i in range(state[SIZE] if nearest < level else 0):
            found[np.uint64(size)] = i
            size += slots[frontier[i]] != 0
        for i in found[:size]:
            credit_lanes(pairs, lanes, 0, sweep.fresh[i], slots[frontier[i]] - 1, level)
        while done < len(targets) and sweep.seen[targets[done]] == everyone:
            done += 1
        if done == len(targets):
            break
        level += 1
        _level(forward, backward, sweep, level)
    for slot in range(len(targets)):
        slots[targets[slot]], sweep.needed[targets[slot]] = 0, spare[slot]
    for slot in range(done, len(targets)):
        credit_lanes(pairs, lanes, 0, everyone & ~sweep.seen[targets[slot]], slot, FAR)
    return _wipe(sweep)
