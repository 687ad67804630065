"""Runs searches for nearest rows: every worker holds all rows, and answers its share of the queries in batches."""

import contextlib
import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from coresift.data.chunks import equal_slices
from coresift.data.metric_rows import MetricRows, reserve
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import Executor, SerialExecutor
from coresift.kernels.distance import Points
from coresift.kernels.distance.host import DevicePoints
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.types import F64Array, I64Array
from coresift.neighbors.result import LABEL_BYTES, Lists

MAX_LIST_ENTRIES = 2**23  # in the lists of all queries that are searched at once
ENTRY_BYTES = 80  # for each of those entries
PACKING_QUERIES = 100  # preparing the rows takes about as long as this many queries
RESULT_BYTES = 16  # an index and a distance

Answer = Callable[[DevicePoints, Points, ThreadPool], Lists]
"""Returns the lists of a batch of queries, given the rows."""


def exact_lists(
    device_points: DevicePoints,
    queries: Points,
    thread_pool: ThreadPool,
    k: int,
    within: float | F64Array,
    among: I64Array | None = None,
) -> Lists:
    """An `Answer`: each query's `k` nearest rows below the distance `within`, of all rows or `among` some.

    `within` may be one for each query. Of equally near rows, the first comes first.
    """
    size = max(k, 2)  # a list of one would not keep the first
    searched = range(len(device_points)) if among is None else among
    distances, positions = device_points.nearest(queries, searched, size, within, thread_pool)
    if among is not None:
        positions = np.append(among, -1)[positions]
    return first_columns(positions, distances, k)


def first_columns(indices: I64Array, distances: F64Array, k: int) -> Lists:
    """Cut a search's lists to `k` entries, and pad them with infinity in place of its radius."""
    distances[indices < 0] = np.inf
    return Lists(indices[:, :k], distances[:, :k])


def empty_lists(n_queries: int, k: int) -> Lists:
    return Lists(np.empty((n_queries, k), np.int64), np.empty((n_queries, k)))


def in_batches(
    asked: range | I64Array,
    executor: SerialExecutor,
    device_points: DevicePoints,
    queries: Points | None,
    answer: Answer,
    k: int,
    entries: int,
    ticks: bool = True,
) -> Lists:
    """A task: return `k` columns for some queries, which are the rows themselves if None.

    Each query takes about so many `entries` of lists while it is answered, and counts as progress if it `ticks`.
    """
    source = device_points.host if queries is None else queries
    query_bytes = ENTRY_BYTES * max(entries, 2) + device_points.packed_bytes(1) + source.nbytes // len(source)
    step = min(max(min(MAX_LIST_ENTRIES // entries, device_points.spare // 2 // query_bytes), 1), len(asked))
    device_points = device_points.beside(step * query_bytes, f"lists of the {entries:,} nearest rows")
    result = empty_lists(len(asked), k)
    for first in range(0, len(asked), step):
        some = asked[first : first + step]
        if not isinstance(some, range):
            batch = source.take(some)
        elif queries is None:
            batch = device_points.part(slice(some.start, some.stop))
        else:
            batch = queries.take(slice(some.start, some.stop))
        for whole, part in zip(result, answer(device_points, batch, executor), strict=True):
            whole[first : first + step] = part
        executor.tick(len(some) * ticks)
    return result


class Searcher:
    """Rows and queries on the workers of an open executor. `queries` may be `rows` itself."""

    def __init__(self, executor: Executor, rows: MetricRows, queries: MetricRows) -> None:
        self.executor = executor
        self.rows = rows
        self.queries = queries
        self.shared: dict[str, Any] = {
            "device_points": executor.broadcast(rows, DevicePoints),
            "queries": None if queries is rows else executor.broadcast(queries.points),
        }

    def answer_all(
        self,
        answer: Answer,
        k: int,
        entries: int,
        pairs_each: float,
        asked: range | I64Array | None = None,
        ticks: bool = True,
    ) -> Lists:
        """Return the lists of all queries, or of those that are `asked`. Each meets about `pairs_each` rows."""
        asked = range(self.queries.n) if asked is None else asked
        n_parts = min(self.executor.count_workers(self.rows.seconds(pairs_each * len(asked)), 1), len(asked))
        parts = [asked[share] for share in equal_slices(len(asked), n_parts)]
        shared = self.shared | {"answer": self.executor.broadcast(answer), "k": k, "entries": entries, "ticks": ticks}
        by_part = self.executor.map(in_batches, parts, all_threads=True, **shared).collect()
        return by_part[0] if n_parts == 1 else Lists(*map(np.concatenate, zip(*by_part, strict=True)))

    def of_rows(self) -> "Searcher":
        """Return a searcher whose queries are the rows themselves."""
        own = copy.copy(self)
        own.queries, own.shared = self.rows, self.shared | {"queries": None}
        return own

    def exact(self, k: int, within: float, asked: range | I64Array | None = None) -> Lists:
        """Compare all queries, or those that are `asked`, with every row."""
        return self.answer_all(functools.partial(exact_lists, k=k, within=within), k, k, self.rows.n, asked)


@contextlib.contextmanager
def open_searcher(rows: MetricRows, queries: MetricRows, settings: Settings, share: float = 1.0) -> Iterator[Searcher]:
    """Choose where a search runs that compares about that `share` of all pairs."""
    with rows.open_executor(settings, rows.n * (share * queries.n + PACKING_QUERIES)) as executor:
        yield Searcher(executor, rows, queries)


def reserve_result(rows: MetricRows, queries: MetricRows, k: int, has_labels: bool, settings: Settings) -> Settings:
    """Check that the lists of all queries fit, and return the settings for the search."""
    purpose = f"{k:,} neighbours for each of {queries.n:,} queries"
    held = RESULT_BYTES * queries.n * k + (0 if queries is rows else queries.converted_bytes)
    settings = reserve(settings, held, purpose)
    if has_labels:
        settings.require(rows.converted_bytes + LABEL_BYTES * queries.n * k, purpose)
    return settings
