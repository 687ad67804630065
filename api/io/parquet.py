"""Opens Parquet files."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

SUFFIXES = (".parquet", ".pq")


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Any]:
    """Yield a ``ParquetFile``. Damage that shows while the block reads it is reported with the file's name."""
    import pyarrow.parquet

    with path.open("rb") as file:
        try:
            yield pyarrow.parquet.ParquetFile(file)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise ValueError(f"{path}: not a Parquet file, or a truncated or damaged one ({error})") from error
