"""``coresift pagerank``, ``components``, ``triangles`` and ``follow``: commands that pass over a graph's edges."""

import enum
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import coresift as cs
from coresift.cli import inputs, lists, options, outputs, plots
from coresift.cli.placement import HostPlace, Place
from coresift.cli.ranking import SHOWN, Top, best_first, ranked
from coresift.cli.terminal import print_table, say

Damping = Annotated[float, typer.Option(help="The chance of following an edge, rather than restarting.")]
FollowMethod = enum.StrEnum("FollowMethod", "auto pagerank salsa resource_allocation common_neighbors")
GroupsOutput = Annotated[
    Path | None, typer.Option("--output", "-o", help="Write each vertex's to .csv, .json or .parquet.")
]
Largest = Annotated[int, typer.Option(min=1, help="Show the N largest.")]
Plot = Annotated[Path | None, typer.Option(help="Draw the scores to .png, .svg or .pdf.")]


def run_on_graph(
    files: list[Path], place: Place | HostPlace, groups: list[Any], compute: Callable[[Any], Any]
) -> tuple[Any, Any]:
    """Read the graph with these groups of options. Return it and its result, and say how it was read."""
    with place.taken():
        start = time.perf_counter()
        g, notes = inputs.graph_in(files, *groups)
        found = compute(g)
    say(*notes, f"{inputs.title_of(files)}: {inputs.size_of(g)}; done in {time.perf_counter() - start:.2f} s")
    return g, found


def rank_vertices(
    files: list[Path], labels: Any, name: str, scores: Any, top: int | None, output: Path | None, plot: Path | None
) -> None:
    import pyarrow as pa

    columns = ranked(labels, scores, {name: scores}, None if plot or (output and not top) else top or SHOWN)
    shown = {title: values[: top or SHOWN].tolist() for title, values in columns.items()}
    outputs.write(
        output,
        lambda: pa.table(columns)[:top],
        plot,
        plots.of(plots.plot_ranking, inputs.title_of(files), name, shown["vertex"], columns[name]),
    )
    print_table(shown, ".6g")


def list_groups(labels: Any, name: str, numbers: Any, top: int, output: Path | None) -> None:
    """Write each vertex's group, and show the largest. They are numbered in the order of their first vertices."""
    import numpy as np
    import pyarrow as pa

    sizes = np.bincount(numbers)
    largest = best_first(sizes, top)
    outputs.write(output, lambda: pa.table({"vertex": labels, name: numbers, "size": sizes[numbers]}))
    firsts = labels[np.maximum.accumulate(numbers).searchsorted(largest)]
    print_table({name: largest.tolist(), "size": sizes[largest].tolist(), "first vertex": firsts.tolist()})


def pagerank(
    files: options.GraphPaths,
    *,
    top: Top = None,
    output: outputs.Output = None,
    plot: Plot = None,
    damping: Damping = 0.85,
    restart: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Restart here. May repeat. Default: anywhere.")
    ] = None,
    tol: Annotated[float, typer.Option(help="A bound on the sum of all errors.")] = 1e-6,
    edges: options.EdgeOptions,
    weights: options.WeightOptions,
    reading: options.FileOptions,
    place: Place,
) -> None:
    """Rank a graph's vertices by PageRank. Weights are strengths."""

    def compute(g: Any) -> Any:
        start = set(g.labels[lists.indices_of(restart, g.labels, "--restart")].tolist()) if restart else None
        return cs.pagerank(g, damping=damping, personalization=start, tol=tol)

    outputs.check(files, output, plot)
    g, scores = run_on_graph(files, place, [edges, weights, reading], compute)
    rank_vertices(files, g.labels, "pagerank", scores, top, output, plot)


def triangles(
    files: options.GraphPaths,
    *,
    top: Top = None,
    output: outputs.Output = None,
    plot: Plot = None,
    edges: options.EdgeOptions,
    reading: options.FileOptions,
    place: Place,
) -> None:
    """Count the triangles of a graph, and those at each vertex."""
    outputs.check(files, output, plot)
    g, counts = run_on_graph(files, place, [edges, reading], cs.triangles)
    say(f"{counts.sum() // 3:,} triangle(s)")
    rank_vertices(files, g.labels, "triangles", counts, top, output, plot)


def components(
    files: options.GraphPaths,
    *,
    top: Largest = SHOWN,
    output: GroupsOutput = None,
    method: Annotated[
        Literal["auto", "union_find", "stars", "stars_table", "async"],
        typer.Option(help="All give the same components. auto takes union_find if all vertices fit in memory."),
    ] = "auto",
    edges: options.EdgeOptions,
    reading: options.FileOptions,
    place: Place,
) -> None:
    """Find a graph's connected components. Edges count in both directions."""
    outputs.check(files, output, None)
    g, numbers = run_on_graph(files, place, [edges, reading], lambda g: cs.connected_components(g, method))
    list_groups(g.labels, "component", numbers, top, output)
    say(f"{numbers.max() + 1:,} component(s)")


def follow(
    files: options.GraphPaths,
    *,
    user: Annotated[list[str] | None, typer.Option(metavar="ID", help="Recommend to this vertex. May repeat.")] = None,
    everyone: Annotated[bool, typer.Option("--all", help="Recommend to every vertex.")] = False,
    k: Annotated[int, typer.Option("-k", "-n", min=1, help="How many for each.")] = 10,
    output: outputs.Output = None,
    method: Annotated[FollowMethod, typer.Option(help="auto takes the one that suits the graph.")] = FollowMethod.auto,
    walks: Annotated[int | None, typer.Option(min=1, help="For pagerank: from each user. Default: 10,000.")] = None,
    damping: Annotated[
        float | None, typer.Option(help="For pagerank: the chance of following an edge. Default: 0.85.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="For the walks.")] = 0,
    edges: options.EdgeOptions,
    weights: options.WeightOptions,
    reading: options.FileOptions,
    place: Place,
) -> None:
    """List whom a user should follow. Give --directed for followers. A new user gets the popular vertices."""

    def compute(g: Any) -> Any:
        users, size = lists.as_ids(user, g.labels) if user else g.labels, min(k, max(g.n_vertices, 1))
        return cs.who_to_follow(g, users, size, method=method.value, walks=walks, damping=damping, random_state=seed)

    if bool(user) == everyone:
        raise ValueError("give one of --user and --all")
    outputs.check(files, output, None)
    g, found = run_on_graph(files, place, [edges, weights, reading], compute)
    notes = lists.note_on(found, g._index.find(found.queries) < 0, "not in the graph, so these are popular vertices")
    lists.show(found, notes + lists.note_on(found, found.lengths == 0, "reaches no one new"), output, everyone)
