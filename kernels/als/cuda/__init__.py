"""The CUDA backend of ALS. It sorts rows by length, and launches the kernel that suits each length."""

import contextlib
import itertools
import operator
from collections.abc import Iterator

import numpy as np

from coresift.kernels.als import MIN_SQUARED_RESIDUAL, Blocks, Catalogue, Noise, NormalEquations
from coresift.kernels.als.cuda import shapes
from coresift.kernels.als.cuda.ranking import Ranker
from coresift.kernels.als.host import Segments, cache_order, row_seconds, split_long_rows
from coresift.kernels.als.starts import RandomStart
from coresift.kernels.gpu import DeviceArray, Gpu, Struct
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.pace import FLOAT64_COST, Pace, items_per_launch
from coresift.kernels.program import Program
from coresift.kernels.retry import AdaptiveSize
from coresift.kernels.sparse import CSR
from coresift.kernels.sparse.cuts import even_cuts
from coresift.kernels.types import F64Array, I64Array

MAX_WARP_ENTRIES = 128  # conjugate gradient gives a row up to this length to one warp
MAX_BLOCK_ENTRIES = 4096  # and one up to this length to one block; a longer row is split into segments
SEGMENT = 256  # entries in a segment, for conjugate gradient: its partial sum then costs little to store
SECONDS_PER_WAIT = 5.0  # of one core's work between two returns to the host: a small GPU takes 0.2 s for it
BLOCKS_PER_MULTIPROCESSOR = 4  # when each block needs a workspace: a matrix in global memory
MAX_WORKSPACE_BYTES = 2**29
UNCHECKED_BYTES = 2**16  # so little is allocated without asking the driver how much memory is free
NO_COLUMN = 2**32 - 1  # −1, as a u32


def programs() -> list[Program]:
    """Return every program that this backend may compile."""
    solvers = map(shapes.program, [*shapes.CG_SHAPES, *shapes.CHOLESKY_SHAPES])
    return [*solvers, shapes.starts_program(), shapes.noise_program(), *map(shapes.ranking_program, (False, True))]


def _matrix_size(columns: int) -> int:
    """Return the number of elements in an upper triangle with a right-hand side."""
    return columns * (columns + 3) // 2


def _segments(rows: CSR, equations: NormalEquations) -> Segments:
    if equations.cg_steps:
        return split_long_rows(rows, MAX_BLOCK_ENTRIES, max(SEGMENT, equations.width))
    length = max(MAX_BLOCK_ENTRIES, _matrix_size(equations.columns))  # its matrix is then no larger than its entries
    return split_long_rows(rows, length, length)


def _longest_first(counts: I64Array, long: Segments) -> I64Array:
    """Return the rows that are not split, from the longest down. NumPy sorts keys of 16 bits in linear time."""
    whole = np.delete(np.arange(len(counts)), long.rows)
    longest = counts[whole].max(initial=0)
    return whole[np.argsort((longest - counts[whole]).astype(np.min_scalar_type(longest)), kind="stable")]


def _workspace_count(gpu: Gpu, rows: CSR, equations: NormalEquations) -> int:
    """Return how many matrices Cholesky's method keeps in global memory: one for each block, or none."""
    if equations.cg_steps or shapes.cholesky_shape(equations.columns).IN_SHARED:
        return 0
    within_bytes = MAX_WORKSPACE_BYTES // (8 * _matrix_size(equations.columns))
    return min(BLOCKS_PER_MULTIPROCESSOR * gpu.multiprocessors, within_bytes, rows.n)


def scratch_bytes(gpu: Gpu, rows: CSR, equations: NormalEquations) -> int:
    long = _segments(rows, equations)
    if equations.cg_steps:  # a vector for each segment, and two for each long row
        state_bytes = (len(long.owners) + 2 * len(long.rows)) * 4 * equations.width
    else:  # a matrix for each segment and each workspace
        state_bytes = (len(long.owners) + _workspace_count(gpu, rows, equations)) * 8 * _matrix_size(equations.columns)
    return rows.nbytes + 16 * rows.n + 32 * len(long.owners) + state_bytes + 8 * equations.width**2


def _form_segments(gpu: Gpu, entries: Struct, begins: DeviceArray, ends: DeviceArray, out: DeviceArray) -> None:
    """Write the matrix of each range of `entries` to a row of `out`."""
    columns = entries.fields["n"]
    shape = shapes.cholesky_shape(columns)
    quads = columns // 4 + 1
    tiles = quads * (quads + 1) // 2
    grid = begins.shape[0], -(-tiles // shape.THREADS)
    gpu.launch(shapes.program(shape), "form_segments", grid, shape.THREADS, entries, begins, ends, out)


class Solver:
    """Implements `als.Solver`. The ratings are uploaded once."""

    def __init__(self, gpu: Gpu, rows: CSR, equations: NormalEquations) -> None:
        self._gpu = gpu
        self._equations = equations
        self._ridges = gpu.upload(equations.ridge_table())
        if equations.cg_steps:
            self._cg_ridges = gpu.upload((equations.ridge_table() * [[1], [1], [equations.shrink]]).astype(np.float32))
        self._n = rows.n
        self._host_offsets = rows.offsets
        self._rows = {name: gpu.upload(array) for name, array in rows._asdict().items()}

        counts = rows.counts
        long = _segments(rows, equations)
        self._long = Segments(*map(gpu.upload, long))
        self._segment_order = gpu.upload(cache_order(gpu, rows, long))
        self._long_seconds = float(row_seconds(counts[long.rows], equations).sum())

        whole_rows = _longest_first(counts, long)
        self._whole_rows = gpu.upload(whole_rows)
        self._whole_seconds = row_seconds(counts[whole_rows], equations)
        self._n_block_rows = int(np.count_nonzero(counts[whole_rows] > MAX_WARP_ENTRIES))

        self._workspace_count = AdaptiveSize(_workspace_count(gpu, rows, equations))
        self._queued_seconds = 0.0

    def _pace(self, seconds: float, thread_pool: ThreadPool) -> None:
        """Count newly queued work. Once there is enough, wait for it, so that progress and Ctrl-C are seen."""
        self._queued_seconds += seconds
        if self._queued_seconds >= SECONDS_PER_WAIT:
            self._gpu.wait()
            self._queued_seconds = 0.0
            thread_pool.tick(0)

    def _row_batches(self, first: int, last: int, thread_pool: ThreadPool) -> Iterator[DeviceArray]:
        """Yield ``_whole_rows[first:last]`` in batches, one for each launch."""
        seconds = self._whole_seconds[first:last]
        batches = int(seconds.sum() / SECONDS_PER_WAIT) + 1
        cuts = even_cuts(seconds, batches).tolist() if batches > 1 else [0, len(seconds)]
        for begin, end in itertools.pairwise(cuts):
            yield self._gpu.take(self._whole_rows, slice(first + begin, first + end))
            self._pace(float(seconds[begin:end].sum()), thread_pool)

    def solve(self, gram: DeviceArray, other: DeviceArray, start: DeviceArray, thread_pool: ThreadPool) -> DeviceArray:
        out = self._gpu.allocate((self._n, self._equations.width), np.float32)
        if self._equations.cg_steps:
            self._solve_by_cg(gram, other, start, thread_pool, out)
        else:
            self._solve_by_cholesky(gram, other, start, thread_pool, out)
        return out

    def _solve_by_cg(
        self, gram: DeviceArray, other: DeviceArray, start: DeviceArray, thread_pool: ThreadPool, out: DeviceArray
    ) -> None:
        gpu, equations = self._gpu, self._equations
        shape = shapes.cg_shape(equations.width)
        program = shapes.program(shape)
        threads = 32 * shape.WARPS
        if equations.implicit:
            padded_gram = gpu.xp.zeros((equations.width, equations.width), np.float32)
            gpu.put(padded_gram[:, : equations.columns], slice(equations.columns), gram)
        else:
            padded_gram = gpu.allocate((0, equations.width), np.float32)
        problem = gpu.struct(
            program,
            "HalfStep",
            **self._rows,
            ridges=self._cg_ridges,
            gram=padded_gram,
            other=other,
            start=start,
            out=out,
            shift=equations.shift,
            scale=equations.scale,
            min_squared_residual=MIN_SQUARED_RESIDUAL * equations.shrink**2,
            width=equations.width,
            gram_rows=padded_gram.shape[0],
            steps=equations.cg_steps,
            pinned=equations.pinned & NO_COLUMN,
        )
        if self._long.rows.shape[0]:
            self._solve_long_by_cg(problem, shape, thread_pool)
        for rows in self._row_batches(0, self._n_block_rows, thread_pool):
            gpu.launch(program, "block_rows", rows.shape, threads, problem, rows)
        for rows in self._row_batches(self._n_block_rows, len(self._whole_seconds), thread_pool):
            count = rows.shape[0]
            gpu.launch(program, "warp_rows", (-(-count // shape.WARPS),), threads, problem, rows, count)

    def _solve_long_by_cg(self, problem: Struct, shape: shapes.CgShape, thread_pool: ThreadPool) -> None:
        """Step all long rows together: each step is one launch over the segments, and then one over the rows."""
        gpu, equations = self._gpu, self._equations
        program = shapes.program(shape)
        threads = 32 * shape.WARPS
        order = self._segment_order
        n_rows, n_segments = self._long.rows.shape[0], order.shape[0]
        long = gpu.struct(
            program,
            "LongRows",
            **self._long._asdict(),
            directions=gpu.allocate((n_rows, equations.width), np.float32),
            residuals=gpu.allocate((n_rows, equations.width), np.float32),
            squared_residuals=gpu.allocate((n_rows,), np.float32),
            partials=gpu.allocate((n_segments, equations.width), np.float32),
        )
        grid = (-(-n_segments // shape.WARPS),)
        for step in range(equations.cg_steps + 1):
            gpu.launch(program, "multiply_segments", grid, threads, problem, long, order, n_segments, step)
            gpu.launch(program, "advance_long", (n_rows,), threads, problem, long, step)
            self._pace(self._long_seconds / (equations.cg_steps + 1), thread_pool)

    def _entries_struct(self, other: DeviceArray) -> Struct:
        """Return the `Entries` argument of the kernels in ``cholesky.cu``."""
        equations = self._equations
        return self._gpu.struct(
            shapes.program(shapes.cholesky_shape(equations.columns)),
            "Entries",
            **self._rows,
            ridges=self._ridges,
            other=other,
            shift=equations.shift,
            scale=equations.scale,
            n=equations.columns,
            width=equations.width,
            kind=shapes.IMPLICIT if equations.implicit else shapes.EXPLICIT,
            pinned=equations.pinned & NO_COLUMN,
        )

    def _solve_by_cholesky(
        self, gram: DeviceArray, other: DeviceArray, noise: DeviceArray, thread_pool: ThreadPool, out: DeviceArray
    ) -> None:
        gpu, long, equations = self._gpu, self._long, self._equations
        shape = shapes.cholesky_shape(equations.columns)
        size = _matrix_size(equations.columns)
        n_segments = long.begins.shape[0]
        entries = self._entries_struct(other)
        partials = gpu.allocate((n_segments, size), np.float64)
        variant = gpu.struct(
            shapes.program(shape),
            "Variant",
            gram=gpu.upload(gram),
            noise=noise,
            sampled=int(equations.sampled),
            zeros=equations.zeros,
            bias=equations.bias & NO_COLUMN,
        )
        workspace = self._workspace_count.retry_on_oom(lambda count: gpu.allocate((count, size), np.float64))

        launches = int(self._long_seconds / SECONDS_PER_WAIT) + 1
        for launch in range(launches):
            some = slice(n_segments * launch // launches, n_segments * (launch + 1) // launches)
            _form_segments(gpu, entries, *(gpu.take(array, some) for array in (long.begins, long.ends, partials)))
            self._pace(self._long_seconds / launches, thread_pool)

        def solve_rows(rows: DeviceArray, is_long: bool) -> None:
            count = rows.shape[0]
            grid = (min(count, workspace.shape[0] or self._n),)  # a block for each workspace, if they need one
            arguments = entries, rows, count, int(is_long), long.bounds, partials, variant, workspace, out
            gpu.launch(shapes.program(shape), "cholesky", grid, shape.THREADS, *arguments)

        solve_rows(long.rows, is_long=True)
        for rows in self._row_batches(0, len(self._whole_seconds), thread_pool):
            solve_rows(rows, is_long=False)

    def losses(self, own: DeviceArray, other: DeviceArray | None, thread_pool: ThreadPool) -> F64Array:
        gpu, offsets = self._gpu, self._host_offsets
        shape = shapes.cholesky_shape(self._equations.columns)
        out = gpu.allocate(self._n, np.float64)
        arguments = self._entries_struct(own if other is None else other), own, int(other is not None), out
        pace = Pace(gpu, thread_pool)
        entry_cost = self._equations.columns * FLOAT64_COST
        cuts = np.searchsorted(offsets, np.arange(0, offsets[-1], items_per_launch(entry_cost))).tolist()
        for first, last in itertools.pairwise(sorted({0, *cuts, self._n})):
            gpu.launch(shapes.program(shape), "losses", (last - first,), shape.THREADS, first, *arguments)
            pace.add(int(offsets[last] - offsets[first]) * entry_cost)
        return gpu.download(out)


solver = Solver


def random_factors(gpu: Gpu, start: RandomStart, width: int) -> DeviceArray:
    program, threads = shapes.starts_program(), shapes.START_THREADS
    n, columns = start.shape
    state, increment = (
        gpu.struct(program, "Wide", high=number >> 64, low=number % 2**64) for number in (start.state, start.increment)
    )
    out = gpu.allocate((n, width), np.float32)
    arguments = state, increment, start.skipped, start.scale, n, columns, width, out
    gpu.launch(program, "draw_factors", (-(-n // threads),), threads, *arguments)
    return out


def fill_noise(gpu: Gpu, noise: Noise, out: DeviceArray, thread_pool: ThreadPool) -> None:
    n, width = out.shape
    threads = shapes.NOISE_THREADS
    grid = (-(-n * noise.columns // threads),)
    gpu.launch(shapes.noise_program(), "fill_noise", grid, threads, *noise, n, width, out)


def gram(
    gpu: Gpu, factors: DeviceArray, equations: NormalEquations, blocks: Blocks, thread_pool: ThreadPool
) -> DeviceArray:
    """As `Backend.gram`. Blocks that need too much time or memory at once are halved, which keeps the same pairs."""
    columns = equations.columns
    bounds = blocks.bounds
    n_blocks = len(bounds) - 1
    if n_blocks == 1:
        return _gram_at_once(gpu, factors, columns, blocks.on_device)
    row_cost = _matrix_size(columns) * FLOAT64_COST // 4  # a product costs less than a term of a distance
    is_quick = bounds[-1] - bounds[0] <= items_per_launch(row_cost)
    needed = n_blocks * 8 * _matrix_size(columns)
    if is_quick and (needed <= UNCHECKED_BYTES or needed <= min(MAX_WORKSPACE_BYTES, gpu.free_memory() // 2)):
        with contextlib.suppress(MemoryError):
            return _gram_at_once(gpu, factors, columns, blocks.on_device)
    left, right = (
        gram(gpu, factors, equations, Blocks(bounds[half], gpu.take(blocks.on_device, half)), thread_pool)
        for half in (slice(n_blocks // 2 + 1), slice(n_blocks // 2, None))
    )
    if not is_quick:
        gpu.wait()
    thread_pool.tick(0)
    return gpu.call(operator.add, left, right)


def _gram_at_once(gpu: Gpu, factors: DeviceArray, columns: int, device_bounds: DeviceArray) -> DeviceArray:
    """Form every block's matrix in one launch, and add them in pairs."""
    shape = shapes.cholesky_shape(columns)
    program = shapes.program(shape)
    size = _matrix_size(columns)
    blocks = device_bounds.shape[0] - 1
    matrices = gpu.allocate((blocks, size), np.float64)
    # These fields play no part in a Gram matrix, but each needs an array of its type.
    unused = {"offsets": device_bounds, "columns": gpu.allocate(0, np.uint32), "values": factors, "ridges": matrices}
    sizes = {"n": columns, "width": factors.shape[1], "kind": shapes.GRAM, "pinned": NO_COLUMN}
    entries = gpu.struct(program, "Entries", **unused, other=factors, shift=0.0, scale=1.0, **sizes)
    _form_segments(gpu, entries, gpu.take(device_bounds, slice(-1)), gpu.take(device_bounds, slice(1, None)), matrices)
    for level in range(blocks.bit_length() - 1):
        grid = -(-size // shape.THREADS), blocks >> (level + 1)
        gpu.launch(program, "add_pairs", grid, shape.THREADS, matrices, size, 1 << level)
    square = gpu.allocate((columns, columns), np.float64)
    gpu.launch(
        program, "unpack_symmetric", (-(-(columns**2) // shape.THREADS),), shape.THREADS, matrices, columns, square
    )
    return square


def ranker(catalogue: Catalogue, gpu: Gpu) -> Ranker:
    return Ranker(catalogue, gpu)
