"""A Series or a mapping is matched by its labels."""

import numpy as np
import pandas as pd
import pytest

import coresift as cs
from tests import factors as oracle

PLAYS = oracle.random_ratings(40, 30, 0.3)
ITEMS, VALUES = [12, 3, 20], [5, 1, 2]
BY_ITEM = pd.Series(VALUES, ITEMS)
FRAME = pd.DataFrame({"item": ITEMS, "value": VALUES}, index=[3, 50, 1])


@pytest.fixture(params=[lambda r: cs.ImplicitALS(3).fit(r), lambda r: cs.ExplicitALS(3).fit(r), cs.item_similarity])
def fit(request):
    return request.param


def test_a_new_users_values_go_by_label(fit):
    m = fit(PLAYS)
    forms = [
        (BY_ITEM.to_dict(),),
        (ITEMS, BY_ITEM[::-1].to_dict()),
        (ITEMS, BY_ITEM.sort_index()),
        (FRAME.item, BY_ITEM.sort_index()),
        (FRAME.item, FRAME.value.sort_index()),
        (ITEMS, pd.Series(VALUES)),
    ]
    for arguments in forms:
        np.testing.assert_equal(m.recommend_for(*arguments), m.recommend_for(ITEMS, VALUES))
    for values in ({12: 5, 3: 1}, pd.Series(VALUES, [12, 3, 21])):
        with pytest.raises(ValueError, match="has none for the label 20"):
            m.recommend_for(ITEMS, values)


def test_a_series_alone_holds_values_by_item(fit):
    users, items, values, _ = cs.Ratings.from_sparse(PLAYS).to_arrays()
    for label in (lambda ids: np.add(ids, 100), lambda ids: np.array(ids).astype(str)):
        m = fit(cs.Ratings.from_arrays(users, label(items), values))
        np.testing.assert_equal(m.recommend_for(pd.Series(VALUES, label(ITEMS))), m.recommend_for(label(ITEMS), VALUES))


def test_a_series_that_could_be_either_is_refused():
    m = cs.ImplicitALS(3).fit(PLAYS)
    with pytest.raises(ValueError, match=r"pass items\.to_dict\(\)"):
        m.recommend_for(BY_ITEM)
    for column in (FRAME.item, pd.Series(ITEMS)):
        np.testing.assert_equal(m.recommend_for(column), m.recommend_for(ITEMS))
        with pytest.raises(TypeError, match="values must hold a rating"):
            cs.ExplicitALS(3).fit(PLAYS).recommend_for(column)
    with pytest.raises(TypeError, match="items is a set"):
        m.recommend_for(set(ITEMS), VALUES)


def test_predictions_pair_two_series_by_index():
    m = cs.ExplicitALS(3).fit(PLAYS)
    np.testing.assert_array_equal(m.predict(FRAME.value, FRAME.item.sort_index()), m.predict(VALUES, ITEMS))


def test_a_frame_s_row_numbers_are_not_taken_for_items():
    rng = np.random.default_rng(0)
    ratings = cs.Ratings.from_arrays(*rng.integers(12, size=(2, 90)), rng.integers(1, 6, 90))
    implicit, explicit = cs.ImplicitALS(3).fit(ratings), cs.ExplicitALS(3).fit(ratings)
    frame = pd.DataFrame({"unknown": [901, 902, 903], "stars": [5, 1, 3]})
    np.testing.assert_equal(implicit.recommend_for(frame.unknown), implicit.recommend_for([901, 902, 903]))
    for stars in (frame.stars, frame.stars.set_axis([1, 7, 40]), pd.Series([5, 1, 3])):
        np.testing.assert_equal(explicit.recommend_for([2, 0, 1], stars), explicit.recommend_for([2, 0, 1], [5, 1, 3]))
