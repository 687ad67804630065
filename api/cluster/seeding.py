"""The first centres of k-means: k-means++, k-means‖, or rows at random.

All ranks call a function of `METHODS` together, with equal generators. The centres do not depend on the ranks.
"""

import math
from collections.abc import Callable

import numpy as np

from coresift.data.chunks import join
from coresift.data.points import values_at
from coresift.dispatch.communicator import Communicator
from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels.distance import TIE, MetricSpace, Points, centres
from coresift.kernels.distance.host import DevicePoints
from coresift.kernels.hardware import Cpu, ThreadPool
from coresift.kernels.memory import require
from coresift.kernels.types import F64Array, I64Array
from coresift.neighbors.lloyd import Descent, Lloyd
from coresift.neighbors.partition import RowPartition, blocks, highest_scores
from coresift.neighbors.placement import Needs, WeightedRows, centres_bytes

ROUNDS, OVERSAMPLING = 3, 2  # of k-means‖: more of either gains little (Bahmani et al., VLDB 2012)
CANDIDATE_STEPS = 10  # of Lloyd's, on the candidates of k-means‖, which are so few that these cost little
PLUS_PLUS_GPU_BYTES = 200  # for each row, beside the row itself


def _n_trials(k: int) -> int:
    """Return how many rows k-means++ tries for each centre."""
    return 2 + int(math.log(k))


def needs_of(init: str | None, rows: WeightedRows, k: int, starts: int, on_cluster: bool) -> Needs:
    """Return what seeding by `init` takes. On a cluster, k-means++ copies all rows to one worker."""
    n, columns = len(rows.points), len(rows.space.centre)
    if init == "k-means++":
        width = rows.points.width if isinstance(rows.points, Points) else columns
        seconds = starts * n * k * (2 + math.log(k)) * (width + 40) * 1e-10
        return Needs(8 * n * (4 + _n_trials(k)), PLUS_PLUS_GPU_BYTES * n + rows.points.nbytes * on_cluster, seconds)
    return Needs(centres_bytes(min(ROUNDS * OVERSAMPLING * k, n), columns) if init == "k-means||" else 0)


def plus_plus(
    device_points: DevicePoints,
    thread_pool: ThreadPool,
    weights: F64Array,
    k: int,
    squared: bool,
    seed: int,
    given: Points | None = None,
) -> I64Array:
    """Return `k` distinct rows by k-means++ (Arthur and Vassilvitskii, SODA 2007).

    Each centre is the best of a few trials, drawn in proportion to the rows' costs. A row's cost is its weight times
    its distance to the nearest centre so far or, with `squared`, that distance's square. The centres so far
    begin with those that are `given`.
    """
    hardware = device_points.hardware
    n = len(device_points)
    rng = np.random.default_rng(seed)
    space, rows = device_points.space, device_points.uploaded
    costs = centres.get_backend(hardware).SeedCosts(hardware, weights, squared)
    uploaded = hardware.upload(range(n))
    all_rows = uploaded if isinstance(uploaded, np.ndarray) else range(n)  # on the CPU, one array serves every pass
    picks: list[int] = []

    def add_best(tried: Points) -> int:
        distances = device_points.backend.pairs(
            hardware, space.metric, space.columns, tried.on(hardware), rows, all_rows, thread_pool
        )
        totals = costs.totals_with(distances)
        best = int(np.argmax(totals <= totals.min() * (1 + TIE)))
        costs.add(distances, best)
        return best

    if given is not None and k:
        for i in range(len(given)):
            add_best(given.take(slice(i, i + 1)))
    while len(picks) < k:
        if picks or given is not None:
            trials = costs.draw(rng.random(_n_trials(k)))
        else:
            trials = centres.draw_by_weight(weights, rng.random(1))[0]
        if not len(trials):  # there are no more distinct rows
            return np.append(np.array(picks, np.int64), np.delete(np.arange(n), picks)[: k - len(picks)])
        picks.append(int(trials[add_best(device_points.host.take(trials))]))
        thread_pool.tick(0)
    return np.array(picks, np.int64)


def _from_first_rank(comm: Communicator, work: Callable[[], F64Array]) -> F64Array:
    """Run serial work on the first rank alone, and return its result to all."""
    return comm.all_gather(work() if comm.rank == 0 else np.empty(0))[0]


def kmeans_plus_plus(lloyd: Lloyd, executor: SerialExecutor, k: int, rng: np.random.Generator) -> F64Array:
    """Return `k` rows by k-means++. Each pick waits for the last, so the first rank gathers all rows, if they fit."""
    comm, part = lloyd.comm, lloyd.part
    if comm.size > 1 or len(part.given.pieces) > 1:
        size = 2 * comm.all_reduce(part.given.nbytes)  # in pieces, and joined
        host = Cpu(executor.device.memory_limit)
        require(size, host.free_memory(), 'gathering the rows for k-means++ (init="k-means||" leaves them in place)')
    own = [(part.whole_pieces(), part.weights)]
    shares = [share for sent in comm.all_to_all([own] + [[]] * (comm.size - 1)) for share in sent]

    def pick() -> F64Array:
        points = join(*(piece for pieces, _ in shares for piece in pieces))
        weights = join(*(weights for _, weights in shares))
        device_points = DevicePoints((part.space, points), comm.hardware)
        return values_at(points, plus_plus(device_points, executor, weights, k, False, int(rng.integers(2**63))))

    return _from_first_rank(comm, pick)


def random_rows(lloyd: Lloyd, _: SerialExecutor, k: int, rng: np.random.Generator) -> F64Array:
    """Draw `k` rows by weight, without replacement: those with the lowest exponential keys."""
    part = lloyd.part
    for rows in blocks(part.first):  # a key takes a varying count of random numbers, so the generator cannot jump
        rng.exponential(size=rows.stop - rows.start)
    with np.errstate(divide="ignore"):
        scores = (
            (rows, -rng.exponential(size=rows.stop - rows.start) / part.weights[rows]) for rows in blocks(len(part))
        )
        own, own_scores = highest_scores(scores, k)
    indices, all_scores = map(np.concatenate, zip(*lloyd.comm.all_gather((part.first + own, own_scores)), strict=True))
    return lloyd.rows_at(np.sort(indices[np.argsort(-all_scores, kind="stable")[:k]]))


def _is_unweighted(lloyd: Lloyd) -> bool:
    """Whether sums of weights are counts, which are the same in any order."""
    weights = lloyd.part.given.weights
    return isinstance(weights, float) and weights == 1


def _draw_row(lloyd: Lloyd, rng: np.random.Generator) -> I64Array:
    """Return what `draw_by_weight` of one index would, from the weights of all ranks."""
    part, share = lloyd.part, rng.random()
    if _is_unweighted(lloyd):
        return np.array([min(int(share * lloyd.n), lloyd.n - 1)])
    running = np.array(part.weights)

    def add_own(before: float) -> float:
        running[0] += before
        return float(np.cumsum(running, out=running)[-1])

    total = lloyd.in_turn(0.0, add_own)
    before_draw = np.searchsorted(running, share * total, "right")
    before_last_weight = np.searchsorted(running, total)
    return np.array([lloyd.comm.all_reduce(int(min(before_draw, before_last_weight)))])


def _attracted_weights(lloyd: Lloyd, count: int) -> F64Array:
    """Return the weight of the rows that have each of `count` labels."""
    labels = lloyd.part.labels()

    def add_own(before: F64Array) -> F64Array:
        totals = before.copy()
        for rows in blocks(len(labels)):
            np.add.at(totals, labels[rows], lloyd.part.weights[rows])
        return totals

    zeros = np.zeros(count)
    return lloyd.comm.all_reduce(add_own(zeros)) if _is_unweighted(lloyd) else lloyd.in_turn(zeros, add_own)


def _cluster_candidates(
    space: MetricSpace, candidates: F64Array, weights: F64Array, executor: SerialExecutor, k: int, seed: int
) -> F64Array:
    """Return `k` centres of weighted candidates. They are few, so the CPU takes them under any device."""
    host, points = Cpu(executor.device.memory_limit), Points.unscaled(candidates)
    first = candidates[plus_plus(DevicePoints((space, points), host), executor, weights, k, False, seed)]
    partition = RowPartition(space, 0, [points], weights)
    lloyd = Lloyd(partition, executor, Communicator(host), len(points), float(weights.sum()))
    return lloyd.descend(Descent(first), CANDIDATE_STEPS, 0.0).centres


def kmeans_parallel(lloyd: Lloyd, executor: SerialExecutor, k: int, rng: np.random.Generator) -> F64Array:
    """Return `k` centres by k-means‖ (Bahmani et al., VLDB 2012).

    A few passes each draw many candidates. Those are weighted by the rows that they attract, and clustered.
    """
    candidates = lloyd.rows_at(_draw_row(lloyd, rng))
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
    space, weights, seed = lloyd.part.space, _attracted_weights(lloyd, len(candidates)), int(rng.integers(2**63))
    return _from_first_rank(lloyd.comm, lambda: _cluster_candidates(space, candidates, weights, executor, k, seed))


METHODS = {"k-means++": kmeans_plus_plus, "k-means||": kmeans_parallel, "random": random_rows}
