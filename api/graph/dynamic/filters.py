"""Works out what one edge changes, with as few searches as can be (Sarıyüce, Saule, Kaya and Çatalyürek, Cluster 2013).

Distances are those of the graph without the edge u → v. A pair gets nearer only if it starts on u's side and ends on
v's. A vertex's sums are over what it reaches by forward arcs, so in a directed graph only u's side changes.
"""

import operator
from typing import NamedTuple

import numpy as np

from coresift.graph.distances import reversed_arcs
from coresift.kernels.bfs import FAR, Adjacency, Side
from coresift.kernels.bfs.host import blocks, narrow, pairs, twins
from coresift.kernels.bfs.host.lists import Lists, find_relays
from coresift.kernels.bfs.host.narrow import Reach
from coresift.kernels.bfs.host.pairs import Credit, Pairs
from coresift.kernels.types import I64Array, Vertices

MOST_NARROW = 8 * narrow.WIDTH  # more sources go to the batched kernels


class Filters(NamedTuple):
    """Which ways of sparing work are on. None changes a result."""

    levels: bool = True
    smaller_side: bool = True
    blocks: bool = True
    twins: bool = True
    recompute: bool = True


class Update(NamedTuple):
    """What a call of `DynamicCloseness` did. The last four count, over its changes, the vertices spared a search."""

    events: int = 0
    changes: int = 0
    """The events that changed the graph."""
    searches: int = 0
    """Those from the ends of each edge included."""
    recomputed: bool = False
    """Whether some events were handled by searching from all vertices."""
    levels: int = 0
    smaller_side: int = 0
    blocks: int = 0
    twins: int = 0

    def plus(self, other: "Update") -> "Update":
        events, changes, searches, recomputed, *spared = map(operator.add, self, other)
        return Update(events, changes, searches, bool(recomputed), *spared)


class Search(NamedTuple):
    """Searches for the batched kernels: from all sources but the first, which is the edge's end."""

    pairs: Pairs
    backward: bool
    within: Vertices | None
    """The block that holds all their paths, ascending."""


class Plan(NamedTuple):
    credits: list[Credit]
    """They are complete once the `searches` have added to them."""
    searches: list[Search]
    counts: Update
    reached: int
    """The vertices that the searches so far have reached."""


class _Grouped(NamedTuple):
    side: Side
    places: I64Array | slice
    classes: I64Array


class Planner:
    """It keeps the arrays of its searches between edges. After an exception it must not be used again."""

    def __init__(self, lists: Lists, filters: Filters, unit: int) -> None:
        self._lists, self._filters, n = lists, filters, lists.graph.n
        self._ends, self._sweep = narrow.new_sweep(n, np.uint8), narrow.new_sweep(n, np.int64)
        self._levels, self._sides = np.zeros(n, np.uint32), (narrow.new_reach(n), narrow.new_reach(n))
        self._shares, self._counting, self._ones = pairs.shares_of(unit, n), np.arange(n + 1), np.ones(n, np.int64)
        self._marks = np.zeros(n, np.uint32)
        self.note(-1, -1)

    def note(self, u: int, v: int) -> None:
        """Take note that an edge came or went."""
        if not self._lists.graph.directed:
            find_relays(self._lists.graph.forward, u, v, self._sweep.needed)

    def _find_sides(self, u: int, v: int) -> tuple[Reach, Reach, int]:
        (forward, backward, _), sides = self._lists.graph, self._sides
        arcs, ends, rest = (
            self._lists.arcs,
            np.array([u, v], np.uint32),
            (self._filters.levels, self._ends, self._levels),
        )
        a, b, reached = narrow.find_sides(backward, forward, arcs, ends, forward is backward, *rest, sides)
        if forward is not backward:
            b, _, more = narrow.find_sides(forward, backward, arcs, ends[::-1].copy(), False, *rest, sides[::-1])
            reached += more
        return sides[0].first(a), sides[1].first(b), reached

    def plan(self, u: int, v: int, n: int) -> Plan:
        """The lists lack the edge, and have `n` vertices in use."""
        (ours, theirs, reached), directed = self._find_sides(u, v), self._lists.graph.directed
        affected = len(ours.vertices) + len(theirs.vertices)
        if directed or not self._filters.levels:
            self._marks[ours.vertices] = 1
            affected -= int(np.count_nonzero(self._marks[theirs.vertices]))
            self._marks[ours.vertices] = 0
        if not self._filters.smaller_side:
            turns = [(ours, theirs, False), (theirs, ours, True)][: 2 - directed]
        else:
            turns = [(ours, theirs, False) if len(ours.vertices) <= len(theirs.vertices) else (theirs, ours, True)]
        spared = max(affected - sum(len(near.vertices) for near, _, _ in turns), 0)
        counts = Update(changes=1, searches=2 + 2 * directed, levels=n - affected, smaller_side=spared)
        plan = Plan([], [], counts, reached)
        for near, far, backward in turns:
            plan = self._from_side(plan, near, far, backward)
        return plan

    def _from_side(self, plan: Plan, near: Reach, far: Reach, backward: bool) -> Plan:
        graph = reversed_arcs(self._lists.graph) if backward else self._lists.graph
        leaders, within = self._counting[: len(near.vertices)], None
        targets = self._plain(far)
        if self._filters.blocks and not graph.directed:
            if near.across[0] == FAR:  # a bridge: all hangs off its ends
                leaders, targets = np.zeros_like(leaders), self._led(far, np.zeros_like(far.depths))
            elif len(leaders) > 1:
                leaders, targets, within = self._in_block(near, far)
        gates = self._counting[:1] if len(leaders) == 1 else np.flatnonzero(leaders == self._counting[: len(leaders)])
        if self._filters.twins and len(gates) > 2:
            leaders = self._twins(graph, near, far, gates)[leaders]
        sources = self._plain(near) if len(leaders) == 1 else self._led(near, leaders)
        both, size, reached = pairs.pairs_of(sources.side, targets.side, self._shares), len(sources.side.vertices), 0
        pairs.credit_end(both, far.across[targets.places])
        if size > MOST_NARROW:
            plan.searches.append(Search(both, backward, within))
        else:
            for first in range(1, size, narrow.WIDTH):
                lanes = self._counting[first : min(first + narrow.WIDTH, size)]
                reached += narrow.credit_sources(
                    *graph[:2], self._lists.arcs, both, lanes, self._marks, self._levels, self._sweep
                )
        if not (graph.directed and backward):
            plan.credits.append((near.vertices.copy(), sources.classes, both.source_changes))
        if backward if graph.directed else self._filters.smaller_side:
            plan.credits.append((far.vertices.copy(), targets.classes, both.target_changes))
        counts = Update(searches=size - 1, blocks=len(leaders) - len(gates), twins=len(gates) - size)
        return plan._replace(counts=plan.counts.plus(counts), reached=plan.reached + reached)

    def _plain(self, reach: Reach) -> _Grouped:
        size = len(reach.vertices)
        side = Side(reach.vertices.copy(), reach.depths.copy(), self._counting[: size + 1], self._ones[:size])
        return _Grouped(side, slice(None), self._counting[:size])

    def _led(self, reach: Reach, leaders: I64Array) -> _Grouped:
        return _Grouped(*pairs.grouped(reach.vertices, reach.depths, leaders))

    def _in_block(self, near: Reach, far: Reach) -> tuple[I64Array, _Grouped, Vertices | None]:
        """Let each vertex of the edge's block stand for what hangs off it.

        That lies on its own side. So for a few searches it is enough to look at the near side, with all else as one
        vertex. For many, the block is worth finding whole.
        """
        graph = self._lists.graph
        if self._filters.levels:
            leaders = blocks.gates_in_side(graph.forward, near.vertices, self._marks)
            if np.count_nonzero(leaders == self._counting[: len(leaders)]) <= MOST_NARROW:
                return leaders, self._plain(far), None
        u, v = int(near.vertices[0]), int(far.vertices[0])
        self._lists.set(u, v, True)
        gates = blocks.gates_of(blocks.find_blocks(self._lists.graph), u, v)
        self._lists.set(u, v, False)
        places = np.empty(graph.n, np.int64)
        places[near.vertices] = self._counting[: len(near.vertices)]
        leaders = places[gates[near.vertices]]
        places[far.vertices] = self._counting[: len(far.vertices)]
        within = np.flatnonzero(gates == self._counting[:-1]).astype(np.uint32)
        return leaders, self._led(far, places[gates[far.vertices]]), within

    def _twins(self, graph: Adjacency, near: Reach, far: Reach, gates: I64Array) -> I64Array:
        """Return each gate's first twin. The edge's ends have none, nor has a directed graph's target."""
        among, leaders = gates[1:], self._counting[: len(near.vertices)].copy()
        if graph.directed:
            self._marks[far.vertices] = 1
            among = among[self._marks[near.vertices[among]] == 0]
            self._marks[far.vertices] = 0
        elif not self._filters.levels:
            among = among[near.vertices[among] != far.vertices[0]]
        leaders[among] = among[twins.find_twins(graph.forward, near.vertices[among], self._marks)[0]]
        return leaders
