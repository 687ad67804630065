"""The weights and the scaled penalty of `ImplicitALS`, and the options that it sets from the data."""

import numpy as np
import pytest

import coresift as cs
from coresift.recommend import computed_values
from tests import factors as oracle
from tests.api.recommend.test_training import assert_same_bits

PLAYS = oracle.random_ratings(40, 30, 0.3, values=(1, 1, 2, 5, 40, -3))
VALUES = PLAYS.toarray().astype(float)
RATED = VALUES != 0
N_USERS, N_ITEMS = RATED.any(axis=1).sum(), RATED.any(axis=0).sum()
PENALTY, CONFIDENCE = 0.02, 6


def weights(weighting):
    sizes, liked = np.abs(VALUES), VALUES > 0
    x, lengths = sizes / sizes[RATED].mean(), liked.sum(axis=1, keepdims=True) / (RATED.sum() / N_USERS)
    bm25 = np.log1p(N_USERS / liked.sum(axis=0).clip(1)) * x * 2.2 / (x + 1.2 * (0.25 + 0.75 * lengths))
    return np.sign(VALUES) * {"linear": sizes, "log": np.log1p(sizes), "binary": 1, "bm25": bm25}[weighting]


def exact(signed, other, size):
    """Return each row's solution of Rendle's loss, for the `size` of the other side."""
    confidences = CONFIDENCE * signed / np.abs(signed[signed != 0]).mean()
    equations = (
        oracle.implicit_equations(
            other.astype(float), row != 0, row[row != 0], 1, PENALTY * (CONFIDENCE * np.count_nonzero(row) + size)
        )
        for row in confidences
    )
    return np.array([np.linalg.solve(*own) for own in equations])


@pytest.fixture(params=["linear", "log", "binary", "bm25"])
def model(request):
    options = {"penalty": PENALTY, "confidence": CONFIDENCE, "weighting": request.param}
    return cs.ImplicitALS(4, iterations=3, solver="cholesky", calculate_training_loss=True, **options)


def test_a_fit_solves_the_loss_of_the_paper(model):
    signed = weights(model.weighting)
    x, y = model.fit(PLAYS).user_factors, model.item_factors
    np.testing.assert_allclose(y, exact(signed.T, x, N_USERS), atol=1e-5)
    confidences = np.where(RATED, CONFIDENCE * np.abs(signed) / np.abs(signed[RATED]).mean(), 1)
    ridges = CONFIDENCE * RATED.sum(axis=1) + N_ITEMS, CONFIDENCE * RATED.sum(axis=0) + N_USERS
    penalty = PENALTY * (ridges[0] @ (x**2).sum(axis=1) + ridges[1] @ (y**2).sum(axis=1))
    loss = (confidences * ((VALUES > 0) - x @ y.T) ** 2).sum() + penalty
    assert model.losses[-1] == pytest.approx(loss / confidences.sum(), 1e-5)


def test_a_saved_model_solves_more_rows_by_the_same_loss(model, tmp_path):
    model.fit(PLAYS).save(tmp_path / "m.npz")
    loaded, users = cs.load_model(tmp_path / "m.npz"), exact(weights(model.weighting), model.item_factors, N_ITEMS)
    assert loaded.chosen == model.chosen
    np.testing.assert_allclose(loaded.recalculate_user(range(40), PLAYS), users, atol=1e-5)
    np.testing.assert_allclose(loaded.recalculate_item(range(30), PLAYS.T), model.item_factors, atol=1e-5)
    score, shares, _ = loaded.explain(3, PLAYS, 7, N=30)
    assert [score, sum(share for _, share in shares)] == pytest.approx([users[3] @ model.item_factors[7]] * 2, abs=1e-5)
    loaded.partial_fit_users([40], PLAYS[3])
    np.testing.assert_allclose(loaded.user_factors[40], users[3], atol=1e-5)


def test_shards_and_parts_change_no_bit(model, tmp_path, monkeypatch):
    expected, shards = model.clone().fit(PLAYS), cs.shard(PLAYS, tmp_path / "s", kind="ratings", shards=3)
    monkeypatch.setattr(computed_values, "ENTRIES_AT_ONCE", 7)
    for parts in (1, 3):
        assert_same_bits(model.fit(shards, parts=parts), expected)


def test_what_it_chose_gives_the_same_fit_and_is_no_option():
    model = cs.ImplicitALS(iterations=2).fit(PLAYS)
    assert [model.get_params()[name] for name in model.chosen] == [None] * 4
    assert_same_bits(cs.ImplicitALS(iterations=2, **model.chosen).fit(PLAYS), model)


def test_the_defaults_beat_the_popular_items_where_the_plain_loss_loses_to_them():
    rng = np.random.default_rng(0)
    chances = 0.6 / np.arange(1, 201) ** 0.7 * np.where(np.arange(500)[:, None] % 4 == np.arange(200) % 4, 2.5, 0.2)
    users, items = np.nonzero(rng.random(chances.shape) < chances)
    train, test = cs.split(cs.Ratings.from_arrays(users, items, rng.lognormal(2, 1.5, len(users)).round() + 1))
    models = cs.ImplicitALS(alpha=1), cs.PopularItems(), cs.ImplicitALS()
    plain, popular, default = (cs.evaluate(model.fit(train), test)["ndcg"] for model in models)
    assert plain < popular < default


@pytest.mark.parametrize("option", [{"alpha": 1}, {"regularization": 0.01}])
def test_an_option_of_the_plain_loss_brings_implicits_defaults(option):
    expected = cs.AlternatingLeastSquares(iterations=1, random_state=0).fit(PLAYS)
    assert_same_bits(cs.ImplicitALS(iterations=1, **option).fit(PLAYS), expected)
    with pytest.raises(ValueError, match="give those of only one"):
        cs.ImplicitALS(penalty=0.1, **option)


@pytest.mark.parametrize("options", [{"factors": 3, "alpha": 2}, {"factors": 3, "penalty": 0.3, "weighting": "bm25"}])
def test_a_checkpoint_resumes_with_its_own_options(options, tmp_path):
    cs.ImplicitALS(iterations=1, **options).fit(PLAYS, checkpoint=tmp_path / "fit.npz")
    resumed = cs.ImplicitALS(iterations=3).fit(PLAYS, checkpoint=tmp_path / "fit.npz")
    assert_same_bits(resumed, cs.ImplicitALS(iterations=3, **options).fit(PLAYS))
