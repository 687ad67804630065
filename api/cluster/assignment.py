"""Assigns rows to given centres at the least cost, under bounds on the clusters.

That is a transportation problem, which `transport` solves exactly, with a *price* for each centre. An *arc* is a pair
of a row and a centre that the solver may use. Listing all n × k would be slow, so they are chosen in one of two ways:

- By slack. A row lists the centres at which it pays at most a *slack* more than at its best, under the last prices. If
  no two prices then move further apart than the slack, no other arc can matter. Otherwise the slack is widened.
- By rank. Where costs span many scales, as with heavy tails, no one slack suits all rows. Each row then lists its few
  best centres, and a pass over all pairs proves the solution optimal, or gives the prices for the next try (column
  generation).
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from coresift.cluster.bounds import ROUNDING
from coresift.cluster.instance import ARC_BYTES, Assignment, Centres, Instance
from coresift.cluster.sample import cell_sample, sample_size, scaled_bounds
from coresift.dispatch.settings import MAX_UNCHECKED_BYTES
from coresift.kernels.distance import Metric, Points
from coresift.kernels.distance.centres import AssignmentArcs, PricedCentres, get_backend
from coresift.kernels.distance.host import DevicePoints, cluster_stats, transport
from coresift.kernels.distance.host.network import Network, build_network
from coresift.kernels.hardware import Cpu, ThreadPool
from coresift.kernels.memory import require
from coresift.kernels.types import F64Array, I64Array

FIRST_SLACK = 0.5  # of the mean cost, when there are no prices yet
WARM_SLACK = 0.2  # of the mean cost, when the prices come from a sample, and so will move less
MIN_SLACK = 1e-3  # of the mean cost, however little the prices moved last time
SLACK_MARGIN = 1.5  # the next assignment's slack is this many times the last move of the prices
SLACK_GROWTH = 3.0  # the factor by which a slack that proved too small is widened
TRIES_PER_GROWTH = 5  # after this many, the slack grows faster
BEST_ONLY = -1.0  # as a slack: list only each row's best arc
ALL_ARCS = 4096  # pairs: this few are not worth choosing among

RANKS = 6  # the centres that a row lists at first, by rank
MIN_RANKED = 2**16  # arcs: ranks take over once a slack admits more than this, and more than `RANKS` a row
TRIES_PER_RANKS = 8  # after this many, rows list twice as many centres
MAX_MISPLACED = 0.15  # of the supply: prices that misplace more are replaced by those of a sample

MAX_PRICE_RATIO = 1e6  # to the mean cost: higher prices would round differences of costs away
MIN_WEIGHT = 1e-9  # relative to other rows': a row without weight or demand should still go to a near centre

_NO_ARCS = AssignmentArcs(
    np.empty(0, np.uint32), np.empty(0), np.empty(0, np.uint32), np.empty(0, np.uint32), np.empty(0)
)


class _TooManyArcs(Exception):
    """A slack admits more arcs than ranks would."""


class Assigner:
    """Assigns one instance's rows to set after set of centres, each time starting from the last prices.

    Attributes
    ----------
    supplies
        What each row counts against the bounds: 1, the number of rows that it stands for, or its demand.
    lowest, highest
        The bounds on each cluster's sum of supplies.
    prices
        Those of the centres, and last the sink's.
    binds
        Whether the bounds changed the last assignment.
    """

    def __init__(
        self, instance: Instance, device_points: DevicePoints, thread_pool: ThreadPool, prices: F64Array | None = None
    ) -> None:
        self.instance = instance
        self._device_points = device_points
        self._thread_pool = thread_pool
        self._n = len(device_points)

        bounds = instance.bounds
        self.supplies = np.ones(self._n) if instance.counts is None else instance.counts
        self.lowest, self.highest = bounds.min_sizes, bounds.max_sizes
        if bounds.demands is not None and bounds.capacities is not None:
            self.supplies = np.maximum(bounds.demands, MIN_WEIGHT * bounds.demands.mean())
            self.lowest = np.zeros(instance.k)
            fill = self.supplies.sum() / bounds.capacities.sum() * (1 + ROUNDING)
            self.highest = bounds.capacities * (fill if bounds.has_equal_loads else max(fill, 1))

        # A row's factor turns its cost at a centre into a cost for each unit of its supply.
        weights = np.ones(self._n) if instance.objective == "kcenter" else instance.weights / self.supplies
        self._factors = np.where(weights > 0, weights, MIN_WEIGHT * weights.min(where=weights > 0, initial=1.0))
        self._device_factors = device_points.hardware.upload(self._factors)

        self.prices = np.zeros(instance.k + 1) if prices is None else prices.copy()
        self.binds = False
        self._slack = 0.0  # for the next assignment; 0 if there is no estimate
        self._radius = 0.0  # of the last assignment, under k-center
        self._last_arcs = _NO_ARCS
        self._sample: Assigner | None = None
        self._search_bytes = instance.search_bytes()

    def nearest(self, centres: Centres, prices: F64Array | None = None) -> AssignmentArcs:
        """Return each row's nearest centre, or with `prices` the one at which it pays least, whatever the bounds."""
        return self._find_arcs(centres, np.zeros_like(self.prices) if prices is None else prices, BEST_ONLY)

    def assign(self, centres: Centres) -> Assignment:
        """Return the cheapest assignment in which rows may be split; under k-center, within the least radius.

        With whole supplies and bounds, the flows are whole, so a row of supply 1 is never split.
        """
        limit = self._least_radius(centres) if self.instance.objective == "kcenter" else math.inf
        assignment = self._cheapest(centres, limit)
        # Moving a row between far groups can leave huge prices behind.
        if np.ptp(self.prices) > MAX_PRICE_RATIO * self._mean_cost(self._last_arcs):
            self.prices[:] = 0
            self._slack = 0.0
            return self._cheapest(centres, limit)
        return assignment

    def costs_of(self, centres: Centres, rows: I64Array, clusters: I64Array) -> F64Array:
        """Return the cost of ``rows[i]`` in ``clusters[i]``, for each i."""
        space, points = self.instance.space, self.instance.points
        distances = cluster_stats.paired_distances(space, points, rows, centres.points, centres.indices[clusters])
        return distances**2 if self.instance.squared else distances

    def sample_instance(self, rows: I64Array, counts: I64Array, points: Points) -> Instance:
        """Return the instance of a `cell_sample`, in which `rows`, with the values `points`, came `counts` times."""
        bounds = scaled_bounds(self.lowest, self.highest, float(self.supplies.sum()), int(counts.sum()))
        weights = self.instance.weights[rows] / self.supplies[rows] * counts
        return self.instance._replace(points=points, weights=weights, bounds=bounds, counts=counts.astype(np.float64))

    @functools.cached_property
    def _free_bytes(self) -> int:
        return Cpu(self.instance.memory_limit).free_memory()

    def _reserve(self, arcs: int, extra_bytes: int = 0) -> None:
        """Raise `MemoryLimitError` unless the search fits with that many arcs, and `extra_bytes`."""
        needed = self._search_bytes + ARC_BYTES * arcs + extra_bytes
        if needed > min(MAX_UNCHECKED_BYTES, self.instance.memory_limit or MAX_UNCHECKED_BYTES):
            require(needed, self._free_bytes, f"assigning {self._n:,} rows to {self.instance.k:,} centres")

    def _mean_cost(self, arcs: AssignmentArcs) -> float:
        """Return the scale of the costs, which is never 0: the mean over the rows' best arcs, or else a bound."""
        mean = float((arcs.costs * self._factors).mean())
        return mean or float(self._factors.mean()) * self.instance.space.diameter or 1.0

    def _find_arcs(
        self,
        centres: Centres,
        prices: F64Array,
        slack: float,
        limit: float = math.inf,
        ranks: int = 0,
        reserve: Callable[[int], None] | None = None,
    ) -> AssignmentArcs:
        """List arcs on the device. The arguments are those of `PricedCentres`."""
        hardware, points = self._device_points.hardware, self._device_points.uploaded
        priced = PricedCentres(
            points=points if centres.points is self.instance.points else centres.points.on(hardware),
            indices=centres.indices,
            squared=self.instance.squared,
            factors=self._device_factors,
            prices=prices[:-1],
            slack=slack,
            limit=limit,
            ranks=ranks,
            reserve=reserve or self._reserve,
        )
        return get_backend(hardware).find_arcs(hardware, self._device_points.space, points, priced, self._thread_pool)

    def _solve(self, net: Network, prices: F64Array | None, slack: float = math.inf) -> bool:
        return transport.solve(
            net, self.supplies, self.lowest, self.highest, prices, slack, self._thread_pool, self._reserve
        )

    def _least_radius(self, centres: Centres) -> float:
        """Return the least radius within which the bounds can be met: the bottleneck problem, on ever longer arcs."""
        diameter = self.instance.space.diameter
        limit = max(float(self.nearest(centres).costs.max()), self._radius)
        no_prices = np.zeros_like(self.prices)
        while True:
            net = build_network(self._find_arcs(centres, no_prices, math.inf, limit * (1 + 1e-12)), None)
            if self._solve(net, None) or limit > 2 * diameter:  # beyond that, it had every arc
                self._radius = float(net.costs[net.flows > 0].max())
                return self._radius * (1 + 1e-12)
            del net
            limit = max(1.3 * limit, diameter / 2**12)

    def _cheapest(self, centres: Centres, limit: float) -> Assignment:
        """Solve the transportation problem on the arcs that cost at most `limit`."""
        old_prices = self.prices.copy()
        slack = self._starting_slack(centres)
        self._last_arcs = _NO_ARCS
        try:
            arcs, net, slack = self._solve_by_slack(centres, limit, slack)
        except _TooManyArcs:
            arcs = _NO_ARCS
        if arcs is _NO_ARCS:  # outside the handler, whose traceback would keep the last try's arcs alive
            arcs, net = self._solve_by_rank(centres, limit)

        price_move = float(np.ptp((self.prices - old_prices)[:-1]))
        self._slack = min(max(SLACK_MARGIN * price_move, MIN_SLACK * self._mean_cost(arcs)), slack)
        self._last_arcs = arcs
        self.binds = bool(self.prices.any())
        used = np.flatnonzero(net.flows > 0)
        rows = net.rows[used].astype(np.int64)
        costs = np.append(arcs.other_costs, arcs.costs)[used]
        return Assignment(rows, net.centres[used].astype(np.int64), net.flows[used] / self.supplies[rows], costs)

    def _starting_slack(self, centres: Centres) -> float:
        if self._n * self.instance.k <= ALL_ARCS:
            return math.inf
        fraction = WARM_SLACK if self.prices.any() else FIRST_SLACK
        return self._slack or fraction * self._mean_cost(self.nearest(centres))

    def _solve_by_slack(self, centres: Centres, limit: float, slack: float) -> tuple[AssignmentArcs, Network, float]:
        """Widen the slack until the prices stay within it, and return the solved network and that slack."""

        def reserve(arcs: int) -> None:
            if arcs > max(RANKS * self._n, MIN_RANKED):
                raise _TooManyArcs
            self._reserve(arcs)

        tries = 0
        while True:
            arcs = self._find_arcs(centres, self.prices, slack, limit, reserve=reserve)
            net = build_network(arcs, self._factors)
            if self._solve(net, self.prices, slack) or slack == math.inf:
                return arcs, net, slack
            del arcs, net
            slack *= SLACK_GROWTH ** (1 + tries // TRIES_PER_GROWTH)
            tries += 1

    def _solve_by_rank(self, centres: Centres, limit: float) -> tuple[AssignmentArcs, Network]:
        """Solve on each row's few best arcs, until no row has a better one. At the latest, all arcs are listed."""
        self._reprice_from_sample(centres)
        ranks = RANKS
        tries = 0
        while True:
            arcs = self._find_arcs(centres, self.prices, math.inf, limit, ranks=ranks)
            net = build_network(arcs, self._factors)
            solved = self._solve(net, self.prices)
            if ranks >= self.instance.k or (solved and self._is_optimal(centres, limit, net)):
                return arcs, net
            del arcs, net
            tries += 1
            if tries == TRIES_PER_RANKS:
                ranks *= 2
                tries = 0

    def _is_optimal(self, centres: Centres, limit: float, net: Network) -> bool:
        """Whether no row would pay less, under the prices, by an arc that the network lacks."""
        best = self._find_arcs(centres, self.prices, BEST_ONLY, limit)
        has_best_arc = np.zeros(len(best.labels), np.bool_)
        has_best_arc[net.rows[net.centres == best.labels[net.rows]]] = True
        doubtful = np.flatnonzero((net.flows > 0) & ~has_best_arc[net.rows])
        rows = net.rows[doubtful]
        paid = net.costs[doubtful] + self.prices[net.centres[doubtful]]
        return bool((paid <= best.costs[rows] * self._factors[rows] + self.prices[best.labels[rows]]).all())

    def _reprice_from_sample(self, centres: Centres) -> None:
        """Take a sample's prices if the present ones misplace many rows, each of which would need a path."""
        instance = self.instance
        loads = np.bincount(self.nearest(centres, self.prices).labels, self.supplies, instance.k)
        misplaced = max(np.maximum(loads - self.highest, 0).sum(), np.maximum(self.lowest - loads, 0).sum())
        size = sample_size(self._n, instance.k)
        if misplaced <= MAX_MISPLACED * loads.sum() or not size:
            return
        if self._sample is None:
            draws = cell_sample(self.nearest(centres).labels, self.supplies, size, np.random.default_rng(0))
            rows, counts = np.unique(draws, return_counts=True)
            sample = self.sample_instance(rows, counts, instance.points.take(rows))
            device_sample = DevicePoints((instance.space, sample.points), self._device_points.hardware)
            self._sample = Assigner(sample, device_sample, self._thread_pool)
        if instance.space.metric == Metric.GIVEN:  # a centre is then a column of the sample's rows
            sample_centres = Centres(self._sample.instance.points, centres.indices)
        else:
            sample_centres = centres.compact()
        self._sample._slack = math.inf
        self._sample._cheapest(sample_centres, math.inf)
        self.prices[:] = self._sample.prices
