"""One rank's NCCL communicator, with a stream of its own: it moves device buffers, and any thread can abort it.

NCCL has no time limit, so a transfer whose peer has died waits until it is aborted. An aborted transfer ends as if it
were whole, so each wait here is followed by a look at `failure`.
"""

import contextlib
import copy
import importlib
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from coresift.dispatch.communicator import PeerLost
from coresift.kernels.gpu import DeviceArray, Gpu

Buffers = Sequence[tuple[int, DeviceArray]]
"""Contiguous arrays, each with the rank at the other end. Two ranks list those between them in the same order."""

STUCK_SECONDS = 2  # a call that queues transfers and takes longer is waiting for a peer, and only an abort ends it
HIGH_PRIORITY = -1  # so that a transfer need not wait until a long kernel has started all of its blocks
KNOWN_COUNT = 2**18  # values for each peer in the check: enough that NCCL uses its protocol for large transfers


def load_nccl(gpu: Gpu) -> Any:
    """Return ``cupy.cuda.nccl``, or None if NCCL is not installed. CuPy loads it only on demand."""
    nccl = getattr(gpu.library.cuda, "nccl", None) or importlib.import_module("cupy.cuda.nccl")
    return nccl if nccl.available else None


class Link:
    """`identity` is what one of the ranks got from ``get_unique_id``. One thread at a time may make transfers."""

    def __init__(self, gpu: Gpu, identity: bytes, rank: int, size: int) -> None:
        self.identity, self.rank, self.size = identity, rank, size
        self.failure: BaseException | None = None
        """Why the link was aborted."""
        self._gpu, self._cupy, self._nccl = gpu, gpu.library, load_nccl(gpu)
        self._communicator: Any = None
        self._stream: Any = None
        self._calling = threading.Lock()  # NCCL is not thread-safe
        self._aborting = threading.Lock()
        self._in_flight: list[tuple[Any, Buffers]] = []
        """Each transfer's last event, and its buffers. CuPy's pool would give out a freed one while NCCL uses it."""

    def connect(self) -> None:
        """Wait for all ranks. Nothing can end this wait, so call it in a thread that can be left behind."""
        with self._on_device():
            self._stream = self._cupy.cuda.Stream(non_blocking=True, priority=HIGH_PRIORITY)
            self._communicator = self._nccl.NcclCommunicator(self.size, self.identity, self.rank)
        if self.failure:
            self._tear_down()
        self._raise_any_failure()

    def check(self) -> None:
        """Trade known values with every rank, which also makes NCCL connect each pair. Raise if any are wrong."""

        def known(sender: int, receiver: int) -> np.ndarray[Any, Any]:
            return np.arange(KNOWN_COUNT, dtype=np.uint32) + (sender * self.size + receiver)

        for distance in range(self.size):
            receiver, sender = (self.rank + distance) % self.size, (self.rank - distance) % self.size
            outgoing = self._gpu.upload(known(self.rank, receiver))
            incoming = self._gpu.allocate(KNOWN_COUNT, np.uint32)
            self.wait(self.start([(receiver, outgoing)], [(sender, incoming)]))
            if not np.array_equal(self._gpu.download(incoming), known(sender, self.rank)):
                raise RuntimeError(f"values from rank {sender} arrived changed")

    @property
    def has_transfers(self) -> bool:
        """Whether any was started, and not waited for."""
        return bool(self._in_flight)

    def start(self, outgoing: Buffers, incoming: Buffers) -> Any:
        """Start a transfer once the kernels so far have ended, and return its event. Later kernels overlap it.

        The incoming buffers need that order too: a queued kernel may still use the memory that the pool gave them.
        """
        cuda = self._cupy.cuda
        with self._on_device():
            computed, moved = cuda.Event(disable_timing=True), cuda.Event(disable_timing=True)
            self._gpu.call(computed.record)
            self._stream.wait_event(computed)
            self._in_flight.append((moved, [*outgoing, *incoming]))
            self._queue(outgoing, incoming)
            moved.record(self._stream)
        return moved

    def wait(self, event: Any = None) -> None:
        """Wait for the transfer that has this event, or else for all."""
        with self._on_device():
            (self._stream if event is None else event).synchronize()
        self._raise_any_failure()
        self._in_flight = [transfer for transfer in self._in_flight if event is not None and transfer[0] is not event]

    def trade_bytes(self, outgoing: Mapping[int, bytes], incoming_sizes: Mapping[int, int]) -> dict[int, bytes]:
        """Send and receive a few bytes of the host, by rank. It waits for earlier transfers, but for no kernel."""

        def pieces(whole: Any, sizes: Mapping[int, int]) -> list[tuple[int, Any]]:
            ends = np.cumsum(list(sizes.values()), dtype=np.int64).tolist()
            return [(rank, whole[end - size : end]) for (rank, size), end in zip(sizes.items(), ends, strict=True)]

        with self._on_device(), self._stream:  # not `Gpu.call`, which answers a change of stream with a wait
            sent = self._cupy.asarray(np.frombuffer(b"".join(outgoing.values()), np.uint8))
            received = self._cupy.empty(sum(incoming_sizes.values()), np.uint8)
            self._in_flight.append((None, [(self.rank, sent), (self.rank, received)]))
            sizes = {rank: len(data) for rank, data in outgoing.items()}
            self._queue(pieces(sent, sizes), pieces(received, incoming_sizes))
            self.wait()  # and not in the copy, where the driver may hold a lock that an abort needs
            arrived = received.get()
        return {rank: piece.tobytes() for rank, piece in pieces(arrived, incoming_sizes)}

    def _queue(self, outgoing: Buffers, incoming: Buffers) -> None:
        """As one group, or two ranks that both send first would wait for each other."""
        with self._calling:
            communicator = self._communicator
            self._raise_any_failure()
            self._nccl.groupStart()
            try:
                for move, buffers in [(communicator.send, outgoing), (communicator.recv, incoming)]:
                    for rank, array in buffers:
                        if array.nbytes:
                            move(array.data.ptr, array.nbytes, self._nccl.NCCL_UINT8, rank, self._stream.ptr)
            finally:
                self._nccl.groupEnd()

    def look_for_error(self) -> None:
        """Raise `PeerLost` if NCCL has noticed a broken connection."""
        if self._calling.acquire(blocking=False):
            try:
                if communicator := self._communicator:
                    with self._on_device():
                        communicator.check_async_error()
            finally:
                self._calling.release()

    def abort(self, failure: BaseException) -> None:
        """Make each wait, now or later, raise `failure`. It returns at once, since NCCL's own abort may take long."""
        if self.failure is None:
            self.failure = copy.copy(failure)  # without its traceback, whose frames hold the rank's arrays
            threading.Thread(target=self._tear_down, name="coresift-nccl-abort", daemon=True).start()

    def _tear_down(self) -> None:
        if self._calling.acquire(timeout=STUCK_SECONDS):
            self._calling.release()  # the next call sees the failure
        with self._aborting, self._cupy.cuda.Device(self._gpu.index):
            communicator, self._communicator = self._communicator, None
            if communicator is not None:
                communicator.abort()
                self._stream.synchronize()
                self._in_flight = []

    def _raise_any_failure(self) -> None:
        if self.failure:
            raise copy.copy(self.failure)

    @contextlib.contextmanager
    def _on_device(self) -> Iterator[None]:
        """Make the GPU current, and turn NCCL's errors into `PeerLost`, or into the reason for an abort."""
        try:
            with self._cupy.cuda.Device(self._gpu.index):
                yield
        except self._nccl.NcclError as error:
            self._raise_any_failure()
            raise PeerLost(str(error)) from None
