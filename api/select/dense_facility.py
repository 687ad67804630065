"""Facility location on rows under a metric, or on a dense matrix of distances, as a `PreparedObjective`."""

import copy
import dataclasses
import math
from typing import Any

import numpy as np

from coresift.data import arrays, points
from coresift.data.chunks import DaskColumn, piece_of
from coresift.data.points import AnyPoints, DaskPoints
from coresift.data.row_index import row_count
from coresift.dispatch.parts import Recipe
from coresift.dispatch.settings import Settings, current
from coresift.kernels.distance import Metric, MetricSpace, Points
from coresift.kernels.distance.sparse_rows import SparsePoints, sparse_pairs
from coresift.kernels.gain import BLOCK
from coresift.kernels.gain.host import OracleFactory
from coresift.kernels.gain.host.facility import FacilityProblem, Uploaded, facility_oracles
from coresift.kernels.gain.host.sparse_facility import sparse_facility_oracles
from coresift.kernels.hardware import Cpu, Hardware, ThreadPool
from coresift.kernels.jobs import ONE_THREAD
from coresift.kernels.memory import repeated, require
from coresift.kernels.types import F64Array, I64Array
from coresift.select import ties
from coresift.select.fingerprint import Fingerprint
from coresift.select.prepared import PreparedObjective

ROW_BYTES = 16  # a weight and a scale


class DenseFacility(PreparedObjective):
    """Candidates, weighted demand rows, and the metric between them. Either may be in a Dask array.

    For `Metric.GIVEN`, `candidates` and `demand` are the same matrix, which has a row for each candidate. If the
    demand is in Dask, its `weights` may be a `DaskColumn`, or ones that take no memory.
    """

    _uploaded: Uploaded | None = None
    """In the result of `resident`, and in its parts: the rows on the GPU, and the weights there or on the host."""

    def __init__(
        self,
        metric: Metric,
        columns: int,
        candidates: AnyPoints,
        demand: AnyPoints,
        weights: Any,
        max_distance: float | None,
    ) -> None:
        self._metric = metric
        self._columns = columns
        self.candidates = candidates
        self.demand = demand
        self.weights = weights
        self.given_max_distance = max_distance
        self._space: MetricSpace | None = None  # until `prepare`
        self._derive_attributes()

    def _derive_attributes(self) -> None:
        """Set the attributes of `PreparedObjective` that follow from the rows."""
        tables = {self.candidates, self.demand}
        in_memory = [rows for rows in tables if isinstance(rows, Points)]
        self.n = len(self.candidates)
        self.demand_rows = len(self.weights)
        self.on_dask = len(in_memory) < len(tables)
        self.device_id = next((rows.device_id for rows in in_memory if rows.device_id is not None), None)
        self.nbytes = sum(rows.nbytes for rows in tables) + 8 * len(self.weights)
        self.is_float32 = self.has_rows and self.demand.dtype == np.float32

        words = self._columns / 16 if self._metric in (Metric.HAMMING, Metric.JACCARD) else self._columns
        words = 2 * self.demand.width if isinstance(self.demand, SparsePoints) else words
        pair_seconds = (words + 10) * 1e-11 if self.has_rows else 1e-9
        self.seconds = self.n * len(self.weights) * pair_seconds

    def replace(self, **attributes: Any) -> "DenseFacility":
        """Return a copy with other values for some attributes. It keeps the space, and so the default D."""
        changed = copy.copy(self)
        vars(changed).update({"_uploaded": None} | attributes)
        changed._derive_attributes()
        return changed

    def prepare(self, settings: Settings) -> "DenseFacility":
        if self._space is None:
            if self._metric == Metric.GIVEN:
                assert isinstance(self.demand, Points)
                self._space = MetricSpace(self._metric, 0, np.empty(0), float(self.demand.rows.max()))
            else:
                tables = list(dict.fromkeys([self.demand, self.candidates]))
                self._space = points.enclose(self._metric, self._columns, tables, settings)
        if isinstance(self.demand, DaskPoints) and self.demand.held:  # the weights stay on the workers too
            return self
        if isinstance(self.weights, DaskColumn):
            return self.replace(weights=dataclasses.replace(self.weights, settings=settings).gather()).prepare(settings)
        if self.ceiling == math.inf:
            self.ceiling = self.max_distance * float(self.weights.sum())
        return self

    def resident(self, hardware: Hardware) -> "DenseFacility":
        try:
            return self.replace(_uploaded=self.problem().upload(hardware))
        except MemoryError:  # another process took what was free, but slices of the rows may still fit
            return self

    @property
    def space(self) -> MetricSpace:
        assert self._space is not None
        return self._space

    @property
    def max_distance(self) -> float:
        return self.space.diameter if self.given_max_distance is None else self.given_max_distance

    @property
    def has_rows(self) -> bool:
        """Whether the demand is rows and not a matrix. Only then can it be sampled, or cut into slices."""
        return self._metric != Metric.GIVEN

    @property
    def is_clamped(self) -> bool:
        """Whether some distances may exceed `max_distance`."""
        return self.max_distance < self.space.diameter

    def unclamped(self) -> "DenseFacility":
        """Return the objective with a `max_distance` that bounds all distances, so that its costs are the true ones."""
        return self.replace(given_max_distance=None, _uploaded=self._uploaded) if self.is_clamped else self

    def subset(self, candidates: I64Array) -> "DenseFacility":
        taken = self.candidates.take(candidates)
        uploaded = self._uploaded
        if uploaded is not None:
            there = uploaded.candidates.take(candidates)
            uploaded = uploaded._replace(candidates=there, demand=uploaded.demand if self.has_rows else there)
        return self.replace(candidates=taken, demand=self.demand if self.has_rows else taken, _uploaded=uploaded)

    def subset_bytes(self, count: int) -> int:
        return self.candidates.nbytes * min(count, self.n) // self.n

    def reordered(self, order: I64Array) -> "DenseFacility":
        if self.demand is not self.candidates or not self.has_rows:
            return self.subset(order)
        rows = self.candidates.take(order)
        return self.replace(candidates=rows, demand=rows, weights=self._weights_at(order))

    def _weights_at(self, rows: slice | I64Array) -> Any:
        if isinstance(self.weights, DaskColumn):
            return dataclasses.replace(self.weights, chunks=self.weights.chunks.take(rows))
        return self.weights[rows]

    def remaining_cost(self) -> float:
        problem = self.problem()
        rng = np.random.default_rng(0)
        rows = rng.choice(len(self.weights), min(len(self.weights), ties.SAMPLED_ROWS), replace=False)
        candidates = rng.choice(self.n, min(self.n, ties.SAMPLED_CANDIDATES), replace=False)
        if self._metric == Metric.GIVEN:
            distances = problem.candidates.rows[np.ix_(candidates, rows)].T
        elif isinstance(problem.demand, SparsePoints):
            distances = sparse_pairs(
                Cpu(), self._metric, problem.demand, rows, problem.candidates.take(candidates), ONE_THREAD
            )
        elif self._metric <= Metric.MANHATTAN:
            values = points.values_at(problem.demand, rows)
            distances = points.distances_from(values, self._metric, problem.candidates.take(candidates))
        else:  # these distances are shares of the columns, so no gain can dwarf the cost that remains
            return math.inf
        nearest = distances.min(axis=1, where=distances > 0, initial=self.max_distance)
        return ties.remaining_cost(self.weights[rows] * nearest, len(self.weights))

    def restrict_demand(self, rows: slice | I64Array, weights: F64Array | None = None) -> "DenseFacility":
        """Return the objective on some of the demand rows, with new `weights` if those are given."""
        if not self.has_rows:
            return self
        uploaded = self._uploaded and self._uploaded.restrict_demand(rows, weights)
        weights = self._weights_at(rows) if weights is None else weights
        return self.replace(demand=self.demand.take(rows), weights=weights, _uploaded=uploaded)

    @property
    def _replay_row_bytes(self) -> int:
        """The memory of a demand row in a replay: its packed copy, its state and its marks."""
        return 4 * len(self.space.centre) + 64

    def _slice_rows(self, slice_bytes: int) -> int:
        return max(slice_bytes // self._replay_row_bytes // BLOCK, 1) * BLOCK

    def replay_bytes(self, slice_bytes: int) -> int:
        return min(self._slice_rows(slice_bytes), len(self.weights)) * self._replay_row_bytes

    def demand_slices(self, slice_bytes: int) -> list[slice]:
        if not self.has_rows:
            return super().demand_slices(slice_bytes)
        if isinstance(self.demand, DaskPoints):
            return self.demand.cuts()
        step = self._slice_rows(slice_bytes)
        return [slice(first, first + step) for first in range(0, len(self.demand), step)]

    def without_rows(self) -> "DenseFacility":
        """Return a copy that is small enough to send. It is of no use until `replace` has given it rows and weights."""
        emptied = copy.copy(self)
        vars(emptied).update(dict.fromkeys(["candidates", "demand", "weights"]))
        return emptied

    def recipe(self) -> Recipe:
        if not self.on_dask:
            return super().recipe()
        tables = [rows.recipe() if isinstance(rows, DaskPoints) else rows for rows in (self.candidates, self.demand)]
        return Recipe(self.without_rows()._with_rows, *tables, piece_of(self.weights, slice(None)))

    def _with_rows(self, candidates: Points, demand: Points, weights: F64Array) -> "DenseFacility":
        return self.replace(candidates=candidates, demand=demand, weights=np.array(weights))

    def with_demand_loaded(self, settings: Settings) -> "DenseFacility":
        if not isinstance(self.demand, DaskPoints):
            return self
        return self.replace(demand=self.demand.load(self.demand.recipe(), settings), weights=np.array(self.weights))

    def fingerprints(self, arguments: tuple[str, str] = ("candidates", "X")) -> list[Fingerprint]:
        """Return a fingerprint of each array that still belongs to the caller, and is one of the `arguments`."""
        names = dict(zip((self.candidates, self.demand), arguments, strict=True))
        shared = {rows: name for rows, name in names.items() if isinstance(rows, Points) and not rows.converted}
        return [Fingerprint(rows, name) for rows, name in shared.items()]

    def problem(self) -> FacilityProblem:
        """Return the data as the kernels take it. No rows may be in a Dask array."""
        assert isinstance(self.candidates, Points)
        assert isinstance(self.demand, Points)
        return FacilityProblem(
            self.space, self.candidates, self.demand, self.weights, self.max_distance, self._uploaded
        )

    def oracles(self, hardware: Hardware, thread_pool: ThreadPool) -> OracleFactory:
        if isinstance(self.demand, SparsePoints):
            return sparse_facility_oracles(self.problem(), hardware)
        return facility_oracles(self.problem(), hardware, thread_pool)


def _transposed(matrix: Any) -> Points:
    """Return a dense matrix's columns as rows, with no copy if it is symmetric or in Fortran order."""
    if not matrix.flags.f_contiguous and matrix.dtype.kind == "f" and arrays.is_symmetric(matrix):
        matrix = matrix.T
    if not matrix.flags.f_contiguous:
        require(matrix.size * max(matrix.itemsize, 4), current().free_memory(), "transposing X")
    return Points.unscaled(arrays.as_floats(matrix.T))


def dense_facility(
    X: Any,
    metric: str,
    candidates: Any,
    weights: Any,
    max_distance: float | None,
    settings: Settings,
    sparse: bool = False,
) -> DenseFacility:
    """Check the arguments of `FacilityLocation`, and return the objective. A Dask array is not read yet.

    With `sparse`, the rows may be `SparsePoints`.
    """
    n_rows = sum(row_count(table) for table in (X, candidates) if not arrays.is_dask_array(table))
    settings.require(ROW_BYTES * n_rows, f"an objective on {n_rows:,} rows")
    tables: list[AnyPoints]
    if metric == "precomputed":
        matrix = arrays.as_distances(X, "X")
        kind, columns = Metric.GIVEN, 0
        tables = [_transposed(matrix)]
        n_demand = len(matrix)
    else:
        given = {"X": X} if candidates is None else {"X": X, "candidates": candidates}
        kind, columns, tables = points.as_points(metric, settings, sparse, **given)
        n_demand = len(tables[0])
    if isinstance(tables[0], Points):
        weights = arrays.as_weights(weights, n_demand, "row of X")
    elif weights is None:
        weights = repeated(1.0, n_demand)
    else:
        weights = arrays.as_lazy_column(weights, "weights", n_demand, "row of X")
    objective = DenseFacility(kind, columns, tables[-1], tables[0], weights, max_distance)
    return objective if objective.on_dask else objective.prepare(settings)
