import numpy as np
import pytest
import scipy.sparse
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import coresift as cs
from coresift.recommend.measures import MEASURES

PLAYS = scipy.sparse.csr_matrix(np.random.default_rng(0).poisson(0.25, (40, 50)) * 1.0)


def similarity(x, y, degrees, measure, shrinkage, min_overlap, beta):
    """That of the item with the column `x` to the one with `y`."""
    both = (x != 0) & (y != 0) if "cosine" in measure or measure == "pearson" else (x > 0) & (y > 0)
    if (n := both.sum()) < min_overlap:
        return 0
    if measure == "pearson":
        x, y = (np.where(own, own - own[own != 0].mean(), 0) for own in (x, y))
    found = {
        "count": lambda: n,
        "jaccard": lambda: n / ((x > 0) | (y > 0)).sum(),
        "adamic_adar": lambda: sum(1 / np.log(degrees[both])),
        "resource_allocation": lambda: sum(1 / degrees[both]),
        "rp3beta": lambda: sum(1 / degrees[both]) / (x > 0).sum() / (y > 0).sum() ** beta,
        "asymmetric_cosine": lambda: x @ y / (x @ x) ** (1 - beta) / (y @ y) ** beta,
    }.get(measure, lambda: x @ y / max(np.sqrt((x @ x) * (y @ y)), 1e-99))()
    return found * n / (n + shrinkage)


def similarities(dense, measure, shrinkage=0, min_overlap=1, beta=0.25):
    options = (dense > 0).sum(axis=1), measure, shrinkage, min_overlap, beta
    columns = list(dense.T)
    return np.array([[0.0 if x is y else similarity(x, y, *options) for y in columns] for x in columns])


def logs(dense):
    return np.sign(dense) * np.log1p(np.abs(dense))


def assert_best(ids, scores, exact):
    """Each row has the highest positive scores, and the items that have them."""
    best = -np.sort(-np.pad(exact.clip(min=0), [(0, 0), (0, ids.shape[1])]))[:, : ids.shape[1]]
    np.testing.assert_allclose(scores.clip(min=0), best, 1e-5, 1e-12, equal_nan=False)
    np.testing.assert_allclose(np.take_along_axis(exact, ids, 1)[ids >= 0], scores[ids >= 0], 1e-5, 1e-12)
    assert np.isneginf(scores[ids < 0]).all()
    assert all(len(set(row[row >= 0])) == (row >= 0).sum() for row in ids)


@given(
    arrays(
        float, array_shapes(min_dims=2, max_dims=2, max_side=9), elements=st.sampled_from([0, 0, 1, 3, -2, 352698])
    ).filter(np.any),
    st.sampled_from(MEASURES),
    st.integers(1, 10),
    st.tuples(st.sampled_from([0, 2.5]), st.sampled_from([1, 1, 2, 10**30]), st.sampled_from([0, 0.3, 1])),
)
def test_neighbours_and_recommendations_are_the_best(dense, measure, k, numbers):
    assume(measure != "pearson" or len(set(dense[dense != 0])) > 1)
    options = dict(zip(["shrinkage", "min_overlap", "beta"], numbers, strict=True))
    model = cs.item_similarity(scipy.sparse.csr_array(dense), k, measure, weighting="linear", **options)
    assert_best(model.neighbors, model.scores, similarities(dense, measure, **options))
    popular = (dense > 0).sum(axis=0) / max((dense > 0).any(axis=1).sum(), 1)
    exact = np.where((dense > 0).any(axis=1)[:, None], dense @ model.to_sparse().toarray(), popular)
    assert_best(*model.recommend(range(len(dense)), 3), exact * (dense == 0))


@pytest.mark.parametrize("measure", ["cosine", "asymmetric_cosine"])
@pytest.mark.parametrize(("weighting", "weigh"), [(None, logs), ("binary", np.sign)])
def test_cosines_and_their_lists_go_by_weighed_values(measure, weighting, weigh):
    model, weighed = cs.ItemSimilarity(5, measure, weighting=weighting).fit(PLAYS), weigh(PLAYS.toarray())
    assert_best(model.neighbors, model.scores, similarities(weighed, measure, shrinkage=10))
    ids, scores = model.recommend(range(40), 3)
    assert_best(ids, scores, weighed @ model.to_sparse().toarray() * (weighed == 0))
    np.testing.assert_equal(model.recommend(7, 3), (ids[7], scores[7]))


@pytest.mark.parametrize("measure", MEASURES)
def test_every_device_gives_the_same_bits(device, measure):
    model = cs.ItemSimilarity(5, measure, weighting="linear")
    found, expected = model.clone().fit(PLAYS, device=device), model.fit(PLAYS)
    shrinkage = 0 if measure in ("count", "adamic_adar", "resource_allocation") else 10
    assert_best(found.neighbors, found.scores, similarities(PLAYS.toarray(), measure, shrinkage))
    np.testing.assert_equal((found.neighbors, found.scores), (expected.neighbors, expected.scores))
    np.testing.assert_equal(found.recommend([3, 99, 4], device=device), expected.recommend([3, 99, 4]))


@pytest.mark.filterwarnings("ignore:Method expects CSR")
def test_implicit_finds_the_same_cosines():
    import implicit.nearest_neighbours

    (peer := implicit.nearest_neighbours.CosineRecommender(K=6, num_threads=1)).fit(PLAYS, False)
    theirs = -np.sort(-peer.similarity.toarray())[:, 1:6]  # it lists an item itself
    np.testing.assert_allclose(cs.item_similarity(PLAYS, 5, "cosine", weighting="linear").scores, theirs, 1e-6)


def test_ids_ties_and_new_users():
    r = cs.Ratings.from_arrays(["u", "u", "u", "v", "v", "w"], ["c", "b", "a", "a", "a", "z"])
    model = cs.item_similarity(r, 1, "count")
    assert model.neighbors.tolist() == [["b"], ["a"], ["a"], [None]]
    assert model.similar_items("z")[0].tolist() == []
    np.testing.assert_equal(model.recommend("v"), (["b"], [2]))
    np.testing.assert_equal(model.recommend_for(["a", "new", "a"]), model.recommend("v"))
    assert model.recommend("nobody", 2)[0].tolist() == model.recommend_for([], N=2)[0].tolist() == ["a", "b"]
    with pytest.raises(ValueError, match="not one of the model's items"):
        model.similar_items("q")


def test_evaluate_scores_the_lists():
    train, test = cs.split(PLAYS)
    model, held = cs.item_similarity(train), test.to_sparse().toarray() > 0
    judged = np.flatnonzero(held.any(axis=1))
    hits = np.take_along_axis(held[judged], model.recommend(judged, 5)[0], 1)
    assert cs.evaluate(model, test, 5)["precision"] == pytest.approx(hits.mean())
    assert cs.evaluate(model, test, baseline=True) == cs.evaluate(cs.ImplicitALS(2).fit(train), test, baseline=True)


def test_the_default_cosine_of_play_counts_beats_the_popular_items():
    rng = np.random.default_rng(0)
    chances = 0.6 / np.arange(1, 601) ** 0.6 * np.where(np.arange(1000)[:, None] % 8 == np.arange(600) % 8, 4, 0.1)
    users, items = np.nonzero(rng.random(chances.shape) < chances)
    train, test = cs.split(cs.Ratings.from_arrays(users, items, rng.lognormal(5, 2, len(users)).round() + 1))
    earlier = cs.item_similarity(train, measure="cosine", weighting="linear")
    defaults = cs.item_similarity(train, measure="cosine"), cs.ItemSimilarity(measure="cosine").fit(train)
    popular = cs.evaluate(earlier, test, baseline=True)["ndcg"]
    assert cs.evaluate(earlier, test)["ndcg"] < popular < min(cs.evaluate(model, test)["ndcg"] for model in defaults)


def test_a_matrix_may_change_afterwards():
    model = cs.item_similarity(matrix := PLAYS.astype(np.float32))
    before = model.recommend(range(40))
    matrix.indices[:], matrix.data[:] = 0, 9
    np.testing.assert_equal(model.recommend(range(40)), before)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((PLAYS, 0), "k must be"),
        ((PLAYS, 5, "dice"), "measure must be one of"),
        ((PLAYS.sign(), 5, "pearson"), "ratings that differ"),
        ((PLAYS * 0,), "no ratings other than 0"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        cs.item_similarity(*arguments)


@pytest.mark.parametrize("option", [{"weighting": "x"}, {"shrinkage": -1}, {"min_overlap": 0}, {"beta": 1.5}])
def test_bad_options(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        cs.ItemSimilarity(**option)


def test_a_similarity_that_overflows_is_refused():
    with pytest.raises(ValueError, match="does not fit float32"):
        cs.item_similarity(scipy.sparse.csr_array([[1e-30, 1e30]]), 1, "asymmetric_cosine", weighting="linear", beta=0)


def test_users_are_similar_by_the_cosine_of_their_ratings(device):
    dense = np.random.default_rng(0).random((9, 7)) * (np.random.default_rng(1).random((9, 7)) < 0.7)
    unit = dense / np.linalg.norm(dense, axis=1, keepdims=True)
    cosines = unit @ unit.T - 2 * np.eye(9)
    model = cs.item_similarity(scipy.sparse.csr_matrix(dense))
    ids, scores = model.similar_users(range(9), N=3, include_self=False, device=device)
    np.testing.assert_array_equal(ids, np.argsort(-cosines)[:, :3])
    np.testing.assert_allclose(scores, -np.sort(-cosines)[:, :3], 1e-6)
