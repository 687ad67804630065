"""Neighbours, selection, diversity and clusters, from a NumPy array."""

import functools

import faiss
import fpsample
import numpy as np
import pyversity
import sklearn.cluster
import submodlib
from k_means_constrained import KMeansConstrained
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist, pdist
from sklearn.metrics.pairwise import euclidean_distances

import coresift as cs
from bench import rows
from bench.gaps import Case, as_good, close, of_size, same

K = 10


def tree_search(x, queries):
    return KDTree(x).query(queries, K, workers=faiss.omp_get_max_threads() if len(queries) > 1000 else 1)[0]


def first_of_each(x, radius):
    kept = np.ones(len(x), bool)
    pairs = KDTree(x).query_pairs(radius, output_type="ndarray")
    for first, second in pairs[np.argsort(pairs[:, 0])].tolist():
        kept[second] &= not kept[first]
    return np.flatnonzero(kept)


def neighbours(size):
    n = of_size(size, 100, 5000)
    x = rows.clustered(n, 48, 30, seed=5)
    for name, queries in {"all rows": x, "one query": x[:1] + 1, "50 queries": x[:50] + 1}.items():
        yield Case(
            f"nearest_neighbors, {name}",
            lambda queries=queries: cs.nearest_neighbors(x, K, queries).distances ** 2,
            {"faiss": lambda queries=queries: faiss.knn(queries, x, K)[0]},
            lambda ours, theirs: close(ours, theirs, 1e-3),
        )
    for columns in (2, 3):
        few = rows.clustered(of_size(size, 100, 20_000), columns, 30, seed=5).astype(float)
        yield Case(
            f"nearest_neighbors, {columns} columns",
            lambda few=few: cs.nearest_neighbors(few, K, include_self=True).distances,
            {"SciPy": lambda few=few: tree_search(few, few)},
        )
    yield Case(
        "deduplicate, 3 columns",
        lambda: cs.deduplicate(few, 0.1).kept,
        {"SciPy": lambda: first_of_each(few, 0.1)},
        same,
    )
    copies = np.vstack([x[: n // 2], x[: n // 10] + 0.01])

    def by_range_search():
        index = faiss.IndexFlatL2(x.shape[1])
        index.add(copies)
        bounds, _, near = index.range_search(copies, 1.0)
        return np.flatnonzero(np.minimum.reduceat(near, bounds[:-1].astype(int)) == np.arange(len(copies)))

    yield Case("deduplicate", lambda: cs.deduplicate(copies, 1.0).kept, {"faiss": by_range_search}, same)


def greedy(gains_of, state, add):
    picks = []
    for _ in range(K):
        gains = gains_of(state)
        gains[picks] = -np.inf
        picks.append(gains.argmax())
        state = add(state, picks[-1])
    return picks


def facility_greedy(x, queries=None, reach=None):
    distances = euclidean_distances(x, queries)
    reach = reach or distances.max()
    bonus = 0 if queries is None else reach - distances.min(axis=1)
    return greedy(
        lambda nearest: bonus - np.minimum(distances, nearest).sum(axis=1),
        reach,
        lambda nearest, pick: np.minimum(nearest, distances[pick]),
    )


def cut_greedy(similarity):
    gains = similarity.sum(axis=1) - 0.5 * similarity.diagonal()
    return greedy(np.copy, gains, lambda gains, pick: gains - similarity[pick])


def determinant_greedy(x):
    factor, left, picks = np.zeros((K, len(x))), np.full(len(x), 2.0), []
    for step in range(K):
        picks.append(pick := left.argmax())
        kernel = np.exp(-cdist(x[[pick]], x, "sqeuclidean")[0] / (2 * 20**2))
        factor[step] = (kernel - factor[:, pick] @ factor) / np.sqrt(left[pick])
        left -= factor[step] ** 2
        left[pick] = -np.inf
    return picks


class Roots:
    """A `SetFunction`: the sum of the square roots of the columns' totals."""

    def __init__(self, x):
        self.x, self.n = x.astype(float), len(x)

    def gains(self, selected, candidates):
        total = self.x[selected].sum(axis=0)
        return np.sqrt(self.x[candidates] + total).sum(axis=1) - np.sqrt(total).sum()


def selection(size):
    x, scores = rows.clustered(of_size(size, 100, 1000), 24, 30, seed=6), rows.gaussian(of_size(size, 100, 10**5), 1)
    tall = np.abs(rows.clustered(of_size(size, 100, 20_000), 24, 30, seed=6))
    baskets = rows.baskets(of_size(size, 100, 20_000), of_size(size, 50, 3000), seed=6)
    sets = [set(row) for row in baskets.tolil().rows]
    similarity = np.exp(-euclidean_distances(x[:5000]) / 20)

    def lazy_cover():
        f = submodlib.SetCoverFunction(len(sets), sets, baskets.shape[1])
        return [pick for pick, _ in f.maximize(K, "LazyGreedy", show_progress=False)]

    def cover():
        return greedy(
            baskets.dot, np.ones(baskets.shape[1]), lambda left, pick: left * (baskets[pick].toarray()[0] == 0)
        )

    def features():
        return greedy(lambda total: np.sqrt(tall + total).sum(axis=1), 0, lambda total, pick: total + tall[pick])

    table = {
        "FacilityLocation": (lambda: cs.FacilityLocation(x), {"NumPy": lambda: facility_greedy(x)}),
        "Targeted": (lambda: cs.Targeted(tall, x[:20]), {"NumPy": lambda: facility_greedy(tall, x[:20])}),
        "Coverage, sets": (lambda: cs.Coverage(sets), {"submodlib": lazy_cover}),
        "Coverage, matrix": (lambda: cs.Coverage(baskets), {"SciPy": cover}),
        "FeatureBased": (lambda: cs.FeatureBased(tall), {"NumPy": features}),
        "GraphCut": (
            lambda: cs.GraphCut(similarity, "similarity", redundancy=0.5),
            {"NumPy": lambda: cut_greedy(similarity)},
        ),
        "LogDet": (lambda: cs.LogDet(tall, bandwidth=20), {"NumPy": lambda: determinant_greedy(tall)}),
        "Modular": (lambda: cs.Modular(scores[:, 0]), {"NumPy": lambda: np.argsort(-scores[:, 0])[:K]}),
    }
    yield Case(
        "SelectionStream",
        lambda: in_batches(cs.SelectionStream(K, "coverage"), sets).indices,
        {"submodlib": lazy_cover},
        as_good(lambda picks: -len(set().union(*(sets[pick] for pick in picks))), 0.1),
    )
    roots, everyone = Roots(tall), np.arange(len(tall))
    yield Case(
        "maximize, SetFunction",
        lambda: cs.maximize(roots, K).indices,
        {"NumPy": lambda: greedy(lambda picks: roots.gains(picks, everyone), [], lambda picks, pick: [*picks, pick])},
        same,
    )
    for name, (objective, peers) in table.items():
        check = as_good(lambda picks, objective=objective: -objective().value(picks), 0.02)
        yield Case(f"maximize, {name}", lambda objective=objective: cs.maximize(objective(), K).indices, peers, check)


def in_batches(stream, x):
    for first in range(0, len(x), 5000):
        stream.update(x[first : first + 5000])
    return stream.result()


def diversity(size):
    x = rows.clustered(of_size(size, 100, 20_000), 24, 30, seed=7)
    few, k = x[: of_size(size, 30, 300)], of_size(size, 10, 100)
    scores = np.random.default_rng(0).random(len(few), np.float32)
    farthest = {"fpsample": lambda: fpsample.fps_sampling(x, k, start_idx=0)}

    def spread(margin):
        return as_good(lambda picks: -pdist(x[picks]).min(), margin)

    yield Case("farthest_points", lambda: cs.farthest_points(x, k).indices, farthest, spread(1e-4))
    yield Case("diversify", lambda: cs.diversify(x, k, effort=0).indices, farthest, spread(0.2))
    yield Case("CoresetStream", lambda: in_batches(cs.CoresetStream(k), x).indices, farthest, spread(0.2))
    yield Case("diversity", lambda: cs.diversity(x, np.arange(k)), {"SciPy": lambda: pdist(x[:k]).min()})
    yield Case(
        "rerank",
        lambda: cs.rerank(few, scores, K),
        {"pyversity": lambda: pyversity.diversify(few, scores, K, "mmr", 0.5).indices},
        as_good(lambda picks: -scores[picks].sum(), 0.2),
    )

    def far_among_near():
        near = faiss.knn(x[:20], x, 50)[1]
        return np.array([row[fpsample.fps_sampling(x[row], 5, start_idx=0)] for row in near])

    yield Case(
        "diverse_neighbors",
        lambda: cs.diverse_neighbors(x, x[:20], 5, among=50)[0],
        {"faiss, fpsample": far_among_near},
        as_good(lambda lists: -sum(pdist(x[row]).min() for row in lists), 0.1),
    )


def clusters(size):
    x = rows.clustered(of_size(size, 100, 20_000), 24, 30, seed=8)
    few = x[: of_size(size, 100, 1000)]
    bounds = {"size_min": len(few) // K, "size_max": len(few) // K, "n_init": 1, "random_state": 0}
    fitted = cs.KMeans(K, init=x[:K]).fit(x)
    their_fitted = sklearn.cluster.KMeans(K, init=x[:K]).fit(x)

    def scatter(labels):
        return sum(few[labels == label].var(axis=0).sum() for label in range(K))

    def mini_batches():
        model = sklearn.cluster.MiniBatchKMeans(K, random_state=0)
        for first in range(0, len(x), 5000):
            model.partial_fit(x[first : first + 5000])
        return model

    yield Case(
        "KMeans.fit",
        lambda: cs.KMeans(K, init=x[:K]).fit(x).inertia_,
        {"scikit-learn": lambda: sklearn.cluster.KMeans(K, init=x[:K]).fit(x).inertia_},
        as_good(float, 0.01),
    )
    for method in ("predict", "transform", "score"):
        ours, theirs = (functools.partial(getattr(model, method), x) for model in (fitted, their_fitted))
        yield Case(f"KMeans.{method}", ours, {"scikit-learn": theirs}, lambda a, b: close(np.mean(a), np.mean(b), 0.01))
    yield Case(
        "BalancedClustering.fit",
        lambda: cs.BalancedClustering(K, **bounds).fit(few).labels_,
        {"k-means-constrained": lambda: KMeansConstrained(K, **bounds).fit(few).labels_},
        as_good(scatter, 0.1),
    )
    yield Case(
        "ClusterStream",
        lambda: in_batches(cs.ClusterStream(K), x),
        {"scikit-learn": mini_batches},
        as_good(lambda model: -model.score(x), 0.1),
    )


def cases(size):
    for subject in (neighbours, selection, diversity, clusters):
        yield from subject(size)
