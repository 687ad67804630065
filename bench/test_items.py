"""Models of item-item weights: EASE against irspack, item similarity against similaripy, and the quality of both."""

import itertools
import statistics
import time

import irspack
import numpy as np
import pytest
import similaripy
from irspack.utils.id_mapping import retrieve_recommend_from_score

import coresift as cs
from bench import processes, ratings
from bench.size import sized
from coresift.recommend.measures import MEASURES

PENALTY = 200
TOP = 10
CHECKED_USERS = 64
NEIGHBORS = 100  # similaripy's default
BETA = 0.25
GENERATED = "generated-10m"
PEER_MEASURES = {
    "cosine": (similaripy.cosine, {}),
    "asymmetric_cosine": (similaripy.asymmetric_cosine, {"alpha": 1 - BETA}),
    "jaccard": (similaripy.jaccard, {}),
    "rp3beta": (similaripy.rp3beta, {"beta": BETA}),
}
GOWALLA_GRID = {"regularization": [125, 250, 500], "normalization": [0.1, 0.2, 0.3]}
GOWALLA_NEIGHBORS = [100, 200]


def matrix_of(data, folder):
    if data == "gowalla":
        return ratings.gowalla(folder)[0]
    if data != GENERATED and not folder:
        pytest.skip("needs --data")
    matrix = ratings.load(data, folder).to_sparse().astype(np.float32)
    matrix.eliminate_zeros()
    return matrix


def in_turn(sides, rounds):
    """Each side yields after each of its stages. Return the median seconds up to each, and the last results."""
    times, results = [[] for _ in sides], [None] * len(sides)
    for _, (index, side) in itertools.product(range(rounds), enumerate(sides)):
        start = time.perf_counter()
        stages = [(result, time.perf_counter() - start) for result in side()]
        times[index].append([seconds for _, seconds in stages])
        results[index] = stages[-1][0]
    return [[statistics.median(stage) for stage in zip(*own, strict=True)] for own in times], results


def compare(figure, work, peer, ours, theirs):
    figure(work, "time", ours, "s")
    figure(work, f"{peer}'s time", theirs, "s")
    figure(work, f"against {peer}", theirs / ours, "×")


@pytest.mark.parametrize("data", sized([*ratings.FILES, GENERATED], ["ml-latest-small"]))
def test_ease(figure, folder, threads, data):
    """The paper's model on both sides. With fewer users than items, ours keeps the weights as a product, which moves
    work from the fit to the lists. So the lists of all users are then timed too, and one round does."""
    matrix = matrix_of(data, folder).sign()
    is_product = matrix.shape[0] < matrix.shape[1]
    users = np.flatnonzero(np.diff(matrix.indptr))[: None if is_product else CHECKED_USERS]

    def ours():
        model = cs.EASE(PENALTY, weighting="binary", normalization=0, neighbors=None).fit(matrix)
        yield
        yield model.recommend(users, N=TOP)[1]

    def theirs():
        model = irspack.DenseSLIMRecommender(matrix, reg=PENALTY).learn()
        yield
        scores = np.ascontiguousarray(model.get_score_remove_seen(users))
        yield retrieve_recommend_from_score(scores, [], TOP, threads)

    list(ours())  # compiles
    (our_times, their_times), (scores, lists) = in_turn([ours, theirs], 1 if is_product else 3)
    np.testing.assert_allclose(scores, [[score for _, score in row] for row in lists], 1e-3, 1e-4)
    compare(figure, f"EASE, {data}", "irspack", our_times[0], their_times[0])
    if is_product:
        compare(figure, f"EASE and all lists, {data}", "irspack", our_times[1], their_times[1])


@pytest.mark.parametrize("measure", PEER_MEASURES)
@pytest.mark.parametrize("data", sized([*ratings.FILES, "gowalla", GENERATED], ["lastfm"]))
def test_similarity(figure, folder, threads, data, measure):
    """similaripy gets a row for each item, as it wants. It lists an item as its own neighbour, so it keeps one more."""
    matrix = matrix_of(data, folder)
    matrix = matrix if "cosine" in measure else matrix.sign()
    by_item, (peer, options) = matrix.T.tocsr(), PEER_MEASURES[measure]

    def ours():
        yield cs.item_similarity(matrix, NEIGHBORS, measure, weighting="linear", beta=BETA).scores

    def theirs():
        yield peer(by_item, k=NEIGHBORS + 1, verbose=False, num_threads=threads, **options)

    list(ours())  # compiles
    ((our_time,), (their_time,)), (scores, found) = in_turn([ours, theirs], 3 if matrix.nnz > 500_000 else sized(15, 3))
    some = np.arange(0, len(scores), 97)
    found = found.tocsr()[some].toarray()
    found[np.arange(len(some)), some] = 0
    np.testing.assert_allclose(scores[some].clip(min=0), -np.sort(-found)[:, :NEIGHBORS], 1e-3, 1e-9)
    compare(figure, f"{measure}, {NEIGHBORS} neighbours, {data}", "similaripy", our_time, their_time)


@pytest.mark.parametrize("data", ratings.FILES)
def test_defaults(figure, folder, data):
    if not folder:
        pytest.skip("needs --data")
    train, test = cs.split(ratings.load(data, folder))
    models = {"the popular items": cs.PopularItems(), "EASE": cs.EASE(), "sparse EASE": cs.EASE(neighbors=100)}
    models |= {measure: cs.ItemSimilarity(measure=measure) for measure in MEASURES}
    found = {name: cs.evaluate(model.fit(train), test)["ndcg"] for name, model in models.items()}
    found["item_similarity's cosine"] = cs.evaluate(cs.item_similarity(train, measure="cosine"), test)["ndcg"]
    if data == "lastfm":  # play counts
        assert min(found["cosine"], found["item_similarity's cosine"]) > found["the popular items"]
    for name, ndcg in found.items():
        figure(f"item models, {data}", f"NDCG@10 of {name}", ndcg)


def _tuned_ease(train):
    """Choose the penalty and the normalization, and then the neighbours, on a fifth of the training data."""
    fitting, validation = cs.split(train)

    def recall(model):
        return cs.evaluate(model.clone().fit(fitting), validation, k=20)["recall"]

    grid = itertools.product(*GOWALLA_GRID.values())
    best = max((cs.EASE(**dict(zip(GOWALLA_GRID, values, strict=True))) for values in grid), key=recall)
    return max((best.clone(neighbors=count) for count in GOWALLA_NEIGHBORS), key=recall)


def _gowalla(folder, threads, is_tuned):
    """Reading, tuning, the fit and the evaluation, in a new process."""

    def job():
        train, test = ratings.gowalla(folder)
        model = (_tuned_ease(train) if is_tuned else cs.EASE()).fit(train)
        return model.recommend(np.arange(train.shape[0]), N=20)[0], cs.evaluate(model, test, k=20), model.get_params()

    with cs.config(device="cpu", threads=threads):
        return processes.whole(job)


@pytest.mark.parametrize("is_tuned", [False, pytest.param(True, marks=pytest.mark.full)])
def test_gowalla(figure, folder, threads, is_tuned):
    if not folder:
        pytest.skip("needs --data")
    (lists, scores, params), seconds, peak = processes.apart(_gowalla, folder, threads, is_tuned)
    test = ratings.gowalla(folder)[1]
    relevant = np.split(test.indices, test.indptr[1:-1])
    recalls = [np.isin(own, listed).mean() for own, listed in zip(relevant, lists, strict=True) if len(own)]
    assert scores["recall"] == pytest.approx(np.mean(recalls))
    figure(work := f"{'tuned' if is_tuned else 'default'} EASE, gowalla", "Recall@20", scores["recall"])
    figure(work, "NDCG@20", scores["ndcg"])
    figure(work, "time", seconds, "s")
    figure(work, "peak", peak, "bytes")
    for name in [*GOWALLA_GRID, "neighbors"] * is_tuned:
        figure(work, name, params[name])
