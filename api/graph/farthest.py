"""Eccentricity: how far each vertex is from the farthest one that it reaches.

In an undirected graph, one search from s bounds it for every v: from below by d(s, v) and by ecc(s) − d(s, v), and from
above by ecc(s) + d(s, v) (Takes and Kosters, Algorithms 2013). Such searches go on for as long as they settle vertices
sooner than the batched searches would, which then take the rest.
"""

import collections
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from coresift import dispatch
from coresift.data.graph_arguments import Weight, as_graph
from coresift.dispatch.settings import Settings, current
from coresift.dispatch.verbs import Executor
from coresift.graph import search
from coresift.graph.distances import PLAIN_COPIES, Direction, Distances
from coresift.kernels import bfs
from coresift.kernels.bfs import HARMONIC, LENGTHS_BATCH, LengthGraph
from coresift.kernels.bfs.host import bounds, order
from coresift.kernels.types import F64Array, Vertices

if TYPE_CHECKING:
    from distributed import Client

WINDOW = 12  # searches. Those from the rim settle few vertices themselves, so the gain is judged over several
SINGLE_HOP_PASSES = 4  # the cost of one search with its bounds, in `search.pass_seconds`
SINGLE_LENGTH_PASSES = 20


def _settle(
    distances_from: Callable[[int], F64Array], wanted: NDArray[np.bool_], first: int, worth: float, settings: Settings
) -> F64Array:
    """Return the eccentricities that bounds settle, and NaN for the others. A search should settle `worth` of them.

    The searches stay in the component of `first`, and take turns between its rim and its middle.
    """
    found = np.full(len(wanted), np.nan)
    from_source = distances_from(first)
    open_ = np.flatnonzero(wanted & (from_source < np.inf))
    lower, upper = np.zeros(len(open_)), np.full(len(open_), np.inf)
    recent = collections.deque[int](maxlen=WINDOW)
    is_rims_turn = True
    while True:
        own, farthest = from_source[open_], from_source.max(initial=0, where=from_source < np.inf)
        lower, upper = np.maximum(lower, np.maximum(own, farthest - own)), np.minimum(upper, farthest + own)
        is_settled = lower == upper
        found[open_[is_settled]] = lower[is_settled]
        open_, lower, upper = open_[~is_settled], lower[~is_settled], upper[~is_settled]
        recent.append(int(is_settled.sum()))
        if len(open_) <= worth or (len(recent) == WINDOW and sum(recent) < WINDOW * worth):
            return found
        settings.check_stopped()
        from_source = distances_from(int(open_[upper.argmax() if is_rims_turn else lower.argmin()]))
        is_rims_turn = not is_rims_turn


def _by_bounds(distances: Distances, sources: Vertices, settings: Settings) -> F64Array:
    """As `_settle`, for some vertices of an undirected graph. Sums of fractions are not exact enough for it."""
    graph, forest = distances.graph, distances.forest
    wanted, hub = np.bincount(sources, minlength=graph.n) > 0, int(forest.vertices[0])
    single = search.pass_seconds(graph) * settings.thread_count
    if not distances.has_lengths:
        worth = single * SINGLE_HOP_PASSES / search.source_seconds(graph, forest)[hub]
        if len(sources) > WINDOW * worth:
            return _settle(lambda source: order.depths_from(graph.forward, source), wanted, hub, worth, settings)
        return np.full(graph.n, np.nan)
    lengths = distances.with_lengths(np.arange(graph.n, dtype=np.uint32))
    worth = single * SINGLE_LENGTH_PASSES / (search.SECONDS_PER_LENGTH * (len(lengths.lengths) + graph.n))
    if len(sources) <= WINDOW * worth or (lengths.lengths % 1).any() or lengths.lengths.sum() >= bounds.MAX_EXACT:
        return np.full(graph.n, np.nan)
    return _settle(lambda source: bounds.distances_from(lengths, source), wanted, hub, worth, settings)


def _farthest_in_part(sources: Vertices, executor: Executor, searcher: bfs.LengthSearcher) -> F64Array:
    return searcher.farthest(sources, executor.tick)


def _search_lengths(graph: LengthGraph, sources: Vertices, settings: Settings) -> F64Array:
    ascending, found = np.argsort(sources), np.empty(len(sources))
    seconds = np.full(len(sources), (len(graph.lengths) + graph.n) * search.SECONDS_PER_LENGTH)
    settings = settings.beside(graph.nbytes + search.HELD_BYTES_PER_VERTEX * graph.n, search.MIN_BATCH_SHARE)
    gpu_bytes = graph.nbytes + search.GPU_BYTES_PER_VERTEX * graph.n
    with dispatch.executor(settings, seconds.sum(), gpu_bytes, ("bfs",)) as executor:
        parts = executor.partition(sources[ascending], seconds, LENGTHS_BATCH)
        searcher = executor.broadcast(graph, bfs.length_searcher)
        found[ascending] = np.concatenate(executor.map(_farthest_in_part, parts, searcher=searcher).collect())
    return found


def eccentricity(
    g: Any,
    vertices: Any = None,
    *,
    direction: Direction = "out",
    weight: Weight = "auto",
    device: str | None = None,
    client: "Client | None" = None,
) -> NDArray[Any]:
    """Return each vertex's distance to the farthest one that it reaches. The largest is the diameter.

    Parameters
    ----------
    g, vertices, weight, device, client
        As in `farness`.
    direction : {"out", "in"}, default "out"
        In a directed graph: distances from the vertex, as in NetworkX, or to it.

    Returns
    -------
    numpy.ndarray
        int64 or, with weights, float64. Vertices that are not reached do not count, so an isolated one has 0.

    Examples
    --------
    >>> import coresift as cs
    >>> cs.eccentricity(cs.Graph.from_edges([0, 1, 3], [1, 2, 4]))
    array([2, 1, 2, 1, 1])
    """
    graph, settings = as_graph(g, weight, client=client), current(device=device, client=client)
    asked = np.arange(graph.n_vertices, dtype=np.uint32) if vertices is None else graph._indices(vertices, "vertices")
    distances, sources = Distances(graph, direction, settings, PLAIN_COPIES), np.unique(asked)
    can_bound = not graph.directed and len(sources) > search.ORDER_PAYS_SOURCES
    found = _by_bounds(distances, sources, settings) if can_bound else np.full(graph.n_vertices, np.nan)
    if len(left := sources[np.isnan(found[sources])]):
        if distances.has_lengths:
            found[left] = _search_lengths(distances._length_graph, distances._new_index[left], settings)
        else:
            with dispatch.host_threads(settings) as thread_pool:
                found[left] = search.search(distances.graph, left, 0, settings, thread_pool)[HARMONIC]
    return found[asked].astype(np.float64 if graph.weighted else np.int64)
