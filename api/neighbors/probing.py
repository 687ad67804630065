"""Approximate neighbours: each query *probes* only its nearest cells.

A sample of the queries is searched exactly. It shows how many probes reach the recall that is asked for, and then
measures the recall of the result.
"""

import functools
import math

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.distance import TIE, Cells, Points
from coresift.kernels.distance.host import DevicePoints
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.types import I64Array
from coresift.neighbors.cells import Grouping, nearest_centres
from coresift.neighbors.result import Lists
from coresift.neighbors.searcher import Searcher, exact_lists, first_columns

SAMPLE = 1000  # queries, which tell a recall to within about a percent
MIN_PROBES = 4  # for when few of the sample have any neighbour within the radius
MAX_SHARE = 0.5  # of the cells: more probes would take as long as an exact search
MAX_RANKED = 2**18  # cells in the lists of all sampled queries at once


def _probe(
    device_points: DevicePoints,
    queries: Points,
    thread_pool: ThreadPool,
    centres: Points,
    grouping: Grouping,
    n_probes: int,
    k: int,
    within: float,
) -> Lists:
    """An `Answer`. Without a radius, a query whose cells have fewer than `k` rows meets all rows."""
    cells = Cells(grouping.bounds, nearest_centres(device_points, queries, thread_pool, centres, n_probes).indices)
    distances, indices = device_points.nearest_in_cells(queries, grouping.order, cells, max(k, 2), within, thread_pool)
    lists = first_columns(indices, distances, k)
    if within == math.inf and len(short := np.flatnonzero(lists.indices[:, -1] < 0)):
        lists.indices[short], lists.distances[short] = exact_lists(
            device_points, queries.take(short), thread_pool, k, within
        )
    return lists


class Sample:
    """Some queries, and their exact lists."""

    def __init__(self, searcher: Searcher, k: int, within: float, rng: np.random.Generator) -> None:
        self._searcher = searcher
        self._asked = np.sort(rng.choice(searcher.queries.n, min(SAMPLE, searcher.queries.n), replace=False))
        self._exact = searcher.exact(k, within, self._asked)
        self._counted = self._others(self._exact.indices)

    def _others(self, indices: I64Array) -> NDArray[np.bool_]:
        """Mark the entries that count: no padding, and not the query itself."""
        is_own = (indices == self._asked[:, None]) & (self._searcher.queries is self._searcher.rows)
        return np.asarray((indices >= 0) & ~is_own)

    def probes_for(self, recall: float, centres: Points, grouping: Grouping) -> int:
        """Return the fewest probes that reach `recall` by two standard errors; or all cells, if that is as fast."""
        most = max(int(MAX_SHARE * len(centres)), 1)
        answer = functools.partial(nearest_centres, centres=centres, count=most)
        cell_of_row = grouping.cell_of_each()
        ranks = np.empty_like(self._exact.indices)
        step = max(MAX_RANKED // len(centres), 1)
        for first in range(0, len(ranks), step):
            some = slice(first, first + step)
            nearest = self._searcher.answer_all(answer, most, most, len(centres), self._asked[some]).indices
            rank_of_cell = np.full((len(nearest), len(centres)), most)
            np.put_along_axis(rank_of_cell, nearest, np.arange(most), axis=1)
            ranks[some] = np.take_along_axis(rank_of_cell, cell_of_row[self._exact.indices[some]], axis=1)

        counts = self._counted.sum(axis=1)
        for n_probes in range(MIN_PROBES, most + 1):
            found = (self._counted & (ranks < n_probes)).sum(axis=1)
            error = np.linalg.norm(found - counts * (found.sum() / max(counts.sum(), 1)))
            if found.sum() - 2 * error >= recall * counts.sum():
                return n_probes
        return len(centres)

    def recall_of(self, lists: Lists) -> float:
        """A row that is as near as the last true neighbour counts as one."""
        last = np.where(self._counted, self._exact.distances, -1).max(axis=1, keepdims=True)
        is_hit = self._others(lists.indices[self._asked]) & (lists.distances[self._asked] <= last * (1 + TIE))
        counts = self._counted.sum(axis=1)
        return float(np.minimum(is_hit.sum(axis=1), counts).sum() / counts.sum()) if counts.any() else 1.0


def search(searcher: Searcher, centres: Points, grouping: Grouping, n_probes: int, k: int, within: float) -> Lists:
    answer = functools.partial(_probe, centres=centres, grouping=grouping, n_probes=n_probes, k=k, within=within)
    return searcher.answer_all(answer, k, k + n_probes, n_probes * searcher.rows.n / len(centres))
