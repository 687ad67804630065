"""The first centres of k-median and k-center: good medoids for the rows, found without regard to the bounds.

The local searches of `kernels.distance.host.medoids` need a matrix of all distances, so many rows are sampled first.
"""

import numpy as np

from coresift.cluster.instance import Instance
from coresift.cluster.seeding import plus_plus
from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels.distance import StopCriteria
from coresift.kernels.distance.host import BLOCK, DevicePoints, medoids
from coresift.kernels.types import F64Array, I64Array
from coresift.select.diverse.farthest import farthest_from

MATRIX_ROWS = 1500  # in the sample, whose matrix then takes 18 MB
MAX_SWAP_PASSES = 20  # of the k-median search, which ends sooner if a pass makes no swap
COVER_STEPS, COVER_READS = 3000, 30_000_000  # the k-center search ends after that many steps, or reads of the matrix


def _matrix_rows(n: int, k: int) -> int:
    return min(n, max(MATRIX_ROWS, k))


def _sample_is_too_small(n: int, k: int) -> bool:
    """Whether most rows of the sample would be medoids, so that a search on it would say little about the others."""
    size = _matrix_rows(n, k)
    return 2 * k > size and size < n


def matrix_bytes(instance: Instance) -> int:
    """Return the memory that `first_medoids` takes: the matrix, up to two blocks of it, and the rows of one."""
    n = len(instance.points)
    if instance.objective == "kmeans" or _sample_is_too_small(n, instance.k):
        return 0
    size = _matrix_rows(n, instance.k)
    side = min(size, BLOCK)
    n_blocks = 2 if size > BLOCK else 1
    return 8 * size**2 + 8 * side**2 * n_blocks + side * instance.nbytes // n


def _k_center(matrix: F64Array, k: int, rng: np.random.Generator) -> I64Array:
    n = len(matrix)
    draws = rng.integers(2**31, size=COVER_STEPS)
    covers, weights, losses = np.zeros((2, n), np.int64), np.ones(n, np.int64), np.zeros((2, k), np.int64)
    best = np.arange(k)
    medoids.shrink_radius(matrix, np.arange(k), draws, COVER_READS, covers, weights, losses, best)
    return best


def _k_median(matrix: F64Array, weights: F64Array, k: int, executor: SerialExecutor) -> I64Array:
    picks = np.arange(k)
    slots, near, changes = np.zeros((2, len(matrix)), np.int64), np.empty((2, len(matrix))), np.empty(k)
    for _ in range(MAX_SWAP_PASSES):
        if not medoids.swap_pass(matrix, weights, picks, slots, near, changes):
            break
        executor.tick(0)
    return picks


def first_medoids(
    instance: Instance, device_points: DevicePoints, executor: SerialExecutor, rng: np.random.Generator
) -> I64Array:
    """Return k rows. The sample is of farthest points for k-center, and drawn by weight for k-median."""
    n, k = len(device_points), instance.k
    size = _matrix_rows(n, k)
    by_radius = instance.objective == "kcenter"
    if by_radius:
        sample = farthest_from(device_points, executor, int(rng.integers(n)), StopCriteria(size)).rows
    else:
        with np.errstate(divide="ignore"):
            sample = np.argsort(rng.exponential(size=n) / instance.weights)[:size]
    if k == size or _sample_is_too_small(n, k):
        if by_radius:
            return sample[:k]
        return plus_plus(device_points, executor, instance.weights, k, False, int(rng.integers(2**63)))

    matrix = device_points.distance_matrix(sample, sample, executor)
    np.fill_diagonal(matrix, 0)
    if by_radius:
        return sample[_k_center(matrix, k, rng)]
    weights = instance.weights[sample] if size == n else np.ones(size)  # a draw by weight has used the weights already
    return sample[_k_median(matrix, weights, k, executor)]
