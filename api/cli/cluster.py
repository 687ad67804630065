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
from coresift.cli import cluster_report as report
from coresift.cli import inputs, options, outputs, placement, plots, streaming
from coresift.cli.terminal import print_table, say

if TYPE_CHECKING:
    from coresift.data.dataset import Dataset
    from coresift.io.streamed_dataset import StreamedDataset

Objective = enum.StrEnum("Objective", "kmeans kmedian kcenter")
Method = enum.StrEnum("Method", "direct coreset stream")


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


def _from_stream(data: "StreamedDataset", stream: Any, bounds: dict[str, Any], needs_labels: bool) -> tuple[Any, Any]:
    """Return the model of one pass, or with labels of two, and the names of its medoids."""
    has_ids = stream.objective != "kmeans" and "id" in data.top.roles
    data.feed(stream, remembers=has_ids)
    model = stream.result(**bounds, batches=map(data.batch_of, data.tables()) if needs_labels else None)
    medoids = getattr(model, "medoid_indices_", None)
    if has_ids:
        ids: Any = data.picked(model.medoid_indices_).labels("id", are_distinct=False)
        medoids = ids.to_numpy(zero_copy_only=False)
    return model, medoids


def _from_all(data: "Dataset", model: Any, unbalanced: bool) -> tuple[Any, Any]:
    """Fit a model, or a `KMeans` if that does as well. Return it and the names of its medoids."""
    from coresift.cluster.balanced import WITH_MEANS

    for role in ("demand", "weight"):
        if (i := data.roles.get(role, -1)) in data.used:
            name = data.table.name(i)
            raise ValueError(f"{data.table.file}: column {name!r} is the --{role}, so --columns must leave it out")
    ids, demands, weights = data.labels("id"), data.amounts("demand"), data.amounts("weight")
    metric = model.metric
    is_plain = (model.objective, WITH_MEANS.get(metric), model.method) == ("kmeans", "sqeuclidean", Method.direct)
    with inputs.naming_lines(data):
        if unbalanced and is_plain and model.init is None and model.fixed is None:
            model = cs.KMeans(model.n_clusters, n_init=model.n_init, random_state=model.random_state)
            model.fit(data.matrix, sample_weight=weights)
        else:
            model.size_max = data.table.n_rows if unbalanced else model.size_max
            model.fit(data.matrix, sample_weight=weights, demand=demands)
    return model, report.medoid_names(model, data, ids, metric)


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
    demand: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Each row's load. Without --capacity, loads are equal.")
    ] = None,
    weight: options.Weight = None,
    init: Annotated[Path | None, typer.Option(metavar="FILE", help="Centres to start the first clusters from.")] = None,
    fixed: Annotated[Path | None, typer.Option(metavar="FILE", help="Centres that stay. They come first.")] = None,
    unbalanced: Annotated[bool, typer.Option("--unbalanced", help="Let clusters have any size.")] = False,
    method: Annotated[Method | None, typer.Option(case_sensitive=False, help=streaming.METHOD_HELP)] = None,
    parts: Annotated[int | None, typer.Option(min=1, help="For --method coreset. Default: by the size.")] = None,
    restarts: Annotated[int | None, typer.Option(min=1, help="Keep the best of so many starts.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="For the starts.")] = 0,
    on_workers: placement.OnWorkers = False,
    *,
    reading: options.FileOptions,
    place: placement.Place,
) -> None:
    """Cut the rows of a table into clusters of equal or bounded size."""
    bounds: dict[str, Any] = {
        "size_min": _bound(size_min, "--size-min", k, whole=True),
        "size_max": _bound(size_max, "--size-max", k, whole=True),
        "capacity": _bound(capacity, "--capacity", k, whole=False),
    }
    if unbalanced and any(bound is not None for bound in bounds.values()):
        raise ValueError("--unbalanced takes no --size-min, --size-max or --capacity")
    if capacity is not None and demand is None:
        raise ValueError("--capacity needs --demand")
    if unbalanced and demand is not None:
        raise ValueError("--unbalanced takes no --demand")
    given = {name: path for name, path in {"init": init, "fixed": fixed}.items() if path}
    if given and metric == "precomputed":
        raise ValueError(f"--{next(iter(given))} needs rows, and not --metric precomputed")
    if parts and method is not Method.coreset:
        raise ValueError("--parts needs --method coreset")
    on_workers = inputs.leaves_rows_to_workers(on_workers, parts is not None, plot)
    folder = outputs.checked_folder(files, output)
    outputs.check([*files, *given.values()], None if folder else output, plot)

    from coresift.cluster.balanced import WITH_MEANS
    from coresift.io.datasets import open_dataset
    from coresift.io.streamed_dataset import StreamedDataset
    from coresift.io.worker_datasets import write_all_rows

    with place.taken(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Number of distinct clusters")  # the report says so
        start = time.perf_counter()
        roles = {"id": id, "demand": demand, "weight": weight}
        opened = open_dataset(files, columns, roles, metric, on_workers=on_workers, **reading.arguments())
        need_all: dict[str, Any] = {
            "--demand": demand,
            "--weight": weight,
            "--init": init,
            "--fixed": fixed,
            "--restarts": restarts,
        }
        need_all |= {"--plot": plot, "a folder as --output": folder}
        need_all["--output from a pipe"] = None if opened.can_reread else output
        distance = str(metric or ("jaccard" if opened.holds_sets else "euclidean"))
        goal = str(objective or ("kmeans" if distance in WITH_MEANS else "kmedian"))

        def fit(data: "Dataset | StreamedDataset") -> tuple[Any, Any]:
            if isinstance(data, StreamedDataset):
                sizes = {name: bounds[name] for name in ("size_min", "size_max") if bounds[name] is not None}
                stream = cs.ClusterStream(k, goal, distance, random_state=seed)
                return _from_stream(data, stream, sizes or {"equal_sizes": not unbalanced}, output is not None)
            search: dict[str, Any] = {"method": str(method or Method.direct), "parts": parts}
            for name, path in given.items():
                search[name] = open_dataset([path], columns, {}, metric, **reading.arguments()).matrix_like(data)
            search |= {"n_init": restarts or "auto", "random_state": seed}
            return _from_all(data, cs.BalancedClustering(k, goal, distance, **bounds, **search), unbalanced)

        data, (model, medoids), notes = streaming.run(fit, files, opened, method, need_all)
        draw = None
        if not isinstance(data, StreamedDataset):
            drawn = inputs.title_of(files), data.matrix, model.labels_, distance, inputs.feature_names(data)
            draw = plots.of(plots.plot_clusters, *drawn)
        seconds = time.perf_counter() - start
        if folder and not isinstance(data, StreamedDataset):
            write_all_rows(data, report.new_columns(model, medoids), folder)
        outputs.write(
            None if folder else output, lambda: data.with_columns(report.new_columns(model, medoids)), plot, draw
        )

    is_streamed = isinstance(data, StreamedDataset)
    clusters = report.clusters(model, medoids)
    cost = "estimated " * is_streamed + report.cost(model.inertia_, goal, distance, weight is not None)
    summary = f"{inputs.title_of(files)}: {data.size}; {k:,} clusters by {goal}: {cost}; {seconds:.2f} s"
    renamed = report.renamed(data.top if isinstance(data, StreamedDataset) else data) if output else []
    say(*data.notes, *notes, *renamed, *report.empty(clusters["size"]), summary)
    print_table(clusters, ".10g")
