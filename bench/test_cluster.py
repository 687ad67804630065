"""k-means against scikit-learn and faiss, equal sizes against k-means-constrained, and quality against known optima."""

import functools
import subprocess
import sys
import time

import faiss
import joblib
import numpy as np
import pytest
import sklearn.cluster
import sklearn.datasets
import threadpoolctl
from k_means_constrained import KMeansConstrained
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import cdist

import coresift as cs
from bench import rows

STEPS = 20
TABLES = {
    "birch1": (lambda folder: rows.plane(folder, "birch1"), 100),
    "clustered, 1,000,000 × 128": (lambda _: rows.clustered(1_000_000, 128), 256),
    "Gaussian, 1,000,000 × 128": (lambda _: rows.gaussian(1_000_000, 128), 256),
}
OPTIMA = {
    "kmedian": [5819, 4093, 4250, 3034, 1355, 7824, 5631, 4445, 2734, 1255],
    "kcenter": [127, 98, 93, 74, 48, 84, 64, 55, 37, 20],
}
LARGE = """
import re, time, numpy as np, coresift as cs
from bench import rows
x = rows.clustered(10_000_000, 2, 300).astype(np.float64)
with cs.config(device="cpu", threads={threads}):
    start, model = time.perf_counter(), cs.BalancedClustering(1000, method="coreset").fit(x)
assert set(np.bincount(model.labels_)) == {{10_000}}
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024 / 1e9
print(time.perf_counter() - start, peak)
"""


@pytest.fixture(autouse=True)
def same_threads(threads):
    with cs.config(device="cpu", threads=threads), threadpoolctl.threadpool_limits(threads):
        yield


@pytest.fixture
def orlib(request):
    if request.config.option.data is None:
        pytest.skip("needs --data")
    return request.config.option.data / "orlib"


@functools.lru_cache(1)
def started(work, folder):
    x, k = TABLES[work][0](folder), TABLES[work][1]
    first = x[np.random.default_rng(0).choice(len(x), k, replace=False)]
    return x, first, cs.KMeans(k, init=first, max_iter=STEPS, tol=0).fit(x)


def squared_error(x, labels):
    return sum(((own - own.mean(axis=0)) ** 2).sum() for own in (x[labels == j] for j in np.unique(labels)))


@pytest.mark.parametrize("work", TABLES, scope="class")
class TestKMeans:
    def timed(self, request, benchmark, work, fit, slow):
        x, first, ours = started(work, request.config.option.data)
        assert ours.n_iter_ == STEPS
        return x, ours, benchmark.pedantic(fit, (x, first), rounds=9 if x.size < 1e7 else 1 if slow else 3)

    @pytest.mark.parametrize("algorithm", [None, "lloyd", "elkan"])
    def test_estimator(self, request, benchmark, record, work, algorithm):
        kind = functools.partial(sklearn.cluster.KMeans, algorithm=algorithm) if algorithm else cs.KMeans

        def fit(x, first):
            return kind(len(first), init=first, max_iter=STEPS, tol=0).fit(x)

        x, ours, model = self.timed(request, benchmark, work, fit, slow=algorithm == "elkan")
        assert -ours.score(x) == pytest.approx(model.inertia_, 2e-3)
        np.testing.assert_array_equal(ours.labels_[::100], cdist(x[::100], ours.cluster_centers_).argmin(axis=1))
        record(f"scikit-learn, {algorithm}" if algorithm else "coresift", work=work)

    def test_faiss(self, request, benchmark, record, work):
        """Its time lacks the last assignment, which the others make."""

        def fit(x, first):
            model = faiss.Kmeans(x.shape[1], len(first), niter=STEPS, max_points_per_centroid=len(x))
            return model.train(x.astype(np.float32, copy=False), init_centroids=first.astype(np.float32))

        _, ours, cost = self.timed(request, benchmark, work, fit, slow=True)
        assert cost == pytest.approx(ours.inertia_, 0.01)
        record("faiss", work=work)


@pytest.mark.parametrize("contender", ["coresift", "k-means-constrained"])
def test_equal_sizes(request, benchmark, record, threads, contender):
    """Ten restarts each, which is the default of both."""
    x, ours = rows.letter(request.config.option.data), contender == "coresift"
    options = {"size_min": 800, "size_max": 800, "n_init": 10, "random_state": 0}
    model = cs.BalancedClustering(25, **options) if ours else KMeansConstrained(25, n_jobs=threads, **options)
    with joblib.parallel_config(max_nbytes=None):  # the peer cannot take read-only rows
        benchmark.pedantic(model.fit, (x,), rounds=9 if ours else 1, warmup_rounds=int(ours))
    assert set(np.bincount(model.labels_)) == {800}
    print(f"squared error {squared_error(x, model.labels_):,.0f}")
    record(contender, work="equal sizes, letter")


def test_equal_sizes_of_small_sets(request):
    for x, k in [(sklearn.datasets.load_iris().data, 3), (rows.plane(request.config.option.data, "s1"), 15)]:
        labels = cs.BalancedClustering(k).fit_predict(x)
        assert np.ptp(np.bincount(labels)) <= 1
        print(f"{x.shape}: squared error {squared_error(x, labels):.6g}")


def report_gaps(costs, optima, start):
    gaps = np.divide(costs, optima) - 1
    assert gaps.min() >= 0
    print(f"{costs}: {gaps.mean():.2%} above the optima, at worst {gaps.max():.2%}; {time.time() - start:.1f} s in all")


@pytest.mark.parametrize("objective", OPTIMA)
def test_medians_and_centres(orlib, objective):
    costs, start = [], time.time()
    for number in range(1, 11):
        (n, _, k), *edges = np.loadtxt(orlib / f"pmed{number}.txt", int)
        lengths = np.zeros((n, n))
        for i, j, length in edges:
            lengths[i - 1, j - 1] = lengths[j - 1, i - 1] = length
        matrix = shortest_path(lengths)
        model = cs.BalancedClustering(k, objective, "precomputed", size_max=n).fit(matrix)
        paid = matrix[np.arange(n), model.medoid_indices_[model.labels_]]
        costs.append(int(paid.sum() if objective == "kmedian" else paid.max()))
    report_gaps(costs, OPTIMA[objective], start)


def test_capacitated_medians(orlib):
    costs, optima, start = [], [], time.time()
    for number in range(1, 6):
        _, optimum, n, k, capacity, *rest = map(int, (orlib / f"pmedcap1_{number}.txt").read_text().split())
        table = np.reshape(rest, (n, 4))
        matrix = np.floor(cdist(table[:, 1:3], table[:, 1:3]))
        model = cs.BalancedClustering(k, "kmedian", "precomputed", capacity=capacity).fit(matrix, demand=table[:, 3])
        assert np.bincount(model.labels_, table[:, 3]).max() <= capacity
        costs.append(int(matrix[np.arange(n), model.medoid_indices_[model.labels_]].sum()))
        optima.append(optimum)
    report_gaps(costs, optima, start)


@pytest.mark.parametrize("objective", ["kmeans", "kmedian", "kcenter"])
def test_coreset_against_direct(request, objective):
    x = rows.towns(request.config.option.data)
    cs.BalancedClustering(100, objective, "haversine", method="coreset").fit(x[:2000])  # compiles
    for options in ({"method": "coreset", "parts": 16}, {}):
        start, model = time.time(), cs.BalancedClustering(100, objective, "haversine", **options).fit(x)
        assert np.ptp(np.bincount(model.labels_)) <= 1
        print(f"{options}: cost {model.inertia_:.6g}, {time.time() - start:.1f} s")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_ten_million_rows(threads):
    output = subprocess.check_output([sys.executable, "-c", LARGE.format(threads=threads)])
    print("{:.1f} s, {:.2f} GB at the peak".format(*map(float, output.split())))
