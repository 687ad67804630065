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
from coresift.dispatch.devices import Device, GpuInfo, gpu_to_try, objection_to, reason_for
from coresift.dispatch.exchange import ROLL_CALL_SECONDS, DaskExchange, roll_call
from coresift.dispatch.futures import FutureScope
from coresift.dispatch.progress import progress_bar
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import (
    DaskPartition,
    Exchange,
    Executor,
    Fold,
    KeyedColumns,
    Replica,
    Result,
    SentPartition,
)
from coresift.dispatch.worker import Pin, card_of_worker, free_memory, run_on_worker

ATTEMPTS = 4  # data that keeps vanishing is probably what kills the workers
WORKER_WAIT_SECONDS = 60  # for a cluster that is starting, or replacing its only worker
BYTES_PER_SECOND = 1e9  # into one worker: an estimate, for TCP
CORES_IN_A_GPU = 150  # at dense float32 arithmetic: an H100 against one core with AVX-512


def _preferring(worker: str | None) -> dict[str, Any]:
    """Unplaced, tasks would crowd where the replica is. Idle workers may still steal them."""
    return {"workers": [worker], "allow_other_workers": True}


class DaskExecutor(Executor):
    """Every worker uses the same kind of device: ``"auto"`` takes GPUs only if each worker has one."""

    shortest_task = 0.02

    def __init__(
        self, settings: Settings, seconds: float, gpu_bytes: int, divisible: int = 0, families: tuple[str, ...] = ()
    ) -> None:
        assert settings.client is not None
        self._client, self.shows_progress, self._claims = (
            settings.client,
            settings.progress,
            FutureScope(settings.client),
        )
        self._sent = weakref.WeakKeyDictionary[Replica, dict[str | None, Future[Replica]]]()
        self._portions = weakref.WeakKeyDictionary[SentPartition, Future[Replica]]()
        self._seats: list[str] = []
        self.device, self.slots = Device(None, settings.memory_limit), len(self._threads())
        index = gpu_to_try(settings.device, seconds / self.slots)
        self.reason = reason_for(settings.device, index)
        if index is None:
            return
        cards = self._ask_all(card_of_worker, settings.device, index, families)
        sharers = max(
            collections.Counter(gpu.uuid for gpu in cards if isinstance(gpu, GpuInfo)).values(),
            default=1,
        )
        needed = gpu_bytes + divisible // len(cards)
        if objections := [found for gpu in cards if (found := objection_to(gpu, settings, needed, sharers))]:
            self.reason = objections[0]
        else:
            self.device, self.slots = Device(index, settings.memory_limit, sharers, families), len(cards)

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
                loss = error.with_traceback(None)  # its frames would keep the caller's objects in a cycle
                self.close()
        raise RuntimeError(
            f"Dask workers were lost or paused {ATTEMPTS} times in one job; their logs may say why"
        ) from loss

    def _ask_all(self, question: Callable[..., Result], *args: Any) -> list[Result]:
        def attempt() -> list[Result]:
            self._threads()
            try:
                answers = list(self._client.run(question, *args).values())
            except OSError as error:  # a worker died before it could be reached
                raise CancelledError from error
            if not answers:
                raise CancelledError
            return answers

        return self._retry(attempt)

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
            copies[None] = self._claims.scatter(value)
        if worker not in copies:
            copies[worker] = self._claims.submit(Pin, copies[None], **_preferring(worker))
        return copies[worker]

    def _place(self, part: Sized, worker: str) -> Any:
        if not isinstance(part, SentPartition):
            return part
        if part not in self._portions:
            self._portions[part] = self._claims.scatter(self.replicate(part.make()), worker)
        return self._portions[part]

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
            with FutureScope(self._client) as claims:
                for i, (part, home) in enumerate(zip(parts, itertools.cycle(homes))):
                    if i in results:
                        continue
                    sent = {name: self._send(value, home if alone else None) for name, value in shared.items()}
                    if isinstance(part, DaskPartition):
                        graphs[i] = dask.delayed(run_on_worker)(task, part.value, self.device, alone, **sent)
                    else:
                        call = run_on_worker, task, self._place(part, home), self.device, alone
                        futures[claims.submit(*call, **sent, **_preferring(home))] = i
                if graphs:  # as one graph, so that each chunk is loaded once and freed when it has been used
                    futures |= dict(zip(claims.compute(list(graphs.values())), graphs, strict=True))
                for future in as_completed(futures, loop=self._client.loop):
                    results[futures[future]] = claims.result(future)
                    advance(len(parts[futures[future]]))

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

    def shuffle(self, task: Callable[..., KeyedColumns], parts: Sequence[Sized], fold: Fold, /) -> KeyedColumns:
        def attempt() -> KeyedColumns:
            receipts, reduced = shuffle.graph(task, parts, fold, self.device, min(self.slots, len(parts)))
            with (
                FutureScope(self._client) as claims,
                progress_bar(sum(map(len, parts)), self.shows_progress) as advance,
            ):
                futures = claims.compute([*receipts, *reduced], optimize_graph=False)
                sizes, shards = dict(zip(futures, map(len, parts), strict=False)), []
                for future in as_completed(futures, loop=self._client.loop):
                    if future not in sizes:
                        shards += claims.result(future)
                    elif future.status == "finished":
                        advance(sizes[future])
                    else:
                        claims.result(future)
            return shuffle.join(shards)

        return self._retry(attempt) if parts else {}

    def shards(self, seconds: float, rounds: int, size: int = 0, traffic: int = 0) -> int:
        workers = len(set(self._threads()))
        if size and workers > 1 and size > min(self._ask_all(free_memory, self.device)):
            return workers
        alone = seconds / (self.slots / workers if self.device.gpu is None else CORES_IN_A_GPU)
        shared = alone / workers + rounds * self.shortest_task + traffic * (1 - 1 / workers) / BYTES_PER_SECOND
        return workers if shared < alone else 1

    def close(self) -> None:
        self._claims.release()
        self._sent.clear()
        self._portions.clear()
