import functools
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.neighbors import NearestNeighbors, kneighbors_graph

import coresift as cs
from coresift.dispatch.settings import Settings
from coresift.kernels import distance
from coresift.neighbors import direct, nearest, pruned
from tests import subsets

RNG = np.random.default_rng(0)
BLOBS = (RNG.normal(size=(3000, 12)) + 1.5 * RNG.normal(size=(40, 12))[RNG.integers(40, size=3000)]).astype(np.float32)


def by_sorting(matrix, k, drops_self=False):
    matrix = np.where(np.eye(*matrix.shape, dtype=bool) & drops_self, np.inf, matrix)
    indices = np.argsort(matrix.round(10), axis=1, kind="stable")[:, :k]
    return indices, np.take_along_axis(matrix, indices, axis=1)


def assert_lists(found, expected):
    np.testing.assert_array_equal(found.indices, expected[0])
    np.testing.assert_allclose(found.distances, expected[1], 1e-9, 1e-12, equal_nan=False)


@pytest.mark.parametrize("name", subsets.ALL_METRICS)
def test_each_rows_neighbours_under_each_metric(name, device):
    rows, metric, matrix = subsets.points_case(name, 60, 5)
    assert_lists(cs.nearest_neighbors(rows, 4, metric=metric, device=device), by_sorting(matrix, 4, True))


@pytest.mark.parametrize("metric", subsets.METRICS)
def test_pruned_cells_lose_no_neighbour(metric, small_cells, monkeypatch):
    monkeypatch.setattr(pruned, "MAX_SHARE", 1)
    rows = subsets.rows_for(metric, 700, 2)
    rows, queries = rows[:500], rows[500:]
    assert_lists(
        cs.nearest_neighbors(rows, 20, metric=metric), by_sorting(subsets.distances(rows, rows, metric), 20, True)
    )
    assert_lists(
        cs.nearest_neighbors(rows, 1, queries, metric), by_sorting(subsets.distances(queries, rows, metric), 1)
    )


def test_few_columns_leave_few_cells_to_search(monkeypatch):
    monkeypatch.setattr(nearest, "MAX_TREE_ROWS", 0)
    shares = []
    search = pruned.search
    monkeypatch.setattr(
        pruned, "search", lambda own, plan: shares.append(plan.rows_each() / 40_000) or search(own, plan)
    )
    rows = RNG.random((40_000, 2))
    distances, indices = NearestNeighbors(n_neighbors=5).fit(rows).kneighbors()
    assert_lists(cs.nearest_neighbors(rows, 5), (indices, distances))
    assert 0 < shares[0] < 0.25


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "manhattan", "cosine", "haversine"])
@pytest.mark.parametrize("grid", [3, 1000])  # on the coarse one, most rows tie
def test_a_tree_gives_the_lists_of_all_pairs(metric, grid, monkeypatch):
    rows, queries = np.split(1 + np.random.default_rng(grid).integers(grid, size=(2400, 2)) * 80 / grid, [2100])
    expected = by_sorting(subsets.distances(queries, rows, metric), 7)
    by_tree = cs.nearest_neighbors(rows, 7, queries, metric)
    monkeypatch.setattr(distance, "MIN_TREE_QUERIES", 10**9)
    by_filter = cs.nearest_neighbors(rows, 7, queries, metric)
    np.testing.assert_allclose(by_tree.distances, expected[1], 1e-7, 1e-9, equal_nan=False)
    np.testing.assert_array_equal(by_tree.indices, by_filter.indices)
    np.testing.assert_array_equal(by_tree.distances, by_filter.distances)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=2, max_size=40), st.data())
def test_the_first_of_equally_near_rows_comes_first(rows, data):
    k = data.draw(st.integers(1, len(rows) - 1))
    assert_lists(cs.nearest_neighbors(rows, k), by_sorting(subsets.distances(rows, rows, "euclidean"), k, True))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("recall", [0.8, 0.95])
def test_an_approximate_search_reaches_its_recall_and_reports_it(metric, recall, small_cells):
    found = cs.nearest_neighbors(BLOBS, 30, metric=metric, method="approximate", recall=recall)
    matrix = subsets.distances(BLOBS, BLOBS, metric)
    true_recall = (found.distances <= by_sorting(matrix, 30, True)[1][:, -1:] * (1 + 1e-9)).mean()
    assert recall <= true_recall < 1
    assert found.recall == pytest.approx(true_recall, abs=0.01)
    np.testing.assert_allclose(
        found.distances, np.take_along_axis(matrix, found.indices, axis=1), 1e-9, equal_nan=False
    )
    assert (np.diff(found.distances) >= 0).all()
    assert (np.diff(np.sort(found.indices)) > 0).all()


def test_lists_longer_than_the_probed_cells_are_filled(small_cells):
    rows = np.vstack([BLOBS[:600], 50 + BLOBS[:150] * 9])
    assert (cs.nearest_neighbors(rows, 70, method="approximate", recall=0.2).indices >= 0).all()


@pytest.mark.parametrize("method", ["exact", "approximate"])
def test_no_setting_changes_a_list(method, small_cells, device):
    rows = BLOBS[:240, :2].round(1)  # with many ties
    with cs.config(device="cpu", threads=1):
        expected = cs.nearest_neighbors(rows, 6, method=method, radius=0.6)
    with cs.config(device=device, memory_limit="1MB"):
        assert_lists(cs.nearest_neighbors(rows, 6, method=method, radius=0.6), expected)
    assert np.isinf(expected.distances).any()
    np.testing.assert_array_equal(expected.indices < 0, np.isinf(expected.distances))


def test_the_forms_of_the_result():
    frame = pd.DataFrame(BLOBS[:50], index=[f"row {i}" for i in range(50)])
    found = pickle.loads(pickle.dumps(cs.nearest_neighbors(frame, 3)))
    np.testing.assert_array_equal(found.ids, frame.index.to_numpy()[found.indices])
    assert found.to_frame()["id"].tolist() == found.ids.ravel().tolist()
    graph = kneighbors_graph(BLOBS[:50].astype(float), 3, mode="distance")
    np.testing.assert_allclose(found.to_sparse().toarray(), graph.toarray(), equal_nan=False)
    assert cs.nearest_neighbors(frame, 1, include_self=True).indices.ravel().tolist() == list(range(50))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 5}, "only 4 other rows"),
        ({"k": 6, "queries": [[0, 0]]}, "only 5 rows"),
        ({"queries": np.ones((2, 3))}, "columns must be the same"),
        ({"recall": 0.9}, "is for method='approximate'"),
        ({"recall": 95, "method": "approximate"}, "at most 1"),
        ({"method": "hnsw"}, "method"),
        ({"radius": -1}, "radius"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        cs.nearest_neighbors(BLOBS[:5, :2], **{"k": 2} | options)


@given(
    st.integers(1, 40),
    st.sampled_from([1, 3, 8, 128]),
    st.sampled_from(["euclidean", "sqeuclidean", "manhattan"]),
    st.sampled_from([None, 3.0]),
    st.data(),
)
def test_a_direct_search_gives_the_bits_of_the_general_one(n, width, metric, radius, data):
    rng = np.random.default_rng(n)
    rows, queries = rng.integers(3, size=(n, width)).astype(np.float32), rng.random((3, width)).round(1) + 0.05
    search = functools.partial(cs.nearest_neighbors, rows, data.draw(st.integers(1, n)), queries, metric, radius=radius)
    assert direct.direct_distances(rows, queries, metric, Settings()) is not None
    with cs.config(memory_limit="1GB"):
        expected = search()
    np.testing.assert_array_equal(search(), expected)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "manhattan"])
@pytest.mark.parametrize(("value", "problem"), [(np.nan, "NaN"), (-np.inf, "infinity"), (1e80, r"1e\+80")])
def test_a_search_that_does_not_read_its_rows_first_still_names_a_bad_one(metric, value, problem):
    good = np.random.default_rng(0).random((30, 4))
    bad = good.copy()
    bad[17, 2] = value
    with pytest.raises(ValueError, match=f"X has {problem} in row 17"):
        cs.nearest_neighbors(bad, 2, good[0], metric)
    with pytest.raises(ValueError, match=f"queries has {problem} in row 17"):
        cs.nearest_neighbors(good, 2, bad, metric)
    with pytest.raises(ValueError, match=f"X has {problem} in row 0"):
        cs.nearest_neighbors(np.column_stack([good, np.full(30, value)]), 2, metric=metric)
    with pytest.raises(ValueError, match="scale them up"):
        cs.nearest_neighbors(good * 1e-90, 2, metric=metric)
