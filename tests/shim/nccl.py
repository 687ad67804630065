"""A stand-in for the part of ``cupy.cuda.nccl`` that the product uses. Its ranks trade files in a folder.

As in NCCL, the n-th send from one rank to another meets the n-th receive there, and neither ends before the other has
started. So calls that do not match, and a dead peer, wait until `abort`, after which the wait ends without an error.
"""

import collections
import functools
import threading
import time
import uuid
import weakref
from pathlib import Path

import numpy as np

from tests.shim.arrays import POISON, KernelFault

POLL_SECONDS = 0.0005
ITEM_BYTES = {1: 1, 3: 4}  # by NCCL's number for a type


class NcclError(RuntimeError):
    pass


def _write(path, content):
    draft = path.with_name(f"draft-{uuid.uuid4().hex}")
    draft.write_bytes(content)
    draft.replace(path)


class Nccl:
    """The module. Without a `folder`, it is what CuPy has where NCCL is not installed."""

    NCCL_UINT8, NCCL_UINT32 = ITEM_BYTES
    NcclError = NcclError

    def __init__(self, shim, folder):
        self.available = folder is not None
        self.NcclCommunicator = functools.partial(Communicator, self)
        self._shim, self._folder = shim, folder
        self._thread = threading.local()  # holds the calls of an open group
        self._communicators = []

    def get_version(self):
        return 23000

    def get_unique_id(self):
        return uuid.uuid4().hex.encode()

    def groupStart(self):
        self._thread.calls = []

    def groupEnd(self):
        calls, self._thread.calls = self._thread.calls, None
        if calls:
            calls[0].communicator._launch(calls)

    def _add(self, call):
        if getattr(self._thread, "calls", None) is None:
            call.communicator._launch([call])
        else:
            self._thread.calls.append(call)


class Call:
    """One send or receive. Like NCCL, it does not keep its buffer alive."""

    def __init__(self, communicator, is_send, address, count, datatype, path, stream):
        shim = communicator._shim
        self.communicator, self.is_send, self.path = communicator, is_send, path
        self.label = f"{count} of type {datatype}\n".encode()
        size = count * ITEM_BYTES[datatype]
        arrays = shim._pools[communicator._device]._live()
        array = next((each for each in arrays if 0 <= address - each.data.ptr <= each.nbytes - size), None)
        if array is None:
            raise KernelFault("a buffer is not within an array on the communicator's GPU")
        self.stream = shim._side_streams.get(stream)
        if self.stream is None or self.stream.device_id != communicator._device:
            raise KernelFault("a transfer needs a stream of its own, on the communicator's GPU")
        self.stream._require_order(array)
        self._array = weakref.ref(array)
        self._bytes = array._memory.reshape(-1).view(np.uint8)[address - array.data.ptr :][:size]
        self._block = array._block
        if is_send and self._block.n_arriving:
            raise KernelFault("an array is sent before its own transfer was waited for")
        self.data = self._bytes.tobytes() if is_send else None
        self._block.n_arriving += not is_send

    def land(self, was_aborted):
        if not self.is_send:
            self._block.n_arriving -= 1
            self._bytes[:] = POISON if self.data is None else np.frombuffer(self.data, np.uint8)
        if self._array() is None:
            raise KernelFault("a buffer was freed during its transfer")
        if self.is_send and not was_aborted and self.data != self._bytes.tobytes():
            raise KernelFault("a buffer was modified while it was sent")


class Communicator:
    def __init__(self, nccl, ndev, commId, rank):
        self._nccl, self._shim, self._rank, self._size = nccl, nccl._shim, rank, ndev
        self._device = self._shim._device
        self._folder = Path(nccl._folder) / commId.decode()
        self._aborted = threading.Event()
        self._counts = collections.Counter()
        self._n_running = 0
        self._error = None  # a test may set it, as NCCL does when it notices a broken connection
        self._folder.mkdir(exist_ok=True)
        _write(self._folder / f"rank-{rank}", self._shim.cuda.runtime.getDeviceProperties(self._device)["uuid"])
        ranks = [self._folder / f"rank-{each}" for each in range(ndev)]
        while not all(path.exists() for path in ranks):  # nothing can abort this wait
            if not self._folder.exists():
                raise NcclError("NCCL_ERROR_SYSTEM_ERROR: unhandled system error")
            time.sleep(10 * POLL_SECONDS)
        if len({path.read_bytes() for path in ranks}) < ndev:
            raise NcclError("NCCL_ERROR_INVALID_USAGE: duplicate GPU detected")
        nccl._communicators.append(self)

    def send(self, sendbuf, count, datatype, peer, stream):
        self._call(True, sendbuf, count, datatype, peer, stream)

    def recv(self, recvbuf, count, datatype, peer, stream):
        self._call(False, recvbuf, count, datatype, peer, stream)

    def check_async_error(self):
        self._refuse_aborted()
        if self._error:
            raise NcclError(self._error)

    def abort(self):
        self._refuse_aborted()
        self._aborted.set()

    def _refuse_aborted(self):
        if self._aborted.is_set():
            raise KernelFault("the communicator was freed by its abort")

    def _call(self, is_send, address, count, datatype, peer, stream):
        self._refuse_aborted()
        if not 0 <= peer < self._size:
            raise NcclError("NCCL_ERROR_INVALID_ARGUMENT: invalid argument")
        sender, receiver = (self._rank, peer) if is_send else (peer, self._rank)
        path = self._folder / f"{sender}-{receiver}-{self._counts[is_send, peer]}"
        self._nccl._add(Call(self, is_send, address, count, datatype, path, stream))
        self._counts[is_send, peer] += 1

    def _launch(self, calls):
        others = (each for each in self._nccl._communicators if each is not self and each._device == self._device)
        if any(other._n_running and not other._aborted.is_set() for other in others):
            raise KernelFault("two communicators have transfers on one GPU")
        self._n_running += 1
        self._shim.meter.bytes_sent += sum(len(call.data) for call in calls if call.is_send)
        faults = []

        def land():
            self._n_running -= 1
            for call in calls:
                call.land(self._aborted.is_set())
            if faults:
                raise KernelFault(faults[0])

        calls[0].stream._add(functools.partial(self._run, calls, faults), land)

    def _run(self, calls, faults):
        for call in calls:
            if call.is_send and not self._aborted.is_set():
                _write(call.path, call.label + call.data)
        waiting = calls
        while waiting := [call for call in waiting if not self._has_ended(call, faults)]:
            if self._aborted.wait(POLL_SECONDS):
                return

    def _has_ended(self, call, faults):
        if call.is_send:
            return not call.path.exists()
        if not call.path.exists():
            return False
        content = call.path.read_bytes()
        call.path.unlink()
        if content.startswith(call.label):
            call.data = content.removeprefix(call.label)
        else:
            faults.append("a send and its receive differ in count or type")
        return True
