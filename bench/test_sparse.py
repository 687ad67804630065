"""Sparse rows: Banking77's training queries as TF-IDF of words, and generated documents of hashed features."""

import heapq

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn.cluster
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.neighbors import NearestNeighbors

import coresift as cs
from bench import rows
from bench.machine import median_seconds
from bench.size import sized


@pytest.fixture
def tfidf(folder):
    if not folder:
        pytest.skip("needs --data")
    texts = pd.read_csv(folder / "text" / "banking77-train.csv")["text"][: sized(10_003, 2000)]
    return TfidfVectorizer().fit_transform(texts)


def scipy_lazy_greedy(x, k, stores_all):
    """Return the summed cosine similarity of the rows to their picks. They are stored, or computed as needed."""
    by_column = x.T.tocsr()
    matrix = (x @ by_column).toarray() if stores_all else None
    best = np.zeros(x.shape[0])
    heap = list(zip(-(x @ np.asarray(x.sum(axis=0)).ravel()), range(x.shape[0]), strict=True))
    heapq.heapify(heap)
    while k:
        _, row = heapq.heappop(heap)
        similar = matrix[row] if stores_all else (x[row] @ by_column).toarray()[0]
        gain = np.maximum(similar - best, 0).sum()
        if gain >= -heap[0][0]:
            best, k = np.maximum(best, similar), k - 1
        else:
            heapq.heappush(heap, (-gain, row))
    return best.sum()


@pytest.mark.parametrize("k", sized([100, 1000], [100]))
def test_facility_location(figure, tfidf, k):
    seconds, picks = median_seconds(lambda: cs.maximize(cs.FacilityLocation(tfidf, "cosine"), k, bound=False), 3)
    figure(work := f"facility location, Banking77 TF-IDF, k = {k:,}", "time", seconds, "s")
    for stores_all, name in [(False, "a SciPy lazy greedy"), (True, "the same with all similarities stored")]:
        their_seconds, value = median_seconds(lambda own=stores_all: scipy_lazy_greedy(tfidf, k, own), 0)
        assert tfidf.shape[0] - picks.cost == pytest.approx(value, rel=1e-3)
        figure(work, f"against {name}", their_seconds / seconds, "×")


def test_k_means(figure, tfidf):
    """Whole fits with their default starts, over five seeds."""
    ours, theirs = (
        median_seconds(lambda kind=kind: [kind(77, random_state=seed).fit(tfidf).inertia_ for seed in range(5)], 3)
        for kind in (cs.KMeans, sklearn.cluster.KMeans)
    )
    assert np.mean(ours[1]) <= 1.005 * np.mean(theirs[1])
    figure(work := "k-means, Banking77 TF-IDF, k = 77", "time", ours[0] / 5, "s")
    figure(work, "against scikit-learn", theirs[0] / ours[0], "×")


def test_neighbours(figure, tfidf, threads):
    seconds, found = median_seconds(lambda: cs.nearest_neighbors(tfidf, 10, metric="cosine"), 3)
    peer = NearestNeighbors(n_neighbors=10, metric="cosine", n_jobs=threads)
    their_seconds, (distances, _) = median_seconds(lambda: peer.fit(tfidf).kneighbors(), 1)
    np.testing.assert_allclose(found.distances, distances, atol=1e-9, equal_nan=False)
    figure(work := "10 neighbours, Banking77 TF-IDF", "time", seconds, "s")
    figure(work, "against scikit-learn", their_seconds / seconds, "×")


def test_hashed_features(figure):
    n = sized(20_000, 2000)
    x = scipy.sparse.hstack([rows.baskets(n, 2**20 - n), scipy.sparse.eye(n)], "csr")
    work = f"{n:,} generated documents of 2²⁰ columns, k = 100"
    figure(
        work, "facility location", median_seconds(lambda: cs.maximize(cs.FacilityLocation(x, "cosine"), 100), 1)[0], "s"
    )
    figure(work, "farthest points", median_seconds(lambda: cs.farthest_points(x, 100, "cosine"), 3)[0], "s")
