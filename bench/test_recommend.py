"""ALS against implicit and Surprise. Each library starts from its own form of the same training ratings."""

import functools

import implicit.cpu.als
import numpy as np
import pandas as pd
import pytest
import surprise
import threadpoolctl

import coresift as cs
from bench import ratings
from bench.processes import apart, whole
from bench.size import sized

# Rounding sends fits of raw play counts apart, also between implicit's own runs.
LOSS_MARGIN, RECALL_MARGIN = 1.01, 0.95


@functools.lru_cache(1)
def halves(data, folder):
    if data in ratings.FILES and not folder:
        pytest.skip("needs --data")
    return cs.split(ratings.load(data, folder))


def quality(user_factors, item_factors, train, test):
    """The loss and the recall at 10, by plain NumPy."""
    x, y, entries, loss = user_factors.astype(float), item_factors.astype(float), train.tocoo(), 0.0
    for some in np.array_split(np.arange(train.nnz), train.nnz // 100_000 + 1):
        scores = (x[entries.row[some]] * y[entries.col[some]]).sum(axis=1)
        loss += (entries.data[some] * (1 - scores) ** 2 - scores**2).sum()
    loss += ((x.T @ x) * (y.T @ y)).sum() + 0.01 * ((x**2).sum() + (y**2).sum())
    users = np.flatnonzero((test.getnnz(1) > 0) & (train.getnnz(1) > 0))[:2000]
    top = np.argpartition(np.where(train[users].toarray(), np.inf, -x[users] @ y.T), 10)[:, :10]
    return loss, (np.take_along_axis(test[users].toarray() > 0, top, 1).sum(axis=1) / test[users].getnnz(1)).mean()


FITTED = {}


@pytest.mark.parametrize("factors", sized([64, 128], [64]), scope="class")
@pytest.mark.parametrize("data", ["lastfm", "ml-latest-small", sized("generated-20m", "generated-100k")], scope="class")
class TestImplicit:
    @pytest.fixture(scope="class")
    @staticmethod
    def matrices(request, data):
        return [half.to_sparse() for half in halves(data, request.config.option.data)]

    def test_implicit_fit(self, benchmark, record, threads, matrices, data, factors):
        def fit():
            model = implicit.cpu.als.AlternatingLeastSquares(factors, num_threads=threads, random_state=0)
            return model.fit(matrices[0], show_progress=False) or model

        with threadpoolctl.threadpool_limits(1, "blas"):
            FITTED["implicit"] = benchmark.pedantic(fit, rounds=1 if matrices[0].nnz > 1e6 else 5)
        record("implicit", work=f"fit, {data}, {factors} factors")

    def test_coresift_fit(self, figure, benchmark, record, matrices, data, factors):
        cs.ImplicitALS(factors, alpha=1, iterations=1).fit(matrices[0])
        fit = cs.ImplicitALS(factors, alpha=1).fit  # the loss that implicit has by default
        model = benchmark.pedantic(fit, matrices[:1], rounds=1 if matrices[0].nnz > 1e6 else 9)
        ours, theirs = (quality(m.user_factors, m.item_factors, *matrices) for m in (model, FITTED["implicit"]))
        figure(f"fit, {data}, {factors} factors", "loss against implicit's", ours[0] / theirs[0], "%")
        figure(f"fit, {data}, {factors} factors", "recall against implicit's", ours[1] / theirs[1], "%")
        assert ours[0] <= LOSS_MARGIN * theirs[0]
        assert ours[1] >= RECALL_MARGIN * theirs[1]
        record("coresift", work=f"fit, {data}, {factors} factors")

    @pytest.mark.parametrize("blas", ["all", "one"])
    def test_implicit_top(self, benchmark, record, threads, matrices, data, factors, blas):
        arguments = np.arange(matrices[0].shape[0]), matrices[0]
        with threadpoolctl.threadpool_limits(1 if blas == "one" else threads, "blas"):
            FITTED["top"] = benchmark.pedantic(
                FITTED["implicit"].recommend, arguments, rounds=1 if matrices[0].nnz > 1e6 else 9
            )
        record(f"implicit, BLAS threads: {blas}", work=f"top 10, {data}, {factors} factors")

    def test_coresift_top(self, benchmark, record, matrices, data, factors):
        model, users = cs.ImplicitALS(), np.arange(matrices[0].shape[0])
        model.user_factors, model.item_factors = FITTED["implicit"].user_factors, FITTED["implicit"].item_factors
        _, scores = benchmark.pedantic(model.recommend, (users, matrices[0]), rounds=sized(9, 3), warmup_rounds=1)
        known = model.knows(users)
        np.testing.assert_allclose(scores[known], FITTED["top"][1][known], atol=1e-4, equal_nan=False)
        record("coresift", work=f"top 10, {data}, {factors} factors")


@pytest.mark.parametrize("data", ["ml-latest-small", "movietweetings", "generated-100k"])
class TestExplicit:
    @staticmethod
    def rmse(predict, test):
        users, items, values, _ = test.to_arrays()
        return float(np.sqrt(np.mean((predict(users, items) - values) ** 2)))

    def test_surprise(self, request, benchmark, record, data):
        train, test = halves(data, request.config.option.data)
        users, items, values, _ = train.to_arrays()
        frame, scale = pd.DataFrame({"u": users, "i": items, "v": values.astype(float)}), (values.min(), values.max())
        trainset = surprise.Dataset.load_from_df(frame, surprise.Reader(rating_scale=scale)).build_full_trainset()
        model = benchmark.pedantic(surprise.SVD(random_state=0).fit, (trainset,), rounds=sized(5, 3))
        FITTED[data] = self.rmse(lambda *ids: [model.predict(*pair).est for pair in zip(*ids, strict=True)], test)
        record("Surprise's SVD", work=f"explicit fit, {data}")

    def test_coresift(self, figure, request, benchmark, record, data):
        train, test = halves(data, request.config.option.data)
        fit = cs.ExplicitALS(ranking="rating").fit  # like Surprise, without a fit of what people choose to rate
        error = self.rmse(benchmark.pedantic(fit, (train,), rounds=sized(15, 3), warmup_rounds=1).predict, test)
        figure(f"explicit fit, {data}", "RMSE", error)
        figure(f"explicit fit, {data}", "RMSE below Surprise's", 1 - error / FITTED[data], "%")
        assert error < FITTED[data]
        record("coresift", work=f"explicit fit, {data}")


def netflix_shape(threads):
    matrix = ratings.generated(*ratings.SHAPES["generated-99m"])
    model = cs.ExplicitALS(20, iterations=4, ranking="rating")
    times = []
    with cs.config(device="cpu", threads=threads):
        *_, peak = whole(lambda: model.fit(matrix, callback=lambda _, seconds, __: times.append(seconds)))
        own, baseline = (cs.evaluate(model, matrix[:2000], baseline=plain)["rmse"] for plain in (False, True))
    assert own < 0.9 * baseline
    return np.median(times[1:]), peak


@pytest.mark.full
def test_the_netflix_shape(figure, threads):
    seconds, peak = apart(netflix_shape, threads)
    figure("explicit fit, 480,000 × 17,770, 99 million ratings", "an iteration", seconds, "s")
    figure("explicit fit, 480,000 × 17,770, 99 million ratings", "peak", peak, "bytes")


@pytest.mark.parametrize("data", ["lastfm", "ml-latest-small", "generated-20m"])
@pytest.mark.full
def test_bytes_between_four_workers(figure, request, data):
    train = halves(data, request.config.option.data)[0]
    alone = cs.ImplicitALS(64, iterations=2).fit(train)
    with cs.local_cluster(4):
        shared = cs.ImplicitALS(64, iterations=2).fit(train, parts=4)
    np.testing.assert_array_equal(shared.user_factors, alone.user_factors)
    figure(f"4 workers, {data}", "moved in an iteration", shared.traffic.sent, "bytes")
    figure(f"4 workers, {data}", "against a broadcast", shared.traffic.sent / shared.traffic.broadcast, "%")
