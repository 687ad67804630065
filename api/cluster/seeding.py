"""First centres."""

import math

import numpy as np

from coresift.dispatch import executor
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels.distance import TIE, MetricSpace, Points
from coresift.kernels.distance.host import DevicePoints, members
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.types import F64Array, I64Array
from coresift.neighbors.lloyd import Lloyd, blocks, centres_bytes, opened

ROUNDS, OVERSAMPLING = 3, 2  # of k-means‖: more of either gains little (Bahmani et al., VLDB 2012)
POLISH_STEPS = 10


def _tries(k: int) -> int:
    return 2 + int(math.log(k))


def extra_bytes(init: str | None, n: int, columns: int, k: int) -> int:
    """Return what a start takes on the host, beyond what Lloyd's steps do."""
    if init == "k-means++":
        return 8 * n * (4 + _tries(k))
    return centres_bytes(min(ROUNDS * OVERSAMPLING * k, n), columns) if init == "k-means||" else 0


def _drawn(weights: F64Array, count: int, rng: np.random.Generator) -> I64Array:
    totals = np.cumsum(weights)
    places: I64Array = np.searchsorted(totals, rng.random(count) * totals[-1], "right")
    return places.clip(max=np.searchsorted(totals, totals[-1]))


def plus_plus(
    ground: DevicePoints, thread_pool: ThreadPool, weights: F64Array, k: int, squared: bool, seed: int
) -> I64Array:
    """Draw each centre in proportion to the rows' costs, the best of a few tries (Arthur and Vassilvitskii, SODA 2007).

    Return distinct places. The cost is the distance, or its square.
    """
    rng, weights, nearest, picks = (
        np.random.default_rng(seed),
        np.array(weights),
        np.full(len(ground), np.inf),
        list[int](),
    )
    every = ground.hardware.upload(range(len(ground)))
    while len(picks) < k:
        chances = weights * nearest if picks else weights
        if not chances.any():  # there are no more distinct rows
            return np.append(picks, np.delete(np.arange(len(ground)), picks)[: k - len(picks)])
        tries = _drawn(chances, _tries(k) if picks else 1, rng)
        own, among = (
            ground.host.take(tries).on(ground.hardware),
            every if isinstance(every, np.ndarray) else range(len(ground)),
        )
        costs = ground.hardware.download(
            ground.twin.pairs(ground.hardware, *ground.space[:2], own, ground.cloud, among, thread_pool)
        )
        members.potentials(costs, squared, nearest, weights, sums := np.empty(len(tries)))
        best = int(np.argmax(sums <= sums.min() * (1 + TIE)))
        nearest[:] = costs[best]
        del costs, chances
        picks.append(int(tries[best]))
        thread_pool.tick(0)
    return np.array(picks)


def _plus_plus(
    _: tuple[()], run: SerialExecutor, rows: tuple[MetricSpace, Points, F64Array], k: int, seed: int
) -> I64Array:
    return plus_plus(DevicePoints(rows[:2], run.device.open()), run, rows[2], k, False, seed)


def plus_plus_places(
    space: MetricSpace, cloud: Points, weights: F64Array, k: int, seed: int, settings: Settings
) -> I64Array:
    """`plus_plus` on one device, in a space of squared distances."""
    seconds = len(cloud) * k * (2 + math.log(k)) * (cloud.width + 40) * 1e-10
    with executor(settings, seconds, cloud.nbytes + 200 * len(cloud), ("distance",), cloud.device_id) as run:
        return run.each(_plus_plus, [()], rows=run.replicate((space, cloud, weights)), k=k, seed=seed)[0]


def at_random(lloyd: Lloyd, k: int, rng: np.random.Generator) -> F64Array:
    """Draw distinct rows by weight."""
    with np.errstate(divide="ignore"):
        clocks = rng.exponential(size=len(lloyd.weights))
        clocks /= lloyd.weights
    return lloyd.rows(np.sort(np.argpartition(clocks, k - 1)[:k]))


def in_parallel(lloyd: Lloyd, space: MetricSpace, k: int, rng: np.random.Generator, settings: Settings) -> F64Array:
    """k-means‖: draw many rows in each of a few passes, weigh them by the rows they attract, and cluster those."""
    points, done = lloyd.rows(_drawn(lloyd.weights, 1, rng)), 0
    lloyd.assign(points)
    while (done < ROUNDS or len(points) < k) and (cost := lloyd.cost()) > 0:
        points, done = np.vstack([points, lloyd.draw(int(rng.integers(2**63)), OVERSAMPLING * k / cost)]), done + 1
        lloyd.assign(points, afresh=False)
    if len(points) <= k:
        return np.resize(points, (k, points.shape[1]))
    cloud, labels, weights = Points.unscaled(points), lloyd.labels(), np.zeros(len(points))
    for rows in blocks(len(labels)):
        np.add.at(weights, labels[rows], lloyd.weights[rows])
    here = Settings("cpu", None, settings.threads, settings.memory_limit, False)
    first = points[plus_plus_places(space, cloud, weights, k, int(rng.integers(2**63)), here)]
    with opened(space, cloud, weights, k, POLISH_STEPS, here) as few:
        return few.descend(first, POLISH_STEPS, 0.0).centres
