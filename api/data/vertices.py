"""The vertices of a graph, wherever its edges are: their labels, finding them by those, and subgraphs."""

import abc
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from coresift.data import arrays, frames, subgraphs
from coresift.data.ids import IdIndex, Ids, as_array, object_array, read_only, to_host
from coresift.data.labels import aligned, is_labelled
from coresift.data.partitions.masks import Masks
from coresift.dispatch import host_threads
from coresift.dispatch.settings import current, flag
from coresift.kernels.edges.host.arcs import HIDDEN
from coresift.kernels.memory import require
from coresift.kernels.sparse import MAX_VERTICES
from coresift.kernels.types import Vertices

BYTES_PER_VERTEX = 100  # the least that any measure takes: a label, its rows and its results


def require_vertices(n: int, origin: str) -> None:
    """Refuse a number of vertices that no call could work on, before anything is allocated for them."""
    require(n * BYTES_PER_VERTEX, current().free_memory(), f"{origin}: a graph of {n:,} vertices")
    if n > MAX_VERTICES:
        raise ValueError(f"{origin}: {n:,} vertices are more than the limit of {MAX_VERTICES:,}")


class _ViewIndex(IdIndex):
    """Finds the labels of a subgraph through the index of its parent."""

    def __init__(self, labels: NDArray[Any], parent: IdIndex, new_index: Vertices) -> None:
        super().__init__(labels)
        self._parent, self._new_index = parent, new_index

    def find(self, ids: Ids) -> NDArray[np.int64]:
        found = self._parent.find(ids)
        own = self._new_index[found[found >= 0]].astype(np.int64)
        found[found >= 0] = np.where(own == HIDDEN, -1, own)
        return found


def _as_mask(given: Any, name: str, count: int) -> NDArray[np.bool_] | None:
    """Return a copy of `given` if it is a mask that goes by position."""
    if isinstance(given, list | tuple) and not (given and all(isinstance(each, bool | np.bool_) for each in given)):
        return None  # NumPy could not even hold some lists of labels
    if isinstance(given, Mapping | Set | str | bytes | Iterator) or not isinstance(given, Iterable):
        return None
    mask = np.array(to_host(given))
    if mask.dtype != np.bool_:
        return None
    if mask.shape != (count,):
        raise ValueError(f"a mask of {name} needs one value for each of the {count:,}, but has shape {mask.shape}")
    return mask


class GraphBase(abc.ABC):
    """What every graph has, whether its edges are in memory, on disk or on workers."""

    _labels: NDArray[Any]

    @property
    @abc.abstractmethod
    def n_edges(self) -> int: ...

    @property
    @abc.abstractmethod
    def directed(self) -> bool: ...

    @property
    @abc.abstractmethod
    def weighted(self) -> bool: ...

    @abc.abstractmethod
    def _map_edges(self, task: Callable[..., Any]) -> list[Any]:
        """Return ``task(edges, thread_pool)`` for consecutive parts of the edges, from where those are."""

    @abc.abstractmethod
    def _masked(self, masks: Masks) -> Any:
        """Return the view."""

    @property
    def _summary(self) -> str:
        kind = ("directed" if self.directed else "undirected") + (", weighted" if self.weighted else "")
        return f"{self.n_vertices:,} vertices, {self.n_edges:,} edges, {kind}"

    @property
    def labels(self) -> NDArray[Any]:
        return read_only(self._labels)

    @property
    def n_vertices(self) -> int:
        return len(self._labels)

    def to_frame(self, library: frames.FrameLibrary = "pandas", **scores: Any) -> Any:
        """Return a table with a row for each vertex: its label as ``vertex``, and a column for each keyword.

        Parameters
        ----------
        library : {"pandas", "polars", "pyarrow"}, default "pandas"
        **scores
            One value for each vertex, in the order of `labels`; or a Series or mapping, by label.

        Examples
        --------
        >>> import coresift as cs
        >>> g = cs.Graph.from_edges(["ana", "bo"], ["bo", "cy"])
        >>> g.to_frame("pyarrow", degree=g.degree()).to_pydict()
        {'vertex': ['ana', 'bo', 'cy'], 'degree': [1, 2, 1]}
        """
        columns = {"vertex": self._labels}
        for name, values in scores.items():
            column = np.asarray(to_host(aligned(values, self._labels, name, "vertex")))
            if name in columns or column.shape != self._labels.shape:
                expected = f"one value for each of the {self.n_vertices:,} vertices, under another name than 'vertex'"
                raise ValueError(f"{name} must be {expected}, but has shape {column.shape}")
            columns[name] = column
        return frames.to_frame(columns, library)

    def degree(self, direction: Literal["both", "in", "out"] = "both", *, weighted: bool = False) -> NDArray[Any]:
        """Return the number of edges at each vertex, or the sum of their weights.

        Repeats count, and a loop counts twice. In a directed graph, `direction` may keep only the edges into each
        vertex, or out of it.

        Examples
        --------
        >>> import coresift as cs
        >>> g = cs.Graph.from_edges([7, 7], [8, 9], directed=True)
        >>> g.degree(), g.degree("in")
        (array([2, 1, 1]), array([0, 1, 1]))
        """
        options: dict[str, Any] = {
            "ends": self._ends(direction),
            "weighted": flag(weighted, "weighted") and self.weighted,
        }
        return np.asarray(
            functools.reduce(np.add, self._map_edges(functools.partial(subgraphs.sum_at_ends, **options)))
        )

    def _ends(self, direction: str) -> tuple[int, ...]:
        """Return the ends of an edge that `direction` counts: 0 is the source, and 1 the target."""
        arrays.choice(direction, "direction", ("both", "in", "out"))
        return (0, 1) if direction == "both" or not self.directed else (int(direction == "in"),)

    def subgraph(self, vertices: Any = None, edges: Any = None) -> Any:
        """Return a view of some vertices, and of the edges between them. It copies no edge, and goes into any call.

        Its `labels`, and so the results of calls on it, have only those vertices, in their old order.

        Parameters
        ----------
        vertices : mask or labels, optional
            A boolean for each vertex, in the order of `labels` or, as a Series or mapping, by label. By default, all.
        edges : mask, or a pair (sources, targets), optional
            A boolean for each edge, in the order of ``edges()``, or the labels of their ends. By default, all.

        Examples
        --------
        >>> import coresift as cs
        >>> g = cs.Graph.from_edges(["a", "b", "c", "c"], ["b", "c", "a", "d"])
        >>> g.subgraph(g.degree() > 1)
        <Graph: 3 vertices, 3 edges, undirected>
        >>> g.subgraph(edges=(["a"], ["c"])).degree()
        array([1, 0, 1, 0])
        """
        self._require_view(edges is not None)
        kept: Any = np.ones(self.n_vertices, np.bool_) if vertices is None else None
        if kept is None and (
            is_labelled(vertices) or (kept := _as_mask(vertices, "vertices", self.n_vertices)) is None
        ):
            kept = np.zeros(self.n_vertices, np.bool_)
            kept[self._indices(vertices, "vertices")] = True
        return self._masked(Masks.of(kept, None if edges is None else self._edge_mask(edges)))

    def _require_view(self, has_edge_mask: bool) -> None:
        current().require(2 * self.n_edges * has_edge_mask, f"a mask of the edges of {self}")

    def _edge_mask(self, edges: Any) -> NDArray[np.bool_]:
        if (mask := _as_mask(edges, "edges", self.n_edges)) is not None:
            return mask
        if not isinstance(edges, tuple) or len(edges) != 2:
            raise TypeError(
                "edges must be a mask with a boolean for each edge, or a tuple (sources, targets) of labels"
            )
        tails, heads = (self._indices(ends, "edges") for ends in edges)
        if len(tails) != len(heads):
            raise ValueError(f"edges has {len(tails):,} sources, but {len(heads):,} targets")
        if not len(tails):
            return np.zeros(self.n_edges, np.bool_)
        keys = np.unique(subgraphs.pair_keys(tails, heads, self.directed))
        masks, occurs = zip(*self._map_edges(functools.partial(subgraphs.find_pairs, keys=keys)), strict=True)
        for key in keys[~np.any(occurs, axis=0)][:1].tolist():
            u, v = self._labels[[key >> 32, key % 2**32]].tolist()
            raise ValueError(f"edges holds one from {u!r} to {v!r}, which is not in the graph")
        return np.concatenate(masks)

    def largest_component(self) -> Any:
        """Return the `subgraph` of the component with most vertices, or the first of them. Edges count both ways.

        Examples
        --------
        >>> import coresift as cs
        >>> cs.Graph.from_edges([1, 3, 4], [2, 4, 5]).largest_component().labels
        array([3, 4, 5])
        """
        self._require_view(False)
        forests = self._map_edges(subgraphs.component_roots)
        with host_threads(current()) as thread_pool:
            roots = subgraphs.join_forests(forests, thread_pool)
        return self._masked(Masks.of(roots == np.bincount(roots, minlength=1).argmax(), None))

    def _view_vertices(self, parent: "GraphBase", masks: Masks) -> None:
        """Take the vertices of a view."""
        self._labels = parent._labels[masks.vertices]
        self._index = _ViewIndex(self._labels, parent._index, masks.new_index)

    @functools.cached_property
    def _index(self) -> IdIndex:
        return IdIndex(self._labels)

    def _indices(self, vertices: Any, name: str) -> Vertices:
        return indices_of(self._index, vertices, name)


def is_one_label(index: IdIndex, vertices: Any) -> bool:
    """Say whether an argument is a single label, rather than several. A tuple may be one, as in a NetworkX grid."""
    if isinstance(vertices, tuple) and index.labels.dtype == object:
        return bool(index.find(object_array([vertices]))[0] >= 0)
    return isinstance(vertices, str | bytes) or not isinstance(vertices, Iterable)


def _marked_labels(vertices: Any) -> Any:
    """Return the labels that a mapping or a Series of booleans marks. Anything else holds labels already."""
    if isinstance(vertices, Mapping) and all(isinstance(value, bool | np.bool_) for value in vertices.values()):
        return [label for label, marked in vertices.items() if marked]
    if is_labelled(vertices) and getattr(getattr(vertices, "dtype", None), "kind", "") == "b":
        return vertices[vertices].index.tolist()
    return vertices


def given_labels(index: IdIndex, vertices: Any, name: str) -> NDArray[Any]:
    """Check an argument that is some labels or a single one, which may not be among those of a graph."""
    given = [vertices] if is_one_label(index, vertices) else _marked_labels(vertices)
    may_be_any_type = index.labels.dtype == object and isinstance(given, list | tuple | Set)
    ids = object_array(given) if may_be_any_type else as_array(given, name)
    if len(ids) and isinstance(ids[0], bool | np.bool_):
        raise TypeError(f"{name} must hold labels, not a mask; g.labels[mask] gives them")
    return ids


def indices_of(index: IdIndex, vertices: Any, name: str) -> Vertices:
    """Return the indices of the given labels, or of a single one, among those of a graph."""
    ids = given_labels(index, vertices, name)
    indices = index.find(ids)
    if (indices < 0).any():
        unknown = ids.tolist()[np.argmax(indices < 0)]
        example = f"; its labels are like {index.labels[:1].tolist()[0]!r}" if len(index.labels) else ""
        raise ValueError(f"{name} holds {unknown!r}, which is not a vertex of the graph{example}")
    return indices.astype(np.uint32)
