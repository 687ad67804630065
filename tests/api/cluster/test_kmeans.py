import numpy as np
import pytest
import scipy.sparse
import sklearn.cluster
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning

import coresift as cs
from coresift.kernels.distance.cpu import MAX_SORTED
from tests import shim as fake_cupy
from tests import subsets
from tests.subsets import in_chunks

INITS = ["k-means++", "k-means||", "random"]
ROWS = subsets.rows_for("euclidean", 400, 4)


def everything(model):
    return model.cluster_centers_.tolist(), model.labels_.tolist(), model.inertia_, model.n_iter_


@given(st.integers(0, 2**32), st.integers(1, 40), st.integers(1, 20), st.sampled_from([0, 1e-4, 0.1]), st.booleans())
def test_scikit_learn_ends_at_the_same_place(seed, k, columns, tol, weighted):
    rng = np.random.default_rng(seed)
    x, weights = rng.normal(size=(600, columns)), rng.random(600) + 0.1 if weighted else None
    options = {"init": x[:k], "tol": tol, "max_iter": int(rng.integers(1, 60))}
    ours, theirs = (kind(k, **options).fit(x, sample_weight=weights) for kind in (cs.KMeans, sklearn.cluster.KMeans))
    assert (ours.labels_.tolist(), ours.n_iter_) == (theirs.labels_.tolist(), theirs.n_iter_)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, 1e-9, 1e-12, equal_nan=False)
    assert ours.inertia_ == pytest.approx(theirs.inertia_, 1e-9)


@pytest.mark.parametrize("init", INITS)
def test_each_device_gives_the_cpus_answer(device, init):
    ours, cpu = (cs.KMeans(5, init=init, n_init=1, max_iter=4).fit(ROWS[:150], device=d) for d in (device, "cpu"))
    assert everything(ours)[:2] == everything(cpu)[:2]
    assert ours.inertia_ == pytest.approx(cpu.inertia_, 1e-12)
    assert ours.predict(ROWS, device=device).tolist() == cdist(ROWS, ours.cluster_centers_).argmin(axis=1).tolist()


@pytest.mark.parametrize("k", [MAX_SORTED, MAX_SORTED + 1])
def test_neighbours_by_sorting_and_by_heaps_give_scikit_learns_labels(device, k):
    x = np.random.default_rng(0).random((600, 2))
    options = {"init": x[:k], "tol": 0, "max_iter": 3}
    ours, theirs = cs.KMeans(k, **options).fit(x, device=device), sklearn.cluster.KMeans(k, **options).fit(x)
    assert ours.labels_.tolist() == theirs.labels_.tolist()


@pytest.mark.parametrize("init", INITS[:2])
@pytest.mark.parametrize("seed", range(3))
def test_the_starts_find_small_far_clusters(init, seed):
    truth = np.repeat(np.arange(12), [2000] + [10] * 11)
    x = np.random.default_rng(seed).normal(size=(len(truth), 12)) + 1000 * np.eye(12)[truth]
    labels = cs.KMeans(12, init=init, random_state=seed).fit_predict(x)
    assert len(set(zip(truth, labels, strict=True))) == len(set(labels)) == 12


def test_restarts_keep_the_best():
    one, many = (cs.KMeans(20, init="random", n_init=count, random_state=1).fit(ROWS) for count in (1, 12))
    assert many.inertia_ < one.inertia_
    assert many.labels_.tolist() == many.predict(ROWS).tolist()
    assert many.score(ROWS) == pytest.approx(-cdist(ROWS, many.cluster_centers_, "sqeuclidean").min(axis=1).sum())
    np.testing.assert_allclose(many.transform(ROWS), cdist(ROWS, many.cluster_centers_), 1e-12, equal_nan=False)


def test_an_empty_cluster_takes_the_farthest_row(device):
    model = cs.KMeans(3, init=[[0], [500], [600]]).fit([[0], [1], [10], [20]], device=device)
    assert model.cluster_centers_.tolist() == [[0.5], [20], [10]]


@pytest.mark.parametrize("init", INITS)
def test_fewer_distinct_rows_than_clusters(init):
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(2\) found smaller than n_clusters \(4\)"):
        model = cs.KMeans(4, init=init).fit([[1, 1]] * 5 + [[2, 3]] * 5)
    assert model.inertia_ == 0
    assert model.cluster_centers_[model.labels_].tolist() == [[1, 1]] * 5 + [[2, 3]] * 5


@pytest.mark.parametrize("init", INITS)
def test_rows_without_weight_draw_no_centre(init):
    model = cs.KMeans(2, init=init).fit([[0], [2], [10], [1e6]], sample_weight=[1, 3, 1, 0])
    assert sorted(model.cluster_centers_.ravel()) == pytest.approx([1.5, 10])


@pytest.mark.parametrize(("factor", "offset"), [(1e-12, 0), (1e12, 0), (1, 1e9)])
def test_units_and_origin_change_no_label(factor, offset):
    assert cs.KMeans(6).fit_predict(ROWS * factor + offset).tolist() == cs.KMeans(6).fit_predict(ROWS).tolist()


def test_an_outlier_leaves_the_other_centres_exact():
    model = cs.KMeans(3, init=[[0], [1], [1e12]]).fit([[0.1], [0.2], [1.1], [1.2], [1e12]])
    assert model.cluster_centers_.ravel() == pytest.approx([0.15, 1.15, 1e12], 1e-9)
    assert model.inertia_ == pytest.approx(0.01, 1e-9)


def test_other_containers_change_no_bit(tmp_path):
    np.save(tmp_path / "x.npy", ROWS)
    expected = everything(cs.KMeans(7).fit(ROWS))
    for x in np.load(tmp_path / "x.npy", "r"), np.asfortranarray(ROWS), scipy.sparse.csr_array(ROWS), ROWS.tolist():
        assert everything(cs.KMeans(7).fit(x)) == expected


def test_rows_that_do_not_fit_the_card_are_streamed(shim):
    x = subsets.rows_for("euclidean", 900, 300)
    with cs.config(memory_limit=x.nbytes // 2):
        found = cs.KMeans(3, init=x[:3], max_iter=2).fit(x, device="cuda")
    assert everything(found)[:2] == everything(cs.KMeans(3, init=x[:3], max_iter=2).fit(x, device="cpu"))[:2]


@pytest.mark.parametrize("init", INITS)
def test_workers_and_dask_arrays_change_no_label(client, monkeypatch, init):
    monkeypatch.setattr("coresift.dispatch.remote.DaskExecutor.count_workers", lambda *_: 2)
    model, chunked = cs.KMeans(5, init=init, n_init=1, max_iter=5), in_chunks(ROWS, (90, 3))
    expected = everything(model.fit(ROWS))
    assert everything(model.fit(ROWS, client=client)) == expected
    for where in (client, None):
        np.testing.assert_allclose(model.fit(chunked, client=where).cluster_centers_, expected[0], 1e-12, 0, False)
        assert model.labels_.tolist() == model.predict(chunked, client=where).tolist() == expected[1]


def test_workers_run_the_cuda_path(client, shim):
    model = cs.KMeans(3, init=ROWS[:3], max_iter=2)
    client.run(fake_cupy.install)
    try:
        found = everything(model.fit(ROWS, client=client, device="cuda"))
    finally:
        launches = client.run(fake_cupy.uninstall)
    assert any(launches.values())
    assert found[:2] == everything(model.fit(ROWS, device="cpu"))[:2]


@pytest.mark.parametrize(
    ("options", "x", "weights", "message"),
    [
        ({"n_clusters": 3}, [[0], [1]], None, "n_clusters is 3, but there are only 2 rows"),
        ({"n_clusters": 0}, [[0], [1]], None, "n_clusters"),
        ({}, [[0], [np.nan]], None, "row 1"),
        ({}, np.ma.masked_equal([[0], [9]], 9), None, "row 1"),
        ({}, [[0], [1]], [1, -1], "sample_weight"),
        ({}, [[0], [1]], [0, 0], "all zero"),
        ({"init": "best"}, [[0], [1]], None, "k-means"),
        ({"init": [[0, 0]]}, [[0], [1]], None, r"shape \(1, 1\)"),
    ],
)
def test_bad_input_is_named(options, x, weights, message):
    with pytest.raises(ValueError, match=message):
        cs.KMeans(**{"n_clusters": 1} | options).fit(x, sample_weight=weights)


@pytest.mark.parametrize(("far", "count"), [(1e20, 1), (9.97e36, 1), (9.97e36, 300)])
def test_fill_values_are_refused_or_exact(far, count):
    x = np.random.default_rng(0).random((500, 2))
    model = cs.KMeans(5).fit(x)
    model.cluster_centers_[0] = x[:count] = far
    assert -model.score(x) == pytest.approx(cdist(x, model.cluster_centers_, "sqeuclidean").min(axis=1).sum(), 1e-9)
    with pytest.raises(ValueError, match="fill values"):
        model.fit(x)


def test_rounding_noise_and_tiny_values_are_no_wide_range():
    assert cs.KMeans(2).fit([[0.3], [0.1 + 0.2], [0.8], [0.1 + 0.7]] * 9).inertia_ < 1e-30
    assert len(set(cs.KMeans(3).fit_predict(np.logspace(-200, 0, 900)[:, None]))) == 3


@pytest.mark.parametrize("init", ["k-means||", np.zeros((6, 2))])
def test_the_blocks_of_a_pass_change_no_bit(monkeypatch, init):
    x = np.random.default_rng(0).integers(9, size=(200, 2))
    expected = everything(cs.KMeans(6, init=init).fit(x))
    monkeypatch.setattr("coresift.neighbors.partition.BLOCK_ROWS", 7)
    assert everything(cs.KMeans(6, init=init).fit(x)) == expected


def test_predict_gives_a_few_rows_the_labels_that_they_get_among_many():
    rows = np.random.default_rng(0).integers(4, size=(30_000, 3)).astype(np.float32)  # many tie
    model = cs.KMeans(7).fit(rows)
    model.cluster_centers_ = model.cluster_centers_.round()
    expected = cdist(rows, model.cluster_centers_, "sqeuclidean").argmin(axis=1)
    np.testing.assert_array_equal(model.predict(rows), expected)
    np.testing.assert_array_equal(model.predict(rows[:50]), expected[:50].astype(np.int32), strict=True)
    with pytest.raises(ValueError, match="X has NaN in row 1"):
        model.predict(np.array([[0, 0, 0], [0, np.nan, 0]]))
