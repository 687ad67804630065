import datetime

import numpy as np
import pandas as pd
import pytest

import coresift as cs

RNG = np.random.default_rng(0)
LOG = pd.DataFrame(
    {
        "user": np.arange(400) % 30,
        "item": RNG.integers(20, size=400),
        "plays": RNG.integers(1, 6, 400),
        "time": np.arange(400) // 10,
    }
)
HALF_LIFE = 8
FADED = LOG.assign(plays=LOG["plays"] * 0.5 ** ((39 - LOG["time"]) / HALF_LIFE))
MODELS = [cs.ImplicitALS(3, iterations=3), cs.EASE(), cs.ItemSimilarity(), cs.PopularItems()]


def scores(model):
    return model.predict(np.arange(30).repeat(20), np.tile(np.arange(20), 30))


@pytest.mark.parametrize("model", [cs.ImplicitALS(3, 0.1), cs.EASE(weighting="linear"), cs.ItemSimilarity()], ids=repr)
def test_each_half_life_halves_a_value(model):
    expected = scores(model.clone().fit(FADED))
    np.testing.assert_allclose(scores(model.clone(half_life=HALF_LIFE).fit(LOG)), expected, atol=1e-3)


def test_binary_weights_fade_from_one_and_add_up_to_one():
    pairs = (FADED["plays"] / LOG["plays"]).groupby([LOG["user"], LOG["item"]]).sum().clip(upper=1)
    popular = cs.PopularItems(half_life=HALF_LIFE).fit(LOG)
    np.testing.assert_allclose(popular.predict(0, range(20)), pairs.groupby("item").sum() / 30, 1e-6)
    binary = cs.ImplicitALS(3, 0.1, weighting="binary", half_life=HALF_LIFE).fit(LOG)
    linear = cs.ImplicitALS(3, 0.1).fit(pairs.rename("plays").reset_index())
    np.testing.assert_allclose(scores(binary), scores(linear), atol=1e-3)


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_what_is_recent_wins_and_what_is_ancient_stays_seen(model):
    old, recent = [(user, "old", 0) for user in range(6)], [(user, "new", 10**6) for user in range(3)]
    log = pd.DataFrame(
        [*old, *recent, *((user, "both", 10**6) for user in [*range(6), 9])], columns=["user", "item", "time"]
    )
    plain, fading = (model.clone(half_life=span).fit(log) for span in (None, 1))
    assert [m.recommend("nobody", items=["old", "new"])[0][0] for m in (plain, fading)] == ["old", "new"]
    assert fading.recommend(5)[0].tolist() == ["new"]


def test_a_user_whose_events_are_all_ancient_keeps_their_taste():
    log = LOG.assign(time=np.where(LOG["user"] == 4, -(10**6), LOG["time"]))
    model = cs.ImplicitALS(3, half_life=HALF_LIFE).fit(log)
    np.testing.assert_allclose(model.user_factors[4], model.recalculate_user(4, cs.Ratings.from_frame(log)), 0.05)


@pytest.mark.parametrize("model", MODELS[1:], ids=repr)
def test_updates_of_a_saved_model_fade_as_a_fit_does(model, tmp_path):
    model = model.clone(half_life=HALF_LIFE)
    model.fit(LOG[:200]).save(tmp_path / "m.npz")
    loaded = cs.load_model(tmp_path / "m.npz")
    np.testing.assert_equal(loaded.recommend([3, 99]), model.recommend([3, 99]))
    loaded.update(LOG[300:]).update(LOG[200:300])  # these come late
    np.testing.assert_allclose(scores(loaded), scores(model.fit(LOG)), atol=1e-5)


def test_ratings_that_come_with_a_call_fade_too():
    model = cs.EASE(half_life=HALF_LIFE).fit(LOG)
    np.testing.assert_equal(model.recommend(range(30), cs.Ratings.from_frame(LOG)), model.recommend(range(30)))


@pytest.mark.parametrize("span", [datetime.timedelta(days=8), pd.Timedelta("8D"), np.timedelta64(8, "D"), 8 * 86400])
def test_dates_count_in_seconds(span, tmp_path):
    dated = LOG.assign(time=pd.Timestamp("2024-01-01") + pd.to_timedelta(LOG["time"], "D"))
    cs.PopularItems(half_life=span).fit(dated).save(tmp_path / "m.npz")
    np.testing.assert_allclose(scores(cs.load_model(tmp_path / "m.npz")), scores(cs.PopularItems(half_life=8).fit(LOG)))


def test_shards_give_the_same(tmp_path):
    model = cs.ImplicitALS(3, half_life=HALF_LIFE)
    np.testing.assert_array_equal(
        scores(model.fit(cs.shard(LOG, tmp_path / "s", kind="ratings"))), scores(model.fit(LOG))
    )


def test_what_cannot_fade_is_refused():
    timeless, fading = LOG.drop(columns="time"), cs.PopularItems(half_life=1)
    for message, call in [
        ("half_life needs ratings with times, and r has none", lambda: fading.fit(timeless)),
        ("new_ratings has none", lambda: fading.fit(LOG).update(timeless)),
        ("finite times", lambda: fading.fit(cs.Ratings.from_arrays([1], [2], times=[np.inf]))),
        ("no ratings", lambda: fading.fit(cs.Ratings.from_arrays([], [], times=[]))),
        ("set or unset", lambda: cs.PopularItems().fit(LOG).set_params(half_life=1).update(LOG)),
        *(("half_life", lambda span=span: cs.EASE(half_life=span)) for span in (0, "a week", np.timedelta64("NaT"))),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()
