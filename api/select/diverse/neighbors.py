"""`diverse_neighbors`."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.data import arrays, labels, points
from coresift.data.ids import labels_at
from coresift.dispatch.settings import Settings, current, positive_integer
from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels.distance import TIE, Points, Stops
from coresift.kernels.distance.host import DevicePoints
from coresift.kernels.distance.host.farthest import in_pools
from coresift.kernels.types import F64Array, I64Array
from coresift.select.diverse.rows import OBJECTIVES, MetricRows, after_spending, as_matrix
from coresift.select.result import by_index, index_labels, row_index

NEAREST_PER_PICK = 4
LIST_ENTRIES = 2**20  # for the queries that are searched at once
ENTRY_BYTES = 80
RESULT_BYTES = 16  # an index and a distance
LABEL_BYTES = 80  # for each entry of a result, while its id is looked up


class _Lists(NamedTuple):
    indices: NDArray[np.int64]
    distances: NDArray[np.float64]


class Neighbors(_Lists):
    """A pair of `indices` and `distances`, both ``(queries, k)``, padded with −1 and infinity."""

    _ids: NDArray[Any] | None = None

    @property
    def ids(self) -> NDArray[Any]:
        """The labels in a frame's index, or else `indices` again. They are padded with −1, or with None."""
        return self.indices if self._ids is None else self._ids


def _ids(index: Any, indices: I64Array) -> NDArray[Any]:
    used, places = np.unique(np.maximum(indices, 0), return_inverse=True)
    ids = labels_at(index_labels(index.take(used)), np.where(indices < 0, -1, places.reshape(indices.shape)))
    if ids.dtype != object and (indices < 0).any() and index.min() < 0:  # −1 may be the label of a row that is not here
        return np.where(indices < 0, None, ids)  # type: ignore[call-overload, no-any-return]
    return ids


def _as_query(row: Any, X: Any) -> Any:
    """Return a Series or mapping with a value for each column of X, such as ``X.loc[label]``, as a frame of one row."""
    if not hasattr(X, "iloc") or X.ndim != 2 or X.shape[1] == 1 or not labels.is_labelled(row) or np.ndim(row) == 2:
        return row
    if not isinstance(row, Mapping) and not row.index.isin(X.columns).any():
        return row.to_numpy()
    values = by_index(row, X.columns, "queries", "column of X")
    return type(X)([list(values)], columns=X.columns)


def _as_rows(X: Any, queries: Any, metric: str, settings: Settings) -> tuple[MetricRows, MetricRows]:
    queries = _as_query(queries, X)
    if metric == "haversine":
        X, queries = points.all_latitude_first(X=X, queries=queries).values()
    arrays.refuse_reordered(arrays.column_names(X), arrays.column_names(queries), "X and queries")
    X = arrays.as_table(X, "X", lazy=True, on_card=metric in points.ON_CARD, sparse=True)
    queries = arrays.as_row_or_table(queries, X.shape[1])
    if metric == "precomputed":
        rows, given = as_matrix(X), arrays.as_distances(queries, "queries")
        if given.shape[1] != rows.n:
            raise ValueError(
                f"queries must have a distance to each of X's {rows.n:,} rows, but has shape {given.shape}"
            )
        floats = arrays.as_floats(given, "queries")
        return rows, MetricRows(rows.space, Points(floats, np.ones(len(floats)), converted=floats is not given))
    kind, columns, tables = points.as_points(metric, X=X, queries=queries)
    space = points.enclose(kind, columns, tables, settings)
    rows = MetricRows(space, tables[0]).loaded(settings)
    return rows, MetricRows(space, tables[1]).loaded(after_spending(settings, rows.converted_bytes, "the rows of X"))


def _search(
    numbers: range,
    run: SerialExecutor,
    ground: DevicePoints,
    queries: Points,
    k: int,
    size: int,
    within: float,
    summing: bool,
) -> _Lists:
    query_bytes = ENTRY_BYTES * max(size, 2) + ground.packed_bytes(1)
    step = max(min(LIST_ENTRIES // size, ground.spare // 2 // query_bytes), 1)
    ground = ground.beside(step * query_bytes, f"lists of the {size:,} nearest rows")
    found = _Lists(np.empty((len(numbers), k), np.int64), np.empty((len(numbers), k)))
    for first in range(0, len(numbers), step):
        some = numbers[first : first + step]
        distances, near = ground.nearest(
            queries.take(slice(some.start, some.stop)), range(len(ground)), max(size, 2), within, run
        )
        distances, near = distances[:, :size], near[:, :size]  # a list of one would not keep the first of equals
        bounds = np.arange(len(some) + 1) * size
        picks = in_pools(ground, bounds, near.ravel(), bounds[:-1], Stops(k), summing, run).rows
        found.indices[first : first + step], found.distances[first : first + step] = picks, _of(picks, near, distances)
        run.tick(len(some))
    return found


def _of(picks: I64Array, near: I64Array, distances: F64Array) -> F64Array:
    """Look each query's picks up in its list."""
    offsets = np.arange(len(near))[:, None] * (near.max() + 2)
    order = np.argsort(keys := (near + offsets).ravel())
    places = order[np.searchsorted(keys, picks + offsets, sorter=order).clip(max=len(keys) - 1)]
    return np.where(picks < 0, np.inf, distances.ravel()[places])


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

    Examples
    --------
    >>> import coresift as cs
    >>> cs.diverse_neighbors([[1.0], [1.1], [1.2], [-1.5], [9.0]], [[0.0]], 2, among=4)
    Neighbors(indices=array([[0, 3]]), distances=array([[1. , 1.5]]))
    """
    settings, summing = (
        current(device=device, client=client),
        arrays.choice(objective, "objective", OBJECTIVES) == "max_sum",
    )
    k, within = positive_integer(k, "k"), math.inf
    size = NEAREST_PER_PICK * k if among is None else positive_integer(among, "among")
    if size < k:
        raise ValueError(f"among is {size:,}, but must be at least k, {k:,}")
    if radius is not None:
        within = arrays.number(radius, "radius") * (1 + TIE / 1000) + 1e-300
    rows, asked = _as_rows(X, queries, arrays.choice(metric, "metric", points.METRICS), settings)
    if k > rows.n:
        raise ValueError(f"k is {k:,}, but there are only {rows.n:,} rows")
    index, purpose = row_index(X), f"{k:,} neighbours for each of {asked.n:,} queries"
    settings = after_spending(settings, asked.converted_bytes + RESULT_BYTES * asked.n * k, purpose)
    if index is not None:
        settings.require(rows.converted_bytes + LABEL_BYTES * asked.n * k, purpose)
    with rows.opened(settings, rows.n * (asked.n + 100)) as run, run.progress(asked.n):
        shards = min(run.shards(rows.seconds(rows.n * asked.n), 1), asked.n)
        parts = [range(asked.n * i // shards, asked.n * (i + 1) // shards) for i in range(shards)]
        shared = {"ground": run.replicate(rows, DevicePoints), "queries": run.replicate(asked.points)}
        found = run.each(_search, parts, **shared, k=k, size=min(size, rows.n), within=within, summing=summing)
    result = Neighbors(*(found[0] if len(found) == 1 else map(np.concatenate, zip(*found, strict=True))))
    result._ids = None if index is None else _ids(index, result.indices)
    return result
