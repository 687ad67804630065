"""The partitions of a graph, and the routing tables between them."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from coresift.data.partitions.edges import Direction, Edges
from coresift.data.partitions.streaming import free_bytes_on, prefetched, run_length
from coresift.kernels.edges import Arcs
from coresift.kernels.hardware import Hardware
from coresift.kernels.sparse.cuts import even_cuts
from coresift.kernels.types import I64Array

VERTEX_COST = 2  # in arcs, so that many isolated vertices are shared out too


class GraphPartition(NamedTuple):
    """An interval of vertices with the arcs into them, as it is sent to a worker."""

    number: int
    bounds: I64Array
    """Partition i has the vertices from ``bounds[i]`` up to ``bounds[i + 1]``."""
    edges: Edges
    direction: Direction
    counts: I64Array
    """At most so many arcs lead into each of its vertices."""
    n_concurrent: int
    """How many partitions may share its worker's memory."""

    @property
    def vertices(self) -> slice:
        return slice(int(self.bounds[self.number]), int(self.bounds[self.number + 1]))

    @property
    def nbytes(self) -> int:
        return self.edges.nbytes + self.counts.nbytes


def partition_graph(
    edges: Edges, direction: Direction, counts: I64Array, wanted: int, n_concurrent: int
) -> list[GraphPartition]:
    """Cut a graph of at least one vertex into up to `wanted` partitions of about equal work. None is empty."""
    bounds = np.unique(even_cuts(counts + float(VERTEX_COST), wanted) if wanted > 1 else [0, edges.n])
    partitions = []
    for number, (first, last) in enumerate(itertools.pairwise(bounds.tolist())):
        own_edges = edges.for_interval(first, last, direction)
        partitions.append(GraphPartition(number, bounds, own_edges, direction, counts[first:last], n_concurrent))
    return partitions


class DeviceGraphPartition:
    """A `GraphPartition` on its worker's device. Algorithms subclass it to keep their state there.

    Routing takes two rounds of messages: in the first, each partition sends what `find_mirror` returns; in the second,
    it keeps what it received as its `routes`.
    """

    def __init__(self, partition: GraphPartition, hardware: Hardware) -> None:
        self.partition = partition
        self.hardware = hardware
        self.first, self.last = partition.vertices.start, partition.vertices.stop
        self.free_bytes = free_bytes_on(hardware) // partition.n_concurrent
        self.mirror: list[I64Array] = []
        """For each partition, its vertices that this one uses."""
        self.routes: Sequence[I64Array] = []
        """For each partition, the vertices of this one that it uses."""

    def arcs(self) -> Iterator[Arcs]:
        """Yield the arcs into the partition's vertices, in runs that fit its memory."""
        size = run_length(self.free_bytes)
        return prefetched(self.partition.edges.arcs_into(self.first, self.last, self.partition.direction, size))

    def find_mirror(self) -> list[I64Array]:
        """Set `mirror`, and return it. It stays empty if there is no other partition."""
        inner_bounds = self.partition.bounds[1:-1]
        if len(inner_bounds):
            used = np.zeros(self.partition.edges.n, np.bool_)
            for run in self.arcs():
                used[run.tails] = True
            used[self.partition.vertices] = False
            mirror = np.flatnonzero(used)
            self.mirror = np.split(mirror, mirror.searchsorted(inner_bounds))
        return self.mirror
