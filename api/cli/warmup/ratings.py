"""Small jobs that between them run the recommenders' kernels. Those that train factors are compiled for each width."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import coresift as cs
from coresift.recommend.implicit_defaults import FACTOR_COUNTS
from coresift.recommend.measures import MEASURES

USERS, ITEMS, RATINGS = 6000, 300, 30_000  # so that one item's row is long enough to be cut into segments


def _ratings() -> cs.Ratings:
    rng = np.random.default_rng(0)
    users = np.append(np.arange(USERS), rng.integers(USERS, size=RATINGS))
    items = np.append(np.zeros(USERS, np.int64), rng.integers(ITEMS, size=RATINGS))
    return cs.Ratings.from_arrays(users, items, rng.integers(1, 6, len(users)))


def serve(model: Any) -> None:
    """Make each kind of list. The second call for one id takes another path than the first."""
    users, items = model.user_ids[:70], model.item_ids[:70]
    for _ in range(2):
        model.recommend(users[0])
        model.similar_items(items[0])
    model.recommend(users)
    model.similar_items(items)
    model.recommend_for(items[:3], [5, 4, 5][: len(items)])
    model.predict(users[0], items[0])


def _train(models: list[Any]) -> None:
    train, test = cs.split(_ratings())
    for model in models:
        serve(model.fit(train))
        cs.evaluate(model, test)


def _rarer_paths() -> None:
    wide = cs.Ratings.from_arrays(*np.random.default_rng(0).integers([[40], [ITEMS]], size=(2, 2000)))
    serve(cs.EASE().fit(wide))  # with fewer users than items, it keeps its weights as a product
    model = cs.ImplicitALS(iterations=1).fit(wide)
    _lent = model.item_factors  # while a caller holds them, each call takes their checksum
    serve(model)
    cs.FactorizationMachine(iterations=2, binary=True).fit(cs.Ratings.from_arrays([0, 1, 1], [0, 0, 1], [0, 1, 1]))


def _from_shards(folder: Path) -> None:
    cs.ImplicitALS(iterations=1).fit(cs.shard(_ratings(), folder / "ratings", shards=2))


def jobs(folder: Path, factors: list[int]) -> dict[str, Callable[[], None]]:
    def of_factors(kind: Any, widths: list[int]) -> list[Any]:
        return [kind(iterations=2), *(kind(width, iterations=2) for width in widths)]

    others = cs.ExplicitALS, cs.BayesianMF, cs.SVDpp, cs.CLiMF, cs.FactorizationMachine
    models = {kind.__name__: of_factors(kind, factors) for kind in others}
    models["ImplicitALS"] = of_factors(cs.ImplicitALS, [*FACTOR_COUNTS, *factors])
    models["FactorizationMachine by SGD"] = of_factors(
        functools.partial(cs.FactorizationMachine, solver="sgd"), factors
    )
    models["item models"] = [cs.EASE(), cs.EASE(neighbors=20), *(cs.ItemSimilarity(measure=own) for own in MEASURES)]
    training = {title: functools.partial(_train, own) for title, own in models.items()}
    return {
        **training,
        "other paths of serving": _rarer_paths,
        "shards of ratings": functools.partial(_from_shards, folder),
    }
