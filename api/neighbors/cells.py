"""Groups rows into *cells* around the centres of a short k-means, as an inverted file does (Jégou et al. 2011).

Under a metric that has no means, the centres are rows drawn at random.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from coresift.data import points
from coresift.data.metric_rows import MetricRows
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels.distance import Metric, Points
from coresift.kernels.distance.host import DevicePoints
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.types import F64Array, I64Array
from coresift.neighbors.lloyd import Descent, Lloyd
from coresift.neighbors.placement import WeightedRows, run_on_rows
from coresift.neighbors.result import Lists
from coresift.neighbors.searcher import Searcher, exact_lists

MIN_CELL_ROWS = 256  # smaller cells leave much of the tile's panels empty
SAMPLE_PER_CELL = 64  # rows that k-means sees
STEPS = 6  # more change the recall by under a percent
ROW_BYTES = 56  # a row's cell, its distance to the centre, and its place in the order, with their copies


def count_cells(n: int) -> int:
    """Return about 2 √n, for which finding a query's cells costs as much as searching a few of them."""
    return max(min(n // MIN_CELL_ROWS, int(2 * math.sqrt(n))), 1)


def _descend(lloyd: Lloyd, _: SerialExecutor, start: F64Array) -> F64Array:
    return lloyd.descend(Descent(start), STEPS, 0.0).centres


def choose_centres(rows: MetricRows, rng: np.random.Generator, settings: Settings) -> Points:
    """Return the centres, as points of the rows' own kind."""
    assert isinstance(rows.points, Points)
    metric, k = rows.space.metric, count_cells(rows.n)
    drawn = rng.choice(rows.n, min(SAMPLE_PER_CELL * k, rows.n), replace=False)
    first = points.on_host(rows.points.take(drawn[:k]))
    if metric > Metric.HAVERSINE:
        return first
    settings.require(rows.converted_bytes + 2 * rows.copy_bytes(len(drawn)), f"a sample of {len(drawn):,} rows")
    sample = points.on_host(rows.points.take(np.sort(drawn)))
    if metric == Metric.COSINE:
        sample.rows[:] *= sample.scale[:, None]
    sample = Points(sample.rows, np.ones(len(drawn)), converted=True)
    space = points.enclose(Metric.SQEUCLIDEAN, sample.width, [sample], settings)
    job = functools.partial(_descend, start=first.rows * first.scale[:, None])
    means = run_on_rows(job, WeightedRows(space, sample, 1.0), k, STEPS, settings)[0]
    if metric >= Metric.COSINE:  # back to the unit sphere
        lengths = np.linalg.norm(means, axis=1, keepdims=True)
        means = np.where(lengths > 0, means / np.where(lengths > 0, lengths, 1), first.rows * first.scale[:, None])
    centres = means.astype(first.dtype)
    if metric == Metric.COSINE:
        return Points(centres, 1 / np.linalg.norm(centres.astype(np.float64), axis=1))
    return Points.unscaled(centres)


def nearest_centres(
    device_points: DevicePoints, queries: Points, thread_pool: ThreadPool, centres: Points, count: int
) -> Lists:
    """An `Answer`: each query's `count` nearest centres."""
    return exact_lists(device_points.of(centres), queries, thread_pool, count, math.inf)


class Grouping(NamedTuple):
    """Cell j has the rows ``order[bounds[j]:bounds[j + 1]]``, ascending, and within ``radii[j]`` of its centre."""

    order: I64Array
    bounds: I64Array
    radii: F64Array

    @property
    def sizes(self) -> I64Array:
        return np.diff(self.bounds)

    def members(self, cell: int) -> I64Array:
        return self.order[self.bounds[cell] : self.bounds[cell + 1]]

    def joined(self, cells: I64Array) -> I64Array:
        """Return the members of some cells, one cell after another."""
        return np.concatenate([self.order[:0], *map(self.members, cells.tolist())])

    def cell_of_each(self) -> I64Array:
        cells = np.empty_like(self.order)
        cells[self.order] = np.repeat(np.arange(len(self.radii)), self.sizes)
        return cells


def group(searcher: Searcher, centres: Points) -> Grouping:
    """Put each of the searcher's queries in the cell of its nearest centre."""
    answer = functools.partial(nearest_centres, centres=centres, count=1)
    cells, distances = searcher.answer_all(answer, 1, 2, len(centres), ticks=False).first()
    radii = np.zeros(len(centres))
    np.maximum.at(radii, cells, distances)
    bounds = np.append(0, np.bincount(cells, minlength=len(centres)).cumsum())
    return Grouping(cells.astype(np.min_scalar_type(len(centres))).argsort(kind="stable"), bounds, radii)
