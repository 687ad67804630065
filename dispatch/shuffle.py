"""Sends each key of many tables to one reducer, through the task shuffle of `dask.bag`.

The shuffle carries shards of tables, not single pairs, so Dask's own work does not grow with the keys. It is one graph
of pure tasks: what a lost worker held is computed again.
"""

import functools
import numbers
import operator
import zlib
from collections.abc import Callable, Iterable, Sequence, Sized
from typing import Any, NamedTuple

import dask
import dask.bag
import numpy as np
from numpy.typing import NDArray

from coresift.dispatch.devices import Device
from coresift.dispatch.verbs import DaskPartition, Fold, KeyedColumns
from coresift.dispatch.worker import run_on_worker

BUCKETS_PER_REDUCER = 8  # Dask deals out buckets by a hash of its own, so one each would leave a third of them idle
PLACE_BITS = 36  # of a rank, for a key's place in its table; the rest number the tables


class Shard(NamedTuple):
    """Some keys of a table. Their ranks order them among all keys, by first appearance."""

    bucket: int
    ranks: NDArray[np.int64]
    table: KeyedColumns


def stable_hash(key: Any) -> int:
    """Return a hash that equal keys share in every process. Keys with an equality of their own all get 0."""
    equality: Any = type(key).__eq__
    if equality is str.__eq__ or equality is np.str_.__eq__:
        return zlib.crc32(str.encode(key, "utf-8", "surrogatepass"))
    if equality is bytes.__eq__ or equality is np.bytes_.__eq__:
        return zlib.crc32(key)
    if equality is tuple.__eq__:
        return hash(tuple(map(stable_hash, key)))
    if equality is frozenset.__eq__:
        return hash(frozenset(map(stable_hash, key)))
    # Python does not salt the hash of a number. NumPy counts durations as numbers, but they equal `timedelta`s.
    if isinstance(key, int | numbers.Number | np.bool_) and not isinstance(key, np.timedelta64):
        return hash((key,))  # the tuple mixes the bits, so that multiples of the bucket count spread too
    return 0


def split(table: KeyedColumns, number: int, buckets: int) -> list[Shard]:
    """Cut the `number`th table into the shards that have keys."""
    ranks: list[list[int]] = [[] for _ in range(buckets)]
    tables: list[KeyedColumns] = [{} for _ in range(buckets)]
    for rank, (key, value) in enumerate(table.items(), number << PLACE_BITS):
        bucket = stable_hash(key) % buckets
        ranks[bucket].append(rank)
        tables[bucket][key] = value
    return [Shard(i, np.array(ranks[i], np.int64), tables[i]) for i in range(buckets) if ranks[i]]


def reduce(fold: Fold, groups: Iterable[tuple[int, list[Shard]]]) -> list[Shard]:
    """Fold the shards of each bucket in the order of their tables, whatever order they came in."""
    reduced = []
    for bucket, shards in groups:
        table: KeyedColumns = {}
        ranks = []
        for shard in sorted(shards, key=lambda shard: int(shard.ranks[0])):
            ranks.append(shard.ranks[[key not in table for key in shard.table]])
            fold(table, shard.table.items())
        reduced.append(Shard(bucket, np.concatenate(ranks), table))
    return reduced


def join(shards: Sequence[Shard]) -> KeyedColumns:
    """Put the reduced shards together, with their keys in the order of first appearance."""
    pairs = [pair for shard in shards for pair in shard.table.items()]
    table: KeyedColumns = {}
    for i in np.argsort(np.concatenate([shard.ranks for shard in shards])).tolist() if shards else ():
        key, value = pairs[i]
        if key in table:
            twin = next(other for other in table if hash(other) == hash(key) and other == key)
            raise TypeError(
                f"the keys {twin!r} ({type(twin).__name__}) and {key!r} ({type(key).__name__}) are equal, but cannot"
                " be sent to the same reducer; have map give them one type"
            )
        table[key] = value
    return table


def _map(task: Callable[..., KeyedColumns], device: Device, number: int, buckets: int, part: Sized) -> list[Shard]:
    return split(run_on_worker(task, part, device, False), number, buckets)


def graph(
    task: Callable[..., KeyedColumns], parts: Sequence[Sized], fold: Fold, device: Device, reducers: int
) -> tuple[list[Any], list[Any]]:
    """Return Dask values: a small receipt for each part that was mapped, and each reducer's shards."""
    mapped = []
    for number, part in enumerate(parts):
        job = functools.partial(_map, task, device, number, reducers * BUCKETS_PER_REDUCER)
        # Inside a partial, Dask does not search the user's data for tasks and keys.
        call = (job, part.value) if isinstance(part, DaskPartition) else (functools.partial(job, part),)
        mapped.append(dask.delayed(call[0], pure=False)(*call[1:]))
    # The shuffle has a task for each pair of partitions, so there are no more of those than reducers.
    shards = dask.bag.from_delayed(mapped).repartition(npartitions=reducers)
    groups = shards.groupby(operator.attrgetter("bucket"), shuffle="tasks").to_delayed(optimize_graph=False)
    receipt, reducer = dask.delayed(len, pure=False), dask.delayed(functools.partial(reduce, fold), pure=False)
    return [receipt(each) for each in mapped], [reducer(group) for group in groups]
