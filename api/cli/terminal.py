"""Shows tables on a terminal."""

import sys
from typing import Any

from rich.cells import cell_len

MAX_ROWS = 20
MAX_COLUMNS = 10
MAX_LABEL_LENGTH = 30


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would obey."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def say(*lines: str) -> None:
    """Print notes on standard error, which leaves standard output to the result."""
    for line in lines:
        print(printable(line), file=sys.stderr)


def shortened(text: str) -> str:
    text = printable(text[: MAX_LABEL_LENGTH + 1])
    return text if len(text) <= MAX_LABEL_LENGTH else text[: MAX_LABEL_LENGTH - 1] + "…"


def print_table(columns: dict[str, list[Any]], floats: str = ".6f") -> None:
    """Print columns under their names: text to the left, numbers to the right."""
    padded = []
    for name, values in columns.items():
        cells = [printable(format(cell, floats) if isinstance(cell, float) else str(cell)) for cell in [name, *values]]
        width, left = max(map(cell_len, cells)), bool(values) and isinstance(values[0], str)
        gaps = [" " * (width - cell_len(cell)) for cell in cells]
        padded.append([cell + gap if left else gap + cell for cell, gap in zip(cells, gaps, strict=True)])
    for row in zip(*padded, strict=True):
        print("  ".join(row).rstrip())


def _brief(value: Any) -> Any:
    return value if isinstance(value, int | float) else shortened("" if value is None else str(value))


def print_rows(table: Any) -> None:
    """Print the top left corner of an Arrow table, and say if there is more."""
    from coresift.io.output import plain_values, typed

    corner = typed(table.select(range(min(table.num_columns, MAX_COLUMNS)))[:MAX_ROWS])
    columns = zip(corner.column_names, corner.columns, strict=True)
    print_table({name: list(map(_brief, plain_values(column))) for name, column in columns}, ".10g")
    if corner.shape != table.shape:
        shown = f"{len(corner)} of {len(table):,} rows and {corner.num_columns} of {table.num_columns:,} columns"
        print(f"shown: {shown}; --output writes all", file=sys.stderr)
