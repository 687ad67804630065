"""`GraphStore`: opening and closing it, and its writes. `reading` has its queries."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from coresift.data import arrays
from coresift.data.errors import InputError, Option
from coresift.data.shards.folder import as_folder
from coresift.data.store import edits
from coresift.data.store.merging import ALL
from coresift.data.store.reading import StoreQueries
from coresift.data.store.tree import Tree
from coresift.data.store.writer import Writer
from coresift.dispatch.settings import current, flag, positive_integer

BUFFERED_EDGE_BYTES = 160  # of memory: while the buffer is sorted, and the runs that queries made of it are still held
MIN_BUFFER_SIZE, DEFAULT_BUFFER_SIZE, MAX_BUFFER_SIZE = 2**12, 2**20, 2**26  # a larger one no longer sorts in cache


class GraphStore(StoreQueries):
    """A directed graph in a folder, which takes writes and answers queries while other calls analyse its `snapshot`.

    An edge is known by its source, its target and its type. Edges and vertices can have properties. Each write is
    atomic, and is on the disk when it returns. One process writes, and any number read. Threads may share one object.

    Parameters
    ----------
    folder : path
        It is made if it is missing. One that holds other files is refused.
    read_only : bool, default False
        True only reads. Each query then sees all writes that have returned, in whichever process.
    timeout : float, default 0
        How many seconds to wait if another writer has the store open. After that, an `InputError` names it.
    buffer_size : int, optional
        How many edges are held in memory before they are sorted into a file: about a million, if `memory_limit` allows.

    Attributes
    ----------
    folder : pathlib.Path
    labels : numpy.ndarray
        In the order in which the store first saw them. Those that one call brings are sorted.
    n_vertices, n_edges : int
    types : list
        Those that edges have had.
    edge_properties, vertex_properties : dict
        The kind of each, such as ``"integer"`` or ``"text"``.
    nbytes : int
        The size of the folder's files.

    Examples
    --------
    >>> import coresift as cs
    >>> with cs.GraphStore("people.store") as s:
    ...     s.insert(["ana", "bo", "bo"], ["bo", "cy", "di"], type="follows", since=[2019, 2024, 2021])
    ...     s.neighbors("bo"), s.edge("ana", "bo", "follows"), s.shortest_path("ana", "di")
    (array(['cy', 'di'], dtype=object), {'since': 2019}, array(['ana', 'bo', 'di'], dtype=object))
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        read_only: bool = False,
        timeout: float = 0.0,
        buffer_size: int | None = None,
    ) -> None:
        timeout = timeout if timeout == math.inf else arrays.number(timeout, "timeout")
        if buffer_size is None:
            buffer_size = min(max(current().free_memory() // BUFFERED_EDGE_BYTES, MIN_BUFFER_SIZE), DEFAULT_BUFFER_SIZE)
        buffer_size = min(positive_integer(buffer_size, "buffer_size"), MAX_BUFFER_SIZE)
        path = as_folder(folder)
        self._tree = Tree(path) if flag(read_only, "read_only") else Writer(path, timeout, buffer_size)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, *_: object) -> None:
        self._tree.close(hurry=kind is not None)

    def __reduce__(self) -> Any:
        raise TypeError("a GraphStore cannot be copied or sent; send its snapshot(), or open its folder there")

    def close(self) -> None:
        """Finish the merges that are due, and let the next writer in. No write depends on it."""
        self._tree.close()

    def __repr__(self) -> str:
        size = "closed" if self._tree.closed else f"{self.n_vertices:,} vertices, {self.n_edges:,} edges"
        return f"<GraphStore: {size}>"

    @property
    def folder(self) -> Path:
        return self._tree.folder

    @contextlib.contextmanager
    def _caught_up(self) -> Iterator[None]:
        with self._tree.lock:
            self._tree.catch_up()
            yield

    def _from_manifest(self, name: str) -> Any:
        with self._caught_up():
            return self._tree.manifest[name]

    @property
    def types(self) -> list[Any]:
        return list(self._from_manifest("types")[1:])

    @property
    def edge_properties(self) -> dict[str, str]:
        return dict(self._from_manifest("edge_properties"))

    @property
    def vertex_properties(self) -> dict[str, str]:
        return dict(self._from_manifest("vertex_properties"))

    @property
    def labels(self) -> NDArray[Any]:
        with self._caught_up():
            return np.delete(self._tree.vertices.labels, self._tree.vertices.removed)

    @property
    def n_vertices(self) -> int:
        with self._caught_up():
            return len(self._tree.vertices.labels) - len(self._tree.vertices.removed)

    @property
    def n_edges(self) -> int:
        with self._tree.lock:
            stack = self._tree.current()
        return stack.count_edges()

    @property
    def nbytes(self) -> int:
        total = 0
        for path in self.folder.iterdir():
            with contextlib.suppress(FileNotFoundError):  # a merge has just removed it
                total += path.stat().st_size
        return total

    @property
    def _writer(self) -> Writer:
        if not isinstance(self._tree, Writer):
            raise InputError("the store was opened with ", Option("read_only", True), file=self.folder)
        return self._tree

    def insert(self, /, source: Any, target: Any, type: Any = None, **properties: Any) -> None:
        """Add edges, and their vertices. An edge that is there already is replaced, with all its properties.

        Parameters
        ----------
        source, target : label, or sequence of labels
            As in `Graph.from_edges`. A single label goes with each of the others.
        type : str or int, or one for each edge, optional
        **properties
            One value, or one for each edge: booleans, numbers, text, bytes, dates or times. None and NaN are missing.
            A property keeps the kind of its first values, except that integers can become floats.
        """
        edits.apply(self._writer, source, target, True, type, properties)

    def delete(self, source: Any, target: Any, type: Any = None) -> int:
        """Delete the edges with these sources, targets and types, and return how many there were. Vertices stay."""
        return edits.delete(self._writer, source, target, type)

    def apply(self, /, source: Any, target: Any, inserts: Any, type: Any = None, **properties: Any) -> None:
        """`insert` the edges for which `inserts` is True and `delete` the others, in order, as one atomic write."""
        edits.apply(self._writer, source, target, inserts, type, properties)

    def update(self, /, source: Any, target: Any, type: Any = None, **properties: Any) -> None:
        """Change some properties of edges, and keep their others. None clears one. All the edges must exist."""
        edits.update(self._writer, source, target, type, properties)

    def set_vertices(self, /, labels: Any, **properties: Any) -> None:
        """Add vertices if they are new, and change some of their properties, which are as in `insert`.

        A mapping or a pandas Series is matched to the vertices by label; beside a Series of `labels`, by their index.
        """
        edits.set_vertices(self._writer, labels, properties)

    def remove_vertices(self, labels: Any) -> int:
        """Remove vertices with their edges and properties, and return how many there were."""
        return edits.remove_vertices(self._writer, labels)

    def compact(self) -> None:
        """Merge all edges into one run. That frees the space of deleted edges, and makes queries faster."""
        self._writer.settle(ALL)
