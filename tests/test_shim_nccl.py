"""One planted fault for each rule of NCCL, and of its streams, that the shim is trusted to hold."""

import functools
import importlib.util
import inspect
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest

from coresift.kernels.gpu import Gpu
from tests.shim import Shim
from tests.shim.arrays import POISON, KernelFault
from tests.shim.nccl import Communicator, Nccl, NcclError
from tests.test_shim import PROGRAM

BYTES, WORDS = Nccl.NCCL_UINT8, Nccl.NCCL_UINT32


class Rank:
    def __init__(self, shim, rank, size, identity=b"group"):
        self.shim, self.nccl = shim, shim.cuda.nccl
        self.stream = shim.cuda.Stream(non_blocking=True)
        self.comm = self.nccl.NcclCommunicator(size, identity, rank)
        self.ones, self.empty = shim.asarray(np.ones(64, np.uint32)), shim.empty(64, np.uint32)
        shim.finish()

    def send(self, peer, count=64, datatype=WORDS):
        self.comm.send(self.ones.data.ptr, count, datatype, peer, self.stream.ptr)

    def recv(self, peer):
        self.comm.recv(self.empty.data.ptr, 64, WORDS, peer, self.stream.ptr)

    def trade(self, peer):
        self.nccl.groupStart()
        self.send(peer)
        self.recv(peer)
        self.nccl.groupEnd()


def connect(folder, cards):
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(lambda i: Rank(Shim(nccl_folder=folder, first_card=cards[i]), i, 2), range(2)))


@pytest.fixture
def pair(tmp_path):
    return connect(tmp_path, (0, 1))


@pytest.fixture
def alone(make_shim, tmp_path):
    return Rank(make_shim(nccl_folder=tmp_path), 0, 1)


def hangs_until_abort(rank):
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(rank.stream.synchronize)
        hangs = not wait([waiting], 0.1).done
        rank.comm.abort()
        waiting.result()
    return hangs


def test_a_sound_trade_arrives_and_is_metered_apart_from_the_host(pair):
    for peer, rank in zip((1, 0), pair, strict=True):
        rank.trade(peer)
    for rank in pair:
        rank.stream.synchronize()
        assert (rank.shim.meter.bytes_sent, rank.shim.meter.bytes_up, rank.shim.meter.bytes_down) == (256, 256, 0)
        assert rank.empty.get().tolist() == [1] * 64


def test_two_ranks_on_one_card_are_refused(tmp_path):
    with pytest.raises(NcclError, match="duplicate GPU"):
        connect(tmp_path, (0, 0))


@pytest.mark.parametrize(("count", "datatype"), [(63, WORDS), (256, BYTES)])
def test_counts_and_types_must_match(pair, count, datatype):
    pair[0].send(1, count, datatype)
    pair[1].recv(0)
    with pytest.raises(KernelFault, match="differ in count or type"):
        pair[1].stream.synchronize()


def test_ranks_that_both_send_first_wait_for_ever(pair):
    for peer, rank in zip((1, 0), pair, strict=True):
        rank.send(peer)
        rank.recv(peer)
    assert hangs_until_abort(pair[0])
    pair[1].comm.abort()


def test_a_dead_peer_hangs_until_an_abort_that_leaves_garbage(pair):
    pair[0].recv(1)
    assert hangs_until_abort(pair[0])
    assert set(pair[0].empty.get().view(np.uint8)) == {POISON}
    with pytest.raises(KernelFault, match="freed by its abort"):
        pair[0].send(1)


def test_buffers_must_be_on_the_device(alone):
    on_host = np.ones(64, np.uint32)
    for address, count in [(on_host.ctypes.data, 64), (alone.ones.data.ptr, 65)]:
        with pytest.raises(KernelFault, match="not within an array"):
            alone.comm.send(address, count, WORDS, 0, alone.stream.ptr)


def test_a_transfer_must_wait_for_queued_kernels(alone):
    too_early, in_time = alone.shim.cuda.Event(), alone.shim.cuda.Event()
    too_early.record()
    alone.ones = alone.ones + 1
    in_time.record()
    alone.stream.wait_event(too_early)
    with pytest.raises(KernelFault, match="not ordered after"):
        alone.send(0)
    alone.stream.wait_event(in_time)
    alone.trade(0)
    alone.stream.synchronize()
    assert alone.empty.get()[0] == 2


def test_nothing_may_use_an_array_that_is_arriving(alone):
    alone.trade(0)
    send_on = functools.partial(alone.comm.send, alone.empty.data.ptr, 1, WORDS, 0, alone.stream.ptr)
    for use in (send_on, alone.empty.get, lambda: alone.empty + 1):
        with pytest.raises(KernelFault, match="transfer was waited for"):
            use()
    with pytest.raises(KernelFault, match="out of bounds"):
        Gpu().launch(PROGRAM, "sound", (1,), 64, alone.empty)
    alone.stream.synchronize()
    Gpu().launch(PROGRAM, "sound", (1,), 64, alone.empty)


@pytest.mark.parametrize("name", ["ones", "empty"])
def test_buffers_must_outlive_their_transfer(alone, name):
    alone.trade(0)
    delattr(alone, name)
    with pytest.raises(KernelFault, match="freed during"):
        alone.stream.synchronize()


def test_a_buffer_must_not_change_while_it_is_sent(alone):
    alone.trade(0)
    Gpu().launch(PROGRAM, "sound", (1,), 64, alone.ones)
    with pytest.raises(KernelFault, match="modified while"):
        alone.stream.synchronize()


def test_one_communicator_at_a_time_may_use_a_card(alone):
    other = Rank(alone.shim, 0, 1, b"other")
    alone.trade(0)
    with pytest.raises(KernelFault, match="two communicators"):
        other.trade(0)
    alone.stream.synchronize()


DESCRIBE = """
import ctypes, json, os, sys
import cupy
ctypes.CDLL(sys.argv[1])
sys.setdlopenflags(os.RTLD_LAZY)
from cupy_backends.cuda.libs import nccl
classes = {"Communicator": nccl.NcclCommunicator, "Stream": cupy.cuda.Stream, "Event": cupy.cuda.Event}
found = {label: {name: str(getattr(each, name).__doc__) for name in dir(each)} for label, each in classes.items()}
for label, each in classes.items():
    found[label]["__init__"] = each.__doc__
print(json.dumps(found | {"module": {name: str(getattr(nccl, name)) for name in dir(nccl)}}))
"""


@pytest.mark.skipif(not importlib.util.find_spec("cupy"), reason="CuPy is not installed")
def test_the_stand_in_offers_nothing_that_cupy_lacks(alone, tmp_path):
    """An empty library stands in for NCCL's, so that CuPy's wrapper loads and can be looked at."""
    library = tmp_path / "libnccl.so.2"
    subprocess.run(["g++", "-shared", "-Wl,-soname,libnccl.so.2", "-xc", "/dev/null", "-o", library], check=True)
    real = json.loads(subprocess.check_output([sys.executable, "-c", DESCRIBE, library]))

    def public(thing):
        return {name for name in dir(thing) if not name.startswith("_")}

    assert public(alone.nccl) - {"available"} <= set(real["module"])
    assert (real["module"]["NCCL_UINT8"], real["module"]["NCCL_UINT32"]) == (str(BYTES), str(WORDS))
    for label, thing in [("Communicator", alone.comm), ("Stream", alone.stream), ("Event", alone.shim.cuda.Event())]:
        assert public(thing) - {"ptr", "device_id"} <= set(real[label])
        for parameter in list(inspect.signature(type(thing)).parameters)[1:]:
            assert parameter in real[label]["__init__"]
    for name in public(alone.comm):
        declared = real["Communicator"][name].partition("(")[2].partition(")")[0].split(",")
        assert [each.split()[-1] for each in declared] == list(
            inspect.signature(getattr(Communicator, name)).parameters
        )
