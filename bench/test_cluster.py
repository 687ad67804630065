"""k-means against scikit-learn and faiss, equal sizes against k-means-constrained, and quality against known optima."""

import functools
import time
import tracemalloc

import faiss
import joblib
import numpy as np
import pytest
import sklearn.cluster
import sklearn.datasets
from k_means_constrained import KMeansConstrained
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import cdist

import coresift as cs
from bench import rows
from bench.processes import apart, whole
from bench.size import sized
from tests.api.cluster import exact_fits

STEPS, MANY = 20, sized(1_000_000)
TABLES = {
    "birch1": (lambda folder: rows.plane(folder, "birch1"), 100),
    f"clustered, {MANY:,} × 128": (lambda _: rows.clustered(MANY, 128), 256),
    f"Gaussian, {MANY:,} × 128": (lambda _: rows.gaussian(MANY, 128), 256),
}
OPTIMA = {
    "kmedian": [5819, 4093, 4250, 3034, 1355, 7824, 5631, 4445, 2734, 1255],
    "kcenter": [127, 98, 93, 74, 48, 84, 64, 55, 37, 20],
}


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
        assert ours.n_iter_ == STEPS or len(x) < 1e6
        return x, ours, benchmark.pedantic(fit, (x, first), rounds=sized(9, 3) if x.size < 1e7 else 1 if slow else 3)

    @pytest.mark.parametrize("algorithm", [pytest.param(None, id="coresift"), "lloyd", "elkan"])
    def test_estimator(self, request, benchmark, record, work, algorithm):
        if algorithm == "elkan" and work != "birch1" and not request.config.option.whole:
            pytest.skip("Elkan's bounds lose to Lloyd's steps on wide rows")
        kind = functools.partial(sklearn.cluster.KMeans, algorithm=algorithm) if algorithm else cs.KMeans

        def fit(x, first):
            return kind(len(first), init=first, max_iter=STEPS, tol=0).fit(x)

        x, ours, model = self.timed(request, benchmark, work, fit, slow=algorithm is not None)
        assert -ours.score(x) == pytest.approx(model.inertia_, 2e-3)
        np.testing.assert_array_equal(ours.labels_[::100], cdist(x[::100], ours.cluster_centers_).argmin(axis=1))
        record(f"scikit-learn, {algorithm}" if algorithm else "coresift", work=f"k-means, {work}")

    def test_faiss(self, request, benchmark, record, work):
        """Its time lacks the last assignment, which the others make."""

        def fit(x, first):
            model = faiss.Kmeans(x.shape[1], len(first), niter=STEPS, max_points_per_centroid=len(x))
            return model.train(x.astype(np.float32, copy=False), init_centroids=first.astype(np.float32))

        _, ours, cost = self.timed(request, benchmark, work, fit, slow=True)
        assert cost == pytest.approx(ours.inertia_, 0.01)
        record("faiss", work=f"k-means, {work}")


@pytest.mark.parametrize("contender", ["coresift", "k-means-constrained"])
def test_equal_sizes(figure, request, benchmark, record, threads, contender):
    """Ten restarts each, which is the default of both."""
    x, ours = rows.letter(request.config.option.data)[: sized(20_000)], contender == "coresift"
    options = {"size_min": len(x) // 25, "size_max": len(x) // 25, "n_init": 10, "random_state": 0}
    model = cs.BalancedClustering(25, **options) if ours else KMeansConstrained(25, n_jobs=threads, **options)
    with joblib.parallel_config(max_nbytes=None):  # the peer cannot take read-only rows
        benchmark.pedantic(model.fit, (x,), rounds=sized(9, 3) if ours else 1, warmup_rounds=int(ours))
    assert set(np.bincount(model.labels_)) == {len(x) // 25}
    figure("equal sizes, letter", f"squared error, {contender}", squared_error(x, model.labels_))
    record(contender, work="equal sizes, letter")


def test_equal_sizes_of_small_sets(figure, request):
    for title, x, k in [
        ("iris", sklearn.datasets.load_iris().data, 3),
        ("s1", rows.plane(request.config.option.data, "s1"), 15),
    ]:
        labels = cs.BalancedClustering(k).fit_predict(x)
        assert np.ptp(np.bincount(labels)) <= 1
        figure(f"equal sizes, {title}", "squared error", squared_error(x, labels))


def test_lognormal_against_uniform_rows(figure):
    """The time is the processor's, and the memory is the peak of NumPy's arrays. Sides alternate."""
    rng = np.random.default_rng(0)
    tables, model = [rng.lognormal(0, 2, (20_000, 2)), rng.random((20_000, 2))], cs.BalancedClustering(100)
    seconds, peaks = [[], []], []
    for _ in range(sized(5, 2)):
        for x, own in zip(tables, seconds, strict=True):
            start = time.process_time()
            model.fit(x)
            own.append(time.process_time() - start)
            assert set(np.bincount(model.labels_)) == {200}
    for x in tables:
        tracemalloc.start()
        model.fit(x)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    work = "equal sizes, lognormal against uniform rows"
    figure(work, "time", np.median(seconds[0][1:]) / np.median(seconds[1][1:]), "×")  # the first round compiles
    figure(work, "memory", peaks[0] / peaks[1], "×")


@pytest.mark.full
def test_exact_fits(figure):
    """On one thread, in the processor's time."""
    slowest, packed = 0.0, []
    with cs.config(threads=1):
        for seed in range(20):  # compiles
            exact_fits.is_packed(seed, *exact_fits.problem(seed))
        for seed in range(10_000):
            x, demands, capacities = exact_fits.problem(seed)
            start = time.process_time()
            found = exact_fits.is_packed(seed, x, demands, capacities)
            slowest = max(slowest, time.process_time() - start)
            if exact_fits.first_fit_decreasing_packs(demands, capacities):
                packed.append(found)
    work = "exact-fit capacities, 10,000 problems"
    figure(work, "slowest", slowest, "s")
    figure(work, "packed where first-fit decreasing packs", np.mean(packed), "%")


def report_gaps(figure, work, costs, optima):
    gaps = np.divide(costs, optima) - 1
    assert gaps.min() >= 0
    figure(work, "mean gap to the optima", gaps.mean(), "%")
    figure(work, "worst gap", gaps.max(), "%")


@pytest.mark.parametrize("objective", OPTIMA)
@pytest.mark.full
def test_medians_and_centres(figure, orlib, objective):
    costs = []
    for number in range(1, 11):
        (n, _, k), *edges = np.loadtxt(orlib / f"pmed{number}.txt", int)
        lengths = np.zeros((n, n))
        for i, j, length in edges:
            lengths[i - 1, j - 1] = lengths[j - 1, i - 1] = length
        matrix = shortest_path(lengths)
        model = cs.BalancedClustering(k, objective, "precomputed", size_max=n).fit(matrix)
        paid = matrix[np.arange(n), model.medoid_indices_[model.labels_]]
        costs.append(int(paid.sum() if objective == "kmedian" else paid.max()))
    report_gaps(figure, f"{objective}, pmed1–10", costs, OPTIMA[objective])


@pytest.mark.full
def test_capacitated_medians(figure, orlib):
    costs, optima = [], []
    for number in range(1, 6):
        _, optimum, n, k, capacity, *rest = map(int, (orlib / f"pmedcap1_{number}.txt").read_text().split())
        table = np.reshape(rest, (n, 4))
        matrix = np.floor(cdist(table[:, 1:3], table[:, 1:3]))
        model = cs.BalancedClustering(k, "kmedian", "precomputed", capacity=capacity).fit(matrix, demand=table[:, 3])
        assert np.bincount(model.labels_, table[:, 3]).max() <= capacity
        costs.append(int(matrix[np.arange(n), model.medoid_indices_[model.labels_]].sum()))
        optima.append(optimum)
    report_gaps(figure, "capacitated kmedian, pmedcap1_1–5", costs, optima)


@pytest.mark.parametrize("objective", ["kmeans", "kmedian", "kcenter"])
@pytest.mark.full
def test_coreset_against_direct(figure, request, objective):
    x = rows.towns(request.config.option.data)
    cs.BalancedClustering(100, objective, "haversine", method="coreset").fit(x[:2000])  # compiles
    models = [
        cs.BalancedClustering(100, objective, "haversine", **own) for own in ({"method": "coreset", "parts": 16}, {})
    ]
    for model in models:
        start = time.perf_counter()
        assert np.ptp(np.bincount(model.fit_predict(x))) <= 1
        figure(f"equal sizes, usa115475, {objective}", f"time of {model.method}", time.perf_counter() - start, "s")
    figure(
        f"equal sizes, usa115475, {objective}",
        "extra cost of coreset",
        models[0].inertia_ / models[1].inertia_ - 1,
        "%",
    )


def ten_million_rows(threads):
    x = rows.clustered(10_000_000, 2, 300).astype(np.float64)
    with cs.config(device="cpu", threads=threads):
        labels, seconds, peak = whole(lambda: cs.BalancedClustering(1000, method="coreset").fit_predict(x))
    assert set(np.bincount(labels)) == {10_000}
    return seconds, peak


@pytest.mark.full
def test_ten_million_rows(figure, threads):
    seconds, peak = apart(ten_million_rows, threads)
    figure("coreset, 10,000,000 × 2, k = 1,000", "time", seconds, "s")
    figure("coreset, 10,000,000 × 2, k = 1,000", "peak", peak, "bytes")
