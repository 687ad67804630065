"""Watches the Dask workers that a job cannot do without. Dask would let a task for one that is gone wait for ever."""

import queue
import time
from collections.abc import Iterable
from concurrent.futures import CancelledError

from distributed import Client

from coresift.dispatch.futures import AsyncCall
from coresift.dispatch.interrupts import WAKE_SECONDS
from coresift.dispatch.settings import refuse_inherited
from coresift.dispatch.verbs import Result

POLL_SECONDS = 0.5  # between looks for a lost worker
MAX_PAUSE_SECONDS = 30  # a worker that stays short of memory for longer counts as lost


def live_workers(client: Client) -> dict[str, int]:
    """Return each worker's number of threads by its address, or 0 if Dask has paused it."""
    refuse_inherited(client)
    if client.scheduler is None:
        raise RuntimeError("the Dask client is closed, or has lost its scheduler")
    # `scheduler_info` answers from a cache, which the client's own timer may refill with only the first few workers.
    workers = client.sync(client.scheduler.identity, n_workers=-1)["workers"]
    return {address: worker["nthreads"] if worker["status"] == "running" else 0 for address, worker in workers.items()}


class Watch:
    """Raises `CancelledError` once one of the `workers` is lost."""

    def __init__(self, client: Client, workers: Iterable[str] = ()) -> None:
        self._client = client
        self.workers = set(workers)
        self._looked = self._all_ran = time.monotonic()

    def look_now_and_then(self) -> None:
        now = time.monotonic()
        if not self.workers or now - self._looked < POLL_SECONDS:
            return
        threads = live_workers(self._client)
        if all(map(threads.get, self.workers)) or now - self._looked > MAX_PAUSE_SECONDS + 2 * POLL_SECONDS:
            self._all_ran = now  # a job that was idle has not waited for anyone
        self._looked = now
        if gone := self.workers - set(threads):
            raise CancelledError(f"the worker {min(gone)} is gone")
        if now - self._all_ran > MAX_PAUSE_SECONDS:
            raise CancelledError("a worker stays paused for lack of memory")

    def next_in(self, arrivals: "queue.Queue[Result]") -> Result:
        while True:
            try:
                return arrivals.get(timeout=WAKE_SECONDS)
            except queue.Empty:
                self.look_now_and_then()

    def wait_for(self, call: AsyncCall[Result]) -> Result:
        while not call.ends_within(WAKE_SECONDS):
            self.look_now_and_then()
        return call.result()
