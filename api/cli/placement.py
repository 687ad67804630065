"""The options that say where a command runs."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Annotated

import typer

Workers = Annotated[int | None, typer.Option(min=1, help="Start this many Dask workers on this machine.")]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Use the workers of this Dask scheduler.")]
OnWorkers = Annotated[
    bool, typer.Option("--on-workers", help="Leave Parquet rows to the workers. The result then depends on the files.")
]
Threads = Annotated[int | None, typer.Option(min=1, help="CPU threads. Default: all cores.")]
MemoryLimit = Annotated[str | None, typer.Option(metavar="SIZE", help="Such as 8GB. Default: what is free.")]


@dataclasses.dataclass(frozen=True)
class Place:
    device: Annotated[str, typer.Option(metavar="NAME", help="auto, cpu, cuda or cuda:N.")] = "auto"
    threads: Threads = None
    workers: Workers = None
    scheduler: Scheduler = None
    memory_limit: MemoryLimit = None

    @contextlib.contextmanager
    def taken(self) -> Iterator[None]:
        from coresift.dispatch.cluster import connect, local_cluster
        from coresift.dispatch.settings import config

        workers, scheduler = self.workers, self.scheduler
        if workers and scheduler:
            raise ValueError("give --workers or --scheduler, not both")
        with (
            config(device=self.device, threads=self.threads, memory_limit=self.memory_limit),
            local_cluster(workers) if workers else connect(scheduler) if scheduler else contextlib.nullcontext(),
        ):
            yield


@dataclasses.dataclass(frozen=True)
class HostPlace:
    """For a command that runs only on this process's CPU threads."""

    threads: Threads = None
    memory_limit: MemoryLimit = None

    def taken(self) -> contextlib.AbstractContextManager[None]:
        return Place(threads=self.threads, memory_limit=self.memory_limit).taken()
