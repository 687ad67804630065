"""Ctrl-C and SIGTERM: both stop a command, but not in the middle of work that is to be saved."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any


def _handled_by(handler: object, *numbers: signal.Signals) -> list[signal.Signals]:
    """Return those of the signals that have this handler, and that this thread may give another."""
    is_main = threading.current_thread() is threading.main_thread()
    return [number for number in numbers if is_main and signal.getsignal(number) is handler]


def _handle(numbers: list[signal.Signals], handler: Any) -> None:
    for number in numbers:
        signal.signal(number, handler)


@contextlib.contextmanager
def terminating_as_ctrl_c() -> Iterator[None]:
    """Make SIGTERM raise KeyboardInterrupt. It is how a service is stopped, and would otherwise leave nothing saved."""
    numbers = _handled_by(signal.SIG_DFL, signal.SIGTERM)
    _handle(numbers, signal.default_int_handler)
    try:
        yield
    finally:
        _handle(numbers, signal.SIG_DFL)


@contextlib.contextmanager
def _holding_first_signal() -> Iterator[None]:
    """Hold back a first Ctrl-C or SIGTERM until the block ends. A second one gets through."""
    numbers = _handled_by(signal.default_int_handler, signal.SIGINT, signal.SIGTERM)
    pressed = False

    def hold(*_: object) -> None:
        nonlocal pressed
        pressed = True
        _handle(numbers, signal.default_int_handler)

    try:
        _handle(numbers, hold)
        yield
    finally:
        _handle(numbers, signal.default_int_handler)
    if pressed:
        raise KeyboardInterrupt


class BatchGuard:
    """Surrounds each batch of events. If `holds_signals`, a batch finishes before the first Ctrl-C stops the run."""

    def __init__(self, holds_signals: bool) -> None:
        self._hold = _holding_first_signal if holds_signals else contextlib.nullcontext
        self.cut_short = False
        """Whether a signal got through in the middle of a batch. The user then wants no more work done."""

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        with self._hold():
            try:
                yield
            except KeyboardInterrupt:
                self.cut_short = True
                raise
