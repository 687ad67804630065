"""Runs tasks in this process: on a pool of threads, or on one GPU."""

import contextlib
import threading
from collections.abc import Callable, Sequence, Sized
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import Any

from coresift.dispatch.devices import Device
from coresift.dispatch.progress import progress_bar
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import Executor, Result, SerialExecutor, Stopped

WAKE_SECONDS = 0.1  # a wait without a timeout does not see Ctrl-C on every system


class LocalExecutor(Executor):
    """The pool lives for one verb, so calls from several threads, or after a fork, share nothing."""

    shortest_task = 3e-4

    def __init__(self, device: Device, settings: Settings) -> None:
        self.device, self.shows_progress = device, settings.progress
        self.slots = settings.thread_count if device.gpu is None else 1

    def __str__(self) -> str:
        return f"cpu with {self.slots} thread(s)" if self.device.gpu is None else str(self.device)

    def map(self, task: Callable[..., Result], parts: Sequence[Sized], /, **shared: Any) -> list[Result]:
        abandoned = threading.Event()
        with progress_bar(sum(map(len, parts)), self.shows_progress) as advance:

            def tick(items: int) -> None:
                if abandoned.is_set():
                    raise Stopped
                advance(items)

            serial = SerialExecutor(self.device, tick)
            if min(self.slots, len(parts)) <= 1:
                return [serial.run(task, part, shared) for part in parts]
            pool = ThreadPoolExecutor(self.slots, thread_name_prefix="coresift")
            try:
                futures = [pool.submit(serial.run, task, part, shared) for part in parts]
                running = set(futures)
                while running:
                    finished, running = wait(running, WAKE_SECONDS, FIRST_EXCEPTION)
                    for future in finished:
                        future.result()
                return [future.result() for future in futures]
            finally:
                abandoned.set()
                pool.shutdown(cancel_futures=True)

    def each(self, task: Callable[..., Result], parts: Sequence[Sized], /, **shared: Any) -> list[Result]:
        with contextlib.closing(SerialExecutor(self.device, self.tick, self.slots)) as crew:
            return crew.each(task, parts, **shared)
