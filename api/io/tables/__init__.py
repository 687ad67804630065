"""Tables in text, Parquet and ``.npy`` files."""

from pathlib import Path

from coresift.io import parquet
from coresift.io.tables.binary import read_npy, read_parquet
from coresift.io.tables.layout import Layout
from coresift.io.tables.table import Table

_BINARY = {"parquet": read_parquet, "npy": read_npy}
_SUFFIXES = dict.fromkeys(parquet.SUFFIXES, "parquet") | {".npy": "npy"}


def binary_format(path: Path, format: str | None) -> str | None:
    """Return "parquet" or "npy" if `format`, or else the suffix, says so."""
    return format if format in _BINARY else _SUFFIXES.get(path.suffix.lower())


def read_binary(path: Path, kind: str, layout: Layout) -> Table:
    for (option, value), default in zip(layout._asdict().items(), Layout(), strict=True):
        if value != default:
            raise ValueError(f"{path}: --{option} applies to text, not to a {kind} file")
    return _BINARY[kind](path)
