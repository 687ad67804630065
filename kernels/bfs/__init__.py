"""Breadth-first search from many sources at once: the contract that `cpu` and `cuda` both keep."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.hardware import Hardware, twin

Vertices = NDArray[np.uint32]
Integers = NDArray[np.int64]

MAX_VERTICES = 2**31 - 1
"""Vertex numbers, and the sum of the weights that one source reaches, fit 31 bits."""

BATCH = 512
"""Sources come best in multiples of this."""

REACHED, TOTAL, HARMONIC = range(3)
"""The rows of an array of sums."""


class Rows(NamedTuple):
    """Neighbour lists: row ``v`` is ``targets[begin[v]:end[v]]``. Gaps between rows let edges change in place."""

    begin: NDArray[np.uint64]
    end: NDArray[np.uint64]
    targets: Vertices

    @property
    def degrees(self) -> Integers:
        return (self.end - self.begin).view(np.int64)


class Adjacency(NamedTuple):
    """A graph as the search sees it. In an undirected one, `backward` is the same object as `forward`."""

    forward: Rows
    backward: Rows
    weight: NDArray[np.uint32]
    """How many vertices each vertex stands for: at least 1."""

    @property
    def n(self) -> int:
        return len(self.weight)

    @property
    def directed(self) -> bool:
        return self.forward is not self.backward

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.forward) * (1 + self.directed) + self.weight.nbytes


class Searcher(Protocol):
    """A graph made ready on one device. Several threads may share it."""

    def level_sums(self, sources: Vertices, unit: int, tick: Callable[[int], None]) -> Integers:
        """Search forward from each source, and return a ``(3, len(sources))`` array.

        Over the vertices ``v`` that a source reaches at a distance ``d > 0``, row `REACHED` sums ``weight[v]``, row
        `TOTAL` sums ``weight[v] * d`` and row `HARMONIC` sums ``weight[v] * (unit // d)``.

        Sources may repeat. Those next to each other in the array share a batch, and share more work the nearer they
        lie in the graph. `tick` is called about every 0.2 s, or sooner, with the number of sources newly finished.
        It may raise to stop the search.
        """
        ...


def searcher(graph: Adjacency, hardware: Hardware) -> Searcher:
    """Prepare a graph of at least one vertex within the memory of `hardware`, or raise `MemoryLimitError`."""
    return cast(Searcher, twin(__name__, hardware).Searcher(graph, hardware))
