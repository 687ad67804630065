"""What a frame's index and column names say counts."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import coresift as cs

ROWS = np.random.default_rng(0).random((40, 2)) * [60, 170]
FRAME = pd.DataFrame(ROWS, np.random.default_rng(1).permutation(40), ["a", "b"])
LOADS = pd.Series(np.arange(40) ** 2 + 1, FRAME.index)
MODELS = [cs.KMeans(3), cs.BalancedClustering(3, n_init=1)]


@pytest.mark.parametrize("labelled", [LOADS.sort_index(), LOADS.sort_index().to_dict()])
def test_weights_and_demands_go_by_the_index(labelled):
    for model in MODELS:
        expected = model.fit(ROWS, sample_weight=LOADS.to_numpy()).inertia_
        assert model.fit(FRAME, sample_weight=labelled).inertia_ == expected
    model = cs.KMeans(3).fit(FRAME)
    assert model.score(FRAME, sample_weight=labelled) == model.score(FRAME, sample_weight=LOADS.to_numpy())
    model = cs.BalancedClustering(3, capacity=LOADS.sum() / 2.9, n_init=1)
    assert model.fit_predict(FRAME, demand=labelled).tolist() == model.fit_predict(ROWS, demand=LOADS).tolist()


def test_a_missing_label_is_named():
    with pytest.raises(ValueError, match=r"sample_weight .* label 7"):
        cs.KMeans(3).fit(FRAME, sample_weight=LOADS.drop(7))


@pytest.mark.parametrize("sizes", [{1: 30, 0: 10}, pd.Series([30, 10], [1, 0]), pd.Series([10, 30], ["x", "y"])])
def test_bounds_go_by_the_clusters_numbers(sizes):
    assert np.bincount(cs.BalancedClustering(2, size_max=sizes, n_init=1).fit_predict(ROWS)).tolist() == [10, 30]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch])
def test_other_columns_are_refused_as_in_scikit_learn(model, library):
    def kind(frame):
        return library(frame.to_dict("list"))

    model.fit(kind(FRAME))
    for call in (getattr(model, name) for name in ("predict", "transform", "score") if hasattr(model, name)):
        with pytest.raises(ValueError, match="same order"):
            call(kind(FRAME[["b", "a"]]))
        with pytest.raises(ValueError, match="unseen at fit time"):
            call(kind(FRAME.rename(columns={"a": "c"})))
        with pytest.warns(UserWarning, match="does not have valid feature names"):
            call(ROWS)


def test_first_centres_in_another_order_are_refused():
    with pytest.raises(ValueError, match="different orders"):
        cs.KMeans(3, init=FRAME[["b", "a"]][:3]).fit(FRAME)


@pytest.mark.parametrize("model", MODELS)
def test_embeddings_and_flags_are_read(model):
    embeddings, flags = pd.DataFrame({"embedding": list(ROWS)}), FRAME.assign(c=FRAME.a > 30)
    for frame, rows in [(embeddings, ROWS), (flags, flags.to_numpy(float))]:
        expected = model.fit(rows).predict(rows)
        np.testing.assert_array_equal(model.fit(frame).predict(frame), expected)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("series", [pd.Series, pl.Series, pa.array, lambda v: pa.chunked_array([v[:2], v[2:]])])
def test_a_column_of_embeddings_is_rows_and_one_of_numbers_is_not(model, series):
    expected = model.fit(ROWS).predict(ROWS)
    np.testing.assert_array_equal(model.fit(series(ROWS.tolist())).predict(series(ROWS.tolist())), expected)
    assert model.n_features_in_ == 2
    with pytest.raises(ValueError, match="row 40 differs"):
        model.fit(series([*ROWS.tolist(), [1.0]]))
    with pytest.raises(ValueError, match="Expected 2D array"):
        model.fit(series(ROWS[:, 0].tolist()))


@pytest.mark.parametrize("model", MODELS)
def test_weights_go_by_the_index_of_a_series_of_embeddings(model):
    expected = model.fit(ROWS, sample_weight=LOADS.to_numpy()).inertia_
    assert model.fit(pd.Series(list(ROWS), FRAME.index), sample_weight=LOADS.sort_index()).inertia_ == expected


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("columns", [["time"], ["time", "later"], ["a", "time"]])
def test_a_column_of_times_is_named(model, columns):
    times = np.arange(40).astype("datetime64[ns]")
    with pytest.raises(TypeError, match="row 0 of column 'time'"):
        model.fit(FRAME.assign(time=times, later=times + 1)[columns])


@pytest.mark.parametrize("objective", ["kmeans", "kmedian"])
@pytest.mark.parametrize("method", ["direct", "coreset"])
def test_longitude_may_come_first(objective, method):
    frame = pd.DataFrame(ROWS[:, ::-1], columns=["longitude", "latitude"])
    plain, named = (
        cs.BalancedClustering(3, objective, "haversine", method=method, n_init=1).fit(x) for x in (ROWS, frame)
    )
    assert (named.labels_.tolist(), named.inertia_) == (plain.labels_.tolist(), plain.inertia_)
    np.testing.assert_array_equal(named.cluster_centers_, plain.cluster_centers_[:, ::-1])
    np.testing.assert_array_equal(named.predict(frame), plain.predict(ROWS))
    with pytest.warns(UserWarning, match="feature names"):
        assert named.predict(named.cluster_centers_).tolist() == [0, 1, 2]
    with pytest.warns(UserWarning, match="feature names"):
        np.testing.assert_array_equal(plain.predict(frame), plain.predict(ROWS))
