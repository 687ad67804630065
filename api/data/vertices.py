"""The vertices of a graph, wherever its edges are: their labels, and finding them by those."""

import functools
from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.data import frames
from coresift.data.ids import IdIndex, as_ids, object_array, read_only, to_host
from coresift.data.labels import aligned, is_labelled
from coresift.dispatch.settings import current
from coresift.kernels.memory import require
from coresift.kernels.sparse import MAX_VERTICES
from coresift.kernels.types import Vertices

BYTES_PER_VERTEX = 100  # the least that any measure takes: a label, its rows and its results


def require_vertices(n: int, origin: str) -> None:
    """Refuse a number of vertices that no call could work on, before anything is allocated for them."""
    require(n * BYTES_PER_VERTEX, current().free_memory(), f"{origin}: a graph of {n:,} vertices")
    if n > MAX_VERTICES:
        raise ValueError(f"{origin}: {n:,} vertices are more than the limit of {MAX_VERTICES:,}")


class GraphBase:
    """What a `Graph` and its shards share."""

    _labels: NDArray[Any]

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


def indices_of(index: IdIndex, vertices: Any, name: str) -> Vertices:
    """Return the indices of the given labels, or of a single one, among those of a graph."""
    given = [vertices] if is_one_label(index, vertices) else _marked_labels(vertices)
    may_be_any_type = index.labels.dtype == object and isinstance(given, list | tuple | Set)
    ids = object_array(given) if may_be_any_type else as_ids(given, name)
    if len(ids) and isinstance(ids[0], bool | np.bool_):
        raise TypeError(f"{name} must hold labels, not a mask; g.labels[mask] gives them")
    indices = index.find(ids)
    if (indices < 0).any():
        unknown = ids.tolist()[np.argmax(indices < 0)]
        example = f"; its labels are like {index.labels[:1].tolist()[0]!r}" if len(index.labels) else ""
        raise ValueError(f"{name} holds {unknown!r}, which is not a vertex of the graph{example}")
    return indices.astype(np.uint32)
