"""ALS with its factors on disk, for a fit from shards whose factors do not fit the memory limit.

Both sides' factors are *spilled*: they lie in mapped files on the host. A half-step takes a block of rows at a time.
The CPU reads the other side's factors where they lie, and a GPU is sent the block's mirrors.

Invariant: a row's result depends on that row alone, and Gram matrices keep their blocks, so spilling changes no bit.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from coresift.data.partitions.streaming import MAX_RUN_EDGES, is_on_disk, load_rows, prefetched
from coresift.dispatch.settings import current
from coresift.kernels import als, disk
from coresift.kernels.als import Blocks, Factors, Gram, Noise, NormalEquations, Solver
from coresift.kernels.als.starts import Start
from coresift.kernels.hardware import Cpu, Hardware, ThreadPool
from coresift.kernels.sparse import CSR
from coresift.kernels.sparse.cuts import cut_blocks
from coresift.kernels.types import F32Array, F64Array
from coresift.recommend.streamed import ENTRY_BYTES

MAX_RESIDENT_SHARE = 1 / 2  # of free memory, for a rank's factors beside ratings that are streamed
MAX_START_SHARE = 1 / 16  # of free memory, for any other copy of one side's factors in such a fit
ROW_BYTES = 96  # for a row of a block in its solver, beside its factors
RENUMBERING_BYTES = 32  # for an entry, while a block's mirrors are found


def belong_on_disk(ratings: CSR, columns: int) -> bool:
    """Return whether the factors of `ratings` go to disk. They do if those are there, unless they are few."""
    return is_on_disk(ratings) and 4 * ratings.n * columns > MAX_START_SHARE * current().free_memory()


def new_factors(ratings: CSR, columns: int) -> F32Array:
    """Return a row of zeros for each row of `ratings`."""
    shape = ratings.n, columns
    return disk.mapped(shape, np.float32) if belong_on_disk(ratings, columns) else np.zeros(shape, np.float32)


def spilled_start(start: Start, equations: NormalEquations) -> F32Array:
    """Return starting factors on disk, padded as the kernels take them."""
    out = disk.mapped((start.shape[0], equations.width), np.float32)
    for rows in disk.row_pieces(out):
        out[rows, : equations.columns] = np.asarray(start[rows])
    return out


class SpilledSolver:
    """An `als.Solver` for spilled factors, which stays within `free_bytes` on the host and on `hardware`."""

    def __init__(self, hardware: Hardware, rows: CSR, equations: NormalEquations, free_bytes: int) -> None:
        self._hardware = hardware
        self._rows = rows
        self._equations = equations
        self._sends_mirrors = not isinstance(hardware, Cpu)
        factor_bytes = 4 * equations.width
        entry_bytes = ENTRY_BYTES + self._sends_mirrors * (RENUMBERING_BYTES + factor_bytes)
        costs = rows.counts * entry_bytes + (ROW_BYTES + 2 * factor_bytes)
        self._blocks = cut_blocks(costs, min(free_bytes, MAX_RUN_EDGES * entry_bytes))

    def _block_solvers(self, other: F32Array | None) -> Iterator[tuple[slice, Solver, Factors]]:
        """Yield each block's range of rows, its solver, and `other` as that solver takes it."""
        hardware = self._hardware
        loaded = prefetched(load_rows(self._rows.run(*block)) for block in self._blocks)
        for block, rows in zip(self._blocks, loaded, strict=True):
            fixed = other
            if other is not None and self._sends_mirrors:
                mirrors, columns = np.unique(rows.columns, return_inverse=True)
                rows, fixed = rows._replace(columns=columns.astype(np.uint32)), hardware.upload(other[mirrors])
            yield slice(*block), als.get_backend(hardware).solver(hardware, rows, self._equations), fixed

    def solve(self, gram: Gram, other: F32Array, start: F32Array, thread_pool: ThreadPool) -> F32Array:
        hardware = self._hardware
        out = disk.mapped(start.shape, np.float32)
        for block, solver, fixed in self._block_solvers(other):
            out[block] = hardware.download(solver.solve(gram, fixed, hardware.upload(start[block]), thread_pool))
            thread_pool.tick(0)
        return out

    def losses(self, own: F32Array, other: F32Array | None, thread_pool: ThreadPool) -> F64Array:
        out = np.empty(len(own))
        for block, solver, fixed in self._block_solvers(other):
            out[block] = solver.losses(self._hardware.upload(own[block]), fixed, thread_pool)
        return out


@dataclass(frozen=True)
class SpilledBackend:
    """The passes of an `als.Backend` over all of a side's factors, for spilled ones. `device` does the work."""

    device: Hardware
    free_bytes: int

    def fill_noise(self, hardware: Hardware, noise: Noise, out: F32Array, thread_pool: ThreadPool) -> None:
        device = self.device
        for rows in disk.row_pieces(out, self.free_bytes // 2):
            piece = device.allocate(out[rows].shape, np.float32)
            own = noise._replace(first_row=noise.first_row + rows.start)
            als.get_backend(device).fill_noise(device, own, piece, thread_pool)
            out[rows, : noise.columns] = device.download(piece)[:, : noise.columns]

    def gram(
        self, hardware: Hardware, factors: F32Array, equations: NormalEquations, blocks: Blocks, thread_pool: ThreadPool
    ) -> F64Array:
        """Blocks that are too large together are halved, which keeps the same pairs."""
        device, bounds = self.device, blocks.bounds
        rows, middle = factors[bounds[0] : bounds[-1]], len(bounds) // 2
        if len(bounds) == 2 or rows.nbytes <= self.free_bytes // 2:
            own = Blocks.upload(bounds - bounds[0], device)
            return device.download(
                als.get_backend(device).gram(device, device.upload(rows), equations, own, thread_pool)
            )
        left, right = (
            self.gram(hardware, factors, equations, Blocks(half, half), thread_pool)
            for half in (bounds[: middle + 1], bounds[middle:])
        )
        return left + right
