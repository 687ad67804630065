"""`BalancedClustering`."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from coresift.cluster import coreset
from coresift.cluster.assignment import Instance
from coresift.cluster.bounds import as_bounds
from coresift.cluster.estimator import Clusterer, Seed, as_weights, by_rows, restarts
from coresift.cluster.search import Effort, solve
from coresift.data import arrays, points
from coresift.data.ids import to_host
from coresift.dispatch import load
from coresift.dispatch.settings import Settings, current, positive_integer
from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels.distance import Points
from coresift.kernels.distance.host import DevicePoints
from coresift.kernels.hardware import Cpu
from coresift.kernels.types import F64Array, I64Array
from coresift.select.diverse.rows import MetricRows, as_rows, on_one_device

if TYPE_CHECKING:
    from distributed import Client

OBJECTIVES = ("kmeans", "kmedian", "kcenter")
WITH_MEANS = {"euclidean": "sqeuclidean", "sqeuclidean": "sqeuclidean", "cosine": "cosine", "haversine": "haversine"}
RESTART_PAIRS, MOST_RESTARTS = 5e6, 10  # rows × clusters, over all restarts, by default
DEMAND_BYTES = 40  # for each row, while the bounds are checked
QUERY_BYTES, MOST_QUERIES = 128, 2**20  # for each row that `predict` takes at once


def _degrees(directions: F64Array, longitude_first: bool) -> F64Array:
    x, y, z = directions.T
    latitudes, longitudes = np.degrees(np.arctan2(z, np.hypot(x, y))), np.degrees(np.arctan2(y, x))
    return np.column_stack([longitudes, latitudes] if longitude_first else [latitudes, longitudes])


def _rows_at(table: Any, places: I64Array, settings: Settings) -> NDArray[Any]:
    if arrays.is_dask(table):
        return np.asarray(load(settings, table[places]))
    if arrays.is_sparse(table):
        return np.asarray(table.tocsr()[places].toarray())
    return (
        np.asarray(table[places]) if isinstance(table, np.ndarray) else points.values_at(Points.unscaled(table), places)
    )


def _nearest(ground: DevicePoints, run: SerialExecutor, queries: Points, height: int) -> NDArray[np.int32]:
    labels, every = np.empty(len(queries), np.int32), range(len(ground))
    for first in range(0, len(queries), height):
        rows = slice(first, first + height)
        labels[rows] = ground.nearest(queries.take(rows), every, min(2, len(ground)), np.inf, run)[1][:, 0]
    return labels


class BalancedClustering(Clusterer):
    """Clusters of bounded size or load. The bounds always hold.

    Parameters
    ----------
    n_clusters : int, default 8
    objective : {"kmeans", "kmedian", "kcenter"}, default "kmeans"
        The weighted sum of squared distances to means; that of distances to rows; or the largest distance to rows.
    metric : str, default "euclidean"
        Any of coresift's. k-means needs one that has means: euclidean, sqeuclidean, cosine or haversine.
    size_min, size_max : int, or one for each cluster, optional
        Bounds on the number of rows. With neither, and no `capacity`, sizes differ by at most one.
    capacity : number, or one for each cluster, optional
        A bound on the sum of the `demand` that is given to `fit`. To bound the number of rows, use `size_max`.
    method : {"direct", "coreset"}, default "direct"
        ``"coreset"`` clusters a few representatives of each of some `parts`, `coreset_size` from each, and maps the
        answer back. Only ``"direct"``, with counts, assigns the rows to its centres optimally.
    parts, coreset_size : int, optional
        By default they follow from the size of the data. A Dask array's chunks are its parts.
    n_init : int or "auto", default "auto"
        The best of so many starts is kept. ``"auto"`` is from 10 for small problems down to 1.
    max_iter : int, default 300
    tol : float, default 1e-4
        Stop once a step lowers the cost by less than this share.
    random_state : int, Generator, RandomState or None, default 0

    Attributes
    ----------
    labels_ : numpy.ndarray
    cluster_centers_ : numpy.ndarray
        In the columns of `X`.
    medoid_indices_ : numpy.ndarray
        The rows that are the centres. k-means has none.
    inertia_ : float
        The objective.
    n_iter_ : int

    Examples
    --------
    >>> import coresift as cs
    >>> labels = cs.BalancedClustering(2, size_max=2).fit_predict([[0], [1], [2], [100]])
    >>> (labels == labels[0]).tolist()
    [True, True, False, False]
    """

    _longitude_first = False  # in the frame of the fit, and so in `cluster_centers_`

    def __init__(
        self,
        n_clusters: int = 8,
        objective: str = "kmeans",
        metric: str = "euclidean",
        size_min: Any = None,
        size_max: Any = None,
        capacity: Any = None,
        *,
        method: str = "direct",
        parts: int | None = None,
        coreset_size: int | None = None,
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        random_state: Seed = 0,
    ) -> None:
        self.n_clusters, self.objective, self.metric = n_clusters, objective, metric
        self.size_min, self.size_max, self.capacity = size_min, size_max, capacity
        self.method, self.parts, self.coreset_size = method, parts, coreset_size
        self.n_init, self.max_iter, self.tol, self.random_state = n_init, max_iter, tol, random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.sparse = self.metric != "precomputed"
        return tags

    def _own_table(self, X: Any, reset: bool) -> Any:
        if self.metric == "precomputed" and arrays.is_sparse(X):
            raise TypeError("X must be dense for metric='precomputed', not sparse: clustering needs every distance")
        return self._table(X if self.metric in points.ON_CARD else to_host(X), reset, sparse=self.metric == "jaccard")

    def _checked_metric(self, sample_weight: Any) -> str:
        objective, metric = (
            arrays.choice(self.objective, "objective", OBJECTIVES),
            arrays.choice(self.metric, "metric", points.METRICS),
        )
        if objective == "kmeans" and metric not in WITH_MEANS:
            raise ValueError(
                f"objective='kmeans' needs means, which metric={metric!r} lacks; 'kmedian' takes any metric"
            )
        if objective == "kcenter" and sample_weight is not None:
            raise ValueError("sample_weight has no meaning for objective='kcenter', which takes the largest distance")
        if arrays.choice(self.method, "method", ("direct", "coreset")) == "direct":
            if self.parts is not None or self.coreset_size is not None:
                raise ValueError("parts and coreset_size are for method='coreset'")
        elif metric == "precomputed":
            raise ValueError("method='coreset' needs rows; for metric='precomputed', use 'direct'")
        return WITH_MEANS[metric] if objective == "kmeans" else metric

    def _refuse_misplaced_loads(self, y: Any, sample_weight: Any, demand: Any) -> None:
        if self.capacity is not None and demand is None and (y is not None or sample_weight is not None):
            given = "y, the second argument, is ignored" if y is not None else "sample_weight only weights the costs"
            raise ValueError(
                f"capacity bounds the sum of demand, but none was given, and {given}; pass the loads as demand=, or"
                " bound the number of rows by size_max="
            )

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        demand: Any = None,
        *,
        device: str | None = None,
        client: "Client | None" = None,
    ) -> Self:
        """Find the clusters. `sample_weight` weights the rows' costs, and `demand` counts against `capacity`.

        `device` and `client` are as in `coresift.config`.
        """
        settings, metric = current(device=device, client=client), self._checked_metric(sample_weight)
        table = self._own_table(X, reset=True)
        n, k = table.shape[0], self._count(table.shape[0])
        settings.require(DEMAND_BYTES * n * (self.capacity is not None), f"the demands of {n:,} rows")
        self._refuse_misplaced_loads(y, sample_weight, demand)
        demand = by_rows(demand, "demand", X, n)
        bounds = as_bounds(self.size_min, self.size_max, self.capacity, demand, n, k)
        weights = as_weights(sample_weight, X, n)
        longitude_first = metric == "haversine" and points.latitude_first(X) is not X
        count = restarts(self.n_init, int(np.clip(RESTART_PAIRS // (n * k), 1, MOST_RESTARTS)))
        effort = Effort(
            count, positive_integer(self.max_iter, "max_iter"), arrays.number(self.tol, "tol"), self._seed()
        )
        sizes = [
            value if value is None else positive_integer(value, name)
            for name, value in [("parts", self.parts), ("coreset_size", self.coreset_size)]
        ]
        rows = as_rows(table[:, ::-1] if longitude_first else table, metric, settings)
        if self.method == "coreset":
            found = coreset.two_rounds(rows, self.objective, weights, bounds, sizes[0], sizes[1], effort, settings)
        else:
            cloud = rows.cloud(settings, "method='coreset' works in parts")
            best = solve(Instance(rows.space, cloud, self.objective, weights, bounds), effort, settings)
            found = best and coreset.Clustering(best, best.assignment.labels(n), best.cost)
        if found is None:
            raise ValueError("no packing of the demands within the bounds was found; raise capacity or n_clusters")
        (_, means, medoids, _, _, self.n_iter_), self.labels_, self.inertia_ = (
            found.solution,
            found.labels.astype(np.int32, copy=False),
            found.cost,
        )
        self._longitude_first = longitude_first
        if means is not None:
            self.cluster_centers_ = _degrees(means, longitude_first) if metric == "haversine" else means
            self.__dict__.pop("medoid_indices_", None)
        else:
            self.medoid_indices_ = np.asarray(medoids)
            self.cluster_centers_ = _rows_at(table, self.medoid_indices_, settings)
        return self

    def fit_predict(self, X: Any, y: Any = None, **options: Any) -> NDArray[np.int32]:
        """Return the `labels_` of `fit`, which takes the same arguments."""
        labels: NDArray[np.int32] = self.fit(X, y, **options).labels_
        return labels

    def _nearest_medoids(self, table: Any, settings: Settings) -> NDArray[np.int32]:
        matrix = arrays.as_distances(table, "X")
        medoids = arrays.as_indices(getattr(self, "medoid_indices_", []), "medoid_indices_", matrix.shape[1])
        if not len(medoids):
            raise ValueError("metric='precomputed' needs medoid_indices_, and there are none; fit again")
        settings.require(4 * len(matrix), f"the labels of {len(matrix):,} rows")
        labels = np.empty(len(matrix), np.int32)
        for rows in arrays.slabs(matrix):
            labels[rows] = matrix[rows, medoids].argmin(axis=1)
        return labels

    def predict(self, X: Any, *, device: str | None = None, client: "Client | None" = None) -> NDArray[np.int32]:
        """Return each row's nearest centre, whatever the bounds. For ``"precomputed"``, `X` has a column for each row
        of the fit."""
        check_is_fitted(self)
        settings, table = current(device=device, client=client), self._own_table(X, reset=False)
        if arrays.choice(self.metric, "metric", points.METRICS) == "precomputed":
            return self._nearest_medoids(table, settings)
        given = self._checked_centres(self.cluster_centers_, "cluster_centers_", table.shape[1])
        if self.metric == "haversine":
            given = given[:, ::-1] if self._longitude_first else given
            table = table[:, ::-1] if self._longitude_first or points.latitude_first(X) is not X else table
        metric, columns, (queries, centres) = points.as_points(self.metric, X=table, cluster_centers_=given)
        held = queries.bytes_to_reach(Cpu()) if isinstance(queries, Points) and queries.device_id is None else 0
        settings.require(held + 8 * len(queries), f"the labels of {len(queries):,} rows")
        height = int(np.clip((settings.memory_limit or np.inf) / (8 * QUERY_BYTES), 1, MOST_QUERIES))
        space, labels = points.enclose(metric, columns, [queries, centres], settings), []
        for cut in [slice(None)] if isinstance(queries, Points) else queries.cuts():
            own = queries if isinstance(queries, Points) else load(settings, queries.take(cut).delayed())
            with MetricRows(space, own).opened(settings, len(own) * len(centres)) as run:
                labels.append(on_one_device(run, MetricRows(space, centres), 1, _nearest, queries=own, height=height))
        return np.concatenate(labels)
