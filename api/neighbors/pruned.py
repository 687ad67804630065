"""Exact neighbours, without the cells that the triangle inequality rules out: most of them, in few columns or clusters.

Take the queries within R of a centre, and let k rows lie within r of it. Each query then has k rows within R + r, so
its neighbours lie within 2 R + r of the centre.
"""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels import distance
from coresift.kernels.distance import TIE, Metric, MetricSpace, Points
from coresift.kernels.distance.host import DevicePoints
from coresift.kernels.hardware import Cpu
from coresift.kernels.jobs import ONE_THREAD
from coresift.kernels.types import F64Array, I64Array
from coresift.neighbors.cells import Grouping
from coresift.neighbors.result import Lists
from coresift.neighbors.searcher import Searcher, empty_lists, exact_lists, in_batches

MAX_SHARE = 0.4  # of all pairs: rows are packed again for each cell of queries, so more would gain nothing
SAMPLED_CELLS = 32  # from which that share is judged
LIST_SECONDS = 3e-7  # for each entry of a list


def _as_lengths(metric: Metric, distances: F64Array | float) -> F64Array:
    """Return distances in a form that obeys the triangle inequality."""
    return np.asarray(np.sqrt(distances) if metric in (Metric.SQEUCLIDEAN, Metric.COSINE) else distances)


class Plan:
    """Says which cells of rows the queries of each cell have to meet."""

    def __init__(
        self, space: MetricSpace, centres: Points, rows: Grouping, queries: Grouping, k: int, within: float
    ) -> None:
        self.space, self.centres, self.rows, self.queries, self.k, self.within = (
            space,
            centres,
            rows,
            queries,
            k,
            within,
        )

    def reached(self, cell: int) -> NDArray[np.bool_]:
        metric, centres = self.space.metric, self.centres
        own = centres.take(slice(cell, cell + 1))
        gaps = distance.distances(Cpu(), metric, self.space.columns, own, centres, range(len(centres)), ONE_THREAD)
        gaps, radii = _as_lengths(metric, gaps[0]), _as_lengths(metric, self.rows.radii)
        by_far_side = np.argsort(gaps + radii)
        enough = by_far_side[np.searchsorted(self.rows.sizes[by_far_side].cumsum(), self.k)]
        radius = _as_lengths(metric, self.queries.radii[cell])
        reach = radius + min(radius + gaps[enough] + radii[enough], _as_lengths(metric, self.within))
        return np.asarray(gaps <= (reach + radii) * (1 + TIE) + TIE * (metric in (Metric.COSINE, Metric.HAVERSINE)))

    def candidates(self, cell: int) -> I64Array:
        """Return the rows that the cell's queries meet, in ascending order."""
        return np.sort(
            np.concatenate([self.rows.members(other) for other in np.flatnonzero(self.reached(cell)).tolist()])
        )

    @functools.cached_property
    def rows_each(self) -> float:
        """About how many rows a query meets."""
        some = np.linspace(0, len(self.queries.order) - 1, SAMPLED_CELLS)
        cells = np.searchsorted(self.queries.bounds, some, "right") - 1
        return float(np.mean([self.rows.sizes[self.reached(cell)].sum() for cell in cells.tolist()]))

    def pays(self) -> bool:
        return self.rows_each <= MAX_SHARE * len(self.rows.order)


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
    by_cell = []
    for cell in cells.tolist():
        answer = functools.partial(exact_lists, k=plan.k, within=plan.within, among=plan.candidates(cell))
        by_cell.append(in_batches(plan.queries.members(cell), executor, device_points, queries, answer, plan.k, plan.k))
    asked = np.concatenate([plan.queries.members(cell) for cell in cells.tolist()])
    return asked, Lists(*map(np.concatenate, zip(*by_cell, strict=True)))


def _scatter(lists: Lists, part: tuple[I64Array, Lists]) -> Lists:
    asked, own = part
    lists.indices[asked], lists.distances[asked] = own
    return lists


def search(searcher: Searcher, plan: Plan) -> Lists:
    executor = searcher.executor
    cells = np.flatnonzero(plan.queries.sizes)
    seconds = plan.queries.sizes[cells].astype(np.float64) * (
        searcher.rows.seconds(plan.rows_each) + LIST_SECONDS * plan.k
    )
    shared: dict[str, Any] = searcher.shared | {"plan": executor.broadcast(plan), "n_at_once": executor.slots}
    parts = executor.map(_search_cells, executor.partition(cells, seconds), **shared)
    return executor.reduce(parts, _scatter, empty_lists(searcher.queries.n, plan.k))
