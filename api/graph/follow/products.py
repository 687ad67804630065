"""The graph as one side of a sparse product: a step along or against its edges, of which only the best ends are kept.

Loops are left out. Repeated edges count once, or add if they have weights. A graph that does not fit is read in blocks
of candidates, once for each step of a batch of users. The sums are in fixed point, so no block changes a result.
"""

import weakref
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from coresift.data.partitions.edges import Edges, MemoryEdges
from coresift.data.partitions.parts import GraphCopy
from coresift.data.partitions.streaming import free_bytes_on, run_length
from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels.edges import NO_WEIGHTS, UNIT, Matcher, Pivots, Queries, get_backend
from coresift.kernels.edges.host import arcs
from coresift.kernels.rankings import NO_ITEM
from coresift.kernels.retry import AdaptiveSize
from coresift.kernels.sparse import COO, CSR, CSRBlock, sorts
from coresift.kernels.sparse.cuts import cut_blocks
from coresift.kernels.types import F64Array, I64Array, Vertices

Direction = Literal["out", "in"]
"""A vertex's row lists those that it follows, or its followers."""

BLOCKS_IN_BUDGET = 4  # one is being read, or both directions are held, beside a batch of users


class Totals(NamedTuple):
    """Of each vertex's row in one direction."""

    degrees: Vertices
    """Its distinct neighbours."""
    strengths: F64Array | Vertices
    """The sum of its weights, or without any, its degree."""


class _Derived(NamedTuple):
    """What has been read so far, by direction."""

    totals: dict[Direction, Totals]
    rows: dict[Direction, CSR]
    """Only of a graph that fits."""


_derived: "weakref.WeakKeyDictionary[Edges, _Derived]" = weakref.WeakKeyDictionary()
"""So that later calls on a graph in memory need not sort it again."""


def owners(rows: CSR) -> I64Array:
    """Return the row of each entry."""
    return np.arange(rows.n).repeat(rows.counts)


def as_shares(rows: CSR) -> CSR:
    """Scale each row's values to the sum 1, unless all are 0."""
    sums = np.bincount(owners(rows), rows.values, rows.n)
    return rows._replace(values=rows.values / np.where(sums > 0, sums, 1).repeat(rows.counts))


class StepGraph:
    """A copy of the graph on one device."""

    def __init__(self, whole: GraphCopy, executor: SerialExecutor) -> None:
        self._edges, self._executor = whole.edges, executor
        self._hardware = executor.device.open()
        self.n, self.weighted = whole.edges.n, whole.edges.weighted
        self.out_counts = whole.counts
        """A bound on the length of each row of `followed`."""
        self.budget = AdaptiveSize(free_bytes_on(self._hardware))
        self._derived = _Derived({}, {})
        if isinstance(whole.edges, MemoryEdges):
            self._derived = _derived.setdefault(whole.edges, self._derived)
        self.fit_memory()

    def fit_memory(self) -> None:
        """Forget the blocks, which follow from the budget. It halves whenever memory runs out."""
        self._cuts: dict[Direction, list[tuple[int, int]]] = {}
        self._matchers: dict[tuple[Direction, bool], Matcher] = {}
        self._max_arcs = self.budget.size // (BLOCKS_IN_BUDGET * self._edges.sorting_bytes)
        self.is_streamed = bool(self.out_counts.sum() > self._max_arcs)

    def _stored(self, direction: Direction) -> Direction:
        return direction if self._edges.directed else "out"

    def _blocks(self, direction: Direction) -> list[tuple[int, int]]:
        if not self.is_streamed:
            return [(0, self.n)]
        direction = self._stored(direction)
        if direction not in self._cuts:
            counts = self.out_counts
            if direction == "in":
                counts = np.zeros(self.n, np.int64)
                for run in self._edges.runs(run_length(self.budget.size)):
                    sorts.count(run.heads, counts)
            self._cuts[direction] = cut_blocks(counts, self._max_arcs)
        return self._cuts[direction]

    def _read(self, direction: Direction, first: int, last: int) -> CSR:
        """Return the rows of one of the `_blocks`, whose columns ascend. With weights, their repeats stay."""
        direction = self._stored(direction)
        if not self.is_streamed and direction in self._derived.rows:
            return self._derived.rows[direction]
        self._executor.tick(0)
        runs = self._edges.arcs_into(first, last, direction, run_length(self.budget.size))
        rows = arcs.sort_by_head((arcs.take(run, run.tails != run.heads) for run in runs), first, last).rows
        rows = rows if self.weighted else sorts.drop_repeats(rows)
        if not self.is_streamed:
            self._derived.rows[direction] = rows
        return rows

    def totals(self, direction: Direction) -> Totals:
        direction = self._stored(direction)
        if direction not in self._derived.totals:
            degrees, strengths = np.empty(self.n, np.uint32), np.empty(self.n if self.weighted else 0)
            for first, last in self._blocks(direction):
                rows = self._read(direction, first, last)
                if self.weighted:
                    strengths[first:last] = np.bincount(owners(rows), rows.values, rows.n)
                    rows = sorts.drop_repeats(rows.mapped(np.copy))
                degrees[first:last] = rows.counts
            self._derived.totals[direction] = Totals(degrees, strengths if self.weighted else degrees)
        return self._derived.totals[direction]

    def followed(self, users: Vertices) -> CSR:
        """Return a row for each user: whom it follows, with the weights or ones."""
        entries = []
        for first, last in self._blocks("out"):
            if len(inside := np.flatnonzero((users >= first) & (users < last))):
                rows = self._read("out", first, last)
                offsets, own = sorts.entries_of(rows, users[inside].astype(np.int64) - first)
                values = rows.values[own] if self.weighted else np.ones(len(own))
                entries.append(COO(inside.astype(np.uint32).repeat(np.diff(offsets)), rows.columns[own], values))
        return sorts.from_coo([entries], 0, len(users))

    def _matchers_for(self, direction: Direction, damps_hubs: bool) -> Iterator[Matcher]:
        """Yield the rows in a direction as pivots, for one block of candidates after the other."""
        opposite: Direction = "in" if direction == "out" else "out"

        def matcher(first: int, last: int) -> Matcher:
            degrees = self.totals(opposite).degrees[first:last] if damps_hubs else NO_WEIGHTS
            if self.is_streamed:
                lists = sorts.transpose_block(CSRBlock(first, self._read(opposite, first, last)), 0, self.n).rows
            else:
                lists = self._read(direction, first, last)
            pivots = Pivots(lists, first, last, NO_WEIGHTS, 1 / np.sqrt(degrees.clip(min=1)))
            return get_backend(self._hardware).matcher(self._hardware, pivots)

        if self.is_streamed:
            yield from (matcher(first, last) for first, last in self._blocks(opposite))
            return
        if (direction, damps_hubs) not in self._matchers:
            self._matchers[direction, damps_hubs] = matcher(0, self.n)
        yield self._matchers[direction, damps_hubs]

    def best(self, queries: Queries, direction: Direction, k: int, damps_hubs: bool = False) -> I64Array:
        """Return `k` `rankings` keys for each query: the best of its product with the rows in a direction.

        With `damps_hubs`, a score is divided by the square root of the candidate's degree in the other direction.
        """
        keys = np.full((queries.rows.n, k), NO_ITEM)
        for matcher in self._matchers_for(direction, damps_hubs):
            matcher.offer(queries, keys, self._executor)
            del matcher  # before the next block is read
        return keys

    def stepping(self, shares: CSR, direction: Direction, scales: F64Array, excluded: CSR) -> Queries:
        """Return the queries whose scores are `scales` times the chance to be at a vertex after one more step.

        `shares` has the chances before it. The step follows an edge in proportion to its weight.
        """
        strengths = self.totals(direction).strengths[shares.columns]
        values = np.divide(shares.values * UNIT, strengths, out=np.zeros(len(strengths)), where=strengths > 0)
        return Queries(shares._replace(values=values), scales / UNIT, excluded)
