"""The lines of a file or a pipe, as they arrive."""

import codecs
import contextlib
import io
import os
import select
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from coresift.io.text import UNPACKERS, Lines, lines_of, not_text, read_blocks, tidied

STANDARD_INPUT = Path("standard input")
BLOCK_BYTES = 1 << 16
LONGEST_LINE = 1 << 20  # without a limit, input that has no line ends would fill the memory
POLL_SECONDS = 0.05


def arriving_lines(path: Path | None, encoding: str, follow: bool) -> Iterator[Lines | None]:
    """Yield the whole lines that have arrived, and None before each wait for more.

    A `path` of None is standard input. `follow` waits at the end of a file for it to grow.
    """
    try:
        "".encode(encoding)
    except LookupError as error:
        raise ValueError(f"encoding {encoding!r} is not known") from error
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)
    name, first, rest = path or STANDARD_INPUT, 1, ""
    for block in _blocks(path, follow):
        if block is None:
            yield None
            continue
        try:
            text = rest + decoder.decode(block, final=not block)
        except UnicodeDecodeError as error:
            raise not_text(name, error, first) from error
        whole, line_end, rest = text.rpartition("\n") if block else (text, "\n", "")
        if line_end:
            lines = lines_of(name, tidied(name, whole.removeprefix("\ufeff"), first), "", first)
            first += len(lines)
            yield lines
        if len(rest) > LONGEST_LINE:
            raise ValueError(f"{name}, line {first}: is longer than {LONGEST_LINE:,} characters")


def _blocks(path: Path | None, follow: bool) -> Iterator[bytes | None]:
    """Yield None before each wait, and an empty block at the end."""
    if path and path.suffix.lower() in UNPACKERS:
        if follow:
            raise ValueError(f"{path}: a compressed file cannot be followed")
        yield from (block for block, _ in read_blocks(path, BLOCK_BYTES))
        return
    if path is None and sys.stdin is None:
        raise ValueError("standard input is closed")
    is_file = path is not None and path.is_file()
    file: Any
    with path.open("rb") if path else contextlib.nullcontext(sys.stdin.buffer) as file:
        while True:
            if not (is_file or _is_ready(file)):
                yield None
            if block := file.read1(BLOCK_BYTES):
                yield block
            elif follow and is_file:
                yield None
                _wait_for_growth(file)
            else:
                yield b""
                return


def _is_ready(pipe: Any) -> bool:
    try:
        return bool(select.select([pipe], [], [], 0)[0])
    except (OSError, ValueError):  # Windows cannot tell, for a pipe
        return False


def _is_replaced(file: Any) -> bool:
    """A file that was only renamed may still be written to."""
    try:
        return not os.path.samestat(Path(file.name).stat(), os.fstat(file.fileno()))
    except FileNotFoundError:
        return False


def _wait_for_growth(file: Any) -> None:
    while True:
        replaced = _is_replaced(file)  # before the size, so that the old file's last lines are read
        if (size := os.fstat(file.fileno()).st_size) > file.tell():
            return
        if size < file.tell():
            raise ValueError(f"{file.name}: was cut short while it was being followed")
        if replaced:
            raise ValueError(f"{file.name}: was replaced by another file while it was being followed")
        time.sleep(POLL_SECONDS)
