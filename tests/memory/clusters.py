"""The rows of the table of memory for clusters."""

import numpy as np
import scipy.spatial.distance

import coresift as cs
from tests.memory.inputs import ROWS
from tests.memory.measure import Call


def _only(*forms):
    return {form: ROWS[form] for form in forms}


def _kmeans(k=3, **options):
    return cs.KMeans(k, n_init=1, max_iter=2, **options)


def _balanced(k=3, *args, **options):
    return cs.BalancedClustering(k, *args, **{"n_init": 1, "max_iter": 2} | options)


def _fitted(model):
    return lambda x, folder: (model.fit(x[:30]), x)


def _with_loads(x, folder):
    return x, np.arange(len(x)) % 5 + 1


def _packed(**options):
    return lambda given: _balanced(capacity=1.1 * len(given[0]), **options).fit(given[0], demand=given[1])


def _matrix(size, folder):
    x = np.random.default_rng(0).random((max(int((size / 8) ** 0.5), 30), 2))
    return scipy.spatial.distance.cdist(x, x)


def _medoids(objective, x):
    return _balanced(3, objective, "precomputed" if x.dtype == np.float64 else "euclidean", n_init=2).fit(x)


def _fitted_on_matrix(x, folder):
    return _balanced(3, "kmedian", "precomputed", max_iter=1).fit(x), x


MATRIX = {"matrix": _matrix}
HEAVY_TAILS = {"lognormal": lambda size, folder: np.random.default_rng(0).lognormal(0, 2, (size // 64, 2))}
TIES = {"equal": lambda size, folder: np.ones((size // 256, 4), np.float32)}
PLACES = {"degrees": lambda size, folder: ROWS["tall"](size, folder)[:, :2] / 3}
SHORT = _only("wide", "mapped")  # the start of medoids takes a matrix of up to 1,500² distances

CALLS = {
    "KMeans.fit": Call(ROWS, lambda x: _kmeans().fit(x)),
    "KMeans.fit by k-means||": Call(_only("wide", "mapped"), lambda x: _kmeans(8, init="k-means||").fit(x)),
    "KMeans.fit from random rows, with weights": Call(
        _only("tall"), lambda given: _kmeans(init="random").fit(given[0], sample_weight=given[1]), _with_loads
    ),
    "KMeans.fit with many centres": Call(_only("wide"), lambda x: _kmeans(min(len(x), 25), init="random").fit(x)),
    "KMeans.fit with empty clusters": Call(_only("tall"), lambda x: _kmeans(init=np.zeros((3, 4))).fit(x)),
    "KMeans.predict": Call(ROWS, lambda given: given[0].predict(given[1]), _fitted(_kmeans())),
    "KMeans.score": Call(_only("mapped"), lambda given: given[0].score(given[1]), _fitted(_kmeans())),
    "KMeans.transform": Call(ROWS, lambda given: given[0].transform(given[1]), _fitted(_kmeans())),
    "BalancedClustering.fit": Call(ROWS, lambda x: _balanced().fit(x)),
    "BalancedClustering.fit with restarts": Call(_only("tall", "mapped"), lambda x: _balanced(8, n_init=4).fit(x)),
    "BalancedClustering.fit on heavy tails and ties": Call(HEAVY_TAILS | TIES, lambda x: _balanced(30).fit(x)),
    "BalancedClustering.fit on the sphere": Call(PLACES, lambda x: _balanced(metric="haversine").fit(x)),
    "BalancedClustering.fit with demands": Call(_only("tall"), _packed(), _with_loads),
    "BalancedClustering.fit of medians": Call(SHORT | MATRIX, lambda x: _medoids("kmedian", x)),
    "BalancedClustering.fit of centres": Call(SHORT | MATRIX, lambda x: _medoids("kcenter", x)),
    "BalancedClustering.fit by core-sets": Call(ROWS, lambda x: _balanced(method="coreset").fit(x)),
    "BalancedClustering.fit by core-sets of centres": Call(
        _only("tall", "mapped"), lambda x: _balanced(3, "kcenter", method="coreset", coreset_size=16).fit(x)
    ),
    "BalancedClustering.fit by core-sets, with demands": Call(_only("tall"), _packed(method="coreset"), _with_loads),
    "BalancedClustering.predict": Call(ROWS, lambda given: given[0].predict(given[1]), _fitted(_balanced())),
    "BalancedClustering.predict from distances": Call(
        MATRIX, lambda given: given[0].predict(given[1]), _fitted_on_matrix
    ),
}
