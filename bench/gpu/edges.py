"""Times the passes over edges on a GPU, and checks them against the CPU. `gpu_check.py` runs it."""

import functools

import numpy as np

import coresift as cs
from bench import graphs
from bench.gpu import figure
from bench.jobs import JOBS, fresh
from bench.machine import median_seconds


def report(scale, rounds):
    for title in ("PageRank", "components", "triangles", "walks", "item similarity"):
        job = JOBS[title]
        n = max(int(job.n * scale), 20 if job.n < 2e6 else 400)
        call = functools.partial(job.call, job.make(n))
        with cs.config(device="cuda"):
            seconds, found = median_seconds(call, rounds)
        with cs.config(device="cpu"):
            np.testing.assert_allclose(found, call(), 1e-9, equal_nan=False)
        figure(f"{title}, size {n:,}", "whole call", seconds, "s")


def main(data, tiny):
    report(scale=0 if tiny else 0.5, rounds=0 if tiny else 1)
    g = graphs.as_graph(*graphs.load("large social", None, 1e-5 if tiny else 1))
    seconds, _ = median_seconds(lambda: cs.pagerank(fresh(g), device="cuda"), 0 if tiny else 3)
    figure(f"PageRank, {g.n_edges:,} edges", "whole call", seconds, "s")
