"""SGD and Gibbs sampling on a cluster give the bits of one process."""

import pytest

import coresift as cs
from coresift.dispatch.remote import DaskExecutor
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
