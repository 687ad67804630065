"""Triangles at each vertex, by pivots (Kyrola, Blelloch and Guestrin, OSDI 2012).

Each edge is listed once, at its end of lower degree, so that no row is longer than the square root of twice the edges.
The rows of as many vertices as fit, the *pivots*, are held, and all rows stream past them. A triangle is counted once:
while its middle vertex, by degree, is a pivot. Workers that can hold all rows each make a share of them,
and trade those.
"""

import operator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from coresift.data.partitions.edges import Edges
from coresift.data.partitions.parts import GraphCopy, GraphPartition, cut_intervals
from coresift.data.partitions.streaming import free_bytes_on, run_length
from coresift.dispatch.communicator import Communicator
from coresift.dispatch.settings import current
from coresift.dispatch.verbs import SerialExecutor
from coresift.graph.passes import EdgeSource, cheapest_weight, free_bytes_of_ranks
from coresift.kernels.edges import get_backend
from coresift.kernels.edges.host import arcs
from coresift.kernels.sparse import CSRBlock, sorts
from coresift.kernels.sparse.cuts import cut_blocks
from coresift.kernels.sparse.rows import count_products, stack_blocks
from coresift.kernels.types import I64Array, Vertices

if TYPE_CHECKING:
    from distributed import Client

VERTEX_BYTES = 64  # of memory for each vertex
THREAD_BYTES = 9  # and for each vertex and thread: a mark and a count
PIVOT_BYTES = 12  # for each entry of the pivots' rows
SORTING_BYTES = 48  # for each arc of a block, while its rows are made
ROW_COST = 16  # of going to a pivot's row, in entries that are scanned: a cache line holds as many
EDGE_SECONDS = 1e-7  # of one core


class _OrientedGraph(NamedTuple):
    """A graph whose edges are read from their end of lower degree."""

    edges: Edges
    degrees: Vertices

    def cut(self, first: int, last: int, free_bytes: int) -> list[tuple[int, int]]:
        """Cut an interval into blocks whose rows can be made in the free memory."""
        return cut_blocks(self.degrees[first:last].astype(np.int64), free_bytes // SORTING_BYTES, first)

    def read(self, block: tuple[int, int], free_bytes: int) -> CSRBlock:
        """Return a row for each vertex of a block: its distinct neighbours of higher degree, ascending."""
        first, last = block
        runs = self.edges.arcs_into(first, last, "both", run_length(free_bytes))
        by_head = arcs.sort_by_head((arcs.keep_downward(run, self.degrees) for run in runs), first, last)
        return CSRBlock(first, sorts.drop_repeats(by_head.rows))


def _narrowed(degrees: I64Array) -> Vertices:
    return degrees.clip(max=2**32 - 1).astype(np.uint32)


def _count(whole: GraphCopy, executor: SerialExecutor) -> I64Array:
    """Return, for each vertex of the graph, its triangles whose middle vertex is in this copy's interval."""
    graph = _OrientedGraph(whole.edges, _narrowed(whole.counts))
    first, last = cut_intervals(whole.counts, whole.n_copies)[whole.number : whole.number + 2].tolist()
    hardware = executor.device.open()
    free_bytes = free_bytes_on(hardware)
    counter = get_backend(hardware).triangle_counter(hardware, graph.edges.n)
    waiting = graph.cut(first, last, free_bytes)
    while waiting:
        blocks = [graph.read(waiting.pop(0), free_bytes)]
        while waiting and sum(len(block.rows.columns) for block in blocks) * PIVOT_BYTES < free_bytes // 2:
            blocks.append(graph.read(waiting.pop(0), free_bytes))
        pivots = stack_blocks(blocks)
        del blocks
        counter.hold(pivots)
        counter.count(pivots, executor)
        for block in graph.cut(0, pivots.first, free_bytes) + graph.cut(pivots.last, graph.edges.n, free_bytes):
            counter.count(graph.read(block, free_bytes), executor)
        executor.tick(pivots.rows.n)
    return counter.totals()


def _count_together(partition: GraphPartition, executor: SerialExecutor, comm: Communicator) -> I64Array | None:
    """With all rows as pivots, each rank streams a share of equal work past them. The first returns the totals."""
    free_bytes = free_bytes_on(comm.hardware)
    graph = _OrientedGraph(partition.edges, np.concatenate(comm.all_gather(_narrowed(partition.counts))))
    blocks = graph.cut(partition.vertices.start, partition.vertices.stop, free_bytes // 2)
    own = stack_blocks([graph.read(block, free_bytes) for block in blocks])
    pivots = stack_blocks(comm.all_gather(own))

    own_work = count_products(own.rows, pivots.rows.offsets) + ROW_COST * own.rows.counts
    bounds = cut_intervals(np.concatenate(comm.all_gather(own_work)), comm.size)
    first, last = bounds[comm.rank : comm.rank + 2].tolist()
    counter = get_backend(comm.hardware).triangle_counter(comm.hardware, graph.edges.n)
    counter.hold(pivots)
    counter.count(CSRBlock(first, pivots.rows.run(first, last)), executor)
    totals = comm.all_reduce(counter.totals())
    executor.tick(graph.edges.n)
    return None if comm.rank else totals


def triangles(g: Any, *, device: str | None = None, client: "Client | None" = None) -> I64Array:
    """Return the number of triangles at each vertex. Directions, weights, loops and repeats are ignored.

    The result follows ``g.labels``, and sums to three times the graph's triangles.

    Parameters
    ----------
    g : Graph, shards, SciPy sparse matrix or NetworkX graph
    device, client : optional
        As in `config`, for this call.

    Examples
    --------
    >>> import coresift as cs
    >>> cs.triangles(cs.Graph.from_edges([0, 1, 2, 2, 2], [1, 2, 0, 2, 3]))
    array([1, 1, 1, 0])
    """
    settings = current(device=device, client=client)
    graph = EdgeSource(g, settings, VERTEX_BYTES + THREAD_BYTES * settings.thread_count, cheapest_weight(g, settings))
    if not graph.n_edges:
        return np.zeros(graph.n, np.int64)
    seconds = graph.n_edges * EDGE_SECONDS
    with graph.executor(seconds) as executor, executor.progress(graph.n):
        n_workers = graph.count_workers(executor, seconds, 1, traffic=graph.nbytes)
        if n_workers > 1 and PIVOT_BYTES * graph.n_edges < free_bytes_of_ranks(executor, n_workers) // 2:
            totals = executor.group(_count_together, graph.partitions(executor, "both", n_workers)).collect()[0]
        else:
            counts = executor.map(_count, graph.copies(executor, "both", n_workers), all_threads=True)
            totals = executor.reduce(counts, operator.add, 0)
    return np.asarray(totals)
