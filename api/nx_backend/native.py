"""A coresift Graph that was given to a NetworkX function. It stands for a multigraph with the attribute "weight"."""

import functools
import weakref
from collections.abc import Hashable, Iterator
from typing import Any

import networkx as nx
import numpy as np

from coresift.data.graph import Graph, as_graph
from coresift.nx_backend.conversion import Converted, Distance, Numbered, as_networkx


class _Native(Numbered):
    """It shares the Graph's arrays, and makes a NetworkX graph only for a function of the edges."""

    def __init__(self, g: Graph) -> None:
        self._number(g.labels.tolist())
        self._numbers = Graph(np.arange(g.n_vertices), g._source, g._target, g._weights, g.directed)
        self._labels = g.labels

    def __contains__(self, node: Any) -> bool:
        try:
            return node in self._place
        except TypeError:
            return False

    def bunch(self, nbunch: Any) -> Iterator[Any]:
        if nbunch is None or nbunch in self:
            return iter(self.nodes if nbunch is None else [nbunch])
        try:
            return iter([node for node in nbunch if node in self._place])
        except TypeError as error:
            raise nx.NetworkXError(f"nbunch is not a node or a sequence of nodes: {error}") from error

    @functools.cached_property
    def hops(self) -> Graph:
        return self._numbers._unweighted

    def _with(self, name: Hashable) -> Graph:
        if name not in (None, "weight"):
            raise ValueError(f"a coresift Graph has no edge attribute {name!r}; its weights are called 'weight'")
        return self.hops if name is None else self._numbers

    def measured(self, distance: Distance, backwards: bool) -> tuple[Graph, Graph | None]:
        if callable(distance):
            g = self._numbers
            return Numbered(as_networkx(Graph(self._labels, g._source, g._target, g._weights, g.directed))).measured(
                distance, backwards
            )
        g = self._with(distance)
        return Graph(g.labels, g._target, g._source, g._weights, True) if backwards and g.directed else g, None

    def weighed(self, weight: Hashable, weakest: float, strongest: float) -> Graph | None:
        return self._with(weight)  # there is no NetworkX to leave it to, so PageRank's own check names a bad weight


_natives: "weakref.WeakKeyDictionary[Graph, _Native]" = weakref.WeakKeyDictionary()

Given = Converted | Graph
"""What the backend's functions get as ``G``."""


def numbered(G: Given) -> Numbered:
    if isinstance(G, Converted) and isinstance(G.original, nx.Graph):
        return G.numbered()
    g = as_graph(G.original if isinstance(G, Converted) else G)
    if g not in _natives:
        _natives[g] = _Native(g)
    return _natives[g]
