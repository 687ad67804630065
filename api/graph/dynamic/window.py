"""A sliding window: an edge is deleted once its latest insertion is a whole span old.

Each event becomes a few *steps*: the event itself, and then a deletion of each edge that expires at its time. A call's
steps are first made in `EdgeTimes`, and then applied to the graph in one batch. If the graph refuses them or is
interrupted, the steps that it does not hold are undone, and the expiries that its last event still owes are made,
before anything else is read or changed. So the scores are always those after a whole number of events.

A vertex counts while it has an edge or a loop in the window. Removing vertices rebuilds the graph, so those that have
left stay in it for a while, without edges, and are masked.
"""

import itertools
import math
import re
from collections import OrderedDict
from collections.abc import Hashable, Mapping
from decimal import Decimal
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from coresift.data.archive import expect
from coresift.data.errors import Option
from coresift.data.events import Span, Time
from coresift.data.ids import number_ids, object_array, to_host
from coresift.data.vertices import indices_of
from coresift.dispatch.interrupts import uninterrupted
from coresift.graph.dynamic.events import CheckedEvents, EventError, naming_events
from coresift.graph.dynamic.filters import Update
from coresift.graph.dynamic.labelled import LabelledGraph, listed_ends
from coresift.graph.dynamic.leap import leap
from coresift.kernels.types import I64Array

Edge = tuple[Hashable, Hashable]

WINDOW_EVENT_BYTES = 1000  # while a call runs: an event's time and steps, as Python objects
MIN_TO_COMPACT = 1024  # new vertices. Compacting rebuilds the graph, so it also waits until their number has doubled
MIN_LEAP, HELD_PER_EVENT = 256, 8  # a shorter batch is not worth a look at all the edges that are held
MAX_TIME = 2**61  # so that differences fit int64
MAX_SECONDS = 10**11  # the year 5138: a larger time counts in a finer unit
# 20241231, or a spreadsheet's count of days from 1900.
_DATE_AS_NUMBER = re.compile(r"(19|20)[0-9]{2}(0[1-9]|1[0-2])[0-3][0-9]|[34][0-9]{4}([.,][0-9]+)?")


class _Step(NamedTuple):
    """An insertion or a deletion for the graph, and what it takes to undo it in `EdgeTimes`."""

    edge: Edge
    inserts: bool
    row: int
    """The position of its event in the call."""
    key: Edge
    """The edge as `EdgeTimes` holds it. If undirected, that may be the other way round."""
    time_before: Decimal | None
    now_before: Time | None
    n_events_before: int


class EdgeTimes:
    """The time of each edge's latest insertion, oldest first. It holds nothing of earlier events."""

    def __init__(self, span: Span, directed: bool, n_events: int, now: Time | None = None) -> None:
        self.span = span
        self.n_events = n_events
        """The user's events. The graph counts steps."""
        self.now = now
        self.latest: OrderedDict[Edge, Decimal] = OrderedDict()
        self.looped: set[Hashable] = set()
        """The vertices with a loop. The graph keeps no loops, but such a vertex counts."""
        self.steps: list[_Step] = []
        """Those that the graph is not yet known to hold."""
        self._directed = directed
        self._start = now

    def advance(self, row: int, edge: Edge, inserts: bool, time: Time) -> None:
        """Make the steps of one event."""
        self.check(row, time)
        self._step(row, edge, time.value if inserts else None)
        self.now = time
        self.n_events += 1
        self.expire(row)

    def expire(self, row: int) -> None:
        """Make a step for each edge that is now a whole span old."""
        while self.latest and self.now is not None:
            edge, time = next(iter(self.latest.items()))
            if self.now.value - time < self.span.length:
                break
            self._step(row, edge, None)

    def _step(self, row: int, edge: Edge, time: Decimal | None) -> None:
        key = edge[::-1] if not self._directed and edge[::-1] in self.latest else edge
        # The step is listed first, so that an interrupt leaves no change that cannot be undone.
        self.steps.append(_Step(edge, time is not None, row, key, self.latest.get(key), self.now, self.n_events))
        self.put(key, time)

    def put(self, edge: Edge, time: Decimal | None) -> None:
        """Make an edge the newest, with that time; or with None, forget it."""
        u, v = edge
        self.latest.pop(edge, None)
        if time is not None:
            self.latest[edge] = time
        if u == v and time is None:
            self.looped.discard(u)
        elif u == v:
            self.looped.add(u)

    def as_table(self) -> I64Array | None:
        """Return a row of two ends and a time for each edge, or None if some time is no plain integer."""
        moments = list(map(int, self.latest.values()))
        if moments != list(self.latest.values()) or max(map(abs, moments), default=0) > MAX_TIME:
            return None
        ends = np.fromiter(itertools.chain.from_iterable(self.latest), np.int64).reshape(-1, 2)
        return np.column_stack([ends, np.array(moments, np.int64)])

    def jump(self, table: I64Array, now: Time, n_events: int) -> None:
        """Hold the edges of such a table, after so many more events."""
        source, target, moments = table.T.tolist()
        self.latest = OrderedDict(zip(zip(source, target, strict=True), map(Decimal, moments), strict=True))
        self.looped = set(table[table[:, 0] == table[:, 1], 0].tolist())
        self.now = now
        self.n_events += n_events

    def roll_back(self, kept: int) -> None:
        """Undo all steps but the first `kept`. If this is interrupted, it can be run again."""
        for step in reversed(self.steps[kept:]):
            self.put(step.key, step.time_before)
            self.now = step.now_before
            self.n_events = step.n_events_before
        self.latest = OrderedDict(sorted(self.latest.items(), key=lambda entry: entry[1]))
        self.steps = []

    def check(self, row: int, time: Time) -> None:
        """Refuse a time that cannot follow the last, or that does not suit the span."""
        window, now = Option("window"), self.now
        if now is not None and time.is_date != now.is_date:
            problem = f"the time {time.text} is not of the kind of the last one, {now.text}"
            raise EventError(f"{problem}; use only numbers or only dates", row=row)
        if time.is_date and not self.span.in_seconds:
            raise EventError("the times are dates, so ", window, " needs a unit, as in 7d, 12h or 30s", row=row)
        # Only the first time is tested, since a count of seconds passes through numbers that look like dates.
        should_be_seconds = now is self._start and self.span.in_seconds and not time.is_date
        if should_be_seconds and (time.value >= MAX_SECONDS or _DATE_AS_NUMBER.fullmatch(time.text)):
            problem = f"the time {time.text} seems not to be in seconds; pass "
            raise EventError(problem, window, " as a number in its unit", row=row)
        if now is not None and time.value < now.value:
            problem = f"the time goes back from {now.text} to {time.text}; "
            raise EventError(problem, window, " needs events in order", row=row)


class Window:
    """Applies timed events to a graph, and deletes the edges that expire. Call `settle` before reading the graph."""

    def __init__(self, graph: LabelledGraph, times: EdgeTimes) -> None:
        self._graph = graph
        self._times = times
        self._steps_before = 0
        """The graph's count of steps before those in ``times.steps``."""
        self._owes_expiries = False
        self._present: NDArray[np.bool_] | None = None
        self._compact_size = graph.state.n

    @property
    def times(self) -> EdgeTimes:
        """The times of exactly the edges that the graph holds."""
        if self._times.steps:  # the last call did not finish
            held = self._graph.state.events - self._steps_before
            self._owes_expiries |= held > 0
            self._times.roll_back(held)
        return self._times

    def settle(self) -> None:
        """Finish the event in which the last call was interrupted, if it was."""
        times = self.times
        if self._owes_expiries:
            self._steps_before = self._graph.state.events
            times.expire(0)
            self._apply_steps(ignore_missing=True)
            self._owes_expiries = False

    def apply(self, events: CheckedEvents, times: list[Time], ignore_missing: bool) -> Update:
        """Apply events in order, each with its expiries, or raise `EventError` before any is applied."""
        self.settle()
        self._steps_before = self._graph.state.events
        edges = zip(events.source.tolist(), events.target.tolist(), strict=True)
        for row, (edge, inserts, time) in enumerate(zip(edges, events.inserts.tolist(), times, strict=True)):
            self._times.advance(row, edge, inserts, time)
        update = self._apply_steps(ignore_missing)
        if self._graph.state.n > 2 * self._compact_size + MIN_TO_COMPACT:
            self.compact()
        return update._replace(events=len(times))

    def leap_over(self, events: CheckedEvents, time: Any) -> Update | None:
        """Apply many insertions at once and start afresh, if ids and times are integers and that is cheaper."""
        times, graph, count = self.times, self._graph, len(events.inserts)
        if count < max(MIN_LEAP, len(times.latest) // HELD_PER_EVENT) or not hasattr(time, "__array__"):
            return None
        self.settle()
        columns = events.source, events.target, np.asarray(to_host(time))
        if not (events.inserts.all() and all(own.dtype.kind == "i" and own.shape == (count,) for own in columns)):
            return None
        if graph.index.labels.dtype != np.int64 or graph.n_edges != len(times.latest) - len(times.looped):
            return None
        table, held = np.column_stack(columns).astype(np.int64), times.as_table()
        first, last = (Time(Decimal(moment), str(moment), is_date=False) for moment in table[[0, -1], 2].tolist())
        if held is None or max(abs(first.value), abs(last.value)) > MAX_TIME or (table[1:, 2] < table[:-1, 2]).any():
            return None
        times.check(0, first)
        staying, changes = leap(held, table, min(math.ceil(times.span.length), 2 * MAX_TIME + 1), graph.directed)
        labels, (source, target) = number_ids(staying[:, 0].copy(), staying[:, 1].copy())
        if not graph.state.prefers_recomputing(changes, len(labels), len(staying)):
            return None
        contents = graph.computed(labels, *graph.oriented(source, target), graph.state.events + count)
        with uninterrupted():
            graph.replace_contents(contents)
            times.jump(staying, last, count)
            self._present, self._compact_size = None, len(labels)
        return Update(count, changes, len(labels), recomputed=True)

    def _apply_steps(self, ignore_missing: bool) -> Update:
        steps = self._times.steps
        source, target = listed_ends([step.edge[0] for step in steps], [step.edge[1] for step in steps])
        loops = [u == v for u, v in zip(source, target, strict=True)]
        # The graph keeps no loops, so inserting one only makes sure of its vertex. Deleting one could fail for lack
        # of that vertex, if it has been compacted away.
        inserts = [step.inserts or is_loop for step, is_loop in zip(steps, loops, strict=True)]
        present, self._present = self._present, None
        with naming_events(lambda position: steps[position].row):
            update = self._graph.apply(self._graph.check_events(source, target, inserts), ignore_missing)
        self._times.steps = []
        if not update.changes and not any(loops):
            self._present = present
        return update

    def present(self) -> NDArray[np.bool_]:
        """Return the mask of the graph's vertices that are in the window."""
        self.settle()
        if self._present is None:
            present = self._graph.state.connected()
            if self._times.looped:
                present[indices_of(self._graph.index, list(self._times.looped), "looped")] = True
            self._present = present
        return self._present

    def compact(self) -> None:
        """Remove from the graph the vertices that have left the window."""
        absent = ~self.present()
        if absent.any():
            self._present = None
            self._graph.remove_vertices(absent)
        self._compact_size = self._graph.state.n

    def forget_removed(self) -> None:
        """Forget the edges of the vertices that the user has removed from the graph."""
        self._present = None
        kept = set(self._graph.index.labels.tolist())
        for edge in [edge for edge in self._times.latest if not kept.issuperset(edge)]:
            self._times.put(edge, None)

    def stored(self) -> tuple[dict[str, Any], NDArray[Any]]:
        """Return the fields for a saved header, and each edge with its time. Times are text, to stay exact."""
        times = self.times
        now = times.now and [str(times.now.value), times.now.text, times.now.is_date]
        window = {"length": str(times.span.length), "in_seconds": times.span.in_seconds, "now": now}
        entries = object_array((*edge, str(time)) for edge, time in times.latest.items())
        return {"events": times.n_events, "window": window}, entries

    @classmethod
    def restore(cls, graph: LabelledGraph, fields: Mapping[str, Any], entries: NDArray[Any]) -> Self:
        """Make a window again from the header's field "window" and the entries that `stored` returned."""
        span = Span(Decimal(fields["length"]), bool(fields["in_seconds"]))
        expect(span.length > 0)
        now = None
        if fields["now"]:
            value, text, is_date = fields["now"]
            now = Time(Decimal(value), text, is_date)
        times = EdgeTimes(span, graph.directed, graph.state.events, now)
        for u, v, time in entries:
            times.put((u, v), Decimal(time))
        return cls(graph, times)
