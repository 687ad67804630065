"""The options that say how to read a graph or ratings, from a file or from shards."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

import coresift as cs
from coresift.cli import table_options
from coresift.cli.ranking import Directed
from coresift.cli.ranking import size_of as graph_size

GraphPath = Annotated[
    Path, typer.Argument(help="An edge list; a METIS, Matrix Market, DIMACS or PACE file; or a folder of shards.")
]
RatingPaths = Annotated[
    list[Path],
    typer.Argument(metavar="FILE...", help="Text, Parquet or Matrix Market; a folder or a pattern; or shards."),
]
_Column = Annotated[str | None, typer.Option(metavar="COLUMN", help="A name, or a number from 0. Default: as found.")]


@dataclasses.dataclass(frozen=True)
class TextOptions:
    separator: table_options.Separator = None
    header: table_options.Header = None
    comments: table_options.Comments = None
    text_ids: table_options.TextIds = False
    encoding: table_options.Encoding = "utf-8-sig"

    def arguments(self) -> dict[str, Any]:
        return vars(self) | {"separator": table_options.character(self.separator)}


@dataclasses.dataclass(frozen=True)
class EdgeOptions:
    directed: Directed = None
    source: table_options.End = None
    target: table_options.End = None
    format: Annotated[str | None, typer.Option(metavar="NAME", help="edges, parquet, metis, mtx or dimacs.")] = None

    def arguments(self, text: TextOptions, weights: "WeightOptions") -> dict[str, Any]:
        """Return those of `read_graph`."""
        ends = {"source": table_options.column(self.source), "target": table_options.column(self.target)}
        weight = weights.weighted if weights.weight is None else table_options.column(weights.weight)
        own = {"directed": self.directed, "weight": weight, "format": self.format and self.format.lower()}
        return text.arguments() | ends | own | {"text_ids": text.text_ids or None}


@dataclasses.dataclass(frozen=True)
class WeightOptions:
    weighted: Annotated[bool, typer.Option("--weighted", help="Read the file's weights.")] = False
    weight: Annotated[str | None, typer.Option(metavar="COLUMN", help="Read this column as weights.")] = None


@dataclasses.dataclass(frozen=True)
class RatingOptions:
    user: _Column = None
    item: _Column = None
    value: _Column = None
    time: _Column = None
    no_value: Annotated[bool, typer.Option("--no-value", help="Count each row as 1.")] = False
    no_time: Annotated[bool, typer.Option("--no-time", help="Read no times.")] = False
    decimal: table_options.Decimal = None

    def arguments(self, text: TextOptions) -> dict[str, Any]:
        """Return those of `read_ratings`."""
        columns = {role: table_options.column(getattr(self, role)) for role in ("user", "item", "value", "time")}
        for role, ignored in [("value", self.no_value), ("time", self.no_time)]:
            if ignored and columns[role] is not None:
                raise ValueError(f"give --{role} or --no-{role}, not both")
            columns[role] = False if ignored else columns[role]
        return text.arguments() | columns | {"decimal": table_options.mark(self.decimal)}


def changed(*groups: Any) -> dict[str, Any]:
    """Return the options that differ from their defaults."""
    pairs = [(field, getattr(group, field.name)) for group in groups for field in dataclasses.fields(group)]
    return {field.name: value for field, value in pairs if value != field.default}


def size_of(data: Any) -> str:
    """Describe a graph or ratings."""
    if hasattr(data, "n_ratings"):
        return f"{data.n_ratings:,} ratings, {data.n_users:,} users, {data.n_items:,} items"
    return graph_size(data) + ", weighted" * bool(data.weighted)


def holds_shards(path: Path) -> bool:
    from coresift.data.shards.folder import MANIFEST

    return (path / MANIFEST).exists()


def _shards(folder: Path, kind: str, *groups: Any) -> Any:
    if (shards := cs.open_shards(folder)).kind != kind:
        raise ValueError(f"{folder}: holds shards of the kind {shards.kind}, but this command takes {kind}")
    for name, value in changed(*groups).items():
        if name not in ("directed", "weighted") or value != getattr(shards, name):
            raise ValueError(
                f"{folder}: shards stay as they were read; give --{name.replace('_', '-')} to coresift shard"
            )
    return shards


def graph_in(path: Path, edges: EdgeOptions, text: TextOptions, weights: WeightOptions | None = None) -> Any:
    """Return a Graph or its shards, with at least one vertex."""
    weights = weights or WeightOptions()
    g = (
        _shards(path, "graph", edges, text, weights)
        if path.is_dir()
        else cs.read_graph(path, **edges.arguments(text, weights))
    )
    if not g.n_vertices:
        raise ValueError(f"{path}: has no edges")
    return g


@contextlib.contextmanager
def advice_as_options() -> Iterator[None]:
    """The advice of the ratings reader names Python's arguments."""
    try:
        yield
    except ValueError as error:
        raise ValueError(str(error).replace("value=False", "--no-value").replace("time=False", "--no-time")) from error


def rating_files(paths: list[Path]) -> list[Path]:
    from coresift.io.ratings.files import find_files

    if len(paths) == 1 and holds_shards(paths[0]):
        return list(paths[0].iterdir())
    return [file for group in find_files(paths) for file in group.files]


def ratings_in(paths: list[Path], columns: RatingOptions, text: TextOptions) -> tuple[Any, list[str], str]:
    """Return Ratings or their shards, with at least one rating; notes for the user; and the name of the values."""
    from coresift.io.ratings import ratings_files
    from coresift.io.ratings.gather import gather

    if len(paths) == 1 and holds_shards(paths[0]):
        found = (shards := _shards(paths[0], "ratings", columns, text)), list[str](), shards._value_name
    else:
        with advice_as_options():
            found = gather(*ratings_files(paths, **columns.arguments(text)))
    if not found[0].n_ratings:
        raise ValueError(f"{paths[0]}: has no ratings")
    return found
