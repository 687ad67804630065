"""A text file, plain or compressed, as numbered lines."""

import bz2
import gzip
import lzma
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from coresift.dispatch.settings import current
from coresift.kernels.memory import require

READ_BYTES = 1 << 24
MEMORY_PER_BYTE = 10  # a file of short ids, as text, lines, cells and numbers at once


def _only_member(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
        if len(names) != 1:
            raise ValueError(f"{path}: the archive holds {len(names)} files; unpack the one to read")
        return archive.open(names[0])  # it keeps the archive's file open


_UNPACKERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: pa.input_stream(path, compression="zstd"),
    ".zip": _only_member,
}


def read_bytes(path: Path) -> tuple[bytearray, str]:
    """Unpack the file, refusing it as soon as it outgrows memory. Also return the suffix of what was packed."""
    unpack = _UNPACKERS.get(path.suffix.lower())
    data, free = bytearray(), current().free_memory()
    try:
        if unpack and not path.stat().st_size:
            raise EOFError("it has no bytes")
        with unpack(path) if unpack else path.open("rb") as file:
            name = file.name if isinstance(file, zipfile.ZipExtFile) else path.stem if unpack else path.name
            while block := file.read(READ_BYTES):
                data += block
                require(MEMORY_PER_BYTE * len(data), free, f"{path}: reading its first {len(data):,} bytes")
    except (EOFError, OSError, RuntimeError, UnicodeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        if getattr(error, "filename", None) or not unpack:  # the system's own errors, which have their own classes
            raise
        raise ValueError(f"{path}: the archive is truncated or damaged ({error})") from error
    return data, Path(name).suffix.lower()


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


def read_lines(path: Path, encoding: str) -> Lines:
    data, suffix = read_bytes(path)
    advice = "give the file's encoding or, if it is a spreadsheet or an archive, save or unpack it as plain text"
    try:
        text = data.decode(encoding)
    except LookupError as error:
        raise ValueError(f"encoding {encoding!r} is not known") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}, line {line}: not {error.encoding} text; {advice}") from error
    del data
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    text = text.replace("\n\ufeff", "\n")  # where files with byte-order marks were joined
    if (place := text.find("\0")) >= 0:
        line = text.count("\n", 0, place) + 1
        raise ValueError(f"{path}, line {line}: holds a NUL; {advice}")
    lines = pc.split_pattern(pa.array([text], pa.large_string()), "\n").values
    return Lines(path, lines, np.arange(1, len(lines) + 1), suffix)
