"""`KMeans`: the scikit-learn estimator around the ranks in `starts`."""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from coresift.cluster import seeding
from coresift.cluster.estimator import Clusterer, Seed, as_lazy_weights, as_weights, n_restarts
from coresift.cluster.kmeans_rows import as_dense_or_sparse, enclosed, unit_rows
from coresift.cluster.starts import Starts, best_fit, cost_for, labels_for
from coresift.data import arrays, points
from coresift.data.chunks import Column, DaskColumn
from coresift.data.sparse_points import encode_sparse, without_empty_columns
from coresift.dispatch.settings import Settings, current, positive_integer
from coresift.dispatch.verbs import Result
from coresift.kernels.distance import Metric
from coresift.kernels.distance.centres import Labels
from coresift.kernels.distance.sparse_rows import sparse_pairs
from coresift.kernels.hardware import Cpu
from coresift.kernels.jobs import ONE_THREAD
from coresift.kernels.types import F64Array
from coresift.neighbors.direct import direct_distances
from coresift.neighbors.placement import WeightedRows, run_on_rows, sums_bytes

if TYPE_CHECKING:
    from distributed import Client

INITS = ("auto", *seeding.METHODS)
MAX_PLUS_PLUS_WORK = 2e8  # rows × clusters × (columns + 40): beyond it, k passes cost far more than Lloyd's steps
TYPICAL_STEPS = 50  # from one start, for the estimate of time by which a device is chosen
PROBES_PER_CLUSTER = 64  # a look at this many labels mostly shows that no cluster is empty


def _warn_if_some_are_empty(labels: NDArray[np.int32], k: int) -> None:
    used = np.zeros(k, np.bool_)
    used[labels[:: max(len(labels) // (PROBES_PER_CLUSTER * k), 1)]] = True
    if not used.all():
        used[labels] = True
    if not used.all():
        found = f"Number of distinct clusters ({used.sum()}) found smaller than n_clusters ({k})."
        warnings.warn(f"{found} Possibly due to duplicate points in X.", ConvergenceWarning, stacklevel=3)


def _choose_init(table: Any, k: int) -> str:
    """Return the method that ``init="auto"`` stands for."""
    n, columns = table.shape
    is_cheap = n * k * (columns + 40) <= MAX_PLUS_PLUS_WORK and not arrays.is_dask_array(table)
    return "k-means++" if is_cheap or arrays.is_sparse(table) else "k-means||"


def _weights_of(sample_weight: Any, X: Any, table: Any) -> Column | float:
    """Return `WeightedRows.weights`. For rows that stay on the workers, the client makes no weight for each."""
    n = table.shape[0]
    if sample_weight is None:
        return 1.0
    if arrays.is_dask_array(table) and np.isscalar(sample_weight):
        return float(as_weights(sample_weight, None, 1)[0])
    if arrays.is_dask_array(table) and isinstance(sample_weight, DaskColumn):
        return as_lazy_weights(sample_weight, n)
    return as_weights(sample_weight, X, n)


def _joined(labels: Sequence[Labels]) -> NDArray[np.int32]:
    return np.concatenate(labels, dtype=np.uint32).view(np.int32)


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Clusterer):  # type: ignore[misc]
    """Lloyd's k-means, with scikit-learn's arguments and rules for stopping.

    Each row goes to its nearest centre in float64, and the lowest index wins a tie. An empty cluster takes the row that
    is farthest from its centre. `X` may also be a Dask array or frame, a memory map, sparse, or on a GPU.
    With a frame,
    `sample_weight` may name one of its columns.

    Parameters
    ----------
    n_clusters : int, default 8
    metric : {"euclidean", "cosine"}, default "euclidean"
        Under ``"cosine"``, centres have length 1, and `inertia_` is the sum of the cosine distances.
    init : {"auto", "k-means++", "k-means||", "random"} or array of centres, default "auto"
        ``"auto"`` is k-means++ where its k passes are cheap, and else k-means‖, which takes four.
    n_init : int or "auto", default "auto"
        The best of this many starts is kept. ``"auto"`` is 10 for ``"random"``, and else 1.
    max_iter : int, default 300
    tol : float, default 1e-4
        Stop once the centres' squared moves add up to less than this times the columns' mean variance.
    random_state : int, Generator, RandomState or None, default 0

    Attributes
    ----------
    cluster_centers_, labels_, inertia_, n_iter_
        As in scikit-learn. The centres are float64.

    Examples
    --------
    >>> import coresift as cs
    >>> model = cs.KMeans(2).fit([[0, 0], [0, 2], [9, 0], [9, 2]])
    >>> sorted(model.cluster_centers_.tolist()), model.inertia_
    ([[0.0, 1.0], [9.0, 1.0]], 4.0)
    """

    sizes_: NDArray[np.int64]  # only as the result of a `ClusterStream`, which may have no labels to count

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        metric: str = "euclidean",
        init: Any = "auto",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        random_state: Seed = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def _given_centres(self, k: int, columns: int) -> F64Array | None:
        """Return the centres in `init`, or None if it names a method."""
        if isinstance(self.init, str):
            arrays.choice(self.init, "init", INITS)
            return None
        shape = arrays.as_table(self.init, "init").shape
        if shape != (k, columns):
            raise ValueError(f"init must have shape {(k, columns)}, one row for each cluster, not {shape}")
        return self._checked_centres(self.init, "init", columns)

    @property
    def _is_cosine(self) -> bool:
        return arrays.choice(self.metric, "metric", ("euclidean", "cosine")) == "cosine"

    @property
    def _cost_unit(self) -> float:
        """Between unit vectors, the cosine distance is half the squared distance."""
        return 0.5 if self._is_cosine else 1.0

    def _checked_centres(self, given: Any, name: str, columns: int) -> F64Array:
        centres = self._as_centres(given, name, columns)
        return unit_rows(centres, name) if self._is_cosine else centres

    def _as_rows(self, X: Any, reset: bool, settings: Settings | None = None) -> Any:
        return as_dense_or_sparse(self._as_table(X, reset, sparse=True, settings=settings))

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        device: str | None = None,
        client: "Client | None" = None,
    ) -> Self:
        """Find the centres. `device` and `client` are as in `coresift.config`, here and in the other methods."""
        settings = current(device=device, client=client)
        X, (sample_weight,) = self._split_columns(X, settings, True, sample_weight=sample_weight)
        table = self._as_rows(X, True, settings)
        n, columns = table.shape
        k = self._check_n_clusters(n)
        given = self._given_centres(k, columns)
        weights = _weights_of(sample_weight, X, table)
        seed = self._seed()
        max_iter = positive_integer(self.max_iter, "max_iter")
        tol = arrays.number(self.tol, "tol")
        init = self.init if given is None else None
        if init == "auto":
            init = _choose_init(table, k)
        restarts = n_restarts(self.n_init, 10 if init == "random" else 1)

        if given is not None:
            restarts = 1
        table, used = without_empty_columns(table) if given is None else (table, None)
        all_columns, columns = columns, table.shape[1]
        settings.require(0 if used is None else 8 * k * all_columns, f"{k:,} centres of {all_columns:,} columns")
        tol *= columns / all_columns  # the mean variance counts the empty columns too
        starts = Starts(k, str(init) if given is None else given, restarts, seed, max_iter, tol, self._is_cosine)

        rows = WeightedRows(*enclosed(table, given, self._is_cosine, settings), weights)
        needs = seeding.needs_of(init, rows, k, restarts, settings.client is not None)
        fits_bytes = 8 * restarts * k * columns
        needs = needs._replace(host_bytes=needs.host_bytes + sums_bytes(k, columns, settings) + fits_bytes)
        steps = restarts * min(max_iter, TYPICAL_STEPS)
        job = functools.partial(best_fit, starts=starts)
        fits, labels = zip(*run_on_rows(job, rows, k, steps, settings, needs), strict=True)
        cost, self.cluster_centers_, self.n_iter_ = fits[0]
        self.inertia_ = cost * self._cost_unit
        if used is not None:
            self.cluster_centers_ = np.zeros((k, all_columns))
            self.cluster_centers_[:, used] = fits[0].centres
        self.labels_ = _joined(labels)
        self.__dict__.pop("sizes_", None)
        _warn_if_some_are_empty(self.labels_, k)
        return self

    def _with_centres(self, job: Callable[..., Result], X: Any, sample_weight: Any, settings: Settings) -> list[Result]:
        """Return each rank's result of a job that compares the rows of `X` with the fitted centres."""
        check_is_fitted(self)
        X, (sample_weight,) = self._split_columns(X, settings, False, sample_weight=sample_weight)
        table = self._as_rows(X, False, settings)
        centres = self._checked_centres(self.cluster_centers_, "cluster_centers_", table.shape[1])
        rows = WeightedRows(*enclosed(table, centres, self._is_cosine, settings), _weights_of(sample_weight, X, table))
        return run_on_rows(functools.partial(job, centres=centres), rows, len(centres), 2, settings)

    def predict(self, X: Any, *, device: str | None = None, client: "Client | None" = None) -> NDArray[np.int32]:
        """Return each row's nearest centre."""
        settings = current(device=device, client=client)
        if self._has_fitted_columns(X) and not self._is_cosine and hasattr(self, "cluster_centers_"):
            matrix = direct_distances(self.cluster_centers_, X, "sqeuclidean", settings)
            if matrix is not None:
                return np.asarray(matrix.argmin(axis=1), np.int32)
        return _joined(self._with_centres(labels_for, X, None, settings))

    def score(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        device: str | None = None,
        client: "Client | None" = None,
    ) -> float:
        """Return minus the `inertia_` that the rows have at their nearest centres."""
        cost = self._with_centres(cost_for, X, sample_weight, current(device=device, client=client))[0]
        return -float(cost) * self._cost_unit

    def transform(self, X: Any) -> F64Array:
        """Return each row's distance to each centre, computed on the device that holds `X`."""
        check_is_fitted(self)
        X, _ = self._split_columns(X, current(), False)
        table = arrays.as_table(self._as_rows(X, False), "X", on_gpu=True, sparse=True)
        centres = self._checked_centres(self.cluster_centers_, "cluster_centers_", table.shape[1])
        metric = Metric.COSINE if self._is_cosine else Metric.EUCLIDEAN
        rows = (encode_sparse if arrays.is_sparse(table) else points.encode)(table, metric, "X")
        needed = 8 * len(rows) * (len(centres) + 2)
        if rows.device_id is None:
            needed += rows.bytes_to_reach(Cpu())
        current().require(needed, "the distances to all centres")
        if arrays.is_sparse(table):
            own = encode_sparse(centres, metric, "cluster_centers_")
            return np.asarray(sparse_pairs(Cpu(), metric, rows, np.arange(len(rows)), own, ONE_THREAD))
        return points.distances_from(centres, metric, rows).T
