"""Graph cut: be like all rows, and unlike the other picks."""

import abc
import copy
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from coresift.data import arrays, points
from coresift.data.graph import Graph, as_graph, is_networkx
from coresift.data.shards.graph import GraphShards
from coresift.dispatch import host_threads
from coresift.dispatch.settings import current
from coresift.kernels import distance
from coresift.kernels.distance import Points
from coresift.kernels.gain.host import Oracle, Oracles
from coresift.kernels.gain.host.facility import Facilities, facility_oracles
from coresift.kernels.hardware import Cpu, Hardware, ThreadPool
from coresift.kernels.memory import require
from coresift.kernels.types import F64Array, I64Array
from coresift.select.evaluate import loaded
from coresift.select.facility import Facility, dense_term
from coresift.select.fingerprint import Fingerprint
from coresift.select.objective import Objective
from coresift.select.prepared import PreparedObjective
from coresift.select.result import row_index
from coresift.select.table import sparse_distances, with_zero_diagonal

SAMPLED_ROWS = 128
EDGE_BYTES = 120  # for an edge or a vertex, while a symmetric matrix is built and checked


class _CutOracle(Oracle):
    """A gain is the candidate's total similarity, less a penalty that each pick raises by its own similarities."""

    def __init__(self, own: F64Array, redundancy: float) -> None:
        self._penalty, self._redundancy = redundancy * own, redundancy

    @abc.abstractmethod
    def _degrees(self, candidates: I64Array, thread_pool: ThreadPool) -> F64Array: ...

    @abc.abstractmethod
    def _similar(self, pick: int, thread_pool: ThreadPool) -> tuple[Any, F64Array]:
        """Return some rows, and their similarities to the pick. Other rows have none."""

    def gains(self, candidates: I64Array, thread_pool: ThreadPool) -> F64Array:
        return self._degrees(candidates, thread_pool) - self._penalty[candidates]

    def extend(self, picks: I64Array, thread_pool: ThreadPool) -> F64Array:
        gains = self._degrees(picks, thread_pool)
        for i, pick in enumerate(picks.tolist()):
            gains[i] -= self._penalty[pick]
            rows, similarities = self._similar(pick, thread_pool)
            self._penalty[rows] += 2 * self._redundancy * similarities
        return gains


class _Cut(PreparedObjective):
    def __init__(self, n: int, redundancy: float | None) -> None:
        self.n, self.needs_size = n, redundancy is None
        self.redundancy = 1.0 if redundancy is None else redundancy
        self.monotone = self.redundancy <= 0.5

    def for_size(self, size: int) -> PreparedObjective:
        """At n / 2k, k picks are worth a constant less their squared maximum mean discrepancy from all rows, scaled."""
        if not self.needs_size:
            return self
        sized = copy.copy(self)
        sized.redundancy, sized.needs_size = self.n / (2 * max(size, 1)), False
        return sized


class _MatrixCut(_Cut):
    """A step is one row of the matrix, so it stays on the host."""

    def __init__(self, matrix: Any, redundancy: float | None) -> None:
        super().__init__(matrix.shape[0], redundancy)
        self.matrix = matrix
        self.degrees, self.own = matrix.sum(axis=1, dtype=np.float64), matrix.diagonal().astype(np.float64)
        self.integral = self.redundancy.is_integer() and arrays.is_sparse(matrix) and arrays.are_whole(matrix.data)

    def oracles(self, hardware: Hardware, thread_pool: ThreadPool) -> Oracles:
        return lambda *_: _MatrixOracle(self)


class _MatrixOracle(_CutOracle):
    def __init__(self, term: _MatrixCut) -> None:
        super().__init__(term.own, term.redundancy)
        self._term = term

    def _degrees(self, candidates: I64Array, thread_pool: ThreadPool) -> F64Array:
        return np.asarray(self._term.degrees[candidates])

    def _similar(self, pick: int, thread_pool: ThreadPool) -> tuple[Any, F64Array]:
        matrix = self._term.matrix
        if isinstance(matrix, np.ndarray):
            return slice(None), matrix[pick].astype(np.float64)
        entries = slice(*matrix.indptr[pick : pick + 2])
        return matrix.indices[entries], matrix.data[entries]


class _RowsCut(_Cut):
    def __init__(self, facility: Facility, redundancy: float | None) -> None:
        super().__init__(facility.n, redundancy)
        self._facility, self.demand_rows = facility, facility.n
        self.nbytes, self.device_id, self.single = facility.nbytes, facility.device_id, facility.single
        self.seconds = facility.seconds / 4  # its first pass is its only full one

    def oracles(self, hardware: Hardware, thread_pool: ThreadPool) -> Oracles:
        problem = self._facility.problem()
        degrees, cloud = facility_oracles(problem, hardware, thread_pool), problem.demand.on(hardware)
        return lambda _, sharers: _RowsOracle(problem, cloud, degrees(0, sharers), hardware, self.redundancy)


class _RowsOracle(_CutOracle):
    """A row's total similarity is its gain in facility location before any pick: screened, and exact when needed."""

    def __init__(self, problem: Facilities, cloud: Points, first_gains: Oracle, hardware: Hardware, redundancy: float):
        super().__init__(np.full(len(cloud), problem.max_distance), redundancy)
        self._problem, self._cloud, self._first_gains, self._hardware = problem, cloud, first_gains, hardware
        self._totals, self._exact = np.full(len(cloud), np.inf), np.zeros(len(cloud), np.bool_)

    def _degrees(self, candidates: I64Array, thread_pool: ThreadPool) -> F64Array:
        new = candidates[~self._exact[candidates]]
        self._totals[new], self._exact[new] = self._first_gains.gains(new, thread_pool), True
        return self._totals[candidates]

    def bounds(self, candidates: I64Array, thread_pool: ThreadPool) -> tuple[F64Array, NDArray[np.bool_]]:
        new = candidates[self._totals[candidates] == np.inf]
        self._totals[new], self._exact[new] = self._first_gains.bounds(new, thread_pool)
        return self._totals[candidates] - self._penalty[candidates], self._exact[candidates]

    def estimates(self, candidates: I64Array, thread_pool: ThreadPool) -> F64Array:
        return self._first_gains.estimates(candidates, thread_pool) - self._penalty[candidates]

    def _similar(self, pick: int, thread_pool: ThreadPool) -> tuple[Any, F64Array]:
        space, row = self._problem.space, self._problem.demand.take(slice(pick, pick + 1))
        everyone = range(len(self._cloud))
        (apart,) = distance.distances(
            self._hardware, space.metric, space.columns, row, self._cloud, everyone, thread_pool
        )
        return slice(None), np.maximum(self._problem.max_distance - apart, 0)


def _adjacency(g: Graph) -> Any:
    if g.directed:
        raise ValueError("X is a directed graph, and a cut needs an undirected one")
    current().require(EDGE_BYTES * (g.n_edges + g.n_vertices), f"the similarities of {g.n_edges:,} edges")
    source, target, weights = g.edges()
    ends = g._indices(source, "source"), g._indices(target, "target")
    half = scipy.sparse.csr_array((np.ones(g.n_edges) if weights is None else weights, ends), (g.n_vertices,) * 2)
    return half + half.T - scipy.sparse.diags_array(half.diagonal())


def _typical_distance(n: int, between: Callable[[I64Array], F64Array]) -> float:
    """Return the median distance between different rows, among some that are drawn with a fixed seed."""
    apart = between(np.sort(np.random.default_rng(0).choice(n, min(n, SAMPLED_ROWS), replace=False)))
    return float(np.median(apart[apart > 0])) if apart.any() else 0.0


def _distances_among(facility: Facility, rows: I64Array) -> F64Array:
    cloud, space = points.on_host(facility.problem().demand.take(rows)), facility.space
    with host_threads(current()) as thread_pool:
        return distance.distances(Cpu(), space.metric, space.columns, cloud, cloud, range(len(rows)), thread_pool)


def _similarities(X: Any, from_distances: bool, cap: float | None, balanced: bool) -> Any:
    sparse = arrays.is_sparse(X)
    matrix: Any = sparse_distances(X) if sparse else arrays.as_floats(arrays.as_distances(X, "X"))
    if from_distances:
        if sparse:
            matrix = with_zero_diagonal(matrix)
        elif balanced:
            cap = _typical_distance(min(matrix.shape), lambda rows: matrix[np.ix_(rows, rows)]) or None
        require(2 * 8 * matrix.size, current().free_memory(), "turning X's distances into similarities")
        values = matrix.data if sparse else matrix
        values = np.maximum(np.float64(values.max(initial=0) if cap is None else cap) - values, 0)
        matrix = scipy.sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape) if sparse else values
    if not arrays.is_symmetric(matrix, arrays.ASYMMETRY):
        raise ValueError(f"X, of shape {matrix.shape}, must be square and symmetric; for rows of features, give metric")
    return matrix


class GraphCut(Objective):
    """``f(S) = Σ s(i, j) for i in all rows and j in S, less redundancy * Σ s(i, j) for i and j in S``.

    With a `redundancy` of 1 this is the weight of the cut around S. Above 1/2 it is not monotone.

    On rows or dense distances, with neither `redundancy` nor `max_distance` given, the picks mirror the data, and each
    cluster gets its share. D is then the median distance, and `redundancy` is n / 2k for a set of k rows.

    Parameters
    ----------
    X : array, DataFrame, sparse matrix, Graph or NetworkX graph
    metric : str, optional
        ``"similarity"`` if X is a symmetric matrix of the s(i, j), which is the default for a Graph or a sparse matrix.
        Or any metric of `FacilityLocation`, by default ``"euclidean"``: then ``s(i, j) = D - min(D, d(i, j))``.
    redundancy : float, optional
        Otherwise 1 by default.
    max_distance : float, optional
        D. Otherwise a bound on all distances by default.

    Examples
    --------
    >>> import coresift as cs
    >>> path = cs.Graph.from_edges([0, 1, 2, 3], [1, 2, 3, 4])
    >>> cs.maximize(cs.GraphCut(path), 2).indices
    array([1, 3])
    """

    def __init__(
        self, X: Any, metric: str | None = None, *, redundancy: float | None = None, max_distance: float | None = None
    ) -> None:
        redundancy = None if redundancy is None else arrays.number(redundancy, "redundancy")
        cap = None if max_distance is None else arrays.number(max_distance, "max_distance", positive=True)
        g = as_graph(X, weighted_by_default=True) if isinstance(X, Graph | GraphShards) or is_networkx(X) else None
        index = row_index(X) if g is None else g.labels
        if g is not None:
            X, metric = _adjacency(g), arrays.choice(metric or "similarity", "the metric of a Graph", ["similarity"])
        if metric is None and not arrays.is_sparse(X):
            X, metric = arrays.as_table(X, "X", on_card=True), "euclidean"
            if X.shape[0] == X.shape[1] > 1 and (
                not isinstance(X, np.ndarray) or arrays.is_symmetric(arrays.as_floats(X), arrays.ASYMMETRY)
            ):
                raise ValueError(
                    "X could be similarities, distances or rows; give metric 'similarity', 'precomputed' or 'euclidean'"
                )
        metric = arrays.choice(metric or "similarity", "metric", ("similarity", *points.METRICS))
        if metric == "similarity" and cap is not None:
            raise ValueError("max_distance cannot go with similarities")
        on_matrix = metric in ("similarity", "precomputed")
        if redundancy is None and (metric == "similarity" or cap is not None or (on_matrix and arrays.is_sparse(X))):
            redundancy = 1.0
        if on_matrix:
            matrix = _similarities(X, metric == "precomputed", cap, balanced=redundancy is None)
            stored = [matrix.data, matrix.indices, matrix.indptr] if arrays.is_sparse(matrix) else [matrix]
            kept = [Fingerprint(array, "X") for array in stored if g is None]
            super().__init__(_MatrixCut(matrix, redundancy), index=index, index_is_ids=g is not None, kept=kept)
            return
        facility = loaded(dense_term(X, metric, None, None, cap).surveyed(current()), current())
        assert isinstance(facility, Facility)
        if redundancy is None:
            typical = _typical_distance(facility.n, functools.partial(_distances_among, facility))
            facility = facility.changed(_cap=typical or None)
        super().__init__(_RowsCut(facility, redundancy), index=index, kept=facility.fingerprints())
