"""Shares the large arrays of a search among threads, within the memory limit."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

Arrays = TypeVar("Arrays")


class BatchPool(Generic[Arrays]):
    """Lends each thread the arrays for one batch of sources. If `capacity` sets are out, the next thread waits."""

    def __init__(self, capacity: int) -> None:
        self._available = threading.Semaphore(capacity)
        self._idle: list[Arrays] = []

    @contextlib.contextmanager
    def borrow(self, allocate: Callable[[], Arrays]) -> Iterator[Arrays]:
        """Yield idle arrays, or new ones. After an exception they are in mid-search, and are not lent again."""
        with self._available:
            try:
                arrays = self._idle.pop()
            except IndexError:
                arrays = allocate()
            yield arrays
            self._idle.append(arrays)
