"""The fast way through a passage: Arrow's CSV parser, for lines that need none of the rules of the text readers."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from coresift.io.cells import SPACES
from coresift.io.passages import Passage


def parsed_columns(
    text: str, line_count: int, separator: str, width: int, used: Iterable[int]
) -> dict[int, pa.Array] | None:
    """Return the `used` columns as text, if each line has `width` cells. Between blanks, all columns are returned."""
    if not separator.isascii():
        return None
    names = [str(i) for i in range(width)]
    included = names if separator == SPACES else [names[i] for i in used]
    if separator == SPACES and "\t" in text:
        text, separator = (text.replace("\t", SPACES), SPACES) if SPACES in text else (text, "\t")
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(data := f"{text}\n".encode()),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            pyarrow.csv.ParseOptions(delimiter=separator),
            pyarrow.csv.ConvertOptions(
                check_utf8=False, column_types=dict.fromkeys(names, pa.large_string()), include_columns=included
            ),
        )
    except pa.ArrowInvalid:
        return None
    if len(table) != line_count:
        return None
    columns = {int(name): table[name] for name in included}
    return {i: column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for i, column in columns.items()}


def has_empty(columns: Iterable[pa.Array]) -> bool:
    return any(pc.min(pc.binary_length(column)).as_py() == 0 for column in columns)


def plain_columns(passage: Passage, separator: str, width: int, used: list[int]) -> list[pa.Array] | None:
    """Return the `used` columns of rows without quotes, comments or remarks. The caller checks what they hold."""
    if any(mark in passage.text for mark in '"#%{\v\f'):
        return None
    columns = parsed_columns(passage.text, passage.line_count, separator, width, used)
    if columns is None or has_empty(column for i, column in columns.items() if i not in used):
        return None
    return [columns[i] for i in used]
