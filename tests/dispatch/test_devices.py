import contextlib
import logging
import sys

import networkx as nx
import pytest

import coresift as cs
from coresift.dispatch import devices
from coresift.dispatch.settings import Settings

LONG, SHORT = 100.0, 0.001


def choose_device(*arguments):
    return devices.choose_device(*arguments)[0]


def broken(*_, **__):
    raise RuntimeError("the driver is too old")


def test_auto_takes_a_gpu_only_for_a_long_job_that_fits(shim):
    assert choose_device(Settings(), SHORT, 0).gpu is None
    assert not shim.launches
    assert choose_device(Settings(), LONG, 1000).gpu == 0
    assert choose_device(Settings(), LONG, shim.memory).gpu is None
    assert choose_device(Settings(memory_limit=999), LONG, 1000).gpu is None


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
    monkeypatch.setattr("coresift.dispatch.devices.MIN_GPU_SECONDS", 0)
    cs.closeness(nx.cycle_graph(5))
    assert [message.split()[2] for message in caplog.messages] == ["cpu", "cuda:0"]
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
