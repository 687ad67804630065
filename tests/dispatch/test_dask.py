"""On real clusters of two processes."""

import asyncio
import multiprocessing
import os
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

import coresift as cs
from coresift import dispatch
from coresift.cli import main
from coresift.dispatch import cluster
from coresift.dispatch.parts import Recipe
from coresift.dispatch.remote import DaskExecutor
from coresift.dispatch.settings import Settings, current
from tests import shim as fake_cupy
from tests.dispatch.waiting import eventually, leftovers
from tests.graphs import random_graph


@pytest.fixture(autouse=True)
def many_parts(monkeypatch):
    monkeypatch.setattr(DaskExecutor, "min_task_seconds", 1e-9)


def on_workers(client):
    return dispatch.executor(Settings(device="cpu", client=client), 0, 0)


def stamp(value, hardware):
    return value, os.getpid(), time.monotonic_ns()


def echo(part, executor, shared):
    time.sleep(0.05)
    return part[0], shared


def die_once(part, executor, shared, mark, peers):
    if part == [3] and not mark.exists():
        mark.touch()
        for pid in sorted({*peers, os.getpid()}, key=os.getpid().__eq__):
            os.kill(pid, 9)
    return part[0] + shared[0]


def arrive(mark, spared):
    """Kills the process that unpickles a `Poisoned`, once, after sparing the first few."""
    if multiprocessing.parent_process() and not mark.exists():
        with mark.with_suffix(".log").open("a") as log:
            log.write(".")
        if len(mark.with_suffix(".log").read_text()) > spared:
            mark.touch()
            os._exit(1)
    return Poisoned(mark, spared)


class Poisoned:
    nbytes = 10**9  # Dask would rather move the tasks than this

    def __init__(self, *arguments):
        self.arguments = arguments

    def __reduce__(self):
        return arrive, self.arguments


def process_of(part, executor, shared):
    time.sleep(0.05)
    return part[0], os.getpid()


def fail_or_spin(part, executor, shared):
    if part == [0]:
        time.sleep(0.5)
        raise KeyError("the first fault")
    for _ in range(6000):
        executor.tick(0)
        time.sleep(0.01)


@pytest.mark.parametrize("directed", [False, True])
def test_workers_give_the_local_bits_and_keep_nothing(client, directed):
    g = random_graph(7000, 11_000, directed)
    before = client.run(lambda dask_worker: dask_worker.state.executed_count)
    for measure in (cs.farness, cs.closeness, cs.harmonic):
        np.testing.assert_array_equal(measure(g, client=client), measure(g))
    after = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert all(after[worker] > before[worker] for worker in after)
    assert eventually(lambda: not any(client.run(leftovers).values()))


def test_a_replica_is_prepared_once_on_each_worker(client, request):
    client.amm.stop()  # Dask drops a copy that is idle for a moment, which costs a second preparation
    request.addfinalizer(client.amm.start)
    with on_workers(client) as executor:
        results = executor.map(echo, [[i] for i in range(20)], shared=executor.broadcast("graph", stamp)).collect()
    assert [i for i, _ in results] == list(range(20))
    assert sorted(pid for _, pid, _ in {shared for _, shared in results}) == sorted(client.run(os.getpid).values())


def test_a_sent_partition_is_sent_once_to_one_worker_and_again_if_that_is_lost(client, tmp_path):
    made = []
    parts = [Recipe(lambda i=i: made.append(i) or [i]) for i in range(6)]
    with on_workers(client) as executor:
        for _ in range(2):
            assert [i for i, _ in executor.map(process_of, parts, shared=None).collect()] == made == list(range(6))
        found = executor.map(die_once, parts, shared=[100], mark=tmp_path / "died", peers=[]).collect()
    assert found == list(range(100, 106))
    assert made.count(3) == 2
    client.wait_for_workers(2, timeout=60)
    assert eventually(lambda: not any(client.run(leftovers).values()))


def test_an_error_comes_back_and_stops_the_other_tasks(client):
    with on_workers(client) as executor, pytest.raises(KeyError, match="the first fault"):
        executor.map(fail_or_spin, [[0], [1]], shared=executor.broadcast(0, stamp)).collect()
    assert eventually(lambda: not any(client.run(lambda dask_worker: len(dask_worker.state.tasks)).values()))


@pytest.mark.parametrize("everyone", [False, True], ids=["one worker", "every worker"])
def test_lost_workers_do_not_change_the_answer(client, tmp_path, everyone):
    peers = list(client.run(os.getpid).values()) if everyone else []
    with on_workers(client) as executor:
        shared = {"shared": executor.broadcast(100, stamp), "mark": tmp_path / "died", "peers": peers}
        assert executor.map(die_once, [[i] for i in range(12)], **shared).collect() == list(range(100, 112))
    assert (tmp_path / "died").exists()
    client.wait_for_workers(2, timeout=60)


@pytest.mark.parametrize("spared", [0, 1], ids=["from the client", "from a worker"])
def test_a_worker_may_die_while_it_receives_a_replica(client, tmp_path, spared):
    with on_workers(client) as executor:
        shared = executor.broadcast(Poisoned(tmp_path / "died", spared), stamp)
        assert [i for i, _ in executor.map(process_of, [[i] for i in range(8)], shared=shared).collect()] == list(
            range(8)
        )
    assert (tmp_path / "died").exists()
    client.wait_for_workers(2, timeout=60)


def test_few_tasks_on_a_large_replica_still_use_every_worker(client, tmp_path):
    with on_workers(client) as executor:
        results = executor.map(
            process_of, [[0], [1]], shared=executor.broadcast(Poisoned(tmp_path / "died", 99), stamp)
        ).collect()
    assert len({pid for _, pid in results}) == 2


def test_a_restarted_worker_takes_the_lost_ones_position(client, monkeypatch):
    with on_workers(client) as executor:
        for alive, positions in [("ab", "ab"), ("a", "aa"), ("ca", "ac")]:
            monkeypatch.setattr(executor, "_threads", lambda alive=alive: list(alive))
            assert executor._placement() == list(positions)


def test_cuda_on_workers_without_it_is_an_error(client):
    with pytest.raises(ValueError, match=r"'cuda:99' does not exist|no GPU is usable"):
        cs.closeness(random_graph(9, 9), client=client, device="cuda:99")


def test_the_command_line_takes_a_scheduler(client, write, capsys):
    before = sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
    assert main(["closeness", str(write("1 2\n2 3\n")), "--scheduler", client.scheduler.address]) == 0
    assert capsys.readouterr().out.splitlines()[1].split() == ["1", "2", "1.000000"]
    assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > before


def listening():
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return {c.laddr.ip for process in processes for c in process.net_connections() if c.status == psutil.CONN_LISTEN}


def test_local_cluster_serves_its_block_and_listens_on_loopback_only(monkeypatch):
    monkeypatch.delenv("MALLOC_TRIM_THRESHOLD_", raising=False)  # any earlier cluster has set it here
    with cs.config(device="cpu", threads=4), cs.local_cluster(2) as client:
        assert current().client is client
        assert list(client.nthreads().values()) == [2, 2]
        assert set(client.run(signal.getsignal, signal.SIGINT).values()) == {signal.SIG_IGN}
        assert listening() == {"127.0.0.1"}
        assert set(client.run(os.getenv, "MALLOC_TRIM_THRESHOLD_").values()) == {None}
        links = [client.scheduler_comm, *client.cluster.scheduler.stream_comms.values()]
        assert {link.recent_message_log.maxlen for link in links} == {0}
    assert current().client is None
    assert client.status == "closed"


def test_a_cluster_closes_quietly_in_the_middle_of_a_heartbeat(capfd):
    unanswered = []

    async def ignore(**heartbeat):
        unanswered.append(heartbeat)
        await asyncio.Event().wait()

    with cs.config(device="cpu"), cs.local_cluster(1) as client:
        client.cluster.scheduler.handlers["heartbeat_worker"] = ignore
        assert eventually(lambda: unanswered)
    assert "heartbeat" not in capfd.readouterr().err


def test_a_real_cuda_cluster_runs_the_cuda_path_on_each_worker(make_shim, monkeypatch):
    dask_cuda = pytest.importorskip("dask_cuda")
    g = random_graph(2500, 3500)
    expected = cs.farness(g, device="cpu")
    monkeypatch.setenv("DASK_CUDA_TEST_DISABLE_DEVICE_SPECIFIC", "1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    monkeypatch.setattr(cluster, "gpu_count", lambda: 2)
    monkeypatch.setattr("coresift.dispatch.costs.gpu_seconds", lambda *_: -1)
    with cs.local_cluster() as client:
        assert isinstance(client.cluster, dask_cuda.LocalCUDACluster)
        assert sorted(client.run(lambda: os.environ["CUDA_VISIBLE_DEVICES"]).values()) == ["0,1", "1,0"]
        assert listening() == {"127.0.0.1"}
        assert set(client.run(os.getenv, "NCCL_SOCKET_IFNAME").values()) == {"=lo"}
        client.run(fake_cupy.install)
        np.testing.assert_array_equal(cs.farness(g), expected)
        assert all(launches.get("seed") for launches in client.run(fake_cupy.uninstall).values())


def test_a_process_may_start_one_local_cluster_after_another():
    program = (
        "import coresift as cs\nfor _ in range(2):\n with cs.local_cluster(1) as client: print(len(client.nthreads()))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["1", "1"]
