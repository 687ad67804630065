"""Parquet, a page at a time."""

import contextlib
import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from coresift.data.errors import InputError
from coresift.data.table import SAMPLE_ROWS, Source, Table, typed_table
from coresift.dispatch.settings import current
from coresift.io.text import TextFile

MAX_BLOCK_ROWS = 2**19
MIN_PART_ROWS = 2**20  # that a worker reads in one task: fewer cost more to schedule and merge than to read
BUFFER_BYTES = 2**14  # without a buffer, Arrow reads a row group's whole column at once
PAGE_BYTES = 2**21  # of a column while it is decoded: a page, and the dictionary
CODE_BYTES = 4  # text that takes less for each value is stored as codes into a dictionary
WORKING_BYTES, COPIES = 400, 16  # for each row of the blocks in flight: so many bytes, and so many copies of itself


def _repetitive_columns(metadata: Any) -> list[str]:
    """Return the columns of text that are stored in far fewer bytes than they may spell. Those are sized first."""
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = (group.column(i) for group in groups for i in range(group.num_columns))
    texts = [chunk for chunk in chunks if chunk.physical_type == "BYTE_ARRAY" and "." not in chunk.path_in_schema]
    return list(
        {chunk.path_in_schema for chunk in texts if chunk.total_uncompressed_size < CODE_BYTES * chunk.num_values}
    )


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """Damage that shows while the block reads the file is reported with its name."""
    with path.open("rb") as file:
        try:
            repetitive = _repetitive_columns(pyarrow.parquet.read_metadata(file))
            yield pyarrow.parquet.ParquetFile(
                file, buffer_size=BUFFER_BYTES, pre_buffer=False, read_dictionary=repetitive
            )
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise InputError(f"not a Parquet file, or a truncated or damaged one ({error})", file=path) from error


def _row_counts(opened: Any) -> list[int]:
    return [opened.metadata.row_group(i).num_rows for i in range(opened.metadata.num_row_groups)]


def row_group_runs(path: Path) -> list[range]:
    """Cut a file's row groups into runs, for a task each."""
    with _opened(path) as opened:
        counts = _row_counts(opened)
    starts, n_rows = [0], 0
    for group, count in enumerate(counts):
        if n_rows >= MIN_PART_ROWS:
            starts.append(group)
            n_rows = 0
        n_rows += count
    return list(itertools.starmap(range, itertools.pairwise([*starts, len(counts)])))


def open_source(file: TextFile, _: str) -> Source:
    path = file.path
    with _opened(path) as opened:
        schema, n_rows = opened.schema_arrow, opened.metadata.num_rows
        top = next(opened.iter_batches(SAMPLE_ROWS, use_threads=False), None)
        if top is None:
            top = pa.record_batch([pa.nulls(0, field.type) for field in schema], schema=schema)
        top.validate(full=True)
        sample = typed_table(path, schema.names, dict(enumerate(top.columns)), len(top))
    levels = re.search(rb'"index_columns": *\[([^\]{]*)', (schema.metadata or {}).get(b"pandas", b""))
    index = [i for i, name in enumerate(schema.names) if levels and json.dumps(name).encode() in levels[1]]
    sample = replace(sample, index=tuple(index))

    def read(used: list[int]) -> Iterator[Table]:
        names = {i: schema.names[i] for i in used}
        if twice := [name for name in names.values() if schema.names.count(name) > 1]:
            raise InputError(f"has several columns named {twice[0]!r}", file=path)
        row_bytes = WORKING_BYTES + COPIES * sum(sample.columns[i].nbytes for i in used) // max(len(top), 1)
        block_rows, done = min(max(current().free_memory() // row_bytes, 1), MAX_BLOCK_ROWS), 0
        with _opened(path) as opened:
            if groups := file.options.row_groups:
                done = sum(_row_counts(opened)[: groups.start])
            for batch in opened.iter_batches(block_rows, groups, columns=list(names.values()), use_threads=False):
                batch.validate(full=True)
                yield typed_table(path, schema.names, {i: batch[name] for i, name in names.items()}, len(batch), done)
                done += len(batch)
                file.options.report(path, path.stat().st_size * done // max(n_rows, done, 1))

    return Source(sample, read, n_rows=n_rows, column_bytes=min(8 * n_rows, PAGE_BYTES))
