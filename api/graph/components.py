"""Weak components by union-find, in one pass over the edges.

Each task grows a forest from its range of the edges. The forests are then joined by the same method, as edges from each
vertex to its root. A root is always the lowest vertex of its tree, so the result does not depend on the ranges.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from coresift.data.partitions.edges import Edges
from coresift.data.partitions.streaming import free_bytes_on, run_length
from coresift.dispatch.settings import current
from coresift.dispatch.verbs import SerialExecutor
from coresift.graph.passes import EdgeSource, cheapest_weight
from coresift.kernels.edges import NO_WEIGHTS, Arcs, get_backend
from coresift.kernels.hardware import Cpu
from coresift.kernels.types import I64Array, Vertices

if TYPE_CHECKING:
    from distributed import Client

VERTEX_BYTES = 32  # of memory for each vertex and task
EDGE_SECONDS = 3e-9  # of one core
MIN_EDGES_PER_VERTEX = 4  # in each task, so that joining its forest costs little beside growing it


def _grow_forest(edges: Edges, executor: SerialExecutor, n_concurrent: int) -> Vertices:
    """Return the root of each vertex in the forest of some edges."""
    hardware = executor.device.open()
    runs = edges.runs(run_length(free_bytes_on(hardware) // n_concurrent))
    roots = get_backend(hardware).component_roots(hardware, edges.n, runs, executor)
    executor.tick(len(edges))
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
    graph = EdgeSource(g, settings, VERTEX_BYTES, cheapest_weight(g))
    n, m = graph.n, len(graph.edges)
    if not m:
        return np.arange(n)
    seconds = m * EDGE_SECONDS
    with graph.executor(seconds) as executor:
        paying = min(m // (MIN_EDGES_PER_VERTEX * n), int(seconds / executor.min_task_seconds))
        fitting = graph.vertex_settings.free_memory() // (VERTEX_BYTES * n)
        n_tasks = max(min(executor.slots, paying, fitting), 1)
        edge_ranges = [graph.edges.subrange(m * i // n_tasks, m * (i + 1) // n_tasks) for i in range(n_tasks)]
        forests = executor.map(_grow_forest, edge_ranges, n_concurrent=n_tasks).collect()

    vertices = np.arange(n, dtype=np.uint32)
    roots = forests[0]
    if n_tasks > 1:
        cpu = Cpu()
        links = (Arcs(vertices, forest, NO_WEIGHTS) for forest in forests)
        roots = get_backend(cpu).component_roots(cpu, n, links, SerialExecutor(executor.device, executor.tick))
    distinct_roots = np.flatnonzero(roots == vertices)
    numbers = np.empty(n, np.int64)
    numbers[distinct_roots] = np.arange(len(distinct_roots))
    return np.asarray(numbers.take(roots))
