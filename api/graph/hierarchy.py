"""Decides whether to sweep a contraction hierarchy rather than search, and builds it. See `kernels.hierarchy`.

The estimate has three stages, each of which may give up: before any work, the graph is taken to be like a road network;
the dissection then shows whether its separators are small; and the contraction shows what its lengths would cost.
"""

import logging
import math
from typing import Literal, NamedTuple

import numpy as np

from coresift.dispatch.settings import Settings
from coresift.graph.compress import Solve
from coresift.graph.phast import inverse_sums, length_sums, pair_seconds, quotient_sums, uses_symmetry
from coresift.graph.search import MAX_VISITS, SECONDS_PER_LENGTH, Sums, TooLongError, pass_seconds, source_seconds
from coresift.kernels.bfs import BATCH, HARMONIC, TOTAL, Adjacency, LengthGraph
from coresift.kernels.bfs.host import blocks, bounds, order, rows, split
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.hierarchy import Hierarchy
from coresift.kernels.hierarchy.host import contraction, customization, dissection
from coresift.kernels.memory import MemoryLimitError
from coresift.kernels.sparse import COO
from coresift.kernels.types import I64Array, Vertices

Method = Literal["auto", "search", "hierarchy"]

MIN_SEARCH_SECONDS = 0.05  # a shorter search is not worth loading more kernels
BUILD_RISK = 1.5  # the time to build counts so many times, since a hierarchy may be given up half built
BUILD_SECONDS = 6e-7  # for each vertex and arc of a road network
TRIANGLE_SECONDS = 1e-8  # to customize one triangle
SHORTCUTS = 1.3  # a road network's arcs in the hierarchy, for each of its own
TOP_VERTICES = 4  # times √n: what a sweep visits on its way to a small radius
MAX_HOP_DEGREE = 10  # on average. A denser graph is rarely deep, and is spared the BFS that would tell
SAMPLED_SOURCES = 16
# The peak of building and sweeping, with the copies of the graph that the caller holds:
BYTES_PER_VERTEX, BYTES_PER_EDGE, BYTES_PER_SHORTCUT = 600, 100, 56

_log = logging.getLogger("coresift")


class Query(NamedTuple):
    """What to sum, and with what."""

    harmonic: bool
    unit: int
    """As in `kernels.bfs`, or 0 where edges have lengths."""
    cutoff: float
    method: Method
    settings: Settings
    thread_pool: ThreadPool
    max_seconds: float = math.inf
    """If a hierarchy is chosen, and would take one core longer, `TooLongError` is raised."""


class Estimate(NamedTuple):
    """One core's seconds for each method."""

    search: float
    sweep: float


class Contracted(NamedTuple):
    """A graph's hierarchy, and each vertex's index in it."""

    hierarchy: Hierarchy
    new_index: Vertices

    def sums(self, sources: Vertices, query: Query) -> Sums:
        """Return the sums of distinct sources. With lengths, only the rows that `query` asks for are filled."""
        job = self.hierarchy, self.new_index.take(sources), query.cutoff, query.settings
        sums = np.zeros((3, len(sources)), np.int64 if query.unit else np.float64)
        if query.unit or not query.harmonic:
            sums[:HARMONIC] = length_sums(*job)
        if query.harmonic:
            sums[HARMONIC] = quotient_sums(*job, query.unit) if query.unit else inverse_sums(*job)
        return sums


def contract_for(graph: Adjacency, edges: COO | None, sources: Vertices, query: Query) -> Contracted | None:
    """Return a hierarchy if it would serve so many sources better than a search.

    `edges` are the forward arcs of `graph` with their lengths, in one direction only if it is undirected. In hops
    there are none.
    """
    estimate = _estimate(graph, edges, sources, query)
    if estimate is None:
        return None
    if estimate.sweep > query.max_seconds:
        raise TooLongError(estimate.sweep)
    if edges is None:
        tails, heads = rows.arcs_of(graph.forward, np.arange(graph.n, dtype=np.uint32))
        edges = COO(tails, heads, np.ones(len(tails)))
    return _build(graph, edges, query, estimate.search)


def search_or_sweep(graph: Adjacency, sources: Vertices, search: Solve, query: Query) -> I64Array:
    """Return what `search` would, in hops."""
    contracted = contract_for(graph, None, sources, query)
    return search(graph, sources) if contracted is None else contracted.sums(sources, query)


def sweep_lengths(graph: Adjacency, edges: COO, sources: Vertices, query: Query, compress: bool) -> Sums | None:
    """Return `Contracted.sums`, or None if a search would be better."""
    if not compress or graph.directed or query.harmonic or query.cutoff < math.inf:
        contracted = contract_for(graph, edges, sources, query)
        return None if contracted is None else contracted.sums(sources, query)
    estimate = _estimate(graph, edges, sources, query)
    if estimate is None:
        return None

    # As `compress.split_blocks`, so that trees need no sweep.
    tree = blocks.find_blocks(graph)
    copies = split.copies_of(tree)
    needed = split.needed_copies(tree, copies, sources)
    if (seconds := estimate.sweep * (len(needed) / graph.n) ** 2) > query.max_seconds:
        raise TooLongError(seconds)
    apart = split.block_graph(graph.forward, tree, copies, query.thread_pool)
    edges, bridges = split.lengths_apart(edges, tree, copies)
    inner = np.zeros(apart.n)
    if len(needed):
        contracted = _build(apart, edges, query, estimate.search)
        if contracted is None:
            return None
        inner[needed] = contracted.sums(needed, query)[TOTAL]
    return split.join_sums(graph, tree, copies, inner, sources, bridges)


def _estimate(graph: Adjacency, edges: COO | None, sources: Vertices, query: Query) -> Estimate | None:
    """Return the times of both methods if a hierarchy is to be tried, or else None. Hops have no `edges`."""
    if query.method == "search" or not len(sources):
        return None
    if query.method == "hierarchy":
        return Estimate(math.inf, 0)
    if edges is None and len(graph.forward.targets) > MAX_HOP_DEGREE * graph.n:
        return None
    size = graph.n + len(graph.forward.targets)
    build = BUILD_RISK * BUILD_SECONDS * size
    each = pass_seconds(graph) * MAX_VISITS / BATCH if edges is None else SECONDS_PER_LENGTH * size
    if each * len(sources) < max(build, MIN_SEARCH_SECONDS):
        return None

    forest = order.forest(graph)
    reach = graph.n if graph.directed else float(forest.totals[forest.tree.take(sources), 0].mean())
    if edges is None:
        search = float(source_seconds(graph, forest).take(sources).sum())
    else:
        search = each * len(sources) * reach / graph.n
    arcs = SHORTCUTS * len(graph.forward.targets) / graph.n
    per_pair = pair_seconds(arcs, query.harmonic)
    swept = graph.n / 2 if uses_symmetry(graph.directed, graph.n, len(sources)) else len(sources)
    if build + per_pair * swept * reach > search:
        return None
    if graph.directed or query.cutoff < math.inf:
        within = _sampled_reach(graph, edges, sources, query.cutoff)
        search *= min(within / reach, 1)
        reach = min(within + TOP_VERTICES * math.sqrt(reach), reach)
    sweep = build + per_pair * swept * reach
    return Estimate(search, sweep) if search > max(sweep, MIN_SEARCH_SECONDS) else None


def _sampled_reach(graph: Adjacency, edges: COO | None, sources: Vertices, cutoff: float) -> float:
    """Estimate how many vertices a source reaches, from the share that any of a few sources does.

    Lengths all count as their median here, so that the arcs need not be sorted with them.
    """
    centres = np.unique(np.random.default_rng(0).choice(sources, SAMPLED_SOURCES)).astype(np.int64)
    usual_length = 1.0 if edges is None else float(np.median(edges.values))
    radii = np.full(len(centres), cutoff / usual_length + 1 if usual_length else math.inf)
    in_hops = LengthGraph(graph.forward, np.empty(0))
    covered = float(bounds.within_radii(in_hops, np.zeros(graph.n, np.int64), centres, radii).mean())
    if cutoff == math.inf:  # the sources that reach much mostly reach the same
        return graph.n * covered
    return float(graph.n * (1 - (1 - covered) ** (1 / len(centres))))


def _build(graph: Adjacency, edges: COO, query: Query, search_seconds: float) -> Contracted | None:
    """Build a hierarchy. Under "auto", return None if it turns out too slow or too large."""
    settings, thread_pool, is_optional = query.settings, query.thread_pool, query.method == "auto"
    purpose = f"a hierarchy of {graph.n:,} vertices"
    held = BYTES_PER_VERTEX * graph.n + BYTES_PER_EDGE * len(edges.rows)
    max_arcs = (settings.free_memory() - held) // BYTES_PER_SHORTCUT
    if is_optional and max_arcs < graph.n:
        _log.info("searching, since %s would not fit in memory", purpose)
        return None
    settings.require(held, purpose)

    both_ways = rows.from_edges(graph.n, edges.rows, edges.columns, False, thread_pool).forward
    elimination_order = dissection.elimination_order(both_ways, is_optional, thread_pool)
    if elimination_order is None:
        _log.info("searching, since the graph has no small separators")
        return None
    elimination = contraction.eliminate(both_ways, elimination_order)
    counts = contraction.count_arcs(both_ways, elimination, max_arcs)
    if counts is None and not is_optional:
        raise MemoryLimitError(
            f"{purpose} needs more memory than is free or allowed by memory_limit; pass method='search'"
        )
    if (
        counts is None
        or BUILD_RISK * TRIANGLE_SECONDS * float(np.square(counts, dtype=float).sum()) / 2 > search_seconds
    ):
        _log.info("searching, since %s would have too many shortcuts", purpose)
        return None

    _log.info("sweeping %s and %s arcs", purpose, f"{counts.sum():,}")
    tree, vertices, new_index = elimination
    arcs = contraction.contract(both_ways, elimination, counts)
    edges = COO(new_index.take(edges.rows), new_index.take(edges.columns), edges.values)
    weight = graph.weight.take(vertices).astype(np.float64)
    return Contracted(customization.customize(tree, arcs, edges, graph.directed, weight, thread_pool), new_index)
