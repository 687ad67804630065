"""``coresift diversify``."""

import enum
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import coresift as cs
from coresift.cli import inputs, options, outputs, placement, plots, streaming
from coresift.cli.terminal import print_rows, say

if TYPE_CHECKING:
    from coresift.data.dataset import Dataset

Method = enum.StrEnum("Method", "direct coreset stream")


def diversify(
    files: options.TablePaths,
    k: Annotated[int, typer.Option("-k", min=1, help="How many rows to choose.")],
    columns: options.Columns = None,
    id: options.Id = None,
    output: outputs.Output = None,
    plot: Annotated[Path | None, typer.Option(help="Draw the picks over the data to .png, .svg or .pdf.")] = None,
    objective: Annotated[
        str, typer.Option(metavar="max-min|max-sum", help="The least distance between two picks, or the sum of all.")
    ] = "max-min",
    metric: options.Metric = None,
    relevance: Annotated[str | None, typer.Option(metavar="COLUMN", help="What a pick adds to max-sum.")] = None,
    group: options.Group = None,
    quota: options.Quota = None,
    selected: options.Selected = None,
    effort: Annotated[int | None, typer.Option(min=0, help="Steps of search. Default: by the size.")] = None,
    method: Annotated[Method | None, typer.Option(case_sensitive=False, help=streaming.METHOD_HELP)] = None,
    parts: Annotated[int | None, typer.Option(min=1, help="For --method coreset. Default: by the size.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="For the search.")] = 0,
    on_workers: placement.OnWorkers = False,
    *,
    reading: options.FileOptions,
    place: placement.Place,
) -> None:
    """Choose rows of a table that are far apart."""
    import numpy as np

    from coresift.io.datasets import open_dataset
    from coresift.io.streamed_dataset import StreamedDataset

    if (goal := objective.lower().replace("-", "_")) not in ("max_min", "max_sum"):
        raise ValueError(f"--objective must be max-min or max-sum, not {objective!r}")
    if (group is None) != (quota is None):
        raise ValueError("--group and --quota need each other")
    if relevance is not None and goal != "max_sum":
        raise ValueError("--relevance needs --objective max-sum")
    if parts and method is not Method.coreset:
        raise ValueError("--parts needs --method coreset")
    on_workers = inputs.leaves_rows_to_workers(on_workers, parts is not None, plot)
    outputs.check(files, output, plot)

    with place.taken():
        start = time.perf_counter()
        roles = {"id": id, "group": group, "relevance": relevance}
        opened = open_dataset(files, columns, roles, metric, on_workers=on_workers, **reading.arguments())
        need_all = {"--relevance": relevance, "--group": group, "--selected": selected, "--plot": plot}
        distance = str(metric or ("jaccard" if opened.holds_sets else "euclidean"))

        def choose(data: "Dataset | StreamedDataset") -> tuple[Any, Any, Any]:
            """Return the picks, their rows, and what draws them."""
            search: dict[str, Any] = {"effort": effort, "random_state": seed}
            if isinstance(data, StreamedDataset):
                stream = cs.CoresetStream(k, goal, distance)
                data.feed(stream)
                if k > data.n_rows:
                    raise ValueError(f"-k is {k:,}, but there are only {data.n_rows:,} rows")
                chosen = stream.result(**search)
                return chosen, data.picked_rows(chosen.indices, {"row": chosen.indices}), None
            before = inputs.selected_rows(data, selected)
            limits = {"selected": before, "groups": data.labels("group"), "quotas": options.quota_of(quota)}
            search |= {"method": str(method or Method.direct), "parts": parts}
            scores = data.amounts("relevance", signed=True)
            with inputs.naming_lines(data):
                chosen = cs.diversify(data.matrix, k, goal, distance, relevance=scores, **limits, **search)
            everyone = chosen.indices if before is None else np.append(before, chosen.indices)
            drawn = inputs.title_of(files), data.matrix, everyone, distance, inputs.feature_names(data)
            return chosen, data.rows(chosen.indices, {"row": chosen.indices}), plots.of(plots.plot_picks, *drawn)

        data, (chosen, rows, draw), notes = streaming.run(choose, files, opened, method, need_all)
        seconds = time.perf_counter() - start

    outputs.write(output, lambda: rows, plot, draw)
    unit = " km" if distance == "haversine" else ""
    measure = "least distance" if goal == "max_min" else "sum of distances"
    if relevance is not None:
        measure += " and relevance"
    summary = f"chose {k:,}: {measure} {chosen.value:.10g}{unit}; {seconds:.2f} s"
    say(*data.notes, *notes, f"{inputs.title_of(files)}: {data.size}; {summary}")
    print_rows(rows)
