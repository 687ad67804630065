"""Means, medoids and costs of clusters, on rows that are on the host."""

import functools
from collections.abc import Callable

import numpy as np

from coresift.kernels.distance import MetricSpace, Points, exact_seconds
from coresift.kernels.distance.cpu.exact import ScaledRows, distance
from coresift.kernels.distance.cpu.packing import rows_of
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.jit import kernel, variant
from coresift.kernels.jobs import spread_range
from coresift.kernels.types import F64Array, I64Array


@kernel
def _add_rows(
    points: ScaledRows, origin: F64Array, rows: I64Array, clusters: I64Array, weights: F64Array, sums: F64Array
) -> None:
    for entry in range(len(rows)):
        row = np.uint64(rows[entry])
        total = sums[np.uint64(clusters[entry])]
        values, scale = points[0][row], points[1][row]
        for column in range(len(origin)):
            total[column] += (values[column] * scale - origin[column]) * weights[entry]


def cluster_means(
    space: MetricSpace, points: Points, rows: I64Array, clusters: I64Array, weights: F64Array, k: int
) -> tuple[F64Array, F64Array]:
    """Return the weighted mean of each cluster, and its total weight. An empty cluster's mean is the space's centre.

    Entry i puts ``rows[i]`` in ``clusters[i]`` with ``weights[i]``.
    """
    totals = np.bincount(clusters, weights, k).astype(np.float64)
    sums = np.zeros((k, points.width))
    _add_rows(rows_of(points), space.centre, rows, clusters, weights, sums)
    return space.centre + sums / np.where(totals > 0, totals, 1)[:, None], totals


@functools.cache
def _paired_kernel(metric: int) -> Callable[..., None]:
    def paired_distances(
        columns: int, a: ScaledRows, rows: I64Array, b: ScaledRows, others: I64Array, out: F64Array
    ) -> None:
        """Return the distance from ``a[rows[i]]`` to ``b[others[i]]``, for each i."""
        for i in range(len(out)):
            out[i] = distance(metric, columns, a, np.uint64(rows[i]), b, np.uint64(others[i]))

    return variant(paired_distances, metric)


def paired_distances(space: MetricSpace, a: Points, rows: I64Array, b: Points, others: I64Array) -> F64Array:
    """Return the distance from each of some rows to its partner."""
    out = np.empty(len(rows))
    _paired_kernel(int(space.metric))(space.columns, rows_of(a), rows, rows_of(b), others, out)
    return out


@functools.cache
def _medoid_kernel(metric: int) -> Callable[..., None]:
    def choose(
        columns: int,
        points: ScaledRows,
        bounds: I64Array,
        members: I64Array,
        weights: F64Array,
        max_tried: int,
        candidates: I64Array,
        medoids: I64Array,
    ) -> None:
        for cluster in range(len(medoids)):
            entries = range(bounds[cluster], bounds[cluster + 1])
            least = np.inf
            worst = bounds[cluster]  # the entry that was farthest from the last candidate
            for index in range(-1, min(len(entries), max_tried) if len(entries) else -1):  # −1 is the present medoid
                row = medoids[cluster] if index < 0 else candidates[bounds[cluster] + index]
                if row < 0:
                    continue
                cost = 0.0
                if not len(weights):  # that entry alone mostly rules this candidate out
                    cost = distance(metric, columns, points, np.uint64(members[worst]), points, np.uint64(row))
                for entry in entries:
                    if cost >= least:
                        break
                    to_row = distance(metric, columns, points, np.uint64(members[entry]), points, np.uint64(row))
                    if len(weights):
                        cost += weights[entry] * to_row
                    elif to_row > cost:
                        cost, worst = to_row, entry
                if cost < least:
                    least, medoids[cluster] = cost * (1 - 1e-9), row

    return variant(choose, metric)


def improve_medoids(
    space: MetricSpace,
    points: Points,
    bounds: I64Array,
    members: I64Array,
    weights: F64Array,
    max_tried: int,
    candidates: I64Array,
    medoids: I64Array,
    thread_pool: ThreadPool,
) -> None:
    """Replace each cluster's medoid by the best of its first `max_tried` candidates, if that lowers its cost.

    The cost is the weighted sum of the distances to the members or, if `weights` is empty, the largest. Cluster j has
    the entries of `members`, `weights` and `candidates` from ``bounds[j]`` up to ``bounds[j + 1]``. A candidate of −1
    is skipped.
    """

    def job(first: int, last: int) -> None:
        given = bounds[first:], members, weights, max_tried, candidates, medoids[first:last]
        _medoid_kernel(int(space.metric))(space.columns, rows_of(points), *given)

    seconds = len(members) * min(max_tried, 64) * exact_seconds(space.metric, points.width)
    spread_range(thread_pool, len(medoids), seconds, job)
