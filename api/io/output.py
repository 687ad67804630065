"""Writes result tables, whole or not at all."""

import contextlib
import json
import os
import secrets
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

ROWS_AT_ONCE = 65536


def check_target(path: Path, suffixes: Collection[str]) -> None:
    """Refuse a path that could not be written, before the work that would fill it."""
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"{path}: the name must end in one of {', '.join(suffixes)}")
    if path.is_dir():
        raise ValueError(f"{path}: is a folder")
    folder = path.resolve().parent
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise ValueError(f"{path}: its folder does not exist or is not writable")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Yield a file that takes the place, and the permissions, of `path` only if the block ends well."""
    path = path.resolve()
    partial = path.with_name(f".coresift-{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as file:
            if path.exists():
                shutil.copymode(path, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if not (pa.types.is_string(column.type) or pa.types.is_large_string(column.type)):
        return column
    escaped = pc.replace_substring_regex(column, r"^([=+\-@\t\r])", r"'\1")
    return pc.if_else(pc.match_substring_regex(column, r"^[-+]?[0-9.]+$"), column, escaped)


def _write_csv(table: pa.Table, file: IO[bytes]) -> None:
    import pyarrow.csv

    pyarrow.csv.write_csv(pa.table([_as_text(column) for column in table.columns], names=table.column_names), file)


def _write_json(table: pa.Table, file: IO[bytes]) -> None:
    file.write(b"[")
    for first in range(0, len(table), ROWS_AT_ONCE):
        rows = json.dumps(table.slice(first, ROWS_AT_ONCE).to_pylist(), ensure_ascii=False, allow_nan=False)
        file.write((", " * (first > 0) + rows[1:-1]).encode())
    file.write(b"]\n")


def _write_parquet(table: pa.Table, file: IO[bytes]) -> None:
    import pyarrow.parquet

    pyarrow.parquet.write_table(table, file)


TABLE_WRITERS = {".csv": _write_csv, ".json": _write_json, ".parquet": _write_parquet}
