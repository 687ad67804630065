"""Runs a vertex program on an interval of vertices whose edges are in memory. There is no CUDA backend.

This file has the arrays that a program works on. `vertex` shows them to it as a vertex and its edges, `program`
compiles it into a loop, and `runner` divides that loop among threads.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.types import F64Array, I64Array, U32Array, Vertices

Flags = NDArray[np.bool_]

AT_VERTEX, N_ADDED, HAS_REMOVED = range(3)
"""The entries of `Frame.notes`: the vertex that is being updated, the size of `added`, and whether any is `removed`."""
N_NOTES = 16  # so that no two threads' notes share a cache line


class Subgraph(NamedTuple):
    """The edges at the vertices from `first` on. An edge has one *slot*, which both of its ends refer to."""

    first: int
    offsets: I64Array
    """Two rows for each vertex: its edges in, and its edges out. Without directions, the first row has them all."""
    neighbors: Vertices
    """The other end of each edge of a row, ascending."""
    slots: U32Array
    weights: F64Array
    """Of each slot. Empty, if all are 1."""
    values: NDArray[Any] | None
    """Of each slot."""
    removed: Flags
    """Of each slot."""
    gaps: U32Array
    """Of each vertex: how far its nearest earlier neighbour is, or 0 until a pass on several threads has found out."""

    @property
    def last(self) -> int:
        return self.first + len(self.offsets) // 2


class VertexState(NamedTuple):
    """What is kept for every vertex of the graph."""

    values: NDArray[Any]
    now: Flags
    """Whether it has yet to run in this pass."""
    later: Flags
    """Whether it runs in the next pass."""


class NewEdges(NamedTuple):
    """Edges that a program has added, as columns."""

    adders: Vertices
    """The vertex whose update added each."""
    sources: Vertices
    targets: Vertices
    weights: F64Array
    values: NDArray[Any] | None


class Frame(NamedTuple):
    """All that a program can reach from one thread."""

    edges: Subgraph
    vertices: VertexState
    pass_number: int
    directed: bool
    weighted: bool
    notes: I64Array
    added: NewEdges
    """A buffer, of which an update finds at least half free."""
