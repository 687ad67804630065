"""A group that answers requests, and the groups whose ranks are all in this process."""

import abc
import collections
import contextvars
import functools
import queue
import time
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, NamedTuple, Self

from coresift.dispatch.communicator import UNORDERED, MessageCommunicator, Value
from coresift.dispatch.interrupts import WAKE_SECONDS, Stopped
from coresift.kernels.hardware import Hardware

Server = Generator[Any, Any, None]
"""A rank that answers requests: ``request = yield answer``. What it yields first is ignored."""


class Group(abc.ABC):
    """Ranks that keep their state between the client's requests. `Executor.open_group` makes one."""

    @abc.abstractmethod
    def ask(self, request: Any) -> list[Any]:
        """Send a request to all ranks, and return their answers, which must be on the host.

        After the loss of a worker, new ranks start from the last checkpoint, and get only this request. So it should
        say where to get to, as "the factors after iteration 7" does, and not how far to go.
        """

    @property
    def is_crowded(self) -> bool:
        """Whether some ranks share a worker, as they do after a loss. They stay there when a new worker comes."""
        return False

    @abc.abstractmethod
    def close(self) -> None:
        """End the ranks, and free what they hold."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Wait(NamedTuple):
    """What a rank that is not running waits for."""

    tag: int = UNORDERED
    messages: int = 0
    deadline: float = 0.0


class Turns:
    """Lets the threads of several ranks run one at a time, so that each may use all of the process's cores.

    A rank that has to wait hands the turn straight to one that can go on, so a switch wakes only that thread.
    Invariant: until the job is abandoned, only the rank whose turn it is touches the messages and the waits.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self._messages: dict[tuple[int, int], list[tuple[int, Any]]] = collections.defaultdict(list)
        """By receiver and tag."""
        self._waits: dict[int, _Wait] = {}
        """By rank, the longest waiting first."""
        self._batons: list[queue.SimpleQueue[None]] = []
        self._errors: list[BaseException] = []

    def check(self) -> None:
        if self._errors:
            raise Stopped

    def put(self, receiver: int, tag: int, sender: int, message: Any) -> None:
        self._messages[receiver, tag].append((sender, message))

    def take(self, rank: int, tag: int, count: int, seconds: float) -> list[tuple[int, Any]] | None:
        """As `Mailbox.take`. A poll lets the others run first, and time passes at once if nobody can."""
        wanted = _Wait(tag, count, time.monotonic() + seconds)
        if tag == UNORDERED or not self._is_met(rank, wanted):
            self._waits[rank] = wanted if seconds else _Wait()
            self._pass_turn()
            self._await_turn(rank)
        return self._messages.pop((rank, tag)) if self._is_met(rank, wanted) else None

    def _is_met(self, rank: int, wanted: _Wait) -> bool:
        return len(self._messages.get((rank, wanted.tag), ())) >= wanted.messages

    def _pass_turn(self) -> None:
        if self._waits and not self._errors:
            ready = (rank for rank, wanted in self._waits.items() if self._is_met(rank, wanted))
            if (rank := next(ready, None)) is None:
                rank = min(self._waits, key=lambda rank: self._waits[rank].deadline)
            del self._waits[rank]
            self._batons[rank].put(None)

    def _await_turn(self, rank: int) -> None:
        self.check()
        self._batons[rank].get()
        self.check()

    def _abandon(self, error: BaseException) -> None:
        self._errors.append(error)
        for baton in self._batons:
            baton.put(None)

    def run(self, calls: Sequence[Callable[[], Any]]) -> list[Any]:
        """Return each rank's result. If one raises, stop the others. A single rank runs in the caller's thread."""
        if len(calls) == 1:
            return [calls[0]()]

        def in_turn(rank: int) -> Any:
            try:
                self._await_turn(rank)
                result = calls[rank]()
                self._pass_turn()
            except BaseException as error:
                self._abandon(error)
                return None
            return result

        self._batons = [queue.SimpleQueue() for _ in calls]
        self._waits = dict.fromkeys(range(len(calls)), _Wait())
        with ThreadPoolExecutor(len(calls), "coresift") as pool:
            try:
                futures = [pool.submit(contextvars.copy_context().run, in_turn, rank) for rank in range(len(calls))]
                self._pass_turn()
                while wait(futures, WAKE_SECONDS).not_done:
                    pass
            except BaseException:
                self._abandon(Stopped())
                raise
        if self._errors:
            self._errors[1:] = [Stopped()]
            raise self._errors.pop(0)  # its traceback must not stay with this object
        return [future.result() for future in futures]


class ThreadCommunicator(MessageCommunicator):
    """Between ranks that take `turns` in one process. A rank gives up its turn while it waits."""

    def __init__(self, hardware: Hardware, rank: int, turns: Turns, tick: Callable[[int], None]) -> None:
        super().__init__(hardware, rank, turns.size, tick)
        self._turns = turns

    def all_gather(self, value: Value) -> list[Value]:
        """In one step: here a message costs far less than a turn."""
        return self.all_to_all([value] * self.size)

    def _post(self, rank: int, tag: int, message: Any) -> None:
        self._turns.put(rank, tag, self.rank, message)

    def _take(self, tag: int, count: int, seconds: float) -> list[tuple[int, Any]] | None:
        return self._turns.take(self.rank, tag, count, seconds)


class LocalGroup(Group):
    """`starts` make the ranks, and `release` frees what they leave."""

    def __init__(self, starts: Sequence[Callable[[], Server]], turns: Turns, release: Callable[[], None]) -> None:
        self._starts, self._turns, self._release = starts, turns, release
        self._servers: dict[int, Server] = {}

    def ask(self, request: Any) -> list[Any]:
        def answer(rank: int) -> Any:
            if rank not in self._servers:
                self._servers[rank] = self._starts[rank]()
                next(self._servers[rank])
            return self._servers[rank].send(request)

        return self._turns.run([functools.partial(answer, rank) for rank in range(len(self._starts))])

    def close(self) -> None:
        for server in self._servers.values():
            server.close()
        self._servers.clear()
        self._starts = []
        self._release()
