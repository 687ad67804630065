"""Faults that need no cluster."""

import contextlib
import errno
import gc
import itertools
import multiprocessing
import os
import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask
import networkx as nx
import numpy as np
import psutil
import pytest
from numba.core.caching import FunctionCache

import coresift as cs
from coresift.dispatch import devices
from coresift.dispatch.devices import Device
from coresift.dispatch.interrupts import uninterrupted
from coresift.dispatch.local import LocalExecutor
from coresift.dispatch.verbs import Executor, SerialExecutor
from coresift.graph.dynamic import replica, state
from coresift.kernels import jit, jobs
from tests.api.graph.test_dynamic import assert_exact
from tests.faults.calls import CALLS, call, data, expected, share_out
from tests.faults.workers import PATIENCE, interrupt, until

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="needs fork, and signals to a thread"),
    pytest.mark.filterwarnings("ignore:.*fork"),
]


@pytest.fixture(autouse=True)
def on_several_threads(monkeypatch):
    share_out(monkeypatch)
    for name in CALLS:  # no child compiles
        expected(name)
    monkeypatch.setattr(jobs, "MIN_JOB_SECONDS", 1e-9)
    monkeypatch.setattr(LocalExecutor, "min_task_seconds", 1e-9)


def assert_right(name):
    np.testing.assert_equal(call(name), expected(name))


def in_a_fork(function):
    def child():
        with dask.config.set(scheduler="synchronous"):  # Dask's own pool of threads does not survive
            function()

    (process := multiprocessing.get_context("fork").Process(target=child)).start()
    process.join(PATIENCE)
    process.kill()
    assert process.exitcode == 0


def our_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("coresift")]


# The threads of that call load chunks, and one chunk's load runs to its end.
@pytest.mark.parametrize("name", [name for name in CALLS if name != "maximize chunks by core-sets"])
def test_ctrl_c_ends_every_thread_at_its_next_tick_and_spoils_nothing(monkeypatch, name):
    tick, ticks, fatal, before, timeouts = Executor.tick, itertools.count(1), 0, our_threads(), []

    def press(run, items):
        if next(ticks) == fatal:
            try:
                interrupt()
                until(lambda: tick(run, 0))  # a job that never ends by itself
            except AssertionError as error:
                timeouts.append(error)
        tick(run, items)

    # A chunk that Dask's own pool has begun to load cannot be stopped.
    with monkeypatch.context() as patch, dask.config.set(scheduler="synchronous"):
        patch.setattr(Executor, "tick", press)
        call(name)
        fatal, ticks = next(ticks) // 3 + 1, itertools.count(1)
        with pytest.raises(KeyboardInterrupt):
            call(name)
    until(lambda: set(our_threads()) <= set(before))
    assert not timeouts
    assert_right(name)


@pytest.mark.parametrize("busy", [True, False], ids=["in its own job", "waiting for the helper"])
def test_ctrl_c_ends_a_helpers_long_job(busy):
    began, ends = threading.Event(), []

    def job(_):
        if threading.current_thread() is threading.main_thread():
            assert began.wait(PATIENCE)
            if busy:
                signal.raise_signal(signal.SIGINT)
            return
        try:
            began.set()
            if not busy:
                interrupt()
            until(lambda: run.tick(0))
        except Exception as error:
            ends.append(type(error).__name__)
            raise

    with contextlib.closing(SerialExecutor(Device(None), lambda _: None, 2)) as run, pytest.raises(KeyboardInterrupt):
        run.spread(job, 2)
    assert set(until(lambda: ends)) == {"Stopped"}


def test_ctrl_c_ends_a_map_in_the_middle_of_a_part():
    began, ended = threading.Event(), []

    def pairs(part):
        if part:
            assert began.wait(PATIENCE)
            interrupt()
        else:
            began.set()
            yield from itertools.repeat((0, 1), 10**9)  # minutes of work
            ended.append(True)

    with cs.config(threads=2), pytest.raises(KeyboardInterrupt):
        cs.reduce_by_key([0, 1], pairs, "sum")
    assert not ended


def test_ctrl_c_waits_for_a_step_that_must_be_whole():
    done = []

    def step():
        with uninterrupted(), uninterrupted():
            signal.raise_signal(signal.SIGINT)
            done.append(True)

    with pytest.raises(KeyboardInterrupt):
        step()
    assert done
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.parametrize("where", [(state._Gate, "close"), (state.FarnessState, "_take_back")])
def test_a_second_ctrl_c_leaves_a_whole_number_of_events(monkeypatch, where):
    d, real, presses = cs.DynamicCloseness(nx.cycle_graph(40), recompute=False), getattr(*where), []

    def press(*_):
        presses.append(True)
        signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch:
        patch.setattr(replica.ChangeLog, "search", press)
        patch.setattr(*where, lambda *given: (press(), real(*given)))
        with pytest.raises(KeyboardInterrupt):
            d.apply([0, 5], [20, 27], "insert")
    assert (len(presses), d.n_events, d.n_edges) == (2, 0, 40)
    d.apply([0, 5], [20, 27], "insert")
    assert_exact(d)


def test_threads_make_the_same_call_on_the_same_objects_at_once():
    start, interval = threading.Barrier(3), sys.getswitchinterval()

    def together(name):
        start.wait(PATIENCE)
        assert_right(name)

    data.cache_clear()  # so that the threads race to fill the objects' caches
    data()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(together, [name for name in CALLS for _ in range(3)]))
    finally:
        sys.setswitchinterval(interval)


def test_every_call_works_after_a_fork_in_the_middle_of_another_threads_call():
    inside, forked = threading.Event(), threading.Event()

    def other_call():
        with jobs.serial_blas():
            inside.set()
            forked.wait()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(other_call)
        try:
            assert inside.wait(PATIENCE)
            in_a_fork(lambda: [assert_right(name) for name in CALLS])
        finally:
            forked.set()


def test_inherited_cuda_state_is_an_error_that_says_to_spawn(shim):
    gpu = Device(0).open()

    def child():
        for name in CALLS.keys() - {"reduce_by_key"}:
            with pytest.raises(RuntimeError, match=r"forked .*get_context\('spawn'\)"):
                call(name, device="cuda")
        with pytest.raises(RuntimeError, match="spawn"):
            gpu.allocate(1, np.uint8)
        assert_right("closeness")

    in_a_fork(child)
    gpu.allocate(1, np.uint8)


def test_cuda_that_another_library_started_before_a_fork_says_to_spawn_too(shim):
    def count():
        raise RuntimeError("cudaErrorInitializationError: initialization error")

    def child():
        with pytest.raises(RuntimeError, match="spawn"):
            cs.closeness(data().small, device="cuda")

    shim.cuda.runtime.getDeviceCount = count
    in_a_fork(child)


def test_a_fork_before_cuda_starts_may_use_it(shim):
    call("closeness", device="auto")
    in_a_fork(lambda: devices.working_gpu(0))


# Permissions do not bind root, so this refuses what a read-only mount would.
READ_ONLY = """
import errno, os, sys

def refuse(event, given):
    writes = event == "open" and given[2] & (os.O_WRONLY | os.O_RDWR) or event in ("os.mkdir", "os.rename")
    if writes and not isinstance(given[0], int) and os.path.realpath(os.fsdecode(given[0])).startswith(FOLDERS):
        raise OSError(errno.EROFS, "Read-only file system", given[0])

sys.addaudithook(refuse)
"""


def test_no_call_needs_to_write_a_file():
    def child():
        exec(READ_ONLY, {"FOLDERS": "/"})
        with pytest.raises(OSError, match="Read-only"):
            Path(data().folder.name, "trial").write_text("")
        for name in sorted(CALLS.keys() - {"components of a frame"}):  # which is given a folder to write
            assert_right(name)

    in_a_fork(child)


def test_a_read_only_install_keeps_its_kernels_in_the_users_cache(tmp_path):
    folders = tuple(str(Path(module.__file__).resolve().parent) for module in (cs, devices, jit))
    use = "import coresift as cs; print(cs.connected_components(cs.Graph.from_edges([0, 2], [1, 3])))"
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "NUMBA_CACHE_DIR": ""}
    command = [sys.executable, "-c", f"FOLDERS = {folders}{READ_ONLY}{use}"]
    printed = subprocess.check_output(command, env=environment, stderr=subprocess.STDOUT, text=True)
    assert printed == f"{cs.connected_components(cs.Graph.from_edges([0, 2], [1, 3]))}\n"
    assert any(tmp_path.rglob("*.nbc"))


def seven():
    return 7


@pytest.mark.parametrize(("step", "code"), [("_load_overload", errno.EACCES), ("save_overload", errno.ENOSPC)])
def test_a_cache_that_fails_costs_only_time(monkeypatch, step, code):
    failures = []

    def fail(*_):
        failures.append(code)
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(FunctionCache, "_load_overload", lambda *_: None)
    monkeypatch.setattr(FunctionCache, "save_overload", lambda *_: None)
    monkeypatch.setattr(FunctionCache, step, fail)
    assert (jit.kernel(seven)(), failures) == (7, [code])


def test_a_thousand_calls_leak_nothing():
    names = [name for name in CALLS if not re.search("chunks|frame", name)]  # Dask's own caches take long to fill

    def held_after(calls):
        for number, name in zip(range(calls), itertools.cycle(names)):
            call(name, threads=2 if number % 7 == 0 else 1)
        gc.collect()
        sys._clear_type_cache()
        return sys.getallocatedblocks(), threading.active_count(), psutil.Process().num_fds()

    def child():  # where no other test's threads allocate
        gc.freeze()
        before = held_after(2 * len(names))
        blocks, threads, files = np.subtract(held_after(1000), before)
        assert (threads, files) == (0, 0)
        assert blocks < 200  # each leaked array or other object is at least one

    in_a_fork(child)


def test_calls_leave_no_device_memory(shim, no_collection):
    for name in ("triangles", "KMeans", "ImplicitALS", "pagerank", "farthest_points"):
        call(name, device="cuda")
        assert shim.used == 0, name
