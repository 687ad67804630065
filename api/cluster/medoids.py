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
from coresift.neighbors.searcher import exact_lists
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
    if instance.has_sites:
        return 24 * _matrix_rows(n, instance.k) * instance.points.width
    if instance.objective == "kmeans" or _sample_is_too_small(n, instance.k):
        return 0
    size = _matrix_rows(n, instance.k)
    side = min(size, BLOCK)
    n_blocks = 2 if size > BLOCK else 1
    return 8 * size**2 * (1 if instance.start is None else 2) + 8 * side**2 * n_blocks + side * instance.nbytes // n


def _k_center(matrix: F64Array, k: int, n_fixed: int, rng: np.random.Generator) -> I64Array:
    n = matrix.shape[1]
    draws = rng.integers(2**31, size=COVER_STEPS)
    covers, weights, losses = np.zeros((2, n), np.int64), np.ones(n, np.int64), np.zeros((2, k), np.int64)
    best = np.arange(k)
    medoids.shrink_radius(matrix, np.arange(k), n_fixed, draws, COVER_READS, covers, weights, losses, best)
    return best


def _k_median(matrix: F64Array, weights: F64Array, k: int, n_fixed: int, executor: SerialExecutor) -> I64Array:
    picks, n = np.arange(k), matrix.shape[1]
    slots, near, changes = np.zeros((2, n), np.int64), np.empty((2, n)), np.empty(k)
    for _ in range(MAX_SWAP_PASSES):
        if not medoids.swap_pass(matrix, weights, picks, n_fixed, slots, near, changes):
            break
        executor.tick(0)
    return picks


def _given_medoids(instance: Instance, device_points: DevicePoints, executor: SerialExecutor) -> I64Array:
    """Return the medoids of the user's centres. Those that may move go to distinct rows, as near as can be."""
    start = instance.start
    if start is None or start.points is None:
        return np.empty(0, np.int64) if start is None else np.asarray(start.indices)
    given = np.full(start.n_given, -1)
    moving = np.flatnonzero(~start.is_fixed[: start.n_given])
    if len(moving):
        lists = exact_lists(device_points, start.points.take(moving), executor, len(moving), np.inf).indices
        for cluster, nearest in zip(moving, lists, strict=True):
            given[cluster] = nearest[~np.isin(nearest, given)][0]
    return given


def _sample(
    instance: Instance, device_points: DevicePoints, executor: SerialExecutor, rng: np.random.Generator
) -> I64Array:
    """Return farthest points for k-center, and rows drawn by weight for k-median or where only sites have distances."""
    n = len(device_points)
    size = _matrix_rows(n, instance.k)
    if instance.objective == "kcenter" and not instance.has_sites:
        return farthest_from(device_points, executor, int(rng.integers(n)), StopCriteria(size)).rows
    with np.errstate(divide="ignore"):
        return np.argsort(rng.exponential(size=n) / instance.weights)[:size]


def first_medoids(
    instance: Instance, device_points: DevicePoints, executor: SerialExecutor, rng: np.random.Generator
) -> I64Array:
    """Return k medoids, which begin with those of the user's centres."""
    n, k, by_radius = len(device_points), instance.k, instance.objective == "kcenter"
    given = _given_medoids(instance, device_points, executor)
    if len(given) == k:
        return given
    sample = _sample(instance, device_points, executor, rng)
    if instance.has_sites:
        others = rng.permutation(np.delete(np.arange(instance.points.width), given))
        matrix = np.array(instance.points.rows[np.ix_(sample, np.append(given, others))].T, np.float64, order="C")
    else:
        others = sample[~np.isin(sample, given)]
        placed = instance.centres_at(np.pad(given, (0, k - len(given)))).compact().points.take(slice(len(given)))
        if k == len(sample) or _sample_is_too_small(n, k):
            if not by_radius:
                seed, before = int(rng.integers(2**63)), placed if len(given) else None
                others = plus_plus(device_points, executor, instance.weights, k - len(given), False, seed, before)
            return np.append(given, others)[:k]
        matrix = device_points.distance_matrix(others, sample, executor)
        matrix[np.arange(len(others)), np.flatnonzero(~np.isin(sample, given))] = 0
        if len(given):
            matrix = np.vstack(
                [device_points.distances_from(placed.on(device_points.hardware), sample, executor), matrix]
            )

    candidates = np.append(given, others)
    if by_radius:
        return candidates[_k_center(matrix, k, len(given), rng)]
    weights = (
        instance.weights[sample] if len(sample) == n else np.ones(len(sample))
    )  # a draw has used the weights already
    return candidates[_k_median(matrix, weights, k, len(given), executor)]
