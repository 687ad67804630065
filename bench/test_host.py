"""The host's seconds in a call on a GPU: its time on the null device, where kernels and copies take none."""

import itertools
from unittest import mock

import numpy as np
import pytest

import coresift as cs
from bench import graphs, ratings
from bench.jobs import JOBS, fresh
from bench.machine import median_seconds
from bench.null_device import null_device
from bench.size import sized
from coresift.graph.ranks import PowerIteration

ONE_STEP = ("k-means",)  # it stops when the device reports no change, which the null device does at once


def measure(figure, work, call, rounds):
    with null_device() as device, cs.config(device="cuda"):
        seconds, _ = median_seconds(call, rounds)
    assert device.meter.launches.total() > rounds, "the call did not reach the device"
    figure(work, "host's time", seconds, "s")
    for name, total in device.meter.totals().items():
        figure(work, name, total // (1 + rounds), "bytes" if name.startswith("bytes") else "")


def test_closeness(figure, folder):
    name = "web-NotreDame" if folder else "web"
    g = graphs.as_graph(*graphs.load(name, folder))
    measure(figure, f"closeness on the null device, {name}", lambda: cs.closeness(fresh(g)), 15)


@pytest.fixture(scope="module")
def large_graph():
    """It has 30 million edges. Neither they nor the vertices come in any order."""
    n, edges = graphs.load("large social", None, sized(1, 0.02))
    rng = np.random.default_rng(0)
    return graphs.as_graph(n, rng.permutation(n)[edges][:, rng.permutation(edges.shape[1])])


def test_closeness_of_a_large_graph(figure, large_graph):
    work = f"closeness on the null device, {large_graph.n_vertices:,} vertices"
    measure(figure, work, lambda: cs.closeness(fresh(large_graph)), 3)


@pytest.mark.filterwarnings("ignore:invalid value")  # ranks that are all 0
def test_pagerank(figure, large_graph):
    """A whole call on a new graph. Each step reports the change that it has on the CPU, so as many are taken."""
    step, changes = PowerIteration.step, []

    def recorded(*arguments):
        changes.append(step(*arguments))
        return changes[-1]

    with mock.patch.object(PowerIteration, "step", recorded):
        cs.pagerank(fresh(large_graph), device="cpu")
    replay = itertools.cycle(changes)
    work = f"PageRank on the null device, {large_graph.n_edges / 1e6:.2g} million edges"
    with mock.patch.object(PowerIteration, "step", lambda *arguments: step(*arguments) + next(replay)):
        measure(figure, work, lambda: cs.pagerank(fresh(large_graph)), 5)
    figure(work, "steps", len(changes), "")


@pytest.mark.parametrize("shuffled", [False, True])
def test_als(figure, shuffled):
    """A whole fit of 15 iterations. A fit keeps nothing in its `Ratings`, so each finds them new.

    Shuffled ratings come back from their sort as zeros, so the host then plans for one item that has them all.
    """
    users, items, count = map(sized, ratings.SHAPES["generated-17m"])
    given = cs.Ratings.from_sparse(ratings.generated(users, items, count))
    if shuffled:
        order = np.random.default_rng(0).permutation(count)
        given = cs.Ratings.from_arrays(*(column[order] for column in given.to_arrays()[:3]))
    work = f"ALS on the null device, {count / 1e6:.2g} million ratings{' in no order' * shuffled}, 128 factors"
    measure(figure, work, lambda: cs.ImplicitALS(128, alpha=1).fit(given), 5)


@pytest.mark.filterwarnings("ignore:Number of distinct clusters")  # labels that are all 0
@pytest.mark.parametrize("title", ["components", "triangles", *ONE_STEP])
def test_job(figure, title):
    job = JOBS[title]
    given = job.make(sized(job.n))
    work = f"{title} on the null device" + ", one step" * (title in ONE_STEP)
    measure(figure, work, lambda: job.call(given), 1)
