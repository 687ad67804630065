"""The CPU twin of the distances: cuts each call into jobs for the crew."""

import numpy as np

from coresift.kernels.distance import (
    CLOSED,
    Metric,
    MetricSpace,
    Nearest,
    Panels,
    Picks,
    Points,
    Pools,
    Side,
    Stops,
    Swaps,
)
from coresift.kernels.distance.cpu import buckets, exact, rows
from coresift.kernels.distance.cpu.means import assign as assign
from coresift.kernels.distance.cpu.offers import arcs as arcs
from coresift.kernels.distance.cpu.packing import chunks, exact_seconds, filter_seconds, groups_of, panels_of, rows_of
from coresift.kernels.distance.cpu.pools import stepper
from coresift.kernels.distance.cpu.tile import GROUP, PANEL
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.jobs import spread_range
from coresift.kernels.types import F64Array, I64Array
from coresift.kernels.vectors import DOUBLES, aligned

POOL = 512
WHOLE_POOL = 2**11
HEAP_SECONDS = 5e-7  # for each place in a list, which is filled several times over
MOST_BUCKET_COLUMNS = 5  # with more, boxes rule out less than laziness does


def pairs(
    hardware: Hardware,
    metric: Metric,
    columns: int,
    a: Points,
    b: Points,
    among: I64Array | range,
    thread_pool: ThreadPool,
) -> F64Array:
    out, places = np.empty((len(a), len(among))), hardware.upload(among)

    def job(first: int, last: int) -> None:
        exact.pairs(int(metric), columns, rows_of(a), rows_of(b), places, first, last, out)

    spread_range(thread_pool, len(among), out.size * exact_seconds(metric, a.width), job)
    return out


def pack(hardware: Hardware, space: MetricSpace, cloud: Points, thread_pool: ThreadPool) -> Panels:
    return Panels(*panels_of(space, cloud, np.arange(len(cloud)), thread_pool))


def nearest(
    hardware: Hardware, space: MetricSpace, a: Side, b: Side, screen: bool, out: Nearest, thread_pool: ThreadPool
) -> None:
    metric, width, other = int(space.metric), a.cloud.width, (rows_of(b.cloud), b.rows)
    pending = len(a.rows) * len(b.rows) - int(out.seen[a.rows].sum())
    seconds = len(a.rows) * (2 * exact_seconds(space.metric, width) + (out.distances.shape[1] - 1) * HEAP_SECONDS)
    if screen:
        kernel, seconds = rows.nearest_screened(metric), 3 * seconds + pending * filter_seconds(width)
        panels, constants = panels_of(space, *b, thread_pool), (space.columns, space.lean(-1), space.gauge)

        def job(first: int, last: int) -> None:
            low = aligned((GROUP, PANEL), np.float32)
            for some in chunks(first, last, width, GROUP):
                own = a.rows[some]
                kernel(
                    *constants, (rows_of(a.cloud), own), other, groups_of(space, a.cloud, own), panels, low, tuple(out)
                )

    else:
        kernel, seconds = rows.nearest_exactly(metric), seconds + pending * exact_seconds(space.metric, width)

        def job(first: int, last: int) -> None:
            kernel(space.columns, (rows_of(a.cloud), a.rows[first:last]), other, tuple(out))

    spread_range(thread_pool, len(a.rows), seconds, job)


def in_order(hardware: Hardware, found: Nearest) -> tuple[F64Array, I64Array]:
    rows.sort_heaps(found.distances, found.places)
    return found.distances, found.places


def leaders(
    hardware: Hardware, space: MetricSpace, found: Nearest, floor: float, closing: I64Array
) -> tuple[I64Array, F64Array, int]:
    distances, listed = found.distances.reshape(-1), np.empty(len(found.seen), np.int64)
    distances[closing] = CLOSED
    size, seen = rows.leaders(distances, found.seen, floor, listed)
    return listed[:size], distances[listed[:size]], seen


def steps(
    hardware: Hardware,
    space: MetricSpace,
    cloud: Points,
    pools: Pools,
    stops: Stops,
    summing: bool,
    thread_pool: ThreadPool,
) -> Picks:
    shape, kernel = (len(pools.bounds) - 1, stops.steps), stepper(int(space.metric))
    out, own = (
        Picks(np.full(shape, -1), np.full(shape, -1.0)),
        pools._replace(scores=pools.scores.copy(), room=pools.room.copy()),
    )

    def job(first: int, last: int) -> None:
        kernel(space.columns, rows_of(cloud), own, stops, summing, first, last, out)

    spread_range(thread_pool, shape[0], len(pools.rows) * stops.steps * exact_seconds(space.metric, cloud.width), job)
    return out


def swap_bounds(
    hardware: Hardware, space: MetricSpace, cloud: Points, picks: I64Array, swaps: Swaps, thread_pool: ThreadPool
) -> F64Array:
    panels, out, kernel = (
        panels_of(space, cloud, picks, thread_pool),
        np.empty(len(cloud)),
        rows.swap_bounder(int(space.metric)),
    )
    columns = np.repeat([[0], [np.inf], [-1]], panels[1].size, axis=1)
    columns[:, : len(picks)] = np.ones(len(picks)), swaps.prices * space.gauge, swaps.pick_groups

    def job(first: int, last: int) -> None:
        scratch = aligned((GROUP, PANEL), np.float32), np.empty((GROUP, 2, DOUBLES))
        for some in chunks(first, last, cloud.width, GROUP):
            groups = groups_of(space, cloud, np.arange(some.start, some.stop))
            kernel(space.lean(1), groups, panels, columns, swaps.row_groups[some], *scratch, out[some])

    spread_range(thread_pool, len(cloud), len(cloud) * (panels[1].size + 100) * filter_seconds(cloud.width + 30), job)
    return out / space.gauge


def farthest_in_buckets(
    space: MetricSpace, cloud: Points, given: I64Array, stops: Stops, thread_pool: ThreadPool
) -> Picks | None:
    if space.metric > Metric.MANHATTAN or cloud.width > MOST_BUCKET_COLUMNS:
        return None
    tree = buckets.empty_tree(len(cloud), cloud.width)
    buckets.build(rows_of(cloud), tree)
    is_given = np.zeros(len(cloud), np.bool_)
    is_given[given] = True
    places, lanes = np.flatnonzero(is_given[tree.rows]), np.arange(DOUBLES, dtype=np.float64)
    out, done, going = Picks(np.empty(stops.steps, np.int64), np.empty(stops.steps)), 0, True
    while going:
        before = max(done, len(given))
        done, going = buckets.advance(int(space.metric), tree, places, stops, done, lanes, out)
        thread_pool.tick(max(done - before, 0))
    return Picks(out.rows[: done - len(given)], out.scores[: done - len(given)])
