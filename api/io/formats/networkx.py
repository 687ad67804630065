"""GML, GraphML and GEXF, which NetworkX parses. An edge without a ``weight``, or GML's ``value``, weighs 1."""

import io
import re
from dataclasses import replace
from typing import Any

import pyarrow as pa

from coresift.data.errors import InputError
from coresift.data.table import Source, typed_table
from coresift.io.formats.numbered import COLUMNS
from coresift.io.text import TextFile

BYTES_PER_CHARACTER = 40  # as a tree of elements, and as dictionaries


def source_of_edges(
    file: TextFile, kind: str, labels: list[str], edges: list[tuple[str, str, str]], directed: bool
) -> Source:
    """Return the edges, and then each vertex without a target. The cells are text, so ids follow the rule of text."""
    rows = [*edges, *((label, None, None) for label in labels)]
    columns = {i: pa.array([row[i] for row in rows], pa.string()) for i in range(3)}
    table = replace(typed_table(file.path, COLUMNS, columns, len(rows)), typed=False)
    return Source(table.head(), lambda _: iter([table]), kind=kind, directed=directed)


def _parse(networkx: Any, text: str, name: str) -> Any:
    if name == "gml":
        # Files that repeat an edge seldom declare it.
        return networkx.parse_gml(
            re.sub(r"\bgraph\s*\[(?![^\[]*\bmultigraph\b)", r"\g<0> multigraph 1 ", text, count=1), None
        )
    if "<!ENTITY" in text:
        raise ValueError("it declares XML entities, which are never expanded")
    return networkx.parse_graphml(text) if name == "graphml" else networkx.read_gexf(io.StringIO(text))


def open_source(file: TextFile, name: str) -> Source:
    title = {"gml": "GML", "graphml": "GraphML", "gexf": "GEXF"}[name]
    try:
        import networkx
    except ImportError as error:
        raise ImportError(f"{file.path}: reading {title} needs NetworkX; install networkx") from error
    text = file.whole(BYTES_PER_CHARACTER)
    try:
        graph = _parse(networkx, text, name)
    except Exception as error:  # NetworkX lets through whatever its parsers raise
        raise InputError(f"not a {title} file that NetworkX can read ({error!s:.200})", file=file.path) from error
    labels = {node: str(data.get("label", node) if name == "gml" else node) for node, data in graph.nodes(data=True)}
    if len(set(labels.values())) < len(labels):  # two vertices of one name stay two
        labels = {node: str(node) for node in graph}
    edges = [
        (labels[u], labels[v], str(data.get("weight", data.get("value", 1)))) for u, v, data in graph.edges(data=True)
    ]
    return source_of_edges(file, name, list(labels.values()), edges, graph.is_directed())
