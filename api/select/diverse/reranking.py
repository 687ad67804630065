"""`rerank`: checks one query's candidates or a batch's, and orders them on the host's threads."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift import dispatch
from coresift.data import arrays, points
from coresift.data.errors import InputError, Option
from coresift.data.metric_rows import as_matrix
from coresift.data.row_index import align_to_index, row_index
from coresift.data.sparse_points import without_empty_columns
from coresift.dispatch.settings import Settings, current, positive_integer
from coresift.kernels.distance import Metric, Points
from coresift.kernels.distance.host.reranking import DPP, GIST, MMR, Candidates, lengths_of, order, order_all
from coresift.kernels.types import I64Array

METHODS = {"mmr": MMR, "dpp": DPP, "gist": GIST}
PLAIN_METRICS = {name: Metric[name.upper()] for name in points.GPU_METRICS}  # their rows need no encoding
MAX_PLAIN_ROWS = 2**12  # more are not worth a shortcut, and their memory has to be counted
CANDIDATE_BYTES = 64  # its score, its scale, its rank and its state


def _plain(X: Any, scores: Any, metric: str) -> Candidates | None:
    """A shortcut for a service's calls, which take less time than the general checks. Return None if in any doubt."""
    if type(X) is not np.ndarray or type(scores) is not np.ndarray or metric not in PLAIN_METRICS:
        return None
    if X.ndim != 2 or X.dtype not in (np.float32, np.float64) or not X.flags.c_contiguous:
        return None
    n, columns = X.shape
    if not (0 < n <= MAX_PLAIN_ROWS and columns) or scores.shape != (n,) or scores.dtype.kind != "f":
        return None
    lengths, scores = lengths_of(X), scores.astype(np.float64)
    if not lengths.max() + np.abs(scores).max() <= arrays.MAX_MAGNITUDE or (metric == "cosine" and not lengths.all()):
        return None
    rows = X, 1 / lengths if metric == "cosine" else lengths  # only cosine reads a scale
    return Candidates(PLAIN_METRICS[metric], columns, rows, scores, np.array([0, n]))


def _is_batch(X: Any, scores: Any) -> bool:
    if isinstance(scores, list | tuple):
        return len(scores) > 0 and np.ndim(scores[0]) > 0
    return len(getattr(X, "shape", ())) == 3 or (isinstance(X, list | tuple) and np.ndim(X[:1] and X[0]) == 2)


def _count(table: Any) -> int:
    return int(table.shape[0]) if arrays.is_sparse(table) else len(table)


def _joined(X: Any, scores: Any) -> tuple[Any, Any, I64Array]:
    """Return the tables and the scores of a batch as one of each, and the bounds of each query's."""
    if len(X) != len(scores):
        raise ValueError(f"X has candidates for {len(X):,} queries, but scores has {len(scores):,}")
    if len(getattr(X, "shape", ())) == 3 and not isinstance(scores, list | tuple):
        X, scores = arrays.on_host(X, "X"), arrays.on_host(scores, "scores")
        if scores.shape != X.shape[:2]:
            raise ValueError(f"scores must have shape {X.shape[:2]}, one for each row of X, not {scores.shape}")
        return X.reshape(-1, X.shape[2]), scores.ravel(), np.arange(len(X) + 1) * X.shape[1]
    tables, columns = [], []
    for query, (table, own) in enumerate(zip(X, scores, strict=True)):
        if len(own) or _count(table):
            tables.append(arrays.as_table(table, f"X[{query}]"))
            own = align_to_index(own, row_index(table), f"scores[{query}]", "candidate")
            columns.append(arrays.as_column(own, f"scores[{query}]", len(tables[-1]), "candidate", signed=True))
            if tables[-1].shape[1] != tables[0].shape[1]:
                raise ValueError(
                    f"X[{query}] has {tables[-1].shape[1]} columns, and those before it {tables[0].shape[1]}"
                )
    current().require(sum(table.nbytes for table in tables), "joining the candidates of all queries")
    bounds = np.cumsum([0, *map(_count, X)])
    return (np.vstack(tables), np.concatenate(columns), bounds) if tables else ([], [], bounds)


def _checked(X: Any, scores: Any, metric: str, is_batch: bool, settings: Settings) -> Candidates:
    if is_batch and metric == "precomputed":
        raise InputError(Option("metric", metric), " takes one query at a time")
    X, scores, bounds = _joined(X, scores) if is_batch else (X, scores, None)
    if hasattr(scores, "__len__") and not len(scores) and not _count(X):
        empty = np.empty(0)
        return Candidates(
            Metric.EUCLIDEAN, 1, (empty[:, None], empty), empty, np.zeros(2, int) if bounds is None else bounds
        )
    if metric == "precomputed":
        kind, columns, rows = Metric.GIVEN, 0, as_matrix(X, settings).points
    else:
        table = arrays.as_table(X, "X", sparse=True, settings=settings) if metric != "haversine" else X
        table = without_empty_columns(table)[0] if metric not in ("hamming", "haversine") else table
        kind, columns, (rows,) = points.as_points(metric, settings, X=table)
    assert isinstance(rows, Points)
    settings.require(CANDIDATE_BYTES * len(rows) + rows.converted * rows.nbytes, f"reranking {len(rows):,} candidates")
    scores = align_to_index(scores, row_index(X, settings), "scores", "row of X")
    scores = arrays.as_column(scores, "scores", len(rows), "row of X", signed=True)
    rows = points.on_host(rows)
    return Candidates(
        kind, columns, (rows.rows, rows.scale), scores, np.array([0, len(rows)]) if bounds is None else bounds
    )


def rerank(
    X: Any, scores: Any, k: int, method: str = "mmr", diversity: float = 0.5, metric: str = "cosine"
) -> NDArray[np.int64]:
    """Return the positions of `k` candidates that score well and are unlike each other, best first.

    The first is the one with the highest score. It always runs on the CPU.

    Parameters
    ----------
    X : array or DataFrame
        A row for each candidate. For a batch of queries, a 3-D array or a list of such tables.
    scores : array or Series
        Each candidate's relevance; higher is better. They should vary about as much as the distances do.
    k : int
        With fewer candidates, all are returned.
    method : {"mmr", "dpp", "gist"}
        Maximal marginal relevance, the greedy determinantal point process, or the set with the best sum of its mean
        score and its least distance.
    diversity : float, default 0.5
        From 0, for the order of the scores, to 1, for diversity alone.
    metric : str

    Returns
    -------
    ndarray
        For a batch, a row for each query, padded with −1.

    Examples
    --------
    >>> import coresift as cs
    >>> cs.rerank([[1, 0], [1, 0.01], [0, 1]], scores=[0.9, 0.8, 0.5], k=2)
    array([0, 2])
    """
    k = positive_integer(k, "k")
    code = METHODS[arrays.choice(method, "method", METHODS)]
    metric = arrays.choice(metric, "metric", points.METRICS)
    weight = arrays.number(diversity, "diversity")
    if weight > 1:
        raise InputError(Option("diversity"), f" must be from 0 to 1, but is {weight:g}")
    if candidates := _plain(X, scores, metric):
        out = np.empty((1, min(k, len(X))), np.int64)
        order(candidates, candidates.bounds, len(X), code, weight, out)
        return out.ravel()

    settings, is_batch = current(), _is_batch(X, scores)
    checked = _checked(X, scores, metric, is_batch, settings)
    n_queries, most = len(checked.bounds) - 1, int(np.diff(checked.bounds).max(initial=0))
    k = min(k, most)
    n_factors = most * min(settings.thread_count, n_queries) if code == DPP else 0
    settings.require(8 * k * (n_queries + n_factors), f"picking {k:,} of {most:,} candidates")
    with dispatch.host_threads(settings) as pool:
        out = order_all(checked, k, code, weight, pool)
    return out if is_batch else out[0]
