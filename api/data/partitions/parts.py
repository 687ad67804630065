"""Intervals of a graph on their workers, and the routing tables between them."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from coresift.data.partitions.edges import Direction, Edges
from coresift.data.partitions.streaming import free_bytes_on, prefetched, run_length
from coresift.kernels.als.host import even_cuts
from coresift.kernels.edges import Arcs
from coresift.kernels.hardware import Hardware
from coresift.kernels.types import I64Array

ARCS_PER_VERTEX = 2  # a vertex's own cost


class Part(NamedTuple):
    place: int
    bounds: I64Array
    """Of all parts."""
    edges: Edges
    way: Direction
    counts: I64Array
    """At most so many arcs lead into each of its vertices."""
    crowd: int
    """How many parts may share its memory."""

    @property
    def own(self) -> slice:
        return slice(int(self.bounds[self.place]), int(self.bounds[self.place + 1]))

    @property
    def nbytes(self) -> int:
        return self.edges.nbytes + self.counts.nbytes


def parts_of(edges: Edges, way: Direction, counts: I64Array, wanted: int, crowd: int) -> list[Part]:
    """Cut a graph that has vertices into up to `wanted` intervals of about equal work."""
    bounds = np.unique(even_cuts(counts + float(ARCS_PER_VERTEX), wanted) if wanted > 1 else [0, edges.n])
    return [
        Part(place, bounds, edges.near(first, last, way), way, counts[first:last], crowd)
        for place, (first, last) in enumerate(itertools.pairwise(bounds.tolist()))
    ]


class Home:
    """A part on its device. One round sends the `requests`, and the next takes them as its routes."""

    def __init__(self, part: Part, hardware: Hardware) -> None:
        self.part, self.hardware, self.first, self.last = part, hardware, part.own.start, part.own.stop
        self.room, self.n_arcs = free_bytes_on(hardware) // part.crowd, int(part.counts.sum())
        self.alone = len(part.bounds) == 2
        self.mirror: list[I64Array] = []
        """The vertices of each other part that this one uses."""
        self.routes: Sequence[I64Array] = []
        """The vertices of this part that each other one uses."""

    def arcs(self) -> Iterator[Arcs]:
        return prefetched(self.part.edges.arcs(self.first, self.last, self.part.way, run_length(self.room)))

    def requests(self) -> list[Any]:
        if not self.alone:
            used = np.zeros(self.part.edges.n, np.bool_)
            for run in self.arcs():
                used[run.tails] = True
            used[self.part.own] = False
            mirror = np.flatnonzero(used)
            self.mirror = np.split(mirror, mirror.searchsorted(self.part.bounds[1:-1]))
        return self.mirror
