"""Core-sets and farthest points on rows that stay on a real cluster: the local picks, and a client that stays small."""

import os
import time
import tracemalloc
from unittest import mock

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from tornado.iostream import IOStream

import coresift as cs
from coresift.data.chunks import DaskColumn
from coresift.data.frame_rows import gather_lists
from coresift.dispatch import ranks
from coresift.dispatch.communicator import PeerLost
from coresift.dispatch.remote import DaskExecutor
from coresift.dispatch.remote_group import REPORT_SECONDS
from coresift.dispatch.settings import Settings
from coresift.select.coreset import default_parts, random_parts
from tests import shim as fake_cupy

N = 600
ROWS = np.random.default_rng(0).normal(size=(N, 3))
COLUMNS = {"id": [f"row{i}" for i in range(N)], "kind": np.arange(N) % 3, "size": 1.0 + np.arange(N) % 5}
FRAME = pd.DataFrame(ROWS, columns=["x", "y", "z"]).assign(**COLUMNS)
FEATURES = ["x", "y", "z"]


def picked(found):
    """Sums over chunks may round otherwise than sums over all rows."""
    numbers = [f"{number:.9g}" for number in (*found.gains, found.value, found.cost or 0)]
    return found.indices.tolist(), found.ids.tolist(), numbers


@pytest.fixture
def three_ranks(monkeypatch):
    monkeypatch.setattr(DaskExecutor, "count_workers", lambda *_: 3)


@pytest.mark.parametrize(
    ("columns", "weights", "options"),
    [
        (["id", "kind"], None, {"ids": "id", "groups": "kind", "quotas": {0: 1}, "selected": ["row9"], "parts": 7}),
        (["size"], None, {"costs": "size", "budget": 9, "replication": 2, "parts": 5}),
        (["size"], "size", {"last_round": "pseudo_greedy", "parts": 2, "samples": 1000}),
    ],
)
def test_coresets_on_ranks_give_the_picks_of_one_process(client, three_ranks, columns, weights, options):
    frame = FRAME[FEATURES + columns]
    options = {"method": "coreset", "samples": 100} | options
    found = cs.maximize(cs.FacilityLocation(dd.from_pandas(frame, 4), weights=weights), 4, client=client, **options)
    assert picked(found) == picked(cs.maximize(cs.FacilityLocation(frame, weights=weights), 4, **options))


def test_overrated_rows_fill_a_quota_that_nothing_else_can(client):
    options = {"method": "coreset", "samples": 20, "groups": np.arange(N), "quotas": 1, "parts": 2, "fill": True}
    found = cs.maximize(cs.FacilityLocation(da.from_array(ROWS, 250)), N - 5, client=client, **options)
    assert picked(found) == picked(cs.maximize(cs.FacilityLocation(ROWS), N - 5, **options))


@pytest.mark.parametrize("parts", [3, 64, 65, 2**31 // 3 * 2])
def test_a_run_of_candidates_gets_the_draws_of_its_place_among_all(parts, monkeypatch):
    """With the last number of parts, a third of the draws are rejected and made again."""
    monkeypatch.setattr(np, "bincount", lambda drawn, minlength: np.array([len(drawn)]))
    (whole,) = random_parts(np.arange(100), parts, 2, np.random.default_rng(0))
    (run,) = random_parts(np.arange(31, 70), parts, 2, np.random.default_rng(0), 31, 30)
    assert run.tolist() == [row for row in whole.tolist() if 31 <= row < 70]


def test_default_parts_fill_512_workers_and_keep_the_union_within_a_part():
    assert [default_parts(n, 100) for n in (10**4, 2 * 10**6, 10**7, 3 * 10**7, 2 * 10**9)] == [10, 64, 305, 512, 512]
    assert all(default_parts(10**e, 4000) ** 2 * 4000 <= 10**e for e in range(4, 10))


@pytest.mark.parametrize(
    ("objective", "columns", "options"),
    [
        ("max_min", ["id", "kind"], {"ids": "id", "groups": "kind", "quotas": {0: 0, 1: 1}, "coreset_size": 1}),
        ("max_sum", ["size"], {"relevance": "size", "selected": [5, 400]}),
    ],
)
def test_diverse_coresets_meet_on_a_worker(client, objective, columns, options):
    frame = FRAME[FEATURES + columns]
    options = {"method": "coreset", "effort": 100} | options
    found = cs.diversify(dd.from_pandas(frame, 4), 5, objective, client=client, **options)
    assert picked(found) == picked(cs.diversify(frame, 5, objective, parts=4, **options))


@pytest.mark.parametrize(
    ("option", "bounds"), [("sample_weight", {}), ("demand", {"capacity": 620, "objective": "kmedian"})]
)
def test_balanced_coresets_read_their_columns_on_the_workers(client, monkeypatch, option, bounds):
    frame = FRAME[[*FEATURES, "size"]]
    model = cs.BalancedClustering(3, method="coreset", parts=3, coreset_size=20, n_init=2, **bounds)
    expected = model.fit(frame, **{option: "size"}).labels_.tolist(), model.cluster_centers_.tolist(), model.inertia_
    monkeypatch.setattr(DaskColumn, "gather", None)
    model.fit(dd.from_pandas(frame, 4), client=client, **{option: "size"})
    assert (model.labels_.tolist(), model.cluster_centers_.tolist(), model.inertia_) == expected


GRID = np.random.default_rng(1).integers(0, 3, (5000, 5)).astype(np.float32)  # ties, and more rows than a pool


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (np.random.default_rng(2).normal(size=(5000, 12)), {"k": 300, "start": 4000}),
        (GRID, {"k": 260}),
        (GRID, {"radius": 1, "metric": "manhattan", "selected": [4999, 3]}),
        (GRID > 0, {"k": 40, "metric": "jaccard"}),
        (ROWS[:2], {"radius": 0, "metric": "cosine"}),
    ],
)
def test_farthest_points_on_ranks_are_those_in_memory(client, three_ranks, rows, options):
    found, expected = (
        cs.farthest_points(da.from_array(rows, 700), client=client, **options),
        cs.farthest_points(rows, **options),
    )
    for name in ("indices", "gains", "radii", "value", "upper_bound"):
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name))


def test_ranks_run_the_cuda_path(client, shim):
    rows = da.from_array(GRID[:300], 100)
    client.run(fake_cupy.install)
    try:
        with cs.config(client=client, device="cuda"):
            far = cs.farthest_points(rows, 30)
            near = cs.maximize(cs.FacilityLocation(rows), 3, method="coreset", parts=2, samples=100)
    finally:
        launches = client.run(fake_cupy.uninstall)
    assert all(each.get("filter_gains") for each in launches.values())
    assert picked(far) == picked(cs.farthest_points(GRID[:300], 30))
    assert picked(near) == picked(
        cs.maximize(cs.FacilityLocation(GRID[:300]), 3, method="coreset", parts=2, samples=100)
    )


def lose_a_peer_once(dask_worker):
    """Save every checkpoint, and break the group at the third. Note what each later one was resumed from."""
    checkpoint, dask_worker.resumed = ranks.DaskCommunicator.checkpoint, []
    dask_worker.patch = mock.patch.multiple(
        ranks, MIN_CHECKPOINT_SECONDS=0, LOST_SHARE=0, MAX_SKIPPED_OFFERS=0, CHECKPOINT_BYTES_PER_SECOND=np.inf
    )

    def breaking(comm, state):
        dask_worker.resumed.append(comm.resumed is not None)
        if len(dask_worker.resumed) == 3:
            time.sleep(3 * REPORT_SECONDS)
            ranks.DaskCommunicator.checkpoint = noting
            raise PeerLost
        checkpoint(comm, state)

    def noting(comm, state):
        dask_worker.resumed.append(comm.resumed is not None)
        ranks.DaskCommunicator.checkpoint = checkpoint
        dask_worker.patch.stop()
        checkpoint(comm, state)

    dask_worker.patch.start()
    ranks.DaskCommunicator.checkpoint = breaking


@pytest.mark.parametrize(
    "call",
    [
        lambda X: cs.farthest_points(X, 400),
        lambda X: cs.maximize(cs.FacilityLocation(X), 3, method="coreset", parts=10, samples=100),
    ],
)
def test_a_search_goes_on_from_its_checkpoint(client, call):
    rows = np.random.default_rng(2).normal(size=(5000, 12))
    client.run(lose_a_peer_once)
    with cs.config(client=client):
        found = call(da.from_array(rows, 2500))
    assert picked(found) == picked(call(rows))
    assert all(resumed[-1] for resumed in client.run(lambda dask_worker: dask_worker.resumed).values())


def test_rows_that_the_workers_cannot_hold(client):
    rows = np.random.default_rng(0).normal(size=(8000, 8))
    options = {"method": "coreset", "parts": 8, "samples": 200}
    with cs.config(client=client, memory_limit="900kB"):
        found = cs.maximize(cs.FacilityLocation(da.from_array(rows, 2000)), 3, **options)
    assert picked(found) == picked(cs.maximize(cs.FacilityLocation(rows), 3, **options))
    with cs.config(client=client, memory_limit="500kB"), pytest.raises(cs.MemoryLimitError, match="worker's share"):
        cs.farthest_points(da.from_array(rows, 2000), 3)
    with cs.config(client=client, memory_limit="500kB"), pytest.raises(cs.MemoryLimitError, match="of the core-sets"):
        cs.diversify(da.from_array(rows, 2000), 400, method="coreset")


def generated(size, seed, folder):
    """A partition, which notes each time that it is made."""
    with (folder / "reads").open("a") as log:
        log.write(f"{os.getpid()}\n")
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "x": rng.random(size),
            "y": rng.random(size),
            "id": seed * size + np.arange(size),
            "kind": rng.integers(3, size=size),
        }
    )


LIMITS = {"ids": "id", "groups": "kind", "quotas": 2, "selected": [7], "method": "coreset", "parts": 4}
CALLS = {
    "maximize": lambda X: cs.maximize(cs.FacilityLocation(X), 3, samples=100, **LIMITS),
    "diversify": lambda X: cs.diversify(X, 3, effort=10, **LIMITS),
    "farthest_points": lambda X: cs.farthest_points(X, 3, ids="id", selected=[7]),
}


@pytest.mark.parametrize("name", CALLS)
def test_the_client_does_not_grow_with_the_rows(client, monkeypatch, tmp_path, name):
    """The bytes are those of all sockets in this process, so they include the scheduler's."""

    def counted(transfer):
        def call(stream, data):
            traffic.append(count := transfer(stream, data))
            return count

        return call

    def measure(size):
        meta = generated(1, 0, tmp_path)
        (tmp_path / "reads").unlink()
        frame = dd.from_delayed([dask.delayed(generated)(size, seed, tmp_path) for seed in range(4)], meta)
        traffic.clear()
        tracemalloc.start()
        with cs.config(client=client):
            CALLS[name](frame)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert str(os.getpid()) not in (tmp_path / "reads").read_text().split()
        return np.array([sum(filter(None, traffic)), peak])

    traffic = []
    for method in ("read_from_fd", "write_to_fd"):
        monkeypatch.setattr(IOStream, method, counted(getattr(IOStream, method)))
    small, large = measure(12_000), measure(120_000)
    assert small[0] > 0
    assert (large - small < 4 * 108_000).all()  # a byte for each further row


@pytest.mark.parametrize("name", CALLS)
def test_each_chunk_is_loaded_once(client, tmp_path, name):
    def chunk(seed):
        return generated(200, seed, tmp_path).to_numpy()

    rows = da.concatenate([da.from_delayed(dask.delayed(chunk)(seed), (200, 4), float) for seed in range(4)])
    call = {"maximize": lambda X, k, **o: cs.maximize(cs.FacilityLocation(X), k, **o)}.get(name) or getattr(cs, name)
    call(rows, 3, client=client, **({} if name == "farthest_points" else {"method": "coreset"}))
    assert len((tmp_path / "reads").read_text().split()) == 4


@pytest.mark.parametrize(
    "sets",
    [
        [[1, 2, 2], [], [2, 3, 4], [5], [1, 5], [9]],
        [["a", "b"], ["b", "c", "d"], [], [], ["a", "e"], ["e"]],
        [[], [], [1, 2], [2, 3, 4], [(1, 2), "a"], [5]],
        [{(1, 2)}, {(1, 2), (3, 4)}, {(2, 2)}, {(5, 1)}, {(3, 4)}, {(0, 0), (2, 2)}],
    ],
    ids=["integers", "text", "several types", "tuples"],
)
def test_coverage_gathers_a_series_of_lists_if_it_fits(client, sets):
    series = pd.Series(sets, index=list("uvwxyz"))
    with dask.config.set({"dataframe.convert-string": False}):
        lazy = dd.from_pandas(series, 3)
    with cs.config(client=client):
        assert picked(cs.maximize(cs.Coverage(lazy), 3)) == picked(cs.maximize(cs.Coverage(series), 3))
        with cs.config(memory_limit=40), pytest.raises(cs.MemoryLimitError, match="gathering sets"):
            cs.Coverage(lazy)


def test_a_partition_of_lists_beyond_its_share_of_the_memory_comes_in_its_place(client):
    lists = [[0], list(range(1000)), [1], [2, 3]]
    with dask.config.set({"dataframe.convert-string": False}):
        lazy = dd.from_pandas(pd.Series(lists), 4)
    assert gather_lists(lazy, "sets", Settings(client=client, memory_limit=20_000)).to_pylist() == lists
