"""Ratings in Matrix Market: rows are users, columns are items, and both count from 1."""

from pathlib import Path

import numpy as np

from coresift.arrays import MOST_ROWS
from coresift.io.numbered import MATRIX_BANNER, read_matrix
from coresift.io.passages import Passage
from coresift.io.ratings.pieces import Coded, Piece, Pieces
from coresift.io.ratings.roles import Wanted
from coresift.io.rows import TITLE_ROWS
from coresift.io.text import Lines, read_lines
from coresift.recommend.ratings import LARGEST_VALUE


def banner_line(top: Passage) -> int | None:
    """Return how many lines stand above the banner, or None if the file is no matrix."""
    lines = top.text.split("\n", TITLE_ROWS)[:TITLE_ROWS]
    return next((i for i, line in enumerate(lines) if MATRIX_BANNER.match(line)), 0 if top.suffix == ".mtx" else None)


class MatrixFile:
    sample = None

    def __init__(self, path: Path, above: int, encoding: str) -> None:
        self.path, self._above, self._encoding = path, above, encoding

    def read(self, wanted: Wanted, text_ids: bool, pieces: Pieces) -> None:
        if text_ids or any(column is not None and column is not False for column in wanted):
            raise ValueError(f"{self.path}: a matrix has no columns or ids to choose; only value=False applies")

        def admit(header: Lines, n: int, m: int) -> None:
            pieces.admit(f"{self.path}, line {header.numbers[0]}", len(header) - 1, n + m)
            if max(n, m) > MOST_ROWS:
                raise header.error(0, f"{max(n, m):,} ids are more than the limit of {MOST_ROWS:,}")

        lines = read_lines(self.path, self._encoding)[self._above :]
        (n, m), users, items, values, symmetric, cells = read_matrix(lines, admit)
        if values is None or wanted.value is False:
            values = np.ones(len(users))
        cells.refuse(np.abs(values) > LARGEST_VALUE, f"expected a number of at most {LARGEST_VALUE:g} in size")
        if symmetric:
            back = users != items
            users, items = np.append(users, items[back]), np.append(items, users[back])
            values = np.append(values, values[back])
        ids = Coded(np.arange(1, n + 1), users), Coded(np.arange(1, m + 1), items)
        pieces.add(Piece(str(self.path), *ids, values.astype(np.float32), None))
