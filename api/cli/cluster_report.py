"""What ``coresift cluster`` prints and writes about a fitted model."""

from typing import TYPE_CHECKING, Any

from coresift.cli import inputs
from coresift.cli.terminal import shortened

if TYPE_CHECKING:
    from coresift.data.dataset import Dataset

MAX_COORDINATES = 6  # of a centre, so that its line fits a terminal


def renamed(data: "Dataset") -> list[str]:
    """Say what the output calls a column of the file that has the name of the new one."""
    import numpy as np

    names = data.table.header or []
    if "cluster" not in names:
        return []
    written = data.rows(np.arange(1), {}, {"cluster": [0]}).column_names
    renamed = next(name for name in written if name.startswith("cluster_") and name not in names)
    return [f"the file's own column cluster is written as {renamed}"]


def empty(sizes: list[int]) -> list[str]:
    used = sum(map(bool, sizes))
    return [f"only {used:,} of the {len(sizes):,} clusters have rows"] if used < len(sizes) else []


def new_columns(model: Any, medoids: Any) -> dict[str, Any]:
    labels = {"cluster": model.labels_}
    return labels if medoids is None else {"medoid": medoids[model.labels_], **labels}


def medoid_names(model: Any, data: "Dataset", ids: Any, metric: str) -> Any:
    """Return each medoid's id or else its row, or None. For a precomputed matrix, return the name of its column."""
    import numpy as np

    rows = getattr(model, "medoid_indices_", None)
    names = np.array(inputs.feature_names(data), object) if metric == "precomputed" and data.table.header else None
    if names is None and ids is not None and (metric != "precomputed" or len(ids) == data.matrix.shape[1]):
        names = ids.to_numpy(zero_copy_only=False)
    return rows if rows is None or names is None else np.where(rows < 0, "(fixed)", names[rows])


def clusters(model: Any, medoids: Any) -> dict[str, list[Any]]:
    import numpy as np

    k = model.n_clusters
    sizes = np.bincount(model.labels_, minlength=k) if hasattr(model, "labels_") else model.sizes_
    columns = {"cluster": list(range(k)), "size": sizes.tolist()}
    if getattr(model, "loads_", None) is not None:
        columns["load"] = model.loads_.tolist()
    if medoids is not None:
        columns["medoid row"] = model.medoid_indices_.tolist()
        if medoids is not model.medoid_indices_:
            columns["medoid id"] = list(map(shortened, medoids))
    else:
        shown, more = model.cluster_centers_[:, :MAX_COORDINATES], model.cluster_centers_.shape[1] > MAX_COORDINATES
        columns["centre"] = [", ".join(f"{x:.7g}" for x in centre) + ", …" * more for centre in shown]
    return columns


def cost(value: float, objective: str, metric: str, weighted: bool) -> str:
    squared = objective == "kmeans" and metric != "cosine"
    measure = "sum of squared distances" if squared else "sum of distances"
    if weighted:
        measure = f"weighted {measure}"
    unit = ""
    if metric == "haversine":
        unit = " km²" if squared else " km"
    return f"cost {value:.10g}{unit} ({'largest distance' if objective == 'kcenter' else measure})"
