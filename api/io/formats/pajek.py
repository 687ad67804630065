"""Pajek: ``*Vertices n``, perhaps their labels, and then sections of arcs and of edges.

NetworkX's reader is not used, since it needs a label for each vertex, and drops the direction of arcs beside edges.
"""

import re

from coresift.data.errors import InputError
from coresift.data.table import Source
from coresift.dispatch.settings import current
from coresift.io.formats import numbered
from coresift.io.formats.networkx import BYTES_PER_CHARACTER, source_of_edges
from coresift.io.rows import BLANKS, Syntax, split
from coresift.io.text import TextFile, block_of

_SECTIONS = ("*vertices", "*arcs", "*edges", "*arcslist", "*edgeslist")


def open_source(file: TextFile, name: str) -> Source:
    rows = split(block_of(file.path, file.whole(BYTES_PER_CHARACTER).encode()), Syntax(BLANKS, "%"))
    rows = rows[~rows.is_comment]
    section, labels = "", list[str]()
    edges: list[tuple[int, int, str, bool]] = []

    def vertex(i: int, cell: str) -> int:
        if not re.fullmatch("[0-9]{1,10}", cell) or not 1 <= int(cell) <= len(labels):
            raise rows.error(i, f"expected a vertex from 1 to {len(labels)}, but found {cell[:60]!r}")
        return int(cell) - 1

    for i, row in enumerate(rows.as_lists()):
        if row[0].startswith("*"):
            section = row[0].lower()
            if section == "*vertices" and not labels and re.fullmatch("[0-9]{1,30}", "".join(row[1:2])):
                numbered.check_vertices(rows[i : i + 1], int(row[1]))
                current().require(BYTES_PER_CHARACTER * 10 * int(row[1]), f"{file.path}: naming its vertices")
                labels = list(map(str, range(1, int(row[1]) + 1)))
            elif section not in (*_SECTIONS[1:], "*network"):
                raise rows.error(i, f"expected one network, with the sections {', '.join(_SECTIONS)}")
        elif section == "*vertices":
            labels[vertex(i, row[0])] = "".join(row[1:2]) or row[0]
        elif section.endswith("list"):
            edges += [(vertex(i, row[0]), vertex(i, cell), "1", section == "*arcslist") for cell in row[1:]]
        elif section in _SECTIONS:
            source, target, weight = [*row, *["", "1"][len(row) - 1 :]][:3]
            edges.append((vertex(i, source), vertex(i, target), weight, section == "*arcs"))
    if not section:
        raise InputError("expected a Pajek network, which starts with *Vertices", file=file.path)

    if len(set(labels)) < len(labels):  # two vertices of one name stay two
        labels = list(map(str, range(1, len(labels) + 1)))
    directed = any(is_arc for *_, is_arc in edges)
    edges += [(v, u, weight, is_arc) for u, v, weight, is_arc in edges if directed and not is_arc and u != v]
    return source_of_edges(file, name, labels, [(labels[u], labels[v], weight) for u, v, weight, _ in edges], directed)
