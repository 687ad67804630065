"""The searchers of one copy of a graph share a GPU's memory limit."""

import numpy as np
import pytest

from coresift.graph.dynamic import replica
from coresift.kernels import bfs
from coresift.kernels.gpu import Gpu
from coresift.kernels.jobs import ONE_THREAD
from tests.graphs import random_edges
from tests.kernels.test_bfs_contract import UNIT, Case


def job(backward, block):
    sources, targets = (bfs.EdgeSide(np.uint32([v]), np.int64([0]), np.int64([0, 1]), np.int64([1])) for v in (0, 1))
    return replica._Request([sources], targets, backward, block, UNIT, [])


@pytest.mark.parametrize("directed", [True, False], ids=["both ways", "a block"])
@pytest.mark.parametrize("limit", [230_000, None])
def test_idle_searchers_stay_only_if_they_fit(shim, monkeypatch, directed, limit):
    searcher, made = bfs.searcher, []
    monkeypatch.setattr(bfs, "searcher", lambda *given: made.append(1) or searcher(*given))
    copy = replica._Replica(Case(400, random_edges(400, 600), directed).graph, Gpu(memory_limit=limit))
    other = job(True, None) if directed else job(False, np.arange(200, dtype=np.uint32))
    for each in (job(False, None), other, job(False, None)):
        copy.search(each.sources[0], each, ONE_THREAD)
    assert shim.peak <= (limit or shim.memory)
    assert len(made) == (3 if limit else 2)
