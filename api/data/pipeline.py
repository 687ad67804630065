"""Runs a step of reading on several threads, a block of rows to each, and keeps the blocks in order."""

import collections
import contextlib
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import pyarrow as pa

from coresift.dispatch.settings import current

MAX_READING_THREADS = 8  # more only wait for the one that reads the file
MIN_SHARED_ROWS = 2**15  # shorter columns are converted in about the time that threads take to start

Item = TypeVar("Item")
Result = TypeVar("Result")


def reading_threads() -> int:
    return min(current().thread_count, MAX_READING_THREADS)


@contextlib.contextmanager
def lean_pool() -> Iterator[None]:
    """Let Arrow use the system's allocator. Its own keeps what each thread has freed, which would count as used."""
    usual = pa.default_memory_pool()
    if is_swapped := usual.backend_name != "system" and current().memory_limit is not None:
        pa.set_memory_pool(pa.system_memory_pool())
    try:
        yield
    finally:
        if is_swapped:
            pa.set_memory_pool(usual)
        usual.release_unused()


def in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> Generator[Result, None, None]:
    """Yield the function's results in order, while threads work on the next few items.

    Of several errors, that of the earliest item is raised. Once this ends or is closed, so are the `items`: an error
    that the caller keeps holds no thread and no open file.
    """
    items, threads = iter(items), reading_threads()
    with contextlib.ExitStack() as stack:
        if isinstance(items, Generator):
            stack.callback(items.close)
        if threads == 1:
            yield from map(function, items)
            return
        pool = stack.enter_context(ThreadPoolExecutor(threads, "coresift"))
        pending: collections.deque[Future[Result]] = collections.deque()
        held: list[Item] = []  # the first item waits for a second, so that a small file starts no thread
        error = None
        while True:
            try:
                held.append(next(items))
            except StopIteration:
                break
            except ValueError as raised:
                error = raised
                break
            while held and (pending or len(held) > 1):
                pending.append(pool.submit(function, held.pop(0)))
            if len(pending) > threads:
                yield pending.popleft().result()
        yield from map(function, held)
        while pending:
            yield pending.popleft().result()
        if error:
            raise error


def by_column(function: Callable[[int], Result], columns: Iterable[int], n_rows: int) -> Iterator[Result]:
    """Map a function over a table's columns: `in_threads`, if they are long and memory is not limited."""
    is_shared = n_rows >= MIN_SHARED_ROWS and current().memory_limit is None
    return in_threads(function, columns) if is_shared else map(function, columns)
