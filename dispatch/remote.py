"""Runs tasks on the workers of a Dask client."""

import collections
import contextlib
import itertools
import weakref
from collections.abc import Callable, Sequence, Sized
from concurrent.futures import CancelledError
from typing import Any

import dask
from distributed import Future, as_completed, get_worker
from distributed.comm.core import CommClosedError

from coresift.dispatch.devices import Card, Device, card_for, gpu_to_try, suits
from coresift.dispatch.progress import progress_bar
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import Deferred, Executor, Replica, Result, SerialExecutor, Stopped

ATTEMPTS = 4  # data that keeps vanishing is probably what kills the workers
WORKER_WAIT_SECONDS = 60  # for a cluster that is starting, or replacing its only worker
CORES_IN_A_GPU = 150  # at dense float32 arithmetic: an H100 against one core with AVX-512


def _run_on_worker(task: Callable[..., Result], part: Sized, device: Device, alone: bool, /, **shared: Any) -> Result:
    worker = get_worker()
    state = worker.state.tasks[worker.get_current_task()]

    def tick(_: int) -> None:
        if state.state == "cancelled":  # Dask does not interrupt a running task
            raise Stopped

    if device.gpu is None and (own_limit := worker.memory_manager.memory_limit):
        device = device._replace(memory_limit=min(device.memory_limit or own_limit, own_limit))
    with contextlib.closing(SerialExecutor(device, tick, worker.state.nthreads if alone else 1)) as run:
        return run.run(task, part, {k: v.replica if isinstance(v, _Pin) else v for k, v in shared.items()})


class _Pin:
    """Dask drops idle copies of a key and spills large ones, and what was prepared goes with them. This key has one
    copy, and looks small."""

    def __init__(self, replica: Replica) -> None:
        self.replica = replica


class DaskExecutor(Executor):
    """Every worker uses the same kind of device: ``"auto"`` takes GPUs only if each worker has one."""

    shortest_task = 0.02

    def __init__(self, settings: Settings, seconds: float, gpu_bytes: int) -> None:
        assert settings.client is not None
        self._client, self.shows_progress = settings.client, settings.progress
        self._sent = weakref.WeakKeyDictionary[Replica, dict[str | None, Future[Replica]]]()
        self._seats: list[str] = []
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

    def _seated(self) -> list[str]:
        """Return the workers, each in the place that it had before. Newcomers take the places of the lost."""
        alive = list(dict.fromkeys(self._threads()))
        newcomers = (worker for worker in alive if worker not in self._seats)
        seats = [worker if worker in alive else next(newcomers, worker) for worker in self._seats]
        self._seats = [*seats, *newcomers]
        return [worker if worker in alive else alive[i % len(alive)] for i, worker in enumerate(self._seats)]

    def _send(self, value: Any, worker: str | None) -> Any:
        """One worker gets a replica, and the others fetch it. Dask's broadcast never returns if a worker dies in it."""
        if not isinstance(value, Replica):
            return value
        copies = self._sent.setdefault(value, {})
        if None not in copies:
            (copies[None],) = self._client.scatter([value], hash=False)
        if worker not in copies:
            copies[worker] = self._submit(worker, _Pin, copies[None])
        return copies[worker]

    def _submit(self, worker: str | None, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        """Unplaced, tasks would crowd where the replica is. Idle workers may still steal them."""
        place = {"workers": [worker], "allow_other_workers": True, "pure": False}
        return self._client.submit(function, *args, **kwargs, **place)

    def _run(
        self,
        task: Callable[..., Result],
        parts: Sequence[Sized],
        shared: dict[str, Any],
        alone: bool,
        advance: Callable[[int], None],
    ) -> list[Result]:
        results: dict[int, Result] = {}

        def run_the_rest() -> None:
            homes, futures, graphs = self._seated() if alone else self._threads(), {}, {}
            try:
                for i, (part, home) in enumerate(zip(parts, itertools.cycle(homes))):
                    if i in results:
                        continue
                    sent = {name: self._send(value, home if alone else None) for name, value in shared.items()}
                    if isinstance(part, Deferred):
                        graphs[i] = dask.delayed(_run_on_worker)(task, part.value, self.device, alone, **sent)
                    else:
                        futures[self._submit(home, _run_on_worker, task, part, self.device, alone, **sent)] = i
                if graphs:  # as one graph, so that each chunk is loaded once and freed when it has been used
                    futures |= dict(zip(self._client.compute(list(graphs.values())), graphs, strict=True))
                for future in as_completed(futures, loop=self._client.loop):
                    results[futures[future]] = future.result()
                    advance(len(parts[futures[future]]))
            finally:
                if len(results) < len(parts):
                    self._client.cancel(list(futures))

        if parts:
            self._retry(run_the_rest)
        return [results[i] for i in range(len(parts))]

    def map(self, task: Callable[..., Result], parts: Sequence[Sized], /, **shared: Any) -> list[Result]:
        with progress_bar(sum(map(len, parts)), self.shows_progress) as advance:
            return self._run(task, parts, shared, False, advance)

    def each(self, task: Callable[..., Result], parts: Sequence[Sized], /, **shared: Any) -> list[Result]:
        return self._run(task, parts, shared, True, lambda _: None)

    def shards(self, seconds: float, rounds: int) -> int:
        workers = len(set(self._threads()))
        alone = seconds / (self.slots / workers if self.device.gpu is None else CORES_IN_A_GPU)
        return workers if alone / workers + rounds * self.shortest_task < alone else 1

    def close(self) -> None:
        self._client.cancel([future for copies in self._sent.values() for future in copies.values()])
