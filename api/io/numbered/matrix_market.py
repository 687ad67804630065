"""Matrix Market, sparse or dense, as a matrix or as a graph."""

import math
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.io.cells import SPACES, split
from coresift.io.numbered.header import below_first, check_count, first_line, no_weights, origin_of, stated_sizes
from coresift.io.numbered.runs import Admit, Numbered, Run, plain_run
from coresift.io.passages import Passage, Text
from coresift.io.plain import plain_columns
from coresift.io.text import Lines
from coresift.kernels.types import Vertices

MATRIX_BANNER = re.compile(r"\s*%+\s*matrixmarket", re.IGNORECASE)


class Matrix(NamedTuple):
    """The entries that a Matrix Market file stores."""

    shape: tuple[int, int]
    symmetric: bool
    has_values: bool
    banner: Lines
    runs: Iterator[Run]


def read_matrix(
    passages: Iterator[Passage], admit: Callable[[Lines, int, int, int], None], largest: float = np.inf
) -> Matrix:
    """Read Matrix Market, whose values may be at most `largest` in size.

    `admit` sees the line of sizes, the shape and the number of entries before any is read, and may refuse.
    """
    banner, top, passages = first_line(passages, "#")
    kinds = r"\s+matrix\s+(coordinate|array)\s+(real|double|integer|pattern)\s+(general|symmetric)\s*"
    if not len(banner) or not (match := re.fullmatch(MATRIX_BANNER.pattern + kinds, banner.line(0).lower())):
        expected = "'%%MatrixMarket matrix', coordinate or array, real, integer or pattern, and general or symmetric"
        raise top.error(0, f"expected {expected}")
    dense, pattern, general = match[1] == "array", match[2] == "pattern", match[3] == "general"
    header, _, passages = first_line(passages, "%#")
    form = "'rows columns'" if dense else "'rows columns entries'"
    n, m, *entries = map(int, stated_sizes(header, 3 - dense, 3 - dense, form))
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
        for passage in below_first(passages):
            columns = None if dense else plain_columns(passage, SPACES, width, list(range(width)))
            plain = plain_run(columns, n, m, largest)
            run, count = (plain, passage.line_count) if plain else checked(passage, done)
            done += count
            yield run
        check_count(header, promised, done, "entries")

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
        admit(n, origin_of(header))

    def edges(run: Run) -> Run:
        if run.weights is None:
            return run
        edge = run.weights != 0
        return Run(run.source[edge], run.target[edge], run.weights[edge] if weighted else None)

    matrix = read_matrix(text(), admit_matrix)
    if weighted and not matrix.has_values:
        raise no_weights(matrix.banner)
    return Numbered(matrix.shape[0], not matrix.symmetric, map(edges, matrix.runs))
