"""``coresift store``: loads, follows and queries a `GraphStore`."""

import contextlib
import enum
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

import coresift as cs
from coresift.cli import inputs, options, outputs, placement
from coresift.cli.groups import with_groups
from coresift.cli.stream import Extra, extra_column
from coresift.cli.terminal import print_rows, printable, say

Direction = enum.StrEnum("Direction", {"out": "out", "in": "in", "both": "both"})

Folder = Annotated[Path, typer.Argument(help="The store's folder.")]
Vertex = Annotated[str, typer.Argument(help="A vertex's id. Put -- before a negative one.")]
Way = Annotated[Direction, typer.Option(case_sensitive=False, help="Which way to follow edges.")]
Only = Annotated[str | None, typer.Option("--type", metavar="NAME", help="Only edges of this type. Default: all.")]
Type = Annotated[str | None, typer.Option("--type", metavar="NAME", help="The type of all these edges.")]
BothWays = Annotated[bool, typer.Option("--undirected", help="Write each edge in both directions.")]
Timeout = Annotated[float, typer.Option(min=0, metavar="SECONDS", help="How long to wait for another writer.")]


@contextlib.contextmanager
def _writing(folder: Path, timeout: float, memory_limit: str | None = None) -> Iterator["cs.GraphStore"]:
    from coresift.cli.stream.signals import terminating_as_ctrl_c
    from coresift.data.errors import InputError, Option

    with terminating_as_ctrl_c(), placement.Place("cpu", None, None, None, memory_limit).taken():
        try:
            store = cs.GraphStore(folder, timeout=timeout)
        except InputError as error:  # a command that only reads needs no option
            if error.option != "timeout":
                raise
            raise InputError(error.args[0], "; pass ", Option("timeout"), " to wait", file=error.file) from error
        with store:
            yield store


def _reading(folder: Path, output: Path | None = None) -> "cs.GraphStore":
    store = cs.GraphStore(folder, read_only=True)
    outputs.check([folder], output, None)
    return store


def _as_known(text: str | None, known: Any) -> Any:
    """Return an id or a type as the integer that it spells, if the store has that."""
    from coresift.data.ids import respelled

    number = None if text is None else respelled(text)
    return number if number is not None and number in known else text


def _show(output: Path | None, table: Any) -> None:
    outputs.write(output, lambda: table)
    if not output:
        print_rows(table)


def _show_vertices(output: Path | None, labels: Any, **columns: Any) -> None:
    from coresift.data.frames import to_frame

    _show(output, to_frame({"vertex": labels, **columns}, "pyarrow"))


def load(
    folder: Folder,
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Edges, adjacency lists or a graph format.")],
    *,
    source: options.Column = None,
    target: options.Column = None,
    weights: options.WeightOptions,
    edge_type: Type = None,
    type_column: Annotated[str | None, typer.Option(metavar="COLUMN", help="Holds each edge's type.")] = None,
    properties: Annotated[
        list[str] | None, typer.Option("--property", metavar="COLUMN", help="Keep this column. It can be repeated.")
    ] = None,
    undirected: BothWays = False,
    reading: options.FileOptions,
    timeout: Timeout = 0,
    memory_limit: placement.MemoryLimit = None,
) -> None:
    """Insert the edges of some files. The store is made if it is missing."""
    from coresift.data.pairs import UNREAD_WEIGHTS
    from coresift.io.store_loading import load_edges

    if edge_type is not None and type_column is not None:
        raise ValueError("give --type or --type-column, not both")
    inputs.files_in(files)  # a mistyped name should not leave an empty store
    start, kept = time.perf_counter(), [options.column(name) or 0 for name in properties or []]
    arguments = options.arguments(weights, reading) | {
        "source": options.column(source),
        "target": options.column(target),
    }
    with _writing(folder, timeout, memory_limit) as store:
        edge_type = _as_known(edge_type, store.types)
        count, notes = load_edges(store, files, edge_type, options.column(type_column), kept, undirected, **arguments)
    notes = [f"{note}; --weighted reads them" if note == UNREAD_WEIGHTS else note for note in notes]
    say(*notes, f"{folder}: {count:,} edges written in {time.perf_counter() - start:.2f} s")


def load_vertices(
    folder: Folder,
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="A table with a row for each vertex.")],
    *,
    id: Annotated[str | None, typer.Option(metavar="COLUMN", help="Holds the ids. Default: the first.")] = None,
    reading: options.FileOptions,
    timeout: Timeout = 0,
) -> None:
    """Set the vertices of a table, with its other columns as their properties."""
    from coresift.io import store_loading

    inputs.files_in(files)
    with _writing(folder, timeout) as store:
        count, notes = store_loading.load_vertices(store, files, options.column(id), **reading.arguments())
    say(*notes, f"{folder}: {count:,} vertices written")


def follow(
    folder: Folder,
    events: Annotated[
        list[Path] | None, typer.Argument(metavar="[EVENTS]...", help="Lines such as 'u v' or '- u v'. Default: -")
    ] = None,
    *,
    keep_following: Annotated[bool, typer.Option("--follow", "-f", help="Wait for the last file to grow.")] = False,
    source: options.Column = None,
    target: options.Column = None,
    op: Extra = None,
    time: Extra = None,
    edge_type: Type = None,
    undirected: BothWays = False,
    reading: options.FileOptions,
    timeout: Timeout = 0,
) -> None:
    """Insert and delete edges as they arrive on standard input. Each line of output counts the events that are safe."""
    from coresift.io.store_events import follow_events

    path = "-" if not events or events == [Path("-")] else events
    arguments = reading.arguments() | {"source": options.column(source), "target": options.column(target)}
    arguments |= {"op": extra_column(op), "time": extra_column(time), "follow": keep_following}
    with _writing(folder, timeout) as store:
        for count, notes in follow_events(store, path, _as_known(edge_type, store.types), undirected, **arguments):
            say(*notes)
            print(count, flush=True)


def neighbors(
    folder: Folder, vertex: Vertex, direction: Way = Direction.out, only: Only = None, output: outputs.Output = None
) -> None:
    """List the vertices that one has an edge to, or from."""
    with _reading(folder, output) as store:
        _show_vertices(output, store.neighbors(_as_known(vertex, store), direction.value, _as_known(only, store.types)))


def two_hop(
    folder: Folder, vertex: Vertex, direction: Way = Direction.out, only: Only = None, output: outputs.Output = None
) -> None:
    """List the friends of a vertex's friends, by how many friends lead to each."""
    with _reading(folder, output) as store:
        found = store.two_hop(_as_known(vertex, store), direction.value, _as_known(only, store.types))
    _show_vertices(output, found.labels, count=found.counts)


def path(folder: Folder, source: Vertex, target: Vertex, direction: Way = Direction.out, only: Only = None) -> None:
    """Print a path of fewest edges, one vertex a line. It is an error if there is none."""
    with _reading(folder) as store:
        ends = _as_known(source, store), _as_known(target, store)
        found = store.shortest_path(*ends, direction.value, _as_known(only, store.types))
    if found is None:
        raise ValueError(f"there is no path from {source} to {target}")
    print(*(printable(str(label)) for label in found), sep="\n")


def edges(
    folder: Folder,
    vertex: Annotated[str | None, typer.Argument(help="Only this vertex's edges.")] = None,
    other: Annotated[str | None, typer.Argument(help="Only those with this vertex at the other end.")] = None,
    direction: Way = Direction.out,
    only: Only = None,
    sample: Annotated[int | None, typer.Option(min=1, metavar="N", help="Draw so many at random.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="For --sample.")] = 0,
    output: outputs.Output = None,
) -> None:
    """List edges with their properties: all, those of a vertex, those between two, or a sample."""
    if sample and other is not None:
        raise ValueError("--sample takes one vertex at most")
    with _reading(folder, output) as store:
        which: tuple[Any, Any, Any] = _as_known(vertex, store), direction.value, _as_known(only, store.types)
        table = store.sample(sample, *which, random_state=seed) if sample else store.edges(*which)
    if other is not None:
        ends = zip(table["source"].to_pylist(), table["target"].to_pylist(), strict=True)
        table = table.filter([{str(u), str(v)} == {vertex, other} for u, v in ends]) if len(table) else table
    _show(output, table)


def vertices(
    folder: Folder,
    chosen: Annotated[list[str] | None, typer.Argument(metavar="[VERTEX]...", help="Default: all.")] = None,
    output: outputs.Output = None,
) -> None:
    """List vertices with their properties."""
    with _reading(folder, output) as store:
        _show(output, store.vertices([_as_known(vertex, store) for vertex in chosen] if chosen else None))


def info(folder: Folder) -> None:
    """Check every file, and describe what the store holds."""
    from coresift.kernels.memory import size_text

    with _reading(folder) as store:
        print(f"{store.n_vertices:,} vertices, {store.n_edges:,} edges, {size_text(store.nbytes)}")
        lists = {"types": list(map(str, store.types))}
        for of, schema in [("edge", store.edge_properties), ("vertex", store.vertex_properties)]:
            lists[f"{of} properties"] = [f"{name} ({kind})" for name, kind in schema.items()]
    for title, names in lists.items():
        print(printable(f"{title}: {', '.join(names) or 'none'}"))


def compact(folder: Folder, timeout: Timeout = 0) -> None:
    """Merge all edges into one run, which frees the space of deleted ones."""
    _reading(folder).close()  # so that a mistyped name makes no store
    with _writing(folder, timeout) as store:
        store.compact()


app = typer.Typer(help="Keep a graph in a folder that takes writes and answers queries.", rich_markup_mode=None)
for _command in (load, load_vertices, follow, neighbors, two_hop, path, edges, vertices, info, compact):
    app.command()(with_groups(_command))
