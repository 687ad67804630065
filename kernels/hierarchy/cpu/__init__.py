"""The CPU backend: each thread sweeps for one batch of sources at a time, with the kernel of `sweeps`."""

import numpy as np

from coresift.kernels.bfs import Tick
from coresift.kernels.bfs.cpu.batches import BatchPool
from coresift.kernels.hardware import Hardware
from coresift.kernels.hierarchy import Hierarchy, Terms
from coresift.kernels.hierarchy.cpu.batch import Batch, batch_bytes, new_batch
from coresift.kernels.hierarchy.cpu.epilogues import DISTANCES, INVERSES, NEAR_DISTANCES, QUOTIENTS
from coresift.kernels.hierarchy.cpu.sweeps import sweep_kernel
from coresift.kernels.memory import require
from coresift.kernels.types import F64Array, Vertices

ARCS_PER_RETURN = 2_000_000  # about 0.05 s between chances to show progress and to stop


class Sweeper:
    """Implements `hierarchy.Sweeper`. Each thread has a batch of its own, and waits if no more batches fit."""

    def __init__(self, hierarchy: Hierarchy, terms: Terms, hardware: Hardware) -> None:
        free_bytes = hardware.free_memory()
        thread_bytes = batch_bytes(hierarchy.height)
        require(hierarchy.nbytes + thread_bytes, free_bytes, f"sweeping {hierarchy.n:,} vertices")
        self._hierarchy = hierarchy
        self._terms = terms
        self._pool: BatchPool[Batch] = BatchPool((free_bytes - hierarchy.nbytes) // thread_bytes)
        if terms.harmonic:
            self._epilogue = QUOTIENTS if terms.unit else INVERSES
        else:
            self._epilogue = NEAR_DISTANCES if hierarchy.directed or terms.cutoff < hierarchy.longest else DISTANCES

    def _sweep(self, sources: Vertices, symmetric: bool, sums: F64Array, tick: Tick) -> F64Array:
        advance = sweep_kernel(self._epilogue)
        with self._pool.borrow(lambda: new_batch(self._hierarchy)) as batch:
            done = 0
            while done < len(sources):
                before = done
                done = advance(self._hierarchy, self._terms, batch, sources, done, symmetric, sums, ARCS_PER_RETURN)
                tick(done - before)
        return sums

    def source_sums(self, sources: Vertices, tick: Tick) -> F64Array:
        return self._sweep(sources, False, np.zeros((len(sources), 3)), tick)

    def pair_sums(self, first: int, last: int, tick: Tick) -> F64Array:
        return self._sweep(np.arange(first, last, dtype=np.uint32), True, np.zeros((last, 3)), tick)
