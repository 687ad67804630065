"""Models of stars against libmf and cmfrec, on generated ratings of the shape of MovieLens 10M, at equal RMSE.

All have the same number of factors and start from the same triples. Each one's settings are the best of a small grid
on the validation ratings. A peer gets the fewest iterations that bring it within 0.5% of the RMSE that both reach in
their default number. Ours get the fewest that match the faster peer's RMSE. The test ratings only verify that.
Like the peers, ours fit the ratings alone, and not what people choose to rate.

pip builds libmf without vector instructions, and it then takes half as long again. For its best time, compile its two
source files with ``-O3 -march=native -DUSEAVX -DUSEOMP -fopenmp -shared -fPIC``, and set LIBMF_OBJ to the result.
"""

import functools
import os
import time

import cmfrec
import numpy as np
import scipy.sparse
import threadpoolctl
from libmf import mf

import coresift as cs
from bench import ratings
from bench.size import sized

SHAPE, N_TRAIN, N_HELD = sized([(70_000, 10_700), 10_000_000, 500_000], [(5_000, 1_500), 500_000, 50_000])
FACTORS = 20
DEFAULT_ITERATIONS = {"libmf": 20, "cmfrec": 10}
GOAL_MARGIN = 1.005
TEST_MARGIN = 1.002  # by which our RMSE on the test ratings may exceed the faster peer's
MAX_ITERATIONS = 30


def _libmf(train, threads):
    """It has no global mean, and learns faster from centred ratings."""
    mean = train.data.mean()
    triples = np.column_stack([train.row, train.col, train.data - mean]).astype(np.float32)
    options = {"lambda_p1": 0, "lambda_q1": 0, "lambda_p2": 0.035, "lambda_q2": 0.035, "eta": 0.15, "nr_bins": 20}

    def fit(iterations):
        model = mf.MF(k=FACTORS, nr_threads=threads, nr_iters=iterations, quiet=True, **options)
        model.fit(triples)
        p, q = model.p_factors, model.q_factors
        return lambda users, items: mean + np.nansum(p()[users] * q()[items], axis=1)  # a row without ratings is NaN

    return fit


def _cmfrec(train, threads):
    options = {"lambda_": 0.05, "scale_lam": True, "finalize_chol": False, "precompute_for_predictions": False}

    def fit(iterations):
        with threadpoolctl.threadpool_limits(1, "blas"):
            return cmfrec.CMF(FACTORS, niter=iterations, nthreads=threads, **options).fit(train).predict

    return fit


def _ours(model):
    return lambda train, _: lambda iterations: model.clone(iterations=iterations, ranking="rating").fit(train).predict


# For each contender, what prepares its fit, and the iterations at which the search for the fewest begins.
PEERS = {"libmf": (_libmf, 7), "cmfrec": (_cmfrec, 6)}
OURS = {
    "ExplicitALS": (_ours(cs.ExplicitALS(FACTORS, 0.02, prior_count=300)), 4),
    "ExplicitALS, cg": (_ours(cs.ExplicitALS(FACTORS, 0.02, prior_count=300, solver="cg")), 4),
    "SGD": (_ours(cs.SVDpp(FACTORS, 0.02, prior_count=300, implicit_factors=False)), 5),
}


def thirds():
    """Return the ratings for training, for validation and for the test."""
    matrix = ratings.stars(*SHAPE, N_TRAIN + 2 * N_HELD)
    third = np.digitize(np.random.default_rng(0).permutation(matrix.nnz), [N_TRAIN, N_TRAIN + N_HELD])
    masks = (third == number for number in range(3))
    return [scipy.sparse.coo_matrix((matrix.data[own], (matrix.row[own], matrix.col[own])), SHAPE) for own in masks]


def rmse(predict, held):
    return float(np.sqrt(np.mean((np.clip(predict(held.row, held.col), 0.5, 5) - held.data) ** 2, dtype=float)))


def timed(fit, iterations, held):
    """Return the RMSE and the seconds."""
    start = time.perf_counter()
    predict = fit(iterations)
    seconds = time.perf_counter() - start
    return rmse(predict, held), seconds


def test_fits_to_equal_rmse(figure, threads):
    train, validation, test = thirds()
    fits = {name: prepare(train, threads) for name, (prepare, _) in (PEERS | OURS).items()}
    trial = functools.cache(lambda name, iterations: timed(fits[name], iterations, validation))

    def fewest_iterations(name, iterations, goal):
        while trial(name, iterations)[0] > goal:
            iterations += 1
            assert iterations <= MAX_ITERATIONS
        while iterations > 1 and trial(name, iterations - 1)[0] <= goal:
            iterations -= 1
        return iterations

    goal = GOAL_MARGIN * max(trial(*default)[0] for default in DEFAULT_ITERATIONS.items())
    counts = {name: fewest_iterations(name, guess, goal) for name, (_, guess) in PEERS.items()}
    rival = min(PEERS, key=lambda peer: trial(peer, counts[peer])[1])
    goal = trial(rival, counts[rival])[0]
    counts |= {name: fewest_iterations(name, guess, goal) for name, (_, guess) in OURS.items()}
    rounds = [[timed(fit, counts[name], test) for name, fit in fits.items()] for _ in range(sized(3, 1))]
    errors, seconds = (dict(zip(fits, medians, strict=True)) for medians in np.median(rounds, axis=0).T)
    work = f"explicit fit, {N_TRAIN:,} generated ratings"
    figure(work, "libmf has vector instructions", "LIBMF_OBJ" in os.environ)
    for name in fits:
        figure(work, f"{name}, iterations", counts[name])
        figure(work, f"{name}, RMSE", errors[name])
        figure(work, f"{name}, time", seconds[name], "s")
    for name in OURS:
        assert errors[name] <= TEST_MARGIN * errors[rival]
        figure(work, f"{name}, against the faster peer", min(seconds[peer] for peer in PEERS) / seconds[name], "×")
