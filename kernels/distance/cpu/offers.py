"""Each row's best centre under prices, and the others that come close."""

import functools
from collections.abc import Callable

import numpy as np

from coresift.kernels import vectors as v
from coresift.kernels.distance import EARTH_RADIUS, Metric, MetricSpace, Points
from coresift.kernels.distance.centres import Arcs, Labels, Offer
from coresift.kernels.distance.cpu.exact import COSINE, EUCLIDEAN, HAVERSINE, ScaledRows, distance
from coresift.kernels.distance.cpu.packing import exact_seconds, rows_of
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.jit import Integer, step, variant
from coresift.kernels.jobs import spread_range
from coresift.kernels.masks import lowest_bit
from coresift.kernels.types import F64Array, I64Array

LINES = (True,) * 4
LANES = len(LINES) * v.DOUBLES  # centres at once: enough independent sums to hide the latency of a multiply-add
ROOM = 2**14  # arcs that a kernel call may find

Terms = tuple[bool, F64Array, F64Array, float, float, int]
"""An offer's squared, factors, prices (infinite in the padding), slack, limit and ranks."""


@step
def _lower_bounds(metric: int, rows: ScaledRows, row: Integer, turned: F64Array, squared: bool, out: F64Array) -> None:
    """The costs from the squared Euclidean distances to all centres. For haversine they are those of the chords."""
    scale = rows[1][row] if metric == COSINE else 1.0
    for at in range(0, len(out), LANES):
        gap = v.lines(turned, at, LINES) - rows[0][row, 0] * scale
        sums = gap * gap
        for column in range(1, len(turned)):
            gap = v.lines(turned, column * len(out) + at, LINES) - rows[0][row, np.uint64(column)] * scale
            sums = v.add_product(sums, gap, gap)
        if metric == HAVERSINE:
            sums = v.where(sums < 1e-27, 0.0, sums * (EARTH_RADIUS**2 * (1 - 1e-12)))
        if metric == COSINE:
            sums = sums * 0.5
        elif (metric == EUCLIDEAN or metric == HAVERSINE) and not squared:  # noqa: SIM109
            sums = v.sqrt(sums)
        v.store(out, at, sums)


@step
def _ranked(paid: F64Array, least: float, ranks: int) -> float:
    """Return the highest of the `ranks` lowest distinct payments."""
    for _ in range(ranks - 1):
        lows = v.lines(paid, 0, LINES) + np.inf
        for at in range(0, len(paid), LANES):
            pays = v.lines(paid, at, LINES)
            lows = v.minimum(lows, v.where(least < pays, pays, np.inf))
        least = v.lowest(lows)
    return least


@functools.cache
def _finder(metric: int) -> Callable[..., tuple[int, int]]:
    def find_arcs(
        columns: int,
        rows: ScaledRows,
        first: int,
        last: int,
        centres: ScaledRows,
        among: I64Array,
        turned: F64Array,
        terms: Terms,
        work: F64Array,
        found: Labels,
        out: Arcs,
    ) -> tuple[int, int]:
        """Go on until the rows end or the arcs may not fit. Return the next row, and the number of arcs."""
        (squared, factors, prices, slack, limit, ranks), costs, paid, size = terms, work[0], work[1], 0
        for row in range(first, last):
            if size + len(among) > len(out.other_rows):
                return row, size
            if metric <= HAVERSINE:
                _lower_bounds(metric, rows, np.uint64(row), turned, squared, costs)
            else:
                for j in range(len(among)):
                    costs[j] = distance(metric, columns, rows, np.uint64(row), centres, np.uint64(among[j]))
            lows, factor = v.lines(prices, 0, LINES) + np.inf, factors[np.uint64(row)]
            for at in range(0, len(costs), LANES):
                own = v.lines(costs, at, LINES)
                pays = v.where(limit < own, np.inf, own * factor + v.lines(prices, at, LINES))
                v.store(paid, at, pays)
                lows = v.minimum(lows, pays)
            least, count, best = v.lowest(lows), 0, 0
            if metric == HAVERSINE:  # a bound on the least, from the centre with the lowest chord
                while paid[best] != least:
                    best += 1
                cost = distance(metric, columns, rows, np.uint64(row), centres, np.uint64(among[best]))
                cost = cost * cost if squared else cost
                least = cost * factor + prices[best] if cost <= limit else np.inf
            highest = least + max(slack, 0.0)
            if ranks and metric != HAVERSINE:
                highest = min(highest, _ranked(paid, least, ranks))
            for at in range(0, len(costs), LANES):
                pays = v.lines(paid, at, LINES)
                lanes = v.as_bits(pays < np.inf) & ~v.as_bits(highest < pays)
                while lanes:
                    found[count], count, lanes = at + lowest_bit(lanes), count + 1, lanes & (lanes - 1)
            best = found[0]
            for j in found[:count]:
                if metric == HAVERSINE:
                    cost = distance(metric, columns, rows, np.uint64(row), centres, np.uint64(among[j]))
                    costs[j] = cost * cost if squared else cost
                    paid[j] = costs[j] * factor + prices[j] if costs[j] <= limit else np.inf
                best = j if paid[j] < paid[best] else best
            out.labels[row], out.costs[row] = best, costs[best]
            highest = paid[best] + slack
            if ranks and metric == HAVERSINE:  # only now are its payments exact
                highest = min(highest, _ranked(paid, paid[best], ranks))
            for j in found[: count if count > 1 else 0]:
                out.other_rows[size], out.other_centres[size], out.other_costs[size] = row, j, costs[j]
                size += (j != best) & (paid[j] <= highest) & (paid[j] < np.inf)
        return last, size

    return variant(find_arcs, metric)


def arcs(hardware: Hardware, space: MetricSpace, cloud: Points, offer: Offer, thread_pool: ThreadPool) -> Arcs:
    k, on_squares = len(offer.among), space.metric <= Metric.HAVERSINE
    wide = -(-k // LANES) * LANES
    turned, prices = v.aligned_zeros((cloud.width * on_squares, wide), np.float64), np.full(wide, np.inf)
    prices[:k] = offer.prices
    if on_squares:
        turned[:, :k] = offer.centres.rows[offer.among].T * offer.centres.scale[offer.among]
    given = (
        rows_of(offer.centres),
        offer.among,
        turned,
        (offer.squared, offer.factors, prices, offer.slack, offer.limit, offer.ranks),
    )
    labels, costs, sizes = np.empty(len(cloud), np.uint32), np.empty(len(cloud)), list[int]()
    pieces: dict[int, list[np.ndarray]] = {}

    def job(first: int, last: int) -> None:
        room, scratch = (
            min(ROOM, (last - first) * k) + k,
            (v.aligned_zeros((2, wide), np.float64), np.zeros(wide, np.uint32)),
        )
        out = Arcs(labels, costs, np.empty(room, np.uint32), np.empty(room, np.uint32), np.empty(room))
        while first < last:
            after, size = _finder(int(space.metric))(space.columns, rows_of(cloud), first, last, *given, *scratch, out)
            sizes.append(size)
            offer.reserve(sum(sizes))
            pieces[first], first = [array[:size].copy() for array in out[2:]], after

    each = (cloud.width + 6) * 5e-11 if on_squares else exact_seconds(space.metric, cloud.width)
    spread_range(thread_pool, len(cloud), len(cloud) * wide * each, job)
    others = (np.concatenate([pieces[first][column] for first in sorted(pieces)]) for column in range(3))
    return Arcs(labels, costs, *others)
