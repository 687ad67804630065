"""`Executor.shuffle` on Dask: sends each key of many tables to one reducer, through the task shuffle of `dask.bag`.

Each table is `split` by the hash of its keys into one piece for each bucket. A worker then `reduce`s the pieces of its
buckets, and the client `join`s the results. Dask carries pieces, not single pairs, so its own work does not grow with
the keys. It is all one graph of pure tasks, so what a lost worker held is computed again.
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
from coresift.dispatch.parts import Recipe, to_dask
from coresift.dispatch.verbs import Fold, KeyedTable
from coresift.dispatch.worker import run_on_worker

BUCKETS_PER_REDUCER = 8  # Dask deals out buckets by a hash of its own, so one each would leave a third of them idle
POSITION_BITS = 36  # a rank's low bits hold a key's position in its table, and its high bits the table's number


class Piece(NamedTuple):
    """The entries of a table whose keys fall into one bucket."""

    bucket: int
    ranks: NDArray[np.int64]
    """One for each key. They sort the keys of all tables by first appearance."""
    table: KeyedTable


def stable_hash(key: Any) -> int:
    """Return a hash that equal keys share in every process. Keys of a type that it does not know all get 0."""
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


def split(table: KeyedTable, number: int, buckets: int) -> list[Piece]:
    """Cut the `number`th table into one piece for each bucket that gets a key."""
    ranks: list[list[int]] = [[] for _ in range(buckets)]
    tables: list[KeyedTable] = [{} for _ in range(buckets)]
    for rank, (key, value) in enumerate(table.items(), number << POSITION_BITS):
        bucket = stable_hash(key) % buckets
        ranks[bucket].append(rank)
        tables[bucket][key] = value
    return [Piece(i, np.array(ranks[i], np.int64), tables[i]) for i in range(buckets) if ranks[i]]


def reduce(fold: Fold, groups: Iterable[tuple[int, list[Piece]]]) -> list[Piece]:
    """Fold the pieces of each bucket in the order of their tables, whatever order they came in."""
    reduced = []
    for bucket, pieces in groups:
        table: KeyedTable = {}
        ranks = []
        for piece in sorted(pieces, key=lambda piece: int(piece.ranks[0])):
            ranks.append(piece.ranks[[key not in table for key in piece.table]])
            fold(table, piece.table.items())
        reduced.append(Piece(bucket, np.concatenate(ranks), table))
    return reduced


def join(pieces: Sequence[Piece]) -> KeyedTable:
    """Put the reduced pieces together, with their keys in the order of first appearance."""
    if not pieces:
        return {}
    pairs = [pair for piece in pieces for pair in piece.table.items()]
    table: KeyedTable = {}
    for i in np.argsort(np.concatenate([piece.ranks for piece in pieces])).tolist():
        key, value = pairs[i]
        if key in table:
            earlier = next(other for other in table if hash(other) == hash(key) and other == key)
            raise TypeError(
                f"the keys {earlier!r} ({type(earlier).__name__}) and {key!r} ({type(key).__name__}) are equal, but"
                " cannot be sent to the same reducer; have map give them one type"
            )
        table[key] = value
    return table


def _map(task: Callable[..., KeyedTable], device: Device, number: int, buckets: int, part: Sized) -> list[Piece]:
    all_threads = False
    return split(run_on_worker(task, part, device, all_threads), number, buckets)


def graph(
    task: Callable[..., KeyedTable], parts: Sequence[Sized], fold: Fold, device: Device, reducers: int
) -> tuple[list[Any], list[Any]]:
    """Build the task graph, and return its two lists of Dask values.

    The first has a small receipt for each part, which tells the progress bar that the part was mapped. The second has
    each reducer's pieces.
    """
    mapped = []
    for number, part in enumerate(parts):
        job = functools.partial(_map, task, device, number, reducers * BUCKETS_PER_REDUCER)
        if isinstance(part, Recipe):
            mapped.append(dask.delayed(job, pure=False)(to_dask(part)))
        else:  # inside a partial, Dask does not search the user's data for tasks and keys
            mapped.append(dask.delayed(functools.partial(job, part), pure=False)())
    # The shuffle has a task for each pair of partitions, so there are no more of those than reducers.
    pieces = dask.bag.from_delayed(mapped).repartition(npartitions=reducers)
    groups = pieces.groupby(operator.attrgetter("bucket"), shuffle="tasks").to_delayed(optimize_graph=False)
    receipt = dask.delayed(len, pure=False)
    reducer = dask.delayed(functools.partial(reduce, fold), pure=False)
    return [receipt(each) for each in mapped], [reducer(group) for group in groups]
