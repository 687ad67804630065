"""Brings each user's ratings together on one worker, from the partitions in which the workers read them."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.data.chunks import n_workers
from coresift.data.worker_records import Columns, WorkerRecords
from coresift.dispatch.parts import Partitions, Recipe
from coresift.dispatch.settings import Settings, using
from coresift.dispatch.verbs import Executor, SerialExecutor
from coresift.kernels.sparse import CSR, sorts
from coresift.kernels.sparse.cuts import even_cuts
from coresift.kernels.types import I64Array, U32Array


@contextlib.contextmanager
def task_settings(executor: SerialExecutor) -> Iterator[Settings]:
    """Put a task's device, threads and memory limit in force, so that it can call what the client would."""
    gpu = executor.device.gpu
    settings = Settings(
        "cpu" if gpu is None else f"cuda:{gpu}", None, executor.threads, executor.device.memory_limit, False
    )
    with using(settings):
        yield settings


def cut_for_workers(executor: Executor, work: NDArray[Any]) -> I64Array:
    """Return the bounds of an interval of rows for each worker, given each row's work. Empty ones are left out."""
    return np.unique(even_cuts(work, n_workers(executor))) if len(work) else np.zeros(2, np.int64)


def _unchanged(value: Any, _: SerialExecutor) -> Any:
    return value


def sent(executor: Executor, recipes: Iterable[Recipe]) -> Partitions:
    """Put what the client makes on the workers, so that it can join their partitions without being part of a task."""
    return executor.map(_unchanged, list(recipes), all_threads=True)


def _counts_by_interval(blocks: Iterator[Columns], _: int, bounds: I64Array) -> list[tuple[I64Array, I64Array]]:
    """Return, for each interval, its users who are in this partition, and their numbers of ratings."""
    counts = np.zeros(bounds[-1], np.int64)
    for block in blocks:
        sorts.count(block["user"], counts)
    return [(np.flatnonzero(some), some[some > 0]) for some in np.split(counts, bounds[1:-1])]


def _add_counts(pieces: list[tuple[I64Array, I64Array]], size: int) -> I64Array:
    total = np.zeros(size, np.int64)
    for users, counts in pieces:
        total[users] += counts
    return total


def count_by_user(executor: Executor, records: WorkerRecords) -> I64Array:
    """Return each user's number of ratings. The workers add them up, so only the totals come here."""
    bounds = cut_for_workers(executor, np.ones(len(records.labels[0])))
    pieces = executor.shuffle(records.map_blocks(executor, _counts_by_interval, bounds=bounds), len(bounds) - 1)
    totals = [Recipe(_add_counts, *pair) for pair in zip(pieces, np.diff(bounds).tolist(), strict=True)]
    return np.concatenate(sent(executor, totals).collect())


def row_of_each_entry(offsets: I64Array) -> U32Array:
    return np.repeat(np.arange(len(offsets) - 1, dtype=np.uint32), np.diff(offsets))


def _pieces_by_interval(
    blocks: Iterator[Columns], _: int, users: I64Array, bounds: I64Array, n_users: int, types: dict[str, Any]
) -> list[Columns]:
    """Return this partition's ratings of each interval of `users`, with positions in that interval as their users."""
    wanted = np.zeros(n_users, np.bool_)
    wanted[users[users >= 0]] = True
    kept = {role: [np.empty(0, dtype)] for role, dtype in types.items()}
    for block in blocks:
        chosen = wanted[block["user"]]
        for role, column in block.items():
            kept[role].append(column[chosen])
    raters = np.concatenate(kept.pop("user"))
    offsets = sorts.offsets_of(raters, n_users)
    by_user = sorts.group_by_key(raters, offsets, np.arange(len(raters)))
    offsets, entries = sorts.entries_of(CSR(offsets, raters, raters), users)
    order = by_user[entries]
    columns = {role: np.concatenate(kept.pop(role))[order] for role in list(kept)}
    return [
        {role: column[offsets[first] : offsets[last]] for role, column in columns.items()}
        | {"user": row_of_each_entry(offsets[first : last + 1])}
        for first, last in itertools.pairwise(bounds)
    ]


def shuffle_by_user(executor: Executor, records: WorkerRecords, users: I64Array, bounds: I64Array) -> Partitions:
    """Move the ratings of each interval of `users` to one worker, as one piece from each partition.

    `users` are indices in any order, with repeats, and −1 has no ratings. A user's ratings keep their order.
    """
    shared = {"bounds": bounds, "n_users": len(records.labels[0]), "types": records.types}
    pieces = records.map_blocks(executor, _pieces_by_interval, users=executor.broadcast(users), **shared)
    return executor.shuffle(pieces, len(bounds) - 1)
