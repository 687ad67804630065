"""`FactorizationMachine` learns what only features can tell, and keeps it through files and updates."""

import copy
import functools

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st

import coresift as cs
from coresift.dispatch.verbs import Executor
from coresift.recommend import sgd_rounds
from coresift.recommend.machine import gibbs
from coresift.recommend.machine.centred import centre
from coresift.recommend.machine.columns import Categories, Features, Numbers, column_for
from coresift.recommend.machine.context import scores_in_context
from coresift.recommend.machine.problem import Field, Solution, embed, side_by_side
from tests import machines as oracle
from tests.api.recommend.test_training import assert_same_bits

SOLVERS = ["gibbs", "sgd"]
N_USERS, N_ITEMS, N_COLD = 60, 50, 10
NOISE = 0.3


def world(n_events=2500):
    """Age and kind interact, and so do the device and the price. Ratings rise in the second half of the time."""
    rng = np.random.default_rng(0)
    users = pd.DataFrame({"userId": [f"u{n}" for n in range(N_USERS)], "age": rng.choice(["young", "old"], N_USERS)})
    kinds, price = rng.choice(["tea", "jam"], N_ITEMS), rng.uniform(-1, 1, N_ITEMS)
    items = pd.DataFrame({"item": 10 * np.arange(N_ITEMS), "tags": [[k, "food"] for k in kinds], "price": 9 + price})
    u, i = rng.integers(N_USERS, size=n_events), rng.integers(N_ITEMS, size=n_events)
    on_phone, times = rng.random(n_events) < 0.5, rng.integers(1000, size=n_events)
    taste = np.where((users.age.to_numpy()[u] == "old") == (kinds[i] == "tea"), 1.0, -1.0)
    events = pd.DataFrame({"user": users.userId.to_numpy()[u], "item": 10 * i, "time": times, "taste": taste})
    events["device"] = np.where(on_phone, "phone", "desk")
    events["truth"] = 3 + taste + np.where(on_phone, 1, -1) * price[i] + (times >= 500)
    events["rating"] = events.truth + rng.normal(0, NOISE, n_events)
    is_cold = i >= N_ITEMS - N_COLD
    return users, items, events[~is_cold][:-300], events[~is_cold][-300:], events[is_cold]


USERS, ITEMS, TRAIN, TEST, COLD = world()
PLAIN = TRAIN[["user", "item", "rating"]]


def machine(solver="gibbs", **options):
    return cs.FactorizationMachine(**{"factors": 4, "iterations": 60, "solver": solver} | options)


@functools.cache
def full(solver):
    return machine(solver, context=["device"], time_bins=2).fit(TRAIN, USERS, ITEMS)


def error(m, events, truth="truth"):
    return np.sqrt(np.mean((m.predict(events.user, events.item, events, events.time) - events[truth]) ** 2))


@pytest.mark.parametrize("solver", SOLVERS)
def test_it_learns_context_and_time_and_scores_items_without_ratings(solver):
    m = full(solver)
    assert error(m, TEST) < NOISE
    assert error(m, COLD) < 0.6 * COLD.truth.std()
    assert m.item_ids[-N_COLD:].tolist() == sorted(set(COLD.item))
    assert set(m.recommend("u1", N=N_ITEMS)[0]) >= set(COLD.item)
    assert m.global_mean == pytest.approx(TRAIN.rating.mean())


def test_a_column_that_is_left_out_has_its_average_effect():
    m, share = full("gibbs"), (TRAIN.device == "phone").mean()
    phone, desk = (m.predict("u1", m.item_ids, {"device": device}) for device in ("phone", "desk"))
    assert np.abs(phone - desk).max() > 1
    np.testing.assert_allclose(share * phone + (1 - share) * desk, m.predict("u1", m.item_ids), atol=1e-4)
    by_hand = m.intercept + m.user_biases[1] + m.item_biases + m.item_factors @ m.user_factors[1]
    np.testing.assert_allclose(m.predict(m.user_ids[1], m.item_ids), by_hand, atol=1e-4)
    assert m.predict("u1", 10, times=10**9) == m.predict("u1", 10, times=900) > m.predict("u1", 10, times=-5) + 0.8
    assert m.predict("nobody", -1, {"device": "watch"}) == m.predict("nobody", -1, {"device": None})


def test_series_of_a_context_are_matched_by_their_index():
    m, some = full("gibbs"), TEST[:20]
    expected = m.predict(some.user, some.item, some)
    np.testing.assert_array_equal(m.predict(some.user, some.item, some[::-1]), expected)
    np.testing.assert_array_equal(m.predict(list(some.user), list(some.item), pa.table(some)), expected)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_user_without_ratings_is_served_by_features(solver):
    more = pd.concat([USERS, pd.DataFrame({"userId": ["gran", "kid"], "age": ["old", "young"]})])
    m = machine(solver).fit(PLAIN, more, ITEMS, new_users=True)
    kinds = dict(zip(ITEMS.item, ITEMS.tags.str[0], strict=True))
    assert m.knows(["gran", "nobody"]).tolist() == [True, False]
    assert [{kinds[item] for item in own} for own in m.recommend(["gran", "kid"], N=5)[0]] == [{"tea"}, {"jam"}]


@pytest.mark.parametrize("solver", SOLVERS)
def test_histories_tell_from_what_a_user_chose_to_rate(solver):
    """Generous users choose the items of the first half. Two noisy ratings say less than that choice."""
    rng = np.random.default_rng(0)
    is_generous = np.arange(1000) % 2
    items = np.argsort(rng.random((1000, 10)))[:, :2] + 10 * is_generous[:, None]
    last = rng.integers(20, 25, size=(1000, 1))
    stars = is_generous[:, None] + rng.normal(0, 0.5, (1000, 3))
    r = cs.Ratings.from_arrays(np.repeat(range(1000), 3), np.hstack([items, last]).ravel(), stars.ravel())
    fits = [machine(solver, histories=histories, iterations=30).fit(r) for histories in (True, False)]
    with_history, without = (np.std(m.predict(range(1000), 22) - is_generous) for m in fits)
    assert with_history < 0.7 * without
    fits[0].partial_fit_users(range(1000), r)
    assert np.std(fits[0].predict(range(1000), 22) - is_generous) < 0.7 * without


@pytest.mark.parametrize("solver", SOLVERS)
def test_yes_and_no_get_their_probabilities(solver):
    chance = scipy.special.expit(1.5 * TRAIN.taste - 0.5)
    clicks = TRAIN[["user", "item", "device"]].assign(clicked=np.random.default_rng(0).random(len(TRAIN)) < chance)
    m = machine(solver, binary=True, context="device").fit(clicks, USERS, ITEMS, value="clicked")
    assert np.abs(m.predict(TEST.user, TEST.item) - scipy.special.expit(1.5 * TEST.taste - 0.5)).mean() < 0.11
    teas = ITEMS.item[ITEMS.tags.str[0] == "tea"].tolist()
    liked, disliked = (m.recommend_for(teas[:12], [value] * 12, N=N_ITEMS) for value in (1, 0))
    assert liked[0][0] in teas
    assert disliked[0][0] not in teas
    assert 0 < disliked[1].min() < liked[1].max() < 1
    with pytest.raises(ValueError, match="1 for yes"):
        m.recommend_for(teas[:1], [4])


def test_a_new_user_gets_the_ridge_regression_on_the_items():
    m = machine(histories=False).fit(PLAIN)
    rated, stars, deviation = np.arange(8), np.arange(8) / 2 + 1, m._scale.deviation
    x = np.column_stack([m.item_factors / np.sqrt(deviation), np.ones(len(m.item_ids))]).astype(float)
    ridge = np.diag([m._machine.ridges[0][0]] * (x.shape[1] - 1) + [m._machine.ridges[0][1]])
    known = m.intercept + m.item_biases
    row = np.linalg.solve(x[rated].T @ x[rated] + ridge, x[rated].T @ (stars - known[rated]))
    m.partial_fit_users("new", cs.Ratings.from_arrays(["new"] * 8, m.item_ids[rated], stars))
    np.testing.assert_allclose(m.predict("new", m.item_ids), known + x @ row, atol=1e-3)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_file_holds_all_that_predictions_and_updates_need(solver, tmp_path):
    first = machine(solver, context=["device"], time_bins=2).fit(TRAIN[:-600], USERS, ITEMS[:-N_COLD])
    first.save(tmp_path / "m.npz")
    loaded = cs.load_model(tmp_path / "m.npz")
    assert error(loaded, TEST) == error(first, TEST)
    new = TRAIN[-600:].assign(device=TRAIN.device.replace("phone", "tablet"))
    for m in (first, loaded):
        m.set_params(iterations=20).update(new, item_features=ITEMS[-N_COLD:])
    assert error(loaded, TEST) == error(first, TEST) < NOISE
    assert error(first, COLD) < 0.6 * COLD.truth.std()
    assert error(first, TEST.assign(device=TEST.device.replace("phone", "tablet"))) < 1.5 * NOISE
    assert len(first._machine.inputs.events.values) == len(TRAIN)


def test_an_update_goes_on_from_the_last_sample_and_keeps_partial_fits():
    m = machine(context=["device"]).fit(TRAIN, USERS, ITEMS)
    m.partial_fit_users("new", cs.Ratings.from_arrays(["new"] * 3, [0, 10, 20], [1, 1, 1]))
    first = m.losses[0]
    m.set_params(iterations=2).update(TEST)
    assert m.losses[0] < first / 3
    assert len(m._machine.inputs.events.values) == len(TRAIN) + len(TEST) + 3
    with pytest.raises(ValueError, match="has changed; fit the model again"):
        m.set_params(time_bins=3).update(TEST)


@pytest.mark.parametrize("solver", SOLVERS)
def test_threads_and_the_library_of_the_frames_change_no_bit(solver, monkeypatch):
    monkeypatch.setattr("coresift.kernels.jobs.MIN_JOB_SECONDS", 1e-7)
    polars = pytest.importorskip("polars")
    answers = []
    for threads, convert in [(1, pd.DataFrame), (3, pa.table), (2, polars.from_pandas)]:
        with cs.config(threads=threads):
            m = machine(solver, iterations=3, context=["device"]).fit(*map(convert, (TRAIN, USERS, ITEMS)))
        answers.append(m.predict(TEST.user, TEST.item, convert(TEST)).tolist())
    assert answers[0] == answers[1] == answers[2]


def test_devices_agree_and_shards_ranks_and_streaming_change_no_bit(device, tmp_path, monkeypatch):
    some = cs.Ratings.from_frame(PLAIN[:300])
    shards = cs.shard(some, tmp_path / "shards", shards=3)
    for solver in SOLVERS:
        fit = functools.partial(machine(solver, iterations=1).fit, item_features=ITEMS)
        on_cpu, whole = (copy.copy(fit(some, device=own)) for own in ("cpu", device))
        np.testing.assert_allclose(whole.item_factors, on_cpu.item_factors, atol=2e-3)
        assert_same_bits(fit(shards, device=device), whole)
    monkeypatch.setattr(type(shards), "load", None)
    monkeypatch.setattr(sgd_rounds, "HELD_BYTES", 2**60)
    monkeypatch.setattr(sgd_rounds, "MAX_RUN_EDGES", 40)
    monkeypatch.setattr(Executor, "count_workers", lambda *_, **__: 3)
    assert_same_bits(fit(shards, device=device), whole)


@pytest.mark.parametrize("binary", [False, True])
def test_a_diverging_step_is_refused_and_changes_nothing(binary):
    ratings = PLAIN.assign(rating=PLAIN.rating > 3)
    m = machine("sgd", iterations=3, binary=binary).fit(ratings, USERS, ITEMS)
    before = m.item_factors.copy()
    for rate in (50, 1e12):
        with pytest.raises(ValueError, match=r"diverged in iteration \d; lower learning_rate, which is"):
            m.set_params(learning_rate=rate, regularization=0).fit(ratings, USERS, ITEMS)
    np.testing.assert_array_equal(m.item_factors, before)


@pytest.mark.parametrize("solver", SOLVERS)
def test_it_bears_many_alike_columns(solver):
    noise = np.random.default_rng(0).normal(0, 0.1, (N_ITEMS, 200))
    alike = pd.DataFrame(ITEMS.price.to_numpy()[:, None] + noise).add_prefix("price ")
    m = machine(solver, context=["device"], time_bins=2).fit(TRAIN, USERS, pd.concat([ITEMS, alike], axis=1))
    assert error(m, TEST) < NOISE
    assert error(m, COLD) < 0.6 * COLD.truth.std()


def test_an_item_with_features_alone_is_not_taken_for_an_unpopular_one():
    rng = np.random.default_rng(0)
    counts = rng.integers(2, 100, 60)
    items, users = np.repeat(np.arange(60), counts), np.concatenate([rng.permutation(100)[:n] for n in counts])
    r = cs.Ratings.from_arrays(users, items, counts[items] / 25 + rng.normal(0, NOISE, len(items)))
    m = machine().fit(r, item_features=pd.DataFrame({"item": range(61), "kind": "tea"}))
    assert m.predict(range(100), 60).mean() == pytest.approx(m.global_mean, abs=0.5)


def test_a_common_context_is_summed_in_pieces_to_the_same_sample(monkeypatch):
    def predictions():
        m = machine(iterations=2, context=["device"], time_bins=2).fit(TRAIN, USERS, ITEMS)
        return m.predict(TEST.user, TEST.item, TEST, TEST.time)

    whole = predictions()
    monkeypatch.setattr(gibbs, "MAX_CONTEXT_RATINGS", 100)
    assert 0 < np.abs(predictions() - whole).max() < 1e-3


def test_features_of_a_matrix_go_by_number_and_leave_no_gap():
    matrix = scipy.sparse.csr_array([[5.0, 1], [4, 2]])
    m = machine(iterations=2).fit(matrix, item_features=pd.DataFrame({"kind": ["a", "b", "a"]}, index=[0, 1, 5]))
    assert m.item_ids.tolist() == list(range(6))
    assert m.recommend(0)[0].tolist() == [5]


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({}, {"user_features": USERS.replace("u7", "u77")}, "names 'u77', which is not one of the users"),
        ({}, {"item_features": ITEMS, "new_items": False}, "names 400, which is not one of the items"),
        ({}, {"item_features": ITEMS.assign(item=ITEMS.item + 1)}, "names none of the items"),
        ({}, {"item_features": ITEMS.astype({"item": str})}, "holds '0', but that item is known as 0"),
        ({}, {"item_features": pd.concat([ITEMS, ITEMS[3:4]])}, "several rows for 30"),
        ({}, {"item_features": ITEMS.rename(columns={"item": "x"})}, "cannot tell which column"),
        ({}, {"item_features": ITEMS[["item"]]}, "a column beside the ids"),
        ({}, {"item_features": ITEMS.assign(price=np.inf)}, "'price' has inf in row 0"),
        ({}, {"item_features": ITEMS.assign(tags=[[0.5, 1.5]] * N_ITEMS)}, "'tags' holds vectors"),
        ({}, {"item_features": ITEMS.replace({"item": {30: np.nan}})}, "row 3: .* an id in item_features"),
        ({"context": ["rating"]}, {"value": "rating"}, "'rating', which holds the values"),
        ({}, {"item_features": np.ones((3, 3))}, "item_features must be a pandas"),
        ({"context": ["colour"]}, {}, "'colour', which names no columns"),
        ({"time_bins": 3}, {}, "needs ratings with times"),
        ({"binary": True}, {}, "1 for yes"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(options, arguments, message):
    m = machine(**options)
    with pytest.raises((ValueError, TypeError), match=message):
        m.fit(PLAIN, **arguments)
    assert "not fitted" in repr(m)


def test_a_bad_context_is_refused():
    for arguments, message in [
        ({"context": {"devise": "desk"}}, "those of the fit were"),
        ({"context": {"device": ["desk"] * 3}}, "equally long"),
        ({"context": ["desk"]}, "must be a frame"),
        ({"times": ["noon", "night"]}, "numbers or dates"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            full("gibbs").predict("u1", [0, 10], **arguments)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_model_too_large_for_memory_is_refused(solver):
    with cs.config(memory_limit="1MB"), pytest.raises(MemoryError, match="1,000 factors"):
        machine(solver, factors=1000).fit(PLAIN)


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3), st.sampled_from([0, 1, 1e-9, -1e9])), min_size=1))
def test_any_small_ratings_give_predictions_within_their_range(rows):
    users, items, values = zip(*rows, strict=True)
    features = pd.DataFrame({"item": sorted(set(items)), "size": 1e100, "colour": None})
    for solver in SOLVERS:
        m = machine(solver, iterations=5).fit(cs.Ratings.from_arrays(users, items, values), item_features=features)
        predicted = m.predict(*np.divmod(np.arange(25), 5))
        assert np.all((np.float32(min(values)) <= predicted) & (predicted <= np.float32(max(values))))


def test_columns_are_encoded_by_their_type():
    def dense(column, cells):
        rows = column.encode(pa.array(cells))
        return scipy.sparse.csr_array((rows.values, rows.columns, rows.offsets), (rows.n, column.size)).toarray()

    tags = column_for("tags", pa.array([["b", "a"], ["c"]]), False)
    half = 0.5**0.5
    expected = [[0, half, half, 0], [1, 0, 0, 0], [1, 0, 0, 0], [half, 0, 0, half]]
    np.testing.assert_allclose(dense(tags, [["a", "b", "a"], [], None, ["c", "new"]]), expected, 1e-6)
    np.testing.assert_allclose(dense(column_for("x", pa.array([1, 3, None]), False), [1, None, 99]).T, [[-1, 0, 1]])
    waits = pd.to_timedelta([1, 3], "D")
    np.testing.assert_allclose(dense(column_for("wait", pa.array(waits), False), waits).T, [[-1, 1]])
    frame = pd.DataFrame({"item": [0, 10], "code": pd.Categorical([7, 9]), "size": [7, 9]})
    columns = machine(iterations=1).fit(PLAIN, item_features=frame)._machine.inputs.features[1].columns
    assert list(map(type, columns)) == [Categories, Numbers]


def test_centred_rows_give_the_machines_own_predictions():
    rng = np.random.default_rng(0)
    cells = [pa.array(rng.choice(["a", "b", "c"], 9)), pa.array([["p", "q"], ["q"], []] * 3), pa.array(rng.random(9))]
    table = Features.of([column_for(str(n), own, False) for n, own in enumerate(cells)], cells)
    fields = [Field(column.name, column.size, rows) for column, rows in zip(*table, strict=True)]
    parameters = {field.name: rng.standard_normal((field.size, 4), np.float32) for field in fields}
    users, items = rng.standard_normal((2, 4, 4), np.float32)
    np.testing.assert_array_equal(embed(fields[0].rows, parameters["0"])[:, :3], parameters["0"][fields[0].rows[1], :3])

    problem = type("Problem", (), {"contexts": (fields, np.arange(9)), "intercept": 0.0})
    centred = centre(problem, Solution((users, items), parameters, [], {}, []))
    pairs = rng.integers(-1, 3, size=(2, 9))
    found = scores_in_context(centred.rows, pairs, {field.name: field.rows for field in fields}, centred.parameters)
    offsets, columns, values = side_by_side(fields, 9)
    x = np.hstack([*np.eye(4)[pairs + 1], scipy.sparse.csr_array((values, columns, offsets), (9, 8)).toarray()])
    every = np.vstack([users, items, *parameters.values()]).astype(float)
    np.testing.assert_allclose(centred.offset + found, oracle.predict(x, every[:, :3], every[:, 3]), atol=1e-4)


def test_priors_are_drawn_from_the_normal_gamma_posterior():
    rng, values, old = np.random.default_rng(0), np.array([1.0, 2.0, 4.0, 5.0]), 0.5
    moments = np.tile([[[np.sum(values - old)]], [[np.sum((values - old) ** 2)]]], 20000)
    means, precisions = gibbs.draw_priors(moments, np.full((1, 20000), old, np.float32), np.array([4]), rng)
    rate = gibbs.PRIOR_SQUARES + np.sum((values - 3) ** 2) + 4 / 5 * 3**2
    np.testing.assert_allclose([means.mean(), precisions.mean(), means.var()], [12 / 5, 5 / rate, rate / 15], 0.05)
