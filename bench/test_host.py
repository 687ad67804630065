"""The host's seconds in a call on a GPU: its time on the null device, where kernels and copies take none."""

import numpy as np
import pytest

import coresift as cs
from bench import graphs
from bench.jobs import JOBS, fresh
from bench.machine import median_seconds
from bench.null_device import null_device
from bench.size import sized

ONE_STEP = ("PageRank", "k-means")  # they stop when the device reports no change, which the null device does at once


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


def test_closeness_of_a_large_graph(figure):
    """Neither the vertices nor the edges come in any order."""
    n, edges = graphs.load("large social", None, sized(1, 0.02))
    rng = np.random.default_rng(0)
    g = graphs.as_graph(n, rng.permutation(n)[edges][:, rng.permutation(edges.shape[1])])
    measure(figure, f"closeness on the null device, {n:,} vertices", lambda: cs.closeness(fresh(g)), 3)


@pytest.mark.filterwarnings("ignore:invalid value")  # ranks that are all 0
@pytest.mark.parametrize("title", ["components", "triangles", "ALS", *ONE_STEP])
def test_job(figure, title):
    job = JOBS[title]
    given = job.make(sized(job.n))
    work = f"{title} on the null device" + ", one step" * (title in ONE_STEP)
    measure(figure, work, lambda: job.call(given), 1)
