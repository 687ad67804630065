"""Each job on each device and each number of workers, and at a tenth of its size.

CPU workers have one thread each, and so has the local call beside them.
"""

import contextlib
import functools
import time

import numpy as np
import psutil
import pytest
from distributed import get_task_stream

import coresift as cs
from bench import machine
from bench.jobs import JOBS, SCALED, TINY
from bench.processes import measured
from bench.size import sized
from coresift.dispatch.cluster import connect
from coresift.dispatch.settings import current

NO_OPS, PAYLOAD = 1000, 2**27
MOST = {"cpu": current().thread_count, "cuda": len(machine.cards())}

_results = {}


def _counts(most):
    return sorted({most, *(2**power for power in range(most.bit_length()))}) if most else []


def pytest_generate_tests(metafunc):
    """A place is a device and its workers: 0 for a local call, and None for those of a given scheduler."""
    places = [(device, 0) for device, count in MOST.items() if count]
    if metafunc.config.option.scheduler:
        places.append(("auto", None))
    else:
        places += [(device, workers) for device, count in MOST.items() for workers in _counts(count)]
    metafunc.parametrize("place", places, indirect=True, scope="module", ids=[f"{d}-{w}" for d, w in places])


@pytest.fixture(scope="module")
def place(request):
    device, workers = request.param
    if workers == 0:
        yield device, workers, None
        return
    with (
        cs.config(device=device, threads=workers),
        cs.local_cluster(workers) if workers else connect(request.config.option.scheduler) as client,
    ):
        yield device, len(client.nthreads()), client


def size_of(job):
    return int(job.n * sized(1, 1 / 40) ** (1 / job.exponent))


def _tasks(dask_scheduler):
    return dask_scheduler.n_tasks


def _computing(stream):
    return sorted(
        (span["start"], span["stop"]) for task in stream for span in task["startstops"] if span["action"] == "compute"
    )


def _busy_seconds(spans):
    """Return how long at least one worker computed."""
    ends = np.maximum.accumulate([0, *(stop for _, stop in spans)])
    return sum(max(stop - max(start, before), 0) for (start, stop), before in zip(spans, ends, strict=False))


@pytest.mark.parametrize("title", JOBS)
def test_job(benchmark, figure, place, title):
    (device, workers, client), job = place, JOBS[title]
    given, where = job.make(size_of(job)), f"{device}, {workers} worker(s)" if workers else f"{device}, local"
    with cs.config(device=device, threads=1, client=client):
        job.call(job.make(TINY))
        tasks, traffic = client and client.run_on_scheduler(_tasks), psutil.net_io_counters().bytes_sent
        with get_task_stream(client) if client else contextlib.nullcontext() as stream:
            found, seconds, peak = benchmark.pedantic(measured, (functools.partial(job.call, given),), rounds=1)
            traffic = psutil.net_io_counters().bytes_sent - traffic
        np.testing.assert_array_equal(found, _results.setdefault((title, device), found))
        assert not np.isnan(found).any()
        figure(title, f"{where}: time", seconds, "s")
        if client:
            figure(title, f"{where}: tasks", client.run_on_scheduler(_tasks) - tasks)
            figure(title, f"{where}: traffic", traffic, "bytes")
            spans = _computing(stream.data)
            figure(title, f"{where}: serial share", 1 - _busy_seconds(spans) / seconds, "%")
            figure(title, f"{where}: time in tasks", sum(stop - start for start, stop in spans), "s")
        else:
            figure(title, "size", size_of(job))
            figure(title, f"{where}: peak", peak, "bytes")
            _, seconds, peak = measured(functools.partial(job.call, job.make(size_of(job) // 10)))
            figure(title, f"{where}: time of a tenth", seconds, "s")
            figure(title, f"{where}: peak of a tenth", peak, "bytes")
        if title in SCALED and 0 < workers < (most := MOST.get(device, 0)):
            share = job.make(int(size_of(job) * (workers / most) ** (1 / job.exponent)))
            figure(title, f"{where}: time of its share", measured(functools.partial(job.call, share))[1], "s")


def test_dask(figure, place):
    """The time for a task includes the client's, whose loop a local scheduler shares."""
    device, workers, client = place
    if not client:
        pytest.skip("a local call has no scheduler")
    before = client.run_on_scheduler(time.thread_time)
    assert sum(client.gather(client.map(abs, range(NO_OPS), pure=False))) == sum(range(NO_OPS))
    figure(
        "Dask",
        f"{device}, {workers} worker(s): scheduler time for a task",
        (client.run_on_scheduler(time.thread_time) - before) / NO_OPS,
        "s",
    )
    payload, traffic = np.random.default_rng(0).random(PAYLOAD // 8), psutil.net_io_counters().bytes_sent
    _, seconds, _ = measured(lambda: client.scatter(payload, hash=False))
    figure(
        "Dask",
        f"{device}, {workers} worker(s): traffic a second",
        (psutil.net_io_counters().bytes_sent - traffic) / seconds,
        "bytes",
    )
