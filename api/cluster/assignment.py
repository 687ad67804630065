"""Assigns rows to given centres under bounds.

With counts that is a transportation problem, and solved exactly. Only the arcs that come near a row's best under the
last prices are listed, and more are listed if the prices move further than that. Where costs span many scales, as with
heavy tails, no one distance is "near" for all rows. Each row then lists its few best centres, and a pass over all pairs
proves the solution optimal, or gives the prices for the next try (column generation).
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from coresift.cluster.bounds import ROUNDING, Bounds
from coresift.cluster.sample import cell_sample, sample_size, scaled_bounds
from coresift.dispatch.settings import UNASKED_BYTES
from coresift.kernels.distance import Metric, MetricSpace, Points, centres
from coresift.kernels.distance.centres import Arcs, Offer
from coresift.kernels.distance.host import DevicePoints, members, transport
from coresift.kernels.hardware import Cpu, ThreadPool
from coresift.kernels.memory import require
from coresift.kernels.types import F64Array, I64Array

FIRST_SLACK, WARM_SLACK, LEAST_SLACK = 0.5, 0.2, 1e-3  # of the mean cost
SLACK_GROWTH, SLACK_MARGIN = 3.0, 1.5
TRIES_PER_GROWTH = 5  # then the slack grows faster
DWARFING = 1e6  # prices so many times the mean cost would round differences of costs away
ALL_ARCS = 4096  # so few are not worth choosing among
LEAST_WEIGHT = 1e-9  # of the others': a row without weight should still go to a near centre
RANKS, FEWEST_RANKED = 6, 2**16  # rows list their few best centres, once the slack admits more than both
TRIES_PER_RANKS = 8  # before rows list twice as many
MISPLACED = 0.15  # of the supply: prices that misplace more are replaced by those of a sample
ROW_BYTES, PAIR_BYTES, ARC_BYTES = 240, 16, 100  # of a search: for a row, a pair of centres, and a row's other choice
CENTRE_BYTES = 64  # for each column of a centre


class _TooManyArcs(Exception):
    """A slack admits more arcs than ranks would."""


_NO_ARCS = Arcs(np.empty(0, np.uint32), np.empty(0), np.empty(0, np.uint32), np.empty(0, np.uint32), np.empty(0))


class Instance(NamedTuple):
    """Rows on the host. A row may be split if it stands for several, which `counts` then says."""

    space: MetricSpace
    cloud: Points
    objective: str
    weights: F64Array
    bounds: Bounds
    counts: F64Array | None = None
    memory_limit: int | None = None
    """For one search on the host."""

    @property
    def nbytes(self) -> int:
        return self.cloud.nbytes

    @property
    def squared(self) -> bool:
        """Whether a cost is the square of the space's distance."""
        return self.objective == "kmeans" and self.space.metric == Metric.HAVERSINE

    @property
    def k(self) -> int:
        return len(self.bounds.most)

    def search_bytes(self, arcs: int = 0) -> int:
        return search_bytes(len(self.cloud), self.k, len(self.space.centre), self.nbytes, arcs)


def search_bytes(n: int, k: int, columns: int, row_bytes: int, arcs: int = 0) -> int:
    """Return what a search takes on the host, for rows of `row_bytes` in all with `arcs` choices beside the best."""
    samples = row_bytes // 4 if sample_size(n, k) else 0
    return ROW_BYTES * n + samples + k * (PAIR_BYTES * k + CENTRE_BYTES * columns) + ARC_BYTES * arcs


class Centres(NamedTuple):
    """Some rows of a cloud on the host: of the instance's own, if they are medoids."""

    cloud: Points
    among: I64Array

    def alone(self) -> "Centres":
        """Return them without the cloud's other rows."""
        return Centres(self.cloud.take(self.among), np.arange(len(self.among)))


class Assignment(NamedTuple):
    """Entries: a share of a row in a cluster, at a cost for each unit of its weight."""

    rows: I64Array
    clusters: I64Array
    shares: F64Array
    costs: F64Array

    def labels(self, n: int) -> I64Array:
        """Return each row's cluster of the largest share."""
        labels, split = np.empty(n, np.int64), np.flatnonzero(self.shares < 1)
        labels[self.rows] = self.clusters
        turn = split[np.argsort(self.shares[split], kind="stable")]
        labels[self.rows[turn]] = self.clusters[turn]
        return labels


class Assigner:
    """It keeps its prices from one set of centres to the next."""

    def __init__(
        self, instance: Instance, ground: DevicePoints, thread_pool: ThreadPool, prices: F64Array | None = None
    ) -> None:
        self.instance, self._ground, self._thread_pool, bounds = instance, ground, thread_pool, instance.bounds
        self.supplies = np.ones(len(ground)) if instance.counts is None else instance.counts
        self.lowest, self.highest = bounds.fewest, bounds.most
        if bounds.demands is not None and bounds.capacities is not None:
            self.supplies = np.maximum(bounds.demands, LEAST_WEIGHT * bounds.demands.mean())
            self.lowest = np.zeros(instance.k)
            self.highest = bounds.capacities * max(self.supplies.sum() / bounds.capacities.sum() * (1 + ROUNDING), 1)
        weights = np.ones(len(ground)) if instance.objective == "kcenter" else instance.weights / self.supplies
        self._factors = np.where(weights > 0, weights, LEAST_WEIGHT * weights.min(where=weights > 0, initial=1.0))
        self._there = ground.hardware.upload(self._factors)
        self.prices = np.zeros(instance.k + 1) if prices is None else prices.copy()
        self._slack = self._radius = 0.0
        self._search_bytes = instance.search_bytes()
        self._last = _NO_ARCS
        self._sample: Assigner | None = None
        self.binds = False
        """Whether the bounds changed the last assignment."""

    @functools.cached_property
    def _free_bytes(self) -> int:
        return Cpu(self.instance.memory_limit).free_memory()

    def _reserve(self, arcs: int, more: int = 0) -> None:
        """Raise `MemoryLimitError` unless the search has room for so many arcs, and `more` bytes."""
        needed = self._search_bytes + ARC_BYTES * arcs + more
        if needed > min(UNASKED_BYTES, self.instance.memory_limit or UNASKED_BYTES):
            require(needed, self._free_bytes, f"assigning {len(self._ground):,} rows to {self.instance.k:,} centres")

    def _arcs(self, at: Centres, prices: F64Array, slack: float, limit: float = math.inf, **more: Any) -> Arcs:
        """`more` are further fields of the `Offer`."""
        ground, hardware = self._ground, self._ground.hardware
        cloud = ground.cloud if at.cloud is self.instance.cloud else at.cloud.on(hardware)
        more.setdefault("reserve", self._reserve)
        offer = Offer(cloud, at.among, self.instance.squared, self._there, prices[:-1], slack, limit, **more)
        return centres.get_backend(hardware).arcs(hardware, ground.space, ground.cloud, offer, self._thread_pool)

    def _solve(self, net: transport.Network, prices: F64Array | None, slack: float = math.inf) -> bool:
        bounds = self.lowest, self.highest
        return transport.solve(net, self.supplies, *bounds, prices, slack, self._thread_pool, self._reserve)

    def nearest(self, at: Centres, prices: F64Array | None = None) -> Arcs:
        return self._arcs(at, np.zeros_like(self.prices) if prices is None else prices, -1.0)

    def _least_radius(self, at: Centres) -> float:
        """Search on the radius: augment by the path whose longest arc is shortest, among ever longer arcs."""
        nearest = self.nearest(at).costs
        limit, zeros = max(float(nearest.max()), self._radius), np.zeros_like(self.prices)
        while True:
            net = transport.network(self._arcs(at, zeros, math.inf, limit * (1 + 1e-12)), None)
            if self._solve(net, None) or limit > 2 * self.instance.space.diameter:  # then it had every arc
                self._radius = float(net.costs[net.flows > 0].max())
                return self._radius * (1 + 1e-12)
            del net
            limit = max(1.3 * limit, self.instance.space.diameter / 2**12)

    def relaxed(self, at: Centres) -> Assignment:
        """Return the cheapest assignment in which rows may be split; under k-center, within the least radius."""
        limit = self._least_radius(at) if self.instance.objective == "kcenter" else math.inf
        found = self._cheapest(at, limit)
        if np.ptp(self.prices) > DWARFING * self._mean_cost(self._last):  # left from a move between far groups
            self.prices[:], self._slack = 0, 0.0
            return self._cheapest(at, limit)
        return found

    def _within_slack(self, at: Centres, limit: float, slack: float) -> tuple[Arcs, transport.Network, float]:
        """Widen the slack until the prices stay within it."""

        def reserve(arcs: int) -> None:
            if arcs > max(RANKS * len(self._ground), FEWEST_RANKED):
                raise _TooManyArcs
            self._reserve(arcs)

        tries = 0
        while True:
            arcs = self._arcs(at, self.prices, slack, limit, reserve=reserve)
            net = transport.network(arcs, self._factors)
            if self._solve(net, self.prices, slack) or slack == math.inf:
                return arcs, net, slack
            del arcs, net
            slack *= SLACK_GROWTH ** (1 + tries // TRIES_PER_GROWTH)
            tries += 1

    def _by_ranks(self, at: Centres, limit: float) -> tuple[Arcs, transport.Network]:
        """Solve on each row's few best arcs, until no row has a better one. At the latest, all arcs are listed."""
        self._mend_prices(at)
        ranks, tries = RANKS, 0
        while True:
            arcs = self._arcs(at, self.prices, math.inf, limit, ranks=ranks)
            net = transport.network(arcs, self._factors)
            solved = self._solve(net, self.prices)
            if ranks >= self.instance.k or (solved and self._is_optimal(at, limit, net)):
                return arcs, net
            del arcs, net
            tries += 1
            if tries == TRIES_PER_RANKS:
                ranks, tries = 2 * ranks, 0

    def _is_optimal(self, at: Centres, limit: float, net: transport.Network) -> bool:
        """Whether no row pays less, under the prices, at a centre that the network lacks for it."""
        best = self._arcs(at, self.prices, -1.0, limit)
        listed = np.zeros(len(best.labels), np.bool_)
        listed[net.rows[net.centres == best.labels[net.rows]]] = True
        doubtful = np.flatnonzero((net.flows > 0) & ~listed[net.rows])
        rows = net.rows[doubtful]
        paid = net.costs[doubtful] + self.prices[net.centres[doubtful]]
        return bool((paid <= best.costs[rows] * self._factors[rows] + self.prices[best.labels[rows]]).all())

    def _mend_prices(self, at: Centres) -> None:
        """Take a sample's prices if the present ones misplace many rows, each of which would need a path."""
        instance, labels = self.instance, self.nearest(at, self.prices).labels
        drawn = np.bincount(labels, self.supplies, instance.k)
        misplaced = max(np.maximum(drawn - self.highest, 0).sum(), np.maximum(self.lowest - drawn, 0).sum())
        if misplaced <= MISPLACED * drawn.sum() or not (size := sample_size(len(labels), instance.k)):
            return
        if self._sample is None:
            cells = self.nearest(at).labels
            rows, counts = np.unique(
                cell_sample(cells, self.supplies, size, np.random.default_rng(0)), return_counts=True
            )
            sample = self.sampled(rows, counts, instance.cloud.take(rows))
            ground = DevicePoints((instance.space, sample.cloud), self._ground.hardware)
            self._sample = Assigner(sample, ground, self._thread_pool)
        given = instance.space.metric == Metric.GIVEN  # then a centre is a column of the sample's rows
        self._sample._slack = math.inf
        self._sample._cheapest(Centres(self._sample.instance.cloud, at.among) if given else at.alone(), math.inf)
        self.prices[:] = self._sample.prices

    def sampled(self, rows: I64Array, counts: I64Array, cloud: Points) -> Instance:
        """Return the instance of some rows, which are in `cloud`. Each draw stands for an equal share of the supply."""
        bounds = scaled_bounds(self.lowest, self.highest, float(self.supplies.sum()), int(counts.sum()))
        weights = self.instance.weights[rows] / self.supplies[rows] * counts
        return self.instance._replace(cloud=cloud, weights=weights, bounds=bounds, counts=counts.astype(np.float64))

    def _cheapest(self, at: Centres, limit: float) -> Assignment:
        before, small = self.prices.copy(), len(self._ground) * self.instance.k <= ALL_ARCS
        first = WARM_SLACK if before.any() else FIRST_SLACK
        slack = math.inf if small else self._slack or first * self._mean_cost(self.nearest(at))
        self._last = _NO_ARCS
        try:
            arcs, net, slack = self._within_slack(at, limit, slack)
        except _TooManyArcs:
            arcs = _NO_ARCS
        if arcs is _NO_ARCS:  # out here, the arcs of the last try are freed
            arcs, net = self._by_ranks(at, limit)
        self._slack = max(
            SLACK_MARGIN * float(np.ptp((self.prices - before)[:-1])), LEAST_SLACK * self._mean_cost(arcs)
        )
        self._slack, self._last = min(self._slack, slack), arcs
        used = np.flatnonzero(net.flows > 0)
        rows, costs = net.rows[used].astype(np.int64), np.append(arcs.other_costs, arcs.costs)[used]
        self.binds = bool(self.prices.any())
        return Assignment(rows, net.centres[used].astype(np.int64), net.flows[used] / self.supplies[rows], costs)

    def _mean_cost(self, arcs: Arcs) -> float:
        return (
            float((arcs.costs * self._factors).mean())
            or float(self._factors.mean()) * self.instance.space.diameter
            or 1.0
        )

    def costs_of(self, at: Centres, rows: I64Array, clusters: I64Array) -> F64Array:
        distances = members.paired(self.instance.space, self.instance.cloud, rows, at.cloud, at.among[clusters])
        return distances**2 if self.instance.squared else distances
