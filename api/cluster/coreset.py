"""Balanced clustering by mapping core-sets (Bateni, Bhaskara, Lattanzi and Mirrokni, NIPS 2014), in two rounds.

1. Each part maps its rows to a few *representatives*. Those of all parts are clustered together under the bounds. Each
   counts for the rows that it stands for, and may be split among clusters.
2. That gives each part its *quotas*: how many of its rows each cluster takes. The part assigns its own rows to the
   centres as cheaply as those allow.

Invariant: a cluster's quotas add up to its size among the representatives, so the bounds hold for the rows too. With
demands, the second round instead packs all rows in one task, since a part's share of the capacities may hold no
packing.

On a cluster, the parts and their representatives stay on the workers. The client gets the centres, the quotas and the
labels.
"""

import math
import operator
from collections.abc import Sized
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from coresift.cluster.assignment import RANKS, Assigner
from coresift.cluster.bounds import Bounds
from coresift.cluster.instance import ARC_BYTES, Assignment, Centres, Instance, Solution, search_bytes
from coresift.cluster.packer import Packer
from coresift.cluster.quotas import are_alike, refine
from coresift.cluster.search import SearchParams, as_replica, best_solution, restarts_on, solve
from coresift.cluster.tasks import TaskRunner
from coresift.data.chunks import Column, equal_slices, fetch, free_on_workers, piece_of
from coresift.data.metric_rows import MetricRows
from coresift.data.points import AnyPoints, DaskPoints, on_host
from coresift.dispatch.parts import Partition, Recipe, listed
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import Executor, SerialExecutor
from coresift.kernels.distance import Metric, MetricSpace, Points, StopCriteria
from coresift.kernels.distance.host import DevicePoints, cluster_stats
from coresift.kernels.hardware import Cpu
from coresift.kernels.memory import require
from coresift.kernels.types import F64Array, I64Array
from coresift.select.diverse.farthest import farthest_from

KEPT_PER_CLUSTER, MIN_KEPT = 4, 256  # the representatives of a part, unless `coreset_size` is given
MAX_PART_ROWS = 2**19  # unless `parts` is given: it bounds the memory of a task
LABEL_BYTES = 8  # for each row: its label within its part, and again among all
KEPT_BYTES, KEPT_COLUMN_BYTES = 100, 16  # for a representative, and for each of its columns


@dataclass(frozen=True)
class _Part:
    """The consecutive rows from `first` on, as a task receives them."""

    points: Points
    first: int
    weights: F64Array
    demands: F64Array | None

    @property
    def nbytes(self) -> int:
        return self.points.nbytes + self.weights.nbytes


class _Coreset(NamedTuple):
    """A part's representatives, each with the number, the weight and the demand of the rows that it stands for."""

    indices: I64Array
    """Among all rows."""
    points: Points
    counts: F64Array
    weights: F64Array
    demands: F64Array


class Clustering(NamedTuple):
    """Centres, with the label of every row and the cost of those labels."""

    solution: Solution
    """Under the core-set method, its cost is that of the representatives, and its assignment is empty."""
    labels: I64Array
    cost: float


def _upload(space: MetricSpace, points: Points, executor: SerialExecutor, memory_limit: int | None) -> DevicePoints:
    """Put a task's rows on its device. They are already counted in `memory_limit`, its share of the host's memory."""
    hardware = Cpu(memory_limit) if executor.device.gpu is None else executor.device.open()
    return DevicePoints((space, Points(points.rows, points.scale)), hardware)


def _choose_representatives(
    device_points: DevicePoints,
    executor: SerialExecutor,
    weights: F64Array,
    size: int,
    objective: str,
    rng: np.random.Generator,
) -> I64Array:
    """Return `size` rows, ascending: for k-center, farthest points.

    For the other objectives, three quarters are drawn uniformly, and the rest in proportion to their cost at those, so
    that far rows get representatives of their own.
    """
    n = len(device_points)
    if size >= n:
        return np.arange(n)
    if objective == "kcenter":
        return np.sort(farthest_from(device_points, executor, 0, StopCriteria(size)).rows)
    uniform = np.sort(rng.choice(n, size - size // 4, replace=False))
    costs = device_points.nearest(device_points.host, uniform, 1, np.inf, executor)[0][:, 0] * weights
    with np.errstate(divide="ignore", over="ignore"):
        keys = rng.exponential(size=n) / costs
    keys[uniform] = -1
    return np.sort(np.argpartition(keys, size - 1)[:size])


def map_to_representatives(
    device_points: DevicePoints,
    executor: SerialExecutor,
    weights: F64Array,
    size: int,
    objective: str,
    rng: np.random.Generator,
) -> tuple[I64Array, I64Array, F64Array]:
    """Return up to `size` representatives, and for each row the position of its own and the distance to it."""
    kept = _choose_representatives(device_points, executor, weights, size, objective, rng)
    distances, owners = device_points.nearest(device_points.host, kept, 1, np.inf, executor)
    owners[kept, 0] = np.arange(len(kept))
    return kept, owners[:, 0], distances[:, 0]


def _build_coreset(
    part: _Part,
    executor: SerialExecutor,
    space: MetricSpace,
    objective: str,
    size: int,
    seed: int,
    memory_limit: int | None,
) -> _Coreset:
    """The first round: map each row of a part to its nearest representative."""
    points = on_host(part.points)
    nested = executor.nested()
    device_points = _upload(space, points, executor, memory_limit)
    rng = np.random.default_rng([seed, part.first])
    kept, owners, _ = map_to_representatives(device_points, nested, part.weights, size, objective, rng)
    counts, weights, demands = (
        np.bincount(owners, amounts, len(kept)).astype(np.float64) for amounts in (None, part.weights, part.demands)
    )
    representatives = points.take(kept)
    if objective == "kmeans" and space.metric == Metric.SQEUCLIDEAN:  # their rows' mean stands for them better
        means, _ = cluster_stats.cluster_means(
            space, points, np.arange(len(points)), owners, np.array(part.weights), len(kept)
        )
        representatives = Points.unscaled(np.where(weights[:, None] > 0, means, representatives.rows))
    executor.tick(len(points))
    return _Coreset(part.first + kept, representatives, counts, weights, demands)


def _preferences(
    part: _Part,
    executor: SerialExecutor,
    space: MetricSpace,
    objective: str,
    centres: Centres,
    prices: F64Array,
    memory_limit: int | None,
) -> I64Array:
    """Return how many of the part's rows pay least at each centre."""
    points = on_host(part.points)
    k = len(centres.indices)
    instance = Instance(space, points, objective, np.array(part.weights), Bounds(np.zeros(k), np.zeros(k)))
    assigner = Assigner(instance, _upload(space, points, executor, memory_limit), executor.nested())
    return np.bincount(assigner.nearest(centres, prices).labels, minlength=k)


def _assign_part(
    part: _Part,
    executor: SerialExecutor,
    space: MetricSpace,
    objective: str,
    centres: Centres,
    prices: F64Array,
    quotas: dict[int, F64Array],
    memory_limit: int | None,
) -> tuple[I64Array, float]:
    """The second round: return the labels of a part's rows, and their cost. `quotas` is keyed by parts' first rows."""
    points = on_host(part.points)
    clusters = np.flatnonzero(quotas[part.first])
    sizes = quotas[part.first][clusters]
    instance = Instance(
        space, points, objective, np.array(part.weights), Bounds(sizes, sizes), memory_limit=memory_limit
    )
    device_points = _upload(space, points, executor, memory_limit)
    assigner = Assigner(instance, device_points, executor.nested(), np.append(prices[clusters], 0))
    assignment = assigner.assign(centres._replace(indices=centres.indices[clusters]))
    executor.tick(len(points))
    return clusters[assignment.labels(len(points))].astype(np.int32), instance.cost_of(assignment)


def _pack_all(
    whole: _Part,
    executor: SerialExecutor,
    space: MetricSpace,
    objective: str,
    bounds: Bounds,
    centres: Centres,
    prices: F64Array,
    seed: int,
    memory_limit: int | None,
) -> tuple[I64Array, float] | None:
    """The second round with demands: return the labels of all rows and their cost, or None if no packing is found."""
    points = on_host(whole.points)
    bounds = bounds._replace(demands=whole.demands)
    instance = Instance(space, points, objective, np.array(whole.weights), bounds, memory_limit=memory_limit)
    device_points = _upload(space, points, executor, memory_limit)
    packer = Packer(instance, device_points, executor, prices)
    assignment = packer.pack(centres, np.random.default_rng(seed))
    return None if assignment is None else (assignment.clusters, instance.cost_of(assignment))


def _cuts(rows: MetricRows, parts: int | None, size: int) -> list[slice]:
    """Return each part's slice of the rows. By default, their number grows as the square root of the rows'."""
    n = rows.n
    if parts is None and isinstance(rows.points, DaskPoints):
        return rows.points.cuts()
    default = max(-(-n // MAX_PART_ROWS), round(math.sqrt(n / size) / 4), 1)
    return equal_slices(n, min(parts or default, n))


def _partition(points: AnyPoints, cut: slice, weights: Column, demands: Column | None) -> Sized:
    """Return the recipe by which a worker gets one `_Part`."""
    rows = points.take(cut)
    fields = cut.start, piece_of(weights, cut), piece_of(demands, cut)
    return Recipe(_Part, rows if isinstance(rows, Points) else rows.recipe(), *fields, size=len(rows))


def _check_memory(
    rows: MetricRows, cuts: list[slice], size: int, k: int, has_demands: bool, settings: Settings
) -> tuple[int, int]:
    """Refuse a job that cannot fit. Return the bytes that this process holds throughout, and a task's usual bytes."""
    n, columns = rows.n, len(rows.space.centre)
    held_bytes = LABEL_BYTES * n
    if settings.client is None:
        held_bytes += min(size * len(cuts), n) * (KEPT_BYTES + KEPT_COLUMN_BYTES * columns)
    if isinstance(rows.points, Points):
        held_bytes += rows.points.bytes_to_reach(Cpu())
    longest = max(cut.stop - cut.start for cut in cuts)
    part_bytes = rows.nbytes * longest // n
    task_bytes = search_bytes(longest, k, columns, part_bytes) + min(size, longest) * 2 * KEPT_COLUMN_BYTES * columns
    if isinstance(rows.points, DaskPoints):
        task_bytes += part_bytes
    if settings.client is None:
        settings.require(held_bytes + task_bytes, f"clustering {n:,} rows in parts of {longest:,}")
        if has_demands:
            packing_bytes = search_bytes(n, k, columns, rows.nbytes)
            settings.require(held_bytes + packing_bytes, f"packing the demands of {n:,} rows")
    settings.require(held_bytes, f"the labels and representatives of {n:,} rows")
    return held_bytes, task_bytes + ARC_BYTES * min(RANKS, k - 1) * longest


class _Summary(NamedTuple):
    """The representatives of all parts."""

    instance: Instance
    indices: I64Array
    """Each one's index among the rows."""
    owners: I64Array
    """Each one's part."""


class _Plan(NamedTuple):
    """What the second round needs from the clustering of the representatives."""

    solution: Solution
    centres: Centres
    quotas: F64Array


def _union(coresets: list[_Coreset], _: SerialExecutor, space: MetricSpace, objective: str, bounds: Bounds) -> _Summary:
    indices, points, counts, weights, demands = zip(*coresets, strict=True)
    joined = Points(np.vstack([each.rows for each in points]), np.concatenate([each.scale for each in points]))
    if bounds.capacities is not None:
        bounds = bounds._replace(demands=np.concatenate(demands))
    instance = Instance(space, joined, objective, np.concatenate(weights), bounds, np.concatenate(counts))
    return _Summary(instance, np.concatenate(indices), np.repeat(np.arange(len(coresets)), list(map(len, indices))))


def _quotas(summary: Instance, assignment: Assignment, owners: I64Array, n_parts: int) -> F64Array:
    """Return how many rows each part gives to each cluster, by the assignment of its representatives."""
    assert summary.counts is not None
    quotas = np.zeros((n_parts, summary.k))
    amounts = np.rint(assignment.shares * summary.counts[assignment.rows])
    np.add.at(quotas, (owners[assignment.rows], assignment.clusters), amounts)
    return quotas


def _plan(summary: _Summary, solution: Solution | None) -> _Plan:
    assert solution is not None  # representatives may be split, so they need no packing
    centres = solution.centres(summary.instance)
    if solution.medoids is not None:
        centres = centres.compact()
        solution = solution._replace(medoids=summary.indices[solution.medoids])
    quotas = _quotas(summary.instance, solution.assignment, summary.owners, int(summary.owners[-1]) + 1)
    return _Plan(
        solution._replace(assignment=Assignment._make(each[:0] for each in solution.assignment)), centres, quotas
    )


def _plan_on_workers(executor: Executor, runner: TaskRunner, summary: Partition, params: SearchParams) -> _Plan:
    """Cluster the representatives where they are, with the restarts side by side."""
    replica = executor.map(as_replica, [Recipe(operator.attrgetter("instance"), summary)], all_threads=True)
    best = Recipe(best_solution, *restarts_on(runner, replica[0], params))
    plan: _Plan = fetch(executor, Recipe(_plan, summary, best))
    return plan


def _require_room_to_pack(executor: Executor, rows: MetricRows, k: int, settings: Settings) -> None:
    """Refuse to gather Dask rows in a task that has no room for them."""
    if isinstance(rows.points, DaskPoints):
        free = settings.free_memory() if settings.client is None else free_on_workers(executor, 1)
        needed = rows.copy_bytes(rows.n) + search_bytes(rows.n, k, len(rows.space.centre), rows.nbytes)
        require(needed, free, f"gathering {rows.n:,} rows to pack their demands")


def two_rounds(
    rows: MetricRows,
    objective: str,
    weights: Column,
    bounds: Bounds,
    parts: int | None,
    size: int | None,
    params: SearchParams,
    settings: Settings,
) -> Clustering | None:
    """Cluster the rows through `size` representatives of each of `parts`. Return None if no packing is found."""
    n, k = rows.n, len(bounds.max_sizes)
    size = max(size or max(KEPT_PER_CLUSTER * k, MIN_KEPT), k)
    cuts = _cuts(rows, parts, size)
    demands, bounds = bounds.demands, bounds._replace(demands=None)
    held_bytes, task_bytes = _check_memory(rows, cuts, size, k, demands is not None, settings)
    with rows.open_executor(settings, 2 * n * size, len(cuts) if demands is None else 1) as executor:
        if demands is not None:
            _require_room_to_pack(executor, rows, k, settings)
        rows = rows.kept(executor, settings)
        partitions = [_partition(rows.points, cut, weights, demands) for cut in cuts]
        runner = TaskRunner(executor, settings, held_bytes, task_bytes)
        shared: dict[str, Any] = {"space": rows.space, "objective": objective}
        coresets = runner.map(_build_coreset, partitions, **shared, size=size, seed=params.seed)
        union = executor.map(_union, [Recipe(listed, *coresets)], all_threads=True, **shared, bounds=bounds)
        del coresets
        if settings.client is None:
            (summary,) = union.collect()
            plan = _plan(summary, solve(summary.instance, params, settings, held_bytes - LABEL_BYTES * n))
        else:
            plan = _plan_on_workers(executor, runner, union[0], params)
        solution, centres, quotas = plan
        shared |= {"centres": centres, "prices": solution.prices}

        if demands is not None:
            whole = _partition(rows.points, slice(0, n), weights, demands)
            (packed,) = runner.collect(runner.map(_pack_all, [whole], **shared, bounds=bounds, seed=params.seed))
            return None if packed is None else Clustering(solution, *packed)

        if objective != "kcenter" and are_alike(quotas):
            quotas = refine(quotas, np.array(runner.collect(runner.map(_preferences, partitions, **shared))))
        by_part = executor.broadcast({cut.start: row for cut, row in zip(cuts, quotas, strict=True)})
        labels, costs = zip(
            *runner.collect(runner.map(_assign_part, partitions, **shared, quotas=by_part)), strict=True
        )
    return Clustering(solution, np.concatenate(labels), max(costs) if objective == "kcenter" else math.fsum(costs))
