"""Shrinks a batch or a workspace when memory that looked free is gone, as when another process has taken it."""

from collections.abc import Callable, Iterator
from typing import TypeVar

from coresift.kernels.memory import MemoryLimitError

Result = TypeVar("Result")


class AdaptiveSize:
    """A size that halves, to a multiple of `min_size`, whenever an attempt runs out of memory. It serves one thread.

    An attempt that raises `MemoryError` must be safe to repeat. A `MemoryLimitError` is a refusal, and is not retried.
    """

    def __init__(self, size: int, min_size: int = 1) -> None:
        self.size = size
        self._min_size = min_size

    def retry_on_oom(
        self, attempt: Callable[[int], Result], max_size: int | None = None, forget: Callable[[], object] = lambda: None
    ) -> Result:
        """Return ``attempt(size)`` for the first size that fits in memory, starting from at most `max_size`.

        Before each retry, `forget` is called to drop what the caller had allocated for the larger size.
        """
        while True:
            size = self.size if max_size is None else min(self.size, max_size)
            try:
                return attempt(size)
            except MemoryError as error:  # its traceback holds the attempt's arrays until this block ends
                if size <= self._min_size or isinstance(error, MemoryLimitError):
                    raise
                self.size = max(size // (2 * self._min_size), 1) * self._min_size
                forget()

    def runs(self, attempt: Callable[[int, int], Result], first: int, last: int) -> Iterator[Result]:
        """Yield ``attempt(begin, end)`` for consecutive batches that cover ``range(first, last)``.

        No reference to a result is kept here, so the caller can free it before the next is made.
        """

        def next_batch(size: int) -> Result:
            nonlocal first
            result = attempt(first, first + size)
            first += size
            return result

        while first < last:
            yield self.retry_on_oom(next_batch, last - first)
