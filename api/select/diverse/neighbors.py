"""`diverse_neighbors`: for each query, find its nearest rows exactly, and then pick farthest points among them."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.data import arrays, frames, labels, points
from coresift.data.columns import column_index, is_positional_column
from coresift.data.ids import labels_at
from coresift.data.metric_rows import MetricRows, as_matrix, reserve
from coresift.data.row_index import align_to_index, index_labels, row_index
from coresift.dispatch.settings import Settings, current, positive_integer
from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels.distance import TIE, Points, StopCriteria
from coresift.kernels.distance.host import DevicePoints
from coresift.kernels.distance.host.farthest import farthest_in_pools
from coresift.kernels.types import F64Array, I64Array
from coresift.select.constraints import check_size
from coresift.select.diverse.objectives import is_max_sum

NEAREST_PER_PICK = 4  # the default of `among`, divided by k
MAX_LIST_ENTRIES = 2**20  # in the lists of nearest rows of all queries that are searched at once
ENTRY_BYTES = 80  # for each of those entries
PACKING_QUERIES = 100  # preparing the rows takes about as long as this many queries
RESULT_BYTES = 16  # an index and a distance
LABEL_BYTES = 80  # for each entry of a result, while its id is looked up


class _Result(NamedTuple):
    indices: NDArray[np.int64]
    distances: NDArray[np.float64]


class Neighbors(_Result):
    """A pair of `indices` and `distances`, both ``(queries, k)``, padded with −1 and infinity."""

    _ids: NDArray[Any] | None = None

    @property
    def ids(self) -> NDArray[Any]:
        """The labels in a frame's index, or else `indices` again. They are padded with −1, or with None."""
        return self.indices if self._ids is None else self._ids

    def to_frame(self, library: frames.FrameLibrary = "pandas") -> Any:
        """Return a table with one row for each pick, by query and then in order. Padding is left out.

        The columns are ``query`` (its position), ``rank`` (from 1), ``row`` (`indices`), ``id`` and ``distance``.

        Parameters
        ----------
        library : {"pandas", "polars", "pyarrow"}
        """
        is_pick = self.indices >= 0
        queries, ranks = np.nonzero(is_pick)
        columns = {
            "query": queries,
            "rank": ranks + 1,
            "row": self.indices[is_pick],
            "id": self.ids[is_pick],
            "distance": self.distances[is_pick],
        }
        return frames.to_frame(columns, library)


def _labels_of(index: Any, picks: I64Array) -> NDArray[Any]:
    """Look up the picks in a frame's index. Padding is −1 among integers that are never negative, and else None."""
    is_padding = picks < 0
    used, inverse = np.unique(np.maximum(picks, 0), return_inverse=True)
    ids = labels_at(index_labels(index.take(used)), np.where(is_padding, -1, inverse.reshape(picks.shape)))
    if ids.dtype != object and is_padding.any() and index.min() < 0:  # −1 may be the label of a row that was not picked
        return np.where(is_padding, None, ids)  # type: ignore[call-overload, no-any-return]
    return ids


def _as_queries(queries: Any, X: Any) -> Any:
    """Turn one query that is keyed by the names of X's columns, such as ``X.loc[label]``, into a frame of one row.

    A polars or Arrow column becomes an array, and other queries stay as they are.
    """
    if is_positional_column(queries):
        return np.asarray(queries)
    names = column_index(X)
    if names is None or len(names) == 1 or not labels.is_labelled(queries) or np.ndim(queries) == 2:
        return queries
    if not isinstance(queries, Mapping) and not queries.index.isin(names).any():
        return queries.to_numpy()
    values = list(align_to_index(queries, names, "queries", "column of X"))
    if labels.is_pandas(X):
        return type(X)([values], columns=names)
    return frames.to_frame({name: np.array([value]) for name, value in zip(names, values, strict=True)}, "pyarrow")


def _check_rows_and_queries(X: Any, queries: Any, metric: str, settings: Settings) -> tuple[MetricRows, MetricRows]:
    """Return the rows of X and the queries, in memory and in the same space."""
    queries = _as_queries(queries, X)
    if metric == "haversine":
        X, queries = points.all_latitude_first(X=X, queries=queries).values()
    arrays.refuse_reordered(arrays.column_names(X), arrays.column_names(queries), "X and queries")
    X = arrays.as_table(X, "X", lazy=True, on_gpu=metric in points.GPU_METRICS, sparse=True, settings=settings)
    queries = arrays.as_row_or_table(queries, X.shape[1])
    if metric == "precomputed":
        rows = as_matrix(X, settings)
        given = arrays.as_distances(queries, "queries")
        if given.shape[1] != rows.n:
            raise ValueError(
                f"queries must have a distance to each of X's {rows.n:,} rows, but has shape {given.shape}"
            )
        floats = arrays.as_floats(given, "queries")
        return rows, MetricRows(rows.space, Points(floats, np.ones(len(floats)), converted=floats is not given))
    kind, columns, tables = points.as_points(metric, settings, X=X, queries=queries)
    space = points.enclose(kind, columns, tables, settings)
    rows = MetricRows(space, tables[0]).gather(settings)
    return rows, MetricRows(space, tables[1]).gather(reserve(settings, rows.converted_bytes, "the rows of X"))


def _search(
    query_range: range,
    executor: SerialExecutor,
    device_points: DevicePoints,
    queries: Points,
    k: int,
    among: int,
    radius: float,
    summing: bool,
) -> _Result:
    """A task: answer some queries, in batches whose lists of nearest rows fit in memory."""
    list_size = max(among, 2)  # a list of one would not keep the first of equally near rows
    query_bytes = ENTRY_BYTES * list_size + device_points.packed_bytes(1)
    step = max(min(MAX_LIST_ENTRIES // among, device_points.spare // 2 // query_bytes), 1)
    device_points = device_points.beside(step * query_bytes, f"lists of the {among:,} nearest rows")
    result = _Result(np.empty((len(query_range), k), np.int64), np.empty((len(query_range), k)))
    for first in range(0, len(query_range), step):
        batch = query_range[first : first + step]
        distances, nearest = device_points.nearest(
            queries.take(slice(batch.start, batch.stop)), range(len(device_points)), list_size, radius, executor
        )
        distances, nearest = distances[:, :among], nearest[:, :among]

        # Each query's list is one pool, whose first row is the first pick.
        bounds = np.arange(len(batch) + 1) * among
        picks = farthest_in_pools(
            device_points, bounds, nearest.ravel(), bounds[:-1], StopCriteria(k), summing, executor
        ).rows
        result.indices[first : first + step] = picks
        result.distances[first : first + step] = _distances_of(picks, nearest, distances)
        executor.tick(len(batch))
    return result


def _distances_of(picks: I64Array, nearest: I64Array, distances: F64Array) -> F64Array:
    """Look up each query's picks in its list of `nearest` rows, and return their `distances`; infinity for padding."""
    offsets = np.arange(len(nearest))[:, None] * (nearest.max() + 2)  # so that one sorted array serves all queries
    keys = (nearest + offsets).ravel()
    order = np.argsort(keys)
    entries = order[np.searchsorted(keys, picks + offsets, sorter=order).clip(max=len(keys) - 1)]
    return np.where(picks < 0, np.inf, distances.ravel()[entries])


def diverse_neighbors(
    X: Any,
    queries: Any,
    k: int,
    objective: str = "max_min",
    metric: str = "euclidean",
    *,
    among: int | None = None,
    radius: float | None = None,
    device: str | None = None,
    client: Any = None,
) -> Neighbors:
    """For each query, return `k` near rows that are far from each other.

    The first is the query's nearest row. Each next is that of its `among` nearest which is farthest from the picks.

    Parameters
    ----------
    X, queries : array or DataFrame
        For ``"precomputed"``, X is square and symmetric, and `queries` has each query's distances to its rows.
    k : int
    objective : {"max_min", "max_sum"}
        Whether "farthest" goes by the least distance or by the sum.
    metric : str
    among : int, default 4 k
        More gives picks that are farther apart, and farther from the query. With k, they are the plain nearest.
    radius : float, optional
        Leave out the rows that are farther from the query.
    device, client : optional
        As in `config`.

    Returns
    -------
    indices, distances : ndarray
        Of shape ``(queries, k)``: rows of X, and their distances to the query. Where `radius` leaves too few, −1 and
        infinity follow. The pair also has the attribute ``ids``: the rows' labels, if X is a frame with an index.
        Its method ``to_frame(library="pandas")`` returns a table with a row for each pick.

    Examples
    --------
    >>> import coresift as cs
    >>> cs.diverse_neighbors([[1.0], [1.1], [1.2], [-1.5], [9.0]], [[0.0]], 2, among=4)
    Neighbors(indices=array([[0, 3]]), distances=array([[1. , 1.5]]))
    """
    settings = current(device=device, client=client)
    summing = is_max_sum(objective)
    k = positive_integer(k, "k")
    among = NEAREST_PER_PICK * k if among is None else positive_integer(among, "among")
    if among < k:
        raise ValueError(f"among is {among:,}, but must be at least k, {k:,}")
    # The search keeps rows strictly below its radius, so a row at the user's must have a margin.
    radius = math.inf if radius is None else arrays.number(radius, "radius") * (1 + TIE / 1000) + 1e-300
    rows, query_rows = _check_rows_and_queries(X, queries, arrays.choice(metric, "metric", points.METRICS), settings)
    check_size(k, rows.n, noun="rows")

    index = row_index(X, settings)
    n_queries = query_rows.n
    purpose = f"{k:,} neighbours for each of {n_queries:,} queries"
    settings = reserve(settings, query_rows.converted_bytes + RESULT_BYTES * n_queries * k, purpose)
    if index is not None:
        settings.require(rows.converted_bytes + LABEL_BYTES * n_queries * k, purpose)

    with rows.open_executor(settings, rows.n * (n_queries + PACKING_QUERIES)) as executor, executor.progress(n_queries):
        n_parts = min(executor.count_workers(rows.seconds(rows.n * n_queries), 1), n_queries)
        by_part = executor.map(
            _search,
            [range(n_queries * i // n_parts, n_queries * (i + 1) // n_parts) for i in range(n_parts)],
            all_threads=True,
            device_points=executor.broadcast(rows, DevicePoints),
            queries=executor.broadcast(query_rows.points),
            k=k,
            among=min(among, rows.n),
            radius=radius,
            summing=summing,
        ).collect()
    result = Neighbors(*(by_part[0] if len(by_part) == 1 else map(np.concatenate, zip(*by_part, strict=True))))
    result._ids = None if index is None else _labels_of(index, result.indices)
    return result
