"""`BalancedClustering`."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from coresift import arrays, points
from coresift.cluster import coreset
from coresift.cluster.assignment import Instance
from coresift.cluster.bounds import as_bounds
from coresift.cluster.estimator import Clusterer, Seed, as_weights, restarts
from coresift.cluster.search import Effort, solve
from coresift.dispatch import load
from coresift.dispatch.settings import Settings, current, positive_integer
from coresift.dispatch.verbs import SerialExecutor
from coresift.ids import to_host
from coresift.kernels.distance import Cloud, Indices, Reals
from coresift.kernels.distance.host import Ground
from coresift.select.diverse.rows import Rows, as_rows, on_one_device

if TYPE_CHECKING:
    from distributed import Client

OBJECTIVES = ("kmeans", "kmedian", "kcenter")
WITH_MEANS = {"euclidean": "sqeuclidean", "sqeuclidean": "sqeuclidean", "cosine": "cosine", "haversine": "haversine"}
RESTART_PAIRS, MOST_RESTARTS = 5e6, 10  # rows × clusters, over all restarts, by default


def _degrees(directions: Reals) -> Reals:
    x, y, z = directions.T
    return np.column_stack([np.degrees(np.arctan2(z, np.hypot(x, y))), np.degrees(np.arctan2(y, x))])


def _rows_at(table: Any, places: Indices, settings: Settings) -> NDArray[Any]:
    if arrays.is_dask(table):
        return np.asarray(load(settings, table[places]))
    if arrays.is_sparse(table):
        return np.asarray(table.tocsr()[places].toarray())
    return (
        np.asarray(table[places]) if isinstance(table, np.ndarray) else points.values_at(Cloud.unscaled(table), places)
    )


def _nearest(ground: Ground, run: SerialExecutor, queries: Cloud) -> Indices:
    return ground.nearest(queries, range(len(ground)), min(2, len(ground)), np.inf, run)[1][:, 0]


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
        A bound on the sum of the `demand` that is given to `fit`.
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
        bounds, weights = (
            as_bounds(self.size_min, self.size_max, self.capacity, demand, n, k),
            as_weights(sample_weight, n),
        )
        count = restarts(self.n_init, int(np.clip(RESTART_PAIRS // (n * k), 1, MOST_RESTARTS)))
        effort = Effort(
            count, positive_integer(self.max_iter, "max_iter"), arrays.number(self.tol, "tol"), self._seed()
        )
        sizes = [
            value if value is None else positive_integer(value, name)
            for name, value in [("parts", self.parts), ("coreset_size", self.coreset_size)]
        ]
        rows = as_rows(table, metric, settings)
        if self.method == "coreset":
            found = coreset.two_rounds(rows, self.objective, weights, bounds, sizes[0], sizes[1], effort, settings)
        else:
            cloud = rows.cloud(settings, "method='coreset' works in parts")
            best = solve(
                Instance(rows.space, points.on_host(cloud), self.objective, np.array(weights), bounds), effort, settings
            )
            found = best and coreset.Clustering(best, best.assignment.labels(n), best.cost)
        if found is None:
            raise ValueError("no packing of the demands within the bounds was found; raise capacity or n_clusters")
        (_, means, medoids, _, _, self.n_iter_), self.labels_, self.inertia_ = (
            found.solution,
            found.labels.astype(np.int32),
            found.cost,
        )
        if means is not None:
            self.cluster_centers_ = _degrees(means) if metric == "haversine" else means
            self.__dict__.pop("medoid_indices_", None)
        else:
            self.medoid_indices_ = np.asarray(medoids)
            self.cluster_centers_ = _rows_at(table, self.medoid_indices_, settings)
        return self

    def predict(self, X: Any, *, device: str | None = None, client: "Client | None" = None) -> NDArray[np.int32]:
        """Return each row's nearest centre, whatever the bounds. For ``"precomputed"``, `X` has a column for each row
        of the fit."""
        check_is_fitted(self)
        settings, table = current(device=device, client=client), self._own_table(X, reset=False)
        if self.metric == "precomputed":
            return np.asarray(arrays.as_distances(table, "X")[:, self.medoid_indices_].argmin(axis=1), np.int32)
        metric, columns, (queries, centres) = points.as_points(self.metric, X=table, centres=self.cluster_centers_)
        space, labels = points.enclose(metric, columns, [queries, centres], settings), []
        for cut in [slice(None)] if isinstance(queries, Cloud) else queries.cuts():
            own = queries if isinstance(queries, Cloud) else load(settings, queries.take(cut).delayed())
            with Rows(space, own).opened(settings, len(own) * len(centres)) as run:
                labels.append(on_one_device(run, Rows(space, centres), 1, _nearest, queries=own))
        return np.concatenate(labels).astype(np.int32)
