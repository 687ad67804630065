"""Exact ways to search a smaller undirected graph (after Sarıyüce, Kaya, Saule and Çatalyürek, TKDD 2017).

Each takes a graph with vertex weights, distinct sources, and the function that finds the sums of a smaller problem of
the same form; so they stack.
"""

import functools
from collections.abc import Callable

import numpy as np

from coresift.kernels.bfs import HARMONIC, REACHED, TOTAL, Adjacency, Integers, Vertices
from coresift.kernels.bfs.host import blocks, rows, twins

Solve = Callable[[Adjacency, Vertices], Integers]

MERGE_AGAIN = 0.6  # merged vertices can be twins in turn; a round that shrinks the graph this far earns another


def _where(flags: np.ndarray) -> Vertices:
    return np.flatnonzero(flags).astype(np.uint32)


def merge_twins(graph: Adjacency, sources: Vertices, solve: Solve, unit: int) -> Integers:
    """Merge vertices with the same neighbours into one, of their joint weight.

    Twins are equally far from every other vertex, and no shortest path needs two of them. Only their distance to
    each other, 1 or 2, is left to add.
    """
    leader, gap = twins.find_twins(graph.forward, np.arange(graph.n, dtype=np.uint32), np.zeros(graph.n, np.uint32))
    if not gap.any():
        return solve(graph, sources)
    leads = leader == np.arange(graph.n)
    merged = (np.cumsum(leads, dtype=np.uint32) - np.uint32(1))[leader]
    weight = np.bincount(merged, graph.weight).astype(np.uint32)
    wanted = np.bincount(merged[sources], minlength=len(weight)) > 0

    if len(weight) < MERGE_AGAIN * graph.n:
        solve = functools.partial(merge_twins, solve=solve, unit=unit)
    sums = solve(rows.renumbered(graph, _where(leads), merged, weight), _where(wanted))
    sums = sums[:, (np.cumsum(wanted) - 1)[merged[sources]]]
    others, distance = (weight[merged] - graph.weight)[sources].astype(np.int64), gap[sources].astype(np.int64)
    sums[REACHED] += others
    sums[TOTAL] += others * distance
    sums[HARMONIC] += others * (unit // np.maximum(distance, 1))
    return sums


def split_blocks(graph: Adjacency, sources: Vertices, solve: Solve) -> Integers:
    """Split at articulation points, and search each block alone. Trees and leaves are all bridges, and need no search.

    Within a block, a vertex weighs as much as all that hangs off it. Let ``inner(v)`` be its weighted farness there.
    What hangs off a vertex is further from every other member by the same amount, so two members differ in farness
    as they do in ``inner``; and a root's farness is the sum of ``inner`` over the tops of its component's blocks.

    Harmonic sums do not shift by a constant, so the result has the rows `REACHED` and `TOTAL` only.
    """
    tree = blocks.find_blocks(graph)
    whole = tree.below[tree.root]
    heads = _where((tree.head == np.arange(graph.n)) & (tree.root != tree.head))
    top_weight = whole - tree.below  # at a head
    # These are right for a bridge. The search replaces them for other blocks.
    inner, top_inner = top_weight.copy(), tree.below.copy()

    members, cycles = _where(tree.in_cycle), heads[tree.in_cycle[heads]]
    copy, top_copy = np.zeros((2, graph.n), np.uint32)
    copy[members], top_copy[cycles] = np.arange(len(members)), len(members) + np.arange(len(cycles))
    split = blocks.cycle_rows(graph.forward, tree, members, copy, top_copy, len(members) + len(cycles))
    weight = np.concatenate([tree.hanging[members], top_weight[cycles]]).astype(np.uint32)

    needed = np.zeros(graph.n, np.bool_)
    needed[sources] = True
    blocks.mark_up(tree, needed)
    searched = _where(needed & tree.in_cycle)
    found = solve(Adjacency(split, split, weight), np.concatenate([copy[searched], top_copy[cycles]]))[TOTAL]
    inner[searched], top_inner[cycles] = found[: len(searched)], found[len(searched) :]

    total = np.where(tree.root == np.arange(graph.n), 0, inner - top_inner[tree.head])
    np.add.at(total, tree.root[heads], top_inner[heads])
    blocks.add_down(tree, total)
    return np.stack([(whole - graph.weight)[sources], total[sources]])
