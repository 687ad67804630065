"""`BayesianMF` draws from the paper's posterior, and to the same bits however a fit is shared out."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

import coresift as cs
from coresift.recommend.gibbs import draw_prior
from tests import factors as oracle
from tests.api.recommend.test_explicit import planted
from tests.api.recommend.test_training import assert_same_bits

STARS = oracle.random_ratings(50, 40, 0.3)
TRAIN, TEST = cs.split(cs.Ratings.from_arrays(*planted()))


def short_chain():
    return cs.BayesianMF(3, 3, samples=2)


@pytest.fixture(scope="module")
def fitted():
    return cs.BayesianMF(5, 100).fit(TRAIN)


def test_predictions_and_their_spread_are_those_of_a_plain_sampler():
    """With so few ratings, the priors count. The tolerances allow for the error of sampling."""
    rng = np.random.default_rng(0)
    truth = rng.normal(0.5, 1, (14, 2)) @ rng.normal(0.5, 0.6, (2, 11)) + rng.normal(0, 0.5, 11)
    values, rated = truth + rng.normal(0, 0.5, truth.shape), rng.random(truth.shape) < 0.6
    mean, deviation = values[rated].mean(), values[rated].std()
    scores, noises = zip(*list(oracle.bayesian_mf((values - mean) / deviation, rated, 2, 2200, rng))[200:], strict=True)
    m = cs.BayesianMF(2, 2200, samples=1000, burn_in=200).fit(scipy.sparse.csr_matrix(values * rated))
    pairs, spread = np.indices(truth.shape).reshape(2, -1), deviation * np.std(scores, axis=0).ravel()
    errors = (m.predict(*pairs) - np.clip(mean + deviation * np.mean(scores, axis=0), *m.rating_range).ravel()) / spread
    assert np.sqrt(np.mean(errors**2)) < 0.1
    np.testing.assert_allclose(m.spread(*pairs), spread, rtol=0.2)
    assert np.mean(m.spread(*pairs) / spread) == pytest.approx(1, abs=0.025)
    assert m.noise_deviation == pytest.approx(deviation * np.sqrt(np.mean(np.square(noises))), 0.025)


def test_a_prior_has_the_moments_of_the_normal_wishart_posterior():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(6, 2)) @ [[1, 0.8], [0, 0.5]] + [2, -1]
    drawn = [draw_prior(6, x.sum(axis=0), x.T @ x, rng) for _ in range(4000)]
    means, precisions = map(np.array, zip(*drawn, strict=True))
    inverse_scale = np.eye(2) + 6 * np.cov(x.T, bias=True) + 2 * 6 / 8 * np.outer(x.mean(axis=0), x.mean(axis=0))
    np.testing.assert_allclose(precisions.mean(axis=0), 8 * np.linalg.inv(inverse_scale), atol=0.04)
    np.testing.assert_allclose(means.mean(axis=0), x.sum(axis=0) / 8, atol=0.03)
    np.testing.assert_allclose(np.cov(means.T), inverse_scale / (8 * (8 - 3)), atol=0.025)


def test_it_finds_the_planted_noise_and_its_intervals_hold_what_they_say(fitted):
    users, items, values, _ = TEST.to_arrays()
    errors = fitted.predict(users, items) - values
    assert np.sqrt(np.mean(errors**2)) < 0.34 < cs.evaluate(cs.ExplicitALS().fit(TRAIN), TEST)["rmse"]
    assert fitted.noise_deviation == pytest.approx(0.3, 0.03)
    assert np.mean(abs(errors) < 1.645 * fitted.spread(users, items, noise=True)) == pytest.approx(0.9, abs=0.02)


def test_an_unknown_id_varies_as_the_known_ones_do(fitted):
    scores = fitted.user_factors @ fitted.item_factors.T + fitted.user_biases[:, None] + fitted.item_biases
    assert fitted.spread(-1, 7) == pytest.approx(scores[:, 7].std(), 0.1)
    assert fitted.spread(7, -1) == pytest.approx(scores[7].std(), 0.1)
    assert fitted.spread(-1, -1) == pytest.approx(scores.std(), 0.1)
    assert fitted.predict(-1, 7) == pytest.approx(fitted.global_mean + scores[:, 7].mean(), abs=0.03)


def test_a_new_user_gets_the_predictions_and_the_spread_of_a_known_twin(fitted, tmp_path):
    fitted.save(tmp_path / "m.npz")
    m, own, items = cs.load_model(tmp_path / "m.npz"), TRAIN.to_sparse()[4], np.arange(200)
    ids, scores = m.recommend_for(own.indices, own.data)
    np.testing.assert_allclose(scores, m.predict(4, ids), atol=0.1)
    m.partial_fit_users([300], own)
    m.partial_fit_users([301], cs.Ratings.from_arrays([301], [0], [3]))
    np.testing.assert_allclose(m.predict(300, items), m.predict(4, items), atol=0.15)
    assert np.mean(m.spread(300, items) / m.spread(4, items)) == pytest.approx(1, abs=0.15)
    assert (m.spread(301, items).mean() / m.spread(300, items).mean()) > 2
    m.save(tmp_path / "m.npz")
    np.testing.assert_equal(cs.load_model(tmp_path / "m.npz").spread(301, items), m.spread(301, items))


def test_an_update_goes_on_from_the_last_draw():
    early, late = cs.split(TRAIN, 0.05)
    m = cs.BayesianMF(5, 40).fit(early).set_params(iterations=4)
    assert cs.evaluate(m.update(late), TEST)["rmse"] < 0.4 < cs.evaluate(m.clone().fit(TRAIN), TEST)["rmse"]
    assert m.set_params(factors=2).update(late).user_factors.shape == (300, 3 * 2)


def test_parts_and_shards_change_no_bit_and_devices_agree(device, tmp_path):
    whole = short_chain().fit(STARS, device=device)
    assert_same_bits(short_chain().fit(STARS, device=device, parts=3), whole)
    from_shards = short_chain().fit(cs.shard(cs.Ratings.from_sparse(STARS), tmp_path / "r", shards=2), device=device)
    assert_same_bits(from_shards, whole)
    on_cpu = short_chain().fit(STARS, device="cpu")
    np.testing.assert_allclose(whole.predict(3, range(40)), on_cpu.predict(3, range(40)), atol=1e-3)
    np.testing.assert_allclose(whole.spread(3, range(40)), on_cpu.spread(3, range(40)), atol=1e-3)
    with cs.config(device=device):
        scores = whole.recommend_for([1, 2], [5, 3])[1]
    np.testing.assert_allclose(scores, on_cpu.recommend_for([1, 2], [5, 3])[1], atol=1e-3)


def test_threads_change_no_bit_and_the_seed_does():
    stars = oracle.random_ratings(9000, 40, 0.5)
    with cs.config(threads=1):
        alone = short_chain().fit(stars)
    with cs.config(threads=5):
        assert_same_bits(short_chain().fit(stars), alone)
    assert (short_chain().set_params(random_state=1).fit(stars).item_factors != alone.item_factors).all()


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3), st.sampled_from([0, 1, 1e-9, -1e9])), min_size=1))
def test_any_ratings_give_finite_answers(events):
    m = cs.BayesianMF(2, 20).fit(cs.Ratings.from_arrays(*zip(*events, strict=True)))
    assert np.isfinite([m.predict(range(5), 0), m.spread(range(5), range(5), noise=True)]).all()


def test_rows_without_ratings_are_unknown_ids():
    matrix = STARS.copy()
    matrix.resize(52, 43)
    m = short_chain().fit(matrix)
    for call in (m.predict, m.spread):
        np.testing.assert_allclose(call([51, 3, 51], [3, 42, 42]), call([-1, 3, -1], [3, -1, -1]))


@pytest.mark.parametrize("options", [{"samples": 0}, {"samples": 2000}, {"burn_in": 200}, {"burn_in": -1}])
def test_a_refused_option_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        cs.BayesianMF(**options)


def test_no_more_draws_are_kept_than_follow_the_burn_in():
    assert cs.BayesianMF(3, 6, burn_in=2).fit(STARS).item_factors.shape == (40, 4 * 3)


def test_draws_that_do_not_fit_are_refused():
    with cs.config(memory_limit="150kB"), pytest.raises(cs.MemoryLimitError, match="keeping 50 samples of 10 factors"):
        cs.BayesianMF().fit(STARS)


@pytest.mark.parametrize("name", ["covariances", "offsets", "user_biases"])
def test_a_damaged_file_is_refused(name, tmp_path):
    short_chain().fit(STARS).save(tmp_path / "m.npz")
    arrays = dict(np.load(tmp_path / "m.npz"))
    np.savez(tmp_path / "m.npz", **arrays | {f"drawn_{name}": arrays[f"drawn_{name}"][..., 1:]})
    with pytest.raises(ValueError, match=r"m\.npz"):
        cs.load_model(tmp_path / "m.npz")
