"""Each fault strikes while a task from the middle of a call is held on its worker."""

import functools
import multiprocessing
import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import dask
import numpy as np
import pytest

import coresift as cs
from coresift.dispatch import executor, load, ranks, watch
from coresift.dispatch.settings import Settings
from tests import shim as fake_cupy
from tests.faults import workers as real
from tests.faults.calls import CALLS, call, data, expected, share_out
from tests.faults.workers import PATIENCE, interrupt, until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the workers are forks")
every_call = pytest.mark.parametrize("name", CALLS)
EACH_VERB = "closeness", "greedy", "DynamicCloseness", "KMeans of chunks", "ImplicitALS of shards", "reduce_by_key"


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        share_out(patch)
        patch.setattr(watch, "POLL_SECONDS", 0.05)
        with real.started(tmp_path_factory.mktemp("workers")) as workers:
            yield workers


@pytest.fixture
def workers(running, no_collection):
    running.trap.set()
    running.resize(2)
    yield running
    running.trap.open()


def assert_right(name, workers):
    np.testing.assert_equal(call(name, client=workers.client), expected(name))


@functools.cache
def middle(name, workers):
    workers.trap.set()
    assert_right(name, workers)
    return len(workers.trap.runners()) // 2 + 1


@every_call
def test_a_killed_worker_leaves_the_answer_unchanged(workers, name):
    with workers.striking(middle(name, workers), workers.kill):
        assert_right(name, workers)
    assert len(workers.alive) == 1
    workers.resize(1)
    until(workers.are_empty)


@pytest.mark.parametrize("name", EACH_VERB)
def test_a_worker_that_joins_late_can_take_over_from_all_others(workers, name):
    def replace(_):
        workers.add()
        workers.kill(*workers.alive[:-1])

    with workers.striking(middle(name, workers), replace):
        assert_right(name, workers)
    assert workers.trap.runners()[-1:] == workers.alive


@every_call
def test_ctrl_c_does_not_wait_for_the_workers_and_leaves_nothing_on_them(workers, name):
    with workers.striking(middle(name, workers), interrupt), pytest.raises(KeyboardInterrupt) as traceback:
        call(name, client=workers.client)
    until(lambda: workers.trap.stopped)
    until(workers.are_empty)
    del traceback  # kept until now, as a notebook would keep it


def test_threads_share_a_client(workers):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: assert_right(name, workers), sorted(EACH_VERB * 2)))
    until(workers.are_empty)


def test_a_call_waits_for_its_first_worker(workers, monkeypatch):
    workers.resize(0)
    calls = []
    monkeypatch.setattr("coresift.dispatch.remote.live_workers", lambda c: calls.append(1) or watch.live_workers(c))
    with ThreadPoolExecutor(1) as pool:
        answered = pool.submit(assert_right, "closeness", workers)
        until(lambda: len(calls) > 1)
        workers.add()
        answered.result(PATIENCE)


@pytest.mark.parametrize("name", ["closeness", "greedy", "DynamicCloseness", "pregel"])
def test_a_cluster_may_grow_in_mid_run(workers, name):
    workers.resize(1)
    with workers.striking(2, lambda _: (workers.add(), workers.trap.open())):
        assert_right(name, workers)
    if name == "DynamicCloseness":  # its later searches go to whoever is there
        assert set(workers.trap.runners()) == set(workers.alive)


def arrive(folder):
    if multiprocessing.parent_process():
        (folder / "arriving").touch()
        until((folder / "interrupted").exists)
    return 0


class Slow:
    """Its transfer to a worker lasts until it is let go."""

    def __init__(self, folder):
        self.folder = folder

    def __reduce__(self):
        return arrive, (self.folder,)


def nothing(part, run, shared):
    return None


@pytest.mark.parametrize("how", ["broadcast", "load"])
def test_ctrl_c_during_a_transfer_leaves_nothing(workers, tmp_path, how):
    settings = Settings("cpu", workers.client)
    with executor(settings, 0, 0) as run, ThreadPoolExecutor(1) as side:
        side.submit(lambda: interrupt(until((tmp_path / "arriving").exists)))
        transfers = {
            "broadcast": lambda: run.map(nothing, [[0]], shared=run.broadcast(Slow(tmp_path))).collect(),
            "load": lambda: load(settings, dask.delayed(functools.partial(arrive, tmp_path))()),
        }
        workers.scheduler.transition_log.clear()
        with pytest.raises(KeyboardInterrupt) as traceback:
            transfers[how]()
    (tmp_path / "interrupted").touch()
    until(lambda: any(step.finish == "forgotten" for step in list(workers.scheduler.transition_log)))
    until(workers.are_empty)
    del traceback


class Fatal:
    """It kills the first worker that is asked for it."""

    def __init__(self, mark):
        self.mark = mark

    def __reduce__(self):
        if not self.mark.exists():
            self.mark.write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return int, (7,)


def test_a_result_may_be_lost_as_it_is_fetched(workers, tmp_path):
    mark = tmp_path / "died"
    with executor(Settings("cpu", workers.client), 0, 0) as run:
        assert run.group(lambda *_: Fatal(mark), [0]).collect() == [7]
    workers.alive.remove(int(mark.read_text()))


def long_job(part, run, comm, steps, log):
    """Writes a byte for each step that the first rank takes. The worker of the second dies once, near the end."""
    first, total = comm.resumed or (0, 0)
    for step in range(first, steps):
        time.sleep(0.02)
        total += comm.all_reduce(part * step)
        if comm.rank == 0:
            with log.open("ab") as file:
                file.write(b".")
        elif step == steps - 10 and not (mark := log.with_name("died")).exists():
            mark.write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        comm.checkpoint(lambda: (step + 1, total))  # noqa: B023
    return total


def test_a_late_loss_costs_only_the_work_since_the_last_checkpoint(workers, tmp_path):
    workers.client.run(lambda: vars(ranks).update(MIN_CHECKPOINT_SECONDS=0, CHECKPOINT_BYTES_PER_SECOND=np.inf))
    steps, log = 300, tmp_path / "steps"
    with executor(Settings("cpu", workers.client), 0, 0) as run:
        assert run.group(long_job, [1, 2], steps=steps, log=log).collect() == [3 * sum(range(steps))] * 2
    workers.alive.remove(int((tmp_path / "died").read_text()))
    assert steps < log.stat().st_size < 1.25 * steps  # the rule goes by time, which a busy machine distorts
    workers.resize(0)


def rounds(part, run, comm):
    return sum(comm.all_reduce(part) for _ in range(20))


def play(workers):
    with executor(Settings("cpu", workers.client), 0, 0) as run:
        return run.group(rounds, [1, 2]).collect()


def test_a_killed_peer_ends_no_group(workers):
    with workers.striking(15, workers.kill):
        assert play(workers) == [60, 60]
    workers.resize(1)
    until(workers.are_empty)


def test_a_worker_that_is_lost_between_two_groups_hangs_neither(workers):
    workers.resize(2)
    with executor(Settings("cpu", workers.client), 0, 0) as run:
        first = run.group(rounds, [1, 2])
        assert run.map(lambda part, _: part, first).collect() == [60, 60]
        workers.resize(1)
        assert run.group(rounds, first).collect() == [2400, 2400]
    until(workers.are_empty)


def test_ctrl_c_stops_every_rank(workers):
    with workers.striking(15, interrupt), pytest.raises(KeyboardInterrupt):
        play(workers)
    until(workers.are_empty)


def test_a_group_that_waits_holds_up_no_other(workers):
    others = []
    with workers.striking(15, lambda _: (others.append(play(workers)), workers.trap.open())):
        assert play(workers) == [60, 60]
    assert others == [[60, 60]]


@pytest.fixture
def give_gpus(workers, shim, monkeypatch):
    """Returns a function that gives the shim to so many workers, and takes CuPy from the others."""

    def give(count):
        workers.client.run(lambda: sys.modules.update(cupy=None))
        workers.client.run(fake_cupy.install, workers=[workers.address(pid) for pid in workers.alive[:count]])

    monkeypatch.setattr("coresift.dispatch.costs.gpu_seconds", lambda *_: -1)
    yield give
    workers.resize(0)


def test_a_mixed_cluster_runs_on_its_cores_or_names_the_worker_without_a_gpu(workers, give_gpus):
    give_gpus(1)
    for name in CALLS:
        if name != "reduce_by_key":  # it takes no device
            with pytest.raises(ValueError, match=f"device='cpu'.* worker 'process {workers.alive[1]}' at tcp"):
                call(name, client=workers.client, device="cuda")
    for name in ("closeness", "greedy", "ImplicitALS"):
        np.testing.assert_equal(call(name, client=workers.client, device="auto"), expected(name))


def test_a_worker_without_a_gpu_that_joins_a_job_on_gpus_is_named(workers, give_gpus):
    def replace(_):
        workers.client.run(lambda: sys.modules.update(cupy=None), workers=[workers.address(workers.add())])
        workers.kill(*workers.alive[:-1])

    give_gpus(2)
    with workers.striking(1, replace), pytest.raises(ValueError, match="needs one on every Dask worker") as error:
        call("triangles", client=workers.client, device="auto")
    assert f"'process {workers.alive[0]}'" in str(error.value)
    until(workers.are_empty)


def refusal():
    with pytest.raises(RuntimeError, match=r"made the Dask client.*spawn"):
        cs.closeness(data().small)
    return True


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_client_that_a_fork_inherits_is_refused(workers):
    with cs.config(client=workers.client), multiprocessing.get_context("fork").Pool(1) as child:
        assert child.apply_async(refusal).get(PATIENCE)
    assert_right("closeness", workers)
