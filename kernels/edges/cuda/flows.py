"""Launches PageRank, components and segment reductions."""

import contextlib
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.edges import NO_WEIGHTS, REDUCTIONS, UNIT, Arcs, Reduction, Surfing
from coresift.kernels.edges.host import inverses_of, lost_at_start
from coresift.kernels.gpu import DeviceArray, Gpu
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.program import Program, text_of
from coresift.kernels.retry import AdaptiveSize
from coresift.kernels.types import F64Array, I64Array, Vertices

THREADS, TEAM = 256, 8
LONGEST_SEGMENT = 512  # for one team
BLOCKS_PER_MULTIPROCESSOR = 8
MOST_ARCS = 2**30  # in a launch
SPARE_BYTES = 16  # for each vertex, beside held arcs: its number and its share, on their way between parts

PROGRAM = Program(
    text_of("edges/cuda/flows.cu"),
    THREADS=THREADS,
    TEAM=TEAM,
    UNIT_BITS=int(math.log2(UNIT)),
    SUM=REDUCTIONS.index("sum"),
    MIN=REDUCTIONS.index("min"),
)


def _launch(gpu: Gpu, name: str, threads: int, *arguments: Any) -> None:
    gpu.launch(PROGRAM, name, (-(-threads // THREADS),), THREADS, *arguments)


def _pass_by(
    gpu: Gpu, runs: Iterable[Arcs], allowance: AdaptiveSize, use: Callable[[Arcs], None], thread_pool: ThreadPool
) -> None:
    """Upload arcs and use them, as many at a time as fit."""
    for run in runs:

        def attempt(first: int, last: int, run: Arcs = run) -> None:
            use(run.run(first, last).mapped(gpu.upload))

        for _ in allowance.runs(attempt, 0, run.size):
            thread_pool.tick(0)


class Surfer:
    """Arcs that were to be held, and find no room, pass by from the host in each step."""

    def __init__(self, gpu: Gpu, n: int, surfing: Surfing) -> None:
        first, size, inverses = surfing.first, len(surfing.strengths), inverses_of(surfing)
        self._gpu, self._first, self._size, self._passing = gpu, first, size, AdaptiveSize(MOST_ARCS)
        self._held, self._unheld = list[Arcs](), list[Arcs]()
        self.shares, self.lost = gpu.xp.zeros(n, np.float64), lost_at_start(surfing)
        gpu.put(self.shares, slice(first, first + size), surfing.start * inverses)
        self._ranks, self._former = (gpu.upload(np.broadcast_to(surfing.start, size)) for _ in range(2))
        restart, rescue = map(gpu.upload, np.broadcast_arrays(surfing.restart, surfing.rescue))
        self._sums, own = gpu.xp.zeros(size, np.uint64), gpu.take(self.shares, slice(first, first + size))
        arrays = {"inverses": gpu.upload(inverses), "restart": restart, "rescue": rescue, "sums": self._sums}
        self._surfing = gpu.struct(PROGRAM, "Surfing", **arrays, shares=own, size=size, even=restart.shape == (1,))

    def hold(self, runs: Iterable[Arcs]) -> None:
        self._held, self._unheld = [], list(runs)
        with contextlib.suppress(MemoryError):
            held = [run.mapped(self._gpu.upload) for run in self._unheld]
            self._gpu.check_spare(SPARE_BYTES * self.shares.shape[0])
            self._held, self._unheld = held, []

    def _flow(self, run: Arcs) -> None:
        size, weighted = run.tails.shape[0], run.weights.shape[0] > 0
        _launch(self._gpu, "flow", size, *run, weighted, size, self.shares, self._first, self._sums)

    def step(self, runs: Iterable[Arcs], damping: float, lost: int, momentum: float, thread_pool: ThreadPool) -> int:
        for run in self._held:
            self._flow(run)
        for some in (self._unheld, runs):
            _pass_by(self._gpu, some, self._passing, self._flow, thread_pool)
        gpu, totals = self._gpu, self._gpu.xp.zeros(2, np.uint64)
        threads = min(self._size, BLOCKS_PER_MULTIPROCESSOR * gpu.multiprocessors * THREADS)
        _launch(
            gpu, "settle", threads, self._surfing, self._ranks, self._former, damping, lost / UNIT, momentum, totals
        )
        self._ranks, self._former = self._former, self._ranks
        change, self.lost = gpu.download(totals).view(np.int64).tolist()
        return int(change)

    def ranks(self, newest: bool) -> F64Array:
        return self._gpu.download(self._ranks if newest else self._former)


def roots(gpu: Gpu, n: int, runs: Iterable[Arcs], thread_pool: ThreadPool) -> Vertices:
    parents, out = gpu.upload(np.arange(n, dtype=np.uint32)), gpu.allocate(n, np.uint32)

    def unite(run: Arcs) -> None:
        _launch(gpu, "unite", run.tails.shape[0], run.tails, run.heads, run.tails.shape[0], parents)

    _pass_by(gpu, (run._replace(weights=NO_WEIGHTS) for run in runs), AdaptiveSize(MOST_ARCS), unite, thread_pool)
    _launch(gpu, "find_roots", n, parents, n, out)
    return gpu.download(out)


def reduced(
    gpu: Gpu, messages: DeviceArray, offsets: I64Array, how: Reduction, thread_pool: ThreadPool
) -> NDArray[Any]:
    name, width = "reduce_reals" if messages.dtype == np.float64 else "reduce_integers", messages.shape[1]
    while True:
        pieces = -(-np.diff(offsets) // LONGEST_SEGMENT)
        bounds, cuts = np.append(0, np.cumsum(pieces)), offsets
        if long := bounds[-1] > len(pieces):
            begins = np.repeat(offsets[:-1] - bounds[:-1] * LONGEST_SEGMENT, pieces)
            cuts = np.append(begins + np.arange(len(begins)) * LONGEST_SEGMENT, offsets[-1])
        out, cells = gpu.allocate((len(cuts) - 1, width), messages.dtype), (len(cuts) - 1) * width
        _launch(gpu, name, cells * TEAM, messages, gpu.upload(cuts), cells, width, REDUCTIONS.index(how), out)
        if not long:
            return gpu.download(out)
        messages, offsets = out, bounds
