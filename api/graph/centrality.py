"""Farness, closeness and harmonic centrality."""

import functools
import weakref
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.dispatch.settings import Settings, current, flag
from coresift.graph.compress import Solve, merge_twins, split_blocks
from coresift.graph.search import search
from coresift.graph.structure import BYTES_PER_VERTEX, Graph, as_graph
from coresift.kernels.bfs import BATCH, HARMONIC, REACHED, TOTAL, Adjacency, Integers
from coresift.kernels.bfs.host import rows
from coresift.kernels.memory import require

if TYPE_CHECKING:
    from distributed import Client

Direction = Literal["in", "out"]

COMPRESSION_PAYS_SOURCES = 8 * BATCH  # compressing costs about as much as four batches, and often halves the rest
# What one compressed or renumbered copy of the graph takes, with the arrays that lead back from it.
COPY_BYTES_PER_EDGE, COPY_BYTES_PER_VERTEX = 8, 70

_adjacencies: "weakref.WeakKeyDictionary[Graph, Adjacency]" = weakref.WeakKeyDictionary()


class Farness(NamedTuple):
    """For each vertex, the sum of its distances to the others that it is connected with, and how many those are."""

    total: Integers
    reached: Integers

    def closeness(self, n_vertices: int, *, wf_improved: bool = True) -> NDArray[np.float64]:
        """Return the values of `coresift.closeness` for a graph of `n_vertices`, without searching again."""
        scores = self.reached / np.maximum(self.total, 1)
        return scores * (self.reached / max(n_vertices - 1, 1)) if wf_improved else scores


def _unit(n: int) -> int:
    """Return 1 in the fixed point of harmonic sums: the finest in which n - 1 ones fit 63 bits."""
    return 1 << (63 - max(n, 1).bit_length())


def _sums(g: Graph, vertices: Any, direction: str, compress: bool | None, settings: Settings, split: bool) -> Integers:
    if not isinstance(direction, str) or direction not in ("in", "out"):
        raise ValueError(f"direction must be 'in' or 'out', not {direction!r}")
    if g.weighted:
        raise ValueError("g has weights, and weighted distances are not supported; build it without them to count hops")
    if vertices is None:
        sources, repeats = np.arange(g.n_vertices, dtype=np.uint32), None
    else:
        sources, repeats = np.unique(g._places(vertices, "vertices"), return_inverse=True)
    compress = len(sources) > COMPRESSION_PAYS_SOURCES if compress is None else flag(compress, "compress")
    compress = compress and not g.directed

    copies = 2 + compress * (1 + split)
    needed = copies * (COPY_BYTES_PER_EDGE * g.n_edges + COPY_BYTES_PER_VERTEX * g.n_vertices)
    require(needed + BYTES_PER_VERTEX * g.n_vertices, settings.free_memory(), f"preparing {g}")
    if g not in _adjacencies:
        _adjacencies[g] = rows.from_edges(g.n_vertices, g._source, g._target, g.directed)
    graph = _adjacencies[g]
    if direction == "in":
        graph = graph._replace(forward=graph.backward, backward=graph.forward)

    unit = _unit(g.n_vertices)
    solve: Solve = functools.partial(search, unit=unit, settings=settings)
    if compress:
        solve = functools.partial(merge_twins, solve=solve, unit=unit)
    if compress and split:
        solve = functools.partial(split_blocks, solve=solve)
    sums = solve(graph, sources)
    return sums if repeats is None else sums[:, repeats]


def farness(
    g: Any,
    vertices: Any = None,
    *,
    direction: Direction = "in",
    compress: bool | None = None,
    device: str | None = None,
    client: "Client | None" = None,
) -> Farness:
    """Sum each vertex's distances, in hops, exactly.

    Parameters
    ----------
    g : Graph, SciPy sparse matrix or NetworkX graph
    vertices : sequence of labels, optional
        Results follow this order. By default, all vertices, in the order of ``g.labels``.
    direction : {"in", "out"}, default "in"
        In a directed graph: distances to the vertex, as in NetworkX, or from it.
    compress : bool, optional
        Whether to shrink an undirected graph before searching it; by default, when that pays. Results are the same.
    device, client : optional
        As in `config`, for this call.

    Returns
    -------
    Farness
        ``total`` sums the finite distances, and ``reached`` counts the other vertices at a finite distance.

    Examples
    --------
    >>> import coresift as cs
    >>> cs.farness(cs.Graph.from_edges([0, 1, 3], [1, 2, 4]))
    Farness(total=array([3, 2, 3, 1, 1]), reached=array([2, 2, 2, 1, 1]))
    """
    sums = _sums(as_graph(g), vertices, direction, compress, current(device=device, client=client), split=True)
    return Farness(sums[TOTAL], sums[REACHED])


def closeness(
    g: Any,
    vertices: Any = None,
    *,
    direction: Direction = "in",
    wf_improved: bool = True,
    compress: bool | None = None,
    device: str | None = None,
    client: "Client | None" = None,
) -> NDArray[np.float64]:
    """Return each vertex's exact closeness centrality: NetworkX's values, bit for bit.

    A vertex connected with ``r`` others, at a total distance of ``S``, scores ``(r / S) * (r / (n - 1))``, or 0 if
    ``r`` is 0.

    Parameters
    ----------
    g, vertices, direction, compress, device, client
        As in `farness`.
    wf_improved : bool, default True
        Whether to apply Wasserman and Faust's factor ``r / (n - 1)``. Without it, tiny components rank highest.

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
    graph, wf_improved = as_graph(g), flag(wf_improved, "wf_improved")
    sums = farness(graph, vertices, direction=direction, compress=compress, device=device, client=client)
    return sums.closeness(graph.n_vertices, wf_improved=wf_improved)


def harmonic(
    g: Any,
    vertices: Any = None,
    *,
    direction: Direction = "in",
    compress: bool | None = None,
    device: str | None = None,
    client: "Client | None" = None,
) -> NDArray[np.float64]:
    """Return each vertex's harmonic centrality: the sum of 1 / distance over all other vertices.

    Terms are added in 64-bit fixed point, so the result is the same on every device. Its relative error is below
    ``n * diameter / 2**62``, apart from the final rounding.

    Parameters
    ----------
    g, vertices, direction, compress, device, client
        As in `farness`.

    Returns
    -------
    numpy.ndarray

    Examples
    --------
    >>> import coresift as cs
    >>> cs.harmonic(cs.Graph.from_edges([0, 1], [1, 2], directed=True))
    array([0. , 1. , 1.5])
    """
    graph = as_graph(g)
    sums = _sums(graph, vertices, direction, compress, current(device=device, client=client), split=False)
    return np.asarray(sums[HARMONIC] / _unit(graph.n_vertices))
