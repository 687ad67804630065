"""Counts what a job costs one process, the client or a worker: processor time, bytes, rounds, and time in kernels."""

import collections
import re
import sys
import threading
import time

from distributed.comm import tcp

from coresift.dispatch import ranks
from coresift.dispatch.remote_group import RunningGroup

SAMPLE_SECONDS = 0.005
_KERNELS = re.compile(r"kernels/\w+/cpu")  # what a GPU takes over

counts = collections.Counter()


def _counting(name, function, amount):
    def counted(*arguments):
        counts[name] += amount(*arguments)
        return function(*arguments)

    return counted


def _checkpoint_bytes(group, reports):
    return sum(len(saved) for report in reports.values() for saved in report.checkpoints)


def install():
    """Wrap Dask's sockets and the communicator, for the rest of this process's life."""
    if "installed" in counts:
        return
    counts["installed"] = 1
    write = tcp.TCP.write

    async def counted_write(*arguments, **options):
        size = await write(*arguments, **options)
        counts["sent"] += size
        return size

    tcp.TCP.write = counted_write
    tcp.read_bytes_rw = _counting("received", tcp.read_bytes_rw, lambda stream, size: size)
    comm = ranks.DaskCommunicator
    comm._receive = _counting("rounds", comm._receive, lambda own, *_: own.rank == 0)
    comm.checkpoint = _counting("steps", comm.checkpoint, lambda own, *_: own.rank == 0)
    RunningGroup._take_in = _counting("checkpoints", RunningGroup._take_in, _checkpoint_bytes)


def read():
    return counts + collections.Counter(seconds=time.process_time())


def _is_in_kernel(frame):
    while frame and not _KERNELS.search(frame.f_code.co_filename):
        frame = frame.f_back
    return frame is not None


def _sample():
    last = time.perf_counter()
    while counts["sampling"]:
        time.sleep(SAMPLE_SECONDS)
        now = time.perf_counter()
        counts["in kernels"] += (now - last) * any(map(_is_in_kernel, sys._current_frames().values()))
        last = now


def sample_kernels(is_on):
    """Look every few milliseconds whether a thread is within a CPU backend."""
    counts["sampling"] = int(is_on)
    if is_on:
        threading.Thread(target=_sample, daemon=True).start()
