"""A progress bar for reading files, which the readers move without being handed it."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from pathlib import Path

from coresift.dispatch.progress import progress_bar
from coresift.dispatch.settings import current

_watcher: ContextVar[Callable[[Path, int], None] | None] = ContextVar("coresift.watcher", default=None)


def reached(path: Path, position: int) -> None:
    """Report that a file has been read up to this byte, as it lies on disk."""
    if watcher := _watcher.get():
        watcher(path, position)


@contextlib.contextmanager
def reading_bar(paths: Iterable[Path]) -> Iterator[None]:
    """Show how much of these files the block has read. What is read twice counts once."""
    done = dict.fromkeys(filter(Path.is_file, paths), 0)
    with progress_bar(sum(path.stat().st_size for path in done), current().progress if done else False) as advance:

        def watcher(path: Path, position: int) -> None:
            if path in done:
                advance(more := max(position - done[path], 0))
                done[path] += more

        token = _watcher.set(watcher)
        try:
            yield
        finally:
            _watcher.reset(token)
