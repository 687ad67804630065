"""k-means on several ranks: the same bits as on one, with nothing but scalars through the host or the client."""

import pickle
import tracemalloc

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import coresift as cs
from coresift.dispatch.communicator import Communicator
from coresift.dispatch.verbs import Executor
from coresift.neighbors.lloyd import MIN_SHARED_CENTRES
from tests.api.cluster.test_kmeans import INITS, ROWS, everything

WEIGHTS = np.random.default_rng(0).random(len(ROWS)) * (np.arange(len(ROWS)) % 150 > 20)


def use_ranks(monkeypatch, count):
    monkeypatch.setattr(Executor, "count_workers", lambda *_: count)


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize("init", [*INITS, "empty clusters"])
@pytest.mark.parametrize("k", [5, MIN_SHARED_CENTRES + 2])
def test_the_number_of_ranks_changes_no_bit(monkeypatch, k, init, weights):
    model = cs.KMeans(k, init=init if init in INITS else ROWS[np.arange(k) // 2], n_init=2, max_iter=5)
    expected = everything(model.fit(ROWS, sample_weight=weights)), model.score(ROWS, sample_weight=weights)
    use_ranks(monkeypatch, 3)
    assert (everything(model.fit(ROWS, sample_weight=weights)), model.score(ROWS, sample_weight=weights)) == expected


@pytest.mark.parametrize("k", [20, MIN_SHARED_CENTRES + 2])
def test_a_step_on_gpus_takes_only_scalars_through_the_host(make_shim, monkeypatch, k):
    x = np.random.default_rng(0).random((900, 3))
    expected = everything(cs.KMeans(k, init=x[:k], max_iter=3, tol=0).fit(x, device="cpu"))
    use_ranks(monkeypatch, 2)
    moved = []
    for steps in (2, 3):
        meter = make_shim().meter
        model = cs.KMeans(k, init=x[:k], max_iter=steps, tol=0).fit(x, device="cuda")
        assert model.n_iter_ == steps
        moved.append((meter.bytes_up, meter.bytes_down))
    assert np.diff(moved, axis=0).tolist() == [[0, 2 * 16]]  # each rank's count of changed labels, and the shift
    assert everything(model)[:2] == expected[:2]


def test_a_fit_goes_on_from_any_checkpoint_to_the_same_bits(monkeypatch):
    model, saved = cs.KMeans(6, init="random", n_init=3, tol=0.01), []
    monkeypatch.setattr(Communicator, "checkpoint", lambda _, state: saved.append(pickle.dumps(state())))
    expected, checkpoints = everything(model.fit(ROWS)), saved.copy()
    assert len(checkpoints) > 10
    for i, checkpoint in enumerate(checkpoints):
        monkeypatch.setattr(Communicator, "resumed", pickle.loads(checkpoint))
        saved.clear()
        assert everything(model.fit(ROWS)) == expected
        assert len(saved) == len(checkpoints) - i - 1


def test_a_fits_tasks_do_not_grow_with_its_steps_or_starts(client):
    chunks, counts = da.from_array(ROWS, (100, 4)), []
    for size in (1, 1, 4):
        cs.KMeans(5, n_init=size, max_iter=size).fit(chunks, client=client)
        counts.append(client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks))
    assert counts[2] - counts[1] == counts[1] - counts[0]


@pytest.mark.parametrize("weight", [None, 2.0, "a Dask array"])
def test_the_client_holds_nothing_for_each_row(client, weight):
    n, model = 10**6, cs.KMeans(1).fit([[0.0]])
    model.score(da.ones((4, 1), chunks=2), client=client)  # for the imports
    weights = da.full(n, 2.0, chunks=n // 3) if isinstance(weight, str) else weight
    tracemalloc.start()
    try:
        score = model.score(da.ones((n, 1), chunks=n // 2), sample_weight=weights, client=client)
        assert tracemalloc.get_traced_memory()[1] < 2 * n
    finally:
        tracemalloc.stop()
    assert score == -n * (2 if weight else 1)


@pytest.mark.parametrize("on_workers", [False, True])
def test_weights_in_a_dask_array_are_checked_where_they_are_read(request, on_workers):
    where = request.getfixturevalue("client") if on_workers else None
    chunks, model = da.from_array(ROWS, (100, 4)), cs.KMeans(4, init="k-means||")
    expected = model.fit(ROWS, sample_weight=WEIGHTS).labels_.tolist()
    assert model.fit(chunks, sample_weight=da.from_array(WEIGHTS, 70), client=where).labels_.tolist() == expected
    for bad, message in (0 * WEIGHTS, "all zero"), (np.where(np.arange(400) == 333, -1, WEIGHTS), "333"):
        with pytest.raises(ValueError, match=f"sample_weight.*{message}"):
            model.fit(chunks, sample_weight=da.from_array(bad, 70), client=where)


@pytest.mark.parametrize("init", INITS[:2])
def test_a_dask_frame_and_its_column_of_weights_stay_on_the_workers(client, monkeypatch, init):
    frame = pd.DataFrame(ROWS, columns=list("abcd")).assign(load=WEIGHTS)
    parts, model = dd.from_pandas(frame, npartitions=3), cs.KMeans(4, init=init)
    expected = model.fit(ROWS, sample_weight=WEIGHTS).labels_.tolist()
    monkeypatch.delattr("coresift.data.chunks.DaskColumn.gather")
    assert model.fit(parts[list("abcd")], sample_weight=parts["load"], client=client).labels_.tolist() == expected
    assert model.fit(parts, sample_weight="load", client=client).labels_.tolist() == expected
    assert model.predict(parts, client=client).tolist() == expected
    assert model.score(parts, sample_weight="load", client=client) == pytest.approx(-model.inertia_, 1e-12)


def test_k_means_plus_plus_gathers_only_rows_that_fit():
    chunks = da.random.default_rng(0).random((4000, 100), chunks=(200, 100))
    with cs.config(memory_limit=chunks.nbytes), pytest.raises(MemoryError, match="gathering the rows for k-means"):
        cs.KMeans(2, init="k-means++").fit(chunks)
