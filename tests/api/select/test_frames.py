"""Frames and columns of pandas, polars and Arrow go in alike, and results come out as any of them."""

import narwhals
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import coresift as cs

LIBRARIES = ["pandas", "polars", "pyarrow"]
ROWS = np.array([[0.0, 1], [1, 3], [2, 1], [10, 0], [11, 2], [30, 7]])
NUMBERS = [9, 1, 2, 1, 5, 3]
NAMES = list("uvwxyz")
COLUMNS = {
    "pandas": pd.Series,
    "polars": pl.Series,
    "arrow": pa.array,
    "chunked": lambda values: pa.chunked_array([values[:1], values[1:]], pa.array(values).type),
}


@pytest.fixture(params=COLUMNS)
def column(request):
    return COLUMNS[request.param]


@pytest.fixture(params=LIBRARIES)
def frame(request):
    def make(rows, names="ab"):
        return narwhals.from_dict(dict(zip(names, np.array(rows).T, strict=True)), backend=request.param).to_native()

    return make


def outcome(selection):
    return selection.indices.tolist(), selection.ids.tolist(), selection.value


def as_dict(frame):
    return narwhals.from_native(frame).to_dict(as_series=False)


WITH_COLUMNS = {
    "ids": lambda c: cs.maximize(cs.FacilityLocation(ROWS), 2, ids=c(NAMES), selected=c(["v", "z"])),
    "positions": lambda c: cs.maximize(cs.FacilityLocation(ROWS), 2, selected=c([1, 5])),
    "labels": lambda c: cs.maximize(cs.FacilityLocation(pd.DataFrame(ROWS, NAMES)), 2, selected=c(["v", "z"])),
    "groups": lambda c: cs.maximize(cs.FacilityLocation(ROWS), 2, groups=c(list("aaaaba")), quotas=1),
    "quotas": lambda c: cs.maximize(cs.Modular(NUMBERS), 2, groups=c([0, 1, 1, 1, 0, 0]), quotas=c([0, 2])),
    "costs": lambda c: cs.maximize(cs.FacilityLocation(ROWS), costs=c(NUMBERS), budget=4),
    "weights": lambda c: cs.maximize(cs.FacilityLocation(ROWS, weights=c(NUMBERS)), 2),
    "weights of features": lambda c: cs.maximize(cs.FeatureBased(ROWS, weights=c([1, 9])), 3),
    "scores": lambda c: cs.maximize(cs.Modular(c(NUMBERS)), 2),
    "sets of integers": lambda c: cs.maximize(cs.Coverage(c([[1, 2], [], [2, 3, 4], [9, 9]])), 3),
    "sets of text": lambda c: cs.maximize(cs.Coverage(c([["a"], ["b", "c"]]), weights={"a": 5, "b": 1, "c": 1}), 1),
    "weights of items": lambda c: cs.maximize(cs.Coverage(c([[0], [1, 2]]), weights=c([5, 1, 1])), 1),
    "relevance": lambda c: cs.diversify(ROWS, 3, "max_sum", relevance=c([0, 0, 99, 0, 0, 0]), ids=c(NAMES)),
    "parts": lambda c: cs.diversify(ROWS, 2, method="coreset", parts=c(list("ababab")), coreset_size=2),
    "diverse groups": lambda c: cs.diversify(ROWS, 2, groups=c(list("abaaaa")), quotas=1),
    "farthest": lambda c: cs.farthest_points(ROWS, 2, ids=c(NAMES), selected=c(["v", "z"])),
    "starts": lambda c: cs.farthest_points([ROWS, ROWS], 2, start=c([1, 4]))[1],
    "stream": lambda c: cs.CoresetStream(2).update(ROWS, ids=c(NAMES)).result(),
}


@pytest.mark.parametrize("name", WITH_COLUMNS)
def test_a_column_counts_as_its_values(column, name):
    assert outcome(WITH_COLUMNS[name](column)) == outcome(WITH_COLUMNS[name](list))


def test_indices_may_be_a_column(column):
    f, indices = cs.FacilityLocation(ROWS), column([1, 4])
    assert (f.value(indices), f.cost(indices)) == (f.value([1, 4]), f.cost([1, 4]))
    assert f.gains(indices, column([0, 5])).tolist() == f.gains([1, 4], [0, 5]).tolist()
    assert cs.diversity(ROWS, indices) == cs.diversity(ROWS, [1, 4])


def test_a_missing_set_is_refused(column):
    with pytest.raises(TypeError, match="sets has None in row 1"):
        cs.Coverage(column([[1], None]))


@pytest.mark.parametrize("convert", [pd.Series, pl.Series, pa.array])
def test_float32_costs_are_allowed_their_rounding(convert):
    costs = convert(np.full(3, 0.1, np.float32))
    assert len(cs.maximize(cs.Modular([1, 1, 1]), costs=costs, budget=0.3)) == 3


WITH_FRAMES = {
    "facility location": lambda f: cs.maximize(cs.FacilityLocation(f(ROWS), candidates=f(ROWS + 1)), 2),
    "features": lambda f: cs.maximize(cs.FeatureBased(f(ROWS)), 2),
    "cut": lambda f: cs.maximize(cs.GraphCut(f(ROWS)), 2),
    "determinant": lambda f: cs.maximize(cs.LogDet(f(ROWS)), 2),
    "coverage": lambda f: cs.maximize(cs.Coverage(f(ROWS > 1)), 2),
    "diversify": lambda f: cs.diversify(f(ROWS), 3),
    "clouds": lambda f: cs.farthest_points([f(ROWS), f(ROWS[::-1])], 2)[1],
    "stream": lambda f: cs.CoresetStream(2).update(f(ROWS)).result(),
}


@pytest.mark.parametrize("name", WITH_FRAMES)
def test_a_frame_counts_as_its_rows(frame, name):
    assert outcome(WITH_FRAMES[name](frame)) == outcome(WITH_FRAMES[name](np.array))


@pytest.mark.parametrize("form", [dict, pd.Series])
def test_weights_and_queries_go_by_column_name(frame, form):
    assert cs.FeatureBased(frame(np.eye(2)), weights=form({"b": 2, "a": 1})).gains([]).tolist() == [1, 2]
    found = cs.diverse_neighbors(frame(ROWS), form({"b": 0.5, "a": 9}), 2)
    np.testing.assert_equal(tuple(found), tuple(cs.diverse_neighbors(ROWS, [[9, 0.5]], 2)))


def test_a_column_is_one_query(frame, column):
    found = cs.diverse_neighbors(frame(ROWS), column([9.0, 0.5]), 2)
    np.testing.assert_equal(tuple(found), tuple(cs.diverse_neighbors(ROWS, [[9, 0.5]], 2)))


def test_the_columns_of_a_matrix_name_its_candidates(frame):
    matrix = [[5, 1], [6, 0], [0, 9]]
    assert cs.maximize(cs.FacilityLocation(frame(matrix, ["north", "south"]), "precomputed"), 1).ids.tolist() == [
        "south"
    ]
    assert cs.maximize(cs.FacilityLocation(pl.DataFrame(np.array(matrix)), "precomputed"), 1).ids.tolist() == [1]


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_selection_as_a_frame(library):
    table = cs.maximize(cs.Modular({"a": 1, "b": 5, "c": 2}), 2).to_frame(library)
    assert type(table).__module__.startswith(library)
    assert as_dict(table) == {"rank": [1, 2], "row": [1, 2], "id": ["b", "c"], "gain": [5, 2]}
    table = cs.farthest_points([[0], [1], [4]], 2).to_frame(library)
    assert as_dict(table) == {"rank": [1, 2], "row": [0, 2], "id": [0, 2], "gain": [np.inf, 4], "radius": [4, 1]}
    table = cs.maximize(cs.Modular({"a": -1}), 1).to_frame(library)
    assert as_dict(table) == {"rank": [], "row": [], "id": [], "gain": []}


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("labels", [["a", "b", "c"], [-1, 5, 7]])
def test_neighbours_as_a_frame_leave_the_padding_out(library, labels):
    rows = pd.DataFrame({"x": [0.0, 1.0, 9.0]}, labels)
    table = cs.diverse_neighbors(rows, [[0.75], [50.0], [9.0]], 2, radius=1).to_frame(library)
    assert type(table).__module__.startswith(library)
    assert as_dict(table) == {
        "query": [0, 0, 2],
        "rank": [1, 2, 1],
        "row": [1, 0, 2],
        "id": [labels[1], labels[0], labels[2]],
        "distance": [0.25, 0.75, 0],
    }


def test_a_frame_is_pandas_by_default_and_a_copy():
    picks = cs.maximize(cs.Modular([1, 2]), 2)
    table = picks.to_frame()
    table.loc[0, "gain"] = 0
    assert picks.gains.tolist() == [2, 1]
    with pytest.raises(ValueError, match="library must be"):
        picks.to_frame("excel")
