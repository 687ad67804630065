"""Groups of GPU workers, on the shim's NCCL: the collectives, the reasons to do without it, and how a wait ends."""

import logging
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from bench.gpu import nccl as timings
from coresift import dispatch
from coresift.dispatch import nccl
from coresift.dispatch.parts import Recipe
from coresift.dispatch.settings import Settings
from tests import shim as fake_cupy
from tests.dispatch.test_groups import count_up, talk
from tests.dispatch.waiting import eventually, leftovers
from tests.shim import nccl as fake_nccl

OVER_NCCL = "2 GPUs talk over NCCL"
OVER_DASK = "the GPUs talk over Dask's connections, and not NCCL: "


@pytest.fixture
def notes(caplog):
    """Returns a function that gives what the groups have logged about their transport."""
    caplog.set_level(logging.INFO, "coresift")
    return lambda: [message for message in caplog.messages if " talk over " in message]


def on_gpus(client):
    return dispatch.executor(Settings("cuda", client), 0, 0)


def run(client, function, parts=(1, 2), **shared):
    with on_gpus(client) as executor:
        return executor.group(function, list(parts), **shared).collect()


def communicators():
    """Whether each communicator that this worker has made was aborted."""
    return [each._aborted.is_set() for each in sys.modules["cupy"].cuda.nccl._communicators]


def summands(part):
    return (np.random.default_rng(part).standard_normal((3001, 25)) * 10.0**part).astype(np.float32)


def add(part, executor, comm):
    total, count = comm.all_reduce((comm.hardware.upload(summands(part)), 1))
    return comm.hardware.download(total), count


def check_sum(client, parts=(1, 2)):
    expected = sum(map(summands, parts)), len(parts)
    np.testing.assert_equal(run(client, add, parts), [expected] * len(parts))


def odd_messages(part, put):
    """For each receiver. `put` takes an array to the device."""
    table = put(np.arange(12.0).reshape(3, 4) * part)
    yield {"strided": table[:, ::2], "empty": put(np.zeros((0, 3), np.uint8)), "host": np.arange(3) * part}
    yield [put(np.full(length, part, np.int16)) for length in range(40 * part)]  # a header of two rounds
    yield np.arange(100_000 if part == 2 else 2), table  # one rank's header goes over Dask
    yield table if part == 1 else None


def trade_odd_messages(part, executor, comm):
    def on_host(value):
        if isinstance(value, dict):
            return {key: on_host(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [on_host(each) for each in value]
        return ("device", comm.hardware.download(value)) if isinstance(value, fake_cupy.DeviceArray) else value

    sent = [on_host(message) for message in odd_messages(part, comm.hardware.upload)]
    finishes = [comm.start_all_to_all([message] * comm.size) for message in odd_messages(part, comm.hardware.upload)]
    return sent, [on_host(finish()) for finish in reversed(finishes)][::-1]


def test_any_message_arrives_as_it_was_sent(nccl_client, notes):
    results = run(nccl_client, trade_odd_messages)
    expected = [list(each) for each in zip(*(sent for sent, _ in results), strict=True)]
    np.testing.assert_equal([arrived for _, arrived in results], [expected] * 2)
    assert notes() == [OVER_NCCL]


def test_host_values_give_what_they_do_between_threads(nccl_client):
    with dispatch.executor(Settings("cpu"), 0, 0) as executor:
        expected = executor.group(talk, [1, 2], factor=10).collect()
    np.testing.assert_equal(run(nccl_client, talk, factor=10), expected)


def measure_a_round(part, executor, comm):
    array = comm.hardware.upload(summands(part))
    comm._post = None  # nothing may go over Dask
    fake_cupy.take_meter()
    comm.all_reduce((array, 0.5))
    return fake_cupy.take_meter()


def test_only_a_small_header_passes_through_the_host(nccl_client):
    for meter in run(nccl_client, measure_a_round):
        assert meter.bytes_up == meter.bytes_down == nccl.FIRST_BYTES
        assert meter.bytes_sent == summands(1).nbytes + nccl.FIRST_BYTES


def overlap(part, executor, comm):
    gpu, shim = comm.hardware, sys.modules["cupy"]
    finish = comm.start_all_to_all([gpu.upload(np.ones(5)) * part for _ in range(2)])  # only the transfer keeps one
    kernels_still_queued = bool(shim._queued)
    fake_cupy.take_meter()
    gpu.xp.zeros(5, np.float64)
    overlapped = fake_cupy.take_meter().overlapped
    return kernels_still_queued, overlapped, [gpu.download(array)[0] for array in finish()]


def test_a_transfer_holds_up_neither_the_host_nor_later_kernels(nccl_client):
    assert run(nccl_client, overlap) == [(True, 1, [1, 2])] * 2


def fail_in_one(part, executor, comm):
    if part == 2:
        raise KeyError("the second")
    return comm.all_gather(part)


def test_jobs_share_a_communicator_until_one_leaves_a_collective_half_done(nccl_client, notes):
    check_sum(nccl_client)
    with on_gpus(nccl_client) as executor, executor.open_group(count_up, [1, 2]) as group:
        group.ask(2)
    assert eventually(lambda: not any(nccl_client.run(leftovers).values()))
    check_sum(nccl_client)
    assert list(nccl_client.run(communicators).values()) == [[False]] * 2
    with pytest.raises(KeyError, match="the second"):
        run(nccl_client, fail_in_one)
    assert eventually(lambda: not any(nccl_client.run(leftovers).values()))
    check_sum(nccl_client)
    assert list(nccl_client.run(communicators).values()) == [[True, False]] * 2
    assert notes()[-1] == OVER_NCCL


def receive_too_much(part, executor, comm):
    if part == 2:
        sys.modules["cupy"].get_default_memory_pool().set_limit(2**12)
    return len(comm.all_gather(comm.hardware.upload(np.ones(10_000)) if part == 1 else None))


def test_a_receiver_without_memory_ends_the_job(nccl_client):
    with pytest.raises(MemoryError):
        run(nccl_client, receive_too_much)
    assert eventually(lambda: list(nccl_client.run(communicators).values()) == [[True]] * 2)


def plant(fault):
    """Spoil this worker's NCCL."""
    library = sys.modules["cupy"].cuda.nccl

    def refuse(*_):
        raise library.NcclError("unhandled system error")

    class Corrupting(fake_nccl.Communicator):
        def _has_ended(self, call, faults):
            has_ended = super()._has_ended(call, faults)
            if has_ended and not call.is_send:
                call.data = call.data[::-1]
            return has_ended

    class Mute(fake_nccl.Communicator):
        def _has_ended(self, call, faults):
            return False

    if fault == "absent":
        library.available = False
    elif fault == "no identity":
        library.get_unique_id = refuse
    elif fault == "refusing":
        library.NcclCommunicator = refuse
    else:
        library.NcclCommunicator = lambda *arguments: (Mute if fault == "mute" else Corrupting)(library, *arguments)


@pytest.fixture
def short_check(nccl_client):
    nccl_client.run(lambda: setattr(sys.modules[nccl.__name__], "CHECK_SECONDS", 0.7))
    yield
    nccl_client.run(lambda usual=nccl.CHECK_SECONDS: setattr(sys.modules[nccl.__name__], "CHECK_SECONDS", usual))


@pytest.mark.parametrize(
    ("fault", "n_spoilt", "reason"),
    [
        ("absent", 1, "NCCL is not installed on the worker tcp://127.0.0.1"),
        ("no identity", 2, "failed its check (unhandled system error)"),
        ("refusing", 1, ": unhandled system error"),
        ("corrupting", 1, "arrived changed"),
    ],
)
def test_all_ranks_do_without_nccl_if_one_must(nccl_client, short_check, notes, fault, n_spoilt, reason):
    nccl_client.run(plant, fault, workers=list(nccl_client.nthreads())[:n_spoilt])
    check_sum(nccl_client)
    (note,) = notes()
    assert note.startswith(OVER_DASK)
    assert reason in note


def test_a_check_that_hangs_is_waited_for_once(nccl_client, short_check, notes):
    nccl_client.run(plant, "mute")
    check_sum(nccl_client)
    check_sum(nccl_client)
    assert [note.removeprefix(OVER_DASK) for note in notes()] == [
        "NCCL failed its check (rank 0 had no answer within 0.7 s)",
        "NCCL's check ran out of time on these workers before",
    ]
    assert list(nccl_client.run(communicators).values()) == [[True]] * 2


def test_a_hang_beside_a_refusal_is_waited_for_once(nccl_client, short_check, notes):
    for fault, worker in zip(["mute", "refusing"], nccl_client.nthreads(), strict=True):
        nccl_client.run(plant, fault, workers=[worker])
    check_sum(nccl_client)
    check_sum(nccl_client)
    assert "unhandled system error" in notes()[0]
    assert notes()[1].endswith("ran out of time on these workers before")


def test_the_time_limit_leaves_out_a_slow_load(nccl_client, short_check, notes):
    with on_gpus(nccl_client) as executor:
        parts = executor.map(lambda part, _: time.sleep(part) or 1, [0, 1.2])
        executor.group(add, parts).collect()
    assert notes() == [OVER_NCCL]


def test_ranks_that_share_a_gpu_do_without_nccl(nccl_client, notes, tmp_path):
    check_sum(nccl_client, (1, 2, 3))
    nccl_client.run(fake_cupy.install, nccl_folder=tmp_path)
    check_sum(nccl_client)
    assert notes() == [OVER_DASK + "ranks share a GPU"] * 2


def test_an_idle_group_holds_up_no_other(nccl_client, notes):
    with on_gpus(nccl_client) as executor, executor.open_group(count_up, [1, 2]) as group:
        group.ask(1)
        check_sum(nccl_client)
        assert [total for total, _ in group.ask(2)] == [6, 6]
    first, second = notes()
    assert first == OVER_NCCL
    assert second.startswith(OVER_DASK + "another job is using NCCL")


def test_jobs_at_once_all_end(nccl_client):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda first: check_sum(nccl_client, (first, first + 1)), range(6)))


def leave_one_waiting(part, executor, comm, flag):
    while part == 2:
        flag.touch()
        executor.tick(0)
        time.sleep(0.01)
    comm.all_gather(part)


def test_ctrl_c_ends_a_rank_that_waits_in_nccl(nccl_client, tmp_path):
    def press():
        if eventually((tmp_path / "flag").exists):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=press).start()
    with pytest.raises(KeyboardInterrupt):
        run(nccl_client, leave_one_waiting, flag=tmp_path / "flag")
    assert eventually(lambda: not any(nccl_client.run(leftovers).values()))
    check_sum(nccl_client)


def break_once(part, executor, comm, flag):
    """The first rank waits in NCCL, which then notices a broken connection."""
    if not flag.exists():
        if part == 2:
            comm.poll(0.01)
            leave_one_waiting(part, executor, comm, flag.with_name("other"))
        sys.modules["cupy"].cuda.nccl._communicators[-1]._error = "remote process exited"
        assert eventually(flag.with_name("other").exists)
        flag.touch()
    return comm.all_reduce(part)


def test_an_error_of_nccl_starts_the_group_again(nccl_client, notes, caplog, tmp_path):
    assert run(nccl_client, break_once, flag=tmp_path / "flag") == [3, 3]
    assert "last checkpoint: remote process exited" in caplog.text


def test_the_program_that_times_real_gpus_runs(nccl_client, capsys):
    timings.report(nccl_client, 100, rounds=1)
    assert capsys.readouterr().out.count("NCCL, 2 GPUs") == 3


def grow(client, count, folder):
    client.cluster.scale(count)
    assert eventually(lambda: len(client.nthreads()) == count)
    fake_cupy.install_with_nccl(client, folder)


def die_once(part, executor, comm, flag):
    if part == 2 and not flag.exists():
        flag.touch()
        comm.flush()
        assert eventually(lambda: list(flag.parent.glob("*/0-1-*")) and list(flag.parent.glob("*/2-1-*")))  # both wait
        os.kill(os.getpid(), signal.SIGKILL)
    return add(part, executor, comm)


def test_three_ranks_add_in_order_and_outlive_a_killed_peer(nccl_client, notes, tmp_path):
    """It changes the cluster, and so comes last."""
    grow(nccl_client, 3, tmp_path)
    check_sum(nccl_client, (1, 2, 3))
    for meter in run(nccl_client, measure_a_round, (1, 2, 3)):
        assert meter.bytes_sent < 1.4 * summands(1).nbytes  # a third to each of two peers, twice
    assert notes() == ["3 GPUs talk over NCCL"] * 2

    first_workers = set(nccl_client.nthreads())
    preload = f"from tests.shim import install; install(nccl_folder={str(tmp_path)!r}, first_card=9)"
    for nanny in nccl_client.cluster.workers.values():
        nanny.process.worker_kwargs["preload"] = [*nanny.preload, preload]
    parts = [Recipe.of(part) for part in (1, 2, 3)]
    np.testing.assert_equal(
        run(nccl_client, die_once, parts, flag=tmp_path / "flag"), [(sum(map(summands, (1, 2, 3))), 3)] * 3
    )
    survivors = list(first_workers & set(nccl_client.nthreads()))
    assert eventually(
        lambda: [each[0] for each in nccl_client.run(communicators, workers=survivors).values()] == [True] * 2
    )
