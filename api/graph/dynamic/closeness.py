"""`DynamicCloseness`: the public face of a changing graph, with or without a sliding window, and its saved form."""

import contextlib
import datetime
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from coresift.data.archive import ArchiveFormat, File, name_of, pack_ids, unpack_ids
from coresift.data.errors import InputError, Option
from coresift.data.events import Event, Insertions, Span, as_span
from coresift.data.graph import Graph
from coresift.data.graph_arguments import Weight, as_unweighted
from coresift.data.ids import joined, read_only
from coresift.data.labels import matched_by_index
from coresift.data.vertices import indices_of
from coresift.dispatch.interrupts import uninterrupted
from coresift.dispatch.settings import current, flag, positive_integer
from coresift.graph.centrality import Farness
from coresift.graph.distances import Direction, is_inward
from coresift.graph.dynamic.changes import edge_keys
from coresift.graph.dynamic.events import EventError, as_times, ignores_missing
from coresift.graph.dynamic.filters import Filters, Update
from coresift.graph.dynamic.labelled import EVENT_BYTES, LabelledGraph, listed_ends
from coresift.graph.dynamic.replay import Replay
from coresift.graph.dynamic.window import WINDOW_EVENT_BYTES, EdgeTimes, Window
from coresift.kernels.bfs import HARMONIC, REACHED, TOTAL
from coresift.kernels.types import I64Array

if TYPE_CHECKING:
    from distributed import Client

    from coresift.data.store.changes import Changes

FORMAT = ArchiveFormat("dynamic_closeness_format", 1, "a saved DynamicCloseness")

SpanLike = str | float | datetime.timedelta | np.timedelta64


class DynamicCloseness:
    """Keeps every vertex's exact farness, closeness and harmonic centrality, in hops, while edges come and go.

    It holds its own simple graph: repeats collapse, and loops are not kept. New labels are appended. One thread at a
    time may use it. A call that is refused or interrupted leaves the scores of some whole number of events.

    Parameters
    ----------
    g : Graph, SciPy sparse matrix or NetworkX graph
        It may be empty.
    direction : {"in", "out"}, default "in"
        As in `farness`.
    window : str, number or timedelta, optional
        Delete an edge once its latest insertion is so old: ``"7d"`` (with s, m, h, d or w) or a timedelta, where times
        are dates or seconds, or else a number in the times' own unit. Every event then needs a `time`, and a vertex
        counts only while it has an edge or a loop. The edges of `g` stay until an event names them.
    weight : "auto" or None, default "auto"
        Distances are hops. A Graph with weights is refused, unless None says to ignore them.
    levels, smaller_side, blocks, twins : bool, default True
        The filters that spare searches, each counted in the `Update` that a change returns. None changes a result.
    recompute : bool, default True
        Whether to start afresh when that is cheaper.
    device, client : optional
        As in `config`, for all of this object's calls.

    Attributes
    ----------
    labels : numpy.ndarray
        Result arrays follow this order. Under a window, any event may change it.
    graph : Graph
        A copy of the graph as it is now.
    n_vertices, n_edges : int
    n_events : int
        The events so far, those that changed nothing included.
    n_untimed_edges : int
        The edges that have no time, and so do not expire.
    directed : bool
    direction : str
    window : str or None
        Such as ``"604800s"``.

    Examples
    --------
    >>> import coresift as cs
    >>> d = cs.DynamicCloseness(cs.Graph.from_edges([0, 1, 2], [1, 2, 3]))
    >>> d.farness().total
    array([6, 4, 4, 6])
    >>> d.insert(0, 3).searches
    2
    >>> d.farness().total
    array([4, 4, 4, 4])

    >>> recent = cs.DynamicCloseness(cs.Graph.from_edges([], []), window=10)
    >>> _ = recent.apply([1, 2, 3], [2, 3, 4], time=[0, 5, 10])
    >>> recent.labels, recent.farness().total
    (array([2, 3, 4]), array([3, 2, 3]))
    """

    def __init__(
        self,
        g: Any,
        direction: Direction = "in",
        *,
        window: SpanLike | None = None,
        weight: Weight = "auto",
        levels: bool = True,
        smaller_side: bool = True,
        blocks: bool = True,
        twins: bool = True,
        recompute: bool = True,
        device: str | None = None,
        client: "Client | None" = None,
    ) -> None:
        graph = as_unweighted(g, weight, "DynamicCloseness", client)
        span = None if window is None else as_span(window, "window")
        filters = Filters._make(map(flag, (levels, smaller_side, blocks, twins, recompute), Filters._fields))
        self._graph = LabelledGraph(graph.directed, is_inward(direction), filters, {"device": device, "client": client})
        self._graph.compute(graph.labels, *self._graph.oriented(graph._source, graph._target), 0)
        self._window = None if span is None else self._new_window(span)

    def _new_window(self, span: Span) -> Window:
        return Window(self._graph, EdgeTimes(span, self.directed, self._graph.state.events))

    def _settled(self) -> LabelledGraph:
        """Return the graph, after a whole number of events."""
        if self._window:
            self._window.settle()
        return self._graph

    def _present(self) -> NDArray[np.bool_] | slice:
        """Return which of the graph's vertices count: all, or those in the window."""
        return self._window.present() if self._window else slice(None)

    def _sums(self, row: int) -> I64Array:
        return self._settled().state.sums(row)[self._present()]

    @property
    def labels(self) -> NDArray[Any]:
        return read_only(self._settled().index.labels[self._present()])

    @property
    def n_vertices(self) -> int:
        return int(np.count_nonzero(self._window.present())) if self._window else self._graph.state.n

    @property
    def n_edges(self) -> int:
        return self._settled().n_edges

    @property
    def n_untimed_edges(self) -> int:
        if not self._window:
            return self.n_edges
        return self.n_edges - len(self._window.times.latest) + len(self._window.times.looped)

    @property
    def n_events(self) -> int:
        return self._window.times.n_events if self._window else self._graph.state.events

    @property
    def directed(self) -> bool:
        return self._graph.directed

    @property
    def direction(self) -> Direction:
        return "in" if self._graph.inward else "out"

    @property
    def window(self) -> str | None:
        return str(self._window.times.span) if self._window else None

    @property
    def graph(self) -> Graph:
        source, target = self._graph.oriented(*self._settled().arcs())
        if self._window:
            new_index = np.cumsum(self._window.present(), dtype=np.uint32) - np.uint32(1)
            source, target = new_index[source], new_index[target]
        by_ends = np.argsort(edge_keys(source, target, directed=True))
        return Graph(self.labels.copy(), source[by_ends], target[by_ends], directed=self.directed)

    def __repr__(self) -> str:
        kind = f"directed, {self.direction}" if self.directed else "undirected"
        span = f", window {self.window}" if self._window else ""
        return f"<DynamicCloseness: {self.n_vertices:,} vertices, {self.n_edges:,} edges, {kind}{span}>"

    def farness(self) -> Farness:
        """As `coresift.farness` of `graph`, in the order of `labels`."""
        return Farness(self._sums(TOTAL), self._sums(REACHED))

    def closeness(self, *, wf_improved: bool = True) -> NDArray[np.float64]:
        """As `coresift.closeness` of `graph`, in the order of `labels`."""
        return self.farness().closeness(self.n_vertices, wf_improved=flag(wf_improved, "wf_improved"))

    def harmonic(self) -> NDArray[np.float64]:
        """As `coresift.harmonic` of `graph`, in the order of `labels`. Under a window, see `compact`."""
        return self._sums(HARMONIC) / self._graph.state.unit

    def has_edge(self, u: Any, v: Any) -> bool:
        """Return whether the edge from `u` to `v` is there now. An unknown vertex has no edges."""
        graph = self._settled()
        _, indices = graph.find_ends(u, v)
        return min(indices) >= 0 and graph.state.has_edge(*graph.oriented(*indices))

    def insert(self, u: Any, v: Any, *, time: Any = None) -> Update:
        """Add an edge, and any new vertex. If the edge is there, only its `time` changes, which is as in `apply`."""
        return self._apply_one(u, v, True, "raise", time)

    def delete(self, u: Any, v: Any, *, missing: str = "raise", time: Any = None) -> Update:
        """Remove an edge. Without a window, its vertices stay. `missing` and `time` are as in `apply`."""
        return self._apply_one(u, v, False, missing, time)

    def _apply_one(self, u: Any, v: Any, inserts: bool, missing: str, time: Any) -> Update:
        graph = self._graph
        ends, (source, target) = graph.find_ends(u, v)
        is_plain = not self._window and missing == "raise" and min(source, target) >= 0 and source != target
        if is_plain and graph.state.has_edge(*graph.oriented(source, target)) != inserts:
            with self._noting_progress(1):
                return graph.change_edge(source, target, inserts)
        try:
            return self.apply(ends[:1], ends[1:], inserts, missing=missing, time=[time])
        except EventError as error:  # a single event needs no position
            raise InputError(*error.args) from None

    def apply(
        self, source: Any, target: Any, op: Any = "insert", missing: str = "raise", *, time: Any = None
    ) -> Update:
        """Apply events in order. When that is cheaper, the scores are computed afresh after the last.

        All events are checked first, so a bad one changes nothing; it is an `InputError` with its `row`. After an
        interrupt, `n_events` and a note on the exception say how many are held.

        Parameters
        ----------
        source, target : sequences of labels
            Like `op` and `time`, these may be lists, arrays, or columns of a pandas, polars or Arrow frame.
        op : one operation, or one for each event, default "insert"
            ``"insert"`` or ``"delete"``; or True or False, 1 or −1, 1 or 0, ``"+"`` or ``"-"``.
        missing : {"raise", "ignore"}, default "raise"
            What deleting an edge that is not there, or has expired, does.
        time : one time, or one for each event
            Numbers, datetimes or datetime64, which never go back. A date without a zone is in UTC. Only a `window`
            reads them.
        """
        ignore_missing = ignores_missing(missing)
        source, target = listed_ends(source, target, WINDOW_EVENT_BYTES if self._window else EVENT_BYTES)
        time = time if self._window else None
        source, target, op, time = matched_by_index("edge", source=source, target=target, op=op, time=time)
        events = self._graph.check_events(source, target, op)
        count = len(events.inserts)
        with self._noting_progress(count):
            if window := self._window:
                return window.leap_over(events, time) or window.apply(events, as_times(time, count), ignore_missing)
            return self._graph.apply(events, ignore_missing)

    @contextlib.contextmanager
    def _noting_progress(self, count: int) -> Iterator[None]:
        """Add a note to an exception that says how many of a call's `count` events are held."""
        first = self.n_events
        try:
            yield
        except EventError:  # it says so itself
            raise
        except BaseException as error:
            held = self.n_events - first
            error.add_note(f"DynamicCloseness holds the first {held:,} of this call's {count:,} events")
            raise

    def replay(
        self,
        events: Iterable[Event | Insertions | None],
        *,
        every: int = 1,
        missing: str = "raise",
        around_batch: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext,
    ) -> Iterator[Update]:
        """Apply a stream of events as it is read, and yield whenever the scores are worth a look.

        Nothing is applied but by iterating. Events go in batches that fit the memory limit, however long the stream.
        A bad event is an `InputError` with its `row` in the stream and its `line`; all before it have been applied.

        Parameters
        ----------
        events : iterable
            Each has the fields ``line``, ``source``, ``target``, ``inserts`` and ``time``. A None among them says that
            the stream is about to wait.
        every : int, default 1
            Yield after each so many events, and also at each None and after the last event. Larger is far faster.
        missing : {"raise", "ignore"}, default "raise"
            As in `apply`.
        around_batch : callable, optional
            Returns a context manager in which to apply one batch, for example one that holds signals back.

        Yields
        ------
        Update
            What was done since the last yield.
        """
        ignores_missing(missing)

        def apply_batch(source: Any, target: Any, inserts: Any, time: Any) -> Update:
            with around_batch():
                return self.apply(source, target, inserts, missing, time=time)

        every = positive_integer(every, "every")
        events = events.in_runs(every) if hasattr(events, "in_runs") else events
        return Replay(apply_batch).run(events, every)

    def follow(self, changes: "Changes") -> Update:
        """Catch up with a `GraphStore`, given the `Snapshot.changes_since` the snapshot that this object is at.

        It is two steps: the edges and the new vertices, and then the removed vertices.
        """
        if not hasattr(changes, "added_vertices"):
            raise TypeError(f"changes must be what changes_since gives, not {type(changes).__name__}")
        if self._window or changes.directed != self.directed:
            raise ValueError("following a store needs snapshots that are as directed as this graph, and no window")
        added = changes.added_vertices  # a loop adds its vertex, and is not kept
        source, target = joined(added, changes.source), joined(added, changes.target)
        update = self.apply(source, target, np.append(np.ones(len(added), np.bool_), changes.inserts))
        removed = changes.removed_vertices
        return update.plus(self.remove_vertices(removed)) if len(removed) else update

    def remove_vertices(self, labels: Any) -> Update:
        """Remove vertices with their edges, all or none. The other labels keep their order."""
        self.compact()
        removed = np.zeros(self._graph.state.n, np.bool_)
        removed[indices_of(self._graph.index, labels, "labels")] = True
        try:
            return self._graph.remove_vertices(removed)
        finally:
            if self._window:
                with uninterrupted():
                    self._window.forget_removed()

    def compact(self) -> None:
        """Free the vertices that have left the window. It also happens by itself, now and then, and in `save`.

        Until then, `harmonic` may differ from a recomputation in its last bits, since its fixed point follows the
        number of vertices that are held.
        """
        if self._window:
            self._window.compact()

    def close(self) -> None:
        """Free the copies of the graph on workers or a GPU, as the end of a ``with`` block does.

        The object stays usable: the next large search makes new copies.
        """
        self._graph.state.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> tuple[NDArray[Any], dict[str, Any], dict[str, NDArray[Any]]]:
        if self._window and not self._graph.client_is_closed:  # compacting may search, and saving must always work
            self.compact()
        header, arrays = self._graph.stored()
        if self._window:
            fields, arrays["window"] = self._window.stored()
            header |= fields
        return self._graph.index.labels.copy(), header, arrays

    def __setstate__(self, state: tuple[NDArray[Any], dict[str, Any], Mapping[str, NDArray[Any]]]) -> None:
        labels, header, arrays = state
        self._graph = LabelledGraph.restore(labels, header, arrays)
        fields = header.get("window")
        self._window = None if fields is None else Window.restore(self._graph, fields, arrays["window"])

    def save(self, path: File) -> None:
        """Write the graph, its scores and any window, whole or not at all, as an ``.npz`` archive with no pickle."""
        labels, header, arrays = self.__getstate__()
        if "window" in arrays:
            arrays["window"] = pack_ids(arrays["window"])
        FORMAT.write(path, header, labels=pack_ids(labels), **arrays)

    @classmethod
    def load(
        cls,
        path: File,
        *,
        window: SpanLike | Literal[False] | None = None,
        device: str | None = None,
        client: "Client | None" = None,
    ) -> Self:
        """Read what `save` wrote, without searching again.

        By default, a saved window goes on. `window` shortens it from the next event on, or starts one where there was
        none; False drops it, and its edges then stay. It cannot grow, since what has expired is gone.
        """
        span = None if window is None or window is False else as_span(window, "window")
        restored = cls.__new__(cls)
        with FORMAT.reading(path) as (header, archive):
            arrays = dict(archive)
            if "window" in arrays:
                arrays["window"] = unpack_ids(arrays["window"])
            restored.__setstate__((unpack_ids(arrays["labels"]), header, arrays))
        current(device=device, client=client)  # checks them
        restored._graph.placement = {"device": device, "client": client}

        if window is False:
            restored._window = None
        elif span and not restored._window:
            restored._window = restored._new_window(span)
        elif span and restored._window:
            saved = restored._window.times.span
            if span.length > saved.length:
                problem = f"{name_of(path)}: was saved with "
                raise InputError(problem, Option("window", str(saved)), ", and that cannot grow")
            restored._window.times.span = span
        return restored
