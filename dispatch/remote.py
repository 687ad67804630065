"""Runs tasks on the workers of a Dask client."""

import collections
import itertools
from collections.abc import Callable, Sequence, Sized
from concurrent.futures import CancelledError
from typing import Any

from distributed import Future, as_completed, get_worker
from distributed.comm.core import CommClosedError

from coresift.dispatch.devices import Card, Device, card_for, gpu_to_try, suits
from coresift.dispatch.progress import progress_bar
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import Executor, Replica, Result, SerialExecutor, Stopped

ATTEMPTS = 4  # data that keeps vanishing is probably what kills the workers
WORKER_WAIT_SECONDS = 60  # for a cluster that is starting, or replacing its only worker


def _run_on_worker(task: Callable[..., Result], part: Sized, device: Device, /, **shared: Any) -> Result:
    worker = get_worker()
    state = worker.state.tasks[worker.get_current_task()]

    def tick(_: int) -> None:
        if state.state == "cancelled":  # Dask does not interrupt a running task
            raise Stopped

    if device.gpu is None and (own_limit := worker.memory_manager.memory_limit):
        device = device._replace(memory_limit=min(device.memory_limit or own_limit, own_limit))
    return SerialExecutor(device, tick).run(task, part, shared)


class DaskExecutor(Executor):
    """Every worker uses the same kind of device: ``"auto"`` takes GPUs only if each worker has one."""

    shortest_task = 0.02

    def __init__(self, settings: Settings, seconds: float, gpu_bytes: int) -> None:
        assert settings.client is not None
        self._client, self._progress = settings.client, settings.progress
        self._sent: dict[Replica, Future[Replica]] = {}
        self.device, self.slots = Device(None, settings.memory_limit), len(self._threads())
        if (index := gpu_to_try(settings.device, seconds / self.slots)) is not None:
            cards = self._retry(lambda: list[Card | None](self._client.run(card_for, settings.device, index).values()))
            sharers = max(collections.Counter(card and card.uuid for card in cards).values(), default=1)
            if all(suits(card, settings, gpu_bytes, sharers) for card in cards):
                self.device, self.slots = Device(index, settings.memory_limit, sharers), max(len(cards), 1)

    def __str__(self) -> str:
        return f"Dask with {self.slots} {'thread(s)' if self.device.gpu is None else 'GPU worker(s)'}"

    def _threads(self) -> list[str]:
        """Return each worker's address once for each of its threads, the workers taking turns."""
        while not (counts := self._client.nthreads()):
            self._client.wait_for_workers(1, timeout=WORKER_WAIT_SECONDS)
        return [worker for turn in range(max(counts.values())) for worker, count in counts.items() if turn < count]

    def _retry(self, attempt: Callable[[], Result]) -> Result:
        """Dask reruns a lost worker's tasks, but not a message to that worker, nor a task whose replica is gone."""
        for _ in range(ATTEMPTS):
            try:
                return attempt()
            except (CancelledError, CommClosedError) as error:
                loss = error
                self._sent.clear()
        raise RuntimeError(f"Dask workers were lost {ATTEMPTS} times in one job; their logs may say why") from loss

    def _send(self, value: Any) -> Any:
        """One worker gets a replica, and the others fetch it. Dask's broadcast never returns if a worker dies in it."""
        if not isinstance(value, Replica):
            return value
        if value not in self._sent:
            (self._sent[value],) = self._client.scatter([value], hash=False)
        return self._sent[value]

    def map(self, task: Callable[..., Result], parts: Sequence[Sized], /, **shared: Any) -> list[Result]:
        results: dict[int, Result] = {}

        def run_the_rest() -> None:
            homes, futures = itertools.cycle(self._threads()), {}
            sent = {name: self._send(value) for name, value in shared.items()}
            try:
                for i in sorted(set(range(len(parts))) - set(results)):
                    # Unplaced, tasks would crowd where the replica is. Idle workers may still steal them.
                    place = {"workers": [next(homes)], "allow_other_workers": True, "pure": False}
                    futures[self._client.submit(_run_on_worker, task, parts[i], self.device, **sent, **place)] = i
                for future in as_completed(futures, loop=self._client.loop):
                    results[futures[future]] = future.result()
                    advance(len(parts[futures[future]]))
            finally:
                self._client.cancel(list(futures))

        if parts:
            with progress_bar(sum(map(len, parts)), self._progress) as advance:
                self._retry(run_the_rest)
        return [results[i] for i in range(len(parts))]

    def close(self) -> None:
        self._client.cancel(list(self._sent.values()))
