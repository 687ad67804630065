import numpy as np
import pandas as pd
import pytest

from coresift.labels import aligned, index_of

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
