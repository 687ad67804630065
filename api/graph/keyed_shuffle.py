"""`reduce_by_key` on a cluster: each key of many tables goes to one reducer, from worker to worker.

Each table is `split` by the hash of its keys into one piece for each reducer. A reducer `merge`s its pieces, and the
client `join`s the results. Pieces travel, not single pairs, so the dispatcher's work does not grow with the keys.
"""

import numbers
import pickle
import zlib
from collections.abc import Callable, Iterable, Sequence, Sized
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.dispatch.verbs import Executor
from coresift.graph.keyed_memory import KeyedTable

Fold = Callable[[KeyedTable, Iterable[tuple[Any, Any]]], None]
"""``fold(table, pairs)`` merges pairs of a key and a value into a table, and does not modify the pairs."""
MakeTable = Callable[[Any, Executor], KeyedTable]
Pickled = NDArray[np.uint8]

POSITION_BITS = 36  # an order's low bits hold a key's position in its table, and its high bits the table's number


class Piece(NamedTuple):
    """The entries of a table whose keys go to one reducer."""

    orders: NDArray[np.int64]
    """One for each key. They sort the keys by first appearance."""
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
        return hash((key,))  # the tuple mixes the bits, so that multiples of the number of reducers spread too
    return 0


def split(table: KeyedTable, n_reducers: int) -> list[Piece]:
    """Cut a table into one piece for each reducer."""
    positions: list[list[int]] = [[] for _ in range(n_reducers)]
    tables: list[KeyedTable] = [{} for _ in range(n_reducers)]
    for position, (key, value) in enumerate(table.items()):
        reducer = stable_hash(key) % n_reducers
        positions[reducer].append(position)
        tables[reducer][key] = value
    return [Piece(np.array(own, np.int64), table) for own, table in zip(positions, tables, strict=True)]


def merge(fold: Fold, pieces: Iterable[Piece]) -> Piece:
    """Fold one piece of each table, in the order of the tables."""
    table: KeyedTable = {}
    orders = []
    for number, piece in enumerate(pieces):
        is_new = np.array([key not in table for key in piece.table], np.bool_)
        orders.append(piece.orders[is_new] + (number << POSITION_BITS))
        fold(table, piece.table.items())
    return Piece(np.concatenate(orders), table)


def join(pieces: Sequence[Piece]) -> KeyedTable:
    """Put the reduced pieces together, with their keys in the order of first appearance."""
    pairs = [pair for piece in pieces for pair in piece.table.items()]
    table: KeyedTable = {}
    for i in np.argsort(np.concatenate([piece.orders for piece in pieces])).tolist():
        key, value = pairs[i]
        if key in table:
            earlier = next(other for other in table if hash(other) == hash(key) and other == key)
            raise TypeError(
                f"the keys {earlier!r} ({type(earlier).__name__}) and {key!r} ({type(key).__name__}) are equal, but"
                " cannot be sent to the same reducer; have map give them one type"
            )
        table[key] = value
    return table


def _pickled(piece: Piece) -> Pickled:
    """As one column, a piece is cheap to weigh and to pass on. Dask's pickler also takes a notebook's own classes."""
    import cloudpickle

    return np.frombuffer(cloudpickle.dumps(piece), np.uint8)


def _map_block(block: Any, executor: Executor, make_table: MakeTable, n_reducers: int) -> list[Pickled]:
    return list(map(_pickled, split(make_table(block, executor), n_reducers)))


def _acknowledge(_: list[Pickled], executor: Executor) -> None:
    """It tells the progress bar that a block was mapped, while the pieces stay where they are."""


def _reduce_pieces(pieces: list[Pickled], executor: Executor, fold: Fold) -> Piece:
    def unpickled(piece: Pickled) -> Piece:
        executor.tick(0)
        return Piece._make(pickle.loads(piece.data))

    return merge(fold, map(unpickled, pieces))


def shuffled_table(executor: Executor, make_table: MakeTable, blocks: Sequence[Sized], fold: Fold) -> KeyedTable:
    """Merge the tables ``make_table(block, executor)`` by key, in the order of the blocks. There is at least one."""
    n_reducers = min(executor.slots, len(blocks))
    pieces = executor.map(_map_block, blocks, make_table=make_table, n_reducers=n_reducers)
    executor.map(_acknowledge, pieces).collect()
    merged = executor.map(_reduce_pieces, executor.shuffle(pieces, n_reducers), all_threads=True, fold=fold)
    return join(merged.collect())
