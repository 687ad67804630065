"""SGD and Gibbs sampling on a cluster give the bits of one process."""

import dask.dataframe as dd
import pytest

import coresift as cs
from coresift.data.ratings import WorkerRatings
from coresift.dispatch.remote import DaskExecutor
from tests.api.recommend.test_machine import ITEMS, TRAIN, USERS
from tests.api.recommend.test_training import assert_same_bits
from tests.api.recommend.test_worker_ratings import IN_MEMORY, LOG, as_dask


@pytest.mark.parametrize("kind", [cs.SVDpp, cs.CLiMF, cs.BayesianMF])
def test_ratings_in_memory_and_on_the_workers(kind, client, monkeypatch):
    model = kind(4, iterations=2)
    local = model.clone().fit(IN_MEMORY)
    monkeypatch.setattr(DaskExecutor, "count_workers", lambda *_, **__: 2)
    with cs.config(client=client):
        assert_same_bits(model.fit(IN_MEMORY), local)
        assert_same_bits(model.fit(as_dask(LOG)), local)
        assert model.recommend(3)[0].tolist() == local.recommend(3)[0].tolist()


def test_a_machine_leaves_ratings_on_the_workers_unless_it_needs_them_all(client, monkeypatch):
    events, users = TRAIN[:500].astype({"device": "category"}), USERS.replace("u7", "gran")
    items = ITEMS.assign(tags=ITEMS.tags.str[0])
    monkeypatch.setattr(DaskExecutor, "count_workers", lambda *_, **__: 2)
    for solver, context in [("gibbs", None), ("sgd", ["device"]), ("sgd", None)]:
        model = cs.FactorizationMachine(4, 2, solver, context=context)
        local = model.clone().fit(events, users, items, new_users=True)
        if (solver, context) == ("sgd", None):
            monkeypatch.setattr(WorkerRatings, "_load", None)
        with cs.config(client=client):
            model.fit(dd.from_pandas(events, 3), users, dd.from_pandas(items, 2), new_users=True)
            assert_same_bits(model, local)
            assert model.recommend(["u3", "gran"])[0].tolist() == local.recommend(["u3", "gran"])[0].tolist()
    with cs.config(memory_limit="10kB"), pytest.raises(MemoryError, match="all ratings with their contexts"):
        model.set_params(context=["device"]).fit(dd.from_pandas(events, 3))
