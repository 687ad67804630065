"""JSON Lines: an object on each line, whose keys name the columns."""

import re
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from coresift.data.errors import InputError
from coresift.data.pipeline import in_threads
from coresift.data.table import Source, Table, on_lines
from coresift.dispatch.settings import current
from coresift.io.text import Block, TextFile
from coresift.kernels.types import I64Array

CELL_BYTES = 8  # every key is a column, with a cell for every line
MAX_DEPTH = 200  # of lists and objects. Arrow recurses into them, and would overflow its stack.


def _is_deep(data: bytes) -> bool:
    """Brackets within strings do not count. Most blocks are cleared by their longest line."""
    array = np.frombuffer(data, np.uint8)
    opening = np.flatnonzero(array | 0x20 == ord("{"))
    if np.diff(np.searchsorted(opening, np.flatnonzero(array == ord("\n"))), prepend=0).max(initial=0) <= MAX_DEPTH:
        return False
    bare = np.frombuffer(re.sub(rb'"(?:[^"\\]++|\\.)*+"', b"", data), np.uint8) | 0x20
    return bool(np.cumsum((bare == ord("{")).astype(np.int32) - (bare == ord("}"))).max(initial=0) > MAX_DEPTH)


def _lines_of(block: Block) -> I64Array:
    """Return the lines that hold an object. Refuse any other but an empty one."""
    block.text()  # refuses what is not text
    if odd := re.search(rb"(?m)^[ \t]*+[^{\s]|[^}\s][ \t\r]*+$", block.data):
        raise block.error(odd.start(), "this looks like JSON, but only JSON Lines are read: one object on each line")
    if _is_deep(block.data):
        raise block.error(0, "not JSON Lines, from here on (it is nested too deeply)")
    starts = [found.start() for found in re.finditer(rb"(?m)^[ \t]*\{", block.data)]
    return block.first_line + np.searchsorted(np.flatnonzero(np.frombuffer(block.data, np.uint8) == ord("\n")), starts)


def _read_json(block: Block, n_rows: int, schemas: Iterable[pa.Schema | None]) -> pa.Table:
    """Parse a block under the first schema that fits it. Other keys are passed over; None finds all."""
    reading, problem = pyarrow.json.ReadOptions(use_threads=False, block_size=len(block.data) + 1), None
    for schema in schemas:
        if not n_rows:
            return (schema or pa.schema([])).empty_table()
        behaviour = "infer" if schema is None else "ignore"
        parsing = pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior=behaviour)
        try:
            parsed = pyarrow.json.read_json(pa.py_buffer(block.data), reading, parsing)
            parsed.validate(full=True)
        except (pa.ArrowException, UnicodeError) as error:
            problem = problem or str(error)
            continue
        if len(parsed) == n_rows:
            return parsed
        problem = "a line holds more or less than one object"
    raise block.error(0, f"not JSON Lines, from here on ({problem})")


def _widening(field: pa.Field) -> list[pa.Schema]:
    kinds = field.type, pa.int64(), pa.float64(), pa.string(), pa.bool_(), pa.list_(pa.float64()), pa.list_(pa.string())
    return [pa.schema([field.with_type(kind)]) for kind in kinds]


def _parse(block: Block, fields: list[pa.Field], used: list[int]) -> Table:
    """Return some columns. One whose values outgrow the type of its first lines, as 4.5 does 4, gets a wider one."""
    lines = _lines_of(block)
    try:
        columns = _read_json(block, len(lines), [pa.schema(fields[i] for i in used)]).columns
    except InputError:
        columns = [_read_json(block, len(lines), _widening(fields[i]))[0] for i in used]
    plain = {i: column.combine_chunks() for i, column in zip(used, columns, strict=True)}
    return Table(block.file, [field.name for field in fields], plain, len(lines), on_lines(block.file, lines))


def open_source(file: TextFile, _: str) -> Source:
    """The columns are the keys of the first lines. Dates stay text, which all readers parse in one way."""
    top = file.top
    n_keys = len(set(re.findall(rb'"[^"]*+"(?=\s*+:)', top.data)))
    current().require(CELL_BYTES * n_keys * top.n_lines, f"{file.path}: reading {n_keys:,} different keys")
    found = _read_json(top, len(_lines_of(top)), [None])
    fields = list(map(_exact_field, found.schema, found.columns))

    def read(used: list[int]) -> Iterator[Table]:
        return in_threads(lambda block: _parse(block, fields, list(dict.fromkeys(used))), file.blocks())

    return Source(_parse(top, fields, list(range(len(fields)))).head(), read, can_reread=file.can_reread)


def _exact_field(field: pa.Field, column: pa.ChunkedArray) -> pa.Field:
    """Undo Arrow's guesses that lose something: text as a time, and an integer beyond int64 as a float."""
    if pa.types.is_timestamp(field.type):
        return field.with_type(pa.string())
    is_huge = field.type == pa.float64() and (pc.max(column).as_py() or 0) >= 2**63
    return field.with_type(pa.uint64()) if is_huge else field
