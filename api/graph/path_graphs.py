"""Builds the graph whose shortest paths betweenness counts: whole, or taken apart into blocks.

Only pairs within one block need a search (Sarıyüce, Saule, Kaya and Çatalyürek, SDM 2013). There a vertex stands for
all that hangs off it, as a source and as a target. What passes from block to block follows from those weights alone.
"""

from typing import NamedTuple

import numpy as np

from coresift.data.graph import Graph
from coresift.data.subgraphs import pair_keys
from coresift.kernels.bfs import Adjacency, LengthGraph, PathGraph
from coresift.kernels.bfs.host import blocks, order, rows, split, twins
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.sparse import MutableCSR
from coresift.kernels.types import F64Array, I64Array, Vertices

NO_LENGTHS = np.empty(0)


class Pairs:
    """The pairs of vertices that a graph's edges join. Of parallel edges, only the shortest carry paths."""

    def __init__(self, g: Graph, has_lengths: bool) -> None:
        tails, heads, weights = g._arcs()
        self._directed = g.directed
        self.keys, self._of_edge = np.unique(pair_keys(tails, heads, g.directed), return_inverse=True)
        self.lengths, self._carries = NO_LENGTHS, tails != heads
        if has_lengths:
            self.lengths = np.full(len(self.keys), np.inf)
            np.minimum.at(self.lengths, self._of_edge, weights)
            self._carries &= weights == self.lengths[self._of_edge]

    def find(self, tails: Vertices, heads: Vertices) -> I64Array:
        return np.asarray(self.keys.searchsorted(pair_keys(tails, heads, self._directed)))

    def of_arcs(self, arcs: MutableCSR, original: Vertices, backward: bool = False) -> I64Array:
        """Return the pair of each arc, in rows without gaps whose vertex v is the graph's ``original[v]``."""
        ends = original.repeat(arcs.degrees), original[arcs.targets]
        return self.find(*(ends[::-1] if backward else ends))

    def shared_out(self, scores: F64Array) -> F64Array:
        """Return each edge's share of its pair's score."""
        sharers = np.bincount(self._of_edge, self._carries, len(self.keys))
        return np.asarray((scores / np.maximum(sharers, 1))[self._of_edge] * self._carries)


class Problem(NamedTuple):
    """What is left to search."""

    graph: Adjacency
    original: Vertices
    """For each of its vertices, the one of the whole graph that it is a copy of."""
    multiplicity: F64Array
    """How many sources each stands for. It may be 0."""


def whole(graph: Adjacency, sources: Vertices) -> Problem:
    return Problem(graph, np.arange(graph.n, dtype=np.uint32), np.bincount(sources, minlength=graph.n).astype(float))


def in_blocks(graph: Adjacency, pairs: Pairs | None, thread_pool: ThreadPool) -> tuple[Problem, F64Array]:
    """Take an undirected graph apart. Also return the scores, of vertices or of `pairs`, from paths between blocks."""
    tree = blocks.find_blocks(graph)
    copies = split.copies_of(tree)
    apart = rows.compact(split.block_graph(graph.forward, tree, copies, thread_pool))
    problem = Problem(apart, np.append(copies.members, tree.parent[copies.heads]), apart.weight.astype(float))

    vertices = np.arange(graph.n, dtype=np.uint32)
    total, below = tree.below[tree.root].astype(float), tree.below.astype(float)
    heads = vertices[(tree.head == vertices) & (tree.root != vertices)]
    if pairs is not None:
        scores, bridges = np.zeros(len(pairs.keys)), heads[~tree.in_cycle[heads]]
        scores[pairs.find(bridges, tree.parent[bridges])] = (2 * below * (total - below))[bridges]
        return problem, scores
    # Without a vertex, its component falls into a part for each block under it, and the rest. Count the pairs across.
    under = np.bincount(tree.parent[heads], below[heads], graph.n)
    across = np.bincount(tree.parent[heads], below[heads] * (total[heads] - 1 - below[heads]), graph.n)
    return problem, across + under * (total - 1 - under)


def without_twin_sources(problem: Problem, thread_pool: ThreadPool) -> tuple[Problem, F64Array]:
    """Let one of each set of twins be the source for all, in hops. Also return what corrects the vertices' scores.

    Their dependencies differ only in the paths between the twins themselves, which pass evenly through their neighbours
    unless the twins are adjacent.
    """
    graph, weight = problem.graph, problem.multiplicity
    vertices = np.arange(graph.n, dtype=np.uint32)
    found = twins.find_twins(graph.forward, vertices, np.zeros(graph.n, np.uint32), thread_pool)
    joint = np.bincount(found.representative, weight, graph.n)
    n_pairs = np.bincount(found.representative, weight * (joint[found.representative] - weight), graph.n)
    missing = (n_pairs - joint * (joint - weight)) * (found.gap == 2)
    degrees = graph.forward.degrees
    corrections = np.bincount(graph.forward.targets, (missing / np.maximum(degrees, 1)).repeat(degrees), graph.n)
    return problem._replace(multiplicity=joint.astype(float)), corrections.astype(float)


def for_search(
    problem: Problem, pairs: Pairs | None, scores_arcs: bool, thread_pool: ThreadPool
) -> tuple[PathGraph, Vertices]:
    """Number the vertices so that near sources share a batch. Return the graph, and the new `Problem.original`."""
    old = order.locality_order(problem.graph).vertices
    graph = rows.renumber(problem.graph, old, rows.inverse(old), problem.graph.weight[old], thread_pool)
    original = problem.original[old]

    def with_lengths(arcs: MutableCSR, backward: bool) -> LengthGraph:
        if pairs is None or not len(pairs.lengths):
            return LengthGraph(arcs, NO_LENGTHS)
        return LengthGraph(arcs, pairs.lengths[pairs.of_arcs(arcs, original, backward)])

    forward = with_lengths(graph.forward, backward=False)
    backward = with_lengths(graph.backward, backward=True) if graph.directed else forward
    return PathGraph(forward, backward, graph.weight, problem.multiplicity[old], scores_arcs), original
