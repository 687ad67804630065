"""The shortcut for one id must give what the general path gives for a list of ids."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

import coresift as cs
from coresift.kernels.als.host import one_query
from tests import factors as oracle

PLAYS = oracle.random_ratings(40, 150)


@pytest.fixture
def answered(monkeypatch):
    """What the shortcut's kernel has returned: the length of a list, or −1."""
    counts, best = [], one_query._best
    monkeypatch.setattr(one_query, "_best", lambda *arguments: counts.append(best(*arguments)) or counts[-1])
    return counts


def assert_same_list(one, batch):
    length = batch.lengths[0]
    for own, expected in zip(one, batch, strict=True):
        np.testing.assert_array_equal(own, expected[0, :length])
    assert one.to_frame().equals(batch.to_frame())


def test_one_id_gets_its_row_of_a_batch(kind, answered):
    m = kind(6, iterations=3).fit(PLAYS)
    for index, N in zip(range(9), [1, 7, 150] * 3, strict=True):
        assert_same_list(m.recommend(index, N=N), m.recommend([index], N=N))
        assert_same_list(m.recommend(index, PLAYS[9], N), m.recommend([index], PLAYS[9], N))
        assert_same_list(m.similar_users(index, N=5), m.similar_users([index], N=5))
        without = {"N": N, "include_self": False}
        assert_same_list(m.similar_items(index, **without), m.similar_items([index], **without))
    assert len(answered) >= 30
    assert min(answered) > 0


@settings(max_examples=25)
@given(st.integers(0, 99), st.sampled_from([1, 3, 70]), st.sampled_from([0, 3, 40]), st.booleans())
def test_the_filter_loses_no_item_of_any_size_or_tie(seed, width, orders, has_ties):
    rng = np.random.default_rng(seed)
    rows = rng.integers(-1, 2, (200, width)) if has_ties else rng.normal(size=(200, width)) + 9 * (seed % 2)
    rows = (rows * 10.0 ** (rng.integers(-orders, 1, (200, 1)) + orders / 4)).astype(np.float32)
    m = cs.ImplicitALS(width, iterations=1).fit(PLAYS)
    m.user_factors, m.item_factors = rows[:40], rows[50:]
    for index in range(6):
        assert_same_list(m.recommend(index), m.recommend([index]))
        assert_same_list(m.similar_items(index), m.similar_items([index]))


@pytest.mark.parametrize("N", [1, 7, 150])
def test_a_new_user_gets_the_list_of_the_general_path(kind, N):
    m = kind(6, iterations=3).fit(PLAYS)
    for row in PLAYS[:4]:
        with cs.config(memory_limit="1GB"):
            expected = m.recommend_for(row.indices, row.data, N=N)
        np.testing.assert_array_equal(m.recommend_for(row.indices, row.data, N=N), expected)


def test_a_list_follows_changes_to_the_model(answered):
    m = cs.ImplicitALS(6, iterations=3).fit(PLAYS)
    best = [m.recommend(0)[0][0] for _ in range(2)][1]
    m.partial_fit_users([0], scipy.sparse.csr_matrix(([1.0], [best], [0, 1]), (1, 150)))
    assert best not in m.recommend(0)[0]
    items = m.item_factors
    items[best] = 100 * m.user_factors[1]
    assert [m.recommend(1, PLAYS[0] * 0)[0][0] for _ in range(3)] == [best] * 3
    assert len(answered) >= 2


def test_a_row_that_names_no_item_is_refused():
    m, row = cs.ImplicitALS(6, iterations=1).fit(PLAYS), PLAYS[3].copy()
    m.recommend(3), m.recommend(3)
    row.indices[-1] = 10**6
    with pytest.raises(ValueError, match="user_items"):
        m.recommend(3, row)
