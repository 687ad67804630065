"""A text file, plain or compressed, as blocks of whole rows in UTF-8."""

import bz2
import codecs
import contextlib
import functools
import gzip
import itertools
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa

from coresift.data.errors import InputError, Option
from coresift.data.pipeline import reading_threads
from coresift.dispatch.settings import current
from coresift.io.options import FileOptions
from coresift.kernels.memory import require

BLOCK_BYTES = 2**21  # larger blocks are no faster
WORKING_BYTES = 50  # for each byte of a block of short ids, on each thread, while it is cut into cells
LINE_BYTES = 10  # for each byte of a line that is longer than a block
MAX_LINE_BYTES = 2**30  # Arrow's offsets have 32 bits
MAX_QUOTED_BYTES = 2**22  # a quote that stays open for longer is taken to be never closed
TOP_LINES, TOP_STEP, MAX_TOP_BYTES = 130, 2**15, 2**24  # the top of a file: lines that are no comments, and its bytes
FREE_TOP_BYTES = 2**20  # of those, which are read whatever the memory limit

_NOT_TEXT = "; pass ", Option("encoding"), " or, if it is no text, ", Option("format")
_FILLED_LINE = re.compile(rb"(?m)^(?!c\s)[ \t,;|]*[^#%\s,;|]")  # c starts a comment of DIMACS


def _zip_member(path: Path, member: str | None) -> str:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
    return choose_member(path, names, member)


def choose_member(path: Path, names: list[str], member: str | None) -> str:
    """Return the file of an archive, the sheet of a workbook or the array to read."""
    if member in names or (member is None and len(names) == 1):
        return member or names[0]
    raise InputError(f"holds {names[:20]}; pass one of them as ", Option("member"), file=path)


UNPACKERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": functools.partial(pa.input_stream, compression="zstd"),
    ".zip": zipfile.ZipFile,
}
ARCHIVE_ERRORS = (EOFError, OSError, RuntimeError, UnicodeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


def unpacked_name(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in UNPACKERS else path


class Block(NamedTuple):
    """Whole lines, which end in LF or CR LF."""

    file: Path
    data: bytes
    first_line: int
    n_lines: int
    is_last: bool = False

    def line_at(self, position: int) -> int:
        return self.first_line + self.data.count(b"\n", 0, position)

    def error(self, position: int, *problem: str | Option) -> InputError:
        return InputError(*problem, file=self.file, line=self.line_at(position))

    def text(self) -> str:
        if (position := self.data.find(b"\0")) >= 0:
            raise self.error(position, "holds a NUL", *_NOT_TEXT)
        try:
            return self.data.decode()
        except UnicodeDecodeError as error:
            raise self.error(error.start, "not utf-8 text", *_NOT_TEXT) from error

    def head(self, n_lines: int) -> "Block":
        """Return the first lines of a block that has more."""
        rest = self.from_line(self.first_line + n_lines)
        return Block(self.file, self.data[: len(self.data) - len(rest.data)], self.first_line, n_lines)

    def from_line(self, line: int) -> "Block":
        if (skipped := min(line - self.first_line, self.n_lines)) <= 0:
            return self
        data = self.data.split(b"\n", skipped)[-1]
        return self._replace(data=data, first_line=self.first_line + skipped, n_lines=self.n_lines - skipped)


def block_of(file: Path, data: bytes, first_line: int = 1, is_last: bool = False) -> Block:
    """Make a block of lines with any ends. Byte-order marks go, also where files were joined."""
    array = np.frombuffer(data, np.uint8)
    if b"\r" in data and (data.endswith(b"\r") or ((array[:-1] == ord("\r")) & (array[1:] != ord("\n"))).any()):
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if b"\xef" in data:
        data = data.removeprefix(codecs.BOM_UTF8).replace(b"\n" + codecs.BOM_UTF8, b"\n")
    if data and not data.endswith(b"\n"):
        data += b"\n"
    return Block(file, data, first_line, int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n"))), is_last)


def as_utf8(file: Path, chunks: Iterable[bytes], encoding: str) -> Iterator[bytes]:
    """Recode chunks, one for one. UTF-8 passes as it is, and is checked block by block."""
    decoder, line = None, 1
    for chunk in chunks:
        if chunk and encoding == "utf-8-sig":  # a pipe may have nothing yet
            encoding = "utf-16" if chunk.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8"
        if codecs.lookup(encoding).name not in ("utf-8", "utf-8-sig"):
            decoder = decoder or codecs.getincrementaldecoder(encoding)()
            try:
                chunk = decoder.decode(chunk).encode()
            except UnicodeError as error:
                line += chunk.count(b"\n", 0, getattr(error, "start", 0))
                raise InputError(f"not {encoding} text", *_NOT_TEXT, file=file, line=line) from error
            line += chunk.count(b"\n")
        yield chunk
    if decoder and decoder.getstate()[0]:
        raise InputError(f"ends within a character of {encoding}", file=file, line=line)


def ends_in_quote(data: bytes, end: int, separator: str) -> bool:
    """Say whether a quoted cell is open at `end`. `data` starts with a row.

    Doubled quotes change nothing. A single one that follows text closes a cell or is part of one, so the search goes
    back no further than the last of those.
    """
    starts, is_open = f"{separator}\n\r".encode() + b"\t" * (separator == " "), False
    while (last := data.rfind(b'"', 0, end)) >= 0:
        end = last
        while end and data[end - 1] == ord('"'):
            end -= 1
        if (last - end) % 2 == 0:
            while end and data[end - 1] == ord(" ") and separator != " ":
                end -= 1
            if end and data[end - 1] not in starts:
                break
            is_open = not is_open
    return is_open


def end_of_rows(data: bytes, end: int, separator: str | None) -> int:
    """Return where the last whole row before `end` ends. Without a `separator`, quotes do not count."""
    end = max(data.rfind(b"\n", 0, end), data.rfind(b"\r", max(end - BLOCK_BYTES, 0), max(end - 1, 0))) + 1
    if separator is None or not ends_in_quote(data, end, separator):
        return end
    marks = re.escape(separator + "\t" * (separator == " "))
    cell = rf'(?: *+"(?:[^"]++|"")*+"|(?! *+"))[^{marks}\r\n]*+'
    rows = re.compile(rf"(?:{cell}(?:[{marks}]{cell})*+(?:\r\n?|\n))*+".encode()).match(data, 0, end)
    return rows.end() if rows and len(data) - rows.end() <= MAX_QUOTED_BYTES else end


def _has_enough_lines(data: bytes) -> bool:
    """Say whether some bytes make a file's top. Lines within quotes do not count, unless the bytes are many."""
    if len(data) < FREE_TOP_BYTES and b'"' in data:
        data = re.sub(rb'(?<![^,;|\t\r\n])"(?:[^"]++|"")*+"?', b"_", data)
    lines = _FILLED_LINE.finditer(data.replace(b"\r", b"\n"))
    return len(data) >= MAX_TOP_BYTES or len(list(itertools.islice(lines, TOP_LINES + 1))) > TOP_LINES


class TextFile:
    """A file whose top can be looked at before it is read. A pipe is read once, unless its top is all of it."""

    def __init__(self, path: Path, options: FileOptions, content: bytes | None = None) -> None:
        """`content` stands for that of the file."""
        self.path, self.options = path, options
        self._content = content
        self._piped: Iterator[bytes] | None = None

    @property
    def can_reread(self) -> bool:
        return self._content is not None or self.path.is_file()

    @property
    def suffix(self) -> str:
        """The suffix once the file is unpacked."""
        if self.path.suffix.lower() == ".zip" and zipfile.is_zipfile(self.path):
            try:
                return Path(_zip_member(self.path, self.options.member)).suffix.lower()
            except ARCHIVE_ERRORS:
                return ""  # reading it says what is wrong
        return unpacked_name(self.path).suffix.lower()

    def _unpacked(self, size: int) -> Iterator[bytes]:
        unpack = UNPACKERS.get(self.path.suffix.lower())
        try:
            if unpack and self.path.is_file() and not self.path.stat().st_size:
                raise EOFError("it has no bytes")
            with contextlib.ExitStack() as stack:
                file = stack.enter_context(unpack(self.path) if unpack else self.path.open("rb"))
                if isinstance(file, zipfile.ZipFile):
                    file = stack.enter_context(file.open(_zip_member(self.path, self.options.member)))
                while chunk := file.read(size):
                    self.options.report(self.path, _position(file))
                    yield chunk
        except ARCHIVE_ERRORS as error:
            if getattr(error, "filename", None) or not unpack:  # the system's own errors have their own classes
                raise
            raise InputError(f"the archive is truncated or damaged ({error})", file=self.path) from error

    def _chunks(self, size: int) -> Iterator[bytes]:
        if self._content is not None:
            return (self._content[first : first + size] for first in range(0, len(self._content), size))
        return as_utf8(self.path, self._unpacked(size), self.options.encoding)

    def forget_top(self) -> None:
        """Free its memory: a folder may have thousands of files."""
        vars(self).pop("top", None)

    @functools.cached_property
    def top(self) -> Block:
        """The first lines, which are the same whatever the memory limit."""
        chunks, data, n_wanted = self._chunks(TOP_STEP), b"", 1
        while more := list(itertools.islice(chunks, n_wanted)):
            data += b"".join(more)
            if len(more) == n_wanted and _has_enough_lines(data):
                if (following := next(chunks, None)) is None:
                    break
                if not self.can_reread:
                    self._piped = itertools.chain([data, following], chunks)
                return block_of(self.path, data[: end_of_rows(data, len(data), None) or len(data)])
            n_wanted *= 2
            current().require(len(data) - FREE_TOP_BYTES, f"{self.path}: reading its first {len(data):,} bytes")
        if not self.can_reread:
            self._content = data
        return block_of(self.path, data, is_last=True)

    def blocks(
        self, first_line: int = 1, separator: str | None = None, long_line: int = 0, size: int | None = None
    ) -> Iterator[Block]:
        """Yield the lines from `first_line` on. No block ends within a quoted cell of a table with this `separator`.

        The last block holds the last line that is not empty. A line of `long_line` bytes is read whatever the limit.
        By default, the `size` of a block follows the memory limit.
        """
        if not self.can_reread and self._piped is None:
            raise InputError("has to be read twice, which a pipe cannot be; save it as a file", file=self.path)
        free = current().free_memory()
        size = size or max(min(BLOCK_BYTES, free // (WORKING_BYTES * (reading_threads() + 1))), 1)
        chunks, self._piped = self._piped or self._chunks(size), None
        held: list[bytes] = []
        n_held, line = 0, 1
        due = (
            size  # so many held bytes are searched for the end of a row; it grows, so that a long row takes linear time
        )
        for chunk in chunks:
            held.append(chunk)
            n_held += len(chunk)
            if n_held < due:
                continue
            data = b"".join(held)
            end = end_of_rows(data, len(data) - _empty_tail(data), separator if line >= first_line else None)
            if end and line < first_line:  # a title may hold any quotes, so the block ends with it
                end = _end_of_lines(data, first_line - line, end)
            held, n_held = [data[end:]], len(data) - end
            due = n_held + max(size, n_held) // 2
            if n_held > long_line:
                available = min(free, LINE_BYTES * MAX_LINE_BYTES)
                require(LINE_BYTES * n_held, available, f"{self.path}, line {line}: reading a row of {n_held:,} bytes")
            if end:
                block = block_of(self.path, data[:end], line)
                line += block.n_lines
                if line > first_line:
                    yield block
        yield block_of(self.path, b"".join(held), line, is_last=True).from_line(first_line)

    def whole(self, bytes_each: int) -> str:
        """Return all the text, for a parser that takes `bytes_each` for each of its bytes."""
        texts, size = [], 0
        for block in self.blocks():
            size += len(block.data)
            current().require(bytes_each * size, f"{self.path}: reading its first {size:,} bytes")
            texts.append(block.text())
        return "".join(texts)


def _empty_tail(data: bytes) -> int:
    """Return how many bytes at the end are line ends and separators, if they are few enough to hold back."""
    tail = data[-TOP_STEP:]
    filled = len(tail.rstrip(b" \t\r\n,;|"))
    return len(tail) - filled if filled else 0


def _end_of_lines(data: bytes, count: int, most: int) -> int:
    ends = itertools.islice(re.finditer(rb"\r\n?|\n", data), count - 1, None)
    return min(next((end.end() for end in ends), most), most)


def _position(file: IO[bytes]) -> int:
    """Return how many bytes were taken from the disk, or 0 if a pipe or an unpacker does not tell."""
    try:
        return os.lseek(file.fileno(), 0, os.SEEK_CUR)
    except OSError:
        return 0
