"""The options that say where a command runs."""

import contextlib
from collections.abc import Iterator
from typing import Annotated

import typer

Device = Annotated[str, typer.Option(metavar="NAME", help="auto, cpu, cuda or cuda:N.")]
Threads = Annotated[int | None, typer.Option(min=1, help="CPU threads. Default: all cores.")]
Workers = Annotated[int | None, typer.Option(min=1, help="Start this many Dask workers on this machine.")]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Use the workers of this Dask scheduler.")]
MemoryLimit = Annotated[str | None, typer.Option(metavar="SIZE", help="Such as 8GB. Default: what is free.")]


@contextlib.contextmanager
def placed(
    device: str, threads: int | None, workers: int | None, scheduler: str | None, memory_limit: str | None
) -> Iterator[None]:
    from coresift.dispatch.cluster import connect, local_cluster
    from coresift.dispatch.settings import config

    if workers and scheduler:
        raise ValueError("give --workers or --scheduler, not both")
    with (
        config(device=device, threads=threads, memory_limit=memory_limit),
        local_cluster(workers) if workers else connect(scheduler) if scheduler else contextlib.nullcontext(),
    ):
        yield
