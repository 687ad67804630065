"""Ratings that stay on the workers give what the same frame gives in memory, and do not come to the client."""

import os
import pickle
import tracemalloc

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from tornado.iostream import IOStream

import coresift as cs
from coresift import dispatch
from coresift.data import ratings as ratings_module
from coresift.data.rating_parts import cut_for_workers
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import Executor
from coresift.recommend import history, worker_matrix
from tests.api.recommend.test_training import assert_same_bits
from tests.dispatch.waiting import eventually, leftovers


def log(size, seed=0, n_users=70, n_items=40):
    """Has repeats, ties of times, zeros and dislikes."""
    rng = np.random.default_rng(seed)
    users, items = (rng.random(size) ** 2 * n_users).astype(int), rng.integers(n_items, size=size)
    values = rng.choice(np.float32([-1.3, 0, 0.7, 2.1, 4.9]), size)
    return pd.DataFrame({"user": 3 * users, "item": items, "rating": values, "time": rng.integers(30, size=size)})


LOG = log(600).assign(item=lambda frame: "i" + frame["item"].astype(str))
IN_MEMORY = cs.Ratings.from_frame(LOG)


def as_dask(frame):
    """Its second partition is empty."""
    pieces = [frame[:250], frame[:0], frame[250:]]
    return dd.from_map(pd.DataFrame.copy, pieces, meta=frame[:0])


@pytest.fixture(scope="module")
def on_workers(client):
    with cs.config(client=client):
        return cs.Ratings.from_frame(as_dask(LOG))


@pytest.fixture
def in_threads(on_workers, monkeypatch):
    """The same ratings on three ranks in this process, which is quicker."""
    monkeypatch.setattr(Executor, "count_workers", lambda *_, **__: 3)
    monkeypatch.setattr(ratings_module.WorkerRatings, "_has_workers", True)
    counts = on_workers._counts, on_workers._counts
    return ratings_module.WorkerRatings(on_workers._records, on_workers._value_name, None, counts)


def new(kind, **options):
    return kind(4, iterations=2, calculate_training_loss=True, **options)


def assert_same_ratings(a, b):
    assert (a.n_ratings, a.has_times) == (b.n_ratings, b.has_times)
    np.testing.assert_equal([a.user_ids, a.item_ids, *a.to_arrays()], [b.user_ids, b.item_ids, *b.to_arrays()])


def test_they_are_ratings_and_load_as_such(on_workers):
    assert isinstance(on_workers, cs.Ratings)
    assert repr(on_workers) == repr(IN_MEMORY)[:-1] + ", on the workers>"
    assert_same_ratings(pickle.loads(pickle.dumps(on_workers)), IN_MEMORY)
    assert cs.guess_kind(on_workers, name="") == cs.guess_kind(IN_MEMORY, name="")


def test_the_whole_way_on_workers_gives_the_results_in_memory(kind, on_workers, client, tmp_path):
    def results(r, output):
        train, test = cs.split(r)
        model = new(kind).fit(train)
        assert model.recommend(model.user_ids, N=3, output=output) is None
        lists = model.recommend(model.user_ids, N=3)
        pd.testing.assert_frame_equal(pd.read_parquet(output), lists.to_frame(), check_dtype=False)
        return model.user_factors, model.item_factors, model.losses, cs.evaluate(model, test), lists

    np.testing.assert_equal(results(on_workers, tmp_path / "theirs"), results(IN_MEMORY, tmp_path / "ours"))
    assert len(list((tmp_path / "theirs").glob("*.parquet"))) == 2
    assert eventually(lambda: not any(client.run(leftovers).values()))


def test_a_dask_frame_stands_for_its_ratings(client):
    model = new(cs.ImplicitALS).fit(as_dask(LOG), client=client, parts=3)
    assert model._history.is_on_workers
    assert_same_bits(model, new(cs.ImplicitALS).fit(LOG))
    assert cs.evaluate(model, as_dask(TEST), client=client) == cs.evaluate(new(cs.ImplicitALS).fit(LOG), TEST)


TEST = log(400, seed=1, n_users=90, n_items=50).assign(item=lambda frame: "i" + frame["item"].astype(str))


@pytest.mark.parametrize(
    "options",
    [{}, {"method": "last"}, *({"method": m, "test_size": s} for m in ("time", "last") for s in (1e-4, 0.3, 0.99))],
    ids=str,
)
def test_splits_are_those_in_memory(in_threads, options):
    for found, expected in zip(cs.split(in_threads, **options), cs.split(IN_MEMORY, **options), strict=True):
        assert_same_ratings(found, expected)


def test_a_split_can_be_split_again(in_threads):
    def validation(r):
        return cs.split(cs.split(r, 0.3, method="time")[0], random_state=3)[1]

    assert_same_ratings(validation(in_threads), validation(IN_MEMORY))


def test_sums_and_checkpoints_do_not_depend_on_where_ratings_are(kind, in_threads, tmp_path, monkeypatch):
    monkeypatch.setattr(worker_matrix, "VALUES_AT_ONCE", 100)
    monkeypatch.setattr("coresift.data.partitions.streaming.VALUES_AT_ONCE", 100)
    kind(4, iterations=1, calculate_training_loss=True).fit(IN_MEMORY, checkpoint=tmp_path / "fit.npz")
    assert_same_bits(new(kind).fit(in_threads, checkpoint=tmp_path / "fit.npz"), new(kind).fit(IN_MEMORY))


def test_a_model_serves_changes_and_saves_as_one_in_memory(kind, in_threads, tmp_path, monkeypatch):
    monkeypatch.setattr(history, "entries_at_once", lambda: 50)
    users = [9, 1, 0, 9, 500]  # a repeat, an unknown user, and a new one

    def answers(r):
        model = new(kind).fit(r)
        before = model.recommend(users, N=50), model.recommend(9, items=["i1", "i2"], filter_already_liked_items=False)
        model.partial_fit_users([9, 500], cs.Ratings.from_arrays([9, 500], ["i1", "new"], [2, 3]))
        model.partial_fit_items(["i3"], cs.Ratings.from_arrays([0], ["i3"], [4]))
        model.save(tmp_path / "model.npz")
        with np.load(tmp_path / "model.npz") as file:
            saved = dict(file)
        copied = pickle.loads(pickle.dumps(model))
        scores = cs.evaluate(model, TEST), cs.evaluate(model, TEST, baseline=True)
        return before, model.recommend(users), model.recommend(0), copied.recommend(users), scores, saved

    np.testing.assert_equal(answers(in_threads), answers(IN_MEMORY))


def test_a_model_in_memory_is_scored_on_ratings_on_the_workers(kind, in_threads):
    model = new(kind).fit(TEST)
    assert cs.evaluate(model, in_threads) == cs.evaluate(model, IN_MEMORY)


def test_ratings_are_divided_among_all_gpus(nccl_client):
    with dispatch.executor(Settings("cuda", nccl_client), 0, 0) as executor:
        assert cut_for_workers(executor, np.ones(10)).tolist() == [0, 5, 10]


def test_the_cuda_path_gives_one_gpus_results(on_workers, nccl_client):
    def results(r):
        model = cs.ImplicitALS(3, iterations=1).fit(r, device="cuda")
        return model.item_factors, model.recommend(model.user_ids[:9], device="cuda")

    np.testing.assert_equal(results(on_workers), results(IN_MEMORY))


def test_other_calls_gather_only_what_fits(on_workers):
    np.testing.assert_equal(cs.item_similarity(on_workers, 3).scores, cs.item_similarity(IN_MEMORY, 3).scores)
    with cs.config(memory_limit=15_000):
        for call in (cs.item_similarity, type(on_workers).to_sparse):
            with pytest.raises(cs.MemoryLimitError, match="takes all the ratings into one process"):
                call(on_workers)
        with pytest.raises(cs.MemoryLimitError, match="together on one worker"):
            cs.split(on_workers)


def test_without_a_client_a_frame_is_loaded_if_it_fits():
    loaded = cs.Ratings.from_frame(as_dask(LOG))
    assert type(loaded) is cs.Ratings
    assert_same_ratings(loaded, IN_MEMORY)
    with cs.config(memory_limit="200kB"), pytest.raises(cs.MemoryLimitError, match="holding 9,000 ratings"):
        cs.ImplicitALS(2).fit(dd.from_pandas(log(9000), 30))


def test_a_model_outlives_its_client_and_notices_other_ratings(client, tmp_path):
    from distributed import Client

    frame = log(300)
    frame.to_parquet(tmp_path / "log.parquet")
    with Client(client.scheduler.address, set_as_default=False) as brief:
        model = new(cs.ImplicitALS).fit(dd.from_map(pd.read_parquet, [tmp_path / "log.parquet"]), client=brief)
    np.testing.assert_equal(model.recommend([0, 3]), new(cs.ImplicitALS).fit(frame).recommend([0, 3]))
    frame.assign(user=0).to_parquet(tmp_path / "log.parquet")
    with pytest.raises(cs.InputError, match="not those that were first read"):
        model.recommend([0, 3])


def test_the_clients_traffic_and_memory_do_not_grow_with_the_ratings(client, tmp_path, monkeypatch):
    traffic = []
    for name in ("read_from_fd", "write_to_fd"):  # they also carry all that passes through the scheduler
        real = getattr(IOStream, name)
        monkeypatch.setattr(IOStream, name, lambda *given, real=real: traffic.append(real(*given)) or traffic[-1])

    def cost(size):
        frame = dd.from_map(lambda seed: log(size // 2, seed, n_users=300, n_items=2000), [0, 1], meta=log(0))
        traffic.clear()
        tracemalloc.start()
        try:
            with cs.config(client=client):
                train, test = cs.split(frame)
                model = cs.ExplicitALS(2, iterations=1).fit(train)
                cs.evaluate(model, test)
                model.recommend(model.user_ids, output=tmp_path / str(size))
            return sum(filter(None, traffic)), tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    few, many = cost(60_000), cost(600_000)
    print(few, many)
    assert (np.subtract(many, few) < 540_000).all()  # a byte for each added rating


def test_a_lost_worker_costs_only_time(on_workers, client):
    def kill(iteration, seconds, loss):
        if iteration == 0:
            os.kill(min(client.run(os.getpid).values()), 9)

    assert_same_bits(new(cs.ImplicitALS).fit(on_workers, callback=kill), new(cs.ImplicitALS).fit(IN_MEMORY))
    client.wait_for_workers(2, timeout=60)


@pytest.mark.parametrize("options", [{"weighting": "bm25"}, {"half_life": 9}], ids=str)
def test_weights_decay_and_updates_are_those_in_memory(options, on_workers):
    theirs, ours = (new(cs.ImplicitALS, **options).fit(r) for r in (on_workers, IN_MEMORY))
    assert theirs._history.is_on_workers
    assert_same_bits(theirs, ours)
    np.testing.assert_equal(theirs.recommend([3, 4]), ours.recommend([3, 4]))
    assert_same_bits(theirs.update(TEST), ours.update(TEST))
