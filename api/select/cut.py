"""`GraphCut`: pick rows that are similar to all rows, and not to each other.

A candidate's gain is its total similarity to all rows, less a penalty: `redundancy` times its similarity to itself and
twice that to each pick. So one pass finds the totals, and each pick then adds one row of similarities to the penalties.
"""

import abc
import copy
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from coresift.data import arrays, points
from coresift.data.errors import InputError, Option
from coresift.data.graph import Graph, is_networkx
from coresift.data.graph_arguments import as_graph
from coresift.data.row_index import row_index
from coresift.data.vertices import GraphBase
from coresift.dispatch import host_threads
from coresift.dispatch.settings import current
from coresift.kernels import distance
from coresift.kernels.distance import Points
from coresift.kernels.gain.host import Oracle, OracleFactory
from coresift.kernels.gain.host.facility import FacilityProblem, facility_oracles
from coresift.kernels.hardware import Cpu, Hardware, ThreadPool
from coresift.kernels.memory import require
from coresift.kernels.types import F64Array, I64Array
from coresift.select.dense_facility import DenseFacility, dense_facility
from coresift.select.evaluate import gather
from coresift.select.fingerprint import Fingerprint
from coresift.select.objective import Objective
from coresift.select.prepared import PreparedObjective
from coresift.select.sparse_facility import sparse_distances, with_zero_diagonal

SAMPLED_ROWS = 128  # among which the median distance is taken
EDGE_BYTES = 120  # for an edge or a vertex, while a symmetric matrix is built and checked


class _CutOracle(Oracle):
    """The penalties under the picks so far. Subclasses say where the similarities come from."""

    def __init__(self, diagonal: F64Array, redundancy: float) -> None:
        self._penalty = redundancy * diagonal
        self._redundancy = redundancy

    @abc.abstractmethod
    def _total_similarities(self, candidates: I64Array, thread_pool: ThreadPool) -> F64Array:
        """Return a new array with the sum of each candidate's similarities to all rows."""

    @abc.abstractmethod
    def _similarities_to(self, pick: int, thread_pool: ThreadPool) -> tuple[Any, F64Array]:
        """Return some rows, and their similarities to the pick. Other rows have none."""

    def gains(self, candidates: I64Array, thread_pool: ThreadPool) -> F64Array:
        return self._total_similarities(candidates, thread_pool) - self._penalty[candidates]

    def extend(self, picks: I64Array, thread_pool: ThreadPool) -> F64Array:
        gains = self._total_similarities(picks, thread_pool)
        for i, pick in enumerate(picks.tolist()):
            gains[i] -= self._penalty[pick]
            rows, similarities = self._similarities_to(pick, thread_pool)
            self._penalty[rows] += 2 * self._redundancy * similarities
        return gains


class _Cut(PreparedObjective):
    """A graph cut. Without a `redundancy`, it follows from the number of picks, in `for_size`."""

    def __init__(self, n: int, redundancy: float | None) -> None:
        self.n = n
        self.needs_size = redundancy is None
        self.redundancy = 1.0 if redundancy is None else redundancy
        self.monotone = self.redundancy <= 0.5

    def for_size(self, size: int) -> PreparedObjective:
        """Set the redundancy to n / 2k.

        The value of k picks then falls linearly with their squared maximum mean discrepancy from all rows.
        """
        if not self.needs_size:
            return self
        sized = copy.copy(self)
        sized.redundancy = self.n / (2 * max(size, 1))
        sized.needs_size = False
        sized.size = size
        return sized


class _MatrixCut(_Cut):
    """A cut on a dense or sparse matrix of similarities. A step reads one row of it, so it always runs on the host."""

    def __init__(self, matrix: Any, redundancy: float | None) -> None:
        super().__init__(matrix.shape[0], redundancy)
        self.matrix = matrix
        self.totals = matrix.sum(axis=1, dtype=np.float64)
        self.diagonal = matrix.diagonal().astype(np.float64)
        self.integral = self.redundancy.is_integer() and arrays.is_sparse(matrix) and arrays.are_whole(matrix.data)

    def oracles(self, hardware: Hardware, thread_pool: ThreadPool) -> OracleFactory:
        return lambda *_: _MatrixOracle(self)


class _MatrixOracle(_CutOracle):
    eager_share = 0.05  # a gain is one subtraction

    def __init__(self, objective: _MatrixCut) -> None:
        super().__init__(objective.diagonal, objective.redundancy)
        self._objective = objective

    def _total_similarities(self, candidates: I64Array, thread_pool: ThreadPool) -> F64Array:
        return np.asarray(self._objective.totals[candidates])

    def _similarities_to(self, pick: int, thread_pool: ThreadPool) -> tuple[Any, F64Array]:
        matrix = self._objective.matrix
        if isinstance(matrix, np.ndarray):
            return slice(None), matrix[pick].astype(np.float64)
        entries = slice(*matrix.indptr[pick : pick + 2])
        return matrix.indices[entries], matrix.data[entries]


class _RowsCut(_Cut):
    """A cut on rows under a metric, with the similarity ``max(D - distance, 0)`` of facility location."""

    def __init__(self, facility: DenseFacility, redundancy: float | None) -> None:
        super().__init__(facility.n, redundancy)
        self._facility = facility
        self.demand_rows = facility.n
        self.nbytes = facility.nbytes
        self.device_id = facility.device_id
        self.is_float32 = facility.is_float32
        self.seconds = facility.seconds / 4  # greedy makes one full pass here, and several for facility location

    def oracles(self, hardware: Hardware, thread_pool: ThreadPool) -> OracleFactory:
        problem = self._facility.problem()
        start_facility = facility_oracles(problem, hardware, thread_pool)
        rows = problem.demand.on(hardware)
        return lambda _, n_concurrent: _RowsOracle(
            problem, rows, start_facility(0, n_concurrent), hardware, self.redundancy
        )


class _RowsOracle(_CutOracle):
    """The oracle of `_RowsCut`.

    A row's total similarity is its gain in facility location before any pick, so `first_gains` never gets a pick. Each
    total is first bounded by the filter, and made exact only when that is needed.
    """

    def __init__(
        self, problem: FacilityProblem, rows: Points, first_gains: Oracle, hardware: Hardware, redundancy: float
    ):
        super().__init__(np.full(len(rows), problem.max_distance), redundancy)
        self._problem = problem
        self._points = rows
        self._first_gains = first_gains
        self._hardware = hardware
        self._totals = np.full(len(rows), np.inf)
        self._exact = np.zeros(len(rows), np.bool_)

    def _total_similarities(self, candidates: I64Array, thread_pool: ThreadPool) -> F64Array:
        new = candidates[~self._exact[candidates]]
        self._totals[new] = self._first_gains.gains(new, thread_pool)
        self._exact[new] = True
        return self._totals[candidates]

    def bounds(self, candidates: I64Array, thread_pool: ThreadPool) -> tuple[F64Array, NDArray[np.bool_]]:
        new = candidates[self._totals[candidates] == np.inf]
        self._totals[new], self._exact[new] = self._first_gains.bounds(new, thread_pool)
        return self._totals[candidates] - self._penalty[candidates], self._exact[candidates]

    def estimates(self, candidates: I64Array, thread_pool: ThreadPool) -> F64Array:
        return self._first_gains.estimates(candidates, thread_pool) - self._penalty[candidates]

    def _similarities_to(self, pick: int, thread_pool: ThreadPool) -> tuple[Any, F64Array]:
        space = self._problem.space
        row = self._problem.demand.take(slice(pick, pick + 1))
        (distances,) = distance.distances(
            self._hardware, space.metric, space.columns, row, self._points, range(len(self._points)), thread_pool
        )
        return slice(None), np.maximum(self._problem.max_distance - distances, 0)


def _adjacency(g: Graph) -> Any:
    """Return the symmetric sparse matrix of an undirected graph's edge weights."""
    if g.directed:
        raise ValueError("X is a directed graph, and a cut needs an undirected one")
    current().require(EDGE_BYTES * (g.n_edges + g.n_vertices), f"the similarities of {g.n_edges:,} edges")
    source, target, weights = g.edges()
    ends = g._indices(source, "source"), g._indices(target, "target")
    half = scipy.sparse.csr_array((np.ones(g.n_edges) if weights is None else weights, ends), (g.n_vertices,) * 2)
    return half + half.T - scipy.sparse.diags_array(half.diagonal())


def _median_distance(n: int, between: Callable[[I64Array], F64Array]) -> float:
    """Return the median distance between different rows, among some that are drawn with a fixed seed."""
    distances = between(np.sort(np.random.default_rng(0).choice(n, min(n, SAMPLED_ROWS), replace=False)))
    return float(np.median(distances[distances > 0])) if distances.any() else 0.0


def _distances_among(facility: DenseFacility, indices: I64Array) -> F64Array:
    rows = points.on_host(facility.problem().demand.take(indices))
    space = facility.space
    with host_threads(current()) as thread_pool:
        return distance.distances(Cpu(), space.metric, space.columns, rows, rows, range(len(rows)), thread_pool)


def _similarity_matrix(X: Any, from_distances: bool, max_distance: float | None, use_median: bool) -> Any:
    """Check a square matrix, and return it as similarities. With `use_median`, D is a dense one's median distance."""
    is_sparse = arrays.is_sparse(X)
    matrix: Any = sparse_distances(X) if is_sparse else arrays.as_floats(arrays.as_distances(X, "X"))
    if from_distances:
        if is_sparse:
            matrix = with_zero_diagonal(matrix)
        elif use_median:
            max_distance = _median_distance(min(matrix.shape), lambda rows: matrix[np.ix_(rows, rows)]) or None
        require(2 * 8 * matrix.size, current().free_memory(), "turning X's distances into similarities")
        values = matrix.data if is_sparse else matrix
        values = np.maximum(np.float64(values.max(initial=0) if max_distance is None else max_distance) - values, 0)
        matrix = scipy.sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape) if is_sparse else values
    if not arrays.is_symmetric(matrix, arrays.MAX_ASYMMETRY):
        problem = f"X, of shape {matrix.shape}, must be square and symmetric"
        raise InputError(f"{problem}; for rows of features, give ", Option("metric"))
    return matrix


def _refuse_ambiguous(table: Any) -> None:
    """Refuse to guess the metric of a table that may be a symmetric matrix. One on a GPU is judged by its shape."""
    if not table.shape[0] == table.shape[1] > 1:
        return
    if not isinstance(table, np.ndarray) or arrays.is_symmetric(arrays.as_floats(table), arrays.MAX_ASYMMETRY):
        problem = "X could be similarities, distances or rows; give "
        raise InputError(problem, Option("metric"), " 'similarity', 'precomputed' or 'euclidean'")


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
        Where it is not n / 2k as above, it is 1 by default.
    max_distance : float, optional
        D. Where it is not the median as above, it is by default a bound on all distances.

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
        if redundancy is not None:
            redundancy = arrays.number(redundancy, "redundancy")
        if max_distance is not None:
            max_distance = arrays.number(max_distance, "max_distance", positive=True)

        is_graph = isinstance(X, GraphBase) or is_networkx(X)
        if is_graph:
            graph = as_graph(X, weighted_by_default=True)
            index = graph.labels
            X = _adjacency(graph)
            metric = arrays.choice(metric or "similarity", "the metric of a Graph", ["similarity"])
        else:
            index = row_index(X)
        if metric is None and not arrays.is_sparse(X):
            X = arrays.as_table(X, "X", on_gpu=True)
            _refuse_ambiguous(X)
            metric = "euclidean"
        metric = arrays.choice(metric or "similarity", "metric", ("similarity", *points.METRICS))
        if metric == "similarity" and max_distance is not None:
            raise InputError(Option("max_distance"), " cannot go with similarities")

        is_matrix = metric in ("similarity", "precomputed")
        has_median = metric != "similarity" and not (is_matrix and arrays.is_sparse(X))
        if redundancy is None and (max_distance is not None or not has_median):
            redundancy = 1.0

        objective: _Cut
        if is_matrix:
            matrix = _similarity_matrix(X, metric == "precomputed", max_distance, use_median=redundancy is None)
            stored = [matrix.data, matrix.indices, matrix.indptr] if arrays.is_sparse(matrix) else [matrix]
            fingerprints = [] if is_graph else [Fingerprint(array, "X") for array in stored]
            objective = _MatrixCut(matrix, redundancy)
        else:
            facility = gather(
                dense_facility(X, metric, None, None, max_distance, current()).prepare(current()), current()
            )
            assert isinstance(facility, DenseFacility)
            if redundancy is None:
                median = _median_distance(facility.n, functools.partial(_distances_among, facility))
                facility = facility.replace(given_max_distance=median or None)
            fingerprints = facility.fingerprints()
            objective = _RowsCut(facility, redundancy)
        super().__init__(objective, index=index, index_is_ids=is_graph, fingerprints=fingerprints)
