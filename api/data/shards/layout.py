"""Sorts numbered edges or ratings into the files of a draft."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.data.partitions.streaming import blocks, loaded, pieces
from coresift.data.ratings import Ratings
from coresift.data.shards.draft import Draft
from coresift.data.shards.folder import stored_ids
from coresift.data.shards.ratings import GIVEN, VIEWS
from coresift.data.shards.sorting import Records, dealt, sorted_runs
from coresift.kernels.als.host import even_cuts
from coresift.kernels.edges import NO_WEIGHTS, Arcs
from coresift.kernels.edges.host.arcs import LOW_BITS, no_degrees, tally
from coresift.kernels.sparse import CSR, sorts
from coresift.kernels.types import I64Array

GRAPH_PASSES, RATING_PASSES = 3, 5  # that move the progress bar, each by all records

Runs = Callable[[int], Iterable[Records]]
"""Gives all records, at most so many at a time."""


class Plan(NamedTuple):
    shards: int
    size: int
    """The records that are sorted at once."""
    advance: Callable[[int], None]
    """Gets the number of records that a pass has newly handled."""

    def counted(self, runs: Runs) -> Iterator[Records]:
        for records in runs(self.size):
            yield records
            self.advance(len(records[0]))


def _intervals(counts: I64Array, plan: Plan) -> I64Array:
    return np.unique(even_cuts(counts + 1.0, plan.shards)) if len(counts) else np.zeros(2, np.int64)


def write_graph(draft: Draft, labels: NDArray[Any], directed: bool, weighted: bool, runs: Runs, plan: Plan) -> None:
    """The records are sources, targets and, if `weighted`, weights."""
    n, degrees = len(labels), no_degrees(len(labels))
    for records in plan.counted(runs):
        tally(Arcs(records[0], records[1], records[2] if weighted else NO_WEIGHTS), directed, degrees)
    intervals = _intervals(degrees.out + degrees.into, plan)  # so that an interval's windows are bounded too
    bounds = np.append(0, np.cumsum(degrees.into))[intervals]
    highs = np.arange((n >> LOW_BITS) + 2, dtype=np.uint32) << LOW_BITS
    starts, kinds = np.repeat(bounds[:-1, None], len(highs), axis=1), {"sources": "<u2", "targets": "<u4"}
    kinds |= {"weights": "<f8"} if weighted else {}
    with contextlib.closing(dealt(plan.counted(runs), 1, intervals, np.diff(bounds), draft.scratch)) as buckets:
        for shard, size in enumerate(np.diff(bounds).tolist()):
            for records in sorted_runs(functools.partial(buckets.runs, shard), size, n, plan.size, draft.scratch):
                starts[shard] += records[0].searchsorted(highs)
                for (name, kind), column in zip(kinds.items(), records, strict=True):
                    draft.append(name, column.astype(kind, copy=False))
                plan.advance(len(records[0]))
    for name, kind in kinds.items():
        draft.finish(name, kind, bounds.tolist())
    vertices = {"labels": stored_ids(labels), "intervals": intervals, "starts": starts, **degrees._asdict()}
    draft.seal({"kind": "graph", "directed": directed}, vertices)


class _Table:
    """The rows of one side, written in order."""

    def __init__(self, draft: Draft, name: str, n: int) -> None:
        self._draft, self.name, self.counts = draft, name, np.zeros(n, np.int64)

    def append(self, columns: NDArray[Any], values: NDArray[Any]) -> None:
        self._draft.append(f"{self.name}.columns", columns)
        self._draft.append(f"{self.name}.values", values)

    def finish(self, plan: Plan) -> "_Table":
        offsets = np.append(0, np.cumsum(self.counts))
        self.bounds = offsets[_intervals(self.counts, plan)].tolist()
        columns: Any = self._draft.finish(f"{self.name}.columns", "<u4", self.bounds)
        values: Any = self._draft.finish(f"{self.name}.values", "<f4", self.bounds)
        self.rows = CSR(offsets, columns, values)
        return self

    def blocks(self, size: int) -> Iterator[tuple[int, int, CSR]]:
        return ((first, last, loaded(self.rows.run(first, last))) for first, last in blocks(self.counts, size))


def _by_item(draft: Draft, users: _Table, name: str, n_items: int, plan: Plan) -> _Table:
    def runs(size: int) -> Iterator[Records]:
        for first, last, rows in users.blocks(size):
            yield rows.columns, np.repeat(np.arange(first, last, dtype=np.uint32), rows.counts), rows.values

    table = _Table(draft, name, n_items)
    for items, columns, values in sorted_runs(runs, int(users.counts.sum()), n_items, plan.size, draft.scratch):
        sorts.count(items, table.counts)
        table.append(columns, values)
        plan.advance(len(items))
    return table.finish(plan)


def _distinct(draft: Draft, given: _Table, times: Any, view: str, item_ids: NDArray[Any], plan: Plan) -> _Table:
    table, offsets = _Table(draft, f"{view}-by-user", len(given.counts)), given.rows.offsets
    for first, last, rows in given.blocks(plan.size):
        own = None if times is None else np.asarray(times[offsets[first] : offsets[last]])
        rows = Ratings._of_rows(np.arange(first, last), item_ids, rows, own)._distinct(view == "summed")
        table.counts[first:last] = rows.counts
        table.append(rows.columns, rows.values)
        plan.advance(int(offsets[last] - offsets[first]))
    return table.finish(plan)


def write_ratings(
    draft: Draft, ids: tuple[NDArray[Any], NDArray[Any]], facts: dict[str, Any], total: int, runs: Runs, plan: Plan
) -> None:
    """The records are users, items, values and perhaps times. `facts` go into the manifest."""
    given, times, (n_users, n_items) = _Table(draft, GIVEN, len(ids[0])), None, map(len, ids)
    for users, items, values, *when in sorted_runs(runs, total, n_users, plan.size, draft.scratch):
        sorts.count(users, given.counts)
        given.append(items, values)
        for times in when:
            draft.append("times", times)
        plan.advance(len(users))
    given.finish(plan)
    column = None if times is None else draft.finish("times", times.dtype, given.bounds)
    ascending = all(sorts.ascends(rows.offsets, rows.columns) for *_, rows in given.blocks(plan.size))
    plan.advance(total * ascending)
    latest = given if ascending else _distinct(draft, given, column, "latest", ids[1], plan)
    views = [(latest, _by_item(draft, latest, "latest-by-item", n_items, plan))] * 2
    if latest.counts.sum() < total or not all(values.all() for values in pieces(given.rows.values)):
        summed = _distinct(draft, given, None, "summed", ids[1], plan)
        views[1] = summed, _by_item(draft, summed, "summed-by-item", n_items, plan)
    names = {view: [table.name for table in tables] for view, tables in zip(VIEWS, views, strict=True)}
    vertices = {table.name: table.counts for table in (given, *views[0], *views[1])}
    vertices |= {"user_ids": stored_ids(ids[0]), "item_ids": stored_ids(ids[1])}
    draft.seal({"kind": "ratings", **facts, **names}, vertices)
