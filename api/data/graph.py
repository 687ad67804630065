"""The Graph: the user's vertices and edges, as given."""

import copy
import functools
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, Self, cast

import numpy as np
from numpy.typing import NDArray

from coresift.data import arrays, frames, graph_memory, pairs
from coresift.data.ids import as_ids, number_ids, object_array, to_host
from coresift.data.labels import matched_by_index
from coresift.data.partitions.edges import Edges, MemoryEdges
from coresift.data.partitions.masks import MaskedEdges, Masks
from coresift.data.records import IdOptions, Plan, read_records
from coresift.data.roles import Column
from coresift.data.stores import MemoryStore
from coresift.data.subgraphs import pair_keys
from coresift.data.vertices import GraphBase, require_vertices
from coresift.data.worker_graph import WorkerGraph
from coresift.data.worker_records import edge_records
from coresift.dispatch import host_threads
from coresift.dispatch.settings import current, flag
from coresift.kernels.edges import NO_WEIGHTS, Arcs
from coresift.kernels.edges.host.arcs import renumbered, sort_by_head, take
from coresift.kernels.sparse import sorts
from coresift.kernels.types import F64Array, Vertices

if TYPE_CHECKING:
    from distributed import Client

VIEW_VERTEX_BYTES = 40  # while a view is made: its labels, its numbers both ways, and the components
_COMBINE = {"sum": np.add, "min": np.minimum, "max": np.maximum}


def checked_weights(weights: Any, edges: int) -> F64Array:
    """Return a copy of one finite weight for each edge."""
    try:
        weights = to_host(weights)
        if np.iscomplexobj(weights):
            raise TypeError("they are complex")
        values = np.ma.array(weights, np.float64, copy=True).filled(np.nan)
    except (OverflowError, TypeError, ValueError) as error:
        raise TypeError(f"weights must be real numbers: {error}") from error
    if values.shape != (edges,):
        raise ValueError(f"weights must have one value for each of the {edges:,} edges, but has shape {values.shape}")
    if not (finite := np.isfinite(values)).all():
        raise ValueError(f"weights has {values[np.argmin(finite)]} at position {np.argmin(finite)}")
    return np.asarray(values)


class Graph(GraphBase):
    """Vertices with the user's own ids, and the edges between them, loops and repeats included.

    Make one with `from_edges`, `from_frame`, `from_sparse`, `from_networkx` or `coresift.read_graph`. It never changes,
    and shares no memory with its input.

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
        """Take over `source` and `target`, which are indices into `labels`."""
        for end in (source, target):
            if (
                getattr(end, "dtype", None) != np.uint32
                or len(end) != len(source)
                or (len(end) and end.max() >= len(labels))
            ):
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
        source, target, weights = matched_by_index("edge", source=source, target=target, weights=weights)
        source, target = as_ids(source, "source"), as_ids(target, "target")
        if len(source) != len(target):
            raise ValueError(f"source has {len(source):,} ids, but target has {len(target):,}")
        held = graph_memory.COLUMN_BYTES // 2 * len(source) + source.nbytes + target.nbytes
        graph_memory.require_numbering([source, target], held)
        labels, (tails, heads) = number_ids(source, target)
        require_vertices(len(labels), "source and target")
        return cls(labels, tails, heads, weights, directed)

    @classmethod
    def from_frame(
        cls,
        frame: Any,
        source: Column | None = None,
        target: Column | None = None,
        weight: Column | bool | None = None,
        directed: bool | None = None,
        *,
        text_ids: bool = False,
        skip_missing: bool = False,
        client: "Client | None" = None,
    ) -> Self | WorkerGraph[Self]:
        """Make a graph from a pandas, polars, Arrow or Dask table of edges, as `read_graph` would from its file.

        With a client, a Dask frame's edges stay on the workers, and the result stands for a Graph in any call. Its
        ``load()`` gives the Graph itself. Without a client, the frame is loaded if it fits the memory limit.

        Parameters
        ----------
        frame : DataFrame or pyarrow.Table
        source, target : str or int, optional
            Columns, by name or by number from 0. By default, those with a usual name, or the only two that can be.
        weight : True, str or int, optional
            True finds the column of weights. By default none are read.
        directed : bool, optional
            By default False, unless a column ``Type`` says ``Directed``, as Gephi's does.
        text_ids, skip_missing : bool, default False
            Whether to turn every id into text, and whether to skip the rows without one.
        client : optional
            As in `config`, for a Dask frame.

        Examples
        --------
        >>> import coresift as cs, pandas
        >>> roads = pandas.DataFrame({"km": [3, 4], "to": ["bo", "cy"], "from": ["ana", "bo"]})
        >>> cs.Graph.from_frame(roads, weight="km")
        <Graph: 3 vertices, 2 edges, undirected, weighted>
        """
        wanted = pairs.edge_roles(source, target, weight)
        directed = None if directed is None else flag(directed, "directed")
        options = IdOptions(flag(text_ids, "text_ids"), flag(skip_missing, "skip_missing"))
        settings, weighted = current(client=client), wanted["weight"] is not False
        if frames.is_dask_frame(frame):
            records, directed = edge_records(frame, wanted, directed, options, settings)
            on_workers = WorkerGraph(records, directed, weighted, cls)
            return on_workers.load() if settings.client is None else on_workers
        plans, directed = pairs.edge_plans([frames.source_of(frame)], wanted, directed)
        return cls._from_plans(plans, directed, weighted, options)[0]

    @classmethod
    def _from_plans(
        cls, plans: list[Plan], directed: bool, weighted: bool, options: IdOptions
    ) -> tuple[Self, list[str]]:
        """Read files or a frame. Return the graph, and the notes on how they were read."""
        store = MemoryStore(pairs.EDGE_IDS, graph_memory.EDGE_BYTES + 2 * graph_memory.WEIGHT_BYTES * weighted)
        records = read_records(plans, options, store)
        (labels,) = records.labels
        require_vertices(len(labels), str(plans[0].source.sample.file or "frame"))
        weights = store.figures("weight")
        if weighted and weights is None:
            weights = np.empty(0)
        return cls(labels, store.columns["source"], store.columns["target"], weights, directed), records.notes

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

        if not arrays.is_sparse(matrix):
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
        if isinstance(weight, bool):
            weight = "weight" if weight else None
        if weight is not None and graph.size() and not any(weight in data for *_, data in graph.edges(data=True)):
            raise ValueError(f"weight is {weight!r}, but no edge has that attribute")
        index = {node: i for i, node in enumerate(graph)}
        ends = np.fromiter((index[node] for edge in graph.edges() for node in edge), np.uint32)
        weights = None if weight is None else [value for _, _, value in graph.edges(data=weight, default=1)]
        integers = all(
            type(node) not in (bool, np.timedelta64) and isinstance(node, int | np.integer) for node in index
        )
        labels = np.fromiter(index, np.int64) if integers and all(abs(int(v)) < 2**63 for v in index) else None
        labels = object_array(index) if labels is None else labels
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

    def _arcs(self) -> Arcs:
        return Arcs(self._source, self._target, NO_WEIGHTS if self._weights is None else self._weights)

    def _as_edges(self) -> Edges:
        return MemoryEdges(self.n_vertices, self._arcs(), self._directed, self.weighted)

    def _map_edges(self, task: Callable[..., Any]) -> list[Any]:
        with host_threads(current()) as thread_pool:
            return [task(self._as_edges(), thread_pool)]

    def _require_view(self, has_edge_mask: bool) -> None:
        current().require(3 * self.n_edges + VIEW_VERTEX_BYTES * self.n_vertices, f"the masks of a subgraph of {self}")

    def _masked(self, masks: Masks) -> "Graph":
        return GraphView(self, masks)

    def compact(self) -> "Graph":
        """Return a view as a graph of its own, with its edges copied and renumbered. Any other graph is returned as is.

        It lets the parent be freed. It also keeps what calls derive from it, such as sorted edges, as a view does not.

        Examples
        --------
        >>> import coresift as cs
        >>> cs.Graph.from_edges([1, 3, 4], [2, 4, 5]).subgraph([4, 5]).compact()
        <Graph: 2 vertices, 1 edges, undirected>
        """
        return self

    def edges(self) -> tuple[NDArray[Any], NDArray[Any], F64Array | None]:
        """Return the source ids, the target ids, and the weights or None: what `from_edges` takes.

        Examples
        --------
        >>> import coresift as cs
        >>> cs.Graph.from_edges([7, 8], [8, 9]).edges()
        (array([7, 8]), array([8, 9]), None)
        """
        current().require((16 + 8 * self.weighted) * self.n_edges, f"listing the edges of {self}")
        tails, heads, weights = self._arcs()
        return self._labels[tails], self._labels[heads], weights.copy() if self.weighted else None

    def neighbors(self, vertex: Any, direction: Literal["out", "in", "both"] = "out") -> NDArray[Any]:
        """Return the labels of the vertices that one has an edge to, each once, in the order of `labels`.

        In a directed graph, ``"in"`` gives those with an edge to it. The first call sorts the edges, and keeps them.

        Examples
        --------
        >>> import coresift as cs
        >>> cs.Graph.from_edges(["ana", "cy"], ["bo", "bo"]).neighbors("bo")
        array(['ana', 'cy'], dtype=object)
        """
        from coresift.kernels.sparse import COO, sorts

        (index,) = self._indices([vertex], "vertex")
        ends = self._ends(direction)
        kept = vars(self).setdefault("_neighbors", {})
        key = direction if self._directed else "both"
        if key not in kept:
            current().require(4 * len(ends) * self.n_edges + 8 * self.n_vertices, f"sorting the edges of {self}")
            edges = self._arcs()[:2]
            runs = [COO(edges[end], edges[1 - end], NO_WEIGHTS) for end in ends]
            kept[key] = sorts.from_coo([runs], 0, self.n_vertices)
        offsets, columns, _ = kept[key]
        return np.asarray(self._labels[np.unique(columns[offsets[index] : offsets[index + 1]])])

    def simple(self, *, directed: bool | None = None, repeats: Literal["sum", "min", "max"] = "sum") -> "Graph":
        """Return the graph on the same vertices without loops, and with one edge for each repeated one.

        Parameters
        ----------
        directed : False, optional
            False drops the direction first.
        repeats : {"sum", "min", "max"}, default "sum"
            How their weights combine. ``"sum"`` suits strengths, and ``"min"`` lengths.

        Examples
        --------
        >>> import coresift as cs
        >>> cs.Graph.from_edges([1, 2, 2], [2, 1, 2], [3, 4, 5]).simple().edges()
        (array([1]), array([2]), array([7.]))
        """
        combine = _COMBINE[arrays.choice(repeats, "repeats", tuple(_COMBINE))]
        directed = self._directed if directed is None else flag(directed, "directed")
        if directed and not self._directed:
            raise ValueError("directed can only drop a direction; this graph has none")
        current().require(graph_memory.CONVERSION_BYTES * self.n_edges, f"simplifying {self}")
        tails, heads, all_weights = self._arcs()
        kept = tails != heads
        keys = pair_keys(tails, heads, directed)[kept]
        weights = None
        if not self.weighted:
            keys.sort()
        else:
            order = np.argsort(keys, kind="stable")
            keys, weights = keys[order], all_weights[kept][order]
        firsts = np.flatnonzero(np.diff(keys, prepend=-1))
        if weights is not None and len(firsts):
            weights = combine.reduceat(weights, firsts)
        keys = keys[firsts]
        return Graph(self._labels, (keys >> 32).astype(np.uint32), keys.astype(np.uint32), weights, directed)

    def to_sparse(self) -> Any:
        """Return the adjacency matrix as a ``scipy.sparse.csr_array``, whose rows and columns follow `labels`.

        An entry is the number of edges, or the sum of their weights. An undirected graph's matrix is symmetric.

        Examples
        --------
        >>> import coresift as cs
        >>> cs.Graph.from_edges([7, 7], [8, 8]).to_sparse().toarray()
        array([[0, 2],
               [2, 0]])
        """
        import scipy.sparse

        current().require(2 * graph_memory.CONVERSION_BYTES * self.n_edges, f"making a matrix of {self}")
        tails, heads, weights = self._arcs()
        runs = [Arcs(heads, tails, weights)]  # a row for each tail
        if not self._directed:
            forward = Arcs(tails, heads, weights)
            runs.insert(0, take(forward, tails != heads) if (tails == heads).any() else forward)
        offsets, columns, values = sort_by_head(runs, 0, self.n_vertices).rows
        values = values if self.weighted else np.ones(len(columns), np.int64)
        bounds = offsets.astype(np.int32) if len(columns) < 2**31 else offsets
        matrix = scipy.sparse.csr_array((values, columns.view(np.int32), bounds), (self.n_vertices, self.n_vertices))
        if sorts.ascends(offsets, columns):
            matrix.has_canonical_format = True
        matrix.sum_duplicates()
        return matrix

    def to_networkx(self) -> Any:
        """Return a NetworkX graph with the same vertices, in order. It is a multigraph only if an edge repeats.

        Weights become the attribute ``"weight"``.

        Examples
        --------
        >>> import coresift as cs
        >>> print(cs.Graph.from_edges([7, 8], [8, 9], directed=True).to_networkx())
        DiGraph with 3 nodes and 2 edges
        """
        import networkx

        current().require(graph_memory.AS_NETWORKX_BYTES * (self.n_edges + self.n_vertices), f"converting {self}")
        has_repeats = not np.diff(np.sort(pair_keys(*self._arcs()[:2], self._directed))).all()
        kinds = (networkx.DiGraph, networkx.MultiDiGraph) if self._directed else (networkx.Graph, networkx.MultiGraph)
        graph = kinds[has_repeats]()
        graph.add_nodes_from(self._labels.tolist())
        edges = zip(*(column.tolist() for column in self.edges() if column is not None), strict=True)
        (graph.add_weighted_edges_from if self.weighted else graph.add_edges_from)(edges)
        return graph

    def to_edge_frame(self, library: frames.FrameLibrary = "pandas") -> Any:
        """Return the edges as a table of ``source``, ``target`` and perhaps ``weight``: what `from_frame` takes.

        Examples
        --------
        >>> import coresift as cs
        >>> cs.Graph.from_edges([7, 8], [8, 9]).to_edge_frame("pyarrow").to_pydict()
        {'source': [7, 8], 'target': [8, 9]}
        """
        current().require(3 * (16 + 8 * self.weighted) * self.n_edges, f"making a frame of {self}")
        columns = zip(("source", "target", "weight"), self.edges(), strict=True)
        return frames.to_frame({name: column for name, column in columns if column is not None}, library)

    def is_directed(self) -> bool:
        """As `directed`. NetworkX asks this, and `is_multigraph`, before it hands a graph to the backend."""
        return self._directed

    def is_multigraph(self) -> bool:
        """Return True, since edges may repeat."""
        return True

    def __repr__(self) -> str:
        return f"<Graph: {self._summary}>"


class GraphView(Graph):
    """What `subgraph` makes of a `Graph`: the whole graph's arrays, and masks. `as_graph` compacts it for a call."""

    def __init__(self, parent: Graph, masks: Masks) -> None:
        self._view_vertices(parent, masks)
        self._whole: Graph = parent
        if isinstance(parent, GraphView):
            self._whole, masks = parent._whole, parent._masks.then(masks)
        self._masks: Masks = masks._replace(edges=masks.keeps(self._whole._arcs()))
        self._n_edges, self._directed = int(np.count_nonzero(cast(Any, self._masks.edges))), parent.directed

    @property
    def n_edges(self) -> int:
        return self._n_edges

    @property
    def weighted(self) -> bool:
        return self._whole.weighted

    def _arcs(self) -> Arcs:
        current().require((9 + 8 * self.weighted) * self.n_edges, f"gathering the edges of {self}")
        return renumbered(self._whole._arcs(), cast(Any, self._masks.edges), self._masks.new_index)

    def _as_edges(self) -> Edges:
        return MaskedEdges(self._whole._as_edges(), self._masks)

    def compact(self) -> Graph:
        tails, heads, weights = self._arcs()
        compact = Graph(self._labels, tails, heads, None, self._directed)
        compact._weights = weights if self.weighted else None
        return compact


def is_networkx(value: Any) -> bool:
    return "networkx" in sys.modules and isinstance(value, sys.modules["networkx"].Graph)
