"""EASE in closed form (Steck, WWW 2019): each item's ridge regression on all the others, from one inverse.

With X the ratings and P = (XᵀX + λI)⁻¹, the weight from item i to another item j is −Pᵢⱼ / Pⱼⱼ.

If users are fewer than items, Woodbury's identity gives λP = I − XᵀKX, with the smaller inverse K = (XXᵀ + λI)⁻¹. The
weights are then kept as that product.
"""

from typing import NamedTuple, cast

import numpy as np

from coresift import dispatch
from coresift.data.errors import InputError, Option
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels import dense
from coresift.kernels.dense.host.forms import quadratic_forms
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.sparse import CSR, sorts
from coresift.kernels.types import F32Array, F64Array, I64Array
from coresift.recommend.dense_scorer import DenseWeights, Factors

FLOP_SECONDS = 1e-11  # of one core. An inverse of n rows takes n³
PAIR_SECONDS = 1e-9  # of one core, for a term of a Gram matrix
GPU_COPIES = 3  # of a matrix that is inverted: itself, its LU factors, and the inverse
PANEL_BYTES = 4096  # for each row of a matrix that the CPU inverts in place, and as many for each thread
MIN_RESIDUAL = 1e-5  # of 1 − xᵀKx. Below that, float32 leaves it hardly a digit


class Regression(NamedTuple):
    """The problem that EASE solves. Only users and items with ratings are in it."""

    items: I64Array
    """The model's index of each row."""
    by_item: CSR
    """X, transposed, in float32."""
    n_users: int
    scales: F64Array
    """What each item's ratings were multiplied by. The weights undo it."""
    penalty: float

    @property
    def nbytes(self) -> int:
        return self.by_item.nbytes

    def some(self, rows: I64Array) -> "Regression":
        """Return the problem of some of the items alone."""
        return self._replace(
            items=self.items[rows], by_item=sorts.take_rows(self.by_item, rows), scales=self.scales[rows]
        )


def inverse_bytes(n: int, threads: int = 1) -> int:
    """Return the main memory that an inverse of `n` rows needs."""
    return n * (4 * n + min(PANEL_BYTES * (1 + threads), 16 * n))


def _too_small() -> InputError:
    return InputError(
        Option("regularization"), " is too small for these ratings: the equations are singular in float32"
    )


def _inverse_gram(rows: CSR, n_columns: int, penalty: float, hardware: Hardware, thread_pool: ThreadPool) -> F32Array:
    """Return ``inv(rows @ rows.T + penalty * I)`` on the host."""
    backend = dense.get_backend(hardware)
    try:
        inverse: F32Array = hardware.download(backend.gram_inverse(hardware, rows, n_columns, penalty, thread_pool))
    except np.linalg.LinAlgError:
        raise _too_small() from None
    if not (inverse.diagonal().min() > 0 and np.isfinite([inverse.min(), inverse.max()]).all()):
        raise _too_small()
    return inverse


def weights_from(problem: Regression, n_rows: int, hardware: Hardware, thread_pool: ThreadPool) -> F32Array:
    """Return the weights from each of the first `n_rows` items to all items."""
    inverse = _inverse_gram(problem.by_item, problem.n_users, problem.penalty, hardware, thread_pool)
    weights = inverse[:n_rows]
    weights /= (-inverse.diagonal() * problem.scales).astype(np.float32)
    weights *= problem.scales[:n_rows, None].astype(np.float32)
    np.fill_diagonal(weights, 0)
    return weights


def _solve(problem: Regression, executor: SerialExecutor) -> DenseWeights:
    hardware, by_item = executor.device.open(), problem.by_item
    if by_item.n <= problem.n_users:
        return DenseWeights(problem.items, weights_from(problem, by_item.n, hardware, executor))
    by_user = sorts.transposed(by_item, problem.n_users)
    inverse = _inverse_gram(by_user, by_item.n, problem.penalty, hardware, executor)
    explained = quadratic_forms(by_item, inverse, executor)
    residuals = 1 - explained
    if residuals.min() < MIN_RESIDUAL:
        raise _too_small()
    left = by_item._replace(values=(by_item.values * problem.scales.repeat(by_item.counts)).astype(np.float32))
    right = by_user._replace(values=(by_user.values / (problem.scales * residuals)[by_user.columns]).astype(np.float32))
    return DenseWeights(problem.items, inverse, Factors(left, right, dense.diagonal_matrix(-explained / residuals)))


def dense_weights(problem: Regression, settings: Settings) -> DenseWeights:
    """Return the exact weights."""
    n_items = problem.by_item.n
    n, noun = min((n_items, "items"), (problem.n_users, "users"))
    purpose = f"EASE with dense weights for {n:,} {noun} (pass neighbors=100 for sparse ones)"
    settings.require(inverse_bytes(n, settings.thread_count), purpose)
    seconds = n**3 * FLOP_SECONDS + len(problem.by_item.columns) ** 2 / max(n_items, problem.n_users) * PAIR_SECONDS
    gpu_bytes = GPU_COPIES * 4 * n**2 + 2 * problem.nbytes
    with dispatch.executor(settings, seconds, gpu_bytes, ("dense",)) as executor, executor.progress(n):
        (weights,) = executor.map(_solve, [problem], all_threads=True).collect()
    return cast(DenseWeights, weights)
