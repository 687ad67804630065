"""Converts a NetworkX graph to the Graphs that the algorithms take.

NetworkX caches what `convert_from_nx` returns, and clears that cache when nodes or edges come and go. It does not when
an attribute is changed in place, or when the graph under a view changes. So lengths are never kept, nor is anything of
a view.
"""

import array
import contextlib
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from itertools import chain, repeat
from typing import Any, cast

import networkx as nx
import numpy as np
from numpy.typing import NDArray

from coresift.data.graph import Graph
from coresift.data.graph_memory import require_networkx
from coresift.data.ids import DENSE_SPAN
from coresift.kernels.types import Vertices

Distance = Hashable | Callable[[Any, Any, Any], Any]
"""The name of an edge attribute, or a function of an edge's two ends and its data."""

Neighbours = list[Mapping[Any, Any]]
"""For each node, NetworkX's mapping from its neighbours to the data of the edges."""


class IndexedGraph:
    """A NetworkX graph, and an index for each node in its order. The Graphs made from it have those as labels."""

    def __init__(self, original: Any) -> None:
        self.original = original
        require_networkx(original)
        self._set_nodes(list(original))

    def _set_nodes(self, nodes: list[Any]) -> None:
        self.nodes = nodes
        self._index_of = dict(zip(self.nodes, range(len(self.nodes)), strict=True))

    def indices(self, nodes: Iterable[Any], count: int = -1) -> Vertices:
        """Return the index of each node. Their `count`, if it is known, saves time."""
        return np.fromiter(map(self._index_of.__getitem__, nodes), np.uint32, count)

    def __contains__(self, node: Any) -> bool:
        return node in self.original

    def nbunch_iter(self, nbunch: Any) -> Iterator[Any]:
        """Yield the nodes among those given, as NetworkX's ``nbunch_iter`` does."""
        return cast(Iterator[Any], self.original.nbunch_iter(nbunch))

    @functools.cached_property
    def unweighted(self) -> Graph:
        """The graph without lengths."""
        tails, heads = self._arcs(self._neighbours(backwards=False))
        directed = self.original.is_directed()
        once = slice(None) if directed else np.flatnonzero(tails <= heads)
        return Graph(np.arange(len(self.nodes)), tails[once], heads[once], None, directed)

    def with_lengths(self, distance: Distance, backwards: bool) -> tuple[Graph, Graph | None]:
        """Return the graph of the edges of finite length and, if some are infinite, an unweighted one with those too.

        An edge whose length is None is in neither. `backwards` reverses a directed graph first, which a function
        `distance` sees in the order of its arguments.
        """
        neighbours = self._neighbours(backwards)
        tails, heads = self._arcs(neighbours)
        lengths, shown = _as_lengths(self._lengths(neighbours, distance))
        bad = ~(lengths >= 0)
        if bad.any():
            arc = int(bad.argmax())
            ends = self.nodes[tails[arc]], self.nodes[heads[arc]]
            edge = ends[::-1] if backwards and self.original.is_directed() else ends
            raise ValueError(f"distance must be 0 or more, but is {lengths[arc]} for the edge {edge!r}")
        # A function may give an edge a length for each way, and so may an undirected view of a directed graph.
        directed = self.original.is_directed() or callable(distance) or nx.is_frozen(self.original)
        if not directed:
            shown &= tails <= heads
        labels = np.arange(len(self.nodes))
        finite = shown & (lengths < np.inf)
        with_infinite = None
        if not np.array_equal(finite, shown):
            with_infinite = Graph(labels, tails[shown], heads[shown], None, directed)
        return Graph(labels, tails[finite], heads[finite], lengths[finite], directed), with_infinite

    def with_weights(self, weight: Hashable, min_weight: float, max_weight: float) -> Graph | None:
        """Return the weighted graph, in which parallel edges add up; or None if a weight is not 0 or in the bounds."""
        original = self.original
        edges = None
        if original.is_multigraph() or nx.is_frozen(original):
            edges = list(original.edges(data=True))
            attributes = (edge[2] for edge in edges)
        else:  # its adjacency is faster to read
            attributes = (data for row in self._neighbours(backwards=False) for data in row.values())
        try:
            weights = np.asarray(
                array.array("d", [1 if weight is None else data.get(weight, 1) for data in attributes])
            )
        except TypeError:
            return None
        if not ((weights == 0) | ((weights >= min_weight) & (weights <= max_weight))).all():
            return None

        labels = np.arange(len(self.nodes))
        if edges is not None:
            tails = self.indices(edge[0] for edge in edges)
            heads = self.indices(edge[1] for edge in edges)
            return Graph(labels, tails, heads, weights, original.is_directed())
        if (weights == 1).all():
            return self.unweighted
        return Graph(labels, *self._arcs(self._neighbours(backwards=False)), weights, True)

    def _neighbours(self, backwards: bool) -> Neighbours:
        adjacency = self.original._pred if backwards and self.original.is_directed() else self.original._adj
        return list(map(adjacency.__getitem__, self.nodes))

    def _arcs(self, neighbours: Neighbours) -> tuple[Vertices, Vertices]:
        """Return the tails and heads of all arcs. Parallel edges make one arc, and an undirected edge makes two."""
        degrees = np.fromiter(map(len, neighbours), np.int64, len(neighbours))
        tails = np.repeat(np.arange(len(neighbours), dtype=np.uint32), degrees)
        if (table := self._index_of_small_integers()) is not None:
            return tails, table.take(np.fromiter(chain.from_iterable(neighbours), np.int64, len(tails)))
        return tails, self.indices(chain.from_iterable(neighbours), len(tails))

    def _index_of_small_integers(self) -> Vertices | None:
        """Return each node's index at the node itself, if all are small integers. That is faster than a dict."""
        nodes = self.nodes
        if set(map(type, nodes)) != {int} or min(nodes) < 0 or max(nodes) >= DENSE_SPAN * len(nodes):
            return None
        table = np.empty(DENSE_SPAN * len(nodes), np.uint32)
        table[np.fromiter(nodes, np.int64, len(nodes))] = np.arange(len(nodes))
        return table

    def _lengths(self, neighbours: Neighbours, distance: Distance) -> list[Any]:
        """Return what `distance` gives for each of `_arcs`. A missing attribute is 1."""
        if callable(distance):
            rows = zip(self.nodes, neighbours, strict=True)
            return [distance(u, v, data) for u, row in rows for v, data in row.items()]
        if self.original.is_multigraph():
            return [_shortest(parallel.values(), distance) for row in neighbours for parallel in row.values()]
        return [data.get(distance, 1) for row in neighbours for data in row.values()]


def _shortest(parallel: Iterable[Mapping[Any, Any]], name: Hashable) -> Any:
    """Return the least length of some parallel edges, or None if all are None."""
    lengths = (data.get(name, 1) for data in parallel)
    return min((length for length in lengths if length is not None), default=None)


def _as_lengths(values: list[Any]) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Return the lengths, and which of them are not None. NumPy alone would take the text "3" for a number."""
    with contextlib.suppress(TypeError):
        return np.asarray(array.array("d", values)), np.ones(len(values), np.bool_)
    try:
        lengths = array.array("d", [0 if value is None else value for value in values])
    except TypeError as error:
        raise TypeError(f"distance must give each edge a number or None: {error}") from error
    return np.asarray(lengths), np.array([value is not None for value in values])


def as_networkx(g: Graph) -> Any:
    """Return a multigraph, with any weights in the attribute "weight"."""
    graph = nx.MultiDiGraph() if g.directed else nx.MultiGraph()
    graph.add_nodes_from(g.labels.tolist())
    source, target, weights = g.edges()
    data = repeat({}) if weights is None else ({"weight": weight} for weight in weights.tolist())
    graph.add_edges_from(zip(source.tolist(), target.tolist(), data, strict=False))
    return graph


class Converted:
    """What NetworkX hands to the backend's functions in place of the user's graph."""

    __networkx_backend__ = "coresift"

    def __init__(self, original: Any) -> None:
        self.original = original
        self._indexed: IndexedGraph | None = None

    def indexed(self) -> IndexedGraph:
        """Return the graph with its indices, which are kept unless it is a view."""
        if nx.is_frozen(self.original):  # as every view is
            return IndexedGraph(self.original)
        if self._indexed is None:
            self._indexed = IndexedGraph(self.original)
        return self._indexed

    def __reduce__(self) -> tuple[Any, ...]:
        """Keep the arrays out of a pickle or a deep copy of the user's graph, which takes the cache along."""
        return Converted, (self.original,)


def convert_from_nx(graph: Any, *_: Any, **__: Any) -> Converted:
    """Ignore which attributes NetworkX asks for: all stay within reach."""
    return Converted(graph)


def convert_to_nx(result: Any, *, name: str | None = None) -> Any:
    if isinstance(result, Graph):
        return as_networkx(result)
    return result.original if isinstance(result, Converted) else result
