"""``coresift shard``."""

import enum
import sys
import time
from pathlib import Path
from typing import Annotated

import typer

import coresift as cs
from coresift.cli import inputs, placement
from coresift.cli.terminal import printable

Kind = enum.StrEnum("Kind", "graph ratings")


def shard(
    file: Annotated[Path, typer.Argument(help="A graph or ratings of any size. Ratings may be a folder or a pattern.")],
    folder: Annotated[Path, typer.Argument(help="A new folder, or one of earlier shards, which are replaced.")],
    *,
    kind: Annotated[Kind, typer.Option(case_sensitive=False, help="What the file holds.")] = Kind.graph,
    shards: Annotated[int | None, typer.Option(min=1, help="How many. Default: by the size and the memory.")] = None,
    edges: inputs.EdgeOptions,
    weights: inputs.WeightOptions,
    columns: inputs.RatingOptions,
    text: inputs.TextOptions,
    memory_limit: placement.MemoryLimit = None,
) -> None:
    """Sort a file into a folder of shards, which other commands take in its place, and stream from disk."""
    from coresift.cli.stream.signals import terminating_as_ctrl_c
    from coresift.kernels.memory import size_text

    is_graph, start = kind is Kind.graph, time.perf_counter()
    for name in inputs.changed(columns) if is_graph else inputs.changed(edges, weights):
        raise ValueError(
            f"--{name.replace('_', '-')} applies only to --kind {Kind.ratings if is_graph else Kind.graph}"
        )
    options = edges.arguments(text, weights) if is_graph else columns.arguments(text)
    with cs.config(memory_limit=memory_limit), inputs.advice_as_options(), terminating_as_ctrl_c():
        found = cs.shard(file, folder, "graph" if is_graph else "ratings", shards=shards, **options)
    size = f"{inputs.size_of(found)}; {found.n_shards:,} shard(s), {size_text(found.nbytes)}"
    print(printable(f"{folder}: {size}; written in {time.perf_counter() - start:.2f} s"), file=sys.stderr)
