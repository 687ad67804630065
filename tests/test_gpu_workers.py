"""Real GPUs under dask-cuda. Dask is imported inside the tests, so that they fail where it is missing."""

import numpy as np
import pytest

import coresift as cs
from tests import subsets
from tests.graphs import random_graph

pytestmark = pytest.mark.gpu


def test_workers_are_dask_cuda_s_and_give_the_cpu_s_bits(real_gpu):
    import dask_cuda

    g = random_graph(20_000, 60_000)
    expected = cs.farness(g, device="cpu")
    with cs.local_cluster() as client:
        assert isinstance(client.cluster, dask_cuda.LocalCUDACluster)
        np.testing.assert_array_equal(cs.farness(g, device="cuda"), expected)


def test_workers_pick_from_a_dask_array(real_gpu):
    rows = subsets.rows_for("", 5000)
    expected = [cs.maximize(cs.FacilityLocation(rows), 20, method=m, device="cpu") for m in ("greedy", "coreset")]
    with cs.local_cluster(), cs.config(device="cuda"):
        f = cs.FacilityLocation(subsets.in_chunks(rows, 999))
        for method, each in zip(("greedy", "coreset"), expected, strict=True):
            assert cs.maximize(f, 20, method=method).indices.tolist() == each.indices.tolist()
