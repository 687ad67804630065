"""Checks NCCL on one card, and with more cards times the collectives between them. `gpu_check.py` runs it."""

import os
import time

import numpy as np

import coresift as cs
from bench.gpu import figure
from coresift import dispatch
from coresift.dispatch.devices import gpu_count, require_gpu
from coresift.dispatch.nccl_link import Link, load_nccl
from coresift.dispatch.settings import Settings


def summands(rank, count):
    return np.random.default_rng(rank).standard_normal(count, np.float32)


def time_collectives(rank, executor, comm, count, rounds):
    """Return the seconds of each collective, once its result is verified."""
    assert comm._nccl, "the group does not use NCCL; the coresift logger says why"
    gpu = comm.hardware
    own = gpu.upload(summands(rank, count))
    everyones = [summands(each, count) for each in range(comm.size)]
    np.testing.assert_array_equal(gpu.download(comm.all_reduce(own)), sum(everyones))
    np.testing.assert_array_equal([gpu.download(array) for array in comm.all_gather(own)], everyones)
    collectives = {
        "an empty round": lambda: comm.all_gather(None),
        f"all_gather of {own.nbytes:,} bytes": lambda: comm.all_gather(own),
        f"all_reduce of {own.nbytes:,} bytes": lambda: comm.all_reduce(own),
    }
    seconds = {}
    for name, collective in collectives.items():
        comm.all_gather(None)
        start = time.perf_counter()
        for _ in range(rounds):
            collective()
        gpu.wait()
        seconds[name] = (time.perf_counter() - start) / rounds
    return seconds


def report(client, count, rounds):
    with dispatch.executor(Settings("cuda", client), 0, 0) as executor:
        by_rank = executor.group(time_collectives, range(executor.slots), count=count, rounds=rounds).collect()
    for name in by_rank[0]:
        figure(f"NCCL, {len(by_rank)} GPUs", name, max(seconds[name] for seconds in by_rank), "s")


def main(data, tiny):
    os.environ["NCCL_SOCKET_IFNAME"] = "=lo"
    gpu = require_gpu(0)
    nccl = load_nccl(gpu)
    assert nccl, "NCCL is not installed"
    link = Link(gpu, nccl.get_unique_id(), 0, 1)
    link.connect()
    link.check()
    assert link.trade_bytes({0: b"a header"}, {0: 8}) == {0: b"a header"}
    print(f"NCCL {nccl.get_version()} moves known values within one card")
    if gpu_count() == 1:
        print("there is one GPU, so nothing went from card to card")
        return
    with cs.local_cluster() as client:
        report(client, 2**24, rounds=50)
