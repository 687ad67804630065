"""Opens Parquet files."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from coresift.dispatch.settings import current
from coresift.io.watching import reached

SUFFIXES = (".parquet", ".pq")
ROWS_AT_ONCE = 1 << 20
SAMPLE_ROWS = 100  # that show how large a row is once it is decoded
BUFFER_BYTES = 1 << 14  # without a buffer, Arrow reads a row group's whole column at once
POOL_SLACK = 1 << 26  # Arrow's pool may keep this much of what was freed
WORKING_BYTES, COPIES = 200, 8  # a row takes so many bytes while it is checked, and so many copies of itself


@contextlib.contextmanager
def opened(path: Path, **options: Any) -> Iterator[Any]:
    """Yield a ``ParquetFile``. Damage that shows while the block reads it is reported with the file's name."""
    import pyarrow.parquet

    with path.open("rb") as file:
        try:
            yield pyarrow.parquet.ParquetFile(file, **options)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise ValueError(f"{path}: not a Parquet file, or a truncated or damaged one ({error})") from error


def streamed(path: Path) -> contextlib.AbstractContextManager[Any]:
    """As `opened`, for reading a page at a time."""
    return opened(path, buffer_size=BUFFER_BYTES, pre_buffer=False)


def batches(path: Path, names: list[str]) -> Iterator[pa.RecordBatch]:
    """Yield the named columns, as many rows at a time as memory allows."""
    with streamed(path) as file:
        if (top := next(file.iter_batches(SAMPLE_ROWS, columns=names, use_threads=False), None)) is None:
            return
        row_bytes = WORKING_BYTES + COPIES * top.nbytes // max(len(top), 1)
        free = current().free_memory()
        rows = max(1, min(ROWS_AT_ONCE, free // row_bytes))
        size, done = path.stat().st_size, 0
        for batch in file.iter_batches(rows, columns=names, use_threads=False):
            batch.validate(full=True)
            reached(path, size * (done := done + len(batch)) // max(file.metadata.num_rows, done, 1))
            yield batch
            if free < POOL_SLACK:
                pa.default_memory_pool().release_unused()
