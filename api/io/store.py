"""Writes files and streams of events into a `GraphStore`."""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from coresift.data import roles
from coresift.data.errors import InputError, Option
from coresift.data.events import Event, Insertions
from coresift.data.ids import as_array
from coresift.data.pipeline import lean_pool
from coresift.data.roles import Column
from coresift.data.store.database import GraphStore
from coresift.data.store.edits import VERTEX_COLUMN
from coresift.data.table import whole_table
from coresift.dispatch.progress import progress_bar
from coresift.dispatch.settings import current
from coresift.io.events import read_events
from coresift.io.files import open_sources
from coresift.io.options import Paths, checked_options
from coresift.io.shards import spool_graph
from coresift.io.tables import read_table

EDGES_AT_ONCE = 2**16  # of a file, in one write
EDGE_BYTES = 512  # of the memory limit for each of those
EVENTS_AT_ONCE = 10_000  # at most, in one write


def _with_known_ids(store: GraphStore, options: dict[str, Any]) -> dict[str, Any]:
    """Read ids as text if the store's are, even from a file in which all look like numbers."""
    return options | {"text_ids": options.get("text_ids") or store.labels.dtype == object}


def _other_columns(path: Paths, columns: list[Column], n_rows: int, options: dict[str, Any]) -> pa.Table:
    reading = {name: value for name, value in options.items() if name not in ("source", "target", "weight", "text_ids")}
    table = read_table(path, columns, **reading)
    if table.num_rows != n_rows:
        problem = f"the {table.num_rows:,} rows give {n_rows:,} edges, so they cannot be matched with a "
        raise InputError(problem, Option("property"), " or a ", Option("type_column"))
    return table


def load_edges(
    store: GraphStore,
    path: Paths,
    edge_type: str | None,
    type_column: Column | None,
    properties: list[Column],
    both_ways: bool,
    **options: Any,
) -> tuple[int, list[str]]:
    """Insert what `read_graph` would read, with its options. Return the number of edges, and the notes.

    All is read and checked before the first write. The ends and weights wait on disk meanwhile, and other columns in
    memory.
    """
    with tempfile.TemporaryDirectory(prefix="coresift-") as scratch, lean_pool():
        contents = spool_graph(Path(scratch), path, directed=True, **_with_known_ids(store, options))
        assert callable(contents.runs)
        columns = [*properties, *([] if type_column is None else [type_column])]
        others = _other_columns(path, columns, contents.total, options) if columns else pa.table({})
        (labels,) = contents.ids
        size, done = min(max(current().free_memory() // EDGE_BYTES, 1), EDGES_AT_ONCE), 0
        store.set_vertices(labels)
        with progress_bar(contents.total, current().progress) as advance:
            for sources, targets, weights in contents.runs(size):
                rows = others.slice(done, len(sources))
                values = dict(zip(rows.column_names[: len(properties)], rows.columns, strict=False))
                values |= {} if weights is None else {"weight": weights}
                types = edge_type if type_column is None else rows.columns[-1]
                for ends in [(sources, targets), (targets, sources)][: 1 + both_ways]:
                    store.insert(labels[ends[0]], labels[ends[1]], types, **values)
                done += len(sources)
                advance(len(sources))
    return contents.total, contents.notes


def load_vertices(store: GraphStore, path: Paths, id_column: Column | None, **options: Any) -> int:
    """Set the vertices of a table in one write, with its other columns as properties. Return the number of rows."""
    options = _with_known_ids(store, options)
    sources = open_sources(path, checked_options(options, [id_column]), {})
    i = 0 if id_column is None else roles.find_column(sources[0].sample, id_column, "id")
    table = read_table(path, **{name: value for name, value in options.items() if name != "text_ids"})
    labels = whole_table(sources, [i]).ids(i, True) if options["text_ids"] else table.column(i)
    values = dict(zip(table.column_names, table.columns, strict=True))
    del values[table.column_names[i]]
    for name in values.keys() & {VERTEX_COLUMN, "labels"}:
        raise InputError(f"a property cannot have the name {name!r}; rename that column, or pass ", Option("id", name))
    store.set_vertices(labels, **values)
    return int(table.num_rows)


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
