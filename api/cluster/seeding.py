"""The first centres of k-means: k-means++, k-means‖, or rows at random."""

import math

import numpy as np

from coresift import dispatch
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels.distance import TIE, MetricSpace, Points
from coresift.kernels.distance.host import DevicePoints, cluster_stats
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.types import F64Array, I64Array
from coresift.neighbors.lloyd import Lloyd, centres_bytes, open_lloyd
from coresift.neighbors.partition import blocks

ROUNDS, OVERSAMPLING = 3, 2  # of k-means‖: more of either gains little (Bahmani et al., VLDB 2012)
CANDIDATE_STEPS = 10  # of Lloyd's, on the candidates of k-means‖, which are so few that these cost little


def _n_trials(k: int) -> int:
    """Return how many rows k-means++ tries for each centre."""
    return 2 + int(math.log(k))


def extra_bytes(init: str | None, n: int, columns: int, k: int) -> int:
    """Return the host's memory that seeding by `init` takes, beyond what Lloyd's steps do."""
    if init == "k-means++":
        return 8 * n * (4 + _n_trials(k))
    return centres_bytes(min(ROUNDS * OVERSAMPLING * k, n), columns) if init == "k-means||" else 0


def _draw(weights: F64Array, count: int, rng: np.random.Generator) -> I64Array:
    """Draw indices in proportion to their weights, with replacement."""
    totals = np.cumsum(weights)
    indices: I64Array = np.searchsorted(totals, rng.random(count) * totals[-1], "right")
    return indices.clip(max=np.searchsorted(totals, totals[-1]))


def plus_plus(
    device_points: DevicePoints, thread_pool: ThreadPool, weights: F64Array, k: int, squared: bool, seed: int
) -> I64Array:
    """Return `k` distinct rows by k-means++ (Arthur and Vassilvitskii, SODA 2007).

    Each centre is the best of a few trials, drawn in proportion to the rows' costs. A row's cost is its weight times
    its distance to the nearest centre so far or, with `squared`, that distance's square.
    """
    hardware = device_points.hardware
    n = len(device_points)
    rng = np.random.default_rng(seed)
    weights = np.array(weights)
    nearest = np.full(n, np.inf)
    uploaded = hardware.upload(range(n))
    all_rows = uploaded if isinstance(uploaded, np.ndarray) else range(n)  # on the CPU, one array serves every pass
    picks: list[int] = []
    while len(picks) < k:
        chances = weights * nearest if picks else weights
        if not chances.any():  # there are no more distinct rows
            return np.append(picks, np.delete(np.arange(n), picks)[: k - len(picks)])
        trials = _draw(chances, _n_trials(k) if picks else 1, rng)
        costs = device_points.distances_from(device_points.host.take(trials).on(hardware), all_rows, thread_pool)
        totals = np.empty(len(trials))
        cluster_stats.trial_costs(costs, squared, nearest, weights, totals)
        best = int(np.argmax(totals <= totals.min() * (1 + TIE)))
        nearest[:] = costs[best]
        del costs, chances  # before the next pass allocates its own
        picks.append(int(trials[best]))
        thread_pool.tick(0)
    return np.array(picks)


def _plus_plus_task(
    _: tuple[()], executor: SerialExecutor, rows: tuple[MetricSpace, Points, F64Array], k: int, seed: int
) -> I64Array:
    space, points, weights = rows
    return plus_plus(DevicePoints((space, points), executor.device.open()), executor, weights, k, False, seed)


def run_plus_plus(
    space: MetricSpace, points: Points, weights: F64Array, k: int, seed: int, settings: Settings
) -> I64Array:
    """Choose one device, and run `plus_plus` there. The space's distances are already squared."""
    seconds = len(points) * k * (2 + math.log(k)) * (points.width + 40) * 1e-10
    size = points.nbytes + 200 * len(points)
    with dispatch.executor(settings, seconds, size, ("distance",), points.device_id) as executor:
        return np.asarray(
            executor.map(
                _plus_plus_task,
                [()],
                all_threads=True,
                rows=executor.broadcast((space, points, weights)),
                k=k,
                seed=seed,
            ).collect()[0]
        )


def random_rows(lloyd: Lloyd, k: int, rng: np.random.Generator) -> F64Array:
    """Draw `k` rows by weight, without replacement: those with the lowest exponential keys."""
    with np.errstate(divide="ignore"):
        keys = rng.exponential(size=len(lloyd.weights))
        keys /= lloyd.weights
    return lloyd.rows_at(np.sort(np.argpartition(keys, k - 1)[:k]))


def kmeans_parallel(lloyd: Lloyd, space: MetricSpace, k: int, rng: np.random.Generator, settings: Settings) -> F64Array:
    """Return `k` centres by k-means‖ (Bahmani et al., VLDB 2012).

    A few passes each draw many candidates. Those are weighted by the rows that they attract, and clustered.
    """
    candidates = lloyd.rows_at(_draw(lloyd.weights, 1, rng))
    lloyd.assign(candidates)
    rounds = 0
    while rounds < ROUNDS or len(candidates) < k:
        cost = lloyd.cost()
        if cost <= 0:
            break
        candidates = np.vstack([candidates, lloyd.draw(int(rng.integers(2**63)), OVERSAMPLING * k / cost)])
        lloyd.assign(candidates, afresh=False)
        rounds += 1
    if len(candidates) <= k:
        return np.resize(candidates, (k, candidates.shape[1]))

    labels = lloyd.labels()
    weights = np.zeros(len(candidates))
    for rows in blocks(len(labels)):
        np.add.at(weights, labels[rows], lloyd.weights[rows])
    points = Points.unscaled(candidates)
    local_cpu = Settings("cpu", None, settings.threads, settings.memory_limit, False)
    first = candidates[run_plus_plus(space, points, weights, k, int(rng.integers(2**63)), local_cpu)]
    with open_lloyd(space, points, weights, k, CANDIDATE_STEPS, local_cpu) as on_candidates:
        return on_candidates.descend(first, CANDIDATE_STEPS, 0.0).centres
