"""Parquet, a page at a time."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from coresift.data.errors import InputError
from coresift.data.table import SAMPLE_ROWS, Source, Table, typed_table
from coresift.dispatch.settings import current
from coresift.io.text import TextFile

MAX_BLOCK_ROWS = 2**19
BUFFER_BYTES = 2**14  # without a buffer, Arrow reads a row group's whole column at once
WORKING_BYTES, COPIES = 400, 16  # for each row of the blocks in flight: so many bytes, and so many copies of itself


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """Damage that shows while the block reads the file is reported with its name."""
    with path.open("rb") as file:
        try:
            yield pyarrow.parquet.ParquetFile(file, buffer_size=BUFFER_BYTES, pre_buffer=False)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise InputError(f"not a Parquet file, or a truncated or damaged one ({error})", file=path) from error


def open_source(file: TextFile, _: str) -> Source:
    path = file.path
    with _opened(path) as opened:
        schema, n_rows = opened.schema_arrow, opened.metadata.num_rows
        top = next(opened.iter_batches(SAMPLE_ROWS, use_threads=False), None)
        if top is None:
            top = pa.record_batch([pa.nulls(0, field.type) for field in schema], schema=schema)
        top.validate(full=True)
        sample = typed_table(path, schema.names, dict(enumerate(top.columns)), len(top))

    def read(used: list[int]) -> Iterator[Table]:
        names = {i: schema.names[i] for i in used}
        if twice := [name for name in names.values() if schema.names.count(name) > 1]:
            raise InputError(f"has several columns named {twice[0]!r}", file=path)
        row_bytes = WORKING_BYTES + COPIES * sum(sample.columns[i].nbytes for i in used) // max(len(top), 1)
        block_rows, done = min(max(current().free_memory() // row_bytes, 1), MAX_BLOCK_ROWS), 0
        with _opened(path) as opened:
            for batch in opened.iter_batches(block_rows, columns=list(names.values()), use_threads=False):
                batch.validate(full=True)
                yield typed_table(path, schema.names, {i: batch[name] for i, name in names.items()}, len(batch), done)
                done += len(batch)
                file.options.report(path, path.stat().st_size * done // max(n_rows, done, 1))

    return Source(sample, read, n_rows=n_rows)
