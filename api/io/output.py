"""Writes result tables as CSV, JSON or Parquet."""

import itertools
import json
import math
import os
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc

from coresift.data.cells import MISSING
from coresift.data.drafts import is_stream
from coresift.data.text_columns import NUMERALS

ROWS_AT_ONCE = 65536


def check_target(path: Path, suffixes: Collection[str]) -> None:
    """Refuse a path that could not be written, before the work that would fill it."""
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"{path}: the name must end in one of {', '.join(suffixes)}")
    if path.is_dir():
        raise ValueError(f"{path}: is a folder")
    folder = path.resolve().parent
    if not is_stream(path) and not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise ValueError(f"{path}: its folder does not exist or is not writable")


def typed(table: pa.Table) -> pa.Table:
    """Turn the columns marked by `numerals_field` into floats."""
    columns = [
        pc.if_else(pc.match_substring_regex(column, f"^(|{MISSING})$"), None, column).cast(pa.float64())
        if field.metadata == NUMERALS
        else column
        for field, column in zip(table.schema, table.columns, strict=True)
    ]
    return pa.table(columns, names=table.column_names)


def _for_json(value: Any) -> Any:
    """JSON has no NaN, infinity, dates or bytes."""
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    if isinstance(value, dict):
        return {key: _for_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_for_json, value))
    if isinstance(value, bytes):
        return value.hex()
    return value if isinstance(value, str | int | float | None) else str(value)


def _is_date(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind) or pa.types.is_time(kind))


def plain_values(column: pa.Array) -> list[Any]:
    """Return a column as values that JSON can hold."""
    values = (column.cast(pa.string()) if _is_date(column.type) else column).to_pylist()  # Python has no nanoseconds
    return values if pa.types.is_integer(column.type) else list(map(_for_json, values))


def _quoted(text: pa.Array) -> pa.Array:
    """Quote text, with an apostrophe before any that a spreadsheet would run as a formula."""
    escaped = pc.replace_substring_regex(text, r"^([=+\-@\t\r])", r"'\1")
    text = pc.if_else(pc.match_substring_regex(text, r"^[-+]?[0-9.]+$"), text, escaped)
    return pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""').cast(pa.string()), '"', "")


def _csv_cells(field: pa.Field, column: pa.Array) -> pa.Array:
    kind = field.type
    numbers = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    if numbers or field.metadata == NUMERALS or pa.types.is_boolean(kind) or _is_date(kind):
        return column.cast(pa.string())
    if kind not in (pa.string(), pa.large_string()):
        text = [v if isinstance(v, str | None) else json.dumps(v, ensure_ascii=False) for v in plain_values(column)]
        column = pa.array(text, pa.string())
    return _quoted(column)


def _write_csv(tables: Iterable[pa.Table], file: IO[bytes]) -> None:
    for number, table in enumerate(tables):
        if not number:
            file.write((",".join(_quoted(pa.array(table.column_names)).to_pylist()) + "\n").encode())
        for batch in table.to_batches(ROWS_AT_ONCE):
            cells = [_csv_cells(*column).fill_null("") for column in zip(batch.schema, batch.columns, strict=True)]
            file.write("".join(f"{line}\n" for line in pc.binary_join_element_wise(*cells, ",").to_pylist()).encode())


def _write_json(tables: Iterable[pa.Table], file: IO[bytes]) -> None:
    file.write(b"[")
    pieces = (table.slice(i, ROWS_AT_ONCE) for table in map(typed, tables) for i in range(0, len(table), ROWS_AT_ONCE))
    for number, piece in enumerate(pieces):
        names = piece.column_names
        rows = [dict(zip(names, row, strict=True)) for row in zip(*map(plain_values, piece.columns), strict=True)]
        file.write((", " * (number > 0) + json.dumps(rows, ensure_ascii=False, allow_nan=False)[1:-1]).encode())
    file.write(b"]\n")


def write_parquet_file(tables: Iterable[pa.Table], file: IO[bytes], use_dictionary: bool = True) -> None:
    """A dictionary takes over 100 bytes of memory for each distinct value, and gains nothing unless they repeat."""
    import pyarrow.parquet

    blocks = map(typed, tables)
    first = next(blocks)
    with pyarrow.parquet.ParquetWriter(file, first.schema, use_dictionary=use_dictionary) as writer:
        for table in itertools.chain([first], blocks):
            writer.write_table(table.cast(first.schema))


TABLE_WRITERS: dict[str, Callable[[Iterable[pa.Table], IO[bytes]], None]] = {
    ".csv": _write_csv,
    ".json": _write_json,
    ".parquet": write_parquet_file,
}
"""Each takes the blocks of one table: at least one."""
