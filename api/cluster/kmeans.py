"""`KMeans`."""

import warnings
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from coresift.cluster import starts
from coresift.cluster.estimator import Clusterer, Seed, as_weights, restarts
from coresift.data import arrays, points
from coresift.data.points import RowData
from coresift.dispatch.settings import Settings, current, positive_integer
from coresift.kernels.distance import Metric, MetricSpace, Points
from coresift.kernels.hardware import Cpu
from coresift.kernels.types import F64Array
from coresift.neighbors import lloyd
from coresift.select.diverse.rows import MetricRows

if TYPE_CHECKING:
    from distributed import Client

INITS = ("auto", "k-means++", "k-means||", "random")
PLUS_PLUS_WORK = 2e8  # rows × clusters × (columns + 40): beyond it, k passes cost far more than Lloyd's steps
TYPICAL_STEPS = 50
PROBES_PER_CLUSTER = 64  # so many labels mostly show that no cluster is empty


def _space(table: Any, centres: F64Array | None, settings: Settings) -> tuple[MetricSpace, RowData]:
    _, columns, (rows,) = points.as_points("sqeuclidean", X=table)
    given = [] if centres is None else [Points.unscaled(centres)]
    return points.enclose(Metric.SQEUCLIDEAN, columns, [rows, *given], settings), rows


def _warn_if_some_are_empty(labels: NDArray[np.int32], k: int) -> None:
    used = np.zeros(k, np.bool_)
    used[labels[:: max(len(labels) // (PROBES_PER_CLUSTER * k), 1)]] = True
    if not used.all():
        used[labels] = True
    if not used.all():
        found = f"Number of distinct clusters ({used.sum()}) found smaller than n_clusters ({k})."
        warnings.warn(f"{found} Possibly due to duplicate points in X.", ConvergenceWarning, stacklevel=3)


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Clusterer):  # type: ignore[misc]
    """Lloyd's k-means, with scikit-learn's arguments and rules for stopping.

    Each row goes to its nearest centre in float64, and the lowest index wins a tie. An empty cluster takes the row that
    is farthest from its centre. `X` may also be a Dask array, a memory map, or on a GPU.

    Parameters
    ----------
    n_clusters : int, default 8
    init : {"auto", "k-means++", "k-means||", "random"} or array of centres, default "auto"
        ``"auto"`` is k-means++ where its k passes are cheap, and else k-means‖, which takes four.
    n_init : int or "auto", default "auto"
        The best of so many starts is kept. ``"auto"`` is 10 for ``"random"``, and else 1.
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

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "auto",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        random_state: Seed = 0,
    ) -> None:
        self.n_clusters, self.init, self.n_init = n_clusters, init, n_init
        self.max_iter, self.tol, self.random_state = max_iter, tol, random_state

    def _given_centres(self, k: int, columns: int) -> F64Array | None:
        if isinstance(self.init, str):
            arrays.choice(self.init, "init", INITS)
            return None
        shape = arrays.as_table(self.init, "init").shape
        if shape != (k, columns):
            raise ValueError(f"init must have shape {(k, columns)}, one row for each cluster, not {shape}")
        return self._checked_centres(self.init, "init", columns)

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
        settings, table = current(device=device, client=client), self._table(X, reset=True)
        (n, columns), k = table.shape, self._count(table.shape[0])
        given, weights, seed = self._given_centres(k, columns), as_weights(sample_weight, X, n), self._seed()
        limits = positive_integer(self.max_iter, "max_iter"), arrays.number(self.tol, "tol")
        init = None if given is not None else self.init
        if init == "auto":
            init = (
                "k-means++" if n * k * (columns + 40) <= PLUS_PLUS_WORK and not arrays.is_dask(table) else "k-means||"
            )
        count, (space, rows) = restarts(self.n_init, 10 if init == "random" else 1), _space(table, given, settings)
        fits: list[lloyd.Fit] = []
        more = (
            starts.extra_bytes(init, n, columns, k) + lloyd.sums_bytes(k, columns, settings) + 8 * count * k * columns
        )
        with lloyd.opened(space, rows, weights, k, count * min(limits[0], TYPICAL_STEPS), settings, more) as run:
            for rng in np.random.default_rng(seed).spawn(count if init else 1):
                if given is not None:
                    first = given
                elif init == "k-means++":
                    cloud = MetricRows(space, rows).cloud(settings)
                    places = starts.plus_plus_places(space, cloud, weights, k, int(rng.integers(2**63)), settings)
                    first = points.values_at(cloud, places)
                else:
                    first = (
                        starts.at_random(run, k, rng)
                        if init == "random"
                        else starts.in_parallel(run, space, k, rng, settings)
                    )
                fits.append(run.descend(first, *limits))
            best = next(fit for fit in fits if fit.cost <= min(other.cost for other in fits) * (1 + 1e-9))
            run.check_range(best.cost)
            if best is not fits[-1]:
                run.assign(best.centres)
            self.labels_ = run.labels().view(np.int32)
        self.inertia_, self.cluster_centers_, self.n_iter_ = best
        _warn_if_some_are_empty(self.labels_, k)
        return self

    def _assigned(self, X: Any, sample_weight: Any, settings: Settings) -> Any:
        check_is_fitted(self)
        table = self._table(X, reset=False)
        centres = self._checked_centres(self.cluster_centers_, "cluster_centers_", table.shape[1])
        space, rows = _space(table, centres, settings)
        return centres, lloyd.opened(space, rows, as_weights(sample_weight, X, len(rows)), len(centres), 2, settings)

    def predict(self, X: Any, *, device: str | None = None, client: "Client | None" = None) -> NDArray[np.int32]:
        """Return each row's nearest centre."""
        centres, opened = self._assigned(X, None, current(device=device, client=client))
        with opened as run:
            run.assign(centres)
            return np.asarray(run.labels().view(np.int32))

    def score(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        device: str | None = None,
        client: "Client | None" = None,
    ) -> float:
        """Return minus the weighted sum of the squared distances to the nearest centres."""
        centres, opened = self._assigned(X, sample_weight, current(device=device, client=client))
        with opened as run:
            run.assign(centres)
            return -float(run.cost())

    def transform(self, X: Any) -> F64Array:
        """Return each row's distance to each centre, computed on the device that holds `X`."""
        check_is_fitted(self)
        table = arrays.as_table(self._table(X, reset=False), "X", on_card=True)
        centres = self._checked_centres(self.cluster_centers_, "cluster_centers_", table.shape[1])
        cloud = points.encode(table, Metric.EUCLIDEAN, "X")
        needed = 8 * len(cloud) * (len(centres) + 2) + (cloud.bytes_to_reach(Cpu()) if cloud.device_id is None else 0)
        current().require(needed, "the distances to all centres")
        return points.distances_from(centres, Metric.EUCLIDEAN, cloud).T
