"""The verbs that algorithms are written against."""

import abc
import contextlib
import itertools
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from coresift.dispatch.devices import Device
from coresift.dispatch.progress import progress_bar
from coresift.kernels.gpu import ForkError
from coresift.kernels.hardware import Hardware

Result = TypeVar("Result")
Prepare = Callable[[Any, Hardware], Any]
KeyedColumns = dict[Any, Any]
Fold = Callable[[KeyedColumns, Iterable[tuple[Any, Any]]], None]

# Many parts even out the errors of the counted work. A GPU is only filled by wide ones.
PARTS_PER_THREAD = 32
PARTS_PER_GPU = 4
WAKE_SECONDS = 0.1  # a wait without a timeout can miss Ctrl-C


class Stopped(Exception):
    """Ends a task whose result is no longer wanted."""


class _Helper(threading.local):
    abandoned: Sequence[object] = ()
    """Not empty once the thread that this one helps has stopped."""


_helper = _Helper()


def outcome_of(future: Future[Result]) -> Result:
    """Wait for a result in a way that Ctrl-C can always end."""
    while True:
        with contextlib.suppress(TimeoutError):
            future.exception(WAKE_SECONDS)
            break
    return future.result()


def _as_it_is(value: Any, hardware: Hardware) -> Any:
    return value


def _release(prepared: dict[Device, Any]) -> None:
    devices = list(prepared)
    prepared.clear()
    for device in devices:
        with contextlib.suppress(ForkError):  # the memory is the parent's
            device.open().release()


class Replica:
    """A value on every worker. What is prepared from it is a cache: it never travels, and goes when the value does."""

    def __init__(self, value: Any, prepare: Prepare) -> None:
        self._value, self._prepare = value, prepare
        self._prepared: dict[Device, Any] = {}
        self._lock = threading.Lock()
        weakref.finalize(self, _release, self._prepared).atexit = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Replica, (self._value, self._prepare)

    def __sizeof__(self) -> int:
        """Dask weighs transfers by this."""
        return int(getattr(self._value, "nbytes", 0))

    def delayed(self) -> Any:
        """Return this replica with its value computed, as a Dask value; or None if there is nothing to compute."""
        if (value := getattr(self._value, "delayed", lambda: None)()) is None:
            return None
        import dask

        return dask.delayed(Replica)(value, self._prepare)

    def on(self, device: Device) -> Any:
        with self._lock:
            if device not in self._prepared:
                self._prepared[device] = self._prepare(self._value, device.open())
            return self._prepared[device]


@dataclass(frozen=True)
class DaskPartition:
    """A part of `size` items that is a Dask collection. It is computed where its task runs, which gets the value."""

    value: Any
    size: int

    def __len__(self) -> int:
        return self.size


@dataclass(frozen=True, eq=False)
class SentPartition:
    """A part of `size` items that is too large for a task graph. Its task gets what `make` returns.

    It is sent to one worker only, and once, however many calls take it.
    """

    make: Callable[[], Any]
    size: int

    def __len__(self) -> int:
        return self.size


@dataclass(frozen=True, eq=False)
class RoundResult:
    """What a task returns from a round of an `Exchange`."""

    result: Any
    """For the caller."""
    kept: Any = None
    """For this part's next task. It stays on the worker, and may be on its device."""
    outbox: Sequence[Any] = ()
    """One message for each part's next task, if the exchange has mail."""


class Exchange(abc.ABC):
    """Parts that stay on their workers, and send each other messages between rounds."""

    @abc.abstractmethod
    def round(self, task: Callable[..., RoundResult], /, **shared: Any) -> list[Any]:
        """Call ``task(part, run, kept, inbox, **shared)`` on each prepared part, and return the turns' results.

        In the first round `kept` is None and `inbox` is empty. A task has all of its worker's threads. It may keep
        state in its part: after the loss of a worker, all rounds are run again on new ones.
        """

    @abc.abstractmethod
    def close(self) -> None: ...


class _SerialExchange(Exchange):
    def __init__(self, parts: Sequence[Replica], thread_pool: "SerialExecutor") -> None:
        self._parts, self._thread_pool, self._turns = parts, thread_pool, list[RoundResult]()

    def round(self, task: Callable[..., RoundResult], /, **shared: Any) -> list[Any]:
        last, thread_pool = self._turns, self._thread_pool
        self._turns = [
            task(
                part.on(thread_pool.device),
                thread_pool,
                last[i].kept if last else None,
                [turn.outbox[i] for turn in last if turn.outbox],
                **shared,
            )
            for i, part in enumerate(self._parts)
        ]
        return [turn.result for turn in self._turns]

    def close(self) -> None:
        self._parts, self._turns = [], []
        self._thread_pool.close()


class Executor(abc.ABC):
    """Runs tasks on `slots` threads or GPUs."""

    device: Device
    slots: int
    threads = 1
    """Of the host, for a task that has its process to itself."""
    shortest_task: float
    """Seconds of one core's work below which a task costs more to hand out than to run."""
    shows_progress: bool | None = False
    _on_tick: Callable[[int], None] = staticmethod(lambda _: None)

    def replicate(self, value: Any, prepare: Prepare = _as_it_is) -> Replica:
        """Put `value` on every worker, once. A task that is given the replica sees ``prepare(value, hardware)``."""
        return Replica(value, prepare)

    def partition(self, items: NDArray[Any], seconds: NDArray[np.float64], granule: int = 1) -> list[NDArray[Any]]:
        """Cut `items` into runs of about equal counted work, at multiples of `granule`."""
        if not len(items):
            return []
        done = np.cumsum(np.add.reduceat(seconds, np.arange(0, len(items), granule)))
        each = PARTS_PER_THREAD if self.device.gpu is None else PARTS_PER_GPU if self.slots > 1 else 1
        count = int(np.clip(done[-1] / self.shortest_task, 1, self.slots * each))
        if count > self.slots:
            count -= count % self.slots
        cuts = (np.searchsorted(done, done[-1] * np.arange(1, count) / count) + 1) * granule
        bounds = sorted({0, *np.minimum(cuts, len(items)).tolist(), len(items)})
        return [items[first:last] for first, last in itertools.pairwise(bounds)]

    @abc.abstractmethod
    def map(self, task: Callable[..., Result], parts: Sequence[Sized], /, **shared: Any) -> list[Result]:
        """Return ``task(part, run, **shared)`` for each part, in order.

        `run` is a serial executor on the worker's device. Tasks are pure, so one may be run again.
        """

    @abc.abstractmethod
    def each(self, task: Callable[..., Result], parts: Sequence[Sized], /, **shared: Any) -> list[Result]:
        """Like `map`, but a task gets all of its worker's threads, and part i goes to the same worker every time.

        So a task may keep state between calls, in what a replica prepared, if it can rebuild it when it is gone.
        """

    def exchange(self, parts: Sequence[Replica], mail: bool = True) -> Exchange:
        """Pin each part to a worker, for rounds of tasks whose messages go from worker to worker.

        A part's value may have a method ``delayed()``. Unless that gives None, a worker gets what that Dask value
        computes.
        """
        return _SerialExchange(parts, SerialExecutor(self.device, self.tick, self.threads))

    def shuffle(self, task: Callable[..., KeyedColumns], parts: Sequence[Sized], fold: Fold, /) -> KeyedColumns:
        """Merge the tables ``task(part, run)`` by key, in the order of the parts. Keys stay in order of appearance.

        ``fold(table, pairs)`` adds pairs to a table, and leaves them as they were. It may be given any share of the
        keys. Across workers, each key goes to one reducer by its hash, and only reduced tables come back.
        """
        merged: KeyedColumns = {}
        for part in parts:
            fold(merged, self.map(task, [part])[0].items())
        return merged

    def shards(self, seconds: float, rounds: int, size: int = 0, traffic: int = 0) -> int:
        """Return how many workers should share `seconds` of one core's work on `size` bytes, in so many `rounds`.

        Shared, a worker would be sent up to `traffic` bytes in all.
        """
        return 1

    @contextlib.contextmanager
    def progress(self, total: int) -> Iterator[Callable[[int], None]]:
        """Yield a function that moves a progress bar, which ticks keep alive. Within a task there is no bar."""
        if self.shows_progress is False:
            yield lambda _: self.tick(0)
            return
        outer = self._on_tick
        with progress_bar(total, self.shows_progress) as self._on_tick:
            try:
                yield self._on_tick
            finally:
                self._on_tick = outer

    def tick(self, items: int) -> None:
        """Report newly finished items. Within a task, raise `Stopped` if the job was abandoned."""
        if _helper.abandoned:
            raise Stopped
        self._on_tick(items)

    def close(self) -> None:  # noqa: B027
        """Free what the job left on workers."""


class SerialExecutor(Executor):
    """The executor that a task gets. It runs tasks in turn, and is the `Crew` of their kernels."""

    slots, shortest_task = 1, float("inf")

    def __init__(self, device: Device, on_tick: Callable[[int], None], threads: int = 1) -> None:
        self.device, self._on_tick, self.threads = device, on_tick, threads
        self.concurrent_kernels = threads if device.gpu is None else 1
        self._helpers = ThreadPoolExecutor(threads - 1, "coresift") if self.threads > 1 else None

    def run(self, task: Callable[..., Result], part: Sized, shared: dict[str, Any]) -> Result:
        ready = {name: value.on(self.device) if isinstance(value, Replica) else value for name, value in shared.items()}
        return task(self._value_of(part), self, **ready)

    def _value_of(self, part: Any) -> Any:
        match part:
            case DaskPartition():
                return part.value.compute()
            case SentPartition():
                return part.make()
            case Replica():
                return part.on(self.device)
        return part

    def nested(self) -> "SerialExecutor":
        """Return an executor for work whose items are not this job's. It is stopped with this job."""
        return SerialExecutor(self.device, lambda _: self.tick(0))

    def map(self, task: Callable[..., Result], parts: Sequence[Sized], /, **shared: Any) -> list[Result]:
        inner = self.nested()
        return [inner.run(task, part, shared) for part in parts]

    def each(self, task: Callable[..., Result], parts: Sequence[Sized], /, **shared: Any) -> list[Result]:
        return [self.run(task, part, shared) for part in parts]

    def spread(self, job: Callable[[int], None], count: int) -> None:
        """The calling thread works too, which saves a wake-up and lets it see Ctrl-C between jobs."""
        waiting, abandoned = list(range(count))[::-1], list[bool]()

        def work() -> None:
            try:
                while waiting:
                    try:
                        number = waiting.pop()
                    except IndexError:  # another thread took the last
                        return
                    job(number)
                    self.tick(0)
            finally:
                waiting.clear()

        def help_out() -> None:
            _helper.abandoned = abandoned
            work()

        helping: list[Future[None]] = []
        try:
            if self._helpers:
                helping.extend(self._helpers.submit(help_out) for _ in range(min(self.threads, count) - 1))
            work()
            for helper in helping:
                if not helper.cancel():
                    outcome_of(helper)
        except BaseException:
            abandoned.append(True)  # a job may be long, so its next tick ends it
            waiting.clear()
            wait([helper for helper in helping if not helper.cancel()])
            raise

    def close(self) -> None:
        if self._helpers:
            self._helpers.shutdown()
