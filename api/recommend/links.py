"""A graph's edges as ratings, so that lists of whom to follow are scored as any recommendations are."""

from typing import Any

import numpy as np

from coresift.data.graph import is_networkx
from coresift.data.graph_arguments import as_graph
from coresift.data.ratings import Ratings, is_snapshot
from coresift.data.vertices import GraphBase
from coresift.dispatch.settings import current

ENTRY_BYTES = 40  # for an arc or a vertex: its ends as columns, and as rows with a value


def is_graph(given: Any, for_model: bool = False) -> bool:
    """Say whether an argument can only be a graph. A frame or a matrix is taken for ratings.

    So is a store's snapshot, if it has a property of ratings, or is `for_model` that was fitted on ratings.
    """
    if is_snapshot(given):
        return not (for_model or given._has_ratings)
    return isinstance(given, GraphBase) or is_networkx(given)


def as_links(g: Any, with_selves: bool = False) -> Ratings:
    """Return a rating of 1 by each vertex for every other that it has an edge to and, `with_selves`, for itself."""
    graph = as_graph(g, None)
    n_entries = graph.n_edges * (1 if graph.directed else 2) + graph.n_vertices
    current().require(ENTRY_BYTES * n_entries, f"listing the links of {graph}")
    is_link = graph._source != graph._target
    users, items = [graph._source[is_link]], [graph._target[is_link]]
    if not graph.directed:
        users, items = users + items, items + users
    selves = np.arange(graph.n_vertices if with_selves else 0, dtype=np.uint32)
    return Ratings(graph._labels, graph._labels, np.concatenate([*users, selves]), np.concatenate([*items, selves]))
