"""The sorts that a device does itself, against NumPy's stable sort and plain loops."""

import numpy as np
import pytest

from coresift.kernels import sparse
from coresift.kernels.gpu import Gpu
from coresift.kernels.sparse import COO, CSR, cuda

on_gpus = pytest.mark.parametrize(
    "device", ["shim", "shim-backwards", pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True
)


def random_rows(n, n_columns, size):
    """Rows with repeats, zeros and sums of zero. The first and the last row are empty."""
    rng = np.random.default_rng(size)
    owners = np.sort(rng.integers(1, n - 1, size))
    values = rng.choice(np.float32([-1, 0, 1, 0.1, 1e-8, 3e7]), size)
    return owners, CSR(
        owners.searchsorted(np.arange(n + 1)), rng.integers(n_columns, size=size, dtype=np.uint32), values
    )


@on_gpus
@pytest.mark.parametrize(
    ("size", "n", "kind"),
    [
        (0, 5, None),
        (1, 1, np.float32),
        (33, 2, np.float64),
        (300, 2**32, np.float64),
        (cuda.TILE, 257, None),
        (cuda.TILE + 1, 256, np.float32),
        (33 * cuda.TILE + 5, 2, None),  # more tiles than a warp scans at once
    ],
)
def test_a_sort_by_row_is_stable(hardware, size, n, kind):
    rng = np.random.default_rng(size)
    rows = rng.integers(n, size=size, dtype=np.uint32)
    entries = COO(rows, np.arange(size, dtype=np.uint32), rng.random(size, kind) if kind else np.empty(0))
    found = cuda.sort(hardware, COO._make(map(hardware.upload, entries)), n)
    order = np.argsort(rows, kind="stable")
    for column, given in zip(found, entries, strict=True):
        np.testing.assert_array_equal(hardware.download(column), given[order[: len(given)]])


@pytest.mark.parametrize("size", [1, 700])
def test_a_transpose_lists_each_column_s_rows_in_order(hardware, size):
    owners, rows = random_rows(20, 300, size)
    order = np.argsort(rows.columns, kind="stable")
    offsets = rows.columns[order].searchsorted(np.arange(301))
    found = sparse.get_backend(hardware).with_transpose(hardware, rows, offsets)
    for matrix, expected in zip(found, [rows, (offsets, owners[order], rows.values[order])], strict=True):
        np.testing.assert_equal([matrix.offsets, *map(hardware.download, matrix[1:])], list(expected))


def merged(owners, rows, adding):
    """Return the rows, the columns and the values of the distinct entries."""
    pairs = {}
    for pair, value in zip(zip(owners.tolist(), rows.columns.tolist(), strict=True), rows.values.tolist(), strict=True):
        pairs[pair] = value + (pairs.get(pair, 0.0) if adding else 0.0)
    kept = sorted((*pair, float(np.float32(value))) for pair, value in pairs.items() if value or not adding)
    return list(zip(*kept, strict=True))


def listed(rows):
    return [tuple(column.tolist()) for column in (np.repeat(np.arange(rows.n), rows.counts), *rows[1:])]


@pytest.mark.parametrize("adding", [False, True])
@pytest.mark.parametrize(("repeats", "zeros"), [(False, False), (True, False), (False, True)])
def test_distinct_entries(hardware, adding, repeats, zeros):
    owners, rows = random_rows(9, 12, 90)
    if not repeats:
        rows.columns[:] = np.random.default_rng(0).permutation(90)
    if not zeros:
        rows.values[rows.values == 0] = 2
    before = listed(rows)
    assert listed(sparse.get_backend(hardware).distinct(hardware, rows, 90, adding)) == merged(owners, rows, adding)
    assert listed(rows) == before


@pytest.mark.parametrize(("hidden", "limit"), [(2**20 - 9000, None), (0, 9000)])
def test_the_host_sorts_what_a_gpu_has_no_memory_for(make_shim, hidden, limit):
    shim, (owners, rows) = make_shim(memory=2**20, hidden=hidden), random_rows(9, 12, 500)
    assert listed(cuda.distinct(Gpu(memory_limit=limit), rows, 12, True)) == merged(owners, rows, True)
    assert shim.peak <= 9000
