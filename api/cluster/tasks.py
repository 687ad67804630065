"""Tasks run side by side, as many at a time as the memory allows."""

import contextlib
from collections.abc import Callable, Sequence, Sized
from typing import Any

from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import Executor, Result
from coresift.kernels.memory import MemoryLimitError


class Lanes:
    """Shares the memory that is free beside `held` bytes among tasks that each need about `usual` bytes.

    A task gets its share as ``memory_limit``, and raises `MemoryLimitError` if that is too little.
    """

    def __init__(self, run: Executor, settings: Settings, held: int, usual: int) -> None:
        self._run, self._limit, self._count = run, settings.memory_limit, 0
        if settings.client is None:  # each worker has memory of its own
            self._limit = max(settings.free_memory() - held, 1)
            self._count = max(min(self._limit // usual, run.slots), 1)

    def map(self, task: Callable[..., Result], parts: Sequence[Sized], /, **shared: Any) -> list[Result]:
        run, limit, count = self._run, self._limit, min(self._count, len(parts))
        if limit is None or not count:
            return (run.map if len(parts) > 1 else run.each)(task, parts, memory_limit=limit, **shared)
        if count > 1:
            step = len(parts) if count == run.slots else count
            with contextlib.suppress(MemoryLimitError):  # a task that needs more than usual may fit alone
                waves = (parts[first : first + step] for first in range(0, len(parts), step))
                return [found for wave in waves for found in run.map(task, wave, memory_limit=limit // count, **shared)]
        return run.each(task, parts, memory_limit=limit, **shared)
