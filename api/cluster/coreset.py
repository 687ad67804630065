"""Mapping core-sets (Bateni, Bhaskara, Lattanzi and Mirrokni, NIPS 2014), in two rounds over the rows.

Each part maps its rows to a few representatives. Those are clustered under the bounds, with their multiplicities, and
may be split. That tells each part how many of its rows each cluster takes, and the part assigns them as well as it can.
"""

import functools
import itertools
import math
from collections.abc import Sized
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from coresift.cluster.assignment import ARC_BYTES, RANKS, Assigner, Centres, Instance, search_bytes
from coresift.cluster.bounds import Bounds
from coresift.cluster.lanes import Lanes
from coresift.cluster.packer import Packer
from coresift.cluster.quotas import are_alike, refined
from coresift.cluster.search import Effort, Solution, as_centres, cost_of, solve
from coresift.data.points import Chunked, RowData, on_host
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import DaskPartition, SentPartition, SerialExecutor
from coresift.kernels.distance import Metric, MetricSpace, Points, Stops
from coresift.kernels.distance.host import DevicePoints, members
from coresift.kernels.hardware import Cpu
from coresift.kernels.types import F64Array, I64Array
from coresift.select.diverse.farthest import from_start
from coresift.select.diverse.rows import MetricRows

PER_CLUSTER, FEWEST_KEPT = 4, 256  # representatives of a part
MOST_PART_ROWS = 2**19
LABEL_BYTES = 8  # for each row: in its part, and among all
KEPT_BYTES, KEPT_COLUMN_BYTES = 100, 16  # for a representative, and for each of its columns


@dataclass(frozen=True)
class _Piece:
    """The rows from `first` on."""

    cloud: Points
    first: int
    weights: F64Array
    demands: F64Array | None

    @property
    def nbytes(self) -> int:
        return self.cloud.nbytes + self.weights.nbytes


class _Mapped(NamedTuple):
    places: I64Array
    points: Points
    counts: F64Array
    weights: F64Array
    demands: F64Array


class Clustering(NamedTuple):
    solution: Solution
    """Its assignment is not of the rows."""
    labels: I64Array
    cost: float


def default_parts(n: int, kept: int) -> int:
    return max(-(-n // MOST_PART_ROWS), round(math.sqrt(n / kept) / 4), 1)


def _representatives(
    ground: DevicePoints, run: SerialExecutor, weights: F64Array, size: int, objective: str, rng: np.random.Generator
) -> I64Array:
    """For sums: most at random, and the rest by their cost to those, so that far rows have their own."""
    n = len(ground)
    if size >= n:
        return np.arange(n)
    if objective == "kcenter":
        return np.sort(from_start(ground, run, 0, Stops(size)).rows)
    first = np.sort(rng.choice(n, size - size // 4, replace=False))
    costs = ground.nearest(ground.host, first, 1, np.inf, run)[0][:, 0] * weights
    with np.errstate(divide="ignore", over="ignore"):
        clocks = rng.exponential(size=n) / costs
    clocks[first] = -1
    return np.sort(np.argpartition(clocks, size - 1)[:size])


def _ground(space: MetricSpace, cloud: Points, run: SerialExecutor, memory_limit: int | None) -> DevicePoints:
    """`memory_limit` is the task's share of the host's memory, in which its rows are counted already."""
    hardware = Cpu(memory_limit) if run.device.gpu is None else run.device.open()
    return DevicePoints((space, Points(cloud.rows, cloud.scale)), hardware)


def _map(
    piece: _Piece,
    run: SerialExecutor,
    space: MetricSpace,
    objective: str,
    size: int,
    seed: int,
    memory_limit: int | None,
) -> _Mapped:
    cloud, thread_pool = on_host(piece.cloud), run.nested()
    ground, rng = _ground(space, cloud, run, memory_limit), np.random.default_rng([seed, piece.first])
    places = _representatives(ground, thread_pool, piece.weights, size, objective, rng)
    owners = ground.nearest(cloud, places, 1, np.inf, thread_pool)[1][:, 0]
    owners[places] = np.arange(len(places))
    counts, weights, demands = (
        np.bincount(owners, each, len(places)).astype(np.float64) for each in (None, piece.weights, piece.demands)
    )
    points = cloud.take(places)
    if objective == "kmeans" and space.metric == Metric.SQEUCLIDEAN:
        means = members.means(space, cloud, np.arange(len(cloud)), owners, np.array(piece.weights), len(places))[0]
        points = as_centres(np.where(weights[:, None] > 0, means, points.rows)).cloud
    run.tick(len(cloud))
    return _Mapped(piece.first + places, points, counts, weights, demands)


def _wishes(
    piece: _Piece,
    run: SerialExecutor,
    space: MetricSpace,
    objective: str,
    at: Centres,
    prices: F64Array,
    memory_limit: int | None,
) -> I64Array:
    """Return how many of the part's rows pay least at each centre."""
    cloud, k = on_host(piece.cloud), len(at.among)
    instance = Instance(space, cloud, objective, np.array(piece.weights), Bounds(np.zeros(k), np.zeros(k)))
    assigner = Assigner(instance, _ground(space, cloud, run, memory_limit), run.nested())
    return np.bincount(assigner.nearest(at, prices).labels, minlength=k)


def _map_back(
    piece: _Piece,
    run: SerialExecutor,
    space: MetricSpace,
    objective: str,
    at: Centres,
    prices: F64Array,
    quotas: dict[int, F64Array],
    memory_limit: int | None,
) -> tuple[I64Array, float]:
    """`quotas` are by the parts' first rows."""
    cloud, own = on_host(piece.cloud), quotas[piece.first]
    taking = np.flatnonzero(own)
    bounds = Bounds(own[taking], own[taking])
    instance = Instance(space, cloud, objective, np.array(piece.weights), bounds, memory_limit=memory_limit)
    assigner = Assigner(instance, _ground(space, cloud, run, memory_limit), run.nested(), np.append(prices[taking], 0))
    found = assigner.relaxed(at._replace(among=at.among[taking]))
    run.tick(len(cloud))
    return taking[found.labels(len(cloud))].astype(np.int32), cost_of(instance, found)


def _piece(points: RowData, cut: slice, weights: F64Array, demands: F64Array | None) -> Sized:
    own, rest = points.take(cut), (cut.start, weights[cut], None if demands is None else demands[cut])
    if isinstance(own, Points):
        return SentPartition(functools.partial(_Piece, own, *rest), len(own))
    import dask

    return DaskPartition(dask.delayed(_Piece)(own.delayed(), *rest), len(own))


def _summary(
    lanes: Lanes, rows: MetricRows, pieces: list[Sized], objective: str, bounds: Bounds, **options: Any
) -> tuple[Instance, I64Array, I64Array]:
    """Return the representatives' instance, their places among the rows, and their parts."""
    mapped = lanes.map(_map, pieces, space=rows.space, objective=objective, **options)
    places, counts, weights, demands = (
        np.concatenate([getattr(each, name) for each in mapped]) for name in ("places", "counts", "weights", "demands")
    )
    cloud = Points(
        np.vstack([each.points.rows for each in mapped]), np.concatenate([each.points.scale for each in mapped])
    )
    own = bounds if bounds.demands is None else bounds._replace(demands=demands)
    parts = np.repeat(np.arange(len(mapped)), [len(each.places) for each in mapped])
    return Instance(rows.space, cloud, objective, weights, own, counts), places, parts


def _pack(
    _: tuple[()],
    run: SerialExecutor,
    instance: Instance,
    at: Centres,
    prices: F64Array,
    seed: int,
    memory_limit: int | None,
) -> tuple[I64Array, float] | None:
    ground = _ground(instance.space, instance.cloud, run, memory_limit)
    packer = Packer(instance._replace(memory_limit=memory_limit), ground, run, prices)
    found = packer.packed(at, np.random.default_rng(seed))
    return found and (found.clusters, cost_of(instance, found))


def _memory(
    rows: MetricRows, cuts: list[slice], size: int, k: int, packed: bool, settings: Settings
) -> tuple[int, int]:
    """Return the bytes that this process holds throughout, and those that a part usually takes; or refuse the job."""
    n, columns, longest = rows.n, len(rows.space.centre), max(cut.stop - cut.start for cut in cuts)
    kept = min(size * len(cuts), n) * (KEPT_BYTES + KEPT_COLUMN_BYTES * columns)
    part_bytes = rows.nbytes * longest // n
    held = LABEL_BYTES * n + kept + (rows.points.bytes_to_reach(Cpu()) if isinstance(rows.points, Points) else 0)
    least = search_bytes(longest, k, columns, part_bytes) + min(size, longest) * 2 * KEPT_COLUMN_BYTES * columns
    least += part_bytes if isinstance(rows.points, Chunked) else 0
    if settings.client is None:
        settings.require(held + least, f"clustering {n:,} rows in parts of {longest:,}")
        if packed:
            settings.require(held + search_bytes(n, k, columns, rows.nbytes), f"packing the demands of {n:,} rows")
    settings.require(held, f"the labels and representatives of {n:,} rows")
    return held, least + ARC_BYTES * min(RANKS, k - 1) * longest


def two_rounds(
    rows: MetricRows,
    objective: str,
    weights: F64Array,
    bounds: Bounds,
    parts: int | None,
    size: int | None,
    effort: Effort,
    settings: Settings,
) -> Clustering | None:
    """With demands, the rows are packed in one piece at the end, since a part's share of the room may hold no
    packing."""
    n, k = rows.n, len(bounds.most)
    size = max(size or max(PER_CLUSTER * k, FEWEST_KEPT), k)
    if parts is None and isinstance(rows.points, Chunked):
        cuts = rows.points.cuts()
    else:
        count = min(parts or default_parts(n, size), n)
        cuts = [slice(*cut) for cut in itertools.pairwise(n * i // count for i in range(count + 1))]
    pieces = [_piece(rows.points, cut, weights, bounds.demands) for cut in cuts]
    held, usual = _memory(rows, cuts, size, k, bounds.demands is not None, settings)
    with rows.opened(settings, 2 * n * size) as run:
        lanes = Lanes(run, settings, held, usual)
        summary, places, owners = _summary(lanes, rows, pieces, objective, bounds, size=size, seed=effort.seed)
        solution = solve(summary, effort, settings, held - LABEL_BYTES * n)
        assert solution is not None
        at = (
            as_centres(solution.centres)
            if solution.centres is not None
            else Centres(summary.cloud.take(np.asarray(solution.medoids)), np.arange(k))
        )
        solution = solution if solution.medoids is None else solution._replace(medoids=places[solution.medoids])
        if bounds.demands is not None:
            cloud = rows.cloud(settings)
            whole = run.replicate(Instance(rows.space, on_host(cloud), objective, np.array(weights), bounds))
            (packed,) = lanes.map(_pack, [()], instance=whole, at=at, prices=solution.prices, seed=effort.seed)
            return packed and Clustering(solution, *packed)
        assert summary.counts is not None
        entries, quotas = solution.assignment, np.zeros((len(cuts), k))
        np.add.at(
            quotas, (owners[entries.rows], entries.clusters), np.rint(entries.shares * summary.counts[entries.rows])
        )
        shared = {"space": rows.space, "objective": objective, "at": at, "prices": solution.prices}
        if objective != "kcenter" and are_alike(quotas):
            quotas = refined(quotas, np.array(lanes.map(_wishes, pieces, **shared)))
        by_part = run.replicate({cut.start: own for cut, own in zip(cuts, quotas, strict=True)})
        labels, costs = zip(*lanes.map(_map_back, pieces, **shared, quotas=by_part), strict=True)
    return Clustering(solution, np.concatenate(labels), max(costs) if objective == "kcenter" else math.fsum(costs))
