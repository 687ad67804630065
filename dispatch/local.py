"""The executor for one process: it runs tasks on a pool of threads, or on one GPU."""

import collections
import contextlib
import copy
import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import Any

from coresift.dispatch.devices import Device
from coresift.dispatch.interrupts import WAKE_SECONDS, Stopped
from coresift.dispatch.parts import release_memory, size_of
from coresift.dispatch.progress import progress_bar
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import Executor, Result, SerialExecutor, Total

RESULTS_PER_THREAD = 2  # that `map_reduce` makes ahead, so that one slow part does not idle the other threads


class LocalExecutor(Executor):
    """Runs tasks in this process.

    Each method starts a pool of its own, so calls from several threads, or after a fork, share nothing.
    """

    min_task_seconds = 3e-4

    def __init__(self, device: Device, settings: Settings, has_room: bool = False) -> None:
        self.device = device
        self.has_room = has_room
        self.shows_progress = settings.progress
        self.threads = settings.thread_count
        self.slots = self.threads if device.gpu is None else 1
        self._on_tick = self._check_stopped = settings.check_stopped

    def _stoppable(self, abandoned: list[bool], advance: Callable[[int], None]) -> Callable[[int], None]:
        """Return a tick that calls `advance`, or ends its task once `abandoned` is not empty."""

        def tick(items: int) -> None:
            if abandoned:
                raise Stopped
            self._check_stopped()
            advance(items)

        return tick

    def __str__(self) -> str:
        return f"cpu with {self.slots} thread(s)" if self.device.gpu is None else str(self.device)

    def sharing_gpu(self, count: int) -> Executor:
        if self.device.gpu is None:
            return self
        limit = self.device.memory_limit
        shared = copy.copy(self)
        shared.slots = count
        shared.device = self.device._replace(memory_limit=limit and max(limit // count, 1), n_concurrent=count)
        return shared

    def close(self) -> None:
        release_memory(self.device)

    def _map_here(
        self, task: Callable[..., Result], parts: Sequence[Any], all_threads: bool, shared: dict[str, Any]
    ) -> list[Result]:
        if all_threads:
            with contextlib.closing(SerialExecutor(self.device, self.tick, self.threads)) as serial:
                return [serial.run(task, part, shared) for part in parts]
        abandoned: list[bool] = []
        with progress_bar(sum(map(size_of, parts)), self.shows_progress) as advance:
            tick = self._stoppable(abandoned, advance)
            if min(self.slots, len(parts)) <= 1:
                with contextlib.closing(SerialExecutor(self.device, tick, self.threads // self.slots)) as serial:
                    return [serial.run(task, part, shared) for part in parts]
            serial = SerialExecutor(self.device, tick)
            pool = ThreadPoolExecutor(self.slots, thread_name_prefix="coresift")
            try:
                futures = [pool.submit(serial.run, task, part, shared) for part in parts]
                running = set(futures)
                while running:
                    finished, running = wait(running, WAKE_SECONDS, FIRST_EXCEPTION)
                    for future in finished:
                        future.result()  # raises a task's error without waiting for the others
                return [future.result() for future in futures]
            finally:
                abandoned.append(True)
                pool.shutdown(cancel_futures=True)

    def map_reduce(
        self, task: Callable[..., Any], parts: Sequence[Any], combine: Callable[[Total, Any], Total], total: Total
    ) -> Total:
        """Each result is combined as soon as those before it are."""
        abandoned: list[bool] = []
        serial = SerialExecutor(self.device, self._stoppable(abandoned, lambda _: None))
        with progress_bar(sum(map(size_of, parts)), self.shows_progress) as advance:
            if min(self.slots, len(parts)) <= 1:
                for part in parts:
                    total = combine(total, serial.run(task, part, {}))
                    advance(size_of(part))
                return total
            pool = ThreadPoolExecutor(self.slots, thread_name_prefix="coresift")
            try:
                submissions = (pool.submit(serial.run, task, part, {}) for part in parts)
                pending = collections.deque(itertools.islice(submissions, self.slots * RESULTS_PER_THREAD))
                for part in parts:
                    while not wait([pending[0]], WAKE_SECONDS).done:
                        advance(0)
                    total = combine(total, pending.popleft().result())
                    pending.extend(itertools.islice(submissions, 1))
                    advance(size_of(part))
                return total
            finally:
                abandoned.append(True)
                pool.shutdown(cancel_futures=True)
