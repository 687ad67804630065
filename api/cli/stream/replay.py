"""Applies events in batches, and knows at every moment how many of them the state holds."""

import contextlib
import signal
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from coresift.cli.stream.leaders import Leaders
from coresift.cli.stream.watched import Watched
from coresift.cli.stream.window import Edge
from coresift.dispatch.settings import current
from coresift.io.events import Event

LARGEST_BATCH = 1 << 16  # events; so that memory does not follow --every
PENDING_BYTES = 2048  # of the limit for each of them, with the edges that it expires


class _Step(NamedTuple):
    event: Event
    expired: list[Edge]


def _handled_by(handler: object, *numbers: signal.Signals) -> list[signal.Signals]:
    """Return those of the signals that have this handler, and that this thread may give another."""
    is_main = threading.current_thread() is threading.main_thread()
    return [number for number in numbers if is_main and signal.getsignal(number) is handler]


def _handle(numbers: list[signal.Signals], handler: Any) -> None:
    for number in numbers:
        signal.signal(number, handler)


@contextlib.contextmanager
def terminating_as_ctrl_c() -> Iterator[None]:
    """SIGTERM is how a service is stopped, and would end the process with nothing saved."""
    numbers = _handled_by(signal.SIG_DFL, signal.SIGTERM)
    _handle(numbers, signal.default_int_handler)
    try:
        yield
    finally:
        _handle(numbers, signal.SIG_DFL)


@contextlib.contextmanager
def _finishing() -> Iterator[None]:
    """Hold back a first Ctrl-C or SIGTERM until the block ends. A second one gets through."""
    numbers, pressed = _handled_by(signal.default_int_handler, signal.SIGINT, signal.SIGTERM), False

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


class Replay:
    """`careful` lets a batch finish before Ctrl-C stops it, for a state that will be written."""

    def __init__(
        self,
        watched: Watched,
        leaders: Leaders,
        name: Path,
        missing: Any,
        careful: bool,
    ) -> None:
        self._watched, self._leaders, self._name, self._missing = watched, leaders, name, missing
        self._state = watched.state
        self._ahead = watched.window and watched.window.copy()
        """The window after the pending events too, which the state may never get."""
        self._guard = _finishing if careful else contextlib.nullcontext
        self._pending: list[_Step] = []
        self._time, self._moved = "", True
        self.events = self.changes = 0
        self.whole = True
        """Whether the state is that after exactly `events` events."""

    def run(self, events: Iterable[Event | None], every: int) -> None:
        """Look at the leaders after each `every` events, and at each None, which comes before a wait."""
        largest = min(LARGEST_BATCH, current().free_memory() // PENDING_BYTES)
        try:
            for number, event in enumerate(self._between_waits(events), 1):
                if number == 1:  # not sooner, so that a file which cannot be read prints only its error
                    self._look()
                self._pending.append(_Step(event, self._expired(event)))
                if number % every == 0:
                    self._look()
                elif len(self._pending) >= largest:
                    self._apply()
        except ValueError:
            self._apply()  # an earlier event may be bad too, and is then the one to name
            raise
        self._look(last=True)

    def _between_waits(self, events: Iterable[Event | None]) -> Iterator[Event]:
        for event in events:
            if event is None:
                self._look()
            else:
                yield event

    def _error(self, event: Event, problem: object) -> ValueError:
        return ValueError(f"{self._name}, line {event.line}: {problem}")

    def _expired(self, event: Event) -> list[Edge]:
        try:
            return self._ahead.advance(event) if self._ahead else []
        except ValueError as error:
            raise self._error(event, error) from None

    def _look(self, last: bool = False) -> None:
        self._apply()
        if self._moved or last:
            self._moved = False
            self._leaders.look(self.events, self._time, last)

    def _apply(self) -> None:
        steps, self._pending = self._pending, []
        try:
            self._apply_all(steps)
        except ValueError as error:
            if (position := getattr(error, "position", None)) is None:
                raise
            self.whole = True  # a refused batch changes nothing
            bad = [i for i, step in enumerate(steps) for _ in range(1 + len(step.expired))][position]
            self._apply_all(steps[:bad])
            reason = getattr(error, "reason", "").replace("missing='ignore'", "--missing ignore")
            raise self._error(steps[bad].event, reason) from None

    def _apply_all(self, steps: list[_Step]) -> None:
        if not steps:
            return
        changes, window = [], self._watched.window
        for event, expired in steps:
            # The state keeps no loops, and may have dropped the vertex of one that is now deleted.
            is_loop = window is not None and event.source == event.target
            changes += [(event.source, event.target, event.inserts or is_loop), *((*edge, False) for edge in expired)]
        source, target, inserts = map(list, zip(*changes, strict=True))
        n_vertices, time = self._state.n_vertices, steps[-1].event.time
        self._moved |= bool(window and window.looped)
        with self._guard():
            self.whole = False
            update = self._state.apply(source, target, inserts, missing=self._missing)
            if window:
                for event, _ in steps:
                    window.advance(event)
            self.events += len(steps)
            self.changes += update.changes
            self.whole = True
        self._time = time.text if time else ""
        self._moved |= bool(update.changes) or self._state.n_vertices != n_vertices or bool(window and window.looped)
        self._watched.tidy()
