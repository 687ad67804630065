"""Sizes the batches of shortest paths, and launches the kernels of ``lengths.cu``."""

import threading
from collections.abc import Callable
from pathlib import Path

import numpy as np

from coresift.kernels.bfs import REACHED, Tick, Weighted
from coresift.kernels.gpu import Gpu, Struct
from coresift.kernels.memory import require
from coresift.kernels.program import Program
from coresift.kernels.retry import AdaptiveSize
from coresift.kernels.types import F64Array, Vertices

GROUP = 32
THREADS, SUM_THREADS = 256, 512
SOURCE_BYTES = 28  # that each batch allocates anew: a source and its sums
BLOCKS_PER_MULTIPROCESSOR = 12
ROUNDS_PER_POLL = 12  # a multiple of 2 and of 3, so that the queues and the state are then in their first places again
MAX_GROUPS = 1024  # enough for the thin frontiers of a road network to fill a card
MAX_ROUND_ARCS = 200_000_000  # over all groups: at 256 bytes each, a poll comes within about 0.2 s
WINDOW = 4.0  # in median lengths. A wider one needs fewer rounds, and corrects more labels twice.
SAMPLED_LENGTHS = 4096  # their median lies within a few percentiles of the true one
UNREACHED = np.float64(np.inf).view(np.uint64)

PROGRAM = Program(
    Path(__file__).with_name("lengths.cu").read_text(encoding="utf-8"), THREADS=THREADS, SUM_THREADS=SUM_THREADS
)


def _window(lengths: F64Array) -> float:
    """A mean would let one huge length put the whole queue in every round, as in Bellman-Ford."""
    if not (positive := lengths[lengths > 0]).size:
        return 0.0
    if len(positive) > SAMPLED_LENGTHS:
        positive = np.random.default_rng(0).choice(positive, SAMPLED_LENGTHS)
    return WINDOW * float(np.median(positive))


class Measurer:
    """Runs as many groups at once as memory holds. Threads take turns."""

    def __init__(self, graph: Weighted, gpu: Gpu) -> None:
        self._gpu, self._n, self._turn, arcs = gpu, graph.n, threading.Lock(), len(graph.lengths)
        shared, each, memory = graph.nbytes + 24 * graph.n, (8 * GROUP + 24) * graph.n + 40 * GROUP, gpu.free_memory()
        require(shared + each, memory, f"searching {graph.n:,} vertices on the GPU")
        self._groups = AdaptiveSize(min((memory - shared) // each, MAX_GROUPS, max(1, MAX_ROUND_ARCS // (arcs + 1))))
        arrays = {name: gpu.upload(array) for name, array in graph.rows._asdict().items()}
        self._arcs = gpu.struct(PROGRAM, "Arcs", **arrays, lengths=gpu.upload(graph.lengths))
        self._window = _window(graph.lengths)

    def _batch(self, groups: int) -> Struct:
        gpu, n = self._gpu, self._n
        distances, keys = (gpu.upload(np.broadcast_to(UNREACHED, groups * n * each)) for each in (GROUP, 2))
        queues, state = gpu.allocate(groups * n * 2, np.uint32), gpu.allocate((groups, 6), np.uint64)
        gpu.check_spare(SOURCE_BYTES * GROUP * groups)
        return gpu.struct(PROGRAM, "Batch", distances=distances, keys=keys, queues=queues, state=state, n=n)

    def _search(self, sources: Vertices, finish: Callable[[Struct, slice, int], None], tick: Tick) -> None:
        gpu, full_card = self._gpu, self._gpu.multiprocessors * BLOCKS_PER_MULTIPROCESSOR
        with self._turn:
            batch = self._groups.retry_on_oom(self._batch, max(-(-len(sources) // GROUP), 1))
            for first in range(0, len(sources), width := GROUP * batch.fields["state"].shape[0]):
                own = sources[first : first + width]
                groups, waiting = -(-len(own) // GROUP), GROUP
                gpu.launch(PROGRAM, "seed", (1, groups), GROUP, batch, gpu.upload(own), len(own))
                while waiting:
                    # Warps stride over a queue, so a wrong guess at its size costs only time.
                    blocks = min(max(waiting // (THREADS // 32), full_card // groups) + 1, full_card)
                    for number in range(ROUNDS_PER_POLL):
                        gpu.launch(PROGRAM, "relax", (blocks, groups), THREADS, batch, self._arcs, number, self._window)
                    waiting = int(gpu.download(batch.fields["state"])[:groups, 0].max())
                    tick(0)
                finish(batch, slice(first, first + len(own)), groups)
                tick(len(own))

    def level_sums(self, sources: Vertices, tick: Tick) -> F64Array:
        sums = np.empty((3, len(sources)))

        def finish(batch: Struct, some: slice, groups: int) -> None:
            found = self._gpu.allocate((3, groups * GROUP), np.float64)
            self._gpu.launch(PROGRAM, "sum_levels", (1, groups), SUM_THREADS, batch, found)
            sums[:, some] = self._gpu.download(found)[:, : some.stop - some.start]

        self._search(sources, finish, tick)
        sums[REACHED] -= 1
        return sums

    def arrival_sums(self, sources: Vertices, tick: Tick) -> F64Array:
        found, grid = self._gpu.xp.zeros((3, self._n), np.float64), (-(-self._n // (THREADS // 32)),)
        self._search(
            sources,
            lambda batch, _, groups: self._gpu.launch(PROGRAM, "sum_arrivals", grid, THREADS, batch, groups, found),
            tick,
        )
        sums = self._gpu.download(found)
        sums[REACHED] -= np.bincount(sources, minlength=self._n)
        return sums
