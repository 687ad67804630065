"""The two searches that most updates of an edge need: find its sides, and credit the pairs that it brings nearer.

Both run on the graph without the edge, by the levels of `narrow`, and stop as soon as their question is answered.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.bfs import UNREACHABLE
from coresift.kernels.bfs.host.narrow import SIZE, Workspace, advance, start, wipe
from coresift.kernels.bfs.host.pairs import Pairs, credit_lanes
from coresift.kernels.jit import kernel, step
from coresift.kernels.sparse import MutableCSR
from coresift.kernels.types import I64Array, Vertices
from coresift.kernels.vectors import one

# The masks of a search from both ends of an edge.
FIRST_END, SECOND_END, BOTH_ENDS = 1, 2, 3


class FoundSide(NamedTuple):
    """The vertices of one side, by ascending depth, which is their distance to its end of the edge."""

    vertices: Vertices
    depths: I64Array
    across: I64Array
    """Their distances to the other end, or their depths if those are greater."""

    def head(self, size: int) -> "FoundSide":
        """Return the first `size` vertices."""
        return FoundSide(self.vertices[:size], self.depths[:size], self.across[:size])


def empty_side(n: int) -> FoundSide:
    """Allocate a side for `find_sides` to fill, in a graph of `n` vertices."""
    return FoundSide(np.empty(n + 1, np.uint32), np.empty(n + 1, np.int64), np.empty(n, np.int64))


@step
def _extend(
    side: FoundSide, size: int, frontier: Vertices, masks: NDArray[Any], bits: int, end: int, depth: int
) -> int:
    """Append the vertices of `frontier` whose mask has, among `bits`, just that of `end`. Return the new size."""
    first = size
    for v in frontier:
        side.vertices[np.uint64(size)] = v
        size += one(masks, v) & bits == end
    for i in range(first, size):
        side.depths[np.uint64(i)] = depth
    return size


@step
def _count_done(side: FoundSide, done: int, size: int, seen: NDArray[Any]) -> int:
    """Return how many of the side's first vertices both ends have reached. At least `done` are."""
    while done < size and seen[side.vertices[done]] == BOTH_ENDS:
        done += 1
    return done


@kernel
def find_sides(
    forward: MutableCSR,
    backward: MutableCSR,
    arcs: int,
    ends: Vertices,
    both: bool,
    by_levels: bool,
    work: Workspace,
    levels: Vertices,
    sides: tuple[FoundSide, FoundSide],
) -> tuple[int, int, int]:
    """Search from the two `ends` of an edge, and fill in their `sides`: the second only if `both`.

    With `by_levels`, an end's side has the vertices that it reaches more than one level before the other end does.
    Otherwise it has all that the end reaches. `levels` is scratch space. Return the sizes of the two sides, and how
    many vertices the search looked at.

    A side has no gaps in its depths, so the search stops once the sides have stopped growing and the other end has
    reached all of them.
    """
    state, seen = work.state, work.seen
    level = 0
    a_size = b_size = a_done = b_done = 0
    a_grows, b_grows = True, both
    start(forward, arcs, work, ends)
    while state[SIZE]:
        frontier = work.frontiers[level & 1, : state[SIZE]]
        a_before, b_before = a_size, b_size
        for i in range(len(frontier)):
            levels[frontier[i]] = level
        if not by_levels:
            # `arriving` is idle between levels, and serves to look up the fresh sources by vertex.
            for i in range(len(frontier)):
                work.arriving[frontier[i]] = work.fresh[i]
            a_size = _extend(sides[0], a_size, frontier, work.arriving, FIRST_END, FIRST_END, level)
            b_size = _extend(sides[1], b_size, frontier, work.arriving, SECOND_END, SECOND_END, level) if both else 0
            for v in frontier:
                work.arriving[v] = 0
        a_done = _count_done(sides[0], a_done, a_size, seen)
        b_done = _count_done(sides[1], b_done, b_size, seen)
        if not (a_grows or b_grows or a_done < a_size or b_done < b_size):
            break
        advance(forward, backward, work, level + 1)
        if by_levels:
            # A vertex that still has only one end, a level later, is on that end's side.
            if a_grows:
                a_size = _extend(sides[0], a_size, frontier, seen, BOTH_ENDS, FIRST_END, level)
            if b_grows:
                b_size = _extend(sides[1], b_size, frontier, seen, BOTH_ENDS, SECOND_END, level)
            a_grows, b_grows = a_size > a_before, b_size > b_before
        level += 1
    for end in range(2):
        vertices, _, across = sides[end]
        for i in range(b_size if end else a_size):
            across[i] = levels[vertices[i]] if seen[vertices[i]] == BOTH_ENDS else UNREACHABLE
    return a_size, b_size, wipe(work)


@kernel
def credit_sources(
    forward: MutableCSR,
    backward: MutableCSR,
    arcs: int,
    pairs: Pairs,
    lanes: I64Array,
    slots: Vertices,
    was_needed: Vertices,
    work: Workspace,
) -> int:
    """Search from up to 64 sources of `pairs`, and credit them with each target. Return the vertices looked at.

    `lanes` has their indices, by ascending depth. ``work.needed`` must mark all that can lie inside a shortest path.
    `slots` and `was_needed` are scratch space; `slots` has a 0 for each vertex, before and after.
    """
    targets = pairs.targets.vertices
    state = work.state
    all_lanes = ~(-2 << len(lanes) - 1)
    for target in range(len(targets)):
        v = targets[target]
        slots[v] = target + 1
        was_needed[target] = work.needed[v]
        work.needed[v] = True
    for lane in range(len(lanes)):
        work.frontiers[1, lane] = pairs.sources.vertices[lanes[lane]]
    start(forward, arcs, work, work.frontiers[1, : len(lanes)])

    level = 0
    done = 0  # so many of the first targets have been reached by all sources
    shortest_through = pairs.sources.depths[lanes[0]] + 1  # no pair that meets sooner gains from the edge
    while state[SIZE]:
        frontier = work.frontiers[level & 1]
        hits = work.frontiers[~level & 1]  # the idle list takes the indices of the targets in the frontier
        size = 0
        for i in range(state[SIZE] if shortest_through < level else 0):
            hits[np.uint64(size)] = i
            size += slots[frontier[i]] != 0
        for i in hits[:size]:
            credit_lanes(pairs, lanes, 0, work.fresh[i], slots[frontier[i]] - 1, level)
        while done < len(targets) and work.seen[targets[done]] == all_lanes:
            done += 1
        if done == len(targets):
            break
        level += 1
        advance(forward, backward, work, level)

    for target in range(len(targets)):
        slots[targets[target]] = 0
        work.needed[targets[target]] = was_needed[target]
    for target in range(done, len(targets)):
        credit_lanes(pairs, lanes, 0, all_lanes & ~work.seen[targets[target]], target, UNREACHABLE)
    return wipe(work)
