"""A group that answers requests, and the groups whose ranks are all in this process."""

import abc
import contextvars
import functools
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import Any, Self

from coresift.dispatch.communicator import Mailbox, MessageCommunicator, Value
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


class Turns:
    """Lets the threads of several ranks run one at a time, so that each may use all of the process's cores."""

    def __init__(self, size: int) -> None:
        self.mailboxes = [Mailbox() for _ in range(size if size > 1 else 0)]
        self.lock = threading.Lock()
        self._abandoned = False

    def check(self) -> None:
        if self._abandoned:
            raise Stopped

    def run(self, calls: Sequence[Callable[[], Any]]) -> list[Any]:
        """Return each rank's result. If one raises, stop the others. A single rank runs in the caller's thread."""
        if len(calls) == 1:
            return [calls[0]()]

        def in_turn(call: Callable[[], Any]) -> Any:
            with self.lock:
                self.check()
                return call()

        with ThreadPoolExecutor(len(calls), "coresift") as pool:
            try:
                futures = [pool.submit(contextvars.copy_context().run, in_turn, call) for call in calls]
                running = set(futures)
                while running:
                    finished, running = wait(running, WAKE_SECONDS, FIRST_EXCEPTION)
                    for future in finished:
                        future.result()
            except BaseException:
                self._abandoned = True
                raise
        return [future.result() for future in futures]


class ThreadCommunicator(MessageCommunicator):
    """Between ranks that take `turns` in one process. A rank gives up its turn while it waits."""

    def __init__(self, hardware: Hardware, rank: int, turns: Turns, tick: Callable[[int], None]) -> None:
        super().__init__(hardware, rank, len(turns.mailboxes), tick)
        self._turns = turns

    def all_gather(self, value: Value) -> list[Value]:
        """In one step: here a message costs far less than a turn."""
        return self.all_to_all([value] * self.size)

    def _post(self, rank: int, tag: int, message: Any) -> None:
        self._turns.mailboxes[rank].put(tag, self.rank, message)

    def _take(self, tag: int, count: int, seconds: float) -> list[tuple[int, Any]] | None:
        self._turns.lock.release()
        try:
            return self._turns.mailboxes[self.rank].take(tag, count, seconds)
        finally:
            self._turns.lock.acquire()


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
