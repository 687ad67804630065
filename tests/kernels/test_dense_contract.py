"""The contract of `kernels.dense`, against NumPy in float64."""

import numpy as np
import pytest
import scipy.sparse

from coresift.kernels import dense
from coresift.kernels.dense.host.forms import quadratic_forms
from coresift.kernels.hardware import Cpu
from coresift.kernels.jobs import ONE_THREAD
from coresift.kernels.rankings import decode_keys
from coresift.kernels.sparse import CSR


def random_matrix(n_rows, n_columns, density=1.0):
    """Its first row is empty if it is sparse."""
    rng = np.random.default_rng([n_rows, n_columns])
    matrix = rng.standard_normal((n_rows, n_columns), np.float32) * (rng.random((n_rows, n_columns)) < density)
    matrix[0] *= density == 1
    return matrix


def rows_of(matrix):
    rows = scipy.sparse.csr_matrix(matrix)
    return CSR(rows.indptr.astype(np.int64), rows.indices.astype(np.uint32), rows.data.astype(np.float32))


@pytest.mark.parametrize("is_dense", [False, True])
@pytest.mark.parametrize(("inner", "width"), [(1, 1), (70, 530)])
def test_products(hardware, is_dense, inner, width):
    backend = dense.get_backend(hardware)
    left, right, start = random_matrix(5, inner, 0.7), random_matrix(inner, width, 0.5), random_matrix(5, width)
    given, exact = hardware.upload(left) if is_dense else rows_of(left), left.astype(float) @ right
    sums = hardware.upload(start.copy())
    backend.add_sparse_product(hardware, given, rows_of(right), sums, ONE_THREAD)
    np.testing.assert_allclose(hardware.download(sums), start + exact, atol=1e-4, equal_nan=False)
    product = backend.dense_product(hardware, given, hardware.upload(right), ONE_THREAD)
    np.testing.assert_allclose(hardware.download(product), exact, atol=1e-4, equal_nan=False)


def with_leaves(n, n_leaves):
    """Sparse rows, of which some, in no order, have a single entry."""
    matrix, rng = random_matrix(n, 150, 0.1), np.random.default_rng(n)
    matrix[leaves := rng.permutation(n)[:n_leaves]] = 0
    matrix[leaves, rng.integers(100, size=n_leaves)] = rng.standard_normal(n_leaves)
    return matrix


@pytest.mark.parametrize(("n", "n_leaves"), [(1, 0), (96, 0), (300, 9), (400, 260), (260, 260)])
def test_gram_inverse(hardware, n, n_leaves):
    matrix = with_leaves(n, n_leaves)
    inverse = dense.get_backend(hardware).gram_inverse(hardware, rows_of(matrix), 150, 2.0, ONE_THREAD)
    exact = np.linalg.inv(matrix.astype(float) @ matrix.T + 2 * np.eye(n))
    np.testing.assert_allclose(hardware.download(inverse), exact, atol=1e-5, equal_nan=False)


def test_a_small_penalty_costs_the_leaves_no_digits():
    values = np.linspace(1, 2, 300, dtype=np.float32)
    inverse = dense.get_backend(Cpu()).gram_inverse(Cpu(), dense.diagonal_matrix(values), 300, 1e-6, ONE_THREAD)
    np.testing.assert_allclose(inverse, np.diag(1 / (values**2 + 1e-6)), 1e-6)


def test_the_cpu_refuses_a_singular_matrix():
    with pytest.raises(np.linalg.LinAlgError):
        dense.get_backend(Cpu()).gram_inverse(Cpu(), rows_of(np.ones((3, 4))), 4, 1e-9, ONE_THREAD)


@pytest.mark.parametrize(("width", "size"), [(1, 1), (9, 12), (300, 7), (300, 100)])
def test_best_in_rows(hardware, width, size):
    scores = random_matrix(6, width).round(1)  # with ties
    scores[1], scores[2, ::2], scores[3, ::3], scores[4, -1] = -np.abs(scores[1]), np.nan, -np.inf, np.inf
    allowed, excluded = np.arange(width) % 5 != 1, random_matrix(6, width, 0.2)
    usable = np.where(allowed & (excluded == 0) & ~np.isnan(scores), scores, -np.inf)
    usable = np.pad(usable, [(0, 0), (0, size)], constant_values=-np.inf)
    order = np.argsort(-usable, kind="stable")[:, :size]
    best = np.take_along_axis(usable, order, 1)
    arguments = hardware.upload(scores), allowed, rows_of(excluded), size, ONE_THREAD
    keys = dense.get_backend(hardware).best_in_rows(hardware, *arguments)
    np.testing.assert_equal(decode_keys(keys), (np.where(best > -np.inf, order, -1), best))


def test_quadratic_forms():
    rows, half = random_matrix(9, 20, 0.4), random_matrix(20, 20)
    exact = np.einsum("ij,jk,ik->i", rows.astype(float), half + half.T, rows)
    np.testing.assert_allclose(quadratic_forms(rows_of(rows), half + half.T, ONE_THREAD), exact)
