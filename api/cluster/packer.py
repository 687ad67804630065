"""Assigns whole rows with demands: the transportation problem's solution is rounded, repaired and improved."""

from collections.abc import Iterator

import numpy as np

from coresift.cluster.assignment import ALL_ARCS, Assigner, Assignment, Centres
from coresift.cluster.bounds import ROUNDING, Bounds
from coresift.kernels.distance.host import packing
from coresift.kernels.types import F64Array, I64Array

MOVABLE_PER_CLUSTER, FEWEST_MOVABLE, MOST_COSTS, OPTIONS = 32, 512, 2**24, 6
COST_BYTES = 40  # for each movable row at each centre
PACKING_ROUNDS, PACKING_PATIENCE = 25, 8


def _holds(labels: I64Array, limits: packing.Bounds, demands: F64Array) -> bool:
    loads, sizes = (np.bincount(labels, each, len(limits.most)) for each in (demands, None))
    fits = loads <= limits.capacities * (1 + ROUNDING / 2)
    return bool((fits & (limits.fewest <= sizes) & (sizes <= limits.most)).all())


class Packer(Assigner):
    _by_count: Assigner | None = None
    searches = misses = 0
    """How many runs of `PACKING_ROUNDS` it has made, and how many of them found no packing."""

    def _movable(self, relaxed: Assignment, count: int, rng: np.random.Generator) -> I64Array:
        """Return the split rows, then those that pay least more elsewhere, and some at random."""
        arcs, n = self._last, len(self._ground)
        rows, regrets = arcs.other_rows, np.full(n, np.inf)
        more = (
            (arcs.other_costs - arcs.costs[rows]) * self._factors[rows]
            + self.prices[arcs.other_centres]
            - self.prices[arcs.labels[rows]]
        )
        np.minimum.at(regrets, rows, np.abs(more))
        regrets[relaxed.rows[relaxed.shares < 1]] = regrets[rng.integers(n, size=count // 8)] = -1
        return np.sort(np.lexsort((rng.random(n), regrets))[:count])

    def _searched(
        self, at: Centres, labels: I64Array, rows: I64Array, limits: packing.Bounds, demands: F64Array
    ) -> I64Array | None:
        k, by_radius = self.instance.k, self.instance.objective == "kcenter"
        self._reserve(len(self._last.other_rows), COST_BYTES * len(rows) * k)
        costs = self.costs_of(at, np.repeat(rows, k), np.tile(np.arange(k), len(rows))).reshape(-1, k)
        costs = (costs / (self._radius or 1.0)) ** 8 if by_radius else costs * self.instance.weights[rows, None]
        paid = costs if by_radius else costs + self.supplies[rows, None] * self.prices[:-1]
        options = np.ascontiguousarray(
            np.argsort(paid, axis=1, kind="stable")[:, : k if costs.size <= 8 * ALL_ARCS else OPTIONS]
        )
        typical = float(costs[np.arange(len(rows)), labels[rows]].mean()) or float(costs.mean()) or 1.0
        loads, sizes = (np.bincount(labels, each, k).astype(np.float64) for each in (demands, None))
        board = packing.Board(
            costs, options, demands[rows], labels[rows], loads, sizes, np.full(k, typical / limits.unit / 4)
        )
        best, record, lists = (
            labels[rows],
            np.array([np.inf, 1e-12 * typical]),
            (np.empty(k, np.int64), np.empty(len(rows), np.int64)),
        )
        for _ in range(PACKING_PATIENCE):
            packing.search(board, limits, PACKING_ROUNDS, *lists, best, record)
            self._thread_pool.tick(0)
            self.searches += 1
            if record[0] < np.inf:
                (labels := labels.copy())[rows] = best
                return labels if _holds(labels, limits, demands) else None
            self.misses += 1
        return None

    def packed(self, at: Centres, rng: np.random.Generator) -> Assignment | None:
        """Return whole rows within all bounds, or None if no such packing is found."""
        (fewest, most, capacities, demands), n, k = self.instance.bounds, len(self._ground), self.instance.k
        assert capacities is not None
        assert demands is not None
        relaxed, limits = (
            self.relaxed(at),
            packing.Bounds(capacities * (1 + ROUNDING / 2), fewest, most, float(demands.mean())),
        )
        count = min(n, max(MOVABLE_PER_CLUSTER * k, FEWEST_MOVABLE), max(MOST_COSTS // k, 2 * k))
        valid, self.binds = None, True
        for first in self._first_labels(at, relaxed, limits, demands):
            for size in sorted({count, min(4 * count, n, max(MOST_COSTS // k, count))}):
                labels = self._searched(at, first, self._movable(relaxed, size, rng), limits, demands)
                if labels is not None:
                    return self._whole(at, labels)
            valid = first if valid is None and _holds(first, limits, demands) else valid
        return None if valid is None else self._whole(at, valid)

    def _whole(self, at: Centres, labels: I64Array) -> Assignment:
        rows = np.arange(len(labels))
        return Assignment(rows, labels, np.ones(len(rows)), self.costs_of(at, rows, labels))

    def _first_labels(
        self, at: Centres, relaxed: Assignment, limits: packing.Bounds, demands: F64Array
    ) -> Iterator[I64Array]:
        """Yield the rounded relaxation and the best under the counts alone; then packings that ignore the costs."""
        n, k = len(self._ground), self.instance.k
        sizes = np.bincount(rounded := relaxed.labels(n), minlength=k)
        if few_off := np.abs(sizes - sizes.clip(limits.fewest, limits.most)).sum() <= k:
            yield rounded
        if self._by_count is None:
            by_count = self.instance._replace(bounds=Bounds(limits.fewest, limits.most))
            self._by_count = Assigner(by_count, self._ground, self._thread_pool)
        yield self._by_count.relaxed(at).labels(n)
        if not few_off:
            yield rounded
        heaviest_first = np.argsort(-demands, kind="stable")
        for fit in packing.Fit:
            labels = np.empty(n, np.int64)
            packing.fill(demands, heaviest_first, limits, int(fit), np.zeros(k), np.zeros(k), labels)
            yield labels
