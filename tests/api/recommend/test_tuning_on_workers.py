"""`tune` on a cluster has the trials and the winner of one process."""

import coresift as cs
from coresift.recommend import search
from tests.api.recommend.test_tuning import lists
from tests.api.recommend.test_worker_ratings import IN_MEMORY, LOG, as_dask


def test_ratings_in_memory_and_on_the_workers(client, monkeypatch):
    options = {"trials": 6, "models": [cs.PopularItems, cs.ImplicitALS(4, iterations=2), cs.EASE]}
    local = cs.tune(IN_MEMORY, **options)
    monkeypatch.setattr(search, "evaluate", None)  # so no trial can run here
    for r in (IN_MEMORY, as_dask(LOG)):
        model = cs.tune(r, client=client, **options)
        assert (list(model.trials), lists(model)) == (list(local.trials), lists(local))
