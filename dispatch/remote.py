"""The executor for a Dask cluster: it runs tasks on the workers of a client.

Within this package, `CancelledError` means that a worker was lost, and `DaskExecutor._retry` answers it.
"""

import collections
import functools
import itertools
import logging
import queue
import time
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from typing import Any

from distributed.comm.core import CommClosedError

from coresift.dispatch import costs, watch
from coresift.dispatch.communicator import Communicator, PeerLost
from coresift.dispatch.devices import Device, GpuInfo, Job, named_gpu, reason_against
from coresift.dispatch.groups import Group, Server
from coresift.dispatch.parts import Partitions, Recipe, listed, size_of
from coresift.dispatch.progress import progress_bar
from coresift.dispatch.remote_group import GroupJob, RunningGroup
from coresift.dispatch.settings import Settings
from coresift.dispatch.submission import Holdings, Mapped, RankResult, Submission
from coresift.dispatch.verbs import Executor, Result, SerialExecutor, Total
from coresift.dispatch.watch import live_workers
from coresift.dispatch.worker import free_memory, probe_worker_gpu

MAX_ATTEMPTS = 4  # data that keeps vanishing is probably what kills the workers
WORKER_WAIT_SECONDS = 60  # for a cluster that is starting, or replacing its only worker
ROUNDS_PER_TASK = 10  # a running group takes so many rounds in the time that it takes to start a task
BYTES_PER_SECOND = 1e9  # into one worker: an estimate, for TCP

_log = logging.getLogger("coresift")


def _trade_pieces(held: list[list[Any]], _: SerialExecutor, comm: Communicator) -> list[Any]:
    """A rank of a shuffle, which holds consecutive parts."""
    arrived = comm.all_to_all([[pieces[rank] for pieces in held] for rank in range(comm.size)])
    return list(itertools.chain.from_iterable(arrived))


def _without_frames(error: BaseException) -> BaseException:
    """Drop the tracebacks of an error and its causes. Their frames would keep the caller's objects in a cycle."""
    cause: BaseException | None = error
    while cause is not None:
        cause = cause.with_traceback(None).__context__
    return error


class _DaskGroup(Group):
    """`start` makes new ranks, and `retry` calls a function again if a worker is lost."""

    def __init__(
        self, start: Callable[[], RunningGroup], retry: Callable[[Callable[[], list[Any]]], list[Any]]
    ) -> None:
        self._start, self._retry = start, retry
        self._running: RunningGroup | None = None

    def ask(self, request: Any) -> list[Any]:
        def attempt() -> list[Any]:
            try:
                self._running = self._running or self._start()
                return self._running.follow(request)
            except BaseException:
                self.close()
                raise

        return self._retry(attempt)

    @property
    def is_crowded(self) -> bool:
        return self._running is not None and len(set(self._running.addresses)) < len(self._running.addresses)

    def close(self) -> None:
        if self._running:
            self._running.close()
        self._running = None


class DaskExecutor(Executor):
    """Runs tasks on Dask workers, which all use one kind of device: ``"auto"`` takes GPUs only if each has one.

    `reason` says why the device was chosen.
    """

    min_task_seconds = 0.02

    def __init__(self, settings: Settings, job: Job) -> None:
        assert settings.client is not None
        self._client = settings.client
        self._holdings = Holdings(settings.client)
        self._worker_order: list[str] = []
        self.shows_progress = settings.progress
        self.device = Device(None, settings.memory_limit)
        threads = self._threads()
        self.slots = len(threads)
        self.reason = "as asked"
        index, is_auto = named_gpu(settings.device), settings.device == "auto"
        if index is None or (is_auto and not self._gains_from_gpus(job, len(set(threads)), costs.CORE_FLOAT64_RATIO)):
            return

        gpus = self._run_everywhere(probe_worker_gpu, settings.device, index, job.families)
        working = [gpu for gpu in gpus if isinstance(gpu, GpuInfo)]
        workers_by_gpu = collections.Counter(gpu.uuid for gpu in working)
        n_concurrent = max(workers_by_gpu.values(), default=1)
        needed = job.gpu_bytes + job.divisible // len(gpus)
        reasons = [reason_against(gpu, settings, needed, n_concurrent) for gpu in gpus]
        if against := next(filter(None, reasons), None):
            self.reason = against
        elif not is_auto or self._gains_from_gpus(job, len(workers_by_gpu), max(gpu.float64_ratio for gpu in working)):
            self.device = Device(index, settings.memory_limit, n_concurrent, job.families)
            self.slots = len(gpus)

    def _gains_from_gpus(self, job: Job, n_gpus: int, float64_ratio: float) -> bool:
        """Apply the cost model, and note its reason. The workers count as cold, since asking them takes time too."""
        setup = costs.CONTEXT_SECONDS + costs.LOAD_SECONDS * len(job.families)
        data_bytes = n_gpus * job.gpu_bytes + job.divisible
        on_gpus = costs.gpu_seconds(job.seconds, job.profile, data_bytes, self.slots, setup, float64_ratio, n_gpus)
        gains, self.reason = costs.compare(job.seconds / self.slots, on_gpus, setup)
        return gains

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
            time.sleep(watch.POLL_SECONDS / 5)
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

        Dask itself reruns a lost worker's tasks, but not a message to that worker, a group, or a task whose input the
        client had sent. A checkpoint is progress, and the count of attempts starts anew after one.
        """
        self._holdings.n_losses = 0
        while True:
            try:
                return attempt()
            except (CancelledError, CommClosedError, PeerLost) as error:
                loss = _without_frames(error)
                self.close()
            self._holdings.n_losses += 1
            _log.info("starting again from the recipes and the last checkpoint: %s", str(loss) or "a worker was lost")
            if self._holdings.n_losses == MAX_ATTEMPTS:
                problem = f"Dask workers were lost or paused {MAX_ATTEMPTS} times in one job; their logs may say why"
                raise RuntimeError(problem) from loss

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

    def _submission(self) -> Submission:
        return Submission(self._holdings, self.device, self._threads, self._placement, self.tick)

    def map(
        self, task: Callable[..., Any], parts: Sequence[Any], /, *, all_threads: bool = False, **shared: Any
    ) -> Partitions:
        return self._keeping([Mapped(task, part, i, all_threads, shared) for i, part in enumerate(parts)])

    def group(
        self, function: Callable[..., Any], parts: Sequence[Any], /, *, resumes_alone: bool = False, **shared: Any
    ) -> Partitions:
        job = GroupJob(function, list(parts), shared, answers_requests=False, resumes_alone=resumes_alone)
        return self._keeping([RankResult(job, rank) for rank in range(len(parts))])

    def _keeping(self, results: Sequence[Mapped | RankResult]) -> Partitions:
        partitions = Partitions(results, self._collect)
        for result in results:
            result.owner = weakref.ref(partitions)
        return partitions

    def open_group(self, function: Callable[..., Server], parts: Sequence[Any], /, **shared: Any) -> Group:
        job = GroupJob(function, list(parts), shared, answers_requests=True)

        def start() -> RunningGroup:
            with self._submission() as submission:
                return submission.start_group(job)

        return _DaskGroup(start, self._retry)

    def shuffle(self, parts: Sequence[Any], count: int) -> Partitions:
        bounds = itertools.pairwise(len(parts) * rank // count for rank in range(count + 1))
        return self.group(_trade_pieces, [Recipe(listed, *parts[first:last]) for first, last in bounds])

    def reduce(self, parts: Sequence[Any], combine: Callable[[Total, Any], Total], total: Total) -> Total:
        """Values are fetched as they are made, so a loss costs only the parts that have not arrived."""
        early: dict[int, Any] = {}
        n_folded = 0

        def fetch_the_rest() -> None:
            nonlocal total, n_folded
            missing = [i for i in range(n_folded, len(parts)) if i not in early]
            arrivals: queue.Queue[int] = queue.Queue()
            with self._submission() as submission:
                fetches = dict(zip(missing, submission.fetch([parts[i] for i in missing]), strict=True))
                for i, fetch in fetches.items():
                    fetch.when_done(functools.partial(arrivals.put, i))
                while fetches:
                    i = self._holdings.watch.next_in(arrivals)
                    early[i] = fetches.pop(i).result()
                    advance(size_of(parts[i]))
                    while n_folded in early:
                        total = combine(total, early.pop(n_folded))
                        n_folded += 1

        has_own_bar = all(isinstance(part, Mapped) and not part.all_threads for part in parts)
        with progress_bar(sum(map(size_of, parts)), self.shows_progress if has_own_bar else False) as advance:
            if parts:
                self._retry(fetch_the_rest)
        return total

    def persist(self, parts: Sequence[Any]) -> list[Any]:
        def attempt() -> list[Any]:
            with self._submission() as submission:
                return submission.persist(parts)

        return self._retry(attempt)

    def count_workers(self, seconds: float, rounds: int, size: int = 0, traffic: int = 0) -> int:
        workers = len(set(self._threads()))
        if size and workers > 1 and size > min(self._run_everywhere(free_memory, self.device)):
            return workers
        cores_each = self.slots / workers if self.device.gpu is None else costs.CORES_IN_A_GPU
        seconds_on_one = seconds / cores_each
        transfer_seconds = traffic * (1 - 1 / workers) / BYTES_PER_SECOND
        round_seconds = self.min_task_seconds * (1 + (rounds - 1) / ROUNDS_PER_TASK)
        seconds_on_all = seconds_on_one / workers + round_seconds + transfer_seconds
        return workers if seconds_on_all < seconds_on_one else 1

    def close(self) -> None:
        self._holdings.release()
