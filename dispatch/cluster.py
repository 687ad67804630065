"""Starts a Dask cluster on this machine, or connects to one elsewhere."""

import contextlib
import importlib.util
from collections.abc import Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any

from coresift.dispatch import numa
from coresift.dispatch.devices import NoGpuError, gpu_count
from coresift.dispatch.settings import Settings, config, current, positive_integer

if TYPE_CHECKING:
    from distributed import Client

# The script that each worker runs when it starts.
_PRELOAD = """
import logging, os, signal

# NCCL would listen on a network interface of its own choice. Within a machine its data needs none.
os.environ.update(NCCL_SOCKET_IFNAME="=lo", NCCL_IB_DISABLE="1")

# Ctrl-C reaches the whole process group. It should stop the call, not kill the workers.
signal.signal(signal.SIGINT, signal.SIG_IGN)

def dask_teardown(worker):
    # A closing worker cuts off its own last heartbeat, and would print that as an error.
    logging.getLogger("distributed.worker").addFilter(lambda record: "during heartbeat" not in str(record.msg))
    # So would a task that was told to stop a moment ago.
    logging.getLogger("distributed.worker.state_machine").addFilter(lambda record: "Async" not in str(record.msg))
"""

# And on a machine with several NUMA nodes. A `LocalCluster` names its workers by number.
_PINNING = """
from coresift.dispatch.numa import pin

def dask_setup(worker):
    nodes = {nodes}
    pin(nodes[int(worker.name) % len(nodes)])
"""

_OPTIONS = {
    "preload": [_PRELOAD],
    # Dask runs any code that reaches its ports, and by default opens some of them to the network.
    "host": "127.0.0.1",
    "protocol": "tcp",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
}
_CONFIG = {
    # To debug, Dask keeps each connection's last 1,000 messages, with up to 1 MB of a finished call's data in each.
    "distributed.admin.low-level-log-length": 0,
    # Dask's value makes glibc return every freed scratch array to the system, and fault its pages in again.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
    # Nothing shows these measurements without a dashboard, and each process would spend 1 to 2% of a core on them.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
}


def _import(name: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra installs it."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ImportError(f"a cluster needs {name}: pip install '.[{extra}]' in coresift's checkout") from error


def _start(settings: Settings, n_workers: int | None) -> Any:
    """Return a new ``LocalCUDACluster`` if the settings allow GPUs and there are some, or else a ``LocalCluster``."""
    try:
        gpus = 0 if settings.device == "cpu" else gpu_count()
    except NoGpuError:
        if settings.device != "auto":
            raise
        gpus = 0
    if ":" in settings.device:  # dask-cuda renumbers the GPUs for each worker, so "cuda:N" would differ among them
        gpus = min(gpus, 1)
    if gpus and (n_workers or 0) > gpus:
        raise ValueError(
            f"n_workers is {n_workers}, but device={settings.device!r} has {gpus} GPU(s); 'cpu' gives CPU workers"
        )
    if gpus > 1 or (gpus and importlib.util.find_spec("dask_cuda")):  # dask-cuda is for Linux only
        # coresift keeps no device data in Dask's store, so there is nothing for dask-cuda to spill.
        cuda_cluster = _import("dask_cuda", "cuda13").LocalCUDACluster
        return cuda_cluster(n_workers=n_workers or gpus, device_memory_limit=None, **_OPTIONS)
    return _start_on_cores(settings.thread_count, n_workers)


def _start_on_cores(threads: int, n_workers: int | None) -> Any:
    """Kernels release the GIL, so one process can use every core of a NUMA node, and all read its copy of the data."""
    nodes = numa.node_cores()
    n_workers = n_workers or (len(nodes) if 0 < len(nodes) <= threads else 1)
    options = _OPTIONS | {"n_workers": n_workers, "threads_per_worker": max(1, threads // n_workers)}
    if nodes and n_workers % len(nodes) == 0:
        options["preload"] = [_PRELOAD, _PINNING.format(nodes=nodes)]
    return _import("distributed", "dask").LocalCluster(**options)


@contextlib.contextmanager
def connect(cluster: Any) -> Iterator["Client"]:
    """Use a cluster, or a scheduler's address, for the calls in a block.

    Given an address, the client sends data through the scheduler, since it may not be able to reach the workers.
    """
    options = {"set_as_default": False, "direct_to_workers": not isinstance(cluster, str)}
    with _import("distributed", "dask").Client(cluster, **options) as client, config(client=client):
        yield client


@contextlib.contextmanager
def local_cluster(n_workers: int | None = None) -> Iterator["Client"]:
    """Start Dask workers on this machine, and use them for the calls in a ``with`` block.

    With GPUs this is a ``LocalCUDACluster``, one worker on each. Without any, or under ``config(device="cpu")``, it is
    a ``LocalCluster`` whose workers share the cores. It listens on 127.0.0.1 only, and so does NCCL. Workers are new
    processes that import the main module, so a script needs an ``if __name__ == "__main__":`` guard.

    Parameters
    ----------
    n_workers : int, optional
        By default, one for each GPU, or else one for each NUMA node: on most machines, one with all the cores. CPU
        workers that divide evenly among several nodes are pinned to them.

    Yields
    ------
    dask.distributed.Client

    Examples
    --------
    >>> import coresift as cs
    >>> with cs.local_cluster(n_workers=1):
    ...     cs.farness(cs.Graph.from_edges([0, 1], [1, 2])).total
    array([3, 2, 3])
    """
    count = None if n_workers is None else positive_integer(n_workers, "n_workers")
    _import("distributed", "dask")  # first: leaving the block would undo the defaults that this import sets
    with _import("dask", "dask").config.set(_CONFIG), _start(current(), count) as cluster, connect(cluster) as client:
        yield client
