"""``coresift communities``, ``cores``, ``strong-components`` and ``forest``: the commands of the vertex programs."""

from typing import Annotated

import typer

import coresift as cs
from coresift.cli import options, outputs
from coresift.cli.passes import GroupsOutput, Largest, Plot, list_groups, rank_vertices, run_on_graph
from coresift.cli.placement import HostPlace
from coresift.cli.ranking import SHOWN, Top
from coresift.cli.terminal import print_table, say


def communities(
    files: options.GraphPaths,
    *,
    top: Largest = SHOWN,
    output: GroupsOutput = None,
    seed: Annotated[int, typer.Option(min=0, help="For ties between labels.")] = 0,
    edges: options.EdgeOptions,
    weights: options.WeightOptions,
    reading: options.FileOptions,
    place: HostPlace,
) -> None:
    """Find a graph's communities by label propagation. Weights are strengths."""
    outputs.check(files, output, None)
    groups = [edges, weights, reading]
    g, numbers = run_on_graph(files, place, groups, lambda g: cs.label_propagation(g, random_state=seed))
    list_groups(g.labels, "community", numbers, top, output)
    say(f"{numbers.max() + 1:,} {'communities' if numbers.any() else 'community'}")


def cores(
    files: options.GraphPaths,
    *,
    top: Top = None,
    output: outputs.Output = None,
    plot: Plot = None,
    edges: options.EdgeOptions,
    reading: options.FileOptions,
    place: HostPlace,
) -> None:
    """Rank a graph's vertices by their core numbers."""
    outputs.check(files, output, plot)
    g, numbers = run_on_graph(files, place, [edges, reading], cs.core_numbers)
    say(f"the innermost core is the {numbers.max():,}-core, of {(numbers == numbers.max()).sum():,} vertices")
    rank_vertices(files, g.labels, "core", numbers, top, output, plot)


def strong_components(
    files: options.GraphPaths,
    *,
    top: Largest = SHOWN,
    output: GroupsOutput = None,
    edges: options.EdgeOptions,
    reading: options.FileOptions,
    place: HostPlace,
) -> None:
    """Find a directed graph's strong components. Give --directed, unless the file says so itself."""
    outputs.check(files, output, None)
    g, numbers = run_on_graph(files, place, [edges, reading], cs.strong_components)
    list_groups(g.labels, "component", numbers, top, output)
    caveat = "" if g.directed else "; the graph was read without --directed, so each edge leads both ways"
    say(f"{numbers.max() + 1:,} strong component(s){caveat}")


def forest(
    files: options.GraphPaths,
    *,
    maximum: Annotated[bool, typer.Option("--maximum", help="Find the greatest total weight, not the least.")] = False,
    top: Annotated[int, typer.Option(min=1, help="Show the first N edges.")] = SHOWN,
    output: outputs.Output = None,
    edges: options.EdgeOptions,
    weights: options.WeightOptions,
    reading: options.FileOptions,
    place: HostPlace,
) -> None:
    """Find a minimum spanning forest of a graph. Edges count in both directions."""
    outputs.check(files, output, None)
    _, found = run_on_graph(files, place, [edges, weights, reading], lambda g: cs.spanning_forest(g, maximum=maximum))
    table = found.to_edge_frame("pyarrow")
    outputs.write(output, lambda: table)
    total = f", of total weight {table['weight'].to_numpy().sum():.12g}" if found.weighted else ""
    say(f"{found.n_vertices - found.n_edges:,} tree(s) with {found.n_edges:,} edge(s){total}")
    print_table(table[:top].to_pydict(), ".6g")
