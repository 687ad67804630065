"""Times k-means and balanced clustering on a GPU, and checks them against the CPU. `gpu_check.py` runs it."""

import functools

import numpy as np

import coresift as cs
from bench import rows
from bench.gpu import figure
from bench.machine import median_seconds


def report(n, columns, k, steps, rounds):
    x = rows.gaussian(n, columns)
    cases = {
        "k-means": (cs.KMeans(k, init=x[:k], max_iter=steps, tol=0), x),
        "equal sizes": (cs.BalancedClustering(k, n_init=1, max_iter=steps), x[: max(n // 10, 2 * k), :8]),
    }
    for name, (model, table) in cases.items():
        seconds, labels = median_seconds(functools.partial(model.fit_predict, table, device="cuda"), rounds)
        np.testing.assert_array_equal(labels, model.fit_predict(table, device="cpu"))
        figure(f"{name}, {len(table):,} × {table.shape[1]}, k = {k}", f"{model.n_iter_} steps", seconds, "s")


def main(data, tiny):
    if tiny:
        report(200, 9, 4, steps=2, rounds=0)
    else:
        report(1_000_000, 128, 256, steps=20, rounds=2)
