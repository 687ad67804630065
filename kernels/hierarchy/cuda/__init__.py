"""The CUDA backend: sizes the batches, and launches the kernels of ``sweeps.cu``."""

import threading

import numpy as np

from coresift.kernels.bfs import Tick
from coresift.kernels.gpu import Gpu, Struct
from coresift.kernels.hierarchy import COARSE, FINE, WHOLE, Hierarchy, Terms
from coresift.kernels.memory import require
from coresift.kernels.program import Program, read_sources
from coresift.kernels.retry import AdaptiveSize
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F64Array, Vertices

THREADS = 128
WARP = 32
BLOCKS_PER_MULTIPROCESSOR = 16  # as many as it can hold; more sources would only wait
ARCS_PER_LAUNCH = 100_000  # for each warp: at up to 2 µs each on a busy GPU, a launch ends within about 0.2 s
SOURCE_BYTES = 24  # beside its rows: the source, its two sums, and its share of the warp's state

PROGRAMS = {
    np.dtype(dtype): Program(
        read_sources("hierarchy/cuda/sweeps.cu").replace("Length", name),
        THREADS=THREADS,
        WHOLE=WHOLE,
        COARSE=COARSE,
        FINE=FINE,
    )
    for dtype, name in [(np.float32, "float"), (np.float64, "double")]
}


def programs() -> list[Program]:
    return list(PROGRAMS.values())


class Sweeper:
    """Implements `hierarchy.Sweeper`. It sweeps for as many sources at once as fill the GPU, so threads take turns."""

    def __init__(self, hierarchy: Hierarchy, terms: Terms, gpu: Gpu) -> None:
        self._gpu = gpu
        self._lock = threading.Lock()
        self._host_tree = hierarchy.tree
        self._height = hierarchy.height
        self._dtype = hierarchy.upward.values.dtype
        self._program = PROGRAMS[self._dtype]
        self._steps = max(ARCS_PER_LAUNCH * hierarchy.n // (len(hierarchy.downward.columns) + hierarchy.n), 1)

        shared_bytes = hierarchy.nbytes + 3 * 8 * hierarchy.n  # with the sums
        block_bytes = THREADS * (2 * self._dtype.itemsize * self._height + SOURCE_BYTES)
        free_bytes = gpu.free_memory()
        require(shared_bytes + block_bytes, free_bytes, f"sweeping {hierarchy.n:,} vertices on the GPU")
        fit_in_memory = (free_bytes - shared_bytes) // block_bytes
        self._blocks = AdaptiveSize(min(fit_in_memory, gpu.multiprocessors * BLOCKS_PER_MULTIPROCESSOR))

        arrays = {name: gpu.upload(array) for name, array in hierarchy.tree._asdict().items()}
        self._tree = gpu.struct(self._program, "Tree", **arrays, weight=gpu.upload(hierarchy.weight))
        self._terms = gpu.struct(self._program, "Terms", **terms._asdict())
        self._upward = self._upload(hierarchy.upward)
        self._downward = self._upload(hierarchy.downward) if hierarchy.directed else self._upward
        self._gates = self._upload(hierarchy.gates)

    def _upload(self, arcs: CSR) -> Struct:
        offsets, depths, lengths = arcs.mapped(self._gpu.upload)
        return self._gpu.struct(self._program, "Arcs", offsets=offsets, depths=depths, lengths=lengths)

    def _allocate(self, blocks: int) -> Struct:
        gpu, lanes = self._gpu, blocks * THREADS
        rows = {name: gpu.allocate(lanes * self._height, self._dtype) for name in ("climbed", "distances")}
        state = {"sums": gpu.allocate(2 * lanes, np.float64), "next": gpu.allocate(lanes // WARP, np.uint32)}
        gpu.check_spare(4 * lanes)
        return gpu.struct(self._program, "Batch", **rows, **state, height=self._height)

    def _longest_walk(self, sources: Vertices, symmetric: bool) -> int:
        """Return the most vertices that a warp may have to visit for some ascending sources."""
        tree = self._host_tree
        firsts = np.arange(0, len(sources), WARP)
        lasts = sources[np.minimum(firsts + WARP, len(sources)) - 1]
        return int(((lasts if symmetric else tree.end[tree.root[lasts]]) - tree.root[sources[firsts]]).max())

    def _sweep(self, sources: Vertices, symmetric: bool, first_row: int, tick: Tick) -> F64Array:
        """Return sums whose rows from `first_row` on are the sources'."""
        gpu, program = self._gpu, self._program
        with self._lock:
            sums = gpu.xp.zeros((first_row + len(sources), 3), np.float64)
            batch = self._blocks.retry_on_oom(self._allocate, max(-(-len(sources) // THREADS), 1))
            width = WARP * batch.fields["next"].shape[0]
            for first in range(0, len(sources), width):
                own = sources[first : first + width]
                grid, starts = (-(-len(own) // THREADS),), (gpu.upload(own), len(own))
                gpu.launch(program, "climb", grid, THREADS, batch, self._tree, self._upward, *starts)
                shared = batch, self._tree, self._downward, self._gates, self._terms
                for walked in range(0, self._longest_walk(own, symmetric), self._steps):
                    if walked:
                        gpu.wait()
                        tick(0)
                    gpu.launch(program, "sweep", grid, THREADS, *shared, *starts, symmetric, self._steps, sums)
                gpu.launch(program, "credit", grid, THREADS, batch, self._terms, len(own), first_row + first, sums)
                gpu.wait()
                tick(len(own))
            return gpu.download(sums)

    def source_sums(self, sources: Vertices, tick: Tick) -> F64Array:
        return self._sweep(sources, False, 0, tick)

    def pair_sums(self, first: int, last: int, tick: Tick) -> F64Array:
        return self._sweep(np.arange(first, last, dtype=np.uint32), True, first, tick)
