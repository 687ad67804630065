"""Each row's best centre under prices, and the other centres that come close: `centres.Backend.find_arcs`.

For metrics on squared differences, a row meets all centres in vectors. Haversine uses that only as a lower bound, since
a chord is shorter than its arc, and then computes the few candidates exactly.
"""

import functools
from collections.abc import Callable

import numpy as np

from coresift.kernels import vectors as v
from coresift.kernels.distance import EARTH_RADIUS, Metric, MetricSpace, Points, exact_seconds
from coresift.kernels.distance.centres import AssignmentArcs, Labels, PricedCentres
from coresift.kernels.distance.cpu.exact import COSINE, EUCLIDEAN, HAVERSINE, ScaledRows, distance
from coresift.kernels.distance.cpu.packing import rows_of
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.jit import Integer, step, variant
from coresift.kernels.jobs import spread_range
from coresift.kernels.masks import lowest_bit
from coresift.kernels.types import F64Array, I64Array

LINES = (True,) * 4  # a count that is known at compile time: see `jit.Count`
LANES = len(LINES) * v.DOUBLES  # centres at once: enough independent sums to hide the latency of a multiply-add
ARCS_PER_CALL = 2**14  # the size of a job's buffer, which is copied out when it is full

Pricing = tuple[bool, F64Array, F64Array, float, float, int]
"""From `PricedCentres`: squared, factors, prices (infinite in the padding), slack, limit and ranks."""


@step
def _lower_bounds(
    metric: int, rows: ScaledRows, row: Integer, transposed: F64Array, squared: bool, out: F64Array
) -> None:
    """Write a row's cost at every centre to `out`. For haversine, that is the cost of the chord: a lower bound."""
    scale = rows[1][row] if metric == COSINE else 1.0
    for at in range(0, len(out), LANES):
        gap = v.lines(transposed, at, LINES) - rows[0][row, 0] * scale
        sums = gap * gap
        for column in range(1, len(transposed)):
            gap = v.lines(transposed, column * len(out) + at, LINES) - rows[0][row, np.uint64(column)] * scale
            sums = v.add_product(sums, gap, gap)
        if metric == HAVERSINE:
            sums = v.where(sums < 1e-27, 0.0, sums * (EARTH_RADIUS**2 * (1 - 1e-12)))
        if metric == COSINE:
            sums = sums * 0.5
        elif (metric == EUCLIDEAN or metric == HAVERSINE) and not squared:  # noqa: SIM109
            sums = v.sqrt(sums)
        v.store(out, at, sums)


@step
def _payment_at_rank(paid: F64Array, least: float, ranks: int) -> float:
    """Return the highest of the `ranks` lowest distinct payments."""
    for _ in range(ranks - 1):
        lows = v.lines(paid, 0, LINES) + np.inf
        for at in range(0, len(paid), LANES):
            pays = v.lines(paid, at, LINES)
            lows = v.minimum(lows, v.where(least < pays, pays, np.inf))
        least = v.lowest(lows)
    return least


@functools.cache
def _arcs_kernel(metric: int) -> Callable[..., tuple[int, int]]:
    def find_arcs(
        columns: int,
        rows: ScaledRows,
        first: int,
        last: int,
        centres: ScaledRows,
        indices: I64Array,
        transposed: F64Array,
        pricing: Pricing,
        scratch: F64Array,
        candidates: Labels,
        out: AssignmentArcs,
    ) -> tuple[int, int]:
        """List the arcs of the rows from `first` on, until `last` or until `out` might overflow.

        Return the next row, and the number of other arcs written.
        """
        squared, factors, prices, slack, limit, ranks = pricing
        costs, paid = scratch[0], scratch[1]
        size = 0
        for row in range(first, last):
            if size + len(indices) > len(out.other_rows):
                return row, size
            if metric <= HAVERSINE:
                _lower_bounds(metric, rows, np.uint64(row), transposed, squared, costs)
            else:
                for j in range(len(indices)):
                    costs[j] = distance(metric, columns, rows, np.uint64(row), centres, np.uint64(indices[j]))

            # What the row pays at each centre, and the least of that.
            factor = factors[np.uint64(row)]
            lows = v.lines(prices, 0, LINES) + np.inf
            for at in range(0, len(costs), LANES):
                cost_lanes = v.lines(costs, at, LINES)
                pays = v.where(limit < cost_lanes, np.inf, cost_lanes * factor + v.lines(prices, at, LINES))
                v.store(paid, at, pays)
                lows = v.minimum(lows, pays)
            least = v.lowest(lows)
            best = 0
            if metric == HAVERSINE:  # a bound on the least, from the centre with the lowest chord
                while paid[best] != least:
                    best += 1
                cost = distance(metric, columns, rows, np.uint64(row), centres, np.uint64(indices[best]))
                cost = cost * cost if squared else cost
                least = cost * factor + prices[best] if cost <= limit else np.inf

            # The candidates: centres at which it may pay no more than `highest`.
            count = 0
            highest = least + max(slack, 0.0)
            if ranks and metric != HAVERSINE:
                highest = min(highest, _payment_at_rank(paid, least, ranks))
            for at in range(0, len(costs), LANES):
                pays = v.lines(paid, at, LINES)
                lanes = v.as_bits(pays < np.inf) & ~v.as_bits(highest < pays)
                while lanes:
                    candidates[count] = at + lowest_bit(lanes)
                    count += 1
                    lanes &= lanes - 1

            # The best candidate, and then the others that are within the slack of it.
            best = candidates[0]
            for j in candidates[:count]:
                if metric == HAVERSINE:
                    cost = distance(metric, columns, rows, np.uint64(row), centres, np.uint64(indices[j]))
                    costs[j] = cost * cost if squared else cost
                    paid[j] = costs[j] * factor + prices[j] if costs[j] <= limit else np.inf
                best = j if paid[j] < paid[best] else best
            out.labels[row], out.costs[row] = best, costs[best]
            highest = paid[best] + slack
            if ranks and metric == HAVERSINE:  # only now are its payments exact
                highest = min(highest, _payment_at_rank(paid, paid[best], ranks))
            for j in candidates[: count if count > 1 else 0]:
                out.other_rows[size], out.other_centres[size], out.other_costs[size] = row, j, costs[j]
                size += (j != best) & (paid[j] <= highest) & (paid[j] < np.inf)
        return last, size

    return variant(find_arcs, metric)


def find_arcs(
    hardware: Hardware, space: MetricSpace, points: Points, priced: PricedCentres, thread_pool: ThreadPool
) -> AssignmentArcs:
    kernel = _arcs_kernel(int(space.metric))
    k = len(priced.indices)
    padded_k = -(-k // LANES) * LANES
    on_squares = space.metric <= Metric.HAVERSINE
    transposed = v.aligned_zeros((points.width if on_squares else 0, padded_k), np.float64)
    if on_squares:
        transposed[:, :k] = priced.points.rows[priced.indices].T * priced.points.scale[priced.indices]
    centres = rows_of(priced.points), priced.indices, transposed
    prices = np.full(padded_k, np.inf)
    prices[:k] = priced.prices
    pricing = priced.squared, priced.factors, prices, priced.slack, priced.limit, priced.ranks
    labels, costs = np.empty(len(points), np.uint32), np.empty(len(points))
    sizes: list[int] = []
    pieces: dict[int, list[np.ndarray]] = {}  # the other arcs of each kernel call, by its first row

    def job(first: int, last: int) -> None:
        scratch = v.aligned_zeros((2, padded_k), np.float64)
        candidates = np.zeros(padded_k, np.uint32)
        capacity = min(ARCS_PER_CALL, (last - first) * k) + k
        out = AssignmentArcs(
            labels, costs, np.empty(capacity, np.uint32), np.empty(capacity, np.uint32), np.empty(capacity)
        )
        while first < last:
            end, size = kernel(space.columns, rows_of(points), first, last, *centres, pricing, scratch, candidates, out)
            sizes.append(size)
            priced.reserve(sum(sizes))
            pieces[first] = [array[:size].copy() for array in (out.other_rows, out.other_centres, out.other_costs)]
            first = end

    pair_seconds = (points.width + 6) * 5e-11 if on_squares else exact_seconds(space.metric, points.width)
    spread_range(thread_pool, len(points), len(points) * padded_k * pair_seconds, job)
    others = (np.concatenate([pieces[first][column] for first in sorted(pieces)]) for column in range(3))
    return AssignmentArcs(labels, costs, *others)
