"""``coresift closeness``."""

import sys
import time
from pathlib import Path
from typing import Annotated, Any, cast

import typer

import coresift as cs
from coresift.cli import outputs, placement, plots, table_options
from coresift.cli.ranking import Directed, Measure, MeasureOption, measured, ranked, size_of
from coresift.cli.terminal import print_table, printable

SHOWN = 10


def _ranking(
    g: "cs.Graph", measure: Measure, direction: Any, best: int | None, samples: int | None, seed: int
) -> dict[str, Any]:
    """Return the table's columns, for at least the `best` vertices, or for all."""
    if samples:
        scores = cs.closeness(g, direction=direction, samples=samples, random_state=seed)
        return ranked(g.labels, scores, {"closeness": scores})
    if measure is Measure.closeness and best and best < g.n_vertices:
        labels, scores = cs.top_closeness(g, best, direction=direction)
        return ranked(labels, scores, {"closeness": scores})
    scores, columns = measured(
        measure, g.n_vertices, lambda: cs.farness(g, direction=direction), lambda: cs.harmonic(g, direction=direction)
    )
    return ranked(g.labels, scores, columns)


def closeness(
    file: Annotated[Path, typer.Argument(help="An edge list, or a METIS, Matrix Market, DIMACS or PACE file.")],
    top: Annotated[int | None, typer.Option(min=1, help="Keep the best N. Default: show 10, write all.")] = None,
    measure: MeasureOption = Measure.closeness,
    output: outputs.Output = None,
    plot: Annotated[Path | None, typer.Option(help="Draw the scores to .png, .svg or .pdf.")] = None,
    directed: Directed = None,
    direction: Annotated[str, typer.Option(metavar="in|out", help="Distances to a vertex, or from it.")] = "in",
    weighted: Annotated[bool, typer.Option("--weighted", help="Read the file's weights as lengths.")] = False,
    weight: Annotated[str | None, typer.Option(metavar="COLUMN", help="Read this column as lengths.")] = None,
    samples: Annotated[int | None, typer.Option(min=1, help="Estimate closeness from N searches.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="For --samples.")] = 0,
    source: table_options.End = None,
    target: table_options.End = None,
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
    """Rank a graph's vertices by closeness: exact and in hops, unless the options say otherwise."""
    import pyarrow as pa

    if samples and measure is not Measure.closeness:
        raise ValueError(f"--samples estimates closeness, not {measure.value}")
    outputs.check(file, output, plot)
    with placement.placed(device, threads, workers, scheduler, memory_limit):
        start = time.perf_counter()
        g = cs.read_graph(
            file,
            directed,
            weighted if weight is None else table_options.column(weight),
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
        best = None if plot or (output and not top) else top or SHOWN
        columns = _ranking(g, measure, direction.lower(), best, samples, seed)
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
    size = size_of(g) + ", weighted" * g.weighted + (f"; estimated from {samples:,} samples" if samples else "")
    print(f"{printable(file.name)}: {size}; read and ranked in {seconds:.2f} s", file=sys.stderr)
    print_table(shown)
