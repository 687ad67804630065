"""Streams against the same call on all rows at once, and against apricot's sieve. Batches have 1,000 rows."""

import functools
import time
import tracemalloc

import apricot
import numba.core.event
import numpy as np
import pytest

import coresift as cs
from bench import rows
from bench.machine import median_seconds
from bench.processes import apart
from bench.size import sized

K, BATCH = 100, 1000


def fed(stream, data):
    for first in range(0, data.shape[0], BATCH):
        stream.update(data[first : first + BATCH])
    return stream.result()


def apricots_seconds(make, data):
    """The best of four calls, since its large allocations make the times vary. Each compiles, which is taken off."""

    def seconds():
        compiling, start = [], time.perf_counter()
        with numba.core.event.install_timer("numba:compile", compiling.append):
            make().partial_fit(data)
        return time.perf_counter() - start - sum(compiling)

    return min(seconds() for _ in range(4))


@pytest.mark.parametrize("order", ["file", "sorted"])
@pytest.mark.parametrize("source", ["letter", "retail"])
def test_selection(figure, folder, source, order):
    if source == "letter":
        data = rows.letter(folder)[: sized(20_000, 3000)]
        data = data[np.lexsort(data.T[::-1])] if order == "sorted" else data
        f, objective, peer = cs.FacilityLocation(data), "facility_location", apricot.FacilityLocationSelection
    else:
        data = rows.retail(folder)[: sized(88_162, 9000)]
        data = data[data.getnnz(axis=1).argsort(kind="stable")] if order == "sorted" else data
        f, objective, peer = cs.Coverage(data), "coverage", apricot.MaxCoverageSelection
    seconds, picks = median_seconds(lambda: fed(cs.SelectionStream(K, objective), data), 3)
    greedy = cs.maximize(f, K)
    figure(work := f"SelectionStream, {source} in {order} order", "time", seconds, "s")
    figure(work, "value against greedy's", f.value(picks.indices) / greedy.value, "%")
    if greedy.cost:
        figure(work, "extra cost", f.cost(picks.indices) / greedy.cost - 1, "%")
    if order == "file":
        theirs = apart(apricots_seconds, functools.partial(peer, K), data)  # it may take all memory, and be killed
        figure(work, "against apricot's sieve", theirs / seconds, "×")


def test_clusters(figure, folder):
    x = rows.plane(folder, "birch1")[: sized(100_000, 30_000)]
    seconds, model = median_seconds(lambda: fed(cs.ClusterStream(K), x), 3)
    figure(work := "ClusterStream, birch1 in file order", "time", seconds, "s")
    figure(work, "extra cost against KMeans", -model.score(x) / cs.KMeans(K).fit(x).inertia_ - 1, "%")
    figure(work, "against the best of 10 starts", -model.score(x) / cs.KMeans(K, n_init=10).fit(x).inertia_ - 1, "%")
    peaks = []
    for longer in (x, np.tile(x, (10, 1))):
        tracemalloc.start()
        fed(cs.ClusterStream(K), longer)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    figure(work, "peak", peaks[0], "bytes")
    figure(work, "peak at ten times the length, against that", peaks[1] / peaks[0], "×")
