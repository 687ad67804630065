"""Reads the formats that state a graph's size and number its vertices from 1: METIS, Matrix Market, DIMACS and PACE."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from coresift.graph.structure import Graph, require_vertices
from coresift.io.cells import Cells, split
from coresift.io.text import Lines, true_where
from coresift.kernels.bfs import Vertices

MATRIX_BANNER = re.compile(r"\s*%+\s*matrixmarket", re.IGNORECASE)
DIMACS_PROBLEM = re.compile(r"\s*p\s+([a-z]{2}\S*)\s+([0-9]{1,30})\s+([0-9]{1,30})\s*", re.IGNORECASE)


class Numbered(NamedTuple):
    n: int
    source: Vertices
    target: Vertices
    weights: NDArray[np.float64] | None
    directed: bool

    def graph(self, directed: bool | None) -> Graph:
        """Make the graph. An edge of an undirected format, read as directed, goes both ways."""
        source, target, weights = self.source, self.target, self.weights
        if directed and not self.directed:
            back = source != target
            source, target = np.append(source, target[back]), np.append(target, source[back])
            weights = None if weights is None else np.append(weights, weights[back])
        return Graph(np.arange(1, self.n + 1), source, target, weights, self.directed if directed is None else directed)


class Matrix(NamedTuple):
    """The entries that a Matrix Market file stores, one for each of `cells`. Rows and columns count from 0."""

    shape: tuple[int, int]
    rows: Vertices
    columns: Vertices
    values: NDArray[np.float64] | None
    symmetric: bool
    cells: Cells


def _sizes(lines: Lines, fewest: int, most: int, form: str) -> list[str]:
    """Read the first line as whole numbers, the first of which counts the vertices."""
    if not len(lines):
        raise ValueError(f"{lines.path}: the file ends before its header; expected {form}")
    words = lines.line(0).split()
    if not fewest <= len(words) <= most or not all(re.fullmatch("[0-9]{1,30}", word) for word in words):
        raise lines.error(0, f"expected {form}, but found {lines.line(0)[:60]!r}")
    return words


def _check_count(header: Lines, promised: int, found: int, what: str) -> None:
    if promised != found:
        raise header.error(0, f"the header promises {promised:,} {what}, but the file has {found:,}")


def _admit(header: Lines, n: int) -> None:
    require_vertices(n, f"{header.path}, line {header.numbers[0]}")


def _no_weights(header: Lines) -> ValueError:
    return header.error(0, "weight was asked for, but the file has no edge weights")


def read_metis(lines: Lines, weighted: bool) -> Numbered:
    """Line ``v`` below the header lists the neighbours of vertex ``v``; an empty line is a vertex without any."""
    lines = lines[~lines.matching(r"^\s*[%#]", "%# \t")]
    header = lines.without("%")
    words = _sizes(header, 2, 4, "a METIS header, 'vertices edges [format [constraints]]'")
    n, m, code = int(words[0]), int(words[1]), (words[2] if len(words) > 2 else "").zfill(3)
    _admit(header, n)
    if not re.fullmatch("[01]{3}", code):
        raise header.error(0, f"the METIS format code must be up to three digits 0 or 1, not {code!r}")
    if weighted and code[2] == "0":
        raise _no_weights(header)
    body = lines[lines.numbers > header.numbers[0]]
    if len(extra := body[n:].without("%")):
        raise extra.error(0, f"the METIS header promises only {n:,} vertices; if this is an edge list, give format")

    body = body[:n].without("%")
    vertex = np.searchsorted(lines.numbers, body.numbers) - np.searchsorted(lines.numbers, header.numbers[0]) - 1
    rows, stride = split(body), 1 + int(code[2])
    skipped = int(code[0]) + int(code[1]) * min(int(words[3]) if len(words) > 3 else 1, 2**31)  # a size, and weights
    rows.refuse(
        (rows.widths < skipped) | ((rows.widths - skipped) % stride != 0), f"expected the fields of format {code}"
    )
    cells = replace(rows, starts=rows.starts + skipped, widths=rows.widths - skipped).one_by_one()
    arcs = cells[::stride]
    source, target = np.repeat(vertex, (rows.widths - skipped) // stride).astype(np.uint32), arcs.vertices(0, n)

    there, back = source.astype(np.int64) * n + target, target.astype(np.int64) * n + source
    loops = int((source == target).sum())
    if len(arcs) + loops != 2 * m:  # a loop may be listed once or twice
        _check_count(header, 2 * m, len(arcs), "neighbours, two for each edge")
    if not np.array_equal(np.sort(there), np.sort(back)):
        i = int(np.argmax(~np.isin(there, back)))
        raise arcs.error(i, f"vertex {source[i] + 1} lists {target[i] + 1}, but is not listed by it as often")
    once = source <= target
    return Numbered(n, source[once], target[once], cells[1::2].reals(0)[once] if weighted else None, False)


def read_matrix(lines: Lines, admit: Callable[[Lines, int, int], None]) -> Matrix:
    """Read Matrix Market. `admit` sees the line of sizes and the shape before any entry is read, and may refuse."""
    banner = lines.without("#")
    kinds = r"\s+matrix\s+(coordinate|array)\s+(real|double|integer|pattern)\s+(general|symmetric)\s*"
    if not len(banner) or not (match := re.fullmatch(MATRIX_BANNER.pattern + kinds, banner.line(0).lower())):
        expected = "'%%MatrixMarket matrix', coordinate or array, real, integer or pattern, and general or symmetric"
        raise lines.error(0, f"expected {expected}")
    dense, pattern, general = match[1] == "array", match[2] == "pattern", match[3] == "general"
    header = lines.without("%#")
    n, m, *entries = map(int, _sizes(header, 3 - dense, 3 - dense, "'rows columns" + " entries" * (not dense) + "'"))
    if not general:
        _check_square(header, n, m)
    admit(header, n, m)

    cells = split(header[1:])
    width = 1 if dense else 3 - pattern
    cells.refuse(cells.widths != width, f"expected {width} fields")
    _check_count(header, entries[0] if entries else n * m if general else n * (n + 1) // 2, len(cells), "entries")
    values = None if pattern else cells.reals(width - 1)
    if dense:  # by columns; of a symmetric matrix, the lower triangle
        columns, rows = np.divmod(np.arange(n * m), n) if general else np.triu_indices(n)
    else:
        rows, columns = cells.vertices(0, n, "a row"), cells.vertices(1, m, "a column")
    return Matrix((n, m), np.asarray(rows, np.uint32), np.asarray(columns, np.uint32), values, not general, cells)


def _check_square(header: Lines, n: int, m: int) -> None:
    if n != m:
        raise header.error(0, f"the matrix must be square, but is {n:,} by {m:,}")


def read_matrix_market(lines: Lines, weighted: bool) -> Numbered:
    """An entry that is not 0 is an edge from its row to its column. Only a ``general`` matrix is directed."""

    def admit(header: Lines, n: int, m: int) -> None:
        _check_square(header, n, m)
        _admit(header, n)

    (n, _), source, target, values, symmetric, _ = read_matrix(lines, admit)
    if values is None:
        if weighted:
            raise _no_weights(lines.without("#"))
        return Numbered(n, source, target, None, not symmetric)
    edge = values != 0
    return Numbered(n, source[edge], target[edge], values[edge] if weighted else None, not symmetric)


def read_dimacs(lines: Lines, weighted: bool) -> Numbered:
    """After ``p kind n m`` come arcs (``a u v length``), edges (``e u v``) or, in PACE, bare edges (``u v``)."""
    header = lines.without("cC#%")
    if not len(header) or not (problem := DIMACS_PROBLEM.fullmatch(header.line(0))):
        raise (header if len(header) else lines).error(0, "expected a DIMACS or PACE header, 'p kind vertices edges'")
    n, m = int(problem[2]), int(problem[3])
    _admit(header, n)
    cells = split(header[1:].without("nN"))  # "n" lines describe vertices
    tag = cells.row(0)[0].lower() if len(cells) else "a" * (problem[1].lower() == "sp")
    first = int(tag in ("a", "e"))
    if first:
        cells.refuse(
            ~true_where(pc.equal(pc.ascii_lower(cells.column(0)), tag)), f"expected a line that starts with {tag!r}"
        )
    width = max(first + 2, int(cells.widths[0])) if len(cells) else first + 3
    cells.refuse(cells.widths != width, f"expected {width} fields")
    source, target = cells.vertices(first, n), cells.vertices(first + 1, n)
    _check_count(header, m, len(cells), "edges")
    if weighted and width == first + 2:
        raise _no_weights(header)
    return Numbered(n, source, target, cells.reals(first + 2) if weighted else None, tag == "a")
