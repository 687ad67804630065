"""Moves arrays between the ranks of a group, in steps that keep to the memory limit however much there is to move.

Keys are cut into *buckets*, which are dealt to the ranks in turn. A rank works on one *batch* at a time, and all else
is parked. The ranks call each function that moves data together.
"""

import collections
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from coresift.data.parked import Parked
from coresift.dispatch.communicator import Communicator
from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels.sparse.cuts import cut_blocks
from coresift.kernels.sparse.integers import ranked_integers
from coresift.kernels.types import I64Array, U32Array, Vertices

Item = TypeVar("Item")

PARKED_SHARE, BATCH_SHARE = 1 / 8, 1 / 2  # of a rank's memory. The rest is for the holes that freed arrays leave
ENTRY_BYTES = 128  # of memory for each edge or vertex of a batch, at the peak of contracting it
ARRIVAL_BYTES = 16  # more for each rank, since all may send their whole batch to one
MIN_BATCH, MAX_BATCH = 2**10, 2**22  # shorter ones would cost a call for every few edges; longer ones are no faster


class Budget(NamedTuple):
    """How a rank divides its memory."""

    free_bytes: int
    batch: int
    """The number of edges or vertices that it works on at once."""

    @classmethod
    def of(cls, free_bytes: int, n_ranks: int) -> "Budget":
        batch = int(BATCH_SHARE * free_bytes) // (ENTRY_BYTES + ARRIVAL_BYTES * n_ranks)
        return cls(free_bytes, min(max(batch, MIN_BATCH), MAX_BATCH))

    def park(self, value: Any) -> Parked[Any]:
        return Parked(value, int(PARKED_SHARE * self.free_bytes))


Sending = Iterable[tuple[int, int, NDArray[Any]]]
"""*Pieces*: flat arrays of one type, each after the bucket that it goes to and its *origin*, to which answers go."""

Pieces = NDArray[np.int32]
"""A row for each piece."""

BUCKET, ORIGIN, PARCEL, BEGIN, END = range(5)  # its columns


class _Parcel(NamedTuple):
    """The pieces that one rank sends another in one step, end to end. So a small piece costs no object of its own."""

    pieces: Pieces
    values: NDArray[Any]

    @classmethod
    def of(cls, sending: list[tuple[int, int, NDArray[Any]]]) -> "_Parcel":
        ends = itertools.accumulate(len(array) for _, _, array in sending)
        rows = [(to, origin, 0, end - len(array), end) for (to, origin, array), end in zip(sending, ends, strict=True)]
        values = np.concatenate([array for _, _, array in sending]) if len(sending) > 1 else sending[0][2]
        return cls(np.array(rows, np.int32), values)


class Inbox:
    """The pieces that have arrived at a rank. Each can be taken once."""

    def __init__(self, pieces: list[Pieces], parcels: list[Parked[Any]]) -> None:
        self._parcels = dict(enumerate(parcels))
        self._untaken = list(map(len, pieces))
        self.by_bucket: dict[int, Pieces] = {}
        """In ascending order, the pieces of each bucket that has any, by their origins."""
        if not pieces:
            return
        rows = np.concatenate(pieces)
        rows[:, PARCEL] = np.arange(len(pieces)).repeat(self._untaken)
        rows = rows.take(np.lexsort((rows[:, ORIGIN], rows[:, BUCKET])), axis=0)
        first = 0
        for bucket, count in collections.Counter(rows[:, BUCKET].tolist()).items():
            self.by_bucket[bucket] = rows[first : first + count]
            first += count

    @staticmethod
    def length(pieces: Pieces) -> int:
        return int((pieces[:, END] - pieces[:, BEGIN]).sum())

    def batches(self, bucket: int, size: int) -> list[Pieces]:
        pieces = self.by_bucket[bucket]
        if self.length(pieces) <= size:
            return [pieces]
        return [pieces[first:last] for first, last in cut_blocks(pieces[:, END] - pieces[:, BEGIN], size)]

    def take(self, pieces: Pieces) -> Iterator[tuple[int, NDArray[Any]]]:
        """Yield the origins and the arrays of some pieces."""
        for _, origin, parcel, begin, end in pieces.tolist():
            array = self._parcels[parcel].load(begin, end)
            self._untaken[parcel] -= 1
            if not self._untaken[parcel]:
                del self._parcels[parcel]
            yield origin, array

    def joined(self, pieces: Pieces) -> NDArray[Any]:
        return np.concatenate([array for _, array in self.take(pieces)])


def drained(items: list[Item]) -> Iterator[Item]:
    """Yield the items in order, and take each out of the list, so that it is freed after use."""
    items.reverse()
    while items:
        yield items.pop()


def even_bounds(n: int, count: int) -> I64Array:
    """Return the bounds of so many intervals of `n` vertices. Some are empty if there are too few."""
    return np.arange(count + 1) * n // count


def cut_at(keys: NDArray[Any], bounds: NDArray[Any]) -> list[NDArray[Any]]:
    """Cut ascending keys into one piece for each interval between `bounds`."""
    cuts = [0, *keys.searchsorted(bounds[1:-1].astype(keys.dtype)).tolist(), len(keys)]
    return [keys[begin:end] for begin, end in itertools.pairwise(cuts)]


class Shuffler:
    """One rank's part in moving arrays. Bucket b is with rank b modulo their number."""

    def __init__(self, executor: SerialExecutor, comm: Communicator, budget: Budget) -> None:
        self.executor, self.comm, self.budget = executor, comm, budget
        self.n_sent = 0
        """Entries that went to other ranks."""

    def own(self, count: int) -> range:
        """Return this rank's among so many buckets."""
        return range(self.comm.rank, count, self.comm.size)

    def count_buckets(self, entries: int) -> int:
        """Return how many buckets hold so many entries, with equally many for each rank."""
        return self.comm.size * max(-(-entries // (self.comm.size * self.budget.batch)), 1)

    def batches(self, items: list[Item], length: Callable[[Item], int]) -> list[list[Item]]:
        """Group consecutive items into batches, and empty their list."""
        groups: list[list[Item]] = []
        filled = 0
        for item in drained(items):
            if not groups or filled + length(item) > self.budget.batch:
                groups.append([])
                filled = 0
            groups[-1].append(item)
            filled += length(item)
        return groups

    def joined(self, arrays: list[Parked[Any]]) -> Iterator[NDArray[Any]]:
        """Yield some arrays joined into batches, and empty their list."""
        for batch in drained(self.batches(arrays, operator.attrgetter("length"))):
            yield np.concatenate([array.load() for array in drained(batch)])

    def shuffle(self, items: list[Item], length: Callable[[Item], int], send: Callable[[Item], Sending]) -> Inbox:
        """Send what each item gives, a batch of them at a time, and empty their list. Return what arrives here."""
        pieces: list[Pieces] = []
        parcels: list[Parked[Any]] = []
        waiting = collections.deque(self.batches(items, length))
        while True:
            outgoing = self._parcels(itertools.chain.from_iterable(map(send, waiting.popleft() if waiting else ())))
            have_more, arrived = zip(*self.comm.all_to_all([(bool(waiting), own) for own in outgoing]), strict=True)
            for parcel in filter(None, arrived):
                pieces.append(parcel.pieces)
                parcels.append(self.budget.park(parcel.values))
            del outgoing, arrived
            self.executor.tick(0)
            if not any(have_more):
                return Inbox(pieces, parcels)

    def _parcels(self, sending: Sending) -> list[_Parcel | None]:
        by_rank: list[list[tuple[int, int, NDArray[Any]]]] = [[] for _ in range(self.comm.size)]
        for piece in sending:
            if size := len(piece[2]):
                rank = piece[0] % self.comm.size
                by_rank[rank].append(piece)
                self.n_sent += size * (rank != self.comm.rank)
        return [_Parcel.of(own) if own else None for own in by_rank]

    def deal(self, arrays: list[Parked[Any]], cut: Callable[[Any], list[Any]]) -> Inbox:
        """Send each array's pieces to their buckets. Array i has this rank's bucket i as its origin."""
        items = list(zip(itertools.count(self.comm.rank, self.comm.size), drained(arrays)))

        def send(item: tuple[int, Parked[Any]]) -> Sending:
            origin, array = item
            return ((bucket, origin, piece) for bucket, piece in enumerate(cut(array.load())))

        return self.shuffle(items, lambda item: item[1].length, send)

    def answers(self, inbox: Inbox, number: int, offsets: I64Array | None = None) -> U32Array:
        """Take the answers to this rank's array of that number out of an inbox, and join them in the buckets' order.

        With `offsets`, that of each bucket is added to its answers.
        """
        pieces = inbox.by_bucket.get(self.comm.rank + number * self.comm.size)
        arrays = (
            own if offsets is None else own + np.uint32(offsets[bucket])
            for bucket, own in (() if pieces is None else inbox.take(pieces))
        )
        return np.concatenate([np.empty(0, np.uint32), *arrays])


class Table:
    """A 32-bit value for each vertex of the graph, of which a rank keeps the intervals that are its buckets."""

    def __init__(self, shuffler: Shuffler, bounds: I64Array) -> None:
        self.shuffler, self.bounds = shuffler, bounds
        self.own = shuffler.own(len(bounds) - 1)
        self.parked: dict[int, Parked[U32Array]] = {}

    def first(self, bucket: int) -> int:
        return int(self.bounds[bucket])

    def vertices(self, bucket: int) -> Vertices:
        return np.arange(self.bounds[bucket], self.bounds[bucket + 1], dtype=np.uint32)

    def __getitem__(self, bucket: int) -> U32Array:
        return self.parked[bucket].load()

    def __setitem__(self, bucket: int, values: U32Array) -> None:
        self.parked.pop(bucket, None)  # first, to make room
        self.parked[bucket] = self.shuffler.budget.park(values)

    def look_up(self, columns: Iterable[Vertices]) -> Iterator[U32Array]:
        """Return the values of each column of vertices, as they are now.

        A column asks for each vertex once. So the work for a hub is split among all that name it, and its owner
        answers one question for each column.
        """
        shuffler = self.shuffler
        questions, codes = [], []
        for distinct, indices in map(ranked_integers, columns):
            questions.append(shuffler.budget.park(distinct))
            codes.append(shuffler.budget.park(indices))
        inbox = shuffler.deal(questions, lambda vertices: cut_at(vertices, self.bounds))
        batches = [batch for bucket in inbox.by_bucket for batch in inbox.batches(bucket, shuffler.budget.batch)]

        def answer(pieces: Pieces) -> Sending:
            bucket = int(pieces[0, BUCKET])
            values, first = self[bucket], np.uint32(self.bounds[bucket])
            return ((origin, bucket, values.take(asked - first)) for origin, asked in inbox.take(pieces))

        replies = shuffler.shuffle(batches, Inbox.length, answer)
        return (shuffler.answers(replies, i).take(indices.load()) for i, indices in enumerate(drained(codes)))
