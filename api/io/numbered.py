"""Reads the formats that state a graph's size and number its vertices from 1: METIS, Matrix Market, DIMACS and PACE.

A reader reads the header at once, and the rest a passage at a time. What only the end shows is refused there.
"""

import itertools
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from coresift.graph.structure import Graph
from coresift.io.cells import SPACES, Cells, plain_integers, plain_reals, split
from coresift.io.passages import Passage, Text
from coresift.io.plain import plain_columns
from coresift.io.text import Lines, true_where
from coresift.kernels.bfs import Vertices

MATRIX_BANNER = re.compile(r"\s*%+\s*matrixmarket", re.IGNORECASE)
DIMACS_PROBLEM = re.compile(r"\s*p\s+([a-z]{2}\S*)\s+([0-9]{1,30})\s+([0-9]{1,30})\s*", re.IGNORECASE)


Admit = Callable[[int, str], None]
"""Sees the number of vertices and where it is stated, before anything is allocated for them, and may refuse."""


class Run(NamedTuple):
    """Edges, or the entries of a matrix. Vertices count from 0."""

    source: Vertices
    target: Vertices
    weights: NDArray[np.float64] | None


def _joined(parts: list[Any], dtype: type) -> NDArray[Any]:
    return np.asarray(parts[0]) if len(parts) == 1 else np.concatenate([np.empty(0, dtype), *parts])


class Numbered(NamedTuple):
    n: int
    directed: bool
    runs: Iterator[Run]

    def graph(self, directed: bool | None, weighted: bool) -> Graph:
        """Make the graph. An edge of an undirected format, read as directed, goes both ways."""
        runs = list(self.runs)
        source, target = (_joined([run[end] for run in runs], np.uint32) for end in range(2))
        weights = _joined([run.weights for run in runs], np.float64) if weighted else None
        if directed and not self.directed:
            back = source != target
            source, target = np.append(source, target[back]), np.append(target, source[back])
            weights = None if weights is None else np.append(weights, weights[back])
        return Graph(np.arange(1, self.n + 1), source, target, weights, self.directed if directed is None else directed)


class Matrix(NamedTuple):
    """The entries that a Matrix Market file stores."""

    shape: tuple[int, int]
    symmetric: bool
    has_values: bool
    banner: Lines
    runs: Iterator[Run]


def _first_line(passages: Iterator[Passage], marks: str) -> tuple[Lines, Lines, Iterator[Passage]]:
    """Find the first line that is neither empty nor starts with one of `marks`.

    Return it, or no line; it, or else the first of all lines; and the passages from it on.
    """
    top = None
    for passage in passages:
        lines = passage.lines()
        if len(found := lines.without(marks)):
            line = _alone(found)
            return line, line, itertools.chain(iter([passage.below(int(line.numbers[0]) - passage.first)]), passages)
        top = top or _alone(lines)
    assert top is not None
    return top[:0], top, passages


def _alone(lines: Lines) -> Lines:
    """Return the first line, without a hold on the memory of the others."""
    return replace(lines, text=lines.text.take([0]), numbers=lines.numbers[:1].copy())


def _below_first(passages: Iterator[Passage]) -> Iterator[Passage]:
    """Drop the first line. If nothing else is left of its passage, an empty comment is."""
    for passage in itertools.islice(passages, 1):
        yield passage.below(1) if passage.line_count > 1 else passage._replace(text="%")
    yield from passages


def _plain_vertices(text: pa.Array, n: int) -> Vertices | None:
    if (values := plain_integers(text)) is None or values.min() < 1 or values.max() > n:
        return None
    return (values - 1).astype(np.uint32)


def _plain_run(columns: list[pa.Array] | None, n: int, m: int, largest: float = np.inf) -> Run | None:
    """Read two columns of vertices, and perhaps one of weights, if nothing is wrong with them."""
    if columns is None:
        return None
    source, target = _plain_vertices(columns[0], n), _plain_vertices(columns[1], m)
    weights = plain_reals(columns[2]) if columns[2:] else None
    if source is None or target is None or (columns[2:] and (weights is None or np.abs(weights).max() > largest)):
        return None
    return Run(source, target, weights)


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


def _origin(header: Lines) -> str:
    return f"{header.path}, line {header.numbers[0]}"


def _no_weights(header: Lines) -> ValueError:
    return header.error(0, "weight was asked for, but the file has no edge weights")


def read_metis(text: Text, weighted: bool, admit: Admit) -> Numbered:
    """Line ``v`` below the header lists the neighbours of vertex ``v``; an empty line is a vertex without any."""
    header, _, passages = _first_line(text(), "%#")
    words = _sizes(header, 2, 4, "a METIS header, 'vertices edges [format [constraints]]'")
    n, m, code = int(words[0]), int(words[1]), (words[2] if len(words) > 2 else "").zfill(3)
    admit(n, _origin(header))
    if not re.fullmatch("[01]{3}", code):
        raise header.error(0, f"the METIS format code must be up to three digits 0 or 1, not {code!r}")
    if weighted and code[2] == "0":
        raise _no_weights(header)
    skipped = int(code[0]) + int(code[1]) * min(int(words[3]) if len(words) > 3 else 1, 2**31)  # a size, and weights

    def runs() -> Iterator[Run]:
        # Each arc adds a hash of its edge at one end and takes it from the other, so that its reverse cancels it.
        balance, count, loops = np.zeros(n, np.uint64), 0, 0
        for source, target, cells in _metis_arcs(passages, n, code, skipped):
            marks = _hashed(np.minimum(source, target), np.maximum(source, target))
            np.add.at(balance, source, marks)
            np.subtract.at(balance, target, marks)
            count, loops = count + len(source), loops + int((source == target).sum())
            once = source <= target
            yield Run(source[once], target[once], cells[1::2].reals(0)[once] if weighted else None)
        if count + loops != 2 * m:  # a loop may be listed once or twice
            _check_count(header, 2 * m, count, "neighbours, two for each edge")
        if balance.any():
            vertex = int((balance != 0).argmax())
            raise _one_sided(vertex, _metis_arcs(_first_line(text(), "%#")[2], n, code, skipped), header)

    return Numbered(n, False, runs())


def _hashed(low: Vertices, high: Vertices) -> NDArray[np.uint64]:
    """The finalizer of SplitMix64."""
    mixed = low.astype(np.uint64) << np.uint64(32) | high
    for shift, factor in [(30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)]:
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    return mixed


def _metis_arcs(
    passages: Iterator[Passage], n: int, code: str, skipped: int
) -> Iterator[tuple[Vertices, Vertices, Cells]]:
    """Yield the ends of the arcs below the header, and their cells. The first `skipped` of a line are no arcs."""
    done, stride = 0, 1 + int(code[2])
    for passage in _below_first(passages):
        lines = passage.lines()
        lines = lines[~lines.matching(r"^\s*[%#]", "%# \t")]
        left = max(n - done, 0)
        if len(extra := lines[left:].without("%")):
            raise extra.error(0, f"the METIS header promises only {n:,} vertices; if this is an edge list, give format")
        rows = split(lines[:left].without("%"))
        vertex, done = done + np.searchsorted(lines.numbers, rows.numbers), done + len(lines)
        bad = (rows.widths < skipped) | ((rows.widths - skipped) % stride != 0)
        rows.refuse(bad, f"expected the fields of format {code}")
        cells = replace(rows, starts=rows.starts + skipped, widths=rows.widths - skipped).one_by_one()
        source = np.repeat(vertex, (rows.widths - skipped) // stride).astype(np.uint32)
        yield source, cells[::stride].vertices(0, n), cells


def _one_sided(vertex: int, arcs: Iterator[tuple[Vertices, Vertices, Cells]], header: Lines) -> ValueError:
    """Name the first arc at `vertex` that is listed more often than its reverse."""
    counts: Counter[tuple[int, int]] = Counter()
    lines: dict[int, int] = {}
    for source, target, cells in arcs:
        if (near := (source == vertex) | (target == vertex)).any():
            counts.update(zip(source[near].tolist(), target[near].tolist(), strict=True))
            numbers = cells.numbers[:: len(cells) // len(source)]
            lines.update(zip(source[near].tolist(), numbers[near].tolist(), strict=True))
    for u, v in counts:
        if counts[u, v] > counts[v, u]:
            problem = f"vertex {u + 1} lists {v + 1}, but is not listed by it as often"
            return ValueError(f"{header.path}, line {lines[u]}: {problem}")
    return ValueError(f"{header.path}: changed while it was being read")


def read_matrix(
    passages: Iterator[Passage], admit: Callable[[Lines, int, int, int], None], largest: float = np.inf
) -> Matrix:
    """Read Matrix Market, whose values may be at most `largest` in size.

    `admit` sees the line of sizes, the shape and the number of entries before any is read, and may refuse.
    """
    banner, top, passages = _first_line(passages, "#")
    kinds = r"\s+matrix\s+(coordinate|array)\s+(real|double|integer|pattern)\s+(general|symmetric)\s*"
    if not len(banner) or not (match := re.fullmatch(MATRIX_BANNER.pattern + kinds, banner.line(0).lower())):
        expected = "'%%MatrixMarket matrix', coordinate or array, real, integer or pattern, and general or symmetric"
        raise top.error(0, f"expected {expected}")
    dense, pattern, general = match[1] == "array", match[2] == "pattern", match[3] == "general"
    header, _, passages = _first_line(passages, "%#")
    n, m, *entries = map(int, _sizes(header, 3 - dense, 3 - dense, "'rows columns" + " entries" * (not dense) + "'"))
    if not general:
        _check_square(header, n, m)
    promised, width = entries[0] if entries else n * m if general else n * (n + 1) // 2, 1 if dense else 3 - pattern
    admit(header, n, m, promised)

    def checked(passage: Passage, done: int) -> tuple[Run, int]:
        cells = split(passage.lines().without("%#"))
        cells.refuse(cells.widths != width, f"expected {width} fields")
        values = None if pattern else cells.reals(width - 1)
        if values is not None:
            cells.refuse(np.abs(values) > largest, f"expected a number of at most {largest:g} in size")
        if not dense:
            return Run(cells.vertices(0, n, "a row"), cells.vertices(1, m, "a column"), values), len(cells)
        places = np.arange(done, min(done + len(cells), promised))
        return Run(*_dense_places(places, n, general), None if values is None else values[: len(places)]), len(cells)

    def runs() -> Iterator[Run]:
        done = 0
        for passage in _below_first(passages):
            columns = None if dense else plain_columns(passage, SPACES, width, list(range(width)))
            plain = _plain_run(columns, n, m, largest)
            run, count = (plain, passage.line_count) if plain else checked(passage, done)
            done += count
            yield run
        _check_count(header, promised, done, "entries")

    return Matrix((n, m), not general, not pattern, banner, runs())


def _dense_places(places: NDArray[np.int64], n: int, general: bool) -> tuple[Vertices, Vertices]:
    """Return the rows and columns of consecutive entries. They go by columns; if symmetric, of the lower triangle."""
    if general or not len(places):
        columns, rows = np.divmod(places, max(n, 1))
    else:
        # Counted from the end, the columns have 1, 2, 3, ... entries.
        first = n - (math.isqrt(8 * (n * (n + 1) // 2 - 1 - int(places[0])) + 1) + 1) // 2
        starts = (
            np.append(0, np.cumsum(np.arange(n - first, max(n - first - len(places), 0), -1)))
            + first * (2 * n - first + 1) // 2
        )
        later = np.searchsorted(starts, places, "right") - 1
        columns, rows = first + later, first + later + places - starts[later]
    return rows.astype(np.uint32), columns.astype(np.uint32)


def _check_square(header: Lines, n: int, m: int) -> None:
    if n != m:
        raise header.error(0, f"the matrix must be square, but is {n:,} by {m:,}")


def read_matrix_market(text: Text, weighted: bool, admit: Admit) -> Numbered:
    """An entry that is not 0 is an edge from its row to its column. Only a ``general`` matrix is directed."""

    def admit_matrix(header: Lines, n: int, m: int, _: int) -> None:
        _check_square(header, n, m)
        admit(n, _origin(header))

    def edges(run: Run) -> Run:
        if run.weights is None:
            return run
        edge = run.weights != 0
        return Run(run.source[edge], run.target[edge], run.weights[edge] if weighted else None)

    matrix = read_matrix(text(), admit_matrix)
    if weighted and not matrix.has_values:
        raise _no_weights(matrix.banner)
    return Numbered(matrix.shape[0], not matrix.symmetric, map(edges, matrix.runs))


def read_dimacs(text: Text, weighted: bool, admit: Admit) -> Numbered:
    """After ``p kind n m`` come arcs (``a u v length``), edges (``e u v``) or, in PACE, bare edges (``u v``)."""
    header, top, passages = _first_line(text(), "cC#%")
    if not len(header) or not (problem := DIMACS_PROBLEM.fullmatch(header.line(0))):
        raise top.error(0, "expected a DIMACS or PACE header, 'p kind vertices edges'")
    n, m, no_edges = int(problem[2]), int(problem[3]), "cC#%nN"  # "n" lines describe vertices
    admit(n, _origin(header))
    line, _, passages = _first_line(_below_first(passages), no_edges)
    row = split(line).row(0) if len(line) else []
    tag = row[0].lower() if row else "a" * (problem[1].lower() == "sp")
    first = int(tag in ("a", "e"))
    width = max(first + 2, len(row)) if row else first + 3
    if weighted and width == first + 2:
        raise _no_weights(header)

    def plain(passage: Passage) -> Run | None:
        columns = plain_columns(passage, SPACES, width, list(range(first + 2 + weighted)))
        if columns is None or (first and not pc.all(pc.equal(columns[0], tag)).as_py()):
            return None
        return _plain_run(columns[first:], n, n)

    def checked(passage: Passage) -> Run:
        cells = split(passage.lines().without(no_edges))
        if first:
            tagged = true_where(pc.equal(pc.ascii_lower(cells.column(0)), tag))
            cells.refuse(~tagged, f"expected a line that starts with {tag!r}")
        cells.refuse(cells.widths != width, f"expected {width} fields")
        return Run(cells.vertices(first, n), cells.vertices(first + 1, n), cells.reals(first + 2) if weighted else None)

    def runs() -> Iterator[Run]:
        done = 0
        for passage in passages:
            run = plain(passage) or checked(passage)
            done += len(run.source)
            yield run
        _check_count(header, m, done, "edges")

    return Numbered(n, tag == "a", runs())


READERS = {"metis": read_metis, "mtx": read_matrix_market, "dimacs": read_dimacs}
