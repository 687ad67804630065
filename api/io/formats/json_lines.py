"""JSON Lines: an object on each line, whose keys name the columns."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.json

from coresift.data.errors import InputError
from coresift.data.records import in_threads
from coresift.data.table import SAMPLE_ROWS, Source, Table, decoded, on_lines
from coresift.io.text import Block, TextFile

MAX_DEPTH = 200  # of lists and objects. Arrow recurses into them, and would overflow its stack.


def _is_deep(data: bytes) -> bool:
    """Brackets within strings do not count. Most blocks are cleared by their longest line."""
    array = np.frombuffer(data, np.uint8)
    opening = np.flatnonzero(array | 0x20 == ord("{"))
    if np.diff(np.searchsorted(opening, np.flatnonzero(array == ord("\n"))), prepend=0).max(initial=0) <= MAX_DEPTH:
        return False
    bare = np.frombuffer(re.sub(rb'"(?:[^"\\]++|\\.)*+"', b"", data), np.uint8) | 0x20
    return bool(np.cumsum((bare == ord("{")).astype(np.int32) - (bare == ord("}"))).max(initial=0) > MAX_DEPTH)


def _parse(block: Block, header: list[str] | None = None) -> Table:
    block.text()  # refuses what is not text
    starts = [found.start() for found in re.finditer(rb"(?m)^[ \t]*[^ \t\r\n]", block.data)]
    ends = np.flatnonzero(np.frombuffer(block.data, np.uint8) == ord("\n"))
    lines = block.first_line + np.searchsorted(ends, starts)
    if odd := re.search(rb"(?m)^[ \t]*+[^{\s]|[^}\s][ \t\r]*+$", block.data):
        raise block.error(odd.start(), "this looks like JSON, but only JSON Lines are read: one object on each line")
    try:
        if _is_deep(block.data):
            raise pa.ArrowInvalid("it is nested too deeply")
        options = pyarrow.json.ReadOptions(use_threads=False, block_size=len(block.data) + 1)
        parsed = pyarrow.json.read_json(pa.py_buffer(block.data), options) if starts else pa.table({})
        parsed.validate(full=True)
        header = parsed.column_names if header is None else header
        if len(parsed) != len(lines):
            raise pa.ArrowInvalid("a line holds more or less than one object")
    except (pa.ArrowException, UnicodeError) as error:
        raise InputError(f"not JSON Lines, from here on ({error})", file=block.file, line=block.first_line) from error
    own = dict(zip(parsed.column_names, parsed.columns, strict=True))
    columns = {i: own[name].combine_chunks() if name in own else pa.nulls(len(parsed)) for i, name in enumerate(header)}
    plain = {i: decoded(column) for i, column in columns.items()}
    return Table(block.file, header, plain, len(parsed), on_lines(block.file, lines))


def open_source(file: TextFile, _: str) -> Source:
    """The columns are the keys of the first lines."""
    top = _parse(file.top)

    def read(used: list[int]) -> Iterator[Table]:
        return in_threads(lambda block: _parse(block, header), file.blocks())

    header = top.header
    return Source(top.take(np.arange(min(top.n_rows, SAMPLE_ROWS))), read, can_reread=file.can_reread)
