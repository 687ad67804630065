"""`DynamicCloseness`."""

import operator
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from coresift.data import ids
from coresift.data.archive import File, Format, expect, packed_ids, unpacked_ids
from coresift.data.graph import Graph, Weight, as_unweighted, indices_of, matched_by_index, require_vertices
from coresift.dispatch.progress import progress_bar
from coresift.dispatch.settings import Settings, current, flag
from coresift.graph.centrality import Farness
from coresift.graph.distances import Direction, is_inward, unit_for
from coresift.graph.dynamic import events
from coresift.graph.dynamic.filters import Filters, Update
from coresift.graph.dynamic.ledger import BYTES_PER_ARC, BYTES_PER_VERTEX, Change, Ledger
from coresift.kernels.bfs import HARMONIC, REACHED, TOTAL
from coresift.kernels.bfs.host import rows
from coresift.kernels.types import Vertices

if TYPE_CHECKING:
    from distributed import Client

FORMAT = Format("dynamic_closeness_format", 1, "a saved DynamicCloseness")

LISTING_BYTES = 32  # for each edge and vertex, while the edges are copied out
EVENT_BYTES = 200  # while a call's events are checked, which is before any is applied


class _State(NamedTuple):
    """The labels may run ahead of the ledger, whose `n` says how many count."""

    labels: ids.IdIndex
    ledger: Ledger


def _require(n: int, edges: int, settings: Settings) -> None:
    settings.require(BYTES_PER_VERTEX * n + 2 * BYTES_PER_ARC * edges, f"keeping {n:,} vertices and {edges:,} edges")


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
        Result arrays follow this order.
    graph : Graph
        A copy of the graph as it is now.
    n_vertices, n_edges : int
    n_events : int
        The events so far, those that changed nothing included.
    directed : bool
    direction : str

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
    """

    def __init__(
        self,
        g: Any,
        direction: Direction = "in",
        *,
        weight: Weight = "auto",
        levels: bool = True,
        smaller_side: bool = True,
        blocks: bool = True,
        twins: bool = True,
        recompute: bool = True,
        device: str | None = None,
        client: "Client | None" = None,
    ) -> None:
        graph = as_unweighted(g, weight, "DynamicCloseness")
        self._directed, self._inward, self._place = (
            graph.directed,
            is_inward(direction),
            {"device": device, "client": client},
        )
        self._filters = Filters._make(map(flag, (levels, smaller_side, blocks, twins, recompute), Filters._fields))
        self._start(graph.labels, *self._forward(graph._source, graph._target), 0)

    def _forward(self, source: Any, target: Any) -> tuple[Any, Any]:
        """Turn the ends of edges into those of the arcs that the sums follow, and back."""
        return (target, source) if self._inward and self._directed else (source, target)

    def _settings(self) -> Settings:
        settings = current(**self._place)
        if getattr(settings.client, "status", None) in ("closing", "closed"):
            raise RuntimeError(
                "the Dask client is closed; to go on, save this object, and load it with another client or with none"
            )
        return settings

    def _edges(self) -> tuple[Vertices, Vertices]:
        needed = LISTING_BYTES * (self.n_edges + self.n_vertices)
        current().require(needed, f"listing {self.n_edges:,} edges")
        return self._state.ledger.edges()

    def _start(self, labels: NDArray[Any], tails: Vertices, heads: Vertices, n_events: int) -> None:
        _require(len(labels), len(tails), settings := self._settings())
        graph = rows.from_edges(len(labels), tails, heads, self._directed)
        self._state = _State(ids.IdIndex(labels), Ledger.computed(graph, n_events, self._filters, settings))

    @property
    def labels(self) -> NDArray[Any]:
        return ids.read_only(self._index().labels)

    @property
    def n_vertices(self) -> int:
        return self._state.ledger.n

    @property
    def n_edges(self) -> int:
        return self._state.ledger.lists.arcs // (2 - self._directed)

    @property
    def n_events(self) -> int:
        return self._state.ledger.events

    @property
    def directed(self) -> bool:
        return self._directed

    @property
    def direction(self) -> Direction:
        return "in" if self._inward else "out"

    @property
    def graph(self) -> Graph:
        source, target = self._forward(*self._edges())
        turn = np.argsort(events.edge_keys(source, target, True))
        return Graph(self.labels.copy(), source[turn], target[turn], directed=self._directed)

    def __repr__(self) -> str:
        kind = f"directed, {self.direction}" if self._directed else "undirected"
        return f"<DynamicCloseness: {self.n_vertices:,} vertices, {self.n_edges:,} edges, {kind}>"

    def farness(self) -> Farness:
        """As `coresift.farness` of `graph`, in the order of `labels`."""
        return Farness(self._state.ledger.sums(TOTAL), self._state.ledger.sums(REACHED))

    def closeness(self, *, wf_improved: bool = True) -> NDArray[np.float64]:
        """As `coresift.closeness` of `graph`, in the order of `labels`."""
        return self.farness().closeness(self.n_vertices, wf_improved=flag(wf_improved, "wf_improved"))

    def harmonic(self) -> NDArray[np.float64]:
        """As `coresift.harmonic` of `graph`, in the order of `labels`."""
        return self._state.ledger.sums(HARMONIC) / self._state.ledger.unit

    def _index(self) -> ids.IdIndex:
        self._state.labels.truncate(self.n_vertices)
        return self._state.labels

    def _connected(self, looped: list[Any]) -> NDArray[np.bool_]:
        """Return whether each vertex has an edge, or is among those with a loop, which this object does not keep."""
        connected = self._state.ledger.has_edges()
        if looped:
            connected[indices_of(self._index(), looped, "looped")] = True
        return connected

    def _ids(self, values: Any, name: str) -> NDArray[Any]:
        """A fraction is a label only where some labels are floats, as those of a NetworkX graph may be."""
        try:
            return ids.as_array(values, name)
        except ValueError as error:
            labels = self.labels if self.labels.dtype == object and hasattr(error, "position") else ()
            if not any(isinstance(label, float | np.floating) for label in labels):
                raise
        return ids.as_objects(values, name)

    def _ends(self, u: Any, v: Any) -> tuple[NDArray[Any], list[int]]:
        given = np.concatenate([self._ids([u], "u"), self._ids([v], "v")])
        return given, self._index().find_as_spelled(given, "the edge", "vertex").tolist()

    def has_edge(self, u: Any, v: Any) -> bool:
        """Return whether the edge from `u` to `v` is there now. An unknown vertex has no edges."""
        places = self._ends(u, v)[1]
        return min(places) >= 0 and self._state.ledger.has_one(*self._forward(*places))

    def insert(self, u: Any, v: Any) -> Update:
        """Add an edge, and any new vertex. If the edge is there, nothing changes."""
        return self._one(u, v, True, "raise")

    def delete(self, u: Any, v: Any, *, missing: str = "raise") -> Update:
        """Remove an edge, and keep its vertices. One that is not there is an error, unless `missing` is "ignore"."""
        return self._one(u, v, False, missing)

    def _one(self, u: Any, v: Any, inserts: bool, missing: str) -> Update:
        (given, (a, b)), ledger = self._ends(u, v), self._state.ledger
        if min(a, b) < 0 or a == b or missing != "raise" or ledger.has_one(*self._forward(a, b)) == inserts:
            try:
                return self.apply(given[:1], given[1:], inserts, missing=missing)
            except events.EventError as error:
                raise ValueError(error.reason) from None
        return self._follow([Change(*self._forward(a, b), inserts, ledger.events + 1, ledger.n)], 1)

    def apply(self, source: Any, target: Any, op: Any, missing: str = "raise") -> Update:
        """Apply events in order. When that is cheaper, the scores are computed afresh after the last.

        All events are checked first, so a bad one changes nothing. After an interrupt, `n_events` and a note on the
        exception say how many are held.

        Parameters
        ----------
        source, target : sequences of labels
        op : one operation, or one for each event
            ``"insert"`` or ``"delete"``; or True or False, 1 or −1, 1 or 0, ``"+"`` or ``"-"``.
        missing : {"raise", "ignore"}, default "raise"
            What deleting an edge that is not there does.
        """
        if not isinstance(missing, str) or missing not in ("raise", "ignore"):
            raise ValueError(f"missing must be 'raise' or 'ignore', not {missing!r}")
        source, target = (list(ends) if isinstance(ends, Iterator) else ends for ends in (source, target))
        if count := operator.length_hint(source):
            current().require(EVENT_BYTES * count, f"checking {count:,} events in one call")
        source, target, op = matched_by_index(source=source, target=target, op=op)
        with events.naming_events():
            source, target = self._ids(source, "source"), self._ids(target, "target")
        if len(source) != len(target):
            raise ValueError(f"source has {len(source):,} ids, but target has {len(target):,}")
        inserts, index, ledger = events.as_operations(op, len(source)), self._index(), self._state.ledger
        given = ids.joined(source, target).reshape(2, -1).T.ravel()
        with events.naming_events(lambda place: place // 2):
            places = index.find_as_spelled(given, "an event", "vertex")
        if (unknown := places < 0).any():
            new = np.flatnonzero(unknown & np.repeat(inserts, 2))
            with events.naming_events(lambda place: new[place] // 2):
                index.extend(ids.distinct(given[new]))
            places[unknown] = index.find(given[unknown])
            require_vertices(len(index.labels), "the events")
        u, v = self._forward(*places.reshape(-1, 2).T)
        known, loops = np.minimum(u, v) >= 0, (u == v) & (u >= 0)
        there = np.zeros(len(u), np.bool_)
        there[known] = events.were_there(events.edge_keys(u, v, self._directed)[known], inserts[known], ledger.has)
        if missing == "raise" and (absent := ~inserts & ~there & ~loops).any():
            ends = given.reshape(-1, 2)[position := int(np.argmax(absent))].tolist()
            way = "from {!r} to {!r}" if self._directed else "between {!r} and {!r}"
            raise events.EventError(
                position, f"there is no edge {way.format(*ends)} to delete (missing='ignore' skips it)"
            )
        sizes = np.maximum.accumulate(np.append(ledger.n, np.where(inserts, np.maximum(u, v) + 1, 0)))
        table = np.column_stack([u, v, inserts, ledger.events + 1 + np.arange(len(u)), sizes[1:]])
        return self._follow(events.Changes(table[((inserts != there) & ~loops) | (np.diff(sizes) > 0)]), len(u))

    def _require_room(self, changes: Sequence[Change], settings: Settings) -> None:
        """A limit is for the whole graph at its largest, but free memory has to hold only the growth."""
        vertices, edges = changes[-1].n - self.n_vertices, events.most_edges_gained(changes)
        if settings.memory_limit and (vertices or edges):
            vertices, edges = vertices + self.n_vertices, edges + self.n_edges
        _require(vertices, edges, settings)

    def _follow(self, changes: Sequence[Change], count: int) -> Update:
        (index, ledger), settings = self._state, self._settings()
        first, counts, done = ledger.events, Update(), 0
        try:
            if len(changes) and unit_for(changes[-1].n) == ledger.unit:
                self._require_room(changes, settings)
                with progress_bar(len(changes), len(changes) > 1 and settings.progress) as advance:
                    counts, done = ledger.follow(changes, settings, advance)
            if done < len(changes):  # it is cheaper, or the fixed point of the harmonic sums has moved
                rest, n = changes[done:], changes[-1].n
                self._start(index.labels[:n], *events.after(*self._edges(), rest, self._directed), first + count)
                counts = counts.plus(Update(changes=events.edges_among(rest), searches=n, recomputed=True))
            self._state.ledger.note(first + count)
        except BaseException as error:
            error.add_note(
                f"DynamicCloseness holds the first {self.n_events - first:,} of this call's {count:,} events"
            )
            raise
        return counts._replace(events=count)

    def remove_vertices(self, labels: Any) -> Update:
        """Remove vertices with their edges, all or none. The other labels keep their order."""
        _require(self.n_vertices, self.n_edges, self._settings())  # the graph is built again
        (_, ledger), gone = self._state, np.zeros(self.n_vertices, np.bool_)
        gone[indices_of(self._index(), labels, "labels")] = True
        tails, heads = self._edges()
        lost, place, n = gone[tails] | gone[heads], np.cumsum(~gone, dtype=np.uint32) - np.uint32(1), int((~gone).sum())
        kept, count = (self.labels[~gone], place[tails[~lost]], place[heads[~lost]]), int(lost.sum())
        # The deletions run on a copy, so that an interrupt loses no edge.
        trial = Ledger(rows.from_edges(len(gone), tails, heads, self._directed), ledger.all_sums(), 0, self._filters)
        table = np.column_stack(np.broadcast_arrays(tails[lost], heads[lost], 0, np.arange(count) + 1, len(gone)))
        counts, done = Update(), 0
        if count and unit_for(n) == ledger.unit:
            counts, done = trial.follow(events.Changes(table), self._settings(), lambda _: None)
        if done < count or unit_for(n) != ledger.unit:
            self._start(*kept, ledger.events)
            return counts.plus(Update(changes=count - done, searches=n, recomputed=True))
        graph = rows.from_edges(n, *kept[1:], self._directed)
        self._state = _State(
            ids.IdIndex(kept[0]), Ledger(graph, trial.all_sums()[:, ~gone], ledger.events, self._filters)
        )
        return counts

    def _stored(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        source, target = self._forward(*self._edges())
        header = {"directed": self._directed, "direction": self.direction, "events": self.n_events}
        arrays = {"source": source, "target": target, "sums": self._state.ledger.all_sums()}
        return header | {"filters": self._filters._asdict()}, arrays

    def __getstate__(self) -> tuple[Any, ...]:
        return self.labels.copy(), *self._stored()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        labels, header, arrays = state
        source, target, sums = (arrays[name] for name in ("source", "target", "sums"))
        expect(
            labels.ndim == source.ndim == target.ndim == 1 and sums.shape == (3, len(labels)) and sums.dtype == np.int64
        )
        _require(len(labels), len(source), current())
        graph = Graph(labels, source, target, directed=header["directed"])
        self._directed, self._inward, self._place = graph.directed, is_inward(header["direction"]), {}
        self._filters = Filters._make(flag(header["filters"][name], name) for name in Filters._fields)
        simple = rows.from_edges(len(labels), *self._forward(source, target), self._directed)
        self._state = _State(ids.IdIndex(labels), Ledger(simple, sums, int(header["events"]), self._filters))

    def save(self, path: File) -> None:
        """Write the graph and its scores, whole or not at all, as a NumPy ``.npz`` archive with no pickle in it."""
        self._save(path, {}, {})

    def _save(self, path: File, more_header: dict[str, Any], more_arrays: dict[str, NDArray[Any]]) -> None:
        """Save with a caller's own fields, which `load` passes over."""
        header, arrays = self._stored()
        FORMAT.write(path, header | more_header, labels=packed_ids(self.labels), **arrays, **more_arrays)

    @classmethod
    def load(cls, path: File, *, device: str | None = None, client: "Client | None" = None) -> Self:
        """Read what `save` wrote, without searching again."""
        restored = cls.__new__(cls)
        with FORMAT.reading(path) as (header, archive):
            restored.__setstate__((unpacked_ids(archive["labels"]), header, archive))
        current(**(place := {"device": device, "client": client}))
        restored._place = place
        return restored
