"""The jobs' data as files, which the workers read themselves."""

import shutil
import uuid

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import scipy.sparse

import coresift as cs

FILES = 16


def _parquet(folder, table):
    folder.mkdir()
    step = -(-len(table) // FILES)
    for number, first in enumerate(range(0, len(table), step)):
        pyarrow.parquet.write_table(table.slice(first, step), folder / f"part-{number}.parquet", use_dictionary=False)
    return dd.read_parquet(folder)


def store(given, parent):
    """Write a job's input into a new folder, and return the Dask collection that stands for it."""
    folder = parent / uuid.uuid4().hex
    if isinstance(given, cs.Graph):
        return _parquet(folder, given.to_edge_frame("pyarrow"))
    if isinstance(given, cs.Ratings):
        return _parquet(folder, pa.table(dict(zip(["user", "item", "rating"], given.to_arrays()[:3], strict=True))))
    if scipy.sparse.issparse(given):
        return _parquet(folder, pa.table({"items": pa.ListArray.from_arrays(given.indptr, given.indices)}))["items"]
    if isinstance(given, np.ndarray):
        da.to_npy_stack(folder, da.from_array(given, (-(-len(given) // FILES), -1), name=False))
        return da.from_npy_stack(folder)
    return given


def clear(parent):
    for folder in parent.iterdir():
        shutil.rmtree(folder)
