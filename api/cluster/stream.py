"""`ClusterStream`: clustering in one pass, by a tree of mapping core-sets (Guha et al., TKDE 2003).

Each slice is mapped to a core-set of representatives, each of which counts the rows that it stands for. Once there are
`MAX_CORESETS`, those of the lowest levels are mapped to one of the next level. That is the policy of Manku, Rajagopalan
and Lindsay (SIGMOD 1998): the memory is fixed, and a row is moved only once for each level.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.cluster.balanced import OBJECTIVES, BalancedClustering, metric_for
from coresift.cluster.bounds import as_bounds
from coresift.cluster.coreset import map_to_representatives
from coresift.cluster.instance import Assignment, Instance
from coresift.cluster.kmeans import KMeans
from coresift.cluster.room import Contents
from coresift.cluster.search import solve
from coresift.data import arrays
from coresift.data.archive import ArchiveFormat
from coresift.data.errors import InputError, Option
from coresift.data.frame_rows import without_columns
from coresift.data.metric_rows import on_one_device, reserve
from coresift.dispatch.settings import Settings, config, flag, positive_integer
from coresift.kernels.distance import Metric, Points
from coresift.kernels.distance.host import cluster_stats
from coresift.kernels.types import F64Array
from coresift.neighbors.nearest import nearest_neighbors
from coresift.select.streams.base import METRICS, RowStream, has_no_rows
from coresift.select.streams.state import StreamRows, StreamState, joined_bytes

KEPT_PER_CLUSTER, MIN_KEPT = 20, 512  # the default size of a core-set
MAX_CORESETS = 4
SLICE_PER_KEPT, MIN_SLICE = 8, 8192
RESTARTS = 10
LABEL_BYTES = 24  # for each row of a second pass: its representative, its rank among all, and its label
COUNT, MOVED, LEVEL = range(3)
"""The facts of a representative: its number of rows, the cost of mapping them to it so far, and its level."""


def _labels_of(owners: NDArray[np.int32], assignment: Assignment, counts: F64Array) -> NDArray[np.int32]:
    """Deal the rows of each representative to its clusters."""
    arcs = np.argsort(assignment.rows, kind="stable")
    amounts = np.rint(assignment.shares * counts[assignment.rows]).astype(np.int64)
    labels = np.empty(len(owners), np.int32)
    labels[np.argsort(owners, kind="stable")] = np.repeat(assignment.clusters[arcs].astype(np.int32), amounts[arcs])
    return labels


class ClusterStream(RowStream):
    """Clusters a stream of rows in one pass and bounded memory.

    Parameters
    ----------
    n_clusters : int
    objective : {"kmeans", "kmedian", "kcenter"}
    metric : str
        As in `BalancedClustering`, but not ``"precomputed"``.
    size : int, default max(512, 20 n_clusters)
        The representatives of a core-set: at least `n_clusters`.
    random_state : int, Generator or None

    Examples
    --------
    >>> import coresift as cs
    >>> stream = cs.ClusterStream(2).update([[0], [2]]).update([[4], [100]])
    >>> sorted(stream.result().cluster_centers_.tolist())
    [[2.0], [100.0]]
    >>> sorted(stream.result(size_max=2).cluster_centers_.tolist())
    [[1.0], [52.0]]
    """

    _format = ArchiveFormat("cluster_stream_format", 1, "a saved ClusterStream")

    def __init__(
        self,
        n_clusters: int,
        objective: str = "kmeans",
        metric: str = "euclidean",
        *,
        size: int | None = None,
        random_state: int | np.random.Generator | None = 0,
    ) -> None:
        self._n_clusters = k = positive_integer(n_clusters, "n_clusters")
        self._objective = arrays.choice(objective, "objective", OBJECTIVES)
        self._metric = arrays.choice(metric, "metric", METRICS)
        self._computed = metric_for(self.objective, self.metric)
        self._size = max(MIN_KEPT, KEPT_PER_CLUSTER * k) if size is None else positive_integer(size, "size")
        if self.size < k:
            raise ValueError(f"size is {size:,}, but must be at least n_clusters, {k:,}")
        self._seed = arrays.seed_of(random_state)

    def __repr__(self) -> str:
        return f"<ClusterStream: {self.objective}, {self.n_clusters:,} clusters, {self.n_seen:,} rows seen>"

    @property
    def n_clusters(self) -> int:
        return self._n_clusters

    @property
    def objective(self) -> str:
        return self._objective

    def _options(self) -> dict[str, Any]:
        names = "n_clusters", "objective", "metric", "size"
        return {name: getattr(self, name) for name in names} | {"random_state": self._seed}

    def _slice_rows(self) -> int:
        return max(MIN_SLICE, SLICE_PER_KEPT * self.size)

    def _first_facts(self, position: int, count: int) -> F64Array:
        return np.tile([1.0, 0.0, 0.0], (count, 1))

    def _check_summary(self, header: Mapping[str, Any], n_kept: int) -> Mapping[str, Any]:
        return {}

    def _reduced(self, own: StreamRows, columns: int, settings: Settings) -> StreamRows:
        """Return the representatives of some rows, which are of the next level."""
        rows, counts = self._as_rows(own, columns, settings, self._computed), own.facts[:, COUNT].copy()
        options = {"weights": counts, "size": self.size, "objective": self.objective}
        rng = np.random.default_rng([self._seed, int(own.positions.max())])
        with rows.open_executor(settings, 2 * rows.n * self.size) as executor:
            kept, owners, distances = on_one_device(executor, rows, 1, map_to_representatives, **options, rng=rng)
        reduced = own.take(kept)
        if rows.space.metric == Metric.SQEUCLIDEAN and self.objective == "kmeans":  # their mean stands for them better
            assert isinstance(rows.points, Points)
            every = np.arange(rows.n)
            means, _ = cluster_stats.cluster_means(rows.space, rows.points, every, owners, counts, len(kept))
            distances = cluster_stats.paired_distances(rows.space, rows.points, every, Points.unscaled(means), owners)
            reduced = reduced._replace(rows=means)
        elif self.objective == "kmeans" and rows.space.metric == Metric.HAVERSINE:
            distances = distances**2
        reduced.facts[:, COUNT] = np.bincount(owners, counts)
        reduced.facts[:, LEVEL] = own.facts[:, LEVEL].max() + 1
        if self.objective == "kcenter":
            np.maximum.at(reduced.facts[:, MOVED], owners, own.facts[:, MOVED] + distances)
        else:
            reduced.facts[:, MOVED] = np.bincount(owners, own.facts[:, MOVED] + counts * distances)
        return reduced

    def _shrink(self, held: StreamRows, state: StreamState, settings: Settings) -> tuple[StreamRows, Mapping[str, Any]]:
        settings = reserve(settings, 2 * joined_bytes([held]), "the rows that the stream keeps")

        def reduced_up_to(rows: StreamRows, level: float) -> StreamRows:
            is_low = rows.facts[:, LEVEL] <= level
            reduced = self._reduced(rows.take(np.flatnonzero(is_low)), state.columns, settings)
            return StreamRows(*map(np.concatenate, zip(rows.take(np.flatnonzero(~is_low)), reduced, strict=True)))

        held = reduced_up_to(held, 0)
        while held.n >= MAX_CORESETS * self.size:
            held = reduced_up_to(held, np.sort(held.facts[:, LEVEL])[self.size])  # so more than one core-set
        return held, {}

    def result(
        self,
        *,
        size_min: Any = None,
        size_max: Any = None,
        equal_sizes: bool = False,
        batches: Iterable[Any] | None = None,
    ) -> KMeans | BalancedClustering:
        """Return an estimator that is fitted to the rows so far. The stream can go on.

        It is a `KMeans` for Euclidean k-means without bounds, and else a `BalancedClustering`. Its ``inertia_`` is an
        estimate, from the representatives.

        Parameters
        ----------
        size_min, size_max : int, or one for each cluster, optional
            Bounds on how many of the rows so far a cluster has.
        equal_sizes : bool, default False
            Whether those numbers differ by at most one.
        batches : iterable, optional
            The same rows again, in the same order, or one table of them. The estimator then has ``labels_``, which
            keep the bounds.
        """
        held, settings = self._held()
        k, n = self.n_clusters, self.n_seen
        if k > held.n:
            raise InputError(Option("n_clusters"), f" is {k:,}, but the stream has only {n:,} rows")
        has_bounds = size_min is not None or size_max is not None
        if flag(equal_sizes, "equal_sizes") and has_bounds:
            raise InputError(Option("equal_sizes"), " takes no ", Option("size_min"), " or ", Option("size_max"))
        is_bounded = has_bounds or equal_sizes
        if batches is not None:
            settings = reserve(settings, LABEL_BYTES * n, f"the labels of {n:,} rows")
        owners = self._recount(held, batches, settings) if is_bounded and batches is not None else None
        counts, moved = held.facts[:, COUNT].copy(), held.facts[:, MOVED]
        model: KMeans | BalancedClustering
        if self.objective == "kmeans" and self._computed == "sqeuclidean" and not is_bounded:
            with config(memory_limit=settings.memory_limit):
                model = KMeans(k, init="k-means++", n_init=RESTARTS, random_state=self._seed)
                model.fit(held.rows, sample_weight=counts)
            sizes = np.bincount(model.labels_, counts, k).astype(np.int64)
            del model.labels_
        else:
            size_max = size_max if is_bounded else 2**52
            model = BalancedClustering(k, self.objective, self.metric, size_min, size_max, random_state=self._seed)
            assignment = self._fit_under_bounds(model, held, counts, settings)
            sizes = model.sizes_
            if owners is not None:
                model.labels_ = _labels_of(owners, assignment, counts)
        if batches is not None and not is_bounded:
            model.labels_ = np.concatenate([model.predict(rows) for rows in self._again(batches)])
            sizes = np.bincount(model.labels_, minlength=k)
        if isinstance(model, KMeans):
            model.sizes_ = sizes
        else:
            model._contents = Contents(sizes, None)
        model.inertia_ += float(moved.max() if self.objective == "kcenter" else moved.sum())
        if self._state.names and len(self._state.names) == self._state.columns:
            step = -1 if self._column_orders == {"swapped"} else 1  # so that it takes frames like the batches
            model.feature_names_in_ = np.array(self._state.names[::step], object)
        return model

    def _again(self, batches: Iterable[Any]) -> Iterator[Any]:
        """Yield the batches of a second pass, which must have as many rows and columns as the first."""
        n = 0
        for X in [batches] if len(getattr(batches, "shape", ())) in (1, 2) else batches:
            if has_no_rows(X):
                continue
            others = [name for name in arrays.column_names(X) or () if name not in (self._state.names or [name])]
            if self._state.has_ids and len(others) == 1:  # the column that `update` took as ids
                X = without_columns(X, others)
            X = self._latitude_first(X)[0] if self.metric == "haversine" else X
            count, columns, _ = self._read(X)
            self._admit(StreamState([], [], count, {}, self._state.has_ids, columns, arrays.column_names(X)), "batches")
            n += count
            yield arrays.as_table(X, "batches", sparse=self.metric == "jaccard")
        if n != self.n_seen:
            raise ValueError(f"batches has {n:,} rows, but the stream has seen {self.n_seen:,}")

    def _recount(self, held: StreamRows, batches: Iterable[Any], settings: Settings) -> NDArray[np.int32]:
        """Map each row to its nearest representative, and put the counts and the costs of that into their facts."""
        representatives, _ = self._as_given(held, settings)
        pieces, moved = [], np.zeros(held.n)
        for rows in self._again(batches):
            found = nearest_neighbors(representatives, 1, rows, self._computed)
            pieces.append(found.indices[:, 0].astype(np.int32))
            costs = found.distances[:, 0] ** (2 if (self.objective, self.metric) == ("kmeans", "haversine") else 1)
            (np.maximum if self.objective == "kcenter" else np.add).at(moved, pieces[-1], costs)
        owners = np.concatenate(pieces)
        owners[held.positions] = np.arange(held.n)  # so that none is left without a row
        held.facts[:, COUNT], held.facts[:, MOVED] = np.bincount(owners), moved
        return owners

    def _fit_under_bounds(
        self, model: BalancedClustering, held: StreamRows, counts: F64Array, settings: Settings
    ) -> Assignment:
        """The rows of a representative are free to split."""
        k = self.n_clusters
        rows = self._as_rows(held, self._state.columns, settings, self._computed)
        assert isinstance(rows.points, Points)
        bounds = as_bounds(model.size_min, model.size_max, None, None, self.n_seen, k)
        instance = Instance(rows.space, rows.points, self.objective, counts, bounds, counts)
        params = model._search_params(held.n, k, None)
        found = solve(instance, params, settings)
        assert found is not None
        amounts = found.assignment.shares * counts[found.assignment.rows]
        model._contents = Contents(np.rint(np.bincount(found.assignment.clusters, amounts, k)).astype(np.int64), None)
        model.inertia_, model.n_iter_, model.n_features_in_ = found.cost, found.steps, self._state.columns
        if found.means is not None:
            model._adopt_means(found.means)
        else:
            medoids = held.take(np.asarray(found.medoids))
            model.medoid_indices_ = medoids.positions
            model.cluster_centers_, model.medoid_ids_ = self._as_given(medoids, settings)
        return found.assignment
