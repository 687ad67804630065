"""Ratings in Matrix Market: rows are users, columns are items, and both count from 1."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from coresift.data.arrays import MAX_ROWS
from coresift.data.ratings import LARGEST_VALUE
from coresift.io.numbered import MATRIX_BANNER, Matrix, read_matrix
from coresift.io.passages import Passage, rereadable
from coresift.io.ratings.pieces import Coded, Collector, Piece
from coresift.io.ratings.roles import Wanted
from coresift.io.rows import TITLE_ROWS
from coresift.io.text import Lines


def banner_line(top: Passage) -> int | None:
    """Return how many lines stand above the banner, or None if the file is no matrix."""
    lines = top.text.split("\n", TITLE_ROWS)[:TITLE_ROWS]
    return next((i for i, line in enumerate(lines) if MATRIX_BANNER.match(line)), 0 if top.suffix == ".mtx" else None)


class MatrixFile:
    sample = None

    def __init__(self, path: Path, above: int, encoding: str) -> None:
        self.path, self._above, self._encoding = path, above, encoding

    def read(self, wanted: Wanted, text_ids: bool, pieces: Collector) -> None:
        if text_ids or any(column is not None and column is not False for column in wanted):
            raise ValueError(f"{self.path}: a matrix has no columns or ids to choose; only value=False applies")

        def admit(header: Lines, n: int, m: int, entries: int) -> None:
            pieces.admit(f"{self.path}, line {header.numbers[0]}", min(entries, self._most_entries()), n + m)
            if max(n, m) > MAX_ROWS:
                raise header.error(0, f"{max(n, m):,} ids are more than the limit of {MAX_ROWS:,}")

        def add(matrix: Matrix, mirrored: bool) -> None:
            for users, items, values in matrix.runs:
                values = np.ones(len(users)) if values is None or wanted.value is False else values
                if mirrored:
                    back = users != items
                    users, items, values = items[back], users[back], values[back]
                rows, columns = (Coded(np.add(places, 1, dtype=np.int64), None) for places in (users, items))
                pieces.add(Piece(str(self.path), rows, columns, values.astype(np.float32), None))

        largest = np.inf if wanted.value is False else LARGEST_VALUE
        matrix = read_matrix(self._passages(), admit, largest)
        users, items = (Coded(np.arange(1, count + 1), np.empty(0, np.uint32)) for count in matrix.shape)
        pieces.add(Piece(str(self.path), users, items, np.empty(0, np.float32), None))  # ids without entries count too
        add(matrix, False)
        if matrix.symmetric:
            add(read_matrix(self._passages(), lambda *_: None, largest), True)

    def _most_entries(self) -> int:
        """A header that promises more than the file can hold is wrong, which is no matter of memory."""
        return self.path.stat().st_size // 2

    def _passages(self) -> Iterator[Passage]:
        passages = rereadable(self.path, self._encoding)()
        yield next(passages).below(self._above)
        yield from passages
