"""Each job on 1, 2, 4, ... workers, which read its data from files. CPU workers have one thread each.

All clusters of a device run at once, and take turns, so that a change in the machine's speed meets them alike.
"""

import collections
import contextlib
import functools
import os
import signal
import statistics
import threading
import time

import numpy as np
import pytest

import coresift as cs
from bench import machine, meter, stored
from bench.jobs import JOBS, SCALED, TINY, on_workers, size_of
from bench.processes import measured
from bench.size import sized
from coresift import dispatch
from coresift.dispatch.cluster import connect
from coresift.dispatch.settings import current

TURNS, ROUNDS = sized(3, 1), 200
MOST = {"cpu": current().thread_count, "cuda": len(machine.cards())}


def _counts(most):
    return sorted({most, *(2**power for power in range(most.bit_length()))})


def pytest_generate_tests(metafunc):
    if "clusters" in metafunc.fixturenames:
        kinds = ["auto"] if metafunc.config.option.scheduler else [kind for kind, most in MOST.items() if most]
        metafunc.parametrize("clusters", kinds, indirect=True, scope="module")


@contextlib.contextmanager
def cluster(kind, workers):
    with cs.config(device=kind, threads=workers), cs.local_cluster(workers) as client:
        meter.install()
        client.run(meter.install)
        yield client


@pytest.fixture(scope="module")
def clusters(request):
    """The kind of device, and a client for each number of workers."""
    with contextlib.ExitStack() as stack:
        if request.param == "auto":
            clients = [stack.enter_context(connect(request.config.option.scheduler))]
        else:
            clients = [stack.enter_context(cluster(request.param, count)) for count in _counts(MOST[request.param])]
        yield request.param, {len(client.nthreads()): client for client in clients}


@pytest.fixture
def store(tmp_path):
    yield functools.partial(stored.store, parent=tmp_path)
    stored.clear(tmp_path)


def _totals(client):
    workers = sum(client.run(meter.read).values(), collections.Counter())
    return {
        "tasks": client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks),
        "rounds": workers["rounds"],
        "time in kernels": workers["in kernels"],
        "workers' processor time": workers["seconds"],
        "workers' traffic": workers["received"],
    }


def _own_totals():
    """The scheduler of a local cluster is in the client's process, and counts as the client."""
    own = meter.read()
    return {
        "client's processor time": own["seconds"],
        "caller's processor time": time.thread_time(),
        "client's traffic": own["sent"] + own["received"],
        "checkpoints' traffic": own["checkpoints"],
    }


def _added(totals, call):
    before = totals()
    result = call()
    return result, {name: total - before[name] for name, total in totals().items()}


def costs(call, client, kind):
    """Return a call's result, and what it cost. The workers of a given scheduler are not metered."""
    workers = dict if kind == "auto" else functools.partial(_totals, client)
    with cs.config(device=kind, threads=1, client=client):
        ((found, own), seconds, peak), theirs = _added(workers, lambda: measured(lambda: _added(_own_totals, call)))
    return found, {"time": seconds, "client's peak": peak} | own | theirs


def _unit(name):
    return "s" if "time" in name else "bytes" if name.endswith(("traffic", "peak")) else ""


def record(figure, work, where, runs):
    for name in [name for name in runs[0] if name != "time in kernels"]:
        figure(work, f"{where}: {name}", statistics.median(run[name] for run in runs), _unit(name))


@pytest.mark.parametrize("title", JOBS)
def test_job(figure, clusters, store, title):
    (kind, clients), job, work = clusters, JOBS[title], on_workers(title)
    size, most = size_of(job, job.n_on_workers), max(clusters[1])
    call, tiny = (functools.partial(job.call, store(job.make(n))) for n in (size, TINY))
    runs, results = collections.defaultdict(list), []
    for client in clients.values():
        costs(tiny, client, kind)
    for _ in range(TURNS):
        for workers, client in clients.items():
            found, cost = costs(call, client, kind)
            runs[workers].append(cost)
            results.append(found)
    assert not np.isnan(results[0]).any()
    assert all(np.array_equal(found, results[0]) for found in results)
    figure(work, "size", size)
    for workers, own in runs.items():
        record(figure, work, f"{kind}, {workers} worker(s)", own)
    if title not in SCALED or kind == "auto" or most == 1:
        return

    # For weak scaling and for the model: the work of one worker among the most, on one and on all.
    share = int(size / most ** (1 / job.exponent_on_workers))
    smaller = functools.partial(job.call, store(job.make(share)))
    figure(work, "size of a share", share)
    for workers in (most, 1):
        runs = [costs(smaller, clients[workers], kind)[1] for _ in range(TURNS)]
        record(figure, work, f"{kind}, {workers} worker(s), a share", runs)
    clients[1].run(meter.sample_kernels, True)
    for name, own in [("share in kernels", call), ("share in kernels, a share", smaller)]:
        cost = costs(own, clients[1], kind)[1]
        figure(work, f"{kind}: {name}", min(cost["time in kernels"] / cost["workers' processor time"], 1), "%")
    clients[1].run(meter.sample_kernels, False)


def _empty_rounds(part, executor, comm):
    seconds = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        assert comm.all_to_all([comm.rank] * comm.size) == list(range(comm.size))
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


@pytest.mark.parametrize("workers", [2, 8])
def test_an_empty_round(figure, workers):
    """Each rank sends to every other, which is the dearest collective."""
    with cluster("cpu", workers), dispatch.executor(current(), 0, 0) as executor:
        figure(
            "an empty round", f"{workers} workers", max(executor.group(_empty_rounds, range(workers)).collect()), "s"
        )


def _edges(n):
    return cs.Graph.from_edges(*np.random.default_rng(0).integers(50_000, size=(2, n)))


def _ratings(n):
    return cs.Ratings.from_arrays(*np.random.default_rng(0).integers([[20_000], [5_000]], size=(2, n)))


def _rows(n):
    return np.random.default_rng(0).standard_normal((n, 16), np.float32)


SAME_RESULT = {
    "PageRank": (_edges, 1_000_000, cs.pagerank),
    "components": (_edges, 1_000_000, cs.connected_components),
    "ALS": (_ratings, 500_000, lambda r: cs.ImplicitALS(16, iterations=3).fit(r)),
    "farthest points": (_rows, 300_000, lambda x: cs.farthest_points(x, 100)),
    "diversity core-set": (_rows, 300_000, lambda x: cs.diversify(x, 100, method="coreset", parts=8)),
    "selection core-set": (_rows, 8_000, lambda x: cs.maximize(cs.FacilityLocation(x), 20, method="coreset", parts=8)),
}


@pytest.fixture(scope="module")
def two_workers():
    with cluster("cpu", 2) as client:
        yield client


@pytest.mark.parametrize("title", SAME_RESULT)
def test_the_clients_share(figure, two_workers, store, title):
    make, n, function = SAME_RESULT[title]
    smaller, larger = (functools.partial(function, store(make(sized(n) * times))) for times in (1, 10))
    costs(smaller, two_workers, "cpu")
    for name, call in [("once", smaller), ("ten times", larger)]:
        cost = costs(call, two_workers, "cpu")[1]
        for kind in ("client's traffic", "client's peak"):
            figure(f"the client's share, {title}", f"{name}: {kind}", cost[kind], "bytes")


@pytest.mark.full
def test_a_late_loss(figure, store):
    """The second rank's worker is killed after nine tenths of a fit of about half a minute."""
    iterations = 100
    given = store(JOBS["ALS"].make(JOBS["ALS"].n_on_workers))
    with cluster("cpu", 2) as client:
        ended = threading.Event()

        def steps():
            return {address: counts["steps"] for address, counts in client.run(meter.read).items()}

        def kill_late():
            while max((found := steps()).values()) < 0.9 * iterations and not ended.wait(0.05):
                continue
            os.kill(client.run(os.getpid)[min(found, key=found.get)], signal.SIGKILL)

        (killer := threading.Thread(target=kill_late)).start()
        cs.ImplicitALS(128, iterations=iterations).fit(given)
        ended.set()
        killer.join()
        taken = max(steps().values())
    assert taken >= iterations
    figure("a worker lost late in a fit", "iterations done twice", (taken + 1) / iterations - 1, "%")
