"""Cuts a CPU kernel's loop into jobs for a `ThreadPool`, and keeps BLAS from starting threads of its own."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

from coresift.kernels.hardware import ThreadPool

MIN_JOB_SECONDS = 1e-4  # seconds: waking a thread takes about half of that
MAX_JOB_SECONDS = 0.05  # seconds: Ctrl-C is seen only between jobs
JOBS_PER_THREAD = 4  # so that jobs of unequal length even out

_blas_lock = threading.RLock()


def _renew_blas_lock() -> None:
    """Replace the lock in a forked child, where the thread that held it does not exist."""
    global _blas_lock
    _blas_lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_blas_lock)


class _OneThread:
    threads = concurrent_kernels = 1

    def gains_from_threads(self, jobs: float) -> bool:
        return False

    def spread(self, job: Callable[[int], None], count: int) -> None:
        for number in range(count):
            job(number)

    def tick(self, items: int) -> None:
        """There is no progress to show, and nobody to stop the work."""


ONE_THREAD: ThreadPool = _OneThread()
"""The calling thread alone."""


def count_jobs(thread_pool: ThreadPool, seconds: float) -> int:
    """Return into how many jobs to cut work that takes one core about `seconds`."""
    for_balance = min(int(seconds / MIN_JOB_SECONDS), JOBS_PER_THREAD * thread_pool.threads)
    if for_balance < 2 or not thread_pool.gains_from_threads(seconds / MIN_JOB_SECONDS):
        for_balance = 1
    return max(for_balance, int(seconds / MAX_JOB_SECONDS))


def spread_range(thread_pool: ThreadPool, count: int, seconds: float, job: Callable[[int, int], None]) -> None:
    """Call ``job(first, last)`` on slices that cover ``range(count)``. In all they take one core about `seconds`."""
    jobs = min(count, count_jobs(thread_pool, seconds))
    thread_pool.spread(lambda i: job(count * i // jobs, count * (i + 1) // jobs), jobs)


@functools.cache
def _blas_controller() -> Any:
    import scipy.linalg  # noqa: F401  # a controller knows only the libraries that were loaded before it
    import threadpoolctl

    return threadpoolctl.ThreadpoolController()


class _BlasLoan(threading.local):
    is_active = False


_blas_loan = _BlasLoan()


@contextlib.contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to the calling thread. The setting is the process's, so callers take turns."""
    if _blas_loan.is_active:
        yield
        return
    with _blas_lock, _blas_controller().limit(limits=1, user_api="blas"):
        yield


@contextlib.contextmanager
def within_serial_blas() -> Iterator[None]:
    """Declare that this thread works for another, which is in `serial_blas` and waits for it.

    Such threads need not take turns. Nor could they set the limit: since version 3.8, threadpoolctl ignores all other
    threads while one has set it.
    """
    earlier, _blas_loan.is_active = _blas_loan.is_active, True
    try:
        yield
    finally:
        _blas_loan.is_active = earlier
