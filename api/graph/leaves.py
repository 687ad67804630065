"""Spares a search the leaves of a graph, both as its sources and as vertices to visit. See `bfs.LeafyGraph`."""

import numpy as np
from numpy.typing import NDArray

from coresift.graph.compress import WORTH_A_COPY, Search, distance_terms
from coresift.kernels.bfs import HARMONIC, LEAF_HARMONIC, REACHED, TOTAL, Adjacency, LeafyGraph
from coresift.kernels.bfs.host import rows, twins
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.sparse import MutableCSR
from coresift.kernels.types import I64Array, Vertices


def sums_beyond(graph: LeafyGraph, starts: Vertices, from_leaf: NDArray[np.bool_], search: Search) -> I64Array:
    """Return the three sums of each start or, with `from_leaf`, of a leaf of it. They leave the start itself out.

    Starts may repeat, and share one search.
    """
    is_start = np.zeros(graph.n, np.bool_)
    is_start[starts] = True
    sums = search(graph, np.flatnonzero(is_start).astype(np.uint32))
    sums = sums.take(rows.indices_of(is_start).take(starts), axis=1)
    sums[TOTAL] += from_leaf * sums[REACHED]
    sums[HARMONIC] = np.where(from_leaf, sums[LEAF_HARMONIC], sums[HARMONIC])
    return sums[:LEAF_HARMONIC]


def _first_heads(arcs: MutableCSR) -> Vertices:
    """Return the head of each row's first arc. That of an empty row means nothing."""
    return arcs.targets.take(arcs.begin.view(np.int64), mode="clip")


def fold_directed_leaves(
    graph: Adjacency, sources: Vertices, search: Search, unit: int, thread_pool: ThreadPool
) -> I64Array:
    """In a directed graph, let a source with one arc out use the search of that arc's head, and only count dead ends.

    A *dead end* has one arc in, and none out but back. The head's search counts the source too, so its distance back
    must be plain: one arc, or no path at all.
    """
    out_degrees, in_degrees = graph.forward.degrees, graph.backward.degrees
    if not out_degrees.any():
        return search(graph, sources)
    successor, predecessor = _first_heads(graph.forward), _first_heads(graph.backward)
    leads_back = (out_degrees == 1) & (twins.short_cycles(graph) == 2)
    follows = (leads_back | ((out_degrees == 1) & (in_degrees == 0))).take(sources)
    starts = np.where(follows, successor.take(sources), sources)

    is_dead_end = (in_degrees == 1) & ((out_degrees == 0) | leads_back)
    is_kept = ~is_dead_end & (in_degrees > 0)
    is_kept[starts] = True
    kept = np.flatnonzero(is_kept).astype(np.uint32)
    if len(kept) >= WORTH_A_COPY * graph.n:
        return search(graph, sources)
    folded = np.flatnonzero(is_dead_end & ~is_kept)
    leaves = np.bincount(predecessor.take(folded), graph.weight.take(folded), graph.n).take(kept).astype(np.uint32)
    new_index = rows.indices_of(is_kept)
    smaller = rows.renumber(graph, kept, new_index, graph.weight.take(kept), thread_pool)

    sums = sums_beyond(LeafyGraph(smaller, leaves), new_index.take(starts), follows, search)
    terms = distance_terms(2, unit)
    sums += np.outer(terms[:, 1], follows * graph.weight.take(starts))
    sums -= np.outer(terms[:, 2], (leads_back * graph.weight).take(sources))
    return sums
