"""Times selection and farthest points on a GPU, against cuBLAS's float32 rate. `gpu_check.py` runs it."""

import functools
import logging
from unittest import mock

import numpy as np
from scipy.spatial.distance import cdist

import coresift as cs
from bench import rows
from bench.gpu import figure
from bench.machine import median_seconds
from coresift.kernels.gpu import Gpu


def cublas_rate(kind="float32", size=8192):
    gpu = Gpu()
    square = gpu.upload(rows.gaussian(size, size).astype(kind))

    def multiply():
        for _ in range(10):
            square @ square
        gpu.wait()

    return 10 * 2 * size**3 / median_seconds(multiply, 3)[0]


def diversity(scale, rounds):
    n, k = int(1_000_000 * scale), int(1000 * scale) + 2 * (scale < 1)
    for name, x in [
        ("clustered", rows.clustered(n, 128)),
        ("Gaussian", rows.gaussian(n, 128)),
        ("Gaussian", rows.gaussian(n, 3)),
    ]:
        seconds, found = median_seconds(
            functools.partial(cs.farthest_points, Gpu().upload(x), k, device="cuda"), rounds
        )
        np.testing.assert_array_equal(found.indices, cs.farthest_points(x, k, device="cpu").indices)
        figure(f"farthest points, {n:,} × {x.shape[1]} {name}, k = {k:,}", "data on the card", seconds, "s")


def uploads(size, rounds):
    """The cost model assumes `costs.BYTES_PER_SECOND`."""
    array = np.random.default_rng(0).random(size // 8)
    for threads in (1, 4):
        gpu = Gpu(threads=threads)
        seconds, copy = median_seconds(functools.partial(gpu.upload, array), rounds)
        np.testing.assert_array_equal(gpu.download(copy), array)
        figure(f"upload of {size:,} bytes, {threads} thread(s)", "bytes a second", size / seconds)


def report(data, limit, scale, rounds):
    x = rows.gaussian(int(300_000 * scale), 128)
    f = cs.FacilityLocation(x)
    seconds, gains = median_seconds(lambda: f.gains([0], exact=False, device="cuda"), rounds)
    expected = np.maximum(cdist(x, x[:1]) - cdist(x, x[1:9]), 0).sum(axis=0)
    np.testing.assert_allclose(gains[1:9], expected, 1e-4, equal_nan=False)
    rate = 2 * len(x) ** 2 * 128 / seconds
    figure(work := f"all gains, {len(x):,} × 128", "operations a second", rate)
    figure(work, "share of cuBLAS's float32 rate", rate / limit, "%")

    letter, retail = rows.letter(data)[: int(20_000 * scale) + 9], rows.retail(data)[: int(88_162 * scale) + 9]
    for name, build, k in [
        ("letter", lambda: cs.FacilityLocation(letter), 500),
        ("retail", lambda: cs.Coverage(retail), 1000),
    ]:
        k = int(k * scale) + (scale < 1)
        seconds, found = median_seconds(lambda build=build, k=k: cs.maximize(build(), k, device="cuda"), rounds)
        np.testing.assert_array_equal(found.indices, cs.maximize(build(), k, device="cpu").indices)
        figure(f"greedy, {name}, k = {k:,}", "whole call", seconds, "s")

    x, k = rows.clustered(int(1_000_000 * scale), 128), int(1000 * scale) + (scale < 1)
    for method in ("greedy", "sample"):
        with mock.patch.object(logging.getLogger("coresift"), "debug") as log:
            seconds, found = median_seconds(
                lambda m=method: cs.maximize(cs.FacilityLocation(x), k, method=m, device="cuda"), 0
            )
        np.testing.assert_allclose(
            found.cost, cs.FacilityLocation(x).cost(found.indices, device="cpu"), 1e-9, equal_nan=False
        )
        figure(work := f"{method}, {len(x):,} × 128 clustered, k = {k:,}", "whole call", seconds, "s")
        figure(work, "cost", found.cost)
        if method == "greedy":
            figure(work, "full passes", log.call_args.args[1])


def main(data, tiny):
    scale, rounds = (0.0002, 0) if tiny else (1, 3)
    uploads(int(2**30 * scale), rounds)
    diversity(scale, rounds)
    report(data, cublas_rate(size=8 if tiny else 8192), scale, rounds)
