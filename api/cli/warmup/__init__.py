"""``coresift warmup``: compiles kernels ahead of their first use, by running small jobs."""

import enum
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

import coresift as cs
from coresift.cli import options
from coresift.cli.terminal import say

Subject = enum.StrEnum("Subject", "graphs rows ratings")


def warmup(
    subjects: Annotated[
        list[Subject] | None,
        typer.Argument(metavar="[graphs|rows|ratings]...", case_sensitive=False, help="Default: all."),
    ] = None,
    metric: Annotated[
        list[options.MetricName] | None, typer.Option(case_sensitive=False, help="For rows. May repeat. Default: all.")
    ] = None,
    factors: Annotated[
        list[int] | None, typer.Option(min=1, max=1024, help="Widths to train, beside the defaults. May repeat.")
    ] = None,
    model: Annotated[Path | None, typer.Option(metavar="FILE", help="Compile only what serves this model.")] = None,
    device: Annotated[str, typer.Option(metavar="NAME", help="cpu, cuda or cuda:N.")] = "cpu",
) -> None:
    """Compile kernels now, so that no later call waits for the compiler: for images and servers."""
    from coresift.cli.warmup import graphs, ratings, rows

    if model and (subjects or metric or factors):
        raise ValueError("--model takes no subjects, --metric or --factors")
    with tempfile.TemporaryDirectory() as name, cs.config(device=device), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the jobs are cut short
        folder, wanted = Path(name), subjects or list(Subject)
        jobs: dict[str, Callable[[], None]] = {"serving": lambda: ratings.serve(cs.load_model(model))} if model else {}
        if not model and Subject.graphs in wanted:
            jobs |= graphs.jobs(folder)
        if not model and Subject.rows in wanted:
            jobs |= rows.jobs([str(own) for own in metric or options.MetricName])
        if not model and Subject.ratings in wanted:
            jobs |= ratings.jobs(folder, factors or [])
        for title, job in jobs.items():
            start = time.perf_counter()
            job()
            say(f"{title}: {time.perf_counter() - start:.1f} s")
