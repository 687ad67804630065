"""Cuts a CPU kernel's loop into jobs for a crew of threads."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

from coresift.kernels.hardware import ThreadPool

SHORTEST_JOB = 1e-4  # seconds: waking a thread takes about half of that
LONGEST_JOB = 0.05  # Ctrl-C is seen between jobs
JOBS_PER_THREAD = 4

_blas_turn = threading.RLock()


def _renew_blas_turn() -> None:
    """The thread whose turn it was does not exist in a forked child."""
    global _blas_turn
    _blas_turn = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_blas_turn)


class _OneThread:
    threads = concurrent_kernels = 1

    def spread(self, job: Callable[[int], None], count: int) -> None:
        for number in range(count):
            job(number)

    def tick(self, items: int) -> None:
        """There is no progress to show, and nobody to stop the work."""


ONE_THREAD: ThreadPool = _OneThread()
"""The calling thread alone."""


def spread_range(thread_pool: ThreadPool, count: int, seconds: float, job: Callable[[int, int], None]) -> None:
    """Call ``job(first, last)`` on runs of ``range(count)``, which takes one core about `seconds`."""
    even = min(seconds / SHORTEST_JOB, JOBS_PER_THREAD * thread_pool.threads) if thread_pool.threads > 1 else 1
    jobs = min(count, max(1, int(even), int(seconds / LONGEST_JOB)))
    thread_pool.spread(lambda i: job(count * i // jobs, count * (i + 1) // jobs), jobs)


@functools.cache
def _thread_pools() -> Any:
    import threadpoolctl

    return threadpoolctl.ThreadpoolController()


@contextlib.contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to the calling thread. The setting is the process's, so callers take turns."""
    with _blas_turn, _thread_pools().limit(limits=1, user_api="blas"):
        yield
