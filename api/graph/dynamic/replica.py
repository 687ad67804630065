"""Runs large searches on a device or on workers, each of which keeps a replica of the graph and gets only its changes.

A replica's *version* is the number of logged changes that it holds. A job carries the changes that its worker should
still lack. If the worker lacks more, because it is new or was restarted, the job is sent again with the whole log.
"""

import threading
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from coresift.dispatch import open_executor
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
GPU_BYTES_PER_SOURCE = 100  # its sums, its classes and their changes


@dataclass(frozen=True)
class _Job:
    """One worker's part of a `LargeSearch`."""

    sources: EdgeSide
    targets: EdgeSide
    backward: bool
    block: Vertices | None
    unit: int
    first_change: int
    changes: list[LogEntry]
    """The log from `first_change` on, up to the graph that is to be searched."""

    def __len__(self) -> int:
        return len(self.sources.vertices)


class _CachedSearcher(NamedTuple):
    searcher: bfs.Searcher
    graph: Adjacency
    """What it was made from. Once the replica has other arrays, it is stale."""
    changed: set[int]
    """The vertices whose rows have changed since its last search."""


class _Replica:
    """A worker's copy of the graph, with a searcher for each direction."""

    def __init__(self, base: Adjacency, hardware: Hardware) -> None:
        self._mutable = MutableGraph(base)
        self._hardware = hardware
        self._version = 0
        self._lock = threading.Lock()
        self._searchers: dict[SearcherKind, _CachedSearcher] = {}
        self._gpu_bytes: dict[SearcherKind, int] = {}

    def search(self, job: _Job, executor: SerialExecutor) -> SideChanges | None:
        """Run a job on the worker's threads. Return None if this replica lacks changes from before the job's first."""
        with self._lock:
            if self._version < job.first_change:
                return None
            self._catch_up(job)
            searcher, sources, targets = self._prepare(job)
            cuts = _cuts(len(job), JOBS_PER_THREAD * executor.threads if executor.concurrent_kernels > 1 else 1)
            found: dict[int, SideChanges] = {}

            def search_part(i: int) -> None:
                part = sources.slice(cuts[i], cuts[i + 1])
                found[i] = searcher.shortcuts(part, targets, job.unit, lambda _: executor.tick(0))

            executor.spread(search_part, len(cuts) - 1)
        return _combine([found[i] for i in range(len(found))])

    def _catch_up(self, job: _Job) -> None:
        """Make the job's changes that this replica lacks."""
        for u, v, present in job.changes[self._version - job.first_change :]:
            self._mutable.reserve(max(u, v) + 1)
            self._mutable.set(u, v, present)
            for cached in self._searchers.values():
                cached.changed.update((u, v))
        self._version = job.first_change + len(job.changes)
        self._mutable.reserve(int(max(job.sources.vertices.max(), job.targets.vertices.max())) + 1)

    def _prepare(self, job: _Job) -> tuple[bfs.Searcher, EdgeSide, EdgeSide]:
        """Return a searcher of the graph or of just the job's block, and the job's sides in its numbering."""
        graph = self._mutable.graph
        if job.block is None or len(job.block) > COPIED_SHARE * graph.n:
            kind: SearcherKind = "backward" if job.backward and graph.directed else "forward"
            self._evict_if_full(kind, graph, len(job))
            return self._searcher(kind), job.sources, job.targets
        block, new_index = rows.induced_subgraph(graph, job.block)
        sources, targets = (side._replace(vertices=new_index[side.vertices]) for side in (job.sources, job.targets))
        self._evict_if_full("block", block, len(job))
        return bfs.searcher(block, self._hardware), sources, targets

    def _evict_if_full(self, kind: SearcherKind, graph: Adjacency, sources: int) -> None:
        """Drop the other searchers, unless they fit on the GPU beside a search from so many `sources`.

        Each sizes its batches as if it were alone, and keeps the arrays of its widest.
        """
        if self._hardware.kind != "cuda":
            return
        batch_bytes = GPU_BYTES_PER_VERTEX * graph.n + GPU_BYTES_PER_SOURCE * BATCH
        needed = 2 * graph.nbytes + batch_bytes * (sources // BATCH + 2)
        self._gpu_bytes.pop("block", None)  # its searcher served one job only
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


def _search(job: _Job, executor: SerialExecutor, replica: _Replica) -> SideChanges | None:
    return replica.search(job, executor)


class ChangeLog:
    """A graph as it once was, and its changes since. From those, a worker can build any later version."""

    def __init__(self, graph: Adjacency, settings: Settings, recompute_seconds: float) -> None:
        self._base = rows.compact(graph)
        self.settings = settings
        self.entries: list[LogEntry] = []
        self._recompute_seconds = recompute_seconds
        self._executor: Executor | None = None
        self._sent = 0
        """The version that the workers should have."""

    def search(self, search: LargeSearch, version: int, unit: int, seconds: float) -> None:
        """Run a search on that version of the graph, and add to its pairs. It takes one core about `seconds`."""
        if self._executor is None:
            gpu_bytes = 2 * self._base.nbytes + GPU_BYTES_PER_VERTEX * self._base.n
            typical_seconds = max(seconds, TYPICAL_SHARE * self._recompute_seconds)
            self._executor = open_executor(self.settings, typical_seconds, gpu_bytes, ("bfs",))
            self._replica = self._executor.broadcast(self._base, _Replica)
        subsets = _deal(search.pairs.sources, self._executor.count_workers(seconds, 1))
        with self._executor.progress(1):
            for first in (self._sent, 0):
                changes = self.entries[first:version]
                jobs = [
                    _Job(sources, search.pairs.targets, search.backward, search.block, unit, first, changes)
                    for sources, _ in subsets
                ]
                found = [
                    result
                    for result in self._executor.map(_search, jobs, all_threads=True, replica=self._replica).collect()
                    if result
                ]
                if len(found) == len(jobs):
                    break
        source_changes, target_changes = _combine(found)
        self._sent = version
        search.pairs.source_changes[np.concatenate([classes for _, classes in subsets])] += source_changes
        search.pairs.target_changes[:] += target_changes

    def close(self) -> None:
        """Free the workers' replicas."""
        if self._executor is not None:
            self._executor.close()


def _deal(side: EdgeSide, workers: int) -> list[tuple[EdgeSide, I64Array]]:
    """Divide all but a side's first vertex among workers, and return a `_subset` for each.

    Near vertices share a batch. Near batches cost alike, so they go to the workers in rotation.
    """
    ascending = 1 + np.argsort(side.vertices[1:])
    owners = np.arange(len(ascending)) // BATCH % workers
    return [_subset(side, ascending[owners == owner]) for owner in np.unique(owners)]


def _subset(side: EdgeSide, indices: I64Array) -> tuple[EdgeSide, I64Array]:
    """Return some vertices of a side, and the indices that their classes have in the whole."""
    sizes = np.diff(side.bounds)[indices]
    bounds = np.append(0, np.cumsum(sizes))
    classes = np.repeat(side.bounds[indices] - bounds[:-1], sizes) + np.arange(bounds[-1])
    return EdgeSide(side.vertices[indices], side.depths[indices], bounds, side.counts[classes]), classes
