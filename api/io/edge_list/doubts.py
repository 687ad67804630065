"""Refuses text that would parse as an edge list, but probably as another graph than its writer meant."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coresift.io.cells import Cells, are_numbers
from coresift.io.rows import MISSING, SPREADSHEET_ERROR, TOP
from coresift.io.text import true_where

STRAY_SHARE = 0.02  # so few words among numbers are more likely typing errors, or a footer, than ids


def check_shape(header: list[str] | None, cells: Cells, columns: list[int]) -> None:
    """Refuse a table whose first two columns, taken by default, are not the ends of edges."""
    top = cells[:TOP].rows()
    if not top or min(map(len, top)) < 3:
        return
    first, second, third = ([row[i] for row in top] for i in range(3))
    labelled = header is not None and len(header) - 1 == len(cells) and header[1 : TOP + 1] == first
    if labelled or (
        len(top[0]) == len(cells) and all(re.fullmatch(r"[01](\.0*)?", cell) for row in top for cell in row)
    ):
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


def check_text_ids(cells: Cells, ends: list[pa.Array]) -> None:
    """Refuse the stray cell that would turn a file of numbers into text, and add a vertex or split one."""
    ids = pa.concat_arrays(ends)

    def matching(pattern: str) -> np.ndarray:
        return true_where(pc.match_substring_regex(ids, f"^({pattern})$"))

    def refuse(bad: np.ndarray, problem: str) -> None:
        cells.refuse(bad[: len(cells)] | bad[len(cells) :], problem)

    words = ~are_numbers(ids)
    markers = matching(rf"{MISSING}|(?i:totals?|sum)|[(\[]-?[0-9]+|-?[0-9]+[)\]:;,]+|rows?\)")
    stray = matching(SPREADSHEET_ERROR)
    sources, targets = words.reshape(2, -1)
    apart = np.array_equal(sources, targets) and sources.mean() <= 0.5  # rows of words that touch no number
    if apart or words.mean() <= STRAY_SHARE or not (words & ~markers).any():
        stray = words
    # "2.0", "+2" and "2E+00" beside "2". Leading zeros are left alone: codes have them.
    if (respelled := matching(r"-?[0-9]+\.0*|\+[0-9]+|-?[0-9](\.[0-9]+)?[eE]\+[0-9]+")).any():
        plain = pa.array(np.char.mod("%.17g", np.asarray(ids.filter(respelled).cast(pa.float64()))), ids.type)
        respelled[respelled] = true_where(pc.is_in(plain, ids))
    problem = "a stray value would make all ids text (if it is an id, give text_ids); expected two integers"
    refuse(stray | respelled, problem)

    accented = ~true_where(pc.string_is_ascii(ids))
    decomposed = pc.utf8_normalize(found := ids.filter(accented), "NFD")
    accented[accented] = true_where(pc.and_(pc.not_equal(decomposed, found), pc.is_in(decomposed, found)))
    problem = (
        "an id occurs with its accents both composed and apart (if they are two ids, give text_ids); expected one form"
    )
    refuse(accented, problem)
