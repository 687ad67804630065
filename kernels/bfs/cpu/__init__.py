"""The CPU backend: gives each thread a batch, and runs the kernel of `levels` on it."""

from typing import Any

import numpy as np

from coresift.kernels.bfs import NO_VERTICES, Adjacency, EdgeSide, Tick
from coresift.kernels.bfs.cpu.batches import BatchPool
from coresift.kernels.bfs.cpu.counters import LaneCounters, new_counters
from coresift.kernels.bfs.cpu.epilogues import ARRIVAL_SUMS, LEVEL_SUMS, SHORTCUTS, Leaves
from coresift.kernels.bfs.cpu.lengths import LengthSearcher as LengthSearcher
from coresift.kernels.bfs.cpu.levels import FIRST, LAST_LEVEL, OPEN_COST, Batch, batch_bytes, level_kernel, new_batch
from coresift.kernels.bfs.cpu.paths import PathCounter as PathCounter
from coresift.kernels.bfs.cpu.tiles import tile_bits, tiles_bytes, tiles_of
from coresift.kernels.bfs.host.pairs import harmonic_terms_for, new_pairs, slots_of
from coresift.kernels.hardware import Hardware
from coresift.kernels.masks import LANES
from coresift.kernels.memory import require
from coresift.kernels.types import I64Array, U32Array, Vertices

ARCS_PER_RETURN = 20_000_000  # about 0.05 s between chances to show progress and to stop


class Searcher:
    """Implements `bfs.Searcher`. Each thread searches in a batch of its own, and waits if no more batches fit."""

    def __init__(self, graph: Adjacency, leaves: U32Array, hardware: Hardware, cutoff: float) -> None:
        free_bytes = hardware.free_memory()
        shared_bytes = graph.nbytes + leaves.nbytes + tiles_bytes(graph)
        thread_bytes = batch_bytes(graph.n)
        require(shared_bytes + thread_bytes, free_bytes, f"searching {graph.n:,} vertices")
        self._graph = graph
        self._last_level = int(min(cutoff, graph.n))
        self._tiles = tiles_of(graph)
        self._leaves = Leaves(leaves, tile_bits(leaves > 0, graph.n))
        self._pool: BatchPool[tuple[Batch, LaneCounters]] = BatchPool((free_bytes - shared_bytes) // thread_bytes)

    def refresh(self, changed: Vertices) -> None:
        self._tiles = tiles_of(self._graph)

    def _allocate(self) -> tuple[Batch, LaneCounters]:
        return new_batch(self._graph.n, self._tiles), new_counters()

    def _search(self, epilogue: int, sources: Vertices, common: Vertices, output: Any, tick: Tick) -> None:
        """Search from all `sources`. The epilogue adds to `output`, which has the form that it asks for."""
        advance = level_kernel(epilogue)
        with self._pool.borrow(self._allocate) as (batch, counters):
            batch.state[FIRST] = 0
            batch.state[LAST_LEVEL] = self._last_level
            batch.state[OPEN_COST] = self._tiles.cost.sum()
            while batch.state[FIRST] < len(sources):
                finished = batch.state[FIRST]
                advance(batch, counters, self._graph, self._tiles, sources, common, output, ARCS_PER_RETURN)
                tick(int(batch.state[FIRST] - finished))

    def level_sums(self, sources: Vertices, unit: int, tick: Tick, common: Vertices = NO_VERTICES) -> I64Array:
        sums = np.zeros((4 if len(self._leaves.weight) else 3, len(sources)), np.int64)
        self._search(LEVEL_SUMS, sources, common, (sums, unit, self._leaves), tick)
        return sums

    def arrival_sums(self, sources: Vertices, unit: int, tick: Tick) -> I64Array:
        sums = np.zeros((3, self._graph.n), np.int64)
        self._search(ARRIVAL_SUMS, sources, NO_VERTICES, (sums, unit), tick)
        return sums

    def shortcuts(self, sources: EdgeSide, targets: EdgeSide, unit: int, tick: Tick) -> tuple[I64Array, I64Array]:
        pairs = new_pairs(sources, targets, harmonic_terms_for(self._graph.n, sources, targets, unit))
        slots = slots_of(targets, self._graph.n)
        # Within each batch, order the sources by depth, so that `credit_lanes` can stop at the first that is too deep.
        lanes = np.lexsort((sources.depths, np.arange(len(sources.depths)) // LANES))
        self._search(SHORTCUTS, sources.vertices[lanes], NO_VERTICES, (pairs, lanes, slots), tick)
        return pairs.source_changes, pairs.target_changes
