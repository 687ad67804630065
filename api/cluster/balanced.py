"""`BalancedClustering`: the scikit-learn estimator around `search` (the direct method) and `coreset`."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from coresift.cluster import coreset
from coresift.cluster.bounds import Bounds, as_bounds
from coresift.cluster.estimator import Clusterer, Seed, align_to_rows, as_lazy_weights, as_weights, n_restarts
from coresift.cluster.given import Given, as_given, as_instance, has_sites
from coresift.cluster.room import Contents, bounds_of_room
from coresift.cluster.search import SearchParams, solve
from coresift.data import arrays, points
from coresift.data.chunks import Chunks, Column, DaskColumn, gathered
from coresift.data.errors import InputError, Option
from coresift.data.ids import to_host
from coresift.data.labels import is_pandas
from coresift.data.metric_rows import MetricRows, as_metric_rows, on_one_device
from coresift.data.row_index import site_index
from coresift.dispatch import load
from coresift.dispatch.parts import Recipe
from coresift.dispatch.settings import Settings, current, flag, positive_integer
from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels.distance import Points
from coresift.kernels.distance.host import DevicePoints
from coresift.kernels.hardware import Cpu
from coresift.kernels.types import F64Array, I64Array
from coresift.neighbors.result import labels_of

if TYPE_CHECKING:
    from distributed import Client

OBJECTIVES = ("kmeans", "kmedian", "kcenter")
WITH_MEANS = {"euclidean": "sqeuclidean", "sqeuclidean": "sqeuclidean", "cosine": "cosine", "haversine": "haversine"}
"""The metrics that k-means accepts, each with the metric that it then computes."""

RESTART_PAIRS, MAX_RESTARTS = 5e6, 10  # by default, restarts go on until their rows × clusters add up to the first
DEMAND_BYTES = 40  # for each row, while the bounds are checked
QUERY_BYTES = 128  # for each row of a batch in `predict`
MAX_QUERIES = 2**20  # rows in such a batch


def metric_for(objective: str, metric: str) -> str:
    """Return the metric to compute."""
    if objective == "kmeans" and metric not in WITH_MEANS:
        raise InputError(
            Option("objective", "kmeans"),
            " needs means, which ",
            Option("metric", metric),
            " lacks; ",
            Option("objective", "kmedian"),
            " takes any metric",
        )
    return WITH_MEANS[metric] if objective == "kmeans" else metric


def _to_degrees(directions: F64Array, longitude_first: bool) -> F64Array:
    """Turn unit vectors into latitudes and longitudes."""
    x, y, z = directions.T
    latitudes, longitudes = np.degrees(np.arctan2(z, np.hypot(x, y))), np.degrees(np.arctan2(y, x))
    return np.column_stack([longitudes, latitudes] if longitude_first else [latitudes, longitudes])


def _rows_at(table: Any, indices: I64Array, settings: Settings) -> NDArray[Any]:
    """Return some rows of a table of any kind, dense and on the host."""
    if arrays.is_dask_array(table):
        return np.asarray(load(settings, Chunks.of_array(table).take(indices).recipe()))
    if arrays.is_sparse(table):
        return np.asarray(table.tocsr()[indices].toarray())
    if isinstance(table, np.ndarray):
        return np.asarray(table[indices])
    return points.values_at(Points.unscaled(table), indices)


def _nearest_centres(
    centres: DevicePoints, executor: SerialExecutor, queries: Points, batch_size: int
) -> NDArray[np.int32]:
    size = min(2, len(centres))  # only a list of two or more puts the lowest of equally near centres first
    labels = np.empty(len(queries), np.int32)
    for first in range(0, len(queries), batch_size):
        rows = slice(first, first + batch_size)
        labels[rows] = centres.nearest(queries.take(rows), range(len(centres)), size, np.inf, executor)[1][:, 0]
    return labels


def _nearest_in_chunk(queries: Points, executor: SerialExecutor, centres: DevicePoints, batch_size: int) -> Any:
    return _nearest_centres(centres, executor, queries, batch_size)


def _bounds_without_demands(*arguments: Any) -> Bounds:
    return as_bounds(*arguments)._replace(demands=None)


def _contents_of(labels: NDArray[np.int32], demand: Any, bounds: Bounds, settings: Settings) -> Contents:
    k = len(bounds.max_sizes)
    sizes = np.zeros(k, np.int64)
    np.add.at(sizes, labels, 1)  # bincount would copy the labels
    if demand is None:
        return Contents(sizes, None)
    if isinstance(demand, DaskColumn):
        loads = load(settings, Recipe(np.bincount, labels, demand.chunks.recipe(), k))
    else:
        loads = np.bincount(labels, arrays.as_column(demand, "demand", len(labels), "row"), k)
    return Contents(sizes, loads, loads.mean() - bounds.min_load if bounds.has_equal_loads else 0.0)


class BalancedClustering(Clusterer):
    """Clusters of bounded size or load. The bounds always hold.

    Parameters
    ----------
    n_clusters : int, default 8
    objective : {"kmeans", "kmedian", "kcenter"}, default "kmeans"
        The weighted sum of squared distances to means; that of distances to rows; or the largest distance to rows.
    metric : str, default "euclidean"
        Any of coresift's. k-means needs one that has means: euclidean, sqeuclidean, cosine or haversine.
        A ``"precomputed"`` matrix has a row for each row to cluster, and a column for each possible centre.
    size_min, size_max : int, or one for each cluster, optional
        Bounds on the number of rows. With neither, and no `capacity`, sizes differ by at most one.
    capacity : number, or one for each cluster, optional
        A bound on the sum of the `demand` that is given to `fit`. To bound the number of rows, use `size_max`.
        Without it, demands ask for equal loads.
    init : array, optional
        Centres from which the first clusters start, such as the `cluster_centers_` of an earlier fit. Each keeps its
        cluster's number. For ``"precomputed"``, centres are the numbers of columns.
    fixed : array, optional
        Centres that stay where they are, and are those of the first clusters. Beside `init`, it may instead say which
        of those stay: True for all, a mask, or their numbers.
    method : {"direct", "coreset"}, default "direct"
        ``"coreset"`` clusters a few representatives of each of some `parts`, `coreset_size` from each, and maps the
        answer back. Only ``"direct"``, with counts, assigns the rows to its centres optimally.
    parts, coreset_size : int, optional
        By default they follow from the size of the data. The chunks or partitions of Dask rows are their parts.
    n_init : int or "auto", default "auto"
        The best of this many starts is kept. ``"auto"`` is from 10 for small problems down to 1.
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
        The rows that are the centres, or the columns of a precomputed matrix; −1 for other fixed ones. k-means has
        none.
    medoid_ids_ : numpy.ndarray
        Their labels, if `X` is a frame with an index or a precomputed one with named columns.
    sizes_, loads_ : numpy.ndarray
        Each cluster's number of rows and, if there are demands, their sum. They count the rows of `assign` too.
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

    cluster_centers_: NDArray[Any]
    _longitude_first = False  # for haversine: the order of the columns of the fit, and so of `cluster_centers_`

    def __init__(
        self,
        n_clusters: int = 8,
        objective: str = "kmeans",
        metric: str = "euclidean",
        size_min: Any = None,
        size_max: Any = None,
        capacity: Any = None,
        *,
        init: Any = None,
        fixed: Any = None,
        method: str = "direct",
        parts: int | None = None,
        coreset_size: int | None = None,
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        random_state: Seed = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.objective = objective
        self.metric = metric
        self.size_min = size_min
        self.size_max = size_max
        self.capacity = capacity
        self.init = init
        self.fixed = fixed
        self.method = method
        self.parts = parts
        self.coreset_size = coreset_size
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.sparse = self.metric != "precomputed"
        return tags

    def _as_metric_table(self, X: Any, reset: bool, settings: Settings) -> Any:
        if self.metric == "precomputed" and arrays.is_sparse(X):
            raise InputError(
                "X must be dense for ", Option("metric", "precomputed"), ", not sparse: clustering needs every distance"
            )
        return self._as_table(
            X if self.metric in points.GPU_METRICS else to_host(X),
            reset,
            sparse=self.metric == "jaccard",
            settings=settings,
        )

    def _check_options(self, sample_weight: Any) -> str:
        """Refuse options that do not go together, and return the metric to compute."""
        objective = arrays.choice(self.objective, "objective", OBJECTIVES)
        metric = arrays.choice(self.metric, "metric", points.METRICS)
        computed = metric_for(objective, metric)
        if objective == "kcenter" and sample_weight is not None:
            raise InputError(
                Option("sample_weight"),
                " has no meaning for ",
                Option("objective", "kcenter"),
                ", which takes the largest distance",
            )
        method = arrays.choice(self.method, "method", ("direct", "coreset"))
        if method == "direct" and (self.parts is not None or self.coreset_size is not None):
            given = "parts" if self.parts is not None else "coreset_size"
            raise InputError(Option(given), " needs ", Option("method", "coreset"))
        if method == "coreset" and (self.init is not None or self.fixed is not None):
            raise InputError(Option("fixed" if self.init is None else "init"), " needs ", Option("method", "direct"))
        if method == "coreset" and metric == "precomputed":
            raise InputError(
                Option("method", "coreset"),
                " needs rows; for ",
                Option("metric", "precomputed"),
                ", use ",
                Option("method", "direct"),
            )
        return computed

    def _refuse_misplaced_demand(self, y: Any, sample_weight: Any, demand: Any) -> None:
        """Catch demands that were passed as `y` or `sample_weight`, where `capacity` would silently count rows."""
        if self.capacity is None or demand is not None or (y is None and sample_weight is None):
            return
        mistake: tuple[str | Option, ...] = ("y, the second argument, is ignored",)
        if y is None:
            mistake = Option("sample_weight"), " only weights the costs"
        raise InputError(
            Option("capacity"),
            " bounds the sum of the rows' demands, but none were given, and ",
            *mistake,
            "; pass the demands as ",
            Option("demand"),
            ", or bound the number of rows by ",
            Option("size_max"),
        )

    def _search_params(self, n: int, k: int, given: Given | None) -> SearchParams:
        restarts = n_restarts(self.n_init, int(np.clip(RESTART_PAIRS // (n * k), 1, MAX_RESTARTS)))
        return SearchParams(
            restarts=1 if given is not None and len(given.centres) == k else restarts,
            max_steps=positive_integer(self.max_iter, "max_iter"),
            tolerance=arrays.number(self.tol, "tol"),
            seed=self._seed(),
        )

    def _bounds(self, demand: Any, n: int, k: int, settings: Settings) -> Bounds:
        """Check the bounds. Demands that stay in Dask are checked against them on a worker."""
        limits = self.size_min, self.size_max, self.capacity
        if not isinstance(demand, DaskColumn):
            settings.require(
                0 if self.capacity is None and demand is None else DEMAND_BYTES * n, f"the demands of {n:,} rows"
            )
            return as_bounds(*limits, demand, n, k)
        demands: Any = arrays.as_lazy_column(demand, "demand", n, "row")
        bounds: Bounds = load(settings, Recipe(_bounds_without_demands, *limits, demands.chunks.recipe(), n, k))
        return bounds if bounds.capacities is None else bounds._replace(demands=demands)

    def _given(self, table: Any, k: int) -> Given | None:
        def read(centres: Any, name: str) -> NDArray[Any]:
            if self.metric != "precomputed":
                return self._as_centres(centres, name, table.shape[1])
            sites = arrays.as_indices(centres, name, table.shape[1])
            if len(np.unique(sites)) < len(sites):
                raise InputError(Option(name), " names a column twice")
            return sites

        return as_given(self.init, self.fixed, k, read)

    def _cluster(
        self, table: Any, metric: str, weights: Column, bounds: Bounds, given: Given | None, settings: Settings
    ) -> coreset.Clustering:
        """Run the chosen method, which for given centres is the direct one."""
        params = self._search_params(len(weights), len(bounds.max_sizes), given)
        parts = None if self.parts is None else positive_integer(self.parts, "parts")
        size = None if self.coreset_size is None else positive_integer(self.coreset_size, "coreset_size")
        if self.method == "coreset" and given is None:
            rows = as_metric_rows(table, metric, settings, unread=True)
            found = coreset.two_rounds(rows, self.objective, weights, bounds, parts, size, params, settings)
        else:
            instance = as_instance(table, metric, self.objective, gathered(weights), bounds, given, settings)
            best = solve(instance, params, settings)
            found = best and coreset.Clustering(best, best.assignment.labels(len(weights)), best.cost)
        if found is None:
            raise InputError(
                "no packing of the demands within the bounds was found; raise ",
                Option("capacity"),
                " or ",
                Option("n_clusters"),
            )
        return found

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

        Either may be the name of a column of `X`, which is then no feature. `device` and `client` are as in
        `coresift.config`.
        """
        settings = current(device=device, client=client)
        metric = self._check_options(sample_weight)
        X, (sample_weight, demand) = self._split_columns(X, settings, True, sample_weight=sample_weight, demand=demand)
        table = self._as_metric_table(X, True, settings)
        n = table.shape[0]
        k = self._check_n_clusters(n)
        self._refuse_misplaced_demand(y, sample_weight, demand)
        stays_on_workers = self.method == "coreset" and settings.client is not None and arrays.is_dask_array(table)
        demand = align_to_rows(demand if stays_on_workers else gathered(demand), "demand", X, n)
        bounds = self._bounds(demand, n, k, settings)
        is_lazy = stays_on_workers and isinstance(sample_weight, DaskColumn)
        weights = as_lazy_weights(sample_weight, n) if is_lazy else as_weights(sample_weight, X, n)
        longitude_first = metric == "haversine" and points.latitude_first(X) is not X

        given = self._given(table, k)
        self._longitude_first = longitude_first
        found = self._cluster(self._ordered(table), metric, weights, bounds, self._ordered_centres(given), settings)

        self.labels_ = found.labels.astype(np.int32, copy=False)
        self.inertia_ = found.cost
        self.n_iter_ = found.solution.steps
        self._contents = _contents_of(self.labels_, demand, bounds, settings)
        means = found.solution.means
        if means is not None:
            self._adopt_means(means)
        else:
            self._adopt_medoids(np.asarray(found.solution.medoids), X, table, settings)
        if given is not None and metric != "precomputed":
            self.cluster_centers_ = self.cluster_centers_.astype(np.float64)
            self.cluster_centers_[given.is_fixed] = given.centres[given.is_fixed[: len(given.centres)]]
        return self

    def _ordered(self, table: Any) -> Any:
        """Put the latitude first, in rows that have the columns of the fit."""
        return table[:, ::-1] if self._longitude_first else table

    def _ordered_centres(self, given: Given | None) -> Given | None:
        return given and given._replace(centres=self._ordered(given.centres))

    def _adopt_means(self, means: F64Array) -> None:
        self.cluster_centers_ = _to_degrees(means, self._longitude_first) if self.metric == "haversine" else means
        for name in ("medoid_indices_", "medoid_ids_"):  # of an earlier fit
            self.__dict__.pop(name, None)

    def _adopt_medoids(self, medoids: I64Array, X: Any, table: Any, settings: Settings) -> None:
        self.medoid_indices_ = self.medoid_ids_ = medoids
        if self.metric == "precomputed":
            self.cluster_centers_ = np.array(table[:, medoids].T if has_sites(table) else table[medoids])
            index = site_index(X)
        else:
            self.cluster_centers_ = _rows_at(table, medoids.clip(0), settings)
            index = X.index if is_pandas(X) else None
        if index is not None:
            self.medoid_ids_ = labels_of(index, medoids)

    @property
    def sizes_(self) -> I64Array:
        return self._contents.sizes.copy()

    @property
    def loads_(self) -> F64Array | None:
        return None if self._contents.loads is None else self._contents.loads.copy()

    def assign(
        self,
        X: Any,
        demand: Any = None,
        *,
        keep: bool = True,
        device: str | None = None,
        client: "Client | None" = None,
    ) -> NDArray[np.int32]:
        """Place new rows in the room that the clusters have left, at the least cost, and return their clusters.

        No centre and no earlier row moves. Sizes or loads that the fit made equal stay so. With `keep`, the rows then
        take up that room, and count in `sizes_` and `loads_`. If they do not all fit, none is placed.

        Examples
        --------
        >>> import coresift as cs
        >>> zones = cs.BalancedClustering(2, size_max=3, init=[[0], [9]]).fit([[0], [1], [8], [9]])
        >>> zones.assign([[0], [2]]).tolist()
        [0, 1]
        """
        check_is_fitted(self)
        settings, metric = current(device=device, client=client), self._check_options(None)
        X, (demand,) = self._split_columns(X, settings, False, demand=demand)
        table = self._as_metric_table(X, False, settings)
        n, k = table.shape[0], len(self._contents.sizes)
        settings.require(DEMAND_BYTES * n, f"the demands of {n:,} rows")
        demand = align_to_rows(gathered(demand), "demand", X, n)
        bounds = bounds_of_room(self._contents, self.size_min, self.size_max, self.capacity, demand, n)
        if metric == "precomputed":
            centres = arrays.as_indices(self.medoid_indices_, "medoid_indices_", table.shape[1])
        else:
            centres = self._ordered(self._as_centres(self.cluster_centers_, "cluster_centers_", table.shape[1]))
        if len(centres) != k:
            raise ValueError(f"the fit has {k:,} clusters, but the model now has {len(centres):,} centres")
        if metric == "haversine" and (self._longitude_first or points.latitude_first(X) is not X):
            table = table[:, ::-1]
        given = Given(centres, np.ones(k, np.bool_))
        placed = self._cluster(table, metric, np.ones(n), bounds, given, settings).labels.astype(np.int32)
        if flag(keep, "keep"):
            self._contents = self._contents.plus(placed, None if demand is None else np.asarray(demand, np.float64))
        return placed

    def fit_predict(self, X: Any, y: Any = None, **options: Any) -> NDArray[np.int32]:
        """Return the `labels_` of `fit`, which takes the same arguments."""
        labels: NDArray[np.int32] = self.fit(X, y, **options).labels_
        return labels

    def _nearest_medoids(self, table: Any, settings: Settings) -> NDArray[np.int32]:
        """Label rows by their precomputed distances to the rows of the fit."""
        matrix = arrays.as_distances(table, "X")
        medoids = arrays.as_indices(getattr(self, "medoid_indices_", []), "medoid_indices_", matrix.shape[1])
        if not len(medoids):
            raise InputError(Option("metric", "precomputed"), " needs medoid_indices_, and there are none; fit again")
        settings.require(4 * len(matrix), f"the labels of {len(matrix):,} rows")
        labels = np.empty(len(matrix), np.int32)
        for rows in arrays.slabs(matrix):
            labels[rows] = matrix[rows, medoids].argmin(axis=1)
        return labels

    def predict(self, X: Any, *, device: str | None = None, client: "Client | None" = None) -> NDArray[np.int32]:
        """Return each row's nearest centre, whatever the bounds.

        For ``"precomputed"``, `X` has a column for each row of the fit.
        """
        check_is_fitted(self)
        settings = current(device=device, client=client)
        X, _ = self._split_columns(X, settings, False)
        table = self._as_metric_table(X, False, settings)
        if arrays.choice(self.metric, "metric", points.METRICS) == "precomputed":
            return self._nearest_medoids(table, settings)
        given = self._as_centres(self.cluster_centers_, "cluster_centers_", table.shape[1])
        if self.metric == "haversine":
            given = given[:, ::-1] if self._longitude_first else given
            table = table[:, ::-1] if self._longitude_first or points.latitude_first(X) is not X else table
        metric, columns, (queries, centres) = points.as_points(self.metric, X=table, cluster_centers_=given)
        held_bytes = queries.bytes_to_reach(Cpu()) if isinstance(queries, Points) and queries.device_id is None else 0
        settings.require(held_bytes + 8 * len(queries), f"the labels of {len(queries):,} rows")
        batch_size = int(np.clip((settings.memory_limit or np.inf) / (8 * QUERY_BYTES), 1, MAX_QUERIES))
        space = points.enclose(metric, columns, [queries, centres], settings)
        centre_rows = MetricRows(space, centres)
        with MetricRows(space, queries).open_executor(settings, len(queries) * len(centres)) as executor:
            if isinstance(queries, Points):
                return on_one_device(executor, centre_rows, 1, _nearest_centres, queries=queries, batch_size=batch_size)
            chunks = [queries.take(cut).recipe() for cut in queries.cuts()]
            replica = executor.broadcast(centre_rows, DevicePoints)
            found = executor.map(_nearest_in_chunk, chunks, all_threads=True, centres=replica, batch_size=batch_size)
            return np.concatenate(found.collect())
