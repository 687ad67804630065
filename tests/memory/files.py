"""The rows of the table of memory for the readers."""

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
