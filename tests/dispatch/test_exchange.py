import contextlib
import gc
import itertools
import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coresift import dispatch
from coresift.dispatch import exchange
from coresift.dispatch.reduction import reduce, spans
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import RoundResult
from tests.dispatch.waiting import eventually, leftovers


class Parcel(int):
    """It must never be opened in the client's process."""

    def __reduce__(self):
        return unpack, (int(self), os.getppid())


def unpack(value, client_process):
    assert os.getpid() != client_process
    return Parcel(value)


def mix(part, executor, kept, inbox, factor):
    total = factor * (kept or part) + sum((i + 1) * message for i, message in enumerate(inbox))
    return RoundResult((total, os.getpid()), total, [Parcel(total + to) for to in range(3)])


def fail(part, executor, kept, inbox):
    raise KeyError(part)


def play(client, between=lambda: None):
    with (
        dispatch.executor(Settings("cpu", client), 0, 0) as executor,
        contextlib.closing(executor.exchange([executor.replicate(part) for part in (1, 2, 3)])) as job,
    ):
        rounds = [job.round(mix, factor=1), job.round(mix, factor=10)]
        between()
        return np.array([*rounds, job.round(mix, factor=0)])


EXPECTED = [[1, 2, 3], [24, 40, 56], [272, 278, 284]]


def test_messages_arrive_in_order_locally():
    assert play(None)[..., 0].tolist() == EXPECTED


def test_parts_stay_on_their_workers_and_leave_nothing(client, monkeypatch, request):
    monkeypatch.setattr(exchange, "POLL_SECONDS", 1e-3)
    gc.disable()  # freeing the workers must not wait for a collection here
    request.addfinalizer(gc.enable)
    totals, processes = np.moveaxis(play(client), 2, 0)
    assert totals.tolist() == EXPECTED
    assert (processes == processes[0]).all()
    assert len(set(processes[0])) == 2
    assert eventually(lambda: not any(client.run(leftovers).values()))


def test_an_error_comes_back(client):
    with dispatch.executor(Settings("cpu", client), 0, 0) as executor, pytest.raises(KeyError):
        executor.exchange([executor.replicate(1), executor.replicate(2)]).round(fail)


def pause(paused, dask_worker):
    dask_worker.memory_manager.memory_pause_fraction = 1e-9 if paused else 0.8


def test_a_paused_workers_parts_move(client, monkeypatch):
    monkeypatch.setattr(exchange, "MAX_PAUSE_SECONDS", 0)
    worker = next(iter(client.nthreads()))

    def stall():
        client.run(pause, True, workers=[worker])
        assert eventually(lambda: not exchange.live_workers(client)[worker])

    assert play(client, stall)[..., 0].tolist() == EXPECTED
    client.run(pause, False)
    assert eventually(lambda: all(exchange.live_workers(client).values()))


def test_a_worker_may_be_gone_when_its_part_is_sent(client, monkeypatch):
    scatter, calls = client.scatter, itertools.count()

    def send(values, workers, **options):
        if not next(calls):
            raise KeyError(workers[0])  # as the scheduler does
        return scatter(values, workers=workers, **options)

    monkeypatch.setattr(client, "scatter", send)
    assert play(client)[..., 0].tolist() == EXPECTED


def test_a_retired_workers_parts_move(client):
    assert play(client, lambda: client.retire_workers(list(client.nthreads())[:1]))[..., 0].tolist() == EXPECTED


@given(st.integers(0, 6), st.lists(st.floats(0, 1), max_size=5))
def test_a_reduction_adds_in_the_same_pairs_however_it_is_cut(levels, shares):
    def pairwise(first, last):
        return (
            f"{first} "
            if last - first == 1
            else pairwise(first, (first + last) // 2) + pairwise((first + last) // 2, last)
        )

    cuts = sorted([0, 2**levels, *(int(share * 2**levels) for share in shares)])
    pieces = [span for first, last in itertools.pairwise(cuts) for span in spans(first, last)]
    assert all(first % (last - first) == 0 and (last - first).bit_count() == 1 for first, last in pieces)
    assert reduce({span: pairwise(*span) for span in pieces}) == pairwise(0, 2**levels)
