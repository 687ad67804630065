"""The CPU twin of the batched BFS."""

import threading
from typing import Any

import numpy as np

from coresift.kernels.bfs import NO_VERTICES, Adjacency, Side, Tick
from coresift.kernels.bfs.cpu.counters import Counters, new_counters
from coresift.kernels.bfs.cpu.epilogues import ARRIVAL_SUMS, LEVEL_SUMS, SHORTCUTS
from coresift.kernels.bfs.cpu.lengths import Measurer as Measurer
from coresift.kernels.bfs.cpu.levels import FIRST, OPEN_COST, Batch, advancer, batch_bytes, new_batch
from coresift.kernels.bfs.cpu.tiles import tiles_bytes, tiles_of
from coresift.kernels.bfs.host.pairs import pairs_of, shares_for, slots_of
from coresift.kernels.hardware import Hardware
from coresift.kernels.masks import LANES
from coresift.kernels.memory import require
from coresift.kernels.types import I64Array, Vertices

ARCS_PER_RETURN = 20_000_000  # about 0.05 s between chances to show progress and to stop


class Searcher:
    """Each thread searches in a batch of its own. Threads wait their turn when memory has no room for another."""

    def __init__(self, graph: Adjacency, hardware: Hardware) -> None:
        memory, shared, each = hardware.free_memory(), graph.nbytes + tiles_bytes(graph), batch_bytes(graph.n)
        require(shared + each, memory, f"searching {graph.n:,} vertices")
        self._graph = graph
        self._tiles = tiles_of(graph)
        self._room = threading.Semaphore((memory - shared) // each)
        self._idle: list[tuple[Batch, Counters]] = []

    def refresh(self, changed: Vertices) -> None:
        self._tiles = tiles_of(self._graph)

    def _search(self, epilogue: int, sources: Vertices, common: Vertices, output: Any, tick: Tick) -> None:
        with self._room:
            try:
                batch, counters = self._idle.pop()
            except IndexError:
                batch, counters = new_batch(self._graph.n, self._tiles), new_counters()
            batch.state[FIRST], batch.state[OPEN_COST] = 0, self._tiles.cost.sum()
            while (first := batch.state[FIRST]) < len(sources):
                advancer(epilogue)(batch, counters, self._graph, self._tiles, sources, common, output, ARCS_PER_RETURN)
                tick(int(batch.state[FIRST] - first))
            self._idle.append((batch, counters))  # not after an exception, which leaves it in mid-search

    def level_sums(self, sources: Vertices, unit: int, tick: Tick, common: Vertices = NO_VERTICES) -> I64Array:
        sums = np.zeros((3, len(sources)), np.int64)
        self._search(LEVEL_SUMS, sources, common, (sums, unit), tick)
        return sums

    def arrival_sums(self, sources: Vertices, unit: int, tick: Tick) -> I64Array:
        sums = np.zeros((3, self._graph.n), np.int64)
        self._search(ARRIVAL_SUMS, sources, NO_VERTICES, (sums, unit), tick)
        return sums

    def shortcuts(self, sources: Side, targets: Side, unit: int, tick: Tick) -> tuple[I64Array, I64Array]:
        pairs, slots = (
            pairs_of(sources, targets, shares_for(self._graph.n, sources, targets, unit)),
            slots_of(targets, self._graph.n),
        )
        lanes = np.lexsort((sources.depths, np.arange(len(sources.depths)) // LANES))
        self._search(SHORTCUTS, sources.vertices[lanes], NO_VERTICES, (pairs, lanes, slots), tick)
        return pairs.source_changes, pairs.target_changes
