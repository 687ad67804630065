"""The CUDA backend of dense matrices. It launches the kernels of ``rows.cu``, and leaves inverses to cuSOLVER."""

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.dense import Matrix, diagonal_matrix, zero_matrix
from coresift.kernels.gpu import Gpu, Struct
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.pace import Pace
from coresift.kernels.program import Program, read_sources
from coresift.kernels.rankings import NO_ITEM, Keys
from coresift.kernels.sparse import CSR, sorts

THREADS = 128
WARP = 32
EACH = 4  # loads that a thread has in flight
SPARSE_COST, DENSE_COST = 256, 32  # in products, for a term: both kinds wait for memory

INVERSE_COPIES = 3  # the matrix, its LU factors, and the inverse
BATCH_SCORES = 2**27  # thousands of rows, even of many columns, since a warp ranks each

PROGRAM = Program(read_sources("rankings.cuh", "dense/cuda/rows.cu"), THREADS=THREADS, EACH=EACH)


def programs() -> list[Program]:
    return [PROGRAM]


def _upload(gpu: Gpu, rows: CSR | Matrix) -> tuple[Struct, int, int]:
    """Return a matrix as the struct `Rows`, its number of rows, and their mean number of entries, rounded up."""
    is_dense = not isinstance(rows, CSR)
    if not isinstance(rows, CSR):
        n, width = rows.shape
        rows = CSR(gpu.upload(range(0, (n + 1) * width, width)), gpu.allocate(0, np.uint32), rows.reshape(-1))
    offsets, columns, values = rows.mapped(gpu.upload)
    n = offsets.shape[0] - 1
    struct = gpu.struct(PROGRAM, "Rows", offsets=offsets, columns=columns, values=values, dense=is_dense)
    return struct, n, values.shape[0] // max(n, 1) + 1


def add_sparse_product(gpu: Gpu, left: CSR | Matrix, right: CSR, out: Matrix, thread_pool: ThreadPool) -> None:
    left_rows, n, left_length = _upload(gpu, left)
    right_rows, _, right_length = _upload(gpu, right)
    for first, last in Pace(gpu, thread_pool).runs(n, left_length * max(right_length, THREADS) * SPARSE_COST):
        grid = (last - first,)
        gpu.launch(PROGRAM, "add_sparse_product", grid, THREADS, left_rows, first, right_rows, out, out.shape[1])


def dense_product(gpu: Gpu, left: CSR | Matrix, right: Matrix, thread_pool: ThreadPool) -> Matrix:
    rows, n, length = _upload(gpu, left)
    width = right.shape[1]
    out = gpu.allocate((n, width), np.float32)
    for first, last in Pace(gpu, thread_pool).runs(n, length * width * DENSE_COST):
        grid = ((last - first) * -(-width // (THREADS * EACH)),)
        gpu.launch(PROGRAM, "dense_product", grid, THREADS, rows, first, last - first, right, out, width)
    return out


def gram_inverse(gpu: Gpu, rows: CSR, n_columns: int, penalty: float, thread_pool: ThreadPool) -> Matrix:
    gram = zero_matrix(gpu, rows.n, rows.n)
    add_sparse_product(gpu, rows, sorts.transposed(rows, n_columns), gram, thread_pool)
    root = diagonal_matrix(np.full(rows.n, np.sqrt(penalty)))
    add_sparse_product(gpu, root, root, gram, thread_pool)
    return gpu.inverse(gram)


def best_in_rows(
    gpu: Gpu, scores: Matrix, allowed: NDArray[np.bool_], excluded: CSR, size: int, thread_pool: ThreadPool
) -> Keys:
    n, width = scores.shape
    heaps = gpu.upload(np.broadcast_to(np.int64(NO_ITEM), n * size))
    floors = gpu.upload(np.where(allowed, np.float32(-np.inf), np.float32(np.nan)))
    rows, _, _ = _upload(gpu, excluded._replace(values=np.empty(0, np.float32)))
    gpu.launch(
        PROGRAM, "best_in_rows", (-(-n * WARP // THREADS),), THREADS, scores, n, width, floors, rows, heaps, size
    )
    return gpu.download(heaps).reshape(n, size)
