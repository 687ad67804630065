"""`read_graph`."""

import functools
import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Literal, NamedTuple, Unpack, overload

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coresift.data import pairs
from coresift.data.errors import Option
from coresift.data.graph import Graph
from coresift.data.records import Plan
from coresift.data.roles import Column
from coresift.data.table import Table
from coresift.data.worker_graph import WorkerGraph
from coresift.data.worker_parts import Blocks
from coresift.data.worker_records import edges_on_workers, have_parts
from coresift.dispatch.settings import flag
from coresift.io.delimited import CAUTION
from coresift.io.files import open_sources
from coresift.io.options import FileKeywords, FileOptions, Paths, checked_options

_log = logging.getLogger("coresift")


class EdgeFiles(NamedTuple):
    plans: list[Plan]
    directed: bool
    weighted: bool
    options: FileOptions


def _without_counts(plan: Plan) -> Plan:
    """Drop a first row ``n m`` that has m rows below it, on at most n vertices. Only reading them all can tell."""
    source, sample = plan.source, plan.source.sample
    if sample.typed or sample.header or source.kind != "table" or len(sample.columns) != 2 or sample.n_rows < 2:
        return plan
    first = [sample.texts(i)[0] for i in (0, 1)]
    if not all(cell.isascii() and cell.isdecimal() and len(cell) < 19 for cell in first):
        return plan
    n, m = map(int, first)
    # A plain file's size tells its number of rows within a small factor, which spares most files the second reading.
    if m < sample.n_rows - 1 or (source.n_rows and not source.n_rows / CAUTION <= m <= CAUTION**3 * source.n_rows):
        return plan

    def refusing_counts(used: list[int]) -> Iterator[Table]:
        n_rows = 0
        for table in source.read(used):
            n_rows += table.n_rows
            yield table
        if n_rows == m + 1:
            advice = Option("header", True), " if it counts the vertices and edges, or ", Option("header", False)
            raise sample.locate(0).error("this could be an edge or a header; pass ", *advice)

    if not source.can_reread:
        return plan._replace(source=replace(source, read=refusing_counts))
    if not all(source.scan([0, 1], functools.partial(_has_counts, n, m))):
        return plan
    source.notes.append(f"skipped {sample.locate(0)}, which counts the vertices and the edges")
    return plan._replace(source=source.through(_below_first))


def _below_first(tables: Blocks) -> Blocks:
    for number, table in enumerate(tables):
        yield table if number else table.take(np.arange(1, table.n_rows))


def _has_counts(n: int, m: int, read: Callable[[], Blocks]) -> bool:
    """Say whether a file has `m` rows below its first, on at most `n` vertices."""
    n_rows = 0
    for table in _below_first(read()):
        if (n_rows := n_rows + table.n_rows) > m:
            return False
    return n_rows == m and not (2 * m > n and _has_more_vertices(_below_first(read()), n))


def _has_more_vertices(tables: Iterator[Table], n: int) -> bool:
    seen: list[pa.Array] = []
    for table in tables:
        seen += table.columns.values()
        if sum(map(len, seen)) > 4 * n:  # so that memory follows the vertices, and time the edges
            seen = [pc.unique(pa.chunked_array(seen))]
            if len(seen[0]) > n:
                return True
    return len(pc.unique(pa.chunked_array(seen))) > n


def open_edges(
    path: Paths,
    directed: Any = None,
    weight: Any = None,
    *,
    source: Any = None,
    target: Any = None,
    progress: Any = None,
    on_workers: Any = False,
    **keywords: Unpack[FileKeywords],
) -> EdgeFiles:
    """Check the arguments of `read_graph`, and open its files."""
    directed = None if directed is None else flag(directed, "directed")
    wanted = pairs.edge_roles(source, target, weight)
    expected = {"wants_weights": bool(wanted["weight"]), "on_workers": flag(on_workers, "on_workers")}
    options = checked_options(keywords, wanted.values(), progress, min_columns=2, **expected)
    plans, directed = pairs.edge_plans(open_sources(path, options, wanted), wanted, directed)
    if options.header is None and (first := _without_counts(plans[0])) is not plans[0]:
        plans = [first, *map(_without_counts, plans[1:])]
    return EdgeFiles(plans, directed, wanted["weight"] is not False, options)


def read_graph_with_notes(*arguments: Any, **keywords: Any) -> tuple[Graph | WorkerGraph[Graph], list[str]]:
    """As `read_graph`. The notes say which columns were taken for what, and what was passed over."""
    files = open_edges(*arguments, **keywords)
    if have_parts(files.plans):
        edges = edges_on_workers(files.plans, files.options.ids)
        return WorkerGraph(edges, files.directed, files.weighted, Graph), list(edges.notes)
    return Graph._from_plans(files.plans, files.directed, files.weighted, files.options.ids)


@overload
def read_graph(
    path: Paths,
    directed: bool | None = ...,
    weight: Column | bool | None = ...,
    *,
    source: Column | None = ...,
    target: Column | None = ...,
    on_workers: Literal[False] = ...,
    **options: Unpack[FileKeywords],
) -> Graph: ...
@overload
def read_graph(path: Paths, *arguments: Any, on_workers: bool, **options: Any) -> Graph | WorkerGraph[Graph]: ...
def read_graph(  # type: ignore[misc]
    path: Paths,
    directed: bool | None = None,
    weight: Column | bool | None = None,
    *,
    source: Column | None = None,
    target: Column | None = None,
    on_workers: bool = False,
    **options: Unpack[FileKeywords],
) -> Graph | WorkerGraph[Graph]:
    """Read a graph: a table of edges, adjacency lists, or METIS, Matrix Market, DIMACS, Pajek, GML, GraphML or GEXF.

    The ``coresift`` logger says which columns were taken for what, and what was passed over.

    Parameters
    ----------
    path : path, or list of paths
        A file, a folder or a pattern, as for `read_table`.
    directed : bool, optional
        By default, as the file declares. One that declares nothing is undirected.
    weight : True, str or int, optional
        True reads the file's weights; in a table, a name or a number picks their column. By default none are read.
    source, target : str or int, optional
        Columns, by name or by number from 0. By default, those with a usual name, such as ``source`` and ``target`` or
        ``from`` and ``to``; without a header, the first two.
    on_workers : bool, default False
        With a client in force, the workers read the files, and the edges stay there, as those of a Dask frame do in
        `Graph.from_frame`. If a worker cannot see the files, the client reads them, and logs a warning.
    **options
        Those of `read_table`, such as ``format``, ``separator`` and ``text_ids``.

    Raises
    ------
    InputError
        For a malformed or ambiguous file. It names the file and the line, and the option that helps.

    Examples
    --------
    >>> import coresift as cs, pathlib
    >>> _ = pathlib.Path("friends.csv").write_text("from,to\\nana,bo\\nbo,cy\\n")
    >>> cs.read_graph("friends.csv")
    <Graph: 3 vertices, 2 edges, undirected>
    """
    graph, notes = read_graph_with_notes(
        path, directed, weight, source=source, target=target, on_workers=on_workers, **options
    )
    for note in notes:
        _log.info("%s", note)
    return graph
