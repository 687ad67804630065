import contextlib
import logging
import sys
from types import SimpleNamespace

import networkx as nx
import pytest

import coresift as cs
from coresift.dispatch import devices, verdicts
from coresift.dispatch.costs import Profile
from coresift.dispatch.settings import Settings
from coresift.kernels.gpu import Gpu

LONG, SHORT = 1000.0, 0.001


def choose_device(settings, *job, **options):
    return devices.choose_device(settings, devices.Job(*job, **options)).device


def broken(*_, **__):
    raise RuntimeError("the driver is too old")


def test_auto_takes_a_gpu_only_for_a_long_job_that_fits(shim):
    assert choose_device(Settings(), SHORT, 0).gpu is None
    assert not shim.launches
    assert choose_device(Settings(), LONG, 1000).gpu == 0
    assert choose_device(Settings(), LONG, shim.memory).gpu is None
    assert choose_device(Settings(memory_limit=999), LONG, 1000).gpu is None


def takes_gpu(*job, threads=1, **options):
    return choose_device(Settings(threads=threads), *job, **options).gpu == 0


def test_a_short_job_does_not_even_import_cupy(monkeypatch):
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    assert not takes_gpu(0.3, 0, ("bfs",))
    assert "cupy" not in sys.modules


def test_a_warm_gpu_takes_shorter_jobs_but_not_in_a_forked_child(shim, monkeypatch):
    assert not takes_gpu(0.05, 0, ("bfs",))
    devices.require_gpu(0, ("bfs",))
    assert (takes_gpu(0.05, 0, ("bfs",)), takes_gpu(0.05, 0, ("als",)), takes_gpu(SHORT, 0)) == (True, False, False)
    monkeypatch.setattr("os.getpid", lambda: -1)
    assert not takes_gpu(0.05, 0, ("bfs",))


def test_kernels_that_were_never_compiled_need_a_longer_job(make_shim):
    make_shim(name="never checked")
    assert not takes_gpu(2, 0, ("bfs",))
    verdicts.remember(Gpu(), "bfs", None)
    assert takes_gpu(2, 0, ("bfs",))


def test_bytes_to_move_count_unless_they_are_on_the_gpu(make_shim):
    make_shim(memory=2**40)
    assert takes_gpu(1, 10**8)
    assert not takes_gpu(1, 10**11)
    assert not takes_gpu(1, 0, profile=Profile(traffic=10**11))
    assert takes_gpu(1, 10**11, kept=SimpleNamespace(holds=lambda _: True))
    assert takes_gpu(SHORT, 10**11, device_id=0)


def test_the_share_of_the_host_counts(shim):
    assert not takes_gpu(2, 0, profile=Profile(host_share=0.9))
    assert takes_gpu(2, 0, profile=Profile(host_share=0.1))


@pytest.mark.parametrize(("ratio", "share", "expected"), [(2, 1.0, True), (64, 0.0, True), (64, 1.0, False)])
def test_slow_float64_keeps_only_float64_work_on_the_cores(make_shim, ratio, share, expected):
    make_shim(float64_ratio=ratio)
    assert takes_gpu(LONG, 0, threads=16, profile=Profile(float64_share=share)) == expected


def test_a_named_device_is_never_changed(make_shim):
    make_shim(cards=2)
    assert choose_device(Settings(device="cuda:1"), SHORT, 10**15).gpu == 1
    assert choose_device(Settings(device="cpu"), LONG, 0).gpu is None
    with pytest.raises(ValueError, match="'cuda:2' does not exist: this process sees 2"):
        choose_device(Settings(device="cuda:2"), SHORT, 0)


@pytest.mark.parametrize("missing", ["CuPy", "driver", "compiler"])
def test_without_a_working_gpu_auto_takes_the_cpu_and_cuda_says_what_to_install(shim, monkeypatch, missing):
    if missing == "CuPy":
        monkeypatch.setitem(sys.modules, "cupy", None)
    else:
        monkeypatch.setattr(
            *((shim.cuda.runtime, "getDeviceCount") if missing == "driver" else (shim, "RawModule")), broken
        )
    with pytest.warns(RuntimeWarning, match="too old") if missing == "compiler" else contextlib.nullcontext():
        assert choose_device(Settings(), LONG, 0).gpu is None
    with pytest.raises(ValueError, match=r"pip install '.\[cuda13\]'"):
        cs.closeness(nx.path_graph(3), compress=True, device="cuda")  # even with nothing to search


def test_the_choice_is_logged(shim, caplog, monkeypatch):
    caplog.set_level(logging.INFO, "coresift")
    cs.closeness(nx.cycle_graph(5))
    monkeypatch.setattr("coresift.dispatch.costs.gpu_seconds", lambda *_: -1)
    cs.closeness(nx.cycle_graph(5))
    assert [message.split()[2] for message in caplog.messages] == ["cpu", "cuda:0"]
    assert all("s on the CPU, and" in message for message in caplog.messages)
    assert shim.launches["seed"] == 1


def test_a_finished_job_gives_its_device_memory_back(shim, monkeypatch):
    monkeypatch.setattr("coresift.kernels.gpu.MAX_POOLED_BYTES", -1)
    cs.closeness(nx.cycle_graph(5), device="cuda")
    assert shim.peak > shim.get_default_memory_pool().total_bytes() == 0


@pytest.mark.parametrize(("device", "workers"), [("auto", 3), ("cuda:1", 2)])
def test_a_cluster_cannot_have_more_workers_than_the_chosen_gpus(make_shim, device, workers):
    make_shim(cards=2)
    with cs.config(device=device), pytest.raises(ValueError, match=f"has {workers - 1} GPU"), cs.local_cluster(workers):
        pass
