"""``coresift diversify``."""

import enum
import sys
import time
from pathlib import Path
from typing import Annotated

import typer

import coresift as cs
from coresift.cli import outputs, placement, plots, table_options
from coresift.cli.terminal import print_rows, printable

Method = enum.StrEnum("Method", "direct coreset")


def diversify(
    file: Annotated[Path, typer.Argument(help="A table in text, Parquet or .npy, or a file with one set a line.")],
    k: Annotated[int, typer.Option("-k", min=1, help="How many rows to choose.")],
    columns: table_options.Columns = None,
    id: table_options.Id = None,
    output: outputs.Output = None,
    plot: Annotated[Path | None, typer.Option(help="Draw the picks over the data to .png, .svg or .pdf.")] = None,
    objective: Annotated[
        str, typer.Option(metavar="max-min|max-sum", help="The least distance between two picks, or the sum of all.")
    ] = "max-min",
    metric: table_options.Metric = None,
    relevance: Annotated[str | None, typer.Option(metavar="COLUMN", help="What a pick adds to max-sum.")] = None,
    group: table_options.Group = None,
    quota: table_options.Quota = None,
    selected: table_options.Selected = None,
    effort: Annotated[int | None, typer.Option(min=0, help="Steps of search. Default: by the size.")] = None,
    method: Annotated[Method, typer.Option(case_sensitive=False, help="coreset works in parts.")] = Method.direct,
    parts: Annotated[int | None, typer.Option(min=1, help="For --method coreset. Default: by the size.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="For the search.")] = 0,
    format: table_options.Format = None,
    separator: table_options.Separator = None,
    header: table_options.Header = None,
    comments: table_options.Comments = None,
    decimal: table_options.Decimal = None,
    encoding: table_options.Encoding = "utf-8-sig",
    *,
    place: placement.Place,
) -> None:
    """Choose rows of a table that are far apart."""
    import numpy as np

    from coresift.cli.dataset import read_dataset
    from coresift.io.tables.layout import Layout

    if (goal := objective.lower().replace("-", "_")) not in ("max_min", "max_sum"):
        raise ValueError(f"--objective must be max-min or max-sum, not {objective!r}")
    if (group is None) != (quota is None):
        raise ValueError("--group and --quota need each other")
    if relevance is not None and goal != "max_sum":
        raise ValueError("--relevance needs --objective max-sum")
    if parts and method is not Method.coreset:
        raise ValueError("--parts needs --method coreset")
    outputs.check(file, output, plot)
    layout = Layout(table_options.character(separator), header, comments, table_options.mark(decimal), encoding)

    with place.taken():
        start = time.perf_counter()
        data = read_dataset(
            file, format, layout, columns, {"--id": id, "--group": group, "--relevance": relevance}, metric
        )
        distance, before = str(metric or ("jaccard" if data.holds_sets else "euclidean")), data.find(selected)
        groups, scores = data.groups(), data.amounts("--relevance", signed=True)
        with data.naming_lines():
            chosen = cs.diversify(
                data.matrix,
                k,
                goal,
                distance,
                method=method.value,
                effort=effort,
                selected=before,
                groups=groups,
                quotas=quota,
                relevance=scores,
                parts=parts,
                random_state=seed,
            )
        seconds = time.perf_counter() - start

    rows, unit = data.rows(chosen.indices, {"row": chosen.indices}), " km" * (distance == "haversine")
    names = [] if data.holds_sets else [data.table.names[i] for i in data.used]
    everyone = chosen.indices if before is None else np.append(before, chosen.indices)
    outputs.write(
        output,
        lambda: rows,
        plot,
        lambda picture, path: plots.plot_picks(picture, path, file.name, data.matrix, everyone, distance, names),
    )
    measure = "least distance" if goal == "max_min" else "sum of distances" + " and relevance" * (scores is not None)
    summary = f"{file.name}: {data.size()}; chose {k:,}: {measure} {chosen.value:.10g}{unit}; {seconds:.2f} s"
    for line in [*data.notes(), summary]:
        print(printable(line), file=sys.stderr)
    print_rows(rows)
