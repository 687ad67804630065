"""Large searches, on a copy of the graph that each worker keeps and that gets only the changes."""

import threading
from dataclasses import dataclass

import numpy as np

from coresift.dispatch import open_executor
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import Executor, SerialExecutor
from coresift.graph.distances import reversed_arcs
from coresift.graph.dynamic.filters import Search
from coresift.graph.search import GPU_BYTES_PER_VERTEX
from coresift.kernels import bfs
from coresift.kernels.bfs import BATCH, Adjacency, Side
from coresift.kernels.bfs.host import rows
from coresift.kernels.bfs.host.lists import Lists
from coresift.kernels.hardware import Hardware
from coresift.kernels.jobs import JOBS_PER_THREAD
from coresift.kernels.types import I64Array, Vertices

Change = tuple[int, int, bool]

COPIED_SHARE = 0.5  # a smaller block is searched in a copy of its own; a larger one gains too little from that
TYPICAL_SHARE = 0.1  # of a recomputation: the size of job for which the device is chosen
GPU_BYTES_PER_SOURCE = 100  # its sums, its classes and their changes


@dataclass(frozen=True)
class _Job:
    sources: Side
    targets: Side
    backward: bool
    within: Vertices | None
    unit: int
    first_change: int
    changes: list[Change]
    """The log from `first_change` on, up to the graph that is to be searched."""

    def __len__(self) -> int:
        return len(self.sources.vertices)


class _Copy:
    def __init__(self, base: Adjacency, hardware: Hardware) -> None:
        self._lists, self._hardware, self._version, self._lock = Lists(base), hardware, 0, threading.Lock()
        self._searchers: dict[bool, tuple[Adjacency, bfs.Searcher, set[int]]] = {}
        self._held: dict[bool | None, int] = {}

    def _catch_up(self, job: _Job) -> None:
        for u, v, present in job.changes[self._version - job.first_change :]:
            self._lists.reserve(max(u, v) + 1)
            self._lists.set(u, v, present)
            for _, _, changed in self._searchers.values():
                changed.update((u, v))
        self._version = job.first_change + len(job.changes)
        self._lists.reserve(int(max(job.sources.vertices.max(), job.targets.vertices.max())) + 1)

    def _make_room(self, backward: bool | None, graph: Adjacency, sources: int) -> None:
        """Drop the idle searchers unless they fit beside this search, which is of a block if `backward` is None.

        On a GPU, each sizes its batches as if it were alone, and keeps the arrays of its widest.
        """
        if self._hardware.kind != "cuda":
            return
        batch = GPU_BYTES_PER_VERTEX * graph.n + GPU_BYTES_PER_SOURCE * BATCH
        self._held.pop(None, None)
        self._held[backward] = max(self._held.get(backward, 0), 2 * graph.nbytes + batch * (sources // BATCH + 2))
        if len(self._held) > 1 and sum(self._held.values()) > self._hardware.free_memory():
            self._searchers = {way: kept for way, kept in self._searchers.items() if way == backward}
            self._held = {backward: self._held[backward]}

    def _searcher(self, backward: bool) -> bfs.Searcher:
        graph = self._lists.graph
        if backward not in self._searchers or self._searchers[backward][0] is not graph:
            self._searchers.pop(backward, None)
            self._searchers[backward] = (
                graph,
                bfs.searcher(reversed_arcs(graph) if backward else graph, self._hardware),
                set(),
            )
        _, searcher, changed = self._searchers[backward]
        if changed:
            searcher.refresh(np.fromiter(changed, np.uint32))
            changed.clear()
        return searcher

    def search(self, job: _Job, run: SerialExecutor) -> tuple[I64Array, I64Array] | None:
        """Return None if this copy lacks changes from before the job's first."""
        with self._lock:
            if self._version < job.first_change:
                return None
            self._catch_up(job)
            graph, sources, targets = self._lists.graph, job.sources, job.targets
            if job.within is None or len(job.within) > COPIED_SHARE * graph.n:
                self._make_room(backward := job.backward and graph.directed, graph, len(job))
                searcher = self._searcher(backward)
            else:
                block, place = rows.induced(graph, job.within)
                sources, targets = (side._replace(vertices=place[side.vertices]) for side in (sources, targets))
                self._make_room(None, block, len(job))
                searcher = bfs.searcher(block, self._hardware)
            cuts = _cuts(len(job), JOBS_PER_THREAD * run.threads if run.concurrent_kernels > 1 else 1)
            found: dict[int, tuple[I64Array, I64Array]] = {}

            def search(i: int) -> None:
                found[i] = searcher.shortcuts(
                    sources.run(cuts[i], cuts[i + 1]), targets, job.unit, lambda _: run.tick(0)
                )

            run.spread(search, len(cuts) - 1)
        return _joined([found[i] for i in range(len(found))])


def _cuts(sources: int, parts: int) -> list[int]:
    """Return the bounds of at most so many runs of whole batches."""
    batches = -(-sources // BATCH)
    return sorted({min(batches * i // parts * BATCH, sources) for i in range(parts + 1)})


def _joined(found: list[tuple[I64Array, I64Array]]) -> tuple[I64Array, I64Array]:
    return np.concatenate([ours for ours, _ in found]), sum((theirs for _, theirs in found[1:]), found[0][1])


def _search(job: _Job, run: SerialExecutor, copy: _Copy) -> tuple[I64Array, I64Array] | None:
    return copy.search(job, run)


class Feed:
    """A graph as it once was, and the log of its changes since. From those, a lost copy is made again."""

    def __init__(self, graph: Adjacency, settings: Settings, recompute_seconds: float) -> None:
        self._base, self.settings, self._seconds = rows.compacted(graph), settings, recompute_seconds
        self.log: list[Change] = []
        self._run: Executor | None = None
        self._sent = 0

    def search(self, search: Search, version: int, unit: int, seconds: float) -> None:
        """Add to the search's pairs, on the graph after so many changes. It takes one core about `seconds`."""
        if self._run is None:
            size = 2 * self._base.nbytes + GPU_BYTES_PER_VERTEX * self._base.n
            self._run = open_executor(self.settings, max(seconds, TYPICAL_SHARE * self._seconds), size, ("bfs",))
            self._copy = self._run.replicate(self._base, _Copy)
        shares = _dealt(search.pairs.sources, self._run.shards(seconds, 1))
        with self._run.progress(1):
            for first in (self._sent, 0):
                shared = search.pairs.targets, search.backward, search.within, unit, first, self.log[first:version]
                jobs = [_Job(sources, *shared) for sources, _ in shares]
                found = [changes for changes in self._run.each(_search, jobs, copy=self._copy) if changes]
                if len(found) == len(jobs):
                    break
        self._sent, (ours, theirs) = version, _joined(found)
        search.pairs.source_changes[np.concatenate([classes for _, classes in shares])] += ours
        search.pairs.target_changes[:] += theirs

    def close(self) -> None:
        """Free the workers' copies."""
        if self._run is not None:
            self._run.close()


def _dealt(side: Side, workers: int) -> list[tuple[Side, I64Array]]:
    """Share out all but the first vertex. Near ones share a batch; near batches cost alike, so they are dealt round."""
    ascending = 1 + np.argsort(side.vertices[1:])
    owners = np.arange(len(ascending)) // BATCH % workers
    return [_among(side, ascending[owners == owner]) for owner in np.unique(owners)]


def _among(side: Side, turn: I64Array) -> tuple[Side, I64Array]:
    """Return some of the vertices, and their classes' places."""
    sizes = np.diff(side.bounds)[turn]
    bounds = np.append(0, np.cumsum(sizes))
    classes = np.repeat(side.bounds[turn] - bounds[:-1], sizes) + np.arange(bounds[-1])
    return Side(side.vertices[turn], side.depths[turn], bounds, side.counts[classes]), classes
