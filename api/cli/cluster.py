"""``coresift cluster``."""

import enum
import math
import re
import time
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import coresift as cs
from coresift.cli import inputs, options, outputs, placement, plots
from coresift.cli.terminal import print_table, say, shortened

if TYPE_CHECKING:
    from coresift.data.dataset import Dataset

Objective = enum.StrEnum("Objective", "kmeans kmedian kcenter")
Method = enum.StrEnum("Method", "direct coreset")

MAX_COORDINATES = 6  # of a centre, so that its line fits a terminal


def _bound(text: str | None, option: str, k: int, whole: bool) -> float | list[float] | None:
    """Read one number, or a list with one for each cluster."""
    if text is None:
        return None
    values: list[float] = []
    for word in map(str.strip, text.split(",")):
        try:
            value = float(word)
        except ValueError:
            value = math.nan
        if not 0 <= value < math.inf or (whole and not value.is_integer()):
            raise ValueError(f"{option} takes {'whole ' * whole}numbers from 0 up, not {word!r}")
        if values and re.match("0[0-9]", word):
            raise ValueError(f"{option} {text!r}: commas part the clusters, so write thousands without them")
        values.append(value)
    if len(values) not in (1, k):
        raise ValueError(f"{option} needs one number, or one for each of the {k:,} clusters, not {len(values):,}")
    if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", text) and len({len(word) for word in text.split(",")}) > 1:
        raise ValueError(f"{option} {text!r} is ambiguous: drop the commas, or for a list put a space after each")
    return values[0] if len(values) == 1 else values


def _renamed(data: "Dataset") -> list[str]:
    """Say what the output calls a column of the file that has the name of the new one."""
    import numpy as np

    names = data.table.header or []
    if "cluster" not in names:
        return []
    written = data.rows(np.arange(1), {}, {"cluster": [0]}).column_names
    renamed = next(name for name in written if name.startswith("cluster_") and name not in names)
    return [f"the file's own column cluster is written as {renamed}"]


def _empty(labels: Any, k: int) -> list[str]:
    import numpy as np

    used = np.count_nonzero(np.bincount(labels))
    return [f"only {used:,} of the {k:,} clusters have rows"] if used < k else []


def _clusters(model: Any, demands: Any, ids: Any) -> dict[str, list[Any]]:
    import numpy as np

    k = model.n_clusters
    columns = {"cluster": list(range(k)), "size": np.bincount(model.labels_, minlength=k).tolist()}
    if demands is not None:
        columns["load"] = np.bincount(model.labels_, demands, k).tolist()
    if hasattr(model, "medoid_indices_"):
        columns["medoid row"] = model.medoid_indices_.tolist()
        if ids is not None:
            columns["medoid id"] = list(map(shortened, ids.take(model.medoid_indices_).to_pylist()))
    else:
        shown, more = model.cluster_centers_[:, :MAX_COORDINATES], model.cluster_centers_.shape[1] > MAX_COORDINATES
        columns["centre"] = [", ".join(f"{x:.7g}" for x in centre) + ", …" * more for centre in shown]
    return columns


def _cost(value: float, objective: str, metric: str, weighted: bool) -> str:
    squared = objective == "kmeans" and metric != "cosine"
    measure = "sum of squared distances" if squared else "sum of distances"
    if weighted:
        measure = f"weighted {measure}"
    unit = ""
    if metric == "haversine":
        unit = " km²" if squared else " km"
    return f"cost {value:.10g}{unit} ({'largest distance' if objective == 'kcenter' else measure})"


def cluster(
    files: options.TablePaths,
    k: Annotated[int, typer.Option("-k", min=1, help="How many clusters.")],
    columns: options.Columns = None,
    id: options.Id = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write .csv, .json, .parquet, or a folder of Parquet files.")
    ] = None,
    plot: Annotated[Path | None, typer.Option(help="Draw the clusters to .png, .svg or .pdf.")] = None,
    objective: Annotated[
        Objective | None,
        typer.Option(case_sensitive=False, help="Default: kmeans; kmedian if the metric has no means."),
    ] = None,
    metric: options.Metric = None,
    size_min: Annotated[
        str | None, typer.Option(metavar="LIST", help="The fewest rows: one number, or one for each cluster.")
    ] = None,
    size_max: Annotated[str | None, typer.Option(metavar="LIST", help="The most rows, likewise.")] = None,
    capacity: Annotated[str | None, typer.Option(metavar="LIST", help="The most --demand, likewise.")] = None,
    demand: Annotated[str | None, typer.Option(metavar="COLUMN", help="Each row's load, for --capacity.")] = None,
    weight: options.Weight = None,
    unbalanced: Annotated[bool, typer.Option("--unbalanced", help="Let clusters have any size.")] = False,
    method: Annotated[Method, typer.Option(case_sensitive=False, help="coreset works in parts.")] = Method.direct,
    parts: Annotated[int | None, typer.Option(min=1, help="For --method coreset. Default: by the size.")] = None,
    restarts: Annotated[int | None, typer.Option(min=1, help="Keep the best of so many starts.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="For the starts.")] = 0,
    on_workers: placement.OnWorkers = False,
    *,
    reading: options.FileOptions,
    place: placement.Place,
) -> None:
    """Cut the rows of a table into clusters of equal or bounded size."""
    bounds = {
        "size_min": _bound(size_min, "--size-min", k, whole=True),
        "size_max": _bound(size_max, "--size-max", k, whole=True),
        "capacity": _bound(capacity, "--capacity", k, whole=False),
    }
    if unbalanced and any(bound is not None for bound in bounds.values()):
        raise ValueError("--unbalanced takes no --size-min, --size-max or --capacity")
    if (capacity is None) != (demand is None):
        raise ValueError("--capacity and --demand need each other")
    if parts and method is not Method.coreset:
        raise ValueError("--parts needs --method coreset")
    on_workers = inputs.leaves_rows_to_workers(on_workers, parts is not None, plot)
    folder = outputs.checked_folder(files, output)
    outputs.check(files, None if folder else output, plot)

    import numpy as np

    from coresift.cluster.balanced import WITH_MEANS
    from coresift.io.datasets import read_dataset
    from coresift.io.worker_datasets import write_all_rows

    with place.taken():
        start = time.perf_counter()
        roles = {"id": id, "demand": demand, "weight": weight}
        data = read_dataset(files, columns, roles, metric, on_workers=on_workers, **reading.arguments())
        for role in ("demand", "weight"):
            if (i := data.roles.get(role, -1)) in data.used:
                raise ValueError(
                    f"{files[0]}: column {data.table.name(i)!r} is the --{role}, so --columns must leave it out"
                )
        ids, demands, weights = data.labels("id"), data.amounts("demand"), data.amounts("weight")
        distance = str(metric or ("jaccard" if data.holds_sets else "euclidean"))
        goal = str(objective or ("kmeans" if distance in WITH_MEANS else "kmedian"))
        search: dict[str, Any] = {"n_init": restarts or "auto", "random_state": seed}
        with inputs.naming_lines(data), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Number of distinct clusters")  # `_empty` says so
            if unbalanced and (goal, WITH_MEANS.get(distance), method) == ("kmeans", "sqeuclidean", Method.direct):
                model: Any = cs.KMeans(k, **search).fit(data.matrix, sample_weight=weights)
            else:
                limits = {"size_max": data.table.n_rows} if unbalanced else bounds
                model = cs.BalancedClustering(k, goal, distance, **limits, method=method.value, parts=parts, **search)
                model.fit(data.matrix, sample_weight=weights, demand=demands)
        seconds = time.perf_counter() - start
        if folder:
            write_all_rows(data, {"cluster": model.labels_}, folder)

    names = inputs.feature_names(data)
    outputs.write(
        None if folder else output,
        lambda: data.rows(np.arange(data.table.n_rows), {}, {"cluster": model.labels_}),
        plot,
        lambda picture, path: plots.plot_clusters(
            picture, path, inputs.title_of(files), data.matrix, model.labels_, distance, names
        ),
    )
    cost = _cost(model.inertia_, goal, distance, weights is not None)
    summary = f"{inputs.title_of(files)}: {inputs.table_size(data)}; {k:,} clusters by {goal}: {cost}; {seconds:.2f} s"
    say(*data.notes, *(_renamed(data) if output else []), *_empty(model.labels_, k), summary)
    print_table(_clusters(model, demands, ids), ".10g")
