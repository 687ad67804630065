"""`Ratings` and the models, from a SciPy matrix or three arrays."""

import collections
import copy
import functools
import tempfile

import cmfrec
import implicit.cpu.als
import implicit.cpu.bpr
import implicit.evaluation
import numpy as np
import pandas as pd
import scipy.sparse
import similaripy
import surprise
import threadpoolctl

import coresift as cs
from bench import ratings
from bench.gaps import Case, as_good, close, of_size, same
from coresift.dispatch.settings import current

FACTORS, ITERATIONS, K, TRIALS = 24, 8, 5, 4
BLAS = threadpoolctl.ThreadpoolController()


def stars_of(size):
    shape = {"tiny": (30, 60, 300), "usual": (1500, 900, 40_000), "large": (15_000, 3000, 400_000)}[size]
    return ratings.stars(*shape, seed=4)


def containers(stars):
    matrix, columns = stars.tocsr(), (stars.row * 7, stars.col * 3, stars.data)
    frame = pd.DataFrame(dict(zip(("user", "item", "rating"), columns, strict=True)))
    r = cs.Ratings.from_frame(frame)

    def by_pandas(users, items, values):
        return scipy.sparse.csr_matrix((values, (pd.factorize(users, True)[0], pd.factorize(items, True)[0])))

    def same_matrix(ours, theirs):
        assert (ours != theirs).nnz == 0

    yield Case(
        "Ratings.from_arrays, to_sparse",
        lambda: cs.Ratings.from_arrays(*columns).to_sparse(),
        {"pandas": lambda: by_pandas(*columns)},
        same_matrix,
    )
    yield Case(
        "Ratings.from_frame, to_sparse",
        lambda: cs.Ratings.from_frame(frame).to_sparse(),
        {"pandas": lambda: by_pandas(frame.user, frame.item, frame.rating)},
        same_matrix,
    )
    yield Case(
        "split",
        lambda: cs.split(r, 0.2)[0].n_ratings,
        {"implicit": lambda: implicit.evaluation.train_test_split(matrix, 0.8, 0)[0].nnz},
        functools.partial(close, tolerance=0.1),
    )


def fits_of_counts(matrix, threads):
    def misses(model):
        """Return the share of the first users' own items that are not at the top of their lists."""
        top = model.recommend(np.arange(30), matrix[:30], N=K, filter_already_liked_items=False)[0]
        return 1 - np.take_along_axis(matrix[:30].sign().toarray(), np.asarray(top, int), 1).mean()

    def ease():
        inverse = np.linalg.inv((matrix.T @ matrix).toarray() + 50 * np.eye(matrix.shape[1], dtype=np.float32))
        return np.eye(len(inverse), dtype=np.float32) - inverse / inverse.diagonal()

    def fitted_quietly(model):
        model.fit(matrix, show_progress=False)
        return model

    def their_fit(make):
        with BLAS.limit(limits=1, user_api="blas"):  # as implicit asks
            return fitted_quietly(make())

    def same_best(model, weights):
        best = model.recommend([0], N=K, filter_already_liked_items=False)[1][0]
        close(best, -np.sort(-(matrix[0] @ weights)[0])[:K], 1e-2)

    def same_similarity(model, theirs):
        item = int(matrix.indices[0])
        close(model.similar_items(item, N=2, include_self=False)[1], -np.sort(-theirs.tocsr()[item].data)[1:3])

    options = {"factors": FACTORS, "iterations": ITERATIONS, "regularization": 1.0, "alpha": 1.0, "random_state": 0}
    als = {
        "implicit": lambda: their_fit(lambda: implicit.cpu.als.AlternatingLeastSquares(num_threads=threads, **options))
    }

    def fits_as_well(ours, theirs):
        assert misses(ours) <= misses(theirs) + 0.15

    def beats_popularity(ours, _):
        """BPR has another loss, and so fits the same ratings more closely or less."""
        assert misses(ours) <= misses(cs.PopularItems().fit(matrix))

    yield Case("ImplicitALS.fit", lambda: cs.ImplicitALS(**options).fit(matrix), als, fits_as_well)
    yield Case(
        "AlternatingLeastSquares.fit", lambda: fitted_quietly(cs.AlternatingLeastSquares(**options)), als, fits_as_well
    )
    first = cs.Ratings.from_arrays(*matrix[:-3].nonzero())
    users, items = matrix[-3:].nonzero()
    fitted, later = cs.ImplicitALS(**options).fit(first), cs.Ratings.from_arrays(users + matrix.shape[0] - 3, items)
    yield Case(
        "update, against a new fit",
        lambda: copy.deepcopy(fitted).update(later),
        als,
        lambda ours, theirs: same(len(ours.user_ids), np.count_nonzero(theirs.user_factors.any(axis=1))),
    )
    yield Case(
        "CLiMF.fit",
        lambda: cs.CLiMF(FACTORS).fit(matrix),
        {
            "implicit's BPR": lambda: their_fit(
                lambda: implicit.cpu.bpr.BayesianPersonalizedRanking(FACTORS, num_threads=threads)
            )
        },
        beats_popularity,
    )
    yield Case(
        "EASE.fit",
        lambda: cs.EASE(50, weighting="linear", normalization=0).fit(matrix.sign()),
        {"NumPy": ease},
        same_best,
    )
    yield Case(
        "item_similarity",
        lambda: cs.item_similarity(matrix),
        {"similaripy": lambda: similaripy.jaccard(matrix.T, k=21, binary=True, verbose=False, num_threads=threads)},
        same_similarity,
    )
    yield Case(
        "PopularItems.fit",
        lambda: cs.PopularItems().fit(matrix),
        {"NumPy": lambda: np.argsort(-matrix.getnnz(axis=0), kind="stable")},
        lambda model, order: same(model.recommend([0], N=1, filter_already_liked_items=False)[0][0], order[:1]),
    )


def fits_of_stars(stars, threads):
    users, items = stars.row[:2000], stars.col[:2000]
    error = as_good(lambda predicted: np.sqrt(np.mean((predicted - stars.data[:2000]) ** 2)), 1.0)

    def ours(model):
        return lambda: model.clone(ranking="rating").fit(stars).predict(users, items)

    def by_cmfrec():
        model = cmfrec.CMF(FACTORS, niter=ITERATIONS, nthreads=threads, use_float=True, verbose=False, lambda_=20)
        return model.fit(stars).predict(users, items)

    def by_surprise():
        frame = pd.DataFrame({"user": stars.row, "item": stars.col, "rating": stars.data})
        trainset = surprise.Dataset.load_from_df(frame, surprise.Reader(rating_scale=(0.5, 5))).build_full_trainset()
        model = surprise.SVDpp(FACTORS, 2, random_state=0, cache_ratings=True).fit(trainset)
        return np.array([model.predict(user, item).est for user, item in zip(users, items, strict=True)])

    def by_myfm():
        ids = np.column_stack([stars.row, stars.shape[0] + stars.col]).ravel()
        one_hot = scipy.sparse.csr_matrix((np.ones(len(ids)), ids, np.arange(0, len(ids) + 1, 2)))
        model = ratings.import_myfm().MyFMRegressor(8, random_seed=0)
        model.fit(one_hot, stars.data.astype(float), n_iter=20, callback=lambda *_: (False, None))
        return model.predict(one_hot[:2000])

    yield Case("ExplicitALS.fit", ours(cs.ExplicitALS(FACTORS, iterations=ITERATIONS)), {"cmfrec": by_cmfrec}, error)
    yield Case("SVDpp.fit", ours(cs.SVDpp(FACTORS, iterations=2)), {"Surprise": by_surprise}, error)
    yield Case("BayesianMF.fit", ours(cs.BayesianMF(8, iterations=20, samples=10)), {"myFM": by_myfm}, error)
    machine = cs.FactorizationMachine(8, iterations=20, histories=False)
    yield Case("FactorizationMachine.fit", ours(machine), {"myFM": by_myfm}, error)


def choices_and_files(matrix, threads):
    train, test = implicit.evaluation.train_test_split(matrix, 0.8, 0)

    def their_model(regularization=1.0):
        with BLAS.limit(limits=1, user_api="blas"):
            return implicit.cpu.als.AlternatingLeastSquares(FACTORS, regularization, num_threads=threads)

    def grid_search():
        def fitted(regularization, ratings):
            model = their_model(regularization)
            with BLAS.limit(limits=1, user_api="blas"):
                model.fit(ratings, show_progress=False)
            return model

        def score(regularization):
            return implicit.evaluation.ndcg_at_k(fitted(regularization, train), train, test, 10, False, threads)

        return fitted(max(np.geomspace(0.1, 100, TRIALS).tolist(), key=score), matrix)

    def knows_all_users(ours, theirs):
        same(len(ours.user_ids), len(theirs.user_factors))

    tuned = functools.partial(cs.tune, matrix, trials=TRIALS, models=[cs.ImplicitALS(FACTORS)])
    yield Case("tune", tuned, {"a grid over implicit": grid_search}, knows_all_users)
    values = matrix.data
    yield Case(
        "guess_kind",
        lambda: cs.guess_kind(matrix)[0],
        {"NumPy": lambda: "implicit" if len(np.unique(values)) < 3 or values.max() > 10 else "explicit"},
        same,
    )
    model, peer = cs.ImplicitALS(FACTORS, iterations=1).fit(matrix), their_model()
    peer.user_factors, peer.item_factors = model.user_factors, model.item_factors
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = f"{folder}/ours.npz", f"{folder}/theirs.npz"
        yield Case(
            "save, load_model",
            lambda: (model.save(ours), cs.load_model(ours))[1].item_factors,
            {"implicit": lambda: (peer.save(theirs), peer.load(theirs))[1].item_factors},
        )


def serving(matrix, threads):
    train, test = implicit.evaluation.train_test_split(matrix, 0.8, 0)
    model = cs.AlternatingLeastSquares(FACTORS, 1.0, iterations=3, random_state=0)
    model.fit(train, show_progress=False)
    peer = implicit.cpu.als.AlternatingLeastSquares(FACTORS, 1.0, num_threads=threads)
    x, y = peer.user_factors, peer.item_factors = model.user_factors.copy(), model.item_factors.copy()
    everyone, own, (users, items) = np.flatnonzero(train.getnnz(axis=1)), train[3], test.nonzero()
    calls = {
        "recommend, one user": lambda m: m.recommend(3, own, N=K)[1],
        "recommend, all users": lambda m: m.recommend(everyone, train[everyone], N=K)[1],
        "similar_items": lambda m: m.similar_items(int(items[0]), N=K)[1],
        "similar_users": lambda m: m.similar_users(int(users[0]), N=K)[1],
        "recalculate_user": lambda m: m.recalculate_user(3, own),
        "explain": lambda m: m.explain(3, train, 5)[0],
    }
    loosely = functools.partial(close, tolerance=1e-2)
    for name, call in calls.items():
        yield Case(name, functools.partial(call, model), {"implicit": functools.partial(call, peer)}, loosely)
    yield Case(
        "recommend_for",
        lambda: model.recommend_for(own.indices, own.data, N=K)[1],
        {"implicit": lambda: peer.recommend(0, own, N=K, recalculate_user=True)[1]},
        loosely,
    )
    yield Case(
        "predict", lambda: model.predict(users, items), {"NumPy": lambda: np.einsum("ij,ij->i", x[users], y[items])}
    )
    yield Case(
        "evaluate",
        lambda: cs.evaluate(model, test, K)["ndcg"],
        {"implicit": lambda: implicit.evaluation.ndcg_at_k(peer, train, test, K, False, threads)},
        loosely,
    )


def cases(size):
    stars, threads = stars_of(size), current().thread_count
    yield from containers(stars)
    yield from fits_of_counts(stars.tocsr().sign(), threads)
    yield from fits_of_stars(stars, threads)
    yield from choices_and_files(stars.tocsr(), threads)
    yield from serving(stars.tocsr(), threads)
    texts = [f"to be or not {i % 50}" for i in range(of_size(size, 10, 10_000))]
    yield Case(
        "reduce_by_key",
        lambda: cs.reduce_by_key(texts, words, "sum"),
        {"Python": lambda: summed(texts)},
        same,
    )


def words(text):
    return ((word, 1) for word in text.split())


def summed(texts):
    totals = collections.defaultdict(int)
    for text in texts:
        for word, count in words(text):
            totals[word] += count
    return totals
