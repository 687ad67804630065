"""The line that states a file's sizes, and what it promises."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import replace

from coresift.io.passages import Passage
from coresift.io.text import Lines


def first_line(passages: Iterator[Passage], marks: str) -> tuple[Lines, Lines, Iterator[Passage]]:
    """Find the first line that is neither empty nor starts with one of `marks`.

    Return it, or no line; it, or else the first of all lines; and the passages from it on.
    """
    top = None
    for passage in passages:
        lines = passage.lines()
        if len(found := lines.without(marks)):
            line = _alone(found)
            return line, line, itertools.chain(iter([passage.below(int(line.numbers[0]) - passage.first)]), passages)
        top = top or _alone(lines)
    assert top is not None
    return top[:0], top, passages


def _alone(lines: Lines) -> Lines:
    """Return the first line, without a hold on the memory of the others."""
    return replace(lines, text=lines.text.take([0]), numbers=lines.numbers[:1].copy())


def below_first(passages: Iterator[Passage]) -> Iterator[Passage]:
    """Drop the first line. If nothing else is left of its passage, an empty comment is."""
    for passage in itertools.islice(passages, 1):
        yield passage.below(1) if passage.line_count > 1 else passage._replace(text="%")
    yield from passages


def stated_sizes(lines: Lines, fewest: int, most: int, form: str) -> list[str]:
    """Read the first line as whole numbers, the first of which counts the vertices."""
    if not len(lines):
        raise ValueError(f"{lines.path}: the file ends before its header; expected {form}")
    words = lines.line(0).split()
    if not fewest <= len(words) <= most or not all(re.fullmatch("[0-9]{1,30}", word) for word in words):
        raise lines.error(0, f"expected {form}, but found {lines.line(0)[:60]!r}")
    return words


def check_count(header: Lines, promised: int, found: int, what: str) -> None:
    if promised != found:
        raise header.error(0, f"the header promises {promised:,} {what}, but the file has {found:,}")


def origin_of(header: Lines) -> str:
    return f"{header.path}, line {header.numbers[0]}"


def no_weights(header: Lines) -> ValueError:
    return header.error(0, "weight was asked for, but the file has no edge weights")
