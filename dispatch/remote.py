"""Runs tasks on the workers of a Dask client."""

import collections
from collections.abc import Callable, Sequence, Sized
from concurrent.futures import CancelledError
from typing import Any

from distributed import Future, as_completed, get_worker

from coresift.dispatch.devices import Device, card_for, gpu_to_try, suits
from coresift.dispatch.progress import progress_bar
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import Executor, Replica, Result, SerialExecutor, Stopped

SENDS = 4  # of the replicas in one `map`: data that keeps vanishing is probably what kills the workers
WORKER_WAIT_SECONDS = 60  # for a cluster that is starting, or replacing its only worker


def _run_on_worker(task: Callable[..., Result], part: Sized, device: Device, /, **shared: Any) -> Result:
    worker = get_worker()
    state = worker.state.tasks[worker.get_current_task()]

    def tick(_: int) -> None:
        if state.state == "cancelled":  # Dask does not interrupt a running task
            raise Stopped

    if device.gpu is None and worker.memory_manager.memory_limit:
        device = device._replace(
            memory_limit=min(filter(None, [device.memory_limit, worker.memory_manager.memory_limit]))
        )
    return SerialExecutor(device, tick).run(task, part, shared)


class DaskExecutor(Executor):
    """Every worker uses the same kind of device: ``"auto"`` takes GPUs only if each worker has one."""

    shortest_task = 0.02

    def __init__(self, settings: Settings, seconds: float, gpu_bytes: int) -> None:
        assert settings.client is not None
        self._client, self._progress = settings.client, settings.progress
        self._sent: dict[Replica, Future[Replica]] = {}
        self._client.wait_for_workers(1, timeout=WORKER_WAIT_SECONDS)
        threads = self._client.nthreads()
        self.device, self.slots = Device(None, settings.memory_limit), sum(threads.values())
        if (index := gpu_to_try(settings.device, seconds / self.slots)) is not None:
            cards = list(self._client.run(card_for, settings.device, index).values())
            sharers = max(collections.Counter(card and card.uuid for card in cards).values())
            if all(suits(card, settings, gpu_bytes, sharers) for card in cards):
                self.device, self.slots = Device(index, settings.memory_limit, sharers), len(cards)

    def __str__(self) -> str:
        return f"Dask with {self.slots} {'thread(s)' if self.device.gpu is None else 'GPU worker(s)'}"

    def _send(self, replica: Replica) -> "Future[Replica]":
        if replica not in self._sent or self._sent[replica].status != "finished":
            self._client.wait_for_workers(1, timeout=WORKER_WAIT_SECONDS)
            (self._sent[replica],) = self._client.scatter([replica], broadcast=True, hash=False)
        return self._sent[replica]

    def map(self, task: Callable[..., Result], parts: Sequence[Sized], /, **shared: Any) -> list[Result]:
        results: dict[int, Result] = {}
        with progress_bar(sum(map(len, parts)), self._progress) as advance:
            for _ in range(SENDS):
                if len(results) == len(parts):
                    break
                self._attempt(task, parts, shared, results, advance)
        if len(results) < len(parts):
            raise RuntimeError(f"the Dask workers lost the job's data {SENDS} times; their logs may say why")
        return [results[i] for i in range(len(parts))]

    def _attempt(
        self,
        task: Callable[..., Result],
        parts: Sequence[Sized],
        shared: dict[str, Any],
        results: dict[int, Result],
        advance: Callable[[int], None],
    ) -> None:
        """Run the parts without a result. Dask reruns a lost task itself, but cancels one whose replica is lost."""
        sent = {name: self._send(value) if isinstance(value, Replica) else value for name, value in shared.items()}
        futures: dict[Future[Result], int] = {}
        try:
            for i, part in enumerate(parts):
                if i not in results:
                    futures[self._client.submit(_run_on_worker, task, part, self.device, **sent, pure=False)] = i
            for future in as_completed(futures, loop=self._client.loop):
                results[futures[future]] = future.result()
                advance(len(parts[futures[future]]))
        except CancelledError:
            self._sent.clear()
        finally:
            self._client.cancel(list(futures))

    def close(self) -> None:
        self._client.cancel(list(self._sent.values()))
