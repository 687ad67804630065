"""Submodular selection. Each library starts from its own form of the input, and builds its objective in the timer."""

import time

import apricot
import numpy as np
import pytest
import submodlib
from scipy.spatial.distance import cdist
from sklearn.cluster import kmeans_plusplus
from sklearn.metrics import pairwise_distances_argmin_min

import coresift as cs
from bench import rows
from bench.processes import apart, whole
from bench.size import sized

SEEDS = range(5)
SAMPLE = f"sample, {sized(1_000_000, 20_000):,} × 128"


@pytest.fixture(scope="module")
def letter(request):
    return rows.letter(request.config.option.data)[: sized(20_000, 4000)]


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
    return min(seconds(lambda: selector.fit(small)) for _ in range(2))


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_facility_coresift(figure, benchmark, record, letter, metric):
    found = benchmark.pedantic(
        lambda: cs.maximize(cs.FacilityLocation(letter, metric), 500), rounds=sized(9, 3), warmup_rounds=1
    )
    assert found.cost == pytest.approx(cost(letter, found.indices, metric), 1e-9)
    figure(f"facility location, {metric}", "cost, coresift", found.cost)
    record("coresift", work=f"facility location, {metric}")


@pytest.mark.parametrize("optimizer", sized(["lazy", "two-stage"], ["lazy"]))
def test_facility_apricot(figure, benchmark, record, letter, optimizer):
    """Its "euclidean" is squared."""
    less = recompiling(apricot.FacilityLocationSelection(2, optimizer=optimizer), letter[:50])
    found = benchmark.pedantic(apricot.FacilityLocationSelection(500, optimizer=optimizer).fit, (letter,), rounds=1)
    figure("facility location, sqeuclidean", f"cost, apricot, {optimizer}", cost(letter, found.ranking, "sqeuclidean"))
    record(f"apricot, {optimizer}", work="facility location, sqeuclidean", less=less)


def test_facility_submodlib(request, figure, benchmark, record, letter):
    """Its similarity is exp(−distance / columns), so its objective is only close to the Euclidean one."""

    def run():
        f = submodlib.FacilityLocationFunction(len(letter), "dense", data=letter, metric="euclidean")
        return [pick for pick, _ in f.maximize(500, "LazyGreedy", show_progress=False)]

    if not request.config.option.whole:
        pytest.skip("it takes minutes; --whole runs it")
    figure(
        "facility location, euclidean", "cost, submodlib", cost(letter, benchmark.pedantic(run, rounds=1), "euclidean")
    )
    record("submodlib", work="facility location, euclidean")


def covered(sets, picks):
    return len(np.unique(sets[picks].indices))


@pytest.mark.parametrize("k", [100, 1000])
class TestCoverage:
    def test_coresift(self, figure, benchmark, record, retail, k):
        found = benchmark.pedantic(lambda: cs.maximize(cs.Coverage(retail), k), rounds=sized(25, 3), warmup_rounds=1)
        assert found.value == covered(retail, found.indices)
        figure(f"coverage, k = {k}", "covered, coresift", found.value)
        record("coresift", work=f"coverage, k = {k}")

    def test_coresift_from_sets(self, benchmark, record, retail, k):
        sets = [set(row) for row in retail.tolil().rows]
        found = benchmark.pedantic(lambda: cs.maximize(cs.Coverage(sets), k), rounds=sized(9, 3), warmup_rounds=1)
        assert found.value == covered(retail, found.indices)
        record("coresift, from Python sets", work=f"coverage, k = {k}")

    def test_submodlib(self, figure, benchmark, record, retail, k):
        sets = [set(row) for row in retail.tolil().rows]

        def run():
            f = submodlib.SetCoverFunction(len(sets), sets, retail.shape[1])
            return [pick for pick, _ in f.maximize(k, "LazyGreedy", show_progress=False)]

        figure(f"coverage, k = {k}", "covered, submodlib", covered(retail, benchmark.pedantic(run, rounds=sized(9, 3))))
        record("submodlib", work=f"coverage, k = {k}")

    @pytest.mark.full
    def test_apricot(self, figure, benchmark, record, retail, k):
        less = recompiling(apricot.MaxCoverageSelection(2, optimizer="lazy"), retail[:50])
        found = benchmark.pedantic(apricot.MaxCoverageSelection(k, optimizer="lazy").fit, (retail,), rounds=1)
        figure(f"coverage, k = {k}", "covered, apricot", covered(retail, found.ranking))
        record("apricot", work=f"coverage, k = {k}", less=less)


def exact_greedy(threads):
    x = rows.clustered(200_000, 64).astype(np.float64)
    with cs.config(device="cpu", threads=threads):
        found, seconds, peak = whole(lambda: cs.maximize(cs.FacilityLocation(x), 100))
    assert found.cost == pytest.approx(cost(x, found.indices, "euclidean"), 1e-9)
    return seconds, peak


@pytest.mark.full
def test_memory_of_exact_greedy(figure, threads):
    seconds, peak = apart(exact_greedy, threads)
    figure("exact greedy, 200,000 × 64, k = 100", "time", seconds, "s")
    figure("exact greedy, 200,000 × 64, k = 100", "peak", peak, "bytes")


@pytest.fixture(scope="module")
def million():
    return rows.clustered(sized(1_000_000, 20_000), 128)


def squared_error(x, centres):
    return (pairwise_distances_argmin_min(x, centres)[1].astype(np.float64) ** 2).sum()


def test_sample_coresift(figure, benchmark, record, million):
    def run():
        return cs.maximize(cs.FacilityLocation(million, "sqeuclidean"), 1000, method="sample")

    found = benchmark.pedantic(run, rounds=1)
    assert found.cost == pytest.approx(squared_error(million, million[found.indices]), 1e-4)
    figure(SAMPLE, "cost, coresift", found.cost)
    record("coresift", work=SAMPLE)


def test_sample_kmeans_plusplus(figure, benchmark, record, million):
    centres, _ = benchmark.pedantic(kmeans_plusplus, (million, 1000), {"random_state": 0}, rounds=1)
    figure(SAMPLE, "cost, kmeans_plusplus", squared_error(million, centres))
    record("kmeans_plusplus", work=SAMPLE)


@pytest.mark.full
def test_quality_against_greedy(figure, letter, retail):
    f, g = cs.FacilityLocation(letter), cs.Coverage(retail)
    least = cs.maximize(f, 100).cost
    most = cs.maximize(g, 100).value
    for method, options in [("coreset", {"parts": 8}), ("sample", {}), ("stochastic", {})]:
        found = [cs.maximize(f, 100, method=method, random_state=seed, **options) for seed in SEEDS]
        assert found[0].cost == pytest.approx(cost(letter, found[0].indices, "euclidean"), 1e-9)
        figure(
            "letter, k = 100, worst of 5 seeds",
            f"extra cost of {method}",
            max(each.cost for each in found) / least - 1,
            "%",
        )
    worst = min(cs.maximize(g, 100, method="coreset", parts=8, random_state=seed).value for seed in SEEDS)
    figure("retail, k = 100, worst of 5 seeds", "coverage lost by coreset", 1 - worst / most, "%")
