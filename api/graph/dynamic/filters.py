"""Works out what one edge changes, with as few searches as can be (Sarıyüce, Saule, Kaya and Çatalyürek, Cluster 2013).

Distances are those of the graph without the edge u → v: an insertion adds what the edge brings, and a deletion takes
the same away. A pair gets nearer only if it starts on u's *side* and ends on v's. Four filters spare searches:

- levels: a vertex is on an end's side only if it is more than one hop nearer to that end than to the other.
- smaller_side: a search credits both ends of each pair, so only one side needs searching.
- blocks: an articulation point of the edge's block stands for all that hangs off it.
- twins: one vertex stands for all with the same neighbours.

A vertex's sums are over what it reaches by forward arcs, so in a directed graph only u's side changes.
"""

import operator
from typing import NamedTuple

import numpy as np

from coresift.graph.distances import reversed_arcs
from coresift.kernels.bfs import UNREACHABLE, Adjacency, EdgeSide
from coresift.kernels.bfs.host import blocks, narrow, pairs, twins
from coresift.kernels.bfs.host.mutable import MutableGraph, mark_interior
from coresift.kernels.bfs.host.pairs import Credit, GroupedSide, Pairs, group_side
from coresift.kernels.bfs.host.sides import FoundSide, credit_sources, empty_side, find_sides
from coresift.kernels.types import I64Array, Vertices

MAX_NARROW_SOURCES = 8 * narrow.WIDTH  # more fill a batch, and go to the batched kernels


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
    """The edges that came or went, those that left a window included."""
    searches: int = 0
    """Those from the ends of each edge included."""
    recomputed: bool = False
    """Whether some events were handled by searching from all vertices."""
    levels: int = 0
    smaller_side: int = 0
    blocks: int = 0
    twins: int = 0

    def plus(self, other: "Update") -> "Update":
        """Return what two calls did together."""
        events, changes, searches, recomputed, *spared = map(operator.add, self, other)
        return Update(events, changes, searches, bool(recomputed), *spared)


class LargeSearch(NamedTuple):
    """Searches that are left to the batched kernels: from all sources of `pairs` but the first, the edge's end."""

    pairs: Pairs
    backward: bool
    block: Vertices | None
    """If it is known, the block that holds all their paths, ascending."""


class UpdatePlan(NamedTuple):
    """What an edge changes in the sums, and the searches that are still to run for that."""

    credits: list[Credit]
    """They are complete once the `searches` have added to them."""
    searches: list[LargeSearch]
    counts: Update
    reached: int
    """How many vertices the searches so far have looked at: a measure of their cost."""


class Planner:
    """Makes the `UpdatePlan` of each edge. It reuses its arrays, so after an exception it must not be used again."""

    def __init__(self, mutable: MutableGraph, filters: Filters, unit: int) -> None:
        self._mutable = mutable
        self._filters = filters
        n = mutable.graph.n
        self._ends_workspace = narrow.new_workspace(n, np.uint8)
        self._sources_workspace = narrow.new_workspace(n, np.int64)
        self._sides = empty_side(n), empty_side(n)
        self._harmonic_terms = pairs.harmonic_terms_up_to(n, unit)
        self._scratch = np.zeros(n, np.uint32)
        self._marks = np.zeros(n, np.uint32)  # all 0 between uses
        # Slices of these two save an allocation for each edge.
        self._range = np.arange(n + 1)
        self._ones = np.ones(n, np.int64)
        self.edge_changed(-1, -1)

    def edge_changed(self, u: int, v: int) -> None:
        """Take note that an edge came or went; or, with −1, that any may have."""
        if not self._mutable.graph.directed:
            mark_interior(self._mutable.graph.forward, u, v, self._sources_workspace.needed)

    def plan(self, u: int, v: int, n: int) -> UpdatePlan:
        """Plan the edge u → v, which the graph lacks. `n` of its vertices are in use."""
        directed = self._mutable.graph.directed
        u_side, v_side, reached = self._find_sides(u, v)
        affected = len(u_side.vertices) + len(v_side.vertices)
        if directed or not self._filters.levels:  # then the sides may overlap
            self._marks[u_side.vertices] = 1
            affected -= int(np.count_nonzero(self._marks[v_side.vertices]))
            self._marks[u_side.vertices] = 0

        # The side to search from, the other, and whether the search follows arcs backward.
        from_u, from_v = (u_side, v_side, False), (v_side, u_side, True)
        if self._filters.smaller_side:
            chosen = [from_u if len(u_side.vertices) <= len(v_side.vertices) else from_v]
        else:
            chosen = [from_u] if directed else [from_u, from_v]
        spared = max(affected - sum(len(near.vertices) for near, _, _ in chosen), 0)
        counts = Update(changes=1, searches=4 if directed else 2, levels=n - affected, smaller_side=spared)
        plan = UpdatePlan([], [], counts, reached)
        for near, far, backward in chosen:
            plan = self._search_side(plan, near, far, backward)
        return plan

    def _find_sides(self, u: int, v: int) -> tuple[FoundSide, FoundSide, int]:
        """Return the sides of u and of v, and how many vertices it took to find them."""
        forward, backward, _ = self._mutable.graph
        directed = forward is not backward
        arcs = self._mutable.arcs
        ends = np.array([u, v], np.uint32)
        u_side, v_side = self._sides
        shared = self._filters.levels, self._ends_workspace, self._scratch
        u_size, v_size, reached = find_sides(backward, forward, arcs, ends, not directed, *shared, (u_side, v_side))
        if directed:  # u's side leads to u, but v's side follows v, so it needs a search the other way
            v_size, _, more = find_sides(forward, backward, arcs, ends[::-1].copy(), False, *shared, (v_side, u_side))
            reached += more
        return u_side.head(u_size), v_side.head(v_size), reached

    def _search_side(self, plan: UpdatePlan, near: FoundSide, far: FoundSide, backward: bool) -> UpdatePlan:
        """Add to a plan the searches from the `near` side to the `far` one. Run them now if they are few."""
        graph = reversed_arcs(self._mutable.graph) if backward else self._mutable.graph
        # For each vertex of the near side, the index there of the vertex that is searched from in its place.
        representatives, targets, block = self._filter_blocks(near, far)
        alone = len(representatives) == 1
        gates = self._range[:1] if alone else np.flatnonzero(representatives == self._range[: len(representatives)])
        if self._filters.twins and len(gates) > 2:
            representatives = self._first_twins(graph, near, far, gates)[representatives]
        sources = self._ungrouped(near) if alone else group_side(near.vertices, near.depths, representatives)

        side_pairs = pairs.new_pairs(sources.side, targets.side, self._harmonic_terms)
        pairs.credit_end(side_pairs, far.across[targets.indices])
        size = len(sources.side.vertices)
        reached = 0
        if size > MAX_NARROW_SOURCES:
            plan.searches.append(LargeSearch(side_pairs, backward, block))
        else:
            scratch = self._marks, self._scratch, self._sources_workspace
            for first in range(1, size, narrow.WIDTH):
                lanes = self._range[first : min(first + narrow.WIDTH, size)]
                reached += credit_sources(
                    graph.forward, graph.backward, self._mutable.arcs, side_pairs, lanes, *scratch
                )

        if graph.directed:  # only u's side changes
            credit_near, credit_far = not backward, backward
        else:  # without the filter, the far side gets searches of its own
            credit_near, credit_far = True, self._filters.smaller_side
        if credit_near:
            plan.credits.append(Credit(near.vertices.copy(), sources.classes, side_pairs.source_changes))
        if credit_far:
            plan.credits.append(Credit(far.vertices.copy(), targets.classes, side_pairs.target_changes))
        counts = Update(searches=size - 1, blocks=len(representatives) - len(gates), twins=len(gates) - size)
        return plan._replace(counts=plan.counts.plus(counts), reached=plan.reached + reached)

    def _ungrouped(self, found: FoundSide) -> GroupedSide:
        """Return a side in which each vertex stands for itself alone."""
        size = len(found.vertices)
        side = EdgeSide(found.vertices.copy(), found.depths.copy(), self._range[: size + 1], self._ones[:size])
        return GroupedSide(side, slice(None), self._range[:size])

    def _filter_blocks(self, near: FoundSide, far: FoundSide) -> tuple[I64Array, GroupedSide, Vertices | None]:
        """Let each vertex of the edge's block, a *gate*, stand for what hangs off it.

        Return the index of each near vertex's gate, the far side, and the block if it was found whole.

        What hangs off a gate lies on the gate's own side. So for a few searches it is enough to look at the near side,
        with all else as one vertex. For many, the block is worth finding whole.
        """
        graph = self._mutable.graph
        size = len(near.vertices)
        applies = self._filters.blocks and not graph.directed
        if applies and near.across[0] == UNREACHABLE:  # a bridge: everything hangs off its ends
            return np.zeros(size, np.int64), group_side(far.vertices, far.depths, np.zeros_like(far.depths)), None
        if not applies or size == 1:
            return self._range[:size], self._ungrouped(far), None
        if self._filters.levels:
            near_gates = blocks.gates_in_side(graph.forward, near.vertices, self._marks)
            if np.count_nonzero(near_gates == self._range[:size]) <= MAX_NARROW_SOURCES:
                return near_gates, self._ungrouped(far), None

        u, v = int(near.vertices[0]), int(far.vertices[0])
        self._mutable.set(u, v, True)
        gates = blocks.gates_of(blocks.find_blocks(self._mutable.graph), u, v)
        self._mutable.set(u, v, False)
        index_in_side = np.empty(graph.n, np.int64)
        index_in_side[near.vertices] = self._range[:size]
        near_gates = index_in_side[gates[near.vertices]]
        index_in_side[far.vertices] = self._range[: len(far.vertices)]
        far_gates = index_in_side[gates[far.vertices]]
        block = np.flatnonzero(gates == self._range[:-1]).astype(np.uint32)
        return near_gates, group_side(far.vertices, far.depths, far_gates), block

    def _first_twins(self, graph: Adjacency, near: FoundSide, far: FoundSide, gates: I64Array) -> I64Array:
        """Return, for each index into the near side, that of its first twin among the `gates`, or itself.

        The edge's ends take no part, nor does a vertex of a directed graph that is on the far side too.
        """
        eligible = gates[1:]
        if graph.directed:
            self._marks[far.vertices] = 1
            eligible = eligible[self._marks[near.vertices[eligible]] == 0]
            self._marks[far.vertices] = 0
        elif not self._filters.levels:
            eligible = eligible[near.vertices[eligible] != far.vertices[0]]
        found = twins.find_twins(graph.forward, near.vertices[eligible], self._marks)
        first_twins = self._range[: len(near.vertices)].copy()
        first_twins[eligible] = eligible[found.representative]
        return first_twins
