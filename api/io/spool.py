"""Reads a file of edges or ratings in pieces, under the memory limit, into numbered columns in a scratch folder.

The readers are those of `read_graph` and `read_ratings`; only what collects their pieces differs. What grows with the
distinct ids comes on top of the limit.
"""

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from coresift.data.arrays import MAX_ROWS
from coresift.data.ids import Ids
from coresift.data.shards.folder import MANIFEST
from coresift.data.shards.integers import BYTES_PER_ID
from coresift.data.shards.numbering import Numbering
from coresift.data.shards.spill import Spill
from coresift.dispatch.settings import current
from coresift.io.edge_list import read_edge_list
from coresift.io.graphs import GraphFile, graph_file, parquet_edges
from coresift.io.numbered import READERS, Numbered
from coresift.io.parquet import POOL_SLACK
from coresift.io.passages import rereadable
from coresift.io.ratings import ratings_files
from coresift.io.ratings.gather import read_pieces
from coresift.io.ratings.pieces import Collector, Piece
from coresift.io.watching import reading_bar
from coresift.kernels.memory import host_memory, require
from coresift.kernels.sparse import MAX_VERTICES
from coresift.kernels.types import U32Array


@contextlib.contextmanager
def _lean_pool() -> Iterator[None]:
    """Arrow's own pool takes huge pages for each size of block, which alone would fill a small limit."""
    usual = pa.default_memory_pool()
    if swap := usual.backend_name != "system" and current().free_memory() < POOL_SLACK:
        pa.set_memory_pool(pa.system_memory_pool())
    try:
        yield
    finally:
        if swap:
            pa.set_memory_pool(usual)
        usual.release_unused()


def _side_by_side(columns: tuple[Spill | None, ...], size: int) -> Iterator[Any]:
    runs = (itertools.repeat(None) if column is None else column.runs(size) for column in columns)
    return zip(*runs, strict=False)


@dataclass(frozen=True)
class SpooledGraph:
    labels: NDArray[Any]
    directed: bool
    weighted: bool
    n_edges: int
    _columns: tuple[Spill, Spill, Spill | None]
    _both_ways: bool = False
    """Whether the file's edges are followed by their reverses, as when an undirected format is read as directed."""

    def runs(self, size: int) -> Iterator[tuple[U32Array, U32Array, NDArray[np.float64] | None]]:
        """Yield sources, targets and weights, at most `size` at a time, in the order of `read_graph`."""
        yield from _side_by_side(self._columns, size)
        for source, target, weights in _side_by_side(self._columns, size) if self._both_ways else ():
            if (back := source != target).any():
                yield target[back], source[back], None if weights is None else weights[back]


@dataclass(frozen=True)
class SpooledRatings:
    user_ids: NDArray[Any]
    item_ids: NDArray[Any]
    n_ratings: int
    notes: list[str]
    """What was taken from a folder and what was passed over, for the user to check."""
    value_name: str
    _columns: tuple[Spill, Spill, Spill | None, Spill | None]

    def runs(self, size: int) -> Iterator[tuple[U32Array, U32Array, NDArray[np.float32], NDArray[Any] | None]]:
        """Yield users, items, values and times, at most `size` at a time, in the order of the lines."""
        for users, items, values, times in _side_by_side(self._columns, size):
            yield users, items, np.ones(len(users), np.float32) if values is None else values, times


def _admit_vertices(n: int, origin: str) -> None:
    require(n * BYTES_PER_ID, host_memory(), f"{origin}: a graph of {n:,} vertices")
    _check_vertices(n, origin)


def _check_vertices(n: int, origin: str) -> None:
    if n > MAX_VERTICES:
        raise ValueError(f"{origin}: {n:,} vertices are more than the limit of {MAX_VERTICES:,}")


class _EdgeSpool:
    def __init__(self, folder: Path, file: GraphFile) -> None:
        self._folder, self._file = folder, file
        self.clear()

    def clear(self) -> None:
        self._ends = Numbering(self._folder / "source", self._folder / "target")
        self._weights = Spill(self._folder / "weights")

    def add(self, source: Ids, target: Ids, weights: NDArray[np.float64] | None) -> None:
        self._ends.add(0, source)
        self._ends.add(1, target)
        if weights is not None:
            self._weights.append(weights)

    def graph(self) -> SpooledGraph:
        file = self._file
        try:
            labels, (source, target) = self._ends.finish(as_text=not file.is_parquet)
        except ValueError as error:
            raise type(error)(f"{file.path}: {error}") from error
        _check_vertices(len(labels), str(file.path))
        columns = source, target, self._weights if file.weighted else None
        return SpooledGraph(labels, bool(file.directed), file.weighted, source.size, columns)


def _spool_numbered(folder: Path, graph: Numbered, file: GraphFile) -> SpooledGraph:
    sources, targets, weights = (Spill(folder / name) for name in ("source", "target", "weights"))
    both_ways, n_edges = bool(file.directed) and not graph.directed, 0
    for run in graph.runs:
        sources.append(run.source)
        targets.append(run.target)
        if run.weights is not None:
            weights.append(run.weights)
        n_edges += len(run.source) + (int(np.count_nonzero(run.source != run.target)) if both_ways else 0)
    directed = graph.directed if file.directed is None else file.directed
    columns = sources, targets, weights if file.weighted else None
    return SpooledGraph(np.arange(1, graph.n + 1), directed, file.weighted, n_edges, columns, both_ways)


def spool_graph(scratch: Path, path: Any, **options: Any) -> SpooledGraph:
    """Read what `read_graph` would, with its options. The result is valid for as long as `scratch` is left alone."""
    file = graph_file(path, **options)
    if file.path.is_dir():
        if (file.path / MANIFEST).exists():
            raise ValueError(f"{file.path}: holds shards, which open_shards opens")
        raise ValueError(f"{file.path}: is a folder, but a graph is one file; a folder can be of the kind 'ratings'")
    with _lean_pool(), reading_bar([file.path]):
        return _spool_file(Path(mkdtemp(prefix="spool-", dir=scratch)), file)


def _spool_file(folder: Path, file: GraphFile) -> SpooledGraph:
    if file.is_parquet:
        edges = _EdgeSpool(folder, file)
        for piece in parquet_edges(file):
            edges.add(*piece)
        return edges.graph()
    kind, text = file.text_format(rereadable(file.path, file.encoding, file.has_lists))
    if kind != "edges":
        return _spool_numbered(folder, READERS[kind](text, file.weighted, _admit_vertices), file)
    strays = read_edge_list(text, file.wanted, file.layout, edges := _EdgeSpool(folder, file))
    graph = edges.graph()
    strays.check(graph.labels)
    return graph


class _RatingSpool(Collector):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._ids = Numbering(folder / "users"), Numbering(folder / "items")
        self._values, self._times = Spill(folder / "values"), Spill(folder / "times")

    def admit(self, origin: str, rows: int, ids: int = 0) -> None:
        if ids:
            require(ids * BYTES_PER_ID, host_memory(), f"{origin}: reading {ids:,} ids")

    def _keep(self, piece: Piece) -> None:
        for numbering, column in zip(self._ids, (piece.users, piece.items), strict=True):
            numbering.add(0, column.ids, column.places)
        for spill, figures in [(self._values, piece.values), (self._times, piece.times)]:
            if figures is not None:
                spill.append(figures)

    def ratings(self, notes: list[str], value_name: str) -> SpooledRatings:
        respellings = [spelling.respelling() for spelling in self._spellings]
        (user_ids, (users,)), (item_ids, (items,)) = (
            numbering.finish(True, respell) for numbering, respell in zip(self._ids, respellings, strict=True)
        )
        if (most := max(len(user_ids), len(item_ids))) > MAX_ROWS:
            raise ValueError(f"at most {MAX_ROWS:,} users or items are supported, not {most:,}")
        values, times = (spill if spill.dtypes else None for spill in (self._values, self._times))
        if times is not None and len(times.dtypes) > 1:
            dtype = np.result_type(*times.dtypes)
            times = times.converted(lambda run: run.astype(dtype))
        return SpooledRatings(user_ids, item_ids, users.size, notes, value_name, (users, items, values, times))


def spool_ratings(scratch: Path, path: Any, **options: Any) -> SpooledRatings:
    """Read what `read_ratings` would, with its options. The result is valid for as long as `scratch` is left alone."""
    files = ratings_files(path, **options)
    spool = _RatingSpool(Path(mkdtemp(prefix="spool-", dir=scratch)))
    with _lean_pool(), reading_bar(file for group in files[0] for file in group.files):
        return spool.ratings(*read_pieces(*files, spool))
