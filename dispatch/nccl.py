"""Collectives from GPU to GPU, and how the ranks of a group agree to use NCCL for them.

A message is a *header*, which is all that it holds on the host, and its device arrays. Ranks first trade headers, which
tell them what to allocate, and then the arrays. NCCL only moves bytes: its own sums have no fixed order.
"""

import contextlib
import functools
import pickle
import struct
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from coresift.dispatch import wire
from coresift.dispatch.communicator import Communicator, PeerLost
from coresift.dispatch.interrupts import WAKE_SECONDS, Stopped
from coresift.dispatch.nccl_link import Link, load_nccl
from coresift.kernels.gpu import DeviceArray, Gpu

FIRST_BYTES = 2**8  # of each header go in a first round. They hold a few numbers, and the shapes of a few arrays
MAX_HEADER_BYTES = 2**16  # a longer header goes over Dask's connections, and so takes no device memory
LENGTH = struct.Struct("<i")  # starts the first round. It is `BY_DASK` if any of the sender's headers is too long
BY_DASK = -1
CHECK_SECONDS = 60  # to connect and trade known values, once all ranks have their data. Many GPUs take some seconds
CLAIM_SECONDS = 0.2  # for the ranks of a group that was just closed to let go of the GPU

AllToAll = Callable[[Sequence[Any]], list[Any]]


class _Parcel(NamedTuple):
    """A message, taken apart."""

    header: tuple[bytes, list[Any]]
    """Its skeleton, and for each of its arrays either the host array, or the shape and type of the device array."""
    pickled_header: bytes | None
    """None if it is too long."""
    device_arrays: list[DeviceArray]


def _parcel(message: Any, gpu: Gpu) -> _Parcel:
    skeleton, arrays = wire.take_apart(message, functools.partial(wire.is_column, hardware=gpu))
    header = skeleton, [array if isinstance(array, np.ndarray) else (array.shape, array.dtype.str) for array in arrays]
    host_bytes = len(skeleton) + sum(array.nbytes for array in arrays if isinstance(array, np.ndarray))
    pickled = pickle.dumps(header, pickle.HIGHEST_PROTOCOL) if host_bytes <= MAX_HEADER_BYTES else None
    contiguous = [gpu.call(gpu.library.ascontiguousarray, a, a.dtype) for a in arrays if not isinstance(a, np.ndarray)]
    return _Parcel(header, pickled, contiguous)


@dataclass
class _Slot:
    """A GPU's one place for a communicator: transfers of two can wait for each other on different GPUs for ever."""

    claim: threading.Lock = field(default_factory=threading.Lock)
    link: Link | None = None
    """It stays for the next group on the same workers, since connecting takes about a second."""
    timed_out: set[tuple[str, ...]] = field(default_factory=set)
    """The workers of each group whose check ran out of time. Later groups do not wait for them again."""


_slots: dict[tuple[Any, int], _Slot] = {}
"""By CuPy module and device."""


class NcclTransport:
    """One rank's use of NCCL, until `close`. `check_job` raises once the job is abandoned, in any thread."""

    def __init__(self, gpu: Gpu, link: Link, claim: threading.Lock, check_job: Callable[[], None]) -> None:
        self._gpu, self._link, self._claim, self._check_job = gpu, link, claim, check_job
        self._peers = [rank for rank in range(link.size) if rank != link.rank]
        self._closed = threading.Event()
        self._watchdog = threading.Thread(target=self._watch, name="coresift-nccl-watchdog", daemon=True)
        self._watchdog.start()

    def _watch(self) -> None:
        """While a transfer waits for a dead peer, the rank's thread may be stuck in any CUDA call that synchronises."""
        while not self._closed.wait(WAKE_SECONDS):
            if self._link.has_transfers:
                try:
                    self._check_job()
                    self._link.look_for_error()
                except Exception as error:
                    self._link.abort(error)

    def start_all_to_all(self, messages: Sequence[Any], over_dask: AllToAll) -> Callable[[], list[Any]]:
        """As `Communicator.start_all_to_all`. It waits for the other ranks' headers, but not for any kernel."""
        self._check_job()
        link, own = self._link, messages[self._link.rank]
        distinct = {id(messages[peer]): messages[peer] for peer in self._peers}
        by_id = {key: _parcel(message, self._gpu) for key, message in distinct.items()}
        parcels = {peer: by_id[id(messages[peer])] for peer in self._peers}
        try:
            headers = self._trade_headers(parcels, over_dask)
            arrays = {peer: [self._array_for(entry) for entry in entries] for peer, (_, entries) in headers.items()}
            outgoing = [(peer, array) for peer in self._peers for array in parcels[peer].device_arrays]
            incoming = [(peer, a) for peer in self._peers for a in arrays[peer] if not isinstance(a, np.ndarray)]
            moved = link.start(outgoing, incoming) if outgoing or incoming else None
        except BaseException:
            link.abort(PeerLost("a collective was left half done"))
            raise

        def finish() -> list[Any]:
            if moved is not None:
                link.wait(moved)
            arrived = {peer: wire.put_together(skeleton, arrays[peer]) for peer, (skeleton, _) in headers.items()}
            return [arrived.get(rank, own) for rank in range(link.size)]

        return finish

    def _array_for(self, entry: Any) -> Any:
        if isinstance(entry, np.ndarray):
            return np.require(entry, requirements=["A", "C", "W"])  # as the kernels are compiled for
        return self._gpu.allocate(*entry)

    def _trade_headers(self, parcels: dict[int, _Parcel], over_dask: AllToAll) -> dict[int, tuple[bytes, list[Any]]]:
        """A receiver must know how much comes, so the first round has a fixed size, and says what follows."""
        pickled = {peer: parcel.pickled_header for peer, parcel in parcels.items() if parcel.pickled_header}
        is_too_long = len(pickled) < len(parcels)
        if is_too_long:
            framed = dict.fromkeys(parcels, LENGTH.pack(BY_DASK))
        else:
            framed = {peer: LENGTH.pack(len(header)) + header for peer, header in pickled.items()}
        firsts = {peer: data[:FIRST_BYTES].ljust(FIRST_BYTES) for peer, data in framed.items()}
        arrived = self._link.trade_bytes(firsts, dict.fromkeys(parcels, FIRST_BYTES))
        lengths = {peer: LENGTH.unpack_from(data)[0] for peer, data in arrived.items()}

        if is_too_long or BY_DASK in lengths.values():  # every rank has heard the same
            headers = over_dask([parcels[rank].header if rank in parcels else None for rank in range(self._link.size)])
            return {peer: headers[peer] for peer in parcels}
        rests = {peer: data[FIRST_BYTES:] for peer, data in framed.items()}
        missing = {peer: max(LENGTH.size + length - FIRST_BYTES, 0) for peer, length in lengths.items()}
        if any(rests.values()) or any(missing.values()):
            arrived = {peer: arrived[peer] + rest for peer, rest in self._link.trade_bytes(rests, missing).items()}
        return {peer: pickle.loads(data[LENGTH.size :]) for peer, data in arrived.items()}

    def flush(self) -> None:
        """Wait until all transfers have ended."""
        if self._link.has_transfers:
            self._link.wait()

    def close(self) -> None:
        """Leave the link to the next group, unless a transfer is still under way."""
        self._closed.set()
        self._watchdog.join()
        if self._link.has_transfers:
            self._link.abort(Stopped())
        self._claim.release()


class _Offer(NamedTuple):
    """What a rank knows before the group decides."""

    uuid: bytes
    obstacle: str | None
    kept: bytes | None
    """The identity of a link on which it had the same rank, in a group of the same size."""


def open_transport(
    comm: Communicator, gpu: Gpu, addresses: Sequence[str], check_job: Callable[[], None]
) -> NcclTransport | str:
    """Return a transport that has passed its check, or why there is none. All ranks call it, and get the same outcome.

    They agree over `comm`. `addresses` are those of their workers.
    """
    if len(set(addresses)) < len(addresses):
        return "ranks share a GPU"
    slot = _slots.setdefault((gpu.library, gpu.index), _Slot())
    with contextlib.ExitStack() as claimed:
        obstacle = None
        if load_nccl(gpu) is None:
            obstacle = f"NCCL is not installed on the worker {addresses[comm.rank]}; the cuda extras bring it"
        elif tuple(addresses) in slot.timed_out:
            obstacle = "NCCL's check ran out of time on these workers before"
        elif slot.claim.acquire(timeout=CLAIM_SECONDS):
            claimed.callback(slot.claim.release)
        else:
            obstacle = f"another job is using NCCL on the worker {addresses[comm.rank]}"
        link = slot.link
        kept = link.identity if link and not link.failure and (link.rank, link.size) == (comm.rank, comm.size) else None
        offers = comm.all_gather(_Offer(gpu.uuid, obstacle, kept))  # it waits, without a limit, for the slowest rank
        if len({offer.uuid for offer in offers}) < len(offers):
            return "ranks share a GPU"
        if obstacle := next(filter(None, (offer.obstacle for offer in offers)), None):
            return obstacle
        is_kept = kept is not None and all(offer.kept == kept for offer in offers)
        if faults := _agree_on_link(comm, gpu, slot, is_kept, check_job):
            if any(isinstance(fault, TimeoutError) for fault in faults):
                slot.timed_out.add(tuple(addresses))
            # One rank's error leaves the others waiting, so it says more than their time limit.
            fault = min(faults, key=lambda fault: isinstance(fault, TimeoutError))
            return f"NCCL failed its check ({fault})"
        assert slot.link is not None
        transport = NcclTransport(gpu, slot.link, slot.claim, check_job)
        claimed.pop_all()
        return transport


def _agree_on_link(
    comm: Communicator, gpu: Gpu, slot: _Slot, is_kept: bool, check_job: Callable[[], None]
) -> list[Exception]:
    """Leave a checked link in the slot of every rank, or return the same faults on all."""
    if not is_kept:
        if slot.link:
            slot.link.abort(Stopped())
        identity = comm.all_gather(_new_identity(gpu) if comm.rank == 0 else None)[0]
        if isinstance(identity, Exception):
            return [identity]
        assert identity is not None
        slot.link = Link(gpu, identity, comm.rank, comm.size)
    assert slot.link is not None
    try:
        faults = [fault for fault in comm.all_gather(_fault_of(slot.link, is_kept, check_job)) if fault]
    except BaseException:
        slot.link.abort(Stopped())
        raise
    if faults:
        slot.link.abort(Stopped())
    return faults


def _new_identity(gpu: Gpu) -> bytes | Exception:
    nccl = load_nccl(gpu)
    try:
        return bytes(nccl.get_unique_id())
    except nccl.NcclError as error:
        return RuntimeError(str(error))


def _fault_of(link: Link, is_connected: bool, check_job: Callable[[], None]) -> Exception | None:
    """Connect and check a link within `CHECK_SECONDS`, and return what went wrong, if anything."""
    outcome: Future[Exception | None] = Future()

    def attempt() -> None:
        try:
            if not is_connected:
                link.connect()
            link.check()
            outcome.set_result(None)
        except Exception as error:  # CuPy's errors share no narrower class
            outcome.set_result(RuntimeError(f"rank {link.rank}: {error}"))

    threading.Thread(target=attempt, name="coresift-nccl-check", daemon=True).start()
    deadline = time.monotonic() + CHECK_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(TimeoutError):
            return outcome.result(WAKE_SECONDS)
        check_job()
    return TimeoutError(f"rank {link.rank} had no answer within {CHECK_SECONDS} s")
