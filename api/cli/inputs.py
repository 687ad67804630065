"""Reads a command's input: a graph, ratings or a table, from files or from shards."""

import contextlib
import csv
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import coresift as cs
from coresift.cli import options
from coresift.data.errors import InputError

if TYPE_CHECKING:
    from coresift.data.dataset import Dataset


def title_of(paths: list[Path]) -> str:
    first = paths[0].name or str(paths[0])
    return first if len(paths) == 1 else f"{first} and {len(paths) - 1:,} more"


def size_of(data: Any) -> str:
    """Describe a graph or ratings."""
    if hasattr(data, "n_ratings"):
        return f"{data.n_ratings:,} ratings, {data.n_users:,} users, {data.n_items:,} items"
    size = f"{data.n_vertices:,} vertices, {data.n_edges:,} edges, {'directed' if data.directed else 'undirected'}"
    return f"{size}, weighted" if getattr(data, "weighted", False) else size


def holds_shards(paths: list[Path]) -> bool:
    from coresift.data.shards.folder import MANIFEST

    return len(paths) == 1 and (paths[0] / MANIFEST).exists()


def holds_store(paths: list[Path]) -> bool:
    from coresift.data.store.catalog import CATALOG

    return len(paths) == 1 and (paths[0] / CATALOG).exists()


def files_in(paths: list[Path]) -> list[Path]:
    """Return the files that a command will read, so that it overwrites none of them."""
    from coresift.io.files import find_files

    return list(paths[0].iterdir()) if holds_shards(paths) or holds_store(paths) else find_files(paths)


def _shards(folder: Path, kind: str, *groups: Any) -> Any:
    shards = cs.open_shards(folder)
    if shards.kind != kind:
        raise ValueError(f"{folder}: holds shards of the kind {shards.kind}, but this command takes {kind}")
    for name, value in options.changed(*groups).items():
        if name == "largest_component":
            continue
        if name not in ("directed", "weighted") or value != getattr(shards, name):
            raise ValueError(
                f"{folder}: shards stay as they were read; give --{name.replace('_', '-')} to coresift shard"
            )
    return shards


def _snapshot(folder: Path, takes: tuple[str, ...], *groups: Any) -> Any:
    """Return a store as it is now. Of the options for files, only those that the command `takes` apply to it."""
    given = options.changed(*groups)
    for name in given.keys() - {*takes, "largest_component"}:
        raise ValueError(f"{folder}: is a store, to which --{name.replace('_', '-')} does not apply")
    with cs.GraphStore(folder, read_only=True) as store:
        weight = given.get("weight") or ("weight" if given.get("weighted") else "auto")
        return store.snapshot(weight=weight, directed=given.get("directed", True))


def _stored_ratings(folder: Path, *groups: Any) -> Any:
    arguments = options.arguments(*groups)
    snapshot = _snapshot(folder, ("value", "time", "no_value", "no_time"), *groups)
    return snapshot.to_ratings(arguments.get("value"), arguments.get("time"))


def _reader_arguments(paths: list[Path], *groups: Any) -> dict[str, Any]:
    from coresift.io.worker_files import are_for_workers

    return options.arguments(*groups) | {"on_workers": are_for_workers(files_in(paths))}


def graph_in(paths: list[Path], *groups: Any) -> tuple[Any, list[str]]:
    """Return a Graph or its shards, with at least one vertex, and the notes on how it was read."""
    from coresift.data.pairs import UNREAD_WEIGHTS
    from coresift.io.graphs import read_graph_with_notes

    if holds_shards(paths):
        graph, notes = _shards(paths[0], "graph", *groups), list[str]()
    elif holds_store(paths):
        graph, notes = _snapshot(paths[0], ("directed", "weight", "weighted"), *groups), []
    else:
        graph, notes = read_graph_with_notes(paths, **_reader_arguments(paths, *groups))
    if not graph.n_vertices:
        raise ValueError(f"{paths[0]}: has no edges")
    if UNREAD_WEIGHTS in notes:
        notes.remove(UNREAD_WEIGHTS)
        if any(isinstance(group, options.WeightOptions) for group in groups):
            notes.append(f"{UNREAD_WEIGHTS}; --weighted reads them")
    if options.changed(*groups).get("largest_component"):
        notes.append(f"took the largest component of {graph.n_vertices:,} vertices and {graph.n_edges:,} edges")
        graph = graph.largest_component()
    return graph, notes


def ratings_in(paths: list[Path], *groups: Any) -> tuple[Any, list[str]]:
    """Return Ratings or their shards, with at least one rating, and the notes on how they were read."""
    from coresift.io.ratings import read_ratings_with_notes

    if holds_shards(paths):
        ratings, notes = _shards(paths[0], "ratings", *groups), list[str]()
    elif holds_store(paths):
        ratings, notes = _stored_ratings(paths[0], *groups), []
    else:
        ratings, notes = read_ratings_with_notes(paths, **_reader_arguments(paths, *groups))
    if not ratings.n_ratings:
        raise ValueError(f"{paths[0]}: has no ratings")
    return ratings, notes


def leaves_rows_to_workers(asked: bool, gives_the_same: bool, plot: Path | None) -> bool:
    """Decide where a table's rows are read. Unless `asked`, they stay on the workers only if no result changes."""
    if asked and plot:
        raise ValueError("--plot needs the rows here, so it cannot go with --on-workers")
    return asked or (gives_the_same and not plot)


def selected_rows(data: "Dataset", listed: str | None) -> Any:
    """Return the rows that ``--selected`` lists. The ids are checked even if there is no list."""
    names = [name.strip() for row in csv.reader((listed or "").splitlines(), skipinitialspace=True) for name in row]
    if listed is None:
        data.labels("id")
        return None
    return data.find(names)


@contextlib.contextmanager
def naming_lines(data: "Dataset") -> Iterator[None]:
    """Make an error about a row name its place in the file."""
    try:
        yield
    except InputError as error:
        raise data.located(error) from error


def feature_names(data: "Dataset") -> list[str]:
    return [] if data.holds_sets else [str(data.table.name(i)) for i in data.used]
