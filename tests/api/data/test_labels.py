import numpy as np
import pandas as pd
import pytest

import coresift as cs
from coresift.data.labels import aligned, index_of

NAMES = np.array(["ana", "bo", "cy"], object)


@pytest.mark.parametrize("kind", [dict, pd.Series, lambda own: pd.DataFrame({"age": own})])
def test_labelled_values_follow_the_labels(kind):
    found = aligned(kind({"cy": 40, "di": 9, "bo": 50, "ana": 30}), NAMES, "values", "vertex")
    assert np.ravel(found).tolist() == [30, 50, 40]
    with pytest.raises(ValueError, match="values needs a value for each vertex, but has none for the label 'bo'"):
        aligned(kind({"cy": 40, "ana": 30}), NAMES, "values", "vertex")


def test_without_labels_a_series_goes_by_position_and_a_mapping_by_number():
    assert aligned(pd.Series([5, 6], [1, 0]), None, "weights", "row").tolist() == [5, 6]
    assert aligned({1: 5, 0: 6}, None, "weights", "row") == [6, 5]


def test_repeated_labels_match_only_the_same_index():
    weights = pd.Series([1, 2, 3], [7, 7, 8])
    assert aligned(weights, index_of(weights), "weights", "row").tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match="label 7 twice"):
        aligned(weights, np.array([8, 7, 7]), "weights", "row")


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([3, 1, 2], np.uint8),
        pd.Index([0.5, 0.25, 1.0]),
        pd.to_datetime(["2020-03-01", "2020-01-01", "2020-02-01"]),
        pd.MultiIndex.from_tuples([("a", 2), ("a", 1), ("b", 1)]),
        pd.CategoricalIndex(["x", "z", "y"]),
    ],
)
def test_any_index_finds_its_rows_again(index):
    weights = pd.Series([1, 2, 3], index)
    labels = index_of(weights)
    assert weights.loc[labels[[2, 0]]].tolist() == [3, 1]
    assert aligned(weights.sort_index(), labels, "weights", "row").tolist() == [1, 2, 3]


def test_repeated_labels_do_not_draw_twice_from_a_column_of_their_own_length():
    sources, targets = pd.Series(list("abxy"), [0, 1, 0, 1]), pd.Series(list("xyab"))
    with pytest.raises(ValueError, match=r"labels repeat.*target\.to_numpy"):
        cs.Graph.from_edges(sources, targets)
    assert aligned(pd.Series([5, 6]), index_of(sources), "weights", "row").tolist() == [5, 6, 5, 6]


SHUFFLED = pd.DataFrame(np.random.default_rng(0).random((40, 3)), columns=list("abc")).sample(frac=1, random_state=1)


@pytest.mark.parametrize("order", [1, -1])
def test_a_series_of_scores_beside_plain_rows_reorders_no_other_series(order):
    f, groups = sum([cs.FacilityLocation(SHUFFLED.to_numpy()), cs.Modular(SHUFFLED.a)][::order]), np.arange(40) % 4
    assert sorted(groups[cs.maximize(f, 4, groups=pd.Series(groups), quotas=1).indices]) == [0, 1, 2, 3]


def test_shuffled_row_numbers_are_not_taken_for_ids():
    with pytest.raises(ValueError, match="by position or by ids"):
        cs.maximize(cs.FacilityLocation(SHUFFLED.to_numpy()), ids=range(40), costs=SHUFFLED.a, budget=0.4)


def test_a_square_frame_of_distances_without_column_names_goes_by_its_index():
    apart = np.abs(SHUFFLED.b.to_numpy() - SHUFFLED.b.to_numpy()[:, None])
    found, expected = (
        cs.maximize(cs.FacilityLocation(table, "precomputed") + cs.Modular(scores), 3)
        for table, scores in [(pd.DataFrame(apart, SHUFFLED.index), SHUFFLED.a), (apart, SHUFFLED.a.to_numpy())]
    )
    assert found.ids.tolist() == SHUFFLED.index[expected.indices].tolist()


def test_an_index_may_have_a_missing_label():
    frame = pd.DataFrame([[0], [5], [9]], pd.Index([7, pd.NA, 8], "Int64"))
    assert cs.farthest_points(frame, 1, selected=[0]).ids.tolist() == [8]


def test_a_cut_under_a_budget_reports_the_value_of_its_picks():
    f = cs.GraphCut(SHUFFLED.to_numpy())
    picks = cs.maximize(f, costs=SHUFFLED.a.to_numpy(), budget=2)
    assert picks.value == pytest.approx(f.value(picks.indices))
