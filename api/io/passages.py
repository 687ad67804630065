"""A text file of any size, a few megabytes of whole rows at a time."""

import codecs
import io
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from coresift.dispatch.settings import current
from coresift.io.rows import filled_rows, part_comments, row_starts, without_empty
from coresift.io.text import (
    MEMORY_PER_BYTE,
    Lines,
    joined,
    lines_of,
    marked_encoding,
    not_text,
    plain_suffix,
    read_blocks,
    read_text,
    tidied,
)
from coresift.kernels.memory import require

PASSAGE_BYTES = 1 << 22  # larger ones are no faster
WORKING_BYTES = 100  # for each byte of a passage of short ids, while the last one's are still held
LONGEST_QUOTE = 1 << 20

# A line that starts with more numbers than any header has, up to its last word
_HEAD_OF_LIST = re.compile(r"[ \t]*(?:[0-9]\S*[ \t]+){5}(?:.*[ \t])?")


class Passage(NamedTuple):
    path: Path
    text: str
    """Without the last line's end."""
    first: int
    """The number of its first line."""
    line_count: int
    suffix: str
    unfinished: bool = False
    """Whether it is a part of one line, which goes on in the next passage."""

    def lines(self) -> Lines:
        return lines_of(self.path, self.text, self.suffix, self.first)

    def below(self, count: int) -> "Passage":
        """Return the passage without its first `count` lines, which are not all."""
        text = self.text.split("\n", count)[-1]
        return self._replace(text=text, first=self.first + count, line_count=self.line_count - count)


Text = Callable[[], Iterator[Passage]]
"""Starts to read a file from its top. There is always a first passage."""


class Top(NamedTuple):
    """The first passages of a delimited file."""

    rows: Lines
    comment: Lines
    """The last one above the rows, if there is one."""
    doubtful: Lines
    """The comments that may be rows."""
    separator: str | None
    """As Excel's ``sep=`` line declares it."""


def _decoder(encoding: str, start: bytes) -> io.IncrementalNewlineDecoder:
    encoding = marked_encoding(encoding, start)
    try:
        "".encode(encoding)  # unlike the codecs module, this refuses "hex" and its like
    except LookupError as error:
        raise ValueError(f"encoding {encoding!r} is not known") from error
    return io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)


def _whole_rows(path: Path, text: str, longest: int) -> int:
    """Return where the last whole row ends, or -1. A quote that is open for `longest` characters is never closed."""
    end = text.rfind("\n")
    unclosed = row_starts(lines_of(path, text[:end], ""))[1] if end > 0 and '"' in text else None
    if unclosed is None or (not unclosed and len(text) >= longest):
        return end
    return len(text) - len(text.split("\n", unclosed)[-1]) - 1


def read_passages(path: Path, encoding: str, has_lists: Callable[[str], bool] | None = None) -> Iterator[Passage]:
    """If `has_lists` holds for the file's suffix, a long line of numbers comes in unfinished passages."""
    decoder, text, first, free = None, "", 1, current().free_memory()
    longest = min(LONGEST_QUOTE, free // (2 * MEMORY_PER_BYTE))
    for block, suffix in read_blocks(path, size := max(1, min(PASSAGE_BYTES, free // WORKING_BYTES))):
        decoder = decoder or _decoder(encoding, block)
        try:
            more = decoder.decode(block, final=not block)
        except UnicodeDecodeError as error:
            raise not_text(path, error, first + text.count("\n")) from error
        text += more
        require(MEMORY_PER_BYTE * len(text), free, f"{path}, line {first}: reading {len(text):,} characters")
        if block and "\n" not in more and "\0" not in more:
            is_long = has_lists and len(text) >= size and has_lists(suffix) and "\n" not in text
            if is_long and (head := _HEAD_OF_LIST.match(text)):
                text = text[head.end() :]
                yield Passage(path, head[0], first, 1, suffix, unfinished=True)
            continue
        text = tidied(path, text.removeprefix("\ufeff"), first)
        if text and (end := _whole_rows(path, text, longest) if block else len(text)) >= 0:
            passage = Passage(path, text[:end], first, text.count("\n", 0, end) + 1, suffix)
            text, first = text[end + 1 :], first + passage.line_count
            yield passage


def whole(path: Path, encoding: str) -> Text:
    """Read the file now, as one passage."""
    text, suffix = read_text(path, encoding)
    passage = Passage(path, text, 1, text.count("\n") + 1, suffix)
    return lambda: iter([passage])


def rereadable(path: Path, encoding: str, has_lists: Callable[[str], bool] | None = None) -> Text:
    """Read the file in passages, as they are asked for. Readers restart only in rare cases."""
    started = False

    def start() -> Iterator[Passage]:
        nonlocal started
        if started and not path.is_file():
            raise ValueError(f"{path}: has to be read twice, which a pipe cannot be; save it as a file")
        started, passages = True, read_passages(path, encoding, has_lists)
        yield next(passages, None) or Passage(path, "", 1, 1, plain_suffix(path))
        yield from passages

    return start


def read_top(passages: Iterator[Passage], comments: bool | None, fewest: int, wanted: int = 0) -> Top:
    """Take passages, of which there is one at least, until they have `fewest` rows, and `wanted` if memory allows."""
    tops: list[Top] = []
    separator, above, started, count, size, free = None, None, False, 0, 0, current().free_memory()
    for passage in passages:
        lines, declared = (without_empty(passage.lines()), None) if started else filled_rows(passage.lines())
        separator, started = separator or declared, started or bool(len(lines) or declared)
        rows, found, doubtful = part_comments(lines, comments)
        found = found[found.numbers < rows.numbers[0]] if len(rows) else found
        if above is None or (len(found) and not count):
            above = found[-1:]
        if len(rows) or len(doubtful) or not tops:
            tops.append(Top(rows, above, doubtful, separator))
            count, size = count + len(rows), size + len(passage.text)
            require(MEMORY_PER_BYTE * size, free, f"{passage.path}: reading its first {size:,} characters")
        if count >= fewest and (count >= wanted or 4 * MEMORY_PER_BYTE * size > free):
            break
    assert above is not None
    return Top(joined([top.rows for top in tops]), above, joined([top.doubtful for top in tops]), separator)
