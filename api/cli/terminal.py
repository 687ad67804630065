"""Shows tables on a terminal."""

from typing import Any

from rich.cells import cell_len


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would obey."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def print_table(columns: dict[str, list[Any]]) -> None:
    """Print columns under their names: text to the left, numbers to the right."""
    padded = []
    for name, values in columns.items():
        cells = [name, *(f"{value:.6f}" if isinstance(value, float) else printable(str(value)) for value in values)]
        width, left = max(map(cell_len, cells)), bool(values) and isinstance(values[0], str)
        gaps = [" " * (width - cell_len(cell)) for cell in cells]
        padded.append([cell + gap if left else gap + cell for cell, gap in zip(cells, gaps, strict=True)])
    for row in zip(*padded, strict=True):
        print("  ".join(row).rstrip())
