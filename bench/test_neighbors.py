"""Neighbours against faiss, duplicates against semhash, and selection on neighbours against exact greedy.

faiss's approximate indexes get the least search effort, of a geometric series, that reaches the recall on a sample.
Their time includes building the index, and not that search for a setting. Ours includes everything.
"""

import time

import faiss
import numpy as np
import pytest
import scipy.spatial

import coresift as cs
from bench import rows
from bench.machine import median_seconds
from bench.size import sized

K, RECALL, N_SAMPLED = 32, 0.95, 2000
N = sized(100_000, 20_000)
TABLES = {
    "like embeddings": rows.like_embeddings,
    "clustered": rows.clustered,
    "Gaussian": rows.gaussian,
}


def timed(function):
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def recall_of(indices, true):
    return float(np.mean([len(np.intersect1d(own, other)) for own, other in zip(indices, true, strict=False)]) / K)


def flat(x):
    index = faiss.IndexFlatL2(x.shape[1])
    index.add(x)
    return index


def ivf(x):
    index = faiss.index_factory(x.shape[1], f"IVF{int(2 * len(x) ** 0.5)},Flat")
    index.cp.niter, index.cp.max_points_per_centroid = 10, 64
    index.train(x)
    index.add(x)
    return index, "nprobe", 1


def hnsw(x):
    index = faiss.IndexHNSWFlat(x.shape[1], 16)
    index.add(x)
    return index, "efSearch", K


def seconds_at_recall(build, x, true):
    seconds, (index, parameter, effort) = timed(lambda: build(x))
    while True:
        faiss.ParameterSpace().set_index_parameter(index, parameter, effort)
        if recall_of(index.search(x[:N_SAMPLED], K)[1], true) >= RECALL:
            return seconds + timed(lambda: index.search(x, K))[0]
        effort = max(int(effort * 2**0.5), effort + 1)


@pytest.mark.parametrize(
    ("kind", "columns"), sized([*((kind, 128) for kind in TABLES), ("like embeddings", 384)], [("clustered", 128)])
)
def test_all_rows_neighbours(figure, threads, kind, columns):
    faiss.omp_set_num_threads(threads)
    x, work = TABLES[kind](N, columns), f"{K} neighbours, {kind}, {N:,} × {columns}"
    cs.nearest_neighbors(x[:20_000], K, method="approximate", include_self=True)
    their_seconds, (_, true) = timed(lambda: flat(x).search(x, K))
    seconds, exact = timed(lambda: cs.nearest_neighbors(x, K, include_self=True))
    true = true[:N_SAMPLED]
    assert recall_of(exact.indices, true) > 0.999  # faiss rounds in float32
    figure(work, "exact, time", seconds, "s")
    figure(work, "exact, against faiss's flat index", their_seconds / seconds, "×")
    if kind == "Gaussian":  # no index helps
        return
    seconds, found = timed(lambda: cs.nearest_neighbors(x, K, method="approximate", include_self=True))
    assert recall_of(found.indices, true) >= RECALL
    figure(work, "approximate, time", seconds, "s")
    figure(work, "approximate, recall", recall_of(found.indices, true), "%")
    fastest = min(seconds_at_recall(build, x, true) for build in (ivf, hnsw))
    figure(work, "approximate, against the faster of IVF and HNSW", fastest / seconds, "×")


def test_neighbours_in_a_plane(figure, folder, threads):
    x = rows.plane(folder, "birch1")
    their_seconds, (true, _) = median_seconds(lambda: scipy.spatial.KDTree(x).query(x, K, workers=threads), 3)
    seconds, found = median_seconds(lambda: cs.nearest_neighbors(x, K, include_self=True), 3)
    np.testing.assert_allclose(found.distances, true, equal_nan=False)
    figure(work := f"{K} neighbours, birch1", "exact, time", seconds, "s")
    figure(work, "exact, against SciPy's k-d tree", their_seconds / seconds, "×")


def select(x, method="neighbors"):
    return cs.maximize(cs.FacilityLocation(x), 0.1, method=method, bound=False)


@pytest.mark.parametrize(
    ("kind", "n", "columns"),
    sized([*((kind, 200_000, 128) for kind in TABLES), ("like embeddings", 1_000_000, 384)], [("clustered", N, 128)]),
)
def test_a_tenth_by_neighbours(figure, kind, n, columns):
    x, work = TABLES[kind](n, columns), f"10% by neighbours, {kind}, {n:,} × {columns}"
    few = TABLES[kind](sized(20_000, 2000), columns)
    figure(work, f"extra cost on {len(few):,} rows", select(few).cost / select(few, "greedy").cost - 1, "%")
    seconds, picks = timed(lambda: select(x))
    assert len(np.unique(picks.indices)) == n // 10
    figure(work, "time", seconds, "s")


def with_near_copies(n, columns):
    """A fifth of the rows copy another, with noise of all sizes up to twice the radius."""
    rng, x = np.random.default_rng(1), rows.like_embeddings(n, columns)
    copies = rng.choice(n, n // 5, replace=False)
    noise = rng.standard_normal((len(copies), columns), np.float32) * rng.uniform(0, 0.65, (len(copies), 1))
    x[copies] = x[rng.integers(n, size=len(copies))] + noise / columns**0.5
    return x / np.linalg.norm(x, axis=1, keepdims=True)


def test_duplicates(figure):
    """A missed row is one that is kept although an earlier kept row is within the radius."""
    semhash = pytest.importorskip("semhash")
    x, radius = with_near_copies(sized(120_000, 20_000), 384), 0.1
    work, records = f"duplicates, {len(x):,} × 384", list(map(str, range(len(x))))

    def missed(kept):
        return len(kept) - len(cs.deduplicate(x[np.sort(kept)], radius * 0.9999, "cosine").kept)

    def theirs():
        found = semhash.SemHash.from_embeddings(x, records, model=None).self_deduplicate(1 - radius)
        return np.array(found.selected, int)

    their_seconds, their_kept = timed(theirs)
    figure(work, "missed by semhash", missed(their_kept))
    for method in ("exact", "approximate"):
        cs.deduplicate(x[:20_000], radius, "cosine", method=method)
        seconds, found = timed(lambda method=method: cs.deduplicate(x, radius, "cosine", method=method))
        figure(work, f"{method}, time", seconds, "s")
        figure(work, f"{method}, against semhash", their_seconds / seconds, "×")
        figure(work, f"{method}, missed", missed(found.kept))
