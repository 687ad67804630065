"""A polars or Arrow frame, Series or list column goes wherever a pandas one does."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import coresift as cs
from coresift.data import arrays

ROWS = np.random.default_rng(0).random((30, 4))
WEIGHTS = np.random.default_rng(1).random(30)
COLUMNS = dict(zip("abcd", ROWS.T.copy(), strict=True))

FRAMES = pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch])
SERIES = pytest.mark.parametrize("series", [pd.Series, pl.Series, pa.array, lambda v: pa.chunked_array([v[:2], v[2:]])])
FIXED_SIZE = pa.list_(pa.float64(), 4)
LIST_COLUMNS = {
    "pandas": pd.Series,
    "pandas of Arrow": lambda rows: pd.Series(rows, dtype=pd.ArrowDtype(FIXED_SIZE)),
    "polars list": pl.Series,
    "polars array": lambda rows: pl.Series(rows, dtype=pl.Array(pl.Float64, 4)),
    "polars frame of lists": lambda rows: pl.DataFrame({"e": rows}),
    "polars frame of arrays": lambda rows: pl.DataFrame({"e": rows}, {"e": pl.Array(pl.Float64, 4)}),
    "Arrow list": pa.array,
    "Arrow large list": lambda rows: pa.array(rows, pa.large_list(pa.float64())),
    "Arrow list view": lambda rows: pa.array(rows, pa.list_view(pa.float64())),
    "Arrow fixed-size slice": lambda rows: pa.array([[9] * 4, *rows], FIXED_SIZE)[1:],
    "Arrow chunks": lambda rows: pa.chunked_array([rows[:7], [], rows[7:]], FIXED_SIZE),
    "Arrow table": lambda rows: pa.table({"e": pa.array(rows, FIXED_SIZE)}),
}

TABLE_CALLS = {
    "FacilityLocation": lambda X: cs.maximize(cs.FacilityLocation(X, "cosine", candidates=X), 3).indices,
    "FeatureBased": lambda X: cs.maximize(cs.FeatureBased(X), 3).indices,
    "GraphCut": lambda X: cs.maximize(cs.GraphCut(X), 3).indices,
    "LogDet": lambda X: cs.maximize(cs.LogDet(X), 3).indices,
    "farthest_points": lambda X: cs.farthest_points(X, 3).indices,
    "diversify": lambda X: cs.diversify(X, 3, effort=0).indices,
    "diverse_neighbors": lambda X: cs.diverse_neighbors(X, X, 2, among=5),
    "CoresetStream": lambda X: cs.CoresetStream(3).update(X).result(effort=0).indices,
}
FRAME_CALLS = TABLE_CALLS | {
    "KMeans": lambda X: cs.KMeans(3, n_init=1).fit(X).predict(X),
    "BalancedClustering": lambda X: cs.BalancedClustering(3, n_init=1).fit_predict(X),
}


@FRAMES
@pytest.mark.parametrize("name", FRAME_CALLS)
def test_a_frame_gives_the_result_of_its_array(frame, name):
    np.testing.assert_array_equal(FRAME_CALLS[name](frame(COLUMNS)), FRAME_CALLS[name](ROWS))


@pytest.mark.parametrize("kind", LIST_COLUMNS)
@pytest.mark.parametrize("name", TABLE_CALLS)
def test_a_column_of_lists_holds_embeddings(kind, name):
    np.testing.assert_array_equal(TABLE_CALLS[name](LIST_COLUMNS[kind](ROWS.tolist())), TABLE_CALLS[name](ROWS))


@pytest.mark.parametrize("kind", [kind for kind in LIST_COLUMNS if "frame" in kind or "table" in kind])
def test_a_frame_of_embeddings_can_be_clustered(kind):
    cluster = FRAME_CALLS["KMeans"]
    np.testing.assert_array_equal(cluster(LIST_COLUMNS[kind](ROWS.tolist())), cluster(ROWS))


@SERIES
@pytest.mark.parametrize(
    "call",
    [
        lambda series: cs.maximize(cs.Modular(series(WEIGHTS)), 3).indices,
        lambda series: cs.maximize(cs.FacilityLocation(ROWS, weights=series(WEIGHTS)), 3).indices,
        lambda series: cs.maximize(cs.FacilityLocation(ROWS), costs=series(WEIGHTS), budget=1).indices,
        lambda series: cs.farthest_points(series(WEIGHTS), 3).indices,
        lambda series: cs.diversity(ROWS, series(np.array([1, 5, 9]))),
        lambda series: cs.diverse_neighbors(ROWS, series(ROWS[0]), 2, among=5),
        lambda series: cs.KMeans(3, n_init=1).fit(ROWS, sample_weight=series(WEIGHTS)).labels_,
    ],
    ids=["scores", "weights", "costs", "one column", "indices", "one query", "sample_weight"],
)
def test_a_series_gives_the_result_of_its_array(series, call):
    np.testing.assert_array_equal(call(series), call(np.asarray))


@FRAMES
def test_column_names_count(frame):
    reordered = frame({name: COLUMNS[name] for name in "bacd"})
    with pytest.raises(ValueError, match="different orders"):
        cs.FacilityLocation(frame(COLUMNS), candidates=reordered)
    weights = dict(zip("dcba", [4, 3, 2, 1], strict=True))
    by_name = cs.FeatureBased(frame(COLUMNS), weights=weights)
    assert by_name.value([0]) == cs.FeatureBased(ROWS, weights=[1, 2, 3, 4]).value([0])


@pytest.mark.parametrize("column", [pl.Series, pa.array])
def test_embeddings_of_float32_stay_float32_and_must_fit(column):
    lists = column(pa.array(ROWS.tolist(), pa.list_(pa.float32())))
    assert arrays.as_table(lists, "X").dtype == np.float32
    with cs.config(memory_limit=100), pytest.raises(cs.MemoryLimitError, match="stacking the embeddings"):
        arrays.as_table(lists, "X")


def row_of_error(call, match):
    with pytest.raises(cs.InputError, match=match) as caught:
        call()
    return pickle.loads(pickle.dumps(caught.value)).row  # as from a Dask worker


@pytest.mark.parametrize("column", [list, pd.Series, pl.Series, pa.array])
@pytest.mark.parametrize(
    ("bad", "match"),
    [([1.0], "rows of one length"), (None, "row 2"), ([1.0, None], "NaN"), ([np.inf, 1.0], "infinity")],
)
def test_a_bad_embedding_is_named_by_its_row(column, bad, match):
    assert row_of_error(lambda: cs.farthest_points(column([[0.0, 1.0], [2.0, 3.0], bad]), 2), match) == 2


@FRAMES
@pytest.mark.parametrize(
    ("columns", "match", "row"),
    [
        ({"x": [1, None, 3], "y": [1, 2, 3]}, "NaN", 1),
        ({"x": [True, False, None], "y": [0.5, 2.0, 3.0]}, "NaN", 2),
        ({"x": [1, 2, 3], "y": [None, "two", "three"]}, "column 'y' is text", 1),
        ({"e": [[None, "a"], [None, "b"]]}, "column 1 is text", 0),
    ],
)
def test_a_bad_cell_is_named_by_its_row(frame, columns, match, row):
    assert row_of_error(lambda: cs.farthest_points(frame(columns), 2), match) == row


@pytest.mark.parametrize("others", [["n"], ["e2"], ["n", "e2"]])
def test_fixed_size_lists_must_come_alone(others):
    table = pa.table({"e": pa.array(ROWS.tolist(), FIXED_SIZE), "n": range(30)})
    table = table.append_column("e2", table["e"]).select(["e", *others])
    for frame in (table, pl.from_arrow(table)):
        with pytest.raises(TypeError, match=r"column 'e' is a list; .* pass it alone"):
            cs.farthest_points(frame, 2)


@pytest.mark.parametrize(
    ("call", "match"),
    [
        (lambda: cs.farthest_points([[1, 1], [0, 0]], 2, "cosine"), "only zeros"),
        (lambda: cs.farthest_points([[1, 1], [91, 0]], 2, "haversine"), "latitude 91"),
        (lambda: cs.farthest_points([[1, 1], [1e80, 0]], 2), "scale it"),
        (lambda: cs.FacilityLocation([[0], [1]], weights=[1, -1]), "negative"),
    ],
)
def test_a_value_that_a_call_cannot_take_is_named_by_its_row(call, match):
    assert row_of_error(call, match) == 1


def test_a_bad_option_is_named_in_a_field():
    with pytest.raises(cs.InputError, match="metric must be one of") as caught:
        cs.farthest_points(ROWS, 2, "taxi")
    assert caught.value.option == "metric"


@pytest.mark.parametrize("dtype", ["datetime64[ns]", "datetime64[us]", "timedelta64[ns]", "timedelta64[us]"])
def test_times_do_not_pass_for_their_integers(dtype):
    times = np.arange(5).astype(dtype)
    columns = [times, list(times), pd.Series(times), pl.Series(times), pa.array(times)]
    frames = [frame({"a": times, "b": times}) for frame in (pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch)]
    for values in [*columns, *frames, np.stack([times, times], axis=1)]:
        with pytest.raises(TypeError, match="X must hold numbers, but row 0"):
            cs.farthest_points(values, 2)
