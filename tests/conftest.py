import shutil
import signal
import sys

import pytest
from distributed import Client
from hypothesis import HealthCheck, settings

from coresift.dispatch import cluster, devices
from coresift.dispatch.settings import Settings
from tests.shim import Shim

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure():
    """A test runner in the background is told to ignore Ctrl-C, and so would be every process that it starts."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail, rather than skip, the tests that need a GPU")


@pytest.fixture
def make_shim(monkeypatch):
    """Returns a function that replaces CuPy, for this test, by a shim with the given options."""
    if sys.platform != "linux" or not shutil.which("g++"):
        pytest.skip("the shim needs Linux and g++")

    def make(**options):
        monkeypatch.setitem(sys.modules, "cupy", Shim(**options))
        devices._prove.cache_clear()
        return sys.modules["cupy"]

    yield make
    devices._prove.cache_clear()


@pytest.fixture
def shim(make_shim):
    return make_shim()


@pytest.fixture
def real_gpu(request):
    try:
        devices.working_card(0)
    except devices.NoGpuError:
        if request.config.option.require_gpu:
            raise
        pytest.skip("no CUDA device")


@pytest.fixture(params=["cpu", "shim", "shim-backwards", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """The value for ``device=`` on each thing that kernels run on."""
    if request.param.startswith("shim"):
        request.getfixturevalue("make_shim")(backwards=request.param.endswith("backwards"))
    elif request.param == "cuda":
        request.getfixturevalue("real_gpu")
    return "cpu" if request.param == "cpu" else "cuda"


@pytest.fixture
def hardware(device):
    return devices.Device(None if device == "cpu" else 0).open()


@pytest.fixture(scope="module")
def client():
    with (
        cluster._start(Settings(device="cpu", threads=2), 2) as workers,
        Client(workers, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def write(tmp_path):
    """Returns a function that writes text or bytes to a new file, exactly."""

    def write(content, name="graph.txt"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write
