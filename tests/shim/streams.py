"""The shim's non-blocking streams, and events. Such a stream runs NCCL's transfers, in a thread of its own."""

import contextlib
import itertools
import threading

from tests.shim.arrays import KernelFault

_handles = itertools.count(2**20)


class SideStream:
    """Stands for ``cupy.cuda.Stream(non_blocking=True)``. The host sees its work only once it has waited for it."""

    def __init__(self, shim, *, non_blocking, priority=0):
        if not non_blocking:
            raise KernelFault("a blocking stream takes turns with the default stream, and overlaps nothing")
        self.ptr, self.device_id = next(_handles), shim._device
        self._shim = shim
        self._entered = contextlib.ExitStack()
        self._after = {}  # for each thread, how much of its work on the main stream this one has been told to wait for
        self._work = []  # for each step: its thread, and what the host then does
        self._n_seen = 0
        self._seeing = threading.Lock()
        shim._side_streams[self.ptr] = self

    def __enter__(self):
        self._entered.enter_context(self._shim.stream(self.ptr))
        return self

    def __exit__(self, *_):
        self._entered.close()

    def wait_event(self, event):
        self._after |= event._main_work

    def synchronize(self):
        self._wait_for(len(self._work))

    @property
    def _is_busy(self):
        return self._n_seen < len(self._work)

    def _require_order(self, array):
        """Kernels that are still queued may write the array, or use the memory that the pool gave to it."""
        thread = threading.get_ident()
        is_ordered = self._after.get(thread, 0) >= self._shim._unfinished.get((self.device_id, thread), 0)
        if not is_ordered and array._block.stream != self.ptr:
            raise KernelFault("a transfer is not ordered after the kernels that may use its buffer")

    def _add(self, run, land):
        earlier = [thread for thread, _ in self._work[self._n_seen :]]

        def in_order():
            for thread in earlier:
                thread.join()
            run()

        thread = threading.Thread(target=in_order, daemon=True)
        thread.start()
        self._work.append((thread, land))

    def _wait_for(self, count):
        with self._seeing:
            self._shim.meter.syncs += self._n_seen < count
            while self._n_seen < count:
                thread, land = self._work[self._n_seen]
                thread.join()
                self._work[self._n_seen] = None
                self._n_seen += 1
                land()


class Event:
    def __init__(self, shim, *, disable_timing=False):
        self._shim = shim
        self._main_work = {}
        self._side_work = None
        self._stream, self._recorded_at = None, 0

    def record(self, stream=None):
        if stream := stream or self._shim._side_stream:
            self._side_work = stream, len(stream._work)
        else:
            self._stream, self._recorded_at = (self._shim._device, self._shim._stream), next(self._shim._clock)
            unfinished = self._shim._unfinished.copy().items()
            self._main_work = {thread: count for (device, thread), count in unfinished if device == self._shim._device}

    def synchronize(self):
        if self._side_work:
            stream, count = self._side_work
            stream._wait_for(count)
        else:
            pinned = self._shim._pinned
            pinned.finish_copies(lambda copy: copy.stream == self._stream and copy.queued_at < self._recorded_at)
            if self._main_work:
                self._shim._finish_work()
