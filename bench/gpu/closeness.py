"""Times closeness on a GPU, against its measured bandwidth. `gpu_check.py` runs it."""

import statistics
import time
from unittest import mock

import numpy as np

import coresift as cs
from bench import graphs
from bench.gpu import figure
from bench.jobs import fresh
from bench.machine import median_seconds
from coresift.kernels.bfs import cuda
from coresift.kernels.gpu import Gpu
from coresift.kernels.program import Program

COPY = Program("""
extern "C" __global__ void __launch_bounds__(256) copy(u64* to, const u64* from, u64 size) {
    for (u64 i = (u64)blockIdx.x * 256 + threadIdx.x; i < size; i += (u64)gridDim.x * 256) to[i] = from[i];
}""")
COPIES = 20
CPU_SAMPLE = 2000


def bandwidth(size, repeats=COPIES):
    """Return bytes read and written a second by a copy of `size` words."""
    gpu = Gpu()
    source, target = gpu.upload(np.arange(size, dtype=np.uint64)), gpu.allocate(size, np.uint64)
    for copies in (1, repeats):
        start = time.perf_counter()
        for _ in range(copies):
            gpu.launch(COPY, "copy", (gpu.multiprocessors * 32,), 256, target, source, size)
        gpu.wait()
    seconds = time.perf_counter() - start
    np.testing.assert_array_equal(gpu.download(target), np.arange(size))
    return 16 * size * repeats / seconds


def time_farness(n, edges, compress, rounds):
    """Return the median seconds of the whole call and of its searches, and the bytes of one gather along each arc."""
    level_sums, runs = cuda.Searcher.level_sums, []
    given = graphs.as_graph(n, edges)

    def timed(searcher, sources, *rest):
        start = time.perf_counter()
        sums = level_sums(searcher, sources, *rest)
        runs[-1][1] += time.perf_counter() - start
        runs[-1][2] += len(sources) * searcher._arcs / 8
        return sums

    with mock.patch.object(cuda.Searcher, "level_sums", timed):
        for _ in range(1 + rounds):
            g = fresh(given)
            runs.append([0.0, 0.0, 0.0])
            start = time.perf_counter()
            found = cs.farness(g, method="search", compress=compress, device="cuda")
            runs[-1][0] = time.perf_counter() - start
    sample = np.random.default_rng(0).integers(0, n, CPU_SAMPLE)
    np.testing.assert_array_equal(np.array(found)[:, sample], cs.farness(g, sample, device="cpu"))
    return [statistics.median(column) for column in zip(*(runs[1:] or runs), strict=True)]


def report(name, graph, compress, rounds, limit):
    """A pass is the time of one gather along every arc at a copy's bandwidth. A small world needs 3 or 4."""
    n, edges = graph
    work = f"closeness, {name}, compress=False" if compress is False else f"closeness, {name}"
    call, search, moved = time_farness(n, edges, compress, rounds)
    figure(work, "whole call", call, "s")
    figure(work, "searches", search, "s")
    figure(work, "vertices × edges a second", n * edges.shape[1] / call)
    figure(work, "passes", search * limit / max(moved, 1))


def measured_bandwidth(tiny):
    limit = bandwidth(1000, 1) if tiny else bandwidth(2**27)
    figure("a copy", "read and written a second", limit, "bytes")
    return limit


def main_job(data, tiny):
    name = "web-NotreDame" if data else "web"
    report(name, graphs.load(name, data, 0.003 if tiny else 3), None, 1 if tiny else 9, measured_bandwidth(tiny))


def lengths_and_updates(scale, rounds):
    n, edges = graphs.load("roads", None, scale)
    g = cs.Graph.from_edges(*edges, np.random.default_rng(0).uniform(1, 9, edges.shape[1]))
    work, expected = f"roads, {g.n_vertices:,} vertices", cs.closeness(g, g.labels[:CPU_SAMPLE], device="cpu")
    for method in ("search", "hierarchy"):
        seconds, found = median_seconds(lambda m=method: cs.closeness(fresh(g), method=m, device="cuda"), rounds)
        np.testing.assert_allclose(found[:CPU_SAMPLE], expected, 1e-12, equal_nan=False)  # lengths add in other orders
        figure(work, f"closeness with lengths, {method}", seconds, "s")
    d = cs.DynamicCloseness(graphs.as_graph(n, edges), recompute=False, device="cuda")
    pairs = iter(np.random.default_rng(0).integers(n, size=(2 + rounds, 2)).tolist())
    seconds, _ = median_seconds(lambda: d.insert(*next(pairs)), 1 + rounds)
    np.testing.assert_array_equal(d.farness(), cs.farness(d.graph, device="cuda"))
    figure(work, "a random insertion", seconds, "s")


def main(data, tiny):
    limit, rounds = measured_bandwidth(tiny), 0 if tiny else 3
    lengths_and_updates(0.001 if tiny else 1, min(rounds, 1))
    report("large social", graphs.load("large social", None, 0.00003 if tiny else 1), None, 0, limit)
    for name in [*graphs.GENERATED, *(graphs.FILES if data else [])]:
        for compress in (False,) if name == "web-NotreDame" else (None, False):  # `main_job` has its default
            report(name, graphs.load(name, data, 0.002 if tiny else 4), compress, rounds, limit)
