"""Turns events on the user's labels into changes of a `FarnessState`, and starts afresh where that is cheaper."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from coresift.data import ids
from coresift.data.archive import expect
from coresift.data.errors import Option
from coresift.data.graph import Graph
from coresift.data.vertices import require_vertices
from coresift.dispatch.progress import progress_bar
from coresift.dispatch.settings import Settings, current, flag
from coresift.graph.distances import is_inward, unit_for
from coresift.graph.dynamic.changes import (
    Change,
    ChangeTable,
    count_edges,
    edge_ends,
    edge_keys,
    edges_after,
    peak_edges_gained,
)
from coresift.graph.dynamic.events import CheckedEvents, EventError, as_operations, naming_events
from coresift.graph.dynamic.filters import Filters, Update
from coresift.graph.dynamic.state import BYTES_PER_ARC, BYTES_PER_VERTEX, FarnessState
from coresift.kernels.bfs.host import rows
from coresift.kernels.types import I64Array, Vertices

LISTING_BYTES = 32  # for each edge and vertex, while the edges are copied out
EVENT_BYTES = 200  # while a call's events are checked, which is before any is applied


class _Contents(NamedTuple):
    """Labels and state are replaced together, so that an interrupt cannot mix old and new."""

    labels: ids.IdIndex
    """It may also hold those of events that were not applied. Only the first ``state.n`` count."""
    state: FarnessState


def _require_memory(n: int, edges: int, settings: Settings) -> None:
    settings.require(BYTES_PER_VERTEX * n + 2 * BYTES_PER_ARC * edges, f"keeping {n:,} vertices and {edges:,} edges")


def listed_ends(source: Any, target: Any, event_bytes: int = EVENT_BYTES) -> tuple[Any, Any]:
    """Read iterators into lists, and refuse more events than the memory limit allows in one call."""
    source, target = (list(ends) if isinstance(ends, Iterator) else ends for ends in (source, target))
    count = operator.length_hint(source)
    if count:
        current().require(event_bytes * count, f"checking {count:,} events in one call")
    return source, target


class LabelledGraph:
    """A changing simple graph, with its vertices' labels and sums. It knows nothing of times.

    Edges have a *source* and a *target*, as the user gives them. The sums follow arcs from *tail* to *head*, which are
    the other way round if they are of the distances to a vertex.
    """

    def __init__(self, directed: bool, inward: bool, filters: Filters, placement: dict[str, Any]) -> None:
        """`compute` or `restore` must follow. `placement` has the arguments `device` and `client`."""
        self.directed = directed
        self.inward = inward
        self.placement = placement
        self._filters = filters

    def compute(self, labels: NDArray[Any], tails: Vertices, heads: Vertices, n_events: int) -> None:
        """Replace the graph, and search from all its vertices."""
        self.replace_contents(self.computed(labels, tails, heads, n_events))

    def replace_contents(self, contents: _Contents) -> None:
        self._contents = contents

    def computed(self, labels: NDArray[Any], tails: Vertices, heads: Vertices, n_events: int) -> _Contents:
        settings = self._settings()
        _require_memory(len(labels), len(tails), settings)
        graph = rows.from_edges(len(labels), tails, heads, self.directed)
        return _Contents(ids.IdIndex(labels), FarnessState.compute(graph, n_events, self._filters, settings))

    def _adopt(self, labels: NDArray[Any], tails: Vertices, heads: Vertices, sums: I64Array, n_events: int) -> None:
        """Replace the graph with one whose sums are known."""
        graph = rows.from_edges(len(labels), tails, heads, self.directed)
        self._contents = _Contents(ids.IdIndex(labels), FarnessState(graph, sums, n_events, self._filters))

    def oriented(self, first: Any, second: Any) -> tuple[Any, Any]:
        """Turn sources and targets into tails and heads, or back."""
        return (second, first) if self.inward and self.directed else (first, second)

    @property
    def state(self) -> FarnessState:
        return self._contents.state

    @property
    def index(self) -> ids.IdIndex:
        self._contents.labels.truncate(self.state.n)
        return self._contents.labels

    @property
    def n_edges(self) -> int:
        return self.state.mutable.arcs if self.directed else self.state.mutable.arcs // 2

    @property
    def client_is_closed(self) -> bool:
        return _is_closed(current(**self.placement))

    def _settings(self) -> Settings:
        settings = current(**self.placement)
        if _is_closed(settings):
            raise RuntimeError(
                "the Dask client is closed; to go on, save this object, and load it with another client or with none"
            )
        return settings

    def arcs(self) -> tuple[Vertices, Vertices]:
        """Return the tail and the head of each edge."""
        current().require(LISTING_BYTES * (self.n_edges + self.state.n), f"listing {self.n_edges:,} edges")
        return self.state.edges()

    def _as_ids(self, values: Any, name: str) -> NDArray[Any]:
        """Check a column of ids. A fraction is one only where some labels are floats, as a NetworkX graph's may be."""
        try:
            return ids.as_array(values, name)
        except ValueError as error:
            labels = self.index.labels
            may_be_float = hasattr(error, "position") and labels.dtype == object
            if not (may_be_float and any(isinstance(label, float | np.floating) for label in labels)):
                raise
        return ids.as_objects(values, name)

    def find_ends(self, u: Any, v: Any) -> tuple[NDArray[Any], list[int]]:
        """Return the two ends of an edge as an array of ids, and their indices, with −1 for a new one."""
        ends = np.concatenate([self._as_ids([u], "u"), self._as_ids([v], "v")])
        return ends, self.index.find_as_spelled(ends, "the edge", "vertex").tolist()

    def check_events(self, source: Any, target: Any, op: Any) -> CheckedEvents:
        """Check the form of some events, but not yet whether the graph can take them."""
        with naming_events():
            source = self._as_ids(source, "source")
            target = self._as_ids(target, "target")
        if len(source) != len(target):
            raise ValueError(f"source has {len(source):,} ids, but target has {len(target):,}")
        return CheckedEvents(source, target, as_operations(op, len(source)))

    def change_edge(self, source: int, target: int, present: bool) -> Update:
        """Add an edge that is not there, or remove one that is, between known vertices. It is faster than `apply`."""
        tail, head = self.oriented(source, target)
        return self._make([Change(tail, head, present, self.state.events + 1, self.state.n)], 1)

    def apply(self, events: CheckedEvents, ignore_missing: bool) -> Update:
        """Apply events in order, or raise `EventError` before any is applied."""
        state, inserts = self.state, events.inserts
        ends = ids.joined(events.source, events.target).reshape(2, -1).T
        u, v = self.oriented(*self._find_or_add(ends.ravel(), inserts).reshape(-1, 2).T)
        known = np.minimum(u, v) >= 0
        loops = (u == v) & known
        was_present = np.zeros(len(u), np.bool_)
        was_present[known] = self._were_present(edge_keys(u, v, self.directed)[known], inserts[known])

        missing = ~inserts & ~was_present & ~loops
        if not ignore_missing and missing.any():
            row = int(np.argmax(missing))
            source, target = ends[row].tolist()
            edge = f"from {source!r} to {target!r}" if self.directed else f"between {source!r} and {target!r}"
            raise EventError(f"there is no edge {edge} to delete (", Option("missing", "ignore"), " skips it)", row=row)

        vertex_counts = np.maximum.accumulate(np.append(state.n, np.where(inserts, np.maximum(u, v) + 1, 0)))
        table = np.column_stack([u, v, inserts, state.events + 1 + np.arange(len(u)), vertex_counts[1:]])
        is_change = ((inserts != was_present) & ~loops) | (np.diff(vertex_counts) > 0)
        return self._make(ChangeTable(table[is_change]), len(u))

    def _find_or_add(self, ends: NDArray[Any], inserts: NDArray[np.bool_]) -> I64Array:
        """Return the indices of the ends, two for each event. A new label is appended if it is inserted, or else −1."""
        index = self.index
        with naming_events(lambda position: position // 2):
            indices = index.find_as_spelled(ends, "an event", "vertex")
        unknown = indices < 0
        if unknown.any():
            new = np.flatnonzero(unknown & np.repeat(inserts, 2))
            with naming_events(lambda position: new[position] // 2):
                index.extend(ids.distinct(ends[new]))
            indices[unknown] = index.find(ends[unknown])
            require_vertices(len(index.labels), "the events")
        return indices

    def _were_present(self, keys: I64Array, inserts: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Return whether each event finds its edge: as the last event on it left it, or else as the graph has it."""
        by_edge = np.argsort(keys, kind="stable")
        sorted_keys = keys[by_edge]
        is_first = np.diff(sorted_keys, prepend=-1) != 0
        present = np.empty(len(keys), np.bool_)
        present[by_edge] = np.roll(inserts[by_edge], 1)
        present[by_edge[is_first]] = self.state.has_edges(*edge_ends(sorted_keys[is_first]))
        return present

    def _make(self, changes: Sequence[Change], count: int) -> Update:
        """Make the changes of `count` events: one by one while that is cheaper, and the rest by starting afresh."""
        index, state = self._contents
        settings = self._settings()
        n_events = state.events + count
        counts, done = Update(), 0
        # With another unit, which follows the number of vertices, all harmonic sums must be computed again.
        if len(changes) and unit_for(changes[-1].n) == state.unit:
            self._require_growth(changes, settings)
            with progress_bar(len(changes), len(changes) > 1 and settings.progress) as advance:
                counts, done = state.apply(changes, settings, advance)
        if done < len(changes):
            rest = changes[done:]
            n = changes[-1].n
            self.compute(index.labels[:n], *edges_after(*self.arcs(), rest, self.directed), n_events)
            counts = counts.plus(Update(changes=count_edges(rest), searches=n, recomputed=True))
        self.state.events = n_events
        return counts._replace(events=count)

    def _require_growth(self, changes: Sequence[Change], settings: Settings) -> None:
        """Check memory: a limit is for the whole graph at its largest, but free memory need hold only the growth."""
        vertices = changes[-1].n - self.state.n
        edges = peak_edges_gained(changes)
        if settings.memory_limit and (vertices or edges):
            vertices += self.state.n
            edges += self.n_edges
        _require_memory(vertices, edges, settings)

    def remove_vertices(self, removed: NDArray[np.bool_]) -> Update:
        """Remove the vertices of a mask with their edges, all or none."""
        state = self.state
        settings = self._settings()
        _require_memory(state.n, self.n_edges, settings)  # the graph is built again
        tails, heads = self.arcs()
        lost = removed[tails] | removed[heads]
        count = int(lost.sum())
        labels = self.index.labels[~removed]
        new_index = np.cumsum(~removed, dtype=np.uint32) - np.uint32(1)
        kept_arcs = new_index[tails[~lost]], new_index[heads[~lost]]
        same_unit = unit_for(len(labels)) == state.unit

        # The deletions run on a copy, so that an interrupt loses no edge.
        copy = FarnessState(rows.from_edges(state.n, tails, heads, self.directed), state.all_sums(), 0, self._filters)
        counts, done = Update(), 0
        if count and same_unit:
            table = np.column_stack(np.broadcast_arrays(tails[lost], heads[lost], 0, np.arange(count) + 1, state.n))
            counts, done = copy.apply(ChangeTable(table), settings, lambda _: None)
        if done < count or not same_unit:
            self.compute(labels, *kept_arcs, state.events)
            return counts.plus(Update(changes=count - done, searches=len(labels), recomputed=True))
        self._adopt(labels, *kept_arcs, copy.all_sums()[:, ~removed], state.events)
        return counts

    def stored(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        """Return the header and the arrays from which, with the labels, `restore` makes this graph again."""
        source, target = self.oriented(*self.arcs())
        header = {
            "directed": self.directed,
            "direction": "in" if self.inward else "out",
            "events": self.state.events,
            "filters": self._filters._asdict(),
        }
        return header, {"source": source, "target": target, "sums": self.state.all_sums()}

    @classmethod
    def restore(cls, labels: NDArray[Any], header: dict[str, Any], arrays: Mapping[str, NDArray[Any]]) -> Self:
        source, target, sums = arrays["source"], arrays["target"], arrays["sums"]
        expect(labels.ndim == source.ndim == target.ndim == 1)
        expect(sums.shape == (3, len(labels)) and sums.dtype == np.int64)
        _require_memory(len(labels), len(source), current())
        checked = Graph(labels, source, target, directed=header["directed"])
        filters = Filters._make(flag(header["filters"][name], name) for name in Filters._fields)
        graph = cls(checked.directed, is_inward(header["direction"]), filters, {})
        graph._adopt(labels, *graph.oriented(source, target), sums, int(header["events"]))
        return graph


def _is_closed(settings: Settings) -> bool:
    return getattr(settings.client, "status", None) in ("closing", "closed")
