"""Small jobs that between them run the kernels for rows. Most are compiled for each metric and type of float."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

import coresift as cs
from coresift.cluster.balanced import WITH_MEANS
from coresift.kernels.distance.sparse_rows import METRICS as SPARSE_METRICS

SHAPES = (6000, 2), (2000, 16), (1500, 128), (1500, 300)  # trees, filters and bytes each take over at their own width


def _tables(metric: str) -> list[Any]:
    rng = np.random.default_rng(0)
    if metric == "precomputed":
        tables = [np.abs(np.subtract.outer(*[rng.random(300)] * 2))]
    else:
        tables = [rng.random(shape) for shape in (SHAPES[:1] if metric == "haversine" else SHAPES)]
    if metric in ("hamming", "jaccard"):
        return [tables[1] < 0.5, *([] if metric == "jaccard" else [(3 * tables[1]).round()])]
    return [table.astype(dtype) for table in tables for dtype in (np.float32, np.float64)]


def _with_metric(metric: Any) -> None:
    tables = _tables(metric)
    if metric.upper() in [own.name for own in SPARSE_METRICS]:
        tables.append(scipy.sparse.csr_array(np.eye(200) + np.eye(200, k=1)))
    for X in tables:
        _ = cs.maximize(cs.FacilityLocation(X, metric), 40).counts
        cs.farthest_points(X, 40, metric)
        for objective in ("max_min", "max_sum"):
            cs.diversify(X, 4, objective, metric, effort=1)
        few = X if metric == "precomputed" else X[:300]
        cs.maximize(cs.GraphCut(few, metric), 3)
        for objective in ("kmeans", "kmedian", "kcenter")[metric not in WITH_MEANS :]:
            cs.BalancedClustering(20, objective, metric, n_init=1, max_iter=2).fit(X)
        if metric == "precomputed":
            continue
        for method in ("exact", "approximate"):
            cs.nearest_neighbors(X, 3, metric=metric, method=method)
        cs.nearest_neighbors(X, 3, queries=X[:1], metric=metric)
        cs.deduplicate(X, 0.01, metric)
        if metric in ("euclidean", "cosine"):
            for k in (8, 70):
                cs.KMeans(k, metric=metric, n_init=1, max_iter=3).fit(X).predict(few)
            for method in ("mmr", "dpp", "gist"):
                cs.rerank(few, np.linspace(0, 1, few.shape[0]), 3, method, metric=metric)


def _without_metric() -> None:
    for X in _tables("euclidean")[2:4]:
        for f in (cs.Coverage(X > 0.8), cs.FeatureBased(X), cs.LogDet(X)):
            cs.maximize(f, 8, fill=True)
        cs.BalancedClustering(3, capacity=150, n_init=1, max_iter=2).fit(X[:200], demand=1 + np.arange(200) % 3)
    cs.maximize(cs.Coverage([{1, 2}, {2, 3}]), 1)


def jobs(metrics: list[str]) -> dict[str, Callable[[], None]]:
    own = {f"rows under {metric}": functools.partial(_with_metric, metric) for metric in metrics}
    return {**own, "sets, features and loads": _without_metric}
