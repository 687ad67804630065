"""Searches for k centres under bounds on the clusters. `solve` returns the best of several restarts.

A restart seeds its centres without regard to the bounds. Then, as in Lloyd's algorithm, it alternates an assignment
under the bounds with an update of the centres, until the cost stops falling. With many rows, the first steps run on a
sample. With demands, rows may be split until the centres have settled, and are then packed whole.

Invariant: a solution ends on an assignment, so its bounds hold and its cost is that of its own centres.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from coresift import dispatch
from coresift.cluster.assignment import RANKS
from coresift.cluster.instance import Centres, Instance, Solution
from coresift.cluster.medoids import first_medoids, matrix_bytes
from coresift.cluster.packer import Packer
from coresift.cluster.sample import cell_sample, include_centres, sample_size
from coresift.cluster.seeding import plus_plus
from coresift.cluster.tasks import TaskRunner
from coresift.cluster.update import next_means, next_medoids, next_sites
from coresift.data.metric_rows import MetricRows
from coresift.data.points import on_host, values_at
from coresift.dispatch.costs import Profile
from coresift.dispatch.parts import Broadcast, Partition
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels.distance import TIE, Points
from coresift.kernels.distance.host import ROW_BYTES, DevicePoints
from coresift.kernels.hardware import Cpu, Hardware
from coresift.kernels.types import I64Array

PROFILE = Profile(host_share=0.5, float64_share=0.1)  # estimates: the transport problems are solved on the host
KICKS = 24  # tries to leave a local optimum, each of which moves one medoid to a random row
MAX_KICKED_PAIRS = 3000  # rows × clusters: each kick is a whole descent, so only small problems get them
MAX_KICKED_ATTEMPTS = 48  # kicks end once the packer has made this many attempts in a restart
MAX_FAILURES = 48  # all steps end once this many of those attempts have failed
SAMPLE_TOLERANCE = 2e-3  # a sample only approximates the rows, so it is not worth converging further
TYPICAL_STEPS = 40  # of a restart, for the estimate of time by which a device is chosen
SOLUTION_BYTES = 32  # for each row of each finished restart


class SearchParams(NamedTuple):
    """The estimator's `n_init`, `max_iter`, `tol` and `random_state`, once they are checked."""

    restarts: int
    max_steps: int
    tolerance: float
    seed: int


class _Search:
    """One restart on one instance."""

    def __init__(
        self,
        instance: Instance,
        device_points: DevicePoints,
        executor: SerialExecutor,
        params: SearchParams,
        rng: np.random.Generator,
    ) -> None:
        self._instance = instance
        self._device_points = device_points
        self._executor = executor
        self._params = params
        self._rng = rng
        self._assigner = Packer(instance, device_points, executor)

    def run(self) -> Solution | None:
        """Return a local optimum, or None if the demands could not be packed."""
        best = self._descend(self._first_centres(), pack=False)
        if best is not None and self._instance.needs_packing:
            best = self._descend(best.centres(self._instance), pack=True)
        if best is None or best.medoids is None or self._instance.start is not None:
            return best
        best = self._kick(best)
        self._move_medoids_into_own_clusters(best)
        return best

    def _first_centres(self) -> Centres:
        """The user's centres keep their clusters' numbers, and any others are seeded beside them."""
        instance, start = self._instance, self._instance.start
        if start is None:
            rows = self._seed_rows()
            return self._centres_at(rows) if instance.has_sites else self._warm_up(rows)
        if instance.objective != "kmeans":
            return self._centres_at(first_medoids(instance, self._device_points, self._executor, self._rng))
        assert start.points is not None
        rows = self._plus_plus(instance.k - start.n_given, start.points)
        given = values_at(start.points, np.arange(start.n_given))
        return Centres.from_means(np.concatenate([given, values_at(instance.points, rows)]))

    def _plus_plus(self, count: int, given: Points | None = None) -> I64Array:
        instance, seed = self._instance, int(self._rng.integers(2**63))
        return plus_plus(self._device_points, self._executor, instance.weights, count, instance.squared, seed, given)

    def _seed_rows(self) -> I64Array:
        """Return the row at which each cluster's centre starts."""
        instance, bounds = self._instance, self._instance.bounds
        if instance.objective == "kmeans":
            rows = self._plus_plus(instance.k)
        else:
            rows = first_medoids(instance, self._device_points, self._executor, self._rng)
        allowed = bounds.min_sizes + bounds.max_sizes if bounds.capacities is None else bounds.capacities
        if allowed.min() < allowed.max():  # the centres that attract the most go to the clusters that may hold the most
            labels = self._assigner.nearest(Centres(instance.points, rows)).labels
            loads = np.bincount(labels, self._assigner.supplies, instance.k)
            rows = rows[np.argsort(loads, kind="stable")][np.argsort(np.argsort(allowed, kind="stable"))]
        return rows

    def _centres_at(self, rows: I64Array) -> Centres:
        points = self._instance.points
        if self._instance.objective == "kmeans":
            return Centres.from_means(values_at(points, rows))
        return self._instance.centres_at(rows)

    def _descend(self, centres: Centres, *, pack: bool) -> Solution | None:
        """Alternate assignments and updates, and return the best solution met. With `pack`, rows stay whole."""
        instance, assigner = self._instance, self._assigner
        by_means = instance.objective == "kmeans"
        best: Solution | None = None
        last_score = np.inf
        for step in range(1, self._params.max_steps + 1):
            assignment = assigner.pack(centres, self._rng) if pack else assigner.assign(centres)
            if assignment is None:
                break
            cost = instance.cost_of(assignment)
            if best is None or cost <= best.cost:
                means, medoids = (centres.points.rows, None) if by_means else (None, centres.medoids)
                best = Solution(cost, means, medoids, assignment, assigner.prices.copy(), step)

            score = cost
            if instance.objective == "kcenter":  # go on while clusters other than the widest shrink
                score += assignment.costs.mean() / 16
            if not 0 < score < last_score * (1 - max(self._params.tolerance, TIE)) or assigner.failures >= MAX_FAILURES:
                break
            if instance.is_fixed.all():
                break
            last_score = score

            if by_means:
                centres = next_means(instance, centres, assignment)
            else:
                previous = np.asarray(centres.medoids)
                if instance.has_sites:
                    centres = next_sites(instance, centres, assignment)
                else:
                    centres = next_medoids(instance, centres, assignment, self._rng, self._executor)
                if np.array_equal(np.asarray(centres.medoids), previous):
                    break
            self._executor.tick(0)
        return best

    def _draw_sample(self, centre_rows: I64Array) -> tuple[I64Array, Instance] | None:
        """Return a sample's rows, which include `centre_rows`, and its instance.

        Return None if the rows are too few, or if the bounds hold with every row at its nearest centre.
        """
        instance, assigner = self._instance, self._assigner
        size = sample_size(len(instance.points), instance.k)
        if not size:
            return None
        cells = assigner.nearest(Centres(instance.points, centre_rows)).labels
        loads = np.bincount(cells, assigner.supplies, instance.k)
        if ((assigner.lowest <= loads) & (loads <= assigner.highest)).all():
            return None
        draws = cell_sample(cells, assigner.supplies, size, self._rng)
        include_centres(draws, cells, centre_rows, self._rng)
        rows, counts = np.unique(draws, return_counts=True)
        points = cast(Points, MetricRows(instance.space, instance.points).take(rows).points)
        return rows, assigner.sample_instance(rows, counts, points)

    def _warm_up(self, centre_rows: I64Array) -> Centres:
        """Take the first, long steps on a sample, recursively. Return its centres, and start from its prices."""
        drawn = self._draw_sample(centre_rows)
        if drawn is None:
            return self._centres_at(centre_rows)
        rows, sample = drawn
        params = self._params._replace(tolerance=max(self._params.tolerance, SAMPLE_TOLERANCE))
        device_sample = DevicePoints((sample.space, sample.points), self._device_points.hardware)
        search = _Search(sample, device_sample, self._executor, params, self._rng)
        found = search._descend(search._warm_up(np.searchsorted(rows, centre_rows)), pack=False)
        assert found is not None
        self._assigner = Packer(self._instance, self._device_points, self._executor, found.prices)
        return found.centres(sample) if found.medoids is None else self._centres_at(rows[found.medoids])

    def _kick(self, best: Solution) -> Solution:
        """In a small problem whose bounds bind, move one medoid at a time to a random row, and descend again."""
        instance = self._instance
        n, k = len(instance.points), instance.k
        n_sites = instance.points.width if instance.has_sites else n
        if n * k > MAX_KICKED_PAIRS or k >= n_sites or not self._assigner.binds:
            return best
        for _ in range(KICKS):
            if best.cost == 0 or self._assigner.attempts >= MAX_KICKED_ATTEMPTS:
                break
            medoids = np.array(best.medoids)
            new_medoid = self._rng.choice(np.delete(np.arange(n_sites), medoids))
            medoids[self._rng.integers(k)] = new_medoid
            found = self._descend(self._centres_at(medoids), pack=instance.needs_packing)
            if found is not None and found.cost < best.cost * (1 - TIE):
                best = found
        return best

    def _move_medoids_into_own_clusters(self, best: Solution) -> None:
        """Let each medoid that is assigned to another cluster swap with a member of its own, if that costs nothing."""
        instance = self._instance
        if instance.counts is not None or instance.bounds.demands is not None or instance.has_sites:
            return
        rows, clusters, _, costs = best.assignment
        centres = best.centres(instance)
        weights = instance.weights[rows]
        medoid_entries = np.argsort(rows)[centres.indices]
        for cluster in np.flatnonzero(clusters[medoid_entries] != np.arange(instance.k)):
            entry = medoid_entries[cluster]
            partners = np.setdiff1d(np.flatnonzero(clusters == cluster), medoid_entries[:cluster])
            new_costs = self._assigner.costs_of(centres, rows[partners], np.full(len(partners), clusters[entry]))
            if instance.objective == "kcenter":
                rise = new_costs - best.cost
            else:
                rise = (new_costs - costs[partners]) * weights[partners] - costs[entry] * weights[entry]
            if clusters[entry] != cluster and rise.min(initial=np.inf) <= TIE * best.cost / len(rows):
                pair = [entry, partners[rise.argmin()]]
                clusters[pair] = clusters[pair[::-1]]
                costs[pair] = 0, new_costs[rise.argmin()]


def _upload(instance: Instance, hardware: Hardware) -> tuple[Instance, DevicePoints]:
    return instance, DevicePoints((instance.space, instance.points), hardware)


def _restart(
    part: list[int],
    executor: SerialExecutor,
    uploaded: tuple[Instance, DevicePoints],
    params: SearchParams,
    memory_limit: int | None,
) -> Solution | None:
    """Run the restart whose number is the one item of `part`."""
    instance, device_points = uploaded
    rng = np.random.default_rng([params.seed, *part])
    found = _Search(instance._replace(memory_limit=memory_limit), device_points, executor, params, rng).run()
    executor.tick(1)
    return found


def restarts_on(runner: TaskRunner, uploaded: Broadcast | Partition, params: SearchParams) -> Sequence[Partition]:
    """Run the restarts side by side. `uploaded` is the result of `as_replica`, or a partition that is."""
    return runner.map(
        _restart, [[i] for i in range(params.restarts)], needs_host=True, uploaded=uploaded, params=params
    )


def as_replica(instance: Instance, *_: Any) -> Broadcast:
    """A task: return the instance in the form that each worker uploads once, for all its restarts."""
    return Broadcast(instance, _upload)


def best_solution(*results: Solution | None) -> Solution | None:
    """Return the first of the restarts' results that ties with the best."""
    solutions = [solution for solution in results if solution is not None]
    least = min((solution.cost for solution in solutions), default=0.0)
    return next((solution for solution in solutions if solution.cost <= least * (1 + TIE)), None)


def solve(instance: Instance, params: SearchParams, settings: Settings, held_bytes: int = 0) -> Solution | None:
    """Return the best of the restarts, which run side by side; or None if none of them could pack the demands.

    The instance's rows may still be on a GPU. The caller holds `held_bytes` of the host's memory.
    """
    n, k = len(instance.points), instance.k
    held_bytes += instance.points.bytes_to_reach(Cpu()) + (16 + SOLUTION_BYTES * (params.restarts - 1)) * n
    settings.require(held_bytes + instance.search_bytes() + matrix_bytes(instance), f"{k:,} clusters of {n:,} rows")
    instance = instance._replace(points=on_host(instance.points), weights=np.array(instance.weights))
    task_bytes = instance.search_bytes(min(RANKS, k - 1) * n) + matrix_bytes(instance)
    seconds = params.restarts * TYPICAL_STEPS * n * k * (len(instance.space.centre) + 20) * 5e-11
    with (
        dispatch.executor(
            settings, seconds, instance.nbytes + ROW_BYTES * n, ("distance",), profile=PROFILE
        ) as executor,
        executor.progress(params.restarts),
    ):
        runner = TaskRunner(executor, settings, held_bytes, task_bytes)
        results = runner.collect(restarts_on(runner, as_replica(instance), params))
    return best_solution(*results)
