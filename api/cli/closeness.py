"""``coresift closeness``."""

import time
from pathlib import Path
from typing import Annotated, Any

import typer

import coresift as cs
from coresift.cli import inputs, options, outputs, placement, plots
from coresift.cli.ranking import SHOWN, Measure, MeasureOption, Top, measured, ranked
from coresift.cli.terminal import print_table, say


def _ranking(
    g: "cs.Graph",
    measure: Measure,
    direction: Any,
    cutoff: float | None,
    best: int | None,
    samples: int | None,
    seed: int,
) -> dict[str, Any]:
    """Return the table's columns, for at least the `best` vertices, or for all."""
    if samples:
        scores = cs.closeness(g, direction=direction, cutoff=cutoff, samples=samples, random_state=seed)
        return ranked(g.labels, scores, {"closeness": scores})
    if measure is Measure.closeness and best and best < g.n_vertices and cutoff is None:
        labels, scores = cs.top_closeness(g, best, direction=direction)
        return ranked(labels, scores, {"closeness": scores})
    scores, columns = measured(
        measure,
        g.n_vertices,
        lambda: cs.farness(g, direction=direction, cutoff=cutoff),
        lambda: cs.harmonic(g, direction=direction, cutoff=cutoff),
    )
    return ranked(g.labels, scores, columns)


def closeness(
    files: options.GraphPaths,
    *,
    top: Top = None,
    measure: MeasureOption = Measure.closeness,
    output: outputs.Output = None,
    plot: Annotated[Path | None, typer.Option(help="Draw the scores to .png, .svg or .pdf.")] = None,
    direction: Annotated[str, typer.Option(metavar="in|out", help="Distances to a vertex, or from it.")] = "in",
    cutoff: Annotated[float | None, typer.Option(min=0, help="Count only the vertices within this distance.")] = None,
    samples: Annotated[int | None, typer.Option(min=1, help="Estimate closeness from N searches.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="For --samples.")] = 0,
    edges: options.EdgeOptions,
    weights: options.WeightOptions,
    reading: options.FileOptions,
    place: placement.Place,
) -> None:
    """Rank a graph's vertices by closeness: exact, and in hops unless weights are read as lengths."""
    import pyarrow as pa

    if samples and measure is not Measure.closeness:
        raise ValueError(f"--samples estimates closeness, not {measure.value}")
    outputs.check(files, output, plot)
    with place.taken():
        start = time.perf_counter()
        g, notes = inputs.graph_in(files, edges, weights, reading)
        g = g.compact()
        best = None if plot or (output and not top) else top or SHOWN
        columns = _ranking(g, measure, direction.lower(), cutoff, best, samples, seed)
        seconds = time.perf_counter() - start

    shown = {name: values[: top or SHOWN].tolist() for name, values in columns.items()}
    outputs.write(
        output,
        lambda: pa.table(columns)[:top],
        plot,
        plots.of(plots.plot_ranking, inputs.title_of(files), measure.value, shown["vertex"], columns[measure.value]),
    )
    size = inputs.size_of(g) + (f"; estimated from {samples:,} samples" if samples else "")
    size += "" if cutoff is None else f"; within a distance of {cutoff:,g}"
    say(*notes, f"{inputs.title_of(files)}: {size}; read and ranked in {seconds:.2f} s")
    print_table(shown, "#.6g" if g.weighted and measure is not Measure.farness else ".6f")  # scores may be tiny
