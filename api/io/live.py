"""The lines of a pipe or of a growing file, as they arrive."""

import contextlib
import os
import select
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from coresift.data.errors import InputError
from coresift.io.options import FileOptions
from coresift.io.text import UNPACKERS, Block, as_utf8, block_of

STANDARD_INPUT = Path("standard input")
CHUNK_BYTES = 2**16
MAX_LINE_BYTES = 2**20  # without a limit, input that has no line ends would fill the memory
POLL_SECONDS = 0.05


def live_blocks(path: Path, options: FileOptions, follow: bool) -> Iterator[Block | None]:
    """Yield the whole lines that have arrived, and None before each wait. `follow` waits for a file to grow."""
    if path.suffix.lower() in UNPACKERS:
        raise InputError("a compressed file cannot be followed, or read from a pipe", file=path)
    line, rest, after_return = 1, b"", False
    for chunk in as_utf8(path, _chunks(path, follow), options.encoding):
        if not chunk:
            yield None
            continue
        data = rest + (chunk.removeprefix(b"\n") if after_return else chunk)  # CR LF may arrive in two parts
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        rest, after_return = data[end:], data.endswith(b"\r")
        if end:
            yield (block := block_of(path, data[:end], line))
            line += block.n_lines
        if len(rest) > MAX_LINE_BYTES:
            raise InputError(f"is longer than {MAX_LINE_BYTES:,} bytes", file=path, line=line)
    yield block_of(path, rest, line, is_last=True)


def _chunks(path: Path, follow: bool) -> Iterator[bytes]:
    """Yield the bytes that have arrived, and no bytes before each wait."""
    if path is STANDARD_INPUT and sys.stdin is None:
        raise ValueError("standard input is closed")
    is_file = path is not STANDARD_INPUT and path.is_file()
    file: Any
    with contextlib.nullcontext(sys.stdin.buffer) if path is STANDARD_INPUT else path.open("rb") as file:
        while True:
            if not (is_file or _is_ready(file)):
                yield b""
            if chunk := file.read1(CHUNK_BYTES):
                yield chunk
            elif follow and is_file:
                yield b""
                _wait_for_growth(file)
            else:
                return


def _is_ready(pipe: Any) -> bool:
    try:
        return bool(select.select([pipe], [], [], 0)[0])
    except (OSError, ValueError):  # Windows cannot tell, for a pipe
        return False


def _is_replaced(file: Any) -> bool:
    """Say whether another file now has this one's name. One that was only renamed may still be written to."""
    try:
        return not os.path.samestat(Path(file.name).stat(), os.fstat(file.fileno()))
    except FileNotFoundError:
        return False


def _wait_for_growth(file: Any) -> None:
    while True:
        is_replaced = _is_replaced(file)  # before the size, so that the old file's last lines are read
        size = os.fstat(file.fileno()).st_size
        if size > file.tell():
            return
        if size < file.tell() or is_replaced:
            what = "cut short" if size < file.tell() else "replaced by another file"
            raise InputError(f"was {what} while it was being followed", file=Path(file.name))
        time.sleep(POLL_SECONDS)
