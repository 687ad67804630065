"""Writes streams of events into a `GraphStore`."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from coresift.data.errors import InputError
from coresift.data.events import Event, Insertions
from coresift.data.ids import as_array
from coresift.data.store.database import GraphStore
from coresift.io.events import read_events
from coresift.io.options import Paths

EVENTS_AT_ONCE = 10_000  # at most, in one write


def _times(events: list[Event]) -> Any:
    """Return dates as times in UTC, and numbers as integers where all are."""
    values = [event.time.value for event in events if event.time]
    if events[0].time and events[0].time.is_date:
        return pa.array([int(value * 10**6) for value in values], pa.timestamp("us", "UTC"))
    are_whole = all(value == value.to_integral_value() and abs(value) < 2**63 for value in values)
    return np.array(list(map(int if are_whole else float, values))) if values else None


class _Batch(NamedTuple):
    """Events as columns."""

    source: Any
    target: Any
    inserts: Any
    time: Any

    @classmethod
    def of(cls, events: list[Event]) -> "_Batch":
        _, source, target, inserts, _ = zip(*events, strict=True)
        return cls(as_array(source, "source"), as_array(target, "target"), np.array(inserts), _times(events))

    def both_ways(self) -> "_Batch":
        """Follow each event by its reverse."""
        ends, twice = np.column_stack([self.source, self.target]), np.arange(2 * len(self.source)) // 2
        inserts = self.inserts if self.inserts is True else self.inserts[twice]
        return _Batch(
            ends.ravel(), ends[:, ::-1].ravel(), inserts, None if self.time is None else self.time.take(twice)
        )


def _batches(events: Iterable[Event | Insertions | None]) -> Iterator[_Batch]:
    """Yield what has arrived before each wait, and also before a bad line is reported."""
    waiting: list[Event] = []
    failure = None
    try:
        for found in events:
            if isinstance(found, Event):
                waiting.append(found)
            if waiting and (not isinstance(found, Event) or len(waiting) == EVENTS_AT_ONCE):
                yield _Batch.of(waiting)
                waiting = []
            if isinstance(found, Insertions) and len(found.source):
                yield _Batch(found.source, found.target, True, found.time)
    except InputError as error:
        failure = error
    if waiting:
        yield _Batch.of(waiting)
    if failure:
        raise failure


def follow_events(
    store: GraphStore, path: Paths, edge_type: str | None, both_ways: bool, **options: Any
) -> Iterator[tuple[int, list[str]]]:
    """Apply what `read_events` reads. Whenever events are on the disk, yield their number so far, and any new notes.

    An event's time becomes its edge's property ``time``.
    """
    labels = store.labels
    stream = read_events(path, labels=labels if labels.dtype == object else labels[:1], **options)
    count = n_notes = 0
    for batch in _batches(stream.in_runs(EVENTS_AT_ONCE)):
        count += len(batch.source)
        source, target, inserts, time = batch.both_ways() if both_ways else batch
        store.apply(source, target, inserts, edge_type, time=time)
        yield count, stream.notes[n_notes:]
        n_notes = len(stream.notes)
