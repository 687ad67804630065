"""METIS: a line of neighbours for each vertex."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from coresift.io.cells import Cells, split
from coresift.io.numbered.header import below_first, check_count, first_line, no_weights, origin_of, stated_sizes
from coresift.io.numbered.runs import Admit, Numbered, Run
from coresift.io.passages import Passage, Text
from coresift.io.text import Lines
from coresift.kernels.types import Vertices

_WORD = re.compile(r"\S+", re.ASCII)


def read_metis(text: Text, weighted: bool, admit: Admit) -> Numbered:
    """Line ``v`` below the header lists the neighbours of vertex ``v``; an empty line is a vertex without any."""
    header, _, passages = first_line(text(), "%#")
    words = stated_sizes(header, 2, 4, "a METIS header, 'vertices edges [format [constraints]]'")
    n, m, code = int(words[0]), int(words[1]), (words[2] if len(words) > 2 else "").zfill(3)
    admit(n, origin_of(header))
    if not re.fullmatch("[01]{3}", code):
        raise header.error(0, f"the METIS format code must be up to three digits 0 or 1, not {code!r}")
    if weighted and code[2] == "0":
        raise no_weights(header)
    skipped = int(code[0]) + int(code[1]) * min(int(words[3]) if len(words) > 3 else 1, 2**31)  # a size, and weights

    def runs() -> Iterator[Run]:
        # Each arc adds a hash of its edge at one end and takes it from the other, so that its reverse cancels it.
        balance, count, loops = np.zeros(n, np.uint64), 0, 0
        for source, target, cells in _metis_arcs(passages, n, code, skipped):
            marks = _hashed(np.minimum(source, target), np.maximum(source, target))
            np.add.at(balance, source, marks)
            np.subtract.at(balance, target, marks)
            count, loops = count + len(source), loops + int((source == target).sum())
            once = source <= target
            yield Run(source[once], target[once], cells[1::2].reals(0)[once] if weighted else None)
        if count + loops != 2 * m:  # a loop may be listed once or twice
            check_count(header, 2 * m, count, "neighbours, two for each edge")
        if balance.any():
            vertex = int((balance != 0).argmax())
            raise _one_sided(vertex, _metis_arcs(first_line(text(), "%#")[2], n, code, skipped), header)

    return Numbered(n, False, runs())


def _hashed(low: Vertices, high: Vertices) -> NDArray[np.uint64]:
    """The finalizer of SplitMix64."""
    mixed = low.astype(np.uint64) << np.uint64(32) | high
    for shift, factor in [(30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)]:
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    return mixed


def _as_whole_lines(passages: Iterator[Passage], skipped: int, stride: int) -> Iterator[Passage]:
    """Make each part of a long line look like a whole one: the vertex's own fields, and then whole arcs."""
    carried = ""
    for passage in passages:
        text, carried = carried + passage.text, ""
        if passage.unfinished:
            words = _WORD.findall(text)
            end = skipped + max((len(words) - skipped) // stride - 1, 0) * stride  # an arc stays, to begin the rest
            text, carried = " ".join(words[:end]), " ".join([*words[:skipped], *words[end:], ""])
            if end == skipped:
                continue
        yield passage._replace(text=text)


def _metis_arcs(
    passages: Iterator[Passage], n: int, code: str, skipped: int
) -> Iterator[tuple[Vertices, Vertices, Cells]]:
    """Yield the ends of the arcs below the header, and their cells. The first `skipped` of a line are no arcs."""
    done, stride = 0, 1 + int(code[2])
    for passage in _as_whole_lines(below_first(passages), skipped, stride):
        lines = passage.lines()
        lines = lines[~lines.matching(r"^\s*[%#]", "%# \t")]
        left = max(n - done, 0)
        if len(extra := lines[left:].without("%")):
            raise extra.error(0, f"the METIS header promises only {n:,} vertices; if this is an edge list, give format")
        rows = split(lines[:left].without("%"))
        vertex = done + np.searchsorted(lines.numbers, rows.numbers)
        done += 0 if passage.unfinished else len(lines)
        bad = (rows.widths < skipped) | ((rows.widths - skipped) % stride != 0)
        rows.refuse(bad, f"expected the fields of format {code}")
        cells = replace(rows, starts=rows.starts + skipped, widths=rows.widths - skipped).one_by_one()
        source = np.repeat(vertex, (rows.widths - skipped) // stride).astype(np.uint32)
        yield source, cells[::stride].vertices(0, n), cells


def _one_sided(vertex: int, arcs: Iterator[tuple[Vertices, Vertices, Cells]], header: Lines) -> ValueError:
    """Name the first arc at `vertex` that is listed more often than its reverse."""
    counts: Counter[tuple[int, int]] = Counter()
    lines: dict[int, int] = {}
    for source, target, cells in arcs:
        if (near := (source == vertex) | (target == vertex)).any():
            counts.update(zip(source[near].tolist(), target[near].tolist(), strict=True))
            numbers = cells.numbers[:: len(cells) // len(source)]
            lines.update(zip(source[near].tolist(), numbers[near].tolist(), strict=True))
    for u, v in counts:
        if counts[u, v] > counts[v, u]:
            problem = f"vertex {u + 1} lists {v + 1}, but is not listed by it as often"
            return ValueError(f"{header.path}, line {lines[u]}: {problem}")
    return ValueError(f"{header.path}: changed while it was being read")
