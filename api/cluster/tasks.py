"""Runs tasks side by side, as many at a time as the memory allows."""

import contextlib
from collections.abc import Callable, Sequence, Sized
from typing import Any

from coresift.dispatch.parts import Partition
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import Executor
from coresift.kernels.memory import MemoryLimitError


class TaskRunner:
    """An executor that shares the host's free memory among its tasks.

    The caller holds `held_bytes` throughout, and a task usually needs about `task_bytes`. Each task gets its share as
    the keyword ``memory_limit``, and raises `MemoryLimitError` if that is too little.
    """

    def __init__(self, executor: Executor, settings: Settings, held_bytes: int, task_bytes: int) -> None:
        self._executor = executor
        self._limit = settings.memory_limit
        self._n_concurrent = 0  # on a Dask cluster, each worker has memory of its own, so none is shared
        if settings.client is None:
            self._limit = max(settings.free_memory() - held_bytes, 1)
            self._n_concurrent = max(min(self._limit // task_bytes, executor.slots), 1)

    def map(self, task: Callable[..., Any], parts: Sequence[Sized], /, **shared: Any) -> Sequence[Partition]:
        """As `Executor.map`. If a share proves too small, start again, one part at a time."""
        executor, limit = self._executor, self._limit
        n_concurrent = min(self._n_concurrent, len(parts))
        if limit is None or not n_concurrent:
            return executor.map(task, parts, all_threads=len(parts) == 1, memory_limit=limit, **shared)
        if n_concurrent > 1:
            batch_size = len(parts) if n_concurrent == executor.slots else n_concurrent
            batches = (parts[first : first + batch_size] for first in range(0, len(parts), batch_size))
            share = limit // n_concurrent
            with contextlib.suppress(MemoryLimitError):
                return [found for batch in batches for found in executor.map(task, batch, memory_limit=share, **shared)]
        return executor.map(task, parts, all_threads=True, memory_limit=limit, **shared)

    def collect(self, results: Sequence[Partition]) -> list[Any]:
        """Bring the results of `map` to the client."""
        values: list[Any] = []
        self._executor.reduce(results, lambda _, value: values.append(value), None)
        return values
