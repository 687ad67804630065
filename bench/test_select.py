"""Submodular selection. Each library starts from its own form of the input, and builds its objective in the timer."""

import statistics
import subprocess
import sys
import time

import apricot
import numpy as np
import pytest
import submodlib
from scipy.spatial.distance import cdist
from sklearn.cluster import kmeans_plusplus
from sklearn.metrics import pairwise_distances_argmin_min
from threadpoolctl import threadpool_limits

import coresift as cs
from bench import rows

SEEDS = range(5)


@pytest.fixture(autouse=True)
def same_threads(threads):
    with cs.config(device="cpu", threads=threads), threadpool_limits(threads):
        yield


@pytest.fixture(scope="module")
def letter(request):
    return rows.letter(request.config.option.data)


@pytest.fixture(scope="module")
def retail(request):
    return rows.retail(request.config.option.data)


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def cost(x, picks, metric):
    assert len(set(picks)) == len(picks)
    return cdist(x, x[picks], metric).min(axis=1).sum()


def recompiling(selector, small):
    """apricot compiles on every fit."""
    return statistics.median(seconds(lambda: selector.fit(small)) for _ in range(3))


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_facility_coresift(benchmark, record, letter, metric):
    found = benchmark.pedantic(lambda: cs.maximize(cs.FacilityLocation(letter, metric), 500), rounds=9, warmup_rounds=1)
    assert found.cost == pytest.approx(cost(letter, found.indices, metric), 1e-9)
    print(f"cost {found.cost:,.1f}")
    record("coresift", work=f"facility location, {metric}")


@pytest.mark.parametrize("optimizer", ["lazy", "two-stage"])
def test_facility_apricot(benchmark, record, letter, optimizer):
    """Its "euclidean" is squared."""
    less = recompiling(apricot.FacilityLocationSelection(2, optimizer=optimizer), letter[:50])
    found = benchmark.pedantic(apricot.FacilityLocationSelection(500, optimizer=optimizer).fit, (letter,), rounds=3)
    print(f"cost {cost(letter, found.ranking, 'sqeuclidean'):,.1f}")
    record(f"apricot, {optimizer}", work="facility location, sqeuclidean", less=less)


def test_facility_submodlib(benchmark, record, letter):
    """Its similarity is exp(−distance / columns), so its objective is only close to the Euclidean one."""

    def run():
        f = submodlib.FacilityLocationFunction(len(letter), "dense", data=letter, metric="euclidean")
        return [pick for pick, _ in f.maximize(500, "LazyGreedy", show_progress=False)]

    print(f"cost {cost(letter, benchmark.pedantic(run, rounds=1), 'euclidean'):,.1f}")
    record("submodlib", work="facility location, euclidean")


def covered(sets, picks):
    return len(np.unique(sets[picks].indices))


@pytest.mark.parametrize("k", [100, 1000])
class TestCoverage:
    def test_coresift(self, benchmark, record, retail, k):
        found = benchmark.pedantic(lambda: cs.maximize(cs.Coverage(retail), k), rounds=25, warmup_rounds=1)
        assert found.value == covered(retail, found.indices)
        print(f"covered {found.value:,.0f}")
        record("coresift", work=f"coverage, k = {k}")

    def test_coresift_from_sets(self, benchmark, record, retail, k):
        sets = [set(row) for row in retail.tolil().rows]
        found = benchmark.pedantic(lambda: cs.maximize(cs.Coverage(sets), k), rounds=9, warmup_rounds=1)
        assert found.value == covered(retail, found.indices)
        record("coresift, from Python sets", work=f"coverage, k = {k}")

    def test_submodlib(self, benchmark, record, retail, k):
        sets = [set(row) for row in retail.tolil().rows]

        def run():
            f = submodlib.SetCoverFunction(len(sets), sets, retail.shape[1])
            return [pick for pick, _ in f.maximize(k, "LazyGreedy", show_progress=False)]

        print(f"covered {covered(retail, benchmark.pedantic(run, rounds=9)):,}")
        record("submodlib", work=f"coverage, k = {k}")

    def test_apricot(self, benchmark, record, retail, k):
        less = recompiling(apricot.MaxCoverageSelection(2, optimizer="lazy"), retail[:50])
        found = benchmark.pedantic(apricot.MaxCoverageSelection(k, optimizer="lazy").fit, (retail,), rounds=3)
        print(f"covered {covered(retail, found.ranking):,}")
        record("apricot", work=f"coverage, k = {k}", less=less)


def test_all_gains_against_sgemm():
    """The two take turns, so that both meet the same noise."""
    x, square, rates = rows.gaussian(30_000, 128), rows.gaussian(4096, 4096), []
    for _ in range(10):
        gains = seconds(lambda: cs.FacilityLocation(x).gains([0, 1, 2]))
        rates.append([2 * len(x) ** 2 * 128 / gains, 2 * 4096**3 / seconds(lambda: square @ square)])
    ours, sgemm = np.median(rates[1:], axis=0) / 1e9
    print(f"gains {ours:.0f} GFLOP/s, SGEMM {sgemm:.0f} GFLOP/s: {ours / sgemm:.0%}")
    expected = np.maximum(cdist(x, x[:3]).min(axis=1, keepdims=True) - cdist(x, x[3:100]), 0).sum(axis=0)
    np.testing.assert_allclose(cs.FacilityLocation(x).gains([0, 1, 2])[3:100], expected, 1e-4, equal_nan=False)


PEAK = """
import re, time, numpy as np, coresift as cs
from pathlib import Path
from bench import rows
x, start = rows.clustered(200_000, 64).astype(np.float64), time.perf_counter()
with cs.config(device="cpu", threads={threads}):
    found = cs.maximize(cs.FacilityLocation(x), 100)
seconds = time.perf_counter() - start
nearest = np.min([np.linalg.norm(x - x[pick], axis=1) for pick in found.indices], axis=0)
assert abs(nearest.sum() / found.cost - 1) < 1e-9
print(f"{{seconds:.0f}} s, peak", re.search(r"VmHWM:\\s*(.*)", Path("/proc/self/status").read_text())[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_of_exact_greedy(threads):
    subprocess.run([sys.executable, "-c", PEAK.format(threads=threads)], check=True)


@pytest.fixture(scope="module")
def million():
    return rows.clustered(1_000_000, 128)


def squared_error(x, centres):
    return (pairwise_distances_argmin_min(x, centres)[1].astype(np.float64) ** 2).sum()


def test_sample_coresift(benchmark, record, million):
    def run():
        return cs.maximize(cs.FacilityLocation(million, "sqeuclidean"), 1000, method="sample")

    found = benchmark.pedantic(run, rounds=3)
    assert found.cost == pytest.approx(squared_error(million, million[found.indices]), 1e-4)
    print(f"cost {found.cost:.4g}")
    record("coresift", work="sample")


def test_sample_kmeans_plusplus(benchmark, record, million):
    centres, _ = benchmark.pedantic(kmeans_plusplus, (million, 1000), {"random_state": 0}, rounds=1)
    print(f"cost {squared_error(million, centres):.4g}")
    record("kmeans_plusplus", work="sample")


def test_quality_against_greedy(letter, retail):
    f, g = cs.FacilityLocation(letter), cs.Coverage(retail)
    least = cs.maximize(f, 100).cost
    most = cs.maximize(g, 100).value
    for method, options in [("coreset", {"parts": 8}), ("sample", {}), ("stochastic", {})]:
        found = [cs.maximize(f, 100, method=method, random_state=seed, **options) for seed in SEEDS]
        assert found[0].cost == pytest.approx(cost(letter, found[0].indices, "euclidean"), 1e-9)
        print(f"{method}: letter's cost is {max(each.cost for each in found) / least - 1:+.2%} at worst")
    worst = min(cs.maximize(g, 100, method="coreset", parts=8, random_state=seed).value for seed in SEEDS)
    print(f"coreset: retail's coverage is {worst / most - 1:+.2%} at worst")
