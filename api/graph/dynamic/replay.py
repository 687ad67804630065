"""Applies a stream of events in batches, and stops between them so that the caller can look at the scores."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from coresift.data.events import Event, Insertions
from coresift.dispatch.settings import current
from coresift.graph.dynamic.events import EventError
from coresift.graph.dynamic.filters import Update

MAX_BATCH = 1 << 16  # events; so that memory does not grow with `every`
PENDING_BYTES = 2048  # of the memory limit for each event of a batch, with the edges that it expires


class Replay:
    """One run through a stream.

    ``apply(source, target, inserts, time)`` takes a batch whole, or raises `EventError` and changes nothing.
    """

    def __init__(self, apply: Callable[[Any, Any, Any, Any], Update]) -> None:
        self._apply = apply
        self._pending: list[Any] = []
        """Either events or `Insertions`."""
        self._n_pending = self._applied = 0
        self._unreported = Update()

    def run(self, events: Iterable[Event | Insertions | None], every: int) -> Iterator[Update]:
        """Yield what was done since the last time: after each `every` events, at each None, and after the last."""
        max_batch = min(MAX_BATCH, current().free_memory() // PENDING_BYTES)
        try:
            for event in events:
                if event is not None:
                    if self._pending and isinstance(event, Insertions) != isinstance(self._pending[0], Insertions):
                        self._flush(max_batch)
                    self._pending.append(event)
                    self._n_pending += len(event.lines) if isinstance(event, Insertions) else 1
                if event is None or (self._applied + self._n_pending) % every == 0:
                    yield self._report(max_batch)
                elif self._n_pending >= max_batch:
                    self._flush(max_batch)
        except ValueError:
            self._flush(
                max_batch
            )  # the events before an unreadable one count, and one of them may be the first bad one
            raise
        if self._pending or self._unreported.events:
            yield self._report(max_batch)

    def _report(self, max_batch: int) -> Update:
        self._flush(max_batch)
        update, self._unreported = self._unreported, Update()
        return update

    def _flush(self, max_batch: int) -> None:
        batch, count = self._pending, self._n_pending
        self._pending, self._n_pending = [], 0
        if not batch or not isinstance(batch[0], Insertions):
            self._apply_until_bad(batch)
            return
        joined = Insertions._make(None if own[0] is None else np.concatenate(own) for own in zip(*batch, strict=True))
        for first in range(0, count, max(max_batch, 1)):
            run = joined.run(first, first + max(max_batch, 1))
            try:
                self._count(self._apply(run.source, run.target, True, run.time))
            except EventError:
                self._apply_until_bad(run.events())

    def _count(self, update: Update) -> None:
        self._applied += update.events
        self._unreported = self._unreported.plus(update)

    def _apply_until_bad(self, batch: list[Event]) -> None:
        """Apply a batch. If an event is bad, apply those before it, and raise with its position in the stream."""
        if not batch:
            return
        try:
            self._count(self._apply(*([getattr(event, name) for event in batch] for name in Event._fields[1:])))
        except EventError as refusal:
            self._apply_until_bad(batch[: refusal.position])
            error = EventError(*refusal.args, line=batch[refusal.position].line, row=self._applied)
            error.applied = self._applied
            raise error from None
