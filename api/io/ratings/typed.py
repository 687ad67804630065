"""Ratings in Parquet."""

from pathlib import Path

import pyarrow as pa

from coresift.io import parquet
from coresift.io.output import plain_values
from coresift.io.ratings.block import Block
from coresift.io.ratings.pieces import Collector
from coresift.io.ratings.roles import Places, Sample
from coresift.io.rows import TOP
from coresift.io.tables.binary import decoded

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
        with parquet.streamed(path) as file:
            names, top = file.schema_arrow.names, next(file.iter_batches(TOP, use_threads=False), None)
            columns = [[] for _ in names] if top is None else list(map(_as_text, top.columns))
        self.sample: Sample | None = Sample(path, names, columns)

    def read(self, sample: Sample, places: Places, text_ids: bool, pieces: Collector) -> None:
        with parquet.opened(self.path) as file:
            count, header = file.metadata.num_rows, file.schema_arrow.names
        pieces.admit(str(self.path), count)
        first, names = 0, {i: header[i] for i in places if i is not None}
        if twice := [name for name in names.values() if header.count(name) > 1]:
            raise ValueError(f"{self.path}: has several columns named {twice[0]!r}")
        for batch in parquet.batches(self.path, list(names.values())):
            columns = {i: decoded(batch[name]) for i, name in names.items()}
            if rows := range(first, first + len(batch)):
                pieces.add(Block(self.path, header, columns, rows, True).piece(places, text_ids))
            first = rows.stop
