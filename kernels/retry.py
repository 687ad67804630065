"""Batches and workspaces that shrink when memory that looked free is gone: another process may have taken it."""

from collections.abc import Callable, Iterator
from typing import TypeVar

from coresift.kernels.memory import MemoryLimitError

Result = TypeVar("Result")


class AdaptiveSize:
    """A size that halves, to a multiple of `least`, whenever an attempt runs out of memory. It serves one thread.

    An attempt that raises `MemoryError` must be safe to repeat. A refusal by `require` is final.
    """

    def __init__(self, size: int, least: int = 1) -> None:
        self.size, self._least = size, least

    def retry_on_oom(
        self, attempt: Callable[[int], Result], wanted: int | None = None, forget: Callable[[], object] = lambda: None
    ) -> Result:
        """Return ``attempt(size)``, for at most the size `wanted`. `forget` drops what was kept for a larger size."""
        while True:
            size = self.size if wanted is None else min(self.size, wanted)
            try:
                return attempt(size)
            except MemoryError as error:  # its traceback holds the attempt's arrays until this block ends
                if size <= self._least or isinstance(error, MemoryLimitError):
                    raise
                self.size = max(size // (2 * self._least), 1) * self._least
                forget()

    def runs(self, attempt: Callable[[int, int], Result], first: int, last: int) -> Iterator[Result]:
        """Yield ``attempt(begin, end)`` for runs that cover a range, in order. No result is kept here."""

        def next_run(size: int) -> Result:
            nonlocal first
            result = attempt(first, first + size)
            first += size
            return result

        while first < last:
            yield self.retry_on_oom(next_run, last - first)
