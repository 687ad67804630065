"""``coresift cluster``."""

import contextlib
import enum
import math
import re
import sys
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import coresift as cs
from coresift.cli import outputs, placement, plots, table_options
from coresift.cli.terminal import print_table, printable, shortened

if TYPE_CHECKING:
    from coresift.cli.dataset import Dataset

Objective = enum.StrEnum("Objective", "kmeans kmedian kcenter")
Method = enum.StrEnum("Method", "direct coreset")

MOST_COORDINATES = 6  # of a centre, so that its line fits a terminal

_AS_OPTIONS = {  # how the library's messages read on the command line
    r"n_clusters=(\S+) is more than the n_samples=(\S+) rows of X": r"-k is \1, but there are only \2 rows",
    r"\b(objective|metric|method)='(\w+)'": r"--\1 \2",
    r"\bsize_(min|max)\b": r"--size-\1",
    r"(^|(?<=raise ))(capacity|demand)\b": r"--\2",
    r"\bsample_weight\b": "--weight",
    r"\bn_clusters\b": "-k",
}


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


@contextlib.contextmanager
def _naming_options() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        message = str(error)
        for pattern, option in _AS_OPTIONS.items():
            message = re.sub(pattern, option, message)
        raise ValueError(message) from error


def _labelled(data: "Dataset", labels: Any) -> Any:
    """Return the file's rows and columns in their own order, and then the clusters."""
    import numpy as np

    rows = data.rows(np.arange(len(labels)), {"cluster": labels})
    order = list(range(1, rows.num_columns))
    if (first := data.roles.get("--id")) is not None:  # `rows` has moved it to the front
        order.insert(sum(not data.table.is_blank(i) for i in range(first)), order.pop(0))
    return rows.select([*order, 0])


def _renamed(data: "Dataset") -> list[str]:
    """Say what the output calls a column of the file that has the name of the new one."""
    import numpy as np

    if "cluster" not in data.table.names:
        return []
    names = [name for i, name in enumerate(data.table.names) if not data.table.is_blank(i)]
    written = _labelled(data, np.zeros(1)).column_names[names.index("cluster")]
    return [f"the file's own column cluster is written as {written}"]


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
        shown, more = model.cluster_centers_[:, :MOST_COORDINATES], model.cluster_centers_.shape[1] > MOST_COORDINATES
        columns["centre"] = [", ".join(f"{x:.7g}" for x in centre) + ", …" * more for centre in shown]
    return columns


def _cost(value: float, objective: str, metric: str, weighted: bool) -> str:
    squared = objective == "kmeans" and metric != "cosine"
    measure = "weighted " * weighted + f"sum of {'squared ' * squared}distances"
    unit = (" km²" if squared else " km") * (metric == "haversine")
    return f"cost {value:.10g}{unit} ({'largest distance' if objective == 'kcenter' else measure})"


def cluster(
    file: Annotated[Path, typer.Argument(help="A table in text, Parquet or .npy, or a file with one set a line.")],
    k: Annotated[int, typer.Option("-k", min=1, help="How many clusters.")],
    columns: table_options.Columns = None,
    id: table_options.Id = None,
    output: outputs.Output = None,
    plot: Annotated[Path | None, typer.Option(help="Draw the clusters to .png, .svg or .pdf.")] = None,
    objective: Annotated[
        Objective | None,
        typer.Option(case_sensitive=False, help="Default: kmeans; kmedian if the metric has no means."),
    ] = None,
    metric: table_options.Metric = None,
    size_min: Annotated[
        str | None, typer.Option(metavar="LIST", help="The fewest rows: one number, or one for each cluster.")
    ] = None,
    size_max: Annotated[str | None, typer.Option(metavar="LIST", help="The most rows, likewise.")] = None,
    capacity: Annotated[str | None, typer.Option(metavar="LIST", help="The most --demand, likewise.")] = None,
    demand: Annotated[str | None, typer.Option(metavar="COLUMN", help="Each row's load, for --capacity.")] = None,
    weight: table_options.Weight = None,
    unbalanced: Annotated[bool, typer.Option("--unbalanced", help="Let clusters have any size.")] = False,
    method: Annotated[Method, typer.Option(case_sensitive=False, help="coreset works in parts.")] = Method.direct,
    parts: Annotated[int | None, typer.Option(min=1, help="For --method coreset. Default: by the size.")] = None,
    restarts: Annotated[int | None, typer.Option(min=1, help="Keep the best of so many starts.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="For the starts.")] = 0,
    format: table_options.Format = None,
    separator: table_options.Separator = None,
    header: table_options.Header = None,
    comments: table_options.Comments = None,
    decimal: table_options.Decimal = None,
    encoding: table_options.Encoding = "utf-8-sig",
    *,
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
    outputs.check(file, output, plot)

    from coresift.cli.dataset import read_dataset
    from coresift.cluster.balanced import WITH_MEANS
    from coresift.io.tables.layout import Layout

    layout = Layout(table_options.character(separator), header, comments, table_options.mark(decimal), encoding)
    with place.taken():
        start = time.perf_counter()
        data = read_dataset(file, format, layout, columns, {"--id": id, "--demand": demand, "--weight": weight}, metric)
        for option in ("--demand", "--weight"):
            if (i := data.roles.get(option, -1)) in data.used:
                raise ValueError(f"{file}: {data.table.title(i)} is the {option}, so --columns must leave it out")
        ids, demands, weights = data.ids(), data.amounts("--demand"), data.amounts("--weight")
        distance = str(metric or ("jaccard" if data.holds_sets else "euclidean"))
        goal = str(objective or ("kmeans" if distance in WITH_MEANS else "kmedian"))
        search: dict[str, Any] = {"n_init": restarts or "auto", "random_state": seed}
        with data.naming_lines(), _naming_options(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Number of distinct clusters")  # `_empty` says so
            if unbalanced and (goal, WITH_MEANS.get(distance), method) == ("kmeans", "sqeuclidean", Method.direct):
                model: Any = cs.KMeans(k, **search).fit(data.matrix, sample_weight=weights)
            else:
                limits = {"size_max": len(data.table)} if unbalanced else bounds
                model = cs.BalancedClustering(k, goal, distance, **limits, method=method.value, parts=parts, **search)
                model.fit(data.matrix, sample_weight=weights, demand=demands)
        seconds = time.perf_counter() - start

    names = [] if data.holds_sets else [data.table.names[i] for i in data.used]
    outputs.write(
        output,
        lambda: _labelled(data, model.labels_),
        plot,
        lambda picture, path: plots.plot_clusters(
            picture, path, file.name, data.matrix, model.labels_, distance, names
        ),
    )
    cost = _cost(model.inertia_, goal, distance, weights is not None)
    summary = f"{file.name}: {data.size()}; {k:,} clusters by {goal}: {cost}; {seconds:.2f} s"
    for line in [*data.notes(), *(_renamed(data) if output else []), *_empty(model.labels_, k), summary]:
        print(printable(line), file=sys.stderr)
    print_table(_clusters(model, demands, ids), ".10g")
