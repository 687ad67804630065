"""A coresift Graph that was given to a NetworkX function. It stands for a multigraph with the attribute "weight"."""

import functools
import weakref
from collections.abc import Hashable, Iterator
from typing import Any

import networkx as nx
import numpy as np

from coresift.data.graph import Graph
from coresift.data.graph_arguments import as_graph
from coresift.nx_backend.conversion import Converted, Distance, IndexedGraph, as_networkx


class _NativeGraph(IndexedGraph):
    """A Graph behind the methods of `IndexedGraph`.

    It shares the Graph's arrays. Only a `distance` that is a function makes it build a NetworkX graph.
    """

    def __init__(self, g: Graph) -> None:
        self._set_nodes(g.labels.tolist())
        self._graph = Graph(np.arange(g.n_vertices), g._source, g._target, g._weights, g.directed)
        self._labels = g.labels

    def __contains__(self, node: Any) -> bool:
        try:
            return node in self._index_of
        except TypeError:
            return False

    def nbunch_iter(self, nbunch: Any) -> Iterator[Any]:
        if nbunch is None or nbunch in self:
            return iter(self.nodes if nbunch is None else [nbunch])
        try:
            return iter([node for node in nbunch if node in self._index_of])
        except TypeError as error:
            raise nx.NetworkXError(f"nbunch is not a node or a sequence of nodes: {error}") from error

    @functools.cached_property
    def unweighted(self) -> Graph:
        return self._graph._unweighted

    def _with_attribute(self, name: Hashable) -> Graph:
        """Return the graph with the named edge attribute as its weights, or with none."""
        if name not in (None, "weight"):
            raise ValueError(f"a coresift Graph has no edge attribute {name!r}; its weights are called 'weight'")
        return self.unweighted if name is None else self._graph

    def with_lengths(self, distance: Distance, backwards: bool) -> tuple[Graph, Graph | None]:
        if callable(distance):
            g = self._graph
            labelled = Graph(self._labels, g._source, g._target, g._weights, g.directed)
            return IndexedGraph(as_networkx(labelled)).with_lengths(distance, backwards)
        g = self._with_attribute(distance)
        if backwards and g.directed:
            g = Graph(g.labels, g._target, g._source, g._weights, True)
        return g, None

    def with_weights(self, weight: Hashable, min_weight: float, max_weight: float) -> Graph | None:
        # NetworkX cannot take over for this graph, so a bad weight is left for PageRank's own check to name.
        return self._with_attribute(weight)


_natives: "weakref.WeakKeyDictionary[Graph, _NativeGraph]" = weakref.WeakKeyDictionary()

BackendGraph = Converted | Graph
"""What the backend's functions get as ``G``."""


def indexed(G: BackendGraph) -> IndexedGraph:
    """Return the `IndexedGraph` of whatever NetworkX passed as ``G``."""
    if isinstance(G, Converted) and isinstance(G.original, nx.Graph):
        return G.indexed()
    g = as_graph(G.original if isinstance(G, Converted) else G)
    if g not in _natives:
        _natives[g] = _NativeGraph(g)
    return _natives[g]
