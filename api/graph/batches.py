"""Chooses the arcs of a partition that send in a round, and uploads them in batches, sorted by head and then by tail.

If the partition fits in memory, it is sorted once, and an index by tail finds the arcs of few senders without a scan.
Otherwise each round reads, filters and sorts it again, block by block.
"""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.data.partitions.parts import GraphPartition
from coresift.data.partitions.streaming import run_length
from coresift.kernels.edges import NO_WEIGHTS, Arcs
from coresift.kernels.edges.host import arcs
from coresift.kernels.hardware import Hardware
from coresift.kernels.sparse import CSR, CSRBlock, sorts
from coresift.kernels.sparse.cuts import cut_blocks
from coresift.kernels.types import I64Array, Vertices

INDEX_BYTES = 24  # for each arc, beside its row: its head, its entry in the index by tail, and a round's choice of arcs
MIN_SCAN_SHARE = 1 / 32  # of the vertices: the arcs of more senders take longer to look up and sort than all to scan
MIN_SCAN_SENDERS = 1024  # for fewer, neither way takes long


class ArcBatch(NamedTuple):
    """All the chosen arcs into some vertices."""

    arcs: Arcs
    """On the device. The heads are empty unless they were asked for."""
    receivers: Vertices
    offsets: I64Array
    """Receiver i has the arcs from ``offsets[i]`` up to ``offsets[i + 1]``: at least one."""


class Batcher:
    """The arcs of one partition. `fit` must be called before `choose`.

    `on_sort` is called for each sort, with the name of the index if that is kept.
    """

    def __init__(
        self, partition: GraphPartition, hardware: Hardware, with_heads: bool, on_sort: Callable[[str | None], None]
    ) -> None:
        self._partition = partition
        self._edges = partition.edges
        self._hardware = hardware
        self._with_heads = with_heads
        self._on_sort = on_sort

    def fit(self, free_bytes: int, max_batch_arcs: int) -> None:
        """Size blocks and batches for the free memory, and drop the batches of an earlier size."""
        self._all_batches: list[ArcBatch] | None = None
        self._run_size = run_length(free_bytes)
        self._batch_size = min(self._run_size, max_batch_arcs)
        block_size = free_bytes // (2 * (self._edges.sorting_bytes + INDEX_BYTES))
        self._blocks = cut_blocks(self._partition.counts, block_size, self._partition.vertices.start)

    def choose(self, senders: I64Array | None, receivers: I64Array) -> Iterator[list[ArcBatch]]:
        """Yield the batches of each block: the arcs out of `senders`, or all if None, and those into `receivers`."""
        if len(self._blocks) > 1:
            yield from self._stream(senders, receivers)
        elif senders is not None:
            yield self._look_up(senders, receivers)
        else:
            if self._all_batches is None:
                self._all_batches = self._cut_block(self._by_head)
            yield self._all_batches

    @functools.cached_property
    def _by_head(self) -> CSRBlock:
        self._on_sort("by head")
        vertices = self._partition.vertices
        return self._edges.adjacency(vertices.start, vertices.stop, self._partition.direction, self._run_size)

    @functools.cached_property
    def _arcs(self) -> Arcs:
        """The entries of `_by_head`, with the head of each spelt out."""
        first, rows = self._by_head
        heads = np.repeat(np.arange(first, first + rows.n, dtype=np.uint32), rows.counts)
        return Arcs(rows.columns, heads, rows.values)

    @functools.cached_property
    def _by_tail(self) -> tuple[CSR, I64Array]:
        """A row for each vertex of the graph, of which only the offsets count, and each entry's index in `_arcs`."""
        self._on_sort("by tail")
        tails = self._arcs.tails
        offsets = sorts.offsets_of(tails, self._edges.n)
        return CSR(offsets, tails, NO_WEIGHTS), sorts.group_by_key(tails, offsets, np.arange(len(tails)))

    def _masks(self, senders: I64Array, receivers: I64Array) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        sending, receiving = np.zeros((2, self._edges.n), np.bool_)
        sending[senders] = True
        receiving[receivers] = True
        return sending, receiving

    def _chooser(self, senders: I64Array, receivers: I64Array) -> Callable[[Arcs], NDArray[np.bool_]]:
        """Return a function that says which of some arcs are chosen."""
        sending, receiving = self._masks(senders, receivers)
        return lambda run: sending[run.tails] | receiving[run.heads] if len(receivers) else sending[run.tails]

    def _chosen_arcs(self, senders: I64Array, receivers: I64Array) -> I64Array:
        """Return their ascending indices in `_arcs`."""
        by_tail, arc_indices = self._by_tail
        chosen = arc_indices[sorts.entries_of(by_tail, senders)[1]]
        if len(receivers):
            first, by_head = self._by_head
            chosen = np.union1d(chosen, sorts.entries_of(by_head, receivers - first)[1])
        return np.sort(chosen)

    def _look_up(self, senders: I64Array, receivers: I64Array) -> list[ArcBatch]:
        """Find the chosen arcs among those that are kept sorted: by a scan if there are many, else by the indices."""
        if len(senders) > max(MIN_SCAN_SHARE * self._edges.n, MIN_SCAN_SENDERS):
            return self._cut_block(arcs.chosen_rows(self._by_head, *self._masks(senders, receivers)))
        tails, heads, weights = arcs.take(self._arcs, self._chosen_arcs(senders, receivers))
        starts = np.flatnonzero(np.append(True, heads[1:] != heads[:-1])[: len(heads)])
        return self._cut(heads[starts], CSR(np.append(starts, len(heads)), tails, weights))

    def _stream(self, senders: I64Array | None, receivers: I64Array) -> Iterator[list[ArcBatch]]:
        """Find the chosen arcs by reading all of them."""
        is_chosen = None if senders is None else self._chooser(senders, receivers)
        for first, last in self._blocks:
            runs = self._edges.arcs_into(first, last, self._partition.direction, self._run_size)
            if is_chosen:
                runs = (arcs.take(run, is_chosen(run)) for run in runs)
            self._on_sort(None)
            yield self._cut_block(arcs.sort_by_head(runs, first, last))

    def _cut_block(self, block: CSRBlock) -> list[ArcBatch]:
        """Like `_cut`, for rows that may be empty."""
        filled = np.flatnonzero(block.rows.counts)
        offsets = np.append(0, block.rows.offsets[filled + 1])
        return self._cut((filled + block.first).astype(np.uint32), block.rows._replace(offsets=offsets))

    def _cut(self, receivers: Vertices, rows: CSR) -> list[ArcBatch]:
        """Cut rows of tails, one for each receiver and none empty, into batches, and upload them."""

        def upload(first: int, last: int) -> ArcBatch:
            own = rows.run(first, last)
            heads = np.repeat(receivers[first:last], own.counts) if self._with_heads else receivers[:0]
            on_device = Arcs(own.columns, heads, own.values).mapped(self._hardware.upload)
            return ArcBatch(on_device, receivers[first:last], own.offsets)

        return [upload(first, last) for first, last in cut_blocks(rows.counts, self._batch_size)]
