"""Ratings in Parquet."""

from pathlib import Path

import pyarrow as pa

from coresift.io import parquet
from coresift.io.output import plain_values
from coresift.io.ratings.block import Block
from coresift.io.ratings.pieces import Pieces
from coresift.io.ratings.roles import Places, Sample
from coresift.io.rows import TOP
from coresift.io.tables.binary import decoded

ROWS_AT_ONCE = 1 << 20
_START = b"PAR1\x15"  # the format's mark, and then the first page's header


def is_parquet(path: Path) -> bool:
    """Hive writes its parts without a suffix."""
    if path.suffix.lower() in parquet.SUFFIXES or not path.is_file():
        return path.suffix.lower() in parquet.SUFFIXES
    with path.open("rb") as file:
        return file.read(len(_START)) == _START


def _as_text(column: pa.Array) -> list[str]:
    return ["" if value is None else str(value) for value in plain_values(decoded(column))]


class ParquetFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        with parquet.opened(path) as file:
            names, top = file.schema_arrow.names, next(file.iter_batches(TOP), None)
            columns = [[] for _ in names] if top is None else list(map(_as_text, top.columns))
        self.sample: Sample | None = Sample(path, names, columns)

    def read(self, sample: Sample, places: Places, text_ids: bool, pieces: Pieces) -> None:
        first = 0
        with parquet.opened(self.path) as file:
            pieces.admit(str(self.path), file.metadata.num_rows)
            header = file.schema_arrow.names
            names = {i: header[i] for i in places if i is not None}
            if twice := [name for name in names.values() if header.count(name) > 1]:
                raise ValueError(f"{self.path}: has several columns named {twice[0]!r}")
            for batch in file.iter_batches(ROWS_AT_ONCE, columns=list(names.values())):
                batch.validate(full=True)
                columns = {i: decoded(batch[name]) for i, name in names.items()}
                if rows := range(first, first + len(batch)):
                    pieces.add(Block(self.path, header, columns, rows, True).piece(places, text_ids))
                first = rows.stop
