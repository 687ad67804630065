"""On a real cluster of two processes."""

import os

import dask
import dask.array as da
import numpy as np
import pytest

import coresift as cs
from coresift.dispatch.devices import Job
from coresift.dispatch.remote import DaskExecutor
from coresift.dispatch.settings import Settings
from coresift.kernels.gpu import Gpu
from coresift.select import dense_facility
from tests import shim as fake_cupy
from tests import subsets


def everything(found):
    return found.indices.tolist(), found.gains.tolist(), found.value, found.upper_bound, found.cost


@pytest.fixture
def sharded(monkeypatch):
    monkeypatch.setattr(DaskExecutor, "count_workers", lambda *_: 2)


@pytest.mark.parametrize("name", subsets.CASES)
def test_shards_make_plain_greedys_picks(client, sharded, name):
    f, value = subsets.case(name, 30)
    found = cs.maximize(f, 4, selected=[1], client=client)
    assert found.indices.tolist() == subsets.greedy(value, 30, 4, [1])
    assert everything(found) == everything(cs.maximize(f, 4, selected=[1]))


def test_a_tie_across_shards_is_judged_against_the_best_of_all(client, sharded):
    assert cs.maximize(cs.Modular([1 - 1.5e-9, 0.5, 1 - 0.8e-9, 1.0]), 1, client=client).indices.tolist() == [2]


def test_shards_judge_far_groups_on_the_remaining_cost(client, sharded):
    rows = np.array([0, 1, 2, 1e9, 1e9 + 10, 1e9 + 11, 1e9 + 12, 1e9 + 13, -1, -2, 3])
    assert cs.maximize(cs.FacilityLocation(rows, "sqeuclidean"), 2, client=client).cost == 169


@pytest.mark.parametrize("shards", [1, 2])
@pytest.mark.parametrize(
    "options",
    [
        {"groups": np.arange(300) % 4, "quotas": 2},
        {"costs": 1 + np.arange(300) % 7, "budget": 12},
        {"method": "stochastic"},
        {"method": "sample", "samples": 100},
        {"method": "coreset", "parts": 4},
    ],
)
def test_workers_change_no_bit(client, monkeypatch, shards, options):
    monkeypatch.setattr(DaskExecutor, "count_workers", lambda *_: shards)
    f, _ = subsets.case("facility-euclidean", 300)
    assert everything(cs.maximize(f, 6, client=client, **options)) == everything(cs.maximize(f, 6, **options))
    np.testing.assert_array_equal(f.gains([3], client=client), f.gains([3]))


def test_only_long_jobs_are_sharded(client):
    executor = DaskExecutor(Settings(device="cpu", client=client), Job(0, 0))
    assert (executor.count_workers(0.1, 100), executor.count_workers(1, 100)) == (1, 2)


def test_workers_run_the_cuda_path(client, sharded, shim):
    f, value = subsets.case("facility-euclidean", 40)
    client.run(fake_cupy.install)
    try:
        assert cs.maximize(f, 4, client=client, device="cuda").indices.tolist() == subsets.greedy(value, 40, 4)
    finally:
        launches = client.run(fake_cupy.uninstall)
    assert all(each.get("filter_gains") for each in launches.values())


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "haversine", "jaccard"])
@pytest.mark.parametrize("method", ["greedy", "sample", "coreset"])
def test_a_dask_array_gives_the_picks_of_its_rows(client, metric, method):
    rows, bonus = subsets.rows_for(metric, 400), cs.Modular(np.arange(400) % 3)
    options = {"method": method, "selected": [7]} | ({} if method == "greedy" else {"samples": 150})
    expected = cs.maximize(cs.FacilityLocation(rows, metric) + bonus, 5, **options)
    for where in (client, None):
        f = cs.FacilityLocation(da.from_array(rows, ((100, 0, 170, 130), 3)), metric)
        found = cs.maximize(f + bonus, 5, client=where, **options)
        assert (found.indices.tolist(), found.value) == (
            expected.indices.tolist(),
            pytest.approx(expected.value, 1e-12),
        )
    assert f.cost([1, 2]) == pytest.approx(subsets.distances(rows, rows[1:3], metric).min(axis=1).sum())


def test_chunks_of_any_type_on_a_gpu(shim):
    rows = np.random.default_rng(0).integers(0, 50, (30, 3), np.int32)
    chunks = [da.from_delayed(dask.delayed(Gpu().upload)(half), (15, 3), np.int32) for half in (rows[:15], rows[15:])]
    assert cs.FacilityLocation(da.concatenate(chunks)).max_distance == pytest.approx(
        cs.FacilityLocation(rows).max_distance
    )


def watch(dask_worker):
    """Note the most rows of which a worker starts an oracle."""
    start, dask_worker.max_rows = dense_facility.facility_oracles, 0

    def watched(problem, *rest):
        dask_worker.max_rows = max(dask_worker.max_rows, len(problem.candidates), len(problem.demand))
        return start(problem, *rest)

    dense_facility.facility_oracles = watched


def test_no_worker_gets_all_rows_of_a_dask_array(client):
    rows = client.persist(da.random.default_rng(0).normal(size=(8000, 3), chunks=(1000, 3)))
    client.run(watch)
    with cs.config(client=client, memory_limit="700kB"):
        found = cs.maximize(cs.FacilityLocation(rows), 10, method="coreset", parts=8, samples=900)
    assert 900 < max(client.run(lambda dask_worker: dask_worker.max_rows).values()) < 1200
    best = cs.maximize(cs.FacilityLocation(client.compute(rows).result()), 10)
    assert (found.upper_bound, found.cost) == (None, pytest.approx(best.cost, 0.05))


def test_a_dask_array_names_its_bad_row(client):
    rows = np.ones((50, 2))
    rows[37, 1] = np.nan
    with pytest.raises(ValueError, match="X has NaN in row 37"):
        cs.maximize(cs.FacilityLocation(da.from_array(rows, 10)), 2, method="coreset", client=client)


class Dies(subsets.Squares):
    def __init__(self, sizes, mark):
        super().__init__(sizes)
        self.mark, self.client = mark, os.getpid()

    def gains(self, selected, candidates):
        if len(selected) == 3 and 1 in candidates % 2 and os.getpid() != self.client and not self.mark.exists():
            self.mark.touch()
            os.kill(os.getpid(), 9)
        return super().gains(selected, candidates)


def test_a_lost_shard_is_rebuilt_from_the_picks(client, sharded, tmp_path):
    f = subsets.case("facility-euclidean", 50)[0] + Dies(np.arange(50.0), tmp_path / "died")
    assert everything(cs.maximize(f, 6, client=client)) == everything(cs.maximize(f, 6))
    assert (tmp_path / "died").exists()
