"""Farthest points (Gonzalez 1985): each pick is the row that is farthest from the picks before it.

The search is lazy. A row's distance to the picks only falls, so a row that was below some *floor* need not see later
picks until the floor comes down to it. A round brings the rows above the floor, the *leaders*, up to date. It then
picks from a pool of the best leaders, for as long as no row outside the pool could win.

Floors only save time: the picks are those of the plain greedy.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.distance import CLOSED, TIE, Array, Picks, Points, Pools, StopCriteria, Subset
from coresift.kernels.distance.host import DevicePoints
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.types import F64Array, I64Array

UNSEEN = 1e300  # the score of a row before the first pick: above any distance, but below the start's infinity
FIRST_DROP, MIN_DROP = 1 / 16, 1e-6  # the fraction by which the floor falls in a round; it adapts to fill one pool
MAX_POOLS = 16  # if the leaders would fill more pools, a sample of that size raises the floor
MAX_PRODUCTS = 2**30  # multiply-adds in one call of the backend, so that progress and Ctrl-C get their turn
NO_GROUPS = np.empty(0, np.uint32)


class Quotas(NamedTuple):
    """Each row's group, and how many more picks each group may have."""

    groups: NDArray[np.uint32]
    remaining: NDArray[np.uint32]


def farthest_in_pools(
    device_points: DevicePoints,
    bounds: I64Array,
    rows: I64Array,
    starts: I64Array,
    stops: StopCriteria,
    summing: bool,
    thread_pool: ThreadPool,
) -> Picks:
    """Run the greedy in many small `Pools`, each from its slot in `starts`. A slot whose row is −1 is empty."""
    scores = np.where(rows < 0, CLOSED, UNSEEN)
    scores[starts[rows[starts] >= 0]] = np.inf
    pools = Pools(bounds, np.maximum(rows, 0), scores, NO_GROUPS, NO_GROUPS)
    hardware, space = device_points.hardware, device_points.space
    return device_points.backend.pick_in_pools(
        hardware, space, device_points.uploaded, pools, stops, summing, thread_pool
    )


def farthest(
    device_points: DevicePoints,
    given: I64Array,
    stops: StopCriteria,
    quotas: Quotas | None,
    thread_pool: ThreadPool,
    points: Points | None = None,
) -> Picks:
    """Pick farthest points after at least one `given` row, while some row is `stops.floor` or more from the picks.

    The rows are `points`, such as a slice of `device_points`, or by default all of those.
    """
    points = device_points.uploaded if points is None else points
    if quotas is None:
        found = device_points.backend.farthest_in_buckets(device_points.space, points, given, stops, thread_pool)
        if found is not None:
            return found
    return _LazyGreedy(device_points, points, given, quotas, thread_pool).pick(stops)


class _LazyGreedy:
    """The state of one search in rounds: the picks, and each row's distance to those that it has seen."""

    def __init__(
        self,
        device_points: DevicePoints,
        points: Points,
        given: I64Array,
        quotas: Quotas | None,
        thread_pool: ThreadPool,
    ) -> None:
        self._device_points = device_points
        self._points = points
        self._thread_pool = thread_pool
        self._pool_size = device_points.backend.POOL
        self._nearest = device_points.empty_lists(len(points), 1)
        self._groups = NO_GROUPS if quotas is None else quotas.groups
        self._remaining = NO_GROUPS if quotas is None else quotas.remaining.copy()
        self._picks = given
        self._closing = given  # rows that may not be picked, which the device has yet to mark

    def _rows_above(self, floor: float) -> tuple[Array, Array, int]:
        hardware, space = self._device_points.hardware, self._device_points.space
        return self._device_points.backend.rows_above(hardware, space, self._nearest, floor * (1 - TIE), self._closing)

    def _leaders(self, floor: float) -> tuple[I64Array, F64Array, float]:
        """Return the open rows whose up-to-date distances tie with a floor or pass it, those distances, and that floor.

        The floor is `floor`, or a higher one if that would list far more rows than a pool holds.
        """
        device_points, hardware = self._device_points, self._device_points.hardware
        leaders, distances, seen = self._rows_above(floor)
        self._closing = self._closing[:0]
        n_picks = len(self._picks)
        if unseen_pairs := leaders.shape[0] * n_picks - seen:
            device_points.beside(device_points.packed_bytes(n_picks), f"comparing rows with {n_picks:,} picks")
            picks = Subset(self._points, hardware.upload(self._picks))
            device_points.update_nearest(
                Subset(self._points, leaders), picks, unseen_pairs, self._nearest, self._thread_pool
            )
            leaders, distances, _ = self._rows_above(floor)
        if leaders.shape[0] > MAX_POOLS * self._pool_size and not len(self._remaining):
            sample = hardware.download(hardware.take(distances, slice(MAX_POOLS * self._pool_size)))
            rank = -1 - 2 * self._pool_size * len(sample) // leaders.shape[0]  # leaves about two pools above it
            floor = max(floor, float(np.partition(sample, rank)[rank]))
            leaders, distances, _ = self._rows_above(floor)
        rows, scores = hardware.download(leaders), hardware.download(distances)
        if len(self._remaining):
            allowed = self._remaining[self._groups[rows]] > 0
            self._closing = rows[~allowed]
            rows, scores = rows[allowed], scores[allowed]
        return rows, scores, floor

    def _pick_from(self, rows: I64Array, scores: F64Array, floor: float, steps: int) -> Picks:
        """Take up to `steps` picks from a pool of the best of `rows`: all the rows that tie with `floor` or pass it."""
        size = self._pool_size
        first_outside = StopCriteria(0).first_outside
        if len(rows) > size:
            floor = max(floor, float(np.partition(scores, -size)[-size]))
            in_pool = scores > floor
            ties = np.flatnonzero((scores >= floor * (1 - TIE)) & (scores <= floor))
            if len(ties) > size:  # only the lowest of the tied rows fit
                ties = ties[np.argpartition(rows[ties], size)]
                first_outside = int(rows[ties[size]])
                # The first step must be sound, so the pool needs both the best score and the row that wins.
                tied_for_best = np.flatnonzero(scores >= scores.max() * (1 - TIE))
                in_pool[[scores.argmax(), tied_for_best[rows[tied_for_best].argmin()]]] = True
            in_pool[ties[:size]] = True
            rows, scores = rows[in_pool], scores[in_pool]

        hardware, space = self._device_points.hardware, self._device_points.space
        groups = self._groups[rows] if len(self._remaining) else NO_GROUPS
        pool = Pools(np.array([0, len(rows)]), rows, scores, groups, self._remaining)
        max_steps = MAX_PRODUCTS // (size * len(space.centre) + 1) + 1
        stops = StopCriteria(min(steps, len(rows), max_steps), floor, first_outside)
        found = self._device_points.backend.pick_in_pools(
            hardware, space, self._points, pool, stops, False, self._thread_pool
        )
        picked = found.rows >= 0
        return Picks(found.rows[picked], found.scores[picked])

    def pick(self, stops: StopCriteria) -> Picks:
        """Run rounds until `stops`, lowering the floor at a rate that keeps the leaders near one pool."""
        n_given = len(self._picks)
        size = self._pool_size
        scores = [np.empty(0)]
        floor = float(self._leaders(0.0)[1].max(initial=0)) if stops.steps else np.inf
        drop = FIRST_DROP
        while (steps_left := n_given + stops.steps - len(self._picks)) > 0:
            rows, distances, floor = self._leaders(max(floor * (1 - drop), stops.floor))
            found = self._pick_from(rows, distances, floor, steps_left) if len(rows) else Picks(rows, distances)
            if not len(found.rows) and floor == stops.floor and not (distances >= floor).any():
                break
            self._picks = np.append(self._picks, found.rows)
            self._closing = np.append(self._closing, found.rows)
            if len(self._remaining):
                np.subtract.at(self._remaining, self._groups[found.rows], 1)
            scores.append(found.scores)
            self._thread_pool.tick(len(found.rows))
            if len(rows) > size:
                floor = float(np.partition(distances, -size)[-size])
                drop = max(drop / 2, MIN_DROP)
            elif len(rows) <= size // 4:
                drop = min(2 * drop, (1 + drop) / 2, 1.0) if drop < 0.99 else 1.0
        return Picks(self._picks[n_given:], np.concatenate(scores))
