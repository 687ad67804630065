import io

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

import coresift as cs
from tests import factors as oracle
from tests.api.recommend.test_saving import write_format

M = scipy.sparse.csr_matrix([[1, 1, 0], [0, 1, 1], [0, 0, 0]])
PLAYS = oracle.random_ratings(40, 30, 0.3)

events = st.dictionaries(st.tuples(st.integers(0, 6), st.integers(0, 6)), st.sampled_from([1, 3, -1]), min_size=1)


@settings(max_examples=40)
@given(st.lists(st.tuples(st.booleans(), st.booleans(), events), max_size=4), st.booleans())
def test_partial_fits_keep_track_of_all_ratings(steps, numbered):
    first = cs.Ratings.from_arrays([0, 0, 5, 5], [0, 3, 3, 5])
    m = cs.ImplicitALS(2, iterations=1).fit(M if numbered else first)
    rated = dict.fromkeys(zip(*(M.nonzero() if numbered else first.to_arrays()[:2]), strict=True), 1)
    for side, replace, new in steps:
        ids = list(dict.fromkeys(pair[side] for pair in new))
        matrix = scipy.sparse.csr_array((list(new.values()), tuple(zip(*new, strict=True))), (7, 11))
        labelled = cs.Ratings.from_arrays(*zip(*new, strict=True), list(new.values()))
        refit = m.partial_fit_items if side else m.partial_fit_users
        refit(ids, cs.Ratings.from_sparse(matrix) if numbered else labelled, replace=replace)
        rated = {pair: value for pair, value in rated.items() if not (replace and pair[side] in ids)} | new
    m.save(file := io.BytesIO())
    saved = np.load(io.BytesIO(file.getvalue()))
    users, items = np.repeat(m.user_ids, np.diff(saved["seen_offsets"])), m.item_ids[saved["seen_items"]]
    assert dict(zip(zip(users, items, strict=True), saved["seen_values"], strict=True)) == rated
    liked = [pair for pair, value in rated.items() if value > 0]
    assert saved["user_counts"].tolist() == [sum(pair[0] == user for pair in liked) for user in m.user_ids]
    assert saved["item_counts"].tolist() == [sum(pair[1] == item for pair in liked) for item in m.item_ids]
    for user in m.user_ids:
        assert not {(user, item) for item in m.recommend(user)[0]} & set(rated)


@pytest.mark.parametrize("side", ["users", "items"])
@pytest.mark.parametrize("as_matrix", [True, False])
def test_new_events_alone_give_what_all_ratings_do(kind, side, as_matrix, tmp_path):
    train, new = cs.split(PLAYS, 0.3)
    kind(3).fit(train).save(tmp_path / "m")
    models, ids = [cs.load_model(tmp_path / "m") for _ in range(3)], [7, 2, 11]
    for m, r, replace in zip(models, (new, *[cs.Ratings.from_sparse(PLAYS)] * 2), (False, False, True), strict=True):
        rows = (r.to_sparse() if side == "users" else r.to_sparse().T.tocsr())[ids] if as_matrix else r
        getattr(m, f"partial_fit_{side}")(ids, rows, replace=replace)
    for m in models[:2]:
        np.testing.assert_equal((m.user_factors, m.item_factors), (models[2].user_factors, models[2].item_factors))
        np.testing.assert_equal(m.recommend(range(-1, 40)), models[2].recommend(range(-1, 40)))


def test_new_items_join_the_model(kind):
    m = kind(2).fit(cs.Ratings.from_arrays([1, 1, 2, 2], list("abbc"), [5, 4, 4, 1]))
    m.partial_fit_users([1], cs.Ratings.from_arrays([1], ["new"], [5]))
    assert [sorted(m.recommend(user)[0]) for user in (1, 2)] == [["c"], ["a", "new"]]
    solved = m.item_factors.copy()
    m.partial_fit_items(["new"], cs.Ratings.from_arrays([1], ["new"], [5]))
    np.testing.assert_array_equal(m.item_factors, solved)


def test_the_drop_in_solves_from_the_given_row_and_still_knows_what_was_seen():
    m, row = cs.AlternatingLeastSquares(3, random_state=0).fit(PLAYS), PLAYS[5]
    m.partial_fit_users([0], row)
    np.testing.assert_array_equal(m.user_factors[0], m.recalculate_user(0, row))
    assert not set(m.recommend(0, N=30)[0]) & {*PLAYS[0].indices, *row.indices}


def test_a_file_without_values_forgets_no_rating(tmp_path):
    m = cs.load_model(write_format(tmp_path / "m.npz", implicit=True))
    m.save(tmp_path / "again")
    for own in (m, cs.load_model(tmp_path / "again")):
        with pytest.raises(ValueError, match="does not hold the values of the earlier ratings of the user 9"):
            own.partial_fit_users([9], cs.Ratings.from_arrays([9], ["c"]))
        own.partial_fit_users([9, 10], cs.Ratings.from_arrays([9, 9, 10], ["a", "b", "a"]))
        assert (own.item_ids.tolist(), own.recommend(9)[0].tolist()) == (["a", "b"], [])


def test_newcomers_keep_their_own_ids(kind):
    m = kind(2).fit(cs.Ratings.from_arrays([0, 1], ["a", "b"], [1, 5]))
    m.partial_fit_users([1000], cs.Ratings.from_arrays([1000], ["a"], [4]))
    m.partial_fit_items(["c"], cs.Ratings.from_arrays([0, 55], ["c", "c"], [4, 4]))
    assert (m.user_ids.tolist(), m.item_ids.tolist()) == ([0, 1, 1000, 55], ["a", "b", "c"])
    assert [sorted(m.recommend(user)[0]) for user in (0, 1000)] == [["b"], ["b", "c"]]
    with pytest.raises(ValueError, match="an id twice"):
        m.partial_fit_users([5, 5], scipy.sparse.eye(2, 3))


def test_a_partial_fit_neither_erases_an_absent_user_nor_counts_a_dislike():
    m = cs.ImplicitALS(2).fit(cs.Ratings.from_arrays(list("abb"), list("xyx"), [1, 1, -1]))
    with pytest.raises(ValueError, match="user_items has no ratings of 'a'"):
        m.partial_fit_users(["a", "c"], cs.Ratings.from_arrays(["c"], ["x"]))
    m.partial_fit_users(list("bcd"), cs.Ratings.from_arrays(list("bcdd"), list("yyyx"), [1, 1, 1, -1]))
    assert [column.tolist() for column in m.recommend("nobody")] == [["y", "x"], [0.75, 0.25]]
