"""The rows of the table of memory for folders of shards. The ids, and 80 bytes for each, come on top of the limit."""

import pandas as pd

import coresift as cs
from tests.memory.inputs import GRAPHS, RATINGS
from tests.memory.measure import Call

ID_BYTES = 8 + 80


def _on_top(data):
    is_graph = hasattr(data, "n_vertices")
    return ID_BYTES * (data.n_vertices if is_graph else data.n_users + data.n_items)


def _file(suffix):
    def prepare(data, folder):
        is_graph = isinstance(data, cs.Graph)
        names = ["source", "target"] if is_graph else ["user", "item", "rating"]
        table = pd.DataFrame(dict(zip(names, data.edges() if is_graph else data.to_arrays(), strict=False)))
        (table.to_csv if suffix == "csv" else table.to_parquet)(path := folder / f"data.{suffix}", index=False)
        return data, path, folder / "new", "graph" if is_graph else "ratings"

    return prepare


def _sharded(data, folder):
    return cs.shard(data, folder / "shards")


HELD = {
    f"{form} {kind}": forms[form]
    for kind, forms in [("graph", GRAPHS), ("ratings", RATINGS)]
    for form in ("tall", "wide")
}
WIDE = {name: HELD[name] for name in ("wide graph", "wide ratings")}

CALLS = {
    "shard": Call(HELD, lambda given: _sharded(*given), lambda *given: given, lambda given: _on_top(given[0])),
    "shard of a matrix": Call(
        {"uint8": GRAPHS["uint8"]},
        lambda given: _sharded(*given),
        lambda *given: given,
        lambda given: ID_BYTES * given[0].shape[0],
    ),
    **{
        f"shard of a {suffix} file": Call(
            {form: HELD[form]}, lambda given: cs.shard(*given[1:]), _file(suffix), lambda given: _on_top(given[0])
        )
        for suffix, form in [("csv", "wide graph"), ("parquet", "wide ratings")]
    },
    "open_shards": Call(WIDE, lambda shards: cs.open_shards(shards.folder), _sharded, _on_top),
    "Shards.load": Call(WIDE, lambda shards: shards.load(), _sharded),
}
