import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import coresift as cs
from tests import subsets

INDEX = [3, 1, 0, 5, 2, 4]
ROWS = np.array([[0, 1], [1, 3], [2, 1], [10, 0], [11, 2], [30, 7]])
FRAME = pd.DataFrame(ROWS, INDEX, ["a", "b"])
METHODS = ["greedy", "stochastic", "sample", "coreset"]
OBJECTIVES = [
    cs.FacilityLocation,
    cs.FeatureBased,
    cs.GraphCut,
    cs.LogDet,
    lambda x: cs.Coverage(x > 1),
    lambda x: cs.Modular(x.sum(axis=1)),
    lambda x: cs.FacilityLocation(ROWS + 1, candidates=x),
    lambda x: cs.Modular(np.ones(6)) + 2 * cs.FacilityLocation(x).normalized(2),
]


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("index", [INDEX, list("uvwxyz"), pd.date_range("2020", periods=6), np.arange(6) / 2])
def test_ids_are_a_frames_index(objective, index):
    frame = FRAME.set_axis(index)
    found = cs.maximize(objective(frame), 2)
    assert found.indices.tolist() == cs.maximize(objective(ROWS), 2).indices.tolist()
    assert frame.loc[found.ids].equals(frame.iloc[found.indices])


def test_the_candidates_of_a_matrix_are_its_columns():
    matrix = pd.DataFrame([[5, 1], [6, 0], [0, 9]], list("abc"), ["north", "south"])
    assert cs.maximize(cs.FacilityLocation(matrix, "precomputed"), 1).ids.tolist() == ["south"]
    f = cs.FacilityLocation(matrix, "precomputed", weights={"c": 9, "a": 1, "b": 1})
    assert cs.maximize(f, 1).ids.tolist() == ["north"]


@pytest.mark.parametrize("form", [pd.Series.sort_index, lambda series: series.sort_index().to_dict()])
def test_values_for_rows_go_by_label(form):
    numbers, f = pd.Series([9, 1, 2, 1, 5, 0], INDEX), cs.FacilityLocation(FRAME)
    for call in [
        lambda given: cs.maximize(cs.FacilityLocation(FRAME, weights=given), 2),
        lambda given: cs.maximize(f, costs=given, budget=3),
        lambda given: cs.maximize(f, 3, groups=given, quotas={0: 0, 2: 0}),
        lambda given: cs.maximize(f, 2, ids=given),
        lambda given: cs.maximize(f + 100 * cs.Modular(given), 2),
    ]:
        found, expected = call(form(numbers)), call(numbers.to_numpy())
        assert (found.ids.tolist(), found.value) == (expected.ids.tolist(), expected.value)


def test_values_may_be_keyed_by_ids():
    f, names, costs = cs.Modular([3, 2, 1]), ["a", "b", "c"], {"c": 1, "b": 1, "a": 9}
    for given in (costs, pd.Series(costs), pd.Series([9, 1, 1]), pd.Series([9, 1, 1], [7, 5, 6])):
        assert cs.maximize(f, ids=names, costs=given, budget=2).ids.tolist() == ["b", "c"]
    assert cs.maximize(f, ids=[2, 0, 1], costs=pd.Series([9, 1, 1]), budget=2).indices.tolist() == [1, 2]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("objective", OBJECTIVES)
def test_a_sum_matches_its_parts_by_label(objective, method):
    first = cs.Modular(pd.Series(np.arange(6) / 7, INDEX))
    found, expected = (cs.maximize(first + objective(x), 3, method=method) for x in (FRAME.sort_index(), FRAME))
    assert found.ids.tolist() == expected.ids.tolist()
    assert found.value == pytest.approx(expected.value)


def test_labels_that_do_not_match_are_refused():
    f = cs.FacilityLocation(FRAME.set_axis(list("uvwxyz")))
    with pytest.raises(ValueError, match="only one has the label 'u'"):
        f + cs.Modular(pd.Series(np.ones(6)))
    with pytest.raises(ValueError, match="labels repeat"):
        cs.Modular(pd.Series([1, 2, 3], list("aab"))) + cs.Modular(pd.Series([1, 2, 3], list("aba")))
    with pytest.raises(ValueError, match="none for the label 'u'"):
        cs.maximize(f, costs=pd.Series(np.ones(6)), budget=2)


def test_selected_never_silently_names_other_rows():
    f, expected = cs.FacilityLocation(FRAME), cs.maximize(cs.FacilityLocation(ROWS), 1, selected=[3]).indices.tolist()
    with pytest.raises(ValueError, match="positions or labels"):
        cs.maximize(f, 1, selected=[3])
    tens, words = (cs.FacilityLocation(FRAME.set_axis(index)) for index in (np.arange(6) * 10, list("uvwxyz")))
    for objective, options in [
        (f, {"selected": [5], "ids": FRAME.index}),
        (f, {"selected": FRAME.index[[3]]}),
        (tens, {"selected": [3]}),
        (tens, {"selected": [30]}),
        (words, {"selected": [3]}),
        (words, {"selected": {"x"}}),
    ]:
        assert cs.maximize(objective, 1, **options).indices.tolist() == expected


def test_a_mappings_keys_are_ids():
    sets = {20: {"a"}, 0: {"a", "b", "c"}, 1: {"c", "d"}}
    for given in (sets, pd.Series(sets)):
        assert cs.maximize(cs.Coverage(given), 2).ids.tolist() == [0, 1]
    assert cs.maximize(cs.Coverage(sets), 2, selected=[0]).ids.tolist() == [1]
    assert cs.maximize(cs.Modular({"x": 1, "y": 3}), 1).ids.tolist() == ["y"]


def test_weights_go_by_the_columns_of_an_arrow_table():
    table = pa.table({"a": [1, 0], "b": [0, 1]})
    assert cs.FeatureBased(table, weights={"b": 2, "a": 1}).gains([]).tolist() == [1, 2]


def test_a_graphs_weights_and_labels_count():
    g = nx.karate_club_graph()
    value = subsets.cut(nx.to_numpy_array(g), 1)
    assert cs.maximize(cs.GraphCut(g), 3).value == value(subsets.greedy(value, 34, 3))
    costs = pd.Series({"e": 1, "d": 1, "c": 9, "b": 9, "a": 9})
    assert cs.maximize(cs.GraphCut(nx.path_graph("abcde")), costs=costs, budget=1).ids.tolist() == ["d"]
    path = cs.Graph.from_edges([0, 1, 2, 3], [1, 2, 3, 4])
    assert cs.group_closeness(path, 1, costs=costs.set_axis([4, 3, 2, 1, 0]), budget=1).ids.tolist() == [3]
