"""Part of a graph's edges, chosen by masks and left where they are (as in GraphX: Gonzalez et al., OSDI 2014)."""

import copy
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.data.partitions.edges import Direction, Edges
from coresift.data.partitions.streaming import VALUES_AT_ONCE
from coresift.kernels.edges import Arcs
from coresift.kernels.edges.host import arcs
from coresift.kernels.edges.host.arcs import HIDDEN
from coresift.kernels.types import I64Array, Vertices


class Masks(NamedTuple):
    """An edge is kept if both its ends are, and `edges` does not rule it out."""

    vertices: I64Array
    """Those that are kept, ascending."""
    new_index: Vertices
    """For each vertex, its position in `vertices`, or `HIDDEN`."""
    edges: NDArray[np.bool_] | None

    @classmethod
    def of(cls, vertices: NDArray[np.bool_], edges: NDArray[np.bool_] | None) -> "Masks":
        kept, new_index = np.flatnonzero(vertices), np.full(len(vertices), HIDDEN, np.uint32)
        new_index[kept] = np.arange(len(kept), dtype=np.uint32)
        return cls(kept, new_index, edges)

    def within(self, begin: int, end: int) -> "Masks":
        """Return the masks for a range of the edges."""
        return self if self.edges is None else self._replace(edges=self.edges[begin:end])

    def then(self, other: "Masks") -> "Masks":
        """Join the masks of a view of this one. These `edges` must be all that is kept."""
        assert self.edges is not None
        vertices, edges = np.zeros(len(self.new_index), np.bool_), self.edges.copy()
        vertices[self.vertices[other.vertices]] = True
        if other.edges is not None:
            edges[self.edges] = other.edges
        return Masks.of(vertices, edges)

    def keeps(self, run: Arcs) -> NDArray[np.bool_]:
        kept = np.ones(run.size, np.bool_) if self.edges is None else self.edges.copy()
        arcs.mark_visible(run, self.new_index, kept)
        return kept

    def apply(self, run: Arcs) -> Arcs:
        """Return a copy of the kept edges, in the new numbers."""
        return arcs.renumbered(run, self.keeps(run), self.new_index)


class MaskedEdges(Edges):
    """The edges of `parent` that some masks keep, in the new numbers. Making them reads all once, to count."""

    def __init__(self, parent: Edges, masks: Masks) -> None:
        self.n, self.directed, self.weighted = len(masks.vertices), parent.directed, parent.weighted
        self._parent, self._masks = parent, masks
        blocks = range(-(-len(parent) // VALUES_AT_ONCE))
        counts = [sum(run.size for run in self._block(block, VALUES_AT_ONCE)) for block in blocks]
        self._starts = np.cumsum([0, *counts])
        """How many are kept before each block of the parent's edges."""
        self._span = range(self._starts[-1])

    def __len__(self) -> int:
        return len(self._span)

    @property
    def nbytes(self) -> int:
        return self._parent.nbytes + sum(mask.nbytes for mask in self._masks if mask is not None)

    def _block(self, block: int, size: int) -> Iterator[Arcs]:
        begin = block * VALUES_AT_ONCE
        for run in self._parent.subrange(begin, min(begin + VALUES_AT_ONCE, len(self._parent))).runs(size):
            yield self._masks.within(begin, begin + run.size).apply(run)
            begin += run.size

    def runs(self, size: int) -> Iterator[Arcs]:
        begin, end = self._span.start, self._span.stop
        for block in range(self._starts.searchsorted(begin, "right") - 1, self._starts.searchsorted(end)):
            position = int(self._starts[block])
            for run in self._block(block, size):
                if (wanted := run.run(max(begin - position, 0), max(end - position, 0))).size:
                    yield wanted
                position += run.size

    def arcs_into(self, first: int, last: int, direction: Direction, size: int) -> Iterator[Arcs]:
        if first == last:
            return
        vertices, _, edges = self._masks
        interval = int(vertices[first]), int(vertices[last - 1]) + 1
        parent, by_vertex = self._parent, self._masks._replace(edges=None)
        runs = parent.arcs_into if edges is None else lambda *which: parent.chosen_arcs_into(edges, *which)
        yield from (kept for kept in map(by_vertex.apply, runs(*interval, direction, size)) if kept.size)

    def subrange(self, begin: int, end: int) -> Edges:
        part = copy.copy(self)
        part._span = self._span[begin:end]
        return part
