"""The partitions of a graph, and the routing tables between them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from coresift.data.partitions.edges import Direction, Edges
from coresift.data.partitions.streaming import free_bytes_on, prefetched, run_length
from coresift.dispatch.communicator import Communicator
from coresift.kernels.edges import Arcs
from coresift.kernels.sparse.cuts import even_cuts
from coresift.kernels.types import F64Array, I64Array

VERTEX_COST = 2  # in arcs, so that many isolated vertices are shared out too
NO_STRENGTHS = np.empty(0)
NO_COUNTS = np.empty(0, np.int64)


class GraphPartition(NamedTuple):
    """An interval of vertices with the arcs into them."""

    number: int
    bounds: I64Array
    """Partition i has the vertices from ``bounds[i]`` up to ``bounds[i + 1]``."""
    edges: Edges
    direction: Direction
    counts: I64Array
    """At most so many arcs lead into each of its vertices. Empty, if it is a whole graph that is not counted yet."""
    strengths: F64Array
    """Of its vertices, as in `Degrees`. Empty, unless they were asked for."""
    weight_range: tuple[float, float]
    """Of the whole graph, as in `MemoryEdges`."""
    n_concurrent: int
    """How many partitions may share its worker's memory."""

    @property
    def vertices(self) -> slice:
        return slice(int(self.bounds[self.number]), int(self.bounds[self.number + 1]))

    @property
    def nbytes(self) -> int:
        return self.edges.nbytes + self.counts.nbytes + self.strengths.nbytes


class GraphCopy(NamedTuple):
    """The whole graph on one of `n_copies` workers, for a call that divides its work in another way."""

    number: int
    n_copies: int
    edges: Edges
    counts: I64Array
    weight_range: tuple[float, float]
    """Both as in `GraphPartition`."""

    @property
    def nbytes(self) -> int:
        return self.edges.nbytes + self.counts.nbytes


def cut_intervals(counts: I64Array, n_intervals: int) -> I64Array:
    """Return the bounds of intervals of about equal work, given the arcs into each vertex. None is empty."""
    if n_intervals == 1:
        return np.array([0, len(counts)])
    numbers = np.arange(n_intervals + 1)
    spare_before = np.maximum.accumulate(even_cuts(counts + float(VERTEX_COST), n_intervals) - numbers)
    return np.asarray(spare_before.clip(max=len(counts) - n_intervals) + numbers)


class DeviceGraphPartition:
    """A `GraphPartition` on a rank's device, with its routing tables. Algorithms subclass it to keep their state.

    All ranks make theirs together, since each tells the others which of their vertices it uses.
    """

    def __init__(self, partition: GraphPartition, comm: Communicator) -> None:
        self.partition = partition
        self.hardware = comm.hardware
        self.first, self.last = partition.vertices.start, partition.vertices.stop
        self.free_bytes = free_bytes_on(self.hardware) // partition.n_concurrent
        self.mirror = self._find_mirror() if comm.size > 1 else [np.empty(0, np.int64)]
        """For each partition, its vertices that this one uses."""
        self.routes = comm.all_to_all(self.mirror)
        """For each partition, the vertices of this one that it uses."""

    def arcs(self) -> Iterator[Arcs]:
        """Yield the arcs into the partition's vertices, in runs that fit its memory."""
        size = run_length(self.free_bytes)
        runs = self.partition.edges.arcs_into(self.first, self.last, self.partition.direction, size)
        return prefetched(runs) if len(self.partition.edges) > size else iter(runs)

    def _find_mirror(self) -> list[I64Array]:
        used = np.zeros(self.partition.edges.n, np.bool_)
        for run in self.arcs():
            used[run.tails] = True
        used[self.partition.vertices] = False
        mirror = np.flatnonzero(used)
        return np.split(mirror, mirror.searchsorted(self.partition.bounds[1:-1]))
