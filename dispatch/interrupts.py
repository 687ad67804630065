"""Ctrl-C: waits that it can always end, and short steps that it must not cut in two."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from types import FrameType
from typing import TypeVar

Result = TypeVar("Result")

WAKE_SECONDS = 0.1  # a wait without a timeout can miss Ctrl-C


class Stopped(Exception):
    """Ends a task whose result is no longer wanted."""


def interruptible_result(future: Future[Result]) -> Result:
    """Wait for a future's result in a way that Ctrl-C can always end."""
    while True:
        with contextlib.suppress(TimeoutError):
            future.exception(WAKE_SECONDS)  # unlike `result`, it does not raise the task's own TimeoutError
            break
    return future.result()


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C back until the block ends. Only the main thread is ever interrupted."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    pressed: list[FrameType | None] = []
    signal.signal(signal.SIGINT, lambda _, frame: pressed.append(frame))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if pressed:
            handler(signal.SIGINT, pressed.pop())
