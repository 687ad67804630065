"""The executor for a Dask cluster: it runs tasks on the workers of a client.

Within this package, `CancelledError` means that a worker was lost, and `DaskExecutor._retry` answers it.
"""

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
from coresift.dispatch.devices import Device, GpuInfo, candidate_gpu, reason_against
from coresift.dispatch.exchange import POLL_SECONDS, DaskExchange, live_workers
from coresift.dispatch.futures import FutureScope
from coresift.dispatch.parts import DaskPartition, Replica, SentPartition
from coresift.dispatch.progress import progress_bar
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import Exchange, Executor, Fold, KeyedTable, Result
from coresift.dispatch.worker import Pin, free_memory, probe_worker_gpu, run_on_worker

MAX_ATTEMPTS = 4  # data that keeps vanishing is probably what kills the workers
WORKER_WAIT_SECONDS = 60  # for a cluster that is starting, or replacing its only worker
BYTES_PER_SECOND = 1e9  # into one worker: an estimate, for TCP
CORES_IN_A_GPU = 150  # at dense float32 arithmetic: an H100 against one core with AVX-512


def _preferring(worker: str | None) -> dict[str, Any]:
    """Return the options that send a task to `worker`, and still let an idle worker steal it.

    Without them, Dask would run all tasks on the worker that got a replica first.
    """
    return {"workers": [worker], "allow_other_workers": True}


class DaskExecutor(Executor):
    """Runs tasks on Dask workers, which all use one kind of device: ``"auto"`` takes GPUs only if each has one.

    The arguments are those of `open_executor`. `reason` says why the device was chosen.
    """

    min_task_seconds = 0.02

    def __init__(
        self, settings: Settings, seconds: float, gpu_bytes: int, divisible: int = 0, families: tuple[str, ...] = ()
    ) -> None:
        assert settings.client is not None
        self._client = settings.client
        self._scope = FutureScope(settings.client)
        # Each replica's future under the key None, and its pinned copies under their workers' addresses.
        self._replicas = weakref.WeakKeyDictionary[Replica, dict[str | None, Future[Replica]]]()
        self._partitions = weakref.WeakKeyDictionary[SentPartition, Future[Replica]]()
        self._worker_order: list[str] = []
        self.shows_progress = settings.progress
        self.device = Device(None, settings.memory_limit)
        self.slots = len(self._threads())
        index, self.reason = candidate_gpu(settings.device, seconds / self.slots)
        if index is None:
            return

        gpus = self._run_everywhere(probe_worker_gpu, settings.device, index, families)
        workers_by_gpu = collections.Counter(gpu.uuid for gpu in gpus if isinstance(gpu, GpuInfo))
        n_concurrent = max(workers_by_gpu.values(), default=1)
        needed = gpu_bytes + divisible // len(gpus)
        reasons = [reason_against(gpu, settings, needed, n_concurrent) for gpu in gpus]
        if against := next(filter(None, reasons), None):
            self.reason = against
        else:
            self.device = Device(index, settings.memory_limit, n_concurrent, families)
            self.slots = len(gpus)

    def __str__(self) -> str:
        return f"Dask with {self.slots} {'thread(s)' if self.device.gpu is None else 'GPU worker(s)'}"

    def _threads(self) -> list[str]:
        """Wait for a running worker, and return each worker's address once for each of its threads, round-robin."""
        deadline = time.monotonic() + WORKER_WAIT_SECONDS
        counts = live_workers(self._client)
        while not any(counts.values()):
            if time.monotonic() > deadline:
                why = "are all paused for lack of memory; give them more" if counts else "did not come"
                raise TimeoutError(f"the Dask workers {why}")
            time.sleep(POLL_SECONDS / 5)
            counts = live_workers(self._client)
        return [worker for turn in range(max(counts.values())) for worker, count in counts.items() if turn < count]

    def _placement(self) -> list[str]:
        """Return the workers in a stable order, so that part i goes to the same one in every call.

        A new worker takes the position of a lost one. Until one comes, another worker fills that position too.
        """
        alive = list(dict.fromkeys(self._threads()))
        newcomers = (worker for worker in alive if worker not in self._worker_order)
        refilled = [worker if worker in alive else next(newcomers, worker) for worker in self._worker_order]
        self._worker_order = [*refilled, *newcomers]
        return [worker if worker in alive else alive[i % len(alive)] for i, worker in enumerate(self._worker_order)]

    def _retry(self, attempt: Callable[[], Result]) -> Result:
        """Call `attempt` again whenever a worker is lost, after forgetting what was sent.

        Dask itself reruns a lost worker's tasks, but not a message to that worker, nor a task whose replica is gone.
        """
        for _ in range(MAX_ATTEMPTS):
            try:
                return attempt()
            except (CancelledError, CommClosedError) as error:
                loss = error.with_traceback(None)  # its frames would keep the caller's objects in a cycle
                self.close()
        raise RuntimeError(
            f"Dask workers were lost or paused {MAX_ATTEMPTS} times in one job; their logs may say why"
        ) from loss

    def _run_everywhere(self, function: Callable[..., Result], *args: Any) -> list[Result]:
        """Call `function` once on each worker."""

        def attempt() -> list[Result]:
            self._threads()
            try:
                answers = list(self._client.run(function, *args).values())
            except OSError as error:  # a worker died before it could be reached
                raise CancelledError from error
            if not answers:
                raise CancelledError
            return answers

        return self._retry(attempt)

    def _send_shared(self, value: Any, worker: str | None) -> Any:
        """Return a future in place of a replica, pinned to `worker` if one is given. Other values stay as they are.

        One worker gets the replica, and the others fetch it. Dask's broadcast never returns if a worker dies in it.
        """
        if not isinstance(value, Replica):
            return value
        copies = self._replicas.setdefault(value, {})
        if None not in copies:
            copies[None] = self._scope.scatter(value)
        if worker not in copies:
            copies[worker] = self._scope.submit(Pin, copies[None], **_preferring(worker))
        return copies[worker]

    def _send_part(self, part: Sized, worker: str) -> Any:
        """Return a future in place of a `SentPartition`. Other parts stay as they are."""
        if not isinstance(part, SentPartition):
            return part
        if part not in self._partitions:
            self._partitions[part] = self._scope.scatter(self.replicate(part.make()), worker)
        return self._partitions[part]

    def _run_tasks(
        self,
        task: Callable[..., Result],
        parts: Sequence[Sized],
        shared: dict[str, Any],
        all_threads: bool,
        advance: Callable[[int], None],
    ) -> list[Result]:
        """Do the work of `map` or, with `all_threads`, of `each`. A retry runs only the parts that have no result."""
        results: dict[int, Result] = {}

        def run_the_rest() -> None:
            workers = self._placement() if all_threads else self._threads()
            part_of: dict[Future[Result], int] = {}
            graphs: dict[int, Any] = {}
            with FutureScope(self._client) as scope:
                for i, (part, worker) in enumerate(zip(parts, itertools.cycle(workers))):
                    if i in results:
                        continue
                    pinned_to = worker if all_threads else None
                    sent = {name: self._send_shared(value, pinned_to) for name, value in shared.items()}
                    if isinstance(part, DaskPartition):
                        graphs[i] = dask.delayed(run_on_worker)(task, part.value, self.device, all_threads, **sent)
                    else:
                        arguments = task, self._send_part(part, worker), self.device, all_threads
                        part_of[scope.submit(run_on_worker, *arguments, **sent, **_preferring(worker))] = i
                if graphs:  # as one graph, so that each chunk is loaded once and freed when it has been used
                    part_of.update(zip(scope.compute(list(graphs.values())), graphs, strict=True))
                for future in as_completed(part_of, loop=self._client.loop):
                    i = part_of[future]
                    results[i] = scope.result(future)
                    advance(len(parts[i]))

        if parts:
            self._retry(run_the_rest)
        return [results[i] for i in range(len(parts))]

    def map(self, task: Callable[..., Result], parts: Sequence[Sized], /, **shared: Any) -> list[Result]:
        with progress_bar(sum(map(len, parts)), self.shows_progress) as advance:
            return self._run_tasks(task, parts, shared, all_threads=False, advance=advance)

    def each(self, task: Callable[..., Result], parts: Sequence[Sized], /, **shared: Any) -> list[Result]:
        return self._run_tasks(task, parts, shared, all_threads=True, advance=lambda _: None)

    def exchange(self, parts: Sequence[Replica], mail: bool = True) -> Exchange:
        return DaskExchange(self._client, self.device, parts, mail, self._placement, self._retry)

    def shuffle(self, task: Callable[..., KeyedTable], parts: Sequence[Sized], fold: Fold, /) -> KeyedTable:
        def attempt() -> KeyedTable:
            receipts, reduced = shuffle.graph(task, parts, fold, self.device, min(self.slots, len(parts)))
            pieces: list[shuffle.Piece] = []
            with (
                FutureScope(self._client) as scope,
                progress_bar(sum(map(len, parts)), self.shows_progress) as advance,
            ):
                futures = scope.compute([*receipts, *reduced], optimize_graph=False)
                part_sizes = dict(zip(futures[: len(receipts)], map(len, parts), strict=True))
                for future in as_completed(futures, loop=self._client.loop):
                    if future not in part_sizes:
                        pieces += scope.result(future)
                    elif future.status == "finished":
                        advance(part_sizes[future])
                    else:
                        scope.result(future)  # raises the task's error
            return shuffle.join(pieces)

        return self._retry(attempt) if parts else {}

    def count_workers(self, seconds: float, rounds: int, size: int = 0, traffic: int = 0) -> int:
        workers = len(set(self._threads()))
        if size and workers > 1 and size > min(self._run_everywhere(free_memory, self.device)):
            return workers
        cores_each = self.slots / workers if self.device.gpu is None else CORES_IN_A_GPU
        seconds_on_one = seconds / cores_each
        transfer_seconds = traffic * (1 - 1 / workers) / BYTES_PER_SECOND
        seconds_on_all = seconds_on_one / workers + rounds * self.min_task_seconds + transfer_seconds
        return workers if seconds_on_all < seconds_on_one else 1

    def close(self) -> None:
        self._scope.release()
        self._replicas.clear()
        self._partitions.clear()
