"""Betweenness of vertices and of edges (Freeman 1977), by Brandes's algorithm on batches of sources.

Scores are added up in fixed point, a batch at a time, so no division of the work changes a bit.
"""

import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from coresift import dispatch
from coresift.data import arrays
from coresift.data.graph import Graph
from coresift.data.graph_arguments import Weight, as_graph
from coresift.dispatch.settings import Settings, current, flag, positive_integer
from coresift.dispatch.verbs import Executor
from coresift.graph import path_graphs
from coresift.graph.distances import LENGTH_COPIES, Distances
from coresift.graph.path_graphs import Pairs
from coresift.graph.search import HELD_BYTES_PER_VERTEX, MIN_BATCH_SHARE
from coresift.kernels import bfs
from coresift.kernels.bfs import LENGTHS_BATCH, PathGraph
from coresift.kernels.types import F64Array, I64Array, Vertices

if TYPE_CHECKING:
    from distributed import Client

HOP_SECONDS, LENGTH_SECONDS = 1e-9, 1e-8  # of one core, for a source and an arc
GPU_BYTES_PER_VERTEX = 900  # for the narrowest batch
COMPRESSION_PAYS_VERTICES = 128  # a smaller graph is searched sooner than it is taken apart


def check_lengths(g: Graph) -> None:
    """Refuse a length that adds nothing to a path: any number of shortest paths could then go back and forth on it."""
    tails, heads, lengths = g._arcs()
    lengths = np.where(tails == heads, np.nan, lengths)
    longest_path = np.nansum(np.sort(-lengths)[: g.n_vertices - 1] * -1)
    for edge in np.flatnonzero(lengths <= longest_path * 2.0**-52)[:1]:
        u, v = g.labels[[tails[edge], heads[edge]]].tolist()
        rule = "lengths above 0" if not lengths[edge] else f"lengths that still count in a sum of {longest_path:g}"
        raise ValueError(f"g has the length {lengths[edge]:g} from {u!r} to {v!r}, but betweenness needs {rule}")


def _search_part(sources: Vertices, executor: Executor, counter: bfs.PathCounter, unit: int) -> I64Array:
    try:
        return counter.dependencies(sources, unit, executor.tick)
    except OverflowError:
        raise ValueError("some vertices of g have over 10⁵⁹⁷ shortest paths between them, too many to count") from None


def _dependencies(graph: PathGraph, settings: Settings) -> F64Array:
    """Return the sum of all sources' dependencies, on each vertex or arc."""
    sources = np.flatnonzero(graph.multiplicity).astype(np.uint32)
    unit = 1 << (62 - len(sources).bit_length())
    each = (len(graph.forward.rows.targets) + graph.n) * (LENGTH_SECONDS if len(graph.forward.lengths) else HOP_SECONDS)
    total = np.zeros((graph.n_scores, 2), np.int64)
    settings = settings.beside(graph.nbytes + HELD_BYTES_PER_VERTEX * graph.n + 2 * total.nbytes, MIN_BATCH_SHARE)
    gpu_bytes = 2 * graph.nbytes + GPU_BYTES_PER_VERTEX * graph.n + total.nbytes
    with dispatch.executor(settings, each * len(sources), gpu_bytes, ("bfs",)) as executor:
        parts = executor.partition(sources, np.full(len(sources), each), LENGTHS_BATCH)
        sums = executor.map(_search_part, parts, counter=executor.broadcast(graph, bfs.path_counter), unit=unit)
        total = executor.reduce(sums, operator.iadd, total)
    return np.asarray(total[:, 0] + total[:, 1] / unit)


def path_shares(g: Graph, sources: Vertices | None, edges: bool, compress: bool | None, settings: Settings) -> F64Array:
    """Return the shares of the shortest paths from distinct `sources`, or from all, through each vertex or edge."""
    distances = Distances(g, "out", settings, LENGTH_COPIES)
    graph, has_lengths = distances.graph, distances.has_lengths
    if not len(graph.forward.targets):
        return np.zeros(g.n_edges if edges else g.n_vertices)
    if has_lengths:
        check_lengths(g)
    pairs = Pairs(g, has_lengths) if edges or has_lengths else None
    scored = pairs if edges else None
    # Fractions are added from the source on, so which paths tie depends on where they start.
    adds_exactly = pairs is None or (not (pairs.lengths % 1).any() and pairs.lengths.sum() < 2**53)
    pays = graph.n > COMPRESSION_PAYS_VERTICES if compress is None else compress
    with dispatch.host_threads(settings) as thread_pool:
        if pays and sources is None and not g.directed and adds_exactly:
            problem, scores = path_graphs.in_blocks(graph, scored, thread_pool)
            if not problem.graph.n:
                return scored.shared_out(scores) if scored else scores
            if pairs is None:
                problem, corrections = path_graphs.without_twin_sources(problem, thread_pool)
                scores += np.bincount(problem.original, corrections, graph.n)
        else:
            problem = path_graphs.whole(graph, np.arange(graph.n, dtype=np.uint32) if sources is None else sources)
            scores = np.zeros(len(scored.keys) if scored else graph.n)
        searched, original = path_graphs.for_search(problem, pairs, edges, thread_pool)
    owners = scored.of_arcs(searched.forward.rows, original) if scored else original
    scores += np.bincount(owners, _dependencies(searched, settings), len(scores))
    return scored.shared_out(scores) if scored else scores.clip(min=0)


def scaled(shares: F64Array, g: Graph, sources: Vertices | None, counts_ends: bool, normalized: bool) -> F64Array:
    """Scale `path_shares` up from the `sources` to all, and down to the unordered pairs or to a share of the pairs."""
    n = g.n_vertices
    n_ends = n if counts_ends else n - 1  # a path that ends at a vertex does not pass through it
    if sources is not None:
        n_sources = np.full(len(shares), len(sources))
        if not counts_ends:
            n_sources[sources] -= 1
        shares = shares * n_ends / np.maximum(n_sources, 1)
    return shares / (max(n_ends * (n_ends - 1), 1) if normalized else 1 if g.directed else 2)


def betweenness(
    g: Any,
    samples: int | None = None,
    *,
    edges: bool = False,
    normalized: bool = True,
    weight: Weight = "auto",
    random_state: int | np.random.Generator | None = 0,
    compress: bool | None = None,
    device: str | None = None,
    client: "Client | None" = None,
) -> F64Array:
    """Return the share of all shortest paths that pass through each vertex, or each edge: NetworkX's values.

    Parameters
    ----------
    g, weight, compress, device, client
        As in `farness`. Lengths must be above 0. Two paths tie if their lengths add up to the same float.
    samples : int, optional
        Estimate the scores, without bias, from the paths that start at so many random vertices.
    edges : bool, default False
        Score the edges, in the order of ``g.edges()``. The shortest of some parallel edges share their score equally.
    normalized : bool, default True
        Divide by the number of pairs. Otherwise each pair counts 1, and in an undirected graph only one way round.
    random_state : int, numpy.random.Generator or None, default 0

    Returns
    -------
    numpy.ndarray

    Examples
    --------
    >>> import coresift as cs
    >>> g = cs.Graph.from_edges(["a", "b", "c"], ["b", "c", "d"])
    >>> cs.betweenness(g, normalized=False)
    array([0., 2., 2., 0.])
    >>> cs.betweenness(g, edges=True, normalized=False)
    array([3., 4., 3.])
    """
    graph, settings = as_graph(g, weight, client=client), current(device=device, client=client)
    edges, normalized = flag(edges, "edges"), flag(normalized, "normalized")
    compress = None if compress is None else flag(compress, "compress")
    rng, sources = np.random.default_rng(arrays.seed_of(random_state)), None
    if samples is not None and positive_integer(samples, "samples") < graph.n_vertices:
        sources = rng.choice(graph.n_vertices, int(samples), replace=False).astype(np.uint32)
    return scaled(path_shares(graph, sources, edges, compress, settings), graph, sources, edges, normalized)
