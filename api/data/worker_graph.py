"""A graph whose edges are a Dask frame's rows, and stay on the workers."""

import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from coresift.data.partitions.edges import MemoryEdges
from coresift.data.vertices import BYTES_PER_VERTEX, GraphBase
from coresift.data.worker_parts import reading_executor
from coresift.data.worker_records import Columns, WorkerRecords
from coresift.dispatch.parts import Recipe
from coresift.dispatch.settings import current
from coresift.dispatch.verbs import Executor
from coresift.kernels.edges import NO_WEIGHTS, Arcs
from coresift.kernels.edges.host import arcs
from coresift.kernels.sparse.cuts import even_cuts

if TYPE_CHECKING:
    from distributed import Client

Loaded = TypeVar("Loaded")

LOADED_EDGE_BYTES, LOADED_WEIGHT_BYTES = 16, 25  # at the peak of building a Graph, with the partitions that have come


def _joined(no_edges: MemoryEdges, *partitions: Columns) -> MemoryEdges:
    """Return some partitions as edges of the same graph as `no_edges`."""
    pieces = []
    for columns in partitions:
        weights = columns["weight"].astype(np.float64, copy=False) if no_edges.weighted else NO_WEIGHTS
        pieces.append(no_edges.with_edges(Arcs(columns["source"], columns["target"], weights)))
    return MemoryEdges.joined(pieces or [no_edges])


class WorkerGraph(GraphBase, Generic[Loaded]):
    """What `Graph.from_frame` makes of a Dask frame. It stands for a `Graph` in any call, and holds only the labels.

    Each call has the workers read the frame again, so ``persist`` a frame that is slow to compute.

    Attributes
    ----------
    labels, n_vertices, n_edges, directed, weighted
        As in `Graph`.
    """

    def __init__(self, records: WorkerRecords, directed: bool, weighted: bool, make: Callable[..., Loaded]) -> None:
        """`make` is the constructor of `Graph`."""
        (self._labels,) = records.labels
        self._records, self._make = records, make
        self._no_edges = MemoryEdges(self.n_vertices, arcs.empty(0, weighted), directed, weighted)

    @property
    def n_edges(self) -> int:
        return sum(self._records.sizes)

    @property
    def directed(self) -> bool:
        return self._no_edges.directed

    @property
    def weighted(self) -> bool:
        return self._no_edges.weighted

    @property
    def _unweighted(self) -> "WorkerGraph[Loaded]":
        return WorkerGraph(self._records, self.directed, False, self._make)

    def _ranges(self, executor: Executor, count: int) -> list[Recipe]:
        """Return so many parts of consecutive `MemoryEdges`. Each is whole partitions of the frame, or none."""
        partitions, sizes = self._records.numbered(executor), self._records.sizes
        return [
            Recipe(_joined, self._no_edges, *partitions[first:last], size=sum(sizes[first:last]))
            for first, last in itertools.pairwise(even_cuts(np.array(sizes) + 1.0, count).tolist())
        ]

    def load(self, *, client: "Client | None" = None) -> Loaded:
        """Bring the edges to this process, as a `Graph`. If they do not fit, raise `MemoryLimitError`."""
        settings = current(client=client)
        edge_bytes = LOADED_EDGE_BYTES + LOADED_WEIGHT_BYTES * ("weight" in self._records.roles)
        needed = edge_bytes * self.n_edges + BYTES_PER_VERTEX * self.n_vertices
        settings.require(needed, f"this call takes the whole graph: loading the {self.n_edges:,} rows of a Dask frame")
        whole = arcs.empty(self.n_edges, self.weighted)

        def fill(begin: int, columns: dict[str, Any]) -> int:
            end = begin + len(columns["source"])
            whole.tails[begin:end], whole.heads[begin:end] = columns["source"], columns["target"]
            if self.weighted:
                whole.weights[begin:end] = columns["weight"]
            return end

        with reading_executor(settings) as executor:
            executor.reduce(self._records.numbered(executor), fill, 0)
        weights = whole.weights if self.weighted else None
        return self._make(self._labels, whole.tails, whole.heads, weights, self.directed)

    def __repr__(self) -> str:
        kind = ("directed" if self.directed else "undirected") + (", weighted" if self.weighted else "")
        return f"<Graph on workers: {self.n_vertices:,} vertices, {self.n_edges:,} edges, {kind}>"
