"""How the ranks of a group talk to each other, with the collectives of MPI.

A *rank* is the function that `Executor.group` runs on one part. All ranks must call the same collectives in the same
order. A message is anything that can be pickled, and may hold arrays that are on the rank's device, which arrive on the
receiver's. Nobody may modify an array once it is sent, since ranks in one process share it.
"""

import abc
import collections
import functools
import itertools
import operator
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from coresift.dispatch.interrupts import WAKE_SECONDS
from coresift.kernels.hardware import Hardware

Value = TypeVar("Value")

MIN_SCATTERED_BYTES = (
    2**18
)  # each rank adds up only a slice of a larger array, so that traffic does not grow with ranks
UNORDERED = -1  # the tag of what `send` posts. A collective's tag is its number


class PeerLost(Exception):
    """Ends a rank that cannot reach another, or whose group is gone. The client then starts the group again."""


def _is_array(value: Any) -> bool:
    """Whether it is NumPy's or CuPy's."""
    return hasattr(value, "__dlpack_device__") and hasattr(value, "__array_ufunc__")


class Communicator:
    """One rank's link to the others. This class serves a rank that is alone, for which every call is trivial."""

    rank = 0
    size = 1
    resumed: Any = None
    """What this rank gave to the last `checkpoint` before a worker was lost, or None at the start of the job."""

    def __init__(self, hardware: Hardware) -> None:
        self.hardware = hardware
        self._to_self: list[tuple[int, Any]] = []

    def all_gather(self, value: Value) -> list[Value]:
        """Return every rank's value, in the order of the ranks."""
        return [value]

    def all_reduce(self, value: Value, combine: Callable[[Any, Any], Any] = operator.add) -> Value:
        """Combine all ranks' values from the first to the last: each item by itself, for a plain tuple.

        Every rank gets the same bits. They depend on the number of ranks unless `combine` is exact, as on integers.
        For an array, `combine` must work element by element.
        """
        return value

    def start_all_to_all(self, messages: Sequence[Value]) -> Callable[[], list[Value]]:
        """Start `all_to_all`, and return a function that waits for its result. Work until then overlaps it."""
        return lambda: list(messages)

    def all_to_all(self, messages: Sequence[Value]) -> list[Value]:
        """Send message i to rank i, and return the one that each rank sent here."""
        return self.start_all_to_all(messages)()

    def send(self, rank: int, message: Any) -> None:
        """Post a message for a rank's `poll`, and do not wait. Messages may overtake each other."""
        self._to_self.append((self.rank, message))

    def poll(self, seconds: float = 0) -> list[tuple[int, Any]]:
        """Return what was sent here since the last call, with the senders. Wait up to `seconds` for a first message."""
        arrived, self._to_self = self._to_self, []
        return arrived

    def checkpoint(self, state: Callable[[], Any]) -> None:
        """Offer a point from which the job could go on. All ranks call it together, say at the end of each iteration.

        On a cluster, ``state()`` is now and then saved, and is `resumed` after a loss. It must be on the host.

        In a group that ``resumes_alone``, a rank calls it whenever it likes. The latest `state` is then also called
        when another rank is lost, from another thread and while this rank runs.
        """


class Mailbox:
    """The messages that have arrived for one rank, by tag. Any thread may put one in."""

    def __init__(self) -> None:
        self._arrival = threading.Condition()
        self._messages: dict[int, list[tuple[int, Any]]] = collections.defaultdict(list)
        self._awaited: dict[int, int] = {}
        """The count for each tag that is being taken. Waking its thread for fewer would only cost a switch."""

    def put(self, tag: int, sender: int, message: Any) -> None:
        with self._arrival:
            self._messages[tag].append((sender, message))
            if len(self._messages[tag]) == self._awaited.get(tag):
                self._arrival.notify_all()

    def take(self, tag: int, count: int, seconds: float) -> list[tuple[int, Any]] | None:
        """Return a tag's messages with their senders once there are `count`, or None after `seconds`."""
        with self._arrival:
            self._awaited[tag] = count
            has_all = self._arrival.wait_for(lambda: len(self._messages[tag]) >= count, seconds)
            del self._awaited[tag]
            return self._messages.pop(tag) if has_all else None


class MessageCommunicator(Communicator, abc.ABC):
    """The collectives, built from messages between two ranks. `tick` raises once the job is abandoned."""

    def __init__(self, hardware: Hardware, rank: int, size: int, tick: Callable[[int], None]) -> None:
        super().__init__(hardware)
        self.rank, self.size = rank, size
        self._tick = tick
        self._tags = itertools.count()

    @abc.abstractmethod
    def _post(self, rank: int, tag: int, message: Any) -> None:
        """Start to send a message to a rank's mailbox."""

    @abc.abstractmethod
    def _take(self, tag: int, count: int, seconds: float) -> list[tuple[int, Any]] | None:
        """As `Mailbox.take`, on this rank's."""

    def _receive(self, tag: int, count: int) -> dict[int, Any]:
        while (arrived := self._take(tag, count, WAKE_SECONDS)) is None:
            self._tick(0)
        self._tick(0)
        return dict(arrived)

    def all_gather(self, value: Value) -> list[Value]:
        """Each round doubles what a rank knows, so there are log P messages for each (Bruck et al., TPDS 1997)."""
        known = [value]  # from this rank upwards, and around
        while len(known) < self.size:
            tag = next(self._tags)
            self._post((self.rank - len(known)) % self.size, tag, known[: self.size - len(known)])
            (more,) = self._receive(tag, 1).values()
            known = known + more
        first = (self.size - self.rank) % self.size
        return known[first:] + known[:first]

    def all_reduce(self, value: Value, combine: Callable[[Any, Any], Any] = operator.add) -> Value:
        def total(values: Sequence[Any]) -> Any:
            return self.hardware.call(functools.reduce, combine, values)

        items: Any = value if type(value) is tuple else (value,)
        is_large = [_is_array(item) and item.nbytes >= MIN_SCATTERED_BYTES for item in items]
        if self.size > 2 and any(is_large):
            slices = [
                self._split(item) if large else [item] * self.size for item, large in zip(items, is_large, strict=True)
            ]
            own = [total(values) for values in zip(*self.all_to_all(list(zip(*slices, strict=True))), strict=True)]
            gathered = zip(zip(*self.all_gather(own), strict=True), is_large, strict=True)
            totals: Any = tuple(self._join(values) if large else values[0] for values, large in gathered)
        else:
            totals = tuple(map(total, zip(*self.all_gather(items), strict=True)))
        result: Value = totals if type(value) is tuple else totals[0]
        return result

    def _split(self, array: Any) -> list[Any]:
        bounds = itertools.pairwise(array.shape[0] * rank // self.size for rank in range(self.size + 1))
        return [array[first:last] for first, last in bounds]

    def _join(self, slices: Sequence[Any]) -> Any:
        return np.concatenate(slices) if isinstance(slices[0], np.ndarray) else self.hardware.concatenate(slices)

    def start_all_to_all(self, messages: Sequence[Value]) -> Callable[[], list[Value]]:
        tag, own = next(self._tags), messages[self.rank]
        for distance in range(1, self.size):  # so that the ranks do not all send to the same one at once
            receiver = (self.rank + distance) % self.size
            self._post(receiver, tag, messages[receiver])

        def finish() -> list[Value]:
            arrived = self._receive(tag, self.size - 1) | {self.rank: own}
            return [arrived[rank] for rank in range(self.size)]

        return finish

    def send(self, rank: int, message: Any) -> None:
        self._post(rank, UNORDERED, message)

    def poll(self, seconds: float = 0) -> list[tuple[int, Any]]:
        self._tick(0)
        return self._take(UNORDERED, 1, seconds) or []
