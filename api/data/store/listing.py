"""Tables of a store's edges, with their properties."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from coresift.data import frames
from coresift.data.ids import object_array
from coresift.data.store.catalog import Manifest
from coresift.data.store.properties import Columns
from coresift.data.store.snapshots import RunEdges
from coresift.data.store.stack import Stack
from coresift.dispatch.settings import current
from coresift.kernels.store import IN, OUT, Entries

CELL_BYTES = 32  # in a table, with the copies on the way to it


def table_of(ids: dict[str, NDArray[Any]], columns: Columns) -> pa.Table:
    """Return a table of labels or types, and then of properties."""
    first = frames.to_frame(ids, "pyarrow")
    return pa.table(dict(zip(first.column_names, first.columns, strict=True)) | columns)


class EdgeListing(NamedTuple):
    """The edges of a type at one vertex, or at all, as they were at one moment. Reading them needs no lock."""

    stack: Stack
    labels: NDArray[Any]
    manifest: Manifest
    vertex: int | None
    direction: int
    edge_type: int

    def _of_vertex(self) -> Entries:
        row = np.array([self.vertex])
        found = [] if self.direction == IN else [self.stack.rows_at(OUT, row, self.edge_type)]
        if self.direction != OUT:
            into = self.stack.rows_at(IN, row, self.edge_type).reversed()
            found.append(into.take(into.rows != into.neighbors) if found else into)  # a loop is listed once
        return Entries.joined(found)

    def _require(self, count: int) -> None:
        n_columns = 3 + len(self.manifest["edge_properties"])
        current().require(CELL_BYTES * n_columns * count, f"a table of {count:,} edges")

    def _table(self, edges: Entries) -> pa.Table:
        ids = {"source": self.labels[edges.rows], "target": self.labels[edges.neighbors]}
        if len(types := self.manifest["types"]) > 1:
            ids["type"] = object_array(types)[edges.tags >> 1]
        return table_of(ids, self.stack.properties_of(edges, self.manifest["edge_properties"]))

    def table(self) -> pa.Table:
        if self.vertex is not None:
            return self._table(self._of_vertex())
        every = RunEdges(self.stack, self.edge_type, {}, directed=True)
        self._require(len(every))
        return self._table(Entries.joined(list(every.entries())))

    def sample(self, n: int, rng: np.random.Generator) -> pa.Table:
        """Draw by position in sorted order, so that it does not matter which runs the edges are in."""

        def draw(count: int) -> NDArray[np.int64]:
            self._require(min(n, count))
            return np.sort(rng.choice(count, min(n, count), replace=False, shuffle=False))

        if self.vertex is not None:
            own = self._of_vertex()
            drawn = own.take(draw(len(own.rows)))
        else:
            every = RunEdges(self.stack, self.edge_type, {}, directed=True)
            drawn = every.entries_at(draw(len(every)))
        return self._table(drawn.take(rng.permutation(len(drawn.rows))))
