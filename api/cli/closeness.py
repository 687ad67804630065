"""``coresift closeness``."""

import enum
import sys
import time
from pathlib import Path
from typing import Annotated, Any, cast

import typer

import coresift as cs
from coresift.cli import outputs, placement, plots, table_options
from coresift.cli.terminal import print_table, printable

SHOWN = 10


class Measure(enum.StrEnum):
    closeness = "closeness"
    harmonic = "harmonic"
    farness = "farness"


def _ranking(g: "cs.Graph", measure: Measure, direction: Any) -> dict[str, Any]:
    """Return the table's columns, best vertex first. Equal scores keep the order of the labels."""
    import numpy as np

    columns: dict[str, Any]
    if measure is Measure.harmonic:
        scores = cs.harmonic(g, direction=direction)
        columns = {"harmonic": scores}
    else:
        # Farness is ranked as closeness is: alone, it would put isolated vertices first.
        sums = cs.farness(g, direction=direction)
        scores = sums.closeness(g.n_vertices)
        columns = (
            {"farness": sums.total, "reached": sums.reached} if measure is Measure.farness else {"closeness": scores}
        )
    order = np.argsort(-scores, kind="stable")
    return {"rank": np.arange(1, len(order) + 1)} | {
        name: values[order] for name, values in {"vertex": g.labels, **columns}.items()
    }


def closeness(
    file: Annotated[Path, typer.Argument(help="An edge list, or a METIS, Matrix Market, DIMACS or PACE file.")],
    top: Annotated[int | None, typer.Option(min=1, help="Keep the best N. Default: show 10, write all.")] = None,
    measure: Annotated[Measure, typer.Option(case_sensitive=False, help="What to compute.")] = Measure.closeness,
    output: outputs.Output = None,
    plot: Annotated[Path | None, typer.Option(help="Draw the scores to .png, .svg or .pdf.")] = None,
    directed: Annotated[
        bool | None, typer.Option("--directed/--undirected", help="Default: as the format says.")
    ] = None,
    direction: Annotated[str, typer.Option(metavar="in|out", help="Distances to a vertex, or from it.")] = "in",
    source: Annotated[str | None, typer.Option(metavar="COLUMN", help="A name, or a number from 0.")] = None,
    target: Annotated[str | None, typer.Option(metavar="COLUMN", help="A name, or a number from 0.")] = None,
    format: Annotated[str | None, typer.Option(metavar="NAME", help="edges, parquet, metis, mtx or dimacs.")] = None,
    separator: table_options.Separator = None,
    header: table_options.Header = None,
    comments: table_options.Comments = None,
    text_ids: table_options.TextIds = False,
    encoding: table_options.Encoding = "utf-8-sig",
    device: placement.Device = "auto",
    threads: placement.Threads = None,
    workers: placement.Workers = None,
    scheduler: placement.Scheduler = None,
    memory_limit: placement.MemoryLimit = None,
) -> None:
    """Rank a graph's vertices by exact closeness, in hops."""
    import pyarrow as pa

    outputs.check(file, output, plot)
    with placement.placed(device, threads, workers, scheduler, memory_limit):
        start = time.perf_counter()
        g = cs.read_graph(
            file,
            directed,
            source=table_options.column(source),
            target=table_options.column(target),
            format=cast(Any, format and format.lower()),
            separator=table_options.character(separator),
            header=header,
            comments=comments,
            text_ids=text_ids or None,
            encoding=encoding,
        )
        if not g.n_vertices:
            raise ValueError(f"{file}: has no edges")
        columns = _ranking(g, measure, direction.lower())
        seconds = time.perf_counter() - start

    shown = {name: values[: top or SHOWN].tolist() for name, values in columns.items()}
    outputs.write(
        output,
        lambda: pa.table(columns)[:top],
        plot,
        lambda picture, path: plots.plot_ranking(
            picture, path, file.name, measure.value, shown["vertex"], columns[measure.value]
        ),
    )
    kind = "directed" if g.directed else "undirected"
    size = f"{g.n_vertices:,} vertices, {g.n_edges:,} edges, {kind}"
    print(f"{printable(file.name)}: {size}; read and ranked in {seconds:.2f} s", file=sys.stderr)
    print_table(shown)
