import math

import numpy as np
import pytest

import coresift as cs
from tests import factors as oracle

PLAYS = oracle.random_ratings(40, 150)


@pytest.mark.parametrize("k", [1, 5, 500])
def test_scores_by_definition(kind, k):
    train, test = cs.split(PLAYS, 0.3)
    m, (users, items, values, _) = kind(3).fit(train), test.to_arrays()
    users, items, values = [*users, 77, 0, 0], [*items, 1, 777, train.to_arrays()[1][0]], np.array([*values, 5, 5, 5])
    found, each = cs.evaluate(m, cs.Ratings.from_arrays(users, items, values), k, threshold=3), []
    for user in set(users):
        relevant = {i for u, i, v in zip(users[:-1], items[:-1], values[:-1], strict=True) if u == user and v >= 3}
        ranks = [rank for rank, item in enumerate(m.recommend(user, N=k)[0], 1) if item in relevant]
        if best := min(k, len(relevant)):
            ndcg = sum(1 / math.log2(rank + 1) for rank in ranks) / sum(1 / math.log2(i + 2) for i in range(best))
            each.append(
                [len(ranks) / k, len(ranks) / len(relevant), ndcg, sum(i / r for i, r in enumerate(ranks, 1)) / best]
            )
    expected = dict(zip(["precision", "recall", "ndcg", "map"], np.mean(each, axis=0), strict=True))
    if kind is cs.ExplicitALS:
        errors = m.predict(users, items) - values
        expected |= {"rmse": (errors**2).mean() ** 0.5, "mae": np.abs(errors).mean()}
    assert found == pytest.approx(expected)


def test_the_ratings_of_the_fit_cannot_be_scored_by_lists():
    for m in (cs.ImplicitALS(2).fit(PLAYS), cs.item_similarity(PLAYS)):
        with pytest.raises(ValueError, match="test has no relevant item"):
            cs.evaluate(m, PLAYS)
    m = cs.ExplicitALS(2).fit(PLAYS)
    errors = m.predict(*PLAYS.nonzero()) - PLAYS.data
    assert cs.evaluate(m, PLAYS) == pytest.approx({"rmse": (errors**2).mean() ** 0.5, "mae": np.abs(errors).mean()})


def test_neither_the_limit_nor_a_huge_k_changes_a_score(kind):
    train, test = cs.split(PLAYS)
    m = kind(3).fit(train)
    expected = cs.evaluate(m, test, 150)
    with cs.config(memory_limit="100kB"):
        assert cs.evaluate(m, test, 150) == expected
    assert cs.evaluate(m, test, 10**30)["ndcg"] == expected["ndcg"]


@pytest.mark.parametrize("label", [lambda numbers: numbers + 1, lambda numbers: 7 * numbers, lambda n: n.astype(str)])
def test_a_model_of_a_matrix_refuses_the_ids_that_its_numbers_stand_for(label, tmp_path):
    users, items, values, _ = cs.Ratings.from_sparse(PLAYS).to_arrays()
    train, test = cs.split(cs.Ratings.from_arrays(label(users), label(items), values))
    some = cs.Ratings.from_arrays(*(column[:9] for column in test.to_arrays()[:3]))
    m, of_a_copy = cs.ImplicitALS(3).fit(train.to_sparse()), cs.ImplicitALS(3).fit(2 * train.to_sparse())
    m.save(tmp_path / "m")
    calls = [
        lambda: cs.evaluate(m, test),
        lambda: cs.evaluate(of_a_copy, test),
        lambda: cs.evaluate(cs.load_model(tmp_path / "m"), some),
        lambda: cs.evaluate(cs.item_similarity(train.to_sparse()), some),
        lambda: m.recommend(3, train),
        lambda: m.partial_fit_users([3], some),
    ]
    for call in calls:
        with pytest.raises(ValueError, match="has ids of its own, but the model was fitted on a matrix"):
            call()
    with pytest.raises(ValueError, match="most items of test are not among the column numbers"):
        cs.evaluate(of_a_copy, cs.Ratings.from_arrays([1, 1, 1], [5, 500, 900]))
    labelled = cs.ImplicitALS(3).fit(train)
    assert cs.evaluate(m, test.to_sparse()) == cs.evaluate(labelled, test)
    with pytest.raises(ValueError, match="has lost the ids"):
        labelled.recommend(train.user_ids[3], cs.Ratings.from_sparse(train.to_sparse()))
