"""The collectives, and groups that run to their end or answer requests: in one process, and on workers."""

import gc
import itertools
import os
import time
from unittest import mock

import numpy as np
import pytest

from coresift import dispatch
from coresift.dispatch import ranks, watch
from coresift.dispatch.communicator import PeerLost
from coresift.dispatch.parts import Recipe
from coresift.dispatch.remote_group import RunningGroup
from coresift.dispatch.settings import Settings
from tests.dispatch.waiting import eventually, leftovers


@pytest.fixture(params=["threads", "workers"])
def executor(request):
    client = request.getfixturevalue("client") if request.param == "workers" else None
    with dispatch.executor(Settings("cpu", client), 0, 0) as executor:
        yield executor


def talk(part, executor, comm, factor):
    large = np.arange(100_000).reshape(-1, 2) * part
    for receiver in range(comm.size):
        comm.send(receiver, part)
    heard = []
    while len(heard) < comm.size:
        heard += comm.poll(0.1)
    finish = comm.start_all_to_all([np.arange(3000) * part + to for to in range(comm.size)])
    return {
        "gathered": comm.all_gather(factor * part),
        "joined": comm.all_reduce(str(part)),
        "largest": comm.all_reduce(part, max),
        "sums": comm.all_reduce((large, 1)),
        "traded": finish(),
        "heard": sorted(heard),
    }


@pytest.mark.parametrize("size", [1, 2, 3, 5])
def test_every_rank_gets_what_the_collective_promises(executor, size):
    parts = list(range(1, size + 1))
    for rank, found in enumerate(executor.group(talk, parts, factor=executor.broadcast(10)).collect()):
        expected = {
            "gathered": [10 * part for part in parts],
            "joined": "".join(map(str, parts)),
            "largest": size,
            "sums": (np.arange(100_000).reshape(-1, 2) * sum(parts), size),
            "traded": [np.arange(3000) * part + rank for part in parts],
            "heard": list(enumerate(parts)),
        }
        np.testing.assert_equal(found, expected)


def fail_in_one(part, executor, comm):
    if part == 2:
        raise KeyError("the second")
    return comm.all_gather(part)


def test_one_ranks_error_ends_all(executor):
    with pytest.raises(KeyError, match="the second"):
        executor.group(fail_in_one, [1, 2, 3]).collect()


def fail_together(error, executor, comm):
    comm.all_gather(None)
    raise error


def test_an_error_is_raised_before_the_lost_peer_that_it_causes(client):
    class Patient(RunningGroup):
        def follow(self):
            eventually(lambda: all(future.status == "error" for future in self.futures))
            return super().follow()

    with (
        mock.patch("coresift.dispatch.submission.RunningGroup", Patient),
        dispatch.executor(Settings("cpu", client), 0, 0) as executor,
        pytest.raises(MemoryError),
    ):
        executor.group(fail_together, [PeerLost(), MemoryError()]).collect()


def test_a_failed_recipe_ends_the_ranks_that_wait(executor):
    with pytest.raises(ZeroDivisionError):
        executor.group(fail_in_one, executor.map(lambda part, _: 1 // part, [1, 0])).collect()


def count_up(part, executor, comm):
    """Answers with the sum of all parts after so many steps."""
    step, total = comm.resumed or (0, 0)
    goal = yield
    while True:
        while step < goal:
            step, total = step + 1, total + comm.all_reduce(part)
            comm.checkpoint(lambda: (step, total))  # noqa: B023
        goal = yield total, os.getpid()


def test_a_group_keeps_its_state_between_requests(executor):
    with executor.open_group(count_up, [1, 2, 3]) as group:
        assert [[total for total, _ in group.ask(goal)] for goal in (2, 2, 5)] == [[12] * 3, [12] * 3, [30] * 3]
        with pytest.raises(TypeError):
            group.ask("no number")


def test_idle_ranks_end_without_an_error_when_their_group_does(client):
    with dispatch.executor(Settings("cpu", client), 0, 0) as executor, executor.open_group(count_up, [1, 2]) as group:
        group.ask(1)
        group._running.close_mailboxes()  # this may reach the workers before Dask's cancellation does
        assert client.gather(group._running.futures) == [None, None]


def offer_checkpoints(size, executor, comm):
    with mock.patch.multiple(ranks, MIN_CHECKPOINT_SECONDS=0, CHECKPOINT_BYTES_PER_SECOND=1e4):
        for _ in range(10):
            time.sleep(0.05)
            comm.checkpoint(lambda: bytes(size))


@pytest.mark.parametrize(("size", "is_kept"), [(10, True), (10**7, False)])
def test_a_checkpoint_waits_until_the_job_has_outlasted_its_transfer(client, size, is_kept):
    with dispatch.executor(Settings("cpu", client), 0, 0) as executor:
        results = executor.group(offer_checkpoints, [10, size])
        results.collect()
        assert (results[0].job.checkpoint[0] is not None) == is_kept


def by_last_digit(part, executor):
    return [part[part % 3 == digit] for digit in range(3)]


def test_a_shuffle_brings_each_piece_to_its_part_in_order(executor):
    parts = [Recipe(np.arange, first, first + 5) for first in range(0, 25, 5)]
    shuffled = executor.shuffle(executor.map(by_last_digit, parts), 3)
    joined = executor.map(lambda pieces, _: np.concatenate(pieces).tolist(), shuffled)
    assert executor.reduce(joined, lambda total, part: total + part, []) == sorted(range(25), key=lambda i: i % 3)


class Parcel(int):
    """It must never be opened in the client's process."""

    def __reduce__(self):
        return unpack, (int(self), os.getppid())


def unpack(value, client_process):
    assert os.getpid() != client_process
    return Parcel(value)


def test_results_stay_on_the_workers_while_they_are_held(client, request):
    gc.disable()  # freeing the workers must not wait for a collection here
    request.addfinalizer(gc.enable)
    with dispatch.executor(Settings("cpu", client), 0, 0) as executor:
        made = executor.map(lambda part, _: (Parcel(part), time.time_ns()), [1, 2, 3])
        first, again = (executor.map(lambda part, _: part[1], made).collect() for _ in range(2))
        assert first == again
        totals = executor.group(lambda part, _, comm: sum(comm.all_to_all([part[0]] * 3)), made)
        assert totals.collect() == [6, 6, 6]
        del made, totals
        assert eventually(lambda: not any(client.run(leftovers).values()))


def rounds(part, executor, comm, count):
    return sum(comm.all_reduce(1) for _ in range(count))


def test_a_jobs_tasks_do_not_grow_with_its_rounds(client):
    counts = [client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)]
    for count in (1, 200):
        with dispatch.executor(Settings("cpu", client), 0, 0) as executor:
            assert executor.group(rounds, [0, 1], count=count).collect() == [2 * count] * 2
        counts.append(client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks))
    assert np.diff(counts).tolist() == [2, 2]


def pause(paused, dask_worker):
    dask_worker.memory_manager.memory_pause_fraction = 1e-9 if paused else 0.8


def test_a_worker_may_be_gone_when_its_part_is_sent(client, monkeypatch):
    scatter, calls = client.scatter, itertools.count()

    def send(values, workers, **options):
        if not next(calls):
            raise KeyError(workers[0])  # as the scheduler does
        return scatter(values, workers=workers, **options)

    monkeypatch.setattr(client, "scatter", send)
    with dispatch.executor(Settings("cpu", client), 0, 0) as executor:
        assert executor.group(rounds, [Recipe.of(0), Recipe.of(1)], count=1).collect() == [2, 2]


def test_a_paused_worker_gets_no_rank(client):
    worker = next(iter(client.nthreads()))
    client.run(pause, True, workers=[worker])
    assert eventually(lambda: not watch.live_workers(client)[worker])
    with dispatch.executor(Settings("cpu", client), 0, 0) as executor, executor.open_group(count_up, [1, 2]) as group:
        assert len(set(group.ask(1))) == 1
    client.run(pause, False)
    assert eventually(lambda: all(watch.live_workers(client).values()))


def test_a_retired_workers_rank_moves(client):
    with dispatch.executor(Settings("cpu", client), 0, 0) as executor, executor.open_group(count_up, [1, 2]) as group:
        assert len(set(group.ask(1))) == 2
        client.retire_workers(list(client.nthreads())[:1])
        assert eventually(lambda: len(watch.live_workers(client)) == 1)
        assert [total for total, _ in group.ask(3)] == [9, 9]
