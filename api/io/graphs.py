"""`read_graph`: finds a file's format, and hands it to that format's reader."""

import os
from pathlib import Path
from typing import Literal

from coresift.dispatch.settings import current, flag
from coresift.graph.structure import Graph
from coresift.io import numbered, parquet
from coresift.io.columns import Column, Wanted, check_column, pick
from coresift.io.edge_list import Layout, read_edge_list
from coresift.io.rows import check_separator
from coresift.io.text import Lines, read_lines
from coresift.kernels.memory import require

Format = Literal["edges", "parquet", "metis", "mtx", "dimacs"]

PREAMBLE_LINES = 1000  # searched for a line that declares the format
PARQUET_BYTES_PER_ROW = 64  # two ids, read and then numbered

_READERS = {"metis": numbered.read_metis, "mtx": numbered.read_matrix_market, "dimacs": numbered.read_dimacs}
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
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be a file's path, not {type(path).__name__}")
    file = Path(os.path.expanduser(path))  # noqa: PTH111 - Path.expanduser raises for a name like "~draft.csv"
    if format not in (None, "edges", "parquet", *_READERS):
        raise ValueError(f"format must be 'edges', 'parquet', 'metis', 'mtx' or 'dimacs', not {format!r}")
    check_separator(separator)
    flags = {"directed": directed, "header": header, "comments": comments, "text_ids": text_ids}
    directed, header, comments, text_ids = (None if on is None else flag(on, name) for name, on in flags.items())
    wanted = Wanted(source, target, None if weight is False else weight)
    layout = Layout(separator, header, comments, text_ids)
    for name, column in wanted._replace(weight=None if weight is True else wanted.weight)._asdict().items():
        check_column(column, name)

    if format == "parquet" or (format is None and file.suffix.lower() in parquet.SUFFIXES):
        return _read_parquet(file, wanted, bool(directed))
    lines = read_lines(file, encoding)
    declared, header_line = _declared_format(lines)
    kind = format or declared or _SUFFIXES.get(lines.suffix, "edges")
    if kind == "edges":
        return read_edge_list(lines, wanted, layout, bool(directed))
    if any(option is not None for option in (source, target, *layout)) or not isinstance(weight, bool | None):
        raise ValueError(f"{file}: a {kind} file has no columns or layout to choose; only weight=True applies")
    return _READERS[kind](lines[header_line:] if kind == declared else lines, bool(weight)).graph(directed)


def _declared_format(lines: Lines) -> tuple[str | None, int]:
    """Return the format that a line near the top declares, and that line. Above it are comments, or a title."""
    for i, line in enumerate(lines.text[:PREAMBLE_LINES].to_pylist()):
        if numbered.MATRIX_BANNER.match(line):
            return "mtx", i
        if numbered.DIMACS_PROBLEM.fullmatch(line):
            return "dimacs", i
    return None, 0


def _read_parquet(path: Path, wanted: Wanted, directed: bool) -> Graph:
    with parquet.opened(path) as file:
        rows, names = file.metadata.num_rows, file.schema_arrow.names
        require(rows * PARQUET_BYTES_PER_ROW, current().free_memory(), f"{path}: reading {rows:,} rows")
        usable = [i for i, name in enumerate(names) if not name.startswith("__index_level_")]  # pandas' own
        chosen = [names[i] for i in pick(path, wanted, names, usable, len(names))]
        table = file.read(chosen)
        table.validate(full=True)
    try:
        return Graph.from_edges(table[chosen[0]], table[chosen[1]], table[chosen[2]] if chosen[2:] else None, directed)
    except MemoryError:
        raise
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path}: {error}") from error
