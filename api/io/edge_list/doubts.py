"""Refuses text that would parse as an edge list, but probably as another graph than its writer meant."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from coresift.io.cells import Cells, are_numbers, found_instead
from coresift.io.rows import MISSING, SPREADSHEET_ERROR, TOP
from coresift.io.text import true_where

STRAY_SHARE = 0.02  # so few words among numbers are more likely typing errors, or a footer, than ids


def check_shape(header: list[str] | None, cells: Cells, columns: list[int], count: int | None) -> None:
    """Refuse a table whose first two columns, taken by default, are not the ends of edges.

    `cells` are its top, and `count` is the number of its rows, if that is known yet.
    """
    top = cells[:TOP].rows()
    if not top or min(map(len, top)) < 3:
        return
    first, second, third = ([row[i] for row in top] for i in range(3))
    labelled = header is not None and len(header) - 1 == count and header[1 : TOP + 1] == first
    if labelled or (len(top[0]) == count and all(re.fullmatch(r"[01](\.0*)?", cell) for row in top for cell in row)):
        raise cells.error(0, "this looks like an adjacency matrix; if it is a list of edges, give source and target")
    if header or columns[:2] != [0, 1] or are_numbers(pa.array(second)).any() or set(first) & set(second):
        return
    connectors = not any(character.isalnum() for cell in second for character in cell)
    if connectors or (set(first) & set(third)):
        raise cells.error(0, f"{second[0]!r} looks like a relation, not a vertex; give source and target, as 0 and 2")


def check_alignment(cells: Cells, width: int) -> None:
    """Refuse columns that wide gaps align, where single blanks may be inside the ids."""
    lines = cells.lines[cells.lines.numbers >= cells.numbers[0]].text[:TOP].to_pylist()
    widths = {len(re.split(r"\s{2,}|\t", line.strip())) for line in lines}
    if len(widths) == 1 and 2 <= min(widths) < width and not are_numbers(cells[:TOP].column(1)).all():
        raise cells.error(0, "the ids may hold blanks; put them in quotes, or give separator")


Spot = tuple[int, str]
"""A line's number, and its start."""


def _matching(ids: pa.Array, pattern: str) -> NDArray[np.bool_]:
    return true_where(pc.match_substring_regex(ids, f"^({pattern})$"))


def _spots(cells: Cells, rows: NDArray[Any]) -> list[Spot]:
    starts = pc.utf8_slice_codeunits(cells.lines_at(rows), 0, 61)
    return list(zip(cells.numbers[rows].tolist(), starts.to_pylist(), strict=True))


class StrayIds:
    """Refuses the stray cell that would turn a file of numbers into text, and add a vertex or split one.

    Only the whole file shows whether a cell is one. So this counts the pieces, and notes where suspects first stand.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._edges, self._words = path, 0, 0
        self._apart = True
        """Whether no edge joins a word and a number."""
        self._only_markers = True
        self._first_word: list[Spot] = []
        self._first_error: list[Spot] = []
        self._respelled: dict[str, Spot] = {}
        self._composed: dict[str, Spot] = {}
        """Both are keyed by the other spelling, which must not be an id too."""

    def add_integers(self, edges: int) -> None:
        self._edges += edges

    def add(self, cells: Cells, ends: list[pa.Array]) -> None:
        encoded = pa.concat_arrays(ends).dictionary_encode()
        ids, places = encoded.dictionary, np.asarray(encoded.indices).reshape(2, -1)

        def first(chosen: NDArray[np.bool_]) -> list[Spot]:
            return _spots(cells, np.flatnonzero(chosen[places].any(axis=0))[:1]) if chosen.any() else []

        def note(spots: dict[str, Spot], chosen: NDArray[np.bool_], twins: list[str]) -> None:
            rows = np.full(len(ids), len(cells))
            for end in places:
                np.minimum.at(rows, end, np.arange(len(cells)))
            for twin, spot in zip(twins, _spots(cells, rows[chosen]), strict=True):
                spots[twin] = min(spot, spots.get(twin, spot))

        words = ~are_numbers(ids)
        sources, targets = words[places]
        self._edges, self._words = self._edges + len(cells), self._words + int(sources.sum() + targets.sum())
        self._apart &= np.array_equal(sources, targets)
        markers = rf"{MISSING}|(?i:totals?|sum)|[(\[]-?[0-9]+|-?[0-9]+[)\]:;,]+|rows?\)"
        self._only_markers = self._only_markers and bool(_matching(ids.filter(words), markers).all())
        self._first_word = self._first_word or first(words)
        self._first_error = self._first_error or first(_matching(ids, SPREADSHEET_ERROR))
        # "2.0", "+2" and "2E+00" beside "2". Leading zeros are left alone: codes have them.
        if (respelled := _matching(ids, r"-?[0-9]+\.0*|\+[0-9]+|-?[0-9](\.[0-9]+)?[eE]\+[0-9]+")).any():
            numbers = ids.filter(respelled).cast(pa.float64()).to_pylist()
            note(self._respelled, respelled, [f"{number:.17g}" for number in numbers])
        if (composed := ~true_where(pc.string_is_ascii(ids))).any():
            decomposed = pc.utf8_normalize(found := ids.filter(composed), "NFD")
            differs = pc.and_not(pc.not_equal(decomposed, found), pc.string_is_ascii(decomposed))
            composed[composed] = true_where(differs)
            note(self._composed, composed, decomposed.filter(differs).to_pylist())

    def check(self, ids: NDArray[Any]) -> None:
        """Raise for the first stray, given all the ids."""
        apart = self._apart and self._words <= self._edges  # rows of words that touch no number
        few = apart or self._words <= STRAY_SHARE * 2 * self._edges or self._only_markers
        problem = "a stray value would make all ids text (if it is an id, give text_ids); expected two integers"
        self._refuse((self._first_word if few else self._first_error) + _twinned(self._respelled, ids), problem)
        problem = "an id occurs with its accents both composed and apart (if they are two ids, give text_ids)"
        self._refuse(_twinned(self._composed, ids), f"{problem}; expected one form")

    def _refuse(self, spots: list[Spot], problem: str) -> None:
        if spots:
            number, line = min(spots)
            raise ValueError(f"{self._path}, line {number}: {found_instead(problem, line)}")


def _twinned(spots: dict[str, Spot], ids: NDArray[Any]) -> list[Spot]:
    return [spots[twin] for twin in ids if twin in spots] if spots else []


def check_text_ids(cells: Cells, ends: list[pa.Array]) -> None:
    """`StrayIds`, for rows that are all at hand."""
    strays = StrayIds(cells.lines.path)
    strays.add(cells, ends)
    strays.check(pa.concat_arrays(ends).unique().to_numpy(zero_copy_only=False))
