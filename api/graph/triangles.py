"""Triangles at each vertex, by pivots (Kyrola, Blelloch and Guestrin, OSDI 2012).

Each edge is listed once, at its end of lower degree, so that no list is longer than the root of twice the edges. The
lists of as many vertices as fit are held, and all lists stream past them.
"""

import itertools
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from coresift.data.partitions.edges import Edges
from coresift.data.partitions.streaming import blocks, free_bytes_on, run_length
from coresift.dispatch import executor
from coresift.dispatch.settings import current
from coresift.dispatch.verbs import SerialExecutor
from coresift.graph.passes import Passes, ignoring_weights
from coresift.kernels import edges
from coresift.kernels.als.host import even_cuts
from coresift.kernels.edges.host import arcs, lists
from coresift.kernels.sparse import CSRBlock
from coresift.kernels.types import I64Array, Vertices

if TYPE_CHECKING:
    from distributed import Client

VERTEX_BYTES, THREAD_BYTES = 64, 9
EDGE_SECONDS = 1e-7
PIVOT_BYTES, SORTING_BYTES = 12, 48  # of room for each entry of the pivots' lists, and for each arc of a block


class _Oriented(NamedTuple):
    edges: Edges
    degrees: Vertices

    @property
    def nbytes(self) -> int:
        return self.edges.nbytes + self.degrees.nbytes

    def lists(self, block: tuple[int, int], room: int) -> CSRBlock:
        runs = (arcs.downward(run, self.degrees) for run in self.edges.arcs(*block, "both", run_length(room)))
        return lists.distinct(lists.by_head(runs, *block))


def _count(own: range, run: SerialExecutor, graph: _Oriented) -> I64Array:
    """Count the triangles whose middle vertex is in a range."""
    hardware = run.device.open()
    room, closer = free_bytes_on(hardware), edges.get_backend(hardware).closer(hardware, graph.edges.n)
    most = room // SORTING_BYTES
    waiting = blocks(graph.degrees[own.start : own.stop].astype(np.int64), most, own.start)
    while waiting:
        held = [graph.lists(waiting.pop(0), room)]
        while waiting and sum(len(some.rows.columns) for some in held) * PIVOT_BYTES < room // 2:
            held.append(graph.lists(waiting.pop(0), room))
        closer.hold(pivots := lists.joined(held))
        del held
        closer.close(pivots, run)
        for first, last in [(0, pivots.first), (pivots.last, graph.edges.n)]:
            for block in blocks(graph.degrees[first:last].astype(np.int64), most, first):
                closer.close(graph.lists(block, room), run)
        run.tick(pivots.rows.n)
    return closer.counts()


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
    graph = Passes(g, settings, VERTEX_BYTES + THREAD_BYTES * settings.thread_count, ignoring_weights(g))
    if not (m := len(graph.edges)):
        return np.zeros(graph.n, np.int64)
    counts = graph.counts("both")
    oriented = _Oriented(graph.edges, counts.clip(max=2**32 - 1).astype(np.uint32))
    with executor(graph.for_edges, m * EDGE_SECONDS, graph.gpu_bytes, ("edges",)) as run, run.progress(graph.n):
        workers = run.shards(m * EDGE_SECONDS, 1, traffic=oriented.nbytes)
        bounds = even_cuts(counts.astype(np.float64), workers).tolist() if workers > 1 else [0, graph.n]
        parts = list(itertools.starmap(range, itertools.pairwise(bounds)))
        return np.asarray(sum(run.each(_count, parts, graph=run.replicate(oriented))))
