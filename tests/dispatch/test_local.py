import contextlib
import multiprocessing
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import coresift as cs
from coresift import dispatch
from coresift.dispatch import progress
from coresift.dispatch.devices import Device
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels import bfs, jobs
from coresift.kernels.bfs import cpu
from coresift.kernels.bfs.host import rows
from coresift.kernels.hardware import Cpu
from tests.graphs import random_edges, random_graph


def threads(count, **settings):
    return dispatch.executor(Settings(device="cpu", threads=count, **settings), 0, 0)


@given(st.lists(st.floats(0, 0.1), max_size=300), st.integers(1, 9), st.integers(1, 8))
def test_parts_cover_the_items_in_whole_multiples_of_about_equal_work(seconds, multiple, count):
    seconds = np.array(seconds)
    with threads(count) as executor:
        parts = executor.partition(np.arange(len(seconds)), seconds, multiple)
    assert [i for part in parts for i in part] == list(range(len(seconds)))
    assert all(part[0] % multiple == 0 for part in parts)
    assert all(seconds[part].sum() <= seconds.sum() / len(parts) + multiple * seconds.max() + 1e-9 for part in parts)


def test_parts_follow_work_not_length():
    with threads(2) as executor:
        parts = executor.partition(np.arange(10_000), np.where(np.arange(10_000) < 100, 1.0, 1e-6))
    assert len(parts) == 64
    assert len(parts[0]) == 2
    assert len(parts[-1]) > 9900


def test_tasks_run_at_once_share_one_prepared_replica_and_return_in_order():
    together, prepared = threading.Barrier(3, timeout=30), []

    def task(part, executor, offset):
        together.wait()
        return executor.map(lambda item, _: item[0] + offset, [[item] for item in part]).collect()

    with threads(3) as executor:
        offset = executor.broadcast(10, lambda value, hardware: prepared.append(hardware.kind) or 2 * value)
        assert executor.map(task, [[1, 2], [3], [4]], offset=offset).collect() == [[21, 22], [23], [24]]
    assert prepared == ["cpu"]


def test_an_error_stops_the_other_tasks():
    started, ran_out = [], []

    def task(part, executor):
        started.append(part)
        if part == [1]:
            raise KeyError("the first fault")
        for _ in range(3000):
            executor.tick(0)
            time.sleep(0.01)
        ran_out.append(part)

    with threads(2) as executor, pytest.raises(KeyError, match="the first fault"):
        executor.map(task, [[i] for i in range(50)]).collect()
    assert len(started) <= 3
    assert not ran_out
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("coresift")]


@pytest.mark.parametrize(
    ("wanted", "terminal", "shown"),
    [(None, False, False), (None, True, True), (True, False, True), (False, True, False)],
)
def test_progress_shows_on_a_terminal_or_when_asked(capsys, monkeypatch, wanted, terminal, shown):
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    monkeypatch.setattr("sys.stderr.isatty", lambda: terminal)
    with threads(1, progress=wanted) as executor:
        executor.map(lambda part, executor: time.sleep(0.15) or executor.tick(len(part)), [[1], [2, 3, 4]]).collect()
    assert (" 25%" in capsys.readouterr().err) == shown


def test_threads_share_the_batches_that_memory_allows(monkeypatch):
    graph = rows.from_edges(5000, *random_edges(5000, 9000).astype(np.uint32), False)
    made = []
    new_batch = cpu.new_batch
    monkeypatch.setattr(cpu, "new_batch", lambda *arguments: made.append(1) or new_batch(*arguments))
    searcher, sources = bfs.searcher(graph, Cpu(2 * cpu.batch_bytes(5000))), np.arange(600, dtype=np.uint32)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: searcher.level_sums(sources, 1, lambda _: time.sleep(0.01)), range(4)))
    assert len(made) == 1
    np.testing.assert_array_equal(results[0], results[3])
    with pytest.raises(cs.MemoryLimitError, match="searching 5,000 vertices needs"):
        bfs.searcher(graph, Cpu(cpu.batch_bytes(5000)))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_calls_work_from_several_threads_and_after_a_fork():
    g = random_graph(5000, 9000)
    with cs.config(device="cpu", threads=2):
        expected = cs.closeness(g)
        with ThreadPoolExecutor(3) as pool, multiprocessing.get_context("fork").Pool(1) as child:
            results = [child.apply_async(cs.closeness, [g]).get(60), *pool.map(cs.closeness, [g] * 3)]
    np.testing.assert_array_equal(results, [expected] * 4)


@pytest.mark.parametrize("all_threads", [False, True])
def test_a_task_on_a_gpu_keeps_the_host_s_threads(shim, all_threads):
    with dispatch.executor(Settings(device="cuda", threads=3), 0, 0) as executor:
        assert executor.map(
            lambda _, thread_pool: (thread_pool.threads, thread_pool.concurrent_kernels), [[0]], all_threads=all_threads
        ).collect() == [(3, 1)]


def test_a_thread_that_wakes_late_keeps_no_array_of_a_finished_job():
    awake = threading.Event()
    with contextlib.closing(SerialExecutor(Device(None), lambda _: None, threads=2)) as executor:
        executor._pool.submit(awake.wait)  # as on a busy machine, the caller ends up taking all jobs
        block = np.zeros(4)
        reference = weakref.ref(block)
        try:
            executor.spread(block.fill, 2)
            del block
            assert reference() is None
        finally:
            awake.set()


def test_threads_start_once_short_jobs_have_added_up():
    with contextlib.closing(SerialExecutor(Device(None), lambda _: None, threads=2)) as executor:
        counts = [jobs.count_jobs(executor, 3.5 * jobs.MIN_JOB_SECONDS) for _ in range(4)]
    assert counts == [1, 1, 3, 3]
