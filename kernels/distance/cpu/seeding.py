"""The rows' costs during k-means++, on the CPU."""

import numpy as np

from coresift.kernels.distance.centres import draw_by_weight
from coresift.kernels.hardware import Hardware
from coresift.kernels.jit import kernel
from coresift.kernels.types import F64Array, I64Array


@kernel
def _trial_costs(distances: F64Array, squared: bool, nearest: F64Array, weights: F64Array, out: F64Array) -> None:
    """Find the total cost with each trial centre of k-means++, from its row of `distances`, and write it to `out`.

    Each row of `distances` becomes, in place, the costs with that centre added to those that gave the costs `nearest`.
    """
    for trial in range(len(distances)):
        costs = distances[trial]
        even = odd = 0.0  # two sums, so that the additions overlap
        for i in range(len(costs)):
            costs[i] = min(costs[i] * costs[i] if squared else costs[i], nearest[i])
        for i in range(1, len(costs), 2):
            even, odd = even + costs[i - 1] * weights[i - 1], odd + costs[i] * weights[i]
        out[trial] = even + odd + (costs[-1] * weights[-1] if len(costs) % 2 else 0.0)


class SeedCosts:
    """Implements `centres.SeedCosts`."""

    def __init__(self, hardware: Hardware, weights: F64Array, squared: bool) -> None:
        self._weights = np.array(weights)
        self._squared = squared
        self._nearest = np.full(len(weights), np.inf)

    def totals_with(self, distances: F64Array) -> F64Array:
        totals = np.empty(len(distances))
        _trial_costs(distances, self._squared, self._nearest, self._weights, totals)
        return totals

    def add(self, distances: F64Array, trial: int) -> None:
        self._nearest[:] = distances[trial]

    def draw(self, shares: F64Array) -> I64Array:
        return draw_by_weight(self._weights * self._nearest, shares)[0]
