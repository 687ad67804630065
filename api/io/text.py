"""A text file, plain or compressed, as numbered lines."""

import bz2
import codecs
import gzip
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from coresift.dispatch.settings import current
from coresift.io.watching import reached
from coresift.kernels.memory import require

FIRST_BYTES = 1 << 18  # enough to show a file's layout
READ_BYTES = 1 << 24
MEMORY_PER_BYTE = 10  # a file of short ids, as text, lines, cells and numbers at once
NUMBERS_LINE_BYTES, WORDS_LINE_BYTES = 30, 150  # measured, on top of that: a line's cells and ids
EARLY_LINE_BYTES, MOST_EARLY_BYTES = 250, 2**23  # measured too: a short file takes more for each line
LINE_SAMPLE = 4096  # bytes of each block, from which its lines are estimated

_ADVICE = "give the file's encoding or, if it is a spreadsheet or an archive, save or unpack it as plain text"


def _only_member(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
        if len(names) != 1:
            raise ValueError(f"{path}: the archive holds {len(names)} files; unpack the one to read")
        return archive.open(names[0])  # it keeps the archive's file open


UNPACKERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: pa.input_stream(path, compression="zstd"),
    ".zip": _only_member,
}


def plain_suffix(path: Path) -> str:
    """Return the suffix that is left once the file is unpacked."""
    return (path.with_suffix("") if path.suffix.lower() in UNPACKERS else path).suffix.lower()


def _position(file: Any) -> int:
    """Return how many bytes were taken from the disk, or 0 if a pipe or an unpacker does not tell."""
    try:
        return os.lseek(file.fileno(), 0, os.SEEK_CUR)
    except OSError:
        return 0


def read_blocks(path: Path, most: int = READ_BYTES) -> Iterator[tuple[bytes, str]]:
    """Unpack the file in blocks that grow to `most` bytes, then an empty one, with the suffix of what was packed."""
    unpack, size = UNPACKERS.get(path.suffix.lower()), min(FIRST_BYTES, most)
    try:
        if unpack and not path.stat().st_size:
            raise EOFError("it has no bytes")
        with unpack(path) if unpack else path.open("rb") as file:
            suffix = Path(file.name).suffix.lower() if isinstance(file, zipfile.ZipExtFile) else plain_suffix(path)
            while block := file.read(size):
                reached(path, _position(file))
                yield block, suffix
                size = min(2 * size, most)
            yield b"", suffix
    except (EOFError, OSError, RuntimeError, UnicodeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        if getattr(error, "filename", None) or not unpack:  # the system's own errors, which have their own classes
            raise
        raise ValueError(f"{path}: the archive is truncated or damaged ({error})") from error


def true_where(flags: pa.Array) -> NDArray[np.bool_]:
    return np.asarray(flags.to_numpy(zero_copy_only=False))


@dataclass(frozen=True)
class Lines:
    path: Path
    text: pa.Array
    numbers: NDArray[np.int64]
    """Each line's number in the file, from 1."""
    suffix: str
    """``.csv`` for both ``a.CSV`` and ``a.csv.gz``."""

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, keep: slice | NDArray[np.bool_]) -> "Lines":
        if isinstance(keep, slice):
            return replace(self, text=self.text[keep], numbers=self.numbers[keep])
        first = int(keep.argmax()) if len(keep) else 0
        last = first + int(keep.sum())
        if keep[first:last].all():  # the usual case, comments above the data, needs no copy
            return self[first:last]
        return replace(self, text=self.text.filter(keep), numbers=self.numbers[keep])

    def line(self, i: int) -> str:
        return str(self.text[i].as_py())

    def _bytes(self) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        """Return Arrow's own buffer of text, and where in it each line starts and the last one ends."""
        _, offsets, data = self.text.buffers()
        return np.frombuffer(data or b"", np.uint8), np.frombuffer(offsets, np.int64)[self.text.offset :][
            : len(self) + 1
        ]

    def hold(self, characters: str) -> bool:
        """Say whether any line holds any of these ASCII characters."""
        data, offsets = self._bytes()
        return any((data[offsets[0] : offsets[-1]] == byte).any() for byte in characters.encode())

    def matching(self, pattern: str, initials: str) -> NDArray[np.bool_]:
        """Say which lines match `pattern`, looking only at those that are empty or start with one of `initials`."""
        data, offsets = self._bytes()
        found: NDArray[np.bool_] = offsets[1:] == offsets[:-1]
        if not found.all():
            first_bytes = data.take(offsets[:-1], mode="clip")
            found |= np.isin(np.arange(256), list(initials.encode()))[first_bytes]
        found[found] = true_where(pc.match_substring_regex(self.text.filter(found), pattern))
        return found

    def without(self, marks: str) -> "Lines":
        """Drop empty lines, and those that start with one of `marks`."""
        return self[~self.matching(rf"^\s*([{marks}]|$)", f"{marks} \t")]

    def error(self, i: int, problem: str) -> ValueError:
        return ValueError(f"{self.path}, line {self.numbers[i]}: {problem}")


def marked_encoding(encoding: str, start: bytes | bytearray) -> str:
    """The default encoding gives way to the byte-order mark of UTF-16."""
    is_marked = encoding == "utf-8-sig" and start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return "utf-16" if is_marked else encoding


def not_text(path: Path, error: UnicodeDecodeError, first: int = 1) -> ValueError:
    line = first + error.object.count(b"\n", 0, error.start)
    return ValueError(f"{path}, line {line}: not {error.encoding} text; {_ADVICE}")


def tidied(path: Path, text: str, first: int = 1) -> str:
    """Give the text, which starts at line `first`, one kind of line end."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    text = text.replace("\n\ufeff", "\n")  # where files with byte-order marks were joined
    if (place := text.find("\0")) >= 0:
        line = first + text.count("\n", 0, place)
        raise ValueError(f"{path}, line {line}: holds a NUL; {_ADVICE}")
    return text


def lines_of(path: Path, text: str, suffix: str, first: int = 1) -> Lines:
    lines = pc.split_pattern(pa.array([text], pa.large_string()), "\n").values
    return Lines(path, lines, np.arange(first, first + len(lines)), suffix)


def joined(parts: list[Lines]) -> Lines:
    """Return runs of a file's lines as one."""
    if len(parts) == 1:
        return parts[0]
    text, numbers = pa.concat_arrays([part.text for part in parts]), np.concatenate([part.numbers for part in parts])
    return replace(parts[0], text=text, numbers=numbers)


def read_text(path: Path, encoding: str) -> tuple[str, str]:
    """Return the whole file and its suffix, refusing it as soon as it outgrows memory."""
    data, free, suffix, lines, line_bytes = bytearray(), current().free_memory(), "", 0, 0
    for block, suffix in read_blocks(path):  # noqa: B007
        data += block
        if len(sample := block[-LINE_SAMPLE:]):
            count = sample.count(b"\n") * len(block) // len(sample)
            lines += count
            line_bytes += count * (WORDS_LINE_BYTES if re.search(rb'[A-Za-z"]', sample) else NUMBERS_LINE_BYTES)
        needed = MEMORY_PER_BYTE * len(data) + line_bytes + min(lines * EARLY_LINE_BYTES, MOST_EARLY_BYTES)
        require(needed, free, f"{path}: reading its first {len(data):,} bytes")
    try:
        text = data.decode(marked_encoding(encoding, data))
    except LookupError as error:
        raise ValueError(f"encoding {encoding!r} is not known") from error
    except UnicodeDecodeError as error:
        raise not_text(path, error) from error
    del data
    return tidied(path, text), suffix


def read_lines(path: Path, encoding: str) -> Lines:
    return lines_of(path, *read_text(path, encoding))
