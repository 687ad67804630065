"""The rows of the table of memory for the readers."""

import collections

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

import coresift as cs
from tests.memory.inputs import GRAPHS, RATINGS
from tests.memory.measure import Call


def _written(suffix, text_ids):
    def write(given, folder):
        if isinstance(given, cs.Graph):
            columns = dict(zip(["source", "target"], given.edges(), strict=False))
        else:
            columns = dict(zip(["user", "item", "rating"], given.to_arrays(), strict=False))
        table = pa.table(columns)
        if text_ids:
            table = table.set_column(0, table.column_names[0], pa.array([f"id{i}" for i in table[0].to_pylist()]))
        (pyarrow.csv.write_csv if suffix == "csv" else pyarrow.parquet.write_table)(table, folder / f"file.{suffix}")
        return folder / f"file.{suffix}"

    return write


CALLS = {
    f"{read.__name__} of {suffix}" + ", text ids" * text_ids: Call(
        {"tall": forms["tall"]}, read, _written(suffix, text_ids)
    )
    for read, forms in [(cs.read_graph, GRAPHS), (cs.read_ratings, RATINGS)]
    for suffix in ("csv", "parquet")
    for text_ids in (False, True)
}

CALLS |= {
    f"{read.__name__} of {suffix}": Call({"tall": RATINGS["tall"]}, read, _written(suffix, False))
    for read in (cs.read_table, cs.read_rows)
    for suffix in ("csv", "parquet")
}
CALLS["read_events"] = Call(
    {"tall": GRAPHS["tall"]},
    lambda path: collections.deque(cs.read_events(path), 0),
    _written("csv", False),
    largest=1e6,
)
CALLS["Graph.from_frame"] = Call({"tall": GRAPHS["tall"]}, cs.Graph.from_frame, lambda g, _: g.to_edge_frame("pyarrow"))
CALLS["Ratings.from_frame"] = Call(
    {"tall": RATINGS["tall"]},
    cs.Ratings.from_frame,
    lambda r, _: pa.table(dict(zip(["user", "item", "rating"], r.to_arrays(), strict=False))),
)
CALLS |= {
    f"Graph.{method.__name__}": Call({"tall": GRAPHS["tall"]}, method)
    for method in (
        cs.Graph.largest_component,
        cs.Graph.degree,
        cs.Graph.simple,
        cs.Graph.to_sparse,
        cs.Graph.to_networkx,
        cs.Graph.to_edge_frame,
    )
}
