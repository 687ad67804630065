"""A graph whose edges are a Dask frame's rows, and stay on the workers."""

import copy
import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from coresift.data.partitions.edges import MemoryEdges
from coresift.data.partitions.masks import Masks
from coresift.data.vertices import BYTES_PER_VERTEX, GraphBase
from coresift.data.worker_parts import reading_executor
from coresift.data.worker_records import Columns, WorkerRecords
from coresift.dispatch.parts import Recipe
from coresift.dispatch.settings import current
from coresift.dispatch.verbs import Executor, SerialExecutor
from coresift.kernels.edges import NO_WEIGHTS, Arcs
from coresift.kernels.edges.host import arcs
from coresift.kernels.sparse.cuts import even_cuts

if TYPE_CHECKING:
    from distributed import Client

Loaded = TypeVar("Loaded")

LOADED_EDGE_BYTES, LOADED_WEIGHT_BYTES = 16, 25  # at the peak of building a Graph, with the partitions that have come


def _edges_of(no_edges: MemoryEdges, steps: list[Masks], columns: Columns) -> MemoryEdges:
    """Return what the masks of successive views keep of a partition, as edges of the same graph as `no_edges`."""
    weights = columns["weight"].astype(np.float64, copy=False) if no_edges.weighted else NO_WEIGHTS
    edges = Arcs(columns["source"], columns["target"], weights)
    for masks in steps:
        edges = masks.apply(edges)
    return no_edges.with_edges(edges)


def _joined(no_edges: MemoryEdges, *partitions: MemoryEdges) -> MemoryEdges:
    return MemoryEdges.joined(partitions or [no_edges])


def _count(edges: MemoryEdges, _: SerialExecutor) -> int:
    return len(edges)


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
        self._sizes = records.sizes
        self._steps: list[list[Masks]] = [[] for _ in records.sizes]
        """For each partition, the masks of the views that led to this graph."""
        self._no_edges = MemoryEdges(self.n_vertices, arcs.empty(0, weighted), directed, weighted)

    @property
    def n_edges(self) -> int:
        return sum(self._sizes)

    @property
    def directed(self) -> bool:
        return self._no_edges.directed

    @property
    def weighted(self) -> bool:
        return self._no_edges.weighted

    @property
    def _unweighted(self) -> "WorkerGraph[Loaded]":
        bare = copy.copy(self)
        bare._no_edges = MemoryEdges(self.n_vertices, arcs.empty(0, False), self.directed, False)
        return bare

    @property
    def _is_view(self) -> bool:
        return any(self._steps)

    def _partitions(self, executor: Executor) -> list[Recipe]:
        pieces = zip(self._steps, self._records.numbered(executor), self._sizes, strict=True)
        return [Recipe(_edges_of, self._no_edges, steps, columns, size=size) for steps, columns, size in pieces]

    def _map_edges(self, task: Callable[..., Any]) -> list[Any]:
        with reading_executor(current()) as executor:
            return executor.map(task, self._ranges(executor, executor.slots)).collect()

    def _masked(self, masks: Masks) -> "WorkerGraph[Loaded]":
        view = copy.copy(self)
        view._view_vertices(self, masks)
        view._no_edges = MemoryEdges(view.n_vertices, self._no_edges.stored, self.directed, self.weighted)
        bounds = itertools.pairwise(itertools.accumulate(self._sizes, initial=0))
        view._steps = [[*steps, masks.within(*own)] for steps, own in zip(self._steps, bounds, strict=True)]
        with reading_executor(current()) as executor:
            view._sizes = executor.map(_count, view._partitions(executor)).collect()
        return view

    def compact(self) -> Loaded:
        """As `load`."""
        return self.load()

    def _ranges(self, executor: Executor, count: int) -> list[Recipe]:
        """Return so many parts of consecutive `MemoryEdges`. Each is whole partitions of the frame, or none."""
        partitions, sizes = self._partitions(executor), self._sizes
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

        def fill(begin: int, edges: MemoryEdges) -> int:
            into = whole.run(begin, begin + len(edges))
            into.tails[:], into.heads[:], into.weights[:] = edges.stored
            return begin + len(edges)

        with reading_executor(settings) as executor:
            executor.reduce(self._partitions(executor), fill, 0)
        weights = whole.weights if self.weighted else None
        return self._make(self._labels, whole.tails, whole.heads, weights, self.directed)

    def __repr__(self) -> str:
        return f"<Graph on workers: {self._summary}>"
