"""The interface that algorithms are written against: the six verbs of an `Executor`, wherever it runs.

| verb | does |
|---|---|
| `partition` | cuts items by counted work |
| `broadcast` | puts a value on every worker, once |
| `map` | runs a pure task on each part |
| `shuffle` | moves pieces from every part to every other |
| `group` | runs one function on each part for a whole iterative job, with a communicator |
| `reduce` | combines results in order: the one way back to the client |

A *part* is a small value, or a `Partition`. A *task* is a function ``task(part, executor, **shared)``. It gets a part's
value, a `SerialExecutor` on its worker's device, and arguments that all parts share. It calls `Executor.tick` now and
then, which moves the progress bar and is the point at which it can be stopped.
"""

import contextlib
import functools
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from coresift.dispatch.communicator import Communicator
from coresift.dispatch.devices import Device
from coresift.dispatch.groups import Group, LocalGroup, Server, ThreadCommunicator, Turns
from coresift.dispatch.interrupts import Stopped, interruptible_result
from coresift.dispatch.parts import Broadcast, Partitions, Prepare, Recipe, release_memory, size_of
from coresift.dispatch.progress import progress_bar

Result = TypeVar("Result")
Total = TypeVar("Total")

PARTS_PER_THREAD = 32  # many parts even out the errors in the estimates of their work
STARTING_JOBS = 8  # starting a thread and ending it take as long as waking it for so many jobs
PARTS_PER_GPU = 4  # fewer, because only a large part fills a GPU


class _PoolThread(threading.local):
    """What a pool thread knows of the call to `SerialExecutor.spread` that it works for."""

    abandoned: Sequence[bool] = ()
    """A flag shared with the caller: not empty once that call has failed or was interrupted."""


_pool_thread = _PoolThread()


class Executor:
    """Runs a job's tasks: on this process's threads, on its GPU, or on Dask workers."""

    device: Device
    slots: int
    """How many tasks of `map` run at once: the number of threads, or of GPUs."""
    threads = 1
    """The CPU threads of a task that has this process to itself."""
    min_task_seconds: float
    """Seconds of one core's work below which a task costs more to schedule than to run."""
    has_room = False
    """Whether the job runs on a local GPU with so much memory to spare that its data may stay there, in a `Kept`."""
    shows_progress: bool | None = False
    """As ``progress`` in `config`."""
    _on_tick: Callable[[int], None] = staticmethod(lambda _: None)

    def broadcast(self, value: Any, prepare: Prepare | None = None) -> Broadcast:
        """Put `value` on every worker, once. A task that shares the result sees ``prepare(value, hardware)``."""
        return Broadcast(value) if prepare is None else Broadcast(value, prepare)

    def partition(self, items: NDArray[Any], seconds: NDArray[np.float64], multiple: int = 1) -> list[NDArray[Any]]:
        """Cut `items`, which take `seconds` each, into parts of about equal work. Cuts fall on a `multiple`."""
        if not len(items):
            return []
        if seconds.sum() < 2 * self.min_task_seconds:
            return [items]
        elapsed = np.cumsum(np.add.reduceat(seconds, np.arange(0, len(items), multiple)))
        total = elapsed[-1]
        count = int(np.clip(total / self.min_task_seconds, 1, self._max_parts()))
        if count > self.slots:
            count -= count % self.slots  # so that no slot idles in the last wave
        cuts = (np.searchsorted(elapsed, total * np.arange(1, count) / count) + 1) * multiple
        bounds = sorted({0, *np.minimum(cuts, len(items)).tolist(), len(items)})
        return [items[first:last] for first, last in itertools.pairwise(bounds)]

    def _max_parts(self) -> int:
        if self.device.gpu is None:
            return self.slots * PARTS_PER_THREAD
        return self.slots * PARTS_PER_GPU if self.slots > 1 else 1

    def map(
        self, task: Callable[..., Any], parts: Sequence[Any], /, *, all_threads: bool = False, **shared: Any
    ) -> Partitions:
        """Return ``task(part, executor, **shared)`` for each part, with one task on each slot at a time.

        Tasks must be pure, since one may be run again. The length of a part is its share of the progress bar. With
        `all_threads`, a task has all of its worker's threads, and part i goes to the same worker every time.
        """
        return self._holding(self._map_here(task, parts, all_threads, shared), map(size_of, parts))

    def _map_here(
        self, task: Callable[..., Result], parts: Sequence[Any], all_threads: bool, shared: dict[str, Any]
    ) -> list[Result]:
        raise NotImplementedError

    def _holding(self, values: Iterable[Any], sizes: Iterable[int]) -> Partitions:
        return Partitions(itertools.starmap(Recipe.of, zip(values, sizes, strict=True)), self._collect)

    def shuffle(self, parts: Sequence[Any], count: int) -> Partitions:
        """Each part lists `count` pieces, such as columns of rows. Result j lists every part's piece j, in order."""
        values = self._collect(parts)
        return self._holding(([pieces[j] for pieces in values] for j in range(count)), [1] * count)

    def reduce(self, parts: Sequence[Any], combine: Callable[[Total, Any], Total], total: Total) -> Total:
        """Bring each part's value to the client, and fold it in by ``total = combine(total, value)``, in order."""
        for part in parts:
            total = combine(total, part.compute() if isinstance(part, Recipe) else part)
        return total

    def map_reduce(
        self, task: Callable[..., Any], parts: Sequence[Any], combine: Callable[[Total, Any], Total], total: Total
    ) -> Total:
        """`reduce` the results of `map`, of which only a few are in the caller's memory at a time."""
        return self.reduce(self.map(task, parts), combine, total)

    def persist(self, parts: Sequence[Any]) -> list[Any]:
        """Make the parts, for the user to keep after the job: as Dask futures on a cluster, and otherwise as values."""
        return self._collect(parts)

    def _collect(self, parts: Sequence[Any]) -> list[Any]:
        values: list[Any] = []
        return self.reduce(parts, lambda _, value: values.append(value) or values, values)  # type: ignore[func-returns-value]

    def group(
        self, function: Callable[..., Any], parts: Sequence[Any], /, *, resumes_alone: bool = False, **shared: Any
    ) -> Partitions:
        """Return ``function(part, executor, comm, **shared)`` for each part. They run together, and talk by `comm`.

        Each is a *rank*. It has all of its worker's threads, and keeps its state in its own variables. The first rank's
        ticks move the progress bar. If a worker is lost, all ranks start again, from their last checkpoint.

        With `resumes_alone`, each rank takes its checkpoints by itself. After a loss, only the lost ranks go back to
        theirs, and the others start again from the state that they had reached.
        """
        turns = Turns(len(parts))
        with contextlib.ExitStack() as stack:
            results = turns.run(self._ranks_here(function, parts, shared, turns, stack))
        return self._holding(results, map(size_of, parts))

    def open_group(self, function: Callable[..., Server], parts: Sequence[Any], /, **shared: Any) -> Group:
        """As `group`, for a job that the client has to steer. `function` is a generator, which answers requests."""
        turns, stack = Turns(len(parts)), contextlib.ExitStack()
        return LocalGroup(self._ranks_here(function, parts, shared, turns, stack), turns, stack.close)

    def _ranks_here(
        self,
        function: Callable[..., Result],
        parts: Sequence[Any],
        shared: dict[str, Any],
        turns: Turns,
        stack: contextlib.ExitStack,
    ) -> list[Callable[[], Result]]:
        """Return a call for each rank in this process. `stack` frees what they leave."""
        stack.callback(release_memory, self.device)

        def start(rank: int) -> Result:
            def tick(items: int) -> None:
                turns.check()
                self.tick(0 if rank else items)

            executor = stack.enter_context(contextlib.closing(SerialExecutor(self.device, tick, self.threads)))
            hardware = self.device.open()
            comm = Communicator(hardware) if len(parts) == 1 else ThreadCommunicator(hardware, rank, turns, tick)
            return executor.run(lambda part, own, **ready: function(part, own, comm, **ready), parts[rank], shared)

        return [functools.partial(start, rank) for rank in range(len(parts))]

    def sharing_gpu(self, count: int) -> "Executor":
        """Return an executor whose `map` runs `count` tasks at once on a local GPU, each with a share of its memory.

        That is for tasks that spend much of their time on one of the host's threads. Anywhere else it is this executor.
        """
        return self

    def count_workers(self, seconds: float, rounds: int, size: int = 0, traffic: int = 0) -> int:
        """Return how many workers a job should be split over: all if that is faster or needed to fit, or else one.

        The job takes one core `seconds`, in so many `rounds` of tasks, on data of `size` bytes. If it is split, each
        worker receives up to `traffic` bytes in all.
        """
        return 1

    @contextlib.contextmanager
    def progress(self, total: int) -> Iterator[Callable[[int], None]]:
        """Yield a function that advances a progress bar of `total` items. Within a task there is no bar.

        In the block, `tick` goes to the same bar.
        """
        if self.shows_progress is False:
            yield lambda _: self.tick(0)
            return
        outer = self._on_tick
        with progress_bar(total, self.shows_progress) as advance:
            self._on_tick = advance
            try:
                yield advance
            finally:
                self._on_tick = outer

    def tick(self, items: int) -> None:
        """Report newly finished items. Within a task, raise `Stopped` if the job was abandoned."""
        if _pool_thread.abandoned:
            raise Stopped
        self._on_tick(items)

    def close(self) -> None:
        """Free what the job left on workers."""


class SerialExecutor(Executor):
    """The executor that a task gets. It runs inner tasks one by one, and is the `ThreadPool` of their kernels."""

    slots = 1
    min_task_seconds = float("inf")
    _offered_jobs = 0.0

    def __init__(self, device: Device, on_tick: Callable[[int], None], threads: int = 1) -> None:
        self.device = device
        self.threads = threads
        self.concurrent_kernels = threads if device.gpu is None else 1
        self._on_tick = on_tick

    @functools.cached_property
    def _pool(self) -> ThreadPoolExecutor:
        """The other threads. Most small calls never need them."""
        return ThreadPoolExecutor(self.threads - 1, "coresift")

    def run(self, task: Callable[..., Result], part: Any, shared: dict[str, Any]) -> Result:
        """Call one task, with the wrappers of `dispatch.parts` replaced by their values."""
        return task(self._value_of(part), self, **{name: self._value_of(value) for name, value in shared.items()})

    def _value_of(self, given: Any) -> Any:
        if isinstance(given, Broadcast):
            return given.on(self.device)
        return given.compute() if isinstance(given, Recipe) else given

    @property
    def is_stopped(self) -> bool:
        try:
            self.tick(0)
        except Stopped:
            return True
        return False

    def nested(self) -> "SerialExecutor":
        """Return an executor of one thread for inner work: it stops with this job, but does not move its bar."""
        return SerialExecutor(self.device, lambda _: self.tick(0))

    def _map_here(
        self, task: Callable[..., Result], parts: Sequence[Any], all_threads: bool, shared: dict[str, Any]
    ) -> list[Result]:
        inner = self if all_threads else self.nested()
        return [inner.run(task, part, shared) for part in parts]

    def gains_from_threads(self, jobs: float) -> bool:
        """Threads start once the work that they could have shared is longer than their start and end."""
        self._offered_jobs += jobs
        return self.threads > 1 and (self._offered_jobs > STARTING_JOBS or "_pool" in vars(self))

    def spread(self, job: Callable[[int], None], count: int) -> None:
        """Call ``job(0)`` to ``job(count - 1)`` on all threads, in any order.

        The calling thread takes jobs too, which saves waking one thread and lets it see Ctrl-C between jobs.
        """
        if count == 1:  # as in most steps of a small call
            job(0)
            self.tick(0)
            return
        # Only `waiting` may refer to `job`. A cancelled future stays in the pool's queue until a thread wakes, and
        # would otherwise keep the job's arrays alive while the caller allocates the next ones.
        waiting = [functools.partial(job, number) for number in reversed(range(count))]
        abandoned: list[bool] = []

        def take_jobs() -> None:
            try:
                while waiting:
                    try:
                        next_job = waiting.pop()
                    except IndexError:  # another thread took the last
                        return
                    next_job()
                    self.tick(0)
            finally:
                waiting.clear()

        def take_jobs_in_pool() -> None:
            _pool_thread.abandoned = abandoned
            take_jobs()

        futures: list[Future[None]] = []
        try:
            if self.threads > 1:
                futures.extend(self._pool.submit(take_jobs_in_pool) for _ in range(min(self.threads, count) - 1))
            take_jobs()
            for future in futures:
                if not future.cancel():
                    interruptible_result(future)
        except BaseException:
            abandoned.append(True)  # a job may be long, so its next tick ends it
            waiting.clear()
            wait([future for future in futures if not future.cancel()])
            raise

    def close(self) -> None:
        if "_pool" in vars(self):
            self._pool.shutdown()
