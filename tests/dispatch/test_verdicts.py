"""The check of first use, on GPUs that it has never seen."""

import logging
import warnings

import networkx as nx
import numpy as np
import pytest

import coresift as cs
from coresift.dispatch import verdicts
from coresift.kernels import tensor_cores
from coresift.kernels.distance.cuda import fp16
from coresift.kernels.gpu import Gpu
from tests import shim as fake_cupy
from tests.kernels.test_cuda_compiles import FAMILIES

RING = nx.cycle_graph(9)
# For each family: a line of its CUDA text, and a faulty one.
FAULTS = {
    "bfs": ("sums[source] += count;", "sums[source] += count + (level == 3);"),
    "distance": ("return fmaf(-a, b, sum);", "return fmaf(a, b, sum);"),
    "gain": ("__ballot_sync(ALL_LANES, drop > 0); lanes;", "__ballot_sync(ALL_LANES, drop > 1); lanes;"),
    "als": ("fabs(c) - 1 : 1.0;", "fabs(c) : 1.0;"),
    "dense": ("score > floor ?", "score < floor ?"),
    "sgd": ("sqrtf(squared + 1)", "sqrtf(squared + 2)"),
    "hierarchy": ("through < least ? through : least", "through"),
    "fm": ("equations[CROSS] * shift;", "equations[CROSS];"),
    "edges": ("bits ^ (bits >> 31) * 0x7fffffffu", "~bits"),
}


@pytest.fixture
def new_gpu(make_shim, tmp_path, monkeypatch, request):
    """Returns a function that stands for starting a process, on a GPU that may get a line of its kernels wrong."""
    monkeypatch.setenv("CORESIFT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("coresift.dispatch.costs.gpu_seconds", lambda *_: -1)

    def new_gpu(fault=("", ""), **options):
        shim = make_shim(name=request.node.name, **options)
        load = shim.RawModule
        shim.RawModule = lambda code, options: load(code=code.replace(*fault), options=options)
        return shim

    return new_gpu


def test_every_family_has_a_check():
    """The sorts of `sparse` are part of the checks of the two families that use them."""
    assert sorted([*verdicts.FAMILIES, "sparse"]) == FAMILIES


@pytest.mark.parametrize("family", verdicts.FAMILIES)
def test_a_sound_gpu_passes_and_a_faulty_one_does_not(new_gpu, family):
    shim = new_gpu()
    assert verdicts.check(Gpu(), family) is None
    assert tensor_cores.fault_of(Gpu()) is None
    assert (shim.launches["pack_fp16"] > 2) == (family in ("distance", "gain", "als"))  # the worst cases take two
    new_gpu(FAULTS[family])
    assert f"its {family} kernels differ from the CPU's" in verdicts.check(Gpu(), family)


def test_a_gpu_whose_tensor_cores_sum_too_coarsely_keeps_the_float32_tile(new_gpu, monkeypatch, caplog):
    """Its sums keep 16 bits. Only the worst cases show that, and the verdict holds for the next process."""
    caplog.set_level(logging.INFO, "coresift")
    monkeypatch.setattr(fp16, "MIN_PRODUCTS", 0)
    line = "mma_m16n8k16(d0, d1, d2, d3, a.x, a.y, a.z, a.w, b0, b1);"
    cut = "for (float* d : {&d0, &d1, &d2, &d3}) *d = __uint_as_float(__float_as_uint(*d) & ~0xffu);"
    rows = np.random.default_rng(0).normal(size=(40, 32))
    expected = cs.diverse_neighbors(rows, rows, 2, device="cpu").indices.tolist()
    for is_new in (True, False):
        shim = new_gpu((line, line + cut))
        assert cs.diverse_neighbors(rows, rows, 2, device="cuda").indices.tolist() == expected
        assert f"differ from the CPU's in {verdicts.MISSED}" in tensor_cores.fault_of(Gpu())
        assert (shim.launches["pack_fp16"] > 0) == is_new
        assert shim.launches["filter_block"]
    assert sum("filters in float32 only" in message for message in caplog.messages) == 2


def test_a_verdict_holds_for_later_processes_until_the_driver_or_the_kernels_change(new_gpu, monkeypatch):
    def is_checked(shim):
        assert cs.farness(RING).total.tolist() == [20] * 9
        assert shim.launches["expand"]
        return shim.launches["relax"] > 0

    assert [is_checked(new_gpu()) for _ in range(2)] == [True, False]
    shim = new_gpu()
    shim.cuda.runtime.driverGetVersion = lambda: 99000
    assert is_checked(shim)
    monkeypatch.setattr(verdicts, "_kernels_digest", lambda: b"another version")
    assert is_checked(new_gpu())


def test_auto_warns_once_and_takes_the_cpu_and_cuda_refuses(new_gpu, caplog):
    caplog.set_level(logging.INFO, "coresift")
    new_gpu(FAULTS["bfs"])
    with pytest.warns(RuntimeWarning, match="differ from the CPU's in sums of hops") as warned:
        assert [cs.farness(RING).total.tolist() for _ in range(2)] == [[20] * 9] * 2
    assert len(warned) == 1
    assert all("running on cpu" in line and "sums of hops" in line for line in caplog.messages)
    with pytest.raises(ValueError, match="'coresift doctor' checks it again"):
        cs.farness(RING, device="cuda")
    shim = new_gpu()
    cs.farness(RING)
    assert set(shim.launches) == {"trial"}
    cs.connected_components(RING)
    assert shim.launches["unite"] > 1  # another family is not held back


def test_rows_on_a_faulty_gpu_go_to_the_cpu(new_gpu):
    rows = np.random.default_rng(0).random((300, 8))
    new_gpu(FAULTS["distance"])
    with pytest.warns(RuntimeWarning, match="distance kernels"):
        found = cs.farthest_points(Gpu().upload(rows), 5)
    assert found.indices.tolist() == cs.farthest_points(rows, 5, device="cpu").indices.tolist()


def test_a_family_that_does_not_compile_is_skipped_with_the_reason(new_gpu):
    new_gpu(("u32 gathered = 0;", "u32 gathered = no_such_name;"))
    with pytest.warns(RuntimeWarning, match="its bfs kernels fail with CalledProcessError"):
        assert cs.farness(RING).total.tolist() == [20] * 9


def test_a_full_gpu_gets_no_verdict(new_gpu, tmp_path):
    new_gpu(hidden=2**30 - 2000)
    with warnings.catch_warnings(action="error"):
        assert cs.farness(RING).total.tolist() == [20] * 9
    assert not list(tmp_path.rglob("bfs-*"))


def test_an_unwritable_cache_costs_only_time(new_gpu, tmp_path):
    (tmp_path / "verdicts").write_text("a file where the folder would be")
    shim = new_gpu()
    assert cs.farness(RING).total.tolist() == [20] * 9
    assert shim.launches["expand"]


def test_the_client_hears_of_a_worker_s_faulty_gpu(client, make_shim, monkeypatch):
    monkeypatch.setattr("coresift.dispatch.costs.gpu_seconds", lambda *_: -1)
    make_shim(name="Shim of a worker")
    verdicts.remember(Gpu(), "bfs", "it is planted")
    client.run(fake_cupy.install, name="Shim of a worker")
    try:
        with pytest.warns(RuntimeWarning, match="it is planted"):
            assert cs.farness(RING, client=client).total.tolist() == [20] * 9
    finally:
        launches = client.run(fake_cupy.uninstall)
    assert not any("expand" in own for own in launches.values())


@pytest.mark.parametrize("message", ["CUDA_ERROR_OUT_OF_MEMORY: out of memory", "the cache folder is full"])
def test_a_passing_error_condemns_no_gpu(new_gpu, message):
    def fail(code, options):
        if "expand" in code:
            raise RuntimeError(message)
        return load(code=code, options=options)

    shim = new_gpu()
    load, shim.RawModule = shim.RawModule, fail
    with warnings.catch_warnings(record=True, action="always") as warned:
        assert cs.farness(RING).total.tolist() == [20] * 9
    assert len(warned) == ("memory" not in message)
    shim = new_gpu()
    cs.farness(RING)
    assert shim.launches["expand"]
