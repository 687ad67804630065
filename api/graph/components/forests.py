"""Weak components by union-find, in one pass over the edges.

Each task grows a forest from its range of the edges. The forests are then joined by the same method, as edges from each
vertex to its root. A root is always the lowest vertex of its tree, so the result does not depend on the ranges.
"""

from collections.abc import Iterable

import numpy as np

from coresift.data.partitions.edges import Edges
from coresift.data.partitions.streaming import free_bytes_on, run_length
from coresift.data.subgraphs import join_forests
from coresift.dispatch.communicator import Communicator
from coresift.dispatch.interrupts import WAKE_SECONDS
from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels.edges import NO_WEIGHTS, Arcs, get_backend
from coresift.kernels.edges.host import links
from coresift.kernels.edges.host.links import Links
from coresift.kernels.sparse.integers import ranked_integers
from coresift.kernels.types import Vertices

VERTEX_BYTES = 32  # of memory for each vertex and task
DENSE_VERTICES = 4  # for each edge. Up to that, a forest of all vertices costs less than finding those in use


def roots_of(n: int, runs: Iterable[Arcs], executor: SerialExecutor) -> Vertices:
    """Return the root of each vertex in the forest of some edges."""
    hardware = executor.device.open()
    return get_backend(hardware).component_roots(hardware, n, runs, executor)


def roots_of_ends(n: int, ends: Vertices, executor: SerialExecutor) -> Vertices:
    """As `roots_of`, given all the edges' tails and then all their heads."""
    tails, heads = np.split(ends, 2)
    return roots_of(n, [Arcs(tails, heads, NO_WEIGHTS)], executor)


def contract(tails: Vertices, heads: Vertices, executor: SerialExecutor) -> Links:
    """Return sorted links with the same components as some edges, in memory that follows only the edges.

    They are no more than the edges, and no vertex is the tail of two.
    """
    if not len(tails):
        return links.NO_LINKS
    if (n := int(max(tails.max(), heads.max())) + 1) <= DENSE_VERTICES * len(tails):
        return links.to_roots(np.arange(n, dtype=np.uint32), roots_of(n, [Arcs(tails, heads, NO_WEIGHTS)], executor))
    vertices, ends = ranked_integers(np.concatenate([tails, heads]))
    return links.to_roots(vertices, roots_of_ends(len(vertices), ends, executor))


def grow_forest(edges: Edges, executor: SerialExecutor, n_concurrent: int) -> Vertices:
    """The task for a range of edges."""
    runs = edges.runs(run_length(free_bytes_on(executor.device.open()) // n_concurrent))
    roots = roots_of(edges.n, runs, executor)
    executor.tick(len(edges))
    return roots


def join_ranks(forest: Vertices, executor: SerialExecutor, comm: Communicator) -> Vertices | None:
    """Join the ranks' forests up a binary tree. The first rank returns the result."""
    forests = [forest]
    n_children = sum(child < comm.size for child in (2 * comm.rank + 1, 2 * comm.rank + 2))
    while len(forests) <= n_children:
        forests += [forest for _, forest in comm.poll(WAKE_SECONDS)]
    roots = join_forests(forests, executor)
    if not comm.rank:
        return roots
    comm.send((comm.rank - 1) // 2, roots)
    return None


def grow_and_join(edges: Edges, executor: SerialExecutor, comm: Communicator) -> Vertices | None:
    """The rank for a range of edges."""
    return join_ranks(grow_forest(edges, executor, comm.size), executor, comm)
