"""The time for one list, as a server meets it, against implicit with the same factors."""

import statistics
import time

import implicit.cpu.als
import numpy as np
import pytest
import threadpoolctl

import coresift as cs
from bench import ratings
from bench.size import sized

FACTORS = 64
N_IDS, TURNS = sized([500, 5], [50, 2])


def median_seconds_each(call, arguments):
    times = []
    for own in arguments:
        start = time.perf_counter()
        call(*own)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


@pytest.mark.parametrize("data", ["lastfm", "ml-latest-small", "gowalla"])
def test_one_id(figure, folder, threads, data):
    """implicit is handed the user's row ready cut, and gets the better of one BLAS thread and all."""
    if data in ratings.FILES and not folder:
        pytest.skip("needs --data")
    matrix = ratings.gowalla(folder)[0] if data == "gowalla" else ratings.load(data, folder).to_sparse()
    ours = cs.ImplicitALS(FACTORS, iterations=5).fit(matrix)
    with threadpoolctl.threadpool_limits(1, "blas"):
        theirs = implicit.cpu.als.AlternatingLeastSquares(FACTORS, num_threads=threads)
    theirs.user_factors, theirs.item_factors = ours.user_factors.copy(), ours.item_factors.copy()
    rng = np.random.default_rng(0)
    users, items = (rng.choice(np.flatnonzero(matrix.getnnz(axis)), N_IDS).tolist() for axis in (1, 0))
    calls = {
        "recommend": ([(user,) for user in users], [(user, matrix[user]) for user in users]),
        "similar_items": ([(item,) for item in items],) * 2,
    }
    for name, (our_arguments, their_arguments) in calls.items():
        our_call, their_call = getattr(ours, name), getattr(theirs, name)
        for own, other in zip(our_arguments[:20], their_arguments, strict=False):
            np.testing.assert_allclose(our_call(*own)[1], their_call(*other)[1], atol=1e-4, equal_nan=False)
        turns = []
        for _ in range(TURNS):
            turns.append([median_seconds_each(our_call, our_arguments)])
            for blas_threads in (1, threads):
                with threadpoolctl.threadpool_limits(blas_threads, "blas"):
                    turns[-1].append(median_seconds_each(their_call, their_arguments))
        seconds, *their_seconds = np.median(turns, axis=0)
        figure(work := f"{name} for one id, {data}", "time", seconds, "s")
        figure(work, "implicit's time", min(their_seconds), "s")
        figure(work, "against implicit", min(their_seconds) / seconds, "×")
