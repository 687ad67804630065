"""The CPU backend of the distances. Each function cuts its call into jobs for the thread pool."""

import numpy as np

from coresift.kernels.distance import (
    CLOSED,
    MAX_BUCKET_COLUMNS,
    Cells,
    Metric,
    MetricSpace,
    NearestLists,
    Panels,
    Picks,
    Points,
    Pools,
    StopCriteria,
    Subset,
    exact_seconds,
    tree_pays,
)
from coresift.kernels.distance.cpu import buckets, descent, exact, nearest, scan
from coresift.kernels.distance.cpu.arcs import find_arcs as find_arcs
from coresift.kernels.distance.cpu.means import assign as assign
from coresift.kernels.distance.cpu.means import move_centres as move_centres
from coresift.kernels.distance.cpu.means import wants_neighbours as wants_neighbours
from coresift.kernels.distance.cpu.packing import chunks, filter_seconds, groups_of, panels_of, rows_of
from coresift.kernels.distance.cpu.pools import greedy_kernel
from coresift.kernels.distance.cpu.seeding import SeedCosts as SeedCosts
from coresift.kernels.distance.cpu.sparse import assign_sparse as assign_sparse
from coresift.kernels.distance.cpu.sparse import sparse_pairs as sparse_pairs
from coresift.kernels.distance.cpu.swaps import swap_bounds as swap_bounds
from coresift.kernels.distance.cpu.tile import GROUP, PANEL
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.jobs import spread_range
from coresift.kernels.types import F64Array, I64Array
from coresift.kernels.vectors import DOUBLES, aligned

POOL = 512
MAX_SINGLE_POOL = 2**11
MAX_SORTED = 128  # heaps win by 512


def pairs(
    hardware: Hardware,
    metric: Metric,
    columns: int,
    a: Points,
    b: Points,
    indices: I64Array | range,
    thread_pool: ThreadPool,
) -> F64Array:
    out = np.empty((len(a), len(indices)))
    b_rows = hardware.upload(indices)

    def job(first: int, last: int) -> None:
        exact.pairs(int(metric), columns, rows_of(a), rows_of(b), b_rows, first, last, out)

    spread_range(thread_pool, len(indices), out.size * exact_seconds(metric, a.width), job)
    return out


def pack(hardware: Hardware, space: MetricSpace, points: Points, thread_pool: ThreadPool) -> Panels:
    return Panels(*panels_of(space, points, np.arange(len(points)), thread_pool))


def update_nearest(
    hardware: Hardware,
    space: MetricSpace,
    a: Subset,
    b: Subset,
    use_filter: bool,
    out: NearestLists,
    thread_pool: ThreadPool,
) -> None:
    width = a.points.width
    a_rows = rows_of(a.points)
    b_subset = rows_of(b.points), b.rows
    unseen_pairs = len(a.rows) * len(b.rows) - int(out.seen[a.rows].sum())
    is_fresh = unseen_pairs == len(a.rows) * len(b.rows)
    if is_fresh and tree_pays(space, len(a.rows), len(b.rows), out.distances.shape[1]):
        descent.search(space, a, b, out, thread_pool)
        out.seen[a.rows] = len(b.rows)
        return
    if use_filter and is_fresh and scan.pays(space, a, b):
        scan.search(space, a, b, None, out, thread_pool)
        out.seen[a.rows] = len(b.rows)
        return
    list_seconds = len(a.rows) * scan.list_seconds(space, width, out)
    if use_filter:
        kernel = nearest.filtered_kernel(int(space.metric))
        seconds = 3 * list_seconds + unseen_pairs * filter_seconds(width)
        panels = panels_of(space, b.points, b.rows, thread_pool)
        constants = space.columns, space.error_bias(-1), space.filter_scale

        def job(first: int, last: int) -> None:
            bounds = aligned((GROUP, PANEL), np.float32)
            for chunk in chunks(first, last, width, GROUP):
                rows = a.rows[chunk]
                kernel(
                    *constants, (a_rows, rows), b_subset, groups_of(space, a.points, rows), panels, bounds, tuple(out)
                )

    else:
        kernel = nearest.exact_kernel(int(space.metric))
        seconds = list_seconds + unseen_pairs * exact_seconds(space.metric, width)

        def job(first: int, last: int) -> None:
            kernel(space.columns, (a_rows, a.rows[first:last]), b_subset, tuple(out))

    spread_range(thread_pool, len(a.rows), seconds, job)


def nearest_in_cells(
    hardware: Hardware,
    space: MetricSpace,
    queries: Points,
    b: Subset,
    cells: Cells,
    out: NearestLists,
    thread_pool: ThreadPool,
) -> None:
    visiting = np.flatnonzero(cells.pairs())
    alike = visiting[cells.probes[visiting, 0].argsort(kind="stable")]  # so that a job's queries share their cells
    scan.search(space, Subset(queries, alike), b, cells, out, thread_pool)


def sorted_lists(hardware: Hardware, found: NearestLists) -> tuple[F64Array, I64Array]:
    nearest.sort_heaps(found.distances, found.indices)
    return found.distances, found.indices


def rows_above(
    hardware: Hardware, space: MetricSpace, found: NearestLists, floor: float, closing: I64Array
) -> tuple[I64Array, F64Array, int]:
    distances = found.distances.reshape(-1)
    distances[closing] = CLOSED
    rows = np.empty(len(found.seen), np.int64)
    count, seen = nearest.rows_above(distances, found.seen, floor, rows)
    return rows[:count], distances[rows[:count]], seen


def pick_in_pools(
    hardware: Hardware,
    space: MetricSpace,
    points: Points,
    pools: Pools,
    stops: StopCriteria,
    summing: bool,
    thread_pool: ThreadPool,
) -> Picks:
    kernel = greedy_kernel(int(space.metric))
    n_pools = len(pools.bounds) - 1
    out = Picks(np.full((n_pools, stops.steps), -1), np.full((n_pools, stops.steps), -1.0))
    pools = pools._replace(scores=pools.scores.copy(), remaining=pools.remaining.copy())  # the kernel changes both

    def job(first: int, last: int) -> None:
        kernel(space.columns, rows_of(points), pools, stops, summing, first, last, out)

    spread_range(thread_pool, n_pools, len(pools.rows) * stops.steps * exact_seconds(space.metric, points.width), job)
    return out


def farthest_in_buckets(
    space: MetricSpace, points: Points, given: I64Array, stops: StopCriteria, thread_pool: ThreadPool
) -> Picks | None:
    if space.metric > Metric.MANHATTAN or points.width > MAX_BUCKET_COLUMNS:
        return None
    tree = buckets.empty_tree(len(points), points.width)
    buckets.build(rows_of(points), tree, buckets.BUCKET)
    is_given = np.zeros(len(points), np.bool_)
    is_given[given] = True
    given_positions = np.flatnonzero(is_given[tree.rows])
    lanes = np.arange(DOUBLES, dtype=np.float64)
    out = Picks(np.empty(stops.steps, np.int64), np.empty(stops.steps))
    done = 0
    unfinished = True
    while unfinished:
        before = max(done, len(given))
        done, unfinished = buckets.advance(int(space.metric), tree, given_positions, stops, done, lanes, out)
        thread_pool.tick(max(done - before, 0))
    return Picks(out.rows[: done - len(given)], out.scores[: done - len(given)])
