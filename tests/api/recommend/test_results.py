"""The tuple that `recommend` and `similar_items` return, and its frame."""

import copy
import pickle

import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse

import coresift as cs

USERS = ["ann", "ann", "ann", "bo", "bo", "cy", "di", "di", "di", "di"]
ITEMS = ["tea", "jam", "pie", "tea", "rum", "jam", "tea", "jam", "pie", "rum"]
STARS = cs.Ratings.from_arrays(USERS, ITEMS, [5, 2, 4, 4, 1, 3, 1, 5, 2, 3])
MATRIX = scipy.sparse.csr_matrix([[1, 1, 0], [0, 1, 1], [1, 0, 1]])
LIBRARIES = ["pandas", "polars", "pyarrow"]


@pytest.fixture(params=["ImplicitALS", "ExplicitALS", "AlternatingLeastSquares", "item_similarity"])
def model(request):
    make = getattr(cs, request.param)
    return make(STARS) if make is cs.item_similarity else make(2, random_state=0).fit(STARS)


def table_of(ranked, library="pandas"):
    """Return the names and the rows of a result's frame."""
    frame = ranked.to_frame(library)
    assert type(frame).__module__.startswith(library)
    table = pa.table(frame)
    return table.column_names, [tuple(row.values()) for row in table.to_pylist()]


def one_by_one(call, queries):
    """Return the rows that a frame should have, from single lists, which have no padding."""
    return [
        (query, rank, *entry) for query in queries for rank, entry in enumerate(zip(*call(query), strict=True), start=1)
    ]


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_frame_has_a_row_for_each_recommendation_and_none_for_padding(model, library):
    users = ["cy", "di", "nobody", "ann", "cy"]
    ranked, expected = model.recommend(users, N=6), one_by_one(model.recommend, users)
    assert np.isinf(ranked[1][:, -1]).all()
    assert table_of(ranked, library) == (["user", "rank", "item", "score"], expected)
    assert ranked.lengths.tolist() == [len(model.recommend(user)[0]) for user in users]
    assert ranked.lengths[1] == 0


def test_frames_of_one_user_and_of_a_new_one(model):
    assert table_of(model.recommend("cy"))[1] == one_by_one(model.recommend, ["cy"]) != []
    ids, scores = ranked = model.recommend_for({"jam": 3})
    assert table_of(ranked) == (["rank", "item", "score"], list(zip([1, 2, 3], ids, scores, strict=True)))


def test_frames_of_similar_items_and_users(model):
    expected = one_by_one(model.similar_items, ["rum", "tea"])
    assert table_of(model.similar_items(["rum", "tea"])) == (["item", "rank", "similar", "score"], expected)
    if not isinstance(model, cs.ItemSimilarity):
        expected = one_by_one(model.similar_users, ["bo"])
        assert table_of(model.similar_users(["bo"])) == (["user", "rank", "similar", "score"], expected)


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("users", [[], ["di"], "di"])
def test_a_frame_without_rows_keeps_its_columns(model, users, library):
    assert table_of(model.recommend(users), library) == (["user", "rank", "item", "score"], [])


def test_negative_ids_stay_integers_though_padding_made_them_objects():
    ranked = cs.ImplicitALS(2).fit(cs.Ratings.from_arrays([1, 2], [-1, 5])).recommend([1, 2], N=3)
    frame = ranked.to_frame()
    assert ranked[0].dtype == object
    assert (frame["item"].tolist(), frame.dtypes.tolist()) == ([5, -1], [np.int64, np.int64, np.int64, np.float32])


@pytest.mark.parametrize("stranger", ["ana", 10**30])
def test_ids_that_share_no_type_become_text_unless_in_pandas(stranger):
    ranked = cs.ImplicitALS(2).fit(MATRIX).recommend([0, stranger], N=1)
    assert ranked.to_frame()["user"].tolist() == [0, stranger]
    for library in ("polars", "pyarrow"):
        assert [row[0] for row in table_of(ranked, library)[1]] == ["0", str(stranger)]


def test_the_result_is_still_a_pair_of_arrays(model):
    ids, scores = ranked = model.recommend(["bo", "cy"])
    assert isinstance(ranked, tuple)
    assert (len(ranked), repr(ranked)) == (2, repr((ids, scores)))
    assert ranked[0] is ids
    assert ranked[-1] is scores
    assert type(ranked)(iter(ranked))[0] is ids  # as dataclasses.asdict rebuilds a tuple
    protocols = range(pickle.HIGHEST_PROTOCOL + 1)
    for other in [
        copy.copy(ranked),
        copy.deepcopy(ranked),
        *(pickle.loads(pickle.dumps(ranked, p)) for p in protocols),
    ]:
        np.testing.assert_equal(other, (ids, scores))
        assert table_of(other) == table_of(ranked)


def test_a_frame_does_not_follow_later_changes_to_the_users_array():
    users = np.array([0, 2])
    ranked = cs.ImplicitALS(2).fit(MATRIX).recommend(users)
    users[:] = 1
    assert ranked.to_frame()["user"].tolist() == [0, 2]


def test_the_seen_items_that_fill_the_drop_ins_lists_are_not_in_a_frame():
    ranked = cs.AlternatingLeastSquares(2, random_state=0).fit(MATRIX).recommend([0, 1], MATRIX[:2], items=[0, 1, 2])
    assert (ranked[0].dtype, ranked[0].tolist()) == (np.int32, [[2, 0, 1], [0, 1, 2]])
    assert [row[:3] for row in table_of(ranked)[1]] == [(0, 1, 2), (1, 1, 0)]


def test_a_frame_needs_a_known_library_and_enough_memory():
    ranked = cs.ImplicitALS(2).fit(MATRIX).recommend(np.zeros(20_000, int))
    with pytest.raises(ValueError, match="library must be"):
        ranked.to_frame("spark")
    with cs.config(memory_limit="1MB"), pytest.raises(cs.MemoryLimitError, match="a frame of 20,000 rows"):
        ranked.to_frame()
