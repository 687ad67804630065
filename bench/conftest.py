"""Options for the benchmarks, and the JSON that ends a run."""

import datetime
import time
from pathlib import Path

import networkit
import pytest
import threadpoolctl

import coresift as cs
from bench import graphs, machine, processes, size
from bench.report.run import json_text

RUN = pytest.StashKey[dict]()


def pytest_addoption(parser):
    parser.addoption("--size", choices=["quick", "full"], default="quick", help="quick takes under five minutes")
    parser.addoption(
        "--data", type=Path, help="a folder with graphs/, points/, ratings/ and sets/; else all is generated"
    )
    parser.addoption("--embeddings", type=Path, help="a .npy file of real embeddings, in float32")
    parser.addoption("--threads", type=int, default=2, help="for coresift and for each peer")
    parser.addoption("--whole", action="store_true", help="let the slowest peers run too")
    parser.addoption("--scheduler", help="time the workers of this Dask scheduler, rather than local ones")
    parser.addoption("--results", type=Path, default=Path("build/bench/run.json"), help="where the JSON goes")


def pytest_configure(config):
    options, size.quick = config.option, config.option.size == "quick"
    config.addinivalue_line("markers", "full: too long for the quick size")
    config.stash[RUN] = {
        "format": 1,
        "date": datetime.date.today().isoformat(),
        "size": options.size,
        "real data": options.data is not None,
        "threads": options.threads,
        "machine": machine.description(),
        "seconds": -time.monotonic(),
        "failed": [],
        "timings": [],
        "figures": [],
    }


def pytest_generate_tests(metafunc):
    if "name" in metafunc.fixturenames:
        names = graphs.FILES if metafunc.config.option.data else graphs.GENERATED
        metafunc.parametrize("name", list(names)[: size.sized(len(names), 1)], scope="module")
    if "device" in metafunc.fixturenames and machine.cards() and "record" in metafunc.fixturenames:
        metafunc.parametrize("device", ["cpu", "cuda"])


def pytest_collection_modifyitems(config, items):
    """Only a benchmark with "coresift" in its name runs on a GPU too: the peers are for the CPU."""

    def is_wanted(item):
        on_gpu = getattr(item, "callspec", None) and item.callspec.params.get("device") == "cuda"
        return not (size.quick and item.get_closest_marker("full")) and not (on_gpu and "coresift" not in item.name)

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


@pytest.fixture(scope="session")
def threads(request):
    return request.config.option.threads


@pytest.fixture(scope="session")
def folder(request):
    return request.config.option.data


@pytest.fixture
def device():
    return "cpu"


@pytest.fixture(autouse=True)
def _same_threads(threads, device):
    networkit.setNumberOfThreads(threads)
    with cs.config(device=device, threads=threads), threadpoolctl.threadpool_limits(threads):
        yield


@pytest.fixture
def figure(request, device):
    """Returns a function that enters a verified number."""

    def figure(work, name, value, unit=""):
        family, name = request.module.__name__.removeprefix("bench.test_"), name + ", cuda" * (device != "cpu")
        entry = {"family": family, "work": work, "name": name, "value": float(f"{value:.9g}"), "unit": unit}
        request.config.stash[RUN]["figures"].append(entry)

    return figure


@pytest.fixture
def record(request, benchmark, device):
    """Returns a function that enters a verified timing, times `scale` and without `less` seconds."""

    def record(contender, scale=1, work=None, less=0.0):
        benchmark.group = work = work or request.getfixturevalue("name")
        times = {name: float(f"{benchmark.stats[name] * scale - less:.4g}") for name in ("median", "min", "max")}
        family, contender = (
            request.module.__name__.removeprefix("bench.test_"),
            contender + ", cuda" * (device != "cpu"),
        )
        entry = {"family": family, "work": work, "contender": contender, **times, "extrapolated": scale > 1}
        request.config.stash[RUN]["timings"].append(entry | {"rounds": benchmark.stats["rounds"]})

    return record


def write_results(config):
    """Return whether there were any."""
    run, path = config.stash[RUN], config.option.results
    stats = config.pluginmanager.get_plugin("terminalreporter").stats
    failed = [report.nodeid for kind in ("failed", "error") for report in stats.get(kind, [])]
    if not (run["timings"] or run["figures"]):
        return False
    path.parent.mkdir(parents=True, exist_ok=True)
    seconds = round(run["seconds"] + time.monotonic())
    path.write_text(json_text(run | {"failed": failed, "seconds": seconds}), encoding="utf-8")
    return True


@pytest.fixture(scope="module", autouse=True)
def _results_so_far(request):
    """A run of hours that is killed keeps its finished families. The next one gets this one's memory."""
    yield
    write_results(request.config)
    processes.forget_peak()


def pytest_terminal_summary(terminalreporter, config):
    if write_results(config):
        terminalreporter.line(f"results: {config.option.results}")
