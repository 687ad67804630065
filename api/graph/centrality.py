"""Farness, closeness and harmonic centrality of all vertices: exact, or estimated from a sample of pivots."""

import math
import numbers
from typing import TYPE_CHECKING, Any, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from coresift.data.graph import Graph
from coresift.data.graph_arguments import Weight, as_graph
from coresift.dispatch.settings import Settings, current, flag, positive_integer
from coresift.graph.distances import COMPRESSED_COPIES, PLAIN_COPIES, Direction, Distances, unit_for
from coresift.graph.hierarchy import Method
from coresift.graph.search import Sums
from coresift.kernels.bfs import HARMONIC, REACHED, TOTAL

if TYPE_CHECKING:
    from distributed import Client


class Farness(NamedTuple):
    """For each vertex, the sum of its distances to the others that it is connected with, and how many those are."""

    total: NDArray[Any]
    reached: NDArray[Any]

    def closeness(self, n_vertices: int, *, wf_improved: bool = True) -> NDArray[np.float64]:
        """Return the values of `coresift.closeness` for a graph of `n_vertices`, without searching again."""
        scores = self.reached / np.where(self.total > 0, self.total, np.inf)
        return np.asarray(scores * (self.reached / max(n_vertices - 1, 1)) if wf_improved else scores)


def _checked_cutoff(cutoff: Any) -> float:
    if cutoff is None:
        return math.inf
    if isinstance(cutoff, bool) or not isinstance(cutoff, numbers.Real):
        raise TypeError(f"cutoff must be a number or None, not {cutoff!r}")
    if not float(cutoff) >= 0:
        raise ValueError(f"cutoff must be 0 or more, not {cutoff!r}")
    return float(cutoff)


def _check_method(method: Any) -> None:
    if not isinstance(method, str) or method not in get_args(Method):
        raise ValueError(f"method must be 'auto', 'search' or 'hierarchy', not {method!r}")


def _sums(
    g: Graph,
    vertices: Any,
    direction: Direction,
    cutoff: float,
    method: Method,
    compress: bool | None,
    settings: Settings,
    harmonic: bool,
) -> Sums:
    """Return the sums of the labels in `vertices`, or of all. A label that repeats is searched from once."""
    if vertices is None:
        sources = np.arange(g.n_vertices, dtype=np.uint32)
        columns = None
    else:
        sources, columns = np.unique(g._indices(vertices, "vertices"), return_inverse=True)
    compress = None if compress is None else flag(compress, "compress")
    copies = PLAIN_COPIES if compress is False else COMPRESSED_COPIES
    sums = Distances(g, direction, settings, copies, cutoff).sums(sources, harmonic, compress, method)
    return sums if columns is None else sums[:, columns]


def _estimate(distances: Distances, samples: int, rng: np.random.Generator) -> Farness:
    """Estimate farness by scaling up the sums over random pivots of each component (Eppstein and Wang, JGAA 2004).

    A component has ``samples + 1`` pivots, so that a pivot too has `samples` others.
    """
    component = distances.components("weak")
    sizes = np.bincount(component)
    shuffled = rng.permutation(len(component))
    by_component = shuffled[np.argsort(component[shuffled], kind="stable")]
    is_pivot = np.empty(len(component), np.bool_)
    is_pivot[by_component] = np.arange(len(component)) - np.repeat(np.cumsum(sizes) - sizes, sizes) <= samples

    sums = distances.sums_over(np.flatnonzero(is_pivot).astype(np.uint32))
    other_pivots = np.minimum(sizes, samples + 1)[component] - is_pivot
    scale = (sizes[component] - 1) / np.maximum(other_pivots, 1)
    return Farness(sums[TOTAL] * scale, sums[REACHED] * scale)


def _search_unsampled(distances: Distances, estimate: Farness) -> None:
    """Fill in the exact sums of vertices that are connected with others, but with no pivot.

    Only a directed graph or a cutoff makes them. They reach few others, so Wasserman and Faust's factor brings their
    scores near the estimate of 0. Without it they can score highest of all.
    """
    unsampled = np.flatnonzero((estimate.reached == 0) & (distances.graph.forward.degrees > 0))
    if len(unsampled):
        sums = distances.sums(unsampled.astype(np.uint32))
        estimate.total[unsampled], estimate.reached[unsampled] = sums[TOTAL], sums[REACHED]


def farness(
    g: Any,
    vertices: Any = None,
    *,
    direction: Direction = "in",
    weight: Weight = "auto",
    cutoff: float | None = None,
    method: Method = "auto",
    compress: bool | None = None,
    device: str | None = None,
    client: "Client | None" = None,
) -> Farness:
    """Sum each vertex's distances exactly: in hops or, if the graph has weights, with those as lengths.

    Parameters
    ----------
    g : Graph, SciPy sparse matrix or NetworkX graph
    vertices : sequence of labels, optional
        Results follow this order. By default, all vertices, in the order of ``g.labels``.
    direction : {"in", "out"}, default "in"
        In a directed graph: distances to the vertex, as in NetworkX, or from it.
    weight : "auto", None, True or str, default "auto"
        The lengths of the edges. None counts hops, True takes the weights of `g`, and a name takes that attribute of a
        NetworkX graph. By default a Graph's weights are lengths, and a matrix or a NetworkX graph counts hops.
    cutoff : number, optional
        A radius, in hops or in the unit of the lengths. Vertices that are further apart count as not connected.
    method : {"auto", "search", "hierarchy"}, default "auto"
        Whether to search from each vertex, or to sweep a contraction hierarchy, which is far faster on roads and other
        graphs with small separators. By default, an estimate decides. Results are the same, except for rounding where
        lengths are fractional.
    compress : bool, optional
        Whether to shrink the graph before searching it; by default, when that pays. Results are the same.
    device, client : optional
        As in `config`, for this call.

    Returns
    -------
    Farness
        ``total`` sums the finite distances, as int64 or with weights as float64, and ``reached`` counts the other
        vertices at a finite distance.

    Examples
    --------
    >>> import coresift as cs
    >>> cs.farness(cs.Graph.from_edges([0, 1, 3], [1, 2, 4]))
    Farness(total=array([3, 2, 3, 1, 1]), reached=array([2, 2, 2, 1, 1]))
    >>> cs.farness(cs.Graph.from_edges([0, 1], [1, 2], [300, 400]), cutoff=500)
    Farness(total=array([300., 700., 400.]), reached=array([1, 2, 1]))
    """
    _check_method(method)
    radius = _checked_cutoff(cutoff)
    graph = as_graph(g, weight, client=client)
    settings = current(device=device, client=client)
    sums = _sums(graph, vertices, direction, radius, method, compress, settings, harmonic=False)
    return Farness(sums[TOTAL].astype(np.float64 if graph.weighted else np.int64), sums[REACHED].astype(np.int64))


def closeness(
    g: Any,
    vertices: Any = None,
    *,
    direction: Direction = "in",
    weight: Weight = "auto",
    wf_improved: bool = True,
    samples: int | None = None,
    random_state: int | np.random.Generator | None = 0,
    cutoff: float | None = None,
    method: Method = "auto",
    compress: bool | None = None,
    device: str | None = None,
    client: "Client | None" = None,
) -> NDArray[np.float64]:
    """Return each vertex's exact closeness centrality: NetworkX's values, and in hops bit for bit.

    A vertex connected with ``r`` others, at a total distance of ``S``, scores ``(r / S) * (r / (n - 1))``, or 0 if
    ``S`` is 0.

    Parameters
    ----------
    g, vertices, direction, weight, cutoff, method, compress, device, client
        As in `farness`.
    wf_improved : bool, default True
        Whether to apply Wasserman and Faust's factor ``r / (n - 1)``. Without it, tiny components rank highest.
    samples : int, optional
        Estimate `S` and `r` from the distances to so many random others in each component. Smaller components are
        exact. With probability 1 − δ, no vertex's mean distance is off by more than ``Δ √(ln(2n / δ) / (2 samples))``,
        where Δ is the longest finite distance.
    random_state : int, numpy.random.Generator or None, default 0

    Returns
    -------
    numpy.ndarray

    Examples
    --------
    >>> import coresift as cs
    >>> g = cs.Graph.from_edges(["a", "b", "c"], ["b", "c", "d"])
    >>> cs.closeness(g)
    array([0.5 , 0.75, 0.75, 0.5 ])
    >>> cs.closeness(g, ["b"])
    array([0.75])
    """
    _check_method(method)
    radius = _checked_cutoff(cutoff)
    graph = as_graph(g, weight, client=client)
    wf_improved = flag(wf_improved, "wf_improved")
    if samples is not None:
        from coresift.data.arrays import seed_of  # it loads SciPy, which an exact call does not need

        samples = positive_integer(samples, "samples")
        rng = np.random.default_rng(seed_of(random_state))
        indices = slice(None) if vertices is None else graph._indices(vertices, "vertices")
        if samples + 1 < graph.n_vertices:
            distances = Distances(graph, direction, current(device=device, client=client), cutoff=radius)
            estimate = _estimate(distances, samples, rng)
            if not wf_improved:
                _search_unsampled(distances, estimate)
            return estimate.closeness(graph.n_vertices, wf_improved=wf_improved)[indices]
        # Every vertex would be a pivot, so the result is exact. `vertices` may be an iterator, which is now used up.
        vertices = None if vertices is None else graph.labels[indices].tolist()
    sums = farness(
        graph,
        vertices,
        direction=direction,
        cutoff=radius,
        method=method,
        compress=compress,
        device=device,
        client=client,
    )
    return sums.closeness(graph.n_vertices, wf_improved=wf_improved)


def harmonic(
    g: Any,
    vertices: Any = None,
    *,
    direction: Direction = "in",
    weight: Weight = "auto",
    sources: Any = None,
    cutoff: float | None = None,
    method: Method = "auto",
    compress: bool | None = None,
    device: str | None = None,
    client: "Client | None" = None,
) -> NDArray[np.float64]:
    """Return each vertex's harmonic centrality: the sum of 1 / distance over all other vertices.

    In hops, terms are added in 64-bit fixed point, so the result is the same on every device. Its relative error is
    below ``n * diameter / 2**62``, apart from the final rounding. With lengths, a distance of 0 is left out.

    Parameters
    ----------
    g, vertices, direction, weight, cutoff, method, compress, device, client
        As in `farness`.
    sources : sequence of labels, optional
        Sum over only these others. Each of them costs one search.

    Returns
    -------
    numpy.ndarray

    Examples
    --------
    >>> import coresift as cs
    >>> cs.harmonic(cs.Graph.from_edges([0, 1], [1, 2], directed=True))
    array([0. , 1. , 1.5])
    """
    _check_method(method)
    radius = _checked_cutoff(cutoff)
    graph = as_graph(g, weight, client=client)
    settings = current(device=device, client=client)
    if sources is None:
        sums = _sums(graph, vertices, direction, radius, method, compress, settings, harmonic=True)[HARMONIC]
    else:
        indices = slice(None) if vertices is None else graph._indices(vertices, "vertices")
        distances = Distances(graph, direction, settings, cutoff=radius)
        sums = distances.sums_over(np.unique(graph._indices(sources, "sources")))[HARMONIC, indices]
    return np.asarray(sums / unit_for(graph.n_vertices) if sums.dtype == np.int64 else sums)
