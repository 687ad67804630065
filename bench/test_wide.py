"""Wide rows, large k and many factors. Every contender gets the same input, and the same number of steps."""

import functools

import faiss
import implicit.cpu.als
import irspack
import numpy as np
import pytest
import superkmeans
import threadpoolctl
from scipy.spatial.distance import cdist
from sklearn.metrics import pairwise_distances_argmin_min

import coresift as cs
from bench import ratings, rows
from bench.machine import median_seconds
from bench.size import sized
from bench.test_recommend import RECALL_MARGIN, quality
from coresift.kernels.gain.cpu import clumps

STEPS, MANY = 10, sized(100_000)
INERTIA_MARGIN = 1.01  # superkmeans draws its own start
ALPHA, REGULARIZATION, ITERATIONS = 10, 0.01, 15

TABLES = {
    **{f"generated, {MANY:,} × {d:,}": lambda _, d=d: rows.like_embeddings(MANY, d) for d in (384, 768, 1536)},
    f"Gaussian, {MANY:,} × 768": lambda _: rows.gaussian(MANY, 768),
    "MNIST": lambda options: rows.mnist(options.data),
    "embeddings": lambda options: options.embeddings and np.load(options.embeddings),
}
GENERATED = list(TABLES)[1]
K_MEANS = sized([*((name, 1024) for name in TABLES), (GENERATED, 4096), ("embeddings", 4096)], [(GENERATED, 128)])
OURS = {}


@functools.lru_cache(1)
def _table(name, config):
    return TABLES[name](config.option)


def table(name, request):
    if (x := _table(name, request.config)) is None:
        pytest.skip("needs --data and --embeddings")
    return x


def _coresift(x, first, threads):
    return cs.KMeans(len(first), init=first, max_iter=STEPS, tol=0).fit(x).cluster_centers_


def _superkmeans(x, first, threads):
    plain = {"hierarchical": False, "sampling_fraction": 1.0, "early_termination": False}
    return superkmeans.SuperKMeans(len(first), x.shape[1], iters=STEPS, n_threads=threads, **plain).train(x)


def _faiss(x, first, threads):
    model = faiss.Kmeans(x.shape[1], len(first), niter=STEPS, min_points_per_centroid=1, max_points_per_centroid=len(x))
    model.train(x, init_centroids=first)
    return model.centroids


def _intelex(x, first, threads):
    kind = pytest.importorskip("sklearnex.cluster").KMeans
    return kind(len(first), init=first, n_init=1, max_iter=STEPS, tol=0, n_jobs=threads).fit(x).cluster_centers_


FITS = {"coresift": _coresift, "superkmeans": _superkmeans, "faiss": _faiss, "scikit-learn-intelex": _intelex}


@pytest.mark.parametrize("contender", FITS)
@pytest.mark.parametrize(("kind", "k"), K_MEANS)
def test_kmeans(request, benchmark, record, figure, threads, kind, k, contender):
    """Only coresift and scikit-learn-intelex also label the rows by the last centres."""
    x, work = table(kind, request), f"k-means, {kind}, k = {k:,}"
    first = x[np.random.default_rng(0).choice(len(x), k, replace=False)]
    FITS[contender](x[:1000], first[:100], threads)
    is_slow = contender in ("faiss", "scikit-learn-intelex") and len(x) >= 100_000
    centres = benchmark.pedantic(FITS[contender], (x, first, threads), rounds=1 if is_slow else 3)
    inertia = np.square(pairwise_distances_argmin_min(x, np.float32(centres))[1], dtype=float).sum()
    assert OURS.setdefault(work, inertia) <= INERTIA_MARGIN * inertia
    if contender == "superkmeans":
        figure(work, "inertia against superkmeans'", OURS[work] / inertia, "%")
    record(contender, work=work)


@pytest.mark.parametrize("contender", ["coresift", "one matrix product"])
@pytest.mark.parametrize("kind", [GENERATED, "MNIST", "embeddings"])
def test_facility_location(request, benchmark, record, kind, contender):
    x = table(kind, request)[: sized(8000, 2000)]
    if contender == "coresift":
        found = benchmark.pedantic(lambda: cs.maximize(cs.FacilityLocation(x), len(x) // 10), rounds=7, warmup_rounds=1)
        assert found.cost == pytest.approx(cdist(x, x[found.indices]).min(axis=1).sum(), 1e-9)
    else:
        benchmark.pedantic(np.matmul, (x, x.copy().T), rounds=7)
    record(contender, work=f"facility location, {kind.partition(',')[0]}, {len(x):,} × {x.shape[1]}")


def test_facility_location_in_two_columns(request, figure, monkeypatch):
    x = rows.plane(request.config.option.data, "birch1")[:: sized(1, 10)]
    quick, found = median_seconds(lambda: cs.maximize(cs.FacilityLocation(x), 100), 5)
    monkeypatch.setattr(clumps, "MAX_COLUMNS", 0)
    plain, expected = median_seconds(lambda: cs.maximize(cs.FacilityLocation(x), 100), 1)
    assert np.array_equal(found.indices, expected.indices)
    figure("facility location, birch1, k = 100", "time", quick, "s")
    figure("facility location, birch1, k = 100", "against scans alone", plain / quick, "×")


def _numpy_log_det(x, k, bandwidth):
    """Chen, Zhang and Zhou's loop, which updates every row's residual after each pick."""
    x = x.astype(np.float64)
    squares, residuals, factor, picks = np.einsum("ij,ij->i", x, x), np.ones(len(x)), np.empty((k, len(x))), []
    for step in range(k):
        picks.append(pick := int(residuals.argmax()))
        column = np.exp((2 * (x @ x[pick]) - squares - squares[pick]) / (2 * bandwidth**2))
        factor[step] = (column - factor[:step, pick] @ factor[:step]) / np.sqrt(residuals[pick] + 1)
        residuals -= factor[step] ** 2
        residuals[pick] = -np.inf
    return picks


@pytest.mark.parametrize("contender", ["coresift", "a NumPy loop"])
@pytest.mark.parametrize("kind", ["letter", "embeddings"])
def test_log_det(request, benchmark, record, kind, contender):
    x = (rows.letter(request.config.option.data) if kind == "letter" else table(kind, request))[: sized(10_000, 2000)]
    f, k, work = cs.LogDet(x), len(x) // 10, f"LogDet, {kind}, {len(x):,} × {x.shape[1]}"
    if contender == "coresift":
        picks = benchmark.pedantic(lambda: cs.maximize(cs.LogDet(x), k).indices, rounds=5, warmup_rounds=1)
    else:
        picks = benchmark.pedantic(_numpy_log_det, (x, k, f.bandwidth), rounds=3)
    assert f.value(picks) == pytest.approx(OURS.setdefault(work, f.value(picks)), 1e-3)
    record(contender, work=work)


def _als_coresift(train, factors, threads):
    model = cs.ImplicitALS(factors, REGULARIZATION, ALPHA, ITERATIONS).fit(train)
    return model.user_factors, model.item_factors


def _als_implicit(train, factors, threads):
    options = {"alpha": ALPHA, "iterations": ITERATIONS, "num_threads": threads, "random_state": 0}
    with threadpoolctl.threadpool_limits(1, "blas"):
        model = implicit.cpu.als.AlternatingLeastSquares(factors, REGULARIZATION, **options)
        model.fit(train, show_progress=False)
    return model.user_factors, model.item_factors


def _als_irspack(train, factors, threads):
    """Its confidence is 1 more than the value. Its conjugate gradient is faster than its iALS++."""
    loss = {"alpha0": 1, "reg": REGULARIZATION, "nu": 0, "loss_type": "ORIGINAL"}
    model = irspack.IALSRecommender(train * (ALPHA - 1), factors, train_epochs=ITERATIONS, n_threads=threads, **loss)
    return model.learn().get_user_embedding(), model.get_item_embedding()


ALS_FITS = {"coresift": _als_coresift, "implicit": _als_implicit, "irspack": _als_irspack}


@pytest.mark.parametrize("contender", ALS_FITS)
@pytest.mark.parametrize("factors", sized([64, 256, 512], [256]))
def test_als(request, benchmark, record, figure, threads, factors, contender):
    (train, test), work = ratings.gowalla(request.config.option.data), f"fit, gowalla, {factors} factors"
    cs.ImplicitALS(factors, alpha=ALPHA, iterations=1).fit(train)  # compiles
    found = benchmark.pedantic(ALS_FITS[contender], (train, factors, threads), rounds=3 if factors < 100 else 1)
    recall = quality(*found, train, test)[1]
    assert OURS.setdefault(work, recall) >= RECALL_MARGIN * recall
    figure(work, f"recall, {contender}", recall, "%")
    record(contender, work=work)
