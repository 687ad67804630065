"""What a call takes as its graph: a `Graph`, its shards, any frame of edges, a SciPy matrix or a NetworkX graph."""

from typing import TYPE_CHECKING, Any

import numpy as np

from coresift.data.arrays import is_sparse
from coresift.data.frames import column_names, is_dask_frame, is_frame
from coresift.data.graph import Graph, is_networkx
from coresift.data.roles import columns_named
from coresift.data.stored_graph import StoredGraph
from coresift.data.worker_graph import WorkerGraph

if TYPE_CHECKING:
    from distributed import Client

Weight = str | bool | None
"""Which weights a call reads; see `as_graph`."""


def _checked_weight(weight: Any) -> Weight:
    if not isinstance(weight, str | bool | np.bool_ | None):
        raise TypeError(f"weight must be 'auto', None, True or the name of an edge attribute, not {weight!r:.60}")
    if isinstance(weight, str):
        return weight
    return True if weight else None


def uses_weights(g: Any, weight: Any) -> bool:
    """Return whether a call reads the weights of a Graph or of its shards, which have one set and no name for it."""
    weight = _checked_weight(weight)
    if weight in ("auto", None):
        return bool(weight and g.weighted)
    if not g.weighted:
        raise ValueError(f"weight is {weight!r}, but g has no weights")
    if weight not in (True, "weight"):
        raise ValueError(
            f"weight is {weight!r}, but only a NetworkX graph or a frame has named weights; pass weight=True"
        )
    return True


def as_graph(
    g: Any, weight: Weight = "auto", *, weighted_by_default: bool = False, client: "Client | None" = None
) -> Graph:
    """Return a call's argument as a Graph in this process, with the weights that `weight` asks for.

    Under "auto", a Graph or its shards keep their weights. The others keep those named "weight" only for a call that is
    `weighted_by_default`, as PageRank is in NetworkX and closeness is not.
    """
    graph = as_graph_anywhere(g, weight, weighted_by_default, client)
    return graph.load(client=client) if isinstance(graph, WorkerGraph) else graph


def as_graph_anywhere(
    g: Any, weight: Weight, weighted_by_default: bool, client: "Client | None"
) -> Graph | WorkerGraph[Graph]:
    """As `as_graph`, but edges that are on workers stay there."""
    weight = _checked_weight(weight)
    if isinstance(g, Graph | StoredGraph):
        g = g.compact()
    if isinstance(g, Graph | WorkerGraph):
        return g if uses_weights(g, weight) == g.weighted else g._unweighted
    if is_networkx(g):
        if weight == "auto":
            weight = weighted_by_default and any(value != 1 for *_, value in g.edges(data="weight", default=1))
        return Graph.from_networkx(g, weight=weight)
    if is_frame(g) or is_dask_frame(g):
        if weight == "auto":
            names = list(map(str, g.columns)) if is_dask_frame(g) else column_names(g)
            weight = weighted_by_default and bool(columns_named(names, "weight"))
        return Graph.from_frame(g, weight=weight, client=client)
    if is_sparse(g):
        if weight != "auto":
            return as_graph(Graph.from_sparse(g, weighted=weight is not None), weight)
        graph = Graph.from_sparse(g, weighted=weighted_by_default)
        return graph._unweighted if graph._weights is not None and (graph._weights == 1).all() else graph
    if hasattr(g, "snapshot"):
        raise TypeError("g is a store, which can change during the call; pass its snapshot()")
    raise TypeError(
        "g must be a coresift.Graph, its shards, a frame of edges, a SciPy sparse matrix or a NetworkX graph, "
        f"not {type(g).__name__}; Graph.from_edges and read_graph make one"
    )


def as_unweighted(g: Any, weight: Weight, call: str, client: "Client | None") -> Graph:
    """As `as_graph`, for a call that can only count hops."""
    graph = as_graph(g, weight, client=client)
    if graph.weighted:
        raise ValueError(f"g has weights, but {call} counts hops; pass weight=None to ignore them")
    return graph
