"""``coresift select``."""

import enum
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

import coresift as cs
from coresift.cli import inputs, options, outputs, placement, plots, streaming
from coresift.cli.terminal import print_rows, say

if TYPE_CHECKING:
    from coresift.data.dataset import Dataset
    from coresift.io.streamed_dataset import StreamedDataset


class Objective(enum.StrEnum):
    facility_location = "facility-location"
    coverage = "coverage"
    feature_based = "feature-based"
    graph_cut = "graph-cut"
    log_det = "log-det"


Method = enum.StrEnum("Method", "auto greedy stochastic sample neighbors coreset stream")

_APPLIES_TO = {
    "--metric": (Objective.facility_location, Objective.graph_cut),
    "--max-distance": (Objective.facility_location, Objective.graph_cut),
    "--weight": (Objective.facility_location,),
    "--like": (Objective.facility_location,),
    "--counts": (Objective.facility_location,),
}
_NEEDS = {"--quota": "--group", "--min-quota": "--group", "--cost": "--budget", "--budget": "--cost"}


def _check(flags: dict[str, Any], objective: Objective | None) -> None:
    given = [option for option, value in flags.items() if value is not None]
    if "-k" not in given and "--budget" not in given:
        raise ValueError("give -k, the number of rows to choose, or --cost with --budget")
    if "--group" in given and not {"--quota", "--min-quota"} & {*given}:
        raise ValueError("--group needs --quota or --min-quota")
    for option in given:
        if "--like" in given and option in ("--weight", "--max-distance", "--counts"):
            raise ValueError(f"{option} cannot go with --like")
        if option in _NEEDS and _NEEDS[option] not in given:
            raise ValueError(f"{option} needs {_NEEDS[option]}")
        if objective and objective not in _APPLIES_TO.get(option, Objective):
            raise ValueError(f"{option} applies to --objective {' or '.join(_APPLIES_TO[option])}, not to {objective}")


def _function(objective: Objective, data: "Dataset", metric: str | None, max_distance: float | None, like: Any) -> Any:
    distance = cast(Any, str(metric or ("jaccard" if data.holds_sets else "euclidean")))
    if distance == "precomputed" and (shape := data.matrix.shape)[0] != shape[1]:  # a pick must be a row of the file
        raise ValueError(f"{data.table.file}: precomputed needs a square matrix, not {shape[0]:,} by {shape[1]:,}")
    match objective:
        case Objective.facility_location if like is not None:
            return cs.Targeted(data.matrix, like, distance)
        case Objective.facility_location:
            weights = data.amounts("weight")
            return cs.FacilityLocation(data.matrix, distance, weights=weights, max_distance=max_distance)
        case Objective.coverage:
            return cs.Coverage(data.matrix)
        case Objective.feature_based:
            return cs.FeatureBased(data.matrix)
        case Objective.graph_cut:
            return cs.GraphCut(data.matrix, distance, max_distance=max_distance)
        case Objective.log_det:
            return cs.LogDet(data.matrix)


def _from_stream(data: "StreamedDataset", objective: Objective, k: Any, metric: Any, seed: int) -> tuple[Any, Any]:
    """Return the picks of one pass, and their rows."""
    stream = cs.SelectionStream(k, objective.name, str(metric or "euclidean"), random_state=seed)
    data.feed(stream)
    chosen = stream.result()
    return chosen, data.picked_rows(chosen.indices, _facts(chosen))


def _facts(chosen: Any) -> dict[str, Any]:
    import numpy as np

    return {"rank": np.arange(1, len(chosen.indices) + 1), "row": chosen.indices, "gain": chosen.gains}


def _summary(
    data: "Dataset | StreamedDataset", objective: Objective, chosen: Any, k: float | None, seconds: float
) -> str:
    count = f"{len(chosen.indices):,}" + (f" of the {k:,} asked for" if k and len(chosen.indices) < k else "")
    figures = {"value": chosen.value, "remaining cost": chosen.cost, "upper bound": chosen.upper_bound}
    known = ", ".join(f"{name} {value:.10g}" for name, value in figures.items() if value is not None)
    return f"{data.size}; chose {count} by {objective}: {known}; {seconds:.2f} s"


def _picture(data: "Dataset | StreamedDataset", title: str, chosen: Any, metric: str, selected: str | None) -> Any:
    """Return what draws the gains, with a map if the rows are coordinates. A stream has kept too few rows for one."""
    import numpy as np

    from coresift.data.dataset import Dataset

    if not isinstance(data, Dataset) or data.holds_sets or data.matrix.shape[1] != 2 or metric == "precomputed":
        return plots.of(plots.plot_gains, title, chosen.gains, chosen.value)
    everyone = chosen.indices if selected is None else np.append(inputs.selected_rows(data, selected), chosen.indices)
    on_map = data.matrix, everyone, metric, inputs.feature_names(data)
    return plots.of(plots.plot_map_and_gains, title, chosen.gains, chosen.value, *on_map)


def select(
    files: options.TablePaths,
    k: Annotated[
        float | None, typer.Option("-k", min=0, metavar="K", help="How many rows to choose, or a share such as 0.05.")
    ] = None,
    columns: options.Columns = None,
    id: options.Id = None,
    output: outputs.Output = None,
    plot: Annotated[
        Path | None, typer.Option(help="Draw the gains, and a map of coordinates, to .png, .svg or .pdf.")
    ] = None,
    objective: Annotated[
        Objective | None, typer.Option(case_sensitive=False, help="Default: facility-location; coverage for sets.")
    ] = None,
    metric: options.Metric = None,
    max_distance: Annotated[float | None, typer.Option(help="Rows farther apart than this are not similar.")] = None,
    weight: options.Weight = None,
    group: options.Group = None,
    quota: options.Quota = None,
    min_quota: Annotated[int | None, typer.Option(min=0, help="The fewest picks from each group.")] = None,
    like: Annotated[Path | None, typer.Option(metavar="FILE", help="Pick rows like those of this file.")] = None,
    counts: Annotated[bool, typer.Option("--counts", help="Add how many rows each pick stands for.")] = False,
    cost: Annotated[str | None, typer.Option(metavar="COLUMN", help="Each row's cost, for --budget.")] = None,
    budget: Annotated[float | None, typer.Option(min=0, help="The most that the picks may cost in all.")] = None,
    selected: options.Selected = None,
    fill: Annotated[bool, typer.Option("--fill", help="Go on to -k rows even where they add nothing.")] = False,
    method: Annotated[
        Method, typer.Option(case_sensitive=False, help="auto is greedy up to about a minute; for -, stream.")
    ] = Method.auto,
    parts: Annotated[int | None, typer.Option(min=1, help="For --method coreset. Default: by the size.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="For the random methods.")] = 0,
    on_workers: placement.OnWorkers = False,
    *,
    reading: options.FileOptions,
    place: placement.Place,
) -> None:
    """Choose the rows that best represent a table, or the sets that cover most items."""
    from coresift.io.datasets import open_dataset
    from coresift.io.streamed_dataset import StreamedDataset

    roles = {"id": id, "weight": weight, "group": group, "cost": cost}
    flags = {f"--{role}": column for role, column in roles.items()} | {
        "-k": k,
        "--metric": metric,
        "--max-distance": max_distance,
        "--quota": quota,
        "--min-quota": min_quota,
        "--like": like,
        "--counts": counts or None,
        "--budget": budget,
    }
    _check(flags, objective)
    if k is not None and not 0 < k < 1:
        if k < 1 or not k.is_integer():
            raise ValueError(f"-k must be a number of rows, or a share between 0 and 1, but is {k:g}")
        k = int(k)
    if parts and method is not Method.coreset:
        raise ValueError("--parts needs --method coreset")
    on_workers = inputs.leaves_rows_to_workers(on_workers, False, plot)
    outputs.check([*files, like] if like else files, output, plot)

    with place.taken():
        start = time.perf_counter()
        as_sets = objective is Objective.coverage
        opened = open_dataset(files, columns, roles, metric, as_sets, on_workers, **reading.arguments())
        objective = objective or (Objective.coverage if opened.holds_sets else Objective.facility_location)
        _check(flags, objective)
        need_all = {option: value for option, value in flags.items() if option not in ("-k", "--id", "--metric")} | {
            "a share as -k": isinstance(k, float),
            "--objective graph-cut": objective is Objective.graph_cut,
            "--selected": selected,
            "--fill": fill,
        }
        asked = None if method is Method.auto else method

        def choose(data: "Dataset | StreamedDataset") -> tuple[Any, Any]:
            if isinstance(data, StreamedDataset):
                return _from_stream(data, objective, k, metric, seed)
            limits: dict[str, Any] = {
                "selected": inputs.selected_rows(data, selected),
                "groups": data.labels("group"),
                "quotas": options.quota_of(quota),
                "min_quotas": min_quota,
            }
            limits |= {"costs": data.amounts("cost"), "budget": budget, "fill": fill}
            queries = None
            if like:
                queries = open_dataset([like], columns, {}, metric, **reading.arguments()).matrix_like(data)
            with inputs.naming_lines(data):
                f = _function(objective, data, metric, max_distance, queries)
                chosen = cs.maximize(f, k, method=method.value, parts=parts, random_state=seed, **limits)
            return chosen, data.rows(chosen.indices, _facts(chosen) | ({"count": chosen.counts} if counts else {}))

        streams_sets = objective is Objective.coverage
        data, (chosen, rows), notes = streaming.run(choose, files, opened, asked, need_all, streams_sets)
        if asked is None and not isinstance(data, StreamedDataset) and chosen.method != Method.greedy:
            notes = [f"took --method {chosen.method}, since --method greedy would take over a minute"]
        seconds = time.perf_counter() - start

    title = f"{inputs.title_of(files)}: {objective}"
    outputs.write(output, lambda: rows, plot, _picture(data, title, chosen, str(metric or "euclidean"), selected))
    say(*data.notes, *notes, f"{inputs.title_of(files)}: {_summary(data, objective, chosen, k, seconds)}")
    print_rows(rows)
