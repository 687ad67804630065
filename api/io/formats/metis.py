"""METIS: line v below the header lists the neighbours of vertex v, so each edge stands at both its ends.

An empty line is a vertex without neighbours.
"""

import re
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from coresift.data.errors import InputError, Option
from coresift.data.table import Source, Table, on_lines
from coresift.io.formats import numbered
from coresift.io.rows import Rows, split
from coresift.io.text import TextFile
from coresift.kernels.types import I64Array

ARC_BYTES = 40  # in text, at most. A hub's line grows with the vertices, so it comes on top of the memory limit.

_SYNTAX = numbered.plain_syntax("%#")


def _hashed(low: I64Array, high: I64Array) -> NDArray[np.uint64]:
    """Return the finalizer of SplitMix64 of each pair."""
    mixed = (low << 32 | high).astype(np.uint64)
    for shift, factor in [(30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)]:
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    return mixed


def _arcs(file: TextFile, header: Rows, n: int, code: str, skipped: int) -> Iterator[Table]:
    """Yield the arcs below the header. The first `skipped` cells of a line describe its vertex."""
    stride, n_other_lines = 1 + int(code[2]), int(header.lines[0])
    for block in file.blocks(n_other_lines + 1, long_line=ARC_BYTES * n):
        rows = split(block, _SYNTAX)
        owners = (rows.lines - n_other_lines - np.cumsum(rows.is_comment))[~rows.is_comment]
        n_other_lines += int(rows.is_comment.sum())
        rows = rows[~rows.is_comment]
        if (extra := owners > n).any():
            problem = f"the METIS header promises only {n:,} vertices; if this is an edge list, pass "
            raise rows.error(int(extra.argmax()), problem, Option("format", "edges"))
        degrees, left_over = np.divmod(rows.widths - skipped, stride)
        rows.refuse((degrees < 0) | (left_over != 0), f"expected the fields of format {code}")
        firsts = np.repeat(rows.starts + skipped - stride * (np.cumsum(degrees) - degrees), degrees)
        cells, lines = firsts + stride * np.arange(len(firsts)), np.repeat(rows.lines, degrees)
        columns = {i: rows.cells.take(cells + i) for i in range(stride)}
        table = Table(file.path, ["neighbour", "weight"], columns, len(cells), on_lines(file.path, lines))
        ends = [pa.array(np.repeat(owners, degrees)), numbered.vertices(table, 0, n)]
        yield numbered.entries(table, ends + list(columns.values())[1:])


def _one_sided(vertex: int, arcs: Iterator[Table], header: Rows) -> InputError:
    """Name the first arc at `vertex` that is listed more often than its reverse."""
    counts: Counter[tuple[int, int]] = Counter()
    locations = {}
    for table in arcs:
        source, target = np.asarray(table.columns[0]), np.asarray(table.columns[1])
        for row in np.flatnonzero((source == vertex) | (target == vertex)).tolist():
            counts[int(source[row]), int(target[row])] += 1
            locations[int(source[row])] = table.locate(row)
    for u, v in counts:
        if counts[u, v] > counts[v, u]:
            return locations[u].error(f"vertex {u} lists {v}, but is not listed by it as often")
    return header.error(0, "the file changed while it was being read")


def open_source(file: TextFile, name: str) -> Source:
    header = numbered.first_rows(file, _SYNTAX)[:1]
    words = numbered.stated_sizes(header, 2, 4, "a METIS header, 'vertices edges [format [constraints]]'")
    n, m, code = int(words[0]), int(words[1]), "".join(words[2:3]).zfill(3)
    numbered.check_vertices(header, n)
    if not re.fullmatch("[01]{3}", code):
        raise header.error(0, f"the METIS format code must be up to three digits 0 or 1, not {code!r}")
    n_vertex_weights = min(int(words[3]), 2**31) if len(words) > 3 else 1
    skipped = int(code[0]) + int(code[1]) * n_vertex_weights

    def read() -> Iterator[Table]:
        # Each arc adds a hash of its edge at one end and takes it from the other, so that its reverse cancels it.
        balance = np.zeros(n + 1, np.uint64)
        n_arcs, loops = 0, []
        for table in _arcs(file, header, n, code, skipped):
            source, target = np.asarray(table.columns[0]), np.asarray(table.columns[1])
            hashes = _hashed(np.minimum(source, target), np.maximum(source, target))
            np.add.at(balance, source, hashes)
            np.subtract.at(balance, target, hashes)
            n_arcs += table.n_rows
            if (is_loop := source == target).any():
                loops.append(table.take(is_loop))
            yield table.take(source < target)
        # Only the count shows whether the file lists a loop once or twice.
        step = 1 if n_arcs + sum(table.n_rows for table in loops) == 2 * m else 2
        if step == 2:
            numbered.check_count(header, 2 * m, n_arcs, "neighbours, two for each edge")
        yield from (table.take(np.arange(0, table.n_rows, step)) for table in loops)
        if balance.any():
            raise _one_sided(int((balance != 0).argmax()), _arcs(file, header, n, code, skipped), header)

    return numbered.numbered_source(file, name, read, (n, n), code[2] == "1", directed=False)
