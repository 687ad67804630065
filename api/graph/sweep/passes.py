"""The passes of a vertex program: each updates the scheduled vertices in order, an interval at a time."""

import contextlib
import dataclasses
import functools
import itertools
import logging
from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from coresift import dispatch
from coresift.data.graph_arguments import Weight
from coresift.data.partitions.edges import Edges, MemoryEdges
from coresift.data.partitions.streaming import VALUES_AT_ONCE, run_length
from coresift.data.stored_graph import LOADED_EDGE_BYTES
from coresift.dispatch.settings import current
from coresift.graph.passes import EdgeSource, UnweightedEdges, cheapest_weight, check_strengths
from coresift.graph.sweep import changes
from coresift.graph.sweep.scratch import naming_the_folder
from coresift.graph.sweep.windows import WindowedCopy
from coresift.graph.sweep.working_copy import EdgeTable, HeldCopy, WorkingCopy
from coresift.kernels.edges import NO_WEIGHTS, Arcs
from coresift.kernels.edges.host import arcs
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.memory import require
from coresift.kernels.sweep import Flags, Subgraph, VertexState
from coresift.kernels.sweep.program import Loop, compile_program
from coresift.kernels.sweep.runner import Runner
from coresift.kernels.types import I64Array

VERTEX_BYTES = 64  # of memory for each vertex, beside its value: offsets, flags, and counts while edges are sorted
METHODS = ("auto", "sweep")
"""Of an algorithm that has a faster kernel beside its program."""

_log = logging.getLogger("coresift")


class HostGraph(EdgeSource):
    """The graph of a call that runs on this process's CPU threads, whatever device and client are set."""

    def __init__(self, g: Any, vertex_bytes: int, weight: Weight) -> None:
        self.settings = dataclasses.replace(current(), client=None)
        super().__init__(g, self.settings, VERTEX_BYTES + vertex_bytes, weight)
        self._stored = self._edges
        """With any weights that the call ignores."""
        _log.info("running on the CPU threads of this process: vertex programs run nowhere else")

    @classmethod
    def ignoring_weights(cls, g: Any, vertex_bytes: int) -> "HostGraph":
        """For a call that never reads them."""
        graph = cls(g, vertex_bytes, cheapest_weight(g, dataclasses.replace(current(), client=None)))
        if graph.weighted:
            graph._edges, graph.weighted = UnweightedEdges(graph._edges), False
        return graph

    @property
    def table(self) -> EdgeTable:
        """The edges, without values."""
        return EdgeTable(self._edges, None)

    @functools.cached_property
    def free_bytes(self) -> int:
        """The memory that edges may take. It is read once, when the vertices have theirs."""
        return self._edge_settings.free_memory()

    def runs(self) -> Iterator[Arcs]:
        return self._edges.runs(run_length(self.free_bytes))

    def runs_of(self, edges: Arcs) -> Iterator[Arcs]:
        """Like `runs`, for other edges in memory."""
        return MemoryEdges(self.n, edges, self.directed, self._edges.weighted).runs(run_length(self.free_bytes))

    def held(self, edge_bytes: int) -> Arcs | None:
        """Return all edges without weights; or None unless they fit in memory, with so many more bytes for each."""
        edges = self._stored
        if isinstance(edges, MemoryEdges):
            fits = edge_bytes * self.n_edges <= self.free_bytes
            return edges.stored._replace(weights=NO_WEIGHTS) if fits else None
        if (edge_bytes + LOADED_EDGE_BYTES) * self.n_edges > self.free_bytes:
            return None
        whole = arcs.empty(self.n_edges, weighted=False)
        for ids, run in self.table.numbered_runs(min(run_length(self.free_bytes), VALUES_AT_ONCE)):
            whole.tails[ids], whole.heads[ids] = run.tails, run.heads
        return whole

    def require_held(self, edge_bytes: int) -> Arcs:
        """As `held`, but refuse the call if they do not fit."""
        edges = self.held(edge_bytes)
        if edges is None:
            require((edge_bytes + LOADED_EDGE_BYTES) * self.n_edges, self.free_bytes, f"sorting the edges of {self.g}")
        return cast(Arcs, edges)

    def degrees(self) -> I64Array:
        """Return the number of edges at each vertex. A loop counts twice."""
        assert self._counted
        return self._edges.arc_counts(self._counted._degrees, "both")

    def check_strengths(self) -> None:
        """Refuse weights that are negative, or whose sums could overflow."""
        assert self._counted
        check_strengths(self._counted._weight_range)


class Sweeper:
    """A working copy of a graph's edges, on which programs run one after another."""

    def __init__(self, table: EdgeTable, directed: bool, free_bytes: int, thread_pool: ThreadPool) -> None:
        """Unless `directed`, programs see no directions."""
        self._table, self._directed = table, directed
        self._free_bytes, self._thread_pool = free_bytes, thread_pool
        self._copy: WorkingCopy | None = None
        self._added = changes.AddedEdges(table.edges.weighted)
        self._runner: Runner | None = None

    @property
    def edges(self) -> Edges:
        """The edges after the last whole pass."""
        return self._table.edges

    @property
    def failed_at(self) -> int | None:
        """The vertex whose update has raised an error, if any."""
        return self._runner.failed_at if self._runner else None

    def table(self) -> EdgeTable:
        """Return the edges with their present values."""
        return self._table._replace(values=self._copy.values()) if self._copy else self._table

    def _working_copy(self) -> WorkingCopy:
        table, free_bytes = self._table, self._free_bytes
        if self._copy is None and table.fits(len(table.edges), free_bytes):
            self._copy = HeldCopy(table, self._directed, free_bytes)
        elif self._copy is None:
            self._copy = WindowedCopy(table, self._directed, free_bytes, self._thread_pool)
        return self._copy

    def passes(
        self, loop: Loop, vertices: VertexState, args: tuple[Any, ...] = (), done: int = 0, max_new_edges: int = 1
    ) -> Iterator[int]:
        """Run passes while any vertex is scheduled for `later`. After each, yield how many are `done`."""
        new_buffer = functools.partial(changes.new_buffer, self._table, 2 * max_new_edges)
        runner = self._runner = Runner(loop, args, vertices, new_buffer, self._added.append, self._thread_pool)

        def run(subgraph: Subgraph) -> bool:
            runner.run(subgraph, done, self._directed, self.edges.weighted)
            return runner.has_removed

        while vertices.later.any():
            vertices.now[:] = vertices.later
            vertices.later[:] = False
            copy = self._working_copy()
            for interval, (first, last) in enumerate(itertools.pairwise(copy.bounds)):
                if vertices.now[first:last].any():
                    copy.update(interval, run)
            removed = copy.removed
            del copy
            if removed is not None or self._added.size:
                self._change_edges(removed)
            done += 1
            yield done

    def _change_edges(self, removed: Flags | None) -> None:
        table = self.table()
        self._drop_copy()
        self._table = changes.changed(table, removed, self._added, self._free_bytes, self._thread_pool)
        self._added.close()

    def run(
        self,
        update: Callable[..., None],
        values: NDArray[Any],
        active: Flags | None = None,
        args: tuple[Any, ...] = (),
        max_passes: int | None = None,
    ) -> None:
        """Run one of this package's programs, which changes `values` in place, until it schedules no vertex."""
        later = np.ones(len(values), np.bool_) if active is None else active.copy()
        vertices = VertexState(values, np.zeros_like(later), later)
        for _ in itertools.islice(self.passes(compile_program(update, True), vertices, args), max_passes):
            pass

    def _drop_copy(self) -> None:
        if self._copy:
            self._copy.close()
        self._copy = None

    def close(self) -> None:
        self._drop_copy()
        self._added.close()


@contextlib.contextmanager
def sweeper_of(graph: HostGraph, table: EdgeTable | None = None, *, directed: bool) -> Iterator[Sweeper]:
    """Yield a `Sweeper` of the graph's own edges, or of a `table` that stands for them."""
    with dispatch.host_threads(graph.settings) as thread_pool, naming_the_folder():
        sweeper = Sweeper(table or graph.table, directed, graph.free_bytes, thread_pool)
        with contextlib.closing(sweeper):
            yield sweeper
