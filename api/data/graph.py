"""The Graph: the user's vertices and edges, as given."""

import copy
import functools
import sys
from collections.abc import Iterable, Mapping, Set
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from coresift.data import graph_memory
from coresift.data.ids import IdIndex, as_ids, number_ids, object_array, read_only, to_host
from coresift.data.labels import aligned, index_of, is_labelled, is_pandas
from coresift.data.shards.folder import Shards
from coresift.dispatch.settings import current, flag
from coresift.kernels.memory import require
from coresift.kernels.sparse import MAX_VERTICES
from coresift.kernels.types import Vertices

# The least that any measure takes for a vertex: its label, its rows and its results.
BYTES_PER_VERTEX = 100

Weight = str | bool | None
"""Which weights a call reads; see `as_graph`."""


def require_vertices(n: int, origin: str) -> None:
    """Refuse a number of vertices that no call could work on, before anything is allocated for them."""
    require(n * BYTES_PER_VERTEX, current().free_memory(), f"{origin}: a graph of {n:,} vertices")
    if n > MAX_VERTICES:
        raise ValueError(f"{origin}: {n:,} vertices are more than the limit of {MAX_VERTICES:,}")


def checked_weights(weights: Any, edges: int) -> NDArray[np.float64]:
    try:
        if np.iscomplexobj(weights := to_host(weights)):
            raise TypeError("they are complex")
        values = np.ma.array(weights, np.float64, copy=True).filled(np.nan)
    except (OverflowError, TypeError, ValueError) as error:
        raise TypeError(f"weights must be real numbers: {error}") from error
    if values.shape != (edges,):
        raise ValueError(f"weights must have one value for each of the {edges:,} edges, but has shape {values.shape}")
    if not (finite := np.isfinite(values)).all():
        raise ValueError(f"weights has {values[np.argmin(finite)]} at position {np.argmin(finite)}")
    return np.asarray(values)


def matched_by_index(**columns: Any) -> list[Any]:
    """Put the columns that have labels in the order of the first pandas Series among them, as a DataFrame would."""
    leader = next((name for name, column in columns.items() if is_pandas(column)), None)

    def matched(name: str, column: Any) -> Any:
        if leader is None or not is_labelled(column):
            return aligned(column, None, name, "edge")
        if is_pandas(column) and (column.index.equals(columns[leader].index) or len(column) != len(columns[leader])):
            return column  # the caller refuses a wrong length
        return aligned(column, index_of(columns[leader]), name, f"row of {leader}")

    return [matched(name, column) for name, column in columns.items()]


class GraphBase:
    """The vertices of a graph, wherever its edges are."""

    _labels: NDArray[Any]

    @property
    def labels(self) -> NDArray[Any]:
        return read_only(self._labels)

    @property
    def n_vertices(self) -> int:
        return len(self._labels)

    @functools.cached_property
    def _index(self) -> IdIndex:
        return IdIndex(self._labels)

    def _indices(self, vertices: Any, name: str) -> Vertices:
        return indices_of(self._index, vertices, name)


class Graph(GraphBase):
    """Vertices with the user's own ids, and the edges between them, loops and repeats included.

    Make one with `from_edges`, `from_sparse`, `from_networkx` or `coresift.read_graph`. It never changes, and shares
    no memory with its input.

    Attributes
    ----------
    labels : numpy.ndarray
        The id of each vertex: int64 if all are integers, else objects. Result arrays follow this order.
    n_vertices, n_edges : int
    directed, weighted : bool
    """

    __networkx_backend__ = "coresift"

    def __init__(
        self, labels: NDArray[Any], source: Vertices, target: Vertices, weights: Any = None, directed: bool = False
    ) -> None:
        """Take over `source` and `target`, which are places in `labels`."""
        for end in (source, target):
            if getattr(end, "dtype", None) != np.uint32 or len(end) != len(source) or (end >= len(labels)).any():
                raise TypeError("make a Graph with Graph.from_edges, from_sparse, from_networkx or read_graph")
        self._labels, self._source, self._target = labels, source, target
        self._weights = None if weights is None else checked_weights(weights, len(source))
        self._directed = flag(directed, "directed")

    @classmethod
    def from_edges(cls, source: Any, target: Any, weights: Any = None, directed: bool = False) -> Self:
        """Make a graph from the two ends of each edge.

        Parameters
        ----------
        source, target : sequences of ids
            Integers, text or other hashable values, in lists, NumPy, pandas, Arrow, CuPy or PyTorch arrays. The
            vertices are the ids that occur, sorted if all are integers or all are text. Several pandas Series are
            matched by their indexes.
        weights : sequence of numbers, optional
        directed : bool, default False

        Examples
        --------
        >>> import coresift as cs
        >>> cs.Graph.from_edges(["oslo", "bern"], ["bern", "rome"]).labels
        array(['bern', 'oslo', 'rome'], dtype=object)
        """
        graph_memory.require_columns(source, weights is not None)
        source, target, weights = matched_by_index(source=source, target=target, weights=weights)
        source, target = as_ids(source, "source"), as_ids(target, "target")
        if len(source) != len(target):
            raise ValueError(f"source has {len(source):,} ids, but target has {len(target):,}")
        graph_memory.require_numbering(source, target)
        labels, (tails, heads) = number_ids(source, target)
        require_vertices(len(labels), "source and target")
        return cls(labels, tails, heads, weights, directed)

    @classmethod
    def from_sparse(cls, matrix: Any, *, directed: bool | None = None, weighted: bool = False) -> Self:
        """Make a graph with an edge from row to column for each entry that is not 0.

        Parameters
        ----------
        matrix : scipy.sparse matrix or array
            Square, in any format. The labels are the row numbers.
        directed : bool, optional
            By default, the graph is directed unless the matrix is symmetric.
        weighted : bool, default False
            Whether the entries are the edges' weights.

        Examples
        --------
        >>> import coresift as cs, scipy.sparse
        >>> cs.Graph.from_sparse(scipy.sparse.csr_array([[0, 1], [1, 0]]))
        <Graph: 2 vertices, 1 edges, undirected>
        """
        import scipy.sparse

        if not _is_sparse(matrix):
            raise TypeError(f"matrix must be a SciPy sparse matrix, not {type(matrix).__name__}")
        if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
            raise ValueError(f"matrix must be square, but has shape {matrix.shape}")
        require_vertices(matrix.shape[0], "matrix")
        graph_memory.require_matrix(matrix, flag(weighted, "weighted"))
        own = matrix.copy()
        if hasattr(own, "check_format"):  # SciPy's conversions crash on an index out of range
            own.check_format(full_check=True)
        rows: Any = scipy.sparse.csr_array(own)
        rows.sum_duplicates()
        rows.eliminate_zeros()
        entries = rows.tocoo()
        if (missing := np.isnan(entries.data)).any():
            raise ValueError(f"matrix has NaN in row {entries.row[np.argmax(missing)]}")
        symmetric = not directed and (rows != rows.T).nnz == 0
        keep = entries.row <= entries.col if symmetric else slice(None)
        tails, heads = entries.row[keep].astype(np.uint32), entries.col[keep].astype(np.uint32)
        weights = entries.data[keep] if weighted else None
        return cls(np.arange(matrix.shape[0]), tails, heads, weights, not symmetric if directed is None else directed)

    @classmethod
    def from_networkx(cls, graph: Any, *, weight: str | bool | None = None) -> Self:
        """Make a graph with the vertices of a NetworkX graph of any kind, in their own order.

        Parameters
        ----------
        graph : networkx.Graph
        weight : str or True, optional
            The edge attribute that holds the weights; True is ``"weight"``. An edge without it weighs 1.

        Examples
        --------
        >>> import coresift as cs, networkx
        >>> cs.Graph.from_networkx(networkx.karate_club_graph())
        <Graph: 34 vertices, 78 edges, undirected>
        """
        if not is_networkx(graph):
            raise TypeError(f"graph must be a NetworkX graph, not {type(graph).__name__}")
        graph_memory.require_networkx(graph)
        weight = "weight" if weight is True else None if weight is False else weight
        if weight is not None and graph.size() and not any(weight in data for *_, data in graph.edges(data=True)):
            raise ValueError(f"weight is {weight!r}, but no edge has that attribute")
        place = {node: i for i, node in enumerate(graph)}
        ends = np.fromiter((place[node] for edge in graph.edges() for node in edge), np.uint32)
        weights = None if weight is None else [value for _, _, value in graph.edges(data=weight, default=1)]
        integers = all(
            type(node) not in (bool, np.timedelta64) and isinstance(node, int | np.integer) for node in place
        )
        labels = np.fromiter(place, np.int64) if integers and all(abs(int(v)) < 2**63 for v in place) else None
        labels = object_array(place) if labels is None else labels
        return cls(labels, ends[0::2].copy(), ends[1::2].copy(), weights, graph.is_directed())

    @property
    def n_edges(self) -> int:
        return len(self._source)

    @property
    def directed(self) -> bool:
        return self._directed

    @property
    def weighted(self) -> bool:
        return self._weights is not None

    @functools.cached_property
    def _unweighted(self) -> Self:
        """The same edges without weights. It is kept, so that what calls derive from it is kept too."""
        bare = copy.copy(self)
        bare._weights = None
        return bare

    def edges(self) -> tuple[NDArray[Any], NDArray[Any], NDArray[np.float64] | None]:
        """Return the source ids, the target ids, and the weights or None: what `from_edges` takes.

        Examples
        --------
        >>> import coresift as cs
        >>> cs.Graph.from_edges([7, 8], [8, 9]).edges()
        (array([7, 8]), array([8, 9]), None)
        """
        current().require((16 + 8 * self.weighted) * self.n_edges, f"listing the edges of {self}")
        weights = None if self._weights is None else self._weights.copy()
        return self._labels[self._source], self._labels[self._target], weights

    def is_directed(self) -> bool:
        """As `directed`. NetworkX asks this, and `is_multigraph`, before it hands a graph to the backend."""
        return self._directed

    def is_multigraph(self) -> bool:
        """Return True, since edges may repeat."""
        return True

    def __repr__(self) -> str:
        kind = ("directed" if self.directed else "undirected") + (", weighted" if self.weighted else "")
        return f"<Graph: {self.n_vertices:,} vertices, {self.n_edges:,} edges, {kind}>"


def is_one_label(index: IdIndex, vertices: Any) -> bool:
    if isinstance(vertices, tuple) and index.labels.dtype == object:  # it may be one label, as in a NetworkX grid
        return bool(index.find(object_array([vertices]))[0] >= 0)
    return isinstance(vertices, str | bytes) or not isinstance(vertices, Iterable)


def _flagged(vertices: Any) -> Any:
    """Return the labels that a mapping or a Series of booleans marks. Anything else holds labels already."""
    if isinstance(vertices, Mapping) and all(isinstance(value, bool | np.bool_) for value in vertices.values()):
        return [label for label, marked in vertices.items() if marked]
    if is_labelled(vertices) and getattr(getattr(vertices, "dtype", None), "kind", "") == "b":
        return vertices[vertices].index.tolist()
    return vertices


def indices_of(index: IdIndex, vertices: Any, name: str) -> Vertices:
    """Return where the given labels, or a single one, stand among those of a graph."""
    given = [vertices] if is_one_label(index, vertices) else _flagged(vertices)
    any_type = index.labels.dtype == object and isinstance(given, list | tuple | Set)
    ids = object_array(given) if any_type else as_ids(given, name)
    if len(ids) and isinstance(ids[0], bool | np.bool_):
        raise TypeError(f"{name} must hold labels, not a mask; g.labels[mask] gives them")
    places = index.find(ids)
    if (places < 0).any():
        unknown = ids.tolist()[np.argmax(places < 0)]
        like = f"; its labels are like {index.labels[:1].tolist()[0]!r}" if len(index.labels) else ""
        raise ValueError(f"{name} holds {unknown!r}, which is not a vertex of the graph{like}")
    return places.astype(np.uint32)


def _is_sparse(value: Any) -> bool:
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(value))


def is_networkx(value: Any) -> bool:
    return "networkx" in sys.modules and isinstance(value, sys.modules["networkx"].Graph)


def _checked_weight(weight: Any) -> Weight:
    if not isinstance(weight, str | bool | np.bool_ | None):
        raise TypeError(f"weight must be 'auto', None, True or the name of an edge attribute, not {weight!r:.60}")
    return weight if isinstance(weight, str) else True if weight else None


def uses_weights(g: Any, weight: Any) -> bool:
    """Return whether a call reads the weights of a Graph or of its shards, which have one set and no name for it."""
    if (weight := _checked_weight(weight)) in ("auto", None):
        return bool(weight and g.weighted)
    if not g.weighted:
        raise ValueError(f"weight is {weight!r}, but g has no weights")
    if weight not in (True, "weight"):
        raise ValueError(f"weight is {weight!r}, but only a NetworkX graph has named weights; pass weight=True")
    return True


def as_graph(g: Any, weight: Weight = "auto", *, weighted_by_default: bool = False) -> Graph:
    """Let a SciPy matrix, a NetworkX graph or shards stand for a Graph, with the weights that `weight` asks for.

    Under "auto", a Graph or its shards keep their weights. A matrix or a NetworkX graph keeps them only for a call that
    is `weighted_by_default`, as PageRank is in NetworkX and closeness is not.
    """
    weight = _checked_weight(weight)
    if isinstance(g, Shards) and g.kind == "graph":
        g = cast(Graph, g.load())
    if isinstance(g, Graph):
        return g if uses_weights(g, weight) == g.weighted else g._unweighted
    if is_networkx(g):
        if weight == "auto":
            weight = weighted_by_default and any(value != 1 for *_, value in g.edges(data="weight", default=1))
        return Graph.from_networkx(g, weight=weight)
    if _is_sparse(g):
        if weight != "auto":
            return as_graph(Graph.from_sparse(g, weighted=weight is not None), weight)
        graph = Graph.from_sparse(g, weighted=weighted_by_default)
        return graph._unweighted if graph._weights is not None and (graph._weights == 1).all() else graph
    raise TypeError(
        f"g must be a coresift.Graph, its shards, a SciPy sparse matrix or a NetworkX graph, not {type(g).__name__}; "
        "Graph.from_edges and read_graph make one"
    )


def as_unweighted(g: Any, weight: Weight, call: str) -> Graph:
    """As `as_graph`, for a call that can only count hops."""
    if (graph := as_graph(g, weight)).weighted:
        raise ValueError(f"g has weights, but {call} counts hops; pass weight=None to ignore them")
    return graph
