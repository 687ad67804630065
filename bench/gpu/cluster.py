"""Times k-means and balanced clustering on a GPU, and checks them against the CPU. `gpu_check.py` runs it."""

import functools
import importlib.util
from unittest import mock

import numpy as np

import coresift as cs
from bench import rows
from bench.gpu import figure
from bench.gpu.recommend import seconds_an_iteration
from bench.machine import median_seconds
from coresift.kernels.distance.cuda import fp16


def report(n, columns, k, steps, rounds):
    x = rows.gaussian(n, columns)
    cases = {
        "k-means": (cs.KMeans(k, init=x[:k], max_iter=steps, tol=0), x),
        "k-means++": (cs.KMeans(k, init="k-means++", max_iter=1), x),
        "equal sizes": (cs.BalancedClustering(k, n_init=1, max_iter=steps), x[: max(n // 10, 2 * k), :8]),
    }
    for name, (model, table) in cases.items():
        seconds, labels = median_seconds(functools.partial(model.fit_predict, table, device="cuda"), rounds)
        np.testing.assert_array_equal(labels, model.fit_predict(table, device="cpu"))
        figure(f"{name}, {len(table):,} × {table.shape[1]}, k = {k}", f"{model.n_iter_} steps", seconds, "s")


def timed_step(x, first, steps):
    """Return the seconds of a step, and the last labels."""
    model = cs.KMeans(len(first), init=first, tol=0)
    seconds, _ = seconds_an_iteration(lambda count: model.set_params(max_iter=count).fit(x, device="cuda"), steps)
    return seconds, model.labels_


def peer(work, x, k, steps):
    """flash-kmeans gets FP16 rows, its own form of input. Its labels are not exact."""
    if not importlib.util.find_spec("flash_kmeans"):
        print("flash-kmeans on this card: not measured")
        return
    torch, fit = importlib.import_module("torch"), importlib.import_module("flash_kmeans").batch_kmeans_Euclid
    batch = torch.from_numpy(x).cuda().half()[None]

    def run(count):
        fit(batch, k, max_iters=count, tol=0.0, init_centroids=batch[:, :k].clone())
        torch.cuda.synchronize()

    figure(work, "flash-kmeans", seconds_an_iteration(run, steps)[0], "s")


def report_step(n, columns, k, steps):
    """Time a step with each tile. They must give the same labels."""
    x = rows.gaussian(n, columns)
    work = f"a k-means step, {n:,} × {columns}, k = {k:,}"
    with mock.patch.object(fp16, "MIN_PRODUCTS", 0):
        seconds, labels = timed_step(x, x[:k], steps)
    figure(work, "coresift", seconds, "s")
    with mock.patch.object(fp16, "METRICS", ()):
        seconds, expected = timed_step(x, x[:k], steps)
    figure(work, "with the float32 tile", seconds, "s")
    np.testing.assert_array_equal(labels, expected)
    peer(work, x, k, steps)


def main(data, tiny):
    if tiny:
        report(200, 9, 4, steps=2, rounds=0)
        report_step(60, 32, 4, steps=1)
    else:
        report(1_000_000, 128, 256, steps=20, rounds=2)
        report_step(10_000_000, 128, 1024, steps=200)
