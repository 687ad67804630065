"""The file format of saved objects: NumPy ``.npz`` archives with a JSON header and no pickle.

A file is written whole or not at all, and carries a format version. Whatever is wrong with one, the reader gets a
`ValueError` that names it.
"""

import contextlib
import datetime
import decimal
import errno
import json
import math
import os
import uuid
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.data.drafts import replacing
from coresift.data.ids import object_array
from coresift.dispatch.settings import current
from coresift.kernels import disk
from coresift.kernels.memory import MemoryLimitError

File = str | os.PathLike[str] | IO[bytes]

# What zipfile, NumPy and the checks of a reader raise for bytes that are not what they should be.
_BAD_ZIP = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError)
_BAD_CONTENT = (TokenError, SyntaxError, LookupError, TypeError, ValueError, ArithmeticError, MemoryError)


def name_of(file: File) -> str:
    """Return what an error message calls a file."""
    return os.fspath(file) if isinstance(file, str | os.PathLike) else str(getattr(file, "name", "the file"))


def _open(file: File, writing: bool) -> contextlib.AbstractContextManager[IO[bytes]]:
    """Open a path. A file that the caller opened is used as it is, and stays open."""
    if isinstance(file, str | os.PathLike):
        if Path(file).is_dir():
            raise IsADirectoryError(f"{file}: is a folder")
        if writing and not Path(file).resolve().parent.is_dir():
            raise FileNotFoundError(f"{file}: its folder does not exist")
        return replacing(Path(file)) if writing else Path(file).open("rb")
    if not hasattr(file, "write" if writing else "read"):
        raise TypeError(f"path must be a path or a binary file, not {file!r}")
    return contextlib.nullcontext(file)


def _json_bytes(value: Any) -> NDArray[np.uint8]:
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def _time_to_text(value: Any) -> str:
    """Write a NumPy date or duration as its type and its integer, such as "datetime64[s] 1700000000"."""
    return f"{value.dtype.name} {value.astype(np.int64)}"


def _time_from_text(text: str) -> Any:
    unit, count = text.split()
    expect(np.dtype(unit).kind in "Mm")
    return np.int64(count).astype(unit)


# An id of a type that JSON lacks is stored as {tag: text}. Each tag has its type, and functions to and from the text.
_TAGGED: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "uuid": (uuid.UUID, str, uuid.UUID),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "decimal": (decimal.Decimal, str, decimal.Decimal),
    "datetime": (datetime.datetime, datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "datetime64": (np.datetime64, _time_to_text, _time_from_text),
    "timedelta64": (np.timedelta64, _time_to_text, _time_from_text),
}


def _id_to_json(value: Any) -> Any:
    """Return an id as a value that JSON can hold. A tuple becomes a list."""
    if isinstance(value, np.generic) and value.dtype.kind not in "Mm":  # a time would lose its unit, or be an integer
        value = value.item()
    if isinstance(value, int | str | float):
        return value
    if isinstance(value, tuple):
        return list(map(_id_to_json, value))
    for tag, (kind, to_text, _) in _TAGGED.items():
        if isinstance(value, kind):
            return {tag: to_text(value)}
    raise TypeError(f"ids of the type {type(value).__name__} cannot be saved")


def _id_from_json(value: Any) -> Any:
    if isinstance(value, dict):
        ((tag, text),) = value.items()
        return _TAGGED[tag][2](text)
    return tuple(map(_id_from_json, value)) if isinstance(value, list) else value


def pack_ids(ids: NDArray[Any]) -> NDArray[Any]:
    """Return ids as an array that needs no pickle: int64 as they are, and others as the bytes of a JSON list."""
    return ids if ids.dtype == np.int64 else _json_bytes(list(map(_id_to_json, ids.tolist())))


def unpack_ids(array: NDArray[Any]) -> NDArray[Any]:
    """Undo `pack_ids`."""
    return array if array.dtype == np.int64 else object_array(map(_id_from_json, json.loads(array.tobytes())))


def expect(holds: object) -> None:
    """Check what holds for every sound file. Within `ArchiveFormat.reading`, a failure reports it as damaged."""
    if not holds:
        raise ValueError("its parts disagree")


def _write_array(member: IO[bytes], array: NDArray[Any]) -> None:
    """Write a ``.npy`` file. NumPy would copy 16 MB at a time of an array that was put on disk to save memory."""
    if not (disk.is_mapped(array) and array.flags.c_contiguous):
        np.lib.format.write_array(member, array, allow_pickle=False)
        return
    np.lib.format.write_array_header_1_0(member, np.lib.format.header_data_from_array_1_0(array))
    for rows in disk.row_pieces(array):
        member.write(array[rows].tobytes())


def _read_to_disk(member: IO[bytes], size: int) -> NDArray[Any]:
    """Read a column or a matrix from a ``.npy`` file of `size` bytes into a mapped array."""
    expect(np.lib.format.read_magic(member) == (1, 0))
    shape, is_by_column, dtype = np.lib.format.read_array_header_1_0(member)
    expect(len(shape) in (1, 2) and not (is_by_column or dtype.hasobject) and math.prod(shape) * dtype.itemsize < size)
    array = disk.mapped(shape, dtype)
    for rows in disk.row_pieces(array):
        piece = array[rows]
        piece[:] = np.frombuffer(member.read(piece.nbytes), dtype).reshape(piece.shape)
    return array


class _Archive(Mapping[str, NDArray[Any]]):
    """The arrays of an ``.npz`` file. Unlike NumPy, it reads each to its end, where zipfile checks the checksum."""

    def __init__(self, members: zipfile.ZipFile, to_disk: Collection[str]) -> None:
        self._members = members
        self._to_disk = {f"{name}.npy" for name in to_disk}
        self.nbytes = sum(info.file_size for info in members.infolist() if info.filename not in self._to_disk)

    def __getitem__(self, name: str) -> NDArray[Any]:
        info = self._members.getinfo(f"{name}.npy")
        with self._members.open(info) as member:
            if info.filename in self._to_disk:
                array = _read_to_disk(member, info.file_size)
            else:
                array = np.lib.format.read_array(member, allow_pickle=False)
            expect(not member.read(1))
        return array

    def __iter__(self) -> Iterator[str]:
        return (name.removesuffix(".npy") for name in self._members.namelist())

    def __len__(self) -> int:
        return len(self._members.namelist())


@contextlib.contextmanager
def arrays_of(file: File, what: str, to_disk: Collection[str] = ()) -> Iterator[Mapping[str, NDArray[Any]]]:
    """Yield the arrays of an archive. An error in the block becomes "<file>: is not <what>, or is damaged".

    The arrays that `to_disk` names are read into temporary files, and take no memory.
    """
    with _open(file, writing=False) as stream:
        try:
            archive = _Archive(zipfile.ZipFile(stream), to_disk)
            current().require(archive.nbytes, f"reading {name_of(file)}")
            yield archive
        except MemoryLimitError:
            raise
        except (*_BAD_ZIP, *_BAD_CONTENT) as error:
            if isinstance(error, OSError) and error.errno == errno.ENOSPC:  # of the temporary folder
                raise
            raise ValueError(f"{name_of(file)}: is not {what}, or is damaged") from error


class ArchiveFormat(NamedTuple):
    """One kind of saved object, with the newest version of its layout."""

    key: str
    """The header's field that holds the version."""
    version: int
    what: str
    """What error messages call such a file."""

    def write(self, file: File, header: Mapping[str, Any], /, **arrays: Any) -> None:
        """Save the arrays, with a header that JSON can hold."""
        text = _json_bytes({self.key: self.version, **header})
        with _open(file, writing=True) as stream, zipfile.ZipFile(stream, "w") as members:
            for name, array in {"header": text, **arrays}.items():
                with members.open(f"{name}.npy", "w", force_zip64=True) as member:
                    _write_array(member, np.asanyarray(array))

    @contextlib.contextmanager
    def reading(
        self, file: File, to_disk: Collection[str] = ()
    ) -> Iterator[tuple[dict[str, Any], Mapping[str, NDArray[Any]]]]:
        """Yield the header and the arrays, as in `arrays_of`. A file of a newer version is refused."""
        with arrays_of(file, self.what, to_disk) as archive:
            header = json.loads(archive["header"].tobytes())
            version = header[self.key]
            if version <= self.version:
                yield header, archive
                return
        raise ValueError(
            f"{name_of(file)}: has format version {version}, and this coresift reads up to {self.version}; upgrade it"
        )
