"""``coresift betweenness`` and ``eccentricity``."""

from typing import Annotated, Any

import typer

import coresift as cs
from coresift.cli import options, outputs
from coresift.cli.passes import Plot, rank_vertices, run_on_graph
from coresift.cli.placement import Place
from coresift.cli.ranking import SHOWN, Top, best_first
from coresift.cli.terminal import print_table, say


def betweenness(
    files: options.GraphPaths,
    *,
    top: Top = None,
    output: outputs.Output = None,
    plot: Plot = None,
    of_edges: Annotated[bool, typer.Option("--edges", help="Rank the edges, and not the vertices.")] = False,
    samples: Annotated[int | None, typer.Option(min=1, help="Estimate from N searches.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="For --samples.")] = 0,
    edges: options.EdgeOptions,
    weights: options.WeightOptions,
    reading: options.FileOptions,
    place: Place,
) -> None:
    """Rank vertices or edges by the share of shortest paths through them. Weights are lengths."""
    import pyarrow as pa

    if of_edges and plot:
        raise ValueError("--plot draws vertices, so it cannot go with --edges")
    outputs.check(files, output, plot)
    g, scores = run_on_graph(
        files, place, [edges, weights, reading], lambda g: cs.betweenness(g, samples, edges=of_edges, random_state=seed)
    )
    if not of_edges:
        rank_vertices(files, g.labels, "betweenness", scores, top, output, plot)
        return
    best = best_first(scores, top or (len(scores) if output else SHOWN))
    source, target, _ = g.compact().edges()
    columns = {"source": source[best], "target": target[best], "betweenness": scores[best]}
    outputs.write(output, lambda: pa.table(columns))
    print_table({name: values[: top or SHOWN].tolist() for name, values in columns.items()}, ".6g")


def eccentricity(
    files: options.GraphPaths,
    *,
    top: Top = None,
    output: outputs.Output = None,
    plot: Plot = None,
    direction: Annotated[str, typer.Option(metavar="out|in", help="Distances from a vertex, or to it.")] = "out",
    edges: options.EdgeOptions,
    weights: options.WeightOptions,
    reading: options.FileOptions,
    place: Place,
) -> None:
    """Rank vertices by their distance to the farthest one that they reach. Weights are lengths."""
    way: Any = direction.lower()
    outputs.check(files, output, plot)
    g, found = run_on_graph(files, place, [edges, weights, reading], lambda g: cs.eccentricity(g, direction=way))
    say(f"from {found.min():.10g} up to the diameter, {found.max():.10g}")
    rank_vertices(files, g.labels, "eccentricity", found, top, output, plot)
