"""A graph with every vertex's sums of distances, kept exact through a sequence of changes.

Each change is planned by `filters`, has its large searches run by `replica`, and is then added to the sums. Planning
needs the graph but not the sums, so a helper thread plans the next change while the searches of this one run. The graph
may thus be ahead of the sums.
Invariant: whatever stops a sequence, the graph is taken back to the last change that the sums hold.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.dispatch.interrupts import uninterrupted
from coresift.dispatch.settings import Settings
from coresift.graph.distances import hop_sums, unit_for
from coresift.graph.dynamic.changes import Change
from coresift.graph.dynamic.filters import Filters, LargeSearch, Planner, Update, UpdatePlan
from coresift.graph.dynamic.replica import ChangeLog
from coresift.graph.search import source_seconds
from coresift.kernels.bfs import NO_VERTICES, Adjacency, Tick
from coresift.kernels.bfs.host import order, pairs, rows
from coresift.kernels.bfs.host.mutable import MutableGraph
from coresift.kernels.types import I64Array, Vertices

BYTES_PER_VERTEX, BYTES_PER_ARC = 400, 24  # with the arrays of all searches, and a copy for the batched ones
HUBS_FIRST_VERTICES = 2**16  # so many masks fit L2, so in a small world equal degrees gain more than nearness
MIN_LOG_LIMIT, ARCS_PER_LOG_ENTRY = 4096, 16  # a longer log takes more memory than sending the graph again

# The model, in seconds of one core, by which updating is weighed against recomputing.
CHANGE_SECONDS = 1e-4  # for any change, however little it affects
REACH_SECONDS = 1.5e-9  # for each arc of a vertex that a narrow search reaches
PAIR_SECONDS = 2e-9  # for each source and target of a batched search
REBUILD_SECONDS = 6e-8  # for each arc and vertex
START_SECONDS = 10 * CHANGE_SECONDS  # for any recomputation, however small
GUESSED_SEARCH_SECONDS = 4e-12  # for each source and arc, if the graph began empty and so gave no estimate
COMPRESSED_SHARE = 0.7  # of the searches of an undirected graph, which its twins leave
AVERAGED_CHANGES = 8  # about so many of the latest make up the running mean of a change's cost

_NO_CREDIT = pairs.Credit(NO_VERTICES, np.empty(0, np.int64), np.empty((0, 3), np.int64))


class _PlannedChange(NamedTuple):
    """A plan, and the version of the graph on which its searches must run."""

    plan: UpdatePlan
    log: ChangeLog | None
    version: int


class _Gate:
    """Keeps the helper thread off the graph after an interrupt, which may have left that thread running unseen."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._closed = False

    def admit(
        self, work: Callable[[Change, Settings], _PlannedChange], change: Change, settings: Settings
    ) -> _PlannedChange | None:
        with self._lock:
            return None if self._closed else work(change, settings)

    def close(self) -> None:
        """Admit no more work, and wait for any that has begun."""
        self._closed = True
        with self._lock:
            pass


class FarnessState:
    """A mutable graph, and each vertex's sums over what it reaches by the forward arcs.

    Callers name a vertex by the index of its label. Inside, the first vertices are renumbered for locality, and those
    that come later keep their index.
    """

    def __init__(self, graph: Adjacency, sums: I64Array, events: int, filters: Filters) -> None:
        locality = order.locality_order(graph) if graph.n else order.forest(graph)
        self._old_index = locality.vertices
        if 0 < graph.n <= HUBS_FIRST_VERTICES and locality.depth.mean() < order.DEEP:
            self._old_index = self._old_index[np.argsort(-graph.forward.degrees[self._old_index], kind="stable")]
        self._new_index = rows.inverse(self._old_index)
        self.mutable = MutableGraph(rows.renumber(graph, self._old_index, self._new_index, graph.weight))
        self._sums = sums.T.take(self._old_index, axis=0)
        self._progress = np.array([events, graph.n])  # an array, so that `pairs.commit` can write it with the sums
        self.filters = filters
        self.unit = unit_for(graph.n)

        self._first_work = graph.n * (self.mutable.arcs + graph.n)
        self._first_seconds = float(source_seconds(graph, locality).sum()) if graph.n else 0.0
        self._change_seconds = CHANGE_SECONDS + REACH_SECONDS * (self.mutable.arcs + graph.n)
        self._planner: Planner | None = None
        self._log: ChangeLog | None = None

    @classmethod
    def compute(cls, graph: Adjacency, events: int, filters: Filters, settings: Settings) -> "FarnessState":
        """Start from a search from every vertex."""
        return cls(graph, hop_sums(graph, np.arange(graph.n, dtype=np.uint32), settings, True), events, filters)

    @property
    def events(self) -> int:
        """The number of events that the sums hold."""
        return int(self._progress[0])

    @events.setter
    def events(self, events: int) -> None:
        self._progress[0] = events

    @property
    def n(self) -> int:
        return int(self._progress[1])

    def _inner(self, vertices: Vertices) -> Vertices:
        """Turn indices of labels into the numbers used inside."""
        inner = vertices.copy()
        renumbered = vertices < len(self._new_index)
        inner[renumbered] = self._new_index[vertices[renumbered]]
        return inner

    def _inner_one(self, v: int) -> int:
        return int(self._new_index[v]) if v < len(self._new_index) else v

    def has_edges(self, tails: Vertices, heads: Vertices) -> NDArray[np.bool_]:
        return self.mutable.has(self._inner(tails), self._inner(heads))

    def has_edge(self, u: int, v: int) -> bool:
        ends = np.array([self._inner_one(u), self._inner_one(v)], np.uint32)
        return bool(self.mutable.has(ends[:1], ends[1:])[0])

    def sums(self, row: int) -> I64Array:
        """Return `REACHED`, `TOTAL` or `HARMONIC` of all vertices, in the order of their labels."""
        return np.append(self._sums[self._new_index, row], self._sums[len(self._new_index) : self.n, row])

    def all_sums(self) -> I64Array:
        return np.stack([self.sums(row) for row in range(3)])

    def connected(self) -> NDArray[np.bool_]:
        """Return whether each vertex has an edge, in or out."""
        graph = self.mutable.graph
        connected = (graph.forward.degrees > 0) | (graph.backward.degrees > 0)
        return np.append(connected[self._new_index], connected[len(self._new_index) : self.n])

    def edges(self) -> tuple[Vertices, Vertices]:
        """Return the tails and heads of the edges. An undirected one comes once, from its lower end."""
        forward = rows.compact(self.mutable.graph).forward
        outer = np.append(self._old_index, np.arange(len(self._old_index), len(forward.begin), dtype=np.uint32))
        tails, heads = np.repeat(outer, forward.degrees), outer[forward.targets]
        return (tails, heads) if self.mutable.graph.directed else (tails[tails < heads], heads[tails < heads])

    def apply(self, changes: Sequence[Change], settings: Settings, advance: Tick) -> tuple[Update, int]:
        """Make changes while that is cheaper than recomputing. Return the counts, and how many were made."""
        n = changes[-1].n
        self._reserve(n)
        counts = Update()
        done = 0
        gate = _Gate()
        ahead: Future[_PlannedChange | None] | None = None
        try:
            for done, change in enumerate(changes):
                left = len(changes) - done - 1
                recompute_seconds = self._recompute_seconds(n, left) if self.filters.recompute else np.inf
                spare_seconds = recompute_seconds - left * self._change_seconds
                if spare_seconds < 0:
                    break
                planned = ahead.result() if ahead else self._plan(change, settings)
                assert planned is not None
                ahead = None
                seconds = [self._search_seconds(search, change.n) for search in planned.plan.searches]
                if sum(seconds) > spare_seconds:
                    break
                if seconds and left:
                    with ThreadPoolExecutor(1, "coresift") as helper:
                        ahead = helper.submit(gate.admit, self._plan, changes[done + 1], settings)
                        self._search(planned, seconds)
                elif seconds:
                    self._search(planned, seconds)
                self._commit(change, planned.plan)
                counts = counts.plus(planned.plan.counts)
                self._record_cost(planned.plan.reached, sum(seconds), change.n)
                advance(1)
            else:
                return counts, len(changes)
            self._take_back(changes[done : done + 2])  # not in a `finally`, where an interrupt would cut it short
            return counts, done
        except BaseException:
            with uninterrupted():
                gate.close()
                self.close()
                self._planner = None
                self._take_back(changes[done : done + 2])
            raise

    def close(self) -> None:
        """Free the graph's replicas. The next large search makes new ones."""
        if self._log:
            self._log.close()
        self._log = None

    def _reserve(self, n: int) -> None:
        """Make sure that the graph and the sums have space for `n` vertices."""
        self.mutable.reserve(n)
        missing = self.mutable.graph.n - len(self._sums)
        if missing > 0:
            self._planner = None  # its arrays are too short now
            self._sums = np.pad(self._sums, ((0, missing), (0, 0)))

    def _set_edge(self, u: int, v: int, present: bool) -> None:
        """Add or remove an edge, and tell the planner and the log."""
        self.mutable.set(u, v, present)
        if self._planner:
            self._planner.edge_changed(u, v)
        log = self._log
        if log:
            log.entries.append((u, v, present))
            if len(log.entries) > max(MIN_LOG_LIMIT, self.mutable.arcs // ARCS_PER_LOG_ENTRY):
                self._log = None

    def _plan(self, change: Change, settings: Settings) -> _PlannedChange:
        """Make the change in the graph, and do all for it but the large searches."""
        u, v = self._inner_one(change.u), self._inner_one(change.v)
        if u == v:
            return _PlannedChange(UpdatePlan([], [], Update(), 0), None, 0)
        if self._planner is None:
            self._planner = Planner(self.mutable, self.filters, self.unit)
        # Plans are made on the graph without the edge: after a deletion, and before an insertion.
        if not change.present:
            self._set_edge(u, v, False)
        plan = self._planner.plan(u, v, change.n)
        if plan.searches and (self._log is None or self._log.settings != settings):
            self._log = ChangeLog(self.mutable.graph, settings, self._recompute_seconds(change.n))
        planned = _PlannedChange(plan, self._log, len(self._log.entries) if self._log else 0)
        if change.present:
            self._set_edge(u, v, True)
        return planned

    def _search(self, planned: _PlannedChange, seconds: list[float]) -> None:
        assert planned.log is not None
        for search, search_seconds in zip(planned.plan.searches, seconds, strict=True):
            planned.log.search(search, planned.version, self.unit, search_seconds)

    def _commit(self, change: Change, plan: UpdatePlan) -> None:
        """Add a finished plan to the sums."""
        first, second = [*plan.credits, _NO_CREDIT, _NO_CREDIT][:2]
        sign = 1 if change.present else -1
        pairs.commit(self._sums, sign, first, second, self._progress, change.events, change.n)

    def _take_back(self, changes: Sequence[Change]) -> None:
        """Undo the changes that the sums do not hold. It does no harm if one was never made, or is already undone."""
        for change in reversed(changes):
            if change.events > self.events and change.u != change.v:
                self._set_edge(self._inner_one(change.u), self._inner_one(change.v), not change.present)

    def prefers_recomputing(self, n_changes: int, n: int, n_edges: int) -> bool:
        """Say whether so many changes would cost more than starting afresh, on the graph that they lead to."""
        more_arcs = n_edges * (2 - self.mutable.graph.directed) - self.mutable.arcs
        return self.filters.recompute and n_changes * self._change_seconds > self._recompute_seconds(n, more_arcs)

    def _recompute_seconds(self, n: int, more_arcs: int = 0) -> float:
        """Estimate the time to start afresh with `n` vertices, by scaling the estimate for the first graph."""
        size = self.mutable.arcs + more_arcs + n
        if self._first_work:
            searches = self._first_seconds * n * size / self._first_work
        else:
            searches = GUESSED_SEARCH_SECONDS * n * size
        if not self.mutable.graph.directed:
            searches *= COMPRESSED_SHARE
        return searches + REBUILD_SECONDS * size + START_SECONDS

    def _search_seconds(self, search: LargeSearch, n: int) -> float:
        """Estimate the time of a large search, as its share of a recomputation without compression."""
        sources = len(search.pairs.sources.vertices)
        targets = len(search.pairs.targets.vertices)
        searched = n if search.block is None else min(len(search.block), n)
        share = sources * searched / n**2
        return self._recompute_seconds(n) / COMPRESSED_SHARE * share + sources * targets * PAIR_SECONDS

    def _record_cost(self, reached: int, seconds: float, n: int) -> None:
        """Update the running mean of a change's cost, from its narrow searches' reach and its large ones' seconds."""
        seconds += CHANGE_SECONDS + REACH_SECONDS * reached * (self.mutable.arcs / n + 1)
        self._change_seconds += (seconds - self._change_seconds) / AVERAGED_CHANGES
