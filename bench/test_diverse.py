"""Farthest points against fpsample and RDKit, and the quality of the searches and core-sets."""

import functools
import time

import fpsample
import numpy as np
import pytest
import scipy.sparse
from rdkit import DataStructs
from rdkit.SimDivFilters import MaxMinPicker
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.spatial.distance import cdist, pdist, squareform

import coresift as cs
from bench import rows
from bench.size import sized

WIDE, NARROW = sized(100_000), sized(1_000_000)
CLOUDS = {
    f"clustered, {WIDE:,} × 128": (lambda _: rows.clustered(WIDE, 128), 500),
    f"uniform, {WIDE:,} × 128": (lambda _: np.random.default_rng(0).random((WIDE, 128), np.float32), 500),
    "bunny": (rows.bunny, 4096),
    f"uniform, {NARROW:,} × 3": (lambda _: np.random.default_rng(0).random((NARROW, 3), np.float32), 4096),
}


@functools.cache
def cloud(work, folder):
    return CLOUDS[work][0](folder), CLOUDS[work][1]


def separation(x, picks, metric="euclidean"):
    return pdist(x[picks], metric).min()


@pytest.mark.parametrize("work", CLOUDS)
class TestFarthest:
    def test_coresift(self, request, benchmark, record, work):
        x, k = cloud(work, request.config.option.data)
        found = benchmark.pedantic(cs.farthest_points, (x, k), rounds=sized(9, 3), warmup_rounds=1)
        assert found.gains[-1] == pytest.approx(cdist(x[found.indices[:-1]], x[found.indices[-1:]]).min(), 1e-9)
        assert found.radii[-1] * (1 + 1e-9) >= cdist(x[::50], x[found.indices]).min(axis=1).max()
        record("coresift", work=f"farthest points, {work}")

    @pytest.mark.parametrize("mode", ["plain", "kdtree", 3, 5, 7, 9])
    def test_fpsample(self, figure, request, benchmark, record, work, mode):
        """It has one thread. Its bucket modes take up to 8 columns, and start from a row of their own order."""
        x, k = cloud(work, request.config.option.data)
        if (mode == "plain") != (x.shape[1] > 8):
            pytest.skip("the bucket modes are for few columns, where the plain one is far slower")
        run = {"plain": fpsample.fps_sampling, "kdtree": fpsample.bucket_fps_kdtree_sampling}.get(mode)
        run = run or functools.partial(fpsample.bucket_fps_kdline_sampling, h=mode)
        picks = benchmark.pedantic(run, (x, k), {"start_idx": 0}, rounds=3 if len(x) > 50_000 else 9)
        ours = cs.farthest_points(x, k, start=int(picks[0]))
        if mode in ("plain", 7):
            figure(
                f"farthest points, {work}", "picks that are fpsample's, in order", np.mean(ours.indices == picks), "%"
            )
        assert separation(x, picks) == pytest.approx(ours.value, 0.02)
        record(f"fpsample, {mode}", work=f"farthest points, {work}")


@pytest.fixture(scope="module")
def molecules():
    return rows.fingerprints(WIDE)


def test_jaccard_coresift(benchmark, record, molecules):
    found = benchmark.pedantic(cs.farthest_points, (molecules, 1000, "jaccard"), rounds=sized(9, 3), warmup_rounds=1)
    assert found.value == pytest.approx(separation(molecules, found.indices, "jaccard"), 1e-9)
    record("coresift", work="farthest points, Jaccard")


def test_jaccard_rdkit(benchmark, record, molecules):
    packed = np.packbits(molecules, axis=1, bitorder="little")
    vectors = [DataStructs.CreateFromBinaryText(row.tobytes()) for row in packed]
    picks = benchmark.pedantic(MaxMinPicker().LazyBitVectorPick, (vectors, len(vectors), 1000, [0]), rounds=3)
    assert separation(molecules, list(picks), "jaccard") == pytest.approx(
        cs.farthest_points(molecules, 1000, "jaccard").value, 0.02
    )
    record("RDKit", work="farthest points, Jaccard")


def title_of(kind):
    return "random distances" if kind == "random" else f"{kind} columns"


def report_gaps(figure, work, against, gaps, seconds):
    figure(work, f"mean gap to {against}", np.mean(gaps), "%")
    figure(work, "time", np.median(seconds), "s")


def instance(kind, n, seed):
    rng = np.random.default_rng(seed)
    return squareform(rng.random(n * (n - 1) // 2) if kind == "random" else pdist(rng.random((n, kind))))


@pytest.mark.parametrize("kind", [10, "random"])
@pytest.mark.full
def test_max_sum_against_a_longer_search(figure, kind):
    gaps, seconds = [], []
    for seed in range(4):
        matrix, start = instance(kind, 500, seed), time.perf_counter()
        found = cs.diversify(matrix, 50, "max_sum", "precomputed")
        seconds.append(time.perf_counter() - start)
        assert found.value == pytest.approx(matrix[np.ix_(found.indices, found.indices)].sum() / 2)
        longer = cs.diversify(matrix, 50, "max_sum", "precomputed", effort=100 * 50_000, random_state=1)
        gaps.append(1 - found.value / max(longer.value, found.value))
    report_gaps(figure, f"max_sum, 500 points, {title_of(kind)}", "100 times the effort", gaps, seconds)


def best_separation(matrix, k, known):
    """Ask an integer program for k rows that are farther apart than the best so far, until there are none."""
    while True:
        near = np.argwhere(np.triu(matrix <= known, 1))
        pairs = scipy.sparse.csr_array(
            (np.ones(near.size), near.ravel(), np.arange(len(near) + 1) * 2), (len(near), len(matrix))
        )
        constraints = [LinearConstraint(pairs, ub=1), LinearConstraint(np.ones(len(matrix)), k, k)]
        answer = milp(np.zeros(len(matrix)), constraints=constraints, integrality=1, bounds=Bounds(0, 1))
        if answer.status == 2:
            return known
        known = squareform(matrix[np.ix_(answer.x > 0.5, answer.x > 0.5)]).min()


@pytest.mark.parametrize(
    ("kind", "n"), [(2, 100), (2, 175), (2, 250), (10, 100), (10, 175), (10, 250), ("random", 100)]
)
@pytest.mark.full
def test_max_min_against_the_optimum(figure, kind, n):
    gaps, seconds = [], []
    for seed in range(3):
        matrix, start = instance(kind, n, seed), time.perf_counter()
        found = cs.diversify(matrix, n // 10, "max_min", "precomputed")
        seconds.append(time.perf_counter() - start)
        assert found.value == squareform(matrix[np.ix_(found.indices, found.indices)]).min()
        gaps.append(1 - found.value / best_separation(matrix, n // 10, found.value))
    report_gaps(figure, f"max_min, {n} points, {title_of(kind)}", "the optimum", gaps, seconds)


@pytest.mark.parametrize("order", ["file", "random"])
@pytest.mark.full
def test_coresets_against_all_rows(figure, request, order):
    x = rows.towns(request.config.option.data)
    x = x if order == "file" else np.random.default_rng(0).permutation(x)
    plain, stream = cs.farthest_points(x, 100, "haversine").value, cs.CoresetStream(100, metric="haversine")
    for batch in np.array_split(x, 100):
        stream.update(batch)
    found = {"direct": cs.diversify(x, 100, metric="haversine"), "stream": stream.result()}
    found["coreset"] = cs.diversify(x, 100, metric="haversine", method="coreset", parts=8)
    for name, picks in found.items():
        assert picks.value == pytest.approx(cs.diversity(x, picks.indices, metric="haversine"))
        figure(f"max_min, usa115475 in {order} order", f"{name}, against farthest points", picks.value / plain, "%")
