"""The passes of `layout`, run by the workers. The files come out the same, byte for byte.

The records are shuffled through the draft's scratch folder, which all workers see. So they may be larger than all
their memory, and a lost worker takes none with it. A *lane* is a run of consecutive records that one task reads. Once
the keys are counted, the place of each interval in the files is known, and a task sorts it straight into that place.
A task that is run again writes new scratch files, and the same bytes to the same place.
"""

import contextlib
import functools
import itertools
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from coresift.data.shards import layout
from coresift.data.shards.column import Column
from coresift.data.shards.draft import Draft
from coresift.data.shards.layout import MatrixWriter, Plan
from coresift.data.shards.ratings import GIVEN
from coresift.data.shards.sorting import Records, Runs, Span, distribute, sorted_runs
from coresift.data.worker_parts import merge_in_tree
from coresift.data.worker_records import Columns, WorkerRecords
from coresift.dispatch.parts import Partitions, Recipe
from coresift.dispatch.settings import unlimited
from coresift.dispatch.verbs import Executor, SerialExecutor
from coresift.kernels.edges.host.arcs import Degrees
from coresift.kernels.sparse import CSR, sorts
from coresift.kernels.sparse.cuts import even_cuts
from coresift.kernels.types import I64Array

Result = TypeVar("Result")


class _Place(NamedTuple):
    """Where a task writes: the file of each column, from one row on."""

    files: dict[str, Path]
    row: int

    @contextlib.contextmanager
    def opened(self) -> Iterator[layout.Append]:
        with contextlib.ExitStack() as stack:
            handles: dict[str, IO[bytes]] = {}

            def append(name: str, values: NDArray[Any]) -> None:
                if name not in handles:
                    handles[name] = stack.enter_context(self.files[name].open("r+b"))
                    handles[name].seek(self.row * values.itemsize)
                handles[name].write(np.ascontiguousarray(values).view(np.uint8).data)

            yield append
            for handle in handles.values():
                handle.flush()
                os.fsync(handle.fileno())


def _places(draft: Draft, names: Iterable[str], rows: I64Array) -> list[_Place]:
    files = {name: draft.create(name) for name in names}
    return [_Place(files, row) for row in rows.tolist()]


def _spill(blocks: Iterator[Columns], _: int, scratch: Path, is_graph: bool) -> Span:
    """Write a partition to the scratch folder, so that it is parsed only once."""
    files, size = [], 0
    with contextlib.ExitStack() as stack:
        handles: list[IO[bytes]] = []
        for block in blocks:
            columns = list(block.values())
            if not is_graph and "value" not in block:
                columns.insert(2, np.ones(len(columns[0]), np.float32))
            for column in columns[len(handles) :]:
                handles.append(stack.enter_context(tempfile.NamedTemporaryFile(dir=scratch, delete=False)))
                files.append((Path(handles[-1].name), column.dtype))
            for handle, column in zip(handles, columns, strict=True):
                handle.write(np.ascontiguousarray(column).view(np.uint8).data)
            size += len(columns[0])
    return Span(files, 0, size)


def _runs_of(spans: Sequence[Span], size: int) -> Iterator[Records]:
    return itertools.chain.from_iterable(span.runs(size) for span in spans)


def _remove(spans: Iterable[Span]) -> None:
    for path in {path for span in spans for path, _ in span.files}:
        path.unlink()


def _call(job: Callable[[Plan], Result], executor: SerialExecutor, run_size: int) -> Result:
    """Run a pass over part of the records. A worker may have less memory than the client."""
    free = executor.device.open().free_memory()
    with unlimited():
        return job(Plan(1, min(run_size, layout.run_size(free)), lambda _: executor.tick(0)))


def _degrees(lane: Runs, n: int, directed: bool, plan: Plan) -> Degrees:
    return layout.count_degrees(plan.read(lane), n, directed)


def _counts(lane: Runs, n: int, plan: Plan) -> list[I64Array]:
    counts = np.zeros(n, np.int64)
    for records in plan.read(lane):
        sorts.count(records[0], counts)
    return [counts]


def _add_up(counts: list[Sequence[NDArray[Any]]], _: SerialExecutor) -> list[NDArray[Any]]:
    return [functools.reduce(np.add, column) for column in zip(*counts, strict=True)]


def _distribute(lane: Runs, key: int, bounds: I64Array, scratch: Path, plan: Plan) -> list[Span]:
    """Return a lane's records in each interval between `bounds`."""
    counts = np.zeros(bounds[-1], np.int64)
    for records in plan.read(lane):
        sorts.count(records[key], counts)
    sizes = np.diff(np.append(0, np.cumsum(counts))[bounds])
    with contextlib.closing(distribute(plan.read(lane), key, bounds, sizes, scratch, keep=True)) as buckets:
        return buckets.spans()


def _sort_shard(spans: list[Span], place: _Place, n: int, scratch: Path, plan: Plan) -> I64Array:
    with place.opened() as append:
        size = sum(span.last - span.first for span in spans)
        return layout.write_shard(append, functools.partial(_runs_of, spans), size, n, scratch, plan)


def _sort_rows(spans: list[Span], place: _Place, n: int, scratch: Path, plan: Plan) -> None:
    size = sum(span.last - span.first for span in spans)
    with place.opened() as append:
        for keys, *columns in sorted_runs(functools.partial(_runs_of, spans), size, n, plan.run_size, scratch):
            for name, column in zip(place.files, columns, strict=True):
                append(name, column)
            plan.advance(len(keys))


def _merged_counts(rows: CSR, times: Column | None, view: str, n_items: int, plan: Plan) -> I64Array:
    blocks = layout.merged_blocks(rows, times, view, np.arange(n_items), plan)
    return np.concatenate([np.empty(0, np.int64), *(block.counts for block in blocks)])


def _write_merged(rows: CSR, times: Column | None, view: str, n_items: int, place: _Place, plan: Plan) -> None:
    with place.opened() as append:
        for block in layout.merged_blocks(rows, times, view, np.arange(n_items), plan):
            for name, column in zip(place.files, (block.columns, block.values), strict=True):
                append(name, column)


class _Workers:
    """Runs passes on the workers, and moves the progress bar after each."""

    def __init__(self, executor: Executor, draft: Draft, records: WorkerRecords, is_graph: bool, plan: Plan) -> None:
        self.slots = executor.slots
        self._executor, self._plan, self._scratch = executor, plan, draft.scratch
        self.spills: list[Span] = records.map_blocks(
            executor, _spill, scratch=draft.scratch, is_graph=is_graph
        ).collect()

    def lanes(self, count: int) -> list[Runs]:
        """Return all records as at most so many lanes."""
        cuts = np.unique(even_cuts(np.array([span.last + 1.0 for span in self.spills]), count)).tolist()
        return [functools.partial(_runs_of, self.spills[first:last]) for first, last in itertools.pairwise(cuts)]

    def map(self, function: Callable[..., Any], arguments: Iterable[tuple[Any, ...]]) -> Partitions:
        """Return ``function(*own, plan)`` for each tuple of arguments."""
        jobs = [Recipe.of(functools.partial(function, *own)) for own in arguments]
        return self._executor.map(_call, jobs, run_size=self._plan.run_size)

    def add_up(self, function: Callable[..., Any], lanes: list[Runs], *arguments: Any) -> list[NDArray[Any]]:
        """Return the sums of the arrays ``function(lane, *arguments, plan)``."""
        counts = self.map(function, [(lane, *arguments) for lane in lanes])
        return list(merge_in_tree(self._executor, counts, _add_up).collect()[0])

    def sort(
        self, write: Callable[..., Any], lanes: list[Runs], key: int, bounds: I64Array, places: list[_Place]
    ) -> list[Any]:
        """Shuffle records by the interval of their column `key`, and `write` each interval. The spills are used up."""
        by_lane = self.map(_distribute, [(lane, key, bounds, self._scratch) for lane in lanes]).collect()
        _remove(self.spills)
        self.spills = []
        by_interval = zip(map(list, zip(*by_lane, strict=True)), places, strict=True)
        results = self.map(write, [(*own, int(bounds[-1]), self._scratch) for own in by_interval]).collect()
        _remove(itertools.chain.from_iterable(by_lane))
        return results


class GraphPasses(layout.GraphPasses):
    def __init__(self, executor: Executor, draft: Draft, records: WorkerRecords, plan: Plan) -> None:
        self._workers = _Workers(executor, draft, records, True, plan)
        self._total = records.n_rows
        super().__init__(draft, self._workers.lanes(1)[0], plan)

    def degrees(self, n: int, directed: bool, weighted: bool) -> Degrees:
        # A sum of weights depends on their order, so one task adds them all.
        lanes = self._workers.lanes(1 if weighted else self._workers.slots)
        degrees = Degrees(*self._workers.add_up(_degrees, lanes, n, directed))
        self.plan.advance(self._total)
        return degrees

    def write_shards(self, names: list[str], intervals: I64Array, bounds: I64Array) -> list[I64Array]:
        lanes = self._workers.lanes(self._workers.slots)
        starts = self._workers.sort(_sort_shard, lanes, 1, intervals, _places(self.draft, names, bounds[:-1]))
        self.plan.advance(2 * self._total)
        return starts


class RatingPasses(layout.RatingPasses):
    def __init__(self, executor: Executor, draft: Draft, records: WorkerRecords, plan: Plan) -> None:
        self._workers = _Workers(executor, draft, records, False, plan)
        self._time_dtype = records.types.get("time") if records.n_rows else None
        super().__init__(draft, self._workers.lanes(1)[0], plan)

    def _intervals(self, counts: I64Array) -> I64Array:
        """Cut rows for the tasks, which need not be as for the shards."""
        return layout.intervals_of(counts, max(self.plan.n_shards, self._workers.slots))

    def _pieces(self, matrix: MatrixWriter) -> list[tuple[int, int]]:
        return list(itertools.pairwise(self._intervals(matrix.counts).tolist()))

    def _sorted(self, name: str, lanes: list[Runs], n: int, more_columns: list[str]) -> MatrixWriter:
        """Write a matrix of `n` rows from records of its rows, columns, values and any more."""
        matrix = MatrixWriter(self.draft, name, n)
        (matrix.counts,) = self._workers.add_up(_counts, lanes, n)
        bounds = self._intervals(matrix.counts)
        starts = np.append(0, np.cumsum(matrix.counts))[bounds[:-1]]
        self._workers.sort(_sort_rows, lanes, 0, bounds, _places(self.draft, [*matrix.files, *more_columns], starts))
        self.plan.advance(int(matrix.counts.sum()))
        matrix.finish(self.plan)
        return matrix

    def write_given(self, n_users: int, total: int) -> tuple[MatrixWriter, Column | None]:
        lanes = self._workers.lanes(self._workers.slots)
        given = self._sorted(GIVEN, lanes, n_users, [] if self._time_dtype is None else ["times"])
        return given, None if self._time_dtype is None else self.draft.finish("times", self._time_dtype, given.bounds)

    def holds(self, test: Callable[[CSR, Plan], bool], matrix: MatrixWriter) -> bool:
        return all(self._workers.map(test, [(matrix.rows.run(*piece),) for piece in self._pieces(matrix)]).collect())

    def write_by_user(
        self, given: MatrixWriter, times: Column | None, view: str, item_ids: NDArray[Any]
    ) -> MatrixWriter:
        """The rows are merged twice: first only to count them, which gives each task its place."""
        offsets, pieces = given.rows.offsets, self._pieces(given)
        jobs = []
        for first, last in pieces:
            own_times = None if times is None else times[offsets[first] : offsets[last]]
            jobs.append((given.rows.run(first, last), own_times, view, len(item_ids)))
        matrix = MatrixWriter(self.draft, f"{view}-by-user", len(given.counts))
        matrix.counts[:] = np.concatenate(self._workers.map(_merged_counts, jobs).collect())
        starts = np.append(0, np.cumsum(matrix.counts))[[first for first, _ in pieces]]
        places = _places(self.draft, matrix.files, starts)
        self._workers.map(_write_merged, [(*job, place) for job, place in zip(jobs, places, strict=True)]).collect()
        self.plan.advance(int(offsets[-1]))
        matrix.finish(self.plan)
        return matrix

    def write_by_item(self, by_user: MatrixWriter, view: str, n_items: int) -> MatrixWriter:
        pieces = itertools.pairwise(layout.intervals_of(by_user.counts, self._workers.slots).tolist())
        lanes: list[Runs] = [
            functools.partial(layout.transposed, by_user.rows.run(first, last), first) for first, last in pieces
        ]
        return self._sorted(f"{view}-by-item", lanes, n_items, [])
