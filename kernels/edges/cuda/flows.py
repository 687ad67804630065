"""Launches the kernels of ``flows.cu``: PageRank, components and segment reductions."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.edges import NO_WEIGHTS, REDUCTIONS, UNIT, Arcs, PageRankInputs, Reduction, SortedGraph
from coresift.kernels.edges.host import initial_dangling_rank, inverse_strengths
from coresift.kernels.gpu import DeviceArray, Gpu
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.program import Program, read_sources
from coresift.kernels.retry import AdaptiveSize
from coresift.kernels.sparse import COO
from coresift.kernels.sparse.cuda import row_sums, sort
from coresift.kernels.types import F64Array, I64Array, Vertices

THREADS = 256
TEAM = 8  # lanes that share a segment. Most segments are too short for a warp
MAX_SEGMENT = 512  # rows for one team, so that a hub does not hold a launch up
BLOCKS_PER_MULTIPROCESSOR = 8  # for a grid-stride loop: enough to fill the GPU
MAX_LAUNCH_ARCS = 2**30
SPARE_BYTES = 16  # for each vertex, beside held arcs: its number and its share, on their way between partitions
STATE_BYTES = 64  # for each vertex, in the arrays of a `PageRankState`

PROGRAM = Program(
    read_sources("edges/cuda/flows.cu"),
    THREADS=THREADS,
    TEAM=TEAM,
    UNIT_BITS=int(math.log2(UNIT)),
    SUM=REDUCTIONS.index("sum"),
    MIN=REDUCTIONS.index("min"),
)


def _launch(gpu: Gpu, name: str, threads: int, *arguments: Any) -> None:
    """Launch a kernel with at least so many threads in all."""
    gpu.launch(PROGRAM, name, (-(-threads // THREADS),), THREADS, *arguments)


def _stream(
    gpu: Gpu, runs: Iterable[Arcs], batch: AdaptiveSize, use: Callable[[Arcs], None], thread_pool: ThreadPool
) -> None:
    """Upload arcs and use them, as many at a time as fit."""
    for arcs in runs:

        def attempt(first: int, last: int, arcs: Arcs = arcs) -> None:
            use(arcs.run(first, last).mapped(gpu.upload))

        for _ in batch.runs(attempt, 0, arcs.size):
            thread_pool.tick(0)


def _upload_joined(gpu: Gpu, pieces: Sequence[NDArray[Any]]) -> DeviceArray:
    """Upload arrays into one, with no second copy of them all on either side."""
    if len(pieces) == 1:
        return gpu.upload(pieces[0])
    bounds = [0, *itertools.accumulate(map(len, pieces))]
    joined = gpu.allocate(bounds[-1], pieces[0].dtype)
    for piece, (first, last) in zip(pieces, itertools.pairwise(bounds), strict=True):
        if first < last:
            gpu.put(joined, slice(first, last), piece)
    return joined


def _by_head(gpu: Gpu, arcs: Arcs, n: int) -> Arcs:
    """Sort arcs on the device whose heads are below `n`, as `sort` does."""
    heads, tails, weights = sort(gpu, COO(arcs.heads, arcs.tails, arcs.weights), n)
    return Arcs(tails, heads, weights)


def _both_ways(gpu: Gpu, edges: Arcs, n: int) -> tuple[Arcs, int]:
    """Upload undirected edges as the arcs of ``list_both_ways``. Return those, and how many are not to be dropped."""
    arcs = edges.mapped(lambda column: gpu.allocate(2 * len(column), column.dtype))
    loops = gpu.xp.zeros(1, np.uint64)
    weighted = len(edges.weights) > 0
    _launch(gpu, "list_both_ways", edges.size, *edges.mapped(gpu.upload), weighted, edges.size, n, *arcs, loops)
    return arcs, 2 * edges.size - int(gpu.download(loops)[0])


def _strengths(gpu: Gpu, by_tail: Arcs, n: int) -> F64Array:
    return gpu.download(row_sums(gpu, COO(*by_tail), n))


def sorted_graph(gpu: Gpu, n: int, edges: Arcs, directed: bool) -> SortedGraph | None:
    with contextlib.suppress(MemoryError):
        if directed:
            arcs = _by_head(gpu, edges.mapped(gpu.upload).reversed(), n).reversed()
            strengths = _strengths(gpu, arcs, n)
            arcs = _by_head(gpu, arcs, n)
        else:
            arcs, size = _both_ways(gpu, edges, n)
            arcs = _by_head(gpu, arcs, n + 1).mapped(lambda column: gpu.take(column, slice(size)))
            strengths = _strengths(gpu, arcs.reversed(), n)
        gpu.check_spare(STATE_BYTES * n)
        return SortedGraph(arcs, strengths)
    return None


class PageRankState:
    """Implements `edges.PageRankState`. If the arcs do not fit the GPU, each step streams them from the host."""

    def __init__(self, gpu: Gpu, n: int, inputs: PageRankInputs) -> None:
        self._gpu = gpu
        self._first = inputs.first
        self._size = len(inputs.strengths)
        self._batch = AdaptiveSize(MAX_LAUNCH_ARCS)
        self._on_device = inputs.sorted_arcs
        self._on_host: list[Arcs] = []
        self.dangling_rank = initial_dangling_rank(inputs)

        own = slice(self._first, self._first + self._size)
        inverses = inverse_strengths(inputs)
        self.shares = gpu.xp.zeros(n, np.float64)
        gpu.put(self.shares, own, inputs.start * inverses)
        start = np.broadcast_to(inputs.start, self._size)
        self._ranks = gpu.upload(start)
        self._previous = gpu.upload(start if inputs.previous is None else inputs.previous)
        restart, dangling = map(gpu.upload, np.broadcast_arrays(inputs.restart, inputs.dangling))
        self._sums = gpu.xp.zeros(self._size, np.uint64)
        self._interval = gpu.struct(
            PROGRAM,
            "Interval",
            inverse_strengths=gpu.upload(inverses),
            restart=restart,
            dangling=dangling,
            sums=self._sums,
            shares=gpu.take(self.shares, own),
            size=self._size,
            uniform=restart.shape == (1,),
        )

    def hold(self, runs: Iterable[Arcs]) -> None:
        gpu = self._gpu
        self._on_device, self._on_host = None, list(runs)
        if not self._on_host:
            return
        with contextlib.suppress(MemoryError):
            joined = Arcs._make(_upload_joined(gpu, pieces) for pieces in zip(*self._on_host, strict=True))
            gpu.check_spare(SPARE_BYTES * self.shares.shape[0])
            self._on_device, self._on_host = joined, []
            self._on_device = _by_head(gpu, joined, self._first + self._size)  # without the memory, they stay unsorted

    def _flow(self, run: Arcs) -> None:
        size = run.tails.shape[0]
        weighted = run.weights.shape[0] > 0
        _launch(self._gpu, "flow", size, *run, weighted, size, self.shares, self._first, self._sums)

    def step(
        self, runs: Iterable[Arcs], damping: float, dangling_rank: int, momentum: float, thread_pool: ThreadPool
    ) -> int:
        gpu = self._gpu
        if self._on_device is not None:
            self._flow(self._on_device)
        _stream(gpu, self._on_host, self._batch, self._flow, thread_pool)
        _stream(gpu, runs, self._batch, self._flow, thread_pool)

        totals = gpu.xp.zeros(2, np.uint64)
        threads = min(self._size, BLOCKS_PER_MULTIPROCESSOR * gpu.multiprocessors * THREADS)
        params = damping, dangling_rank / UNIT, momentum
        _launch(gpu, "update_ranks", threads, self._interval, self._ranks, self._previous, *params, totals)
        self._ranks, self._previous = self._previous, self._ranks
        change, self.dangling_rank = gpu.download(totals).view(np.int64).tolist()
        return int(change)

    def ranks(self, newest: bool) -> F64Array:
        return self._gpu.download(self._ranks if newest else self._previous)


def component_roots(gpu: Gpu, n: int, runs: Iterable[Arcs], thread_pool: ThreadPool) -> Vertices:
    parents = gpu.upload(np.arange(n, dtype=np.uint32))
    roots = gpu.allocate(n, np.uint32)

    def unite(run: Arcs) -> None:
        size = run.tails.shape[0]
        _launch(gpu, "unite", size, run.tails, run.heads, size, parents)

    unweighted = (run._replace(weights=NO_WEIGHTS) for run in runs)
    _stream(gpu, unweighted, AdaptiveSize(MAX_LAUNCH_ARCS), unite, thread_pool)
    _launch(gpu, "find_roots", n, parents, n, roots)
    return gpu.download(roots)


def reduce_segments(
    gpu: Gpu, messages: DeviceArray, offsets: I64Array, how: Reduction, thread_pool: ThreadPool
) -> NDArray[Any]:
    """Reduce segments. Long ones are cut into pieces, whose results are the messages of a further launch."""
    name = "reduce_f64" if messages.dtype == np.float64 else "reduce_i64"
    width = messages.shape[1]
    while True:
        n_pieces = -(-np.diff(offsets) // MAX_SEGMENT)
        first_piece = np.append(0, np.cumsum(n_pieces))
        is_cut = first_piece[-1] > len(n_pieces)
        if is_cut:
            bases = np.repeat(offsets[:-1] - first_piece[:-1] * MAX_SEGMENT, n_pieces)
            offsets = np.append(bases + np.arange(len(bases)) * MAX_SEGMENT, offsets[-1])
        out = gpu.allocate((len(offsets) - 1, width), messages.dtype)
        cells = (len(offsets) - 1) * width
        _launch(gpu, name, cells * TEAM, messages, gpu.upload(offsets), cells, width, REDUCTIONS.index(how), out)
        if not is_cut:
            return gpu.download(out)
        messages, offsets = out, first_piece
