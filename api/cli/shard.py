"""``coresift shard``."""

import enum
import tempfile
import time
from pathlib import Path
from typing import Annotated, Any

import typer

from coresift.cli import inputs, options, placement
from coresift.cli.terminal import say

Kind = enum.StrEnum("Kind", "graph ratings")


def shard(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="A graph or ratings of any size.")],
    folder: Annotated[Path, typer.Argument(help="A new folder, or one of earlier shards, which are replaced.")],
    *,
    kind: Annotated[Kind, typer.Option(case_sensitive=False, help="What the file holds.")] = Kind.graph,
    shards: Annotated[int | None, typer.Option(min=1, help="How many. Default: by the size and the memory.")] = None,
    edges: options.EdgeOptions,
    weights: options.WeightOptions,
    columns: options.RatingOptions,
    reading: options.FileOptions,
    workers: placement.Workers = None,
    scheduler: placement.Scheduler = None,
    memory_limit: placement.MemoryLimit = None,
) -> None:
    """Sort files into a folder of shards, which other commands take in its place, and stream from disk."""
    from coresift.cli.stream.signals import terminating_as_ctrl_c
    from coresift.io.shards import shard_with_notes
    from coresift.kernels.memory import size_text

    is_graph, start = kind is Kind.graph, time.perf_counter()
    for name in options.changed(columns) if is_graph else options.changed(edges, weights):
        raise ValueError(
            f"--{name.replace('_', '-')} applies only to --kind {Kind.ratings if is_graph else Kind.graph}"
        )
    groups = [edges, weights, reading] if is_graph else [columns, reading]
    arguments = options.arguments(*groups)
    place = placement.Place("cpu", None, workers, scheduler, memory_limit)
    with terminating_as_ctrl_c(), place.taken():
        if inputs.holds_store(files):
            stored, notes = (inputs.graph_in if is_graph else inputs.ratings_in)(files, *groups)
            found, _ = shard_with_notes(stored, folder, kind.value, shards=shards)
        elif edges.largest_component:
            with tempfile.TemporaryDirectory(prefix=".coresift-", dir=folder.absolute().parent) as scratch:
                whole: Any
                whole, notes = shard_with_notes(files, Path(scratch, "whole"), kind.value, **arguments)
                found, _ = shard_with_notes(whole.largest_component(), folder, kind.value, shards=shards)
        else:
            found, notes = shard_with_notes(files, folder, kind.value, shards=shards, **arguments)
    size = f"{inputs.size_of(found)}; {found.n_shards:,} shard(s), {size_text(found.nbytes)}"
    say(*notes, f"{folder}: {size}; written in {time.perf_counter() - start:.2f} s")
