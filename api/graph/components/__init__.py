"""`connected_components`: this file checks the arguments, and numbers the components from their roots.

Every method finds each vertex's *root*, the lowest vertex of its component. So all give the same labels. `forests`
holds all vertices in each task; `stars` and `unions` only an interval; and `frames` not even the ids.
"""

import logging
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from coresift.data import arrays, pairs
from coresift.data.frames import is_dask_frame
from coresift.data.records import IdOptions
from coresift.data.roles import Column
from coresift.data.subgraphs import join_forests
from coresift.dispatch.settings import MAX_UNCHECKED_BYTES, Settings, current, flag, positive_integer
from coresift.dispatch.verbs import Executor, SerialExecutor
from coresift.graph.components import forests, methods
from coresift.graph.components.buckets import Budget
from coresift.graph.passes import MAX_PARTITIONS, EdgeSource, cheapest_weight, free_bytes_of_ranks
from coresift.graph.triplets import Counters, check_counters
from coresift.kernels.edges.host.links import number_components
from coresift.kernels.types import I64Array, Vertices

if TYPE_CHECKING:
    from distributed import Client

RESULT_BYTES = 12  # of memory for each vertex: its root and its component
EDGE_SECONDS = 3e-9  # of one core, in union-find
STAR_EDGE_SECONDS = 1e-7  # and in the other methods
MIN_EDGES_PER_VERTEX = 4  # in each task, so that joining its forest costs little beside growing it

_log = logging.getLogger("coresift")


def _by_memory(graph: EdgeSource, settings: Settings) -> str:
    """Choose union-find if its forest fits here, and on each worker."""
    needed = forests.VERTEX_BYTES * graph.n
    if needed <= min(MAX_UNCHECKED_BYTES, settings.memory_limit or MAX_UNCHECKED_BYTES) // 2:
        return "union_find"
    free_bytes = graph.free_vertex_bytes + RESULT_BYTES * graph.n
    if settings.client is not None:
        with graph.executor(0) as executor:
            free_bytes = min(free_bytes, free_bytes_of_ranks(executor, 1))
    method = methods.by_memory(graph.n, free_bytes)
    _log.info("connected_components takes method=%r: a forest needs %d bytes, of %d", method, needed, free_bytes)
    return method


def _by_forests(graph: EdgeSource, executor: Executor, parts: int | None, is_local: bool) -> Vertices:
    n, m = graph.n, graph.n_edges
    seconds = m * EDGE_SECONDS
    paying = min(executor.slots, m // (MIN_EDGES_PER_VERTEX * n), int(seconds / executor.min_task_seconds))
    fitting = graph.vertex_settings.free_memory() // (forests.VERTEX_BYTES * n)
    n_tasks = max(
        min(parts or paying, fitting), 1 if parts else graph.count_workers(executor, seconds, 1, traffic=4 * n)
    )
    ranges = graph.ranges(executor, n_tasks)
    if is_local:
        grown = executor.map(forests.grow_forest, ranges, n_concurrent=n_tasks).collect()
        return join_forests(grown, SerialExecutor(executor.device, executor.tick))
    return np.asarray(executor.group(forests.grow_and_join, ranges).collect()[0])


def _numbered(n: int, intervals: Iterable[Vertices]) -> I64Array:
    """Return each vertex's component, given the roots of one interval after the other."""
    numbers, first, count = np.empty(n, np.int64), 0, 0
    for roots in intervals:
        count = number_components(roots, first, count, numbers)
        first += len(roots)
    return numbers


def _graph_components(g: Any, method: str, parts: int | None, settings: Settings) -> tuple[I64Array, list[Counters]]:
    graph = EdgeSource(g, settings, RESULT_BYTES, cheapest_weight(g, settings))
    n, m = graph.n, graph.n_edges
    if not m:
        return np.arange(n), []
    if method == "auto":
        method = _by_memory(graph, settings)
    if method == "union_find":
        graph.reserve((forests.VERTEX_BYTES - RESULT_BYTES) * n, "holding a forest of the vertices")
        with graph.executor(m * EDGE_SECONDS) as executor:
            return _numbered(n, [_by_forests(graph, executor, parts, settings.client is None)]), []

    with graph.executor(m * EDGE_SECONDS) as executor:  # a GPU would only contract, and gains as for union-find
        size = forests.VERTEX_BYTES * n + graph.nbytes
        count = parts or graph.count_workers(executor, m * STAR_EDGE_SECONDS, 1, size)
        budget = Budget.of(free_bytes_of_ranks(executor, count), count)
        found = executor.group(
            methods.roots_of_range,
            graph.ranges(executor, count),
            resumes_alone=method == "async",
            method=method,
            budget=budget,
        ).collect()
    intervals = {bucket: roots for own in found for bucket, roots in own.intervals.items()}
    return _numbered(n, (intervals[bucket].load() for bucket in sorted(intervals))), [own.counters for own in found]


def connected_components(
    g: Any,
    method: str = "auto",
    *,
    source: Column | None = None,
    target: Column | None = None,
    text_ids: bool = False,
    skip_missing: bool = False,
    output: str | os.PathLike[str] | None = None,
    counters: Counters | None = None,
    parts: int | None = None,
    device: str | None = None,
    client: "Client | None" = None,
) -> Any:
    """Return the number of each vertex's component. Edges count in both directions.

    Components are numbered from 0, in the order of their first vertices in ``g.labels``, by every method.

    Parameters
    ----------
    g : Graph, shards, SciPy sparse matrix, NetworkX graph, or frame of edges
        The ids of a Dask DataFrame, integers or text, are numbered on the workers, and need not fit in memory.
    method : {"auto", "union_find", "stars", "stars_table", "async"}, default "auto"
        ``"union_find"`` is the fastest, but each task holds all vertices. ``"stars"`` repeats large-star and
        small-star, and ``"stars_table"`` also follows pointers, in fewer rounds; both spill to disk what does not fit.
        ``"async"`` divides one forest among the workers, and has no rounds. ``"auto"`` takes union-find if it fits,
        and otherwise ``"stars_table"``.
    source, target, text_ids, skip_missing
        For a Dask DataFrame, as in `Graph.from_frame`.
    output : path, optional
        For a Dask DataFrame, a folder into which the workers write the result, as Parquet files.
    counters : Counters, optional
        It gets the ``rounds``, and as ``mirrored`` the links and vertices that went from one part to another.
    parts : int, optional
        The number of partitions, up to 64: by default, one for each worker if that is faster.
    device, client : optional
        As in `config`, for this call.

    Returns
    -------
    numpy.ndarray, Dask DataFrame or None
        For a Dask DataFrame, another with the columns ``vertex`` and ``component``, sorted by vertex; or None if it
        went to `output`. Unless the client is Dask's default, compute it with ``scheduler=client``.

    Examples
    --------
    >>> import coresift as cs
    >>> g = cs.Graph.from_edges([0, 2], [1, 3])
    >>> cs.connected_components(g), cs.connected_components(g, "stars", parts=2)
    (array([0, 0, 1, 1]), array([0, 0, 1, 1]))
    """
    settings = current(device=device, client=client)
    arrays.choice(method, "method", methods.METHODS)
    parts = None if parts is None else min(positive_integer(parts, "parts"), MAX_PARTITIONS)
    options = IdOptions(flag(text_ids, "text_ids"), flag(skip_missing, "skip_missing"))
    check_counters(counters)
    if is_dask_frame(g):
        from coresift.graph.components.frames import frame_components

        wanted = pairs.edge_roles(source, target, None)
        result, counted = frame_components(g, wanted, options, method, parts, output, settings)
    elif options != IdOptions() or not (source is target is output is None):
        advice = "Graph.from_frame reads other frames, and g.to_frame(component=...) makes a table"
        raise TypeError(f"source, target, text_ids, skip_missing and output are for a Dask DataFrame; {advice}")
    else:
        result, counted = _graph_components(g, method, parts, settings)
    if counters is not None:
        for own in counted:
            counters._add(own)
    return result
