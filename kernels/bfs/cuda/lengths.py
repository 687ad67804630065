"""Shortest paths on the GPU where arcs have lengths: sizes the batches, and launches the kernels of ``lengths.cu``."""

import math
import threading
from collections.abc import Callable

import numpy as np

from coresift.kernels.bfs import REACHED, LengthGraph, Tick
from coresift.kernels.gpu import DeviceArray, Gpu, Struct
from coresift.kernels.memory import require
from coresift.kernels.program import Program, read_sources
from coresift.kernels.retry import AdaptiveSize
from coresift.kernels.types import F64Array, Vertices

GROUP = 32  # sources: one for each lane of a warp
THREADS = 256
WARPS = THREADS // 32
SUM_THREADS = 512
BYTES_PER_VERTEX = 8 * GROUP + 24  # of a group: distances, two keys and two queue entries
SOURCE_BYTES = 28  # that each batch allocates anew: a source and its sums
BLOCKS_PER_MULTIPROCESSOR = 12
ROUNDS_PER_POLL = 12  # a multiple of 2 and of 3, so that the two queues and three states have come full circle
MAX_GROUPS = 1024  # enough for the thin frontiers of a road network to fill a GPU
MAX_ROUND_ARCS = 200_000_000  # over all groups: at 256 bytes each, a poll comes within about 0.2 s
WINDOW = 4.0  # in median lengths. A wider one needs fewer rounds, and corrects more labels twice.
SAMPLED_LENGTHS = 4096  # their median lies within a few percentiles of the true one
UNREACHED = np.float64(np.inf).view(np.uint64)

PROGRAM = Program(read_sources("bfs/cuda/lengths.cu"), THREADS=THREADS, SUM_THREADS=SUM_THREADS)


def _window(lengths: F64Array) -> float:
    """Return how far above the queue's least key a vertex may lie, and still be relaxed in this round.

    It follows the median. A mean would let one huge length put the whole queue in every round, as in Bellman-Ford.
    """
    positive = lengths[lengths > 0]
    if not positive.size:
        return 0.0
    if len(positive) > SAMPLED_LENGTHS:
        positive = np.random.default_rng(0).choice(positive, SAMPLED_LENGTHS)
    return WINDOW * float(np.median(positive))


class LengthSearcher:
    """Implements `bfs.LengthSearcher`. It runs as many groups at once as memory holds, so threads take turns."""

    def __init__(self, graph: LengthGraph, gpu: Gpu, cutoff: float = np.inf) -> None:
        self._gpu = gpu
        self._n = graph.n
        self._lock = threading.Lock()

        shared_bytes = graph.nbytes + 24 * graph.n  # with the three sums of each vertex
        group_bytes = BYTES_PER_VERTEX * graph.n + 40 * GROUP
        free_bytes = gpu.free_memory()
        require(shared_bytes + group_bytes, free_bytes, f"searching {graph.n:,} vertices on the GPU")
        fit_in_memory = (free_bytes - shared_bytes) // group_bytes
        fit_in_time = max(1, MAX_ROUND_ARCS // (len(graph.lengths) + 1))
        self._groups = AdaptiveSize(min(fit_in_memory, fit_in_time, MAX_GROUPS))

        arrays = {name: gpu.upload(array) for name, array in graph.rows._asdict().items()}
        too_far = int(np.float64(math.nextafter(cutoff, math.inf)).view(np.uint64))
        self._arcs = gpu.struct(PROGRAM, "Arcs", **arrays, lengths=gpu.upload(graph.lengths), too_far=too_far)
        self._window = _window(graph.lengths)

    def allocate(self, groups: int) -> Struct:
        gpu, n = self._gpu, self._n
        distances = gpu.upload(np.broadcast_to(UNREACHED, groups * n * GROUP))
        keys = gpu.upload(np.broadcast_to(UNREACHED, groups * n * 2))
        queues = gpu.allocate(groups * n * 2, np.uint32)
        state = gpu.allocate((groups, 6), np.uint64)
        gpu.check_spare(SOURCE_BYTES * GROUP * groups)
        return gpu.struct(PROGRAM, "Batch", distances=distances, keys=keys, queues=queues, state=state, n=n)

    def _search(self, sources: Vertices, epilogue: Callable[[Struct, slice, int], None], tick: Tick) -> None:
        """Find the distances, a batch at a time.

        `epilogue` sums and wipes them. It gets the batch, its slice of the sources, and its number of groups.
        """
        with self._lock:
            batch = self._groups.retry_on_oom(self.allocate, max(-(-len(sources) // GROUP), 1))
            width = GROUP * batch.fields["state"].shape[0]
            for first in range(0, len(sources), width):
                starts = sources[first : first + width]
                self.find_distances(batch, starts, tick)
                epilogue(batch, slice(first, first + len(starts)), -(-len(starts) // GROUP))
                tick(len(starts))

    def find_distances(self, batch: Struct, sources: Vertices, tick: Tick) -> None:
        """Fill a batch whose distances are wiped."""
        gpu, groups = self._gpu, -(-len(sources) // GROUP)
        gpu.launch(PROGRAM, "seed", (1, groups), GROUP, batch, gpu.upload(sources), len(sources))
        full_gpu = gpu.multiprocessors * BLOCKS_PER_MULTIPROCESSOR
        longest_queue = GROUP
        while longest_queue:
            # Warps stride over a queue, so a wrong guess at its size costs only time.
            blocks = min(max(longest_queue // WARPS, full_gpu // groups) + 1, full_gpu)
            for round_number in range(ROUNDS_PER_POLL):
                gpu.launch(PROGRAM, "relax", (blocks, groups), THREADS, batch, self._arcs, round_number, self._window)
            longest_queue = int(gpu.download(batch.fields["state"])[:groups, 0].max())
            tick(0)

    def level_sums(self, sources: Vertices, tick: Tick) -> F64Array:
        gpu = self._gpu
        sums = np.empty((3, len(sources)))

        def sum_levels(batch: Struct, columns: slice, groups: int) -> None:
            on_device = gpu.allocate((3, groups * GROUP), np.float64)
            gpu.launch(PROGRAM, "sum_levels", (1, groups), SUM_THREADS, batch, on_device)
            sums[:, columns] = gpu.download(on_device)[:, : columns.stop - columns.start]

        self._search(sources, sum_levels, tick)
        sums[REACHED] -= 1  # each source reached itself
        return sums

    def arrival_sums(self, sources: Vertices, tick: Tick) -> F64Array:
        gpu = self._gpu
        on_device = gpu.xp.zeros((3, self._n), np.float64)

        def sum_arrivals(batch: Struct, _: slice, groups: int) -> None:
            gpu.launch(PROGRAM, "sum_arrivals", (-(-self._n // WARPS),), THREADS, batch, groups, on_device)

        self._search(sources, sum_arrivals, tick)
        sums = gpu.download(on_device)
        sums[REACHED] -= np.bincount(sources, minlength=self._n)  # each source reached itself
        return sums

    def take_farthest(self, batch: Struct, count: int) -> DeviceArray:
        """Return the longest distance from each of a batch's `count` sources, and wipe them all."""
        gpu, groups = self._gpu, -(-count // GROUP)
        farthest = gpu.zeros(groups * GROUP, np.uint64)
        blocks = min(gpu.multiprocessors * BLOCKS_PER_MULTIPROCESSOR // groups, self._n // WARPS) + 1
        gpu.launch(PROGRAM, "find_farthest", (blocks, groups), THREADS, batch, farthest)
        return farthest[:count]

    def farthest(self, sources: Vertices, tick: Tick) -> F64Array:
        found = np.empty(len(sources))

        def take(batch: Struct, columns: slice, _: int) -> None:
            found[columns] = self._gpu.download(self.take_farthest(batch, len(found[columns]))).view(np.float64)

        self._search(sources, take, tick)
        return found
