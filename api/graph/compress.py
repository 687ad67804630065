"""Exact ways to search a smaller graph (after Sarıyüce, Kaya, Saule and Çatalyürek, TKDD 2017).

Each takes a graph with vertex weights, distinct sources, and the function that finds the sums of a smaller problem of
the same form; so they stack.
"""

import functools
from collections.abc import Callable

import numpy as np

from coresift.kernels.bfs import HARMONIC, TOTAL, Adjacency, LeafyGraph
from coresift.kernels.bfs.host import blocks, domination, rows, split, twins
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.sparse import MutableCSR
from coresift.kernels.types import I64Array, Vertices

Solve = Callable[[Adjacency, Vertices], I64Array]
"""Takes a graph and sources, and returns their sums, as `bfs.Searcher.level_sums` does."""
Search = Callable[[Adjacency | LeafyGraph, Vertices], I64Array]
"""The same for the search itself, which can also count leaves."""

MERGE_AGAIN = 0.6  # merged vertices can be twins in turn; a round that shrinks the graph this far earns another
WORTH_A_COPY = 0.995  # a step that would leave more of the vertices in one piece is skipped


def distance_terms(longest: int, unit: int) -> I64Array:
    """Return what a vertex adds to each of the three sums, for each distance from 0 to `longest`."""
    distances = np.arange(longest + 1)
    return np.array([distances > 0, distances, unit // distances.clip(1) * (distances > 0)])


def drop_dominated_edges(graph: Adjacency, sources: Vertices, solve: Solve, unit: int) -> I64Array:
    """Remove the edges between dominated vertices. That changes only the distance between their ends, from 1 to 2."""
    thinner, lost = domination.without_dominated_edges(graph)
    sums = solve(thinner, sources)
    lost = lost.take(sources)
    sums[TOTAL] -= lost
    sums[HARMONIC:] += lost * (unit - unit // 2)
    return sums


def merge_twins(graph: Adjacency, sources: Vertices, solve: Solve, unit: int, thread_pool: ThreadPool) -> I64Array:
    """Merge vertices with the same neighbours into one, of their joint weight.

    Twins are equally far from every other vertex, and no shortest path needs two of them. Only their distance to
    each other, 1 or 2, is left to add.
    """
    vertices = np.arange(graph.n, dtype=np.uint32)
    found = twins.find_twins(graph.forward, vertices, np.zeros(graph.n, np.uint32), thread_pool)
    plan = twins.plan_merge(found, graph.weight)
    if len(plan.representatives) >= WORTH_A_COPY * graph.n:
        return solve(graph, sources)
    if len(plan.representatives) < MERGE_AGAIN * graph.n:
        solve = functools.partial(merge_twins, solve=solve, unit=unit, thread_pool=thread_pool)

    wanted = np.zeros(len(plan.representatives), np.bool_)
    wanted[plan.merged.take(sources)] = True
    smaller = rows.renumber(graph, plan.representatives, plan.kept, plan.weight, thread_pool)
    merged_sums = solve(smaller, np.flatnonzero(wanted).astype(np.uint32))

    column = np.cumsum(wanted, dtype=np.uint32) - np.uint32(1)
    sums = np.empty((3, len(sources)), np.int64)
    twins.unmerge_sums(found, plan, graph.weight, merged_sums, column, sources, unit, sums)
    return sums


def _twins_among(arcs: MutableCSR, vertices: Vertices, thread_pool: ThreadPool) -> twins.Twins:
    """Return every vertex's twins, where only some `vertices` may have any."""
    n = len(arcs.begin)
    found = twins.find_twins(arcs, vertices, np.zeros(n, np.uint32), thread_pool)
    every = twins.Twins(np.arange(n, dtype=np.uint32), np.zeros(n, np.uint8))
    every.representative[vertices], every.gap[vertices] = vertices[found.representative], found.gap
    return every


def merge_directed_twins(
    graph: Adjacency, sources: Vertices, solve: Solve, unit: int, thread_pool: ThreadPool
) -> I64Array:
    """In a directed graph of weights 1, merge twins by their arcs in, and search once for twins by their arcs out.

    The first are equally far from any other vertex, and the second equally far to it. What is left is each one's
    distance to itself through the others. So only vertices count whose shortest cycle is plain: short, or none at all.
    """
    out_degrees, cycle = graph.forward.degrees, twins.short_cycles(graph)
    plain = np.flatnonzero((cycle > 0) | (out_degrees == 0) | (graph.backward.degrees == 0)).astype(np.uint32)
    as_source, as_target = (_twins_among(arcs, plain, thread_pool) for arcs in (graph.forward, graph.backward))
    plan = twins.plan_merge(as_target, graph.weight)
    is_searched = np.zeros(graph.n, np.bool_)
    is_searched[as_source.representative[sources]] = True
    is_searched &= out_degrees > 0
    searched = np.flatnonzero(is_searched)
    # A source starts from a copy of its own if it was merged. Of the vertices that no arc leads to, only sources stay.
    copied = searched[as_target.gap[searched] > 0]
    stays = ((graph.backward.degrees > 0) | is_searched)[plan.representatives]
    n_staying = int(np.count_nonzero(stays))
    if len(searched) * (n_staying + len(copied)) >= WORTH_A_COPY * len(sources) * graph.n:
        return solve(graph, sources)
    merged = rows.indices_of(stays)[plan.merged]
    start = merged.copy()
    start[copied] = n_staying + np.arange(len(copied), dtype=np.uint32)

    def arcs_from(vertices: Vertices, tails: Vertices) -> tuple[Vertices, Vertices]:
        own = rows.renumber_rows(graph.forward, vertices, merged, thread_pool)
        return tails[vertices].repeat(own.degrees), own.targets

    kept = np.flatnonzero(merged != rows.DROPPED).astype(np.uint32)
    tails, heads = map(np.append, arcs_from(kept, merged), arcs_from(copied.astype(np.uint32), start))
    smaller = rows.from_edges(n_staying + len(copied), tails, heads, True, thread_pool)
    smaller.weight[:n_staying] = plan.weight[stays]

    of_distance = distance_terms(3, unit)
    sums = np.zeros((3, graph.n), np.int64)
    if len(searched):
        sums[:, searched] = solve(smaller, start[searched])
    sums[:, copied] -= of_distance[:, np.where(as_target.gap[copied] == 1, 1, cycle[copied])]
    searcher = as_source.representative[sources]
    swapped = of_distance[:, cycle[searcher]] - of_distance[:, cycle[sources]]
    return np.asarray(sums[:, searcher] + swapped)


def may_split(graph: Adjacency) -> bool:
    """Guess whether looking for blocks would pay. Real graphs without leaves or chains have next to none."""
    return bool(np.count_nonzero(graph.forward.degrees > 2) <= WORTH_A_COPY * graph.n)


def split_blocks(graph: Adjacency, sources: Vertices, solve: Solve, thread_pool: ThreadPool) -> I64Array:
    """Split at articulation points, and search each block alone. Trees and leaves are all bridges, and need no search.

    Farness within a block differs from farness in the graph by a constant. Harmonic sums do not, so the result may
    have the rows `REACHED` and `TOTAL` only.
    """
    tree = blocks.find_blocks(graph)
    copies = split.copies_of(tree)
    if len(copies.members) > WORTH_A_COPY * graph.n and np.bincount(tree.head).max() > WORTH_A_COPY * graph.n:
        return solve(graph, sources)

    apart = split.block_graph(graph.forward, tree, copies, thread_pool)
    needed = split.needed_copies(tree, copies, sources)
    inner = np.zeros(apart.n, np.int64)
    inner[needed] = solve(apart, needed)[TOTAL]
    return split.join_sums(graph, tree, copies, inner, sources)
