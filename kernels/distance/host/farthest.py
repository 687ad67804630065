"""Farthest points (Gonzalez 1985), lazily.

A row's distance to the picks only falls, so a row that was below some floor need not see later picks until the floor
comes down to it. A round brings the rows above the floor up to date, and picks among the best of them for as long as no
other row could win. Floors only save time: the picks are plain greedy's.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.distance import TIE, Array, Picks, Points, Pools, Side, Stops
from coresift.kernels.distance.host import DevicePoints
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.types import F64Array, I64Array

UNSEEN = 1e300  # a distance to no picks, which loses to that of the start
FIRST_DROP, LEAST_DROP = 1 / 16, 1e-6  # of the floor in a round, as a share of it
CROWD = 16  # pools of leaders, beyond which a sample of as many raises the floor
RUN_PRODUCTS = 2**30  # in one run of steps
NO_GROUPS = np.empty(0, np.uint32)


class Quotas(NamedTuple):
    groups: NDArray[np.uint32]
    room: NDArray[np.uint32]


def in_pools(
    ground: DevicePoints,
    bounds: I64Array,
    rows: I64Array,
    starts: I64Array,
    stops: Stops,
    summing: bool,
    thread_pool: ThreadPool,
) -> Picks:
    """Pick in each pool from its slot in `starts` on. A slot whose row is −1 is empty."""
    scores = np.where(rows < 0, -1.0, UNSEEN)
    scores[starts[rows[starts] >= 0]] = np.inf
    pools = Pools(bounds, np.maximum(rows, 0), scores, NO_GROUPS, NO_GROUPS)
    return ground.twin.steps(ground.hardware, ground.space, ground.cloud, pools, stops, summing, thread_pool)


def farthest(
    ground: DevicePoints,
    given: I64Array,
    stops: Stops,
    quotas: Quotas | None,
    thread_pool: ThreadPool,
    cloud: Points | None = None,
) -> Picks:
    """Pick after at least one `given` row, while a row is at `stops.floor` or more. `cloud` replaces the ground's."""
    cloud = ground.cloud if cloud is None else cloud
    if quotas is None and (found := ground.twin.farthest_in_buckets(ground.space, cloud, given, stops, thread_pool)):
        return found
    return _Rounds(ground, cloud, given, quotas, thread_pool).pick(stops)


class _Rounds:
    def __init__(
        self, ground: DevicePoints, cloud: Points, given: I64Array, quotas: Quotas | None, thread_pool: ThreadPool
    ) -> None:
        self._ground, self._cloud, self._thread_pool, self._found = (
            ground,
            cloud,
            thread_pool,
            ground.lists(len(cloud), 1),
        )
        self._groups, self._room = (NO_GROUPS, NO_GROUPS) if quotas is None else (quotas.groups, quotas.room.copy())
        self._picks, self._closing = given, given

    def _leaders(self, floor: float) -> tuple[I64Array, F64Array, float]:
        """Return the open rows that truly tie with a floor or pass it, their distances, and that floor.

        It is `floor`, or a higher one if that would list far more than a pool.
        """
        ground, hardware, size = self._ground, self._ground.hardware, self._ground.twin.POOL

        def above(least: float) -> tuple[Array, Array, int]:
            return ground.twin.leaders(hardware, ground.space, self._found, least * (1 - TIE), self._closing)

        listed, distances, seen = above(floor)
        self._closing = self._closing[:0]
        if pairs := listed.shape[0] * len(self._picks) - seen:
            ground.beside(ground.packed_bytes(len(self._picks)), f"comparing rows with {len(self._picks):,} picks")
            picks = Side(self._cloud, hardware.upload(self._picks))
            ground.update(Side(self._cloud, listed), picks, pairs, self._found, self._thread_pool)
            listed, distances, _ = above(floor)
        if listed.shape[0] > CROWD * size and not len(self._room):
            sample = hardware.download(hardware.take(distances, slice(CROWD * size)))
            rank = -1 - 2 * size * len(sample) // listed.shape[0]
            listed, distances, _ = above(floor := max(floor, float(np.partition(sample, rank)[rank])))
        rows, scores = hardware.download(listed), hardware.download(distances)
        if len(self._room):
            allowed = self._room[self._groups[rows]] > 0
            self._closing, rows, scores = rows[~allowed], rows[allowed], scores[allowed]
        return rows, scores, floor

    def _pool(self, rows: I64Array, scores: F64Array, floor: float, steps: int) -> Picks:
        """`rows` are all that are within a tie of `floor`, or above it."""
        ground, size, first_outside = self._ground, self._ground.twin.POOL, Stops(0).first_outside
        if len(rows) > size:
            floor = max(floor, float(np.partition(scores, -size)[-size]))
            above, tying = scores > floor, np.flatnonzero((scores >= floor * (1 - TIE)) & (scores <= floor))
            if len(tying) > size:  # the first step's best score and its winner must be inside, and then the lowest rows
                first = np.flatnonzero(scores >= scores.max() * (1 - TIE))
                best = [scores.argmax(), first[rows[first].argmin()]]
                tying = tying[np.argpartition(rows[tying], size)]
                first_outside, above[best] = int(rows[tying[size]]), True
            above[tying[:size]] = True
            rows, scores = rows[above], scores[above]
        pool = Pools(
            np.array([0, len(rows)]), rows, scores, self._groups[rows] if len(self._room) else NO_GROUPS, self._room
        )
        stops = Stops(
            min(steps, len(rows), RUN_PRODUCTS // (size * len(ground.space.centre) + 1) + 1), floor, first_outside
        )
        (picked,), (apart,) = ground.twin.steps(
            ground.hardware, ground.space, self._cloud, pool, stops, False, self._thread_pool
        )
        return Picks(picked[picked >= 0], apart[picked >= 0])

    def pick(self, stops: Stops) -> Picks:
        given, size, scores = len(self._picks), self._ground.twin.POOL, [np.empty(0)]
        floor, drop = np.inf, FIRST_DROP
        if stops.steps:
            floor = float(self._leaders(0.0)[1].max(initial=0))
        while (left := given + stops.steps - len(self._picks)) > 0:
            rows, distances, floor = self._leaders(max(floor * (1 - drop), stops.floor))
            found = self._pool(rows, distances, floor, left) if len(rows) else Picks(rows, distances)
            if not len(found.rows) and floor == stops.floor and not (distances >= floor).any():
                break
            self._picks, self._closing = np.append(self._picks, found.rows), np.append(self._closing, found.rows)
            if len(self._room):
                np.subtract.at(self._room, self._groups[found.rows], 1)
            scores.append(found.scores)
            self._thread_pool.tick(len(found.rows))
            if len(rows) > size:
                floor, drop = float(np.partition(distances, -size)[-size]), max(drop / 2, LEAST_DROP)
            elif len(rows) <= size // 4:
                drop = min(2 * drop, (1 + drop) / 2, 1.0) if drop < 0.99 else 1.0
        return Picks(self._picks[given:], np.concatenate(scores))
