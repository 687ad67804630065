"""Runs tasks on the workers of a Dask client."""

import collections
import itertools
import time
import weakref
from collections.abc import Callable, Sequence, Sized
from concurrent.futures import CancelledError
from typing import Any

import dask
from distributed import Future, as_completed
from distributed.comm.core import CommClosedError

from coresift.dispatch import shuffle
from coresift.dispatch.devices import Card, Device, card_for, gpu_to_try, suits
from coresift.dispatch.exchange import ROLL_CALL_SECONDS, DaskExchange, roll_call, scattered
from coresift.dispatch.progress import progress_bar
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import Deferred, Exchange, Executor, Fold, Replica, Result, Table
from coresift.dispatch.worker import Pin, free_memory, run_on_worker

ATTEMPTS = 4  # data that keeps vanishing is probably what kills the workers
WORKER_WAIT_SECONDS = 60  # for a cluster that is starting, or replacing its only worker
BYTES_PER_SECOND = 1e9  # into one worker: an estimate, for TCP
CORES_IN_A_GPU = 150  # at dense float32 arithmetic: an H100 against one core with AVX-512


class DaskExecutor(Executor):
    """Every worker uses the same kind of device: ``"auto"`` takes GPUs only if each worker has one."""

    shortest_task = 0.02

    def __init__(self, settings: Settings, seconds: float, gpu_bytes: int, divisible: int = 0) -> None:
        assert settings.client is not None
        self._client, self.shows_progress = settings.client, settings.progress
        self._sent = weakref.WeakKeyDictionary[Replica, dict[str | None, Future[Replica]]]()
        self._seats: list[str] = []
        self.device, self.slots = Device(None, settings.memory_limit), len(self._threads())
        if (index := gpu_to_try(settings.device, seconds / self.slots)) is not None:
            cards = self._retry(lambda: list[Card | None](self._client.run(card_for, settings.device, index).values()))
            sharers = max(collections.Counter(card and card.uuid for card in cards).values(), default=1)
            if all(suits(card, settings, gpu_bytes + divisible // len(cards), sharers) for card in cards):
                self.device, self.slots = Device(index, settings.memory_limit, sharers), max(len(cards), 1)

    def __str__(self) -> str:
        return f"Dask with {self.slots} {'thread(s)' if self.device.gpu is None else 'GPU worker(s)'}"

    def _threads(self) -> list[str]:
        """Return each worker's address once for each of its threads, the workers taking turns."""
        deadline = time.monotonic() + WORKER_WAIT_SECONDS
        while not any((counts := roll_call(self._client)).values()):
            if time.monotonic() > deadline:
                why = "are all paused for lack of memory; give them more" if counts else "did not come"
                raise TimeoutError(f"the Dask workers {why}")
            time.sleep(ROLL_CALL_SECONDS / 5)
        return [worker for turn in range(max(counts.values())) for worker, count in counts.items() if turn < count]

    def _retry(self, attempt: Callable[[], Result]) -> Result:
        """Dask reruns a lost worker's tasks, but not a message to that worker, nor a task whose replica is gone."""
        for _ in range(ATTEMPTS):
            try:
                return attempt()
            except (CancelledError, CommClosedError) as error:
                loss = error
                self._sent.clear()
        raise RuntimeError(
            f"Dask workers were lost or paused {ATTEMPTS} times in one job; their logs may say why"
        ) from loss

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
            copies[None] = scattered(self._client, value)
        if worker not in copies:
            copies[worker] = self._submit(worker, Pin, copies[None])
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
                        graphs[i] = dask.delayed(run_on_worker)(task, part.value, self.device, alone, **sent)
                    else:
                        futures[self._submit(home, run_on_worker, task, part, self.device, alone, **sent)] = i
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

    def exchange(self, parts: Sequence[Replica], mail: bool = True) -> Exchange:
        return DaskExchange(self._client, self.device, parts, mail, self._seated, self._retry)

    def shuffle(self, task: Callable[..., Table], parts: Sequence[Sized], fold: Fold, /) -> Table:
        def attempt() -> Table:
            receipts, reduced = shuffle.graph(task, parts, fold, self.device, min(self.slots, len(parts)))
            futures = self._client.compute([*receipts, *reduced], optimize_graph=False)
            sizes, shards = dict(zip(futures, map(len, parts), strict=False)), []
            try:
                with progress_bar(sum(sizes.values()), self.shows_progress) as advance:
                    for future in as_completed(futures, loop=self._client.loop):
                        if future not in sizes:
                            shards += future.result()
                        elif future.status == "finished":
                            advance(sizes[future])
                        else:
                            future.result()
            finally:  # a traceback may keep the futures alive
                for future in futures:
                    future.release()
            return shuffle.join(shards)

        return self._retry(attempt) if parts else {}

    def shards(self, seconds: float, rounds: int, size: int = 0, traffic: int = 0) -> int:
        workers = len(set(self._threads()))
        if (
            size
            and workers > 1
            and size > min(self._retry(lambda: self._client.run(free_memory, self.device)).values())
        ):
            return workers
        alone = seconds / (self.slots / workers if self.device.gpu is None else CORES_IN_A_GPU)
        shared = alone / workers + rounds * self.shortest_task + traffic * (1 - 1 / workers) / BYTES_PER_SECOND
        return workers if shared < alone else 1

    def close(self) -> None:
        self._client.cancel([future for copies in self._sent.values() for future in copies.values()])
