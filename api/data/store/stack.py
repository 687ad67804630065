"""Several runs, read as one: in blocks of rows, or by looking edges up."""

import functools
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.data.store import properties
from coresift.data.store.properties import Columns, Schema
from coresift.data.store.runs import Run
from coresift.dispatch.settings import current
from coresift.kernels.store import ANY_TYPE, OUT, Entries, rows, table_of
from coresift.kernels.types import I64Array

BLOCK_ENTRIES = 2**16  # so that their keys stay in cache
MIN_BLOCK_ENTRIES, BLOCK_ENTRY_BYTES = 2**10, 512  # under a memory limit, of which a block takes a tenth
ROWS_FOR_A_CALL = 2**10  # can be read in the time that it takes to fetch a single one


class Stack:
    """Runs among `n` vertices, oldest first. It never changes, and any threads may read it."""

    def __init__(self, runs: Sequence[Run], n: int) -> None:
        self.runs, self.n = list(runs), n

    def __reduce__(self) -> tuple[Any, ...]:
        return Stack, (self.runs, self.n)

    @functools.cached_property
    def table(self) -> I64Array:
        return table_of([run.sides for run in self.runs])

    def verify(self, mapped_only: bool = False) -> None:
        for run in self.runs:
            run.verify(mapped_only)

    def blocks(
        self, side: int, first: int = 0, last: int | None = None, edge_type: int = ANY_TYPE, keep_all: bool = False
    ) -> Iterator[Entries]:
        """Yield the edges of a type in some rows, in order; or with `keep_all`, the newest entries of any kind.

        No block is empty, and no row is spread over two.
        """
        sides, last = self.table[side], self.n if last is None else last
        work = np.empty((rows.MERGE_BUFFERS, 0), np.int64)
        fitting = max((current().memory_limit or sys.maxsize) // BLOCK_ENTRY_BYTES, MIN_BLOCK_ENTRIES)
        while first < last:
            self.verify(mapped_only=True)
            end, size = rows.block_from(sides, first, last, min(BLOCK_ENTRIES, fitting))
            if size > work.shape[1]:
                work = np.empty((rows.MERGE_BUFFERS, size + size // 8), np.int64)
            out = Entries(np.empty(size, np.uint32), np.empty(size, np.uint32), np.empty(size, np.uint16))
            if size and (count := rows.merge_rows(sides, first, end, edge_type, keep_all, work, out)):
                yield out.take(slice(count))
            first = end

    def rows_at(self, side: int, vertices: I64Array, edge_type: int = ANY_TYPE) -> Entries:
        """Return the edges of a type in the rows of some distinct vertices, which ascend."""
        if len(vertices) <= self.n // ROWS_FOR_A_CALL + 1:
            ranges = [(vertex, vertex + 1) for vertex in vertices.tolist()]
            return Entries.joined([block for span in ranges for block in self.blocks(side, *span, edge_type)])
        wanted = np.zeros(self.n, np.bool_)
        wanted[vertices] = True
        blocks = self.blocks(side, int(vertices[0]), int(vertices[-1]) + 1, edge_type)
        return Entries.joined([block.take(wanted[block.rows]) for block in blocks])

    @functools.cached_property
    def _starts(self) -> I64Array:
        """The place of each run's first entry."""
        return np.cumsum([0, *(run.size for run in self.runs)])

    def locate(self, edges: Entries) -> I64Array:
        """Return the place of each edge among the entries of all runs, or −1. Its rows are sources."""
        places = np.empty(len(edges.rows), np.int64)
        rows.locate(self.table[OUT], edges, self._starts[-2::-1].copy(), places)
        return places

    def linked(self, pairs: Entries, edge_type: int) -> NDArray[np.bool_]:
        """Return which pairs of a source and a target have an edge of a type."""
        linked = np.zeros(len(pairs.rows), np.bool_)
        rows.mark_linked(self.table[OUT], pairs, edge_type, linked)
        return linked

    @functools.cached_property
    def _pieces(self) -> tuple[I64Array, list[Columns]]:
        """The place at which each piece of properties starts, and the pieces. The first is for the place −1."""
        starts: list[int] = [-1]
        pieces: list[Columns] = [{}]
        for start, run in zip(self._starts.tolist(), self.runs, strict=False):
            for piece in run.pieces or [{}]:
                starts.append(start)
                pieces.append(piece)
                start += len(next(iter(piece.values()), ()))
        return np.array(starts), pieces

    def properties_at(self, places: I64Array, schema: Schema) -> Columns:
        """Return the properties of a schema at some places. At −1, all are missing."""
        if not schema or not len(places):
            return properties.joined([], schema)
        starts, pieces = self._pieces
        owners = starts.searchsorted(places, "right") - 1
        order = rows.stable_order(owners)
        found = []
        for group in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1):
            owner = owners[group[0]]
            wanted = {name: column for name, column in pieces[owner].items() if name in schema}
            found.append(
                properties.conformed(properties.taken(wanted, places[group] - starts[owner]), len(group), schema)
            )
        if len(found) == 1:
            return found[0]
        inverse = np.empty_like(order)
        inverse[order] = np.arange(len(order))
        return properties.taken(properties.joined(found, schema), inverse)

    def edge(self, source: int, target: int, edge_type: int, schema: Schema) -> dict[str, Any] | None:
        """Return the properties that one edge has, far sooner than `properties_of`; or None if it is not there."""
        run, entry = rows.locate_one(self.table, source, target, edge_type)
        if run == rows.ABSENT:
            return None
        if not self.runs[-1 - run].pieces:
            return {}
        starts, pieces = self._pieces
        place = self._starts[-2 - run] + entry
        owner = starts.searchsorted(place, "right") - 1
        return properties.row_of(pieces[owner], int(place - starts[owner]), schema)

    def properties_of(self, edges: Entries, schema: Schema) -> Columns:
        return self.properties_at(self.locate(edges), schema) if schema else {}

    def count_edges(self) -> int:
        """Return the number of edges. Only the entries of runs that were never counted are looked up."""
        total = 0
        for number, run in enumerate(self.runs):
            if run.gain is None:
                older = Stack(self.runs[:number], self.n)
                blocks = Stack([run], self.n).blocks(OUT, keep_all=True) if number else ()
                n_hidden = sum(int(np.count_nonzero(older.locate(block) >= 0)) for block in blocks)
                run.gain = run.size - run.n_deleted - n_hidden
            total += run.gain
        return total
