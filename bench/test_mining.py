"""Components in few rounds or none, beyond the workers' memory; and shortest paths without barriers."""

import functools
import os
import signal
import statistics
import threading
import time

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse.csgraph

import coresift as cs
from bench import graphs, hash_to_min, processes
from bench.size import sized

PARTS, WORKERS, TURNS = 8, 2, sized(5, 1)
METHODS = "stars", "stars_table", "async"
GROUPS, SCRAMBLE = 1000, 1_000_003  # the multiplier is a prime, and so permutes the vertices
PARTITION_VERTICES = 125_000


def alternating(calls, check):
    """Return the median seconds of each call, after a turn that warms them up."""
    seconds = {name: [] for name in calls}
    for _ in range(TURNS + 1):
        for name, call in calls.items():
            start = time.perf_counter()
            found = call()
            seconds[name].append(time.perf_counter() - start)
            check(found)
    return {name: statistics.median(times[1:]) for name, times in seconds.items()}


def real_or_generated(name, generated, folder):
    return graphs.load(name, folder) if folder and sized(True, False) else graphs.load(generated, None, sized(4, 0.2))


def shuffled(n, edges):
    """Both the vertices and the edges: in their own order, the contraction of each partition would do nearly all."""
    rng = np.random.default_rng(0)
    return n, rng.permutation(n)[edges[:, rng.permutation(edges.shape[1])]]


GRAPHS = {
    "web-NotreDame": lambda folder: real_or_generated("web-NotreDame", "web", folder),
    "NY roads": lambda folder: real_or_generated("NY roads", "roads", folder),
    "shuffled NY roads": lambda folder: shuffled(*real_or_generated("NY roads", "roads", folder)),
    "shuffled path": lambda _: shuffled(n := sized(1_000_000), np.arange(n - 1) + np.array([[0], [1]])),
}


@pytest.mark.parametrize("graph", GRAPHS)
def test_rounds_and_hash_to_min(graph, folder, figure):
    work, g = f"components in rounds, {graph}", graphs.as_graph(*GRAPHS[graph](folder))
    expected, rounds = scipy.sparse.csgraph.connected_components(g.to_sparse())[1], {}

    def ours(method):
        found = cs.connected_components(g, method, parts=PARTS, counters=(counters := cs.Counters()))
        rounds[method] = counters.rounds
        return found

    def baseline(name, contracting):
        found, rounds[name] = hash_to_min.components(g, PARTS, contracting)
        return found

    baselines = {"Hash-to-Min": False, "Hash-to-Min after contraction": True}
    calls = {name: functools.partial(baseline, name, contracting) for name, contracting in baselines.items()}
    calls |= {method: functools.partial(ours, method) for method in (*METHODS, "union_find")}
    seconds = alternating(calls, lambda found: np.testing.assert_array_equal(found, expected))
    for name in calls:
        figure(work, f"time of {name}", seconds[name], "s")
        if rounds[name]:
            figure(work, f"rounds of {name}", rounds[name])
    for method in METHODS:
        for name in baselines:
            figure(work, f"{method} against {name}", seconds[name] / seconds[method], "×")


@pytest.fixture
def client():
    with cs.config(threads=WORKERS), cs.local_cluster(WORKERS) as client:
        yield client


def planted_edges(number, n):
    """Two edges for each vertex, to a lower one and to any one of its group. So the groups are the components."""
    rng = np.random.default_rng(number)
    rows, groups = np.divmod(np.arange(number * PARTITION_VERTICES, (number + 1) * PARTITION_VERTICES), GROUPS)
    others = np.append(rng.integers(np.maximum(rows, 1)), rng.integers(n // GROUPS, size=len(rows)))
    ends = {"source": np.tile(rows, 2), "target": others}
    return pd.DataFrame({name: (end * GROUPS + np.tile(groups, 2)) * SCRAMBLE % n for name, end in ends.items()})


def check_planted(folder, n):
    groups_of = lambda vertices: vertices * pow(SCRAMBLE, -1, n) % n % GROUPS  # noqa: E731
    numbers, first = np.empty(GROUPS, np.int64), 0
    numbers[pd.unique(groups_of(np.arange(min(n, 100 * GROUPS))))] = np.arange(GROUPS)
    for path in sorted(folder.glob("*.parquet")):
        part = pd.read_parquet(path)
        np.testing.assert_array_equal(part.vertex, np.arange(first, first := first + len(part)))
        np.testing.assert_array_equal(part.component, numbers[groups_of(part.vertex.to_numpy())])
        path.unlink()
    assert first == n


def test_more_vertices_than_a_worker_can_hold(client, tmp_path, figure):
    def write(n):
        frame = dd.from_map(planted_edges, range(n // PARTITION_VERTICES), n=n, meta=planted_edges(0, n)[:0])
        cs.connected_components(frame, output=tmp_path / "components", counters=(counters := cs.Counters()))
        return counters.rounds

    n = sized(50_000_000)
    work, limit = f"components under a limit, {2 * n:,} edges", 3 * n  # an array of 32-bit vertices takes 4 n
    with cs.config(memory_limit="4MB"):
        write(WORKERS * PARTITION_VERTICES)
    idle, start = client.run(processes.forget_peak), time.perf_counter()
    with cs.config(memory_limit=limit):
        rounds = write(n)
    seconds = time.perf_counter() - start
    peak = max(client.run(processes.added, own, workers=[worker])[worker] for worker, own in idle.items())
    check_planted(tmp_path / "components", n)
    figure(work, "time", seconds, "s")
    figure(work, "rounds", rounds)
    figure(work, "limit", limit, "bytes")
    figure(work, "a worker's peak over the limit", peak / limit, "×")


def farther(source, _, length):
    return source + length


def shortest_paths(name, folder):
    """Return a call of `pregel` that still needs its mode, and a check of its result."""
    if folder and sized(True, False):
        edges = np.array(cs.read_graph(folder / "graphs" / f"{name}.gr.xz", directed=False).edges()[:2])
    else:
        _, edges = real_or_generated(name, "roads", None)
    g = cs.Graph.from_edges(*edges, np.random.default_rng(0).uniform(1, 100, edges.shape[1]))
    start = np.r_[0, np.full(g.n_vertices - 1, np.inf)]
    expected = scipy.sparse.csgraph.dijkstra(g.to_sparse(), indices=0)
    paths = functools.partial(cs.pregel, g, start, farther, "min", active=g.labels[0], parts=WORKERS)
    return paths, functools.partial(np.testing.assert_array_equal, expected)


def test_shortest_paths_without_barriers(client, folder, figure):
    paths, check = shortest_paths("NY", folder)
    seconds = alternating({mode: functools.partial(paths, mode=mode) for mode in ("rounds", "async")}, check)
    work = "shortest paths on NY roads"
    for mode, median in seconds.items():
        figure(work, f"time in mode {mode}", median, "s")
    figure(work, "async against rounds", seconds["rounds"] / seconds["async"], "×")


@pytest.mark.parametrize("roads", sized(["NY", "FLA"], ["NY"]))
def test_a_killed_worker(client, roads, folder, figure):
    paths, check = shortest_paths(roads, folder)

    def timed():
        began = time.perf_counter()
        found = paths(mode="async")
        elapsed = time.perf_counter() - began
        check(found)
        return elapsed

    added, wholes = [], []
    for turn in range(TURNS):  # each worker in turn is killed halfway through, and its successor warmed up
        client.wait_for_workers(WORKERS)
        whole = statistics.median([timed() for _ in range(4)][1:])
        victim = sorted(client.run(os.getpid).items())[turn % WORKERS]
        killer = threading.Timer(whole / 2, os.kill, (victim[1], signal.SIGKILL))
        killer.start()
        added.append(timed() - whole)
        wholes.append(whole)
        killer.join()
        while victim[0] in client.nthreads():
            time.sleep(0.05)
    work = f"shortest paths on {roads} roads"
    figure(work, "time added by a killed worker", np.median(np.divide(added, wholes)), "%")
    figure(work, "seconds added by a killed worker", statistics.median(added), "s")
