"""A group's ranks on a Dask worker: their mailboxes, their link to other workers, and their reports to the client.

Each rank is one long task, which leaves the worker's pool of threads. So a rank that waits holds up no other task, and
two jobs cannot each hold a worker that the other needs. Messages use the worker's own connections and handlers.
"""

import asyncio
import concurrent.futures
import contextlib
import pickle
import queue
import time
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from distributed import Worker, get_worker, secede
from distributed.comm.addressing import get_address_host
from distributed.protocol.serialize import to_serialize
from numpy.typing import NDArray

from coresift.dispatch import nccl, wire
from coresift.dispatch.communicator import Mailbox, MessageCommunicator, PeerLost, Value
from coresift.dispatch.groups import Server
from coresift.dispatch.interrupts import WAKE_SECONDS
from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels.gpu import Gpu
from coresift.kernels.hardware import Cpu, Hardware

LOST_SHARE = 1 / 16  # of the time so far, between checkpoints: with one still on its way, a loss costs under a tenth
MIN_CHECKPOINT_SECONDS = 1.0  # starting a group again takes about this long anyway
MIN_ALONE_SECONDS = 0.05  # between a rank's own checkpoints, which hold up no other rank
CHECKPOINT_BYTES_PER_SECOND = 2e7  # at most, from all ranks: a few percent of what the client can take in
AGREEMENT_SECONDS = 0.02  # between rounds in which the ranks agree on a checkpoint, if their steps are shorter
MAX_SKIPPED_OFFERS = 15  # between such rounds, since steps may become longer
CHECK_SECONDS = 20  # for known values to reach the next worker
KNOWN_VALUES: tuple[Any, ...] = np.arange(0, 3 * 2**12, 3), np.linspace(0, 1, 2**12, dtype=np.float32).round(1)

Pickled = NDArray[np.uint8]


@dataclass
class Report:
    """What a rank has to tell the client."""

    ticks: int = 0
    """Its progress since the start of the job."""
    checkpoints: list[Pickled] = field(default_factory=list)
    answers: list[Any] = field(default_factory=list)
    has_ended: bool = False
    has_failed: bool = False
    notes: list[str] = field(default_factory=list)
    """For the client's log."""


class Checkpoint(NamedTuple):
    state: Any
    ticks: int
    seconds: float


class _Rank:
    """What a rank's thread shares with the worker's event loop, on which alone its `report` is changed or read."""

    def __init__(self) -> None:
        self.mailbox = Mailbox()
        self.requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.report = Report()
        self.ticks = 0
        self.present: Callable[[], Checkpoint] | None = None
        """Gives its state at any moment, if it resumes alone."""


class _Host:
    """The ranks of one group that are on this worker. `addresses` are those of all ranks' workers."""

    def __init__(self, addresses: list[str], worker: Worker) -> None:
        self.addresses = addresses
        self.ranks = {rank: _Rank() for rank, address in enumerate(addresses) if address == worker.address}
        self.has_news = asyncio.Event()


_hosts: dict[tuple[str, str], _Host] = {}
"""By the group's token and the worker's address: several workers may share a process."""


def _host(token: str, worker: Worker) -> _Host:
    if (token, worker.address) not in _hosts:
        raise PeerLost("the group has ended")
    return _hosts[token, worker.address]


# The worker's handlers, which run on its event loop.


def install(dask_worker: Worker) -> None:
    """For `Client.run`, which passes the worker under this name."""
    handlers: list[Callable[..., Any]] = [_open, _check, _post, _poll, _rescue, _close]
    for handler in handlers:
        dask_worker.handlers[f"coresift{handler.__name__}"] = types.MethodType(handler, dask_worker)


def _open(worker: Worker, token: str, addresses: list[str]) -> None:
    _hosts[token, worker.address] = _Host(list(addresses), worker)


async def _check(worker: Worker, token: str) -> None:
    """Send known values to the next worker, which refuses any others."""
    workers = sorted(set(_host(token, worker).addresses))
    peer = workers[(workers.index(worker.address) + 1) % len(workers)]
    packed = wire.pack(KNOWN_VALUES, Cpu(), get_address_host(peer) != get_address_host(worker.address))
    try:
        await asyncio.wait_for(worker.rpc(peer).coresift_post(token=token, packed=to_serialize(packed)), CHECK_SECONDS)
    except OSError as error:
        raise PeerLost(f"the worker {worker.address} cannot reach the worker {peer}") from error


def _post(worker: Worker, token: str, packed: wire.Packed, envelope: tuple[int, int, int] | None = None) -> None:
    if envelope is None:
        if not all(np.array_equal(*pair) for pair in zip(wire.unpack(packed, Cpu()), KNOWN_VALUES, strict=True)):
            raise RuntimeError(f"a message to the Dask worker {worker.address} arrived with other values")
        return
    receiver, tag, sender = envelope
    rank = _host(token, worker).ranks[receiver]
    if not rank.report.has_ended:
        rank.mailbox.put(tag, sender, packed)


async def _poll(worker: Worker, token: str, seconds: float, requests: list[Any]) -> Any:
    """Pass on any request, and return the ranks' reports once all have answered or ended, or after `seconds`."""
    host = _host(token, worker)
    for rank in host.ranks.values():
        for request in requests:
            rank.requests.put(request)

    def is_ready() -> bool:
        reports = [rank.report for rank in host.ranks.values()]
        return any(report.has_failed for report in reports) or all(r.answers or r.has_ended for r in reports)

    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while not is_ready():
                host.has_news.clear()
                await host.has_news.wait()
    reports = {}
    for number, rank in host.ranks.items():
        reports[number] = Report(rank.ticks, rank.report.checkpoints, [], rank.report.has_ended, rank.report.has_failed)
        reports[number].notes = rank.report.notes
        rank.report.checkpoints, rank.report.notes = [], []
    if is_ready():  # answers go together, or a later poll would wait for one that has gone
        for number, rank in host.ranks.items():
            reports[number].answers, rank.report.answers = rank.report.answers, []
    return to_serialize(Reports(reports))


class Reports(NamedTuple):
    """In a class of its own, so that Dask pickles it as one value."""

    by_rank: dict[int, Report]


def _pickled(checkpoint: Checkpoint) -> Pickled:
    return np.frombuffer(pickle.dumps(checkpoint, pickle.HIGHEST_PROTOCOL), np.uint8)  # Dask would copy bytes


def _rescue(worker: Worker, token: str) -> Any:
    """Return the present state of each rank that has offered one."""
    ranks = _host(token, worker).ranks.items()
    reports = {number: Report(checkpoints=[_pickled(rank.present())]) for number, rank in ranks if rank.present}
    return to_serialize(Reports(reports))


def _close(worker: Worker, token: str) -> None:
    if host := _hosts.pop((token, worker.address), None):
        for rank in host.ranks.values():
            rank.requests.put(None)  # wakes one that waits for a request
            rank.present = None  # it is in a cycle with the rank's state


# A rank's thread


class DaskCommunicator(MessageCommunicator):
    """Over the connections between Dask workers, or for collectives over NCCL. Its checkpoints go to the client."""

    def __init__(self, hardware: Hardware, token: str, rank: int, tick: Callable[[int], None]) -> None:
        self._worker, self._token = get_worker(), token
        self._host = _host(token, self._worker)
        super().__init__(hardware, rank, len(self._host.addresses), tick)
        self.own = self._host.ranks[rank]
        self._sending: list[concurrent.futures.Future[Any]] = []
        self._nccl: nccl.NcclTransport | None = None
        self._started = self._saved = self._agreed = time.monotonic()
        self._n_offers = self._offers_to_skip = 0
        self._checkpoint_bytes = 0
        self.resumes_alone = False

    def try_nccl(self, gpu: Gpu) -> None:
        """Let the collectives go from GPU to GPU, if all ranks can. They call it together."""
        outcome = nccl.open_transport(self, gpu, self._host.addresses, self._check_job)
        if isinstance(outcome, str):
            note = f"the GPUs talk over Dask's connections, and not NCCL: {outcome}"
        else:
            self._nccl, note = outcome, f"{self.size} GPUs talk over NCCL"
        if self.rank == 0:
            self.tell(lambda report: report.notes.append(note))

    def all_gather(self, value: Value) -> list[Value]:
        return self.all_to_all([value] * self.size) if self._nccl else super().all_gather(value)

    def start_all_to_all(self, messages: Sequence[Value]) -> Callable[[], list[Value]]:
        start = super().start_all_to_all
        if self._nccl:
            return self._nccl.start_all_to_all(messages, lambda headers: start(headers)())
        return start(messages)

    def resume(self, checkpoint: Checkpoint) -> None:
        self.resumed, self.own.ticks = checkpoint.state, checkpoint.ticks
        self._started -= checkpoint.seconds

    def tell(self, change: Callable[[Report], None]) -> None:
        """Change the rank's report."""

        def on_loop() -> None:
            change(self.own.report)
            self._host.has_news.set()

        self._worker.loop.add_callback(on_loop)

    def _post(self, rank: int, tag: int, message: Any) -> None:
        worker, address = self._worker, self._host.addresses[rank]
        packed = wire.pack(message, self.hardware, get_address_host(address) != get_address_host(worker.address))
        if rank in self._host.ranks:
            self._host.ranks[rank].mailbox.put(tag, self.rank, packed)
            return

        async def send() -> None:
            envelope = rank, tag, self.rank
            await worker.rpc(address).coresift_post(token=self._token, packed=to_serialize(packed), envelope=envelope)

        loop: Any = worker.loop
        self._sending.append(asyncio.run_coroutine_threadsafe(send(), loop.asyncio_loop))

    def _check_sent(self) -> None:
        finished = [future for future in self._sending if future.done()]
        self._sending = [future for future in self._sending if future not in finished]
        self._raise_if_lost(finished)

    def _check_job(self) -> None:
        """Raise if the job cannot go on. Any thread may call it."""
        self._tick(0)
        self._raise_if_lost([future for future in self._sending if future.done()])

    def _raise_if_lost(self, finished: list[concurrent.futures.Future[Any]]) -> None:
        try:
            for future in finished:
                future.result()
        except (OSError, concurrent.futures.CancelledError) as error:
            raise PeerLost(f"a message from the worker {self._worker.address} did not arrive ({error})") from None

    def _take(self, tag: int, count: int, seconds: float) -> list[tuple[int, Any]] | None:
        self._check_sent()
        if (arrived := self.own.mailbox.take(tag, count, seconds)) is None:
            return None
        return [(sender, wire.unpack(packed, self.hardware)) for sender, packed in arrived]

    def flush(self) -> None:
        """Wait until all messages have arrived, so that the failure of one is noticed."""
        if self._nccl:
            self._nccl.flush()
        while self._sending:
            concurrent.futures.wait(self._sending, WAKE_SECONDS)
            self._check_sent()
            self._tick(0)

    def close(self) -> None:
        if self._nccl:
            self._nccl.close()
            self._nccl = None
        for future in self._sending:
            future.cancel()
        self.own.mailbox = Mailbox()

    def checkpoint(self, state: Callable[[], Any]) -> None:
        """The first rank's clock decides for all, unless they resume alone."""
        if self.resumes_alone:
            self._checkpoint_alone(state)
            return
        self._n_offers += 1
        if self._n_offers <= self._offers_to_skip:
            return
        now = time.monotonic()
        waited = now - self._saved
        step_seconds = max(now - self._agreed, 1e-9) / self._n_offers
        verdict = self._is_due(now), waited, min(int(AGREEMENT_SECONDS / step_seconds), MAX_SKIPPED_OFFERS)
        is_due, waited, self._offers_to_skip = self.all_gather(verdict)[0]
        self._n_offers, self._agreed = 0, now
        if is_due and self._checkpoint_bytes <= waited * CHECKPOINT_BYTES_PER_SECOND:
            self._save(Checkpoint(state(), self.own.ticks, now - self._started), waited * CHECKPOINT_BYTES_PER_SECOND)

    def _is_due(self, now: float) -> bool:
        shortest = MIN_ALONE_SECONDS if self.resumes_alone else MIN_CHECKPOINT_SECONDS
        return now - self._saved >= max(LOST_SHARE * (now - self._started), shortest)

    def _checkpoint_alone(self, state: Callable[[], Any]) -> None:
        now = time.monotonic()
        ticks, seconds = self.own.ticks, now - self._started
        self.own.present = lambda: Checkpoint(state(), ticks, seconds)
        if (
            self._is_due(now)
            and self.size * self._checkpoint_bytes <= (now - self._saved) * CHECKPOINT_BYTES_PER_SECOND
        ):
            saved = _pickled(self.own.present())
            self.tell(lambda report: report.checkpoints.append(saved))
            self._checkpoint_bytes, self._saved = len(saved), time.monotonic()

    def _save(self, checkpoint: Checkpoint, max_bytes: float) -> None:
        """Send a checkpoint to the client, unless those of all ranks turn out to be too large for now."""
        saved = _pickled(checkpoint)
        self._checkpoint_bytes = self.all_reduce(len(saved))
        if self._checkpoint_bytes <= max_bytes:
            self.tell(lambda report: report.checkpoints.append(saved))
            self._saved = time.monotonic()


class Launch(NamedTuple):
    """What a rank is to run."""

    token: str
    rank: int
    function: Callable[..., Any]
    answers_requests: bool
    resumes_alone: bool


def _serve(server: Server, comm: DaskCommunicator, executor: SerialExecutor) -> None:
    """Answer requests until the client closes the group, which ends the next tick."""
    with contextlib.closing(server):
        next(server)
        while True:
            request = None
            while request is None:
                try:
                    executor.tick(0)
                except PeerLost:  # not an error, which Dask would print
                    return
                with contextlib.suppress(queue.Empty):
                    request = comm.own.requests.get(timeout=WAKE_SECONDS)
            answers = [server.send(pickle.loads(request))]
            comm.flush()
            comm.tell(lambda report, answers=answers: report.answers.append(answers.pop()))  # type: ignore[misc]


def run_rank(part: Any, outer: SerialExecutor, /, launch: Launch, checkpoint: Pickled | None, **shared: Any) -> Any:
    """The task of a rank."""
    worker = get_worker()

    def tick(items: int) -> None:
        if items:  # other threads pass 0, and must not write back an old count
            comm.own.ticks += items
        outer.tick(0)
        _host(launch.token, worker)

    def end(report: Report) -> None:
        report.has_ended, report.has_failed = True, has_failed

    has_failed = True
    comm = DaskCommunicator(outer.device.open(), launch.token, launch.rank, tick)
    comm.resumes_alone = launch.resumes_alone
    secede()
    try:
        if isinstance(comm.hardware, Gpu) and comm.size > 1:
            comm.try_nccl(comm.hardware)
        if checkpoint is not None:
            comm.resume(pickle.loads(checkpoint.data))
        with contextlib.closing(SerialExecutor(outer.device, tick, outer.threads)) as executor:
            result = launch.function(part, executor, comm, **shared)
            if launch.answers_requests:
                _serve(result, comm, executor)
                result = None
        comm.flush()
        has_failed = False
        return result
    except BaseException:
        if outer.is_stopped:  # the client may be gone, and never close the group
            _close(worker, launch.token)
        raise
    finally:
        if (launch.token, worker.address) not in _hosts:  # nobody can ask for it any more
            comm.own.present = None
        comm.close()
        comm.tell(end)
        comm.hardware.release()
