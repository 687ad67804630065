"""The rows of the table of memory for recommendations."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

import coresift as cs
from tests.memory.inputs import RATINGS
from tests.memory.measure import Call

FACTORS = 8
SIMILAR = 2e6  # bytes of ratings: the time of item similarity grows with the square of a user's


class Fitted(NamedTuple):
    model: Any
    given: Any
    ratings: cs.Ratings
    path: Any


def only(*forms):
    return {form: RATINGS[form] for form in forms}


def in_memory(r, folder=None):
    return r if isinstance(r, cs.Ratings) else r.load() if isinstance(r, cs.Shards) else cs.Ratings.from_sparse(r)


def columns(r, folder):
    users, items, values, _ = in_memory(r).to_arrays()
    return users, items, values, np.arange(len(users))


def timed(r, folder):
    return cs.Ratings.from_arrays(*columns(r, folder))


def implicit(r):
    return cs.ImplicitALS(FACTORS, iterations=1).fit(r)


def explicit(r):
    return cs.ExplicitALS(FACTORS, iterations=1).fit(r)


def bayesian(r):
    return cs.BayesianMF(FACTORS, 3).fit(r)


def drop_in(r):
    return cs.AlternatingLeastSquares(FACTORS, iterations=1, dtype=np.float64).fit(r)


def similarity(r):
    return cs.item_similarity(r, 5)


def ease(r):
    return cs.EASE().fit(r)


def with_features(r, folder):
    """Events with a context and times, and features of the items."""
    users, items, values, times = columns(r, folder)
    events = pa.table({"user": users, "item": items, "rating": values, "time": times, "slot": (times % 9).astype(str)})
    ids = np.unique(items)
    return events, None, pa.table({"item": ids, "kind": (ids % 50).astype(str), "price": ids / 7})


def machine(solver):
    return lambda given: cs.FactorizationMachine(FACTORS, 2, solver, context=["slot"], time_bins=9).fit(*given)


def fitted(fit):
    return lambda r, folder: Fitted(fit(r), r, in_memory(r), folder / "model.npz")


def half_fitted(fit):
    def prepare(r, folder):
        train, test = cs.split(r)
        return Fitted(fit(train), r, test, None)

    return prepare


def saved(fit):
    def prepare(r, folder):
        fit(r).save(folder / "model.npz")
        return folder / "model.npz"

    return prepare


def factors_of_shards(r):
    """The manual puts the ids and the factors outside the limit, for a fit on shards."""
    return 4 * 4 * (FACTORS + 16) * (r.n_users + r.n_items) if isinstance(r, cs.Shards) else 0


def serving(run, fit=implicit, forms=("tall", "wide")):
    return Call(only(*forms), run, fitted(fit), largest=SIMILAR if fit in (similarity, ease) else float("inf"))


CALLS = {
    "Ratings.from_arrays": Call(only("tall"), lambda given: cs.Ratings.from_arrays(*given), columns),
    "Ratings.from_arrays of lists": Call(
        only("wide"),
        lambda given: cs.Ratings.from_arrays(*given),
        lambda r, folder: [column.tolist() for column in columns(r, folder)[:3]],
    ),
    "Ratings.from_arrays of text": Call(
        only("tall"),
        lambda given: cs.Ratings.from_arrays(*given),
        lambda r, folder: [column.astype(str) for column in columns(r, folder)[:2]],
    ),
    "Ratings.from_arrays of scattered ids": Call(
        only("tall"),
        lambda given: cs.Ratings.from_arrays(*given),
        lambda r, folder: [column * 10**9 for column in columns(r, folder)[:2]],
    ),
    "Ratings.from_sparse": Call(only("uint8"), cs.Ratings.from_sparse),
    "Ratings.from_sparse of COO": Call(only("uint8"), cs.Ratings.from_sparse, lambda matrix, folder: matrix.tocoo()),
    "Ratings.to_arrays": Call(only("wide"), cs.Ratings.to_arrays),
    "Ratings.to_sparse": Call(only("wide"), lambda r: r.to_sparse(repeats="latest"), timed),
    "guess_kind": Call(only("tall", "uint8"), cs.guess_kind),
    "split": Call(only("mapped", "uint8"), cs.split),
    "split by time": Call(only("tall"), lambda r: cs.split(r, method="time"), timed),
    "split of the last": Call(only("tall"), lambda r: cs.split(r, 0.2, method="last"), timed),
    "ImplicitALS.fit": Call(RATINGS, implicit, outside=factors_of_shards),
    "ImplicitALS.fit in parts": Call(
        only("tall", "wide"), lambda r: cs.ImplicitALS(FACTORS, iterations=1).fit(r, parts=16)
    ),
    "ExplicitALS.fit": Call(only("tall"), explicit),
    "ExplicitALS.fit of many factors": Call(
        only("wide"), lambda r: cs.ExplicitALS(128, iterations=1, calculate_training_loss=True).fit(r), largest=3e5
    ),
    "BayesianMF.fit": Call(only("tall", "wide"), bayesian),
    "BayesianMF.spread": serving(lambda f: f.model.spread(f.model.user_ids, -1), bayesian, ["tall"]),
    "BayesianMF.partial_fit_users": serving(
        lambda f: f.model.partial_fit_users(f.model.user_ids[::4], f.ratings), bayesian, ["tall"]
    ),
    "SVDpp.fit": Call(only("tall", "wide"), cs.SVDpp(FACTORS, iterations=1).fit),
    "FactorizationMachine.fit": Call(only("tall", "wide"), cs.FactorizationMachine(FACTORS, 2).fit),
    "FactorizationMachine.fit by SGD": Call(only("tall", "wide"), cs.FactorizationMachine(FACTORS, 1, "sgd").fit),
    "FactorizationMachine.fit with features": Call(only("tall", "wide"), machine("gibbs"), with_features),
    "FactorizationMachine.fit with features by SGD": Call(only("tall", "wide"), machine("sgd"), with_features),
    "CLiMF.fit": Call(only("mapped", "uint8"), cs.CLiMF(FACTORS, iterations=1).fit, outside=factors_of_shards),
    "AlternatingLeastSquares.fit": Call(only("uint8"), drop_in),
    "AlternatingLeastSquares.recommend": serving(
        lambda f: f.model.recommend(f.model.user_ids, f.given), drop_in, ["uint8"]
    ),
    "ImplicitALS.recommend": serving(lambda f: f.model.recommend(f.model.user_ids), forms=["tall", "wide", "mapped"]),
    "ImplicitALS.recommend afresh": serving(
        lambda f: f.model.recommend(f.model.user_ids, f.given, recalculate_user=True), forms=["tall", "uint8"]
    ),
    "ImplicitALS.recommend_for": serving(lambda f: f.model.recommend_for(f.model.item_ids[::2]), forms=["wide"]),
    "ImplicitALS.knows": serving(lambda f: f.model.knows(f.model.user_ids), forms=["tall"]),
    "ImplicitALS.similar_items": serving(lambda f: f.model.similar_items(f.model.item_ids[:500]), forms=["wide"]),
    "ImplicitALS.similar_users": serving(lambda f: f.model.similar_users(f.model.user_ids[:500]), forms=["tall"]),
    "ImplicitALS.partial_fit_users": serving(lambda f: f.model.partial_fit_users(f.model.user_ids[::4], f.ratings)),
    "ImplicitALS.partial_fit_items": serving(
        lambda f: f.model.partial_fit_items(f.model.item_ids[5::40], f.ratings), forms=["tall"]
    ),
    "ImplicitALS.update": Call(only("tall", "wide"), lambda f: f.model.update(f.ratings), half_fitted(implicit)),
    "ImplicitALS.fit with a half-life": Call(
        only("tall"), cs.ImplicitALS(FACTORS, iterations=1, half_life=1e4).fit, timed
    ),
    "ImplicitALS.recalculate_user": serving(
        lambda f: f.model.recalculate_user(f.model.user_ids, f.given), forms=["uint8"]
    ),
    "ImplicitALS.recalculate_item": serving(
        lambda f: f.model.recalculate_item(f.model.item_ids[:9], f.given), forms=["tall"]
    ),
    "ImplicitALS.explain": serving(
        lambda f: f.model.explain(f.model.user_ids[0], f.given, f.model.item_ids[0]), forms=["wide"]
    ),
    "ImplicitALS.user_factors": serving(
        lambda f: setattr(f.model, "user_factors", f.model.user_factors), forms=["tall"]
    ),
    "ImplicitALS.save": serving(lambda f: f.model.save(f.path), forms=["tall", "mapped"]),
    "ImplicitALS.load": Call(only("tall"), cs.ImplicitALS.load, saved(implicit)),
    "load_model": Call(only("wide"), cs.load_model, saved(explicit)),
    "ExplicitALS.recommend": serving(
        lambda f: f.model.recommend([-1, *f.model.user_ids[:4000]], N=50), explicit, ["wide"]
    ),
    "ExplicitALS.similar_users": serving(lambda f: f.model.similar_users(0), explicit, ["tall"]),
    "ExplicitALS.predict": serving(lambda f: f.model.predict(f.model.user_ids, -1), explicit, ["tall"]),
    "evaluate": Call(only("tall", "wide"), lambda f: cs.evaluate(f.model, f.ratings), half_fitted(explicit)),
    "evaluate of similar items": Call(
        only("uint8"), lambda f: cs.evaluate(f.model, f.ratings), half_fitted(similarity), largest=SIMILAR
    ),
    "item_similarity": Call(RATINGS, similarity, outside=factors_of_shards, largest=SIMILAR),
    "EASE.fit": Call(only("tall", "wide"), ease, largest=SIMILAR),
    "EASE.fit with sparse weights": Call(only("uint8"), cs.EASE(neighbors=5).fit, largest=SIMILAR),
    "EASE.recommend": serving(lambda f: f.model.recommend(f.model.user_ids), ease),
    "tune": Call(
        only("tall"),
        lambda r: cs.tune(r, trials=3, models=[cs.PopularItems, cs.ImplicitALS(FACTORS, iterations=1)]),
        largest=SIMILAR,
    ),
    "PopularItems.fit": Call(only("tall", "wide"), cs.PopularItems().fit),
    "ItemSimilarity.recommend": serving(lambda f: f.model.recommend(f.model.user_ids), similarity, ["tall", "mapped"]),
    "ItemSimilarity.recommend_for": serving(lambda f: f.model.recommend_for(f.model.item_ids), similarity, ["uint8"]),
    "ItemSimilarity.similar_items": serving(lambda f: f.model.similar_items(f.model.item_ids), similarity, ["uint8"]),
    "ItemSimilarity.to_sparse": serving(lambda f: (f.model.to_sparse(), f.model.neighbors), similarity, ["uint8"]),
}
