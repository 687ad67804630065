"""Weak components, in one pass: each part of the edges grows a forest, and the forests are joined as edges."""

from typing import TYPE_CHECKING, Any

import numpy as np

from coresift.data.partitions.edges import Edges
from coresift.data.partitions.streaming import free_bytes_on, run_length
from coresift.dispatch import executor
from coresift.dispatch.settings import current
from coresift.dispatch.verbs import SerialExecutor
from coresift.graph.passes import Passes, ignoring_weights
from coresift.kernels import edges
from coresift.kernels.edges import NO_WEIGHTS, Arcs
from coresift.kernels.hardware import Cpu
from coresift.kernels.types import I64Array, Vertices

if TYPE_CHECKING:
    from distributed import Client

VERTEX_BYTES = 32
EDGE_SECONDS = 3e-9
EDGES_PER_VERTEX = 4  # in each part, so that joining its forest costs little beside growing it


def _roots(part: Edges, run: SerialExecutor, crowd: int) -> Vertices:
    hardware = run.device.open()
    roots = edges.get_backend(hardware).roots(
        hardware, part.n, part.stored(run_length(free_bytes_on(hardware) // crowd)), run
    )
    run.tick(len(part))
    return roots


def connected_components(g: Any, *, device: str | None = None, client: "Client | None" = None) -> I64Array:
    """Return the number of each vertex's component. Edges count in both directions.

    Components are numbered from 0, in the order of their first vertices in ``g.labels``.

    Parameters
    ----------
    g : Graph, shards, SciPy sparse matrix or NetworkX graph
    device, client : optional
        As in `config`, for this call.

    Examples
    --------
    >>> import coresift as cs
    >>> cs.connected_components(cs.Graph.from_edges([0, 2], [1, 3]))
    array([0, 0, 1, 1])
    """
    settings = current(device=device, client=client)
    graph = Passes(g, settings, VERTEX_BYTES, ignoring_weights(g))
    if not (m := len(graph.edges)):
        return np.arange(graph.n)
    with executor(graph.for_edges, m * EDGE_SECONDS, graph.gpu_bytes, ("edges",)) as run:
        paying = min(m // (EDGES_PER_VERTEX * graph.n), int(m * EDGE_SECONDS / run.shortest_task))
        count = max(min(run.slots, paying, graph.settings.free_memory() // (VERTEX_BYTES * graph.n)), 1)
        parts = [graph.edges.stretch(m * i // count, m * (i + 1) // count) for i in range(count)]
        forests = run.map(_roots, parts, crowd=count)
    every, roots, here = np.arange(graph.n, dtype=np.uint32), forests[0], Cpu()
    if count > 1:
        links = (Arcs(every, forest, NO_WEIGHTS) for forest in forests)
        roots = edges.get_backend(here).roots(here, graph.n, links, SerialExecutor(run.device, run.tick))
    numbers, firsts = np.empty(graph.n, np.int64), np.flatnonzero(roots == every)
    numbers[firsts] = np.arange(len(firsts))
    return numbers.take(roots)
