"""A model or an objective keeps its data on a GPU, so a second call uploads only its arguments."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import coresift as cs
from coresift.kernels.gpu import Gpu

RNG = np.random.default_rng(0)
ROWS, WEIGHTS = RNG.normal(size=(300, 24)), RNG.random(300)
SETS = scipy.sparse.random(60, 2000, 0.05, "csr", random_state=0)
RATINGS = scipy.sparse.random(30, 500, 0.2, "csr", np.float32, random_state=0)


def uploaded_by(shim, call):
    before = shim.meter.bytes_up
    with cs.config(device="cuda"):
        result = call()
    return shim.meter.bytes_up - before, result


def assert_as_on_the_cpu(call):
    with cs.config(device="cuda"):
        found = call()
    with cs.config(device="cpu"):
        np.testing.assert_array_equal(found[0], call()[0])


@pytest.fixture
def model():
    return cs.ImplicitALS(8, iterations=1).fit(RATINGS, device="cpu")


@pytest.mark.parametrize(
    "call",
    [
        lambda model, i: model.recommend(i),
        lambda model, i: model.recommend([i, 1000]),  # with a cold user
        lambda model, i: model.similar_items(i),
        lambda model, i: model.similar_users(i),
    ],
)
def test_a_model_uploads_its_factors_once(shim, model, call):
    first, _ = uploaded_by(shim, lambda: call(model, 0))
    second, _ = uploaded_by(shim, lambda: call(model, 1))
    assert second < min(2000, first / 2)
    assert_as_on_the_cpu(lambda: call(model, 2))


def test_other_candidates_upload_only_their_order(shim, model):
    best = uploaded_by(shim, lambda: model.recommend(0))[1][0]
    size, (others, _) = uploaded_by(shim, lambda: model.recommend(0, filter_items=best[:3]))
    assert size < 16 * 500 + 2000
    assert others[:7].tolist() == best[3:].tolist()


def test_item_similarity_uploads_its_neighbours_once(shim):
    similar = cs.item_similarity(RATINGS, 20, device="cpu")
    first, second = (uploaded_by(shim, lambda: similar.recommend(0))[0] for _ in range(2))
    assert second < first / 20
    assert_as_on_the_cpu(lambda: similar.recommend(1))


def _in_place(model):
    model.item_factors[::2] *= -1


def _assigned(model):
    model.item_factors = -model.item_factors


@pytest.mark.parametrize(
    "change",
    [
        _in_place,
        _assigned,
        lambda model: model.partial_fit_items(np.arange(100), RATINGS.T.tocsr()[400:] * 50, replace=True),
        lambda model: model.partial_fit_users(np.arange(30, 60), RATINGS[:, ::-1] > 0.5),
        lambda model: model.fit(RATINGS[:, ::-1], device="cpu"),
    ],
)
def test_a_changed_model_serves_nothing_stale(shim, model, change):
    def lists():
        return (np.vstack([model.recommend([0, 1000])[0], model.similar_items(0)[0]]),)

    _, before = uploaded_by(shim, lists)
    change(model)
    assert_as_on_the_cpu(lists)
    assert (lists()[0] != before[0]).any()


OBJECTIVES = {
    "facility location": lambda: cs.FacilityLocation(ROWS, weights=WEIGHTS),
    "clamped": lambda: cs.FacilityLocation(ROWS, max_distance=6),
    "precomputed": lambda: cs.FacilityLocation(abs(ROWS @ ROWS[:50].T), "precomputed"),
    "coverage": lambda: cs.Coverage(SETS),
    "cut": lambda: cs.GraphCut(ROWS, redundancy=1),
    "sum": lambda: cs.FacilityLocation(ROWS) + 2 * cs.FeatureBased(abs(ROWS)),
}


@pytest.mark.parametrize("name", OBJECTIVES)
def test_an_objective_uploads_its_data_once(shim, name):
    f = OBJECTIVES[name]()
    first, value = uploaded_by(shim, lambda: f.value([3, 1]))
    assert value == pytest.approx(f.value([3, 1], device="cpu"), 1e-12)
    calls = [lambda: f.value([5, 6]), lambda: f.gains([5], [7, 8, 9])]
    if isinstance(f, cs.FacilityLocation):
        calls.append(lambda: f.cost([5, 6]))
    for call in calls:
        size, result = uploaded_by(shim, call)
        assert size < 1500 < first / 10
        np.testing.assert_allclose(result, call(), 1e-12)


def test_a_second_search_uploads_no_rows_and_gives_the_bits_of_one_that_keeps_nothing(shim, monkeypatch):
    monkeypatch.setattr("coresift.select.evaluate.GPU_SLICE_BYTES", 1)
    monkeypatch.setattr("coresift.select.dense_facility.BLOCK", 128)  # so that the replay has three slices
    f = cs.FacilityLocation(ROWS, weights=WEIGHTS)
    (first, _), (second, picks) = (uploaded_by(shim, lambda: cs.maximize(f, 2)) for _ in range(2))
    assert first - second > ROWS.nbytes
    assert second < ROWS.nbytes / 2
    monkeypatch.setattr("coresift.dispatch.devices.HEADROOM", 10**9)
    third, expected = uploaded_by(shim, lambda: cs.maximize(f, 2))
    assert (third > 2 * ROWS.nbytes, shim.used) == (True, 0)
    assert (picks.gains.tolist(), picks.cost) == (expected.gains.tolist(), expected.cost)


def test_a_cut_that_depends_on_the_size_is_kept_for_that_size_alone(shim):
    f = cs.GraphCut(ROWS[:40])
    for picks in ([0, 1], [0, 1, 2]):
        assert f.value(picks, device="cuda") == pytest.approx(f.value(picks, device="cpu"), 1e-12)


def test_a_frame_without_some_columns_is_another_objective(shim):
    f = cs.FacilityLocation(pd.DataFrame({"x": ROWS[:40, 0], "price": 9 * WEIGHTS[:40]}))
    f.value([0], device="cuda")
    found, expected = (cs.maximize(f, 2, costs="price", budget=9, device=device) for device in ("cuda", "cpu"))
    assert found.value == pytest.approx(expected.value, 1e-12)


@pytest.mark.parametrize("call", [lambda f: f.value([1]), lambda f: f.cost([1]), lambda f: f.gains([], [1])])
def test_any_cell_that_changes_under_a_kept_copy_is_noticed(shim, monkeypatch, call):
    monkeypatch.setattr("coresift.select.fingerprint.BYTE_SECONDS", 1)  # so a call on the CPU checks only a sample
    rows = ROWS.copy()
    f = cs.FacilityLocation(rows)
    uploaded_by(shim, lambda: call(f))
    rows[0, 1] += 1
    with pytest.raises(ValueError, match="X has changed"):
        uploaded_by(shim, lambda: call(f))


def test_the_copy_is_freed_with_its_owner_and_is_in_no_pickle(shim):
    f, model = cs.FacilityLocation(ROWS), cs.ImplicitALS(8, iterations=1).fit(RATINGS, device="cpu")
    value, best = f.value([1], device="cuda"), model.recommend(0, device="cuda")[0]
    assert shim.used > ROWS.nbytes + 500 * 8 * 4
    f, model = pickle.loads(pickle.dumps(f)), copy.deepcopy(model)
    assert shim.used == 0
    assert (f.value([1], device="cuda"), model.recommend(0, device="cuda")[0].tolist()) == (value, best.tolist())


def test_the_copy_gives_way_to_an_allocation(shim):
    f = cs.FacilityLocation(ROWS)
    value = f.value([1], device="cuda")
    shim.get_default_memory_pool().set_limit(shim.used)
    Gpu().allocate(shim.used, np.uint8)
    shim.get_default_memory_pool().set_limit(0)
    assert (shim.used, f.value([1], device="cuda")) == (0, value)


@pytest.mark.parametrize(
    ("pool_limit", "memory_limit", "stays"), [(0, None, True), (10**5, None, False), (0, 10**9, False)]
)
def test_the_copy_gives_way_to_a_job_that_is_short_of_room_or_has_a_limit(shim, pool_limit, memory_limit, stays):
    f = cs.FacilityLocation(ROWS)
    f.value([1], device="cuda")
    shim.get_default_memory_pool().set_limit(pool_limit)
    with cs.config(device="cuda", memory_limit=memory_limit):
        cs.KMeans(2, init=ROWS[:2], max_iter=1).fit(ROWS[:100])
    assert bool(shim.used) == stays


def test_threads_may_share_the_copy(shim, model):
    f = cs.FacilityLocation(ROWS)

    def answers(i, device):
        return model.recommend(i, filter_items=[i], device=device)[0].tolist(), round(f.cost([i], device=device), 6)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(answers, range(8), ["cuda"] * 8)) == [answers(i, "cpu") for i in range(8)]


@pytest.mark.parametrize("row", [1, 1499])
def test_one_changed_number_among_rows_on_a_gpu_is_noticed(shim, row):
    rows = shim.asarray(np.random.default_rng(0).random((1500, 3), np.float32))
    f = cs.FacilityLocation(rows)
    expected = f.gains([0], [2, 3])
    np.testing.assert_allclose(pickle.loads(pickle.dumps(f)).gains([0], [2, 3], device="cpu"), expected, 1e-5)
    rows[row : row + 1] = shim.asarray(np.zeros((1, 3), np.float32))
    with pytest.raises(ValueError, match="X has changed"):
        f.gains([0], [2, 3])
