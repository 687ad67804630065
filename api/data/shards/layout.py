"""Sorts numbered edges or ratings into the files of a draft. `graph` and `ratings` say what those hold.

`write_graph` and `write_ratings` decide what is written. Their *passes* over the records run in this process here, and
on a cluster in `on_workers`.
"""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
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
from coresift.kernels.edges.host.arcs import LOW_BITS, Degrees, add_degrees, zero_degrees
from coresift.kernels.sparse import CSR, sorts
from coresift.kernels.sparse.cuts import cut_blocks, even_cuts
from coresift.kernels.types import I64Array

GRAPH_PASSES, RATING_PASSES = 3, 5  # that move the progress bar, each by all records
RECORD_BYTES = 128  # of memory for each record that is sorted at once, with weights or times and all copies
MIN_RECORDS, MAX_RECORDS = 2**8, 2**22  # longer runs sort no faster

Append = Callable[[str, NDArray[Any]], None]
"""Adds values to the column of a name."""


def run_size(free_bytes: int) -> int:
    """Return how many records to sort at once."""
    return min(max(free_bytes // RECORD_BYTES, MIN_RECORDS), MAX_RECORDS)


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


def intervals_of(counts: I64Array, n_shards: int) -> I64Array:
    """Return the bounds of the shards, for vertices that have `counts` edges."""
    if not len(counts):
        return np.zeros(2, np.int64)
    return np.unique(even_cuts(counts + 1.0, n_shards))


def count_degrees(runs: Iterable[Records], n: int, directed: bool) -> Degrees:
    degrees = zero_degrees(n)
    for sources, targets, *weights in runs:
        add_degrees(Arcs(sources, targets, weights[0] if weights else NO_WEIGHTS), directed, degrees)
    return degrees


def write_shard(append: Append, runs: Runs, size: int, n: int, scratch: Path, plan: Plan) -> I64Array:
    """Sort one shard's `size` edges by source, and write them. Return where each value of the high bits starts."""
    highs = np.arange((n >> LOW_BITS) + 2, dtype=np.uint32) << LOW_BITS
    starts = np.zeros(len(highs), np.int64)
    for records in sorted_runs(runs, size, n, plan.run_size, scratch):
        starts += records[0].searchsorted(highs)
        for (name, dtype), column in zip(COLUMN_DTYPES.items(), records, strict=False):
            append(name, column.astype(dtype, copy=False))  # which drops the high bits of sources
        plan.advance(len(records[0]))
    return starts


class _Passes:
    def __init__(self, draft: Draft, runs: Runs, plan: Plan) -> None:
        self.draft, self.runs, self.plan = draft, runs, plan


class GraphPasses(_Passes):
    """The passes over records of sources, targets and perhaps weights."""

    def degrees(self, n: int, directed: bool, weighted: bool) -> Degrees:
        return count_degrees(self.plan.read(self.runs), n, directed)

    def write_shards(self, names: list[str], intervals: I64Array, bounds: I64Array) -> list[I64Array]:
        """Distribute the edges by target, and `write_shard` each interval to the columns of these `names`."""
        draft, plan, sizes, n = self.draft, self.plan, np.diff(bounds), int(intervals[-1])
        with contextlib.closing(distribute(plan.read(self.runs), 1, intervals, sizes, draft.scratch)) as buckets:
            return [
                write_shard(draft.append, functools.partial(buckets.runs, shard), size, n, draft.scratch, plan)
                for shard, size in enumerate(sizes.tolist())
            ]


def write_graph(passes: GraphPasses, labels: NDArray[Any], directed: bool, weighted: bool) -> None:
    """Fill and seal a draft.

    One pass counts degrees, one distributes the edges to shards by target, and one sorts each shard by source.
    """
    degrees = passes.degrees(len(labels), directed, weighted)
    # Both degrees count, so that an interval's windows are bounded too.
    intervals = intervals_of(degrees.out + degrees.into, passes.plan.n_shards)
    bounds = np.append(0, np.cumsum(degrees.into))[intervals]
    names = [name for name in COLUMN_DTYPES if weighted or name != "weights"]
    starts = bounds[:-1, None] + np.array(passes.write_shards(names, intervals, bounds))  # as in ShardedEdges
    for name in names:
        passes.draft.finish(name, COLUMN_DTYPES[name], bounds.tolist())
    vertices = {"labels": encode_ids(labels), "intervals": intervals, "starts": starts, **degrees._asdict()}
    passes.draft.seal({"kind": "graph", "directed": directed}, vertices)


class MatrixWriter:
    """A sparse matrix in a draft. Its rows are appended in order, while the caller fills in their `counts`."""

    def __init__(self, draft: Draft, name: str, n: int) -> None:
        self._draft = draft
        self.name = name
        self.files = f"{name}.columns", f"{name}.values"
        self.counts = np.zeros(n, np.int64)

    def append(self, columns: NDArray[Any], values: NDArray[Any]) -> None:
        self._draft.append(self.files[0], columns)
        self._draft.append(self.files[1], values)

    def finish(self, plan: Plan) -> None:
        """Cut the files into shards at `bounds`. From now on, they can be read as `rows`."""
        offsets = np.append(0, np.cumsum(self.counts))
        self.bounds = offsets[intervals_of(self.counts, plan.n_shards)].tolist()
        columns: Any = self._draft.finish(self.files[0], "<u4", self.bounds)
        values: Any = self._draft.finish(self.files[1], "<f4", self.bounds)
        self.rows = CSR(offsets, columns, values)


def _blocks(rows: CSR, size: int) -> Iterator[tuple[int, int, CSR]]:
    """Read rows from disk, about `size` entries at a time. Yield each block after its first row and its end."""
    for first, last in cut_blocks(rows.counts, size):
        yield first, last, load_rows(rows.run(first, last))


def transposed(by_user: CSR, first_user: int, size: int) -> Iterator[Records]:
    """Yield the rows of the users from `first_user` on as records of items, users and values."""
    for first, last, rows in _blocks(by_user, size):
        users = np.arange(first_user + first, first_user + last, dtype=np.uint32)
        yield rows.columns, np.repeat(users, rows.counts), rows.values


def merged_blocks(given: CSR, times: Column | None, view: str, item_ids: NDArray[Any], plan: Plan) -> Iterator[CSR]:
    """Yield a view's rows by user: the given ones, sorted, and with the repeats of a pair merged."""
    start = 0
    for first, last, rows in _blocks(given, plan.run_size):
        end = start + len(rows.columns)
        block_times = None if times is None else np.asarray(times[start:end])
        yield Ratings._of_rows(np.arange(first, last), item_ids, rows, block_times)._distinct(view == "summed")
        plan.advance(end - start)
        start = end


def _ascends(rows: CSR, plan: Plan) -> bool:
    return all(sorts.ascends(block.offsets, block.columns) for _, _, block in _blocks(rows, plan.run_size))


def _lacks_zeros(rows: CSR, _: Plan) -> bool:
    return all(values.all() for values in pieces(rows.values))


class RatingPasses(_Passes):
    """The passes over records of users, items, values and perhaps times."""

    def write_given(self, n_users: int, total: int) -> tuple[MatrixWriter, Column | None]:
        """Write each user's ratings in the order in which they came, and their times if there are any."""
        draft, plan = self.draft, self.plan
        given = MatrixWriter(draft, GIVEN, n_users)
        time_dtype = None
        for users, items, values, *times in sorted_runs(self.runs, total, n_users, plan.run_size, draft.scratch):
            sorts.count(users, given.counts)
            given.append(items, values)
            if times:
                draft.append("times", times[0])
                time_dtype = times[0].dtype
            plan.advance(len(users))
        given.finish(plan)
        return given, None if time_dtype is None else draft.finish("times", time_dtype, given.bounds)

    def holds(self, test: Callable[[CSR, Plan], bool], matrix: MatrixWriter) -> bool:
        """Say whether all rows pass a test."""
        return test(matrix.rows, self.plan)

    def write_by_user(
        self, given: MatrixWriter, times: Column | None, view: str, item_ids: NDArray[Any]
    ) -> MatrixWriter:
        """Write the `merged_blocks`."""
        matrix = MatrixWriter(self.draft, f"{view}-by-user", len(given.counts))
        first = 0
        for rows in merged_blocks(given.rows, times, view, item_ids, self.plan):
            matrix.counts[first : first + rows.n] = rows.counts
            matrix.append(rows.columns, rows.values)
            first += rows.n
        matrix.finish(self.plan)
        return matrix

    def write_by_item(self, by_user: MatrixWriter, view: str, n_items: int) -> MatrixWriter:
        """Write the transpose of a view's rows by user."""
        matrix = MatrixWriter(self.draft, f"{view}-by-item", n_items)
        runs, total = functools.partial(transposed, by_user.rows, 0), int(by_user.counts.sum())
        for items, users, values in sorted_runs(runs, total, n_items, self.plan.run_size, self.draft.scratch):
            sorts.count(items, matrix.counts)
            matrix.append(users, values)
            self.plan.advance(len(items))
        matrix.finish(self.plan)
        return matrix


def write_ratings(passes: RatingPasses, ids: list[NDArray[Any]], facts: dict[str, Any], total: int) -> None:
    """Fill and seal a draft from `total` records.

    `ids` are those of the users and of the items, and `facts` go into the manifest.
    """
    user_ids, item_ids = ids
    given, times = passes.write_given(len(user_ids), total)

    if passes.holds(_ascends, given):
        by_user = given
        passes.plan.advance(total)
    else:
        by_user = passes.write_by_user(given, times, "latest", item_ids)
    latest = summed = by_user, passes.write_by_item(by_user, "latest", len(item_ids))

    has_repeats = by_user.counts.sum() < total
    if has_repeats or not passes.holds(_lacks_zeros, given):  # a sum of 0 is dropped
        by_user = passes.write_by_user(given, None, "summed", item_ids)
        summed = by_user, passes.write_by_item(by_user, "summed", len(item_ids))

    views = {view: [matrix.name for matrix in pair] for view, pair in zip(VIEWS, (latest, summed), strict=True)}
    vertices = {matrix.name: matrix.counts for matrix in (given, *latest, *summed)}
    vertices |= {"user_ids": encode_ids(user_ids), "item_ids": encode_ids(item_ids)}
    passes.draft.seal({"kind": "ratings", **facts, **views}, vertices)
