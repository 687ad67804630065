"""How much work the CUDA kernels for clustering do. `test_centres_contract` holds their results."""

import numpy as np
import pytest

import coresift as cs
from coresift.kernels.distance.cuda import arcs
from coresift.kernels.distance.cuda import centres as cuda_centres
from coresift.kernels.gpu import Gpu
from coresift.kernels.tensor_cores import Fp16Gpu
from tests import subsets
from tests.kernels.test_centres_contract import check_arcs, check_steps, creeping, wide_rows


def test_a_doubt_between_two_centres_costs_one_more_exact_distance(shim):
    """Each centre has a copy too near for the filter, and the rows are too far for the triangle inequality."""
    n, k, columns = 64, 300, 30
    rng = np.random.default_rng(0)
    rows, centres = rng.normal(size=(n, columns)), rng.normal(size=(k // 2, columns))
    check_steps(Gpu(), rows, rng.permutation(np.vstack([centres, centres + 1e-9 * rng.normal(size=centres.shape)])))
    doubts = shim.meter.accesses_by_kernel["assign"]
    shim.meter.accesses_by_kernel.clear()
    check_steps(Gpu(), rows, rng.normal(size=(k, columns)))
    exact_distance = 2 * columns
    assert 0.9 < (doubts - shim.meter.accesses_by_kernel["assign"]) / (n * exact_distance) < 1.5


def test_a_share_with_more_candidates_than_it_keeps_is_searched_whole(make_shim):
    """The first eight centres of each panel are one thread's, and any of them may be the nearest."""
    make_shim(backwards=True)
    rows, centres = subsets.rows_for("euclidean", 40, 4), np.full((261, 4), 50.0)
    own = np.flatnonzero(np.arange(261) % 128 < 8)
    centres[own] = 1e-9 * np.random.default_rng(0).normal(size=(len(own), 4))
    check_steps(Gpu(), rows, centres)


@pytest.mark.parametrize("gpu_type", [Gpu, Fp16Gpu])
@pytest.mark.parametrize(("cache_bytes", "packs"), [(2**30, 1), (16_000, 1 + 3 * 2), (0, 3 * 3)])
def test_steps_pack_only_the_rows_that_the_cache_cannot_hold(shim, monkeypatch, gpu_type, cache_bytes, packs):
    """Three steps on three slabs, of which the cache holds all, one or none. Each step also packs its centres."""
    monkeypatch.setattr(cuda_centres, "SLAB_BYTES", 1)
    rows = subsets.rows_for("euclidean", 300, 12)
    check_steps(gpu_type(), rows, rows[1:5], rows[2:6], rows[3:7], cache_bytes=cache_bytes)
    assert shim.launches["pack" if gpu_type is Gpu else "pack_fp16"] == packs + 3


@pytest.mark.parametrize("gpu_type", [Gpu, Fp16Gpu])
def test_rows_skip_the_filter_while_the_centres_creep(shim, monkeypatch, gpu_type):
    sizes, rows_in_doubt = [], cuda_centres._rows_in_doubt

    def counted(*arguments):
        doubts = rows_in_doubt(*arguments)
        sizes.append(len(rows) if doubts is None else doubts.shape[0])
        return doubts

    monkeypatch.setattr(cuda_centres, "_rows_in_doubt", counted)
    rows = wide_rows("Gaussian", 20)
    check_steps(gpu_type(), rows, *creeping(rows, 9))
    assert sizes[0] == len(rows) > 2 * max(sizes[1:]) > 0


def test_a_further_step_uploads_nothing(make_shim):
    rows, meters = subsets.rows_for("euclidean", 200), []
    for steps in (1, 2):
        meters.append(make_shim().meter)
        assert cs.KMeans(9, init=rows[:9], max_iter=steps, tol=0).fit(rows, device="cuda").n_iter_ == steps
    assert meters[1].bytes_up == meters[0].bytes_up


@pytest.mark.parametrize("gpu_type", [Gpu, Fp16Gpu])
@pytest.mark.parametrize(("slack", "ranks"), [(-1.0, 0), (0.1, 0), (np.inf, 3), (np.inf, 0)])
def test_each_arc_costs_about_one_exact_distance(shim, gpu_type, slack, ranks):
    n, columns, k = 36, 600, 33
    n_arcs = check_arcs(gpu_type(), "sqeuclidean", n, columns, k, slack, ranks=ranks)
    passes = 10 * k * (2 + ranks) * n  # over the costs
    assert shim.meter.accesses_by_kernel["find_arcs"] / (2 * columns * n_arcs) >= 1
    assert shim.meter.accesses_by_kernel["find_arcs"] - passes < 1.4 * 2 * columns * n_arcs
    assert (shim.launches["pack_fp16"] > 0) == (gpu_type is Fp16Gpu)


@pytest.mark.parametrize(("batch_bytes", "is_filtered"), [(200_000, True), (50_000, False)])
def test_arcs_come_in_batches_that_fit(shim, monkeypatch, batch_bytes, is_filtered):
    monkeypatch.setattr(arcs, "BATCH_BYTES", batch_bytes)
    check_arcs(Gpu(), "euclidean", 140, 3, 20, 0.3)
    assert shim.launches["list_arcs"] == 2
    assert shim.launches["filter_block"] == 2 * is_filtered
