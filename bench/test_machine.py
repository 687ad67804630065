"""`FactorizationMachine` against myfm: Gibbs sampling with both histories, at equal rank and sweeps.

myfm has one thread. It gets its own form of input, with each user's and item's features stored once, and laying that
out is not timed. It samples the values as they are, with one prior for each of the four fields, as we do.
"""

import time

import numpy as np
import pytest
import scipy.sparse

import coresift as cs
from bench import ratings
from bench.size import sized

FACTORS, SWEEPS = 16, sized(200, 10)  # our defaults
SEEDS = range(sized(3, 1))
RMSE_MARGIN = sized(0.002, 1)


def with_histories(matrix):
    """Return the features of each row of `matrix`, and then of an unknown one: its id, and what it has rated."""
    pattern = scipy.sparse.csr_array((np.ones(matrix.nnz), matrix.indices, matrix.indptr), matrix.shape)
    history = scipy.sparse.diags_array(np.maximum(np.diff(matrix.indptr), 1) ** -0.5) @ pattern
    history.resize(matrix.shape[0] + 1, matrix.shape[1])
    return scipy.sparse.csr_matrix(scipy.sparse.hstack([scipy.sparse.eye_array(history.shape[0]), history]))


def by_myfm(train, test, seed):
    """Return the predictions, and the seconds of the fit."""
    myfm = ratings.import_myfm()
    matrix = train.to_sparse(repeats="latest")
    features = with_histories(matrix), with_histories(matrix.T.tocsr())
    numbers = [{own: number for number, own in enumerate(ids.tolist())} for ids in (train.user_ids, train.item_ids)]

    def blocks(r):
        rows = [
            [known.get(own, len(known)) for own in ids.tolist()]
            for known, ids in zip(numbers, r.to_arrays()[:2], strict=True)
        ]
        return list(map(myfm.RelationBlock, rows, features))

    given, (n_users, n_items) = blocks(train), matrix.shape
    groups = [n_users + 1, n_items, n_items + 1, n_users]
    start = time.perf_counter()
    model = myfm.MyFMRegressor(FACTORS, random_seed=seed)
    model.fit(None, train.values.astype(float), given, n_iter=SWEEPS, group_shapes=groups)
    seconds = time.perf_counter() - start
    return model.predict(None, blocks(test)).clip(train.values.min(), train.values.max()), seconds


def by_coresift(train, test, seed, **options):
    start = time.perf_counter()
    model = cs.FactorizationMachine(
        FACTORS, random_state=seed, ranking="rating", **{"iterations": SWEEPS} | options
    ).fit(train)
    seconds = time.perf_counter() - start
    return model.predict(*test.to_arrays()[:2]), seconds


def on_one_thread(train, test, seed):
    with cs.config(threads=1):
        return by_coresift(train, test, seed)


def by_sgd(train, test, seed):
    return by_coresift(train, test, seed, solver="sgd", iterations=None)


CONTENDERS = {"myfm": by_myfm, "Gibbs": by_coresift, "Gibbs on one thread": on_one_thread, "SGD": by_sgd}


@pytest.mark.parametrize("data", sized(["ml-latest-small", "movietweetings"], ["movietweetings"]))
def test_both_histories(figure, folder, data):
    if not folder:
        pytest.skip("needs --data")
    train, test = cs.split(ratings.load(data, folder))
    for solver in ("gibbs", "sgd"):
        cs.FactorizationMachine(FACTORS, 1, solver).fit(train)  # compiles

    def measured(contender, seed):
        predicted, seconds = contender(train, test, seed)
        return np.sqrt(np.mean((predicted - test.values) ** 2)), seconds

    rounds = np.array([[measured(contender, seed) for contender in CONTENDERS.values()] for seed in SEEDS])
    errors = dict(zip(CONTENDERS, rounds[..., 0].mean(axis=0), strict=True))
    seconds = dict(zip(CONTENDERS, np.median(rounds[..., 1], axis=0), strict=True))
    work = f"factorization machine, {data}"
    for name in CONTENDERS:
        figure(work, f"{name}, RMSE", errors[name])
        figure(work, f"{name}, time", seconds[name], "s")
    figure(work, "RMSE above myfm's", errors["Gibbs"] - errors["myfm"])
    assert errors["Gibbs"] <= errors["myfm"] + RMSE_MARGIN
    figure(work, "against myfm", seconds["myfm"] / seconds["Gibbs"], "×")
    figure(work, "against myfm, on one thread", seconds["myfm"] / seconds["Gibbs on one thread"], "×")
