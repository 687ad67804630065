"""Applies a stream of events in batches, and stops between them so that the caller can look at the scores."""

from collections.abc import Callable, Iterable, Iterator

from coresift.data.events import Event
from coresift.dispatch.settings import current
from coresift.graph.dynamic.events import EventError
from coresift.graph.dynamic.filters import Update

MAX_BATCH = 1 << 16  # events; so that memory does not grow with `every`
PENDING_BYTES = 2048  # of the memory limit for each event of a batch, with the edges that it expires


class Replay:
    """One run through a stream. `apply` takes a batch whole, or raises `EventError` and changes nothing."""

    def __init__(self, apply: Callable[[list[Event]], Update]) -> None:
        self._apply = apply
        self._pending: list[Event] = []
        self._applied = 0
        self._unreported = Update()

    def run(self, events: Iterable[Event | None], every: int) -> Iterator[Update]:
        """Yield what was done since the last time: after each `every` events, at each None, and after the last."""
        max_batch = min(MAX_BATCH, current().free_memory() // PENDING_BYTES)
        try:
            for event in events:
                if event is not None:
                    self._pending.append(event)
                if event is None or (self._applied + len(self._pending)) % every == 0:
                    yield self._report()
                elif len(self._pending) >= max_batch:
                    self._flush()
        except ValueError:
            self._flush()  # the events before an unreadable one count, and one of them may be the first that is bad
            raise
        if self._pending or self._unreported.events:
            yield self._report()

    def _report(self) -> Update:
        self._flush()
        update, self._unreported = self._unreported, Update()
        return update

    def _flush(self) -> None:
        batch, self._pending = self._pending, []
        self._apply_until_bad(batch)

    def _apply_until_bad(self, batch: list[Event]) -> None:
        """Apply a batch. If an event is bad, apply those before it, and raise with its position in the stream."""
        if not batch:
            return
        try:
            update = self._apply(batch)
        except EventError as refusal:
            self._apply_until_bad(batch[: refusal.position])
            error = EventError(*refusal.args, line=batch[refusal.position].line, row=self._applied)
            error.applied = self._applied
            raise error from None
        self._applied += len(batch)
        self._unreported = self._unreported.plus(update)
