"""Betweenness on the GPU: sizes the batches, and launches the kernels of ``paths.cu``."""

import threading

import numpy as np

from coresift.kernels.bfs import FIRST_COUNT, LengthGraph, PathGraph, Tick
from coresift.kernels.bfs.cuda import lengths
from coresift.kernels.bfs.cuda.lengths import (
    BLOCKS_PER_MULTIPROCESSOR,
    GROUP,
    MAX_GROUPS,
    MAX_ROUND_ARCS,
    THREADS,
    WARPS,
)
from coresift.kernels.gpu import DeviceArray, Gpu, Struct
from coresift.kernels.memory import require
from coresift.kernels.program import Program, read_sources
from coresift.kernels.retry import AdaptiveSize
from coresift.kernels.types import I64Array, Vertices

BYTES_PER_VERTEX = 16 * GROUP + 20  # of a group: the values, and at worst a visit for each lane
ROUNDS_PER_POLL = 8
QUEUED, FAILED = 1, 3  # as in the kernels

PROGRAM = Program(read_sources("bfs/cuda/paths.cu"), THREADS=THREADS)


class PathCounter:
    """Implements `bfs.PathCounter`. It runs as many groups at once as memory holds, so threads take turns."""

    def __init__(self, graph: PathGraph, gpu: Gpu) -> None:
        self._gpu, self._graph, self._lock = gpu, graph, threading.Lock()
        self._has_lengths = len(graph.forward.lengths) > 0
        shared_bytes = graph.nbytes * (1 + self._has_lengths) + 16 * graph.n_scores + 24 * graph.n
        group_bytes = (BYTES_PER_VERTEX + lengths.BYTES_PER_VERTEX * self._has_lengths) * graph.n + 100 * GROUP
        free_bytes = gpu.free_memory()
        require(shared_bytes + group_bytes, free_bytes, f"counting the paths among {graph.n:,} vertices on the GPU")
        fit_in_time = max(1, MAX_ROUND_ARCS // (len(graph.forward.rows.targets) + 1))
        self._groups = AdaptiveSize(min((free_bytes - shared_bytes) // group_bytes, fit_in_time, MAX_GROUPS))
        self._searcher = lengths.LengthSearcher(graph.forward, gpu) if self._has_lengths else None
        self._forward = self._upload(graph.forward)
        self._backward = self._forward if graph.backward is graph.forward else self._upload(graph.backward)
        self._weight, self._multiplicity = gpu.upload(graph.weight), gpu.upload(graph.multiplicity)

    def _upload(self, graph: LengthGraph) -> Struct:
        arrays = {name: self._gpu.upload(array) for name, array in graph.rows._asdict().items()}
        return self._gpu.struct(PROGRAM, "Arcs", **arrays, lengths=self._gpu.upload(graph.lengths))

    def _allocate(self, groups: int) -> tuple[Struct, Struct | None]:
        gpu, n = self._gpu, self._graph.n
        search = self._searcher.allocate(groups) if self._searcher else None
        arrays = {
            "values": gpu.allocate(groups * n * GROUP, np.float64),
            "distances": search.fields["distances"].view(np.float64) if search else gpu.allocate(1, np.float64),
            "multiplicities": gpu.allocate(groups * GROUP, np.float64),
            "queue": gpu.allocate(groups * n, np.uint32),
            "bounds": gpu.allocate(groups * (n + 2), np.uint64),
            "state": gpu.allocate((groups, 4), np.uint64),
        }
        arrays |= {name: gpu.zeros(groups * n, np.uint32) for name in ("done", "is_queued")}
        arrays |= {name: gpu.allocate(groups * n * GROUP, np.uint32) for name in ("visited", "lanes")}
        gpu.check_spare(lengths.SOURCE_BYTES * GROUP * groups)
        return gpu.struct(PROGRAM, "Paths", **arrays, n=n, has_lengths=int(self._has_lengths)), search

    def _out_and_back(self, paths: Struct, sources: Vertices, sums: DeviceArray, unit: int, tick: Tick) -> None:
        gpu, n, groups = self._gpu, self._graph.n, -(-len(sources) // GROUP)
        grid = min(gpu.multiprocessors * BLOCKS_PER_MULTIPROCESSOR // groups, n // WARPS) + 1, groups
        seeds = gpu.upload(sources), len(sources), self._multiplicity, FIRST_COUNT
        gpu.launch(PROGRAM, "seed_paths", (1, groups), GROUP, paths, *seeds)
        gpu.launch(PROGRAM, "wake", grid, THREADS, paths, self._forward, 0)
        rounds = 1
        while rounds <= n and gpu.download(paths.fields["state"])[:groups, QUEUED + rounds % 2].any():
            for number in range(rounds, rounds := min(rounds + ROUNDS_PER_POLL, n + 1)):
                gpu.launch(PROGRAM, "count_paths", grid, THREADS, paths, self._backward, number)
                gpu.launch(PROGRAM, "wake", grid, THREADS, paths, self._forward, number)
            tick(0)
        scores = int(self._graph.scores_arcs), float(unit), sums
        for number in reversed(range(rounds)):
            gpu.launch(PROGRAM, "add_dependencies", grid, THREADS, paths, self._forward, self._weight, number, *scores)
            gpu.launch(PROGRAM, "undo", grid, THREADS, paths, number)
            if not number % ROUNDS_PER_POLL:
                if gpu.download(paths.fields["state"])[:groups, FAILED].any():
                    raise OverflowError
                tick(0)

    def dependencies(self, sources: Vertices, unit: int, tick: Tick) -> I64Array:
        gpu = self._gpu
        with self._lock:
            sums = gpu.zeros(2 * self._graph.n_scores, np.uint64)
            paths, search = self._groups.retry_on_oom(self._allocate, max(-(-len(sources) // GROUP), 1))
            width = GROUP * paths.fields["state"].shape[0]
            for first in range(0, len(sources), width):
                batch = sources[first : first + width]
                if self._searcher and search:
                    self._searcher.find_distances(search, batch, tick)
                self._out_and_back(paths, batch, sums, unit, tick)
                if self._searcher and search:
                    self._searcher.take_farthest(search, len(batch))
                tick(len(batch))
            return gpu.download(sums).view(np.int64).reshape(-1, 2)
