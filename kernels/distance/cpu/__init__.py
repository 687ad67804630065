"""The CPU twin of the distances: cuts each call into jobs for the crew."""

import numpy as np

from coresift.kernels.distance import (
    CLOSED,
    Cloud,
    Indices,
    Metric,
    Nearest,
    Panels,
    Picks,
    Pools,
    Reals,
    Side,
    Space,
    Stops,
    Swaps,
)
from coresift.kernels.distance.cpu import buckets, exact, rows, tile
from coresift.kernels.distance.cpu.pools import stepper
from coresift.kernels.distance.cpu.tile import GROUP, PANEL, Packed
from coresift.kernels.hardware import Crew, Hardware
from coresift.kernels.jobs import spread_range
from coresift.kernels.vectors import DOUBLES, aligned

POOL = 512
WHOLE_POOL = 2**11
CHUNK_NUMBERS = 2**16  # packed at once, so that they are still in L2 when they are used
HEAP_SECONDS = 5e-7  # for each place in a list, which is filled several times over
MOST_BUCKET_COLUMNS = 5  # with more, boxes rule out less than laziness does


def exact_seconds(metric: Metric, width: int) -> float:
    """Return the time of one exact distance."""
    return 3e-9 + (0 if metric == Metric.GIVEN else 1e-10 * width)


def screen_seconds(width: int) -> float:
    return (width + 10) * 1e-11


def _rows(cloud: Cloud) -> exact.Rows:
    return cloud.rows, cloud.scale


def _chunks(first: int, last: int, width: int, granule: int) -> list[slice]:
    step = (CHUNK_NUMBERS // width // granule + 1) * granule
    return [slice(left, min(left + step, last)) for left in range(first, last, step)]


def pairs(
    hardware: Hardware, metric: Metric, columns: int, a: Cloud, b: Cloud, among: Indices | range, crew: Crew
) -> Reals:
    out, places = np.empty((len(a), len(among))), hardware.upload(among)

    def job(first: int, last: int) -> None:
        exact.pairs(int(metric), columns, _rows(a), _rows(b), places, first, last, out)

    spread_range(crew, len(among), out.size * exact_seconds(metric, a.width), job)
    return out


def groups_of(space: Space, cloud: Cloud, among: Indices) -> Packed:
    """Return some rows for the short side of the tile."""
    count = -(-len(among) // GROUP)
    out = np.empty((count, GROUP, cloud.width), np.float32), np.empty((count, GROUP), np.float32)
    tile.pack_groups(int(space.metric), _rows(cloud), among, (space.centre, space.unit), out)
    return out


def panels_of(space: Space, cloud: Cloud, among: Indices, crew: Crew) -> Packed:
    count = -(-len(among) // PANEL)
    values, norms = aligned((count, cloud.width, PANEL), np.float32), aligned((count, PANEL), np.float32)

    def job(first: int, last: int) -> None:
        for some in _chunks(first, last, cloud.width * PANEL, 1):
            own = among[some.start * PANEL : some.stop * PANEL]
            tile.transpose(groups_of(space, cloud, own), len(own), (values[some], norms[some]))

    spread_range(crew, count, values.size * 1e-9, job)
    return values, norms


def pack(hardware: Hardware, space: Space, cloud: Cloud, crew: Crew) -> Panels:
    return Panels(*panels_of(space, cloud, np.arange(len(cloud)), crew))


def nearest(hardware: Hardware, space: Space, a: Side, b: Side, screen: bool, out: Nearest, crew: Crew) -> None:
    metric, width, other = int(space.metric), a.cloud.width, (_rows(b.cloud), b.rows)
    pending = len(a.rows) * len(b.rows) - int(out.seen[a.rows].sum())
    seconds = len(a.rows) * (2 * exact_seconds(space.metric, width) + (out.distances.shape[1] - 1) * HEAP_SECONDS)
    if screen:
        kernel, seconds = rows.nearest_screened(metric), 3 * seconds + pending * screen_seconds(width)
        panels, constants = panels_of(space, *b, crew), (space.columns, space.lean(-1), space.gauge)

        def job(first: int, last: int) -> None:
            low = aligned((GROUP, PANEL), np.float32)
            for some in _chunks(first, last, width, GROUP):
                own = a.rows[some]
                kernel(
                    *constants, (_rows(a.cloud), own), other, groups_of(space, a.cloud, own), panels, low, tuple(out)
                )

    else:
        kernel, seconds = rows.nearest_exactly(metric), seconds + pending * exact_seconds(space.metric, width)

        def job(first: int, last: int) -> None:
            kernel(space.columns, (_rows(a.cloud), a.rows[first:last]), other, tuple(out))

    spread_range(crew, len(a.rows), seconds, job)


def in_order(hardware: Hardware, found: Nearest) -> tuple[Reals, Indices]:
    rows.sort_heaps(found.distances, found.places)
    return found.distances, found.places


def leaders(
    hardware: Hardware, space: Space, found: Nearest, floor: float, closing: Indices
) -> tuple[Indices, Reals, int]:
    distances, listed = found.distances.reshape(-1), np.empty(len(found.seen), np.int64)
    distances[closing] = CLOSED
    size, seen = rows.leaders(distances, found.seen, floor, listed)
    return listed[:size], distances[listed[:size]], seen


def steps(
    hardware: Hardware, space: Space, cloud: Cloud, pools: Pools, stops: Stops, summing: bool, crew: Crew
) -> Picks:
    shape, kernel = (len(pools.bounds) - 1, stops.steps), stepper(int(space.metric))
    out, own = (
        Picks(np.full(shape, -1), np.full(shape, -1.0)),
        pools._replace(scores=pools.scores.copy(), room=pools.room.copy()),
    )

    def job(first: int, last: int) -> None:
        kernel(space.columns, _rows(cloud), own, stops, summing, first, last, out)

    spread_range(crew, shape[0], len(pools.rows) * stops.steps * exact_seconds(space.metric, cloud.width), job)
    return out


def swap_bounds(hardware: Hardware, space: Space, cloud: Cloud, picks: Indices, swaps: Swaps, crew: Crew) -> Reals:
    panels, out, kernel = (
        panels_of(space, cloud, picks, crew),
        np.empty(len(cloud)),
        rows.swap_bounder(int(space.metric)),
    )
    columns = np.repeat([[0], [np.inf], [-1]], panels[1].size, axis=1)
    columns[:, : len(picks)] = np.ones(len(picks)), swaps.prices * space.gauge, swaps.pick_groups

    def job(first: int, last: int) -> None:
        scratch = aligned((GROUP, PANEL), np.float32), np.empty((GROUP, 2, DOUBLES))
        for some in _chunks(first, last, cloud.width, GROUP):
            groups = groups_of(space, cloud, np.arange(some.start, some.stop))
            kernel(space.lean(1), groups, panels, columns, swaps.row_groups[some], *scratch, out[some])

    spread_range(crew, len(cloud), len(cloud) * (panels[1].size + 100) * screen_seconds(cloud.width + 30), job)
    return out / space.gauge


def farthest_in_buckets(space: Space, cloud: Cloud, given: Indices, stops: Stops, crew: Crew) -> Picks | None:
    if space.metric > Metric.MANHATTAN or cloud.width > MOST_BUCKET_COLUMNS:
        return None
    tree = buckets.empty_tree(len(cloud), cloud.width)
    buckets.build(_rows(cloud), tree)
    is_given = np.zeros(len(cloud), np.bool_)
    is_given[given] = True
    places, lanes = np.flatnonzero(is_given[tree.rows]), np.arange(DOUBLES, dtype=np.float64)
    out, done, going = Picks(np.empty(stops.steps, np.int64), np.empty(stops.steps)), 0, True
    while going:
        before = max(done, len(given))
        done, going = buckets.advance(int(space.metric), tree, places, stops, done, lanes, out)
        crew.tick(max(done - before, 0))
    return Picks(out.rows[: done - len(given)], out.scores[: done - len(given)])
