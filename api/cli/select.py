"""``coresift select``."""

import enum
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

import coresift as cs
from coresift.cli import inputs, options, outputs, placement, plots
from coresift.cli.terminal import print_rows, say

if TYPE_CHECKING:
    from coresift.data.dataset import Dataset


class Objective(enum.StrEnum):
    facility_location = "facility-location"
    coverage = "coverage"
    feature_based = "feature-based"
    graph_cut = "graph-cut"
    log_det = "log-det"


Method = enum.StrEnum("Method", "auto greedy stochastic sample neighbors coreset")

_APPLIES_TO = {
    "--metric": (Objective.facility_location, Objective.graph_cut),
    "--max-distance": (Objective.facility_location, Objective.graph_cut),
    "--weight": (Objective.facility_location,),
}
_NEEDS = {"--group": "--quota", "--quota": "--group", "--cost": "--budget", "--budget": "--cost"}


def _check(flags: dict[str, Any], objective: Objective | None) -> None:
    given = [option for option, value in flags.items() if value is not None]
    if "-k" not in given and "--budget" not in given:
        raise ValueError("give -k, the number of rows to choose, or --cost with --budget")
    for option in given:
        if option in _NEEDS and _NEEDS[option] not in given:
            raise ValueError(f"{option} needs {_NEEDS[option]}")
        if objective and objective not in _APPLIES_TO.get(option, Objective):
            raise ValueError(f"{option} applies to --objective {' or '.join(_APPLIES_TO[option])}, not to {objective}")


def _function(objective: Objective, data: "Dataset", metric: str | None, max_distance: float | None) -> Any:
    distance = cast(Any, str(metric or ("jaccard" if data.holds_sets else "euclidean")))
    match objective:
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


def _summary(data: "Dataset", objective: Objective, chosen: Any, k: float | None, seconds: float) -> str:
    count = f"{len(chosen.indices):,}" + (f" of the {k:,} asked for" if k and len(chosen.indices) < k else "")
    figures = {"value": chosen.value, "remaining cost": chosen.cost, "upper bound": chosen.upper_bound}
    known = ", ".join(f"{name} {value:.10g}" for name, value in figures.items() if value is not None)
    return f"{inputs.table_size(data)}; chose {count} by {objective}: {known}; {seconds:.2f} s"


def select(
    files: options.TablePaths,
    k: Annotated[
        float | None, typer.Option("-k", min=0, metavar="K", help="How many rows to choose, or a share such as 0.05.")
    ] = None,
    columns: options.Columns = None,
    id: options.Id = None,
    output: outputs.Output = None,
    plot: Annotated[Path | None, typer.Option(help="Draw the gain curve to .png, .svg or .pdf.")] = None,
    objective: Annotated[
        Objective | None, typer.Option(case_sensitive=False, help="Default: facility-location; coverage for sets.")
    ] = None,
    metric: options.Metric = None,
    max_distance: Annotated[float | None, typer.Option(help="Rows farther apart than this are not similar.")] = None,
    weight: options.Weight = None,
    group: options.Group = None,
    quota: options.Quota = None,
    cost: Annotated[str | None, typer.Option(metavar="COLUMN", help="Each row's cost, for --budget.")] = None,
    budget: Annotated[float | None, typer.Option(min=0, help="The most that the picks may cost in all.")] = None,
    selected: options.Selected = None,
    fill: Annotated[bool, typer.Option("--fill", help="Go on to -k rows even where they add nothing.")] = False,
    method: Annotated[
        Method, typer.Option(case_sensitive=False, help="auto is greedy if that takes up to about a minute.")
    ] = Method.auto,
    parts: Annotated[int | None, typer.Option(min=1, help="For --method coreset. Default: by the size.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="For the random methods.")] = 0,
    on_workers: placement.OnWorkers = False,
    *,
    reading: options.FileOptions,
    place: placement.Place,
) -> None:
    """Choose the rows that best represent a table, or the sets that cover most items."""
    import numpy as np

    from coresift.io.datasets import read_dataset

    roles = {"id": id, "weight": weight, "group": group, "cost": cost}
    flags = {f"--{role}": column for role, column in roles.items()} | {
        "-k": k,
        "--metric": metric,
        "--max-distance": max_distance,
        "--quota": quota,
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
    outputs.check(files, output, plot)

    with place.taken():
        start = time.perf_counter()
        as_sets = objective is Objective.coverage
        data = read_dataset(files, columns, roles, metric, as_sets, on_workers, **reading.arguments())
        objective = objective or (Objective.coverage if data.holds_sets else Objective.facility_location)
        _check(flags, objective)
        limits: dict[str, Any] = {
            "selected": inputs.selected_rows(data, selected),
            "groups": data.labels("group"),
            "quotas": quota,
        }
        limits |= {"costs": data.amounts("cost"), "budget": budget, "fill": fill}
        with inputs.naming_lines(data):
            f = _function(objective, data, metric, max_distance)
            chosen = cs.maximize(f, k, method=method.value, parts=parts, random_state=seed, **limits)
        seconds = time.perf_counter() - start
        ranks = np.arange(1, len(chosen.indices) + 1)
        rows = data.rows(chosen.indices, {"rank": ranks, "row": chosen.indices, "gain": chosen.gains})

    title = f"{inputs.title_of(files)}: {objective}"
    outputs.write(
        output,
        lambda: rows,
        plot,
        lambda picture, path: plots.plot_gains(picture, path, title, chosen.gains, chosen.value),
    )
    notes = data.notes
    if method is Method.auto and chosen.method != Method.greedy:
        notes = [*notes, f"took --method {chosen.method}, since --method greedy would take over a minute"]
    say(*notes, f"{inputs.title_of(files)}: {_summary(data, objective, chosen, k, seconds)}")
    print_rows(rows)
