import math
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

import coresift as cs
from tests import factors as oracle

M = scipy.sparse.csr_matrix([[1, 1, 0], [0, 1, 1], [0, 0, 0]])
PLAYS = oracle.random_ratings(40, 150)


@pytest.fixture(params=[cs.ImplicitALS, cs.ExplicitALS])
def kind(request):
    return request.param


def test_recommendations_are_the_best_unseen_items(device, monkeypatch):
    monkeypatch.setattr("coresift.recommend.ranking.ROUND_BYTES", 20_000)
    m = cs.ImplicitALS(6).fit(PLAYS)
    scores, allowed = m.user_factors.astype(float) @ m.item_factors.T, PLAYS.toarray() == 0
    allowed[:, [3, 4]] = False
    found = m.recommend(range(40), N=7, filter_items={3, 4, 999}, device=device)
    np.testing.assert_array_equal(found, oracle.top(scores, allowed, 7))
    np.testing.assert_array_equal(m.recommend(5, N=7, filter_items=[3, 4], device=device), np.array(found)[:, 5])


def test_one_user_gets_what_there_is_and_a_batch_is_padded(kind, device):
    m = kind(2).fit(M)
    assert m.recommend(0, N=5, device=device)[0].tolist() == [2]
    ids, scores = m.recommend([0, 1], N=5, device=device)
    assert ids.tolist() == [[2, -1, -1, -1, -1], [0, -1, -1, -1, -1]]
    assert (np.isneginf(scores) == (ids < 0)).all()
    assert m.recommend([], N=5)[0].shape == (0, 5)
    assert m.recommend(0, N=10**15, filter_items=[0, 1, 2])[0].shape == (0,)
    with pytest.raises(cs.MemoryLimitError):
        m.recommend([0], N=10**15)


@pytest.mark.parametrize("items", [["a", "b"], [-1, 5]])
def test_padding_is_none_where_minus_one_could_be_an_id(items):
    m = cs.ImplicitALS(2).fit(cs.Ratings.from_arrays([1, 2], items))
    assert m.recommend([2], N=2)[0].tolist() == [[items[0], None]]


@pytest.mark.parametrize("user", [2, 3, -1, "nobody"])
def test_a_cold_user_gets_the_popular_items(kind, user):
    m = kind(2).fit(scipy.sparse.hstack([M, scipy.sparse.csr_matrix((3, 1))]))
    assert not m.knows(user)
    assert m.recommend(user)[0].tolist() == [1, 0, 2]
    assert m.recommend([0, user], N=1, filter_items=[3])[0].tolist() == [[2], [1]]
    assert m.recommend(user, M[0], N=1)[0].tolist() == [2]
    assert m.recommend_for([77], [1])[0].tolist() == [1, 0, 2]


def test_popularity_is_the_share_of_users_who_like_an_item():
    m = cs.ImplicitALS(2).fit(cs.Ratings.from_arrays([1, 2, 1, 3, 3], list("aabbc"), [1, 1, 99, -1, -1]))
    assert [column.tolist() for column in m.recommend(0)] == [["a", "b"], [1, 0.5]]
    assert m.recommend(3)[0].tolist() == ["a"]


def test_an_id_in_the_other_spelling_is_no_newcomer():
    m = cs.ImplicitALS(2).fit(cs.Ratings.from_arrays([7, 8], ["1", "x"]))
    with pytest.raises(TypeError, match="holds '7', but that user is known as 7"):
        m.recommend("7")
    with pytest.raises(TypeError, match="holds 1, but that item is known as '1'"):
        m.recommend(8, filter_items=[1])


def test_what_was_seen_may_be_given_in_any_form():
    r = cs.Ratings.from_arrays([10, 10, 20, 30], list("abcd"))
    m, later = cs.ImplicitALS(2).fit(r), cs.Ratings.from_arrays([10, 10, 99], ["d", "new", "a"])
    row = scipy.sparse.csr_array([[0, 0, 0, 1]])
    for seen in (later, row, row[0], row.tocoo()):
        assert sorted(m.recommend(10, seen)[0]) == ["a", "b", "c"]
    with pytest.raises(ValueError, match="one row for each of the 1 id"):
        m.recommend(10, r.to_sparse())
    with pytest.raises(ValueError, match="one column for each of the model's 4 item_ids"):
        m.recommend(10, row[:, :3])


def test_similar_items_go_by_cosine(kind, device):
    m = kind(5, 0.001).fit(PLAYS)
    y = m.item_factors.astype(float)
    rated = np.flatnonzero(y.any(axis=1))
    unit = y / np.maximum(np.linalg.norm(y, axis=1, keepdims=True), 1e-300)
    ids, scores = m.similar_items(rated[:15], 4, device=device)
    cosines = unit[rated[:15]] @ unit.T
    np.testing.assert_allclose(scores, oracle.top(cosines, y.any(axis=1), 4)[1], atol=1e-6)
    np.testing.assert_allclose(scores, np.take_along_axis(cosines, ids, 1), atol=1e-6)
    np.testing.assert_array_equal(m.similar_items(items=rated[:15], N=4)[0], ids)
    assert not len(m.similar_items(np.flatnonzero(PLAYS.getnnz(0) == 0)[0])[0])
    with pytest.raises(ValueError, match="holds -1, which is not one of the model's items"):
        m.similar_items(-1)


changes = st.lists(
    st.tuples(st.booleans(), st.dictionaries(st.integers(0, 6), st.sets(st.integers(0, 2)), max_size=3)), max_size=5
)


@settings(max_examples=40)
@given(changes)
def test_partial_fits_keep_track_of_what_was_seen(steps):
    m, seen = cs.ImplicitALS(2, iterations=1).fit(M), set(zip(*M.nonzero(), strict=True))
    for side, rows in steps:
        matrix = scipy.sparse.csr_array(
            np.array([[j in row for j in range(3)] for row in rows.values()]).reshape(-1, 3)
        )
        (m.partial_fit_items if side else m.partial_fit_users)(list(rows), matrix)
        seen = {pair for pair in seen if pair[side] not in rows} | {
            (j, i) if side else (i, j) for i in rows for j in rows[i]
        }
    counts = np.bincount([item for _, item in seen], minlength=len(m.item_ids))
    if seen:
        assert m.recommend("nobody")[1].tolist() == pytest.approx(sorted(counts[counts > 0] / len(dict(seen)))[::-1])
    for user in m.user_ids[m.knows(m.user_ids)]:
        assert set(m.recommend(user)[0]) == {item for item in m.item_ids if (user, item) not in seen}


def test_newcomers_keep_their_own_ids(kind):
    m = kind(2).fit(cs.Ratings.from_arrays([0, 1], ["a", "b"], [1, 5]))
    m.partial_fit_users([1000], cs.Ratings.from_arrays([1000], ["a"], [4]))
    m.partial_fit_items(["c"], cs.Ratings.from_arrays([0, 55], ["c", "c"], [4, 4]))
    assert (m.user_ids.tolist(), m.item_ids.tolist()) == ([0, 1, 1000], ["a", "b", "c"])
    assert [sorted(m.recommend(user)[0]) for user in (0, 1000)] == [["b"], ["b", "c"]]
    with pytest.raises(ValueError, match="an id twice"):
        m.partial_fit_users([5, 5], scipy.sparse.eye(2, 3))


def test_an_unfitted_model_says_so(kind):
    with pytest.raises(ValueError, match="not fitted yet"):
        kind().recommend(0)


@pytest.mark.parametrize("k", [1, 5, 500])
def test_scores_by_definition(kind, k):
    train, test = cs.split(PLAYS, 0.3)
    m, (users, items, values, _) = kind(3).fit(train), test.to_arrays()
    users, items, values = [*users, 77, 0, 0], [*items, 1, 777, train.to_arrays()[1][0]], np.array([*values, 5, 5, 5])
    found, each = cs.evaluate(m, cs.Ratings.from_arrays(users, items, values), k, threshold=3), []
    for user in set(users):
        relevant = {i for u, i, v in zip(users[:-1], items[:-1], values[:-1], strict=True) if u == user and v >= 3}
        ranks = [rank for rank, item in enumerate(m.recommend(user, N=k)[0], 1) if item in relevant]
        if best := min(k, len(relevant)):
            ndcg = sum(1 / math.log2(rank + 1) for rank in ranks) / sum(1 / math.log2(i + 2) for i in range(best))
            each.append(
                [len(ranks) / k, len(ranks) / len(relevant), ndcg, sum(i / r for i, r in enumerate(ranks, 1)) / best]
            )
    expected = dict(zip(["precision", "recall", "ndcg", "map"], np.mean(each, axis=0), strict=True))
    if kind is cs.ExplicitALS:
        errors = m.predict(users, items) - values
        expected |= {"rmse": (errors**2).mean() ** 0.5, "mae": np.abs(errors).mean()}
    assert found == pytest.approx(expected)


def test_nothing_relevant_scores_nan():
    assert math.isnan(cs.evaluate(cs.ImplicitALS(2).fit(M), M)["recall"])


def test_a_partial_fit_neither_erases_an_absent_user_nor_counts_a_dislike():
    m = cs.ImplicitALS(2).fit(cs.Ratings.from_arrays(list("abb"), list("xyx"), [1, 1, -1]))
    with pytest.raises(ValueError, match="user_items has no ratings of 'a'"):
        m.partial_fit_users(["a", "c"], cs.Ratings.from_arrays(["c"], ["x"]))
    m.partial_fit_users(list("bcd"), cs.Ratings.from_arrays(list("bcdd"), list("yyyx"), [1, 1, 1, -1]))
    assert [column.tolist() for column in m.recommend("nobody")] == [["y", "x"], [0.75, 0.25]]


def test_a_batch_is_cut_to_the_memory_limit():
    m, users = cs.ImplicitALS(200, iterations=1).fit(M), np.arange(30_000) % 2
    m.recommend(users[:99])
    tracemalloc.start()
    with cs.config(memory_limit="4MB"):
        assert m.recommend(users, N=1)[0].sum() == len(users)
    assert tracemalloc.get_traced_memory()[1] < 4e6
    tracemalloc.stop()
