import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import coresift as cs
from coresift.recommend import ease_blocks

PLAYS = np.random.default_rng(0).poisson(0.4, (24, 15)) * 1.0
PLAYS[5], PLAYS[:, 7] = 0, 0
SHAPES = pytest.mark.parametrize("plays", [PLAYS, PLAYS.T], ids=["tall", "wide"])
PLAIN = {"weighting": "binary", "normalization": 0}
sparse = scipy.sparse.csr_matrix


def regressions(x, penalty):
    """One ridge regression for each item, on all the others."""
    weights = np.zeros((x.shape[1], x.shape[1]))
    for item in range(x.shape[1]):
        others = np.arange(x.shape[1]) != item
        gram = x[:, others].T @ x[:, others] + penalty * np.eye(others.sum())
        weights[others, item] = np.linalg.solve(gram, x[:, others].T @ x[:, item])
    return weights


def assert_close(found, exact):
    np.testing.assert_allclose(found, exact, 1e-4, 2e-5, equal_nan=False)


@settings(max_examples=25)
@given(
    arrays(float, array_shapes(min_dims=2, max_dims=2, max_side=7), elements=st.sampled_from([0, 0, 1, 9, -2])).filter(
        np.any
    )
)
def test_the_weights_are_those_of_the_regressions(plays):
    model = cs.EASE(2, **PLAIN).fit(sparse(plays))
    assert_close(model.to_sparse().toarray(), regressions(np.sign(plays), 2))


@SHAPES
def test_normalization_and_weighting(plays):
    by_item, by_user = ((plays != 0).sum(axis).clip(min=1) ** -0.3 for axis in (0, 1))
    x = np.log1p(plays) * by_item * by_user[:, None]
    x /= np.sqrt(np.average(x**2, weights=(plays != 0) * (plays != 0).sum(axis=0)))
    exact = by_item[:, None] * regressions(x, 3) / by_item
    model = cs.EASE(3, weighting="log", normalization=0.3).fit(sparse(plays))
    assert_close(model.to_sparse().toarray(), exact)
    users, items = np.indices(plays.shape).reshape(2, -1)
    assert_close(model.predict(users, items), (np.log1p(plays) @ exact).ravel())


@SHAPES
def test_lists_on_every_device(device, plays):
    model = cs.EASE(2, **PLAIN).fit(sparse(plays), device=device)
    users, weights = np.flatnonzero(plays.any(axis=1)), regressions(np.sign(plays), 2)
    exact = np.where((plays == 0) & plays.any(axis=0), np.sign(plays) @ weights, -np.inf)[users]
    ids, scores = model.recommend(users, N=5, device=device)
    assert_close(scores, -np.sort(-exact)[:, :5])
    assert_close(np.take_along_axis(exact, ids, 1)[ids >= 0], scores[ids >= 0])
    assert model.similar_items(3, N=2, device=device)[0].tolist() == np.argsort(-weights[3])[:2].tolist()


@SHAPES
@pytest.mark.parametrize("neighbors", [None, 4])
def test_one_user_a_file_and_threads_change_no_bit(plays, neighbors, tmp_path):
    model = cs.EASE(weighting="bm25", neighbors=neighbors).fit(sparse(plays))
    ids, scores = model.recommend([0, 1], N=3)
    np.testing.assert_equal(model.recommend(1, N=3), (ids[1], scores[1]))
    np.testing.assert_equal(model.recommend(0, sparse(plays[1]), N=3), (ids[1], scores[1]))
    model.save(tmp_path / "m.npz")
    np.testing.assert_equal(cs.load_model(tmp_path / "m.npz").recommend([0, 1], N=3), (ids, scores))
    with cs.config(threads=1, memory_limit="2MB"):
        np.testing.assert_equal(model.clone().fit(sparse(plays)).recommend([0, 1], N=3), (ids, scores))


def test_sparse_weights_are_exact_where_the_blocks_hold_whole_communities(monkeypatch, device):
    monkeypatch.setattr(ease_blocks, "MIN_BLOCK", 1)
    plays = scipy.sparse.block_diag([PLAYS[first : first + 12, :5] for first in range(8)]).toarray()
    plays = plays[:, np.random.default_rng(0).permutation(40)]
    model = cs.EASE(2, **PLAIN, neighbors=2).fit(sparse(plays), device=device)
    found, exact = model.to_sparse().toarray(), regressions(np.sign(plays), 2)
    assert_close(np.sort(found)[:, -2:], np.sort(exact)[:, -2:].clip(min=0))
    assert_close(found[found > 0], exact[found > 0])


def test_shards_give_the_same_model(tmp_path):
    ratings = cs.Ratings.from_sparse(sparse(PLAYS))
    found, expected = (cs.EASE().fit(r).recommend(range(9)) for r in (cs.shard(ratings, tmp_path / "s"), ratings))
    np.testing.assert_equal(found, expected)


def test_dense_weights_that_do_not_fit_are_refused():
    with cs.config(memory_limit="20MB"), pytest.raises(cs.MemoryLimitError, match="neighbors=100"):
        cs.EASE(neighbors=None).fit(scipy.sparse.eye(4000, format="csr"))


@pytest.mark.parametrize("shape", [(400, 3), (3, 4)])
def test_singular_equations_are_refused(shape):
    plays = np.ones(shape) if shape[0] > shape[1] else np.eye(*shape) + np.eye(*shape, 3)
    with pytest.raises(ValueError, match="regularization is too small"):
        cs.EASE(1e-6).fit(sparse(plays))


@pytest.mark.parametrize(
    "option", [{"regularization": 0}, {"weighting": "x"}, {"normalization": 2}, {"neighbors": 0}, {"neighbors": "all"}]
)
def test_bad_options(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        cs.EASE(**option)
