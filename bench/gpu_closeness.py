"""Times closeness on a card, against its measured bandwidth. `gpu_check.py` runs it."""

import argparse
import statistics
import time
from pathlib import Path
from unittest import mock

import numpy as np

import coresift as cs
from bench import graphs
from bench.machine import median_seconds
from coresift.dispatch.devices import working_card
from coresift.kernels.bfs import cuda
from coresift.kernels.gpu import Gpu
from coresift.kernels.program import Program

COPY = Program("""
extern "C" __global__ void __launch_bounds__(256) copy(u64* to, const u64* from, u64 size) {
    for (u64 i = (u64)blockIdx.x * 256 + threadIdx.x; i < size; i += (u64)gridDim.x * 256) to[i] = from[i];
}""")
COPIES = 20
CPU_SAMPLE = 2000


def bandwidth(size):
    """Return bytes read and written a second by a copy of `size` words."""
    gpu = Gpu()
    source, target, nothing = (
        gpu.upload(np.arange(size, dtype=np.uint64)),
        gpu.allocate(size, np.uint64),
        gpu.upload([0]),
    )
    for copies in (1, COPIES):
        start = time.perf_counter()
        for _ in range(copies):
            gpu.launch(COPY, "copy", (gpu.multiprocessors * 32,), 256, target, source, size)
        gpu.download(nothing)
    seconds = time.perf_counter() - start
    np.testing.assert_array_equal(gpu.download(target), np.arange(size))
    return 16 * size * COPIES / seconds


def time_farness(n, edges, compress, rounds):
    """Return the median seconds of the whole call and of its searches, and the bytes of one gather along each arc."""
    level_sums, runs = cuda.Searcher.level_sums, []

    def timed(searcher, sources, *rest):
        start = time.perf_counter()
        sums = level_sums(searcher, sources, *rest)
        runs[-1][1] += time.perf_counter() - start
        runs[-1][2] += len(sources) * searcher._arcs / 8
        return sums

    with mock.patch.object(cuda.Searcher, "level_sums", timed):
        for _ in range(1 + rounds):
            g = graphs.as_graph(n, edges)
            runs.append([0.0, 0.0, 0.0])
            start = time.perf_counter()
            found = cs.farness(g, compress=compress, device="cuda")
            runs[-1][0] = time.perf_counter() - start
    sample = np.random.default_rng(0).integers(0, n, CPU_SAMPLE)
    np.testing.assert_array_equal(np.array(found)[:, sample], cs.farness(g, sample, device="cpu"))
    return [statistics.median(column) for column in zip(*runs[1:], strict=True)]


def report(data, scale, rounds):
    limit = bandwidth(int(2**25 * scale))
    print(f"{working_card(0).name}: a copy moves {limit / 1e9:,.0f} GB/s")
    print(
        "'passes' is the searches' time in units of one gather along every arc at that rate; a small world needs 3 or 4"
    )
    print(f"{'graph':<20}{'compress':>9}{'n':>10}{'m':>11}{'call s':>9}{'search s':>10}{'n·m/s':>10}{'passes':>8}")
    for name in [*graphs.GENERATED, *(graphs.FILES if data else [])]:
        n, edges = graphs.load(name, data, scale)
        for compress in (True, False):
            call, search, moved = time_farness(n, edges, compress, rounds)
            m, passes = edges.shape[1], search * limit / max(moved, 1)
            figures = f"{call:>9.3f}{search:>10.3f}{n * m / call:>10.1e}{passes:>8.1f}"
            print(f"{name:<20}{compress!s:>9}{n:>10,}{m:>11,}{figures}")


def lengths_and_updates(scale, rounds):
    n, edges = graphs.load("roads", None, scale)
    g = cs.Graph.from_edges(*edges, np.random.default_rng(0).uniform(1, 9, edges.shape[1]))
    seconds, found = median_seconds(lambda: cs.closeness(g, device="cuda"), rounds)
    np.testing.assert_allclose(
        found[:CPU_SAMPLE], cs.closeness(g, g.labels[:CPU_SAMPLE], device="cpu"), 1e-14, equal_nan=False
    )
    print(f"with lengths, roads of {g.n_vertices:,} vertices: {seconds:.3f} s")
    d = cs.DynamicCloseness(graphs.as_graph(n, edges), recompute=False, device="cuda")
    pairs = iter(np.random.default_rng(0).integers(n, size=(2 + rounds, 2)).tolist())
    seconds, update = median_seconds(lambda: d.insert(*next(pairs)), 1 + rounds)
    np.testing.assert_array_equal(d.farness(), cs.farness(d.graph, device="cuda"))
    print(f"a random insertion there: {seconds:.3f} s, the last with {update.searches:,} searches")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    lengths_and_updates(scale=1, rounds=1)
    report(parser.parse_args().data, scale=4, rounds=3)
