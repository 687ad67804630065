import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import coresift as cs
from tests import factors as oracle

M = scipy.sparse.csr_matrix([[1, 1, 0], [0, 1, 1], [0, 0, 0]])
PLAYS = oracle.random_ratings(40, 150)


def test_recommendations_are_the_best_unseen_items(device, monkeypatch):
    monkeypatch.setattr("coresift.recommend.ranking.MAX_BATCH_BYTES", 20_000)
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


def test_an_unfitted_model_says_so(kind):
    with pytest.raises(ValueError, match="not fitted yet"):
        kind().recommend(0)


def test_a_batch_and_the_catalogue_are_cut_to_the_memory_limit(kind, device):
    m, users = kind(200, iterations=1).fit(PLAYS, device="cpu"), np.arange(-1, 40)
    expected = m.recommend(users, N=30, device="cpu"), m.similar_items(users[1:], 30, device="cpu")
    with cs.config(memory_limit="200kB" if device == "cpu" else None, device=device):
        np.testing.assert_equal((m.recommend(users, N=30), m.similar_items(users[1:], 30)), expected)


def test_lists_of_nothing_but_padding_are_refused(kind):
    m, similar = kind(2).fit(M), cs.item_similarity(M, 10**30)
    for call in (m.recommend, m.similar_items, m.similar_users, similar.recommend):
        with pytest.raises(ValueError, match=r"only 3 to rank|of memory"):
            call([1, 2], N=10**8)
        assert call([1, 2], N=1000)[0].shape == (2, 1000)
        assert len(call(1, N=10**30)[0]) <= 3
    assert m.recommend([0, 1], N=10**8, items=[0, 2])[0].tolist() == [[2, -1], [0, -1]]
    assert similar.similar_items([1], 10**30)[0].shape == (1, 3)


def test_unknown_candidates_are_skipped(kind):
    m = kind(2).fit(cs.Ratings.from_arrays([1, 1, 2, 2], list("abbc"), [1, 5, 4, 2]))
    assert m.recommend(1, items=["new", "c", "a"])[0].tolist() == ["c"]
    assert m.recommend([1, 9], items=["new"])[0].shape == (2, 0)
    assert m.similar_items("a", items=["new", "c"])[0].tolist() == ["c"]
    assert m.similar_users(1, users=[2, 9])[0].tolist() == [2]


@settings(max_examples=40)
@given(
    st.sampled_from([cs.ImplicitALS, cs.ExplicitALS]),
    st.sampled_from(["cg", "cholesky"]),
    arrays(float, array_shapes(min_dims=2, max_dims=2), elements=st.sampled_from([0, 0, 0, 1, 5, -2])).filter(np.any),
)
def test_lists_hold_no_filler(kind, solver, dense):
    m = kind(3, iterations=2, solver=solver).fit(scipy.sparse.csr_array(dense))
    evidence = dense > 0 if kind is cs.ImplicitALS else dense != 0
    rated, users = evidence.any(axis=0), range(len(dense))
    np.testing.assert_array_equal(m.knows(users), evidence.any(axis=1))
    for user, ids in zip(users, m.recommend(users, N=7)[0], strict=True):
        assert sorted(ids[ids >= 0]) == np.flatnonzero(rated & (dense[user] == 0)).tolist()
    for item, ids in enumerate(m.similar_items(range(len(rated)), N=7)[0]):
        assert set(ids) <= {-1, *np.flatnonzero(rated & rated[item])}


def test_a_user_of_items_without_factors_gets_the_popular_items():
    m = cs.ImplicitALS(2).fit(scipy.sparse.csr_array([[0, 1, 1, 0], [0, 0, 1, 0], [0, 0, 0, 0]]))
    np.testing.assert_equal(m.recommend_for([3]), m.recommend("nobody"))
    m.item_factors[:] = 0
    assert m.recommend(1)[0].tolist() == []


@pytest.mark.parametrize("shape", [(40, 150), (150, 40)])
def test_a_fit_on_the_transposed_matrix_is_noticed(kind, shape):
    matrix = oracle.random_ratings(*shape)
    m = kind(2).fit(matrix.T)
    calls = [
        lambda: m.recommend(3, matrix[3]),
        lambda: m.recommend([39, 100], matrix[[39, 0]], recalculate_user=True),
        lambda: m.partial_fit_users([3], matrix[3]),
        lambda: cs.evaluate(m, matrix),
    ]
    for call in calls:
        with pytest.raises(ValueError, match="seems to be transposed"):
            call()


@pytest.mark.parametrize("factors", [1, 4], ids=["ties", "distinct"])
@pytest.mark.parametrize("method", ["similar_items", "similar_users"])
def test_without_itself_a_list_keeps_its_order_and_its_length(device, method, factors):
    similar = getattr(cs.ImplicitALS(factors, iterations=2).fit(oracle.random_ratings(20, 20, density=0.6)), method)
    ids, scores = similar(range(20), N=3, include_self=False, device=device)
    for own, (all_ids, all_scores) in enumerate(zip(*similar(range(20), N=4), strict=True)):
        others = all_ids != own
        np.testing.assert_equal((ids[own], scores[own]), (all_ids[others][:3], all_scores[others][:3]))


def test_a_recalculated_item_leaves_itself_out_only_if_it_is_known():
    matrix = oracle.random_ratings(20, 12, density=0.6)
    m, rows = cs.ImplicitALS(4, iterations=2).fit(matrix), matrix.T.tocsr()[[3, 3]]
    ids, _ = m.similar_items([3, 99], 12, recalculate_item=True, item_users=rows, include_self=False)
    assert ids[1, 0] == 3
    assert ids[0].tolist() == [*ids[1, 1:], -1]
    with pytest.raises(TypeError, match="include_self"):
        m.similar_items(3, include_self="no")


def test_one_user_is_recalculated_as_in_a_batch():
    matrix = scipy.sparse.random(40, 30, 0.3, "csr", np.float32, 0)
    model = cs.ImplicitALS(5, iterations=2).fit(matrix)
    one_by_one = [model.recalculate_user(user, matrix[user]) for user in range(40)]
    np.testing.assert_array_equal(one_by_one, model.recalculate_user(np.arange(40), matrix))


def test_popular_items_count_neither_dislikes_nor_repeats():
    ratings = cs.Ratings.from_arrays([0, 0, 1, 1, 2, 2, 2, 3], [0, 1, 0, 1, 0, 2, 2, 1], [-1, 1, -1, 1, 1, 1, 1, 1])
    items, shares = cs.PopularItems().fit(ratings).recommend(0, filter_already_liked_items=False)
    assert dict(zip(items.tolist(), shares.tolist(), strict=True)) == {1: 0.75, 0: 0.25, 2: 0.25}
