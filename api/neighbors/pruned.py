"""Exact neighbours, without the cells that the triangle inequality rules out: most of them, in few columns or clusters.

A query's own cell bounds the distance r to its k-th neighbour. If the query lies at d from the cell's centre, its
neighbours then lie within d + r of that centre. So a cell's queries meet only the rows in the largest such ball.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels import distance
from coresift.kernels.distance import TIE, Metric, MetricSpace, Points
from coresift.kernels.distance.host import DevicePoints
from coresift.kernels.hardware import Cpu, ThreadPool
from coresift.kernels.jobs import ONE_THREAD
from coresift.kernels.types import F64Array, I64Array
from coresift.neighbors.cells import Grouping
from coresift.neighbors.queries import TINY
from coresift.neighbors.result import Lists
from coresift.neighbors.searcher import Searcher, empty_lists, exact_lists, in_batches

MAX_SHARE = 0.4  # of all pairs: rows are packed again for each cell of queries, so more would gain nothing
SAMPLED_CELLS = 32  # from which that share is judged
NEAR_ROWS = 512  # at most, or four times k, that bound a query's distance to its k-th neighbour
LIST_SECONDS = 3e-7  # for each entry of a list


def _as_lengths(metric: Metric, distances: F64Array) -> F64Array:
    """Return distances in a form that obeys the triangle inequality."""
    return np.sqrt(distances) if metric in (Metric.SQEUCLIDEAN, Metric.COSINE) else distances


class Plan(NamedTuple):
    """The cells of the rows and of the queries, and what is searched for."""

    space: MetricSpace
    centres: Points
    rows: Grouping
    queries: Grouping
    k: int
    within: float

    def _centre(self, cell: int) -> Points:
        return self.centres.take(slice(cell, cell + 1))

    def _lengths(self, cell: int, points: Points) -> F64Array:
        """Return how far a cell's centre is from some points on the host."""
        metric, columns = self.space.metric, self.space.columns
        found = distance.distances(Cpu(), metric, columns, self._centre(cell), points, range(len(points)), ONE_THREAD)
        return _as_lengths(metric, found[0])

    def _reached(self, gaps: F64Array, reach: float) -> I64Array:
        """Return the cells that a ball meets, given the `gaps` from its centre to theirs."""
        return np.flatnonzero(gaps <= self._with_margin(reach + _as_lengths(self.space.metric, self.rows.radii)))

    def _with_margin(self, lengths: Any) -> Any:
        """Allow for rounding, which on a sphere is not in proportion to a length."""
        return lengths * (1 + TIE) + TIE * (self.space.metric in (Metric.COSINE, Metric.HAVERSINE))

    def _near_rows(self, cell: int, gaps: F64Array) -> I64Array:
        """Return at least k rows of the cells that are nearest to this one."""
        rows = self.rows.members(cell)
        if len(rows) < self.k:
            nearest = np.argsort(gaps)
            rows = self.rows.joined(nearest[: np.searchsorted(self.rows.sizes[nearest].cumsum(), self.k) + 1])
        return rows[: max(NEAR_ROWS, 4 * self.k)]

    def rows_each(self) -> float:
        """Estimate how many rows a query meets, as if its neighbours lay within its cell's radius."""
        some = np.linspace(0, len(self.queries.order) - 1, SAMPLED_CELLS)
        radii = _as_lengths(self.space.metric, np.minimum(self.queries.radii, self.within))
        reaches = radii + _as_lengths(self.space.metric, self.queries.radii)
        cells = (np.searchsorted(self.queries.bounds, some, "right") - 1).tolist()
        counts = [
            self.rows.sizes[self._reached(self._lengths(cell, self.centres), reaches[cell])].sum() for cell in cells
        ]
        return max(float(np.mean(counts)), 4 * self.k)

    def pays(self) -> bool:
        return self.rows_each() <= MAX_SHARE * len(self.rows.order)

    def answer(self, device_points: DevicePoints, queries: Points, thread_pool: ThreadPool, cell: int) -> Lists:
        """An `Answer` for some queries of one cell."""
        metric, hardware = self.space.metric, device_points.hardware
        queries, centre = queries.on(hardware), self._centre(cell).on(hardware)
        gaps = self._lengths(cell, self.centres)
        near = device_points.distances_from(queries, self._near_rows(cell, gaps), thread_pool)
        near.partition(self.k - 1)
        within = np.minimum(near[:, self.k - 1] * (1 + TIE) + TINY, self.within)

        to_queries = distance.distances(
            hardware, metric, self.space.columns, centre, queries, range(len(queries)), thread_pool
        )
        reach = float((_as_lengths(metric, to_queries[0]) + _as_lengths(metric, within)).max())
        rows = self.rows.joined(self._reached(gaps, reach))
        to_rows = _as_lengths(metric, device_points.distances_from(centre, rows, thread_pool)[0])
        return exact_lists(
            device_points, queries, thread_pool, self.k, within, np.sort(rows[to_rows <= self._with_margin(reach)])
        )


def _search_cells(
    cells: I64Array,
    executor: SerialExecutor,
    device_points: DevicePoints,
    queries: Points | None,
    plan: Plan,
    n_at_once: int,
) -> tuple[I64Array, Lists]:
    """A task: return the queries of some cells, and their lists."""
    device_points = device_points.shared_by(n_at_once)
    entries = 2 * plan.k + NEAR_ROWS // 8  # an entry takes the memory of eight distances
    by_cell = []
    for cell in cells.tolist():
        answer = functools.partial(plan.answer, cell=cell)
        by_cell.append(
            in_batches(plan.queries.members(cell), executor, device_points, queries, answer, plan.k, entries)
        )
    return plan.queries.joined(cells), Lists(*map(np.concatenate, zip(*by_cell, strict=True)))


def _scatter(lists: Lists, part: tuple[I64Array, Lists]) -> Lists:
    asked, own = part
    lists.indices[asked], lists.distances[asked] = own
    return lists


def search(searcher: Searcher, plan: Plan) -> Lists:
    executor = searcher.executor
    cells = np.flatnonzero(plan.queries.sizes)
    seconds = plan.queries.sizes[cells].astype(np.float64) * (
        searcher.rows.seconds(plan.rows_each()) + LIST_SECONDS * plan.k
    )
    shared: dict[str, Any] = searcher.shared | {"plan": executor.broadcast(plan), "n_at_once": executor.slots}
    parts = executor.map(_search_cells, executor.partition(cells, seconds), **shared)
    return executor.reduce(parts, _scatter, empty_lists(searcher.queries.n, plan.k))
