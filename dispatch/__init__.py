"""Where work runs: the device, the memory limit, threads and Dask. It knows no algorithm.

An algorithm opens an `Executor` with `executor`, and hands it tasks. Start reading at `verbs`, which defines what an
executor does; `local` and `remote` implement it for one process and for a Dask cluster.
"""

import contextlib
import functools
import logging
from collections.abc import Callable, Sequence
from typing import Any

from coresift.dispatch.costs import JOB_SECONDS, Profile
from coresift.dispatch.devices import Device, Job, choose_device
from coresift.dispatch.kept import Kept
from coresift.dispatch.local import LocalExecutor
from coresift.dispatch.parts import Recipe, listed, to_dask
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import Executor, SerialExecutor
from coresift.kernels.jobs import serial_blas, within_serial_blas

_log = logging.getLogger("coresift")
_CHOICE = "running on %s (device=%r, about %.2g s of one core's work): %s"


def open_executor(
    settings: Settings,
    seconds: float,
    gpu_bytes: int,
    families: tuple[str, ...] = (),
    device_id: int | None = None,
    divisible: int = 0,
    *,
    profile: Profile = Profile(),  # noqa: B008
    kept: Kept | None = None,
) -> Executor:
    """Choose where a job runs, log the choice, and return an executor that the caller must close.

    Parameters
    ----------
    seconds
        About how long the job would take one core.
    gpu_bytes
        The memory that it needs on every GPU that takes part.
    families
        The kernel families that it calls. A GPU must have passed the check of each (see `verdicts`).
    device_id
        The GPU that already holds its data, if any. Under ``device="auto"``, a local job stays there.
    divisible
        The bytes that it needs beside `gpu_bytes`, which several GPUs can divide among them.
    profile
        How its time would divide under a GPU, for the cost model of ``device="auto"``.
    kept
        Where its owner keeps the uploaded data between calls, if anywhere.
    """
    job = Job(seconds, gpu_bytes, families, device_id, divisible, profile, kept)
    chosen: Executor
    if settings.client is None:
        device, reason, has_room = choose_device(settings, job)
        chosen = LocalExecutor(device, settings, has_room)
    else:
        from coresift.dispatch.remote import DaskExecutor

        chosen = DaskExecutor(settings, job)
        reason = chosen.reason
    _log.info(_CHOICE, chosen, settings.device, seconds, reason)
    return chosen


def executor(
    settings: Settings,
    seconds: float,
    gpu_bytes: int,
    families: tuple[str, ...] = (),
    device_id: int | None = None,
    divisible: int = 0,
    *,
    profile: Profile = Profile(),  # noqa: B008
    kept: Kept | None = None,
) -> contextlib.AbstractContextManager[Executor]:
    """Call `open_executor` for a ``with`` block, after which nothing is left on the workers."""
    opened = open_executor(settings, seconds, gpu_bytes, families, device_id, divisible, profile=profile, kept=kept)
    return contextlib.closing(opened)


def runs_inline(settings: Settings, seconds: float) -> bool:
    """Return whether a job of one thread may skip the executor: it may run on the CPU, and no GPU would gain."""
    if seconds > JOB_SECONDS or settings.client is not None or settings.device not in ("auto", "cpu"):
        return False
    _log.info(_CHOICE, "the CPU", settings.device, seconds, "it is too short to send anywhere")
    return True


def host_threads(settings: Settings) -> contextlib.AbstractContextManager[SerialExecutor]:
    """Open a pool of this process's CPU threads, for the steps that prepare a job wherever it will run."""
    return contextlib.closing(SerialExecutor(Device(None), settings.check_stopped, settings.thread_count))


def _within_serial_blas(task: Callable[..., Any], *arguments: Any, **shared: Any) -> Any:
    with within_serial_blas():
        return task(*arguments, **shared)


def map_with_blas(executor: Executor, task: Callable[..., Any], parts: Sequence[Any], /, **shared: Any) -> list[Any]:
    """Collect the `Executor.map` of a task that uses `serial_blas`. Local threads then need not take turns at it."""
    if not isinstance(executor, LocalExecutor):
        return executor.map(task, parts, **shared).collect()
    with serial_blas():
        return executor.map(functools.partial(_within_serial_blas, task), parts, **shared).collect()


def load(settings: Settings, source: Any) -> Any:
    """Compute a recipe or a Dask collection, on the call's client if it has one, and bring the value here."""
    if settings.client is None or (isinstance(source, Recipe) and not source.runs_on_workers):
        return source.compute()
    from coresift.dispatch.futures import FutureScope

    with FutureScope(settings.client) as scope:
        (future,) = scope.compute([to_dask(source) if isinstance(source, Recipe) else source])
        return scope.result(future)


def load_each(settings: Settings, recipes: Sequence[Recipe]) -> list[Any]:
    """As `load`, for large values. Each comes straight from the worker that made it."""
    if settings.client is None or not recipes:
        return list(load(settings, Recipe(listed, *recipes)))
    from coresift.dispatch.futures import FutureScope

    with FutureScope(settings.client) as scope:
        return list(map(scope.result, scope.compute(list(map(to_dask, recipes)))))
