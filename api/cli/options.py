"""The options that commands share, in groups: how to read files, and which columns hold what."""

import dataclasses
import enum
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from coresift.data.errors import Option

DecimalMark = enum.StrEnum("DecimalMark", "point comma")
MetricName = enum.StrEnum("MetricName", "euclidean sqeuclidean manhattan cosine haversine hamming jaccard precomputed")

_PATHS = "; a folder or a pattern of such"
GraphPaths = Annotated[
    list[Path], typer.Argument(metavar="FILE...", help=f"Edges, adjacency lists or a graph format{_PATHS}; or shards.")
]
RatingPaths = Annotated[
    list[Path], typer.Argument(metavar="FILE...", help=f"A table, each user's items or a matrix{_PATHS}; or shards.")
]
TablePaths = Annotated[
    list[Path], typer.Argument(metavar="FILE...", help=f"A table, vectors or one set a line{_PATHS}.")
]

Column = Annotated[str | None, typer.Option(metavar="COLUMN", help="A name, or a number from 0. Default: as found.")]
Columns = Annotated[
    str | None,
    typer.Option(metavar="LIST", help="Names, numbers from 0 or ranges, as x,y or 2-9. Default: those of numbers."),
]
Id = Annotated[str | None, typer.Option(metavar="COLUMN", help="The column that names each row.")]
Weight = Annotated[str | None, typer.Option(metavar="COLUMN", help="How much each row counts.")]
Group = Annotated[str | None, typer.Option(metavar="COLUMN", help="Each row's group, for --quota.")]
Quota = Annotated[
    str | None, typer.Option(metavar="N|proportional|equal", help="The most picks from each group, or their shares.")
]
Selected = Annotated[
    str | None,
    typer.Option(metavar="LIST", help="Rows that are already chosen: ids with --id, or else numbers from 0."),
]
Metric = Annotated[MetricName | None, typer.Option(case_sensitive=False, help="Default: euclidean; jaccard for sets.")]
Directed = Annotated[
    bool | None, typer.Option("--directed/--undirected", help="Default: as the file declares, or else undirected.")
]

# Arguments of the library whose flags have other names, and flags that stand for a value
_FLAGS = {"n_clusters": "-k", "k": "-k", "sample_weight": "--weight", "weights": "--weight", "costs": "--cost"}
_FLAGS |= {"groups": "--group", "quotas": "--quota", "min_quotas": "--min-quota", "random_state": "--seed"}
_FLAGS_WITH_VALUES = {
    ("directed", False): "--undirected",
    ("weight", True): "--weighted",
    ("op", False): "--op none",
    ("decimal", "."): "--decimal point",
    ("decimal", ","): "--decimal comma",
    ("separator", "\t"): "--separator tab",
}


def as_flag(option: Option) -> str:
    """Spell an argument that an error names as the command line has it."""
    name, value = option
    flag = _FLAGS.get(name, "--" + name.replace("_", "-"))
    if isinstance(value, bool | str) and (name, value) in _FLAGS_WITH_VALUES:
        return _FLAGS_WITH_VALUES[name, value]
    if value is ... or value is True:
        return flag
    return f"--no-{flag[2:]}" if value is False else f"{flag} {shlex.quote(str(value))}"


def quota_of(text: str | None) -> str | int | None:
    if text is None or text.lower() in ("proportional", "equal"):
        return text and text.lower()
    if not text.isdecimal() or not int(text):
        raise ValueError(f"--quota must be a positive number, proportional or equal, not {text!r}")
    return int(text)


def column(text: str | None) -> str | int | None:
    return int(text) if text and text.isdecimal() else text


def column_or_none(text: str | None, is_ignored: bool, role: str) -> str | int | bool | None:
    """Return the choice for a role that a flag such as ``--no-time`` can do without."""
    if is_ignored and text is not None:
        raise ValueError(f"give --{role} or --no-{role}, not both")
    return False if is_ignored else column(text)


@dataclasses.dataclass(frozen=True)
class FileOptions:
    """The keywords of `coresift.read_table`."""

    format: Annotated[
        str | None, typer.Option(metavar="NAME", help="Such as table, lists, matrix or metis. Default: as found.")
    ] = None
    separator: Annotated[str | None, typer.Option(metavar="TEXT", help="Between fields. Default: as found.")] = None
    header: Annotated[bool | None, typer.Option(help="Whether a row names the columns. Default: as found.")] = None
    comments: Annotated[bool | None, typer.Option(help="Whether lines that start with # or % are comments.")] = None
    decimal: Annotated[DecimalMark | None, typer.Option(case_sensitive=False, help="Default: as found.")] = None
    time_format: Annotated[str | None, typer.Option(metavar="FORMAT", help="Of dates, such as %d/%m/%Y.")] = None
    encoding: Annotated[str, typer.Option(metavar="NAME", help="Of the file's text.")] = "utf-8-sig"
    member: Annotated[str | None, typer.Option(metavar="NAME", help="The sheet, array or zipped file to read.")] = None
    text_ids: Annotated[bool, typer.Option("--text-ids", help="Keep every id as text, as it stands.")] = False
    skip_missing: Annotated[bool, typer.Option("--skip-missing", help="Skip edges or ratings without an id.")] = False

    def arguments(self) -> dict[str, Any]:
        separator = "\t" if self.separator in (r"\t", "tab") else self.separator
        decimal = self.decimal and ("." if self.decimal is DecimalMark.point else ",")
        return vars(self) | {"format": self.format and self.format.lower(), "separator": separator, "decimal": decimal}


@dataclasses.dataclass(frozen=True)
class EdgeOptions:
    directed: Directed = None
    source: Column = None
    target: Column = None
    largest_component: Annotated[
        bool, typer.Option("--largest-component", help="Use only the component with most vertices.")
    ] = False

    def arguments(self) -> dict[str, Any]:
        return {"directed": self.directed, "source": column(self.source), "target": column(self.target)}


@dataclasses.dataclass(frozen=True)
class WeightOptions:
    weighted: Annotated[bool, typer.Option("--weighted", help="Read the file's weights.")] = False
    weight: Annotated[str | None, typer.Option(metavar="COLUMN", help="Read this column as weights.")] = None

    def arguments(self) -> dict[str, Any]:
        return {"weight": self.weighted if self.weight is None else column(self.weight)}


@dataclasses.dataclass(frozen=True)
class RatingOptions:
    user: Column = None
    item: Column = None
    value: Column = None
    time: Column = None
    no_value: Annotated[bool, typer.Option("--no-value", help="Count each row as 1.")] = False
    no_time: Annotated[bool, typer.Option("--no-time", help="Read no times.")] = False

    def arguments(self) -> dict[str, Any]:
        return {
            "user": column(self.user),
            "item": column(self.item),
            "value": column_or_none(self.value, self.no_value, "value"),
            "time": column_or_none(self.time, self.no_time, "time"),
        }


def arguments(*groups: Any) -> dict[str, Any]:
    """Return the keywords that groups of options stand for."""
    return {name: value for group in groups for name, value in group.arguments().items()}


def changed(*groups: Any) -> dict[str, Any]:
    """Return the options that differ from their defaults."""
    pairs = [(field, getattr(group, field.name)) for group in groups for field in dataclasses.fields(group)]
    return {field.name: value for field, value in pairs if value != field.default}
