"""A text file of any size, a few megabytes of whole rows at a time."""

import codecs
import io
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from coresift.dispatch.settings import current
from coresift.io.rows import row_starts
from coresift.io.text import MEMORY_PER_BYTE, Lines, lines_of, not_text, read_blocks, tidied
from coresift.kernels.memory import require

PASSAGE_BYTES = 1 << 22  # larger ones are no faster


class Passage(NamedTuple):
    path: Path
    text: str
    """Without the last line's end."""
    first: int
    """The number of its first line."""
    line_count: int
    suffix: str

    def lines(self) -> Lines:
        return lines_of(self.path, self.text, self.suffix, self.first)


def _decoder(encoding: str, start: bytes) -> io.IncrementalNewlineDecoder:
    if encoding == "utf-8-sig" and start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    try:
        "".encode(encoding)  # unlike the codecs module, this refuses "hex" and its like
    except LookupError as error:
        raise ValueError(f"encoding {encoding!r} is not known") from error
    return io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)


def _whole_rows(path: Path, text: str) -> int:
    """Return where the last whole row ends, or -1."""
    end = text.rfind("\n")
    if end > 0 and '"' in text and (unclosed := row_starts(lines_of(path, text[:end], ""))[1]):
        # A quote that is open from the first line on has already had a passage in which to close.
        return len(text) - len(text.split("\n", unclosed)[-1]) - 1
    return end


def read_passages(path: Path, encoding: str) -> Iterator[Passage]:
    decoder, text, first, free = None, "", 1, current().free_memory()
    for block, suffix in read_blocks(path, max(1, min(PASSAGE_BYTES, free // (4 * MEMORY_PER_BYTE)))):
        decoder = decoder or _decoder(encoding, block)
        try:
            more = decoder.decode(block, final=not block)
        except UnicodeDecodeError as error:
            raise not_text(path, error, first + text.count("\n")) from error
        text += more
        require(MEMORY_PER_BYTE * len(text), free, f"{path}, line {first}: reading {len(text):,} characters")
        if block and "\n" not in more and "\0" not in more:
            continue
        text = tidied(path, text.removeprefix("\ufeff"), first)
        if text and (end := _whole_rows(path, text) if block else len(text)) >= 0:
            passage = Passage(path, text[:end], first, text.count("\n", 0, end) + 1, suffix)
            text, first = text[end + 1 :], first + passage.line_count
            yield passage
