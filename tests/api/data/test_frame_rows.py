"""A Dask frame gives what its pandas frame does, and an argument may name a column of any frame."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import coresift as cs

N = 120
ROWS = np.random.default_rng(0).normal(size=(N, 3))
FEATURES = pd.DataFrame(ROWS, columns=["x", "y", "z"])
NAMES = np.array([f"row{i}" for i in range(N)], object)
KINDS = np.array(["a", "b", "c"], object)[np.arange(N) % 3]
SIZES = 1.0 + np.arange(N) % 5
FRAME = FEATURES.assign(name=NAMES, kind=KINDS, size=SIZES)


def in_parquet(folder, table, ends=(50, 50, 90, N)):
    """One partition is empty."""
    for i, (first, last) in enumerate(zip((0, *ends), ends, strict=False)):
        pq.write_table(table.slice(first, last - first), folder / f"{i}.parquet")
    return dd.read_parquet(folder)


def picked(found):
    return found.indices.tolist(), found.ids.tolist(), f"{found.value:.9g}"


def named_calls(X, ids, groups, sizes):
    limits = {"ids": ids, "groups": groups, "quotas": {"a": 1}, "selected": ["row7"]}
    return [
        picked(cs.maximize(cs.FacilityLocation(X), 4, costs=sizes, budget=8, **limits)),
        picked(cs.diversify(X, 4, "max_sum", relevance=sizes, effort=0, **limits)),
    ]


@pytest.mark.parametrize("convert", [lambda frame: frame, pl.from_pandas, pa.table, lambda f: dd.from_pandas(f, 3)])
def test_arguments_name_columns_which_are_then_no_features(convert):
    assert named_calls(convert(FRAME), "name", "kind", "size") == named_calls(ROWS, NAMES, KINDS, SIZES)


def test_dask_series_go_by_position_whatever_their_partitions(client):
    columns = dd.from_pandas(FRAME, 2)
    with cs.config(client=client):
        found = named_calls(dd.from_pandas(FEATURES, 3), columns["name"], columns["kind"], columns["size"])
    assert found == named_calls(ROWS, NAMES, KINDS, SIZES)


def test_a_list_column_is_an_embedding(tmp_path):
    frame = in_parquet(tmp_path, pa.table({"name": NAMES, "vector": ROWS.tolist()}))
    assert picked(cs.farthest_points(frame, 5, ids="name")) == picked(cs.farthest_points(ROWS, 5, ids=NAMES))
    assert picked(cs.farthest_points(frame["vector"], 5)) == picked(cs.farthest_points(ROWS, 5))


def test_the_index_gives_the_ids():
    frame = FEATURES.set_axis(pd.Index(1000 + np.arange(N), name="key"))
    lazy = dd.from_pandas(frame, 3)
    for options in ({"selected": [1003]}, {"selected": [3]}, {"ids": "key", "selected": [1003]}):
        assert picked(cs.farthest_points(lazy, 4, **options)) == picked(cs.farthest_points(frame, 4, **options))
    assert (cs.diverse_neighbors(lazy, ROWS[:2], 2).ids == cs.diverse_neighbors(frame, ROWS[:2], 2).ids).all()
    assert cs.CoresetStream(3).update(lazy).result().ids.min() >= 1000
    assert picked(cs.maximize(cs.FeatureBased(abs(lazy)), 3)) == picked(cs.maximize(cs.FeatureBased(abs(frame)), 3))


@pytest.mark.parametrize("metric", ["euclidean", "haversine"])
def test_a_column_of_large_ids_is_never_read_as_a_feature(metric):
    ids = 2**62 + np.arange(N)
    f = cs.FacilityLocation(FEATURES[["x", "y"]].assign(key=ids), metric)
    assert picked(cs.maximize(f, 2, ids="key")) == picked(
        cs.maximize(cs.FacilityLocation(ROWS[:, :2], metric), 2, ids=ids)
    )
    with pytest.raises(ValueError, match="float64 cannot tell apart"):
        cs.maximize(f, 2)


def test_column_names_say_which_is_latitude():
    places = pd.DataFrame({"lon": 100 + 20 * ROWS[:, 0], "lat": 20 * ROWS[:, 1]})
    found = cs.farthest_points(dd.from_pandas(places, 2), 4, "haversine")
    assert picked(found) == picked(cs.farthest_points(places, 4, "haversine"))


@pytest.mark.parametrize("lazy", [False, True])
def test_estimators_take_named_columns_and_the_same_frame_again(lazy):
    frame = FEATURES.assign(size=SIZES)
    frame = dd.from_pandas(frame, 3) if lazy else frame
    for model, option in [
        (cs.KMeans(3, init=ROWS[:3]), "sample_weight"),
        (cs.BalancedClustering(3, capacity=130, n_init=1), "demand"),
    ]:
        expected = model.fit(ROWS, **{option: SIZES}).labels_, model.predict(ROWS)
        np.testing.assert_array_equal((model.fit(frame, **{option: "size"}).labels_, model.predict(frame)), expected)
        assert model.feature_names_in_.tolist() == ["x", "y", "z"]


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ({"x": [*range(100), None, *range(19)]}, "X has NaN in row 100"),
        ({"x": ROWS[:, 0], "y": [None] * 60 + ["far"] * 60}, "row 60 of column 'y' is text"),
        ({"x": [[1.0, 2.0]] * 90 + [[1.0]] * 30}, "row 90 differs from row 0"),
        ({"x": [[1.0, 2.0]] * 95 + [[1.0]] * 25}, "row 95 differs from row 90"),
    ],
)
def test_an_error_counts_rows_through_all_partitions(tmp_path, column, message):
    with pytest.raises(ValueError, match=message):
        cs.farthest_points(in_parquet(tmp_path, pa.table(column)), 2)


def test_bad_columns_are_refused():
    lazy = dd.from_pandas(FRAME, 3)
    with pytest.raises(ValueError, match="ids names the column 'nome', but X has only 'x', 'y'"):
        cs.diversify(lazy, 2, ids="nome")
    with pytest.raises(ValueError, match="each of the 120 candidates, but has 40"):
        cs.diversify(lazy[["x"]], 2, ids=lazy["name"].partitions[0])
    with pytest.raises(ValueError, match="costs must not be negative, but has -1 in row 100"):
        cs.maximize(cs.FacilityLocation(lazy[["x"]]), costs=dd.from_array(99 - np.arange(N), 30), budget=5)
    with pytest.raises(TypeError, match="pass the column itself"):
        cs.maximize(cs.FeatureBased(abs(FEATURES)), 2, ids="x")
    with pytest.raises(ValueError, match="has no rows"):
        cs.diversify(lazy[lazy["x"] > 99][["x"]], 1)


@pytest.mark.parametrize("call", [cs.FeatureBased, cs.GraphCut, lambda X: cs.diversify(X, 2)])
def test_a_frame_over_the_limit_is_not_gathered(call):
    frame = dd.from_pandas(pd.DataFrame(np.ones((20_000, 8))), 20)
    with cs.config(memory_limit="1MB"), pytest.raises(cs.MemoryLimitError, match="gathering"):
        call(frame)
