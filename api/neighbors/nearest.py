"""`nearest_neighbors`: checks the arguments, and chooses among all pairs, `pruned` cells and `probing`."""

import math
from typing import Any, NamedTuple

import numpy as np

from coresift.data import arrays
from coresift.data.errors import InputError, Option
from coresift.data.metric_rows import MetricRows, reserve
from coresift.data.row_index import row_index
from coresift.dispatch.settings import Settings, current, flag, positive_integer
from coresift.kernels.distance import tree_pays
from coresift.kernels.distance.sparse_rows import SparsePoints
from coresift.neighbors import cells, probing, pruned
from coresift.neighbors.direct import direct_distances, nearest_of
from coresift.neighbors.queries import rows_and_queries, within_of
from coresift.neighbors.result import Lists, Neighbors, as_neighbors
from coresift.neighbors.searcher import open_searcher, reserve_result

METHODS = ("exact", "approximate")
DEFAULT_RECALL = 0.95
MIN_GROUPED_ROWS = 2**14  # fewer are searched in less time than their cells take to make
MIN_QUERIES_PER_CELL = 40  # making the cells costs as much as a few queries for each
TYPICAL_PROBES = 32
MAX_TREE_ROWS = 2**21  # more are searched in so many slabs, each with its own tree, that cells are faster
TREE_ROW_BYTES = 2**9  # and so are fewer under a memory limit that leaves less for each
TREE_PAIRS = 4096  # a descent takes about as long as filtering so many rows


class Effort(NamedTuple):
    """How hard a search tries."""

    recall: float = 1.0
    """1 for an exact search."""
    seed: int = 0
    max_probes: float = math.inf
    """Where the recall would take more, it is given up."""


def effort_of(method: Any, recall: Any, default_recall: float, random_state: Any) -> Effort:
    """Check the options `method`, `recall` and `random_state`."""
    seed = arrays.seed_of(random_state)
    if arrays.choice(method, "method", METHODS) == "exact":
        if recall is not None:
            raise InputError(Option("recall"), " is for ", Option("method", "approximate"))
        return Effort(seed=seed)
    recall = default_recall if recall is None else arrays.number(recall, "recall", positive=True)
    if recall > 1:
        raise InputError(Option("recall"), f" must be at most 1, but is {recall:g}")
    return Effort(recall, seed)


def cells_pay(rows: MetricRows, queries: MetricRows) -> bool:
    has_queries = queries.n >= MIN_QUERIES_PER_CELL * cells.count_cells(rows.n)
    return has_queries and rows.n >= MIN_GROUPED_ROWS and not (rows.is_matrix or isinstance(rows.points, SparsePoints))


def suits_tree(rows: MetricRows, queries: MetricRows, k: int, settings: Settings) -> bool:
    """Return whether a CPU would do an exact search best on a k-d tree."""
    if isinstance(rows.points, SparsePoints):
        return False
    has_room = rows.n <= min(MAX_TREE_ROWS, (settings.memory_limit or math.inf) / TREE_ROW_BYTES)
    return has_room and tree_pays(rows.space, queries.n, rows.n, max(k, 2))


def find(
    rows: MetricRows, queries: MetricRows, k: int, within: float, effort: Effort, settings: Settings
) -> tuple[Lists, float]:
    """Return each query's `k` nearest rows below the distance `within`, and the recall. `queries` may be `rows`."""
    if not cells_pay(rows, queries):
        with open_searcher(rows, queries, settings) as searcher, searcher.executor.progress(queries.n):
            return searcher.exact(k, within), 1.0

    if effort.recall == 1 and suits_tree(rows, queries, k, settings):
        with open_searcher(rows, queries, settings, TREE_PAIRS / rows.n) as searcher:
            if searcher.executor.device.gpu is None:
                with searcher.executor.progress(queries.n):
                    return searcher.exact(k, within), 1.0

    rng = np.random.default_rng(effort.seed)
    centres = cells.choose_centres(rows, rng, settings)
    settings = reserve(settings, cells.ROW_BYTES * (rows.n + queries.n) + centres.nbytes, "grouping the rows")
    share = 1 if effort.recall == 1 else min(TYPICAL_PROBES / len(centres), 1)
    with open_searcher(rows, queries, settings, share) as searcher:
        grouping = cells.group(searcher.of_rows(), centres)
        if effort.recall < 1:
            sample = probing.Sample(searcher, k, within, rng)
            n_probes = int(min(sample.probes_for(effort.recall, centres, grouping), effort.max_probes))
            if n_probes < len(centres):
                with searcher.executor.progress(queries.n):
                    lists = probing.search(searcher, centres, grouping, n_probes, k, within)
                return lists, sample.recall_of(lists)
        of_queries = grouping if queries is rows else cells.group(searcher, centres)
        plan = pruned.Plan(rows.space, centres, grouping, of_queries, k, within)
        with searcher.executor.progress(queries.n):
            return pruned.search(searcher, plan) if plan.pays() else searcher.exact(k, within), 1.0


def _without_self(lists: Lists) -> Lists:
    """Drop each row from its own list, or the last entry where equal rows have kept it out."""
    n, k = lists.indices.shape
    is_kept = lists.indices != np.arange(n)[:, None]
    is_kept[is_kept.all(axis=1), -1] = False
    return Lists(*(column[is_kept].reshape(n, k - 1) for column in lists))


def nearest_neighbors(
    X: Any,
    k: int,
    queries: Any = None,
    metric: str = "euclidean",
    method: str = "exact",
    *,
    radius: float | None = None,
    recall: float | None = None,
    include_self: bool = False,
    random_state: int | np.random.Generator | None = 0,
    device: str | None = None,
    client: Any = None,
) -> Neighbors:
    """Return the `k` nearest rows of `X` for each query, or for each row of `X`.

    Distances are exact under both methods. In an exact search, the first of equally near rows comes first.

    Parameters
    ----------
    X, queries : array or DataFrame
        For ``"precomputed"``, X is square and symmetric, and `queries` has each query's distances to its rows.
    k : int
    metric : str
    method : {"exact", "approximate"}
        ``"approximate"`` groups the rows by k-means, and searches only each query's nearest groups. It is exact where
        that is as fast.
    radius : float, optional
        Leave out the rows that are farther from the query.
    recall : float, default 0.95
        For ``"approximate"``: the share of the true neighbours to find.
    include_self : bool, default False
        Without `queries`: whether a row may be on its own list.
    random_state : int, Generator or None
    device, client : optional
        As in `config`.

    Returns
    -------
    indices, distances : ndarray
        Of shape ``(queries, k)``, nearest first. Where `radius` leaves too few, −1 and infinity follow. The pair also
        has ``recall``, as measured on a sample of the queries, and ``ids``: the rows' labels, if X is a frame with an
        index. ``to_frame(library="pandas")`` makes a table of it, and ``to_sparse()`` a matrix of distances.

    Examples
    --------
    >>> import coresift as cs
    >>> cs.nearest_neighbors([[0], [1], [3], [9]], 1).indices.tolist()
    [[1], [0], [1], [2]]
    >>> cs.nearest_neighbors([[0], [1], [3], [9]], 2, queries=[[7]])
    Neighbors(indices=array([[3, 2]]), distances=array([[2., 4.]]))
    """
    settings = current(device=device, client=client)
    k = positive_integer(k, "k")
    effort = effort_of(method, recall, DEFAULT_RECALL, random_state)
    within = within_of(radius)
    drops_self = not flag(include_self, "include_self") and queries is None
    size = k + drops_self
    matrix = direct_distances(X, X if queries is None else queries, metric, settings) if effort.recall == 1 else None
    if matrix is not None and size <= len(X):
        lists = nearest_of(matrix, size, within)
        return as_neighbors(_without_self(lists) if drops_self else lists, len(X), None)
    rows, query_rows = rows_and_queries(X, queries, metric, settings)
    if size > rows.n:
        others = " other" if drops_self else ""
        raise InputError(Option("k"), f" is {k:,}, but there are only {rows.n - drops_self:,}{others} rows")
    index = row_index(X, settings)
    settings = reserve_result(rows, query_rows, 2 * size, index is not None, settings)  # with one copy
    lists, found_recall = find(rows, query_rows, size, within, effort, settings)
    return as_neighbors(_without_self(lists) if drops_self else lists, rows.n, index, found_recall)
