"""The CPU twin of the batched BFS."""

import threading
from collections.abc import Callable

import numpy as np

from coresift.kernels.bfs import Adjacency, Integers, Vertices
from coresift.kernels.bfs.cpu.counters import Counters, new_counters
from coresift.kernels.bfs.cpu.levels import FIRST, Batch, advance, batch_bytes, new_batch
from coresift.kernels.bfs.cpu.tiles import tiles_bytes, tiles_of
from coresift.kernels.hardware import Hardware
from coresift.kernels.memory import require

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

    def level_sums(self, sources: Vertices, unit: int, tick: Callable[[int], None]) -> Integers:
        sums = np.zeros((3, len(sources)), np.int64)
        with self._room:
            try:
                batch, counters = self._idle.pop()
            except IndexError:
                batch, counters = new_batch(self._graph.n, self._tiles), new_counters()
            batch.state[FIRST] = 0
            while (first := batch.state[FIRST]) < len(sources):
                advance(batch, counters, self._graph, self._tiles, sources, unit, sums, ARCS_PER_RETURN)
                tick(int(batch.state[FIRST] - first))
            self._idle.append((batch, counters))  # not after an exception, which leaves it in mid-search
        return sums
