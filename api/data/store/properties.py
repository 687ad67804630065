"""Properties of edges and vertices: the kinds of value that they take, and columns of them as Arrow holds those."""

from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coresift.data.ids import to_host
from coresift.data.table import is_text

KINDS = {
    "boolean": pa.bool_(),
    "integer": pa.int64(),
    "large integer": pa.int64(),
    "float": pa.float64(),
    "text": pa.large_string(),
    "bytes": pa.large_binary(),
    "date": pa.date32(),
    "time": pa.timestamp("us"),
    "time in UTC": pa.timestamp("us", "UTC"),
}
NUMBERS = ("boolean", "integer", "large integer", "float")
MAX_EXACT = 2**53  # a property with an integer beyond it is large, and never becomes a float, which would round that

Schema = dict[str, str]
"""The kind of each property, in the order in which they first came."""

Columns = dict[str, pa.Array]


def is_one_value(values: Any) -> bool:
    return isinstance(values, str | bytes) or not isinstance(values, Iterable) or getattr(values, "ndim", 1) == 0


def _kind_of(found: pa.DataType) -> str | None:
    if pa.types.is_timestamp(found):
        return "time in UTC" if found.tz else "time"
    tests = {
        "boolean": pa.types.is_boolean(found),
        "integer": pa.types.is_integer(found),
        "float": pa.types.is_floating(found),
        "text": is_text(found) or pa.types.is_string_view(found),
        "bytes": found in (pa.binary(), pa.large_binary(), pa.binary_view()),
        "date": pa.types.is_date(found),
    }
    return next((kind for kind, holds in tests.items() if holds), None)


def _as_arrow(values: Any, count: int) -> pa.Array:
    values = to_host(values)
    if isinstance(values, Set):
        raise TypeError("a set has no order")
    if is_one_value(values):
        one = values.reshape(1) if isinstance(values, np.ndarray | np.generic) else [values]
        return pa.array(one, from_pandas=True).take(np.zeros(count, np.int32))
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        values = pa.array(values if hasattr(values, "__array__") else list(values), from_pandas=True)
    column = pa.concat_arrays(values.chunks or [pa.nulls(0)]) if isinstance(values, pa.ChunkedArray) else values
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def _cast(column: pa.Array, name: str, kind: str) -> pa.Array:
    try:
        return column.cast(KINDS[kind])
    except pa.ArrowInvalid as error:
        advice = "; round times to the microsecond" if pa.types.is_timestamp(column.type) else ""
        raise ValueError(f"the property {name!r} cannot be stored exactly{advice}: {error}") from None


def as_column(values: Any, name: str, count: int) -> pa.Array:
    """Check one value, or `count` of them, and return a column that shares no memory. None and NaN are missing."""
    try:
        column = _as_arrow(values, count)
        if len(column) == count == column.null_count:
            return pa.nulls(count)
        if kind := _kind_of(column.type):
            column = _cast(column, name, kind)
            column = pa.array(np.array(column), from_pandas=True) if kind == "float" else pa.concat_arrays([column])
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError) as error:
        raise TypeError(
            f"the property {name!r} must hold values of one kind, such as numbers or text: {error}"
        ) from None
    if len(column) != count:
        raise ValueError(f"the property {name!r} must have one value, or {count:,}, but has {len(column):,}")
    if not kind:
        raise TypeError(f"the property {name!r} holds {column.type}, but a property is one of: {', '.join(KINDS)}")
    return column


def widened(schema: Schema, columns: Columns) -> Schema:
    """Return a schema that takes these columns too. Integers beside large ones or floats are of that kind."""
    schema = dict(schema)
    for name, column in columns.items():
        if kind := _kind_of(column.type):
            if kind == "integer" and any(abs(end.as_py() or 0) > MAX_EXACT for end in pc.min_max(column).values()):
                kind = "large integer"
            known = schema.setdefault(name, kind)
            if {known, kind} in ({"integer", "float"}, {"integer", "large integer"}):
                schema[name] = kind if known == "integer" else known
            elif known != kind:
                raise TypeError(f"the property {name!r} is of the kind {known!r}, and takes no {kind!r}")
    return schema


def conformed(columns: Mapping[str, pa.Array], count: int, schema: Schema) -> Columns:
    """Return a column for each property of a schema. Those that came later than these rows are missing in them."""
    return {
        name: columns[name].cast(KINDS[kind], safe=False) if name in columns else pa.nulls(count, KINDS[kind])
        for name, kind in schema.items()
    }


def joined(pieces: list[Columns], schema: Schema) -> Columns:
    """Return `conformed` rows, piece after piece."""
    return {
        name: pa.concat_arrays([piece[name] for piece in pieces] or [pa.nulls(0, KINDS[kind])])
        for name, kind in schema.items()
    }


def taken(columns: Columns, rows: Any) -> Columns:
    return {name: column.take(rows) for name, column in columns.items()}


def row_of(columns: Columns, row: int, schema: Schema) -> dict[str, Any]:
    """Return the values that one row has."""
    values = {name: columns[name][row].as_py() for name in schema if name in columns}
    return {
        name: float(value) if schema[name] == "float" else value for name, value in values.items() if value is not None
    }


def encode(columns: Columns, with_schema: bool = True) -> bytes:
    """Return columns in Arrow's IPC stream format. Further pieces of a stream go without their schema."""
    if not columns:
        return b""
    piece = pa.record_batch(columns)
    return b"".join([piece.schema.serialize(), piece.serialize()] if with_schema else [piece.serialize()])


def decode(stream: Any) -> list[Columns]:
    """Return the pieces of a stream, without copying them."""
    pieces = list(pa.ipc.open_stream(pa.py_buffer(stream))) if len(stream) else []
    for piece in pieces:
        piece.validate(full=True)
    return [dict(zip(piece.schema.names, piece.columns, strict=True)) for piece in pieces]
