"""Runs tasks side by side, as many at a time as the memory allows."""

import contextlib
from collections.abc import Callable, Sequence, Sized
from typing import Any

from coresift.dispatch.parts import Partition
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import Executor


class TaskRunner:
    """An executor that shares the host's free memory among its tasks.

    The caller holds `held_bytes` throughout, and a task usually needs about `task_bytes`. Each task gets its share as
    the keyword ``memory_limit``, and raises `MemoryLimitError` if that is too little.
    """

    def __init__(self, executor: Executor, settings: Settings, held_bytes: int, task_bytes: int) -> None:
        self._executor = executor
        self._limit = settings.memory_limit
        self._n_fitting = 0  # on a Dask cluster, each worker has memory of its own, so none is shared
        if settings.client is None:
            self._limit = max(settings.free_memory() - held_bytes, 1)
            self._n_fitting = max(self._limit // task_bytes, 1)

    def map(
        self, task: Callable[..., Any], parts: Sequence[Sized], /, *, needs_host: bool = False, **shared: Any
    ) -> Sequence[Partition]:
        """As `Executor.map`. If a share proves too small, start again, one part at a time.

        Tasks that spend much of their time on the host, as `needs_host` says, keep all its threads under a GPU.
        """
        executor, limit = self._executor, self._limit
        n_concurrent = min(self._n_fitting, executor.threads if needs_host else executor.slots, len(parts))
        if limit is None or not n_concurrent:
            all_threads = len(parts) == 1 or (needs_host and executor.device.gpu is not None)
            return executor.map(task, parts, all_threads=all_threads, memory_limit=limit, **shared)
        if n_concurrent > 1:
            wide = executor.sharing_gpu(n_concurrent)
            batch_size = len(parts) if n_concurrent == wide.slots else n_concurrent
            batches = (parts[first : first + batch_size] for first in range(0, len(parts), batch_size))
            share = limit // n_concurrent
            with contextlib.suppress(MemoryError):
                return [found for batch in batches for found in wide.map(task, batch, memory_limit=share, **shared)]
        return executor.map(task, parts, all_threads=True, memory_limit=limit, **shared)

    def collect(self, results: Sequence[Partition]) -> list[Any]:
        """Bring the results of `map` to the client."""
        values: list[Any] = []
        self._executor.reduce(results, lambda _, value: values.append(value), None)
        return values
