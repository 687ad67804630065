"""Runs large searches on a device or on workers, each of which keeps a replica of the graph and gets only its changes.

The replicas are the ranks of a group that answers requests. A rank starts from a base graph and the changes that were
sent so far, so one that replaces a lost rank needs nothing else. A *version* of the graph is a number of changes.
"""

import contextlib
import weakref
from typing import Literal, NamedTuple

import numpy as np

from coresift.dispatch import open_executor
from coresift.dispatch.communicator import Communicator
from coresift.dispatch.groups import Group, Server
from coresift.dispatch.parts import Recipe
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import Executor, SerialExecutor
from coresift.graph.distances import reversed_arcs
from coresift.graph.dynamic.filters import LargeSearch
from coresift.graph.search import GPU_BYTES_PER_VERTEX
from coresift.kernels import bfs
from coresift.kernels.bfs import BATCH, Adjacency, EdgeSide
from coresift.kernels.bfs.host import rows
from coresift.kernels.bfs.host.mutable import MutableGraph
from coresift.kernels.hardware import Hardware
from coresift.kernels.jobs import JOBS_PER_THREAD
from coresift.kernels.types import I64Array, Vertices

LogEntry = tuple[int, int, bool]
"""The ends of an edge, and whether it came."""

SideChanges = tuple[I64Array, I64Array]
"""What `bfs.Searcher.shortcuts` returns: the changes of the sources' classes, and of the targets'."""

SearcherKind = Literal["forward", "backward", "block"]

COPIED_SHARE = 0.5  # of the graph. A smaller block is searched in a copy of its own; a larger one gains too little
TYPICAL_SHARE = 0.1  # of a recomputation: the size of job for which the device is chosen
TYPICAL_SEARCHES = 100  # that a group answers, and that share the cost of starting it
GPU_BYTES_PER_SOURCE = 100  # its sums, its classes and their changes


class _Request(NamedTuple):
    """A `LargeSearch`, as all ranks get it."""

    sources: list[EdgeSide]
    """Those of each rank."""
    targets: EdgeSide
    backward: bool
    block: Vertices | None
    unit: int
    changes: list[LogEntry]
    """From the graph of the last request to the one that is to be searched."""


class _CachedSearcher(NamedTuple):
    searcher: bfs.Searcher
    graph: Adjacency
    """What it was made from. Once the replica has other arrays, it is stale."""
    changed: set[int]
    """The vertices whose rows have changed since its last search."""


class _Replica:
    """A rank's copy of the graph, with a searcher for each direction."""

    def __init__(self, base: Adjacency, hardware: Hardware) -> None:
        self._mutable = MutableGraph(base)
        self._hardware = hardware
        self._searchers: dict[SearcherKind, _CachedSearcher] = {}
        self._gpu_bytes: dict[SearcherKind, int] = {}

    def change(self, changes: list[LogEntry]) -> None:
        for u, v, present in changes:
            self._mutable.reserve(max(u, v) + 1)
            self._mutable.set(u, v, present)
            for cached in self._searchers.values():
                cached.changed.update((u, v))

    def search(self, sources: EdgeSide, request: _Request, executor: SerialExecutor) -> SideChanges:
        """Search from some of a request's sources, on the rank's threads."""
        count = len(sources.vertices)
        if not count:
            return np.zeros((0, 3), np.int64), np.zeros((len(request.targets.counts), 3), np.int64)
        self._mutable.reserve(int(max(sources.vertices.max(), request.targets.vertices.max())) + 1)
        searcher, sources, targets = self._prepare(sources, request)
        cuts = _cuts(count, JOBS_PER_THREAD * executor.threads if executor.concurrent_kernels > 1 else 1)
        found: dict[int, SideChanges] = {}

        def search_part(i: int) -> None:
            part = sources.slice(cuts[i], cuts[i + 1])
            found[i] = searcher.shortcuts(part, targets, request.unit, lambda _: executor.tick(0))

        executor.spread(search_part, len(cuts) - 1)
        return _combine([found[i] for i in range(len(found))])

    def _prepare(self, sources: EdgeSide, request: _Request) -> tuple[bfs.Searcher, EdgeSide, EdgeSide]:
        """Return a searcher of the graph or of just the request's block, and both sides in its numbering."""
        graph = self._mutable.graph
        if request.block is None or len(request.block) > COPIED_SHARE * graph.n:
            kind: SearcherKind = "backward" if request.backward and graph.directed else "forward"
            self._evict_if_full(kind, graph, len(sources.vertices))
            return self._searcher(kind), sources, request.targets
        block, new_index = rows.induced_subgraph(graph, request.block)
        sources, targets = (side._replace(vertices=new_index[side.vertices]) for side in (sources, request.targets))
        self._evict_if_full("block", block, len(sources.vertices))
        return bfs.searcher(block, self._hardware), sources, targets

    def _evict_if_full(self, kind: SearcherKind, graph: Adjacency, sources: int) -> None:
        """Drop the other searchers, unless they fit on the GPU beside a search from so many `sources`.

        Each sizes its batches as if it were alone, and keeps the arrays of its widest.
        """
        if self._hardware.kind != "cuda":
            return
        batch_bytes = GPU_BYTES_PER_VERTEX * graph.n + GPU_BYTES_PER_SOURCE * BATCH
        needed = 2 * graph.nbytes + batch_bytes * (sources // BATCH + 2)
        self._gpu_bytes.pop("block", None)  # its searcher served one request only
        self._gpu_bytes[kind] = max(self._gpu_bytes.get(kind, 0), needed)
        if len(self._gpu_bytes) > 1 and sum(self._gpu_bytes.values()) > self._hardware.free_memory():
            self._searchers = {other: cached for other, cached in self._searchers.items() if other == kind}
            self._gpu_bytes = {kind: self._gpu_bytes[kind]}

    def _searcher(self, kind: SearcherKind) -> bfs.Searcher:
        """Return the searcher of one direction, brought up to date."""
        graph = self._mutable.graph
        if kind not in self._searchers or self._searchers[kind].graph is not graph:
            self._searchers.pop(kind, None)  # free its memory first
            searcher = bfs.searcher(reversed_arcs(graph) if kind == "backward" else graph, self._hardware)
            self._searchers[kind] = _CachedSearcher(searcher, graph, set())
        searcher, _, changed = self._searchers[kind]
        if changed:
            searcher.refresh(np.fromiter(changed, np.uint32))
            changed.clear()
        return searcher


def _cuts(sources: int, parts: int) -> list[int]:
    """Return the bounds of at most so many ranges of whole batches."""
    batches = -(-sources // BATCH)
    return sorted({min(batches * i // parts * BATCH, sources) for i in range(parts + 1)})


def _combine(parts: list[SideChanges]) -> SideChanges:
    """Put together the results of searches from different sources to the same targets."""
    source_changes, target_changes = zip(*parts, strict=True)
    return np.concatenate(source_changes), sum(target_changes[1:], target_changes[0])


def _answer_searches(
    earlier_changes: list[LogEntry], executor: SerialExecutor, comm: Communicator, base: Adjacency
) -> Server:
    """A rank. It answers with its own sources' changes, and the first also with the targets' changes from all."""
    replica = _Replica(base, comm.hardware)
    replica.change(earlier_changes)
    request: _Request = yield
    while True:
        replica.change(request.changes)
        source_changes, target_changes = replica.search(request.sources[comm.rank], request, executor)
        target_changes = comm.all_reduce(target_changes)
        request = yield source_changes, None if comm.rank else target_changes


class _Replicas:
    """The group that holds a graph's replicas. It takes in all workers once a search is worth sharing out."""

    def __init__(self, base: Adjacency, executor: Executor) -> None:
        self._executor = executor
        self._base = executor.broadcast(base)
        self.sent: list[LogEntry] = []
        """The changes in all requests that were answered."""
        self._group: Group | None = None
        self._size = 0

    def search(self, search: LargeSearch, changes: list[LogEntry], unit: int, seconds: float) -> None:
        """Make the `changes`, and then do as `ChangeLog.search`."""
        group, pairs = self._group_for(seconds), search.pairs
        shares, classes = zip(*_deal(pairs.sources, self._size), strict=True)
        with self._executor.progress(1):
            answers = group.ask(_Request(list(shares), pairs.targets, search.backward, search.block, unit, changes))
        self.sent += changes
        source_changes, target_changes = zip(*answers, strict=True)
        pairs.source_changes[np.concatenate(classes)] += np.concatenate(source_changes)
        pairs.target_changes[:] += target_changes[0]

    def _group_for(self, seconds: float) -> Group:
        size = self._executor.count_workers(TYPICAL_SEARCHES * seconds, TYPICAL_SEARCHES)
        # A small search goes to all ranks too, since those that are there already cost little.
        if self._group is None or (size > 1 and (size != self._size or self._group.is_crowded)):
            self._close_group()
            parts = [Recipe(list, self.sent) for _ in range(size)]  # run anew whenever the ranks are started
            self._group, self._size = self._executor.open_group(_answer_searches, parts, base=self._base), size
        return self._group

    def _close_group(self) -> None:
        if self._group is not None:
            self._group.close()
        self._group = None

    def close(self) -> None:
        with contextlib.closing(self._executor):
            self._close_group()


class ChangeLog:
    """A graph as it once was, and its changes since. Its replicas last until it is closed or collected."""

    def __init__(self, graph: Adjacency, settings: Settings, recompute_seconds: float) -> None:
        self._base = rows.compact(graph)
        self.settings = settings
        self.entries: list[LogEntry] = []
        self._recompute_seconds = recompute_seconds
        self._replicas: _Replicas | None = None

    def search(self, search: LargeSearch, version: int, unit: int, seconds: float) -> None:
        """Run a search on that version of the graph, and add to its pairs. It takes one core about `seconds`."""
        if self._replicas is None:
            gpu_bytes = 2 * self._base.nbytes + GPU_BYTES_PER_VERTEX * self._base.n
            typical_seconds = max(seconds, TYPICAL_SHARE * self._recompute_seconds)
            self._replicas = _Replicas(self._base, open_executor(self.settings, typical_seconds, gpu_bytes, ("bfs",)))
            weakref.finalize(self, self._replicas.close).atexit = False
        self._replicas.search(search, self.entries[len(self._replicas.sent) : version], unit, seconds)

    def close(self) -> None:
        """Free the replicas."""
        if self._replicas is not None:
            self._replicas.close()


def _deal(side: EdgeSide, ranks: int) -> list[tuple[EdgeSide, I64Array]]:
    """Divide all but a side's first vertex among ranks, and return a `_subset` for each, which may be empty.

    Near vertices share a batch. Near batches cost alike, so they go to the ranks in rotation.
    """
    ascending = 1 + np.argsort(side.vertices[1:])
    owners = np.arange(len(ascending)) // BATCH % ranks
    return [_subset(side, ascending[owners == rank]) for rank in range(ranks)]


def _subset(side: EdgeSide, indices: I64Array) -> tuple[EdgeSide, I64Array]:
    """Return some vertices of a side, and the indices that their classes have in the whole."""
    sizes = np.diff(side.bounds)[indices]
    bounds = np.append(0, np.cumsum(sizes))
    classes = np.repeat(side.bounds[indices] - bounds[:-1], sizes) + np.arange(bounds[-1])
    return EdgeSide(side.vertices[indices], side.depths[indices], bounds, side.counts[classes]), classes
