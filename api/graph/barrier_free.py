"""The loop of a rank that never waits for a round (ASYMP: Fleury, Lattanzi, Mirrokni and Perozzi, 2017).

A rank takes in what has arrived, works for a moment, and sends a batch to each rank that it has news for. The end is
found by counting (Mattern, Distributed Computing 1987): an idle rank tells the first how many batches it has sent to
and received from each other. If the latest counts agree on every channel, no batch is on its way and no rank works.
That holds although batches overtake each other: the first rank to wake after its report would have been woken by a
batch that only its sender counted, and only a rank that woke still earlier could have evened that count.

Each rank checkpoints by itself. A `Program` must therefore reach the same end from any mix of earlier states.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

import numpy as np

from coresift.dispatch.communicator import Communicator
from coresift.dispatch.interrupts import WAKE_SECONDS
from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels.types import I64Array

QUIET_SECONDS = 0.002  # that an idle rank waits before it reports: in mid-run, a batch mostly comes sooner


class Program(Protocol):
    """One rank's share of the work. It is made from `Communicator.resumed`, and then sends all its news again."""

    @property
    def is_idle(self) -> bool: ...

    def receive(self, sender: int, batch: Any) -> None: ...

    def work(self) -> Iterable[tuple[int, Any]]:
        """Do the best of the waiting work. Return batches for other ranks, each after its receiver."""
        ...

    def state(self) -> Any:
        """Return a copy of what is worth keeping. Another thread may call it in the middle of `work`."""
        ...


class _Counts(NamedTuple):
    """An idle rank's batches so far, for each other rank."""

    sent: I64Array
    received: I64Array

    @property
    def total(self) -> int:
        return int(self.sent.sum() + self.received.sum())


class _End:
    """What the first rank tells the others."""


def _all_arrived(reports: dict[int, _Counts], n_ranks: int) -> bool:
    if len(reports) < n_ranks:
        return False
    sent, received = zip(*(reports[rank] for rank in range(n_ranks)), strict=True)
    return np.array_equal(sent, np.transpose(received))


def run(program: Program, executor: SerialExecutor, comm: Communicator) -> None:
    """Work until no rank has anything left to do. The group must have been started with ``resumes_alone``."""
    counts = _Counts(np.zeros(comm.size, np.int64), np.zeros(comm.size, np.int64))
    reports: dict[int, _Counts] = {}
    reported = -1
    while True:
        executor.tick(0)
        comm.checkpoint(program.state)
        has_reported = counts.total == reported
        arrived = comm.poll((WAKE_SECONDS if has_reported else QUIET_SECONDS) if program.is_idle else 0)
        for sender, message in arrived:
            if isinstance(message, _End):
                return
            if not isinstance(message, _Counts):
                counts.received[sender] += 1
                program.receive(sender, message)
            elif sender not in reports or message.total > reports[sender].total:  # reports overtake each other too
                reports[sender] = message

        if not program.is_idle:
            for receiver, batch in program.work():
                counts.sent[receiver] += 1
                comm.send(receiver, batch)
        elif not comm.rank:
            reported = counts.total
            if _all_arrived(reports | {0: counts}, comm.size):
                for rank in range(1, comm.size):
                    comm.send(rank, _End())
                return
        elif not arrived and not has_reported:
            reported = counts.total
            comm.send(0, _Counts(counts.sent.copy(), counts.received.copy()))
