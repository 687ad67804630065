"""Where work runs: the device, the memory budget, threads and Dask. It knows no algorithm."""

import contextlib
import logging
from typing import Any

from coresift.dispatch.devices import Device, choose_device
from coresift.dispatch.local import LocalExecutor
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import Executor, SerialExecutor

_log = logging.getLogger("coresift")


def open_executor(
    settings: Settings,
    seconds: float,
    gpu_bytes: int,
    families: tuple[str, ...] = (),
    device_id: int | None = None,
    divisible: int = 0,
) -> Executor:
    """Open the executor for a job that would take one core about `seconds`, and needs `gpu_bytes` on a GPU.

    It calls kernels of those `families`, and needs `divisible` bytes more, which workers can share out.
    Under ``"auto"``, a job whose data is on a `device_id` stays there.
    """
    run: Executor
    if settings.client is None:
        device, reason = choose_device(
            settings, seconds / settings.thread_count, gpu_bytes + divisible, families, device_id
        )
        run = LocalExecutor(device, settings)
    else:
        from coresift.dispatch.remote import DaskExecutor

        run = DaskExecutor(settings, seconds, gpu_bytes, divisible, families)
        reason = run.reason
    _log.info("running on %s (device=%r, about %.2g s of one core's work): %s", run, settings.device, seconds, reason)
    return run


def executor(
    settings: Settings,
    seconds: float,
    gpu_bytes: int,
    families: tuple[str, ...] = (),
    device_id: int | None = None,
    divisible: int = 0,
) -> contextlib.AbstractContextManager[Executor]:
    """`open_executor` for a block, after which nothing is left on the workers."""
    return contextlib.closing(open_executor(settings, seconds, gpu_bytes, families, device_id, divisible))


def host_threads(settings: Settings) -> contextlib.AbstractContextManager[SerialExecutor]:
    """This process's threads, for the steps that prepare a job wherever it will run."""
    return contextlib.closing(SerialExecutor(Device(None), lambda _: None, settings.thread_count))


def load(settings: Settings, collection: Any) -> Any:
    """Compute a Dask collection, on the call's client if it has one, and bring the value here."""
    if settings.client is None:
        return collection.compute()
    from coresift.dispatch.futures import FutureScope

    with FutureScope(settings.client) as claims:
        return claims.result(*claims.compute([collection]))
