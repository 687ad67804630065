"""The options that say how to read a table."""

import enum
from typing import Annotated

import typer

FileFormat = enum.StrEnum("FileFormat", "table sets parquet npy")
DecimalMark = enum.StrEnum("DecimalMark", "point comma")
MetricName = enum.StrEnum("MetricName", "euclidean sqeuclidean manhattan cosine haversine hamming jaccard precomputed")

Columns = Annotated[
    str | None,
    typer.Option(metavar="LIST", help="Names, numbers from 0 or ranges, as x,y or 2-9. Default: those of numbers."),
]
Id = Annotated[str | None, typer.Option(metavar="COLUMN", help="The column that names each row.")]
End = Annotated[str | None, typer.Option(metavar="COLUMN", help="A name, or a number from 0.")]
Weight = Annotated[str | None, typer.Option(metavar="COLUMN", help="How much each row counts.")]
Group = Annotated[str | None, typer.Option(metavar="COLUMN", help="Each row's group, for --quota.")]
Quota = Annotated[int | None, typer.Option(min=1, help="The most picks from each group.")]
Selected = Annotated[
    str | None,
    typer.Option(metavar="LIST", help="Rows that are already chosen: ids with --id, or else numbers from 0."),
]
Metric = Annotated[MetricName | None, typer.Option(case_sensitive=False, help="Default: euclidean; jaccard for sets.")]
Format = Annotated[FileFormat | None, typer.Option(case_sensitive=False, help="Default: by the suffix and the rows.")]
Separator = Annotated[str | None, typer.Option(metavar="CHAR", help="Between fields. Default: as found.")]
Header = Annotated[bool | None, typer.Option(help="Whether the first row names the columns.")]
Comments = Annotated[bool | None, typer.Option(help="Whether lines that start with # or % are comments.")]
Decimal = Annotated[DecimalMark | None, typer.Option(case_sensitive=False, help="The decimal mark. Default: as found.")]
TextIds = Annotated[bool, typer.Option("--text-ids", help="Keep every id as text, as it stands.")]
Encoding = Annotated[str, typer.Option(metavar="NAME", help="Of the file's text.")]


def column(text: str | None) -> str | int | None:
    return int(text) if text and text.isdecimal() else text


def character(separator: str | None) -> str | None:
    return "\t" if separator in (r"\t", "tab") else separator


def mark(decimal: DecimalMark | None) -> str | None:
    return None if decimal is None else "." if decimal is DecimalMark.point else ","
