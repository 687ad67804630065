"""Sums and searches over the members of clusters, on rows that are on the host."""

import functools
from collections.abc import Callable

import numpy as np

from coresift.kernels.distance import MetricSpace, Points
from coresift.kernels.distance.cpu.exact import ScaledRows, distance
from coresift.kernels.distance.cpu.packing import exact_seconds, rows_of
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.jit import kernel, variant
from coresift.kernels.jobs import spread_range
from coresift.kernels.types import F64Array, I64Array


@kernel
def _add_rows(
    cloud: ScaledRows, origin: F64Array, rows: I64Array, clusters: I64Array, weights: F64Array, sums: F64Array
) -> None:
    for entry in range(len(rows)):
        row, own = np.uint64(rows[entry]), sums[np.uint64(clusters[entry])]
        values, scale = cloud[0][row], cloud[1][row]
        for column in range(len(origin)):
            own[column] += (values[column] * scale - origin[column]) * weights[entry]


def means(
    space: MetricSpace, cloud: Points, rows: I64Array, clusters: I64Array, weights: F64Array, k: int
) -> tuple[F64Array, F64Array]:
    """Return the weighted mean of each cluster's rows, and its whole weight. Without any, the mean is the space's
    centre."""
    totals = np.bincount(clusters, weights, k).astype(np.float64)
    _add_rows(rows_of(cloud), space.centre, rows, clusters, weights, sums := np.zeros((k, cloud.width)))
    return space.centre + sums / np.where(totals > 0, totals, 1)[:, None], totals


@functools.cache
def _pairer(metric: int) -> Callable[..., None]:
    def paired(columns: int, a: ScaledRows, rows: I64Array, b: ScaledRows, others: I64Array, out: F64Array) -> None:
        for i in range(len(out)):
            out[i] = distance(metric, columns, a, np.uint64(rows[i]), b, np.uint64(others[i]))

    return variant(paired, metric)


def paired(space: MetricSpace, a: Points, rows: I64Array, b: Points, others: I64Array) -> F64Array:
    """Return the distance from each of some rows to its partner."""
    _pairer(int(space.metric))(space.columns, rows_of(a), rows, rows_of(b), others, out := np.empty(len(rows)))
    return out


@functools.cache
def _chooser(metric: int) -> Callable[..., None]:
    def choose(
        columns: int,
        cloud: ScaledRows,
        bounds: I64Array,
        members: I64Array,
        weights: F64Array,
        tried: int,
        candidates: I64Array,
        medoids: I64Array,
    ) -> None:
        for cluster in range(len(medoids)):
            own, least, worst = range(bounds[cluster], bounds[cluster + 1]), np.inf, bounds[cluster]
            for place in range(-1, min(len(own), tried) if len(own) else -1):
                row = medoids[cluster] if place < 0 else candidates[bounds[cluster] + place]
                if row < 0:
                    continue
                cost = (
                    0.0
                    if len(weights)
                    else distance(metric, columns, cloud, np.uint64(members[worst]), cloud, np.uint64(row))
                )
                for entry in own:
                    if cost >= least:
                        break
                    apart = distance(metric, columns, cloud, np.uint64(members[entry]), cloud, np.uint64(row))
                    if len(weights):
                        cost += weights[entry] * apart
                    elif apart > cost:
                        cost, worst = apart, entry
                if cost < least:
                    least, medoids[cluster] = cost * (1 - 1e-9), row

    return variant(choose, metric)


def improve_medoids(
    space: MetricSpace,
    cloud: Points,
    bounds: I64Array,
    members: I64Array,
    weights: F64Array,
    tried: int,
    candidates: I64Array,
    medoids: I64Array,
    thread_pool: ThreadPool,
) -> None:
    """Replace each cluster's medoid by the best of its first `tried` candidates, if that lowers the weighted sum of the
    distances to its members or, without weights, the largest. Candidates lie as members do, and −1 is none."""

    def job(first: int, last: int) -> None:
        given = bounds[first:], members, weights, tried, candidates, medoids[first:last]
        _chooser(int(space.metric))(space.columns, rows_of(cloud), *given)

    spread_range(
        thread_pool, len(medoids), len(members) * min(tried, 64) * exact_seconds(space.metric, cloud.width), job
    )


@kernel
def potentials(distances: F64Array, squared: bool, nearest: F64Array, weights: F64Array, out: F64Array) -> None:
    """Lower each row of costs to `nearest`, in place, and sum it by weight."""
    for trial in range(len(distances)):
        own, even, odd = distances[trial], 0.0, 0.0
        for i in range(len(own)):
            own[i] = min(own[i] * own[i] if squared else own[i], nearest[i])
        for i in range(1, len(own), 2):
            even, odd = even + own[i - 1] * weights[i - 1], odd + own[i] * weights[i]
        out[trial] = even + odd + (own[-1] * weights[-1] if len(own) % 2 else 0.0)
