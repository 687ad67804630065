"""`read_graph`: finds a file's format, and hands it to that format's reader."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from coresift.data.graph import Graph, checked_weights, require_vertices
from coresift.data.ids import Ids, as_ids
from coresift.dispatch.settings import current, flag
from coresift.io import numbered, parquet
from coresift.io.columns import Column, Wanted, check_column, pick
from coresift.io.edge_list import Layout, read_edge_list
from coresift.io.passages import Passage, Text, whole
from coresift.io.rows import check_separator
from coresift.io.text import MEMORY_PER_BYTE
from coresift.kernels.memory import require

Format = Literal["edges", "parquet", "metis", "mtx", "dimacs"]

PREAMBLE_LINES = 1000  # searched for a line that declares the format
PARQUET_BYTES_PER_ROW = 80  # two ids, read and then numbered

_SUFFIXES = {".graph": "metis", ".metis": "metis", ".mtx": "mtx", ".gr": "dimacs"}


def read_graph(
    path: str | os.PathLike[str],
    directed: bool | None = None,
    weight: Column | bool | None = None,
    *,
    source: Column | None = None,
    target: Column | None = None,
    format: Format | None = None,
    separator: str | None = None,
    header: bool | None = None,
    comments: bool | None = None,
    text_ids: bool | None = None,
    encoding: str = "utf-8-sig",
) -> Graph:
    """Read an edge list (text or Parquet), or a METIS, Matrix Market, DIMACS or PACE file.

    Parameters
    ----------
    path : path
        Text may be compressed, as ``.gz``, ``.bz2``, ``.xz``, ``.zst`` or ``.zip``.
    directed : bool, optional
        By default, as the format says. An edge list is undirected.
    weight : True, str or int, optional
        True reads the file's weights; in an edge list, a name or a number picks their column. By default none are read.
    source, target : str or int, optional
        The columns of an edge list, by name or by number from 0. By default, those with a usual name, such as
        ``source`` and ``target`` or ``from`` and ``to``; otherwise the first two.
    format : {"edges", "parquet", "metis", "mtx", "dimacs"}, optional
        By default, as the file's first lines or its suffix show. PACE is read as ``"dimacs"``.
    separator : str, optional
        One character; ``" "`` is any run of blanks. By default, tab, comma, semicolon, bar or blanks, as found.
    header : bool, optional
        Whether an edge list has a row of column names. Needed only where the error says so; likewise `comments`.
    comments : bool, optional
        Whether lines of an edge list that start with ``#`` or ``%`` are comments.
    text_ids : bool, optional
        True keeps every id of an edge list as text, even a stray ``NA`` among integers, which is otherwise an error.
    encoding : str, default "utf-8-sig"

    Returns
    -------
    Graph

    Raises
    ------
    ValueError
        For a malformed or ambiguous file. The message names the file and the line.

    Examples
    --------
    >>> import coresift as cs, pathlib
    >>> _ = pathlib.Path("friends.csv").write_text("from,to\\nana,bo\\nbo,cy\\n")
    >>> cs.read_graph("friends.csv")
    <Graph: 3 vertices, 2 edges, undirected>
    """
    layout = {"separator": separator, "header": header, "comments": comments, "text_ids": text_ids}
    file = graph_file(path, directed, weight, source=source, target=target, format=format, encoding=encoding, **layout)
    if file.is_parquet:
        return _read_parquet(file)
    kind, text = file.text_format(whole(file.path, encoding))
    if kind != "edges":
        return numbered.READERS[kind](text, file.weighted, require_vertices).graph(file.directed, file.weighted)
    strays = read_edge_list(text, file.wanted, file.layout, edges := _OnePiece(file.weighted))
    graph = Graph.from_edges(*edges.columns, bool(file.directed))
    strays.check(graph.labels)
    return graph


class _OnePiece:
    """The edges of a file that is read as one passage."""

    def __init__(self, weighted: bool) -> None:
        self._weighted = weighted
        self.clear()

    def clear(self) -> None:
        self.add([], [], np.empty(0) if self._weighted else None)

    def add(self, source: Ids, target: Ids, weights: NDArray[np.float64] | None) -> None:
        self.columns = source, target, weights


class GraphFile(NamedTuple):
    """A file, and what the caller says of it."""

    path: Path
    directed: bool | None
    wanted: Wanted
    format: Format | None
    layout: Layout
    encoding: str

    @property
    def weighted(self) -> bool:
        return self.wanted.weight is not None

    @property
    def is_parquet(self) -> bool:
        return self.format == "parquet" or (self.format is None and self.path.suffix.lower() in parquet.SUFFIXES)

    def has_lists(self, suffix: str) -> bool:
        """Say whether a line may list all the neighbours of a vertex."""
        return (self.format or _SUFFIXES.get(suffix)) == "metis"

    def text_format(self, text: Text) -> tuple[str, Text]:
        """Return the format, and the text from the line that declares it on. Above that are comments, or a title."""
        passages, held, free = text(), [], current().free_memory()
        suffix, declared, line, size = "", None, 1, 0
        for passage in passages:
            held.append(passage)
            suffix, size = passage.suffix, size + len(passage.text)
            if MEMORY_PER_BYTE * size > free and passage.first > 1:  # long lines are read again instead
                held.clear()
            declared, line = _declared_format(passage)
            if declared or passage.unfinished or passage.first + passage.line_count > PREAMBLE_LINES:
                break
        kind = self.format or declared or _SUFFIXES.get(suffix, "edges")
        source, target, weight = self.wanted
        chosen = any(option is not None for option in (source, target, *self.layout))
        if kind != "edges" and (chosen or not isinstance(weight, bool | None)):
            raise ValueError(f"{self.path}: a {kind} file has no columns or layout to choose; only weight=True applies")
        begun: list[Iterator[Passage]] = [itertools.chain(iter(held), passages)] if held else []
        first = line if kind == declared else 1

        def start() -> Iterator[Passage]:
            for passage in begun.pop() if begun else text():
                if (above := first - passage.first) < passage.line_count:
                    yield passage.below(above) if above > 0 else passage

        return kind, start


def graph_file(
    path: Any,
    directed: Any = None,
    weight: Any = None,
    *,
    source: Any = None,
    target: Any = None,
    format: Any = None,
    separator: Any = None,
    header: Any = None,
    comments: Any = None,
    text_ids: Any = None,
    encoding: str = "utf-8-sig",
) -> GraphFile:
    """Check the arguments of `read_graph`."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be a file's path, not {type(path).__name__}")
    file = Path(os.path.expanduser(path))  # noqa: PTH111 - Path.expanduser raises for a name like "~draft.csv"
    if format not in (None, "edges", "parquet", *numbered.READERS):
        raise ValueError(f"format must be 'edges', 'parquet', 'metis', 'mtx' or 'dimacs', not {format!r}")
    check_separator(separator)
    flags = {"directed": directed, "header": header, "comments": comments, "text_ids": text_ids}
    directed, header, comments, text_ids = (None if on is None else flag(on, name) for name, on in flags.items())
    wanted = Wanted(source, target, None if weight is False else weight)
    for name, column in wanted._replace(weight=None if weight is True else wanted.weight)._asdict().items():
        check_column(column, name)
    return GraphFile(file, directed, wanted, format, Layout(separator, header, comments, text_ids), encoding)


def _declared_format(passage: Passage) -> tuple[str | None, int]:
    """Return the format that a line near the top of the file declares, and that line's number."""
    for number, line in zip(
        range(passage.first, PREAMBLE_LINES + 1), re.finditer("(?m)^.*", passage.text), strict=False
    ):
        if numbered.MATRIX_BANNER.match(line[0]):
            return "mtx", number
        if numbered.DIMACS_PROBLEM.fullmatch(line[0]):
            return "dimacs", number
    return None, 1


def _parquet_columns(file: GraphFile) -> tuple[list[str], int]:
    """Return the names of the chosen columns, and the number of rows."""
    with parquet.opened(file.path) as opened:
        rows, names = opened.metadata.num_rows, opened.schema_arrow.names
    usable = [i for i, name in enumerate(names) if not name.startswith("__index_level_")]  # pandas' own
    chosen = [names[i] for i in pick(file.path, file.wanted, names, usable, len(names))]
    if twice := [name for name in chosen if names.count(name) > 1]:
        raise ValueError(f"{file.path}: has several columns named {twice[0]!r}")
    return chosen, rows


@contextlib.contextmanager
def _naming(path: Path, first: int = 0) -> Iterator[None]:
    """Name the file in an error about rows that start at position `first`."""
    try:
        yield
    except MemoryError:
        raise
    except (TypeError, ValueError) as error:
        problem = re.sub(r"(?<=at position )[0-9]+", lambda place: str(first + int(place[0])), str(error))
        raise ValueError(f"{path}: {problem}") from error


def _read_parquet(file: GraphFile) -> Graph:
    names, rows = _parquet_columns(file)
    require(rows * PARQUET_BYTES_PER_ROW, current().free_memory(), f"{file.path}: reading {rows:,} rows")
    with parquet.opened(file.path) as opened:
        table = opened.read(names)
        table.validate(full=True)
    with _naming(file.path):
        weights = table[names[2]] if file.weighted else None
        return Graph.from_edges(table[names[0]], table[names[1]], weights, bool(file.directed))


def parquet_edges(file: GraphFile) -> Iterator[tuple[Ids, Ids, NDArray[np.float64] | None]]:
    """Yield the edges in pieces, checked as `Graph.from_edges` checks them."""
    names, first = _parquet_columns(file)[0], 0
    for batch in parquet.batches(file.path, names):
        columns = pa.table(batch)
        with _naming(file.path, first):
            source, target = as_ids(columns[names[0]], "source"), as_ids(columns[names[1]], "target")
            weights = checked_weights(columns[names[2]], len(batch)) if file.weighted else None
        yield source, target, weights
        first += len(batch)
