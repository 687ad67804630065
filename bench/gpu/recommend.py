"""Times ALS and top-k on a GPU, beside `implicit` if it can use that GPU. `gpu_check.py` runs it."""

import functools
import importlib.util
import time

import numpy as np

import coresift as cs
from bench import ratings
from bench.gpu import figure
from bench.machine import median_seconds


def seconds_an_iteration(fit, iterations):
    """From two fits of different lengths, which cancels their preparation. Also return the longer one's seconds."""
    fit(1)
    short, long = (median_seconds(functools.partial(fit, count), 0)[0] for count in (1, 1 + iterations))
    return (long - short) / iterations, long


def peer(matrix, factors, iterations):
    if not importlib.util.find_spec("implicit") or not importlib.import_module("implicit.gpu").HAS_CUDA:
        print("the library implicit on this card: not measured")
        return
    model = importlib.import_module("implicit.gpu.als").AlternatingLeastSquares
    each, whole = seconds_an_iteration(
        lambda n: model(factors, iterations=n, random_state=1).fit(matrix, False), iterations
    )
    figure("the library implicit on this card", "an iteration", each, "s")
    figure("the library implicit on this card", "whole fit", whole, "s")


def report(shape, factors, iterations):
    matrix = ratings.generated(*shape)
    like_implicit = functools.partial(cs.ImplicitALS, alpha=1)  # the loss that the library has by default
    ratings_alone = functools.partial(cs.ExplicitALS, ranking="rating")
    for name, kind, size in [("implicit", like_implicit, factors), ("explicit", ratings_alone, 20)]:
        gpu, cpu = (
            kind(size, iterations=1, calculate_training_loss=True).fit(matrix, device=d) for d in ("cuda", "cpu")
        )
        np.testing.assert_allclose(gpu.losses, cpu.losses, 1e-3, equal_nan=False)
        each, whole = seconds_an_iteration(
            lambda n, kind=kind, size=size: kind(size, iterations=n).fit(matrix, device="cuda"), iterations
        )
        figure(work := f"{name} ALS, {shape[2]:,} ratings, {size} factors", "an iteration", each, "s")
        figure(work, "whole fit", whole, "s")
        if kind is like_implicit:
            start, found = time.perf_counter(), gpu.recommend(gpu.user_ids, device="cuda")
            figure(work, "top 10 of all users, compiling included", time.perf_counter() - start, "s")
            np.testing.assert_array_equal(found[0][:500], gpu.recommend(gpu.user_ids[:500], device="cpu")[0])
            seconds, _ = median_seconds(functools.partial(gpu.recommend, gpu.user_ids[0], device="cuda"), iterations)
            figure(work, "top 10 of one user, items on the card", seconds, "s")
    peer(matrix, factors, iterations)


def report_sgd(shape, iterations):
    matrix = ratings.generated(*shape)
    kinds = {"SGD": functools.partial(cs.SVDpp, implicit_factors=False), "SVD++": cs.SVDpp, "CLiMF": cs.CLiMF}
    kinds["a machine by SGD"] = functools.partial(cs.FactorizationMachine, solver="sgd")
    kinds["a machine without histories"] = functools.partial(cs.FactorizationMachine, histories=False)
    for name, kind in kinds.items():
        gpu, cpu = (kind(iterations=1).fit(matrix, device=device) for device in ("cuda", "cpu"))
        np.testing.assert_allclose(gpu.losses, cpu.losses, 1e-2, equal_nan=False)
        each, whole = seconds_an_iteration(
            lambda n, kind=kind: kind(iterations=n).fit(matrix, device="cuda"), iterations
        )
        figure(work := f"{name}, {shape[2]:,} ratings, {gpu.factors} factors", "an iteration", each, "s")
        figure(work, "whole fit", whole, "s")


def main(data, tiny):
    if tiny:
        report((12, 30, 60), factors=8, iterations=2)
        report_sgd((12, 30, 60), iterations=1)
    else:
        report(ratings.SHAPES["generated-17m"], factors=128, iterations=14)
        report_sgd(ratings.SHAPES["generated-20m"], iterations=19)
