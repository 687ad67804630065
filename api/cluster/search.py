"""Searches for centres under bounds: from a good start, assignments and new centres take turns."""

from typing import NamedTuple, cast

import numpy as np

from coresift.cluster.assignment import RANKS, Assignment, Centres, Instance
from coresift.cluster.lanes import Lanes
from coresift.cluster.packer import Packer
from coresift.cluster.sample import cell_sample, include_centres, sample_size
from coresift.cluster.starts import plus_plus
from coresift.data.points import on_host, values_at
from coresift.dispatch import executor
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels.distance import TIE, Metric, Points, Stops
from coresift.kernels.distance.host import BLOCK, ROW_BYTES, DevicePoints, medoids, members
from coresift.kernels.hardware import Cpu, Hardware
from coresift.kernels.types import F64Array, I64Array
from coresift.select.diverse.farthest import from_start
from coresift.select.diverse.rows import MetricRows

MATRIX_ROWS = 1500  # the searches without bounds run on the distances among so many
MOST_PASSES = 20
COVER_STEPS, COVER_READS = 3000, 30_000_000
MEDOIDS_TRIED, ALL_TRIED = 24, 200  # in a cluster, each time; or all, in clusters up to that size
KICKS, KICKED_PAIRS = 24, 3000  # in a small problem, so many times one centre moves to a random row
KICKED_SEARCHES, MOST_MISSES = 48, 48  # of the packer in one start: then kicks end, and then all steps do
SAMPLE_TOLERANCE = 2e-3
TYPICAL_STEPS = 40
SOLUTION_BYTES = 32  # for each row


class Effort(NamedTuple):
    restarts: int
    most_steps: int
    tolerance: float
    seed: int


class Solution(NamedTuple):
    cost: float
    centres: F64Array | None
    """Means, in the space of the cloud."""
    medoids: I64Array | None
    assignment: Assignment
    prices: F64Array
    steps: int


def cost_of(instance: Instance, found: Assignment) -> float:
    if instance.objective == "kcenter":
        return float(found.costs.max())
    return float((found.costs * found.shares * instance.weights[found.rows]).sum())


def as_centres(means: F64Array) -> Centres:
    return Centres(Points.unscaled(means), np.arange(len(means)))


class _Search:
    def __init__(
        self, instance: Instance, ground: DevicePoints, run: SerialExecutor, effort: Effort, rng: np.random.Generator
    ) -> None:
        self._instance, self._ground, self._run, self._effort = instance, ground, run, effort
        self._rng, self._assigner = rng, Packer(instance, ground, run)

    def _free_medoids(self) -> I64Array:
        """Ignore the bounds: swap search for k-median, and search on the radius for k-center, on a sample if need
        be."""
        instance, ground, rng, n, k = self._instance, self._ground, self._rng, len(self._ground), self._instance.k
        size, by_radius = min(n, max(MATRIX_ROWS, k)), instance.objective == "kcenter"
        if by_radius:
            sample, weights = from_start(ground, self._run, int(rng.integers(n)), Stops(size)).rows, np.ones(size)
        else:
            with np.errstate(divide="ignore"):
                sample = np.argsort(rng.exponential(size=n) / instance.weights)[:size]
            weights = instance.weights[sample] if size == n else np.ones(size)
        if k == size or (2 * k > size and size < n):
            return (
                sample[:k]
                if by_radius
                else plus_plus(ground, self._run, instance.weights, k, False, int(rng.integers(2**63)))
            )
        matrix, picks, pairs = ground.between(sample, sample, self._run), np.arange(k), np.zeros((2, size), np.int64)
        np.fill_diagonal(matrix, 0)
        if by_radius:
            draws, best = rng.integers(2**31, size=COVER_STEPS), picks.copy()
            medoids.shrink(
                matrix, picks, draws, COVER_READS, pairs, np.ones(size, np.int64), np.zeros((2, k), np.int64), best
            )
            return sample[best]
        for _ in range(MOST_PASSES):
            if not medoids.swap_pass(matrix, weights, picks, pairs, np.empty((2, size)), np.empty(k)):
                break
            self._run.tick(0)
        return sample[picks]

    def _start(self) -> I64Array:
        instance, bounds = self._instance, self._instance.bounds
        if instance.objective == "kmeans":
            places = plus_plus(
                self._ground, self._run, instance.weights, instance.k, instance.squared, int(self._rng.integers(2**63))
            )
        else:
            places = self._free_medoids()
        room = bounds.fewest + bounds.most if bounds.capacities is None else bounds.capacities
        if room.min() < room.max():  # the centres that attract the most get the most room
            labels = self._assigner.nearest(Centres(instance.cloud, places)).labels
            drawn = np.bincount(labels, self._assigner.supplies, instance.k)
            places = places[np.argsort(drawn, kind="stable")][np.argsort(np.argsort(room, kind="stable"))]
        return places

    def _at(self, places: I64Array) -> Centres:
        cloud = self._instance.cloud
        return as_centres(values_at(cloud, places)) if self._instance.objective == "kmeans" else Centres(cloud, places)

    def _means(self, at: Centres, found: Assignment) -> Centres:
        """An empty cluster takes one of the costliest rows."""
        space, cloud, weights = (
            self._instance.space,
            self._instance.cloud,
            self._instance.weights[found.rows] * found.shares,
        )
        means, totals = members.means(space, cloud, found.rows, found.clusters, weights, self._instance.k)
        if space.metric != Metric.SQEUCLIDEAN:  # the rows are directions
            lengths = np.linalg.norm(means, axis=1)
            means, totals = means / np.maximum(lengths, 1e-12)[:, None], totals * (lengths > 1e-12)
        if (totals <= 0).any():
            means[totals <= 0] = at.cloud.rows[totals <= 0]
            empty = np.flatnonzero(np.bincount(found.clusters, minlength=len(means)) == 0)
            means[empty] = values_at(cloud, found.rows[np.argsort(-found.costs * weights, kind="stable")[: len(empty)]])
        return as_centres(means)

    def _medoids(self, at: Centres, found: Assignment) -> Centres:
        """In a large cluster, try the members nearest to where a step of Weiszfeld's leads, and some at random."""
        (space, cloud, objective, weights, *_), k = self._instance, self._instance.k
        rows, clusters, weights, guide = (
            found.rows,
            found.clusters,
            weights[found.rows] * found.shares,
            found.costs.copy(),
        )
        bounds = np.append(0, np.cumsum(np.bincount(clusters, minlength=k)))
        tried = len(rows) if objective == "kcenter" or np.diff(bounds).max() <= ALL_TRIED else MEDOIDS_TRIED
        if tried < len(rows):
            if space.metric <= Metric.MANHATTAN:
                flat = space.metric in (Metric.SQEUCLIDEAN, Metric.COSINE)
                pulls = weights if flat else weights / np.maximum(guide, guide.mean() / 10 or 1.0)
                goals = as_centres(members.means(space, cloud, rows, clusters, pulls, k)[0])
                guide = members.paired(space, cloud, rows, goals.cloud, clusters)
            guide[self._rng.random(len(rows)) * np.diff(bounds)[clusters] < tried / 3] = -1
        turn, is_medoid, picks = np.lexsort((guide, clusters)), np.zeros(len(cloud), np.bool_), at.among.copy()
        is_medoid[picks] = True
        candidates = np.where(is_medoid[rows] | (found.shares <= 0.5), -1, rows)[turn]
        weights = np.empty(0) if objective == "kcenter" else weights[turn]
        members.improve_medoids(space, cloud, bounds, rows[turn], weights, tried, candidates, picks, self._run)
        return Centres(cloud, picks)

    def _descend(self, at: Centres, whole: bool) -> Solution | None:
        """Each solution ends on an assignment, which is thus the best for its centres."""
        instance, best, least = self._instance, None, np.inf
        for step in range(1, self._effort.most_steps + 1):
            if (found := self._assigner.packed(at, self._rng) if whole else self._assigner.relaxed(at)) is None:
                break
            cost, by_means = cost_of(instance, found), instance.objective == "kmeans"
            score = cost + found.costs.mean() / 16 * (instance.objective == "kcenter")  # so that others shrink too
            if best is None or cost <= best.cost:
                means, places = (at.cloud.rows, None) if by_means else (None, at.among)
                best = Solution(cost, means, places, found, self._assigner.prices.copy(), step)
            if not 0 < score < least * (1 - max(self._effort.tolerance, TIE)):
                break
            if self._assigner.misses >= MOST_MISSES:
                break
            least, before, at = score, at, (self._means if by_means else self._medoids)(at, found)
            if not by_means and np.array_equal(at.among, before.among):
                break
            self._run.tick(0)
        return best

    def _thinned(self, places: I64Array) -> tuple[I64Array, Instance] | None:
        """Return some rows, `places` among them, and their instance; or None if rows are few, or those centres fit."""
        instance, assigner = self._instance, self._assigner
        if not (size := sample_size(len(self._ground), instance.k)):
            return None
        cells = assigner.nearest(Centres(instance.cloud, places)).labels
        drawn = np.bincount(cells, assigner.supplies, instance.k)
        if ((assigner.lowest <= drawn) & (drawn <= assigner.highest)).all():
            return None
        draws = cell_sample(cells, assigner.supplies, size, self._rng)
        include_centres(draws, cells, places, self._rng)
        rows, counts = np.unique(draws, return_counts=True)
        return rows, assigner.sampled(
            rows, counts, cast(Points, MetricRows(instance.space, instance.cloud).take(rows).points)
        )

    def _warmed(self, places: I64Array) -> Centres:
        """Take the first, long steps on a sample. Its prices then leave few rows in doubt."""
        if (sample := self._thinned(places)) is None:
            return self._at(places)
        rows, instance = sample
        effort = self._effort._replace(tolerance=max(self._effort.tolerance, SAMPLE_TOLERANCE))
        ground = DevicePoints((instance.space, instance.cloud), self._ground.hardware)
        search = _Search(instance, ground, self._run, effort, self._rng)
        found = search._descend(search._warmed(np.searchsorted(rows, places)), whole=False)
        assert found is not None
        self._assigner = Packer(self._instance, self._ground, self._run, found.prices)
        return centres_of(instance, found) if found.medoids is None else self._at(rows[found.medoids])

    def _from(self, places: I64Array) -> Solution | None:
        found = self._descend(self._warmed(places), whole=False)
        if found is None or self._instance.bounds.demands is None or self._instance.counts is not None:
            return found
        return self._descend(centres_of(self._instance, found), whole=True)

    def solution(self) -> Solution | None:
        instance, best, n = self._instance, self._from(self._start()), len(self._ground)
        small = n * instance.k <= KICKED_PAIRS and instance.k < n and instance.objective != "kmeans"
        for _ in range(KICKS if small and self._assigner.binds else 0):
            if best is None or best.medoids is None or best.cost == 0 or self._assigner.searches >= KICKED_SEARCHES:
                break
            places = best.medoids.copy()
            places[self._rng.integers(instance.k)] = self._rng.choice(np.delete(np.arange(n), places))
            found = self._descend(
                self._at(places), whole=instance.bounds.demands is not None and instance.counts is None
            )
            best = found if found is not None and found.cost < best.cost * (1 - TIE) else best
        return best and self._at_home(best)

    def _at_home(self, best: Solution) -> Solution:
        """Swap each medoid that sits elsewhere into its own cluster, if that costs nothing."""
        instance, (rows, clusters, _, costs) = self._instance, best.assignment
        if best.medoids is None or instance.counts is not None or instance.bounds.demands is not None:
            return best
        at, entries, weights = centres_of(instance, best), np.argsort(rows)[best.medoids], instance.weights[rows]
        for cluster in np.flatnonzero(clusters[entries] != np.arange(instance.k)):
            entry, others = entries[cluster], np.setdiff1d(np.flatnonzero(clusters == cluster), entries[:cluster])
            there = self._assigner.costs_of(at, rows[others], np.full(len(others), clusters[entry]))
            rise = (there - costs[others]) * weights[others] - costs[entry] * weights[entry]
            rise = there - best.cost if instance.objective == "kcenter" else rise
            if clusters[entry] != cluster and rise.min(initial=np.inf) <= TIE * best.cost / len(rows):
                pair = [entry, others[rise.argmin()]]
                clusters[pair], costs[pair] = clusters[pair[::-1]], (0, there[rise.argmin()])
        return best


def centres_of(instance: Instance, found: Solution) -> Centres:
    return (
        as_centres(found.centres) if found.centres is not None else Centres(instance.cloud, np.asarray(found.medoids))
    )


def _prepared(instance: Instance, hardware: Hardware) -> tuple[Instance, DevicePoints]:
    return instance, DevicePoints((instance.space, instance.cloud), hardware)


def _restart(
    numbers: list[int],
    run: SerialExecutor,
    given: tuple[Instance, DevicePoints],
    effort: Effort,
    memory_limit: int | None,
) -> Solution | None:
    instance, rng = given[0]._replace(memory_limit=memory_limit), np.random.default_rng([effort.seed, *numbers])
    found = _Search(instance, given[1], run, effort, rng).solution()
    run.tick(1)
    return found


def _matrix_bytes(instance: Instance) -> int:
    """Return what `_free_medoids` takes: the matrix, two blocks of it, and the rows of one."""
    n = len(instance.cloud)
    size = min(n, max(MATRIX_ROWS, instance.k))
    if instance.objective == "kmeans" or (2 * instance.k > size and size < n):
        return 0
    side = min(size, BLOCK)
    return 8 * size**2 + 8 * side**2 * (1 + (size > BLOCK)) + side * instance.nbytes // n


def solve(instance: Instance, effort: Effort, settings: Settings, held: int = 0) -> Solution | None:
    """Return the best of the restarts, which run side by side; or None if none of them could pack the demands.

    The rows may be on a GPU. The caller holds `held` bytes.
    """
    n, k = len(instance.cloud), instance.k
    seconds = effort.restarts * TYPICAL_STEPS * n * k * (len(instance.space.centre) + 20) * 5e-11
    held += instance.cloud.bytes_to_reach(Cpu()) + (16 + SOLUTION_BYTES * (effort.restarts - 1)) * n
    settings.require(held + instance.search_bytes() + _matrix_bytes(instance), f"{k:,} clusters of {n:,} rows")
    instance = instance._replace(cloud=on_host(instance.cloud), weights=np.array(instance.weights))
    usual = instance.search_bytes(min(RANKS, k - 1) * n) + _matrix_bytes(instance)
    with (
        executor(settings, seconds, instance.nbytes + ROW_BYTES * n, ("distance",)) as run,
        run.progress(effort.restarts),
    ):
        starts, given = [[i] for i in range(effort.restarts)], run.replicate(instance, _prepared)
        tried = Lanes(run, settings, held, usual).map(_restart, starts, given=given, effort=effort)
    found = [each for each in tried if each]
    least = min((each.cost for each in found), default=0.0)
    return next((each for each in found if each.cost <= least * (1 + TIE)), None)
