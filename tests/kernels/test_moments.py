"""The bounds that spare facility location its first pass."""

import numpy as np
import pytest

import coresift as cs
from coresift.kernels.gain import get_backend
from coresift.kernels.jobs import ONE_THREAD
from tests import subsets


@pytest.fixture
def always(hardware, monkeypatch):
    monkeypatch.setattr("coresift.kernels.gain.host.moments.MIN_ROWS", 0)
    monkeypatch.setattr(get_backend(hardware), "MOMENT_ROWS_PER_COLUMN", 0)


@pytest.mark.parametrize(
    ("metric", "columns", "dtype"),
    [("euclidean", 1, "f8"), ("euclidean", 37, "f4"), ("sqeuclidean", 14, "f8"), ("cosine", 15, "f4")],
)
def test_the_bounds_are_those_of_the_moments(hardware, always, monkeypatch, metric, columns, dtype):
    monkeypatch.setattr("coresift.kernels.pace.PRODUCTS_PER_WAIT", 2**24)  # several launches
    monkeypatch.setattr("coresift.kernels.gain.cpu.moments.CHUNK_NUMBERS", 500)
    rng = np.random.default_rng(0)
    rows, others = ((rng.normal(size=(n, columns)) * 1e3 + 2e3).astype(dtype) for n in (301, 70))
    weights, asked = rng.random(301), rng.permutation(70)[:51]
    f = cs.FacilityLocation(rows, metric, candidates=others, weights=weights)
    bounds = f._prepared.oracles(hardware, ONE_THREAD)(0, 1).loose_bounds(asked, ONE_THREAD)

    distances = subsets.distances(rows.astype(float), others[asked].astype(float), metric)
    costs = weights @ distances
    expected = (weights @ distances**2) ** 1.5 / np.sqrt(weights @ distances**4) if metric == "euclidean" else costs
    found = f.max_distance * weights.sum() - bounds
    np.testing.assert_allclose(found, expected, 1e-6)
    assert (found <= costs).all()


def test_a_gpu_makes_no_first_pass(shim, caplog):
    caplog.set_level("DEBUG", "coresift")
    f = cs.FacilityLocation(np.random.default_rng(0).normal(size=(2600, 2)))
    found = cs.maximize(f, 1, bound=False, device="cuda")
    (passes,) = (record.args[0] for record in caplog.records if "full passes" in record.msg)
    assert passes < 0.5
    assert found.indices == cs.maximize(f, 1, device="cpu").indices
