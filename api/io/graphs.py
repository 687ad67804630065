"""`read_graph`: finds a file's format, and hands it to that format's reader."""

import os
from pathlib import Path
from typing import Literal

import pyarrow as pa

from coresift.dispatch.settings import current, flag
from coresift.graph.structure import Graph
from coresift.io import numbered
from coresift.io.columns import Column, Wanted, check_column, pick
from coresift.io.edge_list import TOP, Layout, read_edge_list
from coresift.io.text import Lines, content_suffix, read_lines
from coresift.kernels.hardware import Cpu
from coresift.kernels.memory import require

Format = Literal["edges", "parquet", "metis", "mtx", "dimacs"]

PARQUET_BYTES_PER_ROW = 64  # two ids, read and then numbered

_READERS = {"metis": numbered.read_metis, "mtx": numbered.read_matrix_market, "dimacs": numbered.read_dimacs}
_SUFFIXES = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".graph": "metis",
    ".metis": "metis",
    ".mtx": "mtx",
    ".gr": "dimacs",
}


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
    file = Path(path).expanduser()
    if format not in (None, "edges", "parquet", *_READERS):
        raise ValueError(f"format must be 'edges', 'parquet', 'metis', 'mtx' or 'dimacs', not {format!r}")
    if separator is not None and (not isinstance(separator, str) or len(separator) != 1 or separator in '"\r\n'):
        raise ValueError(f"separator must be one character, other than a quote or a line end, not {separator!r}")
    directed, header, comments = (
        None if value is None else flag(value, name)
        for name, value in [("directed", directed), ("header", header), ("comments", comments)]
    )
    wanted, layout = Wanted(source, target, None if weight is False else weight), Layout(separator, header, comments)
    for name, column in wanted._replace(weight=None if weight is True else wanted.weight)._asdict().items():
        check_column(column, name)

    by_suffix = _SUFFIXES.get(content_suffix(file), "edges")
    if (format or by_suffix) == "parquet":
        return _read_parquet(file, wanted, bool(directed))
    lines = read_lines(file, encoding)
    kind = format or _declared_format(lines) or by_suffix
    if kind == "edges":
        return read_edge_list(lines, wanted, layout, bool(directed))
    if any(option is not None for option in (source, target, *layout)) or not isinstance(weight, bool | None):
        raise ValueError(f"{file}: a {kind} file has no columns or layout to choose; only weight=True applies")
    return _READERS[kind](lines, bool(weight)).graph(directed)


def _declared_format(lines: Lines) -> str | None:
    top = lines[: 10 * TOP].without("cC#")
    if len(top) and numbered.MATRIX_BANNER.match(top.line(0)):
        return "mtx"
    return "dimacs" if len(top) and numbered.DIMACS_PROBLEM.fullmatch(top.line(0)) else None


def _read_parquet(path: Path, wanted: Wanted, directed: bool) -> Graph:
    import pyarrow.parquet

    with path.open("rb") as opened:
        try:
            file = pyarrow.parquet.ParquetFile(opened)
            rows, names = file.metadata.num_rows, file.schema_arrow.names
            require(
                rows * PARQUET_BYTES_PER_ROW,
                Cpu(current().memory_limit).free_memory(),
                f"{path}: reading {rows:,} rows",
            )
            chosen = [names[i] for i in pick(path, wanted, names, list(range(len(names))), len(names))]
            table = file.read(chosen)
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"{path}: not a Parquet file, or a truncated or damaged one ({error})") from error
    try:
        return Graph.from_edges(table[chosen[0]], table[chosen[1]], table[chosen[2]] if chosen[2:] else None, directed)
    except MemoryError:
        raise
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path}: {error}") from error
