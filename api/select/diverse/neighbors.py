"""`diverse_neighbors`: for each query, find its nearest rows exactly, and then pick farthest points among them."""

import functools
from typing import Any

import numpy as np

from coresift.data.row_index import row_index
from coresift.dispatch.settings import current, positive_integer
from coresift.kernels.distance import Points, StopCriteria
from coresift.kernels.distance.host import DevicePoints
from coresift.kernels.distance.host.farthest import farthest_in_pools
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.types import F64Array, I64Array
from coresift.neighbors.queries import rows_and_queries, within_of
from coresift.neighbors.result import Lists, Neighbors, as_neighbors
from coresift.neighbors.searcher import exact_lists, open_searcher, reserve_result
from coresift.select.constraints import check_size
from coresift.select.diverse.objectives import is_max_sum

NEAREST_PER_PICK = 4  # the default of `among`, divided by k


def _diverse(
    device_points: DevicePoints,
    queries: Points,
    thread_pool: ThreadPool,
    k: int,
    among: int,
    within: float,
    summing: bool,
) -> Lists:
    """Each query's list of nearest rows is one pool, whose first row is the first pick."""
    nearest, distances = exact_lists(device_points, queries, thread_pool, among, within)
    bounds = np.arange(len(queries) + 1) * among
    picks = farthest_in_pools(
        device_points, bounds, nearest.ravel(), bounds[:-1], StopCriteria(k), summing, thread_pool
    ).rows
    return Lists(picks, _distances_of(picks, nearest, distances))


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
    within = within_of(radius)
    rows, query_rows = rows_and_queries(X, queries, metric, settings)
    check_size(k, rows.n, noun="rows")
    among = min(among, rows.n)
    index = row_index(X, settings)
    settings = reserve_result(rows, query_rows, k, index is not None, settings)
    with open_searcher(rows, query_rows, settings) as searcher, searcher.executor.progress(query_rows.n):
        answer = functools.partial(_diverse, k=k, among=among, within=within, summing=summing)
        lists = searcher.answer_all(answer, k, among, rows.n)
    return as_neighbors(lists, rows.n, index)
