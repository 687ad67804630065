"""What every model can do. A new model adds a line to `MODELS`."""

import copy
import pickle

import numpy as np
import pytest
import sklearn.base

import coresift as cs
from coresift.recommend.model_file import MODULES
from tests import factors as oracle

MODELS = {
    "BayesianMF": lambda: cs.BayesianMF(2, 8, samples=3),
    "CLiMF": lambda: cs.CLiMF(3, iterations=2),
    "EASE": lambda: cs.EASE(2),
    "ExplicitALS": lambda: cs.ExplicitALS(3, iterations=2),
    "FactorizationMachine": lambda: cs.FactorizationMachine(3, iterations=4),
    "FactorizationMachine by SGD": lambda: cs.FactorizationMachine(3, 2, "sgd"),
    "ImplicitALS": lambda: cs.ImplicitALS(3, iterations=2),
    "ItemSimilarity": lambda: cs.ItemSimilarity(8),
    "PopularItems": cs.PopularItems,
    "SVDpp": lambda: cs.SVDpp(3, iterations=2),
}
MATRIX = oracle.random_ratings(30, 25, 0.3).tocoo()
RATINGS = cs.Ratings.from_arrays([f"u{user:02}" for user in MATRIX.row], MATRIX.col * 10, MATRIX.data)
TRAIN, TEST = cs.split(RATINGS)


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    return MODELS[request.param]().fit(TRAIN)


def answers(m):
    users, items = m.user_ids, m.item_ids
    lists = m.recommend(users), m.similar_items(items), m.similar_users(users), m.recommend_for(items[:3], [5, 4, 5])
    return [*(array.tolist() for own in lists for array in own), m.predict(users[:9], items[:9]).tolist()]


def test_every_model_that_a_file_can_name_is_here():
    assert {type(make()).__name__ for make in MODELS.values()} == set(MODULES)


def test_a_file_and_a_pickle_give_the_same_answers(model, tmp_path):
    model.save(tmp_path / "m.npz")
    for other in (cs.load_model(tmp_path / "m.npz"), pickle.loads(pickle.dumps(model))):
        assert type(other) is type(model)
        assert other.get_params() == model.get_params()
        assert answers(other) == answers(model)


def test_a_clone_is_not_fitted_and_fits_to_the_same(model):
    for other in (model.clone(), sklearn.base.clone(model)):
        with pytest.raises(ValueError, match="not fitted"):
            other.recommend("u01")
    assert answers(other.fit(TRAIN)) == answers(model)


def test_a_refused_option_changes_none(model):
    options = model.get_params()
    with pytest.raises(ValueError, match="has no option 'colour'"):
        model.set_params(colour=1)
    for name in list(options)[:1]:
        with pytest.raises((ValueError, TypeError), match=name):
            model.set_params(**{name: -1})
    assert model.get_params() == options


def test_filters_only_take_items_off_the_lists(model):
    seen = TRAIN.to_sparse()[3].indices
    every = model.recommend("u03", N=99, filter_already_liked_items=False)[0].tolist()
    unseen = [item for item in every if item not in model.item_ids[seen]]
    assert len(unseen) > 3
    assert model.recommend("u03", N=99)[0].tolist() == unseen
    assert model.recommend("u03", N=2, filter_items=unseen[:1])[0].tolist() == unseen[1:3]
    assert model.recommend("u03", items=[unseen[2], unseen[0], -7])[0].tolist() == [unseen[0], unseen[2]]
    similar = model.similar_items(30, N=3, include_self=False)[0].tolist()
    assert model.similar_items(30, N=2, filter_items=similar[:1], include_self=False)[0].tolist() == similar[1:]


def test_a_list_has_the_scores_that_predict_gives(model):
    items, scores = model.recommend("u03")
    np.testing.assert_allclose(model.predict("u03", items), scores, 1e-5)


def test_an_unknown_user_gets_the_popular_items(model):
    counts = (TRAIN.to_sparse() != 0).sum(axis=0).A1
    assert not model.knows("nobody")
    assert model.recommend("nobody", N=5)[0].tolist() == model.item_ids[np.argsort(-counts, kind="stable")[:5]].tolist()


def test_evaluate_scores_the_lists(model):
    held = TEST.to_sparse().toarray() > 0
    judged = np.flatnonzero(held.any(axis=1))
    ids, _ = model.recommend(model.user_ids[judged], N=4)
    hits = np.take_along_axis(held[judged], np.maximum(ids, 0) // 10, axis=1) & (ids >= 0)
    assert cs.evaluate(model, TEST, 4, threshold=0.1)["precision"] == pytest.approx(hits.mean())


NEW = cs.Ratings.from_arrays(["u03", "u03", "new", "new", "u07"], [5, 240, 5, 0, 5], [5, 4, 5, 3, 4])


def seen(m):
    """The pairs that are kept off the lists."""
    rows = m._history.of_users(np.arange(len(m.user_ids)))
    return set(zip(m.user_ids.repeat(rows.counts), m.item_ids[rows.columns], strict=True))


def test_an_update_adds_ratings_users_and_items_and_forgets_nothing(model, tmp_path):
    before = answers(model)
    model.save(tmp_path / "m.npz")
    updated, loaded = copy.copy(model).update(NEW), cs.load_model(tmp_path / "m.npz").update(NEW)
    assert (updated.user_ids.tolist(), updated.item_ids.tolist()) == ([*model.user_ids, "new"], [*model.item_ids, 5])
    assert seen(updated) == seen(model) | set(zip(*NEW.to_arrays()[:2], strict=True))
    assert updated.knows("new") == model.knows("u03")
    assert 5 in updated.recommend("nobody", N=99)[0]
    assert len(updated.similar_items(5, include_self=False)[0])
    assert updated.get_params() == model.get_params()
    assert answers(loaded) == answers(updated)
    assert answers(model) == before


def test_an_update_that_fails_changes_nothing(model, monkeypatch):
    def interrupted(self, *arguments):
        update(self, *arguments)
        raise KeyboardInterrupt

    before, update = (answers(model), seen(model)), type(model)._update
    monkeypatch.setattr(type(model), "_update", interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.update(NEW)
    assert (answers(model), seen(model)) == before
