"""Assigns rows to given centres under bounds.

With counts that is a transportation problem, and solved exactly. Only the arcs that come near a row's best under the
last prices are listed, and more are listed if the prices move further than that.
"""

import math
from typing import NamedTuple

import numpy as np

from coresift.cluster.bounds import ROUNDING, Bounds
from coresift.kernels.distance import Cloud, Indices, Metric, Reals, Space, centres
from coresift.kernels.distance.centres import Arcs, Offer
from coresift.kernels.distance.host import Ground, members, transport
from coresift.kernels.hardware import Crew

FIRST_SLACK, WARM_SLACK, LEAST_SLACK = 0.5, 0.2, 1e-3  # of the mean cost
SLACK_GROWTH, SLACK_MARGIN = 3.0, 1.5
DWARFING = 1e6  # prices so many times the mean cost would round differences of costs away
ALL_ARCS = 4096  # so few are not worth choosing among
LEAST_WEIGHT = 1e-9  # of the others': a row without weight should still go to a near centre


class Instance(NamedTuple):
    """Rows on the host. A row may be split if it stands for several, which `counts` then says."""

    space: Space
    cloud: Cloud
    objective: str
    weights: Reals
    bounds: Bounds
    counts: Reals | None = None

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


class Centres(NamedTuple):
    """Some rows of a cloud on the host: of the instance's own, if they are medoids."""

    cloud: Cloud
    among: Indices


class Assignment(NamedTuple):
    """Entries: a share of a row in a cluster, at a cost for each unit of its weight."""

    rows: Indices
    clusters: Indices
    shares: Reals
    costs: Reals

    def labels(self, n: int) -> Indices:
        """Return each row's cluster of the largest share."""
        labels, split = np.empty(n, np.int64), np.flatnonzero(self.shares < 1)
        labels[self.rows] = self.clusters
        turn = split[np.argsort(self.shares[split], kind="stable")]
        labels[self.rows[turn]] = self.clusters[turn]
        return labels


class Assigner:
    """It keeps its prices from one set of centres to the next."""

    def __init__(self, instance: Instance, ground: Ground, crew: Crew, prices: Reals | None = None) -> None:
        self.instance, self._ground, self._crew, bounds = instance, ground, crew, instance.bounds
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
        self.binds = False
        """Whether the bounds changed the last assignment."""

    def _arcs(self, at: Centres, prices: Reals, slack: float, limit: float = math.inf) -> Arcs:
        ground, hardware = self._ground, self._ground.hardware
        cloud = ground.cloud if at.cloud is self.instance.cloud else at.cloud.on(hardware)
        offer = Offer(cloud, at.among, self.instance.squared, self._there, prices[:-1], slack, limit)
        return centres.twin_of(hardware).arcs(hardware, ground.space, ground.cloud, offer, self._crew)

    def nearest(self, at: Centres, prices: Reals | None = None) -> Arcs:
        return self._arcs(at, np.zeros_like(self.prices) if prices is None else prices, -1.0)

    def _least_radius(self, at: Centres) -> float:
        """Search on the radius: augment by the path whose longest arc is shortest, among ever longer arcs."""
        nearest = self.nearest(at).costs
        limit, zeros = max(float(nearest.max()), self._radius), np.zeros_like(self.prices)
        while True:
            net = transport.network(self._arcs(at, zeros, math.inf, limit * (1 + 1e-12)), None)
            if transport.solve(net, self.supplies, self.lowest, self.highest, None, math.inf, self._crew):
                self._radius = float(net.costs[net.flows > 0].max())
                return self._radius * (1 + 1e-12)
            limit = max(1.3 * limit, self.instance.space.diameter / 2**12)

    def relaxed(self, at: Centres) -> Assignment:
        """Return the cheapest assignment in which rows may be split; under k-center, within the least radius."""
        limit = self._least_radius(at) if self.instance.objective == "kcenter" else math.inf
        found = self._cheapest(at, limit)
        if np.ptp(self.prices) > DWARFING * self._mean_cost(self._last):  # left from a move between far groups
            self.prices[:], self._slack = 0, 0.0
            return self._cheapest(at, limit)
        return found

    def _cheapest(self, at: Centres, limit: float) -> Assignment:
        before, small = self.prices.copy(), len(self._ground) * self.instance.k <= ALL_ARCS
        first = WARM_SLACK if before.any() else FIRST_SLACK
        slack = math.inf if small else self._slack or first * self._mean_cost(self.nearest(at))
        while True:
            arcs = self._arcs(at, self.prices, slack, limit)
            net = transport.network(arcs, self._factors)
            if transport.solve(net, self.supplies, self.lowest, self.highest, self.prices, slack, self._crew):
                break
            assert slack < math.inf
            slack *= SLACK_GROWTH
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

    def costs_of(self, at: Centres, rows: Indices, clusters: Indices) -> Reals:
        distances = members.paired(self.instance.space, self.instance.cloud, rows, at.cloud, at.among[clusters])
        return distances**2 if self.instance.squared else distances
