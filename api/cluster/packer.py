"""Assigns whole rows that have demands to clusters that have capacities.

That is as hard as bin packing, so the result need not be optimal, and a packing that exists may be missed. The
transportation problem's solution splits a few rows. It is rounded, and `bin_packing` then repairs and improves it,
moving only the rows that lose least elsewhere. Whatever is returned is within all bounds.
"""

from collections.abc import Iterator

import numpy as np

from coresift.cluster.assignment import ALL_ARCS, Assigner
from coresift.cluster.bounds import ROUNDING, Bounds
from coresift.cluster.instance import Assignment, Centres
from coresift.kernels.distance.host import bin_packing
from coresift.kernels.distance.host.bin_packing import Limits
from coresift.kernels.types import F64Array, I64Array

MOVABLE_PER_CLUSTER, MIN_MOVABLE = 32, 512  # rows that a search may move; if it fails, four times as many may
MAX_COSTS = 2**24  # entries in the table of movable rows by clusters, which bounds its memory
COST_BYTES = 40  # for each such entry
OPTIONS = 6  # in a large table, a row starts moves only to this many of its cheapest clusters
RADIUS_POWER = 8  # under k-center, the search lowers a sum of such high powers that the largest cost dominates
PACKING_ROUNDS = 25  # in one attempt
MAX_ATTEMPTS = 8  # from one start, each going on from the last


def _within_limits(labels: I64Array, limits: Limits, demands: F64Array) -> bool:
    k = len(limits.capacities)
    loads, sizes = np.bincount(labels, demands, k), np.bincount(labels, minlength=k)
    fits = (limits.min_load * (1 - ROUNDING / 2) <= loads) & (loads <= limits.capacities * (1 + ROUNDING / 2))
    return bool((fits & (limits.min_sizes <= sizes) & (sizes <= limits.max_sizes)).all())


class Packer(Assigner):
    """An `Assigner` that can also keep rows with demands whole."""

    attempts = 0
    """How many attempts of `PACKING_ROUNDS` it has made, over all calls."""
    failures = 0
    """How many of them found no packing."""
    _by_size: Assigner | None = None

    def pack(self, centres: Centres, rng: np.random.Generator) -> Assignment | None:
        """Return an assignment of whole rows within all bounds, or None if none is found."""
        min_sizes, max_sizes, capacities, demands, min_load = self.instance.bounds
        assert capacities is not None
        assert demands is not None
        k = self.instance.k
        limits = Limits(capacities * (1 + ROUNDING / 2), min_sizes, max_sizes, float(demands.mean()), min_load)
        relaxed = self.assign(centres)
        self.binds = True
        few = min(self._n, max(MOVABLE_PER_CLUSTER * k, MIN_MOVABLE), max(MAX_COSTS // k, 2 * k))
        many = min(4 * few, self._n, max(MAX_COSTS // k, few))
        fallback = None
        for start in self._starts(centres, relaxed, limits, demands):
            for n_movable in sorted({few, many}):
                labels = self._search(centres, start, self._movable_rows(relaxed, n_movable, rng), limits, demands)
                if labels is not None:
                    return self._as_assignment(centres, labels)
            if fallback is None and _within_limits(start, limits, demands):
                fallback = start
        return None if fallback is None else self._as_assignment(centres, fallback)

    def _as_assignment(self, centres: Centres, labels: I64Array) -> Assignment:
        rows = np.arange(len(labels))
        return Assignment(rows, labels, np.ones(len(rows)), self.costs_of(centres, rows, labels))

    def _starts(self, centres: Centres, relaxed: Assignment, limits: Limits, demands: F64Array) -> Iterator[I64Array]:
        """Yield labels to search from, the most promising first.

        They are the rounded relaxation and the best assignment under the sizes alone; then packings that ignore costs.
        """
        n, k = self._n, self.instance.k
        rounded = relaxed.labels(n)
        sizes = np.bincount(rounded, minlength=k)
        sizes_nearly_hold = np.abs(sizes - sizes.clip(limits.min_sizes, limits.max_sizes)).sum() <= k
        if sizes_nearly_hold:
            yield rounded
        if self._by_size is None:
            without_demands = self.instance._replace(bounds=Bounds(limits.min_sizes, limits.max_sizes))
            self._by_size = Assigner(without_demands, self._device_points, self._thread_pool)
        yield self._by_size.assign(centres).labels(n)
        if not sizes_nearly_hold:
            yield rounded
        heaviest_first = np.argsort(-demands, kind="stable")
        for fit in bin_packing.FitRule:
            labels = np.empty(n, np.int64)
            bin_packing.fill(demands, heaviest_first, limits, int(fit), np.zeros(k), np.zeros(k), labels)
            yield labels

    def _movable_rows(self, relaxed: Assignment, count: int, rng: np.random.Generator) -> I64Array:
        """Choose `count` rows: the split ones and some at random, then those that would lose least by moving."""
        arcs = self._last_arcs
        rows = arcs.other_rows
        extra_paid = (
            (arcs.other_costs - arcs.costs[rows]) * self._factors[rows]
            + self.prices[arcs.other_centres]
            - self.prices[arcs.labels[rows]]
        )
        regrets = np.full(self._n, np.inf)
        np.minimum.at(regrets, rows, np.abs(extra_paid))
        regrets[relaxed.rows[relaxed.shares < 1]] = -1
        regrets[rng.integers(self._n, size=count // 8)] = -1
        return np.sort(np.lexsort((rng.random(self._n), regrets))[:count])

    def _search(
        self, centres: Centres, labels: I64Array, movable: I64Array, limits: Limits, demands: F64Array
    ) -> I64Array | None:
        """Return cheap labels within all bounds that differ from `labels` only in the `movable` rows, or None."""
        k = self.instance.k
        self._reserve(len(self._last_arcs.other_rows), COST_BYTES * len(movable) * k)
        costs = self.costs_of(centres, np.repeat(movable, k), np.tile(np.arange(k), len(movable))).reshape(-1, k)
        if self.instance.objective == "kcenter":
            paid = costs = (costs / (self._radius or 1.0)) ** RADIUS_POWER
        else:
            costs = costs * self.instance.weights[movable, None]
            paid = costs + self.supplies[movable, None] * self.prices[:-1]
        n_options = k if costs.size <= 8 * ALL_ARCS else OPTIONS
        typical_cost = float(costs[np.arange(len(movable)), labels[movable]].mean()) or float(costs.mean()) or 1.0
        state = bin_packing.PackingState(
            costs=costs,
            options=np.ascontiguousarray(np.argsort(paid, axis=1, kind="stable")[:, :n_options]),
            demands=demands[movable],
            labels=labels[movable],
            loads=np.bincount(labels, demands, k).astype(np.float64),
            sizes=np.bincount(labels, minlength=k).astype(np.float64),
            penalties=np.full(k, typical_cost / limits.unit / 4),
        )
        heads, links = np.empty(k, np.int64), np.empty(len(movable), np.int64)
        best, best_cost = labels[movable], np.array([np.inf])
        for _ in range(MAX_ATTEMPTS):
            bin_packing.search(state, limits, PACKING_ROUNDS, heads, links, 1e-12 * typical_cost, best, best_cost)
            self._thread_pool.tick(0)
            self.attempts += 1
            if best_cost[0] < np.inf:
                labels = labels.copy()
                labels[movable] = best
                return labels if _within_limits(labels, limits, demands) else None
            self.failures += 1
        return None
