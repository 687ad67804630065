"""Exact ways to search a smaller undirected graph (after Sarıyüce, Kaya, Saule and Çatalyürek, TKDD 2017).

Each takes a graph with vertex weights, distinct sources, and the function that finds the sums of a smaller problem of
the same form; so they stack.
"""

import functools
from collections.abc import Callable

import numpy as np

from coresift.kernels.bfs import TOTAL, Adjacency
from coresift.kernels.bfs.host import blocks, rows, split, twins
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.types import I64Array, Vertices

Solve = Callable[[Adjacency, Vertices], I64Array]
"""Takes a graph and sources, and returns their sums, as `bfs.Searcher.level_sums` does."""

MERGE_AGAIN = 0.6  # merged vertices can be twins in turn; a round that shrinks the graph this far earns another
WORTH_A_COPY = 0.995  # a step that would leave more of the vertices in one piece is skipped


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
