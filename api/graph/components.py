"""Weak components by union-find, in one pass over the edges.

Each task grows a forest from its range of the edges. The forests are then joined by the same method, as edges from each
vertex to its root. A root is always the lowest vertex of its tree, so the result does not depend on the ranges.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from coresift.data.partitions.edges import Edges
from coresift.data.partitions.streaming import free_bytes_on, run_length
from coresift.data.subgraphs import join_forests
from coresift.dispatch.communicator import Communicator
from coresift.dispatch.interrupts import WAKE_SECONDS
from coresift.dispatch.settings import current
from coresift.dispatch.verbs import SerialExecutor
from coresift.graph.passes import EdgeSource, cheapest_weight
from coresift.kernels.edges import get_backend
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


def _grow_and_join(edges: Edges, executor: SerialExecutor, comm: Communicator) -> Vertices | None:
    """Join the ranks' forests up a binary tree. The first rank returns the result."""
    forests = [_grow_forest(edges, executor, comm.size)]
    n_children = sum(child < comm.size for child in (2 * comm.rank + 1, 2 * comm.rank + 2))
    while len(forests) <= n_children:
        forests += [forest for _, forest in comm.poll(WAKE_SECONDS)]
    roots = join_forests(forests, executor)
    if not comm.rank:
        return roots
    comm.send((comm.rank - 1) // 2, roots)
    return None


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
    graph = EdgeSource(g, settings, VERTEX_BYTES, cheapest_weight(g, settings))
    n, m = graph.n, graph.n_edges
    if not m:
        return np.arange(n)
    seconds = m * EDGE_SECONDS
    with graph.executor(seconds) as executor:
        paying = min(m // (MIN_EDGES_PER_VERTEX * n), int(seconds / executor.min_task_seconds))
        fitting = graph.vertex_settings.free_memory() // (VERTEX_BYTES * n)
        n_tasks = max(min(executor.slots, paying, fitting), graph.count_workers(executor, seconds, 1, traffic=4 * n))
        if settings.client is None:
            forests = executor.map(_grow_forest, graph.ranges(executor, n_tasks), n_concurrent=n_tasks).collect()
            roots = join_forests(forests, SerialExecutor(executor.device, executor.tick))
        else:
            roots = executor.group(_grow_and_join, graph.ranges(executor, n_tasks)).collect()[0]

    distinct_roots = np.flatnonzero(roots == np.arange(n, dtype=np.uint32))
    numbers = np.empty(n, np.int64)
    numbers[distinct_roots] = np.arange(len(distinct_roots))
    return np.asarray(numbers.take(roots))
