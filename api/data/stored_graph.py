"""A graph whose labels are in memory, and whose edges are read from disk by each call."""

import functools
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from coresift.data.frames import FrameLibrary
from coresift.data.graph import Graph
from coresift.data.partitions.edges import Direction, Edges
from coresift.data.partitions.masks import MaskedEdges, Masks
from coresift.data.partitions.streaming import VALUES_AT_ONCE
from coresift.data.vertices import BYTES_PER_VERTEX, GraphBase
from coresift.dispatch import host_threads
from coresift.dispatch.settings import current
from coresift.kernels.edges.host import arcs
from coresift.kernels.edges.host.arcs import Degrees
from coresift.kernels.types import F64Array

LOADED_EDGE_BYTES, LOADED_WEIGHT_BYTES = 9, 16  # at the peak of building a Graph


class StoredGraph(GraphBase):
    """The base of shards, their views and snapshots. A subclass sets `_labels` and `_edges`."""

    _edges: Edges

    @property
    def directed(self) -> bool:
        return self._edges.directed

    @property
    def weighted(self) -> bool:
        return self._edges.weighted

    @property
    def n_edges(self) -> int:
        return len(self._edges)

    def _verify(self) -> None:
        """Check the files that have changed, before a call starts."""

    @functools.cached_property
    def _counted(self) -> tuple[Degrees, tuple[float, float]]:
        degrees, weight_range = arcs.zero_degrees(self.n_vertices), (1.0, 1.0)
        for run in self._edges.runs(VALUES_AT_ONCE):
            arcs.add_degrees(run, self.directed, degrees)
            lowest, highest = arcs.weight_range(run.weights)
            weight_range = min(lowest, weight_range[0]), max(highest, weight_range[1])
        return degrees, weight_range

    @functools.cached_property
    def _degrees(self) -> Degrees:
        return self._counted[0]

    @functools.cached_property
    def _weight_range(self) -> tuple[float, float]:
        return self._counted[1]

    def _map_edges(self, task: Callable[..., Any]) -> list[Any]:
        self._verify()
        with host_threads(current()) as thread_pool:
            return [task(self._edges, thread_pool)]

    def _masked(self, masks: Masks) -> "StoredView":
        self._verify()
        return StoredView(self, masks)

    def load(self) -> Graph:
        """Return the `Graph` in memory, or raise `MemoryLimitError` with the size that it needs."""
        edge_bytes = LOADED_EDGE_BYTES + LOADED_WEIGHT_BYTES * self.weighted
        needed = edge_bytes * self.n_edges + BYTES_PER_VERTEX * self.n_vertices
        current().require(needed, f"this call takes the whole graph: loading {getattr(self, 'folder', self)}")
        self._verify()
        whole = arcs.empty(self.n_edges, self.weighted)
        done = 0
        for run in self._edges.runs(VALUES_AT_ONCE):
            into = whole.run(done, done + run.size)
            into.tails[:], into.heads[:], into.weights[:] = run
            done += run.size
        return Graph(self._labels, whole.tails, whole.heads, whole.weights if self.weighted else None, self.directed)

    def compact(self) -> Graph:
        """As `load`. For new shards of a view, pass it to `coresift.shard`."""
        return self.load()

    def neighbors(self, vertex: Any, direction: Direction = "out") -> NDArray[Any]:
        """As `Graph.neighbors`. Each call reads the files that can hold the vertex's edges."""
        (index,) = self._indices([vertex], "vertex").tolist()
        self._ends(direction)  # which checks it
        self._verify()
        found = [run.tails.copy() for run in self._edges.arcs_into(index, index + 1, direction, VALUES_AT_ONCE)]
        return self._labels.take(np.unique(np.concatenate([np.empty(0, np.uint32), *found])))

    def edges(self) -> tuple[NDArray[Any], NDArray[Any], F64Array | None]:
        """As `Graph.edges`, after `load`."""
        return self.load().edges()

    def simple(self, *, directed: bool | None = None, repeats: Literal["sum", "min", "max"] = "sum") -> Graph:
        """As `Graph.simple`, after `load`."""
        return self.load().simple(directed=directed, repeats=repeats)

    def to_sparse(self) -> Any:
        """As `Graph.to_sparse`, after `load`."""
        return self.load().to_sparse()

    def to_networkx(self) -> Any:
        """As `Graph.to_networkx`, after `load`."""
        return self.load().to_networkx()

    def to_edge_frame(self, library: FrameLibrary = "pandas") -> Any:
        """As `Graph.to_edge_frame`, after `load`."""
        return self.load().to_edge_frame(library)


class StoredView(StoredGraph):
    """What `subgraph` makes of a graph on disk. It reads its parent's files."""

    def __init__(self, parent: StoredGraph, masks: Masks) -> None:
        self._view_vertices(parent, masks)
        self._parent, self._edges = parent, MaskedEdges(parent._edges, masks)

    def _verify(self) -> None:
        self._parent._verify()

    def __repr__(self) -> str:
        return f"<View of a graph on disk: {self._summary}>"
