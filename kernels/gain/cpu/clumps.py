"""For rows of few columns: bounds on gains from *clumps* of near demand rows, without a look at most rows.

A row x with the threshold t, its distance to the picks, gains max(t − φ(|c − x|), 0) from a candidate c. The metric's φ
is convex and rising. So about a clump's weighted mean m, with D = |c − m| and a unit vector g,

    t − φ(|c − x|) ≤ μ + δ,  where μ = mean(t) − φ(D), and δ = t − mean(t) − φ′(D) g·(x − m) has the mean 0.

If μ + max δ < 0, the clump gains nothing. Otherwise its rows gain at most (μ + √(μ² + var δ)) / 2 on average, which is
Scarf's bound for the newsvendor. The three levels are runs of `LANES` leaves of a k-d tree, the leaves, and the rows.
A candidate goes down a level only while its bound still matters, and only into the clumps that can gain.

Coordinates are centred, divided by the radius of the space, and in float32.
"""

from typing import NamedTuple

import numpy as np

from coresift.kernels import vectors as v
from coresift.kernels.distance import EARTH_RADIUS, Metric, MetricSpace, Points
from coresift.kernels.distance.cpu import buckets
from coresift.kernels.distance.cpu.packing import rows_of
from coresift.kernels.gain import DeviceProblem
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.jit import Count, Integer, sized, step
from coresift.kernels.jobs import spread_range
from coresift.kernels.masks import lowest_bit
from coresift.kernels.types import F32Array, F64Array, I64Array
from coresift.kernels.vectors import Vector

LANES = 16  # clumps or rows in a line of float32
WEIGHT, THRESHOLD, EXCESS, DEVIATION, RADIUS, SPREAD = range(6)
"""The lines that follow the coordinates. Rows have only the first two. `EXCESS` and `DEVIATION` are the greatest and
the standard deviation of t − mean(t); `RADIUS` and `SPREAD` those of g·(x − m), for the worst g."""

MAX_COLUMNS = 3  # with more, clumps are too wide to rule much out
MIN_ROWS = 4096  # for fewer, scans cost less than the tree
ROW_BYTES = 320  # while the clumps are made or updated, with their padding
ERROR = 2.0**-20  # covers the roundings of a distance in units of the radius, and those of any one term
SUM_ERROR = 2.0**-16  # of a run's sum, which has up to 128 terms in a lane
MIN_DISTANCE = 2.0**-10  # in units of the radius. If rows are typically nearer, `ERROR` makes the bounds loose
N_PROBES = 255  # rows whose medians say what is typical
SPAN = 3  # times the median distance from the middle: few pairs are farther apart
MAX_ARC = 0.9  # in radians: beyond it, three terms of the arcsine's series fall short by over 0.03%
MAX_THRESHOLD = 16  # in the units of φ, where no distance passes 4. Larger ones would swamp the distances
MIN_WEIGHT = 2.0**-60  # of the greatest, so that no product underflows
LINE_SECONDS = 4e-9  # of one core

Curve = tuple[np.float32, np.float32, np.float32, np.float32]
"""The coefficients of u, u², u³ and u⁵ in φ(u)."""


class Levels(NamedTuple):
    """Each level as ``(lines, fields, LANES)``. Run r has the leaves of line r."""

    runs: F32Array
    leaves: F32Array
    rows: F32Array
    row_bounds: I64Array
    """Leaf i has the lines of rows from ``row_bounds[i]`` up to ``row_bounds[i + 1]``."""


@step
def _distances(columns: Count, level: F32Array, at: Integer, candidates: F32Array, i: Integer) -> Vector:
    squares = v.zeros(level)
    for column in range(len(columns)):
        gaps = v.line(level, at + column * LANES) - v.one(candidates, i * len(columns) + column)
        squares = v.add_product(squares, gaps, gaps)
    return v.sqrt(squares)


@step
def _surplus(thresholds: Vector, u: Vector, curve: Curve) -> tuple[Vector, Vector]:
    """Return t − φ(u), rounded up, and φ′(u)."""
    a1, a2, a3, a5 = curve
    square = u * u
    value = u * (a1 + u * a2 + square * (a3 + square * a5))
    slope = a1 + u * (a2 * np.float32(2)) + square * (a3 * np.float32(3) + square * (a5 * np.float32(5)))
    return v.add_product(thresholds - value * (1 - ERROR), slope, ERROR), slope


@step
def _bound_clumps(
    columns: Count, level: F32Array, line: Integer, candidates: F32Array, i: Integer, curve: Curve
) -> tuple[Vector, int]:
    """Return a bound on what each clump of a line gains, and a bit for each that may gain."""
    at = line * level.shape[1] * LANES
    fields = at + len(columns) * LANES
    u = _distances(columns, level, at, candidates, i)
    mean, slope = _surplus(v.line(level, fields + THRESHOLD * LANES), u, curve)
    most = v.add_product(mean + v.line(level, fields + EXCESS * LANES), slope, v.line(level, fields + RADIUS * LANES))
    spread = v.add_product(v.line(level, fields + DEVIATION * LANES), slope, v.line(level, fields + SPREAD * LANES))
    scarf = (mean + v.sqrt(mean * mean + spread * spread) * (1 + ERROR)) * 0.5
    weights = v.line(level, fields + WEIGHT * LANES)
    return weights * v.maximum(v.minimum(scarf, most), 0.0), v.as_bits(0.0 < most)  # noqa: SIM300


@step
def _bound_rows(
    columns: Count, rows: F32Array, line: Integer, candidates: F32Array, i: Integer, curve: Curve
) -> Vector:
    at = line * (len(columns) + 2) * LANES
    fields = at + len(columns) * LANES
    u = _distances(columns, rows, at, candidates, i)
    surplus, _ = _surplus(v.line(rows, fields + THRESHOLD * LANES), u, curve)
    return v.line(rows, fields + WEIGHT * LANES) * v.maximum(surplus, 0.0)


@sized
def _bound_gains(
    shape: tuple[Count],
    levels: Levels,
    curve: Curve,
    candidates: F32Array,
    floors: F64Array,
    scratch: I64Array,
    out: F64Array,
) -> None:
    """`scratch` has two rows: the runs that may gain, and the bits of their leaves that may."""
    columns = shape[0]
    for i in range(len(out)):
        bound, n_open = 0.0, 0
        for line in range(len(levels.runs)):
            gains, bits = _bound_clumps(columns, levels.runs, line, candidates, i, curve)
            bound += v.total(gains)
            while bits:
                scratch[0, n_open] = line * LANES + lowest_bit(bits)
                bits &= bits - 1
                n_open += 1
        if bound >= floors[i]:
            bound = 0.0
            for j in range(n_open):
                gains, scratch[1, j] = _bound_clumps(columns, levels.leaves, scratch[0, j], candidates, i, curve)
                bound += v.total(gains)
        if bound >= floors[i]:
            bound = 0.0
            for j in range(n_open):
                gains, bits = v.zeros(levels.rows), scratch[1, j]
                while bits:
                    leaf = np.uint64(scratch[0, j] * LANES + lowest_bit(bits))
                    bits &= bits - 1
                    for line in range(levels.row_bounds[leaf], levels.row_bounds[leaf + np.uint64(1)]):
                        gains = gains + _bound_rows(columns, levels.rows, line, candidates, i, curve)
                bound += v.total(gains)
        out[i] = bound


@step
def _threshold_sums(
    columns: Count, rows: F32Array, first: int, last: int, mean: F32Array, square_term: np.float32
) -> tuple[float, float, float]:
    """Return the weighted sums of some lines' thresholds and of their squares, and the greatest."""
    width = len(columns)
    totals = squares = v.sixteen_doubles(rows, 0) * 0.0
    most = totals - np.inf
    for at in range(first * (width + 2) * LANES, last * (width + 2) * LANES, (width + 2) * LANES):
        thresholds = v.sixteen_doubles(rows, at + (width + THRESHOLD) * LANES)
        for column in range(width if square_term else 0):
            gaps = v.sixteen_doubles(rows, at + column * LANES) - mean[column]
            thresholds = thresholds - gaps * gaps * square_term
        weighted = v.sixteen_doubles(rows, at + (width + WEIGHT) * LANES) * thresholds
        totals, squares, most = totals + weighted, squares + weighted * thresholds, v.maximum(most, thresholds)
    return v.total(totals), v.total(squares), v.highest(most)


@sized
def _set_thresholds(shape: tuple[Count], levels: Levels, square_term: np.float32) -> None:
    """Derive the clumps' thresholds from the rows'. φ's `square_term` is exact about a mean, so it comes off."""
    width, rows = len(shape[0]), levels.rows
    for level, leaves_each in ((levels.runs, LANES), (levels.leaves, 1)):
        for clump in range((len(levels.row_bounds) - 1) // leaves_each):
            own = level[clump // LANES, :, clump % LANES]
            first, last = levels.row_bounds[clump * leaves_each], levels.row_bounds[(clump + 1) * leaves_each]
            if first < last:
                total, squares, most = _threshold_sums(shape[0], rows, first, last, own, square_term)
                weight = np.float64(own[width + WEIGHT])
                mean = total / weight
                margin = ERROR * (abs(mean) + 8 * square_term * own[width + RADIUS])
                own[width + THRESHOLD], own[width + EXCESS] = mean + margin, (most - mean) * (1 + ERROR)
                own[width + DEVIATION] = np.sqrt(max(squares / weight - mean**2, 0.0) + ERROR * squares / weight)


def _curve(space: MetricSpace) -> tuple[Curve, float]:
    """Return φ, and the true distance that 1 stands for. For `HAVERSINE`, φ is the start of the arcsine's series."""
    radius = space.radius
    coefficients, unit = {
        Metric.EUCLIDEAN: ((1, 0, 0, 0), radius),
        Metric.SQEUCLIDEAN: ((0, 1, 0, 0), radius**2),
        Metric.COSINE: ((0, 1, 0, 0), radius**2 / 2),
        Metric.HAVERSINE: ((1, 0, min(radius, 2) ** 2 / 24, 3 * min(radius, 2) ** 4 / 640), radius * EARTH_RADIUS),
    }[space.metric]
    a1, a2, a3, a5 = map(np.float32, coefficients)
    return (a1, a2, a3, a5), unit


def _coordinates(space: MetricSpace, points: Points, rows: I64Array) -> F32Array:
    columns = points.rows.take(rows, axis=0).T * points.scale.take(rows)  # NumPy is slow along a short last axis
    return np.ascontiguousarray(((columns - space.centre[:, None]) / space.radius).T, np.float32)


def _in_lines(fields: F64Array, n_lines: int, padding: list[float]) -> F32Array:
    """Turn ``(items, fields)`` into ``(lines, fields, LANES)``."""
    padded = np.tile(np.array(padding, np.float32), (n_lines * LANES, 1))
    padded[: len(fields)] = fields
    lines = v.aligned((n_lines, len(padding), LANES), np.float32)
    lines[:] = padded.reshape(n_lines, LANES, -1).transpose(0, 2, 1)
    return lines


def _clumps(coordinates: F32Array, weights: F64Array, starts: I64Array) -> F32Array:
    """Return the level whose clumps begin at the rows `starts`, without its thresholds."""
    width = coordinates.shape[1]
    totals = np.add.reduceat(weights, starts)
    means = np.add.reduceat(coordinates * weights[:, None], starts) / totals[:, None]
    offsets = coordinates - np.repeat(means, np.diff(starts, append=len(weights)), axis=0)
    covariances = np.stack([np.add.reduceat(offsets * (column * weights)[:, None], starts) for column in offsets.T], 1)
    fields = np.zeros((len(starts), width + SPREAD + 1))
    fields[:, :width], fields[:, width + WEIGHT] = means, totals
    fields[:, width + RADIUS] = np.maximum.reduceat(np.einsum("ij,ij->i", offsets, offsets), starts) ** 0.5
    fields[:, width + SPREAD] = (np.linalg.eigvalsh(covariances)[:, -1].clip(0) / totals) ** 0.5
    fields[:, [width + RADIUS, width + SPREAD]] *= 1 + ERROR
    padding = [0.0] * fields.shape[1]
    padding[width + THRESHOLD] = -1.0
    return _in_lines(fields, -(-len(starts) // LANES), padding)


class ClumpBounds:
    """Implements `gain.QuickBounds`."""

    def __init__(self, problem: DeviceProblem) -> None:
        self._problem = problem
        self._curve, self._unit = _curve(problem.space)
        demand = problem.demand
        tree = buckets.empty_tree(len(demand), demand.width)
        nodes = tree.nodes[: buckets.build(rows_of(demand), tree, buckets.BUCKET)]
        starts = np.sort(nodes[nodes[:, buckets.CHILD] == 0, buckets.BEGIN])
        sizes = np.diff(starts, append=len(demand))

        # Each leaf is padded to whole lines with weightless copies of its last row.
        n_lines = -(-sizes // LANES)
        row_bounds = np.append(0, np.cumsum(n_lines))
        leaf_of = np.repeat(np.arange(len(sizes)), n_lines * LANES)
        within = np.arange(len(leaf_of)) - LANES * row_bounds[leaf_of]
        self._order = tree.rows[starts[leaf_of] + np.minimum(within, sizes[leaf_of] - 1)]
        self._heaviest = float(problem.weights.max())
        shares = np.maximum(problem.weights[self._order] / self._heaviest, MIN_WEIGHT).astype(np.float32)
        weights = np.where(within < sizes[leaf_of], shares, 0).astype(np.float64)

        coordinates = _coordinates(problem.space, demand, self._order)
        rows = _in_lines(np.c_[coordinates, weights, weights], int(row_bounds[-1]), [0.0] * (demand.width + 2))
        runs, leaves = (_clumps(coordinates, weights, LANES * row_bounds[:-1:each]) for each in (LANES, 1))
        self._levels = Levels(runs, leaves, rows, np.pad(row_bounds, (0, len(leaves) * LANES - len(sizes)), "edge"))

        self._per_cost = np.divide(
            (1 + ERROR) / self._unit, problem.weights, out=np.zeros(len(demand)), where=problem.weights > 0
        )
        weighted = np.flatnonzero(problem.weights)
        self._probes = weighted[:: len(weighted) // N_PROBES + 1]
        probes = _coordinates(problem.space, demand, self._probes)
        self._extent = float(np.median(np.linalg.norm(probes - np.median(probes, axis=0), axis=1)))

    def update(self) -> bool:
        thresholds = self._problem.state * self._per_cost
        most, typical = thresholds.max(), float(np.median(thresholds[self._probes]))
        arc = min(most, SPAN * self._extent) * self._problem.space.radius
        is_far = self._problem.space.metric == Metric.HAVERSINE and arc > MAX_ARC
        is_fine = min(typical**0.5 if self._curve[1] else typical, self._extent) < MIN_DISTANCE
        if is_far or is_fine or not most <= MAX_THRESHOLD:
            return False
        width = self._problem.demand.width
        self._levels.rows[:, width + THRESHOLD] = thresholds.take(self._order).reshape(-1, LANES)
        _set_thresholds((width,), self._levels, self._curve[1])
        return True

    def bounds(self, candidates: I64Array, floors: F64Array, thread_pool: ThreadPool) -> F64Array:
        problem, levels = self._problem, self._levels
        scale = self._unit * self._heaviest * (1 + SUM_ERROR)
        coordinates, floors = _coordinates(problem.space, problem.candidates, candidates), floors / scale
        out = np.empty(len(candidates))

        def job(first: int, last: int) -> None:
            scratch, own = np.empty((2, len(levels.runs) * LANES), np.int64), slice(first, last)
            _bound_gains((problem.demand.width,), levels, self._curve, coordinates[own], floors[own], scratch, out[own])

        spread_range(thread_pool, len(out), len(out) * len(levels.leaves) * LINE_SECONDS, job)
        return out * scale


def clump_bounds(problem: DeviceProblem, n_candidates: int, free_bytes: int) -> ClumpBounds | None:
    """Return the bounds, if they apply, pay and fit."""
    space, n = problem.space, len(problem.demand)
    applies = space.metric <= Metric.HAVERSINE and problem.demand.width <= MAX_COLUMNS and problem.weights.any()
    pays = min(n, n_candidates) >= MIN_ROWS and 1e-100 < space.radius < 1e100
    return ClumpBounds(problem) if applies and pays and ROW_BYTES * n <= free_bytes else None
