"""A graph with every vertex's sums, kept through a stream of changes.

Filtering an edge needs the graph but not the sums. So the graph may run one change ahead of them, while that change's
searches are still out. Whatever stops a stream, the graph is taken back to the last change that the sums hold.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from coresift.dispatch.interrupts import uninterrupted
from coresift.dispatch.settings import Settings
from coresift.graph.distances import hop_sums, unit_for
from coresift.graph.dynamic.filters import Filters, Plan, Planner, Search, Update
from coresift.graph.dynamic.replica import Feed
from coresift.graph.search import seconds_of
from coresift.kernels.bfs import NO_VERTICES, Adjacency, Tick
from coresift.kernels.bfs.host import order, pairs, rows
from coresift.kernels.bfs.host.lists import Lists
from coresift.kernels.types import I64Array, Vertices

BYTES_PER_VERTEX, BYTES_PER_ARC = 400, 24  # with the arrays of all searches, and a copy for the batched ones
HUBS_FIRST_VERTICES = 2**16  # their masks fit L2, so in a small world equal degrees gain more than nearness
SHORTEST_LOG, ARCS_PER_LOGGED = 4096, 16  # a longer log takes more memory than sending the graph again

# One core's seconds, as counted.
CHANGE_SECONDS = 1e-4
REACH_SECONDS = 1.5e-9  # for each arc of a vertex that a narrow search reaches
PAIR_SECONDS = 2e-9  # for each source and target of a batched search
REBUILD_SECONDS = 6e-8  # for each arc and vertex
COMPRESSED_SHARE = 0.7  # of the searches of an undirected graph, which its twins leave

_NO_CREDIT = NO_VERTICES, np.empty(0, np.int64), np.empty((0, 3), np.int64)


class Change(NamedTuple):
    """An edge that comes or goes, between labels' places. With `u` equal to `v`, only vertices come."""

    u: int
    v: int
    present: bool
    events: int
    """How many events the graph has had after this one."""
    n: int
    """And how many vertices."""


class _Step(NamedTuple):
    plan: Plan
    feed: Feed | None
    version: int


class _Gate:
    """Holds a helper thread off the graph. An interrupt while it is started or joined leaves it running."""

    def __init__(self) -> None:
        self._lock, self._closed = threading.Lock(), False

    def admit(self, work: Callable[[Change, Settings], _Step], change: Change, settings: Settings) -> _Step | None:
        with self._lock:
            return None if self._closed else work(change, settings)

    def close(self) -> None:
        """Admit no more work, and wait for any that has begun."""
        self._closed = True
        with self._lock:
            pass


class Ledger:
    """Inside, vertices are numbered by nearness, and later ones keep the places of their labels."""

    def __init__(self, graph: Adjacency, sums: I64Array, events: int, filters: Filters) -> None:
        """A vertex's `sums` are over what it reaches by the forward arcs."""
        near = order.locality_order(graph) if graph.n else order.forest(graph)
        if 0 < graph.n <= HUBS_FIRST_VERTICES and near.depth.mean() < order.DEEP:
            near = near._replace(
                vertices=near.vertices[np.argsort(-graph.forward.degrees[near.vertices], kind="stable")]
            )
        self._labels_at, self._place = near.vertices, rows.inverse(near.vertices)
        self.lists = Lists(rows.renumbered(graph, near.vertices, self._place, graph.weight))
        self._sums, self._progress, self.filters = (
            sums.T.take(near.vertices, axis=0),
            np.array([events, graph.n]),
            filters,
        )
        self.unit, self._size = unit_for(graph.n), graph.n * (self.lists.arcs + graph.n)
        self._seconds = float(seconds_of(graph, near).sum()) if graph.n else 0.0
        self._change_seconds = CHANGE_SECONDS + REACH_SECONDS * (self.lists.arcs + graph.n)
        self._planner: Planner | None = None
        self._feed: Feed | None = None

    @classmethod
    def computed(cls, graph: Adjacency, events: int, filters: Filters, settings: Settings) -> "Ledger":
        return cls(graph, hop_sums(graph, np.arange(graph.n, dtype=np.uint32), settings, True), events, filters)

    @property
    def events(self) -> int:
        return int(self._progress[0])

    @property
    def n(self) -> int:
        return int(self._progress[1])

    def _inside(self, places: Vertices) -> Vertices:
        inside, old = places.copy(), places < len(self._place)
        inside[old] = self._place[places[old]]
        return inside

    def _inside_one(self, place: int) -> int:
        return int(self._place[place]) if place < len(self._place) else place

    def has(self, tails: Vertices, heads: Vertices) -> np.ndarray:
        return self.lists.has(self._inside(tails), self._inside(heads))

    def has_one(self, u: int, v: int) -> bool:
        ends = np.array([self._inside_one(u), self._inside_one(v)], np.uint32)
        return bool(self.lists.has(ends[:1], ends[1:])[0])

    def sums(self, row: int) -> I64Array:
        return np.append(self._sums[self._place, row], self._sums[len(self._place) : self.n, row])

    def has_edges(self) -> np.ndarray:
        """Return whether each vertex has an edge, in or out."""
        inside = (self.lists.graph.forward.degrees > 0) | (self.lists.graph.backward.degrees > 0)
        return np.append(inside[self._place], inside[len(self._place) : self.n])

    def all_sums(self) -> I64Array:
        return np.stack([self.sums(row) for row in range(3)])

    def edges(self) -> tuple[Vertices, Vertices]:
        """Return the ends of the edges, as places of labels. An undirected one comes once, from its lower end."""
        forward = rows.compacted(self.lists.graph).forward
        outside = np.append(self._labels_at, np.arange(len(self._place), len(forward.begin), dtype=np.uint32))
        tails, heads = np.repeat(outside, forward.degrees), outside[forward.targets]
        return (tails, heads) if self.lists.graph.directed else (tails[tails < heads], heads[tails < heads])

    def note(self, events: int) -> None:
        """Count events that changed nothing."""
        self._progress[0] = events

    def recompute_seconds(self, n: int, more_arcs: int = 0) -> float:
        size = self.lists.arcs + more_arcs + n
        searches = self._seconds * n * size / max(self._size, 1) if self._size else 4e-12 * n * size
        return (
            searches * (1 if self.lists.graph.directed else COMPRESSED_SHARE)
            + REBUILD_SECONDS * size
            + 10 * CHANGE_SECONDS
        )

    def _search_seconds(self, search: Search, n: int) -> float:
        sources, targets = (len(side.vertices) for side in search.pairs[:2])
        share = sources * (n if search.within is None else min(len(search.within), n)) / n**2
        return self.recompute_seconds(n) / COMPRESSED_SHARE * share + sources * targets * PAIR_SECONDS

    def _set(self, u: int, v: int, present: bool) -> None:
        self.lists.set(u, v, present)
        if self._planner:
            self._planner.note(u, v)
        if feed := self._feed:
            feed.log.append((u, v, present))
            if len(feed.log) > max(SHORTEST_LOG, self.lists.arcs // ARCS_PER_LOGGED):
                self._feed = None

    def _filter(self, change: Change, settings: Settings) -> _Step:
        """Make the change in the graph, and do all for it but the large searches."""
        u, v = self._inside_one(change.u), self._inside_one(change.v)
        if u == v:
            return _Step(Plan([], [], Update(), 0), None, 0)
        if self._planner is None:
            self._planner = Planner(self.lists, self.filters, self.unit)
        if not change.present:
            self._set(u, v, False)
        plan = self._planner.plan(u, v, change.n)
        if plan.searches and (self._feed is None or self._feed.settings != settings):
            self._feed = Feed(self.lists.graph, settings, self.recompute_seconds(change.n))
        step = _Step(plan, self._feed, len(self._feed.log) if self._feed else 0)
        if change.present:
            self._set(u, v, True)
        return step

    def follow(self, changes: Sequence[Change], settings: Settings, advance: Tick) -> tuple[Update, int]:
        """Make changes for as long as that is cheaper than recomputing. Return what was done, and how many were."""
        self.lists.reserve(n := changes[-1].n)
        if (missing := self.lists.graph.n - len(self._sums)) > 0:
            self._planner, self._sums = None, np.pad(self._sums, ((0, missing), (0, 0)))
        counts, done, gate = Update(), 0, _Gate()
        ahead: Future[_Step | None] | None = None
        try:
            for done, change in enumerate(changes):
                left = len(changes) - done - 1
                afresh = self.recompute_seconds(n, left) if self.filters.recompute else np.inf
                if (spare := afresh - left * self._change_seconds) < 0:
                    break
                step = ahead.result() if ahead else self._filter(change, settings)
                assert step is not None
                ahead, seconds = None, [self._search_seconds(search, change.n) for search in step.plan.searches]
                if sum(seconds) > spare:
                    break
                if seconds and left:
                    with ThreadPoolExecutor(1, "coresift") as helper:
                        ahead = helper.submit(gate.admit, self._filter, changes[done + 1], settings)
                        self._search(step, seconds)
                elif seconds:
                    self._search(step, seconds)
                first, second, *_ = *step.plan.credits, _NO_CREDIT, _NO_CREDIT
                sign = 1 if change.present else -1
                pairs.book(self._sums, sign, first, second, self._progress, change.events, change.n)
                counts = counts.plus(step.plan.counts)
                self._learn(step.plan.reached, sum(seconds), change.n)
                advance(1)
            else:
                return counts, len(changes)
            self._take_back(changes[done : done + 2])  # not in a `finally`, where an interrupt would cut it short
            return counts, done
        except BaseException:
            with uninterrupted():
                gate.close()
                if self._feed:
                    self._feed.close()
                self._planner = self._feed = None
                self._take_back(changes[done : done + 2])
            raise

    def _search(self, step: _Step, seconds: list[float]) -> None:
        assert step.feed is not None
        for search, each in zip(step.plan.searches, seconds, strict=True):
            step.feed.search(search, step.version, self.unit, each)

    def _take_back(self, changes: Sequence[Change]) -> None:
        """Undo those that the sums do not hold. It does no harm if one was never made, or is already undone."""
        for change in reversed(changes):
            if change.events > self.events and change.u != change.v:
                self._set(self._inside_one(change.u), self._inside_one(change.v), not change.present)

    def _learn(self, reached: int, seconds: float, n: int) -> None:
        """Keep a running mean of the cost of a change."""
        seconds += CHANGE_SECONDS + REACH_SECONDS * reached * (self.lists.arcs / n + 1)
        self._change_seconds += (seconds - self._change_seconds) / 8
