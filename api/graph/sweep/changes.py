"""Adds and removes edges between passes. The edges that stay keep their order, and new ones follow them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.data.partitions.edges import MemoryEdges
from coresift.data.partitions.streaming import pieces, run_length
from coresift.graph.sweep.scratch import ScratchColumn
from coresift.graph.sweep.working_copy import EdgeTable
from coresift.kernels import disk
from coresift.kernels.edges import NO_WEIGHTS, Arcs
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.sweep import Flags, NewEdges

Columns = list[NDArray[Any]]
"""Sources and targets, and then the weights and the values of edges that have them."""


def _columns(sources: Any, targets: Any, weights: Any, values: Any, weighted: bool) -> Columns:
    return [sources, targets, *([weights] if weighted else []), *([] if values is None else [values])]


def new_buffer(table: EdgeTable, size: int) -> NewEdges:
    """Return room for so many more edges like those of a table."""
    values = None if table.values is None else np.zeros((size, *table.values.shape[1:]), table.values.dtype)
    adders, sources, targets = np.zeros((3, size), np.uint32)
    return NewEdges(adders, sources, targets, np.zeros(size), values)


class AddedEdges:
    """The edges that a pass has added so far. They wait on disk, since nothing bounds their number."""

    def __init__(self, weighted: bool) -> None:
        self._weighted = weighted
        self._files: list[ScratchColumn] = []
        self.size = 0

    def append(self, edges: NewEdges) -> None:
        columns = _columns(edges.sources, edges.targets, edges.weights, edges.values, self._weighted)
        self._files = self._files or [ScratchColumn(column.dtype, column.shape[1:]) for column in columns]
        for file, column in zip(self._files, columns, strict=True):
            file.write(self.size, column)
        self.size += len(edges.sources)

    def runs(self, size: int) -> Iterator[Columns]:
        for first in range(0, self.size, size):
            yield [file.read(first, min(first + size, self.size)) for file in self._files]

    def close(self) -> None:
        """Forget them all."""
        while self._files:
            self._files.pop().close()
        self.size = 0


def changed(
    table: EdgeTable, removed: Flags | None, added: AddedEdges, free_bytes: int, thread_pool: ThreadPool
) -> EdgeTable:
    """Return the table of the next pass: in memory if its working copy fits beside it, and otherwise mapped."""
    edges = table.edges
    n_removed = 0 if removed is None else sum(map(np.count_nonzero, pieces(removed)))
    size = len(edges) - int(n_removed) + added.size
    zeros: Any = np.zeros if table.fits(2 * max(size, len(edges)), free_bytes) else disk.mapped
    weights = zeros((size,), np.float64) if edges.weighted else NO_WEIGHTS
    stored = Arcs(zeros((size,), np.uint32), zeros((size,), np.uint32), weights)
    values = None if table.values is None else zeros((size, *table.values.shape[1:]), table.values.dtype)
    run_size = run_length(free_bytes // (1 + table.value_bytes // 64))

    def runs() -> Iterator[Columns]:
        for ids, run in table.numbered_runs(run_size):
            columns = _columns(*run, None if table.values is None else table.values[ids], edges.weighted)
            yield columns if removed is None else [column[~removed[ids]] for column in columns]
        yield from added.runs(run_size)

    first = 0
    for columns in runs():
        for out, column in zip(_columns(*stored, values, edges.weighted), columns, strict=True):
            out[first : first + len(column)] = column
        first += len(columns[0])
        thread_pool.tick(0)
    return EdgeTable(MemoryEdges(edges.n, stored, edges.directed, edges.weighted), values)
