import os
import re
import shutil
import signal
import sys
import tempfile
from unittest import mock

import pytest
from hypothesis import HealthCheck, Phase, settings

from coresift.dispatch import cluster, devices, verdicts
from coresift.dispatch.settings import Settings
from coresift.kernels.gpu import Gpu
from tests.shim import Shim, install_with_nccl, uninstall
from tests.shim.build import shared_folder

NOT_FOR_A_GPU_HOST = (
    *("faults", "test_dask.py", "test_on_dask.py", "test_keyed.py", "test_keyed_shuffle.py", "test_groups.py"),
    *("cli", "test_budgets.py", "test_manual.py", "test_report.py", "test_nccl.py", "test_numa.py"),
    *("test_traffic_on_gpus.py", "test_kmeans_ranks.py", "test_on_workers.py", "test_rows_on_workers.py"),
    *("test_frame_rows.py", "test_worker_ratings.py", "test_sgd_on_workers.py", "test_tuning_on_workers.py"),
    *("test_components_on_workers.py", "test_frames.py", "test_writes.py", "test_conversion.py", "test_points.py"),
    *("test_window.py", "test_formats.py"),
)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure(config):
    """A test runner in the background is told to ignore Ctrl-C, and so would be every process that it starts."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if config.option.require_gpu:  # time on a card is scarce, and a fault there fails every later example too
        settings.register_profile("unshrunk", settings(), phases=[Phase.explicit, Phase.generate])
        settings.load_profile("unshrunk")
    shared_folder()
    if "CORESIFT_CACHE_DIR" not in os.environ:  # so that the user's own verdicts stay as they are
        folder = tempfile.TemporaryDirectory(prefix="coresift-tests-")
        config.add_cleanup(folder.cleanup)
        os.environ["CORESIFT_CACHE_DIR"] = folder.name


@pytest.fixture(scope="session", autouse=True)
def _trust_the_shim():
    """The check of first use would add to the counts of whichever test came first. A shim of another name gets it."""
    with mock.patch.dict(sys.modules, cupy=Shim(cards=3)):
        for index in range(3):
            for family in verdicts.FAMILIES:
                verdicts.remember(Gpu(index), family, None)


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail, rather than skip, the tests that need a GPU")
    parser.addoption("--no-pool", action="store_true", help="CuPy's pool would hide small overruns from a sanitizer")
    parser.addoption("--memory-limit", type=float, default=8, help="in MB, for tests/memory")


def pytest_ignore_collect(collection_path, config):
    """A host with a GPU may have neither Dask nor the peers. These modules need them, and hold no test for a GPU."""
    return (config.option.require_gpu and collection_path.name in NOT_FOR_A_GPU_HOST) or None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if (
        item.config.option.require_gpu
        and report.skipped
        and not re.search("import .(torch|implicit)", str(report.longrepr))
    ):
        report.outcome = "failed"
        report.longrepr = f"only PyTorch and implicit may be missing: {report.longrepr}"
    if item.config.option.require_gpu and report.failed:  # a later test may hang, and the summary never come
        item.config.get_terminal_writer().line(f"\n{report.nodeid} failed:\n{report.longreprtext[-2000:]}")
    return report


@pytest.fixture
def make_shim(monkeypatch):
    """Returns a function that replaces CuPy, for this test, by a shim with the given options."""
    if sys.platform != "linux" or not shutil.which("g++"):
        pytest.skip("the shim needs Linux and g++")

    def make(**options):
        monkeypatch.setitem(sys.modules, "cupy", Shim(**options))
        return sys.modules["cupy"]

    return make


@pytest.fixture
def shim(make_shim):
    return make_shim()


@pytest.fixture
def real_gpu(request):
    try:
        devices.working_gpu(0)
    except devices.NoGpuError:
        if request.config.option.require_gpu:
            raise
        pytest.skip("no CUDA device")
    if request.config.option.no_pool:
        sys.modules["cupy"].cuda.set_allocator(None)


@pytest.fixture(params=["cpu", "shim", "shim-backwards", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """The value for ``device=`` on each thing that kernels run on."""
    if request.param.startswith("shim"):
        backwards = request.param.endswith("backwards")
        request.getfixturevalue("make_shim")(backwards=backwards, multiprocessors=3 if backwards else 1)
    elif request.param == "cuda":
        request.getfixturevalue("real_gpu")
    return "cpu" if request.param == "cpu" else "cuda"


@pytest.fixture
def hardware(device):
    return devices.Device(None if device == "cpu" else 0).open()


@pytest.fixture(scope="module")
def client():
    from distributed import Client

    with (
        cluster._start(Settings(device="cpu", threads=2), 2) as workers,
        Client(workers, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def nccl_client(client, shim, tmp_path_factory):
    """The `client`, whose workers each have a GPU of the shim, and NCCL between them. Pass ``device="cuda"``.

    ``nccl_client.run(tests.shim.take_meter)`` returns what each worker has moved since the last such call.
    """
    from tests.dispatch.waiting import eventually

    install_with_nccl(client, tmp_path_factory.mktemp("nccl"))
    yield client
    eventually(lambda: not any(client.run(lambda dask_worker: len(dask_worker.state.tasks)).values()))
    client.run(uninstall)  # a task that was still ending would now import the real CuPy


@pytest.fixture
def write(tmp_path):
    """Returns a function that writes text or bytes to a new file, exactly."""

    def write(content, name="graph.txt"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write
