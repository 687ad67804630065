"""Facility location."""

import copy
import math
from typing import Any

import numpy as np

from coresift.data import arrays, points
from coresift.data.points import Chunked, RowData
from coresift.dispatch import load
from coresift.dispatch.settings import Settings, current
from coresift.kernels.distance import Metric, MetricSpace, Points
from coresift.kernels.gain import BLOCK
from coresift.kernels.gain.host import Oracles
from coresift.kernels.gain.host.facility import Facilities, facility_oracles
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.memory import require
from coresift.kernels.types import F64Array, I64Array
from coresift.select import ties
from coresift.select.fingerprint import Fingerprint
from coresift.select.objective import Objective
from coresift.select.prepared import PreparedObjective
from coresift.select.result import by_index, row_count, row_index
from coresift.select.table import SparseFacility

ROW_BYTES = 16  # a weight and a scale


class Facility(PreparedObjective):
    """On rows, or on a dense matrix with a row for each candidate."""

    def __init__(
        self, metric: Metric, columns: int, candidates: RowData, demand: RowData, weights: F64Array, cap: float | None
    ) -> None:
        self._metric, self._columns, self._cap = metric, columns, cap
        self.candidates, self.demand, self.weights = candidates, demand, weights
        self._space: MetricSpace | None = None
        self._describe()

    def _describe(self) -> None:
        clouds = [cloud for cloud in {self.candidates, self.demand} if isinstance(cloud, Points)]
        self.n, self.lazy = len(self.candidates), len(clouds) < len({self.candidates, self.demand})
        self.device_id = next((cloud.device_id for cloud in clouds if cloud.device_id is not None), None)
        words = self._columns / 16 if self._metric in (Metric.HAMMING, Metric.JACCARD) else self._columns
        self.seconds = self.n * len(self.weights) * (1e-9 if self._metric == Metric.GIVEN else (words + 10) * 1e-11)
        self.nbytes = sum(rows.nbytes for rows in {self.candidates, self.demand}) + self.weights.nbytes
        self.demand_rows = len(self.weights)
        self.single = self.has_rows and self.demand.dtype == np.float32

    def changed(self, **fields: Any) -> "Facility":
        term = copy.copy(self)
        vars(term).update(fields)
        term._describe()
        return term

    def surveyed(self, settings: Settings) -> "Facility":
        if self._space is None:
            if self._metric == Metric.GIVEN:
                assert isinstance(self.demand, Points)
                self._space = MetricSpace(self._metric, 0, np.empty(0), float(self.demand.rows.max()))
            else:
                tables = list(dict.fromkeys([self.demand, self.candidates]))
                self._space = points.enclose(self._metric, self._columns, tables, settings)
            self.ceiling = self.max_distance * float(self.weights.sum())
        return self

    @property
    def space(self) -> MetricSpace:
        assert self._space is not None
        return self._space

    @property
    def max_distance(self) -> float:
        return self.space.diameter if self._cap is None else self._cap

    @property
    def has_rows(self) -> bool:
        """Whether its demand can be sampled, and cut into pieces."""
        return self._metric != Metric.GIVEN

    def unclamped(self) -> "Facility":
        return self if self.max_distance >= self.space.diameter else self.changed(_cap=None)

    def among(self, candidates: I64Array) -> "Facility":
        taken = self.candidates.take(candidates)
        return self.changed(candidates=taken, demand=self.demand if self.has_rows else taken)

    def among_bytes(self, count: int) -> int:
        return self.candidates.nbytes * min(count, self.n) // self.n

    def reordered(self, order: I64Array) -> "Facility":
        if self.demand is not self.candidates or not self.has_rows:
            return self.among(order)
        rows = self.candidates.take(order)
        return self.changed(candidates=rows, demand=rows, weights=self.weights[order])

    def remaining_cost(self) -> float:
        problem, rng = self.problem(), np.random.default_rng(0)
        probes = rng.choice(len(self.weights), min(len(self.weights), ties.PROBES), replace=False)
        near = rng.choice(self.n, min(self.n, ties.NEIGHBOURS), replace=False)
        if self._metric == Metric.GIVEN:
            apart = problem.candidates.rows[np.ix_(near, probes)].T
        elif self._metric <= Metric.MANHATTAN:
            rows = points.values_at(problem.demand, probes)
            apart = points.distances_from(rows, self._metric, problem.candidates.take(near))
        else:  # a share of the columns has no scale to spare
            return math.inf
        least = apart.min(axis=1, where=apart > 0, initial=self.max_distance)
        return ties.remaining_cost(self.weights[probes] * least, len(self.weights))

    def serving(self, rows: slice | I64Array, weights: F64Array | None = None) -> "Facility":
        if not self.has_rows:
            return self
        return self.changed(demand=self.demand.take(rows), weights=self.weights[rows] if weights is None else weights)

    def _piece_rows(self, piece_bytes: int) -> int:
        return max(piece_bytes // self._replay_row_bytes // BLOCK, 1) * BLOCK

    @property
    def _replay_row_bytes(self) -> int:
        """A packed row, and the state and the marks of a replay."""
        return 4 * len(self.space.centre) + 64

    def replay_bytes(self, piece_bytes: int) -> int:
        return min(self._piece_rows(piece_bytes), len(self.weights)) * self._replay_row_bytes

    def cuts(self, piece_bytes: int) -> list[slice]:
        if not self.has_rows:
            return super().cuts(piece_bytes)
        if isinstance(self.demand, Chunked):
            return self.demand.cuts()
        step = self._piece_rows(piece_bytes)
        return [slice(first, first + step) for first in range(0, len(self.demand), step)]

    def delayed(self) -> Any:
        import dask

        loading = {rows: rows.delayed() for rows in {self.candidates, self.demand} if isinstance(rows, Chunked)}
        fields = {name: loading[rows] for name in ("candidates", "demand") if (rows := vars(self)[name]) in loading}
        bare = copy.copy(self)
        vars(bare).update(dict.fromkeys(fields))
        return dask.delayed(Facility.changed)(dask.delayed(bare, traverse=False), **fields)

    def with_demand_loaded(self, settings: Settings) -> "Facility":
        return self.changed(demand=load(settings, self.demand.delayed())) if isinstance(self.demand, Chunked) else self

    def fingerprints(self) -> list[Fingerprint]:
        names = {self.candidates: "candidates"} | {self.demand: "X"}
        shared = {rows: name for rows, name in names.items() if isinstance(rows, Points) and not rows.converted}
        return [Fingerprint(rows, name) for rows, name in shared.items()]

    def problem(self) -> Facilities:
        assert isinstance(self.candidates, Points)
        assert isinstance(self.demand, Points)
        return Facilities(self.space, self.candidates, self.demand, self.weights, self.max_distance)

    def oracles(self, hardware: Hardware, thread_pool: ThreadPool) -> Oracles:
        return facility_oracles(self.problem(), hardware, thread_pool)


def _by_candidate(matrix: Any) -> Points:
    """Return a dense matrix's columns as rows, with no copy if it is symmetric or in Fortran order."""
    if not matrix.flags.f_contiguous and matrix.dtype.kind == "f" and arrays.is_symmetric(matrix):
        matrix = matrix.T
    if not matrix.flags.f_contiguous:
        require(matrix.size * max(matrix.itemsize, 4), current().free_memory(), "transposing X")
    return Points.unscaled(arrays.as_floats(matrix.T))


def dense_term(X: Any, metric: str, candidates: Any, weights: Any, cap: float | None) -> Facility:
    rows = row_count(X) + row_count(candidates)
    current().require(ROW_BYTES * rows, f"an objective on {rows:,} rows")
    tables: list[RowData]
    if metric == "precomputed":
        matrix = arrays.as_distances(X, "X")
        kind, columns, tables, rows = Metric.GIVEN, 0, [_by_candidate(matrix)], len(matrix)
    else:
        kind, columns, tables = points.as_points(
            metric, X=X, **({} if candidates is None else {"candidates": candidates})
        )
        rows = len(tables[0])
    term = Facility(kind, columns, tables[-1], tables[0], arrays.as_weights(weights, rows, "row of X"), cap)
    return term if term.lazy else term.surveyed(current())


class FacilityLocation(Objective):
    """How well the picks represent all rows: ``f(S) = Σ w[i] * (D - min(D, d(i, S)))``.

    ``d(i, S)`` is the distance from row i to its nearest pick, and D is `max_distance`. No n × n matrix is built.

    Parameters
    ----------
    X : array, DataFrame or sparse matrix
        The demand points, one a row. It is not copied, and using the objective after changing it is an error.
        For ``"precomputed"``, the distance from each demand point (row) to each candidate (column). There, an entry
        that a sparse matrix does not store counts as D, and a stored 0 is a distance of 0. A square matrix that stores
        nothing on its diagonal, such as a graph of nearest neighbours, has zeros there.
    metric : str
        ``"euclidean"``, ``"sqeuclidean"``, ``"manhattan"``, ``"cosine"``, ``"haversine"`` (latitude and longitude in
        degrees; kilometres), ``"hamming"``, ``"jaccard"`` or ``"precomputed"``.
    candidates : array, optional
        The rows to pick from. By default, those of `X`.
    weights : array, Series or mapping, optional
        One for each row of `X`.
    max_distance : float, optional
        Beyond it, a pick does nothing for a row. By default, a bound on all distances, so that the first pick is the
        best single row.

    Examples
    --------
    >>> import coresift as cs
    >>> f = cs.FacilityLocation([[0], [1], [2], [10], [11]])
    >>> picks = cs.maximize(f, 2)
    >>> picks.indices, picks.cost
    (array([2, 3]), 4.0)
    >>> f.cost([1, 3])
    3.0
    """

    def __init__(
        self,
        X: Any,
        metric: str = "euclidean",
        *,
        candidates: Any = None,
        weights: Any = None,
        max_distance: float | None = None,
    ) -> None:
        metric = arrays.choice(metric, "metric", points.METRICS)
        cap = None if max_distance is None else arrays.number(max_distance, "max_distance", positive=True)
        if metric == "precomputed" and candidates is not None:
            raise ValueError("candidates cannot go with metric='precomputed', where they are the columns of X")
        index = row_index(X)
        weights = by_index(weights, index, "weights", "row of X")
        if metric == "precomputed" and arrays.is_sparse(X):
            super().__init__(SparseFacility(X, weights, cap))
            return
        if metric == "precomputed":
            columns = None if index is None else getattr(X, "columns", None)
            unnamed = type(columns).__name__ == "RangeIndex" and X.shape[0] == X.shape[1]
            index = index if unnamed else columns
        term = dense_term(X, metric, candidates, weights, cap)
        super().__init__(term, index=index if candidates is None else row_index(candidates), kept=term.fingerprints())

    @property
    def max_distance(self) -> float:
        """D, as given or as worked out."""
        term = self._term.surveyed(current())
        assert isinstance(term, Facility | SparseFacility)
        return term.max_distance

    def cost(self, indices: Any, *, device: str | None = None, client: Any = None) -> float:
        """Return ``Σ w[i] * d(i, S)`` for the candidates `indices`, of which there must be at least one."""
        picks = np.unique(arrays.as_indices(indices, "indices", self.n))
        if not len(picks):
            raise ValueError("indices is empty, and no row has a distance to an empty set")
        settings = current(device=device, client=client)
        term = self._term.surveyed(settings)
        if isinstance(term, SparseFacility):
            return term.cost(picks)
        assert isinstance(term, Facility)
        return float(self._replayed(term.unclamped(), picks, settings).costs[0].sum())
