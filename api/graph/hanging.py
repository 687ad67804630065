"""Harmonic sums of an undirected graph, with searches in its largest block alone, the *core*.

Every other vertex of the core's component hangs off one core vertex, its *gate*, at some *depth*. No constant turns the
gate's harmonic sum into its own, as one does for farness. But its distances out of the hanging part are the gate's plus
its depth. So, seen from outside, a part is just a histogram of depths, and a path with those weights can stand for it.
The last vertex of that path is a leaf, which a search neither visits nor starts from: see `bfs.LeafyGraph`.

Distances inside the parts come from a second, cheap search, in the graph without the core's edges.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.graph.compress import Search, Solve, distance_terms
from coresift.graph.leaves import sums_beyond
from coresift.kernels.bfs import Adjacency, LeafyGraph
from coresift.kernels.bfs.host import blocks, order, rows, twins
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.types import I64Array, Vertices

MIN_HANGING_SHARE = 0.05  # of the vertices: with fewer, the copies cost more than they save
MAX_MEAN_DEPTH = 32  # of a BFS from the core. A deeper graph gains more from a hierarchy, which folds trees by itself
MAX_DEPTH = 200  # of a part: putting its sums together takes the square of that


class Parts(NamedTuple):
    """What hangs off the core. `gate` and `depth` have an entry for each of `attached`."""

    in_core: NDArray[np.bool_]
    attached: I64Array
    """The vertices of the core's component."""
    gate: I64Array
    """As an index among the core's vertices, each of which is its own gate."""
    depth: I64Array


class Histograms(NamedTuple):
    """For each of some owners, a *bin* for each depth from 0 to its `height`, from its `start` on."""

    start: I64Array
    height: I64Array
    weights: I64Array

    @classmethod
    def of(cls, owner: I64Array, depth: I64Array, weight: NDArray[np.integer], n: int) -> "Histograms":
        height = np.zeros(n, np.int64)
        np.maximum.at(height, owner, depth)
        start = np.cumsum(height + 1) - (height + 1)
        return cls(start, height, np.bincount(start.take(owner) + depth, weight).astype(np.int64))

    def owners_and_depths(self) -> tuple[I64Array, I64Array]:
        """Return the owner and the depth of each bin."""
        owner = np.arange(len(self.start)).repeat(self.height + 1)
        return owner, np.arange(len(owner)) - self.start.take(owner)


def fold_hanging_parts(
    graph: Adjacency,
    sources: Vertices,
    solve: Solve,
    search: Search,
    unit: int,
    thread_pool: ThreadPool,
) -> I64Array:
    """Return all three sums of distinct sources. `search` gets the core, and `solve` whatever else is left."""
    parts = _find_parts(graph)
    if parts is None:
        return solve(graph, sources)
    core = np.flatnonzero(parts.in_core).astype(np.uint32)
    histograms = Histograms.of(parts.gate, parts.depth, graph.weight.take(parts.attached), len(core))
    no_bin = len(histograms.weights)
    bins = np.full(graph.n, no_bin)
    bins[parts.attached] = histograms.start.take(parts.gate) + parts.depth
    bins = bins.take(sources)
    is_wanted = np.zeros(no_bin + 1, np.bool_)
    is_wanted[bins] = True
    wanted = np.flatnonzero(is_wanted[:no_bin])
    if not len(wanted):
        return solve(graph, sources)

    core_graph = rows.renumber(graph, core, rows.indices_of(parts.in_core), graph.weight.take(core), thread_pool)
    outer = np.zeros((3, no_bin + 1), np.int64)
    outer[:, wanted] = _outer_sums(core_graph, histograms, wanted, search, unit, thread_pool)
    sums: I64Array = _inner_sums(graph, parts.in_core, sources, solve, thread_pool) + outer.take(bins, axis=1)
    return sums


def _find_parts(graph: Adjacency) -> Parts | None:
    """Return the parts, or None if folding them would not pay."""
    if not len(graph.forward.targets):
        return None
    tree = blocks.find_blocks(graph)
    head = int(np.bincount(tree.head).argmax())
    if not tree.in_cycle[head]:
        return None
    top = int(tree.parent[head])
    in_core = tree.head == head
    in_core[top] = True
    attached = np.flatnonzero(tree.root == tree.root[head])
    if len(attached) - np.count_nonzero(in_core) < MIN_HANGING_SHARE * graph.n:
        return None
    gate = blocks.gates_of(tree, head, top).take(attached)
    from_top = order.depths_from(graph.forward, top)
    hops = from_top.take(attached)
    depth = (hops - from_top.take(gate)).astype(np.int64)  # since a path from the top passes through the gate
    if hops.mean() > MAX_MEAN_DEPTH or depth.max() > MAX_DEPTH:
        return None
    return Parts(in_core, attached, rows.indices_of(in_core).take(gate).astype(np.int64), depth)


def _inner_sums(
    graph: Adjacency, in_core: NDArray[np.bool_], sources: Vertices, solve: Solve, thread_pool: ThreadPool
) -> I64Array:
    """Return each source's sums over its own part, or over its component if that has no core."""
    others = np.flatnonzero(~in_core).astype(np.uint32)
    tails, heads = rows.arcs_of(graph.forward, others)
    is_listed = (tails < heads) | in_core.take(heads)
    tails, heads = tails[is_listed], heads[is_listed]
    has_edge = np.zeros(graph.n, np.bool_)
    has_edge[tails] = has_edge[heads] = True
    new_index = rows.indices_of(has_edge)
    weight = graph.weight[has_edge]
    apart = rows.from_edges(len(weight), new_index.take(tails), new_index.take(heads), False, thread_pool)

    sums = np.zeros((3, len(sources)), np.int64)
    searched = np.flatnonzero(has_edge.take(sources))
    if len(searched):
        sums[:, searched] = solve(apart._replace(weight=weight), new_index.take(sources.take(searched)))
    return sums


def _outer_sums(
    core: Adjacency,
    parts: Histograms,
    wanted: I64Array,
    search: Search,
    unit: int,
    thread_pool: ThreadPool,
) -> I64Array:
    """For a vertex in each `wanted` bin, return its sums over all parts but its own.

    Twins in the core are merged whatever hangs off them, and share one path.
    """
    found = twins.find_twins(core.forward, np.arange(core.n, dtype=np.uint32), np.zeros(core.n, np.uint32), thread_pool)
    plan = twins.plan_merge(found, core.weight)
    merged = rows.renumber(core, plan.representatives, plan.kept, plan.weight, thread_pool)
    gate, depth = parts.owners_and_depths()
    owner = plan.merged.take(gate).astype(np.int64)
    paths = Histograms.of(owner, depth, parts.weights, merged.n)
    leafy, vertex_of_bin = _with_paths(merged, paths, thread_pool)

    # A vertex below its gate counts as a leaf of the path's vertex one higher.
    gate, depth, owner = gate.take(wanted), depth.take(wanted), owner.take(wanted)
    is_leaf = depth > 0
    start_depth = depth - is_leaf
    starts = vertex_of_bin.take(paths.start.take(owner) + start_depth)
    sums = sums_beyond(leafy, starts, is_leaf, search)

    # The search has counted the shared path. In its place go the parts of the gate's twins.
    terms = distance_terms(2 * paths.height.max() + 2, unit)
    gap, height = found.gap.take(gate), paths.height.take(owner)
    left = np.flatnonzero((height > 0) | (gap > 0))
    for level in range(height.max() + 1):
        left = left[height.take(left) >= level]
        own_gate, apart = gate.take(left), np.abs(start_depth.take(left) - level)
        on_path = paths.weights.take(paths.start.take(owner.take(left)) + level)
        in_own_part = parts.weights.take(parts.start.take(own_gate) + level, mode="clip")
        in_twins = on_path - in_own_part * (level <= parts.height.take(own_gate))
        as_searched = terms.take(apart + (is_leaf.take(left) & (apart > 0)), axis=1)
        sums[:, left] += (
            in_twins * terms.take(depth.take(left) + gap.take(left) + level, axis=1) - on_path * as_searched
        )
        thread_pool.tick(0)
    return sums


def _with_paths(core: Adjacency, paths: Histograms, thread_pool: ThreadPool) -> tuple[LeafyGraph, Vertices]:
    """Hang a path on each vertex, with the weights of its histogram. Also return the vertex of each bin but a leaf."""
    owner, depth = paths.owners_and_depths()
    is_leaf = (depth > 0) & (depth == paths.height.take(owner))
    added = np.flatnonzero((depth > 0) & ~is_leaf)
    vertex = owner.astype(np.uint32)
    vertex[added] = core.n + np.arange(len(added))

    n = core.n + len(added)
    weight, leaves = np.zeros((2, n), np.uint32)
    weight[vertex[~is_leaf]] = paths.weights[~is_leaf]
    leaves[vertex.take(np.flatnonzero(is_leaf) - 1)] = paths.weights[is_leaf]
    path_edges = rows.from_edges(n, vertex.take(added - 1), vertex.take(added), False, thread_pool)
    arcs = rows.joined(core.forward, path_edges.forward)
    return LeafyGraph(Adjacency(arcs, arcs, weight), leaves), vertex
