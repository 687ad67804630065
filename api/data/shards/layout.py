"""Sorts numbered edges or ratings into the files of a draft. `graph` and `ratings` say what those hold."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.data.partitions.streaming import load_rows, pieces
from coresift.data.ratings import Ratings
from coresift.data.shards.column import Column
from coresift.data.shards.draft import Draft
from coresift.data.shards.folder import encode_ids
from coresift.data.shards.graph import COLUMN_DTYPES
from coresift.data.shards.ratings import GIVEN, VIEWS
from coresift.data.shards.sorting import Records, Runs, distribute, sorted_runs
from coresift.kernels.edges import NO_WEIGHTS, Arcs
from coresift.kernels.edges.host.arcs import LOW_BITS, add_degrees, zero_degrees
from coresift.kernels.sparse import CSR, sorts
from coresift.kernels.sparse.cuts import cut_blocks, even_cuts
from coresift.kernels.types import I64Array

GRAPH_PASSES, RATING_PASSES = 3, 5  # that move the progress bar, each by all records


class Plan(NamedTuple):
    """How to write a folder."""

    n_shards: int
    run_size: int
    """The records that are sorted at once."""
    advance: Callable[[int], None]
    """Moves the progress bar, by the number of records that a pass has newly handled."""

    def read(self, runs: Runs) -> Iterator[Records]:
        """Yield all records, and move the progress bar."""
        for records in runs(self.run_size):
            yield records
            self.advance(len(records[0]))


def _intervals(counts: I64Array, plan: Plan) -> I64Array:
    """Return the bounds of the shards, for vertices that have `counts` edges."""
    if not len(counts):
        return np.zeros(2, np.int64)
    return np.unique(even_cuts(counts + 1.0, plan.n_shards))


def write_graph(draft: Draft, labels: NDArray[Any], directed: bool, weighted: bool, runs: Runs, plan: Plan) -> None:
    """Fill and seal a draft from records of sources, targets and, if `weighted`, weights.

    One pass counts degrees, one distributes the edges to shards by target, and one sorts each shard by source.
    """
    n = len(labels)
    degrees = zero_degrees(n)
    for records in plan.read(runs):
        add_degrees(Arcs(records[0], records[1], records[2] if weighted else NO_WEIGHTS), directed, degrees)
    intervals = _intervals(degrees.out + degrees.into, plan)  # both, so that an interval's windows are bounded too
    bounds = np.append(0, np.cumsum(degrees.into))[intervals]
    sizes = np.diff(bounds)

    dtypes = {name: dtype for name, dtype in COLUMN_DTYPES.items() if weighted or name != "weights"}
    highs = np.arange((n >> LOW_BITS) + 2, dtype=np.uint32) << LOW_BITS
    starts = np.repeat(bounds[:-1, None], len(highs), axis=1)  # as in ShardedEdges
    with contextlib.closing(distribute(plan.read(runs), 1, intervals, sizes, draft.scratch)) as buckets:
        for shard, size in enumerate(sizes.tolist()):
            for records in sorted_runs(functools.partial(buckets.runs, shard), size, n, plan.run_size, draft.scratch):
                starts[shard] += records[0].searchsorted(highs)
                for (name, dtype), column in zip(dtypes.items(), records, strict=True):
                    draft.append(name, column.astype(dtype, copy=False))  # which drops the high bits of sources
                plan.advance(len(records[0]))

    for name, dtype in dtypes.items():
        draft.finish(name, dtype, bounds.tolist())
    vertices = {"labels": encode_ids(labels), "intervals": intervals, "starts": starts, **degrees._asdict()}
    draft.seal({"kind": "graph", "directed": directed}, vertices)


class _MatrixWriter:
    """A sparse matrix in a draft. Its rows are appended in order, while the caller fills in their `counts`."""

    def __init__(self, draft: Draft, name: str, n: int) -> None:
        self._draft = draft
        self.name = name
        self.counts = np.zeros(n, np.int64)

    def append(self, columns: NDArray[Any], values: NDArray[Any]) -> None:
        self._draft.append(f"{self.name}.columns", columns)
        self._draft.append(f"{self.name}.values", values)

    def finish(self, plan: Plan) -> None:
        """Cut the files into shards at `bounds`. From now on, they can be read as `rows`."""
        offsets = np.append(0, np.cumsum(self.counts))
        self.bounds = offsets[_intervals(self.counts, plan)].tolist()
        columns: Any = self._draft.finish(f"{self.name}.columns", "<u4", self.bounds)
        values: Any = self._draft.finish(f"{self.name}.values", "<f4", self.bounds)
        self.rows = CSR(offsets, columns, values)

    def blocks(self, size: int) -> Iterator[tuple[int, int, CSR]]:
        """Read the rows back, about `size` entries at a time. Yield each block after its first row and its end."""
        for first, last in cut_blocks(self.counts, size):
            yield first, last, load_rows(self.rows.run(first, last))


def _write_by_item(draft: Draft, by_user: _MatrixWriter, view: str, n_items: int, plan: Plan) -> _MatrixWriter:
    """Write the transpose of a view's rows by user."""

    def runs(size: int) -> Iterator[Records]:
        for first, last, rows in by_user.blocks(size):
            yield rows.columns, np.repeat(np.arange(first, last, dtype=np.uint32), rows.counts), rows.values

    matrix = _MatrixWriter(draft, f"{view}-by-item", n_items)
    for items, users, values in sorted_runs(runs, int(by_user.counts.sum()), n_items, plan.run_size, draft.scratch):
        sorts.count(items, matrix.counts)
        matrix.append(users, values)
        plan.advance(len(items))
    matrix.finish(plan)
    return matrix


def _write_by_user(
    draft: Draft, given: _MatrixWriter, times: Column | None, view: str, item_ids: NDArray[Any], plan: Plan
) -> _MatrixWriter:
    """Write a view's rows by user: the given ones, sorted, and with the repeats of a pair merged."""
    matrix = _MatrixWriter(draft, f"{view}-by-user", len(given.counts))
    offsets = given.rows.offsets
    for first, last, rows in given.blocks(plan.run_size):
        block_times = None if times is None else np.asarray(times[offsets[first] : offsets[last]])
        rows = Ratings._of_rows(np.arange(first, last), item_ids, rows, block_times)._distinct(view == "summed")
        matrix.counts[first:last] = rows.counts
        matrix.append(rows.columns, rows.values)
        plan.advance(int(offsets[last] - offsets[first]))
    matrix.finish(plan)
    return matrix


def _write_given(draft: Draft, n_users: int, total: int, runs: Runs, plan: Plan) -> tuple[_MatrixWriter, Column | None]:
    """Write each user's ratings in the order in which they came, and their times if there are any."""
    given = _MatrixWriter(draft, GIVEN, n_users)
    time_dtype = None
    for users, items, values, *times in sorted_runs(runs, total, n_users, plan.run_size, draft.scratch):
        sorts.count(users, given.counts)
        given.append(items, values)
        if times:
            draft.append("times", times[0])
            time_dtype = times[0].dtype
        plan.advance(len(users))
    given.finish(plan)
    return given, None if time_dtype is None else draft.finish("times", time_dtype, given.bounds)


def write_ratings(
    draft: Draft, ids: tuple[NDArray[Any], NDArray[Any]], facts: dict[str, Any], total: int, runs: Runs, plan: Plan
) -> None:
    """Fill and seal a draft from `total` records of users, items, values and perhaps times.

    `ids` are those of the users and of the items, and `facts` go into the manifest.
    """
    user_ids, item_ids = ids
    given, times = _write_given(draft, len(user_ids), total, runs, plan)

    if all(sorts.ascends(rows.offsets, rows.columns) for _, _, rows in given.blocks(plan.run_size)):
        by_user = given
        plan.advance(total)
    else:
        by_user = _write_by_user(draft, given, times, "latest", item_ids, plan)
    latest = summed = by_user, _write_by_item(draft, by_user, "latest", len(item_ids), plan)

    has_repeats = by_user.counts.sum() < total
    if has_repeats or not all(values.all() for values in pieces(given.rows.values)):  # a sum of 0 is dropped
        by_user = _write_by_user(draft, given, None, "summed", item_ids, plan)
        summed = by_user, _write_by_item(draft, by_user, "summed", len(item_ids), plan)

    views = {view: [matrix.name for matrix in pair] for view, pair in zip(VIEWS, (latest, summed), strict=True)}
    vertices = {matrix.name: matrix.counts for matrix in (given, *latest, *summed)}
    vertices |= {"user_ids": encode_ids(user_ids), "item_ids": encode_ids(item_ids)}
    draft.seal({"kind": "ratings", **facts, **views}, vertices)
