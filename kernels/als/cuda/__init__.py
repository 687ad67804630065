"""The CUDA twin of ALS."""

import contextlib
import itertools
from collections.abc import Iterator

import numpy as np

from coresift.kernels.als import SETTLED, Catalogue, NormalEquations
from coresift.kernels.als.cuda import shapes
from coresift.kernels.als.cuda.ranking import Ranker
from coresift.kernels.als.host import Segments, even_cuts, segments_of, work
from coresift.kernels.gpu import DeviceArray, Gpu, Struct
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.pace import FLOAT64_COST, Pace, fitting
from coresift.kernels.program import Program
from coresift.kernels.retry import AdaptiveSize
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F64Array, I64Array

LONGEST_FOR_WARP, LONGEST_FOR_BLOCK = 128, 4096  # entries of a row, in conjugate gradient
SEGMENT = 256
SECONDS_PER_WAIT = 5.0  # of one core's work: a small GPU takes 0.2 s
BLOCKS_PER_MULTIPROCESSOR = 4  # when each needs a matrix in global memory
WORKSPACE_BYTES = 2**29
UNASKED_BYTES = 2**16  # so little is taken without asking for the free memory
NO_COLUMN = 2**32 - 1


def programs() -> list[Program]:
    return [*map(shapes.program, [*shapes.GRADIENTS, *shapes.NORMALS]), shapes.ranking_program()]


def _matrix_size(columns: int) -> int:
    return columns * (columns + 3) // 2


def _segments(rows: CSR, system: NormalEquations) -> Segments:
    """For Cholesky's method, a segment's matrix takes no more memory than its entries."""
    longest = LONGEST_FOR_BLOCK if system.steps else max(LONGEST_FOR_BLOCK, _matrix_size(system.columns))
    return segments_of(rows, longest, max(SEGMENT, system.width) if system.steps else longest)


def _workspaces(gpu: Gpu, rows: CSR, system: NormalEquations) -> int:
    if system.steps or shapes.normal_for(system.columns).IN_SHARED:
        return 0
    most = min(BLOCKS_PER_MULTIPROCESSOR * gpu.multiprocessors, WORKSPACE_BYTES // (8 * _matrix_size(system.columns)))
    return min(most, rows.n)


def scratch_bytes(gpu: Gpu, rows: CSR, system: NormalEquations) -> int:
    long, each = _segments(rows, system), 4 * system.width if system.steps else 8 * _matrix_size(system.columns)
    held = len(long.owners) + 2 * len(long.rows) * bool(system.steps) + _workspaces(gpu, rows, system)
    return rows.nbytes + 16 * rows.n + 32 * len(long.owners) + held * each + 8 * system.width**2


def _form(gpu: Gpu, entries: Struct, begins: DeviceArray, ends: DeviceArray, out: DeviceArray) -> None:
    shape, quads = shapes.normal_for(entries.fields["n"]), entries.fields["n"] // 4 + 1
    grid = begins.shape[0], -(-(quads * (quads + 1) // 2) // shape.THREADS)
    gpu.launch(shapes.program(shape), "form_segments", grid, shape.THREADS, entries, begins, ends, out)


class Solver:
    def __init__(self, gpu: Gpu, rows: CSR, system: NormalEquations) -> None:
        self._gpu, self._system, self._n, self._offsets = gpu, system, rows.n, rows.offsets
        self._rows = {name: gpu.upload(array) for name, array in rows._asdict().items()}
        self._terms, long, counts = system.terms(), _segments(rows, system), rows.counts
        self._long = Segments(*map(gpu.upload, long))
        # Segments that run together gather the same factors, so those are in L2.
        self._turns = gpu.upload(np.argsort(rows.columns[(long.begins + long.ends) // 2], kind="stable"))
        order = np.argsort(-counts, kind="stable")[len(long.rows) :]
        self._order, self._seconds = gpu.upload(order), work(counts[order], system)
        self._long_seconds = float(work(counts[long.rows], system).sum())
        self._for_blocks = int(np.count_nonzero(counts[order] > LONGEST_FOR_WARP))
        self._workspaces, self._queued = AdaptiveSize(_workspaces(gpu, rows, system)), 0.0

    def _pace(self, seconds: float, thread_pool: ThreadPool) -> None:
        """Come back to the host once enough work is queued."""
        self._queued += seconds
        if self._queued >= SECONDS_PER_WAIT:
            self._gpu.wait()
            self._queued = 0.0
            thread_pool.tick(0)

    def _launches(self, first: int, last: int, thread_pool: ThreadPool) -> Iterator[DeviceArray]:
        """Yield runs of the whole rows, longest first."""
        seconds = self._seconds[first:last]
        pieces = int(seconds.sum() / SECONDS_PER_WAIT) + 1
        for a, b in itertools.pairwise(even_cuts(seconds, pieces).tolist() if pieces > 1 else [0, len(seconds)]):
            yield self._gpu.take(self._order, slice(first + a, first + b))
            self._pace(float(seconds[a:b].sum()), thread_pool)

    def solve(self, gram: F64Array, other: DeviceArray, start: DeviceArray, thread_pool: ThreadPool) -> DeviceArray:
        out = self._gpu.allocate((self._n, self._system.width), np.float32)
        if self._system.steps:
            self._descend(gram, other, start, thread_pool, out)
        else:
            self._factorize(gram, other, thread_pool, out)
        return out

    def _descend(
        self, gram: F64Array, other: DeviceArray, start: DeviceArray, thread_pool: ThreadPool, out: DeviceArray
    ) -> None:
        gpu, system, width = self._gpu, self._system, self._system.width
        shape, depth = shapes.gradient_for(width), width * system.implicit
        program, threads = shapes.program(shape), 32 * shape.WARPS
        padded = np.zeros((depth, width), np.float32)
        padded[: len(gram), : len(gram)] = gram
        terms = (self._terms * [[1], [1], [system.shrink]]).astype(np.float32)
        arrays = {"terms": gpu.upload(terms), "gram": gpu.upload(padded), "other": other, "start": start, "out": out}
        numbers = {"shift": system.shift, "scale": system.scale, "settled": SETTLED * system.shrink**2}
        sizes = {"width": width, "depth": depth, "steps": system.steps, "pinned": system.pinned & NO_COLUMN}
        problem = gpu.struct(program, "Problem", **self._rows, **arrays, **numbers, **sizes)
        if long := self._long.rows.shape[0]:
            segments = self._turns.shape[0]
            held = {
                "directions": (long, width),
                "residuals": (long, width),
                "squares": (long,),
                "shares": (segments, width),
            }
            state = {name: gpu.allocate(size, np.float32) for name, size in held.items()}
            split, grid = gpu.struct(program, "Split", **self._long._asdict(), **state), (-(-segments // shape.WARPS),)
            for step in range(system.steps + 1):
                gpu.launch(program, "sweep_segments", grid, threads, problem, split, self._turns, segments, step)
                gpu.launch(program, "advance_split", (long,), threads, problem, split, step)
                self._pace(self._long_seconds / (system.steps + 1), thread_pool)
        for order in self._launches(0, self._for_blocks, thread_pool):
            gpu.launch(program, "block_rows", order.shape, threads, problem, order)
        for order in self._launches(self._for_blocks, len(self._seconds), thread_pool):
            gpu.launch(
                program, "warp_rows", (-(-order.shape[0] // shape.WARPS),), threads, problem, order, order.shape[0]
            )

    def _entries(self, other: DeviceArray) -> Struct:
        system, kind = self._system, shapes.IMPLICIT if self._system.implicit else shapes.EXPLICIT
        given = {"terms": self._gpu.upload(self._terms), "other": other, "shift": system.shift, "scale": system.scale}
        sizes = {"n": system.columns, "width": system.width, "kind": kind, "pinned": system.pinned & NO_COLUMN}
        return self._gpu.struct(
            shapes.program(shapes.normal_for(system.columns)), "Entries", **self._rows, **given, **sizes
        )

    def _factorize(self, gram: F64Array, other: DeviceArray, thread_pool: ThreadPool, out: DeviceArray) -> None:
        gpu, long, entries, size = self._gpu, self._long, self._entries(other), _matrix_size(self._system.columns)
        shape, count = shapes.normal_for(self._system.columns), long.begins.shape[0]
        shares, gram = gpu.allocate((count, size), np.float64), gpu.upload(gram)
        workspace = self._workspaces.retry_on_oom(lambda matrices: gpu.allocate((matrices, size), np.float64))
        pieces, common = int(self._long_seconds / SECONDS_PER_WAIT) + 1, (long.bounds, shares, gram, workspace, out)
        for piece in range(pieces):
            some = slice(count * piece // pieces, count * (piece + 1) // pieces)
            _form(gpu, entries, *(gpu.take(array, some) for array in (long.begins, long.ends, shares)))
            self._pace(self._long_seconds / pieces, thread_pool)
        for order in itertools.chain([long.rows], self._launches(0, len(self._seconds), thread_pool)):
            grid, rows = (
                (min(order.shape[0], workspace.shape[0] or self._n),),
                (order, order.shape[0], int(order is long.rows)),
            )
            gpu.launch(shapes.program(shape), "cholesky", grid, shape.THREADS, entries, *rows, *common)

    def losses(self, own: DeviceArray, other: DeviceArray | None, thread_pool: ThreadPool) -> F64Array:
        shape, out = shapes.normal_for(self._system.columns), self._gpu.allocate(self._n, np.float64)
        arguments = self._entries(own if other is None else other), own, int(other is not None), out
        offsets, pace, an_entry = self._offsets, Pace(self._gpu, thread_pool), self._system.columns * FLOAT64_COST
        cuts = np.searchsorted(offsets, np.arange(0, offsets[-1], fitting(an_entry))).tolist()
        for first, last in itertools.pairwise(sorted({0, *cuts, self._n})):
            self._gpu.launch(shapes.program(shape), "losses", (last - first,), shape.THREADS, first, *arguments)
            pace.add(int(offsets[last] - offsets[first]) * an_entry)
        return self._gpu.download(out)


solver = Solver


def gram(gpu: Gpu, factors: DeviceArray, columns: int, bounds: I64Array, thread_pool: ThreadPool) -> F64Array:
    size, count = 8 * _matrix_size(columns), len(bounds) - 1
    if count == 1:
        return _gram_at_once(gpu, factors, columns, bounds)
    short = bounds[-1] - bounds[0] <= fitting(_matrix_size(columns) * FLOAT64_COST // 4)  # a product, not a distance
    if short and (count * size <= UNASKED_BYTES or count * size <= min(WORKSPACE_BYTES, gpu.free_memory() // 2)):
        with contextlib.suppress(MemoryError):  # halves add up in the same pairs
            return _gram_at_once(gpu, factors, columns, bounds)
    left, right = (
        gram(gpu, factors, columns, half, thread_pool) for half in (bounds[: count // 2 + 1], bounds[count // 2 :])
    )
    thread_pool.tick(0)
    return left + right


def _gram_at_once(gpu: Gpu, factors: DeviceArray, columns: int, bounds: I64Array) -> F64Array:
    shape, size, count = shapes.normal_for(columns), _matrix_size(columns), len(bounds) - 1
    program, blocks, edges = shapes.program(shape), gpu.allocate((count, size), np.float64), gpu.upload(bounds)
    unused = {"offsets": edges, "columns": gpu.allocate(0, np.uint32), "values": factors, "terms": blocks}
    sizes = {"n": columns, "width": factors.shape[1], "kind": shapes.GRAM, "pinned": NO_COLUMN}
    entries = gpu.struct(program, "Entries", **unused, other=factors, shift=0.0, scale=1.0, **sizes)
    _form(gpu, entries, gpu.take(edges, slice(-1)), gpu.take(edges, slice(1, None)), blocks)
    for level in range(count.bit_length() - 1):
        grid = -(-size // shape.THREADS), count >> level + 1
        gpu.launch(program, "add_pairs", grid, shape.THREADS, blocks, size, 1 << level)
    upper = np.zeros((columns, columns + 1))
    upper[~np.tri(columns, columns + 1, -1, np.bool_)] = gpu.download(gpu.take(blocks, slice(1)))[0]
    return np.asarray(upper[:, :-1] + np.triu(upper[:, :-1], 1).T)


def ranker(catalogue: Catalogue, gpu: Gpu) -> Ranker:
    return Ranker(catalogue, gpu)
