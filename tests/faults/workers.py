"""A real cluster, whose worker processes can be replaced in a moment, and whose tasks can be caught as they run.

A new interpreter takes seconds to import Dask and load the kernels. So one process does that once, and the workers are
its forks.
"""

import asyncio
import contextlib
import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import dask
import pytest
from distributed import Client, LocalCluster, Worker

from coresift.dispatch import cluster, ranks, worker
from coresift.dispatch.communicator import PeerLost
from coresift.dispatch.interrupts import Stopped
from coresift.dispatch.verbs import SerialExecutor
from tests.faults import calls

PATIENCE = 120  # seconds

_spawn = multiprocessing.get_context("spawn")


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)
    return value


def interrupt(*_):
    """Press Ctrl-C; from another thread, once the call waits. Python would lose one that landed in a finaliser."""
    main = threading.main_thread().ident
    until(lambda: threading.get_ident() == main or sys._current_frames()[main].f_code.co_name == "wait")
    signal.pthread_kill(main, signal.SIGINT)


class Trap:
    """Counts tasks and collectives, and holds one after its work, so that its call cannot end before the fault."""

    def __init__(self, path):
        self._log, self._number, self._holder, self._stopped = path, *(_spawn.RawValue("q") for _ in range(3))

    def set(self, number=0):
        self._log.write_bytes(b"")
        self._number.value, self._holder.value, self._stopped.value = number, 0, 0

    def open(self):
        self._number.value = 0

    def runners(self):
        """Return the process of each task since `set`."""
        return list(map(int, self._log.read_text().split()))

    holder = property(lambda self: self._holder.value)
    stopped = property(lambda self: self._stopped.value)

    def pass_through(self, tick):
        with self._log.open("ab", buffering=0) as log:  # appends need no lock, which a killed process might hold
            log.write(b"%15d\n" % os.getpid())
            number = log.tell() // 16
        if number == self._number.value:
            self._holder.value = os.getpid()
            try:
                until(lambda: tick(0) or self._number.value != number)
            except (Stopped, PeerLost):  # a rank may learn first that its group has ended
                self._stopped.value = True
                raise


async def _work(scheduler):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "nthreads": 1, "memory_limit": 0}
    async with Worker(scheduler, name=f"process {os.getpid()}", **options) as dask_worker:
        await dask_worker.finished()


def _breed(orders, trap):
    class Trapped(SerialExecutor):
        def run(self, *arguments):
            result = super().run(*arguments)
            trap.pass_through(self.tick)
            return result

    class TrappedCommunicator(ranks.DaskCommunicator):
        def _receive(self, *arguments):
            arrived = super()._receive(*arguments)
            trap.pass_through(self._tick)
            return arrived

    worker.SerialExecutor, ranks.DaskCommunicator = Trapped, TrappedCommunicator
    calls.share_out(pytest.MonkeyPatch())
    orders.recv()
    with contextlib.closing(orders), calls.data().folder, dask.config.set(scheduler="synchronous"):
        for name in calls.CALLS:
            calls.call(name, threads=1)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # leave no zombies
        # Dask goes on trying to fetch from a dead peer for this long.
        dask.config.set({"distributed.comm.timeouts.connect": "5s"})
        logging.disable(logging.CRITICAL)
        with contextlib.suppress(EOFError):
            while scheduler := orders.recv():
                if not (child := os.fork()):
                    try:
                        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                        asyncio.run(_work(scheduler))
                    finally:
                        os._exit(0)
                orders.send(child)
    os._exit(0)  # an orderly exit takes seconds


class Workers:
    def __init__(self, client, orders, trap):
        self.client, self._orders, self.trap, self.alive = client, orders, trap, []
        self.scheduler = client.cluster.scheduler

    def _names(self):
        return {state.name for state in list(self.scheduler.running)}

    def _settle(self):
        until(lambda: self._names() == {f"process {pid}" for pid in self.alive})

    def add(self):
        self._orders.send(self.scheduler.address)
        self.alive.append(pid := self._orders.recv())
        self._settle()
        return pid

    def kill(self, *pids):
        for pid in pids:
            self.alive.remove(pid)
            os.kill(pid, signal.SIGKILL)

    def resize(self, count):
        self.kill(*self.alive[count:])
        self._settle()
        while len(self.alive) < count:
            self.add()

    def address(self, pid):
        return self.scheduler.aliases[f"process {pid}"]

    def are_empty(self):
        held = self.client.run(
            lambda dask_worker: len(dask_worker.state.tasks) + len(dask_worker.data) + len(ranks._hosts)
        )
        return not self.scheduler.tasks and not any(held.values())

    @contextlib.contextmanager
    def striking(self, number, fault):
        """Call ``fault(pid)`` while the block's task of this `number` is held in that process."""
        self.trap.set(number)
        ended = []

        def strike():
            try:
                until(lambda: self.trap.holder or ended)
                assert self.trap.holder, "the call ended before the fault"
                fault(self.trap.holder)
            except BaseException:
                self.trap.open()
                raise

        with ThreadPoolExecutor(1) as side:
            struck = side.submit(strike)
            try:
                yield
            finally:
                ended.append(True)
            struck.result()


@contextlib.contextmanager
def started(folder):
    trap, (orders, theirs) = Trap(folder / "tasks"), _spawn.Pipe()
    trap.set()
    (parent := _spawn.Process(target=_breed, args=(theirs, trap))).start()
    theirs.close()
    with contextlib.closing(orders):
        for name in calls.CALLS:  # first, so that it finds the kernels compiled
            calls.expected(name)
        orders.send("warm up")
        yield from _serving(orders, trap)
    parent.join(PATIENCE)


def _serving(orders, trap):
    options = {name: value for name, value in cluster._OPTIONS.items() if name != "preload"}
    with (
        LocalCluster(n_workers=0, silence_logs=logging.CRITICAL, **options) as scheduler,
        Client(scheduler, set_as_default=False, direct_to_workers=True) as client,
    ):
        workers = Workers(client, orders, trap)
        try:
            yield workers
        finally:
            workers.kill(*workers.alive)
